"""A dataset of random training windows from recordings and labels in the STAIRS26 layout."""

import hashlib
from collections.abc import Collection
from os import PathLike
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np

from scenegen.classes import MAX_CLASSES, STARSS_CLASSES, Classes
from scenegen.datasets.examples import Examples
from scenegen.dcase import FRAME_RATE
from scenegen.dcase.audio import read_excerpt, validate_label_duration, validate_recording
from scenegen.dcase.file_discovery import find_declared_classes, find_label_files, find_starss_audio
from scenegen.dcase.splits import SplitFilter, get_splits, select_recordings
from scenegen.dcase.stairs.labels import LabelMaps, load_labels
from scenegen.fields import Example, build_fields
from scenegen.support.errors import ScenegenError
from scenegen.support.pcm import FULL_SCALE
from scenegen.support.progress import create_progress_bar
from scenegen.support.urls import resolve_local_path
from scenegen.targets.channel_swaps import IDENTITY, MIC_SYMMETRIES, YAW_ROTATIONS, Symmetry


class LabeledRecording(NamedTuple):
    audio_path: Path
    channel_count: int
    frame_count: int
    labels: LabelMaps


def _compute_slot_keys(rows: np.ndarray) -> np.ndarray:
    """Return an integer for each label row that identifies its class and its track within that class."""
    return rows["turn"].astype(int) * MAX_CLASSES + rows["class_id"]


def _load_recordings(file_pairs: Collection[tuple[Path, Path]], classes: Classes) -> list[LabeledRecording]:
    """Validate each (audio path, label path), and load the labels that lie within the audio."""
    infos = [validate_recording(audio_path) for audio_path, _ in file_pairs]
    recordings = []
    with create_progress_bar(len(file_pairs), " files", desc="Reading labels", delay=2) as progress_bar:
        for (audio_path, label_path), info in zip(file_pairs, infos, strict=True):
            frame_count, labels = int(np.ceil(info.duration * FRAME_RATE)), load_labels(label_path, classes)
            validate_label_duration(label_path, labels.rows["frame"].max(initial=0), audio_path, info.duration)
            labels = LabelMaps(labels.select_rows(0, frame_count), labels.pixels)
            recordings.append(LabeledRecording(audio_path, info.channels, frame_count, labels))
            progress_bar.update()
    return recordings


