"""Candidate array poses, source positions and trajectories in a simulated room."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from random import Random

import numpy as np

from scenegen.acoustics.arrays import MicrophoneArray
from scenegen.acoustics.directions import (
    azimuth_to_rotation,
    directions_to_vectors,
    tilt_to_rotation,
    vectors_to_directions,
)
from scenegen.acoustics.rooms import Room
from scenegen.recipe.explicit_sources import ExplicitSource
from scenegen.recipe.models import Recipe
from scenegen.sampling import stream_names
from scenegen.sampling.placement import MAX_POSITION_ATTEMPTS, PlacementRequest, clamp_height
from scenegen.sampling.random_streams import RngFactory
from scenegen.sampling.rooms import format_room_size
from scenegen.scene.floor_plans import is_inside_plan, is_visible_in_room
from scenegen.scene.records import ArcTrajectory, ArrayPose, PolylineTrajectory, Vector
from scenegen.settings.distributions import Distribution
from scenegen.support.errors import format_count

_MAX_TRAJECTORY_ATTEMPTS = 200
_MAX_RADIUS_M, _MIN_RADIUS_M = 8.0, 0.1  # of an arc: early attempts are nearly straight, late ones fit into any corner


class SimulatedRoomSampler:
    """The `RoomSampler` of a simulated room, in which positions are uniformly distributed."""

    has_configurable_transducers = True
    approach_tolerance_m = 0.0
    max_position_attempts = MAX_POSITION_ATTEMPTS

    def __init__(self, room: Room, recipe: Recipe) -> None:
        self.room, self._recipe = room, recipe

    def _sample_point(
        self,
        rng: Random,
        margin_m: float,
        height_m: float | None,
        coordinates: Sequence[Distribution | None] | None = None,
    ) -> Vector:
        """Sample a point at least `margin_m` inside the bounding box. Specified `coordinates` ignore the margin."""
        x, y, z = [margin_m + (length - 2 * margin_m) * rng.random() for length in self.room.size.tolist()]
        point = x, y, z if height_m is None else clamp_height(height_m, self.room, margin_m)
        if coordinates is None:
            return point
        return tuple(
            float(distribution.draw_value(rng)) if distribution else default
            for distribution, default in zip(coordinates, point, strict=True)
        )

    def _sample_upright_pose(self, rng: Random, height_m: float | None) -> ArrayPose | None:
        """Return an array pose without tilt, or None if no position inside the floor plan is found."""
        rules, plan = self._recipe.pose, self.room.plan
        is_explicit = rules.position_m and all(rules.position_m[:2])
        for _ in range(MAX_POSITION_ATTEMPTS):
            position = self._sample_point(rng, rules.wall_margin_m, height_m, rules.position_m)
            if plan is None or is_explicit or is_inside_plan(plan, np.array(position), rules.wall_margin_m):
                return position, azimuth_to_rotation(rules.azimuth_deg.draw_value(rng))
        return None

    def generate_array_poses(self, get_rng: RngFactory, array: MicrophoneArray) -> Iterator[ArrayPose | None]:
        rules, rng, tilt = self._recipe.pose, get_rng(stream_names.ARRAY_POSE), None
        height_m = rules.height_m.draw_value(get_rng(stream_names.ARRAY_HEIGHT)) if rules.height_m else None
        if rules.tilt_deg:
            tilt_rng = get_rng(stream_names.ARRAY_TILT)
            tilt = tilt_to_rotation(rules.tilt_deg.draw_value(tilt_rng), 360 * tilt_rng.random())
        while True:
            pose = self._sample_upright_pose(rng, height_m)
            yield pose if pose is None or tilt is None else (pose[0], tilt @ pose[1])

    def sample_position(self, rng: Random, array_position: Vector, height_m: float | None) -> Vector | None:
        rules = self._recipe.sources
        position = self._sample_point(rng, rules.wall_margin_m, height_m)
        if not rules.distance_m:
            return position
        # Only the height of that position is used, with a sampled distance and a uniform azimuth.
        (x, y, z), height_m, distance_m = array_position, position[2], rules.distance_m.draw_value(rng)
        if distance_m < abs(height_m - z):
            return None
        horizontal_m, azimuth = math.sqrt(distance_m**2 - (height_m - z) ** 2), math.tau * rng.random()
        return x + horizontal_m * math.cos(azimuth), y + horizontal_m * math.sin(azimuth), height_m

    def _apply_explicit_doa(
        self, rng: Random, pose: ArrayPose, source: ExplicitSource, position: Vector, keep_height: bool
    ) -> Vector:
        """Return `position` with its azimuth, elevation and distance replaced by those that `source` specifies."""
        array_position, array_rotation = pose
        offset = (np.array(position) - array_position) @ array_rotation
        azimuth, elevation = vectors_to_directions(offset).tolist()
        distances = source.distance_m or self._recipe.sources.distance_m
        distance_m = distances.draw_value(rng) if distances else float(np.linalg.norm(offset))
        if keep_height and abs(offset[2]) < distance_m:
            elevation = math.degrees(math.asin(offset[2] / distance_m))
        azimuth = source.azimuth_deg.draw_value(rng) if source.azimuth_deg else azimuth
        elevation = source.elevation_deg.draw_value(rng) if source.elevation_deg else elevation
        room_offset = array_rotation @ directions_to_vectors(np.array([azimuth, elevation])) * distance_m
        return tuple((array_position + room_offset).tolist())

    def sample_explicit_position(
        self, rng: Random, key: str, pose: ArrayPose, request: PlacementRequest
    ) -> tuple[Vector, PolylineTrajectory | None]:
        class_rules, source, start_s, _ = request
        assert class_rules and source
        if source.path_m:
            waypoints = np.array([[value.draw_value(rng) for value in point] for point in source.path_m], float)
            offsets = tuple(map(tuple, (waypoints[1:] - waypoints[0]).tolist()))
            trajectory = PolylineTrajectory(offsets, start_s, self._recipe.duration_s)
            if source.speed_m_s:
                stop_s = start_s + trajectory.length_m / source.speed_m_s.draw_value(rng)
                trajectory = replace(trajectory, stop_s=stop_s)
            return tuple(waypoints[0].tolist()), trajectory if trajectory.length_m else None
        height_m = class_rules.height_m.draw_value(rng) if class_rules.height_m else None
        position = self._sample_point(rng, self._recipe.sources.wall_margin_m, height_m, source.position_m)
        if not source.position_m:
            position = self._apply_explicit_doa(rng, pose, source, position, keep_height=height_m is not None)
        return position, None

    def generate_trajectories(
        self, rng: Random, position: Vector, speed_m_s: float, start_s: float, stop_s: float
    ) -> Iterator[ArcTrajectory]:
        for attempt in range(_MAX_TRAJECTORY_ATTEMPTS):
            radius_m = _MAX_RADIUS_M * (_MIN_RADIUS_M / _MAX_RADIUS_M) ** min(1, 0.5 * rng.random() + attempt / 80)
            start_angle_rad, sign = math.tau * rng.random(), 1 if rng.random() < 0.5 else -1
            yield ArcTrajectory(radius_m, start_angle_rad, sign * speed_m_s / radius_m, start_s, stop_s)

    def has_wall_clearance(self, array_position: Vector, points: np.ndarray) -> bool:
        return is_visible_in_room(self.room, array_position, points, self._recipe.sources.wall_margin_m)

    def format_capacity_error(self, source_count: int, constraints: Sequence[str]) -> str:
        recipe = self._recipe
        constraints = [*constraints, f"{recipe.sources.wall_margin_m:g} m from the walls (sources.wall_margin_m)"]
        if self.room.plan is not None:
            constraints.append(
                f"in line of sight (room.shapes) of an array {recipe.pose.wall_margin_m:g} m from the walls "
                "(pose.wall_margin_m)"
            )
        count_keys = "sources.count and interferers.count" if recipe.interferers else "sources.count"
        return (
            f"room: {format_room_size(self.room.size)} has too little space for "
            f"{format_count(source_count, 'source')} ({count_keys}). Sources must be {', '.join(constraints)}"
        )
