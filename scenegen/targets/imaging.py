"""The acoustic image behind STAIRS26's labels: the intensity at an em32 from 484 directions, in each frame.

This reproduces the organizers' method, including the details that affect its result, such as steering every band at
5 kHz and stopping the optimization early. docs/imaged.md describes it.
"""

from functools import cache

import numpy as np

from scenegen.acoustics.arrays import EM32
from scenegen.fields import FIXED_SIZES
from scenegen.support.jit import compile_kernel

FRAME_RATE = 10
REFERENCE_SAMPLE_RATE = 24_000
MIN_SAMPLE_RATE = 12_000  # all bands are below its Nyquist frequency
BEAM_COUNT = FIXED_SIZES["beam"]
_BLOCKS_PER_FRAME = 10
_BAND_BINS = ((14, 15), (18, 19), (22,), (26,), (29, 30), (33, 34), (37,), (41,), (44, 45))  # bins are 100 Hz wide
_WAVENUMBER = 2 * np.pi * 5000 / 340.5
_LIPSCHITZ = 54638.737  # twice the largest eigenvalue of the point spread matrix
_SPARSITY, _TOLERANCE, _MAX_ITERATIONS = 0.4, 1e-3, 200
_FRAME_BATCH_SIZE = 10  # the beamformer outputs of this many frames fit in the CPU cache


def compute_beam_vectors() -> np.ndarray:
    """Return the unit vectors [484, 3] of the image's directions."""
    indices = np.arange(BEAM_COUNT)
    z, azimuths = 1 - (2 * indices + 1) / BEAM_COUNT, 4 * np.pi * indices / (1 + np.sqrt(5))
    return np.stack([np.sqrt(1 - z**2) * np.cos(azimuths), np.sqrt(1 - z**2) * np.sin(azimuths), z], axis=1)


@cache
def _design_beamformer() -> tuple[np.ndarray, np.ndarray]:
    """Return the free-field steering matrix [32, 484] and its point spread matrix [484, 484]."""
    steering = np.exp(-1j * _WAVENUMBER * EM32.microphone_positions_m @ compute_beam_vectors().T)
    return steering.astype(np.complex64), np.square(np.abs(steering.conj().T @ steering)).astype(np.float32)


