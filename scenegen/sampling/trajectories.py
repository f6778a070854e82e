"""Rejection sampling of the trajectory of a moving source."""

from random import Random

import numpy as np

from scenegen.recipe.sources import ClassRules
from scenegen.sampling.placement import PlacementContext
from scenegen.scene.records import Patch, SourceGeometry, Trajectory, compute_trajectory_points


def _is_valid_trajectory(
    context: PlacementContext, patch: Patch, start_geometry: SourceGeometry, trajectory: Trajectory
) -> bool:
    """Return whether the source satisfies the constraints of `context` at every point of `trajectory`."""
    centers = compute_trajectory_points(start_geometry.position, trajectory)
    if not (context.has_wall_clearance(centers) and context.is_unoccupied(centers)):
        return False
    # The minimum distance is horizontal, so that no source passes through the stand of the array.
    offsets = centers - context.array_position
    horizontal_m = np.hypot(offsets[:, 0], offsets[:, 1])
    if horizontal_m.min() < min(context.rules.min_distance_m, horizontal_m[0] - context.sampler.approach_tolerance_m):
        return False
    if np.hypot(horizontal_m.max(), offsets[0, 2]) > max(context.max_distance_m, start_geometry.distance_m + 1e-9):
        return False
    return len(patch.gains) == 1 or all(
        context.has_wall_clearance(context.compute_geometry(patch, tuple(center)).point_positions)
        for center in centers.tolist()
    )


def sample_trajectory(
    rng: Random,
    context: PlacementContext,
    class_rules: ClassRules,
    patch: Patch,
    start_geometry: SourceGeometry,
    start_s: float,
    stop_s: float,
) -> Trajectory | None:
    """Return a trajectory from `start_s` to `stop_s`, or None if the source is static or has no space to move."""
    moving, class_probability = context.rules.moving, class_rules.moving_share
    if moving is None or rng.random() >= (moving.share if class_probability is None else class_probability):
        return None
    speed_m_s = moving.speed_m_s.draw_value(rng)
    for trajectory in context.sampler.generate_trajectories(rng, start_geometry.position, speed_m_s, start_s, stop_s):
        if _is_valid_trajectory(context, patch, start_geometry, trajectory):
            return trajectory
    return None
