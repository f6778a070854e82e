"""Numbered badges for the sources in a panel. Each is positioned to cover nothing, with a leader line to its source."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from scenegen.viewing.figure_layout import FONT_PT

_BADGE_PT = 15.5  # the width and height of a badge
_STEP_PT = 4
# Penalties for a badge position, in points of distance from the source.
_BADGE_OVERLAP_COST, _SOURCE_OVERLAP_COST = 1e6, 1e4
_LINE_CROSSING_COST, _CONTENT_OVERLAP_COST = 60, 25


class Badge(NamedTuple):
    text: str
    color: np.ndarray
    source_position: np.ndarray  # [2], in data coordinates


def _compute_segment_distances(points: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Return the distances from `points` to line segments. All arguments are complex coordinates, and broadcast."""
    fractions = ((points - starts) / (stops - starts + 1e-9)).real.clip(0, 1)
    return np.abs(points - starts - fractions * (stops - starts))


def _choose_badge_positions(sources: np.ndarray, content_points: np.ndarray, size: complex) -> np.ndarray:
    """Return a position near each of `sources` that avoids the sources, the other badges and `content_points`.

    All arguments are complex coordinates in points, from the lower left corner of a panel of this `size`.
    """
    margin = _BADGE_PT / 2 + 1
    x_grid, y_grid = (np.arange(margin, length - margin, _STEP_PT) for length in (size.real, size.imag))
    grid = (x_grid + 1j * y_grid[:, None]).ravel()
    penalties = _SOURCE_OVERLAP_COST * (np.abs(grid[:, None] - sources) < _BADGE_PT / 2 + 5).any(axis=1).astype(float)
    if len(content_points):
        penalties += _CONTENT_OVERLAP_COST * (
            np.abs(grid[:, None] - np.unique(np.round(content_points / 8) * 8)) < _BADGE_PT / 2 + 3
        ).any(axis=1)
    positions = np.empty(len(sources), complex)
    for index, source in enumerate(sources):
        costs = penalties + np.abs(grid - source)
        candidates = np.argpartition(costs, min(200, len(grid) - 1))[:200]
        # The leader line should cross neither another badge nor another source.
        obstacles = np.concatenate([positions[:index], sources[np.abs(sources - source) > _BADGE_PT / 2]])
        crossing_counts = (_compute_segment_distances(obstacles, source, grid[candidates, None]) < _BADGE_PT / 2).sum(
            axis=1
        )
        position = positions[index] = grid[
            candidates[(costs[candidates] + _LINE_CROSSING_COST * crossing_counts).argmin()]
        ]
        penalties += _BADGE_OVERLAP_COST * (
            np.maximum(np.abs(grid.real - position.real), np.abs(grid.imag - position.imag)) < _BADGE_PT
        )
        penalties += _LINE_CROSSING_COST * (_compute_segment_distances(grid, source, position) < _BADGE_PT / 2)
    return positions


def draw_badges(axes: Axes, badges: Sequence[Badge], content_points: np.ndarray) -> None:
    """Draw `badges` on `axes`, whose limits must be set. They avoid `content_points` [n, 2], in data coordinates."""
    if not badges:
        return
    pixels_per_point, corner = axes.figure.dpi / 72, axes.bbox.p0

    def data_to_points(positions: np.ndarray) -> np.ndarray:
        return (axes.transData.transform(positions.reshape(-1, 2)) - corner) @ [1, 1j] / pixels_per_point

    sources, colors = np.array([badge.source_position for badge in badges]), [tuple(badge.color) for badge in badges]
    pixel_positions = (
        _choose_badge_positions(
            data_to_points(sources), data_to_points(content_points), complex(*axes.bbox.size) / pixels_per_point
        )
        * pixels_per_point
    )
    positions = axes.transData.inverted().transform(
        np.stack([pixel_positions.real, pixel_positions.imag], axis=1) + corner
    )
    lines = list(np.stack([sources, positions], axis=1))
    axes.add_collection(LineCollection(lines, colors="black", linewidths=0.7, zorder=4), autolim=False)
    axes.scatter(
        positions[:, 0], positions[:, 1], s=(_BADGE_PT - 1) ** 2, c="white", edgecolors=colors, linewidths=1.3, zorder=6
    )
    for badge, (x, y) in zip(badges, positions, strict=True):
        axes.text(x, y, badge.text, size=FONT_PT, ha="center", va="center_baseline", zorder=7, gid="number")
