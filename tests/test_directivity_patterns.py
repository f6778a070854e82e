"""Directivity patterns of sources and of ideal microphones in simulated rooms."""

from dataclasses import replace

import numpy as np
import physics
import pyroomacoustics as pra
import pytest
from fixed_room import ARRAY_POSITION_M, FFT_SIZE, FREQUENCIES_HZ, SINGLE_MICROPHONE, render_rirs, simulate_room
from helpers import PLAIN_ROOMS
from pyroomacoustics.directivities import Cardioid, DirectionVector
from scipy import special

import scenegen

SOURCE_POSITION_M = np.array([4.1, 3.2, 1.1])
SOURCES = [{"position_m": SOURCE_POSITION_M.tolist()}]


@pytest.mark.parametrize("array", ["hoa3", "hoa2", "stereo"])
def test_ideal_arrays_have_spherical_harmonic_gains(bank, array):
    doas_deg = [(77, 13), (-31, -40), (160, 5)]
    azimuths, elevations = np.radians(doas_deg).T
    harmonics = [
        np.sqrt((2 - (m == 0)) * special.factorial(n - abs(m)) / special.factorial(n + abs(m)))
        * (-1) ** m
        * special.lpmv(abs(m), n, np.sin(elevations))
        * (np.cos(m * azimuths) if m >= 0 else np.sin(-m * azimuths))
        for n in range(4)
        for m in range(-n, n + 1)
    ]
    expected = {"hoa3": harmonics, "hoa2": harmonics[:9], "stereo": [1 + harmonics[1], 1 - harmonics[1]]}[array]
    np.testing.assert_allclose(render_rirs(bank, array, doas_deg).sum(axis=-1).T, expected, atol=0.01)


def test_ideal_arrays_are_consistent_with_foa_in_a_room(bank):
    foa, hoa, stereo = (
        scenegen.simulate(PLAIN_ROOMS, bank, overrides={"array": array, "noise": None})[0]["audio"]
        for array in ("foa", "hoa3", "stereo")
    )
    np.testing.assert_allclose(hoa[:4], foa, atol=3e-4)
    np.testing.assert_allclose(stereo, [foa[0] + foa[1], foa[0] - foa[1]], atol=3e-4)


def make_cardioid(vector):
    return Cardioid(DirectionVector(np.arctan2(vector[1], vector[0]), np.arccos(vector[2]), degrees=False))


def compute_error_db(rir, reference_room):
    """Return the relative error of `rir` against the RIR of a pyroomacoustics room, from 200 Hz to 12 kHz."""
    reference_room.compute_rir()
    band = (FREQUENCIES_HZ > 200) & (FREQUENCIES_HZ < 12000)
    delay_compensation = np.exp(2j * np.pi * FREQUENCIES_HZ * (pra.constants.get("frac_delay_length") // 2) / 48000)
    expected = (np.fft.rfft(reference_room.rir[0][0], FFT_SIZE) * delay_compensation)[band]
    return 20 * np.log10(np.linalg.norm(np.fft.rfft(rir, FFT_SIZE)[band] - expected) / np.linalg.norm(expected))


@pytest.mark.parametrize("facing_deg", [0, 70, 180])
def test_cardioid_rirs_match_pyroomacoustics(bank, facing_deg):
    array = SINGLE_MICROPHONE | {"pattern": "cardioid", "aims_deg": [[100, 20]]}
    overrides = {"room.max_order": 3, "sources.directivity": {"pattern": "cardioid", "facing_deg": facing_deg}}
    rir = simulate_room(bank, array, SOURCES, overrides=overrides)[0]["responses"][0, 0]
    front = (ARRAY_POSITION_M - SOURCE_POSITION_M) / np.linalg.norm(ARRAY_POSITION_M - SOURCE_POSITION_M)
    left = np.cross([0, 0, 1], front) / np.hypot(*front[:2])
    source_axis = np.cos(np.radians(facing_deg)) * front + np.sin(np.radians(facing_deg)) * left
    room = pra.ShoeBox([6, 5, 3], fs=48000, materials=pra.Material(0.3), max_order=3)
    room.add_source(SOURCE_POSITION_M, directivity=make_cardioid(source_axis))
    room.add_microphone(ARRAY_POSITION_M, directivity=make_cardioid(physics.angles_to_vector(100, 20)))
    assert compute_error_db(rir, room) < -35


def test_a_rectangular_floor_plan_matches_the_shoebox_for_a_directional_source(bank):
    directivity = {"pattern": "voice", "facing_deg": 60}
    overrides = {"room.max_order": 3, "sources.directivity": directivity, "sources.extended": {}}
    scene = simulate_room(bank, "tetra", SOURCES, overrides=overrides).scene(0)
    (expected,) = scenegen.impulse_responses(scene)
    (actual,) = scenegen.impulse_responses(replace(scene, room=replace(scene.room, plan=scene.room.corners)))
    assert np.linalg.norm(expected - actual) < 0.02 * np.linalg.norm(expected)


def render_reverberant_rir(bank, pattern, facing_deg):
    directivity = {"pattern": pattern, "facing_deg": facing_deg}
    overrides = {"room.rt60_s": 0.5, "room.max_order": 2, "sources.directivity": directivity}
    return render_rirs(bank, SINGLE_MICROPHONE, [(0, 0)], overrides)[0, 0]


def test_a_voice_that_faces_away_loses_high_frequencies(bank):
    front, back = (
        np.abs(np.fft.rfft(render_reverberant_rir(bank, "voice", facing_deg)[:260], 48000)) for facing_deg in (0, 180)
    )
    assert back[4000] / front[4000] < 0.3 * back[500] / front[500] < 0.2


def test_late_reverb_has_the_radiated_power_of_the_pattern(bank):
    omni = render_reverberant_rir(bank, "omni", None)[4800:]
    cardioid = render_reverberant_rir(bank, "cardioid", 40)[4800:]
    assert np.sum(cardioid**2) / np.sum(omni**2) == pytest.approx(1 / 3, rel=0.01)


def test_a_moving_source_keeps_its_pattern(bank):
    def measure_rms(facing_deg):
        directivity = {"pattern": "cardioid", "facing_deg": facing_deg}
        overrides = {"sources.level_at": "1m", "sources.directivity": directivity}
        sources = [{"path_m": [[4, 1, 1], [4, 3, 1]]}]
        return simulate_room(bank, SINGLE_MICROPHONE, sources, "audio", overrides)[0]["audio"].std()

    assert measure_rms(90) / measure_rms(0) == pytest.approx(0.5, abs=0.02)


def test_a_real_loudspeaker_file_loads_as_a_source_pattern(bank, samples):
    overrides = {"sources.directivity": {"pattern": f"{samples}/sofa/ITA_Dodecahedron.sofa"}}
    assert simulate_room(bank, "foa", [{}], overrides=overrides)[0]["responses"].any()
