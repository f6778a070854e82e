"""Sph2Imaging, which decodes features on the sphere into a class and a map for each slot, following Mask2Former."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from said.model.audio2sph import MAP_LOGIT_BIAS
from said.model.class_encoders import ClassFeatures
from said.model.grids import Grids
from said.model.layers import Attention, FeedForward, SphereConv, tokens_to_grid, upsample_grid
from said.model.sizes import ModelSize

NO_OBJECT = -1  # The index of the Active Head's "no object" output, which follows the outputs of the classes.


class Prediction(NamedTuple):
    """The decoder's outputs. There is one group of logits before the Mask Decoder and one after each of its layers."""

    active: Tensor  # [groups, frames, slots, classes + 1], the logits of the Active Head
    maps: Tensor  # [groups, frames, slots, rows, columns], the logits of the coarse maps
    classes: Tensor  # [frames, slots, classes], the logits of the Class Head
    detail: Tensor  # [frames, channels, rows, columns], the input features of the Refine Block


class MaskDecoderLayer(nn.Module):
    """Masked cross-attention to a grid, cross-attention to the class tokens, and self-attention among the slots."""

    def __init__(self, size: ModelSize) -> None:
        super().__init__()
        self.to_grid, self.to_classes, self.to_slots = (Attention(size.width, size.heads) for _ in range(3))
        self.norms = nn.ModuleList(nn.LayerNorm(size.width) for _ in range(3))
        self.feed_forward = FeedForward(size.width, size.decoder_expansion)

    def forward(self, slots: Tensor, grid: Tensor, mask: Tensor, class_tokens: Tensor) -> Tensor:
        slots = slots + self.to_grid(self.norms[0](slots), grid, mask)
        slots = slots + self.to_classes(self.norms[1](slots), class_tokens)
        normalized = self.norms[2](slots)
        return self.feed_forward(slots + self.to_slots(normalized, normalized))


def compute_attention_mask(map_logits: Tensor, shape: tuple[int, int]) -> Tensor:
    """Return the mask [frames, slots, cells] where a slot's previous map exceeds 0.5. An empty mask becomes full."""
    is_foreground = F.adaptive_max_pool2d(map_logits.detach(), shape).flatten(2) > 0
    return is_foreground | ~is_foreground.any(dim=-1, keepdim=True)


class ClassLayer(nn.Module):
    """One cross-attention and feed-forward layer of the Class Head."""

    def __init__(self, size: ModelSize) -> None:
        super().__init__()
        self.attention, self.feed_forward = Attention(size.width, size.heads), FeedForward(size.width, size.expansion)

    def forward(self, slots: Tensor, memory: Tensor) -> Tensor:
        return self.feed_forward(slots + self.attention(slots, memory))


