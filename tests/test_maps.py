"""Gaussian maps and the point labels that they are drawn from."""

import numpy as np
import physics
import pytest
import soundfile
import torch
import zarr
from helpers import ANECHOIC, assert_command_succeeds, build_run_arguments
from hypothesis import example, given
from hypothesis import strategies as st

import scenegen
from scenegen.recipe.models import Targets
from scenegen.targets.maps import draw_map

GAUSSIAN_MAPS = {"targets.flat_deg": 0, "targets.sigma_deg": 4}


def draw_point_map(azimuth, elevation, sigma_deg=4.0, flat_deg=0.0):
    out, targets = np.zeros((180, 360), np.uint8), Targets(sigma_deg=sigma_deg, flat_deg=flat_deg)
    draw_map(out, np.array([azimuth, elevation]), np.zeros((1, 2), "f4"), targets)
    return out


def compute_reference_map(vectors, sigma_deg=4.0, flat_deg=0.0):
    min_angles_deg = np.degrees(np.arccos(np.clip((physics.PIXEL_VECTORS @ vectors.T).max(axis=-1), -1, 1)))
    return np.exp(-(np.maximum(min_angles_deg - flat_deg, 0) ** 2) / (2 * sigma_deg**2))


@given(st.floats(-180, 180), st.floats(-90, 90), st.floats(0.5, 90), st.sampled_from([0.0, 3.0, 60.0]))
@example(180.0, 0.0, 4.0, 0.0)
@example(-179.9, 80.0, 4.0, 0.0)
@example(12.0, 90.0, 4.0, 0.0)
@example(0.0, -90.0, 1.0, 3.0)
def test_point_map_matches_the_gaussian_formula(azimuth, elevation, sigma_deg, flat_deg):
    expected = compute_reference_map(physics.angles_to_vector([azimuth], [elevation]), sigma_deg, flat_deg)
    assert np.abs(draw_point_map(azimuth, elevation, sigma_deg, flat_deg) - 255 * expected).max() <= 0.501


def test_azimuth_90_maps_to_column_89_or_90():
    row, column = np.unravel_index(draw_point_map(90.0, 0.0).argmax(), (180, 360))
    assert column in (89, 90) and row in (89, 90)


@pytest.fixture(scope="module")
def extended_source_scenes(bank):
    """Pairs of a scene and its labels."""
    fields = ["maps", "direction", "distance", "points", "point_count"]
    dataset = scenegen.simulate("sourcebank", bank, overrides=GAUSSIAN_MAPS | {"sources.count": [1, 6]}, fields=fields)
    return [(dataset.scene(index), dataset[index]) for index in range(12)]


def compute_point_offsets(scene, source):
    return (scene.place(source).point_positions - scene.array_position) @ scene.array_rotation


def test_maps_cover_the_emitting_points(extended_source_scenes):
    for scene, labels in extended_source_scenes:
        for slot, source in enumerate(scene.sources):
            expected = compute_reference_map(compute_point_offsets(scene, source) / scene.place(source).distance_m)
            assert np.abs(labels["maps"][slot, 0] / 255 - expected).max() < 1 / 255


def test_unused_slots_have_empty_maps(extended_source_scenes):
    for scene, labels in extended_source_scenes:
        assert not labels["maps"][len(scene.sources) :].any()


def test_point_labels_decode_to_the_emitting_points(extended_source_scenes):
    """The decoding formula is that of docs/formats.md."""
    for scene, labels in extended_source_scenes:
        for slot, source in enumerate(scene.sources):
            azimuth, elevation = labels["direction"][slot, 0]
            front, left, up = physics.angles_to_vector([azimuth, azimuth + 90, azimuth], [elevation, 0, elevation + 90])
            a, b = np.radians(labels["points"][slot, : labels["point_count"][slot]]).T[..., None]
            arc = np.hypot(a, b)
            actual = np.cos(arc) * front + np.sinc(arc / np.pi) * (a * left + b * up)
            expected = compute_point_offsets(scene, source) / labels["distance"][slot, 0]
            np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_stored_map_peak_matches_the_estimated_doa(bank, tmp_path):
    overrides = ANECHOIC | GAUSSIAN_MAPS | {"sources.count": 1, "sources.extended": None}
    assert_command_succeeds(*build_run_arguments(bank, tmp_path, 16, overrides=overrides))
    store = zarr.open_group(tmp_path, mode="r")
    for audio, maps in zip(store["audio"][:], store["maps"][:], strict=True):
        peak = physics.PIXEL_VECTORS.reshape(-1, 3)[maps[0, 0].argmax()]
        assert physics.compute_angle_deg(physics.estimate_doa(audio, 48000), peak) < 3


def test_reference_doa_estimator_localizes_a_real_recording(samples):
    audio, sample_rate = soundfile.read(samples / "real_array/tau2019/mic_dev/split1_ir0_ov1_1.wav")
    doa = physics.estimate_doa(audio.T, sample_rate)
    assert physics.compute_angle_deg(doa, physics.angles_to_vector(-10, -10)) < 10


def test_reference_doa_estimator_localizes_a_measured_direct_sound(samples):
    rir, sample_rate = soundfile.read(samples / "real_array/marco/+90deg_065_Eigenmike_Raw_32ch.wav")
    doa = physics.estimate_doa(rir[1400:1700, [5, 9, 25, 21]].T, sample_rate, window=256)
    assert physics.compute_angle_deg(doa, physics.angles_to_vector(77, -14)) < 5  # the nominal azimuth is 90°


@pytest.mark.parametrize("pose_count", [1, 5])
@pytest.mark.parametrize("batch_shape", [(), (2,)])
def test_frame_maps_is_the_maximum_over_active_sources(pose_count, batch_shape):
    rng = np.random.default_rng(0)
    maps = rng.integers(0, 256, (*batch_shape, 3, pose_count, 180, 360), dtype=np.uint8)
    maps[..., 20:90, :] = 0
    activity = rng.random((*batch_shape, 3, 5)) < 0.5
    expected = (np.where(activity[..., None, None], maps, 0).max(axis=-4) / 255).astype(np.float32)
    np.testing.assert_array_equal(scenegen.frame_maps({"maps": maps, "activity": activity}), expected, strict=True)
    tensors = {"maps": torch.from_numpy(maps), "activity": torch.from_numpy(activity)}
    torch.testing.assert_close(scenegen.frame_maps(tensors), torch.from_numpy(expected))
