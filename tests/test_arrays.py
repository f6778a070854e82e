"""The microphone array types against their analytic transfer functions."""

from dataclasses import replace

import numpy as np
import physics
import pytest
import rooms
from helpers import PLAIN_ROOMS, assert_command_fails, assert_command_succeeds, build_run_arguments
from numpy.polynomial import legendre
from scipy import signal

import scenegen
from scenegen.acoustics.arrays import EM32, TETRA
from scenegen.targets.channel_swaps import YAW_ROTATIONS

OPEN_POSITIONS_M = [[0.3, 0, 0], [0, 0, 0], [-0.1, 0.2, 0.05]]
A_FORMAT_VECTORS = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]) / 3**0.5
A_FORMAT_TO_FOA = np.vstack([np.full(4, 0.5), 1.5 * A_FORMAT_VECTORS.T[[1, 2, 0]]])


def simulate_with_array(bank, array):
    return scenegen.simulate(PLAIN_ROOMS, bank, overrides={"array": array, "sources.level_db": -45}, fields="all")


def test_labels_do_not_depend_on_the_array(bank):
    for tetra, em32, foa in zip(
        *(simulate_with_array(bank, name)[:2] for name in ("tetra", "em32", "foa")), strict=True
    ):
        for name in tetra.keys() - {"audio", "noise_rms"}:
            assert np.array_equal(tetra[name], em32[name]) and np.array_equal(tetra[name], foa[name]), name


def test_tetra_rirs_are_four_channels_of_the_em32_rirs(bank):
    datasets = [simulate_with_array(bank, name) for name in ("tetra", "em32")]
    for index in range(2):
        rirs = (scenegen.impulse_responses(dataset.scene(index)) for dataset in datasets)
        for tetra_rir, em32_rir in zip(*rirs, strict=True):
            np.testing.assert_allclose(em32_rir[[5, 9, 25, 21]], tetra_rir, atol=1e-6)


def test_em32_channel_subsets_equal_a_rotated_tetra(bank):
    overrides = {
        "room.rt60_s": None,
        "noise": None,
        "recorder": None,
        "sources.level_db": -45,
        "sources.moving.share": 0.5,
    }
    em32 = scenegen.simulate(PLAIN_ROOMS, bank, overrides=overrides | {"array": "em32", "pose.azimuth_deg": 10})[1]
    for rotation in YAW_ROTATIONS:
        tetra = scenegen.simulate(PLAIN_ROOMS, bank, overrides=overrides | {"pose.azimuth_deg": 10 - rotation.yaw_deg})[
            1
        ]
        assert np.abs(em32["audio"][rotation.select_channels(EM32, TETRA)] - tetra["audio"]).max() <= 1 / 32768
        assert np.abs(rotation.transform_maps(em32["maps"]).astype(int) - tetra["maps"]).max() <= 1


def test_foa_intensity_vector_points_at_the_source(bank):
    assert max(rooms.measure_intensity_errors_deg(bank, 10)) < 1


def test_foa_gains_follow_the_ambix_convention(bank):
    for scene, rir in rooms.simulate_single_source_rirs(bank, 5, rooms.FREE_FIELD_POINT_SOURCE | {"array": "foa"}):
        geometry = scene.place(scene.sources[0])
        x, y, z = physics.angles_to_vector(*geometry.direction_deg)
        np.testing.assert_allclose(rir.sum(axis=1) * geometry.distance_m, [1, y, z, x], atol=0.005)


@pytest.mark.parametrize("mismatch_db", [0, 2])
def test_a_format_foa_is_matrixed_from_four_cardioids(bank, mismatch_db):
    overrides = rooms.FREE_FIELD_FOA | {"recorder.foa_radius_m": 0.015, "recorder.gain_mismatch_db": mismatch_db}
    dataset, hz = scenegen.simulate("realistic", bank, overrides=overrides), np.arange(100, 12000, 100)
    for scene in map(dataset.scene, range(5)):
        (rir,), geometry = scenegen.impulse_responses(scene), scene.place(scene.sources[0])
        cosines = A_FORMAT_VECTORS @ physics.angles_to_vector(*geometry.direction_deg)
        delays_s = (geometry.distance_m - 0.015 * cosines[:, None]) / physics.SPEED_OF_SOUND
        cardioids = (1 + cosines[:, None]) / 2 * np.exp(-2j * np.pi * hz * delays_s) / geometry.distance_m
        gains = scene.microphone_gains if mismatch_db else 1
        assert physics.compute_error_db(np.fft.rfft(rir, 48000)[:, hz], A_FORMAT_TO_FOA @ (gains * cardioids)) < -40
        assert not mismatch_db or 0 < np.abs(20 * np.log10(gains)).max() <= 2


def test_a_format_late_reverb_has_the_diffuse_field_spectrum_of_the_cardioids(bank):
    """In a diffuse field, X, Y and Z sum to the power of W only at wavelengths much longer than the radius."""
    overrides = rooms.SINGLE_SOURCE | rooms.STATIC_POINT_SOURCES | {"array": "foa", "room.rt60_s": 1.0}
    overrides |= {"recorder.foa_radius_m": 0.015, "recorder.gain_mismatch_db": 0}
    dataset = scenegen.simulate("realistic", bank, overrides=overrides)
    late_parts = np.array([scenegen.impulse_responses(dataset.scene(index))[0][:, 6000:20000] for index in range(8)])
    hz, powers = signal.welch(late_parts, 48000, nperseg=96)
    vectors = np.random.default_rng(0).normal(size=(3, 20000))
    cosines = A_FORMAT_VECTORS @ (vectors / np.linalg.norm(vectors, axis=0))
    for k in (2, 8, 14):
        cardioids = (1 + cosines) * np.exp(2j * np.pi * hz[k] * 0.015 * cosines / physics.SPEED_OF_SOUND)
        expected_powers = np.square(np.abs(A_FORMAT_TO_FOA @ cardioids))
        actual_ratio = powers[:, 1:, k].sum() / powers[:, 0, k].sum()
        assert actual_ratio == pytest.approx(expected_powers[1:].sum() / expected_powers[0].sum(), rel=0.15)


