"""Consistency checks between the audio and the labels of an example."""

from collections.abc import Iterator

import numpy as np

from scenegen.acoustics.directions import directions_to_vectors
from scenegen.classes import Classes
from scenegen.fields import Example
from scenegen.recipe.models import Targets
from scenegen.support.pcm import FULL_SCALE
from scenegen.targets.maps import draw_maps

_POSITION_TOLERANCE_M = 1e-3


def find_label_errors(example: Example, targets: Targets, classes: Classes) -> Iterator[tuple[str, str]]:
    """Yield the field name and an error message for each check that the stored `example` fails."""
    for name, values in example.items():
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            yield name, f"{name} contains NaN or infinity; expected finite values"
            return
    is_used = example["class_id"] >= 0
    if (max_class_id := example["class_id"].max()) >= len(classes):
        yield "class_id", f"class_id contains {max_class_id}; expected values below the class count {len(classes)}"
    if slots := np.flatnonzero(example["activity"].any(axis=1) != is_used).tolist():
        yield "activity", f"activity is wrong in slots {slots}; expected active frames exactly where class_id >= 0"
    min_sample, max_sample = example["audio"].min(), example["audio"].max()
    if is_used.any() and min_sample == max_sample:
        yield "audio", "audio is silent, although the scene has labeled sources"
    if min_sample <= -32767 or max_sample == 32767:
        yield "audio", f"audio is clipped: it ranges from {min_sample} to {max_sample}; expected magnitudes below 32767"
    positions = (example["source_position"][is_used] - example["array_position"]) @ example["array_rotation"]
    distances = example["distance"][is_used, :, None]
    if example.get("measured_room", -1) >= 0 and not distances.any():  # the room's file specifies no distances
        distances = np.linalg.norm(positions, axis=-1, keepdims=True)
    labeled_positions = directions_to_vectors(example["direction"][is_used]) * distances
    if (error_m := np.abs(positions - labeled_positions).max(initial=0)) > _POSITION_TOLERANCE_M:
        yield "direction", f"direction and distance differ from source_position by {error_m:.3g} m; expected <= 1 mm"
    if "stems" in example:
        mixture = example["stems"].sum(axis=0) + example["interference"] + example["noise"]
        if (error := np.abs(mixture * FULL_SCALE - example["audio"]).max()) > 1:
            yield "stems", f"stems + interference + noise differ from audio by {error:.3g} 16-bit steps; expected <= 1"
    if "maps" not in example:
        return
    expected_maps = np.zeros_like(example["maps"])
    draw_maps(expected_maps, example, targets)
    if np.array_equal(expected_maps, example["maps"]):
        return
    # A different CPU may round a value in the other direction, so a difference of 1 is accepted.
    if (error := np.abs(expected_maps.astype(np.int16) - example["maps"]).max()) > 1:
        yield "maps", f"maps differ by {error} of 255 from those recomputed from points or image; expected <= 1"
