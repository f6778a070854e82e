"""Sampling of the emitting points of a spatially extended source."""

import cmath
import math
from random import Random

import numpy as np

from scenegen.recipe.sources import PATCH_ASPECT, PATCH_RADIUS_SPREAD, Extended
from scenegen.scene.records import POINT, Patch
from scenegen.support.jit import compile_kernel

_EDGE_MODULATION = 0.12  # as a fraction of the radius
_JITTER = 0.12  # of each point, as a fraction of the grid spacing
_GAIN_SPREAD_DB = 2.0
_DELAY_SPREAD_S = 2e-4


@compile_kernel
def _draw_uniform(words: np.ndarray, cursor: np.ndarray, low: float, high: float) -> float:
    """Return what `Random.uniform` computes from the two 32-bit `words` at `cursor` [1], and advance `cursor`."""
    cursor[0] += 2
    return low + (high - low) * (((words[cursor[0] - 2] >> 5) * 2**26 + (words[cursor[0] - 1] >> 6)) / 2**53)


@compile_kernel
def _scatter_points(
    words: np.ndarray, major_deg: float, minor_deg: float, spacing_deg: float, step_count: int, max_points: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the offsets [points, 2], gains and delays of the grid points in an ellipse with these semi-axes.

    `words` are random 32-bit integers. The grid extends `step_count` steps from the center in each direction.
    """
    cursor = np.zeros(1, np.int64)
    # Offsets are complex numbers, left + i·up, so that a rotation is a multiplication.
    orientation = cmath.rect(1.0, _draw_uniform(words, cursor, 0, math.tau))
    grid_step = cmath.rect(spacing_deg, _draw_uniform(words, cursor, 0, math.tau))
    lobe_count, phase = 2 + int(_draw_uniform(words, cursor, 0, 3)), _draw_uniform(words, cursor, 0, math.tau)
    max_half_width = minor_deg * (1 + _EDGE_MODULATION) + 2 * _JITTER * spacing_deg
    radii, nodes = [0.0], [0j]
    for row in range(-step_count, step_count + 1):
        for column in range(-step_count, step_count + 1):
            node = complex(column, row) * grid_step
            if node == 0 or abs(node.imag) > max_half_width:
                continue
            jitter_x = _draw_uniform(words, cursor, -_JITTER, _JITTER)
            jitter_y = _draw_uniform(words, cursor, -_JITTER, _JITTER)
            node += complex(jitter_x, jitter_y) * grid_step
            radius, angle = cmath.polar(complex(node.real / major_deg, node.imag / minor_deg))
            radius /= 1 + _EDGE_MODULATION * math.cos(lobe_count * angle + phase)
            if radius <= 1:
                radii.append(radius)
                nodes.append(node * orientation)
    selected = np.argsort(np.array(radii))[:max_points]
    offsets, gains, delays = np.empty((len(selected), 2), np.float32), np.empty(len(selected)), np.empty(len(selected))
    for point, node_index in enumerate(selected):
        offsets[point, 0], offsets[point, 1] = nodes[node_index].real, nodes[node_index].imag
        spread_db = _draw_uniform(words, cursor, -_GAIN_SPREAD_DB, _GAIN_SPREAD_DB)
        gains[point] = math.exp(-(radii[node_index] ** 2) / 2) * 10 ** (spread_db / 20)
    for point in range(len(selected)):
        delays[point] = _draw_uniform(words, cursor, -_DELAY_SPREAD_S, _DELAY_SPREAD_S)
    return offsets, gains, delays


def sample_patch(rng: Random, extended: Extended | None) -> Patch:
    """Sample points on a jittered square grid inside an ellipse with an irregular edge. Point 0 is the center."""
    if extended is None or rng.random() >= extended.share:
        return POINT
    major_deg = extended.radius_deg.draw_value(rng) * rng.uniform(1 - PATCH_RADIUS_SPREAD, 1 + PATCH_RADIUS_SPREAD)
    minor_deg, radius_deg = major_deg * rng.uniform(*PATCH_ASPECT), major_deg * (1 + _EDGE_MODULATION)
    step_count = int(radius_deg / extended.spacing_deg + _JITTER)
    max_draws = 4 + 4 * (2 * step_count + 1) ** 2
    words = np.frombuffer(rng.randbytes(8 * max_draws), "<u4")
    points = _scatter_points(words, major_deg, minor_deg, extended.spacing_deg, step_count, extended.max_points)
    return Patch(radius_deg, *points)
