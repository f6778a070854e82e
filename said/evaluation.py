"""Pair prediction files with reference label files, for the imaging and the SELD metrics.

The official evaluators skip a reference that has no prediction file. Here its events count as missed.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

from scenegen import ScenegenError
from scenegen.classes import STARSS_CLASSES, Classes, validate_same_classes
from scenegen.dcase.file_discovery import find_declared_classes
from scenegen.support.progress import create_progress_bar


def _print_recording_names(names: list[str], heading: str) -> None:
    if names:
        print(f"{heading} ({len(names):,}): {', '.join(names[:10])}{', ...' * (len(names) > 10)}", file=sys.stderr)


def get_evaluation_classes(label_directory: Path, prediction_directory: Path) -> Classes:
    """Return the classes of the labels. Raise ScenegenError if the predictions declare different classes."""
    classes = find_declared_classes(label_directory) or STARSS_CLASSES
    validate_same_classes(
        label_directory, classes, prediction_directory, find_declared_classes(prediction_directory) or classes
    )
    return classes


def pair_label_files(
    reference_paths: dict[str, Path],
    prediction_paths: dict[str, Path],
    label_directory: Path,
    prediction_directory: Path,
) -> Iterator[tuple[str, Path, Path | None]]:
    """Yield each reference's recording name, its path, and the path of its prediction file or None."""
    if not reference_paths:
        raise ScenegenError(
            f"--labels: {label_directory} contains no label files; pass the directory of the reference labels"
        )
    if not reference_paths.keys() & prediction_paths.keys():
        name = min(reference_paths)
        raise ScenegenError(
            f"no file name in {prediction_directory} matches a label file in {label_directory}; for example, "
            f"the predictions for {reference_paths[name].name} are expected in {name}{reference_paths[name].suffix}"
        )
    _print_recording_names(
        sorted(reference_paths.keys() - prediction_paths.keys()),
        "Counted as missed because there is no prediction file",
    )
    _print_recording_names(
        sorted(prediction_paths.keys() - reference_paths.keys()), "Not scored because there is no label file"
    )
    with create_progress_bar(len(reference_paths), " recordings", desc="Scoring") as progress:
        for name, path in reference_paths.items():
            yield name, path, prediction_paths.get(name)
            progress.update()
