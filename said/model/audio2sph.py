"""Audio2Sph, which encodes four-channel audio as features on a spherical grid."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from said.model import FRAME_RATE, SAMPLE_RATE
from said.model.features import HOP, Spectrogram, SteeredResponse
from said.model.layers import (
    Attention,
    FeedForward,
    SphereConv,
    compute_positional_encoding,
    tokens_to_grid,
    upsample_grid,
)
from said.model.sizes import ModelSize

QUERY_WIDTH = 16
MAP_LOGIT_BIAS = -5.0  # This is added to all map logits, because nearly all pixels of a target map are 0.


class ConvNeXtBlock(nn.Module):
    """A residual ConvNeXt block with stochastic depth, on features [batch, time, frequency, channels]."""

    def __init__(self, width: int, drop_path: float) -> None:
        super().__init__()
        self.drop_path = drop_path
        self.depthwise = nn.Conv2d(width, width, 7, padding=3, groups=width)
        self.pointwise = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.scale = nn.Parameter(torch.full((width,), 0.1))

    def forward(self, x: Tensor) -> Tensor:
        residual = self.scale * self.pointwise(self.depthwise(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1))
        return x + residual * F.dropout(x.new_ones(len(x), 1, 1, 1), self.drop_path, self.training)


class DownsamplingLayer(nn.Module):
    """A convolution whose stride equals its kernel size, as a linear layer on [batch, time, frequency, channels]."""

    def __init__(self, input_width: int, output_width: int, time_stride: int, frequency_stride: int) -> None:
        super().__init__()
        self.time, self.frequency = time_stride, frequency_stride
        self.linear = nn.Linear(input_width * time_stride * frequency_stride, output_width)
        self.norm = nn.LayerNorm(output_width)

    def forward(self, x: Tensor) -> Tensor:
        patches = x.unflatten(2, (-1, self.frequency)).unflatten(1, (-1, self.time)).transpose(2, 3).flatten(3)
        return self.norm(self.linear(patches))


class ConvNeXt(nn.Module):
    """The spectrogram encoder. It has four stages, each of which reduces the frequency resolution."""

    def __init__(self, size: ModelSize, input_channels: int) -> None:
        super().__init__()
        stage_strides = [(1, 4), (size.time_step, 2), (1, 2), (1, 2)]
        drop_rates = iter(torch.linspace(0, size.drop_path, sum(size.depths)).tolist())
        self.stages = nn.ModuleList(
            nn.Sequential(
                DownsamplingLayer(input_width, width, *strides),
                *(ConvNeXtBlock(width, next(drop_rates)) for _ in range(depth)),
            )
            for input_width, width, strides, depth in zip(
                (input_channels, *size.widths), size.widths, stage_strides, size.depths, strict=False
            )
        )

    def forward(self, x: Tensor) -> list[Tensor]:
        """Return the outputs [batch, time, frequency, channels] of the last three stages, called the scales."""
        outputs = []
        for stage in self.stages:
            outputs.append(x := stage(x))
        return outputs[1:]


class SphericalCrossAttention(nn.Module):
    """Cross-attention from each cell of the grid to the frequency positions of one frame."""

    def __init__(self, size: ModelSize, input_width: int, position_count: int) -> None:
        super().__init__()
        self.queries = nn.Linear(QUERY_WIDTH, size.sphere_width)
        self.norm = nn.LayerNorm(input_width)
        self.positions = nn.Parameter(0.2 * torch.randn(position_count, input_width))
        self.attention = Attention(size.sphere_width, size.sphere_heads, input_width, size.sphere_attention_width)
        self.feed_forward = FeedForward(size.sphere_width, size.expansion)

    def forward(self, queries: Tensor, scale: Tensor) -> Tensor:
        cells, memory = self.queries(queries), self.norm(scale) + self.positions
        return self.feed_forward(cells + self.attention(cells, memory))


class EncodedAudio(NamedTuple):
    """The encoder's output per frame. The frames of all examples are concatenated along the first axis."""

    scales: list[Tensor]  # three tensors [frames, frequency, channels]
    cross_spectra: Tensor | None  # the input of the steered-response prior, if the model has one

    def select_frames(self, frames: Tensor) -> EncodedAudio:
        cross_spectra = None if self.cross_spectra is None else self.cross_spectra[frames]
        return EncodedAudio([scale[frames] for scale in self.scales], cross_spectra)


