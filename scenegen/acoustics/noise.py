"""White sensor noise, and the signal power that its SNR refers to."""

from functools import cache

import numpy as np

from scenegen.support.jit import compile_kernel

_SEGMENT_LENGTH = 256  # samples per random draw
_TABLE_LENGTH = 2**16
_SUM_BLOCK_SIZE = 4096  # float32 sums are twice as fast, and accurate enough for this many samples


@cache
def _make_noise_table() -> np.ndarray:
    """Return one period of noise with a flat spectrum and a power of 1, extended periodically by one segment."""
    spectrum = np.exp(2j * np.pi * (np.random.PCG64(2).random_raw(_TABLE_LENGTH // 2 + 1) / 2**64))
    spectrum[[0, -1]] = 1
    return np.resize(np.fft.irfft(spectrum, norm="ortho"), _TABLE_LENGTH + _SEGMENT_LENGTH).astype(np.float32)


@compile_kernel
def _add_noise_segments(samples: np.ndarray, table: np.ndarray, offsets: np.ndarray, rms: float) -> None:
    scale = np.float32(rms / 2)
    for segment, (offset_a, offset_b, offset_c, offset_d) in enumerate(offsets):
        target = samples[segment * _SEGMENT_LENGTH : (segment + 1) * _SEGMENT_LENGTH]
        a, b, c, d = table[offset_a:], table[offset_b:], table[offset_c:], table[offset_d:]
        for i in range(len(target)):
            target[i] += scale * (a[i] - b[i] + c[i] - d[i])


def add_white_noise(audio: np.ndarray, *, rms: float, seed: int) -> None:
    """Add white Gaussian noise to `audio` in place, independently in each channel.

    Each segment is the sum of four segments from random offsets in one noise table. That is many times faster than
    drawing each sample, and no segment repeats. Unlike NumPy's distributions, PCG64's raw output never changes.
    """
    offsets = np.random.PCG64(seed).random_raw(-(-audio.size // _SEGMENT_LENGTH)).view(np.uint16).reshape(-1, 4)
    _add_noise_segments(audio.reshape(-1), _make_noise_table(), offsets, rms)


@compile_kernel
def compute_mean_power(audio: np.ndarray, spans: np.ndarray) -> float:
    """Return the mean square of `audio` [C, L] within the sample ranges `spans` [n, 2], which must not overlap."""
    energy, sample_count = 0.0, 0
    for span in spans:
        for channel in range(len(audio)):
            samples = audio[channel, span[0] : span[1]]
            for start in range(0, len(samples), _SUM_BLOCK_SIZE):
                block, block_energy = samples[start : start + _SUM_BLOCK_SIZE], np.float32(0)
                for i in range(len(block)):
                    block_energy += block[i] * block[i]
                energy += float(block_energy)
            sample_count += len(samples)
    return energy / sample_count
