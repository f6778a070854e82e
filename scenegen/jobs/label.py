"""Compute STAIRS26 label files for Eigenmike em32 recordings, by the method of the dataset's authors."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from scenegen.acoustics.arrays import EM32
from scenegen.classes import STARSS_CLASSES, Classes
from scenegen.dcase import FRAME_RATE, SAMPLE_RATE
from scenegen.dcase.audio import stream_recording, validate_label_duration, validate_recording
from scenegen.dcase.file_discovery import (
    AUDIO_SUFFIXES,
    declare_classes,
    find_declared_classes,
    find_files_by_name,
    find_starss_tables,
    validate_file_pairs,
)
from scenegen.dcase.splits import assign_split_directories, is_split_directory
from scenegen.dcase.stairs.annotations import format_imaged_label, iter_json_chunks
from scenegen.dcase.starss.events import drop_negative_frames, read_events
from scenegen.jobs.workers import start_workers
from scenegen.support.checksums import compute_crc32c
from scenegen.support.errors import ScenegenError
from scenegen.support.filesystem import lock_file, replace_file
from scenegen.support.progress import create_progress_bar
from scenegen.support.system_resources import count_usable_cores
from scenegen.targets.imaging import AcousticImager
from scenegen.targets.regions import extract_regions

_METADATA_DIRECTORY = ".scenegen-label"  # stores the input fingerprint and the checksum of each label file
_MIN_AUDIO_FOR_RAY_S = 1200  # with less audio, starting Ray takes longer than parallel labeling saves
# These formats are added because 32 channels reach WAV's limit of 4 GB within minutes.
_AUDIO_SUFFIXES = (*AUDIO_SUFFIXES, ".w64", ".rf64", ".caf", ".aif", ".aiff")
_MIN_LABELED_FRACTION = 0.25  # of the CSV rows; two recordings of the released dataset have 0.65 and 0.95
_MIN_MISMATCH_ROWS = 10  # with fewer rows, all events may be masked even though the CSV is correct


class RowCounts(NamedTuple):
    """The number of rows in a recording's CSV, and how many of them received a label."""

    audio_path: Path
    row_count: int
    label_count: int

    @property
    def is_mismatch(self) -> bool:
        """Whether so few rows have a label that the CSV probably does not describe the audio."""
        return self.row_count >= _MIN_MISMATCH_ROWS and self.label_count < _MIN_LABELED_FRACTION * self.row_count


class _MismatchError(Exception):
    """Aborts the writing of a label file."""


class _Recording(NamedTuple):
    audio_path: Path
    csv_path: Path
    label_path: Path
    metadata_path: Path
    duration_s: float
    row_count: int

    @property
    def input_fingerprint(self) -> list[int]:
        """The size and modification time of the audio file, and the checksum of the CSV."""
        status = self.audio_path.stat()
        return [status.st_size, status.st_mtime_ns, compute_crc32c(self.csv_path.read_bytes())]


def generate_annotations(audio_path: Path, events: np.ndarray) -> Iterator[bytes]:
    """Yield the JSON annotation of each row of `events` that has a region in the acoustic image of its frame.

    The audio is read in blocks of one second.
    """
    events, imager, start_frame = events[np.argsort(events["frame"], kind="stable")], AcousticImager(SAMPLE_RATE), 0
    frames = np.ascontiguousarray(events["frame"])
    for block in stream_recording(audio_path, sample_rate=SAMPLE_RATE, block_samples=SAMPLE_RATE, all_channels=True):
        images = imager(block)
        for row in events[slice(*frames.searchsorted([start_frame, start_frame + len(images)]))]:
            if regions := extract_regions(images[row["frame"] - start_frame], row["direction"]):
                yield format_imaged_label(
                    int(row["frame"]), int(row["class_id"]), int(row["source"]), row["distance"], regions
                )
        start_frame += FRAME_RATE


