"""The mAP and Pearson r of DCASE 2026 Task 3, as its evaluator of June 2026 computes them with NumPy 2."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from said.evaluation import get_evaluation_classes, pair_label_files
from said.imaging.masks import rasterize_mask
from scenegen import ScenegenError
from scenegen.classes import STARSS_CLASSES, Classes
from scenegen.dcase.file_discovery import find_label_files
from scenegen.dcase.stairs.annotations import MAX_SUBMISSION_BYTES, Annotation, read_annotations

IOU_THRESHOLDS = (0.25, 0.5, 0.75)
_OFFICIAL_CLASS_NAMES = (
    "Female speech",
    "Male speech",
    "Clapping",
    "Telephone",
    "Laughter",
    "Domestic sounds",
    "Walk / footsteps",
    "Door open/close",
    "Music",
    "Musical instrument",
    "Water tap",
    "Bell",
    "Knock",
)


@dataclass
class ClassStatistics:
    """The matching results of one class, from which its scores are computed."""

    reference_count: int = 0
    confidences: list[float] = field(default_factory=list)  # one per prediction
    ious: list[float] = field(default_factory=list)  # one per prediction; 0 if it has no matched reference
    correlations: list[float] = field(default_factory=list)  # the Pearson r of each match for which it is defined

    def add_statistics(self, statistics: ClassStatistics) -> None:
        self.reference_count += statistics.reference_count
        self.confidences += statistics.confidences
        self.ious += statistics.ious
        self.correlations += statistics.correlations


def compute_soft_iou(reference: np.ndarray, predicted: np.ndarray) -> np.float32:
    """Return the sum of the elementwise minima of two masks, divided by the sum of their maxima."""
    union = np.maximum(reference, predicted).sum()
    return np.float32(np.minimum(reference, predicted).sum() / union if union >= 1e-8 else 0)


def compute_pearson_r(reference: np.ndarray, predicted: np.ndarray) -> float | None:
    """Return the correlation of two masks over the nodes where `reference` is positive, or None if it is undefined."""
    pair = np.stack([reference, predicted])[:, reference > 0]
    return float(np.corrcoef(pair)[0, 1]) if pair.shape[1] >= 2 and pair.std(axis=1).min() >= 1e-12 else None


def _match_annotations(references: Sequence[Annotation], predictions: Sequence[Annotation]) -> ClassStatistics:
    """Match the annotations of one frame and class so that the total soft IoU is maximal."""
    statistics = ClassStatistics(
        len(references), [prediction.score for prediction in predictions], [0.0] * len(predictions)
    )
    if references and predictions:
        reference_masks, predicted_masks = (
            [rasterize_mask(annotation.parts) for annotation in annotations]
            for annotations in (references, predictions)
        )
        ious = np.array(
            [[compute_soft_iou(reference, predicted) for reference in reference_masks] for predicted in predicted_masks]
        )
        for row, column in zip(*linear_sum_assignment(-ious), strict=True):
            statistics.ious[row] = float(ious[row, column])
            if (correlation := compute_pearson_r(reference_masks[column], predicted_masks[row])) is not None:
                statistics.correlations.append(correlation)
    return statistics


def compute_recording_statistics(
    references: Iterable[Annotation], predictions: Iterable[Annotation]
) -> dict[int, ClassStatistics]:
    """Return the statistics of each class ID that occurs. Annotations are matched within a frame and class."""
    groups: dict[tuple[int, int], tuple[list[Annotation], list[Annotation]]] = defaultdict(lambda: ([], []))
    for list_index, annotations in enumerate((references, predictions)):
        for annotation in annotations:
            groups[annotation.frame, annotation.class_id][list_index].append(annotation)
    statistics: dict[int, ClassStatistics] = defaultdict(ClassStatistics)
    for (_, class_id), group in sorted(groups.items()):
        statistics[class_id].add_statistics(_match_annotations(*group))
    return statistics


def compute_average_precision(statistics: ClassStatistics, iou_threshold: float) -> float | None:
    """Return the 101-point interpolated average precision, or None for a class without references.

    As in the evaluator, recall is rounded to float32, which determines whether some recall levels are reached.
    """
    if not statistics.reference_count:
        return None
    order = np.argsort(-np.array(statistics.confidences), kind="stable")
    true_positives = np.cumsum(np.array(statistics.ious)[order] >= iou_threshold)
    recall = (true_positives / statistics.reference_count).astype(np.float32).astype(np.float64)
    precision = np.append(true_positives / np.arange(1, len(true_positives) + 1), 0).astype(np.float32)
    precision_envelope = np.maximum.accumulate(precision[::-1])[::-1]
    return float(np.cumsum(precision_envelope[np.searchsorted(recall, np.arange(101) * 0.01)])[-1] / np.float32(101))


def _average_defined_values(values: Iterable[float | None]) -> float | None:
    defined_values = [value for value in values if value is not None]
    return float(np.mean(defined_values)) if defined_values else None


def _build_score_row(average_precisions: list[float | None], pearson_r: float | None) -> dict[str, Any]:
    return {
        "mAP": _average_defined_values(average_precisions),
        "AP_per_thr": average_precisions,
        "AP50": average_precisions[1],
        "AP75": average_precisions[2],
        "pearson_r": pearson_r,
    }


def _compute_class_scores(statistics: ClassStatistics) -> dict[str, Any]:
    average_precisions = [compute_average_precision(statistics, threshold) for threshold in IOU_THRESHOLDS]
    row = _build_score_row(average_precisions, _average_defined_values(statistics.correlations))
    return row | {"pearson_n": len(statistics.correlations)}


def compute_scores(
    recordings: Iterable[dict[int, ClassStatistics]], classes: Classes = STARSS_CLASSES
) -> dict[str, Any]:
    """Return the scores of all `recordings` under the keys of the official report. An undefined score is None."""
    class_totals, pooled = [ClassStatistics() for _ in classes.names], ClassStatistics()
    for recording in recordings:
        for class_id, statistics in sorted(recording.items()):
            class_totals[class_id].add_statistics(statistics)
            pooled.add_statistics(statistics)
    rows: list[dict[str, Any]] = [
        {"n_gt": total.reference_count, "n_det": len(total.confidences)} | _compute_class_scores(total)
        for total in class_totals
    ]
    average_precisions = [
        _average_defined_values(row["AP_per_thr"][index] for row in rows) for index in range(len(IOU_THRESHOLDS))
    ]
    macro_scores = _build_score_row(average_precisions, _average_defined_values(row["pearson_r"] for row in rows))
    return {
        **{f"macro_{key}": value for key, value in macro_scores.items()},
        **{f"micro_{key}": value for key, value in _compute_class_scores(pooled).items()},
        "iou_thresholds": list(IOU_THRESHOLDS),
        "per_class": dict(zip(classes.names if classes.is_custom else _OFFICIAL_CLASS_NAMES, rows, strict=True)),
    }


def evaluate_imaging(label_directory: Path, prediction_directory: Path) -> dict[str, Any]:
    """Score the prediction files in `prediction_directory` against the label files in `label_directory`."""
    reference_paths, prediction_paths = find_label_files(label_directory), find_label_files(prediction_directory)
    for path in prediction_paths.values():
        if (size := path.stat().st_size) > MAX_SUBMISSION_BYTES and not path.stem.endswith("_std"):
            raise ScenegenError(
                f"{path} has {size:,} bytes, which is larger than the challenge's limit of {MAX_SUBMISSION_BYTES:,}"
            )
    classes = get_evaluation_classes(label_directory, prediction_directory)
    file_pairs = pair_label_files(reference_paths, prediction_paths, label_directory, prediction_directory)
    return compute_scores(
        [
            compute_recording_statistics(
                read_annotations(reference_path, classes),
                read_annotations(prediction_path, classes) if prediction_path else [],
            )
            for _, reference_path, prediction_path in file_pairs
        ],
        classes,
    )
