"""The input features of Audio2Sph and its steered-response prior. These modules have no trainable parameters."""

import itertools

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from said.model import CHANNELS, SAMPLE_RATE
from said.model.layers import compute_cell_vectors
from said.model.sizes import ModelSize
from said.spectral import (
    PAIR_COUNT,
    compute_cross_spectra,
    compute_power,
    compute_stft,
    compute_tetra_steering_vectors,
    normalize_rms,
)

HOP = 480  # samples at 48 kHz, which is 10 ms

_BAND_EDGES_HZ = (150, 1500, 3000, 4500, 6000, 8000, 10000)
_ONSET_WINDOW_RADII_S = (0.25, 1.0)
_MAGNITUDE_FLOOR = 1e-3  # White noise with the RMS of the input has a magnitude of 1.


def _compute_band_edges(size: ModelSize) -> list[int]:
    """Return the edges of the prior's frequency bands as STFT bin indices."""
    return [round(frequency_hz * size.fft_size / SAMPLE_RATE) for frequency_hz in _BAND_EDGES_HZ]


class Spectrogram(nn.Module):
    """The STFT of the RMS-normalized audio, as log magnitudes and unit phasors."""

    window: Tensor

    def __init__(self, size: ModelSize) -> None:
        super().__init__()
        self.size = size
        window = torch.hann_window(size.fft_size)
        self.register_buffer("window", window / window.norm(), persistent=False)
        self.bins = max(size.bin_count, _compute_band_edges(size)[-1] * size.prior)
        self.channels = CHANNELS + 2 * (PAIR_COUNT if size.prior else CHANNELS)

    def forward(self, audio: Tensor) -> tuple[Tensor, Tensor]:
        """Return log magnitudes [batch, 4, time, bins] and phasors [batch, 4 or 6, time, bins].

        The phasors are those of the channels, or with the prior those of the microphone pairs' phase differences.
        """
        padding = (self.size.fft_size - HOP) // 2  # This centers STFT frame k on the k-th interval of 10 ms.
        stft = compute_stft(normalize_rms(audio), self.window, HOP, padding=padding)[..., : self.bins]
        power = compute_power(stft) + _MAGNITUDE_FLOOR**2
        phasors = stft * power.rsqrt()
        return 0.5 * power.log(), compute_cross_spectra(phasors) if self.size.prior else phasors


class SteeredResponse(nn.Module):
    """SRP-PHAT for each DOA of the grid: the match of the measured phase differences to those of the rigid sphere."""

    steering: Tensor  # [bins, 12, cells]: the real and imaginary part of each pair's expected phasor

    def __init__(self, size: ModelSize) -> None:
        super().__init__()
        self.time_step = size.time_step
        self.edges = _compute_band_edges(size)
        frequencies_hz = np.arange(self.edges[-1]) * SAMPLE_RATE / size.fft_size
        steering_vectors = compute_tetra_steering_vectors(frequencies_hz, compute_cell_vectors(size.grid))
        phasors = torch.view_as_real(compute_cross_spectra(steering_vectors.sgn())).float()
        self.register_buffer("steering", phasors.permute(2, 0, 3, 1).flatten(1, 2), persistent=False)
        self.channels = 3 * (len(self.edges) + 1)

    def average_cross_spectra(self, magnitudes: Tensor, phasors: Tensor) -> Tensor:
        """Return three normalized time averages [batch, frames, 3, bins, 12] of the microphone pairs' `phasors`.

        The first is over the encoder frame. The other two are weighted by onset strength, over triangular windows of
        ±0.25 s and ±1 s. An onset contains the direct sound before its reflections arrive.
        """
        levels = magnitudes[..., : self.edges[-1]].mean(dim=1)
        cross_spectra = torch.view_as_real(phasors[..., : self.edges[-1]]).permute(0, 2, 3, 1, 4).flatten(3)
        previous_levels = F.max_pool2d(F.pad(levels[:, None], (0, 0, 3, 0), mode="replicate"), (3, 1), 1)[:, 0, :-1]
        frame_means, onset_means = (
            values.unflatten(1, (-1, self.time_step)).mean(dim=2)
            for values in (cross_spectra, cross_spectra * (levels - previous_levels).clamp(0, 4).square()[..., None])
        )
        times_s = torch.arange(onset_means.shape[1], device=onset_means.device) * (self.time_step * HOP / SAMPLE_RATE)
        windows = [
            (1 - (times_s[:, None] - times_s).abs() / radius_s).clamp_min(0) for radius_s in _ONSET_WINDOW_RADII_S
        ]
        averages = torch.stack(
            [frame_means, *(torch.einsum("ts,bsfp->btfp", window, onset_means) for window in windows)], dim=2
        )
        return averages / (averages.square().mean(dim=(-2, -1), keepdim=True).sqrt() + 0.005)

    def forward(self, cross_spectra: Tensor) -> Tensor:
        """Return the features [frames, cells, channels] for `cross_spectra` [frames, 3, bins, 12].

        For each time average, they are the SRP of each band, the broadband SRP minus its maximum over the cells, and
        the broadband SRP attenuated exponentially by that difference.
        """
        band_srp = torch.stack(
            [
                cross_spectra[:, :, start:stop].flatten(2)
                @ self.steering[start:stop].flatten(0, 1)
                / (PAIR_COUNT * (stop - start))
                for start, stop in itertools.pairwise(self.edges)
            ],
            dim=-1,
        )
        broadband_srp = band_srp.mean(dim=-1, keepdim=True)
        relative_srp = broadband_srp - broadband_srp.amax(dim=2, keepdim=True)
        sharpened_srp = 2 * (16 * relative_srp).exp() * broadband_srp
        return torch.cat([band_srp, relative_srp, sharpened_srp], dim=-1).transpose(1, 2).flatten(2)
