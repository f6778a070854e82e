"""Layers and grid operations that several modules of the network use."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from scenegen.acoustics.directions import compute_grid_directions, directions_to_vectors


def pad_azimuth(grid: Tensor, columns: int = 1) -> Tensor:
    """Pad the azimuth axis of `grid` circularly, with `columns` columns at each end."""
    return torch.cat([grid[..., -columns:], grid, grid[..., :columns]], dim=-1)


def upsample_grid(grid: Tensor, shape: tuple[int, int]) -> Tensor:
    """Upsample `grid` bilinearly to `shape`, with periodic azimuth. The columns must grow by an integer factor."""
    factor = shape[1] // grid.shape[-1]
    padded = F.interpolate(pad_azimuth(grid), (shape[0], shape[1] + 2 * factor), mode="bilinear")
    return padded[..., factor:-factor]


def compute_cell_vectors(shape: tuple[int, int]) -> np.ndarray:
    """Return the unit DOA vector [rows × columns, 3] of each cell of a grid in the layout of the maps."""
    return directions_to_vectors(compute_grid_directions(shape)).reshape(-1, 3)


def compute_positional_encoding(shape: tuple[int, int], width: int) -> Tensor:
    """Return sinusoids [cells, width] of each cell's DOA vector, projected on `width` / 2 axes.

    Unlike sinusoids of pixel coordinates, these are continuous across the azimuth seam.
    """
    axis_count = width // 2
    indices = np.arange(axis_count)
    axes = directions_to_vectors(
        np.stack([137.5 * indices, np.degrees(np.arcsin((indices * 0.618 + 0.3) % 1))], axis=-1)
    )
    phases = compute_cell_vectors(shape) @ axes.T * np.geomspace(1.5, shape[0] / 2.5, axis_count)
    return torch.tensor(np.concatenate([np.sin(phases), np.cos(phases)], axis=1), dtype=torch.float32)


def grid_to_tokens(grid: Tensor) -> Tensor:
    """Reshape [frames, channels, rows, columns] to [frames, cells, channels]."""
    return grid.flatten(2).transpose(1, 2)


def tokens_to_grid(tokens: Tensor, shape: tuple[int, int]) -> Tensor:
    """Reshape [frames, cells, channels] to [frames, channels, *shape]."""
    return tokens.transpose(1, 2).unflatten(2, shape)


class SphereConv(nn.Conv2d):
    """A 3 × 3 convolution with circular padding in azimuth."""

    def __init__(self, input_channels: int, output_channels: int) -> None:
        super().__init__(input_channels, output_channels, 3, padding=(1, 0))

    def forward(self, grid: Tensor) -> Tensor:
        return super().forward(pad_azimuth(grid))


class Attention(nn.Module):
    """Multi-head attention from queries to a memory, which provides the keys and the values."""

    def __init__(self, width: int, heads: int, memory_width: int | None = None, inner_width: int | None = None) -> None:
        super().__init__()
        self.heads, memory_width, inner_width = heads, memory_width or width, inner_width or width
        self.query, self.out = nn.Linear(width, inner_width), nn.Linear(inner_width, width)
        self.key, self.value = nn.Linear(memory_width, inner_width), nn.Linear(memory_width, inner_width)

    def _split_heads(self, tokens: Tensor) -> Tensor:
        return tokens.unflatten(-1, (self.heads, -1)).transpose(1, 2)

    def forward(self, queries: Tensor, memory: Tensor, mask: Tensor | None = None) -> Tensor:
        """Attend from `queries` [N or 1, Q, width] to `memory` [N, M, memory_width] where `mask` [N, Q, M] is true."""
        if queries.shape[1] * self.heads < min(self.key.in_features, memory.shape[1]):
            return self._compute_few_query_attention(queries, memory, mask)
        q = self._split_heads(self.query(queries)).expand(len(memory), -1, -1, -1)
        k, v = self._split_heads(self.key(memory)), self._split_heads(self.value(memory))
        attended = F.scaled_dot_product_attention(q, k, v, None if mask is None else mask[:, None])
        return self.out(attended.transpose(1, 2).flatten(2))

    def _compute_few_query_attention(self, queries: Tensor, memory: Tensor, mask: Tensor | None) -> Tensor:
        """Compute the result of `forward` by projecting the few queries and outputs instead of the large memory."""
        q = self._split_heads(self.query(queries))
        key_weights, value_weights = (layer.weight.unflatten(0, (self.heads, -1)) for layer in (self.key, self.value))
        # The key bias adds a constant to all scores of a query, which the softmax cancels. It is multiplied by 0
        # instead of omitted, because DDP requires a gradient for every parameter.
        scores = (q * q.shape[-1] ** -0.5 @ key_weights).flatten(1, 2) @ memory.mT + 0 * self.key.bias[0]
        scores = scores.unflatten(1, (self.heads, -1))
        if mask is not None:
            scores = scores.masked_fill(~mask[:, None], -torch.inf)
        attended = (scores.softmax(-1).flatten(1, 2) @ memory).unflatten(1, (self.heads, -1))
        return self.out((attended @ value_weights.mT).transpose(1, 2).flatten(2) + self.value.bias)


class FeedForward(nn.Sequential):
    """A transformer feed-forward layer, including its layer normalization and residual connection."""

    def __init__(self, width: int, expansion: int) -> None:
        super().__init__(
            nn.LayerNorm(width), nn.Linear(width, expansion * width), nn.GELU(), nn.Linear(expansion * width, width)
        )

    def forward(self, tokens: Tensor) -> Tensor:
        return tokens + super().forward(tokens)
