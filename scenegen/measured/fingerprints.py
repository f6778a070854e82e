"""Fingerprints of noise recordings and RIRs: short excerpts for the bank's duplicate detection.

An excerpt is cut at a peak of its signal, so a copy or a part gives the same excerpt regardless of its start time.
"""

from collections.abc import Iterable, Iterator
from functools import cache
from tempfile import TemporaryFile

import numpy as np
import soxr

from scenegen.bank.duplicate_detection import find_duplicate_pairs
from scenegen.bank.format import HOPS_PER_S
from scenegen.support.filesystem import get_cache_directory

FINGERPRINT_RATE = 8000  # high enough that a shift by half a sample keeps the correlation in _BAND_HZ
_HOP = FINGERPRINT_RATE // HOPS_PER_S
_EXCERPT_SAMPLES = 48 * _HOP
_BAND_HZ = (150, 1200)  # above low-frequency noise, and where lossy codecs keep the waveform
_BAND = np.digitize(np.fft.rfftfreq(_EXCERPT_SAMPLES, 1 / FINGERPRINT_RATE), _BAND_HZ) == 1
_PEAK_SPACING = FINGERPRINT_RATE // 2  # the minimum distance in samples between the peaks of two excerpts
_MIN_EXCERPT_COUNT = 3  # even for a short recording, since lossy coding may change which peak is the highest
_HASH_SAMPLES = 10 * FINGERPRINT_RATE
_REVERB_DELAY_S = 0.005  # skips the direct path, which is similar in all rooms
_MIN_REVERB_ENERGY = 1e-4  # relative to the energy of the RIR


@cache
def _design_band_filter() -> np.ndarray:
    from scipy.signal import butter

    return butter(3, _BAND_HZ, "bandpass", fs=FINGERPRINT_RATE, output="sos")


def filter_band(signal: np.ndarray) -> np.ndarray:
    """Band-pass a mono `signal` at `FINGERPRINT_RATE` to the band in which fingerprints are compared."""
    from scipy.signal import sosfilt

    return sosfilt(_design_band_filter(), signal).astype(np.float32) if len(signal) else signal


def hash_waveform(signal: np.ndarray) -> float:
    """Return a number in [0, 1) that is uniform over recordings, and nearly equal for copies of one.

    It is the phase of the signal's projection on a chirp. Gain, resampling and lossy coding hardly change that.
    """
    if not signal[:_HASH_SAMPLES].any():  # otherwise all files that begin with digital silence would have the same hash
        signal = np.trim_zeros(signal)
    times_s = np.arange(len(signal[:_HASH_SAMPLES])) / FINGERPRINT_RATE % 1
    chirp = np.exp(2j * np.pi * times_s * (300 + 300 * times_s))
    return float(np.angle(signal[:_HASH_SAMPLES] @ chirp) / (2 * np.pi) % 1 % 1)


def _suppress_tones(excerpt: np.ndarray) -> np.ndarray:
    """Clip the spectral peaks, so that a hum that occurs in two recordings does not make them correlate."""
    taper = np.minimum(1, 4 * np.bartlett(_EXCERPT_SAMPLES))
    spectrum = np.fft.rfft(excerpt * taper) * _BAND
    magnitudes = np.abs(spectrum)
    return np.fft.irfft(spectrum / (np.maximum(magnitudes, np.sort(magnitudes[_BAND])[-_BAND.sum() // 5]) + 1e-30))


def extract_noise_excerpts(signal: np.ndarray) -> Iterator[np.ndarray]:
    """Yield one or two excerpts per second of a `signal` from `filter_band`."""
    from scipy.ndimage import gaussian_filter1d
    from scipy.signal import find_peaks

    if len(signal) <= _EXCERPT_SAMPLES:
        return
    powers = gaussian_filter1d(np.square(signal), _HOP / 8)[_EXCERPT_SAMPLES // 2 : -_EXCERPT_SAMPLES // 2]
    peaks = find_peaks(powers)[0]
    highest = peaks[np.argsort(powers[peaks])[-_MIN_EXCERPT_COUNT:]]
    for start in np.union1d(highest, find_peaks(powers, distance=_PEAK_SPACING)[0]):
        yield _suppress_tones(signal[start : start + _EXCERPT_SAMPLES])


def extract_rir_excerpts(rir: np.ndarray, arrival_index: int, sample_rate: int) -> Iterator[np.ndarray]:
    """Yield one excerpt of the reverberation of a mono `rir`, or none if the RIR is anechoic."""
    from scipy.ndimage import uniform_filter1d

    reverb = rir[arrival_index + round(_REVERB_DELAY_S * sample_rate) :][: sample_rate // 2]
    if reverb @ reverb <= _MIN_REVERB_ENERGY * (rir @ rir):
        return
    reverb = filter_band(
        soxr.resample(np.pad(reverb, (0, sample_rate // 2 - len(reverb))), sample_rate, FINGERPRINT_RATE)
    )
    # Most of the decay is removed, so that one strong reflection does not make two RIRs correlate.
    powers = uniform_filter1d(np.square(reverb[:_EXCERPT_SAMPLES], dtype=float), 2 * _HOP)
    if powers.max() > 0:
        yield reverb[:_EXCERPT_SAMPLES] / np.maximum(powers, 1e-4 * powers.max()) ** 0.4


def find_duplicate_items(excerpts: Iterable[tuple[int, np.ndarray]]) -> list[tuple[int, int]]:
    """Return the index pairs of items that contain the same audio. `excerpts` are (item index, excerpt) pairs."""
    item_indices = []
    with TemporaryFile(dir=get_cache_directory("measured")) as file:
        for index, excerpt in excerpts:
            if peak := np.abs(excerpt).max():
                item_indices.append(index)
                file.write(np.rint(excerpt * (32767 / peak)).astype(np.int16).tobytes())
        if len(set(item_indices)) < 2:
            return []
        file.flush()
        waveforms = np.asarray(np.memmap(file, np.int16, "r")).reshape(-1, _EXCERPT_SAMPLES)
        return sorted(find_duplicate_pairs(waveforms, item_indices, _HOP))
