"""Recorded background noise (`noise.recordings`)."""

import numpy as np
import pytest
from helpers import write_audio
from scipy import signal

import scenegen
from scenegen import ScenegenError


@pytest.fixture(scope="module")
def overrides(tmp_path_factory):
    """Scenes of 8 s with a 2 s FOA recording: a plane wave of 150 to 400 Hz, and a louder 25 Hz tone in W."""
    times_s, rng = np.arange(2 * 16000) / 16000, np.random.default_rng(0)
    hum = signal.sosfilt(signal.butter(8, (150, 400), "band", fs=16000, output="sos"), rng.normal(size=len(times_s)))
    recording = np.outer(hum / 20, [1, 0, 0.5, 0.8]) + np.outer(np.sin(2 * np.pi * 25 * times_s) / 2, [1, 0, 0, 0])
    path = write_audio(tmp_path_factory.mktemp("noise") / "hum.wav", recording, 16000, subtype="FLOAT")
    noise = {"recordings": str(path), "snr_db": 10, "split": "none"}
    return {"array": "foa", "duration_s": 8, "noise": noise, "stems": True}


@pytest.fixture(scope="module")
def examples(bank, overrides):
    return scenegen.simulate({}, bank, overrides=overrides, fields=["noise", "stems", "activity"])[:4]


def test_recorded_noise_has_the_requested_snr(examples):
    for example in examples:
        active_mixture = example["stems"].sum(axis=0)[:, np.repeat(example["activity"].any(axis=0), 4800)]
        snr_db = 10 * np.log10(np.mean(active_mixture**2) / np.mean(example["noise"] ** 2))
        assert snr_db == pytest.approx(10, abs=1.5)


def test_low_frequency_noise_is_removed(examples):
    for example in examples:
        frequencies_hz, powers = signal.welch(example["noise"][0], 48000, nperseg=8192)
        assert powers[frequencies_hz < 50].sum() < 0.01 * powers.sum()


def test_crossfades_add_no_clicks(examples):
    for example in examples:
        frequencies_hz, powers = signal.welch(example["noise"][0], 48000, nperseg=8192)
        assert powers[frequencies_hz > 1500].sum() < 1e-7 * powers.sum()


def test_ambisonic_noise_gets_a_random_yaw(examples):
    azimuths = []
    for noise in (example["noise"] for example in examples):
        _, y, z, x = noise @ noise[0] / (noise[0] @ noise[0])
        np.testing.assert_allclose([np.hypot(x, y), z], [0.8, 0.5], atol=0.02)
        azimuths.append(np.arctan2(y, x))
    assert np.ptp(azimuths) > 1


def test_a_wrong_channel_count_is_rejected(bank, overrides):
    with pytest.raises(ScenegenError, match=r"hum\.wav has 4 channels; expected 2 for the recipe's array"):
        scenegen.simulate({}, bank, overrides=overrides | {"array": "stereo"})


@pytest.fixture(scope="module", params=["foa", "tetra"])
def padded_noise_overrides(request, bank, tmp_path_factory):
    """Scenes without sources, whose recording is diffuse noise between long intervals of digital silence."""
    overrides = {"array": request.param, "sources.count": 0}
    noise = scenegen.simulate({}, bank, overrides=overrides | {"noise.field": "diffuse"})[0]["audio"]
    path = write_audio(tmp_path_factory.mktemp("noise") / "padded.wav", np.pad(noise, ((0, 0), (96000, 480000))).T)
    return overrides | {"noise.recordings": str(path), "noise.split": "none"}


def test_silent_gaps_do_not_change_the_noise_level(bank, padded_noise_overrides):
    for example in scenegen.simulate({}, bank, overrides=padded_noise_overrides, fields="all")[:5]:
        assert example["audio"].std() == pytest.approx(example["noise_rms"], rel=0.02)


def test_a_recording_in_the_other_four_channel_format_is_rejected(bank, padded_noise_overrides):
    array = padded_noise_overrides["array"]
    wrong_array = {"foa": "tetra", "tetra": "foa"}[array]
    with pytest.raises(ScenegenError, match=f"--set array={array}"):
        scenegen.simulate({}, bank, overrides=padded_noise_overrides | {"array": wrong_array})
