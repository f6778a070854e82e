"""Encoders of the sound classes in each frame, regardless of DOA: PaSST-S, and a small CNN that needs no download."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from said.model import SAMPLE_RATE
from said.model.sizes import ModelSize
from said.spectral import compute_mel_filters, compute_power, compute_stft, normalize_rms

_PASST_SAMPLE_RATE = 32_000
_FFT_SIZE, _WINDOW_SAMPLES, _HOP = 1024, 800, 320
_INPUT_RMS = 0.05  # This is about the RMS of the clips that PaSST was trained on.


class LogMel(nn.Module):
    """The log-mel spectrogram that PaSST expects at 32 kHz: pre-emphasis, 25 ms windows and a 10 ms hop."""

    window: Tensor
    filters: Tensor

    def __init__(self, band_count: int, max_frequency_hz: float) -> None:
        super().__init__()
        frequencies_hz = torch.arange(_FFT_SIZE // 2 + 1) * (_PASST_SAMPLE_RATE / _FFT_SIZE)
        filters = compute_mel_filters(frequencies_hz, band_count, max_frequency_hz)
        self.register_buffer("filters", filters, persistent=False)
        window = F.pad(torch.hann_window(_WINDOW_SAMPLES, periodic=False), [(_FFT_SIZE - _WINDOW_SAMPLES) // 2] * 2)
        self.register_buffer("window", window, persistent=False)

    def forward(self, audio: Tensor) -> Tensor:
        """Return [batch, bands, frames] for mono `audio` [batch, samples]."""
        emphasized = audio[:, 1:] - 0.97 * audio[:, :-1]
        stft = compute_stft(emphasized, self.window, _HOP, padding=_FFT_SIZE // 2, pad_mode="reflect")
        return ((self.filters @ compute_power(stft.mT) + 1e-5).log() + 4.5) / 5


class PasstBlock(nn.Module):
    """A pre-norm transformer block with the parameter names of PaSST."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = nn.LayerNorm(width, eps=1e-6), nn.LayerNorm(width, eps=1e-6)
        self.attn = nn.ModuleDict({"qkv": nn.Linear(width, 3 * width), "proj": nn.Linear(width, width)})
        self.mlp = nn.ModuleDict({"fc1": nn.Linear(width, 4 * width), "fc2": nn.Linear(4 * width, width)})

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.attn["qkv"](self.norm1(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.attn["proj"](F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))
        return x + self.mlp["fc2"](F.gelu(self.mlp["fc1"](self.norm2(x))))


class PaSST(nn.Module):
    """PaSST-S (Koutini et al.), with the parameter names of the published checkpoints. It accepts up to 10 s."""

    width = 768

    def __init__(self) -> None:
        super().__init__()
        self.mel = LogMel(128, 15_000)
        self.patch_embed = nn.ModuleDict({"proj": nn.Conv2d(1, self.width, 16, stride=10)})
        self.cls_token, self.dist_token, self.new_pos_embed, self.freq_new_pos_embed, self.time_new_pos_embed = (
            nn.Parameter(0.02 * torch.randn(shape))
            for shape in [(1, 1, self.width)] * 2 + [(1, 2, self.width), (1, self.width, 12, 1), (1, self.width, 1, 99)]
        )
        self.blocks = nn.Sequential(*(PasstBlock(self.width, 12) for _ in range(12)))
        self.norm = nn.LayerNorm(self.width, eps=1e-6)

    def load_published_weights(self, weights: dict[str, Tensor]) -> None:
        """Load a published state dict, except for its classification heads for the 527 AudioSet classes."""
        self.load_state_dict({name: value for name, value in weights.items() if not name.startswith("head")})

    def compute_tokens(self, mel: Tensor) -> Tensor:
        """Return [batch, 2 + 12 × frames, width]: the class and distillation tokens, then the patches by frequency."""
        patches = self.patch_embed["proj"](mel[:, None])
        patches = patches + self.time_new_pos_embed[..., : patches.shape[-1]] + self.freq_new_pos_embed
        prefix_tokens = torch.cat([self.cls_token, self.dist_token], dim=1) + self.new_pos_embed
        return self.norm(
            self.blocks(torch.cat([prefix_tokens.expand(len(mel), -1, -1), patches.flatten(2).transpose(1, 2)], 1))
        )

    def forward(self, mel: Tensor) -> Tensor:
        """Return an embedding [batch, frames, width] for each 100 ms frame of `mel` [batch, bands, mel frames]."""
        # Patches are 16 mel frames wide with a stride of 10, so a padding of 3 centers them on the 100 ms frames.
        return self.compute_tokens(F.pad(mel, (3, 3), mode="replicate"))[:, 2:].unflatten(1, (12, -1)).mean(dim=1)


class MelEncoder(nn.Module):
    """A small convolutional alternative to PaSST, which is trained from scratch."""

    width = 96

    def __init__(self) -> None:
        super().__init__()
        self.mel = LogMel(64, 11_000)  # The real recordings have no content above 12 kHz.

        def build_block(convolution: nn.Conv1d | nn.Conv2d) -> nn.Module:
            return nn.Sequential(convolution, nn.GroupNorm(1, convolution.out_channels), nn.GELU())

        self.local = nn.Sequential(
            build_block(nn.Conv2d(1, 16, (5, 4), stride=2, padding=(2, 1))),
            build_block(nn.Conv2d(16, 24, (3, 5), stride=(2, 5), padding=(1, 0))),
        )
        self.mix = build_block(nn.Conv1d(24 * 16, self.width, 1))
        self.context = nn.ModuleList(
            build_block(nn.Conv1d(self.width, self.width, 3, padding=dilation, dilation=dilation))
            for dilation in (1, 2, 4)
        )

    def forward(self, mel: Tensor) -> Tensor:
        """Return an embedding [batch, frames, width] for each 100 ms frame of `mel` [batch, bands, mel frames]."""
        x = self.mix(self.local(mel[:, None]).flatten(1, 2))
        for block in self.context:
            x = x + block(x)
        return x.transpose(1, 2)


class ClassFeatures(NamedTuple):
    """The class encoder's output. The frames of all examples are concatenated along the first axis."""

    embeddings: Tensor  # [frames, width]
    logits: Tensor  # [frames, classes], for the activity of each class


class ClassEncoder(nn.Module):
    """A backbone, PaSST or MelEncoder, with a linear head for frame-level multi-label classification."""

    def __init__(self, size: ModelSize) -> None:
        super().__init__()
        self.backbone = PaSST() if size.class_encoder == "passt" else MelEncoder()
        self.head = nn.Linear(self.backbone.width, size.class_count)

    def forward(self, audio: Tensor) -> ClassFeatures:
        """Resample the first channel of `audio` [batch, 4, samples] from 48 kHz to 32 kHz, and encode it."""
        with torch.autocast(audio.device.type, enabled=False):
            # Averaging the microphones instead would apply a comb filter that depends on the DOA.
            spectrum = torch.fft.rfft(_INPUT_RMS * normalize_rms(audio[:, :1])[:, 0], norm="forward")
            resampled = torch.fft.irfft(spectrum, audio.shape[-1] * _PASST_SAMPLE_RATE // SAMPLE_RATE, norm="forward")
            mel = self.backbone.mel(resampled)
        embeddings = self.backbone(mel).flatten(0, 1)
        return ClassFeatures(embeddings, self.head(embeddings))
