"""The stereo clips of DCASE 2025: deriving them from FOA as the organizers did, and reading their labels."""

import contextlib
from pathlib import Path

import numpy as np

from scenegen.dcase import FRAME_RATE, SAMPLE_RATE, distance_to_centimeters
from scenegen.dcase.starss.events import EVENT_DTYPE, MAX_FRAME, split_headerless_rows
from scenegen.support.csv_io import find_header, parse_float, read_text, read_user_table
from scenegen.support.errors import ScenegenError

CLIP_FRAMES = 50
FRAME_SAMPLES = SAMPLE_RATE // FRAME_RATE
COLUMNS = ("frame", "class", "source", "azimuth", "distance", "onscreen")  # azimuth in degrees, distance in centimeters
_HEADER = ",".join(COLUMNS)
_HEADINGS = {name: [name] for name in (*COLUMNS, "elevation")} | {"distance": ["distance", "distancecm"]}
# The official field of view in integer degrees: up to each azimuth from its center, it extends to that elevation.
_SCREEN_AZIMUTHS_DEG = (10, 19, 25, 29, 33, 37, 40, 43, 46, 48, 51)
_SCREEN_ELEVATIONS_DEG = np.array([*range(35, 24, -1), -90])
_WRONG_YEAR_HINT = "It may be in the format of DCASE 2023 and 2024, but the stereo format of DCASE 2025 is expected"


def fold_azimuths(azimuths_deg: np.ndarray) -> np.ndarray:
    """Mirror rear azimuths to the front, because stereo audio cannot distinguish the two.

    >>> fold_azimuths(np.array([30, 150, -100, 270])).tolist()
    [30, 30, -80, -90]
    """
    wrapped = (azimuths_deg + 180) % 360 - 180
    return np.where(np.abs(wrapped) > 90, np.sign(wrapped) * 180 - wrapped, wrapped)


def format_clip_name(recording_name: str, yaw_deg: int, start_frame: int) -> str:
    return f"{recording_name}_deg{yaw_deg:03}_start{start_frame:04}"


def foa_to_stereo(audio: np.ndarray, yaw_deg: int) -> np.ndarray:
    """Return left and right [2, samples] of ACN `audio`, after rotating the scene counter-clockwise by `yaw_deg`."""
    rotated_y = audio[3] * np.float32(np.sin(np.radians(yaw_deg))) + audio[1] * np.float32(np.cos(np.radians(yaw_deg)))
    return np.stack([audio[0] + rotated_y, audio[0] - rotated_y])


def format_clip_labels(events: np.ndarray, yaw_deg: int, start_frame: int) -> bytes:
    """Return the label CSV of the 5 s clip at `start_frame`, with `events` rotated counter-clockwise by `yaw_deg`."""
    rows = events[(events["frame"] >= start_frame) & (events["frame"] < start_frame + CLIP_FRAMES)]
    azimuths, elevations = np.rint(rows["direction"]).T
    azimuths = (azimuths + yaw_deg + 180) % 360 - 180
    max_elevations = _SCREEN_ELEVATIONS_DEG[np.searchsorted(_SCREEN_AZIMUTHS_DEG, np.maximum(azimuths, 1 - azimuths))]
    columns = [rows["frame"] - start_frame, rows["class_id"], rows["source"], fold_azimuths(azimuths)]
    distances_cm = np.array([distance_to_centimeters(distance_m) for distance_m in rows["distance"].tolist()])
    columns += [distances_cm, (elevations >= 1 - max_elevations) & (elevations <= max_elevations)]
    lines = (",".join(map(str, row)) for row in np.array(columns, np.int64).T.tolist())
    return "".join(f"{line}\n" for line in (_HEADER, *lines)).encode()


def _parse_edited_csv(path: Path, text: str) -> list[list[float]]:
    """Return the `COLUMNS` of a file that has another separator, another column order, a title or no header."""
    if not find_header(text, _HEADINGS, COLUMNS[:2]):
        rows = [[parse_float(cell, path, line) for cell in cells] for line, cells in split_headerless_rows(path, text)]
        if any(len(row) != len(COLUMNS) or row[5] not in (0, 1) for row in rows):
            raise ScenegenError(f"{path} has no header, and its columns are not {_HEADER}. {_WRONG_YEAR_HINT}")
        return rows
    table = read_user_table(path, _HEADINGS, required_columns=COLUMNS[:2])
    if "elevation" in table.headings:
        raise ScenegenError(f"{path} has an elevation column. {_WRONG_YEAR_HINT}")
    if missing := {"azimuth", "distance"} - table.headings.keys():
        raise ScenegenError(
            f"{path}: the header has no column '{min(missing)}'; expected {_HEADER}, with the distance in centimeters"
        )
    defaults = {name: "0" for name in ("source", "onscreen") if name not in table.headings}
    return [[parse_float((row | defaults)[name], path, line) for name in COLUMNS] for line, row in table.rows.items()]


def _read_numeric_rows(path: Path) -> np.ndarray:
    header, _, body = path.read_bytes().partition(b"\n")
    # A dataset has tens of thousands of these files, so those in the exact official format take a fast path.
    if header.strip() == _HEADER.encode() and body.count(b",") == 5 * len(lines := body.split()):
        with contextlib.suppress(ValueError):
            return np.loadtxt(lines, delimiter=",", ndmin=2, comments=None) if lines else np.zeros(0)
    return np.array(_parse_edited_csv(path, read_text(path)))


def read_stereo_rows(path: Path, class_count: int) -> np.ndarray:
    """Return the `COLUMNS` of a label or prediction file as [rows, 6], in file order."""
    rows = _read_numeric_rows(path).reshape(-1, len(COLUMNS))
    integers = rows[:, [0, 1, 5]]
    is_in_range = (integers >= (-MAX_FRAME, 0, 0)) & (integers <= (MAX_FRAME, class_count - 1, 1))
    if not (np.isfinite(rows).all() and (is_in_range & (integers % 1 == 0)).all()):
        raise ScenegenError(
            f"{path}: each row must have finite values, an integer frame up to {MAX_FRAME:,}, "
            f"a class from 0 to {class_count - 1}, and onscreen 0 or 1"
        )
    return rows


def stereo_rows_to_events(rows: np.ndarray, *, predicted: bool = False) -> np.ndarray:
    """Return `rows` as `EVENT_DTYPE` with an elevation of 0. In labels, distances that are all 0 become NaN."""
    events = np.zeros(len(rows), EVENT_DTYPE)
    events["frame"], events["class_id"], events["source"] = rows[:, :3].T
    events["direction"][:, 0], events["distance"], events["onscreen"] = rows[:, 3], rows[:, 4] / 100, rows[:, 5]
    if not (predicted or rows[:, 4].any()):
        events["distance"] = np.nan
    return events
