"""Rendering of moving sources.

Crossfading between the RIRs of two positions would add the signal to a delayed copy of itself, which is a comb
filter. Therefore the signal is first delayed, sample by sample, according to the changing distance. That produces the
Doppler shift, and the direct paths of the crossfaded RIRs can then be aligned in time.
"""

import math
from collections.abc import Callable, Iterator
from itertools import batched
from typing import NamedTuple

import numpy as np

from scenegen.acoustics import SPEED_OF_SOUND
from scenegen.acoustics.arrays import Receiver
from scenegen.acoustics.convolution import ConvolutionTerm
from scenegen.acoustics.late_reverb import compute_late_reverb, compute_transition_distance_m
from scenegen.acoustics.path_filters import interpolate_signal
from scenegen.acoustics.paths import Emitter
from scenegen.acoustics.rir import compute_early_rirs
from scenegen.acoustics.rooms import Room
from scenegen.support.jit import compile_kernel

_KNOTS_PER_S = 200  # of the piecewise linear delay curve
_MAX_STEP_M, _MAX_STEP_DEG = 0.05, 2.0  # the maximum movement between consecutive RIRs
_MAX_BATCH_ROWS = 32  # poses times channels, so that their band RIRs fit in the CPU cache
_MAX_BATCH_POINTS = 128  # poses times points, because all image sources of each point are held in memory


class Propagation(NamedTuple):
    """The convolutions that carry one source signal to the array."""

    segment_terms: list[ConvolutionTerm]  # for a moving source: crossfade segments, each with its early RIR
    static_terms: list[ConvolutionTerm]  # the complete signal, with the late reverberation or a static source's RIR
    energy: float  # the mean energy of the RIRs
    direct_tap: int  # the index of the direct path in all these RIRs


class DopplerSignal(NamedTuple):
    """A moving source's signal, delayed by its propagation time in excess of that at the minimum distance."""

    signal: np.ndarray
    emission_samples: np.ndarray  # [knots]: sample indices in the original signal
    arrival_samples: np.ndarray  # [knots]: the corresponding indices in `signal`
    positions: np.ndarray  # [knots, 3]
    distances_m: np.ndarray  # [knots]


