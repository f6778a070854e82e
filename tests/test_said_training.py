"""The commands `said train` and `said infer`, and the training loop."""

import json
import os
import signal
import subprocess
import sys

import numpy as np
import physics
import pytest
import torch
from helpers import (
    ANECHOIC,
    ROOT,
    assert_command_succeeds,
    assert_said_fails,
    assert_said_succeeds,
    build_run_arguments,
    read_directory_contents,
    write_audio,
)
from PIL import Image
from processes import build_namespace_prefix, start_job, wait_until
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import scenegen
from said.checkpoints import read_checkpoint
from said.imaging import inference
from said.imaging.config import load_imaging_config
from said.imaging.submission import Detection
from said.seld.config import load_seld_config
from said.seld.inference import load_seld_network
from said.training.trainer import compute_learning_rate_factor
from scenegen.acoustics.directions import compute_grid_directions


def build_train_arguments(config, run_directory, step_count, bank=None, **overrides):
    defaults = {"batch_size": 2, "warmup_steps": 2, "validation_examples": 2, "device": "cpu"}
    defaults |= {"data.bank": str(bank), "data.overrides.duration_s": 0.5} if bank else {}
    options = [f"--set={key}={json.dumps(value, default=str)}" for key, value in (defaults | overrides).items()]
    return ["train", config, "--out", run_directory, "--steps", step_count, *options]


@pytest.fixture(scope="module")
def stages(bank, tmp_path_factory):
    """A directory with a short run of each stage, trained from a recipe, a store or exported recordings."""
    root = tmp_path_factory.mktemp("stages")
    assert_command_succeeds(*build_run_arguments(bank, root / "store", 5, overrides={}))
    assert_command_succeeds("export", root / "store", root / "stairs")
    stage2_overrides = {"init": [root / "classes", root / "stage1"], "encoder_learning_rate": 0, "precision": "bf16"}
    stage3_overrides = {"init": [root / "stage2"], "data.recordings": root / "stairs"}
    for arguments in [
        build_train_arguments("tiny_classes", root / "classes", 60, bank, log_every=20, batch_size=4),
        build_train_arguments("tiny_stage1", root / "stage1", 3, bank),
        [*build_train_arguments("tiny_stage2", root / "stage2", 4, **stage2_overrides), "--store", root / "store"],
        build_train_arguments("tiny_stage3", root / "stage3", 2, **stage3_overrides),
    ]:
        assert_said_succeeds(*arguments)
    return root


def read_ema_weights(stages, *names):
    return [read_checkpoint(stages / name)["average"] for name in names]


def test_class_encoder_is_frozen_in_later_stages(stages):
    classes, stage3 = read_ema_weights(stages, "classes", "stage3")
    assert all(stage3[name].equal(value) for name, value in classes.items())


def test_encoder_learning_rate_of_zero_preserves_the_stage_1_weights(stages):
    stage1, stage2 = read_ema_weights(stages, "stage1", "stage2")
    encoder_names = [name for name in stage1 if name.startswith("audio2sph")]
    assert encoder_names and all(stage2[name].equal(stage1[name]) for name in encoder_names)


def test_stage_3_fine_tunes_the_stage_2_weights(stages):
    stage2, stage3 = read_ema_weights(stages, "stage2", "stage3")
    assert 0 < max((stage3[name] - stage2[name]).abs().max() for name in stage2) < 1e-3


@pytest.fixture(scope="module")
def tensorboard_log(stages):
    return EventAccumulator(str(stages / "classes/tensorboard")).Reload()


def test_losses_are_logged_at_the_configured_steps(tensorboard_log):
    assert [event.step for event in tensorboard_log.Scalars("train/loss")] == [20, 40, 60]
    assert [event.step for event in tensorboard_log.Scalars("validation/loss")] == [60]


def test_training_loss_decreases(tensorboard_log):
    losses = tensorboard_log.Scalars("train/loss")
    assert losses[-1].value < 0.9 * losses[0].value


@pytest.mark.parametrize(("step", "expected"), [(0, 0.001), (999, 1), (1_250_500, 0.55), (2_499_999, 0.1)])
def test_learning_rate_follows_the_warmup_cosine_schedule(step, expected):
    assert compute_learning_rate_factor(step, load_imaging_config("stage1")) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("path", sorted(ROOT.glob("recipes/train/*.yaml")), ids=lambda path: path.stem)
