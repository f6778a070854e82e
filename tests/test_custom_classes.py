"""The custom classes of a bank propagate to stores, exports, checkpoints and metrics."""

import json

import corpus_trees as trees
import pytest
from helpers import (
    assert_command_fails,
    assert_command_succeeds,
    assert_said_fails,
    assert_said_succeeds,
    build_run_arguments,
    make_noise,
    read_clip_rows,
    write_audio,
)
from torch.utils.data import DataLoader

import scenegen

NAMES = sorted([*(f"sound {index}" for index in range(196)), "$x_$", "laughter", "train", "ñandú"])
FOA_OVERRIDES = {"array": "foa", "sample_rate": 24000, "duration_s": 1.3, "targets.maps": False}
STARSS_EXPORT = ["export", "starss", "--format=starss", "--set=array=foa", "--set=duration_s=5", "--scenes=1"]
SELD_TRAINING = ["seld", "train", "tiny_seld", "--steps=2", "--set=batch_size=2"]
SHORT_TRAINING = ["--steps=1", "--set=batch_size=1", "--set=data.overrides.duration_s=0.3"]


@pytest.fixture(scope="module")
def clip_directory(tmp_path_factory):
    """One directory for each of 200 classes. Only some classes have a clip in the test split."""
    directory = tmp_path_factory.mktemp("clips")
    for name in NAMES:
        for split in ["train", "test"][: 1 + (name > "sound 5")]:
            write_audio(directory / name / split / "a.wav", make_noise(name + split, 0.5))
    return directory


@pytest.fixture(scope="module")
def custom_bank(clip_directory, tmp_path_factory):
    path = tmp_path_factory.mktemp("custom") / "bank"
    assert_command_succeeds("bank", "build", "--folder", clip_directory, "--classes", "auto", "--out", path)
    return path


@pytest.fixture(scope="module")
def store_path(custom_bank):
    path = custom_bank.parent / "store"
    assert_command_succeeds(*build_run_arguments(custom_bank, path, 12, recipe="realistic", overrides=FOA_OVERRIDES))
    return path


@pytest.fixture(scope="module")
def store(store_path):
    return scenegen.open_store(store_path, fields="all")


@pytest.fixture(scope="module")
def window_stream(store):
    return scenegen.stream(scenegen.blend([scenegen.windows(store, 0.5)] * 2, [1, 1]), batch_size=2)


@pytest.fixture(scope="module")
def loader_batch(window_stream):
    return next(iter(DataLoader(window_stream.torch(), batch_size=None)))


@pytest.fixture(scope="module")
def custom_export(custom_bank):
    """A STARSS export of the test split."""
    path = custom_bank.parent / "export"
    assert_command_succeeds(*STARSS_EXPORT, "--out", path, "--bank", custom_bank, "--set=clips.split=test")
    return path


@pytest.fixture(scope="module")
def custom_labels(custom_export):
    return custom_export / "metadata_dev/dev-heldout-sim"


@pytest.fixture(scope="module")
def standard_export(bank, tmp_path_factory):
    path = tmp_path_factory.mktemp("standard") / "export"
    assert_command_succeeds(*STARSS_EXPORT, "--out", path, "--bank", bank)
    return path


@pytest.fixture(scope="module")
def seld_run(custom_bank):
    path = custom_bank.parent / "seld_run"
    assert_said_succeeds(*SELD_TRAINING, "--out", path, "--bank", custom_bank)
    return path


@pytest.fixture(scope="module")
def seld_predictions(seld_run, custom_export):
    path = seld_run.parent / "seld_predictions"
    assert_said_succeeds("seld", "infer", seld_run, custom_export, "--out", path)
    return path


@pytest.fixture(scope="module")
def stage2_training(custom_bank):
    """The arguments that train SAID from a classifier checkpoint with the custom classes."""
    path = custom_bank.parent / "classifier"
    assert_said_succeeds("train", "tiny_classes", "--out", path, "--bank", custom_bank, *SHORT_TRAINING)
    return ["train", "tiny_stage2", f"--set=init={path}", *SHORT_TRAINING]


def assert_reports_class_mismatch(message):
    assert "different classes: class 0 is" in message and "$x_$" in message


