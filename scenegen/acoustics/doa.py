"""DOA estimation for one source, with any array, by steered response power (SRP).

For reverberant audio, the channels are first whitened for a diffuse field, and the part of each STFT frame that the
preceding frames predict is subtracted, so that the direct sound dominates the residual.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import scipy.fft

from scenegen.acoustics import SPEED_OF_SOUND
from scenegen.acoustics.arrays import MicrophoneArray
from scenegen.acoustics.directions import make_fibonacci_sphere

CONTEXT_S = 0.04  # of audio before the analyzed samples, for the prediction and the onset weights

_DOA_GRID = make_fibonacci_sphere(3000)  # 3.7° apart
_BAND_HZ = (400, 6000)
_WINDOW_S = 0.008  # short enough to separate onsets from their reflections
_MAX_BIN_COUNT = 64
_WHITENING_LOADING = 0.2  # relative to the mean eigenvalue; it limits the gain of sensor noise
_PREDICTION_FRAMES, _PREDICTION_CHANNELS = 4, 4
_PREDICTION_LOADING = 1e-3
_AMBIGUITY_TOLERANCE = 0.02  # of the range of the steered response power
_MIN_EXTENT_M, _MIN_EXTENT_RATIO = 0.005, 0.1  # an array that is thinner along an axis does not resolve that axis
_MIN_DIRECTNESS = 0.4  # 1 is a single wavefront, and 0 a diffuse field
_PEAK_WIDTH_DEG, _MIN_PEAK_MARGIN = 30, 0.08  # over all DOAs outside the peak, as a fraction of the same range
_MIN_BIN_COUNT = 4
_MIN_DISTANCE_RADII = 3
_EPSILON = 1e-20


class DoaEstimate(NamedTuple):
    candidates: np.ndarray  # unit vectors [n, 3]; several if the array cannot distinguish them
    is_reliable: bool  # whether one wavefront dominates the signal; no label is needed to decide this


@lru_cache(maxsize=2)
def find_resolved_axes(array: MicrophoneArray) -> np.ndarray:
    """Return orthonormal axes [rank, 3] along which the microphones differ in position or in directivity.

    The rank is 1 for a linear array, a head or stereo, and 2 for a planar array.
    """
    _, extents_m, axes = np.linalg.svd(array.baselines_m, full_matrices=False)
    return axes[extents_m > max(_MIN_EXTENT_M, _MIN_EXTENT_RATIO * extents_m[0])]


def compute_doa_errors_deg(estimate: DoaEstimate, references: np.ndarray, array: MicrophoneArray) -> np.ndarray:
    """Return the angle [n] from each unit vector of `references` [n, 3] to the nearest equivalent of `estimate`.

    Equivalents are the mirror image for a planar array, and the cone around the axis of a linear array.
    """
    axes = find_resolved_axes(array)

    def fold_vectors(vectors: np.ndarray) -> np.ndarray:
        resolved = vectors @ axes.T
        return np.column_stack([resolved, np.sqrt((1 - np.square(resolved).sum(axis=1)).clip(0))])

    cosines = fold_vectors(estimate.candidates) @ fold_vectors(references).T
    return np.degrees(np.arccos(cosines.max(axis=0).clip(-1, 1)))


@lru_cache(maxsize=2)
def _compute_steering_table(array: MicrophoneArray, sample_rate: int) -> tuple[int, np.ndarray, np.ndarray]:
    """Return the FFT size, the indices of the analyzed bins, and unit-norm steering vectors [bins, DOAs, C]."""
    fft_size = scipy.fft.next_fast_len(round(max(_WINDOW_S, array.radius_m / 20) * sample_rate), real=True)
    frequencies_hz = np.fft.rfftfreq(fft_size, 1 / sample_rate)
    bins = np.flatnonzero((frequencies_hz >= _BAND_HZ[0]) & (frequencies_hz <= min(_BAND_HZ[1], 0.4 * sample_rate)))
    bins = bins[:: -(-len(bins) // _MAX_BIN_COUNT)]
    vectors = array.compute_steering_vectors(frequencies_hz[bins], _DOA_GRID).astype(np.complex64).T
    return fft_size, bins, np.ascontiguousarray(_normalize_vectors(vectors))


def estimate_impulse_doas(direct_sound: np.ndarray, array: MicrophoneArray, sample_rate: int) -> np.ndarray:
    """Return the DOAs [n, 3] that best fit the `direct_sound` [C, taps] of an RIR.

    There are several for a linear or planar array, which cannot distinguish a DOA from its mirror images.
    """
    fft_size, bins, vectors = _compute_steering_table(array, sample_rate)
    spectrum = np.fft.rfft(direct_sound, fft_size)[:, bins].T.astype(np.complex64)
    srp = np.square(np.abs(vectors @ spectrum.conj()[..., None])).sum(axis=(0, 2))
    tolerance = _AMBIGUITY_TOLERANCE if len(find_resolved_axes(array)) < 3 else 0
    return _DOA_GRID[srp >= srp.max() - tolerance * np.ptp(srp)]


def _normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + _EPSILON)


def _transpose_conjugate(matrices: np.ndarray) -> np.ndarray:
    return matrices.conj().swapaxes(1, 2)


def _sum_channel_powers(stft: np.ndarray) -> np.ndarray:
    re_im = stft.view(np.float32)
    return np.einsum("btc,btc->bt", re_im, re_im) + _EPSILON


def whiten_steering_vectors(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return matrices [bins, C, C] that whiten a diffuse field, and `vectors` [bins, DOAs, C] whitened and normalized.

    The DOAs must cover the sphere evenly. The whitened channels are in descending order of their diffuse-field power.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(_transpose_conjugate(vectors) @ vectors)
    eigenvalues /= eigenvalues.mean(axis=1, keepdims=True) + _EPSILON
    matrices = np.ascontiguousarray((eigenvectors / np.sqrt(eigenvalues + _WHITENING_LOADING)[:, None])[..., ::-1])
    return matrices, _normalize_vectors(vectors @ matrices)


@lru_cache(maxsize=2)
def _compute_whitening(array: MicrophoneArray, sample_rate: int) -> tuple[np.ndarray, np.ndarray]:
    return whiten_steering_vectors(_compute_steering_table(array, sample_rate)[2])


def _subtract_prediction(stft: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the residual of a weighted linear prediction of `stft` [bins, frames, C] from its preceding frames."""
    padded = np.pad(stft[..., :_PREDICTION_CHANNELS], ((0, 0), (_PREDICTION_FRAMES, 0), (0, 0)))
    history = np.concatenate([padded[:, lag : lag + stft.shape[1]] for lag in range(_PREDICTION_FRAMES)], axis=-1)
    weighted = _transpose_conjugate(history * weights[..., None])
    correlation = weighted @ history
    diagonal = np.einsum("bii->bi", correlation)
    diagonal += _PREDICTION_LOADING * diagonal.mean(axis=1, keepdims=True) + _EPSILON
    return stft - history @ np.linalg.solve(correlation, weighted @ stft)


