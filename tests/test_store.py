"""`scenegen run` writes a store that scenegen, zarr and xarray can read."""

import shutil

import numpy as np
import pytest
import xarray
import zarr
from helpers import (
    EXTENDED_SOURCES,
    SMALL,
    SMALL_SHARD,
    assert_command_fails,
    assert_command_succeeds,
    assert_same_arrays,
    assert_same_example,
    build_run_arguments,
    read_directory_contents,
    write_audio,
)

import scenegen

SCENE_COUNT = SMALL_SHARD + 10
SPEECH_ONLY = {"clips.classes": "male_speech"}


@pytest.fixture(scope="module")
def run_result(bank, tmp_path_factory):
    return assert_command_succeeds(*build_run_arguments(bank, tmp_path_factory.mktemp("run"), 3))


def test_run_warns_about_a_synthetic_bank(run_result):
    assert "synthetic" in run_result.err


def test_run_prints_the_estimated_size(run_result):
    assert "Rendering 3 scenes, about" in run_result.err


def test_run_shows_a_progress_bar(run_result):
    assert "3/3" in run_result.err and "scenes/s" in run_result.err


def test_run_prints_a_summary(run_result):
    assert "Wrote 3 scenes" in run_result.out


@pytest.mark.parametrize("fields", [None, "all", ["clip"]])
def test_stored_examples_equal_simulated_examples(bank, small_store, fields):
    store = scenegen.open_store(small_store, fields=fields)
    simulation = scenegen.simulate(EXTENDED_SOURCES, bank, overrides=SMALL | {"scenes": SCENE_COUNT}, fields=fields)
    assert len(store) == len(simulation)
    for index in [0, 1, 2, SMALL_SHARD - 1, SMALL_SHARD, -1]:
        assert_same_example(store[index], simulation[index])
        assert all(value.flags.writeable for value in store[index].values())


@pytest.mark.filterwarnings("error")
def test_zarr_reads_the_same_values(small_store):
    store, group = scenegen.open_store(small_store, fields="all"), zarr.open_group(small_store)
    for index in [0, 100, SCENE_COUNT - 1]:
        assert_same_example({name: np.asarray(array[index]) for name, array in group.arrays()}, store.get_stored(index))
        assert np.array_equal(zarr.open_array(small_store / "audio")[index] / 32768, store[index]["audio"])


@pytest.mark.filterwarnings("error")
def test_xarray_reads_the_same_values(small_store):
    store, dataset = scenegen.open_store(small_store, fields="all"), xarray.open_zarr(small_store)
    assert dataset["audio"].dims == ("scene", "channel", "sample")
    assert dataset["maps"].shape == (SCENE_COUNT, 2, 1, 180, 360)
    for index in [0, 100, SCENE_COUNT - 1]:
        assert_same_example({name: dataset[name][index].to_numpy() for name in dataset}, store.get_stored(index))


def test_attributes_record_the_provenance(small_store):
    attributes = zarr.open_group(small_store).attrs
    assert attributes["synthetic_sounds"] and "scenegen bank download" in attributes["notice"]
    assert attributes["class_names"][12] == "knock" and attributes["recipe"]["room"]["max_order"] == 1
    assert {"scenegen_store", "bank_fingerprint", "scenegen_version", "renderer_version"} <= set(attributes)


@pytest.mark.parametrize(
    ("output_name", "message"),
    [
        ("thesis", "thesis is neither empty nor a store"),
        ("thesis/data.wav", "data.wav is a file"),
        ("other.zarr", "scenegen did not write"),
    ],
)
def test_run_does_not_overwrite_unrelated_data(bank, tmp_path, output_name, message):
    write_audio(tmp_path / "thesis/data.wav")
    zarr.create_group(tmp_path / "other.zarr")
    expected = read_directory_contents(tmp_path)
    assert message in assert_command_fails(*build_run_arguments(bank, tmp_path / output_name, 2))
    assert read_directory_contents(tmp_path) == expected


def test_run_reports_a_missing_bank(tmp_path):
    error = assert_command_fails(*build_run_arguments(tmp_path / "nowhere", tmp_path / "out", 2))
    assert "nowhere is not a bank" in error
    assert not (tmp_path / "out").exists()


def test_run_reports_a_class_missing_from_the_bank(tmp_path):
    write_audio(tmp_path / "in/male_speech/a.wav")
    assert_command_succeeds("bank", "build", "--folder", tmp_path / "in", "--out", tmp_path / "bank")
    error = assert_command_fails(*build_run_arguments(tmp_path / "bank", tmp_path / "out", 2, recipe="pretrain"))
    assert "has no female_speech clips in its train split" in error and "clips.classes=[male_speech]" in error
    assert not (tmp_path / "out").exists()


def test_run_reports_insufficient_disk_space(bank, small_store, tmp_path):
    error = assert_command_fails(*build_run_arguments(bank, tmp_path / "out", 10**12))
    assert not (tmp_path / "out").exists()
    estimated_scene_bytes = float(error.split("need about ")[1].split(" TB")[0].replace(",", ""))
    store_bytes = sum(map(len, read_directory_contents(small_store).values()))
    assert estimated_scene_bytes == pytest.approx(store_bytes / SCENE_COUNT, rel=0.02)


@pytest.fixture(scope="module")
def speech_stores(real_bank, tmp_path_factory):
    """A directory with the same 12 scenes in the stores `compressed` and `uncompressed`."""
    root = tmp_path_factory.mktemp("speech")
    for name, overrides in {"compressed": SPEECH_ONLY, "uncompressed": SPEECH_ONLY | {"compress_audio": False}}.items():
        assert_command_succeeds(
            *build_run_arguments(real_bank, root / name, 12, recipe="pretrain", overrides=overrides)
        )
    return root


def test_audio_is_compressed_losslessly_by_default(speech_stores):
    compressed_bytes, uncompressed_bytes = (
        sum(path.stat().st_size for path in (speech_stores / name / "audio").glob("c.*"))
        for name in ("compressed", "uncompressed")
    )
    assert uncompressed_bytes > 12 * 4 * 96000 * 2 > compressed_bytes / 0.75
    assert_same_arrays(speech_stores / "compressed", speech_stores / "uncompressed")


def test_extending_a_store_preserves_its_codec(real_bank, speech_stores, tmp_path):
    store = shutil.copytree(speech_stores / "uncompressed", tmp_path / "store")
    assert_command_succeeds(*build_run_arguments(real_bank, store, 14, recipe="pretrain", overrides=SPEECH_ONLY))
    assert_command_succeeds("verify", store)
    assert "blosc" not in (store / "audio/zarr.json").read_text()
