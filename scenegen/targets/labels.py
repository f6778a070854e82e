"""The labels that are computed from the description of a scene, without its audio. Maps are in `maps.py`."""

import math
from typing import Any

import numpy as np

from scenegen.acoustics.directions import vectors_to_directions
from scenegen.acoustics.rooms import MID_BANDS
from scenegen.fields import Example
from scenegen.measured.rooms import MeasuredRoom
from scenegen.scene.records import Scene, SoundEvent
from scenegen.targets.activity import compute_emission_positions, mark_activity

# These are allocated only on request, because they can be large and no other label depends on them.
OPTIONAL_LABELS = ("maps", "distance", "source_position", "interferer_activity")


def _fill_poses(example: Example, slot: int, scene: Scene, source: SoundEvent, frame_rate: float) -> None:
    """Fill the DOA, distance and position of `slot` for each frame, as they were when its sound was emitted."""
    poses = {name: example[name][slot] for name in ("direction", "distance", "source_position") if name in example}
    if source.trajectory is None:
        geometry = scene.place(source)
        static_values: dict[str, Any] = {
            "direction": geometry.direction_deg,
            "distance": geometry.distance_m,
            "source_position": source.position,
        }
        for name, values in poses.items():
            values[...] = static_values[name]
        return
    # Only the frames around the trajectory are computed, since a long scene has thousands of others.
    frame_count = example["activity"].shape[1]
    start = min(max(0, math.floor(source.trajectory.start_s * frame_rate) - 1), frame_count - 1)
    stop = min(frame_count, math.ceil((source.trajectory.stop_s + 1) * frame_rate) + 1)
    positions = compute_emission_positions(scene, source, (np.arange(start, stop) + 0.5) / frame_rate)
    offsets = (positions - scene.array_position) @ scene.array_rotation
    moving_values = {
        "direction": vectors_to_directions(offsets),
        "distance": np.linalg.norm(offsets, axis=1),
        "source_position": positions,
    }
    for name, values in poses.items():
        track = moving_values[name]
        values[:start], values[start:stop], values[stop:] = track[0], track, track[-1]


def fill_labels(example: Example, scene: Scene, frame_rate: float) -> None:
    """Write the labels of `scene` into a newly allocated `example`, which may lack the `OPTIONAL_LABELS`."""
    example["room_size"][...], example["absorption"][...] = scene.room.size, scene.room.absorption
    example["array_position"][...], example["array_rotation"][...] = scene.array_position, scene.array_rotation
    if (band_rt60_s := scene.room.rt60_s) is not None and "rt60_s" in example:
        example["rt60_s"][...], example["band_rt60_s"][...] = band_rt60_s[MID_BANDS].mean(), band_rt60_s
    if "corners" in example:
        corners = scene.room.corners
        example["corners"][: len(corners)], example["corner_count"][...] = corners, len(corners)
    for slot, interferer in enumerate(scene.interferers if "interferer_clip" in example else ()):
        example["interferer_clip"][slot] = interferer.excerpt.clip
        example["interferer_position"][slot] = interferer.position
        if "interferer_activity" in example:
            mark_activity(example["interferer_activity"][slot], scene, interferer, frame_rate=frame_rate)
    for slot, source in enumerate(scene.sources):
        offsets = source.patch.offsets_deg
        example["class_id"][slot] = source.class_id
        example["source_id"][slot] = source.source_id
        example["clip"][slot] = source.excerpt.clip
        example["points"][slot, : len(offsets)] = offsets
        example["point_count"][slot] = len(offsets)
        _fill_poses(example, slot, scene, source, frame_rate)
        mark_activity(example["activity"][slot], scene, source, frame_rate=frame_rate)
    if isinstance(scene.room, MeasuredRoom) and "measured_room" in example:
        example["measured_room"][...] = scene.room.site.index
        if "distance" in example and not scene.room.site.has_distances:
            example["distance"][...] = 0
