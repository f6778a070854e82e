"""The segment-based metrics of DCASE 2023 Task 3: ER20, F20, LE, LR and the SELD error.

They reproduce the official evaluator, including its irregularities. A segment is 1 s long.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from scenegen import ScenegenError
from scenegen.acoustics.directions import directions_to_vectors
from scenegen.classes import STARSS_CLASSES, Classes
from scenegen.dcase.starss.events import drop_negative_frames

SEGMENT_FRAMES = 10
DOA_THRESHOLD_DEG = 20
EPSILON = 2.0**-52
NO_EVENTS_MESSAGE = "the label files contain no events, so the metrics are undefined"
# The columns of a count array. A spatial error is a matched prediction whose DOA error exceeds the threshold.
_REFERENCES, _TRUE_POSITIVES, _SPATIAL_ERRORS, _INSERTED, _MISSED, _DOA_ERROR_SUM_DEG = range(6)

FrameDoas = dict[int, list[np.ndarray]]  # the unit DOA vectors of each frame, in the row order of the file


class RecordingStatistics(NamedTuple):
    """The counts of one recording, from which the scores are computed."""

    counts: np.ndarray  # [classes, 6], with the columns defined above
    error_count: float  # substitutions + deletions + insertions


def _group_by_segment(events: np.ndarray, segment_count: int) -> dict[tuple[int, int], FrameDoas]:
    """Return the DOAs of `events` by (segment index, class ID), for the first `segment_count` segments."""
    events = drop_negative_frames(events[events["frame"] < segment_count * SEGMENT_FRAMES])
    segments: dict[tuple[int, int], FrameDoas] = defaultdict(lambda: defaultdict(list))
    for (frame, class_id), vector in zip(
        events[["frame", "class_id"]].tolist(), directions_to_vectors(events["direction"]), strict=True
    ):
        segments[frame // SEGMENT_FRAMES, class_id][frame].append(vector)
    return segments


def _count_segment_outcomes(references: FrameDoas, predictions: FrameDoas) -> np.ndarray:
    """Match the DOAs of one segment and class in each frame, and return the counts [6]."""
    counts = np.zeros(6)
    reference_count, prediction_count = (
        max(map(len, frames.values()), default=0) for frames in (references, predictions)
    )
    counts[_REFERENCES] = reference_count
    track_errors_deg = defaultdict(list)  # The key is a reference's index among the rows of its frame.
    for frame in references.keys() & predictions.keys():
        errors_deg = np.degrees(np.arccos((np.array(references[frame]) @ np.array(predictions[frame]).T).clip(-1, 1)))
        for row, column in zip(*linear_sum_assignment(errors_deg), strict=True):
            track_errors_deg[row].append(errors_deg[row, column])
    if reference_count and prediction_count and not track_errors_deg:
        counts[_MISSED] = prediction_count  # The official evaluator uses this, although `reference_count` were missed.
        return counts
    for mean_error_deg in (sum(values) / len(values) for values in track_errors_deg.values()):
        counts[_DOA_ERROR_SUM_DEG] += mean_error_deg
        counts[_TRUE_POSITIVES if mean_error_deg <= DOA_THRESHOLD_DEG else _SPATIAL_ERRORS] += 1
    counts[_INSERTED] = max(0, prediction_count - reference_count)
    counts[_MISSED] = max(0, reference_count - prediction_count)
    return counts


def compute_recording_statistics(
    references: np.ndarray, predictions: np.ndarray, classes: Classes = STARSS_CLASSES
) -> RecordingStatistics:
    """Compare the predicted event rows of one recording with its reference event rows."""
    # The official evaluator uses the index of the last labeled frame as the frame count.
    segment_count = -(-int(references["frame"].max(initial=0)) // SEGMENT_FRAMES)
    reference_segments = _group_by_segment(references, segment_count)
    predicted_segments = _group_by_segment(predictions, segment_count)
    class_counts = np.zeros((len(classes), 6))
    segment_counts: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(6))
    for segment, class_id in sorted(reference_segments.keys() | predicted_segments.keys()):
        counts = _count_segment_outcomes(reference_segments[segment, class_id], predicted_segments[segment, class_id])
        segment_counts[segment] += counts
        class_counts[class_id] += counts
    error_count = sum(max(row[_INSERTED] + row[_SPATIAL_ERRORS], row[_MISSED]) for row in segment_counts.values())
    return RecordingStatistics(class_counts, error_count)


def compute_f_score(
    true_positives: np.ndarray, matched: np.ndarray, inserted: np.ndarray, missed: np.ndarray
) -> np.ndarray:
    """Return the location-dependent F-score from counts. `matched` includes the matches that exceed a threshold."""
    return true_positives / (matched + (inserted + missed) / 2 + EPSILON)


def _compute_mean_scores(counts: np.ndarray, error_rate: float) -> dict[str, float]:
    """Return the scores, as means over the rows of `counts` [rows, 6]."""
    _, true_positives, spatial_errors, inserted, missed, doa_error_sum_deg = counts.T
    matched = true_positives + spatial_errors
    f_score = float(np.mean(compute_f_score(true_positives, matched, inserted, missed)))
    doa_error_deg = float(np.mean(np.where(matched > 0, doa_error_sum_deg / (matched + EPSILON), 180)))
    recall = float(np.mean(matched / (matched + missed + EPSILON)))
    return {
        "ER20": error_rate,
        "F20": f_score,
        "LE": doa_error_deg,
        "LR": recall,
        "seld_error": (error_rate + 2 - f_score + doa_error_deg / 180 - recall) / 4,
    }


def _compute_error_rate(statistics: RecordingStatistics) -> float:
    return float(statistics.error_count / (statistics.counts[:, _REFERENCES].sum() + EPSILON))


def compute_segment_scores(
    recordings: Mapping[str, RecordingStatistics], classes: Classes = STARSS_CLASSES
) -> dict[str, Any]:
    """Return the macro, per-class, micro and per-recording scores from the statistics of each named recording."""
    counts = np.sum([statistics.counts for statistics in recordings.values()], axis=0)
    if not counts[:, _REFERENCES].any():
        raise ScenegenError(NO_EVENTS_MESSAGE)
    error_count = sum(statistics.error_count for statistics in recordings.values())
    error_rate = _compute_error_rate(RecordingStatistics(counts, error_count))
    return _compute_mean_scores(counts, error_rate) | {
        "per_class": {
            str(class_id): _compute_mean_scores(row[None], error_rate) for class_id, row in enumerate(counts)
        },
        **(
            {"body_related": _compute_mean_scores(counts[list(classes.human_ids)], error_rate)}
            if classes.human_ids
            else {}
        ),
        **({"class_names": list(classes.names)} if classes.is_custom else {}),
        "micro": _compute_mean_scores(counts.sum(axis=0)[None], error_rate),
        "per_recording": {
            name: _compute_mean_scores(statistics.counts, _compute_error_rate(statistics))
            for name, statistics in recordings.items()
        },
    }
