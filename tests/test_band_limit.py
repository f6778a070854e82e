"""The recorder's band limit, and the rendering at half the sample rate that it allows."""

import numpy as np
import physics
import pytest
import rooms
from helpers import PLAIN_ROOMS, make_noise, write_audio
from scipy import signal

import scenegen
from scenegen.rendering import audio as audio_rendering


@pytest.mark.parametrize("field", ["white", "diffuse"])
def test_noisy_mixture_has_no_energy_above_the_band_limit(bank, field):
    overrides = {"clips.classes": "water_tap", "noise": {"field": field, "snr_db": 5}, "sources.level_db": -28}
    audio = scenegen.simulate(PLAIN_ROOMS, bank, overrides=overrides)[0]["audio"]
    hz, density = signal.welch(audio, 48000, nperseg=1024)
    assert density[:, hz > 12100].max() < 1e-4 * density[:, (hz > 9000) & (hz < 10500)].mean()


@pytest.mark.parametrize("sample_count", [24000, 24001])
@pytest.mark.parametrize("array", ["tetra", "foa"])
def test_half_rate_rendering_matches_full_rate_rendering(bank, monkeypatch, array, sample_count):
    overrides = {"array": array, "duration_s": sample_count / 48000, "sources.count": 1, "interferers": None}
    overrides |= {"clips.classes": "male_speech", "sources.moving": None}
    dataset = scenegen.simulate("realistic", bank, overrides=overrides, fields="audio")
    half_rate_examples = dataset[:4]
    monkeypatch.setattr(audio_rendering, "reduce_sample_rate", lambda scene: scene)
    for actual, expected in zip(half_rate_examples, dataset[:4], strict=True):
        # An RIR's energy is measured over the rendered bandwidth, so the levels differ slightly.
        gain = actual["audio"].std() / expected["audio"].std()
        assert 0.7 < gain < 1.2 and physics.compute_error_db(actual["audio"], gain * expected["audio"]) < -30


@pytest.fixture(scope="module")
def half_rate_gains(bank, tmp_path_factory):
    """Frequencies in Hz, and the gains in dB from a dry signal to its W channel with a band limit of 12 kHz."""
    path = write_audio(tmp_path_factory.mktemp("band_limit") / "noise.wav", dry := make_noise("flat", 2))
    overrides = rooms.FREE_FIELD_FOA | {"recorder.band_limit_hz": 12000, "sources.timing": None, "sources.count": 0}
    overrides |= {"sources.placed": [{"audio": str(path), "class": "knock", "level_db": -15}]}
    audio = scenegen.simulate("realistic", bank, overrides=overrides)[0]["audio"][0]
    hz, powers = signal.welch(audio, 48000, nperseg=480)
    return hz, 10 * np.log10(powers / signal.welch(dry, 48000, nperseg=480)[1])


def test_half_rate_passband_is_flat_to_11_khz(half_rate_gains):
    hz, gains_db = half_rate_gains
    assert np.ptp(gains_db[(hz > 200) & (hz < 10950)]) < 1.5


def test_half_rate_stopband_is_attenuated_by_65_db(half_rate_gains):
    hz, gains_db = half_rate_gains
    assert gains_db[hz > 12200].max() < gains_db[10] - 65
