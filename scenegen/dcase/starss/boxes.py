"""The CSV of person boxes: a header, then a row for each person in each 100 ms frame, in fractions of the image."""

from pathlib import Path

import numpy as np

from scenegen.dcase.starss.events import MAX_FRAME
from scenegen.support.csv_io import format_table, parse_float, read_user_table
from scenegen.support.errors import ScenegenError
from scenegen.targets.person_boxes import MAX_BOXES

_HEADINGS = {
    "frame": ["frame"],
    "left": ["left", "x0", "xmin"],
    "top": ["top", "y0", "ymin"],
    "right": ["right", "xmax"],
    "bottom": ["bottom", "ymax"],
}


def edges_to_boxes(edges: np.ndarray) -> np.ndarray:
    """Convert left, top, right and bottom [..., 4] to center x, center y, width and height."""
    boxes = np.concatenate([(edges[..., :2] + edges[..., 2:]) / 2, edges[..., 2:] - edges[..., :2]], axis=-1)
    boxes[..., 0] %= 1
    return boxes


def read_boxes(path: Path, frame_count: int) -> np.ndarray:
    """Return the first `MAX_BOXES` boxes of each frame as float32 [frame_count, MAX_BOXES, 4], padded with zeros."""
    boxes, counts = np.zeros((frame_count, MAX_BOXES, 4), np.float32), np.zeros(frame_count, int)
    for line, row in read_user_table(path, _HEADINGS).rows.items():
        frame, left, top, right, bottom = (parse_float(cell, path, line) for cell in row.values())
        if not (frame.is_integer() and 0 <= frame <= MAX_FRAME):
            raise ScenegenError(f"{path}, line {line}: frame must be an integer from 0 to {MAX_FRAME:,}, got {frame:g}")
        # A box may extend beyond the edge at which the 360° image wraps around.
        if not (-0.5 <= left < right <= 1.5 and -0.5 <= top < bottom <= 1.5):
            raise ScenegenError(
                f"{path}, line {line}: expected left < right and top < bottom, as fractions of the image from 0 to 1; "
                f"got {left=:g}, {top=:g}, {right=:g}, {bottom=:g}"
            )
        if frame < frame_count and counts[index := int(frame)] < MAX_BOXES:
            boxes[index, counts[index]] = edges_to_boxes(np.array([left, top, right, bottom]))
            counts[index] += 1
    return boxes


def format_boxes(boxes: np.ndarray) -> bytes:
    """Return the CSV for `boxes` [frames, boxes, 4], omitting empty boxes."""
    frames, _ = nonempty = np.nonzero(boxes[..., 2:].min(axis=-1) > 1e-3)
    centers, sizes = boxes[nonempty][:, :2].astype(float), boxes[nonempty][:, 2:]
    edges = np.hstack([centers - sizes / 2, centers + sizes / 2]).round(4)
    return format_table(
        list(_HEADINGS), ([frame, *row] for frame, row in zip(frames, edges.tolist(), strict=True))
    ).encode()
