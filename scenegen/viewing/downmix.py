"""A stereo downmix of any microphone array, for listening. It is computed from the audio, without the labels.

Stereo, binaural and Ambisonic audio is decoded directly. For other arrays, each octave band is panned to its estimated
DOA. A pair of the microphones would not work, since most pairs also differ in height or depth. Nor would fixed beams:
above the spatial aliasing frequency, they swap left and right for about a third of all DOAs.
"""

import io
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import scipy.fft
import scipy.linalg
import soundfile
import soxr

from scenegen.acoustics.arrays import MicrophoneArray
from scenegen.acoustics.directions import make_fibonacci_sphere
from scenegen.acoustics.doa import find_resolved_axes, whiten_steering_vectors
from scenegen.support.pcm import float_to_pcm

_GRID = make_fibonacci_sphere(600)
_WINDOW_S = 0.01
_BLOCK_FRAMES = 8  # the STFT frames per DOA estimate
_BATCH_BLOCKS = 128  # transformed at once, which bounds the memory of a long scene
_BAND_EDGES_HZ = (0, 1000, 2000, 4000, 8000)
_MAX_ANALYSIS_HZ = 12000
_MAX_CHANNELS = 6
_SHARPNESS = 30  # of the softmax over DOAs; a flat steered response pans to the center
_MAX_PAN = 0.8  # the level difference of a fully lateral source is 19 dB
_EPSILON = 1e-20
_MP3_RATE = 32000
_MIN_LATERAL_COSINE = 0.96  # between the y axis and the axes that the array resolves


class _PannerDesign(NamedTuple):
    hop: int
    channels: np.ndarray
    band_starts: np.ndarray  # bin indices
    whitening: np.ndarray  # [analyzed bins, C, C]
    projections: np.ndarray  # [analyzed bins, 2 C², DOAs]: the outer products of the steering vectors, as reals
    band_weights: np.ndarray  # [bands, all bins], which interpolate between the band centers


@lru_cache(maxsize=2)
def _build_panner(array: MicrophoneArray, sample_rate: int) -> _PannerDesign:
    """Precompute the STFT size, the microphone subset and the steering data of `pan_by_doa`."""
    hop = scipy.fft.next_fast_len(round(_WINDOW_S * sample_rate / 2), real=True)
    frequencies_hz = np.fft.rfftfreq(2 * hop, 1 / sample_rate)
    analyzed_hz = frequencies_hz[frequencies_hz <= min(_MAX_ANALYSIS_HZ, 0.45 * sample_rate)]
    steering_vectors = array.compute_steering_vectors(analyzed_hz, _GRID).astype(np.complex64)
    # Column pivoting selects the microphones that differ most.
    pivots = scipy.linalg.qr(
        steering_vectors[..., analyzed_hz < 2000].reshape(array.channel_count, -1).T, mode="r", pivoting=True
    )
    channels = np.sort(pivots[1][:_MAX_CHANNELS])
    whitening, vectors = whiten_steering_vectors(steering_vectors[channels].T)
    products = np.ascontiguousarray(vectors.conj()[..., :, None] * vectors[..., None, :])
    projections = products.reshape(*vectors.shape[:2], -1).view(np.float32).swapaxes(1, 2)
    band_starts = np.unique(np.searchsorted(analyzed_hz, _BAND_EDGES_HZ))
    band_starts = band_starts[band_starts < len(analyzed_hz)]
    centers = (band_starts + np.append(band_starts[1:], len(analyzed_hz))) / 2
    band_weights = np.array([np.interp(np.arange(hop + 1), centers, row) for row in np.eye(len(centers))], np.float32)
    return _PannerDesign(hop, channels, band_starts, whitening, np.ascontiguousarray(projections), band_weights)


