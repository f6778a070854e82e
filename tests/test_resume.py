"""Resuming and extending a store, including while workers of an earlier run are still writing."""

import shutil

import pytest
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
    list_small_starter,
    read_directory_contents,
    run_cli,
)

import scenegen
from scenegen.bank.build import build_bank
from scenegen.jobs.store import ShardTask, build_expected_layout
from scenegen.store.metadata import read_layout
from scenegen.store.reader import open_storage
from scenegen.store.shards import write_shard
from scenegen.store.writer import StoreWriter

SCENE_COUNT = SMALL_SHARD + 10
THREE_SHARD_COUNT = 2 * SMALL_SHARD + 5


@pytest.fixture
def store(small_store, tmp_path):
    return shutil.copytree(small_store, tmp_path / "store.zarr")


@pytest.fixture(scope="module")
def simulation(bank):
    return scenegen.simulate(EXTENDED_SOURCES, bank, overrides=SMALL, fields="all")


def test_a_larger_scene_count_extends_the_store(bank, small_store, tmp_path):
    for scene_count in (3, 7, SCENE_COUNT):
        assert_command_succeeds(*build_run_arguments(bank, tmp_path, scene_count))
        assert zarr.open_group(tmp_path)["audio"].shape[0] == len(scenegen.open_store(tmp_path)) == scene_count
        assert_command_succeeds("verify", tmp_path)
    assert_same_arrays(tmp_path, small_store)


def test_a_smaller_scene_count_changes_nothing(bank, small_store, store):
    assert f"already holds {SCENE_COUNT} scenes" in assert_command_succeeds(*build_run_arguments(bank, store, 5)).out
    assert read_directory_contents(store) == read_directory_contents(small_store)


def test_resuming_renders_a_deleted_file_again(bank, small_store, store):
    (store / "maps/c.0.0.0.0.0").unlink()
    assert_command_succeeds(*build_run_arguments(bank, store, SCENE_COUNT))
    assert read_directory_contents(store) == read_directory_contents(small_store)


def test_resuming_rejects_a_different_recipe(bank, small_store, store):
    error = assert_command_fails(*build_run_arguments(bank, store, 999), "--set", "room.absorption=0.3", "--seed", 4)
    assert "room.absorption: [0.0, 0.5] in the store, 0.3 now" in error and "seed: 0 in the store, 4 now" in error
    assert read_directory_contents(store) == read_directory_contents(small_store)


def test_resuming_rejects_a_different_bank(small_store, store, tmp_path):
    build_bank(list_small_starter()[1:], tmp_path / "other")
    assert "bank_fingerprint" in assert_command_fails(*build_run_arguments(tmp_path / "other", store, 999))
    assert read_directory_contents(store) == read_directory_contents(small_store)


def test_resuming_rejects_a_different_renderer_version(bank, small_store, store, monkeypatch):
    monkeypatch.setattr("scenegen.rendering.audio.RENDERER_VERSION", 99)
    assert "version 99" in assert_command_fails(*build_run_arguments(bank, store, 999))
    assert read_directory_contents(store) == read_directory_contents(small_store)


@pytest.fixture(scope="module")
def interrupted_run(bank, tmp_path_factory):
    """The store and the result of a run that was interrupted after shards 0 and 2, so that shard 1 is missing."""

    def skip_second_shard(self):
        yield from [(0, SMALL_SHARD), (2, 5)]
        raise KeyboardInterrupt

    path = tmp_path_factory.mktemp("interrupted")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(StoreWriter, "iter_missing_shards", skip_second_shard)
        return path, run_cli(*build_run_arguments(bank, path, THREE_SHARD_COUNT))


def test_an_interrupted_run_explains_how_to_resume(interrupted_run):
    _, result = interrupted_run
    assert result.status == 130 and "run the same command" in result.err


def test_an_unfinished_store_publishes_only_contiguous_scenes(interrupted_run):
    path, _ = interrupted_run
    for name, array in zarr.open_group(path).arrays():
        assert array.shape[0] == zarr.open_array(path / name).shape[0] == SMALL_SHARD
    with pytest.warns(UserWarning, match="unfinished"):
        assert len(scenegen.open_store(path)) == SMALL_SHARD


def test_verify_fails_for_an_unfinished_store(interrupted_run):
    path, _ = interrupted_run
    assert run_cli("verify", path).status == 1


def test_resuming_renders_only_the_missing_shard(bank, small_store, interrupted_run, tmp_path):
    path = shutil.copytree(interrupted_run[0], tmp_path / "store.zarr")
    result = assert_command_succeeds(*build_run_arguments(bank, path, THREE_SHARD_COUNT))
    assert f"Wrote {SMALL_SHARD} scenes" in result.out
    assert_same_example(scenegen.open_store(path)[SCENE_COUNT - 1], scenegen.open_store(small_store)[-1])


@pytest.mark.parametrize(("shard", "scene_count"), [(0, 5), (1, 5), (1, 10), (1, SMALL_SHARD)])
def test_a_stale_worker_removes_no_scenes(simulation, small_store, store, shard, scene_count):
    storage = open_storage(store)
    write_shard(storage, read_layout(storage), shard, scene_count, simulation.get_stored, lambda: None)
    assert_same_arrays(store, small_store)
    assert_command_succeeds("verify", store)


def test_a_stale_worker_cannot_modify_a_new_store_at_the_same_path(bank, simulation, store):
    storage = open_storage(store)
    with StoreWriter(storage, build_expected_layout(simulation)).begin_run() as run_key:
        task = ShardTask(simulation, storage, read_layout(storage), run_key)
    shutil.rmtree(store)
    assert_command_succeeds(*build_run_arguments(bank, store, 4), "--seed", 1)
    expected = read_directory_contents(store)
    with pytest.raises(scenegen.ScenegenError, match="not the store that this run opened"):
        task(0, SMALL_SHARD)
    assert read_directory_contents(store) == expected
