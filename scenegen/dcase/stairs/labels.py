"""A disk cache of a recording's label maps, because their JSON can take many seconds to parse."""

import hashlib
import io
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial, reduce
from itertools import chain
from pathlib import Path

import numpy as np

from scenegen.acoustics.directions import MAP_SHAPE
from scenegen.classes import STARSS_CLASSES, Classes
from scenegen.dcase.stairs.annotations import Annotation, read_annotations
from scenegen.support.checksums import compute_crc32c
from scenegen.support.filesystem import get_cache_directory, lock_file, replace_file

_CACHE_VERSION = 2
# The names are stored in the cache. "turn" is the source's track: its index among those of its class in the frame.
# "first" and "count" are the offset and length of its pixels in the pixel file.
_ROW_DTYPE = [("frame", "<i8"), ("class_id", "<i2"), ("turn", "<i2"), ("first", "<i8"), ("count", "<i4")]
_PIXEL_DTYPE = np.dtype([("flat_index", "<u2"), ("value", "u1")])


@dataclass(frozen=True, eq=False)
class LabelMaps:
    """The sparse maps of one recording. The pixels stay on disk until a map is drawn."""

    rows: np.ndarray  # `_ROW_DTYPE`, one for each source and frame, sorted by frame
    pixels: Path  # a file of `_PIXEL_DTYPE`

    def select_rows(self, start_frame: int, stop_frame: int) -> np.ndarray:
        return self.rows[slice(*np.searchsorted(self.rows["frame"], [start_frame, stop_frame]))]

    def draw_map(self, out: np.ndarray, row: np.void) -> None:
        """Write the nonzero pixels of `row` into the contiguous uint8 map `out` [180, 360]."""
        pixels = np.fromfile(self.pixels, _PIXEL_DTYPE, row["count"], offset=row["first"] * _PIXEL_DTYPE.itemsize)
        out.reshape(-1)[pixels["flat_index"]] = pixels["value"]


def _annotation_to_pixels(annotation: Annotation) -> np.ndarray:
    """Return the nonzero pixels, normalized to a peak of 255 because the metrics ignore a map's scale."""
    x, y, values = np.concatenate(annotation.parts).T
    values = np.nan_to_num(values, posinf=0).clip(0)
    pixels = np.empty(len(values), _PIXEL_DTYPE)
    pixels["flat_index"] = y.astype(int).clip(0, MAP_SHAPE[0] - 1) * MAP_SHAPE[1] + x.astype(int) % MAP_SHAPE[1]
    pixels["value"] = np.rint(values * (255 / max(values.max(), 1e-30)))
    return pixels[pixels["value"] > 0]


def _write_cache(label_path: Path, classes: Classes, rows_path: Path, pixels_path: Path) -> None:
    rows, pixel_chunks, pixel_offset = [], [], 0
    seen, track_counts = set(), Counter[tuple[int, int]]()
    for annotation in sorted(read_annotations(label_path, classes), key=lambda annotation: annotation.frame):
        pixels = _annotation_to_pixels(annotation) if annotation.parts else np.empty(0, _PIXEL_DTYPE)
        key = annotation.frame, annotation.class_id
        # Some files repeat an entry for each video frame.
        if len(pixels) and annotation.frame >= 0 and (*key, chunk := pixels.tobytes()) not in seen:
            seen.add((*key, chunk))
            rows.append((*key, track_counts[key], pixel_offset, len(pixels)))
            pixel_chunks.append(chunk)
            track_counts[key] += 1
            pixel_offset += len(pixels)
    np.save(table := io.BytesIO(), np.array(rows, _ROW_DTYPE))
    replace_file(pixels_path, pixel_chunks)
    replace_file(rows_path, [table.getbuffer(), _compute_checksum([table.getvalue(), *pixel_chunks])])


def _compute_checksum(chunks: Iterable[bytes]) -> bytes:
    return reduce(lambda crc, chunk: compute_crc32c(chunk, initial_crc=crc), chunks, 0).to_bytes(4)


def _is_cache_valid(rows_path: Path, pixels_path: Path) -> bool:
    """Return whether both files exist and match the checksum in the last 4 bytes of `rows_path`."""
    if not (rows_path.exists() and pixels_path.exists()):
        return False
    table = rows_path.read_bytes()
    with pixels_path.open("rb") as pixels:
        return table[-4:] == _compute_checksum(chain([table[:-4]], iter(partial(pixels.read, 1 << 22), b"")))


def load_labels(path: Path, classes: Classes = STARSS_CLASSES) -> LabelMaps:
    """Return the maps in the label JSON at `path`, which is parsed only if it has no valid cache entry."""
    status = path.stat()
    key = repr((_CACHE_VERSION, len(classes), path.resolve(), status.st_size, status.st_mtime_ns)).encode()
    rows_path = get_cache_directory("labels") / f"{hashlib.sha256(key).hexdigest()[:32]}.npy"
    pixels_path = rows_path.with_suffix(".pixels")
    with lock_file(rows_path.with_suffix(".lock"), busy_message=None):
        if not _is_cache_valid(rows_path, pixels_path):
            _write_cache(path, classes, rows_path, pixels_path)
    return LabelMaps(np.load(rows_path), pixels_path)