class Audio2Sph(nn.Module):
    """The spatial encoder. Frames are independent after `encode_audio`, so `forward` accepts any subset of them."""

    def __init__(self, size: ModelSize) -> None:
        super().__init__()
        self.grid, self.bins = size.grid, size.bin_count
        self.frame_rate = SAMPLE_RATE // HOP // size.time_step
        self.spectrogram = Spectrogram(size)
        self.convnext = ConvNeXt(size, self.spectrogram.channels)
        self.queries = nn.Parameter(0.3 * compute_positional_encoding(size.grid, QUERY_WIDTH))
        self.attention = nn.ModuleList(
            SphericalCrossAttention(size, width, size.bin_count // stride)
            for width, stride in zip(size.widths[1:], (8, 16, 32), strict=True)
        )
        self.steered_response = SteeredResponse(size) if size.prior else None
        if self.steered_response is not None:
            self.prior = nn.Linear(self.steered_response.channels, QUERY_WIDTH)

    def encode_audio(self, audio: Tensor) -> EncodedAudio:
        """Encode `audio` [batch, 4, samples] at 48 kHz."""
        with torch.autocast(audio.device.type, enabled=False):
            magnitudes, phasors = self.spectrogram(audio)
            prior = self.steered_response
            cross_spectra = None if prior is None else prior.average_cross_spectra(magnitudes, phasors).flatten(0, 1)
        magnitudes, phasors = magnitudes[..., : self.bins], phasors[..., : self.bins]
        inputs = torch.cat([magnitudes / 2, phasors.real, phasors.imag], dim=1).permute(0, 2, 3, 1)
        return EncodedAudio([scale.flatten(0, 1) for scale in self.convnext(inputs)], cross_spectra)

    def forward(self, encoded: EncodedAudio) -> Tensor:
        """Return the grid [frames, sphere_width, rows, columns]."""
        queries = self.queries[None]
        if self.steered_response is not None:
            with torch.autocast(queries.device.type, enabled=False):
                srp_features = self.steered_response(encoded.cross_spectra)
            queries = queries + self.prior(srp_features)
        cells = sum(block(queries, scale) for block, scale in zip(self.attention, encoded.scales, strict=True))
        return tokens_to_grid(torch.as_tensor(cells), self.grid)


class TimeAlignment(nn.Module):
    """Reduces the encoder's frame rate to 10 Hz with the mean of average pooling and max pooling."""

    def __init__(self, frame_rate: int) -> None:
        super().__init__()
        self.step = frame_rate // FRAME_RATE

    def get_encoder_frames(self, frames: Tensor) -> Tensor:
        """Return the indices of the encoder frames that are pooled into the 100 ms `frames`."""
        return (frames[:, None] * self.step + torch.arange(self.step, device=frames.device)).flatten()

    def forward(self, x: Tensor) -> Tensor:
        if self.step == 1:
            return x
        groups = x.unflatten(0, (-1, self.step))
        return (groups.mean(dim=1) + groups.amax(dim=1)) / 2


class PanoramicDecoder(nn.Module):
    """The pretraining decoder. It outputs the logits of one map of all sources, at four times the grid's resolution."""

    def __init__(self, size: ModelSize) -> None:
        super().__init__()
        hidden_width, grid_width, upsampled_width = size.panorama_widths
        self.on_grid = nn.Sequential(
            SphereConv(size.sphere_width, hidden_width), nn.GELU(), SphereConv(hidden_width, grid_width), nn.GELU()
        )
        self.doubled = nn.Sequential(SphereConv(grid_width, upsampled_width), nn.GELU())
        self.out = SphereConv(upsampled_width, size.maps_per_frame)

    def forward(self, grid: Tensor) -> Tensor:
        rows, columns = grid.shape[-2:]
        upsampled = self.doubled(upsample_grid(self.on_grid(grid), (2 * rows, 2 * columns)))
        return self.out(upsample_grid(upsampled, (4 * rows, 4 * columns))) + MAP_LOGIT_BIAS
