"""The high-frequency roll-off of all paths, and zero-phase filters for band limiting and resampling."""

from functools import lru_cache

import numpy as np
import soxr

from scenegen.acoustics.convolution import ConvolutionTerm, accumulate_convolutions

LEAD_TAPS = 28  # of a path's filter, before the arrival at the array center
PASSBAND = 0.8  # of the Nyquist frequency; paths roll off above it, which keeps their filters short
BAND_LIMIT_MARGIN = 0.01  # in cycles per sample, from a band limit's −6 dB point to its stopband

_LOW_PASS_HALF_LENGTH = 127
_COMPENSATION_HALF_LENGTH = 383  # of the filter that inverts the roll-off
_MAX_COMPENSATION_GAIN = 30  # more would be needed only deep in the transition band of the low-pass filter


def compute_roll_off(normalized_frequencies: np.ndarray) -> np.ndarray:
    """Return the gain of every path at frequencies in cycles per sample: 1 in the passband, and 0 at Nyquist."""
    return np.cos(np.pi / 2 * np.clip((2 * normalized_frequencies - PASSBAND) / (1 - PASSBAND), 0, 1)) ** 2


def compute_passband_hz(sample_rate: int, band_limit_hz: float | None) -> float:
    """Return the frequency at which the roll-off or the band limit attenuates a source by 6 dB."""
    roll_off_hz = (1 + PASSBAND) / 4 * sample_rate
    return min(roll_off_hz, band_limit_hz - BAND_LIMIT_MARGIN * sample_rate) if band_limit_hz else roll_off_hz


def resample_impulse_responses(filters: np.ndarray, input_rate: float, output_rate: int) -> np.ndarray:
    """Resample `filters` [..., taps], preserving their gain at each frequency that both sample rates represent."""
    if input_rate == output_rate:
        return filters
    rows = np.ascontiguousarray(filters.reshape(-1, filters.shape[-1]), np.float32)
    resampled = np.array([soxr.resample(row, input_rate, output_rate) for row in rows])
    return resampled.reshape(*filters.shape[:-1], -1) * np.float32(input_rate / output_rate)


@lru_cache(maxsize=4)
def design_low_pass(normalized_limit: float) -> np.ndarray:
    """Return an FIR filter that attenuates by 80 dB above `normalized_limit`, in cycles per sample.

    Its transition band is 0.02 cycles per sample wide.
    """
    lags, cutoff = np.arange(-_LOW_PASS_HALF_LENGTH, _LOW_PASS_HALF_LENGTH + 1), normalized_limit - BAND_LIMIT_MARGIN
    return (2 * cutoff * np.sinc(2 * cutoff * lags) * np.kaiser(len(lags), 8)).astype(np.float32)


def apply_symmetric_filter(signal: np.ndarray, taps: np.ndarray) -> np.ndarray:
    """Filter `signal` [L] without delay. `taps` must be symmetric and of odd length."""
    out = np.zeros((1, len(signal)), np.float32)
    accumulate_convolutions(out, [ConvolutionTerm(-(len(taps) // 2), signal, taps[None])])
    return out[0]


def apply_band_limit(signal: np.ndarray, *, normalized_limit: float) -> np.ndarray:
    """Remove everything above `normalized_limit`, in cycles per sample, from `signal` [L]."""
    return apply_symmetric_filter(signal, design_low_pass(normalized_limit))


def downsample_by_two(signal: np.ndarray) -> np.ndarray:
    """Return `signal` [L] at half its sample rate, using a polyphase low-pass filter."""
    out = np.zeros((1, (len(signal) + 1) // 2), np.float32)
    taps, start = design_low_pass(0.25), -(_LOW_PASS_HALF_LENGTH // 2)
    terms = [ConvolutionTerm(start, signal[phase::2].copy(), taps[None, 1 - phase :: 2]) for phase in (0, 1)]
    accumulate_convolutions(out, terms)
    return out[0]


@lru_cache(maxsize=2)
def _design_upsampling_filters(*, compensate_roll_off: bool) -> np.ndarray:
    """Return the polyphase filters [2, taps] that produce the even and the odd output samples."""
    compensation = np.zeros(2 * _COMPENSATION_HALF_LENGTH + 1)
    compensation[_COMPENSATION_HALF_LENGTH] = 1
    if compensate_roll_off:
        frequencies = 0.5 - np.abs(0.5 - 2 * np.fft.rfftfreq(4096))  # in cycles per input sample
        gains = 1 / np.maximum(compute_roll_off(frequencies), 1 / _MAX_COMPENSATION_GAIN)
        compensation = np.roll(np.fft.irfft(gains), _COMPENSATION_HALF_LENGTH)[: len(compensation)]
        compensation *= np.kaiser(len(compensation), 4)
    taps = np.append(2 * np.convolve(design_low_pass(0.25), compensation), 0)
    return np.ascontiguousarray(taps.reshape(-1, 2).T, np.float32)


def upsample_by_two(audio: np.ndarray, sample_count: int, *, compensate_roll_off: bool) -> np.ndarray:
    """Return `audio` [C, L] at twice its sample rate, truncated to `sample_count` samples.

    `compensate_roll_off` inverts the roll-off that paths have at the lower sample rate.
    """
    filters = _design_upsampling_filters(compensate_roll_off=compensate_roll_off)
    margin = filters.shape[1] // 2
    # Sources may be active at both ends of a scene. Zero padding would create a step, at which the filter rings.
    padded = np.pad(audio, ((0, 0), (margin, margin)), "reflect", reflect_type="odd")
    out, phases = np.empty((len(audio), sample_count), np.float32), np.empty((2, audio.shape[1]), np.float32)
    for row, channel in zip(out, padded, strict=True):
        phases[:] = 0
        accumulate_convolutions(phases, [ConvolutionTerm(-2 * margin, channel, filters)])
        row[0::2], row[1::2] = phases[0, : (sample_count + 1) // 2], phases[1, : sample_count // 2]
    return out
