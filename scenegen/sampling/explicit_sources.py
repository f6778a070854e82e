"""Placement of the sources in `sources.placed`. Specified coordinates are used as they are; the rest are sampled."""

from collections.abc import Sequence
from random import Random

import numpy as np

from scenegen.acoustics.arrays import MicrophoneArray
from scenegen.recipe.explicit_sources import ExplicitSource
from scenegen.sampling.placement import Placement, PlacementContext, PlacementRequest, has_collision
from scenegen.scene.records import Patch, SourceGeometry, compute_trajectory_points
from scenegen.scene.room_constraints import PlacementError, get_room_constraints
from scenegen.scene.validation import validate_arrival_time, validate_speed
from scenegen.settings.distributions import Distribution
from scenegen.support.ndarrays import format_point

_MAX_ATTEMPTS = 30  # in one room; after that, another room and array pose are sampled


def _list_coordinates(source: ExplicitSource) -> list[Distribution | None]:
    """Return the coordinates that define the position of `source`, with None for each unspecified one."""
    if source.path_m:
        return [value for waypoint in source.path_m for value in waypoint]
    return list(source.position_m or (source.azimuth_deg, source.elevation_deg, source.distance_m))


def _validate_spacing(
    key: str,
    context: PlacementContext,
    source: ExplicitSource,
    placement: Placement,
    neighbors: Sequence[SourceGeometry],
    min_distance_m: float,
) -> None:
    """Raise PlacementError if `placement` violates the recipe's minimum separation, distances or wall margin.

    The distances and the margin apply only to a source that has unspecified coordinates.
    """
    rules, geometry = context.rules, placement.geometry
    path = compute_trajectory_points(geometry.position, placement.trajectory)
    if separation_deg := rules.min_separation_deg:
        obstacles = [*(np.array([neighbor.position]) for neighbor in neighbors), *context.occupied_paths]
        if any(context.compute_separation_deg(path, obstacle) < separation_deg - 1e-6 for obstacle in obstacles):
            raise PlacementError(
                f"{key}: the source at {format_point(geometry.position)} m is less than {separation_deg:g}° from "
                "another source (sources.min_separation_deg); "
                "move the source, or reduce that key"
            )
    if None not in _list_coordinates(source):
        return
    if not source.distance_m and not context.is_distance_allowed(geometry.distance_m, min_distance_m):
        raise PlacementError(
            f"{key}: found no position {min_distance_m:g} to {context.max_distance_m:.3g} m from the array "
            "(sources.min_distance_m and sources.max_distance_m); "
            "widen that range, or change the position of the source"
        )
    collides = has_collision(geometry.position, geometry.distance_m, geometry.radius_deg, neighbors, min_distance_m, 0)
    if collides or not context.is_unoccupied(path):
        raise PlacementError(
            f"{key}: found no position at least {min_distance_m:g} m from the other sources (sources.min_distance_m)"
            "; reduce that key, or change the position of the source"
        )
    if not source.position_m and not context.has_wall_clearance(geometry.point_positions):
        raise PlacementError(
            f"{key}: found no position at least {rules.wall_margin_m:g} m from the walls (sources.wall_margin_m)"
            "; reduce that key, enlarge the room, or change the position of the source"
        )


def sample_explicit_placement(
    rng: Random,
    key: str,
    context: PlacementContext,
    request: PlacementRequest,
    *,
    array: MicrophoneArray,
    patch: Patch,
    neighbors: Sequence[SourceGeometry],
    duration_s: float,
) -> Placement:
    """Return a valid placement of the explicit source of `request`, or raise the PlacementError of the last attempt."""
    source, rules = request.explicit_source, context.rules
    assert source
    is_deterministic = all(value and value.low == value.high for value in _list_coordinates(source))
    pose, constraints = (context.array_position, context.array_rotation), get_room_constraints(context.room)
    for attempt in range(1 if is_deterministic else _MAX_ATTEMPTS):
        position, trajectory = context.sampler.sample_explicit_position(rng, key, pose, request)
        min_distance_m = rules.min_distance_m if attempt < _MAX_ATTEMPTS / 2 else rules.lowest_distance_m
        try:
            validate_speed(key, trajectory)
            constraints.validate_position(key, array, pose, patch, position, trajectory)
            placement = Placement(patch, context.compute_geometry(patch, position), trajectory)
            validate_arrival_time(key, request.onset_s, placement.geometry.distance_m, duration_s)
            _validate_spacing(key, context, source, placement, neighbors, min_distance_m)
        except PlacementError as error:
            last_error = error
        else:
            return placement
    raise last_error
