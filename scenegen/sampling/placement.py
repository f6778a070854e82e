"""The constraints on source positions, and rejection sampling of positions that satisfy them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import NamedTuple, Protocol

import numpy as np

from scenegen.acoustics.arrays import MicrophoneArray
from scenegen.acoustics.rooms import Room
from scenegen.recipe.explicit_sources import ExplicitSource
from scenegen.recipe.sources import ClassRules, Sources
from scenegen.sampling.random_streams import RngFactory
from scenegen.scene.floor_plans import compute_min_distance
from scenegen.scene.records import (
    ArrayPose,
    Patch,
    PolylineTrajectory,
    SourceGeometry,
    Trajectory,
    Vector,
    compute_source_geometry,
)

MAX_POSITION_ATTEMPTS = 200  # for one source at one minimum distance


class PlacementRequest(NamedTuple):
    """The requirements of one source on its position."""

    class_rules: ClassRules | None  # None for an interferer
    explicit_source: ExplicitSource | None = None  # its entry in `sources.placed`
    start_s: float = 0.0  # when its clip starts
    onset_s: float = 0.0  # when the leading silence of its clip ends


class Placement(NamedTuple):
    """The result of a `PlacementRequest`."""

    patch: Patch
    geometry: SourceGeometry
    trajectory: PolylineTrajectory | None = None  # only for an explicit source with `path_m`


class RoomSampler(Protocol):
    """The sampling steps that depend on whether the room is simulated or measured."""

    # Whether the recipe can set the extent, height and directivity of sources and the radius of an FOA array.
    # Measured RIRs already include these.
    has_configurable_transducers: bool
    approach_tolerance_m: float  # by how much a trajectory may approach the array if it starts within `min_distance_m`

    @property
    def room(self) -> Room: ...

    @property
    def max_position_attempts(self) -> int: ...

    def generate_array_poses(self, get_rng: RngFactory, array: MicrophoneArray) -> Iterator[ArrayPose | None]:
        """Yield array poses without end, and None for each attempt that finds no pose."""

    def sample_position(self, rng: Random, array_position: Vector, height_m: float | None) -> Vector | None:
        """Return a candidate source position that follows `sources.distance_m`, or None if the attempt fails."""

    def sample_explicit_position(
        self, rng: Random, key: str, pose: ArrayPose, request: PlacementRequest
    ) -> tuple[Vector, PolylineTrajectory | None]:
        """Return a candidate position and trajectory for the explicit source of `request`, which `key` names."""

    def generate_trajectories(
        self, rng: Random, position: Vector, speed_m_s: float, start_s: float, stop_s: float
    ) -> Iterator[Trajectory]:
        """Yield a limited number of candidate trajectories that start at `position`."""

    def has_wall_clearance(self, array_position: Vector, points: np.ndarray) -> bool:
        """Return whether all `points` [n, 3] satisfy `sources.wall_margin_m` and are visible from the array."""

    def format_capacity_error(self, source_count: int, constraints: Sequence[str]) -> str:
        """Return the error message for `source_count` sources that do not fit under the listed `constraints`."""


@dataclass(frozen=True, eq=False)
class PlacementContext:
    """A room with the array in it, and the constraints on the next source."""

    sampler: RoomSampler
    array_position: Vector
    array_rotation: np.ndarray
    max_distance_m: float  # between a source and the array
    rules: Sources
    occupied_paths: tuple[np.ndarray, ...] = ()  # for each other active source, the points [n, 3] that it passes

    @property
    def room(self) -> Room:
        return self.sampler.room

    @property
    def distance_bound_m(self) -> float:
        """An upper bound on the distance between the array and any source in this room."""
        return min(self.max_distance_m, math.hypot(*self.room.size))

    def add_occupied_path(self, points: np.ndarray) -> PlacementContext:
        """Return a copy in which `points` [n, 3] are occupied too."""
        return replace(self, occupied_paths=(*self.occupied_paths, points))

    def compute_geometry(self, patch: Patch, position: Vector) -> SourceGeometry:
        """Return the geometry of `patch` at `position`, relative to the array."""
        return compute_source_geometry(patch, position, self.array_position, self.array_rotation)

    def compute_separation_deg(self, points_a: np.ndarray, points_b: np.ndarray) -> float:
        """Return the minimum angle between the DOAs of `points_a` [n, 3] and those of `points_b` [m, 3]."""
        offsets = [points - self.array_position for points in (points_a, points_b)]
        chord = compute_min_distance(*(offset / np.linalg.norm(offset, axis=1, keepdims=True) for offset in offsets))
        return math.degrees(2 * math.asin(min(1, chord / 2)))

    def is_distance_allowed(self, distance_m: float, min_distance_m: float) -> bool:
        """Return whether a source can be `distance_m` from the array."""
        return min_distance_m <= distance_m <= self.max_distance_m

    def is_unoccupied(self, centers: np.ndarray) -> bool:
        """Return whether all `centers` [n, 3] have the minimum distance and angle from the `occupied_paths`."""
        min_distance_m, min_separation_deg = self.rules.lowest_distance_m, self.rules.min_separation_deg
        return all(
            compute_min_distance(centers, path) >= min_distance_m
            and not (min_separation_deg and self.compute_separation_deg(centers, path) < min_separation_deg)
            for path in self.occupied_paths
        )

    def has_wall_clearance(self, points: np.ndarray) -> bool:
        """Return whether all `points` [n, 3] satisfy `sources.wall_margin_m` and are visible from the array."""
        return self.sampler.has_wall_clearance(self.array_position, points)


def clamp_height(height_m: float, room: Room, margin_m: float) -> float:
    """Return the height nearest to `height_m` that is at least `margin_m` from the floor and the ceiling."""
    return float(min(max(height_m, margin_m), room.size[2] - margin_m))


def has_collision(
    position: Vector,
    distance_m: float,
    radius_deg: float,
    neighbors: Sequence[SourceGeometry],
    min_distance_m: float,
    min_separation_deg: float,
) -> bool:
    """Return whether a source is too close to one of `neighbors`, or overlaps it as seen from the array.

    The source is at `position`, `distance_m` from the array, and has the angular radius `radius_deg`.
    """
    for neighbor in neighbors:
        spacing_m = math.dist(position, neighbor.position)
        cosine = (distance_m**2 + neighbor.distance_m**2 - spacing_m**2) / (2 * distance_m * neighbor.distance_m)
        min_angle_deg = max(radius_deg + neighbor.radius_deg, min_separation_deg)
        if spacing_m < min_distance_m or cosine > math.cos(math.radians(min_angle_deg)) + 1e-12:
            return True
    return False


def try_position(
    context: PlacementContext,
    patch: Patch,
    position: Vector,
    min_distance_m: float,
    neighbors: Sequence[SourceGeometry] = (),
) -> SourceGeometry | None:
    """Return the geometry of `patch` at `position`, or None if that violates a constraint."""
    distance_m = math.dist(position, context.array_position)
    if not context.is_distance_allowed(distance_m, min_distance_m):
        return None
    if has_collision(
        position, distance_m, patch.radius_deg, neighbors, min_distance_m, context.rules.min_separation_deg
    ):
        return None
    if context.occupied_paths and not context.is_unoccupied(np.array([position])):
        return None
    geometry = context.compute_geometry(patch, position)
    return geometry if context.has_wall_clearance(geometry.point_positions) else None


def _fit_patch_vertically(context: PlacementContext, patch: Patch, position: Vector) -> Vector:
    """Shift `position` up or down until `patch` fits, plus 30 % because the patch tilts to face the array."""
    heights = context.compute_geometry(patch, position).point_positions[:, 2]
    low, high = context.rules.wall_margin_m, context.room.size[2] - context.rules.wall_margin_m
    return *position[:2], position[2] + 1.3 * float(max(0, low - heights.min()) - max(0, heights.max() - high))


def find_position(
    rng: Random,
    context: PlacementContext,
    patch: Patch,
    neighbors: Sequence[SourceGeometry],
    height_m: float | None = None,
) -> SourceGeometry | None:
    """Sample a valid position, first with `min_distance_m` and then with `eased_distance_m`. Return None on failure."""
    sampler = context.sampler
    for min_distance_m in (context.rules.min_distance_m, context.rules.lowest_distance_m):
        for _ in range(sampler.max_position_attempts):
            if (position := sampler.sample_position(rng, context.array_position, height_m)) is None:
                continue
            if height_m is not None and len(patch.gains) > 1:
                position = _fit_patch_vertically(context, patch, position)
            if geometry := try_position(context, patch, position, min_distance_m, neighbors):
                return geometry
    return None


def find_position_with_fallback(
    rng: Random,
    context: PlacementContext,
    patch: Patch,
    neighbors: Sequence[SourceGeometry],
    height_m: float | None = None,
) -> SourceGeometry | None:
    """Sample a position for a source that is added after the layout is fixed.

    If the room is full, `neighbors` are ignored, and the source avoids only the array and the occupied paths.
    """
    return find_position(rng, context, patch, neighbors, height_m) or find_position(rng, context, patch, (), height_m)
