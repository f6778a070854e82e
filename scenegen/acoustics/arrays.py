"""Microphone arrays: one class for each way of modeling an array's response to incident sound."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, partial
from typing import ClassVar, NamedTuple

import numpy as np
from scipy import special

from scenegen.acoustics import SPEED_OF_SOUND
from scenegen.acoustics.ambisonics import compute_spherical_harmonics
from scenegen.acoustics.directions import directions_to_vectors
from scenegen.acoustics.measured_receiver import MeasuredReceiver
from scenegen.acoustics.path_filters import (
    PathBatch,
    accumulate_point_paths,
    accumulate_table_paths,
    design_filter_table,
)

ARRAY_CACHE_SIZE = 40  # arrays whose tables are cached; one recipe may draw 30 radii of an A-format microphone
_MIN_SPHERE_ORDER = 30
_MIN_DIRECTIVITY_BASELINE_M = 0.05

type Directions = tuple[tuple[float, float], ...]  # (azimuth, elevation) in degrees


@dataclass(frozen=True)
class MicrophoneArray(ABC):
    """The interface of all array types. Coordinates are in the array frame, relative to the array center."""

    microphone_directions_deg: Directions
    radii_m: tuple[float, ...]

    kind: ClassVar[str]  # names the type in cache keys
    is_ambisonic: ClassVar[bool] = False
    is_measured: ClassVar[bool] = False  # if so, its steering vectors include the roll-off of the path filters
    has_microphones: ClassVar[bool] = True  # False for ideal coincident patterns, which have no gain mismatch

    @property
    def channel_count(self) -> int:
        return len(self.microphone_directions_deg)

    @property
    def is_foa(self) -> bool:
        return self.is_ambisonic and self.channel_count == 4

    @property
    def radius_m(self) -> float:
        return max(self.radii_m)

    @cached_property
    def axes(self) -> np.ndarray:
        """Unit vectors [C, 3] from the center to the microphones."""
        return directions_to_vectors(np.array(self.microphone_directions_deg))

    @cached_property
    def microphone_positions_m(self) -> np.ndarray:
        return self.axes * np.array(self.radii_m)[:, None]

    @property
    def baselines_m(self) -> np.ndarray:
        """Vectors [n, 3] that span the axes along which the channels differ in position or in directivity."""
        if self.is_ambisonic:
            return np.eye(3)
        return self.microphone_positions_m - self.microphone_positions_m.mean(axis=0)

    @property
    def baffle_radius_m(self) -> float:
        """The radius of the solid body that sources cannot enter."""
        return 0

    @property
    def max_delay_s(self) -> float:
        """How much later than at the center a path's filter may start at a microphone."""
        return 0

    @property
    def measured_filter_length(self) -> int:
        """The number of taps by which measured filters extend a path. It is 0 for modeled arrays."""
        return 0

    @property
    def description(self) -> str | None:
        """What the channels are, for the metadata of exported files. None for omnidirectional free-field ones."""
        return "Ambisonic channels in ACN order with SN3D normalization (AmbiX)" if self.is_ambisonic else None

    @abstractmethod
    def compute_steering_vectors(self, frequencies_hz: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """Return the transfer functions [C, n, frequencies] for plane waves from the unit `vectors` [n, 3]."""

    @abstractmethod
    def accumulate_paths(self, out: np.ndarray, paths: PathBatch, position: np.ndarray, rotation: np.ndarray) -> None:
        """Write the RIRs of `paths` into the zeroed `out` [bands, C + 1, taps], for the given pose of the array.

        The last channel is an omnidirectional reference at the array center.
        """

    def supports_sample_rate(self, sample_rate: int) -> bool:
        return True

    def apply_microphone_gains(self, audio: np.ndarray, gains: np.ndarray) -> None:
        """Apply the microphones' `gains` [C, 1] to `audio` [..., C, L], in place."""
        audio *= gains

    def extract_stereo(self, audio: np.ndarray) -> np.ndarray | None:
        """Return left and right [2, L] from `audio` [C, L], or None if no fixed mix of the channels gives them."""
        return audio[0] + np.array([[1], [-1]], np.float32) * audio[1] if self.is_ambisonic else None

    def _compute_phase_shifts(self, channel: int, frequencies_hz: np.ndarray, cosines: np.ndarray) -> np.ndarray:
        """Return the free-field pressure [angles, frequencies] at a microphone, relative to that at the center."""
        advances_s = self.radii_m[channel] * cosines[:, None] / SPEED_OF_SOUND
        return np.exp(2j * np.pi * frequencies_hz * advances_s)


class _AxisymmetricArray(MicrophoneArray):
    """A compact array in which a microphone's transfer function depends only on the angle to its axis."""

    @abstractmethod
    def compute_transfer_functions(self, channel: int, frequencies_hz: np.ndarray, cosines: np.ndarray) -> np.ndarray:
        """Return [angles, frequencies] for plane waves whose DOAs have these `cosines` to the channel's axis."""

    def compute_steering_vectors(self, frequencies_hz: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        axes = enumerate(self.axes)
        return np.array([self.compute_transfer_functions(c, frequencies_hz, vectors @ axis) for c, axis in axes])

    def accumulate_paths(self, out: np.ndarray, paths: PathBatch, position: np.ndarray, rotation: np.ndarray) -> None:
        accumulate_table_paths(out, paths, position, _get_filter_table(self, paths.sample_rate), self.axes @ rotation.T)


@lru_cache(maxsize=ARRAY_CACHE_SIZE)
def _get_filter_table(array: _AxisymmetricArray, sample_rate: int) -> np.ndarray:
    """Return the filter table of the last channel, which serves all channels."""
    return design_filter_table(partial(array.compute_transfer_functions, array.channel_count - 1), sample_rate)


class RigidSphereArray(_AxisymmetricArray):
    """Omnidirectional microphones on the surface of a rigid sphere."""

    kind = "rigid"

    @property
    def baselines_m(self) -> np.ndarray:
        return self.microphone_positions_m  # the sphere's shadow makes each microphone directional along its axis

    @property
    def baffle_radius_m(self) -> float:
        return self.radius_m

    @property
    def description(self) -> str:
        return "Omnidirectional microphones on a rigid sphere"

    def compute_transfer_functions(self, channel: int, frequencies_hz: np.ndarray, cosines: np.ndarray) -> np.ndarray:
        return compute_rigid_sphere_response(self.radius_m, frequencies_hz, cosines)


class StereoArray(_AxisymmetricArray):
    """Two coincident cardioids, W + Y and W − Y, as in DCASE 2025."""

    kind = "stereo"
    has_microphones = False

    @property
    def baselines_m(self) -> np.ndarray:
        return self.axes[:1]

    @property
    def description(self) -> str:
        return "Coincident cardioids W + Y (left) and W - Y (right)"

    def compute_transfer_functions(self, channel: int, frequencies_hz: np.ndarray, cosines: np.ndarray) -> np.ndarray:
        return (1 + cosines[:, None]) * self._compute_phase_shifts(channel, frequencies_hz, cosines)

    def extract_stereo(self, audio: np.ndarray) -> np.ndarray:
        return audio


class IdealFoaArray(_AxisymmetricArray):
    """First-order Ambisonics (FOA) at one point: W, Y, Z and X with SN3D normalization."""

    kind = "foa"
    is_ambisonic, has_microphones = True, False

    def compute_transfer_functions(self, channel: int, frequencies_hz: np.ndarray, cosines: np.ndarray) -> np.ndarray:
        return (cosines[:, None] if channel else 1) * self._compute_phase_shifts(channel, frequencies_hz, cosines)

    def accumulate_paths(self, out: np.ndarray, paths: PathBatch, position: np.ndarray, rotation: np.ndarray) -> None:
        super().accumulate_paths(out, paths, position, rotation)
        out[:, 0] = out[:, -1]  # the table is a figure of eight, whereas W equals the omnidirectional reference


class AFormatArray(_AxisymmetricArray):
    """FOA that is matrixed from four cardioids. It is exact only at wavelengths much longer than the radius.

    The geometry describes the cardioids, whereas the channels are W, Y, Z and X.
    """

    kind = "foa"
    is_ambisonic = True

    def compute_transfer_functions(self, channel: int, frequencies_hz: np.ndarray, cosines: np.ndarray) -> np.ndarray:
        return (1 + cosines[:, None]) / 2 * self._compute_phase_shifts(channel, frequencies_hz, cosines)

    def compute_steering_vectors(self, frequencies_hz: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        return np.tensordot(_A_FORMAT_TO_FOA, super().compute_steering_vectors(frequencies_hz, vectors), 1)

    def accumulate_paths(self, out: np.ndarray, paths: PathBatch, position: np.ndarray, rotation: np.ndarray) -> None:
        super().accumulate_paths(out, paths, position, rotation)
        out[:, :-1] = _A_FORMAT_TO_FOA @ out[:, :-1]

    def apply_microphone_gains(self, audio: np.ndarray, gains: np.ndarray) -> None:
        audio[...] = (_A_FORMAT_TO_FOA @ (gains * _FOA_TO_A_FORMAT)) @ audio


class HoaArray(MicrophoneArray):
    """Ideal higher-order Ambisonics (HOA) at one point, in ACN order with SN3D normalization."""

    kind = "hoa"
    is_ambisonic, has_microphones = True, False

    def compute_steering_vectors(self, frequencies_hz: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        gains = compute_spherical_harmonics(vectors, self.channel_count)
        return gains[..., None] * np.ones(len(frequencies_hz), complex)

    def accumulate_paths(self, out: np.ndarray, paths: PathBatch, position: np.ndarray, rotation: np.ndarray) -> None:
        doas, _ = paths.compute_doas(position, rotation)
        for channel, gains in enumerate(compute_spherical_harmonics(doas, self.channel_count)):
            accumulate_point_paths(out, paths, position, channel, gains)
        accumulate_point_paths(out, paths, position, self.channel_count)


@dataclass(frozen=True)
class OpenArray(MicrophoneArray):
    """Microphones in the free field, without a baffle. They are omnidirectional if `omni_weights` is empty.

    Otherwise a microphone's gain is a + (1 − a) cos θ, with a its omni weight and θ the angle to its orientation.
    """

    omni_weights: tuple[float, ...] = ()
    orientations_deg: Directions = ()

    kind = "open"

    @cached_property
    def _orientations(self) -> np.ndarray:
        return directions_to_vectors(np.array(self.orientations_deg))

    @property
    def baselines_m(self) -> np.ndarray:
        if not self.omni_weights:
            return super().baselines_m
        gradients = (1 - np.array(self.omni_weights))[:, None] * self._orientations
        return np.vstack([super().baselines_m, max(self.radius_m, _MIN_DIRECTIVITY_BASELINE_M) * gradients])

    @property
    def max_delay_s(self) -> float:
        return self.radius_m / SPEED_OF_SOUND

    @property
    def description(self) -> str | None:
        if not self.omni_weights:
            return None
        return (
            f"First-order microphones with the gain a + (1 - a) cos(angle), a = {list(self.omni_weights)}, "
            f"aimed at the azimuths and elevations {[list(angles) for angles in self.orientations_deg]} in degrees"
        )

    def _compute_directivity_gains(self, channel: int, vectors: np.ndarray) -> np.ndarray:
        omni_weight = self.omni_weights[channel]
        return omni_weight + (1 - omni_weight) * (vectors @ self._orientations[channel])

    def compute_steering_vectors(self, frequencies_hz: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        axes = enumerate(self.axes)
        steering_vectors = np.array([self._compute_phase_shifts(c, frequencies_hz, vectors @ axis) for c, axis in axes])
        for channel in range(len(self.omni_weights)):
            steering_vectors[channel] *= self._compute_directivity_gains(channel, vectors)[:, None]
        return steering_vectors

    def accumulate_paths(self, out: np.ndarray, paths: PathBatch, position: np.ndarray, rotation: np.ndarray) -> None:
        # Each microphone is rendered at its own position, because sources may be in the near field of a wide array.
        for channel, microphone_position in enumerate(position + self.microphone_positions_m @ rotation.T):
            gains = None
            if self.omni_weights:
                gains = self._compute_directivity_gains(channel, paths.compute_doas(microphone_position, rotation)[0])
            accumulate_point_paths(out, paths, microphone_position, channel, gains)
        accumulate_point_paths(out, paths, position, self.channel_count)


@dataclass(frozen=True)
class MeasuredReceiverArray(MicrophoneArray):
    """A head or an array that is described by measured impulse responses, such as HRIRs."""

    measured_receiver: MeasuredReceiver

    kind = "measured"
    is_measured = True

    @property
    def measured_filter_length(self) -> int:
        return self.measured_receiver.filter_length

    @property
    def description(self) -> str:
        return "A measured receiver. ReceiverPosition is estimated from its delays."

    def compute_steering_vectors(self, frequencies_hz: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        return self.measured_receiver.compute_steering_vectors(frequencies_hz, vectors)

    def accumulate_paths(self, out: np.ndarray, paths: PathBatch, position: np.ndarray, rotation: np.ndarray) -> None:
        accumulate_point_paths(out, paths, position, self.channel_count)
        doas, distances_m = paths.compute_doas(position, rotation)
        arrivals = distances_m * (paths.sample_rate / SPEED_OF_SOUND) + paths.delays
        self.measured_receiver.accumulate_paths(out, doas, arrivals, paths.gains / distances_m)

    def supports_sample_rate(self, sample_rate: int) -> bool:
        return sample_rate == self.measured_receiver.sample_rate

    def extract_stereo(self, audio: np.ndarray) -> np.ndarray | None:
        return audio[np.argsort(-self.microphone_positions_m[:, 1])] if self.channel_count == 2 else None


class Receiver(NamedTuple):
    """A microphone array with its pose in a room, and the settings for rendering it."""

    array: MicrophoneArray
    position: np.ndarray  # [3]
    rotation: np.ndarray  # [3, 3]; its columns are the axes of the array frame
    sample_rate: int
    decimation: int = 1  # the scene's sample rate divided by `sample_rate`; late reverberation matches across rates
    is_imaging: bool = False  # whether only the octave bands of the acoustic image are rendered


# The microphones of an Eigenmike em32, in channel order.
# fmt: off
EM32 = RigidSphereArray((
    (0, 21), (32, 0), (0, -21), (-32, 0), (0, 58), (45, 35), (69, 0), (45, -35),
    (0, -58), (-45, -35), (-69, 0), (-45, 35), (91, 69), (90, 32), (90, -31), (89, -69),
    (180, 21), (-148, 0), (180, -21), (148, 0), (180, 58), (-135, 35), (-111, 0), (-135, -35),
    (180, -58), (135, -35), (111, 0), (135, 35), (-91, 69), (-90, 32), (-90, -32), (-89, -69),
), (0.042,) * 32)
# fmt: on
# TETRA and FOA are the MIC and FOA formats of STARSS23.
_TETRA_CHANNELS = [5, 9, 25, 21]
TETRA = RigidSphereArray(tuple(EM32.microphone_directions_deg[c] for c in _TETRA_CHANNELS), EM32.radii_m[:4])
FOA = IdealFoaArray(((0, 0), (90, 0), (0, 90), (0, 0)), (0.0,) * 4)
STEREO = StereoArray(((90, 0), (-90, 0)), (0.0,) * 2)
HOA2, HOA3 = (HoaArray(((0, 0),) * channel_count, (0.0,) * channel_count) for channel_count in (9, 16))
ARRAYS = {"tetra": TETRA, "em32": EM32, "foa": FOA, "stereo": STEREO, "hoa2": HOA2, "hoa3": HOA3}

# The cardioids of an A-format microphone face front-left-up, front-right-down, back-left-down and back-right-up.
_A_FORMAT_DEG = ((45, 35.2644), (-45, -35.2644), (135, -35.2644), (-135, 35.2644))
_A_FORMAT_TO_FOA = np.vstack(
    [np.full(4, 0.5), 1.5 * directions_to_vectors(np.array(_A_FORMAT_DEG)).T[[1, 2, 0]]]
).astype(np.float32)
_FOA_TO_A_FORMAT = np.linalg.inv(_A_FORMAT_TO_FOA)


@cache
def make_a_format_array(radius_mm: int) -> MicrophoneArray:
    return AFormatArray(_A_FORMAT_DEG, (radius_mm / 1000,) * 4)


def select_array_channels(array: MicrophoneArray, recording: np.ndarray) -> np.ndarray:
    """Return the channels of `recording` [C, ...] that `array` uses: all of them, or for `tetra` four of an em32."""
    return recording[_TETRA_CHANNELS] if len(recording) == EM32.channel_count and array == TETRA else recording


def compute_rigid_sphere_response(radius_m: float, frequencies_hz: np.ndarray, cosines: np.ndarray) -> np.ndarray:
    """Return the pressure [angles, frequencies] on a rigid sphere, relative to the free-field wave at its center.

    H = x⁻² Σ iⁿ⁻¹ (2n + 1) Pₙ(cos g) / hₙ⁽²⁾′(x), with x = 2πfR / c and g the angle between the microphone and the
    source. The sign convention is that of NumPy's forward FFT.
    """
    x = 2 * np.pi * radius_m / SPEED_OF_SOUND * frequencies_hz
    x = np.maximum(x, 1e-6)  # the series is undefined at 0, and has reached its limit of 1 at this value
    n = np.arange(max(_MIN_SPHERE_ORDER, int(x.max()) + 12) + 1)[:, None]
    with np.errstate(invalid="ignore", over="ignore"):  # high orders overflow at low frequencies, where they add 0
        hankel = special.spherical_jn(n, x, derivative=True) - 1j * special.spherical_yn(n, x, derivative=True)
        modes = np.nan_to_num(1j ** (n - 1) * (2 * n + 1) / hankel / x**2)
    return np.einsum("na,nf->af", special.eval_legendre(n, cosines), modes)
