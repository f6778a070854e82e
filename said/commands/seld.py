"""The handlers of the `said seld` commands."""

import json
from argparse import Namespace

from said.commands.common import (
    collect_training_overrides,
    lock_output_directory,
    print_table,
    run_training,
    validate_recording_classes,
)
from scenegen import CLASS_NAMES, ScenegenError
from scenegen.dcase import FORMAT_ARRAYS, FRAME_RATE
from scenegen.fields import count_frames
from scenegen.support.errors import format_count
from scenegen.support.filesystem import replace_file
from scenegen.support.progress import create_progress_bar

# For each score key: the column header, the scale factor and the number of decimals.
_SCORE_COLUMNS = {
    "ER20": ("ER20", 1, 3),
    "F20": ("F20 %", 100, 1),
    "F20_onscreen": ("F20 seen %", 100, 1),
    "LE": ("LE °", 1, 1),
    "DOAE": ("DOAE °", 1, 1),
    "RDE": ("RDE", 1, 3),
    "LR": ("LR %", 100, 1),
    "onscreen_accuracy": ("Screen %", 100, 1),
    "seld_error": ("SELD error", 1, 3),
}


def train_model(args: Namespace) -> int:
    """Train or resume the SELD network."""
    from said.seld.config import load_seld_config
    from said.seld.training import create_seld_job

    flag_values = {
        "data.recordings": args.recordings,
        "model.format": args.format,
        "model.visual": args.visual,
        "model.distance": args.distance,
    }
    config = load_seld_config(args.config, collect_training_overrides(args, flag_values))
    return run_training(args, config, create_seld_job)


def write_predictions(args: Namespace) -> int:
    """Write a CSV file of predicted events for each recording."""
    from said.devices import select_device
    from said.seld.inference import load_seld_network, predict_events
    from scenegen.dcase.audio import validate_recording
    from scenegen.dcase.file_discovery import find_files_by_name, find_starss_audio, validate_file_pairs
    from scenegen.dcase.starss.boxes import read_boxes
    from scenegen.dcase.starss.events import format_events

    network = load_seld_network(args.checkpoint).to(select_device(args.device))
    validate_recording_classes(args, network.classes)
    array = FORMAT_ARRAYS[network.model.format]
    recordings = find_starss_audio(args.recordings, array)
    frame_counts = {
        name: count_frames(validate_recording(path, array).duration, FRAME_RATE) for name, path in recordings.items()
    }
    if network.model.visual and not args.boxes:
        raise ScenegenError(
            f"{args.checkpoint} is an audio-visual model and requires --boxes; "
            "create the box files from videos with `said seld boxes`"
        )
    if args.boxes and not network.model.visual:
        raise ScenegenError(f"{args.checkpoint} is an audio-only model; remove --boxes")
    box_files = find_files_by_name([args.boxes], [".csv"]) if args.boxes else {}
    if args.boxes:
        validate_file_pairs(recordings, box_files, ".csv", args.boxes)
    with (
        lock_output_directory(args, (f"{name}.csv" for name in recordings), network.classes),
        create_progress_bar(len(recordings), " recordings") as progress,
    ):
        for name, path in recordings.items():
            boxes = read_boxes(box_files[name], frame_counts[name]) if args.boxes else None
            event_batches = predict_events(network, path, frame_counts[name], boxes)
            replace_file(args.out / f"{name}.csv", (format_events(events, predicted=True) for events in event_batches))
            progress.update()
    print(f"Wrote {format_count(len(recordings), 'prediction file')} to {args.out}.")
    return 0


def write_person_boxes(args: Namespace) -> int:
    """Write a CSV file of person bounding boxes for each video that does not have one yet."""
    from said.devices import select_device
    from said.seld.person_detection import VIDEO_SUFFIXES, detect_video_boxes, load_detector
    from scenegen.dcase.file_discovery import find_files_by_name
    from scenegen.dcase.starss.boxes import format_boxes

    videos = find_files_by_name(args.videos, VIDEO_SUFFIXES)
    pending = {name: path for name, path in videos.items() if args.overwrite or not (args.out / f"{name}.csv").exists()}
    detector = load_detector(args.detector).to(select_device(args.device))
    with lock_output_directory(args, []), create_progress_bar(len(pending), " videos") as progress:
        for name, path in pending.items():
            boxes = detect_video_boxes(detector, path, frame_interval=args.every)
            replace_file(args.out / f"{name}.csv", [format_boxes(boxes)])
            progress.update()
    existing_count = len(videos) - len(pending)
    print(f"Wrote {format_count(len(pending), 'person box file')} to {args.out}; {existing_count:,} already existed.")
    return 0


def _format_score_row(row: dict[str, float | None]) -> list[str]:
    columns = ((row[key], factor, decimals) for key, (_, factor, decimals) in _SCORE_COLUMNS.items() if key in row)
    return ["–" if score is None else f"{factor * score:.{decimals}f}" for score, factor, decimals in columns]


def evaluate_predictions(args: Namespace) -> int:
    """Print the SELD metrics of DCASE --year for --predictions against --labels."""
    from said.seld.evaluation import evaluate_seld

    scores = evaluate_seld(args.labels, args.predictions, args.year)
    if args.json:
        print(json.dumps(scores, indent=2))
        return 0
    rows = dict(zip(scores.get("class_names", CLASS_NAMES), scores["per_class"].values(), strict=True))
    rows |= {"body-related": scores["body_related"]} if "body_related" in scores else {}
    rows |= {"micro": scores["micro"], "macro": scores}
    headers = [header for key, (header, *_) in _SCORE_COLUMNS.items() if key in scores]
    print_table(headers, {name: _format_score_row(row) for name, row in rows.items()})
    return 0
