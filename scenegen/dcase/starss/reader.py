"""A dataset of STARSS22 or STARSS23 recordings, and the conversion between label rows and label arrays."""

import hashlib
import math
import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from scenegen.acoustics.arrays import ARRAYS
from scenegen.acoustics.directions import directions_to_vectors
from scenegen.classes import STARSS_CLASSES, Classes, make_classes
from scenegen.datasets.examples import Examples
from scenegen.dcase import FORMAT_ARRAYS, FRAME_RATE, SAMPLE_RATE
from scenegen.dcase.audio import read_excerpt, validate_label_duration, validate_recording
from scenegen.dcase.file_discovery import find_declared_classes, find_starss_audio, find_starss_tables
from scenegen.dcase.splits import ALL_SPLITS, RecordingFiles, SplitFilter, get_splits, select_recordings
from scenegen.dcase.starss.boxes import read_boxes
from scenegen.dcase.starss.events import EVENT_DTYPE, drop_negative_frames, read_events
from scenegen.dcase.stereo import read_stereo_rows, stereo_rows_to_events
from scenegen.fields import Example, build_fields, count_frames, select_fields
from scenegen.recipe.models import MAX_POSES, Targets
from scenegen.support.errors import ScenegenError, validate_integer
from scenegen.support.pcm import FULL_SCALE
from scenegen.support.urls import resolve_local_path
from scenegen.targets.channel_swaps import format_to_array
from scenegen.targets.frames import resample_label_frames

_MAX_TRACK_CHORD = 0.5  # the distance between unit vectors that are 29° apart


def _track_sources(events: np.ndarray) -> tuple[list[tuple[int, int]], list[int]]:
    """Assign `events`, sorted by frame, to slots. Return each slot's (class, source) and each event's slot.

    STARSS23 numbers only people and gives all other sources the number 0, so those are distinguished by their DOA.
    """
    slots: list[tuple[int, int]] = []
    # For each class and source: the latest frame and DOA vector of each of its slots.
    latest: dict[tuple[int, int], dict[int, tuple[int, list[float]]]] = defaultdict(dict)
    row_slots = []
    vectors = directions_to_vectors(events["direction"]).tolist()
    for (frame, class_id, source), vector in zip(
        events[["frame", "class_id", "source"]].tolist(), vectors, strict=True
    ):
        tracks = latest[class_id, source]
        candidates = (
            (math.dist(vector, last_vector), slot)
            for slot, (last_frame, last_vector) in tracks.items()
            if last_frame < frame
        )
        chord, slot = min(candidates, default=(0, -1))
        if slot < 0 or (source == 0 and chord > _MAX_TRACK_CHORD):
            slot = len(slots)
            slots.append((class_id, source))
        tracks[slot] = frame, vector
        row_slots.append(slot)
    return slots, row_slots


def events_to_labels(events: np.ndarray, frame_count: int, classes: Classes = STARSS_CLASSES) -> Example:
    """Convert label rows to the label arrays of an example, with one slot for each source.

    Duplicate rows count once, and rows beyond `frame_count` are ignored.
    """
    events = drop_negative_frames(events)
    events = events[events["frame"] < frame_count]
    row_keys = np.c_[events["frame"], events["class_id"], events["source"], events["direction"]]
    events = events[np.sort(np.unique(row_keys, axis=0, return_index=True)[1])]
    events = events[np.argsort(events["frame"], kind="stable")]
    slots, row_slots = _track_sources(events)
    if len(slots) * frame_count > MAX_POSES:
        raise ScenegenError(
            f"{len(slots):,} sources × {frame_count:,} frames exceed the limit of {MAX_POSES:,} source positions; "
            "split the recording"
        )
    rows = np.full((len(slots), frame_count), -1)
    rows[row_slots, events["frame"]] = np.arange(len(events))
    active = rows >= 0
    # An inactive source retains its last position. Before its onset, it has its initial position.
    latest = np.maximum(np.maximum.accumulate(active * np.arange(frame_count), axis=1), active.argmax(axis=1)[:, None])
    poses = events[np.take_along_axis(rows, latest, axis=1)]
    return {
        "activity": active,
        "class_id": np.array([key[0] for key in slots], classes.dtype),
        "source_id": np.array([key[1] for key in slots]).astype(np.int16),
        "direction": poses["direction"].astype(np.float32),
        "distance": poses["distance"].astype(np.float32),
        "onscreen": poses["onscreen"],
    }


