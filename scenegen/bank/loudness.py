"""Removal of low-frequency noise, and loudness envelopes with silence detection."""

from functools import cache

import numpy as np

from scenegen.bank.format import HOP, STEPS_PER_DB
from scenegen.support.jit import compile_kernel

# At the lowest frequencies, room reflections add coherently and give a gain of 20 dB or more. Inaudible low-frequency
# noise in a clip would therefore dominate its level in a scene.
HIGHPASS_CUTOFF_HZ = 30
_NEGLIGIBLE_POWER_FRACTION = 1e-4  # Low-frequency noise below this fraction of the signal power is not removed.
# The noise is estimated at about this sample rate in Hz, which is far cheaper than filtering at the full rate.
_DECIMATED_RATE = 400
_FILTER_HALF_LENGTH = 40  # Taps on each side of the center. The transition band spans 60 dB between 20 Hz and 40 Hz.

# A hop is silent if it is more than _RANGE_DB below the clip's loudest hop, or less than _ABOVE_BACKGROUND_DB above the
# background level. A hop within _BACKGROUND_DEPTH_DB of the loudest is always active, so stationary sounds are active.
_RANGE_DB = 45
_ABOVE_BACKGROUND_DB = 6
_BACKGROUND_DEPTH_DB = 25


@compile_kernel
def _decimate_signal(signal: np.ndarray, decimation_factor: int) -> tuple[np.ndarray, float, float]:
    """Return triangular-window averages at every `decimation_factor`-th sample, and the mean and the variance."""
    block_count = -(-len(signal) // decimation_factor)
    sums, weights = np.zeros(block_count + 1), np.zeros(block_count + 1)
    ramp = ((np.arange(decimation_factor) + 0.5) / decimation_factor).astype(np.float32)
    # The sums are relative to the first sample, so that a DC offset does not reduce their precision.
    offset, squares = signal[0], 0.0
    for block_index in range(block_count):
        block_samples = signal[block_index * decimation_factor : (block_index + 1) * decimation_factor]
        total = ramp_total = power = np.float32(0)
        for i in range(len(block_samples)):
            value = block_samples[i] - offset
            total += value
            ramp_total += value * ramp[i]
            power += value * value
        next_weight = len(block_samples) ** 2 / (2 * decimation_factor)
        sums[block_index] += total - ramp_total
        sums[block_index + 1] += ramp_total
        weights[block_index] += len(block_samples) - next_weight
        weights[block_index + 1] += next_weight
        squares += float(power)
    mean = sums.sum() / len(signal)
    return offset + sums / weights, offset + mean, squares / len(signal) - mean**2


@compile_kernel
def _apply_fir_filter(decimated: np.ndarray, taps: np.ndarray) -> np.ndarray:
    """Filter `decimated` with the symmetric `taps`, using odd extension at both ends to preserve a linear drift."""
    half_length, last_index = len(taps) // 2, len(decimated) - 1
    padded = np.empty(len(decimated) + 2 * half_length)
    padded[half_length : half_length + len(decimated)] = decimated
    for i in range(1, half_length + 1):
        padded[half_length - i] = 2 * decimated[0] - padded[half_length + i]
        padded[half_length + last_index + i] = 2 * decimated[last_index] - padded[half_length + last_index - i]
    output = np.zeros(len(decimated))
    for tap_index in range(len(taps)):
        shifted = padded[tap_index:]
        for i in range(len(output)):
            output[i] += taps[tap_index] * shifted[i]
    return output


@compile_kernel
def _subtract_interpolated(signal: np.ndarray, decimated: np.ndarray, decimation_factor: int) -> None:
    """Upsample `decimated` by linear interpolation, and subtract it from `signal` in place."""
    ramp = ((np.arange(decimation_factor) + 0.5) / decimation_factor).astype(np.float32)
    for block_index in range(len(decimated) - 1):
        block_samples = signal[block_index * decimation_factor : (block_index + 1) * decimation_factor]
        start_value = np.float32(decimated[block_index])
        increment = np.float32(decimated[block_index + 1] - decimated[block_index])
        for i in range(len(block_samples)):
            block_samples[i] -= start_value + increment * ramp[i]


@cache
def _compute_lowpass_taps(decimated_rate: float) -> np.ndarray:
    """Return a Kaiser-windowed FIR low-pass filter with its cutoff at `HIGHPASS_CUTOFF_HZ`."""
    offsets = np.arange(1 - _FILTER_HALF_LENGTH, _FILTER_HALF_LENGTH)
    taps = np.sinc(2 * HIGHPASS_CUTOFF_HZ / decimated_rate * offsets) * np.kaiser(len(offsets), 5.5)
    # The three-tap filter compensates for the passband droop of the decimation and of the linear interpolation.
    return np.convolve(taps / taps.sum(), [-1 / 6, 4 / 3, -1 / 6])


def remove_low_frequency_noise(
    signal: np.ndarray, sample_rate: int, *, negligible_fraction: float = _NEGLIGIBLE_POWER_FRACTION
) -> bool:
    """Remove the content below 30 Hz from the float32 `signal` in place, and return whether it was significant.

    If its power is at most `negligible_fraction` of the signal's variance, only the DC offset is removed.
    """
    decimation_factor = round(sample_rate / _DECIMATED_RATE)
    decimated, mean, variance = _decimate_signal(signal, decimation_factor)
    lowpassed = _apply_fir_filter(decimated, _compute_lowpass_taps(sample_rate / decimation_factor))
    # The ends are ignored, because the odd extension makes them follow the signal instead of its low-frequency part.
    interior = lowpassed[_FILTER_HALF_LENGTH // 4 : -_FILTER_HALF_LENGTH // 4] - mean
    has_noise = bool(interior @ interior > negligible_fraction * variance * len(interior))
    if has_noise:
        _subtract_interpolated(signal, lowpassed, decimation_factor)
    else:
        signal -= np.float32(mean)
    return has_noise


@compile_kernel
def _compute_hop_powers(signal: np.ndarray) -> np.ndarray:
    """Return the variance of each hop, so that a residual DC offset does not count as signal power."""
    powers = np.empty(len(signal) // HOP)
    for hop_index in range(len(powers)):
        block_samples = signal[hop_index * HOP : (hop_index + 1) * HOP]
        total = squares = 0.0
        for i in range(HOP):
            total += block_samples[i]
            squares += np.float64(block_samples[i]) ** 2
        powers[hop_index] = max(squares / HOP - (total / HOP) ** 2, 1e-30)
    return powers


def compute_loudness_envelope(signal: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the uint8 envelope of the complete hops of the float32 `signal`, and the loudest hop's level in dBFS."""
    return powers_to_envelope(_compute_hop_powers(signal))


def powers_to_envelope(hop_powers: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the uint8 envelope of the positive `hop_powers`, and their maximum in dB."""
    levels_db = 10 * np.log10(hop_powers)
    max_level_db = float(levels_db.max())
    levels_db -= max_level_db
    background_db = np.partition(levels_db, len(levels_db) // 10)[len(levels_db) // 10]
    is_active = levels_db >= min(max(background_db + _ABOVE_BACKGROUND_DB, -_RANGE_DB), -_BACKGROUND_DEPTH_DB)
    return np.where(is_active, np.rint(255 + levels_db * STEPS_PER_DB), 0).astype(np.uint8), max_level_db
