"""Rasterize annotations as the evaluator of DCASE 2026 Task 3 does, including its float32 rounding.

A mask is a lattice of 50 × 100 nodes. (x, y) are pixel coordinates on the 180 × 360 map, and (u, v) are lattice
coordinates. The canvas is twice as wide as the mask, so that a region across the azimuth seam is contiguous on it.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy.interpolate import LinearNDInterpolator
from scipy.spatial import QhullError

ROWS, COLUMNS = 50, 100
PIXELS_PER_NODE = 360 / COLUMNS


def _interpolate_points(canvas: np.ndarray, u: np.ndarray, v: np.ndarray, energy: np.ndarray) -> None:
    """Fill the convex hull of the points on `canvas` by linear interpolation of `energy`."""
    interpolator = LinearNDInterpolator(
        np.stack([u, v], axis=1).astype(np.float64), energy.astype(np.float64), fill_value=0
    )
    rows = slice(int(v.min()), min(int(np.ceil(v.max())) + 1, ROWS))
    columns = slice(int(u.min()), min(int(np.ceil(u.max())) + 1, 2 * COLUMNS))
    node_v, node_u = np.mgrid[rows, columns]
    canvas[rows, columns] = np.fmax(interpolator(node_u, node_v), 0)


def _mark_nearest_nodes(canvas: np.ndarray, u: np.ndarray, v: np.ndarray, energy: np.ndarray) -> None:
    """Write each point's `energy` to its nearest node of `canvas`, retaining the maximum."""
    nodes = np.rint(v).clip(0, ROWS - 1).astype(int), np.rint(u).clip(0, 2 * COLUMNS - 1).astype(int)
    np.fmax.at(canvas, nodes, energy)


@lru_cache(maxsize=256)  # A static source has the same points in consecutive frames.
def _rasterize_points(point_bytes: bytes) -> np.ndarray:
    """Return the mask [50, 100] of one point cloud, which is passed as float32 rows of (x, y, energy)."""
    x, y, energy = np.frombuffer(point_bytes, np.float32).reshape(-1, 3).T
    scale = np.float32(COLUMNS / 360)
    u, v = x * scale, y * scale
    sorted_u = np.sort(u)
    gaps = np.diff(sorted_u)
    if gaps.max(initial=0) > COLUMNS / 2:  # The point cloud crosses the azimuth seam.
        u = np.where(u <= sorted_u[gaps.argmax()], u + np.float32(COLUMNS), u)
    canvas = np.zeros((ROWS, 2 * COLUMNS))
    try:
        (_interpolate_points if len(u) >= 3 else _mark_nearest_nodes)(canvas, u, v, energy)
    except QhullError:
        _mark_nearest_nodes(canvas, u, v, energy)
    return np.maximum(canvas[:, :COLUMNS], canvas[:, COLUMNS:])


def rasterize_mask(point_clouds: Sequence[np.ndarray]) -> np.ndarray:
    """Return the flattened mask [50 × 100] of `point_clouds`, with a peak of 1.

    Each point cloud has rows of (x, y, energy), and fills its convex hull.
    """
    mask = np.zeros((ROWS, COLUMNS))
    for points in point_clouds:
        np.maximum(mask, _rasterize_points(points.astype(np.float32).tobytes()), out=mask)
    return (mask / mask.max() if mask.max() > 1e-8 else mask).ravel()