class ClassHead(nn.Module):
    """Classifies each slot by cross-attention to the ConvNeXt features of its frame."""

    def __init__(self, size: ModelSize) -> None:
        super().__init__()
        self.scales = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(scale_width), nn.Linear(scale_width, size.width))
            for scale_width in size.widths[1:]
        )
        position_count = sum(size.bin_count // stride for stride in (8, 16, 32))
        self.positions = nn.Parameter(0.2 * torch.randn(position_count, size.width))
        self.earlier = nn.ModuleList(ClassLayer(size) for _ in range(size.class_layers - 1))
        self.attention = Attention(size.width, size.heads)
        self.out = nn.Sequential(FeedForward(size.width, size.expansion), nn.Linear(size.width, size.class_count))

    def forward(self, slots: Tensor, scales: list[Tensor]) -> Tensor:
        memory = torch.cat([layer(scale) for layer, scale in zip(self.scales, scales, strict=True)], 1) + self.positions
        for layer in self.earlier:
            slots = layer(slots, memory)
        return self.out(slots + self.attention(slots, memory))


class RefineBlock(nn.Module):
    """Upsamples a slot's map logits by a factor of 4: bilinear interpolation plus a learned correction."""

    def __init__(self, size: ModelSize) -> None:
        super().__init__()
        width = size.refine_width
        self.correction = nn.Sequential(
            SphereConv(width // 2 + 2, width),
            nn.GELU(),
            SphereConv(width, width),
            nn.GELU(),
            nn.Conv2d(width, 16, 1),
        )

    def forward(self, map_logits: Tensor, detail: Tensor) -> Tensor:
        coarse = map_logits[:, None]
        correction = self.correction(torch.cat([coarse.sigmoid() * 4, (coarse / 4).tanh(), detail], dim=1))
        # Rearrange 16 channels into 4 × 4 pixels. torch's pixel_shuffle fails on an empty batch, which has no sources.
        correction = correction.unflatten(1, (1, 4, 4)).permute(0, 1, 4, 2, 5, 3).flatten(4).flatten(2, 3)
        return (upsample_grid(coarse, correction.shape[-2:]) + 4 * correction)[:, 0]


class Sph2Imaging(nn.Module):
    """The grids, the Mask Decoder and the output heads. A slot is a learned query that can represent one source."""

    def __init__(self, size: ModelSize, class_width: int) -> None:
        super().__init__()
        self.size = size
        self.grids = Grids(size)
        self.class_features = nn.Sequential(nn.LayerNorm(class_width), nn.Linear(class_width, size.width))
        self.class_embeddings = nn.Parameter(torch.randn(size.class_count, size.width))
        self.slot_queries = nn.Parameter(torch.randn(size.slot_count, size.width))
        self.mask_decoder = nn.ModuleList(MaskDecoderLayer(size) for _ in range(size.decoder_layers))
        self.norm = nn.LayerNorm(size.width)
        self.active_head = nn.Linear(size.width, size.class_count + 1)
        self.map_head = nn.Sequential(FeedForward(size.width, size.expansion), nn.Linear(size.width, size.width))
        self.class_head = ClassHead(size)
        self.detail = nn.Linear(size.width, size.refine_width // 2)
        self.refine_block = RefineBlock(size)

    def forward(self, sphere_features: Tensor, scales: list[Tensor], frame_classes: ClassFeatures) -> Prediction:
        grids, map_features = self.grids(sphere_features)
        # A class token is the frame's embedding plus the class's embedding, weighted by the class's probability.
        class_tokens = (
            self.class_features(frame_classes.embeddings)[:, None]
            + self.class_embeddings * frame_classes.logits.sigmoid()[..., None]
        )
        slots = self.slot_queries.expand(len(sphere_features), -1, -1)
        class_prior = F.logsigmoid(frame_classes.logits)[:, None] * self.size.class_prior
        active_logits, map_logits = [], []
        for layer_index in range(len(self.mask_decoder) + 1):
            normalized = self.norm(slots)
            active_logits.append(self.active_head(normalized) + F.pad(class_prior, (0, 1)))
            products = self.map_head(normalized) @ map_features.transpose(1, 2)
            map_logits.append((products * 2 / self.size.width**0.5 + MAP_LOGIT_BIAS).unflatten(-1, self.size.grid))
            if layer_index < len(self.mask_decoder):
                mask = compute_attention_mask(map_logits[-1], self.grids.shapes[layer_index % 3])
                slots = self.mask_decoder[layer_index](slots, grids[layer_index % 3], mask, class_tokens)
        class_logits = self.class_head(normalized, scales) + class_prior
        return Prediction(
            torch.stack(active_logits),
            torch.stack(map_logits),
            class_logits,
            tokens_to_grid(self.detail(map_features), self.size.grid),
        )


def compute_confidence(active_logits: Tensor, class_logits: Tensor, refined_maps: Tensor) -> Tensor:
    """Return the activity probability × the top class probability × the mean of the map's values above 0.5."""
    is_foreground = refined_maps > 0.5
    map_quality = (refined_maps * is_foreground).sum(dim=(-2, -1)) / is_foreground.sum(dim=(-2, -1)).clamp_min(1)
    return (1 - active_logits.softmax(-1)[..., NO_OBJECT]) * class_logits.softmax(-1).amax(-1) * map_quality
