"""Rendering of propagation paths as short FIR filters that are interpolated from a table.

The table holds a microphone's impulse response for each angle of incidence and each fractional delay. A path then
costs four weighted table rows per microphone, and no trigonometric function.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from scenegen.acoustics import SPEED_OF_SOUND
from scenegen.acoustics.filters import LEAD_TAPS, compute_roll_off
from scenegen.support.jit import compile_kernel

FILTER_TAPS = 64
_PHASE_COUNT = 16  # fractional delays per sample
_DESIGN_FFT_SIZE = 256
_DESIGN_FREQUENCIES = np.fft.rfftfreq(_DESIGN_FFT_SIZE)  # in cycles per sample
_BATCH_SIZE = 256  # paths whose geometry is computed together, in vector registers


class PathBatch(NamedTuple):
    """The paths that are rendered into one buffer, with their delays in samples."""

    positions: np.ndarray  # [3, n], of the image sources
    gains: np.ndarray  # [bands or 1, n], without the 1 / distance attenuation
    delays: np.ndarray  # [n] samples, in addition to the propagation delay
    sample_rate: int

    def compute_doas(self, position: np.ndarray, rotation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the DOAs at `position` as unit vectors [n, 3] in the frame `rotation`, and the distances [n]."""
        offsets = (self.positions.T - position) @ rotation
        distances_m = np.sqrt(np.einsum("nk,nk->n", offsets, offsets))
        return offsets / distances_m[:, None], distances_m


