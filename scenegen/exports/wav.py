"""Convert scenes to plain WAV files and rows of a CSV table of events, for any array and sample rate."""

import io
from collections.abc import Iterator

import numpy as np
from scipy.io import wavfile

from scenegen.classes import Classes
from scenegen.fields import FIELDS, Example
from scenegen.support.pcm import FULL_SCALE

SIGNAL_FIELDS = tuple(name for name, field in FIELDS.items() if field.is_waveform and name != "audio")
LABEL_FIELDS = ("activity", "class_id", "source_id", "direction", "distance", "level_db", "clip")
EVENTS_FILE = "events.csv"
EVENT_COLUMNS = (
    *("scene", "source", "class_id", "class", "start_s", "end_s"),
    *("azimuth_deg", "elevation_deg", "distance_m", "end_azimuth_deg", "end_elevation_deg", "end_distance_m"),
    *("level_db", "clip"),
)


def encode_wav(audio: np.ndarray, sample_rate: int) -> bytes:
    """Encode `audio` [channels, samples] or [samples] as a WAV file with the same data type.

    SciPy is used because libsndfile writes a timestamp into floating-point files, which makes them irreproducible.
    """
    wavfile.write(file := io.BytesIO(), sample_rate, np.ascontiguousarray(audio.T))
    return file.getvalue()


def iter_signals(example: Example, name: str) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the relative path and samples of each stem and RIR, skipping unused source IDs and silent stems."""
    source_ids = np.unique(example["source_id"][example["source_id"] >= 0]).tolist()
    for field_name in (field_name for field_name in SIGNAL_FIELDS if field_name in example):
        if "source" in FIELDS[field_name].dimensions:
            yield from (
                (f"{field_name}/{name}_source{source_id}.wav", example[field_name][source_id])
                for source_id in source_ids
            )
        elif example[field_name].any():
            yield f"{field_name}/{name}.wav", example[field_name]


def build_wav_files(example: Example, name: str, sample_rate: int) -> dict[str, bytes]:
    """Return the mixture as 16-bit PCM, as in a store, and the stems as floats, because they can exceed full scale."""
    files = {path: encode_wav(samples, sample_rate) for path, samples in iter_signals(example, name)}
    return files | {f"mixtures/{name}.wav": encode_wav((example["audio"] * FULL_SCALE).astype(np.int16), sample_rate)}


def _round_cell(value: float) -> float:
    return round(float(value), 3) + 0.0  # adding 0.0 converts -0.0 to 0.0


def iter_event_rows(
    example: Example, name: str, classes: Classes, frame_rate: float, duration_s: float
) -> Iterator[list]:
    """Yield a row of `EVENT_COLUMNS` for each interval of consecutive frames in which an event is active."""
    edges = np.diff(example["activity"].astype(np.int8), prepend=0, append=0)
    intervals = zip(*np.nonzero(edges > 0), np.nonzero(edges < 0)[1], strict=True)
    for slot, start, stop in sorted(intervals, key=lambda interval: interval[1]):
        class_id, last_pose = int(example["class_id"][slot]), example["direction"].shape[1] - 1
        cells: list[float | str] = [_round_cell(start / frame_rate), _round_cell(min(stop / frame_rate, duration_s))]
        for pose in (min(start, last_pose), min(stop - 1, last_pose)):
            distance_m = example["distance"][slot, pose]
            cells += map(_round_cell, example["direction"][slot, pose])
            cells.append(max(0.001, _round_cell(distance_m)) if distance_m > 0 else "")  # empty if unknown
        cells.append(_round_cell(example["level_db"][slot]))
        source_id, clip_index = int(example["source_id"][slot]), int(example["clip"][slot])
        yield [name, source_id, class_id, classes.names[class_id], *cells, clip_index]
