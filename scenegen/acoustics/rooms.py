"""A room's geometry, its wall and air absorption, and its reverberation time (RT60)."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from scenegen.acoustics import BANDS_HZ, SPEED_OF_SOUND
from scenegen.support.ndarrays import ComparedByValue

DECAY_NEPERS = 6 * math.log(10)  # 60 dB of energy
MID_BANDS = slice(2, 4)  # 500 Hz and 1 kHz, the bands that a room's nominal RT60 refers to
_BANDS_HZ = np.array(BANDS_HZ, float)
# The range of a band's wall damping, relative to the mid bands. Furniture and leakage keep real rooms within it.
_RELATIVE_DAMPING_RANGE = (0.75, 1.6)


@dataclass(frozen=True, eq=False)
class Room(ComparedByValue):
    """Vertical walls between a horizontal floor and ceiling, within a bounding box from the origin to `size`."""

    size: np.ndarray  # [3], in meters
    absorption: float  # the energy absorption coefficient; if surfaces differ, their mean in the mid bands
    max_order: int
    plan: np.ndarray | None = None  # [corners, 2] counterclockwise; None for a shoebox room
    surface_absorption: np.ndarray | None = None  # [surfaces, bands]: the wall after each corner, floor, ceiling
    air_per_m: np.ndarray | None = None  # [bands], in nepers of energy
    rt60_s: np.ndarray | None = None  # [bands]; None if no late reverberation follows the image sources

    def __post_init__(self) -> None:
        self._convert_to_arrays("size", "plan")

    def __repr__(self) -> str:
        shape = "" if self.plan is None else f" with {len(self.plan)} corners"
        acoustics = (
            f"absorption {self.absorption:.2f}"
            if self.rt60_s is None
            else f"RT60 {self.rt60_s[MID_BANDS].mean():.2f} s"
        )
        return f"a room of {' × '.join(f'{length:.3g}' for length in self.size)} m{shape} ({acoustics})"

    @property
    def corners(self) -> np.ndarray:
        return self.size[:2] * [(0, 0), (1, 0), (1, 1), (0, 1)] if self.plan is None else self.plan

    @property
    def areas(self) -> np.ndarray:
        """The areas [surfaces] of the walls, the floor and the ceiling, in square meters."""
        corners = self.corners.tolist()
        edges = list(zip(corners, corners[1:] + corners[:1], strict=True))
        floor_area = sum(x0 * y1 - x1 * y0 for (x0, y0), (x1, y1) in edges) / 2
        return np.array([*(math.dist(*edge) * self.size[2] for edge in edges), floor_area, floor_area])

    @property
    def volume(self) -> float:
        return float(self.areas[-1] * self.size[2])

    @property
    def mean_free_path(self) -> float:
        return 4 * self.volume / float(self.areas.sum())

    @property
    def reflected_energy(self) -> float:
        """The energy of all reflections in a diffuse field, relative to the direct sound at 1 m."""
        absorption = max(self.absorption, 1e-6)
        truncated_fraction = 0 if self.rt60_s is not None else (1 - absorption) ** self.max_order
        return 16 * math.pi * (1 - absorption) * (1 - truncated_fraction) / (absorption * float(self.areas.sum()))


def compute_air_absorption(humidity_percent: float) -> np.ndarray:
    """Return the air absorption [bands] in nepers of energy per meter, at 20 °C and sea level (ISO 9613-1)."""
    vapor_percent = humidity_percent * 0.023066  # the molar concentration of water vapor
    oxygen_hz = 24 + 4.04e4 * vapor_percent * (0.02 + vapor_percent) / (0.391 + vapor_percent)
    nitrogen_hz = 9 + 280 * vapor_percent
    squares = _BANDS_HZ**2
    relaxation = 6.1425e-6 / (oxygen_hz + squares / oxygen_hz) + 1.1555e-6 / (nitrogen_hz + squares / nitrogen_hz)
    return 2 * squares * (1.84e-11 + relaxation)


@lru_cache(maxsize=1)
def load_material_table() -> dict[str, np.ndarray]:
    """Return the energy absorption [bands] of pyroomacoustics' materials. Higher bands repeat the last listed value."""
    from pyroomacoustics import materials_absorption_table  # the import takes half a second

    return {
        name.lower(): np.interp(_BANDS_HZ, row.get("center_freqs", [1000]), row["coeffs"])
        for name, row in materials_absorption_table.items()
    }


def apply_surface_absorption(room: Room, surface_absorption: np.ndarray) -> Room:
    """Return `room` with `surface_absorption` [surfaces, bands], and its area-weighted mean as `absorption`."""
    mean_absorption = np.average(surface_absorption[:, MID_BANDS].mean(axis=1), weights=room.areas)
    return replace(room, absorption=float(mean_absorption), surface_absorption=surface_absorption)


def apply_rt60(room: Room, rt60_s: float) -> Room:
    """Return `room` with the absorption that gives `rt60_s` at 500 Hz and 1 kHz by Eyring's formula.

    The surfaces keep their ranking by absorption. The RT60 of the other bands follows from the materials and the air.
    """
    free_path_m = room.mean_free_path
    air_per_m = np.zeros(len(_BANDS_HZ)) if room.air_per_m is None else room.air_per_m
    nearest_mid_band = np.arange(len(_BANDS_HZ)).clip(MID_BANDS.start, MID_BANDS.stop - 1)
    # The damping is in nepers per reflection.
    damping = (DECAY_NEPERS / (SPEED_OF_SOUND * rt60_s) - air_per_m[nearest_mid_band]) * free_path_m
    if room.surface_absorption is None:
        damping[:] = damping[MID_BANDS].mean()
        room = replace(room, absorption=-math.expm1(-damping[0]))
    else:
        area_weights = room.areas / room.areas.sum()
        log_reflectances = np.log1p(-room.surface_absorption.clip(0.01, 0.99))
        material_damping = -np.log(area_weights @ np.exp(log_reflectances))
        damping *= (material_damping / material_damping[nearest_mid_band]).clip(*_RELATIVE_DAMPING_RANGE)
        # Newton's method finds, for each band, the common exponent of all reflectances that gives this damping.
        exponents = np.zeros(len(_BANDS_HZ))
        for _ in range(6):
            reflectances = np.exp(log_reflectances * exponents)
            mean = area_weights @ reflectances
            exponents -= (np.log(mean) + damping) * mean / (area_weights @ (log_reflectances * reflectances))
        room = apply_surface_absorption(room, -np.expm1(log_reflectances * exponents))
    return replace(room, rt60_s=DECAY_NEPERS / (SPEED_OF_SOUND * (damping / free_path_m + air_per_m)))


@lru_cache(maxsize=64)
def compute_band_weights(fft_size: int, sample_rate: int) -> np.ndarray:
    """Return weights [bands, bins] that interpolate octave-band values over a real FFT. They sum to 1 in each bin."""
    frequencies_hz = np.fft.rfftfreq(fft_size, 1 / sample_rate).clip(_BANDS_HZ[0], _BANDS_HZ[-1])
    octaves = np.log2(frequencies_hz / _BANDS_HZ[:, None])
    return (np.cos(np.pi / 2 * octaves.clip(-1, 1)) ** 2).astype(np.float32)
