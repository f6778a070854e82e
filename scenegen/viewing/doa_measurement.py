"""DOA measurements for the label check, in the frames in which exactly one source is active."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from scenegen.acoustics.arrays import MicrophoneArray
from scenegen.acoustics.directions import directions_to_vectors
from scenegen.acoustics.doa import CONTEXT_S, DoaEstimate, estimate_doa
from scenegen.fields import Example

SELECTION_FIELDS = ("activity", "interferer_activity", "interferer_clip")
MEASUREMENT_FIELDS = (*SELECTION_FIELDS, "audio", "direction", "distance", "source_id")

_MIN_DURATION_S, _MAX_SPAN_S = 0.15, 2.0  # of the frames of one measurement
_MAX_MOVEMENT_DEG = 15


class Measurement(NamedTuple):
    """A DOA that was estimated from the audio of one source, with the label of that source."""

    scene_index: int
    estimate: DoaEstimate
    label: np.ndarray  # a unit vector [3]


def find_isolated_frames(example: Example, frame_rate: float) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each slot with the frames in which it is the only active one, in descending order of their count.

    Slots that are isolated for less than `_MIN_DURATION_S` are skipped.
    """
    activity = example["activity"]
    is_isolated = activity.sum(axis=0) == 1
    if "interferer_activity" in example:
        is_isolated &= ~example["interferer_activity"].any(axis=0)
    elif "interferer_clip" in example and (example["interferer_clip"] >= 0).any():
        return  # stores before format 3 do not hold the interferers' activity
    isolated = activity & is_isolated
    frame_counts = isolated.sum(axis=1)
    for slot in np.argsort(-frame_counts, kind="stable").tolist():
        if frame_counts[slot] >= min(_MIN_DURATION_S * frame_rate, activity.shape[1]):
            yield slot, np.flatnonzero(isolated[slot])


def measure_scene(
    example: Example, scene_index: int, array: MicrophoneArray, sample_rate: int, frame_rate: float
) -> Iterator[Measurement]:
    """Yield at most one measurement for each source, since those of one source would not be independent."""
    measured_sources = set()
    for slot, frames in find_isolated_frames(example, frame_rate):
        if (source_id := int(example["source_id"][slot])) in measured_sources:
            continue
        stops = np.searchsorted(frames, frames + _MAX_SPAN_S * frame_rate)
        densest_start = int(np.argmax(stops - np.arange(len(frames))))
        frames = frames[densest_start : stops[densest_start]]
        pose_indices = frames.clip(max=example["direction"].shape[1] - 1)
        labels = directions_to_vectors(example["direction"][slot, pose_indices])
        is_near_start = labels @ labels[0] >= math.cos(math.radians(_MAX_MOVEMENT_DEG))
        frames, labels = frames[is_near_start], labels[is_near_start]
        start = max(0, round((frames[0] / frame_rate - CONTEXT_S) * sample_rate))
        audio = example["audio"][:, start : round((frames[-1] + 1) / frame_rate * sample_rate)]
        sample_frames = (np.arange(start, start + audio.shape[1]) * (frame_rate / sample_rate)).astype(int)
        distance_m = float(example["distance"][slot, pose_indices[0]]) or math.inf  # 0 is an unknown distance
        mask = np.isin(sample_frames, frames, kind="table")
        if estimate := estimate_doa(audio, mask, array, sample_rate, distance_m=distance_m):
            measured_sources.add(source_id)
            yield Measurement(scene_index, estimate, labels[len(labels) // 2])
