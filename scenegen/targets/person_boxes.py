"""Simulated output of a person detector on a 360° video of a scene.

A bounding box is (center x, center y, width, height), as fractions of an equirectangular image in the map layout.
Unused boxes are all zeros.
"""

import zlib

import numpy as np

from scenegen.acoustics.directions import directions_to_image_coordinates, vectors_to_directions
from scenegen.classes import Classes
from scenegen.fields import FIXED_SIZES, Example

MAX_BOXES = FIXED_SIZES["box"]
PERSON_BOX_FIELDS = (
    "activity",
    "class_id",
    "source_id",
    "source_position",
    "array_position",
    "array_rotation",
    "room_size",
)

_MISS_PROBABILITY = 0.1
_JITTER = 0.08  # the standard deviation, as a fraction of the box size
_MAX_BYSTANDERS = 2
_BODY_WIDTH_M, _MOUTH_TO_HEAD_TOP_M, _STANDING_HEIGHT_M = 0.5, 0.15, 1.7
_MIN_MOUTH_HEIGHT_M = 0.5


def _sample_head_positions(example: Example, classes: Classes, rng: np.random.Generator) -> np.ndarray:
    """Return the top of each person's head [people, T, 3]. People are visible while silent, as are bystanders."""
    frames, heads = np.arange(example["activity"].shape[1]), []
    is_human = np.isin(example["class_id"], classes.human_ids)
    for source_id in np.unique(example["source_id"][is_human]):
        slots = np.flatnonzero(is_human & (example["source_id"] == source_id))
        latest_events = np.searchsorted(example["activity"][slots].argmax(axis=1), frames, side="right") - 1
        poses = frames.clip(max=example["source_position"].shape[1] - 1)
        head = example["source_position"][slots[latest_events.clip(0)], poses]
        max_height_m = head[:, 2].max()
        head[:, 2] = max_height_m + _MOUTH_TO_HEAD_TOP_M if max_height_m > _MIN_MOUTH_HEIGHT_M else _STANDING_HEIGHT_M
        heads.append(head)
    for _ in range(int(rng.random() * (_MAX_BYSTANDERS + 1))):
        position = [*(example["room_size"][:2] * rng.random(2)), 1.2 + 0.7 * rng.random()]
        heads.append(np.tile(position, (len(frames), 1)))
    return np.reshape(heads, (len(heads), len(frames), 3))


def simulate_person_boxes(example: Example, classes: Classes) -> np.ndarray:
    """Return float32 boxes [T, 6, 4] for a complete scene, with missed detections and jitter, in random order."""
    rng = np.random.default_rng(zlib.crc32(example["array_position"].tobytes()))
    heads = _sample_head_positions(example, classes, rng)
    top, torso, bottom = (
        directions_to_image_coordinates(
            vectors_to_directions((heads * [1, 1, fraction] - example["array_position"]) @ example["array_rotation"])
        )
        for fraction in (1, 0.75, 0)
    )
    distances_m = np.linalg.norm((heads - example["array_position"])[..., :2], axis=-1)
    sizes = np.stack([np.arctan2(_BODY_WIDTH_M / 2, distances_m) / np.pi, np.abs(bottom - top)[..., 1]], axis=-1)
    centers = np.stack([torso[..., 0], (top + bottom)[..., 1] / 2], axis=-1)
    detections = np.concatenate([centers, sizes], axis=-1)
    detections += np.tile(sizes, 2) * _JITTER * np.sqrt(3) * (2 * rng.random(detections.shape) - 1)
    detections[..., 0] %= 1
    confidences = rng.random(distances_m.shape)
    detections[confidences < _MISS_PROBABILITY] = 0
    detections = np.take_along_axis(detections, np.argsort(-confidences, axis=0)[..., None], axis=0)[:MAX_BOXES]
    boxes = np.zeros((heads.shape[1], MAX_BOXES, 4), np.float32)
    boxes[:, : len(detections)] = detections.swapaxes(0, 1)
    return boxes