def test_em32_model_fits_a_measured_direct_sound(samples):
    path = samples / "real_array/marco/+90deg_065_Eigenmike_Raw_32ch.wav"
    doa_deg, explained_fraction = rooms.fit_measured_direct_sound(path, 500, 4000)
    assert physics.compute_angle_deg(physics.angles_to_vector(*doa_deg), physics.angles_to_vector(78, -14)) < 4
    assert explained_fraction > 0.9


def test_largest_rigid_sphere_matches_the_scattering_series(bank):
    array = {"baffle": "rigid", "radius_m": 0.1, "capsules_deg": [[0, 0], [120, 40], [-100, -70]]}
    hz, axes = np.arange(200, 16000, 200), physics.angles_to_vector(*np.transpose(array["capsules_deg"]))
    modes = physics.compute_sphere_modes(hz, radius_m=0.1, max_order=49)
    for scene, rir in rooms.simulate_single_source_rirs(bank, 4, rooms.FREE_FIELD_POINT_SOURCE | {"array": array}):
        geometry = scene.place(scene.sources[0])
        expected = legendre.legvander(axes @ physics.angles_to_vector(*geometry.direction_deg), 49) @ modes
        inverse_propagation = geometry.distance_m * np.exp(2j * np.pi * hz * geometry.distance_m / 343)
        actual = np.fft.rfft(rir, 48000)[:, hz] * inverse_propagation
        assert np.linalg.norm(actual - expected) < 0.03 * np.linalg.norm(expected)


def write_open_array(directory):
    (path := directory / "bar.yaml").write_text(f"Baffle: Open\ncapsules_m: {OPEN_POSITIONS_M}\n")
    return path


def test_open_array_receives_spherical_waves(bank, tmp_path):
    overrides = rooms.FREE_FIELD_POINT_SOURCE | {"array": str(write_open_array(tmp_path))}
    hz = np.arange(100, 19000, 100)
    for scene, rir in rooms.simulate_single_source_rirs(bank, 3, overrides):
        positions = scene.array_position + OPEN_POSITIONS_M @ scene.array_rotation.T
        distances_m = np.linalg.norm(positions - scene.sources[0].position, axis=1, keepdims=True)
        expected = np.exp(-2j * np.pi * hz * distances_m / 343)
        np.testing.assert_allclose(np.fft.rfft(rir, 48000)[:, hz] * distances_m, expected, atol=0.01)


@pytest.fixture(scope="module")
def open_array_store(bank, tmp_path_factory):
    """A store whose array file has been deleted."""
    directory = tmp_path_factory.mktemp("open_array")
    overrides = rooms.FREE_FIELD_POINT_SOURCE | {"array": str(array_path := write_open_array(directory))}
    assert_command_succeeds(*build_run_arguments(bank, directory / "store", 1, recipe=PLAIN_ROOMS, overrides=overrides))
    array_path.unlink()
    return directory / "store"


def test_store_is_readable_without_its_array_file(open_array_store):
    assert scenegen.open_store(open_array_store)[0]["audio"].shape == (3, 96000)


def test_challenge_export_rejects_a_custom_array(open_array_store, tmp_path):
    assert "--format wav takes any" in assert_command_fails("export", open_array_store, tmp_path / "export")


def test_diffuse_noise_at_an_open_array_has_sinc_coherence(bank):
    array = {"baffle": "open", "capsules_m": [[0.05, 0, 0], [-0.05, 0, 0]]}
    overrides = {"array": array, "sources.count": 0, "interferers": None}
    audio = scenegen.simulate(PLAIN_ROOMS, bank, overrides=overrides)[0]["audio"]
    hz, cross_spectrum = signal.csd(*audio, 48000)
    coherence = cross_spectrum / np.sqrt(np.prod(signal.welch(audio, 48000)[1], axis=0))
    assert np.sqrt(np.mean(np.abs(coherence - np.sinc(2 * hz * 0.1 / 343))[1:32] ** 2)) < 0.1


def test_array_has_the_requested_tilt(bank):
    scene = scenegen.simulate(PLAIN_ROOMS, bank, overrides=rooms.SINGLE_SOURCE | {"pose.tilt_deg": 20}).scene(0)
    assert physics.compute_angle_deg(scene.array_rotation[:, 2], np.array([0, 0, 1])) == pytest.approx(20)


def test_gain_mismatch_stays_within_the_requested_range(bank):
    ((scene, rir),) = rooms.simulate_single_source_rirs(bank, 1, {"recorder.gain_mismatch_db": 3})
    (matched_rir,) = scenegen.impulse_responses(replace(scene, microphone_gains=None))
    gains_db = 20 * np.log10(rir.std(axis=1) / matched_rir.std(axis=1))
    assert np.abs(gains_db).max() <= 3 and np.ptp(gains_db) > 0.5