def test_unknown_class_directories_require_auto_classes(clip_directory, tmp_path):
    message = assert_command_fails("bank", "build", "--folder", clip_directory, "--out", tmp_path / "bank")
    assert "--classes auto" in message


def test_a_store_has_the_class_names_of_its_bank(store):
    assert list(store.class_names) == NAMES


def test_a_store_holds_class_ids_beyond_int8(store):
    assert max(example["class_id"].max() for example in store) > 127


def test_stored_class_ids_match_their_clips(store, custom_bank):
    rows = read_clip_rows(custom_bank)
    for example in store:
        for class_id, clip in zip(example["class_id"], example["clip"], strict=True):
            assert clip < 0 or rows[clip]["source_id"].startswith(f"{NAMES[class_id]}/train/")


def test_verify_accepts_custom_classes(store_path):
    assert_command_succeeds("verify", store_path)


def test_report_accepts_custom_classes(store_path, tmp_path):
    assert_command_succeeds("report", store_path, "--out", tmp_path / "report.html")


def test_show_accepts_a_class_name_with_mathtext_characters(custom_bank, tmp_path):
    assert_command_succeeds(
        "show", "starss", "--bank", custom_bank, "--set=clips.classes=[$x_$, Laughter]", "--out", tmp_path / "a.png"
    )


def test_credits_name_the_custom_classes(store):
    assert all(row["source_id"].startswith(row["class"] + "/") for row in store.credits())


def test_multi_accdoa_infers_the_classes_of_a_swapped_batch(store, window_stream):
    batch = scenegen.channel_swaps(store)[3](next(iter(window_stream)))
    assert scenegen.multi_accdoa(batch).shape == (2, 5, 3, 3, 200)


def test_a_data_loader_batch_keeps_its_class_names(loader_batch):
    assert scenegen.multi_accdoa(loader_batch).shape[-1] == 200


def test_multi_accdoa_accepts_class_names_for_a_plain_dict(store, loader_batch):
    assert scenegen.multi_accdoa(dict(loader_batch), class_names=store.class_names).shape[-1] == 200


def test_multi_accdoa_requires_class_names_for_a_plain_dict(loader_batch):
    with pytest.raises(scenegen.ScenegenError, match="class_names="):
        scenegen.multi_accdoa(dict(loader_batch))


def test_classes_without_clips_in_the_split_are_reported(custom_bank, tmp_path):
    result = assert_command_succeeds(*STARSS_EXPORT, "--out", tmp_path, "--bank", custom_bank, "--set=clips.split=test")
    assert "Some classes are omitted" in result.err


def test_an_export_has_the_class_names_of_its_bank(custom_export):
    assert list(scenegen.open_starss(custom_export, "foa").class_names) == NAMES


def test_seld_evaluation_prints_custom_class_names(custom_labels, seld_predictions):
    result = assert_said_succeeds("seld", "evaluate", "--labels", custom_labels, "--predictions", seld_predictions)
    assert "ñandú" in result.out


def test_seld_evaluation_scores_all_custom_classes(custom_labels):
    result = assert_said_succeeds(
        "seld", "evaluate", "--labels", custom_labels, "--predictions", custom_labels, "--json"
    )
    scores = json.loads(result.out)
    assert len(scores["per_class"]) == 200 and scores["micro"]["F20"] == pytest.approx(1)


def test_resuming_seld_training_rejects_different_classes(seld_run, bank):
    assert_reports_class_mismatch(assert_said_fails(*SELD_TRAINING, "--out", seld_run, "--bank", bank))


def test_seld_training_rejects_recordings_with_different_classes(custom_export, bank, tmp_path):
    assert_reports_class_mismatch(
        assert_said_fails(*SELD_TRAINING, "--out", tmp_path / "run", "--bank", bank, "--recordings", custom_export)
    )


def test_seld_evaluation_rejects_predictions_with_different_classes(standard_export, seld_predictions):
    assert_reports_class_mismatch(
        assert_said_fails("seld", "evaluate", "--labels", standard_export, "--predictions", seld_predictions)
    )


def test_export_rejects_a_directory_with_different_classes(standard_export, custom_bank):
    assert_reports_class_mismatch(
        assert_command_fails(*STARSS_EXPORT, "--out", standard_export, "--bank", custom_bank, "--seed=5")
    )


