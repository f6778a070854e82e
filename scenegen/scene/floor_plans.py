"""Geometric tests on rooms and their floor plans: containment, wall clearance and line of sight.

A floor plan is a polygon [corners, 2] in meters. Points are [n, 3]; tests on a floor plan ignore their height.
"""

import math

import numpy as np

from scenegen.acoustics.rooms import Room
from scenegen.support.jit import compile_kernel

# Minimum distance from a line of sight to any corner, so that rounding errors never occlude a direct path.
CORNER_CLEARANCE_M = 0.04


@compile_kernel
def compute_box_clearance(room_size: np.ndarray, points: np.ndarray) -> float:
    """Return the minimum distance from `points` [n, 3] to the room's bounding box, negative if a point is outside."""
    clearance = room_size[0]
    for point in points:
        for axis in range(3):
            clearance = min(clearance, point[axis], room_size[axis] - point[axis])
    return clearance


@compile_kernel
def compute_min_distance(points_a: np.ndarray, points_b: np.ndarray) -> float:
    """Return the minimum distance between any of `points_a` [n, 3] and any of `points_b` [m, 3]."""
    min_squared = 1e30
    for a in points_a:
        for b in points_b:
            min_squared = min(min_squared, (a[0] - b[0]) ** 2 + (a[1] - b[1]) ** 2 + (a[2] - b[2]) ** 2)
    return math.sqrt(min_squared)


@compile_kernel
def _compute_orientation(start: np.ndarray, end: np.ndarray, point: np.ndarray) -> float:
    """Return the 2-D cross product that is positive if `point` is left of the line from `start` to `end`."""
    return (end[0] - start[0]) * (point[1] - start[1]) - (end[1] - start[1]) * (point[0] - start[0])


@compile_kernel
def _compute_segment_distance(point: np.ndarray, start: np.ndarray, end: np.ndarray) -> float:
    """Return the horizontal distance from `point` to the line segment from `start` to `end`."""
    x, y, dx, dy = point[0] - start[0], point[1] - start[1], end[0] - start[0], end[1] - start[1]
    fraction = min(1.0, max(0.0, (x * dx + y * dy) / (dx * dx + dy * dy + 1e-18)))
    return math.hypot(x - fraction * dx, y - fraction * dy)


@compile_kernel
def is_inside_plan(plan: np.ndarray, point: np.ndarray, margin_m: float) -> bool:
    """Return whether `point` is inside `plan` and at least `margin_m` from its walls."""
    is_inside = False
    for wall in range(len(plan)):
        start, end = plan[wall - 1], plan[wall]
        if _compute_segment_distance(point, start, end) < margin_m:
            return False
        spans_point = (start[1] > point[1]) != (end[1] > point[1])
        if spans_point and (_compute_orientation(start, end, point) > 0) == (end[1] > start[1]):
            is_inside = not is_inside  # a ray from `point` along x crosses this wall
    return is_inside


@compile_kernel
def has_line_of_sight(plan: np.ndarray, origin: np.ndarray, points: np.ndarray, margin_m: float) -> bool:
    """Return whether all `points` are visible from `origin`, which is inside `plan`, and `margin_m` from the walls."""
    for point in points:
        for wall in range(len(plan)):
            start, end = plan[wall - 1], plan[wall]
            if (
                _compute_segment_distance(point, start, end) < margin_m
                or _compute_segment_distance(start, origin, point) < CORNER_CLEARANCE_M
            ):
                return False
            if (
                _compute_orientation(start, end, origin) * _compute_orientation(start, end, point) < 0
                and _compute_orientation(origin, point, start) * _compute_orientation(origin, point, end) < 0
            ):
                return False
    return True


def is_inside_room(room: Room, points: np.ndarray) -> bool:
    """Return whether all `points` [n, 3] are inside `room`."""
    is_in_plan = room.plan is None or all(is_inside_plan(room.plan, point, 0.0) for point in points)
    return compute_box_clearance(room.size, points) >= 0 and is_in_plan


def is_visible_in_room(room: Room, origin: tuple[float, ...], points: np.ndarray, margin_m: float) -> bool:
    """Return whether all `points` [n, 3] are visible from `origin` and at least `margin_m` from every surface."""
    if compute_box_clearance(room.size, points) < margin_m - 1e-9:
        return False
    return room.plan is None or has_line_of_sight(room.plan, np.array(origin), points, margin_m)
