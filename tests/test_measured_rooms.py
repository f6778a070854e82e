"""Scenes in measured rooms (`room.measured`) from RIR manifests."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import physics
import pytest
import soundfile
from helpers import (
    PLAIN_ROOMS,
    assert_command_fails,
    assert_command_succeeds,
    assert_same_example,
    build_run_arguments,
    flip_bits,
    read_clip_rows,
    write_audio,
)
from measured_files import RATE, write_rir_manifest
from scipy import signal

import scenegen
from scenegen import ScenegenError
from scenegen.support.csv_io import read_table

pytestmark = pytest.mark.filterwarnings("ignore:In measured rooms", "ignore:The .* split has")
DOAS_DEG = [(azimuth, 25 * (azimuth // 30 % 3 - 1)) for azimuth in range(-170, 180, 30)]


def make_overrides(manifest_path, **extra_overrides):
    """Return overrides for FOA scenes in the manifest's rooms. In `extra_overrides`, `__` stands for a dot."""
    base = {"array": "foa", "sample_rate": RATE, "room.measured": {"files": str(manifest_path)}}
    return base | {name.replace("__", "."): value for name, value in extra_overrides.items()}


def compute_error_db(actual, expected):
    return 20 * np.log10(np.linalg.norm(actual - expected) / np.linalg.norm(expected) + 1e-20)


@pytest.fixture(scope="module")
def manifest_path(tmp_path_factory):
    return write_rir_manifest(tmp_path_factory.mktemp("room"), ["hall"], DOAS_DEG)


@pytest.mark.parametrize("is_real", [False, True])
def test_audio_is_the_convolution_with_the_rirs_at_the_labeled_doas(bank, manifest_path, is_real, request):
    path = request.getfixturevalue("samples") / "measured_rooms/directions.csv" if is_real else manifest_path
    rows = list(read_table(path))
    rooms = list(dict.fromkeys(row["room"] for row in rows))
    overrides = make_overrides(path, room__measured__split="none", stems=["full", "dry"], sources__moving=None)
    overrides["sources.max_distance_m"] = None
    for example in scenegen.simulate(PLAIN_ROOMS, bank, overrides=overrides, fields="all")[:8]:
        room_rows = [row for row in rows if row["room"] == rooms[example["measured_room"]]]
        doas = physics.angles_to_vector(*np.array([[row["azimuth"], row["elevation"]] for row in room_rows], float).T)
        rotation, expected = example["array_rotation"], example["noise"] + example["interference"]
        for slot in np.flatnonzero(example["class_id"] >= 0):
            errors_deg = physics.compute_angle_deg(
                doas, rotation @ physics.angles_to_vector(*example["direction"][slot, 0])
            )
            row, source = room_rows[errors_deg.argmin()], example["source_id"][slot]
            assert errors_deg.min() < 0.01 and example["distance"][slot, 0] == pytest.approx(float(row["distance_m"]))
            w, y, z, x = soundfile.read(path.parent / row["path"])[0].T
            x, y, z = rotation.T @ [x, y, z]
            wet = signal.fftconvolve(example["dry_stems"][source][None], np.array([w, y, z, x]), axes=1)
            lag = signal.correlate(example["stems"][source, 0], wet[0]).argmax() - wet.shape[1] + 1
            # The direct path arrives after the propagation delay.
            assert (
                abs((lag + np.argmax(np.abs(w) > np.abs(w).max() / 4)) / RATE - float(row["distance_m"]) / 343) < 0.002
            )
            expected += np.pad(wet, ((0, 0), (lag, 0)))[:, : expected.shape[1]]
        assert compute_error_db(expected, example["audio"]) < -50


