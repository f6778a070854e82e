"""Propagation paths: the image sources that reach the receiver, with wall and air absorption and directivity."""

import math
from typing import NamedTuple

import numpy as np

from scenegen.acoustics import SPEED_OF_SOUND
from scenegen.acoustics.directivity import DirectivityPattern, compute_source_axes
from scenegen.acoustics.image_sources import compute_image_sources
from scenegen.acoustics.rooms import Room
from scenegen.support.jit import compile_kernel

_NO_AIR_ABSORPTION = np.zeros(1)


class Emitter(NamedTuple):
    """P point sources that emit the same signal, in one or more poses. Point 0 is their center."""

    points: np.ndarray  # [poses, P, 3]
    gains: np.ndarray  # [P]
    delays_s: np.ndarray  # [poses, P], in addition to the propagation delay
    pattern: DirectivityPattern | None = None
    facing_deg: float = 0.0  # 0 faces the receiver


class Paths(NamedTuple):
    positions: np.ndarray  # [3, n], of the image sources
    gains: np.ndarray  # [bands or 1, n], without the 1 / distance attenuation
    delays_s: np.ndarray  # [n], in addition to the propagation delay
    poses: np.ndarray  # [n]: indices of the emitter's poses
    latest_s: float  # the arrival time of the last path


@compile_kernel
def _list_paths(
    positions: np.ndarray,
    orders: np.ndarray,
    reflection_counts: np.ndarray,
    absorption: np.ndarray,
    air_per_m: np.ndarray,
    receiver_position: np.ndarray,
    max_lengths_m: np.ndarray,
    point_gains: np.ndarray,
    delays_s: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, float]:
    """Return the four arrays of `Paths`, each path's flat index among all image sources, and the last arrival time."""
    image_count, band_count, max_paths = (
        positions.shape[2],
        max(absorption.shape[1], len(air_per_m)),
        positions.size // 3,
    )
    path_positions, gains, path_delays_s = (
        np.empty((3, max_paths)),
        np.empty((band_count, max_paths), np.float32),
        np.empty(max_paths),
    )
    poses, image_indices = np.empty(max_paths, np.int32), np.empty(max_paths, np.int32)
    reflection_factors, wall_gains = np.sqrt(1 - absorption), np.empty((image_count, absorption.shape[1]))
    distances, is_cached, has_air = np.empty(image_count), np.zeros(image_count, np.bool_), air_per_m.any()
    count, latest_s = 0, 0.0
    for point in range(len(positions)):
        pose, point_in_pose = divmod(point, len(point_gains))
        row, delay_s = min(point, len(orders) - 1), delays_s[pose, point_in_pose]
        if row == point:  # in a shoebox room all points use row 0, so their wall gains are computed only once
            is_cached[:] = False
        x, y, z = positions[point, 0], positions[point, 1], positions[point, 2]
        for i in range(image_count):
            distances[i] = math.sqrt(
                (x[i] - receiver_position[0]) ** 2
                + (y[i] - receiver_position[1]) ** 2
                + (z[i] - receiver_position[2]) ** 2
            )
        for i in range(image_count):
            if orders[row, i] < 0 or (orders[row, i] > 0 and distances[i] >= max_lengths_m[pose]):
                continue
            if not is_cached[i]:
                for band in range(absorption.shape[1]):
                    gain = 1.0
                    for surface in range(reflection_counts.shape[2]):
                        for _ in range(reflection_counts[row, i, surface]):
                            gain *= reflection_factors[min(surface, len(reflection_factors) - 1), band]
                    wall_gains[i, band] = gain
                is_cached[i] = True
            for band in range(band_count):
                gain = point_gains[point_in_pose] * wall_gains[i, min(band, absorption.shape[1] - 1)]
                gains[band, count] = gain * math.exp(-distances[i] * air_per_m[band] / 2) if has_air else gain
            path_positions[0, count], path_positions[1, count], path_positions[2, count] = x[i], y[i], z[i]
            path_delays_s[count], poses[count], image_indices[count] = delay_s, pose, point * image_count + i
            latest_s = max(latest_s, distances[i] / SPEED_OF_SOUND + delay_s)
            count += 1
    if count < max_paths:
        path_positions, gains = path_positions[:, :count].copy(), gains[:, :count].copy()
    return path_positions, gains, path_delays_s[:count], poses[:count], image_indices[:count], latest_s


def compute_paths(room: Room, emitter: Emitter, receiver_position: np.ndarray, max_lengths_m: np.ndarray) -> Paths:
    """Return all direct paths, and the reflected paths that are shorter than `max_lengths_m` [poses]."""
    pattern, points = emitter.pattern, emitter.points
    images = compute_image_sources(room, points.reshape(-1, 3), receiver_position, with_departures=pattern is not None)
    absorption = np.array([[room.absorption]], float) if room.surface_absorption is None else room.surface_absorption
    air_per_m = _NO_AIR_ABSORPTION if room.air_per_m is None else room.air_per_m
    positions, gains, delays_s, poses, image_indices, latest_s = _list_paths(
        *images[:3], absorption, air_per_m, receiver_position, max_lengths_m, emitter.gains, emitter.delays_s
    )
    if pattern and images.departures is not None:
        point, image = np.divmod(image_indices, images.positions.shape[2])
        axes = np.array([compute_source_axes(center, receiver_position, emitter.facing_deg) for center in points[:, 0]])
        gains = gains * pattern.look_up_gains(images.departures[point, :, image], axes, poses)
    return Paths(positions, gains, delays_s, poses, latest_s)