@dataclass(frozen=True)
class _LabelTask:
    """Writes the label file of the recording with the given index."""

    recordings: list[_Recording]
    classes: Classes
    allow_unlabeled: bool

    def prepare_node(self) -> None:
        for path in (self.recordings[0].audio_path, self.recordings[0].metadata_path.parent):
            if not path.exists():
                raise ScenegenError(
                    f"{path} does not exist; every node must access the recordings and --out at the same paths"
                )
        extract_regions(AcousticImager(SAMPLE_RATE)(np.ones((EM32.channel_count, SAMPLE_RATE), np.float32))[0], (0, 0))

    def __call__(self, index: int) -> tuple[int, RowCounts]:
        recording = self.recordings[index]
        counts = RowCounts(recording.audio_path, recording.row_count, 0)

        def generate_content() -> Iterator[bytes]:
            nonlocal counts
            fingerprint, checksum, newline_count = recording.input_fingerprint, 0, 0
            events = drop_negative_frames(read_events(recording.csv_path, self.classes))
            for text in iter_json_chunks(generate_annotations(recording.audio_path, events)):
                checksum, newline_count = compute_crc32c(text, initial_crc=checksum), newline_count + text.count(b"\n")
                yield text
            counts = _count_rows(recording, newline_count)
            # An existing label file is unedited, but was computed from an earlier version of the audio or CSV.
            recording.label_path.unlink(missing_ok=True)
            if counts.is_mismatch and not self.allow_unlabeled:
                raise _MismatchError
            # Write the metadata before the label file is committed, so that every label file has metadata.
            replace_file(recording.metadata_path, [json.dumps([fingerprint, checksum]).encode()])

        recording.label_path.parent.mkdir(exist_ok=True)
        with suppress(_MismatchError):
            replace_file(recording.label_path, generate_content())
        return index, counts


def _count_rows(recording: _Recording, newline_count: int) -> RowCounts:
    """Return the counts for a label file, which has one line per label plus an opening and a closing line."""
    return RowCounts(recording.audio_path, recording.row_count, newline_count - 2)


def _inspect_existing_file(recording: _Recording) -> RowCounts | None:
    """Return the counts of an up-to-date label file, or None if it must be written. Raise if it was edited."""
    if not recording.label_path.exists():
        return None
    checksum = newline_count = 0
    with recording.label_path.open("rb") as file:
        while block := file.read(1 << 22):
            checksum, newline_count = compute_crc32c(block, initial_crc=checksum), newline_count + block.count(b"\n")
    with suppress(OSError, ValueError, TypeError):
        fingerprint, expected_checksum = json.loads(recording.metadata_path.read_bytes())
        if expected_checksum == checksum:
            return _count_rows(recording, newline_count) if fingerprint == recording.input_fingerprint else None
    raise ScenegenError(
        f"{recording.label_path} is corrupt, was edited, or was not written by `scenegen label`. "
        "It was not overwritten; move or delete it to regenerate it"
    )


def _find_split_directories(files: dict[str, Path], input_paths: list[Path]) -> dict[str, str]:
    """Return the name of the split directory of each of `files`, or "" if it has none.

    Only the common ancestor directory of `input_paths` and the directories below it are considered.
    """
    directories = (path if path.is_dir() else path.parent for path in input_paths)
    root = Path(os.path.commonpath(list(map(os.path.abspath, directories))))
    parents = {name: Path(os.path.relpath(path, root)).parent.parts for name, path in files.items()}
    default = root.name if is_split_directory(root.name) else ""
    return {name: directory or default for name, directory in assign_split_directories(parents).items()}