@pytest.mark.parametrize(
    ("file_options", "remedy"),
    [
        ({"encode_angles": lambda az, el: (-az, el)}, {"angles": ["clockwise"]}),
        ({"encode_angles": lambda az, el: np.radians([az, el])}, {"angles": ["radians"]}),
        ({"encode_angles": lambda az, el: (az, 90 - el)}, {"angles": ["colatitude"]}),
        ({"encode_angles": lambda az, el: (az - 90, el)}, {"angles": ["from_left"]}),
        ({"channel_order": (0, 3, 1, 2)}, {"channels": "fuma"}),
        ({"channel_order": (0, 3, 2, 1)}, {"channels": [0, 3, 2, 1]}),
    ],
)
def test_the_suggested_override_corrects_a_wrong_convention(bank, tmp_path, file_options, remedy):
    path, ((key, value),) = write_rir_manifest(tmp_path, ["hall"], DOAS_DEG, **file_options), remedy.items()
    with pytest.raises(ScenegenError, match=r"directions\.csv.* match --set") as error:
        scenegen.simulate({}, bank, overrides=make_overrides(path))
    suggestion = str(error.value).split("--set ")[-1].strip("'")
    if key == "angles" or value == "fuma":  # swapping x and y is equivalent to a mirroring and a rotation
        assert suggestion == f"room.measured.{key}={value}".replace("'", "")
    overrides = make_overrides(path, sources__count=1, clips__classes="water_tap", **{f"room.measured.{key}": value})
    for example in scenegen.simulate({}, bank, overrides=overrides)[:3]:
        _, y, z, x = example["audio"] @ example["audio"][0]
        assert (
            physics.compute_angle_deg(np.array([x, y, z]), physics.angles_to_vector(*example["direction"][0, 0])) < 12
        )


def test_real_rooms_with_mirrored_azimuths_are_rejected(bank, samples, tmp_path):
    rows = list(read_table(samples / "measured_rooms/directions.csv"))
    for room in {row["room"] for row in rows}:
        room_rows = (row for row in rows if row["room"] == room)
        lines = (
            f"{samples}/measured_rooms/{row['path']};{room};{-float(row['azimuth'])};{row['elevation']}"
            for row in room_rows
        )
        (tmp_path / "d.csv").write_text("\n".join(["Path;Room;Azimuth;Elevation", *lines]))
        with pytest.raises(ScenegenError, match=r"angles=\[clockwise\]"):
            scenegen.simulate({}, bank, overrides=make_overrides(tmp_path / "d.csv"))


@pytest.mark.parametrize("array", ["tetra", "foa"])
def test_a_sofa_export_reproduces_its_scene_as_a_measured_room(bank, tmp_path, array):
    clips = [index for index, row in enumerate(read_clip_rows(bank)) if row["split"] == "train"][3:21:17]
    sources = [{"clip": clip, "start_s": 0.1, "level_db": -30} for clip in clips]
    recipe = {
        "array": array,
        "room": {"rt60_s": 0.4, "length_m": 6, "width_m": 5, "height_m": 3},
        "sources": {"placed": sources},
    }
    (tmp_path / "r.yaml").write_text(str(recipe))
    assert_command_succeeds(
        "export",
        tmp_path / "r.yaml",
        tmp_path / "out",
        "--format",
        "sofa",
        "--bank",
        bank,
        "--scenes",
        1,
        "--workers",
        1,
    )
    simulated = scenegen.simulate(recipe, bank, fields="all")[0]
    directions = simulated["direction"][:, 0].tolist()
    placed = [
        source | {"azimuth_deg": az, "elevation_deg": el} for source, (az, el) in zip(sources, directions, strict=True)
    ]
    overrides = {"room.measured.files": f"{tmp_path}/out/rooms/*.sofa", "sources.placed": placed, "pose.azimuth_deg": 0}
    reloaded = scenegen.simulate(recipe, bank, overrides=overrides, fields="all")[0]
    assert compute_error_db(reloaded["audio"], simulated["audio"]) < -60
    for name in ("activity", "direction", "distance"):
        np.testing.assert_allclose(reloaded[name], simulated[name], atol=1e-4)


def test_no_room_is_in_two_splits(bank, tmp_path):
    room_count, room_indices = 7, []
    path = write_rir_manifest(tmp_path, [f"room{index}_" for index in range(room_count)], DOAS_DEG[::2])
    for split in ("train", "test"):
        data = scenegen.simulate(
            {}, bank, overrides=make_overrides(path, clips__split=split, sources__count=1), fields="measured_room"
        )
        room_indices += {int(example["measured_room"]) for example in data[:60]}
    assert sorted(room_indices) == list(range(room_count))


def make_mixed_overrides(manifest_path):
    return make_overrides(manifest_path, room__measured__share=0.5, duration_s=6, stems=True)


def test_measured_rooms_are_mixed_with_simulated_rooms(bank, manifest_path):
    data = scenegen.simulate("starss", bank, overrides=make_mixed_overrides(manifest_path), fields="measured_room")
    assert {int(example["measured_room"]) for example in data[:6]} == {-1, 0}


