"""Converting a simulated scene to the label JSON of STAIRS26."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from scenegen.acoustics.directions import MAP_SHAPE
from scenegen.dcase import FRAME_RATE
from scenegen.dcase.stairs.annotations import format_imaged_label, format_label, format_points, iter_json_chunks
from scenegen.fields import Example
from scenegen.recipe.models import Targets
from scenegen.targets.frames import resample_label_frames
from scenegen.targets.maps import draw_map
from scenegen.targets.regions import iterate_imaged_labels

FIELDS = ("audio", "activity", "class_id", "source_id", "direction", "distance", "points", "point_count")


def _format_map(image: np.ndarray) -> list[str]:
    """Return the nonzero pixels of `image` as one formatted region, or as two if it wraps around at ±180°."""
    y, x = np.nonzero(image)
    values, empty_columns = (image[y, x] / 255).round(3), np.flatnonzero(~image.any(axis=0))
    is_wrapped = x.min() == 0 and x.max() == MAP_SHAPE[1] - 1 and len(empty_columns)
    masks = [x < empty_columns[0], x > empty_columns[0]] if is_wrapped else [slice(None)]
    return [format_points(x[mask], y[mask], values[mask]) for mask in masks]


def _format_labels(example: Example, targets: Targets) -> Iterator[bytes]:
    @lru_cache(maxsize=64)
    def format_regions(slot: int, direction: tuple[float, ...]) -> list[str]:
        points = example["points"][slot, : example["point_count"][slot]]
        draw_map(image := np.zeros(MAP_SHAPE, np.uint8), direction, points, targets)
        return _format_map(image)

    for frame, slots, pose in resample_label_frames(example, targets.frame_rate, FRAME_RATE):
        for slot in slots:
            class_id, source_id = int(example["class_id"][slot]), int(example["source_id"][slot])
            direction = tuple(example["direction"][slot, pose].tolist())
            yield format_label(
                frame, class_id, source_id, example["distance"][slot, pose], format_regions(slot, direction)
            )


def _format_imaged_labels(example: Example) -> Iterator[bytes]:
    for frame, slot, regions in iterate_imaged_labels(example):
        class_id, source_id = int(example["class_id"][slot]), int(example["source_id"][slot])
        yield format_imaged_label(frame, class_id, source_id, float(example["distance"][slot, frame]), regions)


def format_label_file(example: Example, targets: Targets) -> bytes:
    """Return the label JSON of `example`, with imaged or Gaussian maps as `targets` specifies."""
    return b"".join(
        iter_json_chunks(_format_imaged_labels(example) if targets.is_imaged else _format_labels(example, targets))
    )
