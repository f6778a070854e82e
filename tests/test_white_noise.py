"""The statistics of the white noise generator."""

import numpy as np
import pytest
from scipy import signal, stats

from scenegen.acoustics.noise import add_white_noise


@pytest.fixture(scope="module")
def short_noise():
    """Four channels for each of two seeds, with an RMS of 0.1."""
    noise = np.zeros((2, 4, 96001), np.float32)
    for seed, audio in enumerate(noise):
        add_white_noise(audio, rms=0.1, seed=seed)
    return noise.reshape(8, -1)


@pytest.fixture(scope="module")
def long_noise():
    """Four channels that are much longer than the noise table, with an RMS of 2."""
    add_white_noise(noise := np.zeros((4, 480000), np.float32), rms=2, seed=1)
    return noise


def test_noise_has_the_requested_rms(long_noise):
    assert long_noise.std() == pytest.approx(2, rel=0.01)


def test_noise_is_gaussian(short_noise, long_noise):
    assert stats.kstest(short_noise.ravel() / 0.1, "norm").pvalue > 0.01
    assert stats.kstest(long_noise.ravel() / 2, "norm").statistic < 0.003


def test_noise_spectrum_is_flat(long_noise):
    assert np.ptp(10 * np.log10(signal.welch(long_noise.ravel(), nperseg=512, detrend=False)[1][1:-1])) < 0.6


def test_all_channels_of_different_seeds_are_uncorrelated(short_noise):
    spectrum = np.fft.rfft(short_noise, 2**18)
    correlations = np.fft.irfft(spectrum[:, None] * spectrum.conj()) / np.sum(short_noise[0] ** 2)
    correlations[range(8), range(8), 0] -= 1
    assert np.abs(correlations).max() < 0.025  # at every lag


@pytest.mark.parametrize("channel", [0, 1])
def test_long_noise_does_not_repeat(long_noise, channel):
    correlations = np.abs(signal.correlate(long_noise[0], long_noise[channel])) / (4 * 480000)
    six_sigmas = 6 / 480000**0.5
    assert np.delete(correlations, 479999 if channel == 0 else []).max() < six_sigmas