def _find_recordings(
    input_paths: list[Path], csv_directory: Path, output_directory: Path, classes: Classes
) -> Iterator[_Recording]:
    """Pair each audio file in `input_paths` with its CSV, validate both, and choose the path of the label file."""
    audio_paths, csv_paths = find_files_by_name(input_paths, _AUDIO_SUFFIXES), find_starss_tables(csv_directory)[0]
    validate_file_pairs(audio_paths, csv_paths, ".csv", csv_directory)
    csv_splits = _find_split_directories({name: csv_paths[name] for name in audio_paths}, [csv_directory])
    directories = {
        name: audio_split or csv_splits[name]
        for name, audio_split in _find_split_directories(audio_paths, input_paths).items()
    }
    if set(directories.values()) == {output_directory.name}:  # the output directory is itself the split directory
        directories = dict.fromkeys(audio_paths, "")
    existing_paths = {
        path.name: path for pattern in ("*_std.json", "*/*_std.json") for path in output_directory.glob(pattern)
    }
    for name, audio_path in audio_paths.items():
        frames = read_events(csv_paths[name], classes)["frame"]
        if (info := validate_recording(audio_path, "em32")).duration:
            validate_label_duration(csv_paths[name], frames.max(initial=0), audio_path, info.duration)
        label_path = output_directory / directories[name] / f"{name}_std.json"
        # Readers find labels by name, so a stale copy in another directory could be assigned to the wrong split.
        if not label_path.exists() and (existing_path := existing_paths.get(label_path.name)):
            raise ScenegenError(
                f"{existing_path} has the same name as the new label file {label_path}; move it to that path if it "
                f"contains the labels of {audio_path}, or choose another --out"
            )
        yield _Recording(
            audio_path.absolute(),
            csv_paths[name].absolute(),
            label_path,
            output_directory / _METADATA_DIRECTORY / name,
            info.duration,
            len(frames),
        )


def _run_task(task: _LabelTask, worker_count: int | None, address: str | None) -> Iterator[RowCounts]:
    """Label all recordings of `task`, and yield their counts in order of completion."""
    durations_s = [recording.duration_s for recording in task.recordings]
    if not (worker_count or address):
        worker_count = min(count_usable_cores(), len(durations_s)) if sum(durations_s) > _MIN_AUDIO_FOR_RAY_S else 1
    with start_workers(worker_count, address) as pool:
        results = pool.run_tasks(task, ((index,) for index in range(len(durations_s))))
        with create_progress_bar(sum(map(round, durations_s)), " s of audio") as bar:
            for index, counts in results:
                bar.update(round(durations_s[index]))
                yield counts


def label_recordings(
    input_paths: list[Path],
    csv_directory: Path,
    output_directory: Path,
    *,
    allow_unlabeled: bool,
    worker_count: int | None,
    address: str | None,
) -> tuple[int, list[RowCounts]]:
    """Write the missing and outdated label files for the audio files or directories `input_paths`.

    Return the number of recordings processed, and the row counts of all recordings. If `RowCounts.is_mismatch` is
    true for a recording, its label file is written only with `allow_unlabeled`.
    """
    classes = find_declared_classes(csv_directory) or STARSS_CLASSES
    recordings = list(_find_recordings(input_paths, csv_directory, output_directory.absolute(), classes))
    (output_directory / _METADATA_DIRECTORY).mkdir(parents=True, exist_ok=True)
    with lock_file(
        output_directory / _METADATA_DIRECTORY / ".lock",
        busy_message=f"another process is writing labels to {output_directory}; wait until it ends",
    ):
        has_labels = any(output_directory.glob("**/*_std.json"))
        declare_classes(output_directory, classes, csv_directory, has_labels=has_labels)
        existing_counts = {recording: _inspect_existing_file(recording) for recording in recordings}
        counts = [value for value in existing_counts.values() if value]
        pending = [recording for recording in recordings if not existing_counts[recording]]
        # Start with the longest recordings, so that the workers finish at about the same time.
        pending.sort(key=lambda recording: -recording.duration_s)
        if pending:
            counts += _run_task(_LabelTask(pending, classes, allow_unlabeled), worker_count, address)
    return len(pending), sorted(counts)
