"""The JSON of STAIRS26 labels and submissions: for each source and frame, lists of [x, y, value] points."""

import json
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from scenegen.classes import STARSS_CLASSES, Classes
from scenegen.dcase import distance_to_centimeters
from scenegen.support.errors import ScenegenError
from scenegen.support.jit import compile_kernel
from scenegen.targets.regions import Region

MAX_SUBMISSION_BYTES = 20 * 1024 * 1024
MAX_LABEL_BYTES = 4_000_000_000


class Annotation(NamedTuple):
    frame: int
    class_id: int
    parts: list[np.ndarray]  # the regions of the map, each [points, 3], in float32 as in the official evaluator
    score: float = 0.0


def _convert_segmentation(entry: dict[str, Any]) -> dict[str, Any]:
    """Convert an entry's points to arrays during parsing, because Python lists would take 15 times the memory."""
    if "segmentation" in entry:
        entry["segmentation"] = [np.array(part, np.float32) for part in entry["segmentation"] or [] if len(part)]
    return entry


def _parse_annotation(entry: dict[str, Any]) -> Annotation:
    parts = entry.get("segmentation", [])
    for part in parts:
        if part.ndim != 2 or part.shape[1] != 3:
            raise ValueError("segmentation is not a list of lists of [x, y, value]")
        if not ((part[:, :2] >= 0) & (part[:, :2] <= (360, 180))).all():
            raise ValueError("segmentation has a point outside the map; expected x from 0 to 360 and y from 0 to 180")
    return Annotation(
        int(entry["metadata_frame_index"]), int(entry["category_id"]), parts, float(entry.get("score", 0))
    )


def read_annotations(path: Path, classes: Classes = STARSS_CLASSES) -> list[Annotation]:
    """Return the annotations of `classes` in a JSON file, in file order.

    The file is an object with the key "annotations", or only that list, as AudibleLight writes it.
    """
    if path.stat().st_size > MAX_LABEL_BYTES:
        raise ScenegenError(f"{path} is larger than the limit of {MAX_LABEL_BYTES:,} bytes for a label file")
    try:
        content = json.loads(path.read_bytes(), object_hook=_convert_segmentation)
        entries = list(content.get("annotations", []) if isinstance(content, dict) else content)
    except (ValueError, TypeError, RecursionError) as error:
        raise ScenegenError(
            f"{path} is not JSON with a list of annotations and their [x, y, value] points: {error}"
        ) from None
    annotations = []
    for index, entry in enumerate(entries):
        try:
            annotations.append(_parse_annotation(entry))
        except KeyError as error:
            raise ScenegenError(f"{path}, annotation {index}: missing key {error}") from None
        except (ValueError, TypeError, AttributeError, OverflowError) as error:
            raise ScenegenError(f"{path}, annotation {index}: {error}") from None
    if unknown_ids := sorted({item.class_id for item in annotations} - set(range(len(classes)))):
        # The official evaluator ignores these classes too.
        warnings.warn(
            f"{path}: class {unknown_ids[0]} is outside the range 0 to {len(classes) - 1}; its annotations are ignored",
            stacklevel=2,
        )
    return [item for item in annotations if 0 <= item.class_id < len(classes)]


def format_points(x: np.ndarray, y: np.ndarray, values: np.ndarray) -> str:
    """Return one region as a JSON list of [x, y, value]."""
    return "[" + ",".join(map("[{:g},{:g},{:g}]".format, x.tolist(), y.tolist(), values.tolist(), strict=True)) + "]"


def format_prediction(frame: int, class_id: int, metadata: Mapping[str, float], parts: Iterable[str]) -> bytes:
    """Return a submission entry. `metadata` has further keys such as the score, and `parts` the formatted regions."""
    fields = json.dumps({"metadata_frame_index": frame, "category_id": class_id, **metadata}, separators=(",", ":"))
    return f'{fields[:-1]},"segmentation":[{",".join(parts)}]}}'.encode()


@compile_kernel
def _encode_pixels(x: np.ndarray, y: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the ASCII codes of [x.0,y.0,0.dddddd] for each pixel. Python's formatting is slower than the imaging."""
    text, offset = np.empty(23 * len(x), np.uint8), 0
    for pixel in range(len(x)):
        text[offset], offset = ord("["), offset + 1
        for coordinate in (x[pixel], y[pixel]):
            for power in (100, 10, 1):
                if coordinate >= power or power == 1:
                    text[offset], offset = ord("0") + coordinate // power % 10, offset + 1
            text[offset], text[offset + 1], text[offset + 2], offset = ord("."), ord("0"), ord(","), offset + 3
        text[offset], text[offset + 1], millionths = ord("0"), ord("."), min(999_999, int(values[pixel] * 1e6 + 0.5))
        for digit_index in range(7, 1, -1):
            text[offset + digit_index], millionths = ord("0") + millionths % 10, millionths // 10
        text[offset + 8], text[offset + 9], offset = ord("]"), ord(","), offset + 10
    return text[: offset - 1]


def format_label(frame: int, class_id: int, source_id: int, distance_m: float, parts: Iterable[str]) -> bytes:
    """Return a label entry with the key order and spacing of the released files. An unknown distance is 0.

    The loader of the SAID release finds an entry's class by a byte search for the first three keys.
    """
    return (
        f'{{"metadata_frame_index": {frame}, "instance_id": {source_id}, "category_id": {class_id}, '
        f'"segmentation": [{",".join(parts)}], "distance": {distance_to_centimeters(distance_m):.1f}}}'
    ).encode()


def format_imaged_label(
    frame: int, class_id: int, source_id: int, distance_m: float, regions: Iterable[Region]
) -> bytes:
    """Return a label entry for the `regions` of an acoustic image."""
    texts = (f"[{_encode_pixels(region.x, region.y, region.values).tobytes().decode()}]" for region in regions)
    return format_label(frame, class_id, source_id, distance_m, texts)


def iter_json_chunks(annotations: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the chunks of a JSON file that contains the formatted `annotations`."""
    yield b'{"annotations":['
    for index, text in enumerate(annotations):
        yield (b",\n" if index else b"\n") + text
    yield b"\n]}\n"
