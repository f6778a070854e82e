"""The handlers of `said train`, `said infer` and `said evaluate`."""

import json
import math
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from said.commands.common import (
    collect_training_overrides,
    lock_output_directory,
    print_table,
    run_training,
    validate_recording_classes,
)
from scenegen.classes import STARSS_CLASSES, validate_same_classes
from scenegen.support.errors import format_count
from scenegen.support.filesystem import replace_file


def train_model(args: Namespace) -> int:
    """Train or resume one stage of SAID."""
    from said.imaging.config import load_imaging_config
    from said.imaging.stages import create_stage_job, inherit_checkpoint_size

    overrides = collect_training_overrides(args, {}) | ({"data.recordings": None} if args.store else {})
    return run_training(args, inherit_checkpoint_size(load_imaging_config(args.config, overrides)), create_stage_job)


def write_predictions(args: Namespace) -> int:
    """Write a submission file for each recording, and a figure if --draw or --labels is set."""
    from said.devices import select_device
    from said.imaging.inference import detect_sources, load_network, read_windows
    from said.imaging.submission import write_submission
    from said.model import FRAME_RATE, WINDOW_S
    from scenegen.dcase.audio import validate_recording
    from scenegen.dcase.file_discovery import (
        find_declared_classes,
        find_label_files,
        find_recordings,
        validate_file_pairs,
    )
    from scenegen.support.progress import create_progress_bar, print_status

    recordings = find_recordings(args.recordings)
    durations_s = {name: validate_recording(path).duration for name, path in recordings.items()}
    image_format = args.draw or ("png" if args.labels else None)
    references = find_label_files(args.labels) if args.labels else {}
    if args.labels:
        validate_file_pairs(recordings, references, "_std.json", args.labels)
    network = load_network(args.checkpoint).to(select_device(args.device))
    validate_recording_classes(args, network.classes)
    if args.labels:
        validate_same_classes(
            args.checkpoint, network.classes, args.labels, find_declared_classes(args.labels) or STARSS_CLASSES
        )
    file_names = (f"{name}.{suffix}" for name in recordings for suffix in ("json", image_format) if suffix)
    window_count = sum(math.ceil(duration_s / WINDOW_S) for duration_s in durations_s.values())
    with (
        lock_output_directory(args, file_names, network.classes),
        create_progress_bar(window_count, " windows") as progress,
    ):

        def read_windows_with_progress(path: Path) -> Iterator[np.ndarray]:
            for window in read_windows(path):
                yield window
                progress.update()

        for name, path in recordings.items():
            detections = detect_sources(network, read_windows_with_progress(path))
            if image_format:
                from said.imaging.drawing import ComparisonFigure

                label_frame_count = math.ceil(durations_s[name] * FRAME_RATE)
                figure = ComparisonFigure(image_format, label_frame_count, references.get(name), network.classes)
                detections = figure.collect_detections(detections)
            if not write_submission(args.out / f"{name}.json", detections):
                print_status(f"{name}.json exceeds the size limit of 20 MB, even with only one point per detection")
            if image_format:
                replace_file(args.out / f"{name}.{image_format}", [figure.render_image(name)])
    summary = format_count(len(recordings), "prediction file") + (" with figures" if image_format else "")
    print(f"Wrote {summary} to {args.out}.")
    return 0


def _format_score_row(row: dict[str, Any]) -> list[object]:
    scores = (*row["AP_per_thr"], row["mAP"], row["pearson_r"])
    return [row.get("n_gt", ""), row.get("n_det", ""), *("-" if score is None else f"{score:.4f}" for score in scores)]


def evaluate_predictions(args: Namespace) -> int:
    """Print the mAP and Pearson r of --predictions against --labels."""
    from said.imaging.metrics import evaluate_imaging

    scores = evaluate_imaging(args.labels, args.predictions)
    if args.json:
        print(json.dumps(scores, indent=2))
        return 0
    averages = {
        averaging: {key.removeprefix(f"{averaging}_"): value for key, value in scores.items()}
        for averaging in ("micro", "macro")
    }
    headers = ("references", "detections", "AP25", "AP50", "AP75", "mAP", "Pearson r")
    print_table(headers, {name: _format_score_row(row) for name, row in (scores["per_class"] | averages).items()})
    return 0