def test_rendering_a_sampled_scene_reproduces_its_example(bank, manifest_path):
    data = scenegen.simulate("starss", bank, overrides=make_mixed_overrides(manifest_path), fields="all")
    assert_same_example(data.render(data.scene(1)), data[1])


@pytest.fixture(scope="module")
def mixed_store(bank, manifest_path, tmp_path_factory):
    """A store with measured and simulated rooms, whose RIR files were deleted after the run."""
    directory = tmp_path_factory.mktemp("mixed")
    shutil.copytree(manifest_path.parent, directory / "room")
    overrides = make_mixed_overrides(directory / "room/directions.csv")
    store_path = directory / "store.zarr"
    assert_command_succeeds(*build_run_arguments(bank, store_path, 6, recipe="starss", overrides=overrides))
    shutil.rmtree(directory / "room")
    return store_path


def test_resuming_identifies_rir_files_by_content(bank, manifest_path, mixed_store, tmp_path):
    store_path = shutil.copytree(mixed_store, tmp_path / "store.zarr")
    shutil.copytree(manifest_path.parent, tmp_path / "moved")
    overrides = make_mixed_overrides(tmp_path / "moved/*.csv")
    assert_command_succeeds(*build_run_arguments(bank, store_path, 7, recipe="starss", overrides=overrides))
    flip_bits(tmp_path / "moved/hall3.wav", -20)
    message = assert_command_fails(*build_run_arguments(bank, store_path, 8, recipe="starss", overrides=overrides))
    assert "room.measured" in message


def test_store_commands_work_without_the_rir_files(mixed_store, tmp_path):
    assert_command_succeeds("verify", mixed_store)
    assert_command_succeeds("report", mixed_store, "--out", tmp_path / "report.html")
    assert "directions.csv" in assert_command_succeeds("credits", mixed_store).out


MOVING_SOURCE = {"sources.count": 1, "sources.moving": {"speed_m_s": 1}, "clips.classes": "water_tap"}


def test_the_doa_of_a_moving_source_follows_its_labels(bank, tmp_path):
    ring_manifest_path = write_rir_manifest(tmp_path, ["ring"], [(azimuth, 0) for azimuth in range(0, 360, 3)])
    data = scenegen.simulate({}, bank, overrides=make_overrides(ring_manifest_path) | MOVING_SOURCE)
    for index, example in enumerate(data[:3]):
        labeled_doas = physics.angles_to_vector(*example["direction"][0].T)
        assert physics.compute_angle_deg(labeled_doas[0], labeled_doas[-1]) > 45
        frames = example["audio"].reshape(4, 20, -1)
        _, y, z, x = np.sum(frames * frames[0], axis=-1)
        assert np.median(physics.compute_angle_deg(np.stack([x, y, z], 1), labeled_doas)[example["activity"][0]]) < 6
        assert_same_example(data.render(data.scene(index)), example)


def test_movement_between_distant_positions_is_rejected(bank, manifest_path):
    with pytest.raises(ScenegenError, match="neighboring source positions"):
        scenegen.simulate({}, bank, overrides=make_overrides(manifest_path) | MOVING_SOURCE)


def test_source_levels_are_calibrated_as_in_simulated_rooms(manifest_path, tmp_path):
    pink = np.fft.irfft(np.fft.rfft(np.random.default_rng(0).normal(size=96000)) / np.sqrt(np.arange(48001).clip(200)))
    source = {
        "class": "music",
        "audio": str(write_audio(tmp_path / "pink.wav", pink / np.abs(pink).max())),
        "level_db": -30,
    }
    for level_at, name, expected_db in (("array", "stems", -30), ("1m", "direct_stems", -36)):
        overrides = make_overrides(
            manifest_path, sources__placed=[source], sources__level_at=level_at, stems=["full", "direct"]
        )
        stem = scenegen.simulate({}, overrides=overrides, fields=name)[0][name][0, 0]
        assert 20 * np.log10(stem.std()) == pytest.approx(expected_db, abs=1)


@pytest.mark.parametrize(
    ("extra_overrides", "message"),
    [
        ({"array": "em32"}, r"hall0\.wav has 4 channels; expected 32 for the recipe's array"),
        ({"array": "tetra"}, "--set array=foa"),
        ({"sources.count": 20}, "no room has positions for 20 sources"),
        ({"clips.split": "test"}, "none of the 1 measured rooms"),
        ({"sources.placed": [{"elevation_deg": 60}]}, "not at a measured position"),
    ],
)
def test_an_infeasible_recipe_is_rejected_before_rendering(bank, manifest_path, extra_overrides, message):
    with pytest.raises(ScenegenError, match=message):
        scenegen.simulate({}, bank, overrides=make_overrides(manifest_path) | extra_overrides)


