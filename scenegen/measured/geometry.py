"""The geometry of a SOFA file, in the terms of the standard (AES69).

The listener and the source each have a position, a view and an up vector in the global frame. Receivers are positioned
in the listener's frame, and emitters in the source's. Each may be specified once, or for each of the M measurements.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from scenegen.acoustics.directions import directions_to_vectors, vectors_to_directions
from scenegen.measured.angle_conventions import UNIT_CONVENTIONS, decode_angles, encode_angles, validate_angle_ranges
from scenegen.measured.sofa import SofaFile
from scenegen.support.errors import ScenegenError

_METERS_PER_UNIT = {"mm": 0.001, "millimet": 0.001, "cm": 0.01, "centimet": 0.01}
_VARIABLES_WITH_GAPS = ("SourcePosition", "ReceiverPosition")  # NaN in these marks a direction that was not measured
_MAX_GAP_DEG = 62  # the maximum angle from any direction to the nearest measured one


def _cartesian_to_spherical(points: np.ndarray) -> np.ndarray:
    return np.concatenate([vectors_to_directions(points), np.linalg.norm(points, axis=-1, keepdims=True)], axis=-1)


def _spherical_to_cartesian(coordinates: np.ndarray) -> np.ndarray:
    return directions_to_vectors(coordinates[..., :2]) * coordinates[..., 2:]


@dataclass(frozen=True)
class SofaGeometry:
    """Reads the positions and orientations of a SOFA file, and converts between their frames."""

    sofa: SofaFile
    conventions: Collection[str]  # the recipe's `angles`
    section_key: str  # the recipe section that holds `angles`, for error messages

    def _is_spherical(self, name: str) -> bool:
        coordinate_type = self.sofa.get_text(f"{name}_Type") or self.sofa.get_text(f"{name.replace('Up', 'View')}_Type")
        if "harmonic" in coordinate_type.lower():
            raise ScenegenError(
                f"{self.sofa.name}: {name} has the type '{coordinate_type}'; expected cartesian or spherical. "
                "Sample the data at discrete directions first"
            )
        return coordinate_type.lower() == "spherical" if coordinate_type else "deg" in self._get_units(name)

    def _get_units(self, name: str) -> str:
        get_text = self.sofa.get_text
        return (get_text(f"{name}_Units") or get_text(f"{name.replace('Up', 'View')}_Units")).lower()

    def _read_coordinates(self, name: str) -> np.ndarray:
        """Return [M or 1, objects, 3] in meters: x, y and z, or azimuth and elevation in degrees and the radius."""
        sofa, units = self.sofa, self._get_units(name)
        if name.startswith(("Receiver", "Emitter")):
            values = sofa.read_array(name, f"{name[0]}CM").transpose(2, 0, 1)
        else:
            values = sofa.read_array(name, "MC")[:, None]
        if values.shape[-1] != 3 or not (name in _VARIABLES_WITH_GAPS or np.isfinite(values).all()):
            raise ScenegenError(f"{sofa.name}: {name} needs three finite coordinates for each entry")
        sofa.broadcast_variable(name, values, "M")
        length_unit = re.split(r"[,\s]+", units)[-1]
        scale = next((scale for unit, scale in _METERS_PER_UNIT.items() if length_unit.startswith(unit)), 1.0)
        if not self._is_spherical(name):
            return values * scale
        angles = values[..., :2].reshape(-1, 2)
        if name.endswith("Position") and np.nan_to_num(angles).any():
            conventions = [convention for convention in self.conventions if convention in UNIT_CONVENTIONS]
            if units.startswith("rad") and "radians" not in conventions:
                angles = np.degrees(angles)
            validate_angle_ranges(
                angles[np.isfinite(angles).all(axis=1)], self.conventions, sofa.name, self.section_key
            )
            angles = decode_angles(angles, conventions)
        elif units.startswith("rad"):
            angles = np.degrees(angles)
        return np.concatenate([angles.reshape(*values.shape[:2], 2), values[..., 2:] * scale], axis=-1)

    def read_positions(self, name: str) -> np.ndarray:
        """Return x, y and z [M or 1, objects, 3]. An absent variable is at the origin."""
        if not self.sofa.has_entry(name):
            return np.zeros((1, 1, 3))
        values = self._read_coordinates(name)
        return _spherical_to_cartesian(values) if self._is_spherical(name) else values

    def _read_vectors(self, name: str, default: tuple[int, int, int]) -> np.ndarray:
        """Return the view or up vectors [M or 1, 3] of the variable `name`, or `default` if it is absent."""
        if not self.sofa.has_entry(name):
            return np.array([default], float)
        values = self._read_coordinates(name)[:, 0]
        # Writers that change a view's type to spherical often leave the up vector at its cartesian default.
        if not self._is_spherical(name) or (values == default).all():
            return values
        return directions_to_vectors(values[:, :2])

    def _read_axes(self, name: str) -> np.ndarray:
        """Return the front, left and up axes of `Listener` or `Source` as columns [M or 1, 3, 3]."""
        front, up = self._read_vectors(f"{name}View", (1, 0, 0)), self._read_vectors(f"{name}Up", (0, 0, 1))
        front, left = np.broadcast_arrays(front, np.cross(up, front))
        axes = np.stack([front, left, np.cross(front, left)], axis=-1)
        if (lengths := np.linalg.norm(axes, axis=1, keepdims=True)).min() < 1e-9:
            raise ScenegenError(
                f"{self.sofa.name} has a {name}View and a {name}Up that are zero or parallel, "
                "so they define no orientation; expected two non-zero, non-parallel vectors"
            )
        return axes / lengths

    def _read_directed_positions(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Return positions [M or 1, objects, 3], and a mask [M or 1, objects] of those without a distance.

        A spherical entry with a radius of 0 has only a direction. It is returned at 1 m.
        """
        if not self.sofa.has_entry(name):
            raise ScenegenError(
                f"{self.sofa.name} has no variable {name}, "
                "which is required to compute the directions of the measurements"
            )
        values = self._read_coordinates(name)
        if not self._is_spherical(name):
            return values, np.zeros(values.shape[:2], bool)
        if (values[..., 2] < 0).any():
            raise ScenegenError(f"{self.sofa.name}: {name} has the radius {values[..., 2].min():g} m; expected >= 0")
        lacks_radius = (values[..., 2] == 0) & values.any()
        values[lacks_radius, 2] = 1
        return _spherical_to_cartesian(values), lacks_radius

    def _validate_conventions(self, *names: str) -> None:
        """Raise ScenegenError if `angles` sets a unit, but none of the variables `names` is spherical."""
        unit_conventions = [convention for convention in self.conventions if convention in UNIT_CONVENTIONS]
        if unit_conventions and not any(self._is_spherical(name) for name in names):
            raise ScenegenError(
                f"{self.section_key}.angles: {unit_conventions[0]} does not apply to {self.sofa.name}, "
                f"whose {names[0]} is cartesian; "
                "remove that value, which applies only to spherical coordinates"
            )

    def compute_emitter_coordinates(self, *, is_relative: bool = False) -> np.ndarray:
        """Return the azimuth, elevation and distance [IRs, 3] of each IR's emitter in the listener's frame.

        The angles are in the file's convention, for `decode_angles`. An unknown distance is 0, and a missing
        position is NaN. With `is_relative`, SourcePosition is relative to ListenerPosition instead of the origin.
        """
        sofa = self.sofa
        self._validate_conventions("SourcePosition", "EmitterPosition")
        positions, lacks_radius = self._read_directed_positions("SourcePosition")
        emitters = self.read_positions("EmitterPosition")
        if sofa.sizes["E"] == 1:  # the data has no emitter dimension, so all emitters played simultaneously
            emitters = emitters.mean(axis=1, keepdims=True)
        array_position = self.read_positions("ListenerPosition") * (not is_relative)
        if emitters.any() or array_position.any():  # a radius of 0 is then the origin, not an unknown distance
            positions, lacks_radius = positions * ~lacks_radius[..., None], np.zeros_like(lacks_radius)
        if emitters.any():
            positions = positions + emitters @ self._read_axes("Source").swapaxes(1, 2)
        offsets = sofa.broadcast_variable(
            "EmitterPosition", (positions - array_position) @ self._read_axes("Listener"), "ME"
        )
        coordinates = _cartesian_to_spherical(offsets.reshape(-1, 3))
        if not (has_direction := coordinates[:, 2] > 1e-9).any():
            raise ScenegenError(
                f"{sofa.name} ({sofa.convention}) has no directions: SourcePosition equals ListenerPosition; "
                "expected sources at a non-zero distance from the listener"
            )
        coordinates[~has_direction] = np.nan
        coordinates[sofa.broadcast_variable("SourcePosition", lacks_radius, "ME").ravel(), 2] = 0
        coordinates[:, :2] = encode_angles(coordinates[:, :2], self.conventions)
        return coordinates

    def compute_receiver_directions(self) -> np.ndarray:
        """Return unit vectors [IRs, R, 3] from the source to the receivers, in the source's frame, or NaN."""
        sofa = self.sofa
        self._validate_conventions("ReceiverPosition")
        receivers, lacks_radius = self._read_directed_positions("ReceiverPosition")
        offsets = receivers @ self._read_axes("Listener").swapaxes(1, 2)
        source = self.read_positions("SourcePosition")
        # The general conventions default to a source 1 m in front. In a directivity file, that value means "unset".
        is_unset = "Directivity" not in sofa.convention and np.allclose(source, (1, 0, 0))
        if not (is_unset or lacks_radius.any()):
            offsets = offsets + self.read_positions("ListenerPosition") - source
        offsets = sofa.broadcast_variable("ReceiverPosition", offsets @ self._read_axes("Source"), "MR")
        offsets = np.where(np.abs(offsets).max(axis=-1, keepdims=True) > 1e-9, offsets, np.nan)
        frame_conventions = [convention for convention in self.conventions if convention not in UNIT_CONVENTIONS]
        vectors = directions_to_vectors(decode_angles(vectors_to_directions(offsets.reshape(-1, 3)), frame_conventions))
        return vectors.reshape(offsets.shape).repeat(sofa.sizes["E"], axis=0)


