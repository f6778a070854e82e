"""Conversion between the angle conventions of a file and scenegen's azimuth and elevation in degrees.

`conventions` is the value of a recipe's `angles` key, such as `("radians", "clockwise")`.
"""

from collections.abc import Collection

import numpy as np

from scenegen.support.errors import ScenegenError

_AZIMUTH_OFFSETS_DEG = {"from_left": 90, "from_back": 180, "from_right": -90}  # the direction of the file's azimuth 0
UNIT_CONVENTIONS = ("radians", "colatitude")  # these apply to spherical coordinates before any change of frame


def decode_angles(angles: np.ndarray, conventions: Collection[str]) -> np.ndarray:
    """Convert a file's `angles` [n, 2] to azimuth and elevation in degrees."""
    azimuth, elevation = (np.degrees(angles) if "radians" in conventions else angles).T
    elevation = 90 - elevation if "colatitude" in conventions else elevation
    offset_deg = sum(_AZIMUTH_OFFSETS_DEG.get(convention, 0) for convention in conventions)
    azimuth = azimuth * (-1 if "clockwise" in conventions else 1) + offset_deg
    return np.stack([azimuth, elevation * (-1 if "downwards" in conventions else 1)], axis=1)


def encode_angles(angles_deg: np.ndarray, conventions: Collection[str]) -> np.ndarray:
    """Convert azimuth and elevation [n, 2] to the units of `conventions`. `decode_angles` converts them back."""
    angles_deg = angles_deg * (1, -1) + (0, 90) if "colatitude" in conventions else angles_deg
    return np.radians(angles_deg) if "radians" in conventions else angles_deg


def format_angles_override(section_key: str, conventions: Collection[str]) -> str:
    """Return the command-line option that sets `angles` in the recipe section `section_key`."""
    return f"--set '{section_key}.angles=[{', '.join(conventions)}]'"


def validate_angle_ranges(angles: np.ndarray, conventions: Collection[str], file_name: str, section_key: str) -> None:
    """Raise ScenegenError if the range of `angles` [n, 2] contradicts `conventions`."""
    if not np.isfinite(angles).all():
        raise ScenegenError(f"{file_name} has an azimuth or elevation that is NaN or infinite; expected finite angles")
    detected = list(conventions)
    if "radians" not in detected and len(np.unique(angles[:, 0])) > 8 and np.abs(angles).max() < 2 * np.pi + 0.01:
        detected.append("radians")
    if decode_angles(angles, detected)[:, 1].max() > 90.1 and angles[:, 1].min() >= 0 and "colatitude" not in detected:
        detected.append("colatitude")
    if (max_elevation_deg := np.abs(decode_angles(angles, detected)[:, 1]).max()) > 90.1:
        raise ScenegenError(
            f"{file_name} has elevations of up to {max_elevation_deg:.4g}° in magnitude; expected -90° to 90°. "
            "Check the unit of the angles, and that the azimuth comes before the elevation"
        )
    if detected != list(conventions):
        raise ScenegenError(
            f"{file_name} has angles of up to {angles[:, 0].max():.4g} and {angles[:, 1].max():.4g}; expected azimuth "
            f"and elevation in degrees. The values match {format_angles_override(section_key, detected)}"
        )
