"""Compare stereo and FOA export times, compare scoring with CSV reading, and evaluate distance estimation."""

import argparse
import csv
import json
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np
from common import (
    build_clips_bank,
    make_temporary_directory,
    print_machine,
    restrict_to_one_core,
    run_command,
    run_scenegen,
)

import scenegen
from said.seld.config import load_seld_config
from said.seld.evaluation import evaluate_seld
from scenegen.dcase.starss.events import format_events, read_events
from scenegen.dcase.stereo import format_clip_labels
from scenegen.jobs.export import export_scenes


def compare_export_times(bank, directory, scene_count=10, repeat_count=3):
    simulation, seconds = scenegen.simulate("starss", bank, overrides={"array": "foa"}), {"stereo": [], "starss": []}
    for repetition in range(repeat_count + 1):
        for format, timings in seconds.items():
            start_time = perf_counter()
            export_scenes(
                simulation, directory / f"{format}{repetition}", format, scene_count=scene_count, worker_count=1
            )
            timings.append((perf_counter() - start_time) / scene_count)
    stereo_ms, foa_ms = (1000 * np.median(timings[1:]) for timings in seconds.values())
    print(f"export of one minute: {stereo_ms:.0f} ms as stereo, {foa_ms:.0f} ms as FOA ({stereo_ms / foa_ms:.2f}×)")


def measure_scoring_time(directory, clip_count):
    """Time the scoring of stereo clips. The predictions are the exported labels, with offsets in yaw and time."""
    recordings = [read_events(path) for path in directory.glob("starss0/metadata_dev/*/*")]
    rng = np.random.default_rng(0)
    for subdirectory in ("labels", "predictions"):
        (directory / subdirectory).mkdir()
    for clip in range(clip_count):
        events, yaw_deg, start_frame = recordings[clip % len(recordings)], rng.integers(360), rng.integers(550)
        (directory / f"labels/{clip}.csv").write_bytes(format_clip_labels(events, yaw_deg, start_frame))
        (directory / f"predictions/{clip}.csv").write_bytes(
            format_clip_labels(events, yaw_deg + rng.integers(30), start_frame + 2)
        )
    start_time = perf_counter()
    for path in (*directory.glob("labels/*"), *directory.glob("predictions/*")):
        with path.open(newline="") as file:
            list(csv.reader(file))
    reading_end_time = perf_counter()
    evaluate_seld(directory / "labels", directory / "predictions", 2025)
    reading_s, scoring_s = reading_end_time - start_time, perf_counter() - reading_end_time
    print(
        f"{clip_count:,} stereo clips: {scoring_s:.1f} s to score, {reading_s:.1f} s to read with csv "
        f"({scoring_s / reading_s:.1f}×)"
    )


def evaluate_distance_estimation(bank, directory, step_count):
    """Compare a model's relative distance error with that of a baseline that always predicts the median distance.

    The baseline uses the model's detections, so that both are scored on the same pairs.
    """

    run_seld = partial(run_command, "said", "seld")

    overrides = load_seld_config("tiny_seld_distance").data.overrides | {
        "array": "foa",
        "clips.split": "test",
        "duration_s": 4,
    }
    run_seld("train", "tiny_seld_distance", "--bank", bank, "--steps", step_count, "--out", directory / "run")
    set_options = (f"--set={key}={json.dumps(value)}" for key, value in overrides.items())
    run_scenegen(
        "export",
        "realistic",
        directory / "test",
        "--format=starss",
        "--bank",
        bank,
        "--scenes=200",
        "--workers=1",
        *set_options,
    )
    run_seld("infer", directory / "run", directory / "test", "--out", directory / "model")
    labels = directory / "test/metadata_dev"
    median_m = np.median(np.concatenate([read_events(path)["distance"] for path in labels.glob("*/*")]))
    (directory / "baseline").mkdir()
    for path in directory.glob("model/*.csv"):
        (events := read_events(path, predicted=True))["distance"] = median_m
        Path(directory, "baseline", path.name).write_bytes(format_events(events, predicted=True))
    model_error, baseline_error = (
        evaluate_seld(labels, directory / name, 2024)["micro"]["RDE"] for name in ("model", "baseline")
    )
    print(
        f"relative distance error: {model_error:.3f} after {step_count:,} steps; {baseline_error:.3f} for a constant "
        f"{median_m:.2f} m"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=30_000)
    parser.add_argument(
        "--distance", type=int, metavar="STEPS", help="train and evaluate a distance model instead of measuring times"
    )
    args, bank = parser.parse_args(), build_clips_bank()
    print_machine()
    with make_temporary_directory() as directory:
        if args.distance:
            evaluate_distance_estimation(bank, directory, args.distance)
            return
        with restrict_to_one_core():
            compare_export_times(bank, directory)
            measure_scoring_time(directory, args.clips)


if __name__ == "__main__":
    main()
