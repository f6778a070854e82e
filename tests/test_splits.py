"""Split selection in the recording readers, in `blend` and in the training of `said`."""

import json
import shutil

import pytest
from helpers import (
    ROOT,
    assert_command_succeeds,
    assert_said_fails,
    assert_said_succeeds,
    build_run_arguments,
    make_noise,
    write_audio,
    write_recording,
)

import scenegen
from said.checkpoints import read_checkpoint, write_checkpoint
from said.imaging.config import load_imaging_config
from said.imaging.stages import create_stage_job
from said.seld.config import load_seld_config
from said.seld.training import create_seld_job
from scenegen import ScenegenError

SCENE_OVERRIDES = {"array": "foa", "sample_rate": 24000, "duration_s": 1.3, "targets.maps": False}
RECORDING_NAMES = {"train": "fold3_room1_mix001", "test": "fold4_room2_mix001", "heldout": "fold6_room100_mix001"}
RECORDING_NAMES |= {"validation": "fold7_room100_mix001"}


def write_dataset(root, splits=tuple(RECORDING_NAMES)):
    """Write one recording for each split, with the labels of both STARSS23 and STAIRS26."""
    entry = {"metadata_frame_index": 0, "category_id": 0, "instance_id": 0, "segmentation": [[[9, 9, 1]]]}
    for split in splits:
        for audio_format in ("mic", "foa"):
            write_recording(root, RECORDING_NAMES[split], split=split, format=audio_format, seconds=2)
        (directory := root / f"labels_dev/dev-{split}-lab").mkdir(parents=True)
        (directory / f"{RECORDING_NAMES[split]}_std.json").write_text(json.dumps([entry]))
    return root


def write_flat_dataset(root, names):
    for name in names:
        write_audio(root / f"{name}.wav", make_noise(name, 4).reshape(-1, 4), 24000)
        (root / f"{name}.csv").write_text("0,0,1,30,0,150\n")
    return root


def make_seld_job(overrides, config="tiny_seld"):
    return create_seld_job(load_seld_config(config, {"data.recipe": None} | overrides))


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("dataset"))


@pytest.fixture(scope="module")
def stores(bank, tmp_path_factory):
    paths = {split: tmp_path_factory.mktemp("store") / "scenes" for split in ("train", "validation", "test")}
    for split, path in paths.items():
        assert_command_succeeds(
            *build_run_arguments(bank, path, 2, overrides=SCENE_OVERRIDES | {"clips.split": split, "room.max_order": 0})
        )
    return paths


@pytest.mark.parametrize(
    "root",
    ["train", "test_run", "heldout", "dev-test-tau", "foa_dev", "mic_eval/data", "boxes_dev/data", "metadata_dev"],
)
def test_directory_names_above_a_dataset_have_no_effect(tmp_path, root):
    directory = write_dataset(tmp_path / root, ["train", "test"])
    (directory.parent / "classes.txt").write_text("unrelated\n")
    for split in ("train", "test"):
        recordings = scenegen.open_starss(directory, "mic", split=split)
        assert recordings.names == [RECORDING_NAMES[split]] and recordings.class_names == scenegen.CLASS_NAMES


def test_fold_determines_the_split_without_a_split_directory(tmp_path):
    root = write_flat_dataset(tmp_path / "test", [*RECORDING_NAMES.values(), "other"])
    for split in RECORDING_NAMES:
        assert scenegen.open_starss(root, split=split).names == [RECORDING_NAMES[split]]


def test_fold_takes_precedence_over_the_root_name(tmp_path):
    root = write_flat_dataset(tmp_path / "dev-train-run", [RECORDING_NAMES["train"], RECORDING_NAMES["test"]])
    assert scenegen.open_starss(root, split="train").names == [RECORDING_NAMES["train"]]


def test_open_starss_warns_when_it_mixes_splits_by_default(dataset):
    with pytest.warns(UserWarning, match="splits test, train, validation"):
        assert len(scenegen.open_starss(dataset)) == 4


@pytest.mark.parametrize(
    ("split", "expected"),
    [(None, ["train"]), ("lab", ["train"]), ("dev", ["train"]), ("dev-test-lab", ["test"]), ("all", RECORDING_NAMES)],
)
def test_training_uses_the_train_split_unless_another_is_named(dataset, split, expected):
    overrides = {"data.recordings": dataset, "data.split": split}
    for job in (make_seld_job(overrides), create_stage_job(load_imaging_config("tiny_stage3", overrides))):
        assert set(job.data.files) == {RECORDING_NAMES[name] for name in expected}


def test_directory_of_the_test_split_is_rejected_as_training_data(dataset):
    overrides = {"data.recordings": dataset / "mic_dev/dev-test-lab", "data.labels": dataset, "data.split": None}
    with pytest.raises(ScenegenError, match="no recordings for the split 'train'"):
        create_stage_job(load_imaging_config("tiny_stage3", overrides))


def test_recordings_without_a_split_are_training_data(tmp_path):
    root = write_flat_dataset(tmp_path, ["kitchen", RECORDING_NAMES["test"]])
    assert list(make_seld_job({"data.recordings": root}).data.files) == ["kitchen"]