def _estimate_pans(stft: np.ndarray, design: _PannerDesign) -> np.ndarray:
    """Return the lateral coordinate [blocks, bands], +1 on the left, of the DOAs in `stft` [C, frames, bins]."""
    bin_count, channel_count = design.whitening.shape[:2]
    blocks = (stft[..., :bin_count].T @ design.whitening).reshape(bin_count, -1, _BLOCK_FRAMES, channel_count)
    covariances = blocks.conj().swapaxes(2, 3) @ blocks
    powers = np.einsum("btcc->bt", covariances).real + _EPSILON
    # Compression lets the weak partials resolve the aliasing of a strong one.
    covariances = (covariances / np.sqrt(powers)[..., None, None]).reshape(*powers.shape, -1).view(np.float32)
    edges = design.band_starts[1:]
    bands = zip(np.split(covariances, edges), np.split(design.projections, edges), strict=True)
    steered_powers = np.array([np.tensordot(band, projections, ([0, 2], [0, 1])) for band, projections in bands])
    totals = np.add.reduceat(np.sqrt(powers), design.band_starts)[..., None]
    scores = steered_powers / totals + steered_powers.sum(axis=0) / totals.sum(axis=0)
    probabilities = np.exp(_SHARPNESS * (scores - scores.max(axis=-1, keepdims=True)))
    return (probabilities @ _GRID[:, 1].astype(np.float32) / probabilities.sum(axis=-1)).T


def pan_by_doa(audio: np.ndarray, array: MicrophoneArray, sample_rate: int) -> np.ndarray:
    """Return the left and right signals [2, L] of float32 `audio` [C, L]."""
    design, sample_count = _build_panner(array, sample_rate), audio.shape[1]
    hop = design.hop
    frame_count = -(-(sample_count + hop) // (hop * _BLOCK_FRAMES)) * _BLOCK_FRAMES
    padded = np.pad(audio[design.channels], ((0, 0), (hop, frame_count * hop - sample_count)))
    frames = np.lib.stride_tricks.sliding_window_view(padded, 2 * hop, axis=1)[:, ::hop]
    window = np.sin(np.pi * (np.arange(2 * hop, dtype=np.float32) + 0.5) / (2 * hop))
    output = np.zeros((2, frame_count + 1, hop), np.float32)
    for start in range(0, frame_count, _BATCH_BLOCKS * _BLOCK_FRAMES):
        stft = scipy.fft.rfft(frames[:, start : start + _BATCH_BLOCKS * _BLOCK_FRAMES] * window)
        pans = _MAX_PAN * (_estimate_pans(stft, design) @ design.band_weights).repeat(_BLOCK_FRAMES, axis=0)
        # The mean magnitude has no null or shadow of one microphone, and one phase avoids the comb filter of a sum.
        magnitudes = np.abs(stft)
        mono = stft[0] * (magnitudes.mean(axis=0) / (magnitudes[0] + _EPSILON))
        signals = scipy.fft.irfft(mono * np.stack([1 + pans, 1 - pans])) * window
        stop = start + signals.shape[1]
        output[:, start:stop] += signals[..., :hop]
        output[:, start + 1 : stop + 1] += signals[..., hop:]
    return output.reshape(2, -1)[:, hop : hop + sample_count]


def can_resolve_left_right(array: MicrophoneArray | None, channel_count: int) -> bool:
    """Return whether `array` distinguishes left from right.

    `array` is None if its SOFA file is unavailable. Two channels are then assumed to be binaural, left ear first.
    """
    if array is None:
        return channel_count == 2
    return bool(np.linalg.norm(find_resolved_axes(array)[:, 1]) >= _MIN_LATERAL_COSINE)


def downmix_to_stereo(audio: np.ndarray, array: MicrophoneArray | None, sample_rate: int) -> np.ndarray:
    """Return int16 [L, 2] at full scale. It is mono if the array cannot distinguish left from right."""
    if not can_resolve_left_right(array, len(audio)):
        pair = audio[[0, 0]]
    elif array is None:
        pair = audio
    elif (channels := array.extract_stereo(audio)) is not None:
        pair = channels
    else:
        pair = pan_by_doa(audio, array, sample_rate)
    return float_to_pcm(np.ascontiguousarray(pair.T), normalize=True)[0]


def encode_mp3(pcm: np.ndarray, sample_rate: int) -> bytes:
    """Encode int16 `pcm` [L, channels] as MP3, attenuated by 3 dB because lossy coding raises peaks."""
    attenuated = soxr.resample(pcm * np.float32(0.7 / 32768), sample_rate, _MP3_RATE)
    soundfile.write(content := io.BytesIO(), attenuated, _MP3_RATE, format="MP3")
    return content.getvalue()
