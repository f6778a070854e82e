"""The array poses and the sources that can be rendered in a simulated room and in a measured room."""

import itertools
import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from scenegen.acoustics.arrays import MicrophoneArray, select_array_channels
from scenegen.acoustics.rooms import Room
from scenegen.measured.rooms import MeasuredRoom
from scenegen.scene.floor_plans import is_inside_room, is_visible_in_room
from scenegen.scene.records import (
    ArcTrajectory,
    ArrayPose,
    Patch,
    Scene,
    Trajectory,
    Vector,
    compute_source_geometry,
    compute_trajectory_points,
)
from scenegen.support.errors import ScenegenError
from scenegen.support.ndarrays import format_point

_MICROPHONE_CLEARANCE_M = 0.05


class PlacementError(ScenegenError):
    """The array or a source has no valid position."""


class RoomConstraints(Protocol):
    """The validation that depends on the type of room. `key` names the array or the source in error messages."""

    def validate_array_pose(self, key: str, array: MicrophoneArray, pose: ArrayPose) -> None:
        """Raise PlacementError unless `array` can have `pose`."""

    def validate_position(
        self,
        key: str,
        array: MicrophoneArray,
        pose: ArrayPose,
        patch: Patch,
        position: Vector,
        trajectory: Trajectory | None,
    ) -> None:
        """Raise PlacementError unless a source can start at `position` and follow `trajectory`."""

    def validate_settings(self, scene: Scene) -> None:
        """Raise ScenegenError if the room does not support the sample rate, array or directivities of `scene`."""


def has_compatible_channels(array: MicrophoneArray, channel_count: int) -> bool:
    """Return whether the channels of `array` can be selected from a recording with `channel_count` channels."""
    return len(select_array_channels(array, np.empty(channel_count))) == array.channel_count


def _compute_array_points(array: MicrophoneArray, pose: ArrayPose) -> np.ndarray:
    """Return the center and the microphones [1 + channels, 3] of `array` in the room frame."""
    position, rotation = pose
    return np.vstack([position, position + array.microphone_positions_m @ rotation.T])


@dataclass(frozen=True)
class _SimulatedRoomConstraints:
    """Everything must be inside the room, and each source needs an unobstructed direct path."""

    room: Room

    def validate_array_pose(self, key: str, array: MicrophoneArray, pose: ArrayPose) -> None:
        if not is_inside_room(self.room, _compute_array_points(array, pose)):
            raise PlacementError(
                f"{key}: the array at {format_point(pose[0])} m, or one of its microphones, is outside {self.room}"
            )

    def validate_position(
        self,
        key: str,
        array: MicrophoneArray,
        pose: ArrayPose,
        patch: Patch,
        position: Vector,
        trajectory: Trajectory | None,
    ) -> None:
        room, array_points = self.room, _compute_array_points(array, pose)
        clearance_m = _MICROPHONE_CLEARANCE_M + array.baffle_radius_m
        for index, center in enumerate(compute_trajectory_points(position, trajectory)):
            subject = f"{key}: {'trajectory point' if index else 'position'} {format_point(center)} m"
            if not is_inside_room(room, center[None]):
                raise PlacementError(f"{subject} is outside {room}")
            if np.linalg.norm(array_points - center, axis=1).min() < clearance_m:
                raise PlacementError(
                    f"{subject} is too close to the array at {format_point(pose[0])} m; expected at least "
                    f"{clearance_m:.3g} m from its center and from each microphone"
                )
            points = compute_source_geometry(patch, tuple(center.tolist()), *pose).point_positions
            if len(points) > 1 and not is_inside_room(room, points):
                raise PlacementError(
                    f"{subject} puts part of the extended source (sources.extended) outside {room}; "
                    "move the source away from the walls, or reduce its extent"
                )
            if not is_visible_in_room(room, pose[0], points, 0.0):
                raise PlacementError(
                    f"{subject} has no direct path to the array at {format_point(pose[0])} m, because a wall blocks it"
                    "; move the source or the array"
                )

    def validate_settings(self, scene: Scene) -> None:
        """Accept every sample rate, array and directivity."""


@dataclass(frozen=True)
class _MeasuredRoomConstraints:
    """The array and the sources must be as they were during the measurement."""

    room: MeasuredRoom

    def validate_array_pose(self, key: str, array: MicrophoneArray, pose: ArrayPose) -> None:
        (position, rotation), origin = pose, self.room.site.origin
        is_upright = np.allclose(rotation[:, 2], (0, 0, 1)) and np.linalg.det(rotation) > 0
        is_valid_rotation = is_upright if array.is_ambisonic else np.allclose(rotation, np.eye(3))
        if not is_valid_rotation or math.dist(position, origin) > 1e-6:
            raise PlacementError(
                f"{key}: in {self.room}, the array must have its measured position {format_point(origin)} m and "
                "orientation; only an Ambisonic array can be rotated, about the vertical axis"
            )

    def validate_position(
        self,
        key: str,
        array: MicrophoneArray,
        pose: ArrayPose,
        patch: Patch,
        position: Vector,
        trajectory: Trajectory | None,
    ) -> None:
        rir_set = self.room.site
        if len(patch.gains) > 1:
            raise PlacementError(
                f"{key}: patch has {len(patch.gains)} points, but {self.room} has only point sources "
                "(patch is the set of points of a spatially extended source)"
            )
        if isinstance(trajectory, ArcTrajectory):
            raise PlacementError(
                f"{key}: trajectory is an arc, but {self.room} needs a polyline through its measured positions"
            )
        waypoints = np.add(position, [(0, 0, 0), *(trajectory.waypoints_m if trajectory else ())])
        indices = [rir_set.find_nearest_index(waypoint) for waypoint in waypoints]
        for waypoint, index in zip(waypoints, indices, strict=True):
            if math.dist(waypoint, rir_set.positions[index]) > 1e-6:
                raise PlacementError(
                    f"{key}: {format_point(waypoint)} m is not a measured position of {rir_set.name}; "
                    "use one of scene.room.site.positions"
                )
        if any(end not in rir_set.find_neighbor_indices(start) for start, end in itertools.pairwise(indices)):
            raise PlacementError(
                f"{key}: consecutive trajectory waypoints must be neighboring measured positions of {rir_set.name}, "
                "at most 5° apart"
            )

    def validate_settings(self, scene: Scene) -> None:
        rir_set = self.room.site
        if scene.sample_rate != rir_set.sample_rate:
            raise ScenegenError(
                f"sample_rate is {scene.sample_rate} Hz, but the RIRs of {self.room} were loaded at "
                f"{rir_set.sample_rate} Hz; set sample_rate in the recipe instead"
            )
        if not has_compatible_channels(scene.array, channel_count := rir_set.get_metadata(0)["channels"]):
            raise ScenegenError(
                f"array has {scene.array.channel_count} channels, but the RIRs of {self.room} have {channel_count}; "
                "use an array with the channel count of the RIRs"
            )
        for name in ("sources", "interferers"):
            for index, event in enumerate(getattr(scene, name)):
                if event.pattern:
                    raise ScenegenError(
                        f"{name}[{index}]: pattern must be None, because the RIRs of {self.room} already include "
                        "the directivity of the measurement loudspeaker"
                    )


def get_room_constraints(room: Room) -> RoomConstraints:
    """Return the constraints for the type of `room`."""
    return _MeasuredRoomConstraints(room) if isinstance(room, MeasuredRoom) else _SimulatedRoomConstraints(room)
