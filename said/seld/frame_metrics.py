"""The frame-based metrics of DCASE 2024 and 2025 Task 3, which include distance.

They reproduce the official evaluators, including their irregularities. The computation is vectorized over all
recordings, because the 2025 dataset has tens of thousands. A group is the set of events with the same recording, frame
and class, within which predictions are matched to references.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from said.seld.metrics import DOA_THRESHOLD_DEG, EPSILON, NO_EVENTS_MESSAGE, compute_f_score
from scenegen import ScenegenError
from scenegen.acoustics.directions import directions_to_vectors
from scenegen.classes import Classes
from scenegen.dcase.starss.events import MAX_FRAME
from scenegen.dcase.stereo import fold_azimuths

SCORE_KEYS = {
    2024: ("ER20", "F20", "DOAE", "DE", "RDE", "LR", "seld_error"),
    2025: ("F20", "F20_onscreen", "DOAE", "DE", "RDE", "onscreen_accuracy"),
}
Totals = dict[str, np.ndarray]


def _compute_doa_errors_deg(references: np.ndarray, predictions: np.ndarray, year: int) -> np.ndarray:
    """Return the angles between DOAs [..., 2] in degrees. DCASE 2025 compares only azimuths, folded to the front."""
    if year == 2025:
        return np.abs(fold_azimuths(references[..., 0]) - fold_azimuths(predictions[..., 0]))
    cosines = np.sum(directions_to_vectors(references) * directions_to_vectors(predictions), axis=-1)
    return np.degrees(np.arccos((cosines / (1 + 1e-10)).clip(-1, 1)))


def _select_scored_events(
    recordings: list[np.ndarray], frame_counts: np.ndarray, class_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the events within each recording's frame count, and their group keys, both sorted by group key."""
    events = np.concatenate(recordings)
    recording_indices = np.repeat(np.arange(len(recordings)), list(map(len, recordings)))
    rows = np.flatnonzero((events["frame"] >= 0) & (events["frame"] < frame_counts[recording_indices]))
    group_keys = (recording_indices[rows] * MAX_FRAME + events["frame"][rows]) * class_count + events["class_id"][rows]
    order = np.argsort(group_keys, kind="stable")
    return events[rows[order]], group_keys[order]


def _match_events(
    doas: tuple[np.ndarray, np.ndarray], starts: np.ndarray, sizes: np.ndarray, year: int
) -> Iterator[tuple[np.ndarray, ...]]:
    """Yield arrays of the group index, reference row, prediction row and DOA error of the matched pairs.

    `doas`, `starts` [2, groups] and `sizes` [2, groups] describe the references and then the predictions. Groups with
    the same numbers of references and predictions are processed together.
    """
    shape_keys = sizes[0] * (radix := sizes[1].max() + 1) + sizes[1]
    for shape_key in np.unique(shape_keys[sizes.all(axis=0)]).tolist():
        groups = np.flatnonzero(shape_keys == shape_key)
        reference_rows, prediction_rows = (
            start[groups, None] + np.arange(size) for start, size in zip(starts, divmod(shape_key, radix), strict=True)
        )
        errors_deg = _compute_doa_errors_deg(
            doas[0][reference_rows][:, :, None], doas[1][prediction_rows][:, None], year
        )
        assignments = (
            np.zeros((len(groups), 2, 1), int)
            if errors_deg[0].size == 1
            else np.array(list(map(linear_sum_assignment, errors_deg)))
        )
        batch_index, (row, column) = np.arange(len(groups))[:, None], assignments.swapaxes(0, 1)
        yield (
            np.repeat(groups, row.shape[1]),
            reference_rows[batch_index, row].ravel(),
            prediction_rows[batch_index, column].ravel(),
            errors_deg[batch_index, row, column].ravel(),
        )


