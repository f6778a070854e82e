"""Envelopes of clips restricted to the passband of a scene.

The bank's envelopes cover the full band. Without this correction, a hop whose energy lies above a scene's band limit or
Nyquist frequency would be labeled active, although it is silent in the rendered audio.
"""

import math

import numpy as np

from scenegen.bank.format import BANK_RATE, HOP
from scenegen.bank.loudness import powers_to_envelope
from scenegen.support.jit import compile_kernel

BIN_WIDTH_HZ = BANK_RATE // HOP
FULL_BAND_HZ = 21_000  # Recordings have negligible energy above this, so a higher cutoff is not applied.
_NEGLIGIBLE_STOPBAND_FRACTION = 0.5  # Such a hop is at most 3 dB quieter than its full-band envelope value.
_MAX_ATTENUATION_DB = 30  # If the peak level drops by more, only spectral leakage and background noise remain.
_WINDOW = np.hanning(HOP).astype(np.float32)


@compile_kernel
def _compute_hop_energies(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the energy of each hop without its mean, and the energy of its first difference."""
    energies, difference_energies = np.empty(len(samples) // HOP), np.empty(len(samples) // HOP)
    for hop_index in range(len(energies)):
        block = samples[hop_index * HOP : (hop_index + 1) * HOP]
        total = squares = differences = np.float32(0)
        for i in range(HOP - 1):
            value = np.float32(block[i + 1]) - np.float32(block[0])
            difference = np.float32(block[i + 1]) - np.float32(block[i])
            total += value
            squares += value * value
            differences += difference * difference
        energies[hop_index], difference_energies[hop_index] = max(float(squares - total**2 / HOP), 1e-30), differences
    return energies, difference_energies


def limit_envelope(envelope: np.ndarray, samples: np.ndarray, cutoff_bin: int) -> np.ndarray:
    """Return `envelope` recomputed for the content of `samples` below `cutoff_bin` × `BIN_WIDTH_HZ`.

    The result is all zeros if that band has no significant energy.
    """
    energies, difference_energies = _compute_hop_energies(samples)
    # The first difference has at least this power gain above the cutoff. That bounds a hop's stopband
    # energy, so most hops need no FFT.
    stopband_gain = 4 * math.sin(math.pi * cutoff_bin / HOP) ** 2
    may_exceed_cutoff = difference_energies > _NEGLIGIBLE_STOPBAND_FRACTION * stopband_gain * energies
    if not len(hop_indices := np.flatnonzero(may_exceed_cutoff & (envelope > 0))):
        return envelope
    blocks = samples.reshape(-1, HOP)[hop_indices].astype(np.float32)
    power_stft = np.abs(np.fft.rfft((blocks - blocks.mean(axis=1, keepdims=True)) * _WINDOW)) ** 2 + 1e-30
    passband_fractions = power_stft[:, :cutoff_bin].sum(axis=1) / power_stft.sum(axis=1)
    if passband_fractions.min() >= 1 - _NEGLIGIBLE_STOPBAND_FRACTION:
        return envelope
    min_peak_energy = energies.max() * 10 ** (-_MAX_ATTENUATION_DB / 10)
    energies[hop_indices] *= passband_fractions
    limited = powers_to_envelope(energies)[0] * (envelope > 0) * (energies.max() >= min_peak_energy)
    # The bank's envelopes are read-only too, so Numba compiles each kernel for one array type only.
    limited.flags.writeable = False
    return limited