@cache
def _design_band_filters(sample_rate: int) -> np.ndarray:
    """Return a matrix [block samples, 2 × bands] that windows a block and sums each band's DFT bins, as Re and Im."""
    samples = np.arange(0, 240, REFERENCE_SAMPLE_RATE // sample_rate)
    filters = [sum(np.exp(-2j * np.pi * k * samples / 240) for k in bins) for bins in _BAND_BINS]
    return (np.stack(filters, axis=1) * np.hanning(240)[samples, None]).astype(np.complex64).view(np.float32)


@compile_kernel
def _compute_cost(x: np.ndarray, blurred: np.ndarray, beam_powers: np.ndarray, penalty: float) -> float:
    """Return the elastic net objective of the intensities `x`, without its constant term."""
    total = np.float32(0)
    for q in range(len(x)):
        total += x[q] * (blurred[q] - 2 * beam_powers[q] + np.float32(penalty / 2) * (np.float32(1) + x[q]))
    return float(total)


@compile_kernel
def _fit_intensities(
    x: np.ndarray, blurred: np.ndarray, beam_powers: np.ndarray, constant: float, point_spread: np.ndarray
) -> None:
    """Update the intensities `x` in place by proximal gradient descent. `blurred` always equals `point_spread @ x`."""
    f32, penalty = np.float32, _SPARSITY * beam_powers.max()
    step_size, threshold, shrinkage = (
        f32(2 / _LIPSCHITZ),
        f32(penalty / (2 * _LIPSCHITZ)),
        f32(1 / (1 + penalty / _LIPSCHITZ)),
    )
    cost, support = _compute_cost(x, blurred, beam_powers, penalty) + constant, np.empty(len(x) + 3, np.int64)
    for _ in range(_MAX_ITERATIONS):
        for q in range(len(x)):
            value = (x[q] - step_size * (blurred[q] - beam_powers[q]) - threshold) * shrinkage
            x[q] = value if value > f32(1e-20) else f32(0)  # denormals are slow
        # `x` is sparse, so only the rows of its nonzero entries are added, four at a time.
        nonzero_count = 0
        for q in range(len(x)):
            support[nonzero_count] = q
            nonzero_count += x[q] > 0
        blurred[:] = 0
        for i in range(0, nonzero_count - 3, 4):
            a, b, c, d = (
                point_spread[support[i]],
                point_spread[support[i + 1]],
                point_spread[support[i + 2]],
                point_spread[support[i + 3]],
            )
            xa, xb, xc, xd = x[support[i]], x[support[i + 1]], x[support[i + 2]], x[support[i + 3]]
            for q in range(len(x)):
                blurred[q] += xa * a[q] + xb * b[q] + xc * c[q] + xd * d[q]
        for beam in support[nonzero_count - nonzero_count % 4 : nonzero_count]:
            a, xa = point_spread[beam], x[beam]
            for q in range(len(x)):
                blurred[q] += xa * a[q]
        previous_cost, cost = cost, _compute_cost(x, blurred, beam_powers, penalty) + constant
        if abs(cost - previous_cost) < _TOLERANCE * cost or not nonzero_count:
            break


@compile_kernel
def _compute_images(
    beam_outputs: np.ndarray, scales: np.ndarray, constants: np.ndarray, state: np.ndarray, point_spread: np.ndarray
) -> np.ndarray:
    """Return the median over the bands' intensities [frames, 484]. `beam_outputs` is [frames, blocks, bands, 484]."""
    band_count = beam_outputs.shape[2]
    images, beam_powers = np.empty((len(beam_outputs), BEAM_COUNT), np.float32), np.empty(BEAM_COUNT, np.float32)
    for frame in range(len(beam_outputs)):
        for band in range(band_count):
            beam_powers[:] = 0
            for block in range(beam_outputs.shape[1]):
                re_im, scale = beam_outputs[frame, block, band].view(np.float32), scales[frame, band]
                for q in range(BEAM_COUNT):
                    beam_powers[q] += (re_im[2 * q] * re_im[2 * q] + re_im[2 * q + 1] * re_im[2 * q + 1]) * scale
            _fit_intensities(state[0, band], state[1, band], beam_powers, constants[frame, band], point_spread)
        # A bubble sort over the bands, vectorized over the directions, which stops at the median.
        ranked = state[0].copy()
        for top in range(band_count - 1, band_count // 2 - 1, -1):
            for band in range(top):
                low, high = ranked[band], ranked[band + 1]
                for q in range(BEAM_COUNT):
                    low[q], high[q] = min(low[q], high[q]), max(low[q], high[q])
        images[frame] = ranked[band_count // 2]
    return images


class AcousticImager:
    """Computes the images of one recording in order. Each frame's fit starts from the previous frame's solution."""

    def __init__(self, sample_rate: int) -> None:
        """Prepare for audio at `sample_rate`, which must be `REFERENCE_SAMPLE_RATE` or `MIN_SAMPLE_RATE`."""
        self._filters = _design_band_filters(sample_rate)
        self._state = np.zeros((2, len(_BAND_BINS), BEAM_COUNT), np.float32)

    def _process_batch(self, audio: np.ndarray) -> np.ndarray:
        steering, point_spread = _design_beamformer()
        re_im = self._filters.T @ audio.reshape(len(audio), -1, len(self._filters)).transpose(1, 2, 0)
        stft = (re_im[:, ::2] + 1j * re_im[:, 1::2]).reshape(-1, _BLOCKS_PER_FRAME, len(_BAND_BINS), len(audio))
        # The result is scale invariant, so each frame is normalized to prevent float32 overflow and underflow.
        stft = stft / (np.abs(stft).max(axis=(1, 3), keepdims=True) + np.float32(1e-30))
        # The spatial covariance has the same nonzero eigenvalues as the smaller Gram matrix of the blocks.
        by_band = stft.swapaxes(1, 2)
        eigenvalues = np.linalg.eigvalsh((by_band @ by_band.conj().swapaxes(2, 3)).astype(np.complex128))
        scales = 1 / np.maximum(eigenvalues[..., -1], 1e-30)
        constants = np.square(eigenvalues * scales[..., None]).sum(axis=-1)
        beam_outputs = (stft.reshape(-1, len(audio)) @ steering).reshape(*stft.shape[:3], BEAM_COUNT)
        return _compute_images(beam_outputs, scales.astype(np.float32), constants, self._state, point_spread)

    def __call__(self, audio: np.ndarray) -> np.ndarray:
        """Return float32 images [frames, 484] for the complete frames of the next float32 `audio` [32, L]."""
        frame_size = _BLOCKS_PER_FRAME * len(self._filters)
        audio, step = audio[:, : audio.shape[1] - audio.shape[1] % frame_size], frame_size * _FRAME_BATCH_SIZE
        images = [self._process_batch(audio[:, start : start + step]) for start in range(0, audio.shape[1], step)]
        return np.concatenate([np.zeros((0, BEAM_COUNT), np.float32), *images])