def test_said_training_rejects_an_initial_checkpoint_with_different_classes(stage2_training, bank, tmp_path):
    assert "different classes" in assert_said_fails(*stage2_training, "--out", tmp_path / "run", "--bank", bank)


def test_said_evaluation_scores_all_custom_classes(stage2_training, custom_bank, tmp_path):
    run, export, predictions = tmp_path / "run", tmp_path / "export", tmp_path / "predictions"
    assert_said_succeeds(*stage2_training, "--out", run, "--bank", custom_bank)
    assert_command_succeeds("export", "sourcebank", export, "--bank", custom_bank, "--scenes=1", "--set=duration_s=0.3")
    assert_said_succeeds("infer", run, export, "--out", predictions, "--labels", export)
    scores = json.loads(
        assert_said_succeeds("evaluate", "--labels", export, "--predictions", predictions, "--json").out
    )
    assert list(scores["per_class"]) == NAMES and sum(row["n_gt"] for row in scores["per_class"].values())


def test_rules_for_standard_classes_that_the_bank_lacks_are_dropped(custom_bank):
    data = scenegen.simulate("starss", custom_bank, overrides={"sources.by_class.Sound 7.weight": 3})
    assert list(data.recipe.sources.by_class) == ["laughter", "sound 7"]


@pytest.mark.parametrize("overrides", [{"sources.by_class.lauhgter.weight": 2}, {"clips.classes": ["lauhgter"]}])
def test_a_misspelled_class_is_rejected(custom_bank, overrides):
    with pytest.raises(scenegen.ScenegenError, match="did you mean 'laughter'"):
        scenegen.simulate("starss", custom_bank, overrides=overrides)


@pytest.fixture
def corpus_build(tmp_path):
    """The arguments that build a bank from a small FSD50K tree. labels.csv maps its labels to custom classes."""
    (tmp_path / "labels.csv").write_text("Label;Class\nBark;dog\nMeow;CAT\nRain;interferer\n")
    trees.write_fsd50k(tmp_path / "corpora", dev={1: "Bark", 2: "Meow", 3: "Rain", 4: "Knock", 5: "Cello"})
    return ["bank", "build", "--corpora", tmp_path / "corpora", "--out", tmp_path / "bank"]


def test_a_label_mapping_to_undeclared_classes_is_rejected(corpus_build, tmp_path):
    assert "line 2: 'dog' is not a class" in assert_command_fails(*corpus_build, "--labels", tmp_path / "labels.csv")


def test_a_class_file_defines_the_class_ids(corpus_build, tmp_path):
    (tmp_path / "classes.txt").write_text("\ufeff# mine\r\nDog\r\n\r\ncat\r\n")
    (tmp_path / "list.csv").write_text("path,class\na.wav,1\n")
    write_audio(tmp_path / "a.wav")
    file_names = {"classes": "classes.txt", "labels": "labels.csv", "manifest": "list.csv"}
    assert_command_succeeds(*corpus_build, *(f"--{option}={tmp_path / name}" for option, name in file_names.items()))
    actual = [(row["class_id"], row["class_name"]) for row in read_clip_rows(tmp_path / "bank")]
    assert actual == [("0", "Dog"), ("1", "cat"), ("-1", "interferer"), ("1", "cat")]


def test_auto_classes_are_the_sorted_corpus_labels(corpus_build, tmp_path):
    assert_command_succeeds(*corpus_build, "--labels", "fsd50k_leaves", "--classes", "auto")
    names = scenegen.simulate("sourcebank", tmp_path / "bank").class_names
    assert {"Bark", "Bowed_string_instrument", "Knock"} <= set(names) and list(names) == sorted(names)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dog\nDOG\n", "would be the same class"),
        ("", "lists 0 classes"),
        ("interferer", "cannot be the name"),
        ("\n".join(map(str, range(10_001))), "expected 1 to 10,000"),
    ],
    ids=["duplicate", "empty", "reserved", "too_many"],
)
def test_an_invalid_class_file_is_rejected(tmp_path, text, message):
    (tmp_path / "classes.txt").write_text(text)
    assert message in assert_command_fails(
        "bank", "build", "--starter", "--classes", tmp_path / "classes.txt", "--out", tmp_path / "bank"
    )
