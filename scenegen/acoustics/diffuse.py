"""Synthesis of isotropic diffuse fields, for late reverberation and ambient noise.

In each frame of about 10 ms, each frequency bin holds one plane wave with a random DOA and phase. The array's steering
vectors then produce the correct coherence between microphones, and one seed gives the same field for every array.
The magnitudes are deterministic, so each band decays smoothly at the requested rate.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from scenegen.acoustics.arrays import ARRAY_CACHE_SIZE, MicrophoneArray
from scenegen.acoustics.directions import make_fibonacci_sphere
from scenegen.acoustics.fft import apply_irfft
from scenegen.acoustics.filters import compute_roll_off
from scenegen.acoustics.rooms import compute_band_weights
from scenegen.support.jit import compile_kernel

_BIN_WIDTH_HZ = 94
_MAX_BIN_COUNT = 257  # at 48 kHz
_DOA_COUNT = 256
_PHASE_OFFSET_COUNT = 2048  # the offsets in _PHASORS at which a frame's phase sequence may start
_BATCH_SAMPLES = 2**16
# Drawing random numbers for each bin would be slow. Instead, a frame draws one of 256 lists that assign a DOA to each
# bin, and multiplies two sequences of random phasors. Across the lists, each bin has each DOA exactly once.
# The raw output of PCG64 is the same in all NumPy versions.
_DOA_LISTS = np.random.PCG64(0).random_raw((_MAX_BIN_COUNT, _DOA_COUNT)).argsort(axis=1)
_PHASORS = np.exp(
    2j * np.pi * (np.random.PCG64(1).random_raw((2, _PHASE_OFFSET_COUNT + _MAX_BIN_COUNT)) / 2**64)
).astype(np.complex64)


class Framing(NamedTuple):
    """The frame size and the overlap of the overlap-add synthesis, in samples."""

    size: int
    overlap: int

    @property
    def hop(self) -> int:
        return self.size - self.overlap


def get_framing(sample_rate: int) -> Framing:
    size = 2 ** round(math.log2(sample_rate / _BIN_WIDTH_HZ))
    return Framing(size, size // 4)


@lru_cache(maxsize=ARRAY_CACHE_SIZE)
def _compute_plane_wave_table(array: MicrophoneArray, sample_rate: int) -> np.ndarray:
    """Return the steering vectors [DOA lists, C, bins], scaled so that a frame has a power of 1."""
    fft_size, doas = get_framing(sample_rate).size, make_fibonacci_sphere(_DOA_COUNT)
    frequencies = np.fft.rfftfreq(fft_size)
    steering_vectors = array.compute_steering_vectors(frequencies * sample_rate, doas)
    if not array.is_measured:  # measured filters already include the roll-off
        steering_vectors = steering_vectors * compute_roll_off(frequencies)
    table = np.take_along_axis(steering_vectors, _DOA_LISTS[: len(frequencies)].T[None], axis=1)
    return np.ascontiguousarray((table * (frequencies > 0) * math.sqrt(fft_size)).swapaxes(0, 1), np.complex64)


@lru_cache(maxsize=ARRAY_CACHE_SIZE)
def _compute_bin_powers(array: MicrophoneArray, sample_rate: int) -> np.ndarray:
    """Return each bin's contribution [bins] to the mean power of the channels, at a gain of 1."""
    table = _compute_plane_wave_table(array, sample_rate)
    return 2 * np.mean(np.abs(table) ** 2, axis=(0, 1)) / get_framing(sample_rate).size ** 2


@lru_cache(maxsize=4)
def _make_window(framing: Framing) -> np.ndarray:
    """Return a window whose overlapping ends are power complementary."""
    edge_distances = np.minimum(np.arange(framing.size), framing.size - np.arange(framing.size))
    return np.sin(np.pi / 2 * np.minimum(1, edge_distances / framing.overlap)).astype(np.float32)


