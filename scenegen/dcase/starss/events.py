"""The CSV of STARSS labels and of predictions: a row for each source in each 100 ms frame."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from scenegen.acoustics.directions import vectors_to_directions
from scenegen.classes import STARSS_CLASSES, Classes
from scenegen.dcase import distance_to_centimeters
from scenegen.support.csv_io import find_header, normalize_name, parse_float, read_text, read_user_table
from scenegen.support.errors import ScenegenError

# Direction is azimuth and elevation in degrees. Distance is in meters, or NaN if unknown. Only stereo sets onscreen.
EVENT_DTYPE = np.dtype(
    [
        ("frame", "i8"),
        ("class_id", "i8"),
        ("source", "i8"),
        ("direction", "f8", 2),
        ("distance", "f8"),
        ("onscreen", "?"),
    ]
)
MAX_FRAME = 864_000  # 24 hours

_ANGLE_UNITS = {"": 1.0, "deg": 1.0, "degrees": 1.0, "rad": 180 / math.pi, "radians": 180 / math.pi}
# Meters per unit. 0 means that the unit is inferred from the values.
_DISTANCE_UNITS = {"": 0.0, "m": 1.0, "meters": 1.0, "metres": 1.0, "cm": 0.01, "mm": 0.001}
_QUANTITIES = {
    "azimuth": (["azimuth", "azi", "az"], _ANGLE_UNITS),
    "elevation": (["elevation", "elev", "ele", "el"], _ANGLE_UNITS),
    "distance": (["distance", "dist", "range", "radius", "depth", "r", "sourcedistance"], _DISTANCE_UNITS),
}
_UNIT_FACTORS = {
    column: {word + unit: factor for word in words for unit, factor in units.items()}
    for column, (words, units) in _QUANTITIES.items()
}
_HEADINGS = {
    "frame": ["frame", "framenumber", "frameindex", "frameidx", "frameid"],
    "class": ["class", "classid", "classindex", "classidx", "activeclassindex"],
    "source": ["source", "sourceid", "sourceindex", "sourcenumberindex", "track", "trackid"],
    **{axis: [axis] for axis in "xyz"},
    **{column: list(factors) for column, factors in _UNIT_FACTORS.items()},
}
_ID_COLUMNS, _ANGLE_COLUMNS, _VECTOR_COLUMNS = ("frame", "class", "source"), ("azimuth", "elevation"), ("x", "y", "z")
_MAX_VECTOR_COMPONENT = 3  # a network's (x, y, z) output has a norm of about 1
_MIN_CENTIMETERS = 20  # a file whose distances are all smaller is in meters
_PADDED_CENTIMETERS = re.compile(r"0[01]\d")  # such as 015: how `format_events` writes distances below that limit
_MAX_TYPICAL_SOURCE_ID, _MAX_PLAUSIBLE_SOURCE_ID = 5, 20
_STEREO_HINT = "It may be a stereo file of DCASE 2025; open it with format='stereo', or score it with --year 2025"


class _Table(NamedTuple):
    lines: list[int]  # the line number of each row
    columns: dict[str, np.ndarray]  # with angles in degrees
    meters_per_unit: float = 0.0  # of the distances; 0 unless a header or zero padding identifies the unit


def _read_table_with_header(path: Path) -> _Table:
    table = read_user_table(path, _HEADINGS, required_columns=_ID_COLUMNS[:2])
    direction = next(
        (names for names in (_ANGLE_COLUMNS, _VECTOR_COLUMNS) if table.headings.keys() >= set(names)), None
    )
    if direction is None:
        hint = f". {_STEREO_HINT}" if "azimuth" in table.headings else ""
        missing = "elevation" if hint else "azimuth"
        raise ScenegenError(
            f"{path}: the header has no {missing} column; expected azimuth and elevation, or x, y and z{hint}"
        )
    for heading in table.unused_columns:
        if normalize_name(heading).startswith("dist") and "distance" not in table.headings:
            raise ScenegenError(f"{path}: unknown unit in the column '{heading}'; use distance_m or distance_cm")
    optional_columns = [name for name in ("source", "distance") if any(row[name] for row in table.rows.values())]
    columns = {
        name: np.array([parse_float(row[name], path, line) for line, row in table.rows.items()])
        for name in (*_ID_COLUMNS[:2], *direction, *optional_columns)
    }
    factors = {
        name: _UNIT_FACTORS[name][normalize_name(table.headings[name])] for name in columns.keys() & _UNIT_FACTORS
    }
    columns |= {name: columns[name] * factors[name] for name in _ANGLE_COLUMNS if name in columns}
    return _Table(list(table.rows), columns, factors.get("distance", 0.0))


def split_headerless_rows(path: Path, text: str) -> Iterator[tuple[int, list[str]]]:
    """Yield (line number, cells) for each data row of a CSV without a header, skipping any title above it."""
    has_data_started = False
    for line, content in enumerate(text.replace('"', "").splitlines(), 1):
        separator = next((character for character in ";\t|," if character in content), None)
        cells = content.strip(f" {separator or ''}").split(separator)
        numeric_count = sum(bool(re.fullmatch(r"[-−+\d.,eE ]+", cell)) for cell in cells)
        has_data_started = has_data_started or numeric_count > max(2, len(cells) / 2)
        if has_data_started and any(cells):
            yield line, cells
        elif len(cells) > 3 and separator and all(len(cell.split()) == 1 for cell in cells):
            raise ScenegenError(
                f"{path}, line {line}: unrecognized header; expected the columns frame, class, azimuth and elevation"
            )
    if text.strip(" \n,;\t") and not has_data_started:
        raise ScenegenError(
            f"{path} has no numeric rows; expected the columns frame, class, source, azimuth and elevation"
        )


def _infer_five_column_names(path: Path, table: np.ndarray) -> tuple[str, ...]:
    """Distinguish STARSS22 labels, which have a source column, from DCASE 2024 submissions, which have a distance."""
    third, fourth, fifth = table[:, 2:].T
    if not len(table) or np.abs(fourth).max() > 90 or fifth.min() <= 0:
        return *_ID_COLUMNS, *_ANGLE_COLUMNS
    if third.min() < 0 or (third % 1).any() or (fifth.max() > 90 and third.max() > _MAX_TYPICAL_SOURCE_ID):
        return *_ID_COLUMNS[:2], *_ANGLE_COLUMNS, "distance"
    looks_like_meters = (fifth % 1).any() and not (fourth % 1).any() and fifth.max() < _MIN_CENTIMETERS
    if third.max() > _MAX_PLAUSIBLE_SOURCE_ID or looks_like_meters:
        raise ScenegenError(
            f"{path}: the last three columns are ambiguous: they may be source, azimuth and elevation, or azimuth, "
            "elevation and distance; add a header that names all five columns"
        )
    return *_ID_COLUMNS, *_ANGLE_COLUMNS


def _infer_column_names(path: Path, table: np.ndarray) -> tuple[str, ...]:
    """Infer the column names of a file without a header from the column count and the values."""
    match table.shape[1]:
        case 4:
            return *_ID_COLUMNS[:2], *_ANGLE_COLUMNS
        case 5:
            return _infer_five_column_names(path, table)
        case 6 if np.abs(table[:, 3:]).max() <= _MAX_VECTOR_COMPONENT and (table[:, 3:5] % 1).any():
            return *_ID_COLUMNS, *_VECTOR_COLUMNS
        case 6 if np.isin(table[:, 5], (0, 1)).all() and table[:, 4].min() >= _MIN_CENTIMETERS:
            raise ScenegenError(
                f"{path} has no elevation column: its last columns look like distance and onscreen. {_STEREO_HINT}"
            )
        case 6:
            return *_ID_COLUMNS, *_ANGLE_COLUMNS, "distance"
    return *_ID_COLUMNS, *_VECTOR_COLUMNS, "distance"


def _read_headerless_table(path: Path, text: str) -> _Table:
    lines, rows, is_padded = [], [], False
    for line, cells in split_headerless_rows(path, text):
        rows.append([parse_float(cell, path, line) for cell in cells])
        lines.append(line)
        is_padded = is_padded or (len(cells) == 6 and bool(_PADDED_CENTIMETERS.fullmatch(cells[5])))
        if not 4 <= len(cells) <= 7 or len(cells) != len(rows[0]):
            expected = f"line {lines[0]} has {len(rows[0])}" if len(rows) > 1 else "expected 5 or 6"
            raise ScenegenError(f"{path}, line {line}: {len(cells)} columns, but {expected}")
    table = np.array(rows) if rows else np.zeros((0, 5))
    if is_padded and table[:, 5].any():
        return _Table(lines, dict(zip((*_ID_COLUMNS, *_ANGLE_COLUMNS, "distance"), table.T, strict=True)), 0.01)
    if table.shape[1] == 7 and (is_too_large := np.abs(table[:, 3:6]).max(axis=1) > _MAX_VECTOR_COMPONENT).any():
        raise ScenegenError(
            f"{path}, line {lines[is_too_large.argmax()]}: seven columns must be frame, class, source, x, y, z and "
            f"distance, with x, y and z between -{_MAX_VECTOR_COMPONENT} and {_MAX_VECTOR_COMPONENT} "
            "(the components of a unit DOA vector)"
        )
    return _Table(lines, dict(zip(_infer_column_names(path, table), table.T, strict=True)))


def read_events(path: Path, classes: Classes = STARSS_CLASSES, *, predicted: bool = False) -> np.ndarray:
    """Return the rows of a label or prediction CSV as `EVENT_DTYPE`, in file order and including duplicates.

    Besides the five or six columns of STARSS, this accepts the outputs of the baselines, which omit the source or have
    x, y and z instead of the angles. A header may name the columns in any order.
    """
    text = read_text(path)
    lines, columns, meters_per_unit = (
        _read_table_with_header(path)
        if find_header(text, _HEADINGS, _ID_COLUMNS[:2])
        else _read_headerless_table(path, text)
    )
    events = np.zeros(len(lines), EVENT_DTYPE)
    ids = np.stack([columns.get(name, np.zeros(len(lines))) for name in _ID_COLUMNS], axis=1)
    direction = np.stack([columns[name] for name in (_VECTOR_COLUMNS if "x" in columns else _ANGLE_COLUMNS)], axis=1)
    events["direction"] = vectors_to_directions(direction) if "x" in columns else direction
    distances = columns.get("distance", np.full(len(lines), np.nan))
    if not (predicted or distances.any()):  # a column of zeros stands for unknown distances
        distances = np.full(len(lines), np.nan)
    is_centimeters = not meters_per_unit and (distances >= _MIN_CENTIMETERS).any()
    if predicted and is_centimeters:  # a model that predicts meters can produce occasional outliers this large
        is_centimeters = np.median(distances) >= _MIN_CENTIMETERS
    events["distance"] = distances / 100 if is_centimeters else distances * (meters_per_unit or 1)
    last_class = len(classes) - 1
    is_unknown_class = (ids[:, 1] < 0) | (ids[:, 1] > last_class)
    unknown_class = ids[is_unknown_class.argmax(), 1] if is_unknown_class.any() else 0
    row_checks = {
        "frame, class and source must be integers": (ids % 1).any(axis=1),
        f"frame, class and source must not exceed {MAX_FRAME:,}": np.abs(ids).max(axis=1) > MAX_FRAME,
        f"class must be from 0 to {last_class}, got {unknown_class:g}; "
        "for other classes, list their names in a classes.txt": is_unknown_class,
        "elevation must be from −90 to 90; if that column is not the elevation, add a header": (
            np.abs(events["direction"][:, 1]) > 90 + 1e-3
        ),
        "distance is in meters or has a thousands separator, but other rows are in centimeters": (
            is_centimeters & (distances < _MIN_CENTIMETERS) & (distances % 1 > 0)
        ),
    }
    for message, is_invalid in row_checks.items():
        if is_invalid.any():
            raise ScenegenError(f"{path}, line {lines[is_invalid.argmax()]}: {message}")
    events["frame"], events["class_id"], events["source"] = ids.T
    return events


def drop_negative_frames(events: np.ndarray) -> np.ndarray:
    return events[events["frame"] >= 0]


def _format_centimeters(distance_m: float) -> str:
    """Pad a small value with zeros. The baselines parse the same integer, and `read_events` knows its unit."""
    centimeters = distance_to_centimeters(distance_m)
    return f"{centimeters:03}" if centimeters < _MIN_CENTIMETERS else str(centimeters)


def format_events(events: np.ndarray, *, predicted: bool = False) -> bytes:
    """Return the CSV for `events` in integer degrees, with a distance column only if every row has a distance.

    Labels have integer centimeters. Predictions have meters, which is how DCASE 2024 scores them.
    """
    columns = [events["frame"], events["class_id"], events["source"], *np.rint(events["direction"]).T]
    rows = np.array(columns, np.int64).T.tolist()
    if np.isfinite(events["distance"]).all() and (predicted or events["distance"].any()):
        distances = map("{:.2f}".format if predicted else _format_centimeters, events["distance"].tolist())
        rows = [[*row, distance] for row, distance in zip(rows, distances, strict=True)]
    return "".join(",".join(map(str, row)) + "\n" for row in rows).encode()