def _accumulate_totals(
    recording_references: list[np.ndarray], recording_predictions: list[np.ndarray], class_count: int, year: int
) -> tuple[Totals, np.ndarray]:
    """Return named sums [recordings, classes], and each recording's substitutions + deletions + insertions."""
    # The official evaluator uses the index of the last labeled frame as the frame count.
    frame_counts = np.array([events["frame"].max(initial=0) for events in recording_references])
    (references, reference_keys), (predictions, prediction_keys) = (
        _select_scored_events(recordings, frame_counts, class_count)
        for recordings in (recording_references, recording_predictions)
    )
    if not len(references):
        raise ScenegenError(NO_EVENTS_MESSAGE)
    group_keys = np.unique(np.concatenate([reference_keys, prediction_keys]))
    starts, stops = (
        np.array([keys.searchsorted(group_keys, boundary) for keys in (reference_keys, prediction_keys)])
        for boundary in ("left", "right")
    )
    sizes, empty_matches = stops - starts, (np.zeros(0, int),) * 4
    matches = _match_events((references["direction"], predictions["direction"]), starts, sizes, year)
    groups, reference_rows, prediction_rows, doa_errors_deg = map(
        np.concatenate, zip(empty_matches, *matches, strict=True)
    )

    units_per_meter = 100 if year == 2025 else 1
    reference_distances, predicted_distances = (
        np.round(units_per_meter * events["distance"][rows], 9)
        for events, rows in ((references, reference_rows), (predictions, prediction_rows))
    )
    distance_errors = np.abs(predicted_distances - reference_distances)
    relative_errors = distance_errors / (reference_distances + EPSILON)
    is_true_positive = (doa_errors_deg <= DOA_THRESHOLD_DEG) & (relative_errors <= 1)
    is_onscreen_correct = references["onscreen"][reference_rows] == predictions["onscreen"][prediction_rows]
    per_match = {
        "true_positives": is_true_positive,
        "onscreen_true_positives": is_true_positive & is_onscreen_correct,
        "DOAE": doa_errors_deg,
        "DE": distance_errors,
        "RDE": relative_errors,
        "onscreen_accuracy": is_onscreen_correct,
    }
    per_group = {name: np.bincount(groups, values, len(group_keys)) for name, values in per_match.items()}
    match_counts = sizes.min(axis=0)
    per_group |= {"matched": match_counts, "missed": sizes[0] - match_counts, "inserted": sizes[1] - match_counts}

    frame_keys, frame_indices = np.unique(group_keys // class_count, return_inverse=True)
    frame_errors = np.maximum(
        np.bincount(frame_indices, sizes[1] - per_group["true_positives"]),
        np.bincount(frame_indices, per_group["missed"]),
    )
    shape = (len(recording_references), class_count)
    flat_indices = group_keys // class_count // MAX_FRAME * class_count + group_keys % class_count
    totals = {
        name: np.bincount(flat_indices, values, np.prod(shape)).reshape(shape) for name, values in per_group.items()
    }
    return totals, np.bincount(frame_keys // MAX_FRAME, frame_errors, len(recording_references))


def _average_finite_values(values: np.ndarray) -> np.ndarray:
    """Return the mean over the last axis without the NaN values, or NaN where all values are NaN."""
    counts = np.isfinite(values).sum(axis=-1)
    return np.where(counts, np.nansum(values, axis=-1) / counts.clip(1), np.nan)


def _compute_score_rows(totals: Totals, error_rates: np.ndarray, year: int) -> list[dict[str, float | None]]:
    """Return the scores for each row of `totals` [rows, classes], averaged over the classes; None if undefined."""
    matched, unmatched = totals["matched"], (totals["inserted"], totals["missed"])
    scores = {
        name: np.where(matched, totals[name] / (matched + EPSILON), np.nan)
        for name in ("DOAE", "DE", "RDE", "onscreen_accuracy")
    }
    scores |= {
        "F20": compute_f_score(totals["true_positives"], matched, *unmatched),
        "F20_onscreen": compute_f_score(totals["onscreen_true_positives"], matched, *unmatched),
    }
    scores["LR"] = matched / (matched + totals["missed"] + EPSILON)
    scores["seld_error"] = _average_finite_values(
        np.stack([1 - scores["F20"], scores["DOAE"] / 180, scores["RDE"]], axis=-1)
    )
    means = [
        np.broadcast_to(error_rates, len(matched)) if name == "ER20" else _average_finite_values(scores[name])
        for name in SCORE_KEYS[year]
    ]
    return [
        {name: None if math.isnan(value) else value for name, value in zip(SCORE_KEYS[year], row, strict=True)}
        for row in np.transpose(means).tolist()
    ]


def compute_frame_scores(
    recordings: Mapping[str, tuple[np.ndarray, np.ndarray]], classes: Classes, year: int
) -> dict[str, Any]:
    """Return the macro, per-class, micro and per-recording scores of DCASE `year`.

    `recordings` maps each recording's name to its reference events and its predicted events.
    """
    references, predictions = map(list, zip(*recordings.values(), strict=True))
    totals, error_counts = _accumulate_totals(references, predictions, len(classes), year)
    reference_counts = (totals["matched"] + totals["missed"]).sum(axis=1)
    error_rate = error_counts.sum() / (reference_counts.sum() + EPSILON)
    class_totals = {name: values.sum(axis=0) for name, values in totals.items()}

    def score_class_totals(reshape: Callable[[np.ndarray], np.ndarray]) -> list[dict[str, float | None]]:
        return _compute_score_rows({name: reshape(values) for name, values in class_totals.items()}, error_rate, year)

    per_class = score_class_totals(lambda values: values[:, None])
    per_recording = _compute_score_rows(totals, error_counts / (reference_counts + EPSILON), year)
    return score_class_totals(lambda values: values[None])[0] | {
        "per_class": {str(class_id): scores for class_id, scores in enumerate(per_class)},
        **({"class_names": list(classes.names)} if classes.is_custom else {}),
        "micro": score_class_totals(lambda values: values.sum().reshape(1, 1))[0],
        "per_recording": dict(zip(recordings, per_recording, strict=True)),
    }
