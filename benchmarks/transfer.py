"""Train the same model with the same budget on each recipe, and score it on real clips in measured rooms.

A variant is a recipe with overrides, such as 'realistic sources.gated=false'. Two variants train in parallel, on one
core each. Running the command again resumes the comparison, and can add variants.
"""

import argparse
import json
import re
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import numpy as np
from common import OUTPUT_DIRECTORY, SAMPLES_DIRECTORY, WORKLOADS, build_clips_bank, run_command
from real_test import write_test_set

import scenegen
from said.checkpoints import CHECKPOINT_FILE_NAME, read_checkpoint
from said.training.config import read_config
from scenegen.acoustics.directions import directions_to_vectors
from scenegen.dcase.starss.events import read_events
from scenegen.settings.loading import parse_assignments

SCENES_PER_ROOM = 200
CONFIG = read_config("tiny_seld", seld=True) | {"validate_every": 1_000_000, "validation_examples": 16}
MODEL_INPUT_OVERRIDES = {"array": "foa", "sample_rate": 24000, "targets.maps": False}
RECORDING = SAMPLES_DIRECTORY / "real_array/starss22/foa_fold3_room4_mix007_10s-15s.wav"


def iter_single_source_errors_deg(label_paths, prediction_directory):
    """Yield the DOA error of the nearest prediction, of any class, in each single-source frame that has one."""
    for path in label_paths:
        reference, predicted = read_events(path), read_events(prediction_directory / path.name, predicted=True)
        for row in reference[np.bincount(reference["frame"])[reference["frame"]] == 1]:
            if len(predicted_doas := predicted["direction"][predicted["frame"] == row["frame"]]):
                cosines = directions_to_vectors(predicted_doas) @ directions_to_vectors(row["direction"])
                yield np.degrees(np.arccos(cosines.max().clip(-1, 1)))


def compute_median(values):
    return round(float(np.median(values)), 1) if (values := list(values)) else None


def train_variant(args, bank, variant, seed, run_directory):
    recipe, *assignments = shlex.split(variant)
    overrides = {"duration_s": 1.3, "seed": seed} | parse_assignments(assignments)
    data = {"recipe": recipe, "bank": str(bank), "overrides": overrides}
    store = run_directory.with_name(f"{run_directory.name}.zarr")
    if args.store:
        set_options = [f"--set={key}={json.dumps(value)}" for key, value in (overrides | MODEL_INPUT_OVERRIDES).items()]
        run_command(
            "scenegen",
            "run",
            recipe,
            *set_options,
            "--bank",
            bank,
            "--scenes",
            args.store,
            "--out",
            store,
            "--workers=1",
        )
        data = {"store": str(store)}
    config = run_directory.with_name(f"{run_directory.name}.yaml")
    config.write_text(json.dumps(CONFIG | {"out": str(run_directory), "steps": args.steps, "seed": seed, "data": data}))
    run_command("said", "seld", "train", config)
    shutil.rmtree(store, ignore_errors=True)


def train_and_score(args, bank, rooms, variant, seed):
    run_directory = args.out / f"{re.sub(r'[^A-Za-z0-9.=-]+', '_', variant)[:200]}-{args.steps}-{args.store}-{seed}"
    if not (run_directory / CHECKPOINT_FILE_NAME).exists() or read_checkpoint(run_directory)["step"] < args.steps:
        train_variant(args, bank, variant, seed, run_directory)
    predictions, labels = run_directory.with_name(f"{run_directory.name}-predictions"), args.out / "test/metadata_dev"
    run_command(
        "said", "seld", "infer", run_directory, args.out / "test", RECORDING, "--out", predictions, "--overwrite"
    )
    scores = json.loads(
        run_command("said", "seld", "evaluate", "--labels", labels, "--predictions", predictions, "--json")
    )
    errors = {
        room: compute_median(iter_single_source_errors_deg((labels / room).iterdir(), predictions)) for room in rooms
    }
    errors["a real recording"] = compute_median(
        iter_single_source_errors_deg([RECORDING.with_suffix(".csv")], predictions)
    )
    overall = {name: round(scores[name], 3) for name in ("F20", "ER20", "LR", "LE")}
    by_class = [round(class_scores["F20"], 2) for class_scores in scores["per_class"].values()]
    return {"variant": variant, "seed": seed, "store": args.store, **overall, **errors, "F20 by class": by_class}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("variants", nargs="*", default=[WORKLOADS["sourcebank"], "realistic"])
    parser.add_argument(
        "--steps", type=int, default=10_000, help="training steps; far fewer hide the effect of the data"
    )
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument(
        "--store", type=int, default=0, help="train on a fixed store of this many scenes, for faster screening"
    )
    parser.add_argument("--out", type=Path, default=OUTPUT_DIRECTORY / "transfer")
    args = parser.parse_args()
    if not SAMPLES_DIRECTORY.is_dir():
        raise SystemExit(f"this benchmark requires the real clips and measured rooms in {SAMPLES_DIRECTORY}")
    bank = build_clips_bank()
    rooms = write_test_set(SAMPLES_DIRECTORY, args.out / "test", scenegen.CLASS_NAMES, SCENES_PER_ROOM)
    with ThreadPoolExecutor(2) as pool:
        jobs = product(range(args.seeds), args.variants)
        for result in pool.map(lambda job: train_and_score(args, bank, rooms, job[1], job[0]), jobs):
            print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
