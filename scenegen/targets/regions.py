"""Segmentation of a source's label from the acoustic image, by the method of the STAIRS26 organizers."""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from scenegen.acoustics.directions import MAP_SHAPE, vectors_to_directions
from scenegen.fields import Example
from scenegen.support.jit import compile_kernel
from scenegen.targets.imaging import compute_beam_vectors

# The mean and standard deviation of the regions' peak intensities, by which the released labels are standardized.
REAL_PEAK_MEAN, REAL_PEAK_STD = 6.131814582534336e-4, 4.8684798377322537e-4
_MIN_INTENSITY = 4e-5
_WINDOW_SCALE = 2 * 10.0**2  # twice the variance of the Gaussian window, in square degrees
_HEIGHT, _WIDTH = MAP_SHAPE
_BACKGROUND, _UNVISITED = -1, 0


class Region(NamedTuple):
    """The pixels of a connected region, in row-major order."""

    x: np.ndarray
    y: np.ndarray
    intensities: np.ndarray

    @property
    def values(self) -> np.ndarray:
        """The label values from 0 to 1: the sigmoid of the standardized intensities."""
        return 1 / (1 + np.exp((REAL_PEAK_MEAN - self.intensities) / REAL_PEAK_STD))


@cache
def _compute_interpolation_weights() -> tuple[np.ndarray, np.ndarray]:
    """Return the three beams [180, 360, 3] around each pixel, and their barycentric weights.

    The beams are triangulated in the azimuth-elevation plane, not on the sphere.
    """
    from scipy.spatial import Delaunay

    mesh = Delaunay(vectors_to_directions(compute_beam_vectors()))
    pixels = np.stack(np.meshgrid(np.linspace(180, -180, _WIDTH), np.linspace(90, -90, _HEIGHT)), axis=-1)
    triangles = mesh.find_simplex(pixels)
    weights = np.einsum("yxij,yxj->yxi", mesh.transform[triangles, :2], pixels - mesh.transform[triangles, 2])
    weights = np.concatenate([weights, 1 - weights.sum(axis=-1, keepdims=True)], axis=-1) * (triangles >= 0)[..., None]
    return mesh.simplices[triangles].astype(np.uint16), weights.astype(np.float32)


@compile_kernel
def _fill_component(
    labels: np.ndarray, mask: np.ndarray, start: int, label: int, offsets: np.ndarray, stack: np.ndarray
) -> int:
    """Flood-fill `label` from `start` within `mask`, with neighbors at `offsets`. Return the pixel count."""
    labels[start], stack[0], stack_size, pixel_count = label, start, 1, 1
    while stack_size:
        stack_size -= 1
        pixel = stack[stack_size]
        for offset in offsets:
            neighbor = pixel + offset
            if 0 <= neighbor < len(labels) and labels[neighbor] == _UNVISITED and mask[neighbor]:
                labels[neighbor], stack[stack_size] = label, neighbor
                stack_size, pixel_count = stack_size + 1, pixel_count + 1
    return pixel_count


@compile_kernel
def _apply_window(
    image: np.ndarray, beams: np.ndarray, weights: np.ndarray, center_x: int, center_y: int
) -> tuple[np.ndarray, int, int]:
    """Interpolate `image` to pixels, apply the Gaussian window, and zero the values below `_MIN_INTENSITY`.

    Return the bounding box of the result with a border of one zero pixel, and that box's left column and top row.
    """
    cos_elevation, peak = math.cos(math.radians(90 - center_y)), image.max()
    column_gains = np.array(
        [math.exp(-((((x - center_x + 180) % 360 - 180) * cos_elevation) ** 2) / _WINDOW_SCALE) for x in range(_WIDTH)]
    )
    columns = np.flatnonzero(column_gains * peak >= _MIN_INTENSITY)
    radius = int(math.sqrt(_WINDOW_SCALE * math.log(max(peak / _MIN_INTENSITY, 1.0))))
    start_row, stop_row = max(0, center_y - radius), min(_HEIGHT, center_y + radius + 1)
    values = np.zeros((max(0, stop_row - start_row) + 2, _WIDTH + 2), np.float32)
    left, right, top, bottom = _WIDTH, -1, _HEIGHT, -1
    for y in range(start_row, stop_row):
        row_gain = math.exp(-((y - center_y) ** 2) / _WINDOW_SCALE)
        for x in columns:
            value = np.float32(0)
            for k in range(3):
                value += image[beams[y, x, k]] * weights[y, x, k]
            if value * row_gain * column_gains[x] >= _MIN_INTENSITY:
                values[y - start_row + 1, x + 1] = value * row_gain * column_gains[x]
                left, right, top, bottom = min(left, int(x)), max(right, int(x)), min(top, y), y
    if right < 0:
        return np.zeros((1, 1), np.float32), 0, 0
    return values[top - start_row : bottom - start_row + 3, left : right + 3].copy(), left - 1, top - 1


@compile_kernel
def _label_regions(values: np.ndarray) -> tuple[np.ndarray, int]:
    """Return each pixel's region label, counted from 1, and the region count.

    A region is 8-connected, includes its holes, and has at least two pixels.
    """
    width, flat_values = values.shape[1], values.ravel()
    labels, stack = np.zeros(len(flat_values), np.int32), np.empty(len(flat_values), np.int64)
    _fill_component(labels, flat_values == 0, 0, _BACKGROUND, np.array([-1, 1, -width, width]), stack)
    is_foreground, region_count = labels == _UNVISITED, 0
    offsets = np.array([-1, 1, -width - 1, -width, -width + 1, width - 1, width, width + 1])
    for pixel in range(len(flat_values)):
        if labels[pixel] == _UNVISITED:
            if _fill_component(labels, is_foreground, pixel, region_count + 1, offsets, stack) > 1:
                region_count += 1
            else:
                labels[pixel] = _BACKGROUND
    return labels.reshape(values.shape), region_count


def extract_regions(image: np.ndarray, direction_deg: Sequence[float]) -> list[Region]:
    """Return the regions of the source at `direction_deg` in one frame's `image` [484]; none if it is too weak."""
    azimuth, elevation = (round(float(angle)) for angle in direction_deg)
    # Rounding errors in these expressions shift some integer angles by one pixel, as in the released labels.
    center_x, center_y = int((180 - azimuth) % 360 / 360 * 360), int((90 - elevation) / 180 * 180)
    values, left, top = _apply_window(image, *_compute_interpolation_weights(), center_x, center_y)
    labels, region_count = _label_regions(values)
    pixel_indices = (np.nonzero(labels == label) for label in range(1, region_count + 1))
    return [Region(x + left, y + top, values[y, x]) for y, x in pixel_indices]


def iterate_imaged_labels(example: Example) -> Iterator[tuple[int, int, list[Region]]]:
    """Yield (frame, slot, regions) for each frame in which a source is active and has at least one region."""
    for frame, slot in np.argwhere(example["activity"].T).tolist():
        if regions := extract_regions(example["image"][frame], example["direction"][slot, frame].tolist()):
            yield frame, slot, regions


def draw_regions(out: np.ndarray, regions: Sequence[Region]) -> None:
    """Draw `regions` into the uint8 `out` [180, 360], keeping the maximum in each pixel."""
    for region in regions:
        out[region.y, region.x] = np.maximum(out[region.y, region.x], np.rint(255 * region.values))


def compute_region_peaks(example: Example) -> list[float]:
    """Return each region's peak intensity, for comparison with `REAL_PEAK_MEAN` and `REAL_PEAK_STD`."""
    return [float(region.intensities.max()) for _, _, regions in iterate_imaged_labels(example) for region in regions]