def labels_to_events(example: Example, frame_rate: float = FRAME_RATE) -> np.ndarray:
    """Convert an example's labels at `frame_rate` to `EVENT_DTYPE` rows of 100 ms frames, sorted by frame."""
    rows = []
    for frame, slots, pose in resample_label_frames(example, frame_rate, FRAME_RATE):
        for slot in slots:
            distance = example["distance"][slot, pose] if "distance" in example else math.nan
            rows.append(
                (
                    frame,
                    example["class_id"][slot],
                    example["source_id"][slot],
                    example["direction"][slot, pose],
                    distance,
                    False,
                )
            )
    return np.array(rows, EVENT_DTYPE)


@dataclass(frozen=True)
class _LazyAudio:
    """Audio that is read when sliced. It has the scale of int16 but is not rounded, as real recordings are quiet."""

    path: Path
    sample_rate: int
    sample_count: int
    array: str

    def __getitem__(self, key: Any) -> np.ndarray:
        start, stop, _ = key[-1].indices(self.sample_count)
        rate = self.sample_rate
        return FULL_SCALE * read_excerpt(
            self.path, array=self.array, sample_rate=rate, start_s=start / rate, duration_s=max(0, stop - start) / rate
        )


class Recordings(Examples):
    """The dataset that `open_starss` returns: complete recordings, which differ in length and slot count."""

    def __init__(
        self,
        recording_files: dict[str, RecordingFiles],
        box_files: dict[str, Path],
        array: str,
        sample_rate: int,
        targets: Targets,
        classes: Classes,
    ) -> None:
        self.names, self.array, self.sample_rate, self.targets = list(recording_files), array, sample_rate, targets
        self.classes, self.splits = classes, get_splits(recording_files)
        self.files = {name: (files.audio, files.labels) for name, files in recording_files.items()}
        self._audio, self._labels = [], []
        digest = hashlib.sha256()
        for name, (audio_path, label_path) in self.files.items():
            info = validate_recording(audio_path, array)
            frame_count = max(1, count_frames(info.duration, FRAME_RATE))
            events = (
                stereo_rows_to_events(read_stereo_rows(label_path, len(classes)))
                if array == "stereo"
                else read_events(label_path, classes)
            )
            validate_label_duration(label_path, events["frame"].max(initial=0), audio_path, info.duration)
            try:
                labels = events_to_labels(events, frame_count, classes)
            except ScenegenError as error:
                raise ScenegenError(f"{label_path}: {error}") from None
            self._audio.append(_LazyAudio(audio_path, sample_rate, round(info.duration * sample_rate), array))
            self._labels.append(
                labels | ({"boxes": read_boxes(box_files[name], frame_count)} if name in box_files else {})
            )
            digest.update(
                f"{name} {frame_count}".encode() + labels["direction"].tobytes() + labels["activity"].tobytes()
            )
        self.fingerprint = digest.hexdigest()[:16]
        field_names = ["audio", "activity", "class_id", "source_id", "direction"]
        field_names += ["distance"] * all(np.isfinite(labels["distance"]).all() for labels in self._labels)
        field_names += ["onscreen"] * (array == "stereo")
        field_names += ["boxes"] * all(name in box_files for name in recording_files)
        sizes = {"channel": ARRAYS[array].channel_count, "sample": 0, "slot": 0, "frame": 0, "pose": 0}
        self.available_fields = build_fields(field_names, sizes, audio="float32", class_id=classes.dtype)
        self.fields = select_fields(None, self.available_fields)

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        return f"<{len(self):,} recordings, starting in {self._audio[0].path.parent}>"

    def get_frame_counts(self) -> np.ndarray:
        return np.array([labels["activity"].shape[1] for labels in self._labels])

    def has_fixed_shape(self) -> bool:
        shapes = {
            tuple(audio.sample_count if name == "audio" else labels[name].shape for name in self.fields)
            for audio, labels in zip(self._audio, self._labels, strict=True)
        }
        return len(shapes) == 1

    def get_sliceable(self, index: int) -> Example:
        arrays: dict[str, Any] = self._labels[index] | {"audio": self._audio[index]}
        return {name: arrays[name] for name in self.fields}

    def get_stored(self, index: int) -> Example:
        return {name: values[..., :].copy() for name, values in self.get_sliceable(index).items()}


