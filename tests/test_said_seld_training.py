"""The commands `said seld train`, `infer` and `evaluate`, run in sequence on small datasets."""

import contextlib
import json
import re
import shutil
import signal
from types import SimpleNamespace

import pytest
import torch
from helpers import (
    assert_command_succeeds,
    assert_said_fails,
    assert_said_succeeds,
    build_run_arguments,
    flip_bits,
    run_cli,
    said_main,
    write_recording,
)

from said.checkpoints import read_checkpoint
from said.training import loop
from scenegen.dcase.starss.events import read_events


def interrupt_after_one_step(monkeypatch, *arguments):
    with monkeypatch.context() as patch:
        patch.setattr(loop, "_capture_stop_signals", lambda: contextlib.nullcontext([signal.SIGTERM]))
        assert run_cli(*arguments, main=said_main).status == 130


def export_recordings(bank, directory, *options):
    assert_command_succeeds("export", "starss", directory, "--format=starss", "--bank", bank, *options)


def evaluate_predictions(label_directory, prediction_directory):
    arguments = ["seld", "evaluate", "--labels", label_directory, "--predictions", prediction_directory, "--json"]
    return json.loads(assert_said_succeeds(*arguments).out)


@pytest.fixture(scope="module")
def blended_run(bank, tmp_path_factory):
    """An audio-visual MIC model, trained for six steps on a blend of simulated scenes and two exported recordings."""
    root = tmp_path_factory.mktemp("blended_run")
    export_recordings(bank, root / "data", "--scenes=2", "--set=duration_s=4", "--workers=1")
    settings = ("batch_size=2", "warmup_steps=2", "validation_examples=2", "log_every=5", "device=cpu")
    arguments = ["seld", "train", "tiny_seld", "--format=mic", "--visual", "--steps=6"]
    arguments += ["--bank", bank, "--recordings", root / "data", *(f"--set={setting}" for setting in settings)]
    assert_said_succeeds(*arguments, "--out", root / "run")
    return SimpleNamespace(directory=root / "run", data_directory=root / "data", arguments=arguments)


def build_infer_arguments(run, output_directory):
    return ["seld", "infer", run.directory, run.data_directory, "--out", output_directory]


@pytest.fixture(scope="module")
def prediction_directory(blended_run, tmp_path_factory):
    directory = tmp_path_factory.mktemp("predictions")
    arguments = build_infer_arguments(blended_run, directory)
    assert_said_succeeds(*arguments, "--boxes", blended_run.data_directory / "boxes_dev")
    return directory


def test_ema_includes_the_batch_norm_statistics(blended_run):
    assert read_checkpoint(blended_run.directory)["average"]["audio.1.running_mean"].any()


def test_interrupted_run_resumes_to_identical_weights(blended_run, tmp_path, monkeypatch):
    for expected_step in (1, 2):
        interrupt_after_one_step(monkeypatch, *blended_run.arguments, "--out", tmp_path)
        assert read_checkpoint(tmp_path)["step"] == expected_step
    assert_said_succeeds(*blended_run.arguments, "--out", tmp_path)
    expected = read_checkpoint(blended_run.directory)["average"]
    torch.testing.assert_close(read_checkpoint(tmp_path)["average"], expected, atol=0, rtol=0)


def test_resuming_with_a_different_blend_ratio_is_rejected(blended_run):
    message = assert_said_fails(*blended_run.arguments, "--out", blended_run.directory, "--set=data.real_share=0.2")
    assert "data.real_share" in message


def test_audio_visual_inference_requires_boxes(blended_run, tmp_path):
    assert "requires --boxes" in assert_said_fails(*build_infer_arguments(blended_run, tmp_path))


def test_replacing_predictions_requires_overwrite(blended_run, prediction_directory):
    arguments = build_infer_arguments(blended_run, prediction_directory)
    assert "--overwrite" in assert_said_fails(*arguments, "--boxes", blended_run.data_directory / "boxes_dev")


def test_predicted_frames_are_within_the_recording(prediction_directory):
    assert all((read_events(path)["frame"] < 40).all() for path in prediction_directory.iterdir())


def test_evaluation_scores_each_predicted_recording(blended_run, prediction_directory):
    assert len(evaluate_predictions(blended_run.data_directory, prediction_directory)["per_recording"]) == 2


