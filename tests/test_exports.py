"""Exports keep splits and recipes separate, and preserve distances and the user's edits."""

import csv
import json
import re

import numpy as np
import pytest
from helpers import (
    assert_command_fails,
    assert_command_succeeds,
    make_noise,
    read_directory_contents,
    write_audio,
    write_recording,
)

import scenegen
from scenegen.dcase.starss.events import EVENT_DTYPE, format_events, read_events
from scenegen.support.csv_io import read_table

TEST_SPLIT = ("--set", "clips.split=test")


@pytest.fixture
def make_command(tmp_path):
    """A function that returns the arguments to export a recipe with one explicit source to tmp_path/out."""
    write_audio(tmp_path / "source.wav", make_noise("source", 0.5))
    source = {"class": "music", "audio": "source.wav", "azimuth_deg": 40, "elevation_deg": 30, "distance_m": 1}
    recipe = {"duration_s": 0.5, "sample_rate": 24000, "room": {"max_order": 0}, "sources": {"placed": [source]}}
    (tmp_path / "recipe.yaml").write_text(json.dumps(recipe))

    def make_command(format, *options, scenes=1):
        defaults = ["--format", format, "--scenes", scenes, "--workers", 1, "--bank", tmp_path / "no_bank"]
        duration = ["--set", "duration_s=5"] if format == "stereo" else []
        return "export", tmp_path / "recipe.yaml", tmp_path / "out", *defaults, *duration, *options

    return make_command


def assert_fails_without_changes(directory, command, message):
    """Assert that `command` fails with `message`, and modifies no file in `directory`."""
    expected = read_directory_contents(directory)
    assert message in assert_command_fails(*command)
    assert read_directory_contents(directory) == expected


@pytest.mark.parametrize(
    ("train_options", "test_options"),
    [
        (["wav"], ["wav"]),
        (["sofa"], ["sofa"]),
        (["starss"], ["starss", "--fold", 1]),
        (["starss", "--fold", 6], ["stairs"]),
        (["stereo", "--fold", 4], ["stereo", "--fold", 4]),
    ],
)
def test_two_splits_in_one_directory_or_fold_require_mix_splits(make_command, tmp_path, train_options, test_options):
    assert_command_succeeds(*make_command(*train_options))
    command = make_command(*test_options, *TEST_SPLIT, "--seed", 1)
    assert_fails_without_changes(tmp_path / "out", command, "the split train")
    assert "Wrote 1 " in assert_command_succeeds(*command, "--mix-splits").out
    assert "Wrote 0 " in assert_command_succeeds(*make_command(*train_options)).out


def test_a_store_of_another_split_is_rejected(make_command, tmp_path):
    assert_command_succeeds(
        "run", tmp_path / "recipe.yaml", "--out", tmp_path / "s.zarr", "--scenes", 1, "--workers", 1, *TEST_SPLIT
    )
    assert_command_succeeds(*make_command("wav"))
    assert "the split test" in assert_command_fails("export", tmp_path / "s.zarr", tmp_path / "out", "--format", "wav")


def test_training_scenes_in_an_unused_fold_are_not_in_the_test_split(make_command, tmp_path):
    assert_command_succeeds(*make_command("starss", "--fold", 5))
    assert_command_succeeds(*make_command("starss", *TEST_SPLIT))
    assert scenegen.open_starss(tmp_path / "out", split="test").names == ["fold6_room100_mix001"]


def test_training_scenes_cannot_be_exported_again_to_the_evaluation_fold(make_command):
    assert_command_succeeds(*make_command("starss"))
    assert "under other names" in assert_command_fails(*make_command("stairs", "--fold", 4))


