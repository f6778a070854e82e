"""Candidate array poses, source positions and trajectories in a measured room."""

import math
from collections.abc import Iterator, Sequence
from random import Random

import numpy as np

from scenegen.acoustics.arrays import MicrophoneArray
from scenegen.acoustics.directions import azimuth_to_rotation, vectors_to_directions
from scenegen.measured.rooms import MeasuredRoom
from scenegen.recipe.models import Recipe
from scenegen.sampling import stream_names
from scenegen.sampling.placement import MAX_POSITION_ATTEMPTS, PlacementRequest
from scenegen.sampling.random_streams import RngFactory, pick_item
from scenegen.scene.records import ArrayPose, PolylineTrajectory, Vector
from scenegen.scene.room_constraints import PlacementError
from scenegen.settings.distributions import Distribution
from scenegen.support.errors import format_count, format_names
from scenegen.support.ndarrays import format_point

_TOLERANCE_DEG, _TOLERANCE_M = 0.51, 0.02  # values in a recipe may be rounded
_MIN_STEP_COSINE = 0.3  # of the angle between two consecutive steps of a trajectory
_MAX_TRAJECTORY_ATTEMPTS = 4


def _is_in_support(distribution: Distribution | None, values: np.ndarray, tolerance: float) -> np.ndarray:
    """Return for each of `values` whether `distribution` can produce it within `tolerance`. None allows any value."""
    if distribution is None:
        return np.ones(len(values), bool)
    is_choice = distribution.kind == "choice"
    ranges = [(value, value) for value in distribution.values] if is_choice else [(distribution.low, distribution.high)]
    return np.any([(values >= low - tolerance) & (values <= high + tolerance) for low, high in ranges], axis=0)


def _is_azimuth_in_support(distribution: Distribution | None, azimuths_deg: np.ndarray, tolerance: float) -> np.ndarray:
    """Apply `_is_in_support` to angles that wrap around at 360°."""
    return np.any([_is_in_support(distribution, azimuths_deg + wrap, tolerance) for wrap in (-360, 0, 360)], axis=0)


class MeasuredRoomSampler:
    """The `RoomSampler` of a measured room, in which the array and the sources can be only at measured positions."""

    has_configurable_transducers = False
    approach_tolerance_m = 0.01

    def __init__(self, room: MeasuredRoom, recipe: Recipe) -> None:
        self.room, self._rir_set, self._recipe = room, room.site, recipe
        self.max_position_attempts = min(MAX_POSITION_ATTEMPTS, 10 * len(room.site.rir_indices))

    def _sample_yaw_deg(self, rng: Random, array: MicrophoneArray) -> float:
        """Sample the yaw of the array, which is 0 unless it is Ambisonic.

        If `pose.azimuth_deg` allows it, the yaw puts a measured position at the azimuth of an explicit source.
        """
        yaws = self._recipe.pose.azimuth_deg
        yaw_deg = yaws.draw_value(rng) * array.is_ambisonic
        azimuths = next((source.azimuth_deg for source in self._recipe.sources.placed if source.azimuth_deg), None)
        if not (azimuths and array.is_ambisonic):
            return yaw_deg
        measured_deg = vectors_to_directions(pick_item(rng, self._rir_set.offsets))[0]
        aligned_deg = (measured_deg - azimuths.draw_value(rng) + 180) % 360 - 180
        return aligned_deg if _is_azimuth_in_support(yaws, np.array([aligned_deg]), 0).any() else yaw_deg

    def generate_array_poses(self, get_rng: RngFactory, array: MicrophoneArray) -> Iterator[ArrayPose]:
        rng = get_rng(stream_names.ARRAY_POSE)
        while True:
            yield tuple(self._rir_set.origin.tolist()), azimuth_to_rotation(self._sample_yaw_deg(rng, array))

    def sample_position(self, rng: Random, array_position: Vector, height_m: float | None) -> Vector | None:
        position: Vector = tuple(pick_item(rng, self._rir_set.positions).tolist())
        if not (distances := self._recipe.sources.distance_m):
            return position
        distance_m = math.dist(position, array_position)
        return position if distances.low - _TOLERANCE_M <= distance_m <= distances.high + _TOLERANCE_M else None

    def sample_explicit_position(
        self, rng: Random, key: str, pose: ArrayPose, request: PlacementRequest
    ) -> tuple[Vector, None]:
        rir_set, source = self._rir_set, request.explicit_source
        assert source
        azimuths, elevations = vectors_to_directions(rir_set.offsets @ pose[1]).T
        distances_m = np.linalg.norm(rir_set.offsets, axis=1)
        is_match = _is_azimuth_in_support(source.azimuth_deg, azimuths, _TOLERANCE_DEG)
        is_match &= _is_in_support(source.elevation_deg, elevations, _TOLERANCE_DEG)
        is_match &= _is_in_support(source.distance_m, distances_m, _TOLERANCE_M)
        if not is_match.any():
            coordinates = np.column_stack([vectors_to_directions(rir_set.offsets), distances_m]).round(2)
            raise PlacementError(
                f"{key}: the source is not at a measured position of any room; {rir_set.name} has "
                f"{format_names(list(map(format_point, coordinates)))} (azimuth_deg, elevation_deg, distance_m)"
            )
        return tuple(pick_item(rng, rir_set.positions[is_match]).tolist()), None

    def _sample_trajectory(
        self, rng: Random, position: Vector, speed_m_s: float, start_s: float, stop_s: float
    ) -> PolylineTrajectory | None:
        """Return the straightest trajectory through neighboring measured positions, in a random initial direction.

        It ends before `stop_s` if no position continues it. Return None if not even one step is possible.
        """
        rir_set = self._rir_set
        indices, length_m, heading = [rir_set.find_nearest_index(position)], 0.0, None
        while len(neighbors := rir_set.find_neighbor_indices(indices[-1])):
            steps = rir_set.positions[neighbors] - rir_set.positions[indices[-1]]
            lengths = np.linalg.norm(steps, axis=1)
            cosines = steps @ (steps[pick_item(rng, range(len(neighbors)))] if heading is None else heading) / lengths
            cosines /= cosines.max() if heading is None else 1
            best = int(np.argmax(cosines.round(1) - lengths / lengths.max() / 100))  # ties go to the shortest step
            if cosines[best] < _MIN_STEP_COSINE or length_m + lengths[best] > speed_m_s * (stop_s - start_s):
                break
            indices.append(int(neighbors[best]))
            length_m, heading = length_m + float(lengths[best]), steps[best] / lengths[best]
        if not length_m:
            return None
        waypoints = rir_set.positions[indices[1:]] - position
        return PolylineTrajectory(tuple(map(tuple, waypoints.tolist())), start_s, start_s + length_m / speed_m_s)

    def generate_trajectories(
        self, rng: Random, position: Vector, speed_m_s: float, start_s: float, stop_s: float
    ) -> Iterator[PolylineTrajectory]:
        for _ in range(_MAX_TRAJECTORY_ATTEMPTS):
            if trajectory := self._sample_trajectory(rng, position, speed_m_s, start_s, stop_s):
                yield trajectory

    def has_wall_clearance(self, array_position: Vector, points: np.ndarray) -> bool:
        return True  # the walls of a measured room are unknown

    def format_capacity_error(self, source_count: int, constraints: Sequence[str]) -> str:
        return (
            f"room.measured: no room has positions for {format_count(source_count, 'source')} (sources.count). "
            f"Sources must be {', '.join(constraints)}; {self._rir_set.name} has "
            f"{format_count(len(self._rir_set.rir_indices), 'measured position')}"
        )
