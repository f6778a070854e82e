"""Reverberation, materials, air absorption and floor plans."""

from dataclasses import replace

import numpy as np
import physics
import pyroomacoustics as pra
import pytest
import rooms
from helpers import PLAIN_ROOMS, assert_command_fails, build_run_arguments

import scenegen
from scenegen.acoustics.rooms import compute_air_absorption

UNIFORM_SHOEBOX_FOA = {
    "array": "foa",
    "room.materials": None,
    "room.air": None,
    "room.shapes": None,
    "recorder": None,
    "sources.extended": None,
}


def test_measured_rt60_matches_the_label(bank):
    is_within_tolerance = np.abs(rooms.measure_rt60_errors(bank, 80, {})) <= 0.1
    assert is_within_tolerance.mean(axis=0).min() >= 0.9


def test_rt60_label_equals_the_requested_value(bank):
    example = scenegen.simulate(PLAIN_ROOMS, bank, overrides={"room.rt60_s": 0.42}, fields="rt60_s")[0]
    assert example["rt60_s"] == pytest.approx(0.42)


def test_measured_rt60_matches_the_room_in_each_band(bank):
    bands = [(1, 250), (5, 4000), (6, 8000)]
    ratios = [
        [physics.measure_t20(rir[0], 48000, hz) / scene.room.rt60_s[band] for band, hz in bands]
        for scene, rir in rooms.simulate_single_source_rirs(bank, 20, {"room.rt60_s": 0.9})
        if scene.room.rt60_s[6] < 0.7
    ]
    assert len(ratios) > 10 and np.abs(np.median(ratios, axis=0) - 1).max() < 0.1


def test_drr_matches_the_full_image_source_method(bank):
    errors_db = rooms.measure_drr_errors_db(bank, 25, {})
    assert abs(errors_db.mean()) < 0.6 and (np.abs(errors_db) <= 2).mean() >= 0.9


@pytest.fixture(scope="module")
def reverberant_rirs(bank):
    """Tuples of a scene with an RT60 of 0.8 s, its RIR, and the sample at which the late reverberation starts."""
    results = []
    for scene, rir in rooms.simulate_single_source_rirs(bank, 40, UNIFORM_SHOEBOX_FOA | {"room.rt60_s": 0.8}):
        room = scene.room
        images, orders = physics.compute_image_sources(room.size, scene.sources[0].position, room.max_order + 1)
        distance_m = np.linalg.norm(images[orders > room.max_order] - scene.array_position, axis=1).min()
        results.append((scene, rir, int(distance_m / 343 * 48000)))
    return results


def test_late_reverb_leaves_the_early_reflections_unchanged(reverberant_rirs):
    for scene, rir, transition in reverberant_rirs:
        (early_rir,) = scenegen.impulse_responses(replace(scene, room=replace(scene.room, rt60_s=None)))
        np.testing.assert_allclose(rir[:, : transition - 64], early_rir[:, : transition - 64], atol=1e-6)


def test_level_is_continuous_at_the_start_of_the_late_reverb(reverberant_rirs):
    ratios = []
    for _, rir, transition in reverberant_rirs:
        early_energy, late_energy = (
            np.sum(rir[0, start : start + 480] ** 2) * 10 ** (6 * start / 48000 / 0.8)
            for start in (transition - 480, transition)
        )
        ratios.append(early_energy / late_energy)
    assert abs(np.median(10 * np.log10(ratios))) < 1


def test_late_reverb_has_diffuse_field_coherence(bank):
    assert rooms.measure_late_reverb_coherence_error(bank, 12) < 0.1


def test_diffuse_noise_has_diffuse_field_coherence(bank):
    assert rooms.measure_noise_coherence_error(bank, 0) < 0.1


def test_coherence_measurement_rejects_uncorrelated_noise():
    assert physics.measure_coherence_error([np.random.default_rng(0).normal(size=(4, 96000))], 48000) > 0.3