@pytest.mark.parametrize(
    ("recordings", "expected"),
    [
        (["train/a", "test/b"], {"a": "dev-train", "b": "dev-test"}),
        (["dev-train-tau/room1/a", "Dev-test-tau/room1/b"], {"a": "dev-train-tau", "b": "dev-test-tau"}),
        (["fold3_a", "fold4_b", "c"], {"fold3_a": "dev-train", "fold4_b": "dev-test", "c": "dev-other"}),
    ],
)
def test_stereo_clips_of_recordings_preserve_their_split(tmp_path, recordings, expected):
    root = tmp_path / "dev-test-root"
    for name in recordings:
        audio_path = write_recording(tmp_path / "flat", "a", format="foa", seconds=5)
        csv_path = tmp_path / "flat/metadata_dev/dev-train-lab/a.csv"
        for path, target in ((audio_path, f"foa_dev/{name}.wav"), (csv_path, f"metadata_dev/{name}.csv")):
            (root / target).parent.mkdir(parents=True, exist_ok=True)
            path.rename(root / target)
    assert_command_succeeds("export", root, tmp_path / "out", "--format", "stereo", "--scenes", 12)
    assert {path.name.partition("_deg")[0]: path.parent.name for path in tmp_path.glob("out/*_dev/*/*")} == expected


@pytest.mark.parametrize(
    ("existing_format", "new_format"),
    [("starss", "stairs"), ("stairs", "starss"), ("stairs", "stereo"), ("wav", "sofa"), ("sofa", "wav")],
)
def test_two_formats_with_equal_file_names_require_the_same_recipe(make_command, tmp_path, existing_format, new_format):
    duration = ["--set", "duration_s=5"] if new_format == "stereo" else []
    assert_command_succeeds(*make_command(existing_format, *duration))
    conflicting_command = make_command(new_format, "--set", "sources.placed.0.azimuth_deg=-40")
    assert_fails_without_changes(tmp_path / "out", conflicting_command, "differ in sources.placed")
    assert "Wrote 1 " in assert_command_succeeds(*make_command(new_format)).out


def test_two_splits_with_equal_file_names_are_rejected(make_command):
    assert_command_succeeds(*make_command("starss"))
    assert "clips.split" in assert_command_fails(*make_command("starss", *TEST_SPLIT, "--fold", 3, "--mix-splits"))


def test_corrupt_metadata_does_not_admit_a_different_recipe(make_command, tmp_path):
    assert_command_succeeds(*make_command("starss"))
    (tmp_path / "out/.scenegen-export/starss-train-0").write_bytes(b"")
    options = ["--set", "array=foa", "--set", "sources.placed.0.azimuth_deg=-40"]
    assert_fails_without_changes(tmp_path / "out", make_command("starss", *options), "belongs to another export")
    assert_fails_without_changes(tmp_path / "out", make_command("stairs"), "starss-train-0 is corrupt")


def test_the_credits_cover_both_arrays_of_a_recipe(make_command, tmp_path):
    assert_command_succeeds(*make_command("starss", scenes=3))
    assert_command_succeeds(*make_command("starss", "--set", "array=foa"))
    assert [row["uses"] for row in read_table(tmp_path / "out/credits/starss-train-0.csv")] == ["3"]


def delete_last_row(content):
    return b"".join(content.splitlines(keepends=True)[:-1])


@pytest.mark.parametrize(
    "edit",
    [delete_last_row, lambda _: b"", lambda content: content + b"checked\n"],
    ids=["deleted", "emptied", "added"],
)
@pytest.mark.parametrize(
    ("format", "pattern"), [("wav", "events.csv"), ("wav", "credits/*"), ("starss", "metadata_dev/*/*")]
)
def test_an_edited_table_is_not_overwritten(make_command, tmp_path, format, pattern, edit):
    assert_command_succeeds(*make_command(format))
    (path,) = (tmp_path / "out").glob(pattern)
    path.write_bytes(edit(path.read_bytes()))
    assert_fails_without_changes(
        tmp_path / "out", make_command(format, scenes=2), f"{path.name} is corrupt, was edited"
    )
    path.unlink()
    assert_command_succeeds(*make_command(format, scenes=2))
    assert path.exists()


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_table_without_a_checksum_is_replaced_only_if_unedited(make_command, tmp_path, is_edited):
    assert_command_succeeds(*make_command("wav"))
    for path in tmp_path.glob("out/.scenegen-export/*.checksums"):
        path.unlink()
    path = tmp_path / "out/events.csv"
    if is_edited:
        path.write_text(path.read_text().replace("music", "piano"))
        assert "events.csv" in assert_command_fails(*make_command("wav", scenes=2)) and "piano" in path.read_text()
    else:
        assert_command_succeeds(*make_command("wav", scenes=2))
        assert len(list(read_table(path))) == 2