def is_coplanar(vectors: np.ndarray) -> bool:
    """Return whether the points `vectors` [n, 3] lie in one plane."""
    return len(vectors) < 4 or bool(np.linalg.matrix_rank(vectors - vectors[0], tol=1e-2) < 3)


def validate_sphere_coverage(vectors: np.ndarray, file_name: str, *, missing_count: int | None = None) -> None:
    """Raise ScenegenError unless every direction is within `_MAX_GAP_DEG` of one of the unit `vectors` [n, 3].

    `missing_count` is the number of the file's directions that were dropped as zero or NaN, if it is known.
    """
    from scipy.spatial import ConvexHull

    if is_coplanar(vectors):
        problem = f"{file_name} has directions in one plane only"
    else:
        widest_facet = max(ConvexHull(vectors).equations, key=lambda plane: plane[3])
        if (gap_deg := np.degrees(np.arccos(-widest_facet[3]))) <= _MAX_GAP_DEG:
            return
        azimuth, elevation = vectors_to_directions(widest_facet[:3])
        problem = (
            f"{file_name} has no direction within {gap_deg:.0f}° of azimuth {azimuth:.0f}°, elevation {elevation:.0f}°"
        )
    message = f"{problem}; expected measurements over the whole sphere, within {_MAX_GAP_DEG}° of every direction"
    if missing_count is None:
        message += ". Directions whose data is zero or NaN count as missing"
    elif missing_count:
        message += f". {missing_count:,} impulse responses are zero or NaN, and count as missing"
    raise ScenegenError(message)
