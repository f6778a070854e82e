"""The RIRs from a source to the array, in a simulated room and in a measured room."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Protocol

import numpy as np

from scenegen.acoustics import SPEED_OF_SOUND
from scenegen.acoustics.ambisonics import rotate_ambisonics
from scenegen.acoustics.arrays import select_array_channels
from scenegen.acoustics.convolution import ConvolutionTerm
from scenegen.acoustics.motion import (
    Propagation,
    apply_doppler_delay,
    propagate_moving_source,
    split_crossfade_segments,
)
from scenegen.acoustics.paths import Emitter
from scenegen.acoustics.rir import Rir, compute_rir
from scenegen.acoustics.rooms import Room
from scenegen.measured.rir_loading import DIRECT_PATH_DURATION_S
from scenegen.measured.rooms import MeasuredRoom
from scenegen.rendering.working_scene import WorkingScene
from scenegen.scene.records import PolylineTrajectory, Scene, SoundEvent


class RoomAcoustics(Protocol):
    """The rendering steps that depend on whether the room is simulated or measured."""

    supports_decimation: ClassVar[bool]  # whether RIRs can be computed below the output sample rate
    has_unit_direct_gain: ClassVar[bool]  # whether the direct path of a point source at 1 m has energy 1

    def compute_rir(self, scene: WorkingScene, event: SoundEvent) -> Rir:
        """Return the RIR [channels, taps] from the start position of `event` to the array."""

    def propagate_moving_event(
        self, scene: WorkingScene, event: SoundEvent, start: int, signal: np.ndarray
    ) -> Propagation:
        """Return the propagation of `signal` [samples], which a moving source emits from sample `start` on."""


def _make_emitter(scene: Scene, event: SoundEvent, centers: np.ndarray) -> Emitter:
    """Return the emitting points of `event` with its center at each of `centers` [poses, 3]."""
    patch = event.patch
    points = centers[:, None]
    if len(patch.gains) > 1:
        points = np.array([scene.place(event, center).point_positions for center in centers])
    return Emitter(points, patch.gains, patch.delays_s[None].repeat(len(centers), 0), event.pattern, event.facing_deg)


@dataclass(frozen=True)
class _SimulatedRoomAcoustics:
    """RIRs from image sources and late reverberation."""

    room: Room
    supports_decimation: ClassVar[bool] = True
    has_unit_direct_gain: ClassVar[bool] = True

    def compute_rir(self, scene: WorkingScene, event: SoundEvent) -> Rir:
        emitter = _make_emitter(scene, event, event.position[None])
        return compute_rir(self.room, emitter, scene.receiver, late_reverb_seed=event.late_reverb_seed)

    def propagate_moving_event(
        self, scene: WorkingScene, event: SoundEvent, start: int, signal: np.ndarray
    ) -> Propagation:
        return propagate_moving_source(
            self.room,
            scene.receiver,
            start,
            signal,
            compute_positions=event.compute_positions,
            make_emitter=partial(_make_emitter, scene, event),
            late_reverb_seed=event.late_reverb_seed,
        )


@dataclass(frozen=True)
class _MeasuredRoomAcoustics:
    """RIRs from the room's `RirSet`."""

    room: MeasuredRoom
    supports_decimation: ClassVar[bool] = False
    has_unit_direct_gain: ClassVar[bool] = False

    def _load_rir(self, scene: Scene, position_index: int) -> Rir:
        """Return the RIR of a measured position, rotated into the array frame. `max_order` 0 keeps its direct path."""
        rir_set = self.room.site
        taps = select_array_channels(scene.array, rir_set.rirs.read_samples(rir_set.rir_indices[position_index]))
        metadata = rir_set.get_metadata(position_index)
        energy = metadata["energy"]
        if not self.room.max_order:
            taps = taps[:, : metadata["arrival"] + round(DIRECT_PATH_DURATION_S * scene.sample_rate)]
            energy = metadata["energy_at_1m"] / float(np.square(rir_set.offsets[position_index]).sum())
        yaw_deg = scene.array_yaw_deg
        return Rir(rotate_ambisonics(taps, -yaw_deg) if yaw_deg else np.array(taps), energy)

    def compute_rir(self, scene: WorkingScene, event: SoundEvent) -> Rir:
        return self._load_rir(scene, self.room.site.find_nearest_index(event.position))

    def propagate_moving_event(
        self, scene: WorkingScene, event: SoundEvent, start: int, signal: np.ndarray
    ) -> Propagation:
        """Crossfade between the RIRs of the waypoints, with their direct paths aligned as in `acoustics/motion.py`."""
        assert isinstance(event.trajectory, PolylineTrajectory)
        rir_set, rate = self.room.site, scene.sample_rate
        doppler = apply_doppler_delay(scene.receiver, start, signal, event.compute_positions)
        direct_tap = round(doppler.distances_m.min() / SPEED_OF_SOUND * rate)
        times_s = event.trajectory.compute_waypoint_times_s()
        samples = times_s * rate - start
        # Select the waypoints that are passed during `signal`, and one before and after it.
        selected = slice(max(0, np.searchsorted(samples, 0, "right") - 1), np.searchsorted(samples, len(signal)) + 1)
        waypoints, samples = event.compute_positions(times_s[selected]), samples[selected]
        delays = doppler.arrival_samples - doppler.emission_samples
        peaks = np.rint(samples + np.interp(samples, doppler.emission_samples, delays)).astype(int)
        peaks = np.maximum.accumulate(peaks - np.arange(len(peaks))) + np.arange(len(peaks))  # strictly increasing
        terms, energies = [], []
        for waypoint_index, offset, segment in split_crossfade_segments(doppler.signal, peaks):
            position_index = rir_set.find_nearest_index(waypoints[waypoint_index])
            taps, energy = self._load_rir(scene, position_index)
            lag = rir_set.get_metadata(position_index)["arrival"] - direct_tap
            aligned_taps = np.pad(taps, ((0, 0), (max(0, -lag), 0)))[:, max(0, lag) :]
            terms.append(ConvolutionTerm(start + offset, segment, aligned_taps))
            energies.append(energy)
        return Propagation(terms, [], float(np.mean(energies or [1])), direct_tap)


def get_room_acoustics(room: Room) -> RoomAcoustics:
    """Return the implementation for the type of `room`."""
    return _MeasuredRoomAcoustics(room) if isinstance(room, MeasuredRoom) else _SimulatedRoomAcoustics(room)
