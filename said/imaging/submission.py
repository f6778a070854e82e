"""Write detections in the challenge's JSON format, within its file size limit and without dropping a detection.

The evaluator samples a map only on a lattice with a spacing of 3.6 pixels, so one point per lattice node is nearly
lossless. If the file would be too large, the least confident detections get coarser levels of detail first.
"""

import tempfile
from array import array
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial import ConvexHull, QhullError

from said.imaging.masks import COLUMNS, PIXELS_PER_NODE, ROWS
from scenegen.dcase.stairs.annotations import format_points, format_prediction, iter_json_chunks
from scenegen.support.filesystem import replace_file

MIN_PEAK_FRACTION = 0.1  # Points below this fraction of a map's peak are omitted.
DEFAULT_LIMIT_BYTES = 20_000_000  # The evaluator accepts 20 MiB. This satisfies both meanings of "20 MB".
_LEVEL_STRIDES = (1, 2, 4)  # in lattice nodes; the last level of detail, after these, has only the peak
_NODE_COORDINATES_PX = np.indices((ROWS, COLUMNS)) * PIXELS_PER_NODE
_VERTEX_OFFSET_PX = 0.1
_MAX_SMALL_MAP_PIXELS = 32


class Detection(NamedTuple):
    """One predicted source in one 100 ms frame."""

    frame: int
    class_id: int
    score: float
    map: np.ndarray  # [180, 360], with any scale


def _find_hull_vertices(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return a boolean mask of the nodes that are vertices of the convex hull of all nodes."""
    is_vertex = np.zeros(len(rows), bool)
    try:
        is_vertex[ConvexHull(np.stack([rows, columns], axis=1)).vertices] = True
    except QhullError:  # The nodes are collinear. The evaluator does not interpolate such points, so all are needed.
        is_vertex[:] = True
    return is_vertex


def _encode_region_levels(node_values: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> Iterator[str]:
    """Yield the JSON points of one connected region at each stride.

    Every level includes the hull vertices, because the evaluator fills only the convex hull of the points.
    """
    is_vertex, values = _find_hull_vertices(rows, columns), node_values[rows, columns]
    # The vertices move slightly outward. Otherwise the evaluator's rounding would put some nodes outside the hull.
    y, x = (
        (indices * PIXELS_PER_NODE + is_vertex * _VERTEX_OFFSET_PX * np.sign(indices - indices.mean())).clip(0)
        for indices in (rows, columns)
    )
    peak_offsets = np.stack([rows - rows[values.argmax()], columns - columns[values.argmax()]])
    for stride in _LEVEL_STRIDES:
        is_selected = is_vertex | (peak_offsets % stride == 0).all(axis=0)
        yield format_points(x[is_selected], y[is_selected], values[is_selected].round(2))


def _encode_detection_levels(detection: Detection) -> list[bytes]:
    """Return the JSON annotation of `detection` at each level of detail, from the finest to a single point."""
    y, x = np.unravel_index([detection.map.argmax()], detection.map.shape)
    peak_value = detection.map[y[0], x[0]]
    peak_segmentation = [format_points(x, y, np.ones(1))]
    node_values = ndimage.map_coordinates(detection.map, _NODE_COORDINATES_PX, np.float64, order=1) / max(
        peak_value, 1e-30
    )
    region_ids, region_count = ndimage.label(node_values >= MIN_PEAK_FRACTION, np.ones((3, 3)))
    regions = [
        list(_encode_region_levels(node_values, *np.nonzero(region_ids == region_id)))
        for region_id in range(1, region_count + 1)
    ]
    segmentations = [[region[level] for region in regions] or peak_segmentation for level in range(len(_LEVEL_STRIDES))]
    y, x = np.nonzero(detection.map >= MIN_PEAK_FRACTION * peak_value)
    if len(x) <= _MAX_SMALL_MAP_PIXELS:  # The lattice could miss such a small region, and would save no space.
        segmentations[0] = [format_points(x, y, (detection.map[y, x] / peak_value).astype(float).round(2))]
    metadata = {"score": round(detection.score, 5)}
    return [
        format_prediction(detection.frame, detection.class_id, metadata, segmentation)
        for segmentation in [*segmentations, peak_segmentation]
    ]


def _select_levels(sizes: np.ndarray, scores: np.ndarray, budget_bytes: int) -> np.ndarray:
    """Return a level of detail for each detection, for `sizes` [detections, levels] in bytes.

    All detections start at the coarsest level. They are refined by one level per pass, in order of descending score,
    until the total size would exceed `budget_bytes`.
    """
    order, levels = np.argsort(-scores, kind="stable"), np.full(len(scores), len(_LEVEL_STRIDES))
    for level in reversed(range(len(_LEVEL_STRIDES))):
        current_sizes = sizes[np.arange(len(levels)), levels]
        added_bytes = np.cumsum((sizes[:, level] - current_sizes)[order])
        is_within_budget = np.logical_and.accumulate(current_sizes.sum() + added_bytes <= budget_bytes)
        levels[order[is_within_budget]] = level
        if not is_within_budget.all():
            break
    return levels


def write_submission(path: Path, detections: Iterable[Detection], *, limit: int = DEFAULT_LIMIT_BYTES) -> bool:
    """Write all `detections` to `path`. Return False if the file exceeds `limit` bytes even with one point each."""
    scores, lengths = array("d"), array("q")
    with tempfile.TemporaryFile(dir=path.parent) as spool_file:
        for detection in detections:
            annotations = _encode_detection_levels(detection)
            spool_file.writelines(annotations)
            scores.append(detection.score)
            lengths.extend(map(len, annotations))
        sizes = np.array(lengths, np.int64).reshape(-1, len(_LEVEL_STRIDES) + 1)
        offsets = np.cumsum(sizes).reshape(sizes.shape) - sizes
        overhead_bytes = sum(map(len, iter_json_chunks([]))) + 2 * len(sizes)

        def read_selected_annotations() -> Iterator[bytes]:
            for row, level in enumerate(_select_levels(sizes, np.array(scores), limit - overhead_bytes)):
                spool_file.seek(offsets[row, level])
                yield spool_file.read(sizes[row, level])

        replace_file(path, iter_json_chunks(read_selected_annotations()))
    return path.stat().st_size <= limit
