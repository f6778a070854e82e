"""The signal processing that the input features of SAID and of the SELD network have in common."""

import math
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from scenegen.acoustics.arrays import TETRA

# The channel indices (i, j) of the six microphone pairs with i < j, as two lists.
_PAIR_CHANNELS = torch.combinations(torch.arange(TETRA.channel_count)).T.tolist()
PAIR_COUNT = len(_PAIR_CHANNELS[0])


def normalize_rms(audio: Tensor) -> Tensor:
    """Remove the DC offset of `audio` [batch, channels, samples], and scale each example to an RMS of 1.

    Real recordings are about 30 dB quieter than simulated scenes.
    """
    audio = audio - audio.mean(dim=-1, keepdim=True)
    return audio * audio.square().mean(dim=(1, 2), keepdim=True).clamp_min(1e-20).rsqrt()


def compute_stft(
    audio: Tensor, window: Tensor, hop: int, *, padding: int, pad_mode: Literal["constant", "reflect"] = "constant"
) -> Tensor:
    """Return the STFT [..., frames, bins] of `audio` [..., samples], extended by `padding` samples at each end.

    The FFT size is the length of `window`, and `hop` is in samples.
    """
    frames = F.pad(audio, (padding, padding), mode=pad_mode).unfold(-1, len(window), hop)
    return torch.fft.rfft(frames * window)


def compute_power(stft: Tensor) -> Tensor:
    """Return the squared magnitude of each complex value."""
    return stft.real.square() + stft.imag.square()


def compute_mel_filters(frequencies_hz: Tensor, band_count: int, max_frequency_hz: float) -> Tensor:
    """Return filters [bands, bins] from 0 Hz to `max_frequency_hz`, triangular on the mel scale as in Kaldi."""
    band_positions = torch.log1p(frequencies_hz / 700) / math.log1p(max_frequency_hz / 700) * (band_count + 1)
    return (1 - (band_positions - torch.arange(1, band_count + 1)[:, None]).abs()).clamp_min(0)


def compute_tetra_steering_vectors(frequencies_hz: np.ndarray, doa_vectors: np.ndarray) -> Tensor:
    """Return the steering vectors [4, DOAs, frequencies] of the `tetra` array for unit `doa_vectors` [DOAs, 3].

    Each steering vector has a norm of 1 over the four microphones.
    """
    steering_vectors = TETRA.compute_steering_vectors(frequencies_hz, doa_vectors)
    return torch.from_numpy(steering_vectors / np.linalg.norm(steering_vectors, axis=0))


def compute_cross_spectra(stft: Tensor) -> Tensor:
    """Return X_i · conj(X_j) [..., 6, n, bins] for each microphone pair.

    `stft` [..., 4, n, bins] is an STFT of n frames, or the steering vectors of n DOAs.
    """
    return stft[..., _PAIR_CHANNELS[0], :, :] * stft[..., _PAIR_CHANNELS[1], :, :].conj()
