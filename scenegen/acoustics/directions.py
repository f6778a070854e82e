"""Conversions between angles, unit vectors and map pixels.

The array frame has x to the front, y to the left and z up. A direction is (azimuth, elevation) in degrees: azimuth
increases counterclockwise from the front, and elevation upward. Maps are equirectangular, in the layout of the
DCASE 2026 challenge, so azimuth decreases as the column index increases.
"""

import math

import numpy as np

from scenegen.support.jit import compile_kernel

MAP_SHAPE = (180, 360)


def compute_grid_directions(shape: tuple[int, int]) -> np.ndarray:
    """Return the direction [rows, columns, 2] of each cell center, for a grid of any `shape` in the map layout."""
    rows, columns = ((np.arange(count) + 0.5) / count for count in shape)
    return np.stack(np.meshgrid(180 - 360 * columns, 90 - 180 * rows), axis=-1)


COLUMN_AZIMUTH_DEG = compute_grid_directions(MAP_SHAPE)[0, :, 0]
ROW_ELEVATION_DEG = compute_grid_directions(MAP_SHAPE)[:, 0, 1]


def directions_to_image_coordinates(directions_deg: np.ndarray) -> np.ndarray:
    """Convert (azimuth, elevation) [..., 2] in degrees to (x, y) from 0 to 1, with the origin at a map's top left.

    >>> directions_to_image_coordinates(np.array([90, 0])).tolist()
    [0.25, 0.5]
    """
    return 0.5 - directions_deg / [360, 180]


def directions_to_vectors(directions_deg: np.ndarray) -> np.ndarray:
    """Convert (azimuth, elevation) [..., 2] in degrees to unit vectors [..., 3]. (90, 0) gives (0, 1, 0)."""
    azimuth, elevation = np.moveaxis(np.radians(directions_deg, dtype=np.float64), -1, 0)
    horizontal = np.cos(elevation)
    return np.stack([horizontal * np.cos(azimuth), horizontal * np.sin(azimuth), np.sin(elevation)], axis=-1)


def make_fibonacci_sphere(count: int) -> np.ndarray:
    """Return unit vectors [count, 3] that cover the sphere almost uniformly."""
    steps = np.arange(count) + 0.5
    azimuths, elevations = 180 * (1 + math.sqrt(5)) * steps, np.degrees(np.arcsin(1 - 2 * steps / count))
    return directions_to_vectors(np.stack([azimuths, elevations], axis=1))


def vectors_to_directions(vectors: np.ndarray) -> np.ndarray:
    """Convert `vectors` [..., 3] of any length to (azimuth, elevation) [..., 2], with azimuth from −180° to 180°."""
    x, y, z = vectors[..., 0], vectors[..., 1], vectors[..., 2]
    directions = np.empty((*vectors.shape[:-1], 2))
    directions[..., 0], directions[..., 1] = np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))
    return np.degrees(directions)


@compile_kernel
def offsets_to_vectors(azimuth_deg: float, elevation_deg: float, offsets_deg: np.ndarray) -> np.ndarray:
    """Convert angular offsets [P, 2] from a center direction to unit vectors [P, 3].

    An offset (left, up) is a great-circle arc of hypot(left, up) degrees that leaves the center along that bearing,
    so an extended source has the same shape at any elevation.
    """
    azimuth, elevation = math.radians(azimuth_deg), math.radians(elevation_deg)
    cos_az, sin_az = math.cos(azimuth), math.sin(azimuth)
    cos_el, sin_el = math.cos(elevation), math.sin(elevation)
    vectors = np.empty((len(offsets_deg), 3))
    for point in range(len(offsets_deg)):
        left, up = math.radians(float(offsets_deg[point, 0])), math.radians(float(offsets_deg[point, 1]))
        arc = math.hypot(left, up)
        sinc = math.sin(arc) / arc if arc > 0 else 1.0
        front, left, up = math.cos(arc), left * sinc, up * sinc
        horizontal = front * cos_el - up * sin_el
        vectors[point, 0] = horizontal * cos_az - left * sin_az
        vectors[point, 1] = horizontal * sin_az + left * cos_az
        vectors[point, 2] = front * sin_el + up * cos_el
    return vectors


@compile_kernel
def offsets_to_positions(
    offsets_deg: np.ndarray, position: tuple[float, ...], origin: tuple[float, ...], rotation: np.ndarray
) -> tuple[np.ndarray, float, float]:
    """Return points [P, 3] at `offsets_deg` around `position`, and the azimuth and elevation of `position`.

    The points are as far from `origin` as `position` is. The angles are in degrees, in the frame `rotation`.
    """
    x, y, z = position[0] - origin[0], position[1] - origin[1], position[2] - origin[2]
    front, left, up = rotation[0] * x + rotation[1] * y + rotation[2] * z
    azimuth, elevation = math.degrees(math.atan2(left, front)), math.degrees(math.atan2(up, math.hypot(front, left)))
    points = offsets_to_vectors(azimuth, elevation, offsets_deg) * math.sqrt(x * x + y * y + z * z)
    for point in points:
        front, left, up = point
        for axis in range(3):
            point[axis] = origin[axis] + rotation[axis, 0] * front + rotation[axis, 1] * left + rotation[axis, 2] * up
    points[0, 0], points[0, 1], points[0, 2] = position  # point 0 is the center, without rounding errors
    return points, azimuth, elevation


def tilt_to_rotation(tilt_deg: float, azimuth_deg: float) -> np.ndarray:
    """Return the rotation matrix [3, 3] that tilts the z axis by `tilt_deg` toward `azimuth_deg`."""
    cos, sin = math.cos(math.radians(tilt_deg)), math.sin(math.radians(tilt_deg))
    yaw_rotation = azimuth_to_rotation(azimuth_deg)
    return yaw_rotation @ np.array([[cos, 0.0, sin], [0.0, 1.0, 0.0], [-sin, 0.0, cos]]) @ yaw_rotation.T


def azimuth_to_rotation(azimuth_deg: float) -> np.ndarray:
    """Return the rotation matrix [3, 3] about the z axis that maps the x axis to `azimuth_deg`."""
    cos, sin = math.cos(math.radians(azimuth_deg)), math.sin(math.radians(azimuth_deg))
    return np.array([[cos, -sin, 0.0], [sin, cos, 0.0], [0.0, 0.0, 1.0]])
