"""Train and score the audio-only and the audio-visual `tiny_seld` on the starter bank, in parallel on one core each.

The test scenes use the clips and rooms of the test split, and go through export, infer and evaluate.
"""

import argparse
import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import soundfile
from common import OUTPUT_DIRECTORY, SAMPLES_DIRECTORY, build_starter_bank, run_command

import scenegen
from said.seld.inference import load_seld_network, predict_events
from scenegen.acoustics.directions import directions_to_vectors
from scenegen.dcase import FORMAT_ARRAYS

# Scenes like the training data, with balanced classes, and one-minute scenes of a different recipe.
TEST_SETS = {
    "realistic": ["--scenes=600", "--set=duration_s=4", "--set=sources.count=[1, 2]", "--set=sources.extended=null"],
    "starss": ["--scenes=100", "--set=timeline.max_overlap=2"],
}
METRIC_NAMES = ("ER20", "F20", "LE", "LR", "seld_error")


def evaluate_real_recording(checkpoint):
    """Return the worst class-agnostic frame recall and DOA errors for a real talker, over the 16 channel swaps."""
    network, swap_results = load_seld_network(checkpoint), []
    (window,) = scenegen.windows(scenegen.open_starss(SAMPLES_DIRECTORY / "real_array/starss22", "foa"), 5.0, 1)
    for swap in scenegen.channel_swaps("foa"):
        swapped = swap(window)
        soundfile.write(path := checkpoint.with_suffix(".wav"), swapped["audio"].T, 24000)
        events = np.concatenate(list(predict_events(network, path, 50, None)))
        events = events[swapped["activity"][0, events["frame"]]]
        cosines = (
            directions_to_vectors(events["direction"]) * directions_to_vectors(swapped["direction"][0, events["frame"]])
        ).sum(axis=1)
        errors_deg = np.degrees(np.arccos(cosines.clip(-1, 1))) if len(events) else [180]
        swap_results.append(
            (len(set(events["frame"])) / swapped["activity"].sum(), np.mean(errors_deg), np.max(errors_deg))
        )
    recalls, mean_errors_deg, max_errors_deg = np.transpose(swap_results)
    return {
        "min_frame_recall": recalls.min(),
        "worst_mean_error_deg": mean_errors_deg.max(),
        "worst_frame_deg": max_errors_deg.max(),
    }


def train_and_score(output_directory, bank, format, visual, settings):
    run_directory, start_time = output_directory / f"{format}{'_visual' * visual}", time.monotonic()
    is_resumed = run_directory.exists()
    run_command(
        "said",
        "seld",
        "train",
        "tiny_seld",
        "--bank",
        bank,
        "--out",
        run_directory,
        "--format",
        format,
        *["--visual"] * visual,
        *settings,
    )
    result = {"minutes": None if is_resumed else round((time.monotonic() - start_time) / 60, 1)}
    for name in TEST_SETS:
        predictions = output_directory / f"{run_directory.name}-{name}"
        boxes = ["--boxes", output_directory / name / "boxes_dev"] * visual
        run_command(
            "said", "seld", "infer", run_directory, output_directory / name, "--out", predictions, "--overwrite", *boxes
        )
        scores = json.loads(
            run_command(
                "said", "seld", "evaluate", "--labels", output_directory / name, "--predictions", predictions, "--json"
            )
        )
        result[name] = {key: round(scores[key], 3) for key in METRIC_NAMES}
        result[f"{name}_body_related"] = {key: round(scores["body_related"][key], 3) for key in METRIC_NAMES[1:4]}
    if format == "foa" and not visual and SAMPLES_DIRECTORY.is_dir():
        result["real_talker"] = evaluate_real_recording(run_directory)
    print(run_directory.name, json.dumps(result), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", default=["foa", "mic"])
    parser.add_argument(
        "--out",
        type=Path,
        default=OUTPUT_DIRECTORY / "seld",
        help="output directory; an interrupted run resumes from it",
    )
    parser.add_argument("--set", action="append", default=[], help="an override of the training config, as KEY=VALUE")
    args, bank = parser.parse_args(), build_starter_bank()
    settings = [f"--set={setting}" for setting in args.set]
    for format in args.formats:
        for name, options in TEST_SETS.items():
            export_options = [
                "--format=starss",
                "--bank",
                bank,
                "--set=clips.split=test",
                f"--set=array={FORMAT_ARRAYS[format]}",
            ]
            run_command("scenegen", "export", name, args.out / name, *export_options, *options)
        with ThreadPoolExecutor(2) as pool:
            for future in [
                pool.submit(train_and_score, args.out, bank, format, visual, settings) for visual in (False, True)
            ]:
                future.result()


if __name__ == "__main__":
    main()
