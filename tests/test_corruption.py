"""Corrupt banks, stores, exports and recordings are detected, and repaired where that is possible."""

import json
import shutil

import numpy as np
import pytest
from helpers import (
    EXTENDED_SOURCES,
    SMALL,
    SMALL_SHARD,
    assert_command_fails,
    assert_command_succeeds,
    assert_same_example,
    build_run_arguments,
    extract_archive,
    flip_bits,
    make_noise,
    read_directory_contents,
    run_cli,
    write_audio,
    write_recording,
)
from hypothesis import given
from hypothesis import strategies as st

import scenegen
from scenegen.bank.format import BANK_FILES
from scenegen.dcase.stairs.labels import load_labels
from scenegen.store.metadata import read_layout
from scenegen.store.reader import open_storage
from scenegen.store.shards import write_shard

DOOR_RECIPE = {"clips": {"classes": "door"}, "duration_s": 0.2, "room": {"max_order": 0}, "scenes": 6}
KEY_TEMPLATES = ["audio/c.{}.0.0", "maps/c.{}.0.0.0.0", "activity/c.{}.0.0", "absorption/c.{}"]


@pytest.fixture(scope="module")
def door_root(tmp_path_factory):
    """A directory with two door recordings in `in`, and the bank built from them in `bank`."""
    root = tmp_path_factory.mktemp("doors")
    for name in ("a", "b"):
        write_audio(root / f"in/train/door/{name}.wav", make_noise(name))
    assert_command_succeeds("bank", "build", "--folder", root / "in", "--out", root / "bank")
    return root


@pytest.fixture(scope="module")
def two_scene_store(bank, tmp_path_factory):
    assert_command_succeeds(*build_run_arguments(bank, path := tmp_path_factory.mktemp("two_scenes") / "store", 2))
    return path


@pytest.fixture
def store(small_store, tmp_path):
    return shutil.copytree(small_store, tmp_path / "store.zarr")


@pytest.fixture
def format1_root(tmp_path):
    """A directory with a `bank` and a `store` of format 1, from renderer version 1."""
    return extract_archive("released/format-1.tar.gz", tmp_path)


@given(name=st.sampled_from(BANK_FILES), fraction=st.floats(0, 0.999), bit=st.integers(0, 7))
def test_a_bit_flip_in_a_bank_is_detected(door_root, tmp_path_factory, name, fraction, bit):
    copy = shutil.copytree(door_root / "bank", tmp_path_factory.mktemp("copy") / "bank")
    flip_bits(copy / name, int(fraction * (copy / name).stat().st_size), 1 << bit)
    result = run_cli("verify", copy)
    is_harmless = name == "bank.json" and result.status == 0  # for example, only whitespace changed
    assert is_harmless or (result.status and str(copy) in result.out + result.err)
    try:
        examples = list(scenegen.simulate(DOOR_RECIPE, copy, fields="all"))
    except scenegen.ScenegenError:
        return
    expected_examples = scenegen.simulate(DOOR_RECIPE, door_root / "bank", fields="all")
    for example, expected in zip(examples, expected_examples, strict=True):
        assert_same_example(example, expected)


@pytest.mark.parametrize(
    ("name", "offset"), [("audio.pcm", 500), ("index.npy", -3), ("index.npy", -7), ("clips.csv", 99)]
)
def test_a_bit_flip_in_a_format1_bank_is_detected(format1_root, name, offset):
    bank = format1_root / "bank"
    assert_command_succeeds("verify", bank)
    flip_bits(bank / name, offset)
    assert run_cli("verify", bank).status == 1


def test_repairing_a_store_requires_rebuilding_its_corrupt_bank(door_root, tmp_path):
    bank, store = shutil.copytree(door_root / "bank", tmp_path / "bank"), tmp_path / "store"
    assert_command_succeeds(*build_run_arguments(bank, store, 4, overrides=SMALL | {"clips.classes": "door"}))
    flip_bits(bank / "audio.pcm", 1000)
    flip_bits(bank / "audio.pcm", -1000)
    flip_bits(store / "audio/c.0.0.0", 10)
    expected = read_directory_contents(store)
    assert "audio.pcm has the wrong checksum" in assert_command_fails("verify", store, "--repair", "--bank", bank)
    assert read_directory_contents(store) == expected
    assert "Built" in assert_command_succeeds("bank", "build", "--folder", door_root / "in", "--out", bank).out
    assert_command_succeeds("verify", store, "--repair", "--bank", bank)
    assert_command_succeeds("verify", store)


