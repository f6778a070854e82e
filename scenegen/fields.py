"""The table of all arrays that an example can have.

To add an array, add its entry to FIELDS and compute it in `rendering/example.py` or `targets/labels.py`.
Stores, windows, channel swaps and `verify` derive their behavior from the entry and its dimension names.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from scenegen.support.errors import ScenegenError, suggest_alternative

Example = dict[str, np.ndarray]

FIXED_SIZES = {
    "row": 180,
    "column": 360,
    "angle": 2,
    "xy": 2,
    "xyz": 3,
    "array_axis": 3,
    "box": 6,
    "edge": 4,
    "beam": 484,
}


@dataclass(frozen=True)
class Field:
    """The specification of one array of an example, in its stored form."""

    dtype: str
    dimensions: tuple[str, ...] = ()
    fill_value: int = 0  # The value of an empty slot.
    # The step that computes the array.
    render_step: Literal["labels", "audio", "parts", "responses", "imaging", "windows"] = "labels"
    recipe_key: str = ""  # The `key` or `key=value` that enables the array. If empty, it is always available.
    is_default: bool = False  # Whether an example includes the array if `fields` is not specified.
    is_per_event: bool = False  # Windows omit such an array, because one slot of a window may hold several events.
    # How a channel swap transforms the array. If empty, it is unchanged.
    swap_transform: Literal["", "maps", "directions", "offsets", "rotation", "boxes"] = ""
    shape: tuple[int, ...] = ()  # Set by `resize_dimensions`. A size of 0 means that it varies between examples.

    def resize_dimensions(self, sizes: Mapping[str, int]) -> Field:
        """Return the field with the given `sizes` of its dimensions. The other dimensions keep their sizes."""
        all_sizes = FIXED_SIZES | dict(zip(self.dimensions, self.shape, strict=False)) | dict(sizes)
        return replace(self, shape=tuple(all_sizes[name] for name in self.dimensions))

    @property
    def is_waveform(self) -> bool:
        return "sample" in self.dimensions or "tap" in self.dimensions

    @property
    def is_large(self) -> bool:
        """Whether a store has one chunk per scene for this array. Small arrays have one chunk per shard."""
        return self.is_waveform or "row" in self.dimensions or "beam" in self.dimensions

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def allocate_array(self, *leading_sizes: int) -> np.ndarray:
        """Return an array of shape [*leading_sizes, *shape] that holds `fill_value`."""
        shape = (*leading_sizes, *self.shape)
        return np.full(shape, self.fill_value, self.dtype) if self.fill_value else np.zeros(shape, self.dtype)


FIELDS = {
    "audio": Field("int16", ("channel", "sample"), render_step="audio", is_default=True),
    "maps": Field(
        "uint8", ("slot", "pose", "row", "column"), recipe_key="targets.maps", is_default=True, swap_transform="maps"
    ),
    "activity": Field("bool", ("slot", "frame"), is_default=True),
    "class_id": Field("int8", ("slot",), fill_value=-1, is_default=True),
    "source_id": Field("int16", ("slot",), fill_value=-1),
    "points": Field("float32", ("slot", "point", "angle"), swap_transform="offsets"),
    "point_count": Field("int16", ("slot",)),
    "direction": Field("float32", ("slot", "pose", "angle"), is_default=True, swap_transform="directions"),
    "distance": Field("float32", ("slot", "pose")),
    "source_position": Field("float64", ("slot", "pose", "xyz")),
    "array_position": Field("float64", ("xyz",)),
    "array_rotation": Field("float64", ("xyz", "array_axis"), swap_transform="rotation"),
    "room_size": Field("float64", ("xyz",)),
    "absorption": Field("float64"),
    "clip": Field("int32", ("slot",), fill_value=-1, is_per_event=True),
    "level_db": Field("float32", ("slot",), render_step="audio", is_per_event=True),
    "noise_rms": Field("float32", render_step="audio"),
    "rt60_s": Field("float32", recipe_key="room.rt60_s"),
    "band_rt60_s": Field("float32", ("band",), recipe_key="room.rt60_s"),
    "corners": Field("float64", ("corner", "xy"), recipe_key="room.shapes"),
    "corner_count": Field("int8", recipe_key="room.shapes"),
    "measured_room": Field("int32", fill_value=-1, recipe_key="room.measured"),
    "interferer_clip": Field("int32", ("interferer_slot",), fill_value=-1, recipe_key="interferers", is_per_event=True),
    "interferer_activity": Field("bool", ("interferer_slot", "frame"), recipe_key="interferers"),
    "interferer_position": Field("float32", ("interferer_slot", "xyz"), recipe_key="interferers"),
    "stems": Field("float32", ("source", "channel", "sample"), render_step="parts", recipe_key="stems=full"),
    "interference": Field("float32", ("channel", "sample"), render_step="parts", recipe_key="stems=full"),
    "noise": Field("float32", ("channel", "sample"), render_step="parts", recipe_key="stems=full"),
    "direct_stems": Field("float32", ("source", "channel", "sample"), render_step="parts", recipe_key="stems=direct"),
    "early_stems": Field("float32", ("source", "channel", "sample"), render_step="parts", recipe_key="stems=early"),
    "dry_stems": Field("float32", ("source", "sample"), render_step="parts", recipe_key="stems=dry"),
    "responses": Field("float32", ("source", "channel", "tap"), render_step="responses", recipe_key="responses"),
    "response_energy": Field("float32", ("source",), render_step="responses", recipe_key="responses"),
    "image": Field("float32", ("frame", "beam"), render_step="imaging", recipe_key="targets.kind=imaged"),
    "onscreen": Field("bool", ("slot", "pose"), render_step="windows"),
    "boxes": Field("float32", ("frame", "box", "edge"), render_step="windows", swap_transform="boxes"),
}
CLIP_FIELDS = ("clip", "interferer_clip")  # These hold row indices of the bank's clips.csv.


def count_frames(duration_s: float, frame_rate: float) -> int:
    """Return the number of label frames that cover `duration_s`, ignoring floating-point rounding errors."""
    return math.ceil(round(duration_s * frame_rate, 6))


def build_fields(names: Iterable[str], sizes: Mapping[str, int], **dtypes: str) -> dict[str, Field]:
    """Return the fields `names` with the dimension `sizes`. `dtypes` overrides the dtype of individual fields."""
    return {
        name: replace(FIELDS[name].resize_dimensions(sizes), dtype=dtypes.get(name, FIELDS[name].dtype))
        for name in names
    }


def select_fields(requested: Iterable[str] | None, available: Mapping[str, Field]) -> tuple[str, ...]:
    """Return the validated names for a `fields=` argument: None for the defaults, 'all', a name, or several names."""
    if requested is None:
        return tuple(name for name, field in FIELDS.items() if field.is_default and name in available)
    if isinstance(requested, str):
        requested = available if requested == "all" else [requested]
    names = tuple(dict.fromkeys(requested))
    for name in (name for name in names if name not in available):
        if name == "maps":
            cause = "these scenes have no maps (targets.maps is false); use scenegen.windows to compute them"
        elif name == "boxes":
            cause = "only windows have boxes, and those of real recordings need a box file each (see with_boxes)"
        elif name in FIELDS and FIELDS[name].recipe_key:
            cause = f"these examples have no '{name}', which requires the recipe key {FIELDS[name].recipe_key}"
        else:
            cause = f"there is no '{name}' field; {suggest_alternative(name, available)}"
        raise ScenegenError(f"fields: {cause}")
    return names