def apply_doppler_delay(
    receiver: Receiver, start: int, signal: np.ndarray, compute_positions: Callable[[np.ndarray], np.ndarray]
) -> DopplerSignal:
    """Delay `signal`, which starts at sample `start`. `compute_positions` maps seconds [n] to positions [n, 3]."""
    sample_rate = receiver.sample_rate
    source_samples = np.linspace(0, len(signal), len(signal) * _KNOTS_PER_S // sample_rate + 2)
    positions = compute_positions((start + source_samples) / sample_rate)
    distances_m = np.linalg.norm(positions - receiver.position, axis=1)
    arrival_samples = source_samples + (distances_m - distances_m.min()) / SPEED_OF_SOUND * sample_rate
    indices = np.interp(np.arange(math.ceil(arrival_samples[-1])), arrival_samples, source_samples)
    delayed = interpolate_signal(signal, indices)
    delayed[: math.ceil(arrival_samples[0])] = 0
    return DopplerSignal(delayed, source_samples, arrival_samples, positions, distances_m)


@compile_kernel
def _apply_triangular_window(segment: np.ndarray, peak: int, fade_in_length: int, fade_out_length: int) -> np.ndarray:
    """Return `segment` with linear fades on both sides of the sample `peak`. A length of 0 disables that fade."""
    out = np.empty_like(segment)
    slope_in = np.float32(1 / fade_in_length if fade_in_length else 0)
    slope_out = np.float32(1 / fade_out_length if fade_out_length else 0)
    for i in range(len(segment)):
        offset = np.float32(i - peak)
        out[i] = segment[i] * (np.float32(1) + min(offset * slope_in, -offset * slope_out))
    return out


def split_crossfade_segments(signal: np.ndarray, peaks: np.ndarray) -> Iterator[tuple[int, int, np.ndarray]]:
    """Split `signal` into overlapping segments that crossfade linearly between the sample indices `peaks`.

    Yield the peak's index, the start sample and the samples of each non-silent segment.
    """
    peak_list = peaks.tolist()
    neighbors = zip([None, *peak_list], peak_list, [*peak_list[1:], None], strict=False)
    for index, (previous_peak, peak, next_peak) in enumerate(neighbors):
        # The first and the last segment extend to the ends of the signal.
        start, fade_in_length = (0, 0) if previous_peak is None else (max(0, previous_peak + 1), peak - previous_peak)
        stop, fade_out_length = (None, 0) if next_peak is None else (max(0, next_peak), next_peak - peak)
        if (segment := signal[start:stop]).any():
            yield index, start, _apply_triangular_window(segment, peak - start, fade_in_length, fade_out_length)


def _choose_crossfade_peaks(doppler: DopplerSignal) -> np.ndarray:
    """Return the samples of the delayed signal at which RIRs are computed, at most one maximum step apart."""
    max_steps_m = np.minimum(_MAX_STEP_M, math.radians(_MAX_STEP_DEG) * doppler.distances_m[1:])
    steps = np.cumsum([0, *np.linalg.norm(np.diff(doppler.positions, axis=0), axis=1) / max_steps_m + 1e-9])
    peak_steps = np.linspace(0, steps[-1], math.ceil(steps[-1]) + 1)
    return np.interp(peak_steps, steps, doppler.arrival_samples).round().astype(int)


def propagate_moving_source(
    room: Room,
    receiver: Receiver,
    start: int,
    signal: np.ndarray,
    *,
    compute_positions: Callable[[np.ndarray], np.ndarray],
    make_emitter: Callable[[np.ndarray], Emitter],
    late_reverb_seed: int,
) -> Propagation:
    """Return the convolution terms of a moving source that emits `signal` from sample `start` on.

    `compute_positions` maps seconds [n] to the source's center positions [n, 3], and `make_emitter` takes those.
    """
    doppler = apply_doppler_delay(receiver, start, signal, compute_positions)
    delayed, source_samples, arrival_samples, positions, distances_m = doppler
    sample_rate, min_distance_m, middle = receiver.sample_rate, distances_m.min(), len(positions) // 2
    max_excess_m = compute_transition_distance_m(room, positions[middle], receiver.position) - distances_m[middle]
    peaks = _choose_crossfade_peaks(doppler)
    peak_positions = compute_positions((start + np.interp(peaks, arrival_samples, source_samples)) / sample_rate)
    segments = list(split_crossfade_segments(delayed, peaks))
    middle_emitter = make_emitter(positions[middle : middle + 1])
    batch_size = max(
        1, min(_MAX_BATCH_ROWS // receiver.array.channel_count, _MAX_BATCH_POINTS // len(middle_emitter.gains))
    )
    segment_terms, energies = [], []
    for batch in batched(segments, batch_size, strict=False):
        batch_positions = peak_positions[[index for index, _, _ in batch]]
        direct_m, emitter = np.linalg.norm(batch_positions - receiver.position, axis=1), make_emitter(batch_positions)
        aligned = emitter._replace(delays_s=emitter.delays_s - (direct_m[:, None] - min_distance_m) / SPEED_OF_SOUND)
        rirs = compute_early_rirs(room, aligned, receiver, max_lengths_m=direct_m + max_excess_m)
        for (_, offset, segment), rir in zip(batch, rirs, strict=True):
            segment_terms.append(ConvolutionTerm(start + offset, segment, rir.taps))
            energies.append(rir.energy)
    energy, direct_tap = float(np.mean(energies or [1])), round(min_distance_m / SPEED_OF_SOUND * sample_rate)
    if room.rt60_s is None:
        return Propagation(segment_terms, [], energy, direct_tap)
    late_taps, late_energy = compute_late_reverb(
        room, middle_emitter, receiver, transition_m=distances_m[middle] + max_excess_m, seed=late_reverb_seed
    )
    # The Doppler delay has already been applied to the signal, so it is removed from the late reverberation.
    applied_delay = round((distances_m[middle] - min_distance_m) / SPEED_OF_SOUND * sample_rate)
    late_term = ConvolutionTerm(start, delayed, late_taps[:, applied_delay:])
    return Propagation(segment_terms, [late_term], energy + late_energy, direct_tap)