def _design_fractional_delay_filters(transfer_functions: np.ndarray) -> np.ndarray:
    """Convert `transfer_functions` [..., F] to band-limited filters [..., _PHASE_COUNT + 1, FILTER_TAPS]."""
    delays = LEAD_TAPS + np.arange(_PHASE_COUNT + 1)[:, None] / _PHASE_COUNT
    shifts = compute_roll_off(_DESIGN_FREQUENCIES) * np.exp(-2j * np.pi * _DESIGN_FREQUENCIES * delays)
    filters = np.fft.irfft(transfer_functions[..., None, :] * shifts, _DESIGN_FFT_SIZE)[..., :FILTER_TAPS]
    # Rows that are aligned to a cache line load faster.
    buffer = np.empty(filters.size + 16, np.float32)
    aligned = buffer[-buffer.ctypes.data % 64 // 4 :][: filters.size].reshape(filters.shape)
    aligned[...] = filters
    return aligned


def design_filter_table(
    compute_transfer_functions: Callable[[np.ndarray, np.ndarray], np.ndarray], sample_rate: int
) -> np.ndarray:
    """Return filters [181, _PHASE_COUNT + 1, FILTER_TAPS], one set for each integer angle of incidence in degrees.

    `compute_transfer_functions` maps frequencies [F] in Hz and the cosines of the angles [181] to [181, F].
    """
    cosines = np.cos(np.radians(np.arange(181)))
    transfer_functions = compute_transfer_functions(_DESIGN_FREQUENCIES * sample_rate, cosines)
    # Linear interpolation between rows adds 1/12 of their second difference on average. This compensates for it.
    transfer_functions -= np.diff(np.pad(transfer_functions, ((1, 1), (0, 0)), mode="reflect"), 2, axis=0) / 12
    return _design_fractional_delay_filters(transfer_functions)


_DELAY_FILTERS = _design_fractional_delay_filters(np.ones(len(_DESIGN_FREQUENCIES)))
_DELAY_FILTER_ENERGY = float(np.sum(_DELAY_FILTERS[0] ** 2))


@compile_kernel
def _compute_arccos_deg(cosine: np.float32) -> np.float32:
    """Approximate arccos within 0.004° (Abramowitz and Stegun 4.4.45). Unlike `math.acos`, this is vectorized."""
    f32 = np.float32
    x = min(abs(cosine), f32(1))
    angle = np.sqrt(f32(1) - x) * (f32(89.99613) + x * (f32(-12.15326) + x * (f32(4.25484) - x * f32(1.07311))))
    return min(angle if cosine >= 0 else f32(180) - angle, f32(179.999))


@compile_kernel
def _accumulate_paths(
    out: np.ndarray,
    table: np.ndarray,
    delay_filters: np.ndarray,
    axes: np.ndarray,
    start_row: int,
    positions: np.ndarray,
    center: np.ndarray,
    gains: np.ndarray,
    delays: np.ndarray,
    samples_per_m: float,
) -> None:
    """Add all paths to `out` [bands, rows, taps] from `start_row` on: a row per axis, then an omnidirectional row."""
    # With unsigned indices numba omits its check for negative ones, which would prevent vectorization.
    u64, f32 = np.uint64, np.float32
    channel_count, row_length, band_length = len(axes), u64(out.shape[2]), u64(out.shape[1] * out.shape[2])
    flat_out, flat_table, flat_filters = (
        out.reshape(-1)[start_row * out.shape[2] :],
        table.reshape(-1),
        delay_filters.reshape(-1),
    )
    angle_stride = u64((_PHASE_COUNT + 1) * FILTER_TAPS)
    starts, phase_offsets = np.empty(_BATCH_SIZE, np.uint32), np.empty(_BATCH_SIZE, np.uint32)
    lower_gains, upper_gains = np.empty(_BATCH_SIZE, f32), np.empty(_BATCH_SIZE, f32)  # of two adjacent phases
    doa_x, doa_y, doa_z = np.empty(_BATCH_SIZE, f32), np.empty(_BATCH_SIZE, f32), np.empty(_BATCH_SIZE, f32)
    angles_deg = np.empty((channel_count, _BATCH_SIZE), f32)
    center_x, center_y, center_z = center[0], center[1], center[2]
    # With several bands, a path's filters are built in `scratch` and then added to each band.
    has_bands, scratch = len(gains) > 1, np.zeros((channel_count + 1) * FILTER_TAPS, f32)
    target, row_stride = (scratch, u64(FILTER_TAPS)) if has_bands else (flat_out, row_length)
    for batch_start in range(0, len(delays), _BATCH_SIZE):
        path_count = min(_BATCH_SIZE, len(delays) - batch_start)
        xs, ys, zs = positions[0, batch_start:], positions[1, batch_start:], positions[2, batch_start:]
        batch_gains, batch_delays = gains[0, batch_start:], delays[batch_start:]
        for i in range(path_count):
            x, y, z = xs[i] - center_x, ys[i] - center_y, zs[i] - center_z
            distance = math.sqrt(x * x + y * y + z * z)
            inverse = 1 / distance
            doa_x[i], doa_y[i], doa_z[i] = x * inverse, y * inverse, z * inverse
            exact_step = (distance * samples_per_m + batch_delays[i]) * _PHASE_COUNT
            step = np.int32(exact_step)
            starts[i], phase_offsets[i] = step // _PHASE_COUNT, step % _PHASE_COUNT * FILTER_TAPS
            gain = inverse if has_bands else batch_gains[i] * inverse
            upper_gains[i] = gain * (exact_step - step)
            lower_gains[i] = gain - upper_gains[i]
        for channel in range(channel_count):
            axis_x, axis_y, axis_z = f32(axes[channel, 0]), f32(axes[channel, 1]), f32(axes[channel, 2])
            for i in range(path_count):
                angles_deg[channel, i] = _compute_arccos_deg(doa_x[i] * axis_x + doa_y[i] * axis_y + doa_z[i] * axis_z)
        for i in range(path_count):
            start, phase_offset, gain_0, gain_1 = (
                u64(0 if has_bands else starts[i]),
                u64(phase_offsets[i]),
                lower_gains[i],
                upper_gains[i],
            )
            for channel in range(channel_count):
                degree = np.int32(angles_deg[channel, i])
                fraction = angles_deg[channel, i] - f32(degree)
                gain_2, gain_3 = gain_0 * fraction, gain_1 * fraction
                lower_row, offset = u64(degree) * angle_stride + phase_offset, u64(channel) * row_stride + start
                upper_row = lower_row + angle_stride
                for tap in range(u64(FILTER_TAPS)):
                    target[offset + tap] += (
                        (gain_0 - gain_2) * flat_table[lower_row + tap]
                        + (gain_1 - gain_3) * flat_table[lower_row + u64(FILTER_TAPS) + tap]
                        + gain_2 * flat_table[upper_row + tap]
                        + gain_3 * flat_table[upper_row + u64(FILTER_TAPS) + tap]
                    )
            offset = u64(channel_count) * row_stride + start
            for tap in range(u64(FILTER_TAPS)):
                target[offset + tap] += (
                    gain_0 * flat_filters[phase_offset + tap]
                    + gain_1 * flat_filters[phase_offset + u64(FILTER_TAPS) + tap]
                )
            if has_bands:
                for band in range(u64(len(gains))):
                    band_gain = gains[band, batch_start + i]
                    for row in range(u64(channel_count + 1)):
                        offset, scratch_offset = (
                            band * band_length + row * row_length + u64(starts[i]),
                            row * u64(FILTER_TAPS),
                        )
                        for tap in range(u64(FILTER_TAPS)):
                            flat_out[offset + tap] += band_gain * scratch[scratch_offset + tap]
                for tap in range(len(scratch)):
                    scratch[tap] = 0


def accumulate_table_paths(
    out: np.ndarray, paths: PathBatch, center: np.ndarray, table: np.ndarray, axes: np.ndarray
) -> None:
    """Add `paths` to `out` [bands, C + 1, taps] for microphones with the filter `table` and the `axes` [C, 3].

    `center` and `axes` are in room coordinates. The last channel is omnidirectional.
    """
    positions, gains, delays, sample_rate = paths
    samples_per_m = sample_rate / SPEED_OF_SOUND
    _accumulate_paths(out, table, _DELAY_FILTERS, axes, 0, positions, center, gains, delays, samples_per_m)


def accumulate_point_paths(
    out: np.ndarray, paths: PathBatch, position: np.ndarray, channel: int, directivity_gains: np.ndarray | None = None
) -> None:
    """Add `paths` to one `channel` of `out` [bands, channels, taps], for a point microphone at `position`.

    Without `directivity_gains` [n], the microphone is omnidirectional.
    """
    positions, gains, delays, sample_rate = paths
    if directivity_gains is not None:
        gains = gains * directivity_gains.astype(np.float32)
    table, axes, samples_per_m = _DELAY_FILTERS[None], np.empty((0, 3)), sample_rate / SPEED_OF_SOUND
    _accumulate_paths(out, table, _DELAY_FILTERS, axes, channel, positions, position, gains, delays, samples_per_m)


def compute_rir_energy(rirs: np.ndarray) -> np.ndarray:
    """Return the energy of omnidirectional `rirs` [..., taps], scaled so that a single path of gain 1 has 1."""
    return np.vecdot(rirs, rirs) / _DELAY_FILTER_ENERGY


@compile_kernel
def _interpolate_padded_signal(padded: np.ndarray, indices: np.ndarray, delay_filters: np.ndarray) -> np.ndarray:
    out = np.empty(len(indices), np.float32)
    for i in range(len(indices)):
        step = int(indices[i] * _PHASE_COUNT)
        fraction = np.float32(indices[i] * _PHASE_COUNT - step)
        samples, lower_filter, upper_filter = (
            padded[step // _PHASE_COUNT :],
            delay_filters[step % _PHASE_COUNT],
            delay_filters[step % _PHASE_COUNT + 1],
        )
        total = np.float32(0)
        for tap in range(FILTER_TAPS):
            total += samples[tap] * (lower_filter[tap] + fraction * (upper_filter[tap] - lower_filter[tap]))
        out[i] = total
    return out


def interpolate_signal(signal: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return the band-limited `signal` at fractional sample `indices`, which range from 0 to its length."""
    return _interpolate_padded_signal(np.pad(signal, (LEAD_TAPS, FILTER_TAPS)), indices, _DELAY_FILTERS)
