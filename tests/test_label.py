"""`scenegen label` keeps splits separate, and reports the CSV rows that get no label."""

import pytest
from helpers import assert_command_fails, assert_command_succeeds, make_noise, write_audio

import scenegen

AZIMUTH_DEG, FRAME_COUNT = 70, 12


@pytest.fixture(scope="module")
def audio(tmp_path_factory):
    path = write_audio(tmp_path_factory.mktemp("source") / "source.wav", make_noise("source", 1.2))
    source = {"class": "music", "audio": str(path), "azimuth_deg": AZIMUTH_DEG, "elevation_deg": 0, "distance_m": 1.5}
    recipe = {"array": "em32", "sample_rate": 24000, "duration_s": 1.2, "room": {"max_order": 0}}
    return scenegen.simulate(recipe | {"sources": {"placed": [source]}}, fields="audio")[0]["audio"].T


def write_labeled_audio(root, name, audio, azimuths_deg=(AZIMUTH_DEG,) * FRAME_COUNT, suffix=".wav"):
    write_audio(root / f"{name}{suffix}", audio, 24000)
    rows = (f"{frame},8,0,{azimuth_deg},0,150\n" for frame, azimuth_deg in enumerate(azimuths_deg))
    (root / f"{name}.csv").write_text("".join(rows))


def make_command(root):
    return "label", root, "--metadata", root, "--out", root.parent / "out", "--workers", 1


def list_label_files(tmp_path):
    paths = (tmp_path / "out").rglob("*_std.json")
    return {path.relative_to(tmp_path / "out").as_posix().removesuffix("_std.json") for path in paths}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["day1/a", "b"], {"a", "b"}),
        (["train/a", "test/day1/b"], {"train/a", "test/b"}),
        (["dev-train-tau/test_takes/a", "testSet/b"], {"dev-train-tau/a", "testSet/b"}),
        (["fold3_a", "fold4_b"], {"dev-train/fold3_a", "dev-test/fold4_b"}),
    ],
)
def test_labels_preserve_the_split_of_their_recording(audio, tmp_path, names, expected):
    for name in names:
        write_labeled_audio(tmp_path / "test_run", name, audio)
    assert_command_succeeds(*make_command(tmp_path / "test_run"))
    assert list_label_files(tmp_path) == expected


def test_splits_labeled_in_separate_runs_get_separate_directories(audio, tmp_path):
    for split in ("train", "test"):
        write_labeled_audio(tmp_path / split, f"{split}_take", audio)
        assert_command_succeeds(*make_command(tmp_path / split))
    assert list_label_files(tmp_path) == {"train/train_take", "test/test_take"}


def test_a_stale_label_file_in_another_split_is_reported(audio, tmp_path):
    write_labeled_audio(tmp_path / "in", "train/a", audio)
    assert_command_succeeds(*make_command(tmp_path / "in"))
    (tmp_path / "in/train").rename(tmp_path / "in/test")
    assert "train/a_std.json" in assert_command_fails(*make_command(tmp_path / "in"))


@pytest.mark.parametrize("correct_count", [0, 2])
def test_a_csv_that_does_not_match_its_audio_is_an_error(audio, tmp_path, correct_count):
    azimuths_deg = [AZIMUTH_DEG] * correct_count + [-AZIMUTH_DEG] * (FRAME_COUNT - correct_count)
    write_labeled_audio(tmp_path / "in", "mirrored", audio, azimuths_deg)
    write_labeled_audio(tmp_path / "in", "correct", audio)
    command, expected = make_command(tmp_path / "in"), f"mirrored.wav: {correct_count} of 12 CSV rows"
    assert expected in assert_command_fails(*command) and list_label_files(tmp_path) == {"correct"}
    assert expected in assert_command_succeeds(*command, "--allow-unlabelled").err
    assert list_label_files(tmp_path) == {"correct", "mirrored"} and expected in assert_command_fails(*command)


@pytest.mark.parametrize(
    ("azimuths_deg", "expected"),
    [([AZIMUTH_DEG, -AZIMUTH_DEG] * 6, "6 of 12"), ([-AZIMUTH_DEG], "0 of 1"), ([], "0 of 0")],
)
def test_every_run_reports_a_recording_with_unlabeled_rows(audio, tmp_path, azimuths_deg, expected):
    write_labeled_audio(tmp_path / "in", "a", audio, azimuths_deg)
    write_labeled_audio(tmp_path / "in", "b", audio)
    for _ in range(2):
        messages = assert_command_succeeds(*make_command(tmp_path / "in")).err
        assert f"a.wav: {expected} CSV row" in messages and "b.wav" not in messages


def test_a_wave64_recording_is_labeled(audio, tmp_path):
    write_labeled_audio(tmp_path / "in", "a", audio, suffix=".w64")
    assert_command_succeeds(*make_command(tmp_path / "in"))
    assert list_label_files(tmp_path) == {"a"}
