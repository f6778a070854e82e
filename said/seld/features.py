"""The input features of the SELD network. These modules have no trainable parameters."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from said.seld import CLIP_FRAMES, HOP
from said.spectral import (
    compute_cross_spectra,
    compute_mel_filters,
    compute_power,
    compute_stft,
    compute_tetra_steering_vectors,
    normalize_rms,
)
from scenegen.acoustics.directions import make_fibonacci_sphere
from scenegen.dcase import SAMPLE_RATE

_FFT_SIZE = 512
_BAND_COUNT, _BANDS_PER_GROUP = 64, 16
_DOA_COUNT = 384
_SOFTMAX_SCALE = 20.0  # It multiplies the steered power after that is standardized over the DOAs.
_BOX_BIN_COUNT = 37
_POWER_FLOOR = 1e-4  # It is added to each band's power, for a clip with an RMS of 1.


def _compute_clip_stft(audio: Tensor) -> Tensor:
    """Return the STFT [batch, 4, 128, 257] of `audio` [batch, 4, samples]."""
    window = torch.hann_window(_FFT_SIZE, device=audio.device)
    return compute_stft(audio, window, HOP, padding=_FFT_SIZE // 2)[:, :, :CLIP_FRAMES]


class BenchmarkFeatures(nn.Module):
    """The four STFT magnitudes, and the three phase differences to the first channel: [batch, 7, 128, 257]."""

    def forward(self, audio: Tensor) -> Tensor:
        stft = _compute_clip_stft(audio)
        phases = stft.angle()
        return torch.cat([stft.abs(), (phases[:, 1:] - phases[:, :1]) % math.tau], dim=1)


class SpatialFeatures(nn.Module):
    """Four log-mel spectrograms of the RMS-normalized audio, and a DOA vector per band: [batch, 7, 128, 64].

    For FOA, the vector is the normalized intensity vector. For MIC, it is the mean of 384 candidate DOAs, weighted by
    a softmax of the match between each DOA's steering vector and the band's spatial covariance matrix.
    """

    mel: Tensor  # [bins, bands]
    steering: Tensor  # [1, bands, DOAs, 16]: each DOA's spatial covariance, minus the mean over the DOAs
    scatter: Tensor  # [1, bands, 16, 16]: the covariance of `steering` over the DOAs
    vectors: Tensor  # [1, bands, DOAs, 16]: the unit DOA vectors, padded with zeros

    def __init__(self, format: str) -> None:
        super().__init__()
        frequencies_hz = torch.fft.rfftfreq(_FFT_SIZE, 1 / SAMPLE_RATE)
        mel = compute_mel_filters(frequencies_hz, _BAND_COUNT, SAMPLE_RATE / 2).T / _FFT_SIZE
        self.register_buffer("mel", mel, persistent=False)
        self.format = format
        # The filter matrix is sparse, so each group of adjacent bands is multiplied only with the bins that it covers.
        self._groups = []
        for bands in (slice(start, start + _BANDS_PER_GROUP) for start in range(0, _BAND_COUNT, _BANDS_PER_GROUP)):
            bins = mel[:, bands].any(dim=1).nonzero()
            self._groups.append((slice(2 * int(bins[0]), 2 * int(bins[-1]) + 2), bands))
        doa_vectors = make_fibonacci_sphere(_DOA_COUNT)
        band_centers_hz = (frequencies_hz @ mel / mel.sum(dim=0)).double().numpy()
        steering_vectors = compute_tetra_steering_vectors(band_centers_hz, doa_vectors)
        cross_spectra = 2 * compute_cross_spectra(steering_vectors)
        covariances = torch.cat([compute_power(steering_vectors), cross_spectra.real, cross_spectra.imag])
        steering = covariances.permute(2, 1, 0)[None]
        steering -= steering.mean(dim=2, keepdim=True)
        for name, tensor in {
            "steering": steering,
            "scatter": steering.mT @ steering / _DOA_COUNT,
            "vectors": F.pad(torch.tensor(doa_vectors), (0, steering.shape[-1] - 3)).expand_as(steering),
        }.items():
            self.register_buffer(name, tensor.float().contiguous(), persistent=False)

    def _apply_mel_filters(self, products: Tensor) -> Tensor:
        """Sum `products` [..., bins × 2], which interleave those of the real and imaginary parts, to [..., bands]."""
        weights = self.mel.repeat_interleave(2, dim=0)
        return torch.cat([products[..., bins] @ weights[bins, bands] for bins, bands in self._groups], dim=-1)

    def forward(self, audio: Tensor) -> Tensor:
        stft = _compute_clip_stft(normalize_rms(audio))
        interleaved = torch.view_as_real(stft).flatten(-2)
        powers = self._apply_mel_filters(interleaved * interleaved)
        total_power = powers.sum(dim=1, keepdim=True) + _POWER_FLOOR
        if self.format == "foa":
            vectors = 2 * self._apply_mel_filters(interleaved[:, :1] * interleaved[:, 1:])[:, [2, 0, 1]] / total_power
        else:
            cross_spectra = compute_cross_spectra(stft)
            covariance = torch.cat([powers, cross_spectra.real @ self.mel, cross_spectra.imag @ self.mel], dim=1)
            # Pooling to frames of 20 ms halves the computation.
            covariance = F.avg_pool2d(covariance, (2, 1)) / F.avg_pool2d(total_power, (2, 1))
            queries = covariance.permute(3, 0, 2, 1).flatten(1, 2)[None].contiguous()  # [1, bands, batch × frames, 16]
            score_std = ((queries @ self.scatter) * queries).sum(dim=-1, keepdim=True).clamp_min(1e-10).sqrt()
            # The softmax-weighted mean is an attention operation, whose fused kernel is faster than separate steps.
            doas = F.scaled_dot_product_attention(
                queries / score_std, self.steering, self.vectors, scale=_SOFTMAX_SCALE
            )
            vectors = doas[0, ..., :3].unflatten(1, (len(audio), -1)).permute(1, 3, 2, 0).repeat_interleave(2, dim=2)
        return torch.cat([(powers + _POWER_FLOOR).log() / 5 + 1, vectors], dim=1)


def encode_boxes(boxes: Tensor) -> Tensor:
    """Encode `boxes` [batch, 6, 4] as [batch, 444]: per box and axis, a Gaussian of its center and size on 37 bins."""
    centers, sizes = boxes.transpose(1, 2)[:, :2, :, None], boxes.transpose(1, 2)[:, 2:, :, None]
    bins, last_bin = torch.arange(_BOX_BIN_COUNT, device=boxes.device), _BOX_BIN_COUNT - 1
    gaussians = torch.exp(-(((bins - last_bin * centers) / (last_bin / 2 * sizes.clamp_min(1e-6))) ** 2))
    return (gaussians * (sizes > 0)).flatten(1)
