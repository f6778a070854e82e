"""The audio and the labels of moving sources."""

from dataclasses import replace

import numpy as np
import physics
import pytest
import rooms
from helpers import PLAIN_ROOMS, make_tone, write_audio
from numpy.polynomial import legendre

import scenegen
from scenegen.bank.build import build_bank
from scenegen.bank.directory_import import list_directory_recordings
from scenegen.rendering.audio import render_audio

MOVING_IN_FREE_FIELD = rooms.FREE_FIELD_POINT_SOURCE | rooms.MOVING_SOURCES


def test_estimated_doa_tracks_a_moving_source(bank):
    errors_deg = rooms.measure_tracking_errors_deg(bank, 3, frame_step=4)
    assert len(errors_deg) > 10 and max(errors_deg) < 5


@pytest.fixture(scope="module")
def moving_tone_examples(tmp_path_factory):
    """A 6 kHz tone that moves at 1 m/s, with 1000 label frames per second."""
    directory = tmp_path_factory.mktemp("tone")
    write_audio(directory / "sounds/train/bell/a.wav", make_tone(3, hz=6000))
    build_bank(list_directory_recordings(directory / "sounds"), directory / "bank")
    overrides = MOVING_IN_FREE_FIELD | {"clips.classes": "bell", "sources.level_db": -22}
    overrides |= {"targets": {"frame_rate": 1000, "maps": False}}
    return scenegen.simulate(PLAIN_ROOMS, directory / "bank", overrides=overrides, fields="all")[:3]


def test_source_moves_at_the_requested_speed(moving_tone_examples):
    for example in moving_tone_examples:
        speeds_m_s = np.linalg.norm(np.diff(example["source_position"][0, 100:], axis=0), axis=1) * 1000
        assert speeds_m_s == pytest.approx(1, rel=0.01)


def test_moving_tone_matches_the_analytic_doppler_signal(moving_tone_examples):
    times_s, modes = np.arange(4800, 91200) / 48000, physics.compute_sphere_modes(np.array([6000.0]))
    for example in moving_tone_examples:
        offsets = (example["source_position"][0] - example["array_position"]) @ example["array_rotation"]
        offsets = np.transpose([np.interp(times_s, (np.arange(2000) + 0.5) / 1000, axis) for axis in offsets.T])
        distances = np.linalg.norm(offsets, axis=1)
        sphere = legendre.legvander(physics.MICROPHONE_VECTORS @ offsets.T / distances, 30) @ modes
        wave = sphere[..., 0] * np.exp(2j * np.pi * 6000 * (times_s - distances / 343)) / distances
        basis, audio = np.stack([wave.real.ravel(), wave.imag.ravel()], axis=1), example["audio"][:, 4800:91200].ravel()
        # One gain and phase leave a residual below −40 dB, which excludes comb filtering and clicks.
        assert np.linalg.lstsq(basis, audio)[1][0] < 1e-4 * np.sum(audio**2)


def test_very_slow_source_sounds_like_a_static_one_in_a_reverberant_room(bank):
    overrides = rooms.SINGLE_SOURCE | {"sources.by_class": None, "duration_s": 0.5, "clips.classes": "music"}
    slow, static = (
        scenegen.simulate(PLAIN_ROOMS, bank, overrides=overrides | {"sources.moving": moving})
        for moving in ({"share": 1, "speed_m_s": 0.01}, None)
    )
    for index in range(4):
        scene = slow.scene(index)
        (source,), (static_source,) = scene.sources, static.scene(index).sources
        assert source.trajectory and not static_source.trajectory
        assert np.array_equal(source.position, static_source.position)
        actual, expected = (
            physics.filter_octave_band(render_audio(replace(scene, sources=(event,)), slow.bank).pcm, 48000, 250)
            for event in (source, replace(source, trajectory=None))
        )
        assert np.linalg.norm(actual - expected) < 0.1 * np.linalg.norm(expected)


def test_map_peak_tracks_the_doa_in_each_frame(bank):
    example = scenegen.simulate(PLAIN_ROOMS, bank, overrides=MOVING_IN_FREE_FIELD)[0]
    peaks = physics.PIXEL_VECTORS.reshape(-1, 3)[example["maps"][0].reshape(20, -1).argmax(axis=1)]
    assert physics.compute_angle_deg(peaks, physics.angles_to_vector(*example["direction"][0].T)).max() < 1
    assert physics.compute_angle_deg(peaks[0], peaks[-1]) > 5
