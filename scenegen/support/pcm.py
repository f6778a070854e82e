"""Conversion of floating-point audio to 16-bit PCM."""

import math

import numpy as np

from scenegen.support.jit import compile_kernel

FULL_SCALE = 32768
_MAX_PEAK = 0.99
_BLOCK_SIZE = 4096


@compile_kernel
def _compute_peak_bits(bits: np.ndarray) -> np.uint32:
    # Without the sign bit, floats have the same order as their bit patterns, and NaN is the largest.
    peak = np.uint32(0)
    for i in range(len(bits)):
        peak = max(peak, np.uint32(bits[i] & 0x7FFFFFFF))
    return peak


@compile_kernel
def _quantize_samples(pcm: np.ndarray, samples: np.ndarray, scale: np.float32) -> np.uint32:
    """Write the rounded `samples * scale` to `pcm`. Return the peak's bit pattern, computed in the same pass."""
    peak = np.uint32(0)
    for start in range(0, len(samples), _BLOCK_SIZE):
        block, output = samples[start : start + _BLOCK_SIZE], pcm[start:]
        peak = max(peak, _compute_peak_bits(block.view(np.uint32)))
        for i in range(len(block)):
            output[i] = np.int32(np.rint(block[i] * scale))
    return peak


def _bits_to_float(bits: np.uint32) -> float:
    return float(np.uint32(bits).view(np.float32))


def compute_peak(audio: np.ndarray) -> float:
    """Return the maximum magnitude of float32 `audio`. It is NaN or infinite if any sample is."""
    return _bits_to_float(_compute_peak_bits(audio.reshape(-1).view(np.uint32)))


def float_to_pcm(audio: np.ndarray, *, normalize: bool = False) -> tuple[np.ndarray, float]:
    """Return float32 `audio` as int16, and the gain that was applied to it.

    The audio is scaled to a peak of 0.99 if its peak is higher, or always with `normalize`.
    """
    pcm, samples = np.empty(audio.shape, np.int16), audio.reshape(-1)
    peak = _bits_to_float(_quantize_samples(pcm.reshape(-1), samples, np.float32(FULL_SCALE)))
    if not math.isfinite(peak):
        raise FloatingPointError("cannot convert audio that contains NaN or infinity to PCM")
    if peak <= (0 if normalize else _MAX_PEAK):
        return pcm, 1.0
    _quantize_samples(pcm.reshape(-1), samples, np.float32(_MAX_PEAK / peak * FULL_SCALE))
    return pcm, _MAX_PEAK / peak
