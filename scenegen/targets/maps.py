"""A source's Gaussian map: exp(−d² / 2σ²), where d is the great-circle angle to the source's nearest point."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from scenegen.acoustics.directions import COLUMN_AZIMUTH_DEG, ROW_ELEVATION_DEG, offsets_to_vectors
from scenegen.fields import Example
from scenegen.recipe.models import Targets
from scenegen.support.jit import compile_kernel
from scenegen.targets.regions import draw_regions, iterate_imaged_labels

_CUTOFF_SIGMAS = math.sqrt(2 * math.log(2 * 255))  # beyond this many standard deviations, a uint8 value rounds to 0
_TABLE_STEPS = 4096
_ROW_COS_SIN = np.stack([np.cos(np.radians(ROW_ELEVATION_DEG)), np.sin(np.radians(ROW_ELEVATION_DEG))])
# Two periods, so that a range of columns that wraps around at ±180° is one slice.
_COLUMN_COS_SIN = np.tile([np.cos(np.radians(COLUMN_AZIMUTH_DEG)), np.sin(np.radians(COLUMN_AZIMUTH_DEG))], 2)


@compile_kernel
def _rasterize_map(
    out: np.ndarray,
    points: np.ndarray,
    row_cos_sin: np.ndarray,
    column_cos_sin: np.ndarray,
    center_column: float,
    elevation: float,
    radius: float,
    thresholds: np.ndarray,
    lower_bounds: np.ndarray,
    table_scale: float,
) -> None:
    """Fill the pixels within `radius` of the center, and leave the others unchanged. Angles are in radians."""
    width = out.shape[1]
    max_cosines = np.empty(width)
    cos_radius = math.cos(radius)
    cos_center, sin_center = math.cos(elevation), math.sin(elevation)
    for row in range(out.shape[0]):
        cos_row, sin_row = row_cos_sin[0, row], row_cos_sin[1, row]
        # The spherical law of cosines gives the range of azimuths in which this row is within `radius`.
        cos_half_width = (cos_radius - sin_row * sin_center) / (cos_row * cos_center + 1e-12)
        if cos_half_width >= 1:
            continue
        half_width = math.acos(max(cos_half_width, -1.0)) / math.tau * width
        start = math.floor(center_column - half_width) % width
        column_count = min(width, int(2 * half_width) + 2)
        cos_azimuth, sin_azimuth = column_cos_sin[0, start:], column_cos_sin[1, start:]
        max_cosines[:column_count] = -1
        for point in range(len(points)):
            x, y, z = points[point, 0] * cos_row, points[point, 1] * cos_row, points[point, 2] * sin_row
            for i in range(column_count):
                max_cosines[i] = max(max_cosines[i], x * cos_azimuth[i] + y * sin_azimuth[i] + z)
        for i in range(column_count):
            # Look up a lower bound of the value, then increment it while the cosine reaches the next threshold.
            value = (
                lower_bounds[int((min(max_cosines[i], 1.0) - thresholds[1]) * table_scale)]
                if max_cosines[i] >= thresholds[1]
                else 0
            )
            while max_cosines[i] >= thresholds[value + 1]:
                value += 1
            out[row, start + i - width if start + i >= width else start + i] = value


@lru_cache(maxsize=8)
def _build_lookup_tables(sigma_deg: float, flat_deg: float) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the minimum cosine for each uint8 value, the values at equally spaced cosines, and the inverse spacing."""
    sigmas = np.sqrt(-2 * np.log((np.arange(1, 256) - 0.5) / 255))
    angles = np.radians(flat_deg + sigma_deg * sigmas)
    thresholds = np.array([-2, *np.where(angles < np.pi, np.cos(angles), -1.001), 2])
    table_scale = _TABLE_STEPS / (1 - thresholds[1])
    cosines = thresholds[1] + np.arange(_TABLE_STEPS + 1) / table_scale
    return thresholds, np.searchsorted(thresholds[1:], cosines, side="right").astype(np.uint8), table_scale


def draw_map(out: np.ndarray, direction_deg: Sequence[float], offsets_deg: np.ndarray, targets: Targets) -> None:
    """Draw the map of the points at `offsets_deg` [P, 2] from `direction_deg` into zeroed uint8 `out` [180, 360]."""
    (azimuth, elevation), sigma_deg, flat_deg = direction_deg, targets.sigma_deg, targets.flat_deg
    radius_deg = float(np.hypot(offsets_deg[:, 0], offsets_deg[:, 1]).max()) + flat_deg + _CUTOFF_SIGMAS * sigma_deg
    _rasterize_map(
        out,
        offsets_to_vectors(azimuth, elevation, offsets_deg),
        _ROW_COS_SIN,
        _COLUMN_COS_SIN,
        COLUMN_AZIMUTH_DEG[0] - azimuth,
        math.radians(elevation),
        math.radians(min(radius_deg, 180)),
        *_build_lookup_tables(sigma_deg, flat_deg),
    )


def draw_maps(maps: np.ndarray, example: Example, targets: Targets) -> None:
    """Fill the zeroed `maps` [S, K, 180, 360] from the example's `direction`, and its `image` or its `points`."""
    if targets.is_imaged:
        for frame, slot, regions in iterate_imaged_labels(example):
            draw_regions(maps[slot, frame], regions)
        return
    for slot, point_count in enumerate(example["point_count"].tolist()):
        directions = example["direction"][slot].tolist() if point_count else []
        for pose, direction in enumerate(directions):
            if pose and direction == directions[pose - 1]:
                maps[slot, pose] = maps[slot, pose - 1]
            else:
                draw_map(maps[slot, pose], direction, example["points"][slot, :point_count], targets)