def flip_random_bit(path, rng):
    flip_bits(path, rng.integers(path.stat().st_size), 1 << rng.integers(8))


CORRUPTIONS = {
    "delete": lambda path, rng: path.unlink(),
    "empty": lambda path, rng: path.write_bytes(b""),
    "truncate": lambda path, rng: path.write_bytes(path.read_bytes()[: rng.integers(1, path.stat().st_size)]),
    "flip": flip_random_bit,
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize(("key_template", "shard"), [(KEY_TEMPLATES[0], 0), *((key, 1) for key in KEY_TEMPLATES)])
class TestCorruptShardFile:
    @pytest.fixture
    def corrupt_key(self, store, corruption, key_template, shard):
        key = key_template.format(shard)
        CORRUPTIONS[corruption](store / key, np.random.default_rng(len(key) + shard))
        return key

    def test_reading_raises_an_error(self, store, corrupt_key, shard):
        with pytest.raises(scenegen.ScenegenError, match=f"{corrupt_key} is corrupt"):
            scenegen.open_store(store, fields="all")[shard * SMALL_SHARD :]

    def test_verify_repairs_the_file(self, bank, small_store, store, corrupt_key, corruption, shard):
        result = run_cli("verify", store)
        assert result.status == 1 and corrupt_key in result.out
        assert run_cli("verify", store, "--quick").status == (0 if corruption == "flip" else 1)
        result = assert_command_succeeds("verify", store, "--repair", "--bank", bank)
        assert f"rendered {[SMALL_SHARD, 10][shard]} of" in result.out
        assert read_directory_contents(store) == read_directory_contents(small_store)


def test_verify_repairs_every_type_of_file(bank, small_store, store):
    rng = np.random.default_rng(0)
    corrupt_paths = [*store.glob("*/c.1*"), store / "clips.csv.gz"]
    deleted_paths = [store / "audio/zarr.json", store / f"markers/0-{SMALL_SHARD}"]
    for path in corrupt_paths:
        flip_random_bit(path, rng)
    for path in deleted_paths:
        path.unlink()
    output = run_cli("verify", store).out
    assert all(str(path) in output for path in corrupt_paths + deleted_paths)
    assert_command_succeeds("verify", store, "--repair", "--bank", bank)
    assert read_directory_contents(store) == read_directory_contents(small_store)


def test_verify_detects_a_file_from_another_shard(store):
    shutil.copy(store / "clip/c.0.0", store / "clip/c.1.0")
    marker = json.loads((store / "markers/1-10").read_text())
    marker["clip"][0] = (store / "clip/c.1.0").stat().st_size
    (store / "markers/1-10").write_text(json.dumps(marker))
    assert "clip/c.1.0: the digest or chunk count does not match" in run_cli("verify", store).out


@pytest.mark.parametrize(
    ("name", "corrupt_values"),
    [
        ("direction", lambda values: -values),
        ("maps", lambda values: np.roll(values, 3, axis=-1)),
        ("activity", np.zeros_like),
        ("audio", np.zeros_like),
        ("distance", lambda values: values * np.nan),
    ],
)
def test_verify_detects_inconsistent_labels_with_valid_checksums(bank, store, name, corrupt_values):
    simulation, storage = scenegen.simulate(EXTENDED_SOURCES, bank, overrides=SMALL, fields="all"), open_storage(store)

    def render_corrupt_scene(index):
        example = simulation.get_stored(index)
        return example | {name: corrupt_values(example[name])}

    for path in store.glob("*/c.1*"):
        path.unlink()
    write_shard(storage, read_layout(storage), 1, 10, render_corrupt_scene, lambda: None)
    assert f"{name}/c.1" in run_cli("verify", store).out


@given(fraction=st.floats(0, 0.999), bit=st.integers(0, 7))
def test_a_bit_flip_in_the_group_metadata_is_harmless_or_repaired(two_scene_store, tmp_path_factory, fraction, bit):
    copy = shutil.copytree(two_scene_store, tmp_path_factory.mktemp("copy") / "store")
    text = json.dumps(json.loads((copy / "zarr.json").read_bytes()), separators=(",", ":"))
    (copy / "zarr.json").write_text(text)
    flip_bits(copy / "zarr.json", int(fraction**2 * len(text)), 1 << bit)
    if run_cli("verify", copy).status:
        assert_command_succeeds("verify", copy, "--repair")
    repaired, original = (scenegen.open_store(path, fields="all") for path in (copy, two_scene_store))
    assert repaired.layout == original.layout
    assert_same_example(repaired[1], original[1])


def test_verify_detects_a_modified_seed(two_scene_store, format1_root, tmp_path):
    for path in (shutil.copytree(two_scene_store, tmp_path / "current_format"), format1_root / "store"):
        (path / "zarr.json").write_text((path / "zarr.json").read_text().replace('"seed": 0', '"seed": 4'))
        result = run_cli("verify", path)
        assert result.status and "zarr.json" in result.out + result.err


@pytest.fixture
def format1_run_arguments(format1_root):
    """The arguments of the `scenegen run` command that created the format 1 store."""
    store, recipe_path = format1_root / "store", format1_root / "recipe.yaml"
    recipe_path.write_text(scenegen.open_store(store).recipe.model_dump_json())
    return ["run", recipe_path, "--bank", format1_root / "bank", "--out", store, "--workers", 1]


def test_a_finished_store_of_an_older_renderer_is_valid(format1_root, format1_run_arguments):
    assert "nothing to do" in assert_command_succeeds(*format1_run_arguments).out
    assert_command_succeeds("verify", format1_root / "store")


def test_modifying_a_store_of_an_older_renderer_names_the_required_commit(format1_root, format1_run_arguments):
    store = format1_root / "store"
    flip_bits(store / "audio/c.0.0.0", 10)
    expected = read_directory_contents(store)
    assert "143f06a" in assert_command_fails(*format1_run_arguments, "--scenes", 9)
    assert "143f06a" in assert_command_fails("verify", store, "--repair", "--bank", format1_root / "bank")
    assert read_directory_contents(store) == expected


@pytest.fixture
def export_arguments(two_scene_store, tmp_path):
    """The arguments of an export to tmp_path/out that has already run once."""
    arguments = ["export", two_scene_store, tmp_path / "out", "--format", "starss"]
    assert_command_succeeds(*arguments)
    return arguments


def test_export_restores_a_truncated_file(export_arguments, tmp_path):
    expected, wav_path = read_directory_contents(tmp_path / "out"), next((tmp_path / "out").rglob("*2.wav"))
    wav_path.write_bytes(wav_path.read_bytes()[:999])
    assert "Wrote 1 " in assert_command_succeeds(*export_arguments).out
    assert read_directory_contents(tmp_path / "out") == expected


def test_export_recovers_from_corrupt_metadata(export_arguments, tmp_path):
    expected = read_directory_contents(tmp_path / "out")
    for path in (tmp_path / "out/.scenegen-export").iterdir():
        path.write_bytes(b"")
    assert "Wrote 0 " in assert_command_succeeds(*export_arguments).out
    assert read_directory_contents(tmp_path / "out") == expected


def test_export_reports_a_modified_file(export_arguments, two_scene_store, tmp_path):
    flip_bits(wav_path := next((tmp_path / "out").rglob("*2.wav")), 999)
    assert f"{wav_path.name} is corrupt, was edited" in assert_command_fails(*export_arguments)
    expected_credits = assert_command_succeeds("credits", two_scene_store).out
    assert assert_command_succeeds("credits", tmp_path / "out").out == expected_credits


def test_a_corrupt_label_cache_is_rebuilt(tmp_path):
    entry = {"metadata_frame_index": 0, "category_id": 1, "segmentation": [[[5, 6, 1]]]}
    (tmp_path / "a_std.json").write_text(json.dumps([entry]))
    flip_bits(load_labels(tmp_path / "a_std.json").pixels, 0)
    labels = load_labels(tmp_path / "a_std.json")
    labels.draw_map(image := np.zeros((180, 360), np.uint8), labels.rows[0])
    assert np.argwhere(image).tolist() == [[6, 5]]


def test_a_truncated_recording_is_rejected(tmp_path):
    wav_path = write_recording(tmp_path, "a")
    wav_path.write_bytes(wav_path.read_bytes()[:-5000])
    with pytest.raises(scenegen.ScenegenError, match=r"a\.wav is truncated"):
        scenegen.open_starss(tmp_path)


def test_a_recording_shorter_than_its_labels_is_rejected(tmp_path):
    write_recording(tmp_path, "a", rows="59,0,1,30,0\n")
    with pytest.raises(scenegen.ScenegenError, match=r"labels up to 6 s, but .*a\.wav lasts 3 s"):
        scenegen.open_starss(tmp_path)