def _find_peak(srp: np.ndarray, array: MicrophoneArray) -> tuple[np.ndarray, bool]:
    """Return the DOAs [n, 3] that maximize `srp` on the grid, and whether no other peak is nearly as high."""
    deficits = (srp.max() - srp) / max(np.ptp(srp), 1e-3 * srp.max(), _EPSILON)
    if len(find_resolved_axes(array)) < 3 or array.channel_count < 4:  # the maximum is not unique
        return _DOA_GRID[deficits <= _AMBIGUITY_TOLERANCE], True
    peak = _DOA_GRID[srp.argmax()]
    is_outside = _DOA_GRID @ peak < math.cos(math.radians(_PEAK_WIDTH_DEG))
    return peak[None], bool(deficits[is_outside].min() >= _MIN_PEAK_MARGIN)


def estimate_doa(
    audio: np.ndarray, mask: np.ndarray, array: MicrophoneArray, sample_rate: int, *, distance_m: float = math.inf
) -> DoaEstimate | None:
    """Estimate the DOA in the samples of float32 `audio` [C, L] that the boolean `mask` [L] selects.

    Return None if there is no signal, or if a wave from `distance_m` is not plane across the array.
    """
    fft_size, bins, _ = _compute_steering_table(array, sample_rate)
    # Up to this frequency, the wavefront's curvature across the array is under a quarter of a wavelength.
    max_hz = SPEED_OF_SOUND * distance_m / (2 * array.radius_m**2 + _EPSILON)
    bins = bins[bins * sample_rate / fft_size <= max_hz]
    is_too_near = len(bins) < _MIN_BIN_COUNT or distance_m < _MIN_DISTANCE_RADII * array.radius_m
    if is_too_near or audio.shape[1] < 3 * fft_size:
        return None
    whitening, vectors = (table[: len(bins)] for table in _compute_whitening(array, sample_rate))
    hop = fft_size // 2
    frames = np.lib.stride_tricks.sliding_window_view(audio, fft_size, axis=1)[:, ::hop]
    stft = scipy.fft.rfft(frames * np.hanning(fft_size).astype(np.float32))[..., bins].T
    frame_mask = mask[hop::hop][: stft.shape[1]]
    if not stft[:, frame_mask].any():
        return None
    stft = np.ascontiguousarray(stft / np.abs(stft).max()) @ whitening
    powers = _sum_channel_powers(stft)
    residual = _subtract_prediction(stft, frame_mask / (powers + 0.01 * powers.mean(axis=1, keepdims=True)))
    # Onsets precede their reflections. The square roots keep loud frames and loud bins from dominating the estimate.
    onsets = np.zeros_like(powers)
    onsets[:, 3:] = (1 - np.maximum(powers[:, 1:-2], powers[:, :-3]) / powers[:, 3:]).clip(0)
    weights = onsets * frame_mask / np.sqrt(_sum_channel_powers(residual))
    eigenvalues, eigenvectors = np.linalg.eigh(_transpose_conjugate(residual * weights[..., None]) @ residual)
    eigenvalues /= np.sqrt(eigenvalues.sum(axis=1, keepdims=True).clip(_EPSILON))
    if eigenvalues.sum() <= 0:
        return None
    srp = (eigenvalues[:, -1] - eigenvalues[:, -2]) @ np.square(np.abs(vectors @ eigenvectors[..., -1:]))[..., 0]
    directness = (array.channel_count * eigenvalues[:, -1].sum() / eigenvalues.sum() - 1) / (array.channel_count - 1)
    candidates, is_distinct = _find_peak(srp, array)
    return DoaEstimate(candidates, is_distinct and bool(directness >= _MIN_DIRECTNESS))