@compile_kernel
def _synthesize_stft(
    table: np.ndarray, phasors: np.ndarray, random_words: np.ndarray, gains: np.ndarray, decays: np.ndarray
) -> np.ndarray:
    """Return an STFT [frames, C, bins] with one frame for each of `random_words`. `gains` decay in place."""
    stft = np.empty((len(random_words), *table.shape[1:]), np.complex64)
    bin_count, amplitudes = len(gains), np.empty(len(gains), np.complex64)
    for frame in range(len(random_words)):
        word = np.int64(random_words[frame] >> np.uint64(1))
        phasors_a, phasors_b = (
            phasors[0, word % _PHASE_OFFSET_COUNT :],
            phasors[1, word // _PHASE_OFFSET_COUNT % _PHASE_OFFSET_COUNT :],
        )
        for k in range(bin_count):
            amplitudes[k] = phasors_a[k] * phasors_b[k] * gains[k]
        components = gains.view(np.float32)
        for k in range(len(components)):
            components[k] = components[k] * decays[k] if abs(components[k]) > 1e-15 else 0  # denormals are slow
        for channel in range(table.shape[1]):
            target, waves = stft[frame, channel], table[word // _PHASE_OFFSET_COUNT**2 % _DOA_COUNT, channel]
            for k in range(bin_count):
                target[k] = waves[k] * amplitudes[k]
    return stft


@compile_kernel
def _add_windowed_frames(out: np.ndarray, frames: np.ndarray, window: np.ndarray, offset: int, hop: int) -> None:
    """Overlap-add `frames` [n, C, 1 + size + 1] to `out` [C, L], starting at the possibly negative `offset`."""
    for frame in range(len(frames)):
        start = offset + frame * hop
        skipped = max(0, -start)
        for channel in range(len(out)):
            target, samples, weights = (
                out[channel, start + skipped :],
                frames[frame, channel, 1 + skipped : -1],
                window[skipped:],
            )
            for i in range(min(len(samples), len(target))):
                target[i] += samples[i] * weights[i]


def add_diffuse_field(
    out: np.ndarray,
    array: MicrophoneArray,
    sample_rate: int,
    *,
    start: int,
    gains: np.ndarray,
    decays: np.ndarray,
    seed: int,
) -> None:
    """Add a diffuse field to `out` [C, L]. Its first frame fades in from sample `start`.

    `gains` [bins] of 1 give a power of 1 at an omnidirectional microphone. Each frame multiplies them by `decays`.
    At a half or a quarter of the sample rate, the same seed gives the low-frequency part of the same field.
    """
    framing, table = get_framing(sample_rate), _compute_plane_wave_table(array, sample_rate)
    rng = np.random.PCG64(seed)
    gains, decays = gains.astype(np.complex64), decays.astype(np.float32).repeat(2)
    batch_size = max(1, _BATCH_SAMPLES // (framing.size * len(out)))
    for offset in range(start, out.shape[1], batch_size * framing.hop):
        frame_count = min(batch_size, -((offset - out.shape[1]) // framing.hop))
        stft = _synthesize_stft(table, _PHASORS, rng.random_raw(frame_count), gains, decays)
        frames = stft.view(np.float32)
        apply_irfft(frames.reshape(-1, framing.size + 2)[:, 1:-1])  # a packed spectrum, because the DC bin is zero
        _add_windowed_frames(out, frames, _make_window(framing), offset, framing.hop)


def compute_noise_gains(
    array: MicrophoneArray, sample_rate: int, spectrum_db: np.ndarray, limit_hz: float, rms: float
) -> np.ndarray:
    """Return the gains [bins] of a field with the spectral density `spectrum_db` [bands] and the overall `rms`."""
    framing = get_framing(sample_rate)
    gains = 10 ** (spectrum_db @ compute_band_weights(framing.size, sample_rate) / 20)
    # Each bin leaks into its neighbors, so the highest one stays five bins below `limit_hz`.
    gains *= np.fft.rfftfreq(framing.size, 1 / sample_rate) < limit_hz - 5 * _BIN_WIDTH_HZ
    return gains * (rms / math.sqrt(gains**2 @ _compute_bin_powers(array, sample_rate)))


def add_stationary_field(
    out: np.ndarray, array: MicrophoneArray, sample_rate: int, *, gains: np.ndarray, seed: int, decimation: int = 1
) -> None:
    """Add diffuse noise of constant level to `out` [C, L]. `gains` [bins] are for `decimation` × `sample_rate`."""
    framing = get_framing(sample_rate)
    gains = gains[: framing.size // 2 + 1] / math.sqrt(decimation)
    add_diffuse_field(
        out, array, sample_rate, start=-framing.overlap, gains=gains, decays=np.ones(len(gains)), seed=seed
    )