def test_level_at_1m_is_rejected_without_distances(bank, tmp_path):
    path = write_rir_manifest(tmp_path, ["hall"], DOAS_DEG, distance="")
    with pytest.raises(ScenegenError, match="needs distances"):
        scenegen.simulate({}, bank, overrides=make_overrides(path, sources__level_at="1m"))


def test_unknown_distances_are_labeled_as_zero(bank, tmp_path):
    path = write_rir_manifest(tmp_path, ["hall"], DOAS_DEG, distance="")
    assert not scenegen.simulate({}, bank, overrides=make_overrides(path), fields="distance")[0]["distance"].any()


def test_an_rir_with_nan_is_rejected(bank, tmp_path):
    path = write_rir_manifest(tmp_path, ["hall"], DOAS_DEG)
    soundfile.write(tmp_path / "hall2.wav", np.full((100, 4), np.nan), RATE, "FLOAT")
    with pytest.raises(ScenegenError, match=r"hall2\.wav contains NaN"):
        scenegen.simulate({}, bank, overrides=make_overrides(path))


def test_an_invalid_sofa_file_is_rejected(bank, tmp_path):
    (tmp_path / "bad.sofa").write_text("no")
    with pytest.raises(ScenegenError, match=r"bad\.sofa is not a SOFA file"):
        scenegen.simulate({}, bank, overrides=make_overrides(tmp_path / "bad.sofa"))


def test_an_edited_source_must_be_at_a_measured_position(bank, manifest_path):
    data = scenegen.simulate({}, bank, overrides=make_overrides(manifest_path))
    scene = data.scene(0)
    with pytest.raises(ScenegenError, match=r"sources\[0\]: .* is not a measured position of hall"):
        data.render(replace(scene, sources=[replace(scene.sources[0], position=scene.sources[0].position + 0.1)]))


def test_a_corrupt_cache_entry_is_rebuilt_after_an_error(bank, tmp_path, monkeypatch):
    monkeypatch.setenv("SCENEGEN_CACHE", str(tmp_path / "cache"))
    overrides = make_overrides(write_rir_manifest(tmp_path, ["one"], DOAS_DEG[:1]), sources__count=1)
    expected = scenegen.simulate({}, bank, overrides=overrides)[0]
    flip_bits(next(Path(os.environ["SCENEGEN_CACHE"]).rglob("*.f32")), 1003, 64)
    with pytest.raises(ScenegenError, match=r"the cache file .* is corrupt"):
        scenegen.simulate({}, bank, overrides=overrides)[0]
    assert_same_example(scenegen.simulate({}, bank, overrides=overrides)[0], expected)


def test_the_error_names_a_single_invalid_manifest_row(bank, tmp_path):
    lines = write_rir_manifest(tmp_path, ["hall"], DOAS_DEG).read_text().splitlines()
    for row, message in (
        ("hall2.wav,hall,70,0,2", "direct-path DOA of .*hall2.wav"),
        (lines[3][:-1], "line 4: distance_m is missing"),
    ):
        (tmp_path / "d.csv").write_text("\n".join([*lines[:3], row, *lines[4:]]))
        with pytest.raises(ScenegenError, match=message):
            scenegen.simulate({}, bank, overrides=make_overrides(tmp_path / "d.csv"))


def test_a_room_is_rotated_to_match_placed_sources(bank, manifest_path):
    overrides = make_overrides(manifest_path, sources__placed=[{"azimuth_deg": 33}, {"azimuth_deg": -27}])
    data = scenegen.simulate({}, bank, overrides=overrides, fields="direction")
    np.testing.assert_allclose([example["direction"][:, 0, 0] for example in data[:5]], [[33, -27]] * 5, atol=1e-3)


def test_keys_of_simulated_rooms_are_rejected_if_all_rooms_are_measured(bank, manifest_path):
    with pytest.raises(ScenegenError, match=r"room\.rt60_s has no effect while all rooms are measured"):
        scenegen.simulate({}, bank, overrides=make_overrides(manifest_path, room__rt60_s=3))
