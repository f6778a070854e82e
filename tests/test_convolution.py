"""Partitioned convolution and its FFT back ends."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from scenegen.acoustics import fft
from scenegen.acoustics.convolution import ConvolutionTerm, accumulate_convolutions


@given(st.integers(0, 2**32), st.integers(1, 30000), st.integers(0, 4), st.sampled_from([1, 4, 5]))
def test_accumulated_convolutions_match_scipy(seed, length, term_count, channel_count):
    rng = np.random.default_rng(seed)
    terms, expected = [], np.zeros((channel_count, length))
    for _ in range(term_count):
        start, dry = int(rng.integers(-length, length)), rng.normal(size=rng.integers(1, length + 50)).astype("f4")
        dry[rng.integers(len(dry)) :][: rng.integers(length)] = 0
        rir = rng.normal(size=(channel_count, rng.integers(1, 30000 if seed % 2 else 3000))).astype("f4")
        terms.append(ConvolutionTerm(start, dry, rir, gain := rng.uniform(0, 0.5)))
        wet = gain * signal.fftconvolve(dry[None].astype(float), rir.astype(float), axes=1)
        wet = wet[:, max(0, -start) : length - start]
        expected[:, max(0, start) :][:, : wet.shape[1]] += wet
    accumulate_convolutions(actual := np.zeros((channel_count, length), np.float32), terms)
    np.testing.assert_allclose(actual, expected, atol=5e-4)


@pytest.mark.parametrize("use_opencv", {False, fft._USE_OPENCV})
def test_fft_round_trips_at_any_memory_alignment(monkeypatch, use_opencv):
    monkeypatch.setattr(fft, "_USE_OPENCV", use_opencv)
    samples, results = np.random.default_rng(0).normal(size=(3, 4096)).astype("f4"), []
    for offset in range(5):
        rows = np.zeros((3, 4101), "f4")[:, offset : offset + 4096]
        rows[...] = samples
        fft.apply_rfft(rows)
        np.testing.assert_allclose(rows, np.delete(np.fft.rfft(samples).view("f4"), [1, -1], axis=1), atol=1e-3)
        fft.apply_irfft(rows)
        results.append(rows)
    np.testing.assert_allclose(results[0], samples, atol=1e-5)
    assert all(np.array_equal(rows, results[0]) for rows in results)