class RecordedWindows(Examples):
    """An endless dataset in which window `i` is a pure function of `seed` and `i`.

    Examples have `audio`, `maps` (one for each frame), `activity` and `class_id`. With probability `balance`, a class
    is drawn uniformly and the window covers a frame in which it is active; otherwise the window's position is uniform.
    `rotate` transforms the audio and maps by one of the four yaw rotations of an em32 recording, or by one of the
    eight channel swaps of a MIC recording.
    """

    endless = True
    array = "tetra"

    def __init__(
        self,
        directory: str | PathLike[str],
        *,
        labels: str | PathLike[str] | None = None,
        split: str | SplitFilter | None = None,
        duration_s: float = 2.0,
        sample_rate: int = 48_000,
        balance: float = 0.5,
        rotate: bool = True,
        seed: int = 0,
    ) -> None:
        self.duration_s, self.sample_rate = duration_s, sample_rate
        self.balance, self.rotate, self.seed = balance, rotate, seed
        self._window_frames = round(duration_s * FRAME_RATE)
        root, label_root = resolve_local_path(directory), resolve_local_path(labels or directory)
        label_files = find_label_files(label_root)
        audio_files = find_starss_audio([root], self.array, labeled_only=True)
        selection = split if isinstance(split, SplitFilter) else SplitFilter.parse(split)
        selected = select_recordings(root, audio_files, label_root, label_files, selection, label_suffix="_std.json")
        self.files = {name: (files.audio, files.labels) for name, files in selected.items()}
        self.classes, self.splits = find_declared_classes(label_root) or STARSS_CLASSES, get_splits(selected)
        self._recordings = _load_recordings(self.files.values(), self.classes)

        # A global frame index counts through the concatenation of all recordings.
        self._frame_offsets = np.cumsum([0, *(recording.frame_count for recording in self._recordings)])
        rows = np.concatenate([recording.labels.rows for recording in self._recordings])
        if not len(rows):
            raise ScenegenError(
                f"the label files under {label_root} contain no maps for the selected recordings "
                "(a map is the annotated region of a source in one frame); select other recordings or label "
                "files"
            )
        row_counts = [len(recording.labels.rows) for recording in self._recordings]
        global_frames = rows["frame"] + np.repeat(self._frame_offsets[:-1], row_counts)
        self.class_counts = np.bincount(rows["class_id"], minlength=len(self.classes))
        self._frames_by_class = [
            global_frames[rows["class_id"] == class_id] for class_id in np.flatnonzero(self.class_counts)
        ]
        # Existing checkpoints contain the fingerprint, so the STARSS23 classes must be hashed as one byte.
        hashed_rows = rows.astype(
            [(name, self.classes.dtype if name == "class_id" else dtype) for name, dtype, *_ in rows.dtype.descr]
        )
        self.fingerprint = hashlib.sha256(self._frame_offsets.tobytes() + hashed_rows.tobytes()).hexdigest()[:16]
        slot_count = max(
            len(set(_compute_slot_keys(recording.labels.select_rows(frame, frame + self._window_frames)).tolist()))
            for recording in self._recordings
            for frame in np.unique(recording.labels.rows["frame"]).tolist()
        )
        sizes = {"channel": 4, "sample": round(duration_s * sample_rate), "slot": slot_count}
        sizes |= {"frame": self._window_frames, "pose": self._window_frames}
        field_names = ["audio", "maps", "activity", "class_id"]
        self.available_fields = build_fields(field_names, sizes, audio="float32", class_id=self.classes.dtype)
        self.fields = tuple(self.available_fields)

    def __len__(self) -> int:
        """Return the number of windows whose total duration equals that of the recordings."""
        return -(-int(self._frame_offsets[-1]) // self._window_frames)

    def _sample_window(self, index: int) -> tuple[LabeledRecording, int, Symmetry]:
        """Return the recording, the start frame and the augmentation of window `index`."""
        rng = Random(f"{self.seed}/{index}")
        if rng.random() < self.balance:
            class_frames = self._frames_by_class[int(rng.random() * len(self._frames_by_class))]
            global_frame = int(class_frames[int(rng.random() * len(class_frames))])
        else:
            global_frame = int(rng.random() * self._frame_offsets[-1])
        recording_index = int(np.searchsorted(self._frame_offsets, global_frame, side="right")) - 1
        recording, frame = self._recordings[recording_index], global_frame - int(self._frame_offsets[recording_index])
        max_start_frame = recording.frame_count - self._window_frames
        start_frame = max(0, min(frame - int(rng.random() * self._window_frames), max_start_frame))
        symmetries = (MIC_SYMMETRIES if recording.channel_count == 4 else YAW_ROTATIONS) if self.rotate else (IDENTITY,)
        return recording, start_frame, symmetries[int(rng.random() * len(symmetries))]

    def get_stored(self, index: int) -> Example:
        recording, start_frame, symmetry = self._sample_window(index)
        example = {name: field.allocate_array() for name, field in self.available_fields.items() if name != "audio"}
        rows = recording.labels.select_rows(start_frame, start_frame + self._window_frames)
        for row, slot in zip(rows, np.unique(_compute_slot_keys(rows), return_inverse=True)[1], strict=True):
            frame = row["frame"] - start_frame
            recording.labels.draw_map(example["maps"][slot, frame], row)
            example["maps"][slot, frame] = symmetry.transform_maps(example["maps"][slot, frame])
            example["activity"][slot, frame], example["class_id"][slot] = True, row["class_id"]
        audio = read_excerpt(
            recording.audio_path,
            start_s=start_frame / FRAME_RATE,
            duration_s=self.duration_s,
            sample_rate=self.sample_rate,
            symmetry=symmetry,
        )
        # The audio has the scale of int16 but is not rounded, because real recordings are quiet.
        return {"audio": audio * FULL_SCALE} | example
