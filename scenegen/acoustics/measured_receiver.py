"""Interpolation of a measured head or array between the DOAs at which it was measured.

Summing the impulse responses of neighboring DOAs directly would cause comb filtering, because their onsets differ.
Therefore each is split into a delay and a time-aligned filter, and the two are interpolated separately.
"""

from functools import cached_property

import numpy as np

from scenegen.acoustics import SPEED_OF_SOUND
from scenegen.acoustics.directions import make_fibonacci_sphere
from scenegen.acoustics.filters import LEAD_TAPS, compute_roll_off
from scenegen.support.jit import compile_kernel

_PHASE_COUNT = 8  # fractional delays per sample
_GRID_SIZE = 24  # cells per axis of the grid that selects the triangle at which a search starts
_AVERAGING_DOA_COUNT = 500
_TRUNCATION_DB = 40  # filters are truncated where the remaining energy is this far below the total
_NORMALIZATION_BAND_HZ = (200, 4000)  # here a diffuse field has the same level as at an omnidirectional microphone
_ALIGNMENT_BAND_HZ = (300, 10000)


def _estimate_excess_delays(filters: np.ndarray, sample_rate: int) -> np.ndarray:
    """Return the delay in samples of each of `filters` [..., taps] relative to its minimum-phase version."""
    fft_size = 2 ** (2 * filters.shape[-1] - 1).bit_length()
    spectrum, frequencies_hz = np.fft.rfft(filters, fft_size), np.fft.rfftfreq(fft_size, 1 / sample_rate)
    magnitudes = np.abs(spectrum)
    cepstrum = np.fft.irfft(np.log(np.maximum(magnitudes, 1e-3 * magnitudes.max(axis=-1, keepdims=True) + 1e-30)))
    cepstrum[..., 1 : fft_size // 2] *= 2
    cepstrum[..., fft_size // 2 + 1 :] = 0
    low_hz, high_hz = _ALIGNMENT_BAND_HZ
    excess = (
        spectrum * np.exp(-1j * np.fft.rfft(cepstrum).imag) * (frequencies_hz > low_hz) * (frequencies_hz < high_hz)
    )
    # The peak of the envelope, unlike that of the waveform, does not depend on the polarity.
    envelope = np.abs(np.fft.ifft(excess, fft_size))
    peaks = envelope.argmax(axis=-1)[..., None]
    left, center, right = (np.take_along_axis(envelope, (peaks + step) % fft_size, -1) for step in (-1, 0, 1))
    delays = (peaks + (left - right) / (2 * (left - 2 * center + right) - 1e-30))[..., 0]  # parabolic interpolation
    return (delays + fft_size // 4) % fft_size - fft_size // 4


class MeasuredReceiver:
    """Impulse responses `filters` [D, C, taps] for the unit `vectors` [D, 3], which must surround the origin.

    `delays` [D, C] are additional delays in samples.
    """

    def __init__(self, vectors: np.ndarray, filters: np.ndarray, delays: np.ndarray, sample_rate: int) -> None:
        from scipy.spatial import ConvexHull

        self.sample_rate, self.vectors = sample_rate, vectors
        hull = ConvexHull(vectors)
        self.triangles, self._neighbors = hull.simplices.astype(np.int64), hull.neighbors.astype(np.int64)
        self._inverses = np.ascontiguousarray(np.linalg.inv(vectors[self.triangles]).swapaxes(1, 2))
        # A search starts at the triangle that contains the nearest cell of a coarse grid.
        cells = np.indices((_GRID_SIZE,) * 3).reshape(3, -1).T + 0.5 - _GRID_SIZE / 2
        self._start_triangles = np.zeros((_GRID_SIZE,) * 3, np.int64)
        cell_triangles, _ = self._locate_vectors(cells / np.linalg.norm(cells, axis=1, keepdims=True))
        self._start_triangles = cell_triangles.reshape(self._start_triangles.shape)

        onsets = np.stack([_estimate_excess_delays(channel, sample_rate) for channel in filters.swapaxes(0, 1)], axis=1)
        fft_size = 2 ** (filters.shape[-1] + 2 * LEAD_TAPS).bit_length()
        frequencies = np.fft.rfftfreq(fft_size)
        aligned = np.fft.rfft(filters, fft_size) * np.exp(2j * np.pi * frequencies * onsets[..., None])
        self._transfer_functions = aligned.astype(np.complex64)

        vertices, weights = self.compute_interpolation_weights(make_fibonacci_sphere(_AVERAGING_DOA_COUNT))
        # The mean delay over all DOAs and channels is the latency of the measurement, and is removed.
        total_delays = onsets + delays
        latency = np.einsum("nk,nkc->", weights, total_delays[vertices]) / (_AVERAGING_DOA_COUNT * onsets.shape[1])
        self.delays = total_delays - latency

        frequencies_hz, (low_hz, high_hz) = frequencies * sample_rate, _NORMALIZATION_BAND_HZ
        is_in_band = (frequencies_hz >= low_hz) & (frequencies_hz <= min(high_hz, 0.4 * sample_rate))
        powers = np.mean(np.abs(self._transfer_functions[..., is_in_band]) ** 2, axis=(1, 2))
        self._transfer_functions /= np.sqrt(np.sum(weights * powers[vertices]) / _AVERAGING_DOA_COUNT)

    def _design_filters(self, fractional_delay: float) -> np.ndarray:
        frequencies = np.linspace(0, 0.5, self._transfer_functions.shape[-1])
        shift = compute_roll_off(frequencies) * np.exp(-2j * np.pi * frequencies * (LEAD_TAPS + fractional_delay))
        return np.fft.irfft(self._transfer_functions * shift.astype(np.complex64))

    @cached_property
    def _tap_count(self) -> int:
        energies = np.square(self._design_filters(1)).sum(axis=(0, 1), dtype=float)[:-LEAD_TAPS]
        decay_curve = np.cumsum(energies[::-1])[::-1]
        return max(2 * LEAD_TAPS, int(np.count_nonzero(decay_curve > decay_curve[0] * 10 ** (-_TRUNCATION_DB / 10))))

    @cached_property
    def table(self) -> np.ndarray:
        """Filters [D, C, _PHASE_COUNT + 1, taps], whose onset is at `LEAD_TAPS` plus the fractional delay."""
        delays = (phase / _PHASE_COUNT for phase in range(_PHASE_COUNT + 1))
        return np.stack([self._design_filters(delay)[..., : self._tap_count] for delay in delays], axis=2)

    @cached_property
    def filter_length(self) -> int:
        """The maximum number of samples that a path lasts after its arrival at the array center."""
        return self._tap_count + int(self.delays.max()) + 2

    def estimate_microphone_positions_m(self) -> np.ndarray:
        """Fit positions [C, 3] to the delays. The positions that SOFA files declare are often wrong or missing."""
        slopes = np.linalg.lstsq(np.insert(self.vectors, 3, 1, axis=1), self.delays, rcond=None)[0]
        return slopes[:3].T * (-SPEED_OF_SOUND / self.sample_rate)

    def _locate_vectors(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return _find_triangles(np.ascontiguousarray(vectors), self._inverses, self._neighbors, self._start_triangles)

    def compute_interpolation_weights(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices [n, 3] of the measured DOAs around `vectors` [n, 3], and their barycentric weights."""
        triangle_indices, weights = self._locate_vectors(vectors)
        return self.triangles[triangle_indices], weights

    def compute_steering_vectors(self, frequencies_hz: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """Return the transfer functions [C, n, frequencies] for plane waves from the unit `vectors` [n, 3]."""
        (vertices, weights), filters = self.compute_interpolation_weights(vectors), self.table[:, :, 0]
        phases = -2j * np.pi * frequencies_hz / self.sample_rate
        interpolated = sum(weights[:, k, None, None] * filters[vertices[:, k]] for k in range(3))
        transfer_functions = interpolated @ np.exp(phases * (np.arange(self._tap_count) - LEAD_TAPS)[:, None])
        delays = np.einsum("nk,nkc->nc", weights, self.delays[vertices])
        return (transfer_functions * np.exp(phases * delays[..., None])).swapaxes(0, 1)

    def accumulate_paths(self, out: np.ndarray, doas: np.ndarray, arrivals: np.ndarray, gains: np.ndarray) -> None:
        """Add paths from `doas` [n, 3] to `out` [bands, C, taps]. `arrivals` are in samples; `gains` is [bands, n]."""
        vertices, weights = self.compute_interpolation_weights(doas)
        _accumulate_paths(out, self.table, self.delays, vertices, weights, arrivals, gains.astype(np.float32))


@compile_kernel
def _find_triangles(
    vectors: np.ndarray, inverses: np.ndarray, neighbors: np.ndarray, start_triangles: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the index [n] of the triangle that contains each of `vectors`, and the barycentric weights [n, 3].

    The search moves to the neighbor across the edge that lies opposite the most negative weight.
    """
    triangles, weights, scale = (
        np.empty(len(vectors), np.int64),
        np.empty((len(vectors), 3)),
        len(start_triangles) / 2 - 1e-6,
    )
    for i in range(len(vectors)):
        x, y, z = vectors[i]
        row, triangle = weights[i], start_triangles[int((x + 1) * scale), int((y + 1) * scale), int((z + 1) * scale)]
        for step in range(2 * len(inverses)):
            for k in range(3):
                row[k] = inverses[triangle, k, 0] * x + inverses[triangle, k, 1] * y + inverses[triangle, k, 2] * z
            if row.min() > -1e-9:
                break
            # A search that cycles falls back to testing every triangle.
            triangle = neighbors[triangle, row.argmin()] if step < len(inverses) else step - len(inverses)
        triangles[i] = triangle
        row /= row.sum()
    return triangles, weights


@compile_kernel
def _accumulate_paths(
    out: np.ndarray,
    table: np.ndarray,
    delays: np.ndarray,
    vertices: np.ndarray,
    weights: np.ndarray,
    arrivals: np.ndarray,
    gains: np.ndarray,
) -> None:
    interpolated = np.empty(table.shape[3], np.float32)
    for path in range(len(vertices)):
        for channel in range(table.shape[1]):
            arrival = arrivals[path]
            for k in range(3):
                arrival += weights[path, k] * delays[vertices[path, k], channel]
            step = int(np.floor(arrival * _PHASE_COUNT))
            start, phase, fraction = step // _PHASE_COUNT, step % _PHASE_COUNT, arrival * _PHASE_COUNT - step
            interpolated[:] = 0
            for k in range(3):
                filters = table[vertices[path, k], channel]
                lower_filter, upper_filter = filters[phase], filters[phase + 1]
                lower_weight, upper_weight = (
                    np.float32(weights[path, k] * (1 - fraction)),
                    np.float32(weights[path, k] * fraction),
                )
                for tap in range(len(interpolated)):
                    interpolated[tap] += lower_weight * lower_filter[tap] + upper_weight * upper_filter[tap]
            causal_taps = interpolated[max(0, -start) :]
            for band in range(len(gains)):
                gain, target = gains[band, path], out[band, channel, max(0, start) :]
                for tap in range(min(len(causal_taps), len(target))):
                    target[tap] += gain * causal_taps[tap]