def test_reflection_is_filtered_by_its_surface_material(bank):
    materials = {"walls": "anechoic", "ceiling": "anechoic", "floor": "carpet_thin"}
    overrides = {"room.materials": materials, "room.rt60_s": None, "sources.min_distance_m": 3, "room.length_m": 9}
    ((scene, rir),) = rooms.simulate_single_source_rirs(bank, 1, UNIFORM_SHOEBOX_FOA | overrides)
    hz, position = np.array([250, 500, 1000, 2000, 4000]), scene.sources[0].position
    distances_m = (np.linalg.norm(position * [1, 1, sign] - scene.array_position) for sign in (1, -1))
    direct, reflected = (np.exp(-2j * np.pi * hz * distance_m / 343) / distance_m for distance_m in distances_m)
    reflection_factors = np.sqrt(1 - np.array(pra.Material("carpet_thin").energy_absorption["coeffs"][1:]))
    np.testing.assert_allclose(np.fft.rfft(rir[0], 48000)[hz], direct + reflection_factors * reflected, atol=0.004)


def test_air_absorption_matches_iso_9613():
    expected_db_per_km = [0.3, 1.1, 2.8, 5.0, 9.0, 22.9, 76.6]  # ISO 9613-2, table 2, at 20 °C and 70 % humidity
    np.testing.assert_allclose(compute_air_absorption(70)[:7] * 4343, expected_db_per_km, rtol=0.02, atol=0.05)


def test_air_absorption_attenuates_the_direct_path(bank):
    overrides = UNIFORM_SHOEBOX_FOA | rooms.ANECHOIC_ROOM | {"room.air.humidity_percent": 70}
    ((scene, rir),) = rooms.simulate_single_source_rirs(bank, 1, overrides)
    distance_m = scene.place(scene.sources[0]).distance_m
    gain_db = 20 * np.log10(abs(np.fft.rfft(rir[0], 48000)[8000]) * distance_m)
    assert gain_db == pytest.approx(-0.0766 * distance_m, abs=0.03)


@pytest.mark.parametrize(
    "plans", [["l", "t"], [[0, 0], [0, 5], [2, 5], [2, 2], [4, 2], [4, 5], [6, 5], [6, 0], [0, 0]]]
)
def test_sources_always_have_line_of_sight_to_the_array(bank, plans):
    overrides = {"room.shapes": {"share": 1, "plans": plans}, "sources.moving.share": 0.5}
    fields = ["corners", "corner_count", "source_position", "array_position", "class_id"]
    for example in scenegen.simulate(PLAIN_ROOMS, bank, overrides=overrides, fields=fields)[:25]:
        room = pra.Room.from_corners(example["corners"][: example["corner_count"]].T)
        assert room.is_inside(example["array_position"][:2])
        for position in example["source_position"][example["class_id"] >= 0].reshape(-1, 3):
            assert not any(wall.intersects(position[:2], example["array_position"][:2]) >= 0 for wall in room.walls)


@pytest.mark.parametrize(
    ("overrides", "fragments"),
    [
        ({"room.rt60_s": 0.1}, ["room.rt60_s", "0.1 s is too short"]),
        ({"room.rt60_s": [0.5, 9]}, ["room.rt60_s", "9 s is too long"]),
        ({"room.materials.floor": "carpet_thn"}, ["room.materials.floor", "carpet_thin"]),
        ({"room.shapes.plans": [[0, 0], [1, 1], [1, 0], [0, 1]]}, ["room.shapes.plans", "cross"]),
        ({"room.max_order": 20}, ["room.max_order", "room.shapes"]),
        (
            {"array": {"baffle": "open", "capsules_m": [[0.6, 0, 0]]}},
            ["array", "outside the room", "pose.wall_margin_m"],
        ),
        ({"array": {"baffle": "rigid", "capsules_m": [[0.05, 0, 0], [0.02, 0, 0]]}}, ["array", "one rigid sphere"]),
        ({"array": "em23"}, ["array", "'em32'"]),
        ({"sources.by_class.foot_step.weight": 1}, ["sources.by_class", "footsteps"]),
        ({"sources.by_class.door.height_m": 3.5, "sources.max_distance_m": 1.2}, ["sources.max_distance_m"]),
        ({"duration_s": 600}, ["targets.maps", "scenegen.windows"]),
    ],
)
def test_infeasible_recipe_is_rejected_before_any_output_is_written(bank, tmp_path, overrides, fragments):
    message = assert_command_fails(
        *build_run_arguments(bank, tmp_path / "out", 4, recipe=PLAIN_ROOMS, overrides=overrides)
    )
    assert all(fragment in message for fragment in fragments) and not (tmp_path / "out").exists()
