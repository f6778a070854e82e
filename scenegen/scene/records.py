"""The immutable records that describe a scene.

Each value is stored once, so a change made with `dataclasses.replace` affects both the audio and the labels.
Positions are in meters in the room frame, which spans 0 to `room.size`. DOAs, distances and the points of an
extended source are derived from them by `Scene.place`.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from scenegen.acoustics.arrays import MicrophoneArray
from scenegen.acoustics.directions import offsets_to_positions
from scenegen.acoustics.directivity import DirectivityPattern
from scenegen.acoustics.rooms import Room
from scenegen.bank.format import HOPS_PER_S
from scenegen.measured.recorded_noise import NoiseRecording
from scenegen.scene.floor_plans import CORNER_CLEARANCE_M
from scenegen.support.ndarrays import ComparedByValue, format_point

Span = tuple[int, int]  # start and stop in 10 ms hops from the start of the scene; negative during a lead-in
Vector = tuple[float, ...]
ArrayPose = tuple[Vector, np.ndarray]  # position in meters, and rotation matrix [3, 3]


def merge_spans(spans: Iterable[tuple[float, float]]) -> list[tuple[float, float]]:
    """Return the union of the (start, stop) `spans` as sorted, disjoint spans."""
    merged: list[tuple[float, float]] = []
    for start, stop in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(stop, merged[-1][1]))
        else:
            merged.append((start, stop))
    return merged


@dataclass(frozen=True)
class Excerpt:
    """The part of a clip that a source emits, with its timing."""

    clip: int  # row index in the bank's clips.csv
    offset_hops: int  # hop of the clip at the start of the scene; negative if the clip starts later
    gates: tuple[Span, ...]  # spans in which the clip is unmuted, including the fades
    audible: tuple[Span, ...]  # spans in which the event is active, in emission time
    fades_into_noise: bool = False  # whether the `audible` spans were trimmed where the noise masks the clip
    delay_s: float = 0.0  # added to all of the times above
    speed: float = 1.0  # playback speed; the hops above refer to the clip after the speed change
    eq_db: tuple[float, ...] = ()  # equalizer gain of each octave band

    def get_audible_spans_s(self) -> list[tuple[float, float]]:
        """Return the `audible` spans in seconds, including `delay_s`."""
        return [(start / HOPS_PER_S + self.delay_s, stop / HOPS_PER_S + self.delay_s) for start, stop in self.audible]


@dataclass(frozen=True, eq=False)
class Patch(ComparedByValue):
    """The emitting points of a source: one for a point source, several for a spatially extended source."""

    radius_deg: float  # upper bound on the angle between the center and any part of the patch
    offsets_deg: np.ndarray  # [points, 2], to the left of and above the center
    gains: np.ndarray  # [points]
    delays_s: np.ndarray  # [points], added to the propagation delay

    def __repr__(self) -> str:
        return "a point" if len(self.gains) == 1 else f"{len(self.gains)} points within {self.radius_deg:.3g}°"


POINT = Patch(0.0, np.zeros((1, 2), np.float32), np.ones(1), np.zeros(1))


@dataclass(frozen=True)
class ArcTrajectory:
    """Motion along a horizontal circle at constant speed. The source is static before `start_s` and after `stop_s`."""

    radius_m: float
    start_angle_rad: float  # azimuth of the start position, seen from the center of the circle
    angular_speed_rad_s: float
    start_s: float
    stop_s: float

    @property
    def length_m(self) -> float:
        return abs(self.angular_speed_rad_s) * (self.stop_s - self.start_s) * self.radius_m

    def compute_offsets(self, times_s: np.ndarray) -> np.ndarray:
        """Return the displacements [n, 3] from the start position at `times_s` [n], in meters."""
        elapsed_s = np.clip(times_s, self.start_s, self.stop_s) - self.start_s
        angles = self.start_angle_rad + self.angular_speed_rad_s * elapsed_s
        x, y = np.cos(angles) - math.cos(self.start_angle_rad), np.sin(angles) - math.sin(self.start_angle_rad)
        return self.radius_m * np.stack([x, y, 0 * angles], axis=-1)


@dataclass(frozen=True)
class PolylineTrajectory:
    """Motion along straight lines at constant speed. The source is static before `start_s` and after `stop_s`."""

    waypoints_m: tuple[Vector, ...]  # relative to the start position, which is not included
    start_s: float
    stop_s: float

    def _compute_cumulative_distances(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the waypoints [n, 3], beginning with the start position, and the path length [n] up to each."""
        waypoints = np.array([(0, 0, 0), *self.waypoints_m], float)
        return waypoints, np.cumsum([0, *np.linalg.norm(np.diff(waypoints, axis=0), axis=1)])

    @property
    def length_m(self) -> float:
        return float(self._compute_cumulative_distances()[1][-1])

    def compute_waypoint_times_s(self) -> np.ndarray:
        """Return `start_s`, followed by the time at which the source reaches each waypoint."""
        distances_m = self._compute_cumulative_distances()[1]
        return self.start_s + distances_m / distances_m[-1] * (self.stop_s - self.start_s)

    def compute_offsets(self, times_s: np.ndarray) -> np.ndarray:
        """Return the displacements [n, 3] from the start position at `times_s` [n], in meters."""
        waypoints, distances_m = self._compute_cumulative_distances()
        traveled_m = np.interp(times_s, (self.start_s, self.stop_s), (0, distances_m[-1]))
        return np.stack([np.interp(traveled_m, distances_m, axis) for axis in waypoints.T], axis=-1)