def test_imaging_inference_rejects_a_seld_checkpoint(blended_run, tmp_path):
    message = assert_said_fails("infer", blended_run.directory, blended_run.data_directory, "--out", tmp_path)
    assert "task seld" in message


def test_imaging_training_rejects_a_seld_config():
    assert "said seld train" in assert_said_fails("train", "tiny_seld")


@pytest.fixture(scope="module")
def published_checkpoint(bank, tmp_path_factory):
    """The checkpoint of the config `seld` after two steps on one exported recording."""
    root = tmp_path_factory.mktemp("published_run")
    export_recordings(bank, root / "data", "--scenes=1", "--set=duration_s=3", "--set=array=foa")
    arguments = ["seld", "train", "seld", "--recordings", root / "data", "--out", root / "run"]
    assert_said_succeeds(*arguments, "--steps=2", "--set=batch_size=2")
    return read_checkpoint(root / "run")


def test_published_config_has_a_constant_learning_rate(published_checkpoint):
    assert published_checkpoint["optimizer"]["param_groups"][0]["lr"] == pytest.approx(1e-3)


def test_published_config_disables_the_ema(published_checkpoint):
    assert torch.equal(published_checkpoint["weights"]["head.weight"], published_checkpoint["average"]["head.weight"])


@pytest.fixture(scope="module")
def scored_run(tmp_path_factory):
    """An audio-visual run that is scored on the test split after each step. One training recording has no boxes."""
    root = tmp_path_factory.mktemp("scored_run")
    for name, split, has_boxes in [("a", "train", False), ("b", "train", True), ("c", "test", True)]:
        write_recording(root / "data", name, split=split, format="foa", boxes=has_boxes)
    arguments = ["seld", "train", "seld", "--recordings", root / "data", "--visual", "--out", root / "run"]
    result = assert_said_succeeds(*arguments, "--steps=3", "--set=batch_size=2", "--set=validate_every=1")
    return SimpleNamespace(best_path=root / "run/best.pt", data_directory=root / "data", result=result)


def test_audio_visual_training_skips_recordings_without_boxes(scored_run):
    assert "Left out 1 of 2 recordings" in scored_run.result.err


def test_best_checkpoint_has_the_minimum_seld_error(scored_run):
    errors = [float(error) for error in re.findall(r"validation seld_error (\S+)", scored_run.result.out)]
    assert len(errors) == 3
    assert read_checkpoint(scored_run.best_path)["validation_error"] == pytest.approx(min(errors), rel=1e-3)


def test_evaluation_reproduces_the_error_of_the_best_checkpoint(scored_run, tmp_path):
    data_directory = scored_run.data_directory
    arguments = ["seld", "infer", scored_run.best_path, data_directory / "foa_dev/dev-test-lab", "--out", tmp_path]
    assert_said_succeeds(*arguments, "--boxes", data_directory / "boxes_dev")
    scores = evaluate_predictions(data_directory / "metadata_dev/dev-test-lab", tmp_path)
    assert scores["seld_error"] == pytest.approx(read_checkpoint(scored_run.best_path)["validation_error"], abs=1e-3)


def test_corrupted_checkpoint_is_rejected(scored_run, tmp_path):
    path = shutil.copyfile(scored_run.best_path, tmp_path / "best.pt")
    flip_bits(path, path.stat().st_size // 2)
    message = assert_said_fails("seld", "infer", path, scored_run.data_directory, "--out", tmp_path / "predictions")
    assert "best.pt is damaged" in message


def test_run_resumes_after_its_store_is_extended(bank, tmp_path, monkeypatch):
    overrides = {"array": "foa", "sample_rate": 24000, "duration_s": 1.3, "targets.maps": False}
    arguments = ["seld", "train", "tiny_seld", "--store", tmp_path / "store", "--out", tmp_path / "run"]
    arguments += ["--steps=2", "--set=batch_size=2"]
    assert_command_succeeds(*build_run_arguments(bank, tmp_path / "store", 4, overrides=overrides))
    interrupt_after_one_step(monkeypatch, *arguments)
    assert_command_succeeds(*build_run_arguments(bank, tmp_path / "store", 8, overrides=overrides))
    assert "step 2" in assert_said_succeeds(*arguments).out