@pytest.mark.parametrize("config", sorted(path.stem for path in ROOT.glob("recipes/train/*.yaml")))
def test_only_the_seld_config_names_the_test_split(config):
    settings = (load_seld_config if "seld" in config else load_imaging_config)(config).model_dump_json()
    assert ('"test"' in settings) == (config == "seld")


@pytest.mark.parametrize(
    ("config", "split", "expected"),
    [("tiny_seld", "train", "validation"), ("seld", "train", "test"), ("seld", "all", None), ("seld", "test", None)],
)
def test_best_checkpoint_is_selected_on_a_held_out_split(dataset, config, split, expected):
    score = make_seld_job({"data.recordings": dataset, "data.split": split}, config).score
    assert (score and score.args[0].names) == (expected and [RECORDING_NAMES[expected]])


def test_stage_3_validates_on_the_validation_split(dataset):
    assert list(create_stage_job(load_imaging_config("stage3", {"data.recordings": dataset})).validation.files) == [
        RECORDING_NAMES["validation"]
    ]


def test_stage_3_skips_validation_without_a_validation_split(tmp_path):
    root = write_dataset(tmp_path, ["train", "test"])
    assert create_stage_job(load_imaging_config("stage3", {"data.recordings": root})).validation is None


def test_stage_3_validates_on_the_test_split_only_on_request(tmp_path):
    root = write_dataset(tmp_path, ["train", "test"])
    overrides = {"data.recordings": root, "validation.recordings": root}
    with pytest.raises(ScenegenError, match=r"set validation\.split"):
        create_stage_job(load_imaging_config("stage3", overrides))
    assert create_stage_job(
        load_imaging_config("stage3", overrides | {"validation.split": "test"})
    ).validation.splits == {"test"}


def test_validation_rejects_a_copy_of_a_training_recording(tmp_path):
    training = write_flat_dataset(tmp_path / "a", ["kitchen"])
    overrides = {"data.recordings": training, "validation.recordings": write_flat_dataset(tmp_path / "b", ["hall"])}
    assert list(make_seld_job(overrides).validation.files) == ["hall"]
    shutil.copytree(training, tmp_path / "b", dirs_exist_ok=True)
    with pytest.raises(ScenegenError, match=r"kitchen\.wav is also training data"):
        make_seld_job(overrides)


@pytest.mark.parametrize(
    ("role", "split"), [("data", "test"), ("data", "validation"), ("validation", "train"), ("validation", "test")]
)
def test_store_of_another_split_requires_an_explicit_split(stores, role, split):
    overrides = {"data.store": stores["train"], f"{role}.store": stores[split]}
    with pytest.raises(ScenegenError, match=rf"--set {role}\.split={split}"):
        make_seld_job(overrides)
    assert getattr(make_seld_job(overrides | {f"{role}.split": split}), role).splits == {split}


def test_a_validation_recipe_renders_the_validation_split_of_the_training_bank(bank):
    job = make_seld_job({"data.recipe": "realistic", "data.bank": bank, "validation.recipe": "realistic"})
    assert (job.data.splits, job.validation.splits) == ({"train"}, {"validation"})


def test_recipe_of_the_test_split_requires_an_explicit_split(bank, tmp_path):
    (tmp_path / "recipe.yaml").write_text("clips: {split: test}")
    overrides = {"data.recipe": tmp_path / "recipe.yaml", "data.bank": bank}
    with pytest.raises(ScenegenError, match=r"--set data\.split=test"):
        make_seld_job(overrides)
    job = make_seld_job(overrides | {"data.overrides.clips.split": "test"})
    assert (job.data.splits, job.validation.splits) == ({"test"}, {"validation"})


def test_a_run_on_the_validation_split_is_not_validated_on_it(bank):
    overrides = {"data.recipe": "realistic", "data.bank": bank, "data.split": "validation"}
    assert make_seld_job(overrides).validation is None
    with pytest.raises(ScenegenError, match="the validation split is also training data"):
        make_seld_job(overrides | {"validation.recipe": "realistic"})


def test_blend_mixes_splits_only_on_request(stores):
    parts = [scenegen.windows(scenegen.open_store(stores[split]), 1.0) for split in ("train", "test")]
    with pytest.raises(ScenegenError, match="blend would mix splits"):
        scenegen.blend(parts, [1, 1])
    assert scenegen.blend(parts, [1, 1], mix_splits=True).splits == {"train", "test"}


def test_resumed_run_rescores_the_best_checkpoint_on_its_current_validation_data(dataset, tmp_path, monkeypatch):
    command = ["seld", "train", "seld", "--recordings", dataset, "--out", tmp_path, "--steps=1", "--set=batch_size=1"]
    assert_said_succeeds(*command)
    (tmp_path / "checkpoint.pt").unlink()
    write_checkpoint(tmp_path / "best.pt", read_checkpoint(tmp_path / "best.pt") | {"validation_error": 0.0})
    assert "holds another run" in assert_said_fails(*command, "--set=seed=1")
    errors = iter([0.9, 0.5])
    monkeypatch.setattr("said.seld.training._score_recordings", lambda *_: {"seld_error": next(errors)})
    assert_said_succeeds(*command, "--set=best_checkpoint_split=validation")
    assert read_checkpoint(tmp_path / "best.pt")["validation_error"] == 0.5