def test_a_truncated_table_is_restored(make_command, tmp_path):
    assert_command_succeeds(*make_command("wav"))
    expected = (path := tmp_path / "out/events.csv").read_bytes()
    path.write_bytes(expected[:-20])
    assert_command_succeeds(*make_command("wav"))
    assert path.read_bytes() == expected


def read_distance_m(directory, format):
    """Return the first exported distance, or None if the distance is unknown."""
    if format == "wav":
        cell = next(read_table(directory / "events.csv"))["distance_m"]
        return float(cell) if cell else None
    if format == "stairs":
        entries = json.loads(next(directory.glob("labels_dev/*/*")).read_text())["annotations"]
        return entries[0]["distance"] / 100 or None
    data = scenegen.open_starss(directory, "stereo" if format == "stereo" else "foa")
    return data.with_fields(["distance"])[0]["distance"][0, 0] if "distance" in data.available_fields else None


@pytest.mark.parametrize("format", ["starss", "stereo", "stairs", "wav"])
def test_a_small_distance_is_preserved_by_export(make_command, tmp_path, format):
    array = "tetra" if format == "stairs" else "foa"
    assert_command_succeeds(
        *make_command(format, "--set", f"array={array}", "--set", "sources.placed.0.distance_m=0.15")
    )
    assert read_distance_m(tmp_path / "out", format) == pytest.approx(0.15)


@pytest.mark.parametrize("format", ["starss", "stereo", "stairs", "wav"])
def test_an_unknown_distance_is_preserved_by_export(make_command, tmp_path, format):
    array = "tetra" if format == "stairs" else "foa"
    overrides = {"array": array, "responses": {}}
    example = scenegen.simulate(tmp_path / "recipe.yaml", overrides=overrides, fields="responses")[0]
    write_audio(tmp_path / "rir.wav", example["responses"][0].T, 24000, subtype="FLOAT")
    (tmp_path / "rirs.csv").write_text("path,room,azimuth,elevation\nrir.wav,lab,40,30\n")
    recipe = json.loads((tmp_path / "recipe.yaml").read_text())
    del recipe["sources"]["placed"][0]["distance_m"]
    recipe |= {"array": array, "room": {"measured": {"files": ["rirs.csv"]}}}
    (tmp_path / "recipe.yaml").write_text(json.dumps(recipe))
    assert_command_succeeds(*make_command(format))
    assert read_distance_m(tmp_path / "out", format) is None


@pytest.mark.parametrize("is_predicted", [False, True])
@pytest.mark.parametrize("distances_m", [[0.002], [0.01, 0.01], [0.19, 0.19, 0.21], [0.05, 30]])
def test_small_distances_round_trip_as_integer_centimeters(tmp_path, distances_m, is_predicted):
    events = np.zeros(len(distances_m), EVENT_DTYPE)
    events["direction"], events["distance"] = (10, 45), distances_m
    (tmp_path / "a.csv").write_bytes(format_events(events))
    expected = np.maximum(distances_m, 0.01)
    rows = csv.reader((tmp_path / "a.csv").read_text().splitlines())
    np.testing.assert_allclose([int(row[5]) for row in rows], 100 * expected)
    np.testing.assert_allclose(read_events(tmp_path / "a.csv", predicted=is_predicted)["distance"], expected)


def test_a_column_of_zeros_is_an_unknown_distance_in_labels_only(tmp_path):
    (tmp_path / "a.csv").write_text("0,1,1,10,5,0\n")
    assert np.isnan(read_events(tmp_path / "a.csv")["distance"]).all()
    assert read_events(tmp_path / "a.csv", predicted=True)["distance"].tolist() == [0]


@pytest.mark.parametrize("kind", ["gaussian", "imaged"])
def test_stairs_labels_match_the_json_formatting_of_the_released_dataset(make_command, samples, tmp_path, kind):
    def get_entry_template(path):
        entry = re.search(rb'\{"metadata_frame_index".*?\}', path.read_bytes())[0]
        return re.sub(rb"\d+", b"0", re.sub(rb"\[.*\]", b"[]", entry))

    assert_command_succeeds(*make_command("stairs", "--set", f"targets={{kind: {kind}, frame_rate: 10}}"))
    expected = get_entry_template(next(samples.glob("stairs26/labels_dev/*/*")))
    assert get_entry_template(next(tmp_path.glob("out/labels_dev/*/*"))) == expected
