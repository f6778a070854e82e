"""Audio channel swapping: rotate or reflect a scene by permuting its channels, and transform its labels to match."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from scenegen.acoustics.arrays import ARRAYS, FOA, TETRA, MicrophoneArray
from scenegen.acoustics.directions import azimuth_to_rotation
from scenegen.fields import FIELDS
from scenegen.settings.section import Section
from scenegen.support.errors import ScenegenError, suggest_alternative
from scenegen.support.ndarrays import convert_to_numpy, is_tensor, match_array_type
from scenegen.targets.annotated_example import AnnotatedExample, annotate_example

_ARRAY_BY_FORMAT = {"mic": "tetra"} | {name: name for name in ("tetra", "em32", "foa")}


@dataclass(frozen=True)
class Symmetry:
    """A transform of a scene around the microphone array.

    `mirror` exchanges left and right, and `flip` exchanges up and down. The scene is then rotated counter-clockwise
    by `yaw_deg`. A field whose `swap_transform` is NAME is transformed by the method `transform_NAME`.
    """

    yaw_deg: int = 0
    mirror: bool = False
    flip: bool = False

    @property
    def _angle_signs(self) -> tuple[int, int]:
        """The factors of azimuth and elevation."""
        return -1 if self.mirror else 1, -1 if self.flip else 1

    @property
    def matrix(self) -> np.ndarray:
        """The orthogonal matrix [3, 3] that transforms a DOA vector."""
        return np.rint(azimuth_to_rotation(self.yaw_deg)) * [1, *self._angle_signs]

    def transform_maps(self, maps: np.ndarray) -> np.ndarray:
        """Transform equirectangular maps [..., 180, 360], in which azimuth decreases with the column index."""
        return np.roll(maps[..., :: self._angle_signs[1], :: self._angle_signs[0]], -self.yaw_deg, axis=-1)

    def transform_directions(self, directions_deg: np.ndarray) -> np.ndarray:
        """Transform azimuth and elevation [..., 2]."""
        transformed = directions_deg * np.array(self._angle_signs, directions_deg.dtype)
        transformed[..., 0] = (transformed[..., 0] + (self.yaw_deg + 180)) % 360 - 180
        return transformed

    def transform_offsets(self, offsets_deg: np.ndarray) -> np.ndarray:
        """Transform the offsets [..., 2] of an extended source's points from its center, which a yaw does not alter."""
        return Symmetry(0, self.mirror, self.flip).transform_directions(offsets_deg)

    def transform_rotation(self, rotation: np.ndarray) -> np.ndarray:
        """Transform the array's rotation matrix [..., 3, 3]."""
        return rotation @ self.matrix.T

    def transform_boxes(self, boxes: np.ndarray) -> np.ndarray:
        """Transform person boxes [..., 4] of center x, center y, width and height. Empty boxes stay zero."""
        transformed = boxes.copy()
        centers = 0.5 + (boxes[..., :2] - 0.5) * self._angle_signs - [self.yaw_deg / 360, 0]
        transformed[..., :2] = centers % [1, np.inf]
        return transformed * (boxes[..., 2:3] > 0)

    def select_channels(self, input_array: MicrophoneArray, output_array: MicrophoneArray) -> list[int]:
        """Return the channels of `input_array` that equal a recording of the transformed scene by `output_array`."""
        if (channels := _match_microphones(self, input_array, output_array)) is None:
            raise ValueError(f"input_array has no microphones in the directions that {self} requires")
        return list(channels)


@cache
def _match_microphones(
    symmetry: Symmetry, input_array: MicrophoneArray, output_array: MicrophoneArray
) -> tuple[int, ...] | None:
    """Return the input channel for each output microphone, or None if a microphone has no exact match."""
    cosines = output_array.axes @ symmetry.matrix @ input_array.axes.T
    return tuple(cosines.argmax(axis=1).tolist()) if cosines.max(axis=1).min() > 1 - 1e-9 else None


