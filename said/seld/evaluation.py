"""Score a directory of SELD prediction files with the metrics of DCASE 2023, 2024 or 2025."""

import sys
from pathlib import Path
from typing import Any

import numpy as np

from said.evaluation import get_evaluation_classes, pair_label_files
from said.seld.frame_metrics import compute_frame_scores
from said.seld.metrics import compute_recording_statistics, compute_segment_scores
from scenegen import ScenegenError
from scenegen.classes import Classes
from scenegen.dcase.file_discovery import find_starss_tables
from scenegen.dcase.starss.events import EVENT_DTYPE, read_events
from scenegen.dcase.stereo import read_stereo_rows, stereo_rows_to_events


def _read_event_file(path: Path | None, classes: Classes, year: int, *, predicted: bool) -> np.ndarray:
    """Read a label or prediction file in the format of DCASE `year`. If `path` is None, return no events."""
    if path is None:
        return np.zeros(0, EVENT_DTYPE)
    if year == 2025:
        events = stereo_rows_to_events(read_stereo_rows(path, len(classes)), predicted=predicted)
    else:
        events = read_events(path, classes, predicted=predicted)
    if year != 2023 and np.isnan(events["distance"]).any():
        remedy = "; score files without distances with --year 2023" if year == 2024 else ""
        raise ScenegenError(f"{path} has no distances, which the metrics of DCASE {year} require{remedy}")
    return events


def evaluate_seld(label_directory: Path, prediction_directory: Path, year: int = 2023) -> dict[str, Any]:
    """Score the prediction files in `prediction_directory` against the label files in `label_directory`."""
    file_pairs = pair_label_files(
        find_starss_tables(label_directory)[0],
        find_starss_tables(prediction_directory)[0],
        label_directory,
        prediction_directory,
    )
    classes = get_evaluation_classes(label_directory, prediction_directory)
    recordings = {
        name: (
            _read_event_file(reference_path, classes, year, predicted=False),
            _read_event_file(prediction_path, classes, year, predicted=True),
        )
        for name, reference_path, prediction_path in file_pairs
    }
    distances_m = np.concatenate([predictions["distance"] for _, predictions in recordings.values()])
    if year == 2025 and len(distances_m) and 0.002 < np.median(distances_m) < 0.2:
        raise ScenegenError(
            f"the distances in {prediction_directory} have a median of {100 * np.median(distances_m):.3g} and appear "
            "to be in meters; DCASE 2025 requires centimeters"
        )
    if not any(len(predictions) for _, predictions in recordings.values()):
        print(
            f"The files in {prediction_directory} contain no predictions, so every event counts as missed.",
            file=sys.stderr,
        )
    if year != 2023:
        return compute_frame_scores(recordings, classes, year)
    statistics = {name: compute_recording_statistics(*events, classes) for name, events in recordings.items()}
    return compute_segment_scores(statistics, classes)