def open_starss(
    folder: str | PathLike[str],
    format: str = "mic",
    *,
    split: str | SplitFilter | None = None,
    sample_rate: int = SAMPLE_RATE,
    sigma_deg: float = 4.0,
    with_boxes: bool = False,
    class_names: Sequence[str] | None = None,
    fields: Iterable[str] | None = None,
) -> Recordings:
    """Return a dataset of the labeled recordings in a directory with the layout of STARSS22 or STARSS23.

    Each example is one complete recording. Recordings differ in length, so pass the dataset to `windows` to get
    examples that can be batched.

    - `folder` is the directory that contains `metadata_dev` and an audio directory such as `mic_dev`.
    - `format` is "mic", "foa" or "stereo". The stereo clips of DCASE 2025 have the field `onscreen` and no elevation.
    - `split` is "train", "validation", "test" or "all". Append part of a directory name to filter further:
      "train-tau" selects dev-train-tau.
    - `sample_rate` is the rate in Hz to which the audio is resampled.
    - `sigma_deg` is the standard deviation, in degrees, of the Gaussian maps that `windows` draws for these sources.
    - `with_boxes` omits the recordings that have no file of person bounding boxes in `boxes_dev`.
    - `class_names` lists custom classes, for a directory that has no classes.txt.
    - `fields` lists the arrays that each example contains, as in `simulate`.

    >>> real = scenegen.open_starss("data/starss23", "mic", split="train")
    >>> scenegen.windows(real, 2.0)[0]["audio"].shape
    (4, 48000)
    """
    validate_integer("sample_rate", sample_rate, 1000)
    root = resolve_local_path(folder)
    array = "stereo" if str(format).strip().lower() == "stereo" else format_to_array(format)
    if array not in FORMAT_ARRAYS.values():
        raise ScenegenError(f"format must be mic, foa or stereo, got {format!r}")
    label_files, box_files = find_starss_tables(root)
    if not label_files:
        raise ScenegenError(
            f"{root} contains no .csv label files; pass the directory that has both metadata_dev and the audio"
        )
    selection = split if isinstance(split, SplitFilter) else SplitFilter.parse(split)
    audio_files = find_starss_audio([root], array, labeled_only=True)
    recording_files = select_recordings(root, audio_files, root, label_files, selection, label_suffix=".csv")
    if not selection.split and len(splits := get_splits(recording_files)) > 1:
        warnings.warn(
            f"{root} has recordings of the splits {', '.join(sorted(splits))}, and all were opened; "
            f"pass split='train' for training, or split='{ALL_SPLITS}'",
            stacklevel=2,
        )
    if with_boxes and (without_boxes := recording_files.keys() - box_files.keys()):
        if len(without_boxes) == len(recording_files):
            raise ScenegenError(
                f"{root}/boxes_dev has no file for any of the recordings; create them with `said seld boxes`"
            )
        warnings.warn(
            f"Left out {len(without_boxes):,} of {len(recording_files):,} recordings, which have no person box file",
            stacklevel=2,
        )
        recording_files = {name: files for name, files in recording_files.items() if name in box_files}
    classes = make_classes(class_names, "class_names") if class_names else find_declared_classes(root) or STARSS_CLASSES
    recordings = Recordings(
        recording_files, box_files, array, sample_rate, Targets(frame_rate=FRAME_RATE, sigma_deg=sigma_deg), classes
    )
    return recordings.with_fields(select_fields(fields, recordings.available_fields))