@dataclass(frozen=True)
class ChannelSwap:
    """A callable that returns a copy of an example or a batch with transformed audio and labels."""

    array: str  # the name of the microphone array whose audio it accepts
    symmetry: Symmetry
    channels: tuple[int, ...]  # the input channel of each output channel
    signs: tuple[int, ...]  # the polarity of each output channel

    def _swap_channels(self, audio: Any, array_name: str | None) -> Any:
        """Swap the channels of `audio` [..., channels, samples], which `array_name` recorded, if that is known."""
        if array_name not in (None, self.array):
            raise ScenegenError(
                f"this channel swap is for {self.array} audio, but the example has {array_name} audio; "
                "use the swaps of scenegen.channel_swaps(data), or pass dict(example) if you converted the audio"
            )
        audio = audio if is_tensor(audio) else np.asarray(audio)
        if audio.shape[-2] != (expected_count := ARRAYS[self.array].channel_count):
            raise ScenegenError(
                f"this channel swap is for {self.array} audio of {expected_count} channels, "
                f"but the example has {audio.shape[-2]} channels"
            )
        swapped = audio[..., list(self.channels), :]
        for channel in (channel for channel, sign in enumerate(self.signs) if sign < 0):
            swapped[..., channel, :] *= -1
        return swapped

    def __call__(self, example: Mapping[str, Any]) -> dict[str, Any]:
        fields = {name: FIELDS[name] for name in example if name in FIELDS}
        labels = {
            name: getattr(self.symmetry, f"transform_{field.swap_transform}")(convert_to_numpy(example[name]))
            for name, field in fields.items()
            if field.swap_transform
        }
        if "direction" in labels and "class_id" in example:
            labels["direction"][convert_to_numpy(example["class_id"]) < 0] = 0
        signals = {
            name: self._swap_channels(example[name], getattr(example, "array_name", None))
            for name, field in fields.items()
            if "channel" in field.dimensions
        }
        # The beam directions of an acoustic image are not symmetric, so `image` is dropped. Its maps are transformed.
        result = {name: values for name, values in example.items() if name != "image"}
        result |= {name: match_array_type(values, example[name]) for name, values in labels.items()} | signals
        if not isinstance(example, AnnotatedExample):
            return result
        # A swap of em32 audio selects four microphones, which form the MIC format.
        return annotate_example(result, "tetra" if self.array == "em32" else self.array, example.class_names)


IDENTITY = Symmetry()
YAW_ROTATIONS = tuple(Symmetry(yaw_deg) for yaw_deg in (0, 90, 180, 270))  # the em32 has microphones for all four
_ALL_SYMMETRIES = [
    Symmetry(rotation.yaw_deg, mirror, flip)
    for rotation in YAW_ROTATIONS
    for mirror in (False, True)
    for flip in (False, True)
]
# The eight symmetries that permute the four MIC channels. A yaw of 90° is among them only together with a flip.
MIC_SYMMETRIES = tuple(symmetry for symmetry in _ALL_SYMMETRIES if _match_microphones(symmetry, TETRA, TETRA))


def format_to_array(format: object) -> str:
    """Return the name of the microphone array for a format name such as "MIC" or "foa"."""
    if (name := str(format).strip().lower()) not in _ARRAY_BY_FORMAT:
        raise ScenegenError(f"unknown audio format '{format}'; {suggest_alternative(name, _ARRAY_BY_FORMAT)}")
    return _ARRAY_BY_FORMAT[name]


def _build_foa_swap(symmetry: Symmetry) -> ChannelSwap:
    """Return the swap that leaves W unchanged, and permutes and negates the three first-order channels."""
    cosines = np.rint(FOA.axes[1:] @ symmetry.matrix @ FOA.axes[1:].T).astype(int)
    return ChannelSwap(
        "foa", symmetry, (0, *(1 + np.abs(cosines).argmax(axis=1)).tolist()), (1, *cosines.sum(axis=1).tolist())
    )


@cache
def _build_swaps(array_name: str) -> tuple[ChannelSwap, ...]:
    if ARRAYS[array_name] == FOA:
        return tuple(map(_build_foa_swap, _ALL_SYMMETRIES))
    matches = ((symmetry, _match_microphones(symmetry, ARRAYS[array_name], TETRA)) for symmetry in _ALL_SYMMETRIES)
    return tuple(
        ChannelSwap(array_name, symmetry, channels, (1,) * len(channels)) for symmetry, channels in matches if channels
    )


def channel_swaps(format: Any) -> tuple[ChannelSwap, ...]:
    """Return the channel swaps of an audio format, for spatial augmentation.

    A swap rotates or reflects a scene by permuting its channels. Call it on an example or a batch, of NumPy arrays
    or torch tensors: it returns a copy in which the audio and all labels are transformed together.

    `format` is a dataset, or the name of its format. "mic" has 8 swaps and "foa" has 16. "em32" has 16, each of which
    selects 4 of the 32 microphones and so returns MIC audio. The swap at index 0 applies no rotation or reflection.
    A swap raises `ScenegenError` for an example of another format. A plain dict records no format, so it is not
    checked.

    >>> example = {"audio": np.zeros((4, 100), np.float32), "direction": np.array([[[30.0, 10.0]]])}
    >>> sorted({int(swap(example)["direction"][0, 0, 0]) for swap in scenegen.channel_swaps("mic")})
    [-150, -120, -60, -30, 30, 60, 120, 150]
    """
    if isinstance(array := getattr(format, "array", format), Section) or array in ("stereo", "hoa2", "hoa3"):
        description = "a custom array" if isinstance(array, Section) else f"the array {array}"
        raise ScenegenError(
            f"there are no channel swaps for {description}; expected mic, foa or em32. "
            "A channel swap rotates or reflects a scene by permuting channels, which requires a "
            "symmetric array"
        )
    return _build_swaps(format_to_array(array))