Trajectory = ArcTrajectory | PolylineTrajectory


@dataclass(frozen=True, eq=False)
class SoundEvent(ComparedByValue):
    """One excerpt of a clip, emitted by one source."""

    class_id: int  # −1 for an interferer
    position: np.ndarray  # [3]: center of the source; for a moving source, at the start of its trajectory
    excerpt: Excerpt
    level_db: float = -30.0
    source_id: int = 0  # in a scene with a timeline, one source emits many events
    patch: Patch = field(default_factory=lambda: POINT)
    trajectory: Trajectory | None = None
    late_reverb_seed: int = 0
    pattern: DirectivityPattern | None = None  # None for an omnidirectional source
    facing_deg: float = 0.0  # yaw to the source's left; at 0 it faces the array

    def __post_init__(self) -> None:
        self._convert_to_arrays("position")

    def compute_positions(self, times_s: np.ndarray) -> np.ndarray:
        """Return the positions [n, 3] of the source's center at `times_s` [n]."""
        offsets = self.trajectory.compute_offsets(times_s) if self.trajectory else np.zeros((len(times_s), 3))
        return self.position + offsets

    def __repr__(self) -> str:
        spans = self.excerpt.get_audible_spans_s()
        timing = f" from {spans[0][0]:.2f} to {spans[-1][1]:.2f} s" if spans else ""
        motion = f", moves {self.trajectory.length_m:.3g} m" if self.trajectory else ""
        directivity = f", {self.pattern.name} directivity rotated by {self.facing_deg:.0f}°" if self.pattern else ""
        return (
            f"<source {self.source_id} of class {self.class_id}: {self.patch} at {format_point(self.position)} m"
            f"{motion}{directivity}, plays clip {self.excerpt.clip}{timing} at {self.level_db:.1f} dB>"
        )


@dataclass(frozen=True)
class Noise:
    """The background noise of a scene: white, diffuse or recorded."""

    snr_db: float
    empty_level_db: float = -30.0  # reference level for `snr_db` in a scene without sources
    seed: int = 0
    spectrum_db: tuple[float, ...] | None = None  # level of each octave band of diffuse noise; None for white noise
    recording: NoiseRecording | None = None  # if set, replaces the synthetic noise
    yaw_deg: float = 0.0  # rotation of an Ambisonic recording


class SourceGeometry(NamedTuple):
    """The position of a source, and its DOA and distance relative to the array."""

    position: Vector
    point_positions: np.ndarray  # [points, 3]
    direction_deg: tuple[float, float]  # azimuth and elevation of the center, in the array frame
    distance_m: float
    radius_deg: float