def test_bundled_config_loads_by_name_or_path(path):
    load_config = load_seld_config if "seld" in path.stem else load_imaging_config
    assert load_config(path.stem) == load_config(str(path))


def test_run_resumes_to_identical_weights_after_sigkill_or_sigterm(bank, stages, tmp_path):
    def build_command(name):
        init = [stages / "classes", stages / "stage1"]
        arguments = build_train_arguments("tiny_stage2", tmp_path / name, 40, bank, init=init, save_every=4)
        return [sys.executable, "-m", "said", *map(str, arguments)]

    def read_saved_step():
        path = tmp_path / "interrupted/checkpoint.pt"
        return read_checkpoint(path)["step"] if path.exists() else 0

    options = {"env": os.environ | {"OMP_NUM_THREADS": "1"}}
    with start_job(build_command("uninterrupted"), **options) as reference_job:
        for stop_signal, expected_status in [(signal.SIGKILL, -signal.SIGKILL), (signal.SIGTERM, 130)]:
            start_step = read_saved_step()
            with start_job([*build_command("interrupted"), "--set=loader_workers=1"], **options) as job:
                # The timeout allows for the import of torch in both the trainer and its worker.
                wait_until(lambda start_step=start_step: read_saved_step() > start_step, timeout_s=180)
                os.killpg(job.process.pid, stop_signal)  # Slurm also signals the entire process group.
                assert job.wait_for_exit()[0] == expected_status and read_saved_step() < 40
        subprocess.run(build_command("interrupted"), check=True, **options)
        assert reference_job.wait_for_exit()[0] == 0
    expected, actual = (read_checkpoint(tmp_path / name) for name in ("uninterrupted", "interrupted"))
    for key in ("weights", "average"):
        torch.testing.assert_close(actual[key], expected[key], atol=0, rtol=0)


