"""Source directivity: the gain with which a source radiates in each direction and octave band."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np

from scenegen.acoustics.directions import MAP_SHAPE, ROW_ELEVATION_DEG, compute_grid_directions, directions_to_vectors
from scenegen.acoustics.rooms import MID_BANDS
from scenegen.support.jit import compile_kernel

_MIN_GAIN = 10 ** (-50 / 20)  # a source whose null points at the array must remain audible

# Levels in dB at these angles from the front, for each octave from 125 Hz to 16 kHz. docs/measured.md cites the data.
_ANGLES_DEG = (0, 30, 60, 90, 120, 150, 180)
_LEVELS_DB = {
    "voice": (
        (0, 0, -0.5, -1.5, -2.5, -3, -3),
        (0, 0, -1, -2, -3.5, -4.5, -5),
        (0, 0, -1, -2, -4.5, -5.5, -5.5),
        (0, 0, -0.5, -1.5, -5, -8, -7.5),
        (0, -1, -3, -6.5, -8.5, -13, -13),
        (0, -1, -3, -6.5, -11, -17, -19),
        (0, -1, -4, -8.5, -14, -22, -26),
        (0, -0.5, -4.4, -7.2, -14.2, -21.7, -26.7),
    ),
    "loudspeaker": (
        (0, 0, 0, 0, 0, 0, 0),
        (0, -0.1, -0.2, -0.3, -0.5, -0.6, -0.5),
        (0, -0.3, -1.3, -2.5, -4, -4.3, -3.5),
        (0, -0.6, -2.6, -4.8, -7.1, -9, -7.1),
        (0, -1, -3.3, -7, -9.4, -12, -10.7),
        (0, -1.6, -5.3, -9.8, -14.7, -18.8, -18),
        (0, -2.2, -7.1, -14.1, -20.3, -25.6, -25.6),
        (0, -0.5, -9.5, -19.5, -26.5, -31.5, -31.5),
    ),
}


@dataclass(frozen=True)
class DirectivityPattern:
    name: str
    gains: np.ndarray = field(compare=False, repr=False)  # [180, 360, bands or 1], in the map layout

    @cached_property
    def radiated_powers(self) -> np.ndarray:
        """The total radiated power [bands or 1], relative to an omnidirectional source."""
        return np.average(np.square(self.gains).mean(axis=1), axis=0, weights=np.cos(np.radians(ROW_ELEVATION_DEG)))

    def compute_mid_band_powers(self, facing_deg: float) -> tuple[float, float]:
        """Return the power gain toward the receiver and the total radiated power, at 500 Hz and 1 kHz.

        The source faces `facing_deg` to the left of the receiver.
        """
        bands = MID_BANDS if len(self.radiated_powers) > 1 else slice(None)
        direct_power = np.square(self.gains[90, int(180 + facing_deg) % 360, bands]).mean()
        return float(direct_power), float(self.radiated_powers[bands].mean())

    def look_up_gains(self, vectors: np.ndarray, axes: np.ndarray, poses: np.ndarray) -> np.ndarray:
        """Return the gains [bands or 1, n] along `vectors` [n, 3], which are in room coordinates.

        `poses` [n] are indices into `axes` [poses, 3, 3], the results of `compute_source_axes`.
        """
        return _look_up_gains(self.gains, vectors, axes, poses)


@compile_kernel
def _look_up_gains(gains: np.ndarray, vectors: np.ndarray, axes: np.ndarray, poses: np.ndarray) -> np.ndarray:
    path_gains = np.empty((gains.shape[2], len(vectors)), np.float32)
    for path in range(len(vectors)):
        x, y, z, rotation = vectors[path, 0], vectors[path, 1], vectors[path, 2], axes[poses[path]]
        front = x * rotation[0, 0] + y * rotation[1, 0] + z * rotation[2, 0]
        left = x * rotation[0, 1] + y * rotation[1, 1] + z * rotation[2, 1]
        up = x * rotation[0, 2] + y * rotation[1, 2] + z * rotation[2, 2]
        row = min(179, int(90 - math.degrees(math.atan2(up, math.sqrt(front * front + left * left)))))
        column = min(359, int(180 - math.degrees(math.atan2(left, front))))
        for band in range(gains.shape[2]):
            path_gains[band, path] = gains[row, column, band]
    return path_gains


def make_pattern(name: str, compute_gains: Callable[[np.ndarray], np.ndarray]) -> DirectivityPattern:
    """Tabulate `compute_gains`, which maps unit vectors [n, 3] in the source frame to gains [n, bands or 1]."""
    gains = compute_gains(directions_to_vectors(compute_grid_directions(MAP_SHAPE)).reshape(-1, 3))
    return DirectivityPattern(
        name, np.ascontiguousarray(np.maximum(gains, _MIN_GAIN).reshape(*MAP_SHAPE, -1), np.float32)
    )


@cache
def get_builtin_pattern(name: str) -> DirectivityPattern:
    """Return the pattern `cardioid`, `voice` or `loudspeaker`."""

    def compute_gains(vectors: np.ndarray) -> np.ndarray:
        if name == "cardioid":
            return (1 + vectors[:, :1]) / 2
        angles_deg = np.degrees(np.arccos(vectors[:, 0]))
        return 10 ** (np.stack([np.interp(angles_deg, _ANGLES_DEG, band) for band in _LEVELS_DB[name]], axis=1) / 20)

    return make_pattern(name, compute_gains)


def compute_source_axes(position: np.ndarray, receiver_position: np.ndarray, facing_deg: float) -> np.ndarray:
    """Return the front, left and up axes, as columns [3, 3], of a source facing `facing_deg` left of the receiver."""
    x, y, z = (receiver_position - position).tolist()
    azimuth, elevation, yaw = math.atan2(y, x), math.atan2(z, math.hypot(x, y)), math.radians(facing_deg)
    cos_az, sin_az, cos_el, sin_el = math.cos(azimuth), math.sin(azimuth), math.cos(elevation), math.sin(elevation)
    cos, sin = math.cos(yaw), math.sin(yaw)
    rows = zip(
        (cos_az * cos_el, sin_az * cos_el, sin_el),
        (-sin_az, cos_az, 0.0),
        (-cos_az * sin_el, -sin_az * sin_el, cos_el),
        strict=True,
    )
    return np.array([(cos * front + sin * left, cos * left - sin * front, up) for front, left, up in rows])
