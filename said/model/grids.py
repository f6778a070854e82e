"""The first half of Sph2Imaging, which computes the Large, Medium and Small grids and the per-cell map features."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from said.model.layers import (
    FeedForward,
    SphereConv,
    compute_positional_encoding,
    grid_to_tokens,
    pad_azimuth,
    tokens_to_grid,
)
from said.model.sizes import ModelSize

GridShape = tuple[int, int]


def compute_grid_shapes(size: ModelSize) -> list[GridShape]:
    """Return the (rows, columns) of the Large, Medium and Small grids."""
    return [(math.ceil(size.grid[0] / stride), math.ceil(size.grid[1] / stride)) for stride in (1, 2, 4)]


def compute_cell_centers(shape: GridShape) -> Tensor:
    """Return the centers [cells, 2] of a grid's cells as (x, y), each from 0 to 1."""
    rows, columns = ((torch.arange(count) + 0.5) / count for count in shape)
    return torch.cartesian_prod(rows, columns).flip(1)


def sample_sphere(grid: Tensor, coordinates: Tensor) -> Tensor:
    """Interpolate `grid` bilinearly at `coordinates` [frames, H, W, 2], which are (x, y) from 0 to 1. x is periodic."""
    columns = grid.shape[-1]
    x = (coordinates[..., 0] % 1 * columns + 1) / (columns + 2)
    return F.grid_sample(
        pad_azimuth(grid), 2 * torch.stack([x, coordinates[..., 1]], -1) - 1, padding_mode="border", align_corners=False
    )


class MultiScaleDeformableAttention(nn.Module):
    """Each cell of each grid attends to a few sampling points, at predicted offsets, on all three grids."""

    centres: Tensor

    def __init__(self, size: ModelSize) -> None:
        super().__init__()
        self.shapes, self.heads, self.points = compute_grid_shapes(size), size.heads, size.deformable_points
        point_count = self.heads * len(self.shapes) * self.points
        self.norm = nn.LayerNorm(size.width)
        self.offsets, self.weights = nn.Linear(size.width, 2 * point_count), nn.Linear(size.width, point_count)
        self.value, self.out = nn.Linear(size.width, size.width), nn.Linear(size.width, size.width)
        self.feed_forward = FeedForward(size.width, size.decoder_expansion)
        self.register_buffer(
            "centres", torch.cat([compute_cell_centers(shape) for shape in self.shapes]), persistent=False
        )
        # Initially each head samples in a different direction, with its k-th point at a distance of k cells.
        angles = (torch.arange(self.heads)[:, None, None] + torch.arange(3)[:, None] / 3) * math.tau / self.heads
        initial_offsets = torch.polar(torch.arange(1.0, self.points + 1), angles)
        nn.init.zeros_(self.offsets.weight)
        self.offsets.bias.data = torch.view_as_real(initial_offsets).flatten()

    def forward(self, tokens: Tensor, positions: Tensor) -> Tensor:
        """Update `tokens` [frames, cells of all grids, width], whose positional encodings are `positions`."""
        normalized = self.norm(tokens)
        queries = normalized + positions
        offsets = self.offsets(queries).unflatten(-1, (self.heads, 3, self.points, 2)).transpose(1, 2).flatten(0, 1)
        weights = self.weights(queries).unflatten(-1, (self.heads, -1)).softmax(-1).transpose(1, 2).flatten(0, 1)
        values = self.value(normalized).split([rows * columns for rows, columns in self.shapes], dim=1)
        attended = tokens.new_zeros(())
        for level, (shape, value, weight) in enumerate(zip(self.shapes, values, weights.chunk(3, dim=-1), strict=True)):
            coordinates = self.centres[:, None] + offsets[:, :, level] / self.centres.new_tensor(shape[::-1])
            head_grids = tokens_to_grid(value, shape).reshape(len(offsets), -1, *shape)
            attended = attended + (sample_sphere(head_grids, coordinates) * weight[:, None]).sum(dim=-1)
        return self.feed_forward(tokens + self.out(attended.reshape(len(tokens), tokens.shape[2], -1).transpose(1, 2)))


class UpBlock(nn.Module):
    """Upsamples a coarse grid and merges it into a finer grid of the size `shape`."""

    centres: Tensor

    def __init__(self, width: int, shape: GridShape) -> None:
        super().__init__()
        self.convolution = nn.Sequential(SphereConv(width, width), nn.GroupNorm(1, width), nn.GELU())
        self.register_buffer("centres", compute_cell_centers(shape).view(1, *shape, 2), persistent=False)

    def forward(self, fine: Tensor, coarse: Tensor) -> Tensor:
        return fine + self.convolution(fine + sample_sphere(coarse, self.centres.expand(len(fine), -1, -1, -1)))


class Grids(nn.Module):
    """The feature pyramid on the sphere, which corresponds to the pixel decoder of Mask2Former."""

    positions: Tensor

    def __init__(self, size: ModelSize) -> None:
        super().__init__()
        self.shapes = compute_grid_shapes(size)
        self.counts = [rows * columns for rows, columns in self.shapes]
        self.stem = nn.Sequential(SphereConv(size.sphere_width, size.width), nn.GroupNorm(1, size.width), nn.GELU())
        self.levels = nn.Parameter(torch.zeros(3, size.width))
        self.layers = nn.ModuleList(MultiScaleDeformableAttention(size) for _ in range(size.deformable_layers))
        self.up_to_medium, self.up_to_large = UpBlock(size.width, self.shapes[1]), UpBlock(size.width, self.shapes[0])
        self.map_features = nn.Linear(size.width, size.width)
        positions = compute_positional_encoding(size.grid, size.width)[None]
        pooled_positions = [
            grid_to_tokens(F.adaptive_avg_pool2d(tokens_to_grid(positions, size.grid), shape)) for shape in self.shapes
        ]
        self.register_buffer("positions", torch.cat(pooled_positions, dim=1), persistent=False)

    def forward(self, sphere_features: Tensor) -> tuple[list[Tensor], Tensor]:
        """Return the three grids, largest first, and the map features.

        Each is [frames, cells, width], and includes the positional encoding.
        """
        large = self.stem(sphere_features)
        grids = [large, *(F.adaptive_avg_pool2d(large, shape) for shape in self.shapes[1:])]
        tokens = torch.cat(
            [grid_to_tokens(grid) + level for grid, level in zip(grids, self.levels, strict=True)], dim=1
        )
        for layer in self.layers:
            tokens = layer(tokens, self.positions)
        large, medium, small = map(tokens_to_grid, tokens.split(self.counts, dim=1), self.shapes, strict=True)
        medium = self.up_to_medium(medium, small)
        large = self.up_to_large(large, medium)
        positions = self.positions.split(self.counts, dim=1)
        grid_tokens = [
            grid_to_tokens(grid) + position for grid, position in zip((large, medium, small), positions, strict=True)
        ]
        return grid_tokens, self.map_features(grid_to_tokens(large)) + positions[0]