def test_two_ranks_equal_one_rank_with_twice_the_batch_size(bank, tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    arguments = build_train_arguments(
        "tiny_stage1", tmp_path / "distributed", 3, bank, frames_per_example=None, frames_per_chunk=4
    )
    subprocess.run(
        [*build_namespace_prefix("--net", "ip link set lo up"), *torchrun, "-m", "said", *map(str, arguments)],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        check=True,
        timeout=180,
    )
    assert_said_succeeds(
        *build_train_arguments("tiny_stage1", tmp_path / "single", 3, bank, frames_per_example=None, batch_size=4)
    )
    expected, actual = (
        torch.cat([weight.ravel() for weight in read_checkpoint(tmp_path / name)["weights"].values()])
        for name in ("single", "distributed")
    )
    assert (actual - expected).abs().mean() < 1e-5  # One step changes a weight by about 4e-3.


@pytest.fixture(scope="module")
def single_clip_bank(tmp_path_factory):
    root = tmp_path_factory.mktemp("single_clip_bank")
    write_audio(root / "input/bell/a.wav")
    assert_command_succeeds("bank", "build", "--folder", root / "input", "--out", root / "bank")
    return root / "bank"


def test_missing_class_error_suggests_the_training_config_key(single_clip_bank, tmp_path):
    message = assert_said_fails(*build_train_arguments("tiny_classes", tmp_path, 1, single_clip_bank))
    assert "--set 'data.overrides.clips.classes=[bell]'" in message


def test_bank_without_validation_clips_trains_without_validation(single_clip_bank, tmp_path):
    arguments = build_train_arguments("tiny_classes", tmp_path, 1, single_clip_bank)
    assert "without validation" in assert_said_succeeds(*arguments, "--set", "data.overrides.clips.classes=[bell]").err


def assert_fails_without_writing(arguments, expected_message, stages, new_directory):
    contents = read_directory_contents(stages)
    assert expected_message in assert_said_fails(*arguments)
    assert read_directory_contents(stages) == contents and not new_directory.exists()


@pytest.mark.parametrize(
    ("run_name", "overrides", "message"),
    [
        ("stage1", {"learning_rate": 0.1}, "learning_rate: 0.004 in the checkpoint, 0.1 now"),
        ("stairs", {}, "is not a run directory"),
        ("new", {"learning_rat": 1}, "did you mean 'learning_rate'"),
        ("new", {"data.overrides.sample_rate": 24000}, "SAID requires array=tetra, sample_rate=48000"),
    ],
    ids=["changed_config", "unrelated_directory", "unknown_key", "wrong_sample_rate"],
)
def test_invalid_training_arguments_are_rejected(bank, stages, run_name, overrides, message):
    arguments = build_train_arguments("tiny_stage1", stages / run_name, 3, bank, **overrides)
    assert_fails_without_writing(arguments, message, stages, stages / "new")


@pytest.mark.parametrize(
    ("init_name", "overrides", "message"),
    [
        ("stage1", {}, "the class encoder is frozen"),
        ("stage2", {"model.prior": False}, "state dict mismatch for module 'audio2sph'"),
    ],
    ids=["no_class_encoder", "different_model"],
)
def test_incompatible_init_checkpoint_is_rejected(bank, stages, tmp_path, init_name, overrides, message):
    arguments = build_train_arguments("tiny_stage2", tmp_path / "new", 3, bank, init=[stages / init_name], **overrides)
    assert_fails_without_writing(arguments, message, stages, tmp_path / "new")


class FileCreatingPickle:
    """Unpickling this object creates the file `path`."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_loading_a_checkpoint_executes_no_code(bank, stages, tmp_path):
    torch.save({"said_checkpoint": 1, "step": FileCreatingPickle(tmp_path / "marker")}, tmp_path / "unsafe.pt")
    arguments = build_train_arguments("tiny_stage2", tmp_path / "new", 3, bank, init=[tmp_path / "unsafe.pt"])
    assert_fails_without_writing(arguments, "other than tensors and plain values", stages, tmp_path / "new")
    assert not (tmp_path / "marker").exists()


def test_inference_rejects_a_stage_1_checkpoint(stages, tmp_path):
    arguments = ["infer", stages / "stage1", stages / "stairs", "--out", tmp_path / "new"]
    assert_fails_without_writing(arguments, "expected a checkpoint of task imaging", stages, tmp_path / "new")


@pytest.fixture(scope="module")
def inference_directory(stages, tmp_path_factory):
    """A 32-channel recording of 4.125 s, its four MIC channels, and the predictions for both files."""
    root = tmp_path_factory.mktemp("inference")
    audio = 0.01 * np.random.default_rng(0).normal(size=(24000 * 4 + 3000, 32))
    audio[47000:97000] = 0
    audio[96000:] += 0.01
    write_audio(root / "input/em32.wav", audio, 24000)
    write_audio(root / "input/mic.flac", audio[:, [5, 9, 25, 21]], 24000)
    # These biases make the nearly untrained network detect class 7 in every frame.
    network = inference.load_network(stages / "stage3")
    network.sph2imaging.refine_block.correction[-1].bias += 20
    network.sph2imaging.class_head.out[-1].bias[7] += 20
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(inference, "load_network", lambda _: network)
        patch.setattr(inference, "MAX_DETECTIONS_PER_FRAME", 1)
        assert_said_succeeds("infer", "unused", root / "input", "--out", root / "predictions")
    return root


def read_predicted_values(inference_directory, name, key):
    annotations = json.loads((inference_directory / f"predictions/{name}.json").read_text())["annotations"]
    return [annotation[key] for annotation in annotations]


def test_inference_covers_the_incomplete_last_window(inference_directory):
    frames = read_predicted_values(inference_directory, "em32", "metadata_frame_index")
    assert set(frames) >= {*range(20), 40, 41} and max(frames) == 41


def test_inference_outputs_the_top_class_of_the_class_head(inference_directory):
    assert set(read_predicted_values(inference_directory, "em32", "category_id")) == {7}


def test_em32_recording_gives_the_scores_of_its_mic_channels(inference_directory):
    mic_scores, em32_scores = (read_predicted_values(inference_directory, name, "score") for name in ("mic", "em32"))
    assert mic_scores[:20] == pytest.approx(em32_scores[:20], abs=0.02)


def test_replacing_predictions_requires_overwrite(stages, inference_directory):
    arguments = [
        "infer",
        stages / "stage3",
        inference_directory / "input",
        "--out",
        inference_directory / "predictions",
    ]
    assert "--overwrite" in assert_said_fails(*arguments)


def test_inference_rejects_a_stereo_recording(stages, tmp_path):
    write_audio(tmp_path / "input/stereo.wav", np.full((24000, 2), 0.01), 24000)
    message = assert_said_fails("infer", stages / "stage3", tmp_path / "input", "--out", tmp_path / "predictions")
    assert "stereo.wav has 2 channels" in message


@pytest.mark.parametrize(("image_format", "expected_frame_count"), [("png", 1), ("gif", 20)])
def test_figure_shows_predictions_beside_references(stages, tmp_path, monkeypatch, image_format, expected_frame_count):
    def detect_fixed_source(_, windows):
        source_map = np.zeros((180, 360), np.float32)
        source_map[80:100, 80:100] = 0.6
        return (Detection(frame, 8, 1.0, source_map) for frame in range(10 * len(list(windows))))

    monkeypatch.setattr(inference, "detect_sources", detect_fixed_source)
    recording = next((stages / "stairs").rglob("*001.wav"))
    options = ["--out", tmp_path, "--labels", stages / "stairs", "--draw", image_format]
    assert_said_succeeds("infer", stages / "stage3", recording, *options)
    with Image.open(tmp_path / f"{recording.stem}.{image_format}") as image:
        assert image.n_frames == expected_frame_count
        pixels = np.asarray(image.convert("RGB")).astype(int)
    reference_half, prediction_half = np.array_split(pixels, 2, axis=1)
    music_color = (60, 180, 75)
    columns = np.nonzero(np.abs(prediction_half - music_color).max(axis=-1) < 12)[1]
    assert 0.2 < np.median(columns) / prediction_half.shape[1] < 0.35
    assert (np.ptp(reference_half, axis=-1) > 60).sum() > 200


def estimate_doa(config, run_directory, example):
    """Return the DOA vector that the trained network of `config` predicts for the example's only source."""
    audio = torch.tensor(example["audio"])[None]
    if config == "tiny_seld":
        return load_seld_network(run_directory)(audio)[0, :, 0, :, example["class_id"][0]].mean(dim=0).numpy()
    if config == "tiny_stage1":
        image = inference.predict_panorama(inference.load_network(run_directory, "panorama"), example["audio"]).max(0)
    else:
        network, active_frame = inference.load_network(run_directory), int(example["activity"][0].argmax()) // 10
        prediction = network.decode_frames(network.encode_audio(audio), torch.tensor([active_frame]))
        image = prediction.maps[-1, 0, prediction.active[-1, 0, :, -1].argmin()].numpy()
    return physics.angles_to_vector(*compute_grid_directions(image.shape).reshape(-1, 2)[image.argmax()])


@pytest.mark.parametrize("config", ["tiny_stage1", "tiny_stage2", "tiny_seld"])
def test_network_overfits_the_doas_of_two_scenes(bank, stages, tmp_path, config):
    scene_overrides = ANECHOIC | {"sources.count": 1, "sources.timing": None, "targets.sigma_deg": 8}
    if config == "tiny_seld":
        scene_overrides |= {"array": "foa", "sample_rate": 24000, "duration_s": 1.3, "targets.frame_rate": 10}
        subcommand, overrides = ["seld"], {"data.swap_channels": False}
    else:
        scene_overrides |= {"duration_s": 0.2}
        subcommand, overrides = [], {"frames_per_example": 2}
    overrides |= {"init": [stages / "classes"]} if config == "tiny_stage2" else {}
    store_path, run_directory = tmp_path / "store", tmp_path / "run"
    assert_command_succeeds(*build_run_arguments(bank, store_path, 2, recipe="pretrain", overrides=scene_overrides))
    arguments = build_train_arguments(config, run_directory, 70, **overrides)
    assert_said_succeeds(*subcommand, *arguments, "--store", store_path)
    for example in scenegen.open_store(store_path):
        actual = estimate_doa(config, run_directory, example)
        expected = physics.angles_to_vector(*example["direction"][0, 0])
        assert actual @ expected > np.cos(np.radians(20)) * np.linalg.norm(actual)