def compute_source_geometry(
    patch: Patch, position: Vector, array_position: Vector, array_rotation: np.ndarray
) -> SourceGeometry:
    """Return the geometry of a `patch` that is centered at `position` and faces the array."""
    points, azimuth, elevation = offsets_to_positions(patch.offsets_deg, position, array_position, array_rotation)
    return SourceGeometry(position, points, (azimuth, elevation), math.dist(position, array_position), patch.radius_deg)


def compute_trajectory_points(position: Vector | np.ndarray, trajectory: Trajectory | None) -> np.ndarray:
    """Return points [n, 3] at most `CORNER_CLEARANCE_M` apart along `trajectory`, or only `position` if it is None."""
    if trajectory is None:
        return np.array([position])
    # Of an arc with several revolutions, only the first is needed.
    fraction = 1.0
    if isinstance(trajectory, ArcTrajectory):
        fraction = min(1, math.tau * trajectory.radius_m / trajectory.length_m)
    point_count = math.ceil(fraction * trajectory.length_m / CORNER_CLEARANCE_M) + 1
    elapsed_s = np.linspace(0, fraction * (trajectory.stop_s - trajectory.start_s), point_count)
    return position + trajectory.compute_offsets(trajectory.start_s + elapsed_s)


@dataclass(frozen=True, eq=False)
class Scene(ComparedByValue):
    """All parameters that determine the audio and the labels of one example, given a bank."""

    sample_rate: int
    samples: int
    room: Room
    array: MicrophoneArray
    array_position: np.ndarray  # [3]
    array_rotation: np.ndarray = field(default_factory=lambda: np.eye(3))  # its columns are the array's axes
    sources: tuple[SoundEvent, ...] = ()
    interferers: tuple[SoundEvent, ...] = ()
    noise: Noise | None = None
    microphone_gains: np.ndarray | None = None  # [channels, 1]; for A-format, applied before the conversion to FOA
    band_limit_hz: float | None = None
    level_at: Literal["array", "1m"] = "array"  # reference point of each event's `level_db`
    em32_gains: np.ndarray | None = None  # [32, 1]: microphone gains of the virtual em32 used for imaged labels

    def __post_init__(self) -> None:
        self._convert_to_arrays("array_position", "array_rotation")
        for name in ("sources", "interferers"):
            object.__setattr__(self, name, tuple(getattr(self, name)))

    @property
    def duration_s(self) -> float:
        return self.samples / self.sample_rate

    @property
    def array_pose(self) -> ArrayPose:
        return tuple(self.array_position.tolist()), self.array_rotation

    @property
    def array_yaw_deg(self) -> float:
        """The azimuth of the array's front axis in the room frame."""
        return math.degrees(math.atan2(self.array_rotation[1, 0], self.array_rotation[0, 0]))

    def compute_distance_m(self, source: SoundEvent) -> float:
        """Return the distance from the array to the start position of `source`."""
        return math.dist(source.position.tolist(), self.array_position.tolist())

    def place(self, source: SoundEvent, position: np.ndarray | None = None) -> SourceGeometry:
        """Return the DOA, distance and emitting points of `source` at `position`, by default its start position."""
        center = source.position if position is None else position
        return compute_source_geometry(source.patch, tuple(center.tolist()), *self.array_pose)

    def __repr__(self) -> str:
        lines = [
            f"Scene of {self.duration_s:g} s at {self.sample_rate:,} Hz in {self.room}",
            f"array: {self.array.channel_count} channels at {format_point(self.array_position)} m, "
            f"facing {self.array_yaw_deg:.0f}°",
        ]
        for name in ("sources", "interferers"):
            for index, source in enumerate(getattr(self, name)):
                _, _, doa_deg, distance_m, _ = self.place(source)
                lines.append(f"{name}[{index}]: {source}, DOA {format_point(doa_deg)}°, distance {distance_m:.3g} m")
        return "\n  ".join(lines + ([f"noise: SNR {self.noise.snr_db:.1f} dB"] if self.noise else []))
