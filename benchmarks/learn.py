"""Train the tiny model on Gaussian and on imaged labels of the same scenes, and score both against imaged labels.

The two models train in parallel, on one core each. The test scenes use the clips and rooms of the test split.
"""

import argparse
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import soundfile
import soxr
import torch
from common import OUTPUT_DIRECTORY, SAMPLES_DIRECTORY, build_clips_bank, run_command
from scipy.signal import fftconvolve

import scenegen
from said.imaging.config import load_imaging_config
from said.imaging.inference import load_network, predict_panorama, read_windows
from scenegen.acoustics.directions import MAP_SHAPE, compute_grid_directions, directions_to_vectors

TEST_SCENE_COUNT, TRAINING_SCENE_COUNT = 200, 5000
SIGMA_DEG = load_imaging_config("tiny_stage2").data.overrides["targets.sigma_deg"]
CONFIGS = {"imaged": "tiny_stairs_stage2", "gaussian": "tiny_stage2"}
PIXEL_VECTORS = directions_to_vectors(compute_grid_directions(MAP_SHAPE)).reshape(-1, 3)


def render_store(output_directory, bank, name, scene_count, *assignments):
    set_options = (f"--set={assignment}" for assignment in assignments)
    run_command(
        "scenegen",
        "run",
        "stairs",
        "--bank",
        bank,
        "--out",
        output_directory / f"{name}.zarr",
        "--scenes",
        scene_count,
        "--workers",
        1,
        *set_options,
    )


def train_stage(output_directory, config, name, label_kind, *init):
    store, init = output_directory / f"{label_kind}.zarr", json.dumps([str(output_directory / stage) for stage in init])
    run_command(
        "said",
        "train",
        config,
        "--out",
        output_directory / name,
        "--store",
        store,
        "--set=data.overrides={}",
        f"--set=init={init}",
    )


def prepare_imaged_data(output_directory, bank):
    render_store(output_directory, bank, "imaged", TRAINING_SCENE_COUNT)
    render_store(output_directory, bank, "test", TEST_SCENE_COUNT, "clips.split=test")
    run_command("scenegen", "export", output_directory / "test.zarr", output_directory / "test")


def prepare_gaussian_data(output_directory, bank):
    render_store(
        output_directory,
        bank,
        "gaussian",
        TRAINING_SCENE_COUNT,
        "targets.kind=gaussian",
        f"targets.sigma_deg={SIGMA_DEG}",
    )


def compute_imaging_scores(output_directory, checkpoint):
    predictions = checkpoint.with_name(f"{checkpoint.name}-predictions")
    run_command("said", "infer", checkpoint, output_directory / "test", "--out", predictions, "--overwrite")
    scores = json.loads(
        run_command(
            "said", "evaluate", "--labels", output_directory / "test/labels_dev", "--predictions", predictions, "--json"
        )
    )
    return {key: scores[key] for key in ("macro_mAP", "macro_AP_per_thr", "macro_pearson_r")}


def compute_peak_errors_deg(maps, direction):
    """Return the angle in degrees between the peak of each map and `direction`, an azimuth and an elevation."""
    peaks = PIXEL_VECTORS[maps.reshape(-1, len(PIXEL_VECTORS)).argmax(axis=1)]
    return np.degrees(np.arccos((peaks @ directions_to_vectors(np.array(direction))).clip(-1, 1)))


def evaluate_simulated_doa(network, bank):
    """Return the median DOA errors in single-source scenes, for each active frame's map and for their mean."""
    overrides = {"clips.split": "test", "sources.count": 1, "targets.kind": "gaussian", "scenes": TEST_SCENE_COUNT}
    frame_errors_deg, scene_errors_deg = [], []
    for example in scenegen.simulate("stairs", bank, overrides=overrides):
        maps = predict_panorama(network, example["audio"])[example["activity"][0]]
        frame_errors_deg += compute_peak_errors_deg(maps, example["direction"][0, 0]).tolist()
        scene_errors_deg += compute_peak_errors_deg(maps.mean(axis=0), example["direction"][0, 0]).tolist()
    return {"median_error_deg": np.median(frame_errors_deg), "median_error_of_scene_deg": np.median(scene_errors_deg)}


def evaluate_real_doa(network):
    """Return the DOA error of the mean map for a real recording, and for real speech convolved with a measured RIR."""
    (cough,) = read_windows(SAMPLES_DIRECTORY / "real_array/tau2019/mic_dev/split1_ir0_ov1_1.wav")
    rir, _ = soundfile.read(SAMPLES_DIRECTORY / "real_array/marco/+90deg_065_Eigenmike_Raw_32ch.wav")
    utterances = [
        soxr.resample(*soundfile.read(path), 48000) for path in sorted(SAMPLES_DIRECTORY.glob("clips/*_speech/*.wav"))
    ]
    speech = fftconvolve(np.concatenate(utterances)[None], rir[:, [5, 9, 25, 21]].T, axes=1)
    return {
        "real_recording_error_deg": compute_peak_errors_deg(predict_panorama(network, cough).mean(axis=0), (-10, -10))[
            0
        ],
        "measured_response_error_deg": compute_peak_errors_deg(
            predict_panorama(network, speech).mean(axis=0), (77, -14)
        )[0],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--out",
        type=Path,
        default=OUTPUT_DIRECTORY / "learn",
        help="output directory; an interrupted run resumes from it",
    )
    output_directory, start_time = parser.parse_args().out.absolute(), time.monotonic()
    is_resumed = (output_directory / "classes").exists()
    os.environ.setdefault("SCENEGEN_CACHE", str(output_directory / "cache"))
    torch.set_num_threads(1)
    bank = build_clips_bank()
    with ThreadPoolExecutor(2) as pool:
        imaged_future = pool.submit(prepare_imaged_data, output_directory, bank)
        pool.submit(prepare_gaussian_data, output_directory, bank).result()
        list(
            pool.map(
                lambda stage: train_stage(output_directory, f"tiny_{stage}", stage, "gaussian"), ["classes", "stage1"]
            )
        )
        imaged_future.result()

        def train_and_score_stage_2(label_kind):
            train_stage(output_directory, CONFIGS[label_kind], label_kind, label_kind, "classes", "stage1")
            return compute_imaging_scores(output_directory, output_directory / label_kind)

        result = dict(zip(CONFIGS, pool.map(train_and_score_stage_2, CONFIGS), strict=True))
    network = load_network(output_directory / "stage1", "panorama")
    result["stage1"] = evaluate_simulated_doa(network, bank) | (
        evaluate_real_doa(network) if SAMPLES_DIRECTORY.is_dir() else {}
    )
    result |= {
        "data": "simulated scenes, except for the real_ and measured_ results",
        "sounds": "real clips" if SAMPLES_DIRECTORY.is_dir() else "synthetic",
        "minutes": None if is_resumed else round((time.monotonic() - start_time) / 60, 1),
    }
    (output_directory / "result.json").write_text(json.dumps(result, indent=2) + "\n")
    print(json.dumps(result, indent=2), f"\nWrote {output_directory / 'result.json'}.")


if __name__ == "__main__":
    main()
