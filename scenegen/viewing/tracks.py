"""Grouping of an example's sound events into tracks, by which the figures and tables name them."""

from string import ascii_uppercase
from typing import NamedTuple

import numpy as np

from scenegen.acoustics.directions import vectors_to_directions
from scenegen.classes import INTERFERER, Classes
from scenegen.fields import Example
from scenegen.viewing.drawing import get_class_color

_INTERFERER_COLOR = np.full(3, 0.4)


class Track(NamedTuple):
    """All events of one source and one class, or all events of one interferer."""

    badge_text: str  # a number, or a letter for an interferer
    class_id: int
    slots: np.ndarray
    activity: np.ndarray  # [slots, frames]
    directions: list[np.ndarray]  # for each slot, the DOAs [n, 2] in its active frames
    positions: list[np.ndarray]  # for each slot, the positions [n, 3] in those frames; empty for a real recording

    @property
    def is_labeled(self) -> bool:
        return self.class_id != INTERFERER

    @property
    def color(self) -> np.ndarray:
        return get_class_color(self.class_id) if self.is_labeled else _INTERFERER_COLOR

    def format_name(self, classes: Classes) -> str:
        return f"{self.badge_text} {classes.names[self.class_id] if self.is_labeled else 'interferer (unlabeled)'}"


def _select_active_values(example: Example, name: str, slots: np.ndarray) -> list[np.ndarray]:
    """Return the field `name` of each of `slots` in its active frames, or [] if `example` lacks that field."""
    if name not in example:
        return []
    max_pose_index = example[name].shape[1] - 1
    return [example[name][slot, np.flatnonzero(example["activity"][slot]).clip(max=max_pose_index)] for slot in slots]


def extract_tracks(example: Example) -> list[Track]:
    """Return the labeled tracks, numbered from 1, followed by the interferers, lettered from A."""
    tracks = []
    pairs, is_active = np.stack([example["source_id"], example["class_id"]], axis=1), example["activity"].any(axis=1)
    for track_index, pair in enumerate(np.unique(pairs[is_active], axis=0), 1):
        slots = np.flatnonzero((pairs == pair).all(axis=1) & is_active)
        trajectories = (_select_active_values(example, name, slots) for name in ("direction", "source_position"))
        tracks.append(Track(str(track_index), int(pair[1]), slots, example["activity"][slots], *trajectories))
    if "interferer_activity" not in example:
        return tracks
    activity, positions = example["interferer_activity"], example["interferer_position"]
    is_active = activity.any(axis=1)
    for track_index, position in enumerate(dict.fromkeys(map(tuple, positions[is_active]))):
        slots = np.flatnonzero((positions == position).all(axis=1) & is_active)
        track_position = positions[slots[:1]]
        direction = vectors_to_directions((track_position - example["array_position"]) @ example["array_rotation"])
        tracks.append(
            Track(ascii_uppercase[track_index % 26], INTERFERER, slots, activity[slots], [direction], [track_position])
        )
    return tracks


def find_active_spans_s(activity: np.ndarray, frame_rate: float) -> np.ndarray:
    """Return the start and stop [n, 2] of each run of frames in which any of `activity` [slots, frames] is set."""
    return np.flatnonzero(np.diff(activity.any(axis=0), prepend=False, append=False)).reshape(-1, 2) / frame_rate
