"""Cut FOA recordings into randomly rotated 5 s stereo clips, as the organizers of DCASE 2025 did."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from random import Random

import numpy as np

from scenegen.dcase import FRAME_RATE, SAMPLE_RATE, stereo
from scenegen.dcase.audio import read_excerpt, validate_recording
from scenegen.dcase.file_discovery import declare_classes
from scenegen.dcase.splits import assign_split_directories, get_fold_directory
from scenegen.dcase.starss.events import read_events
from scenegen.dcase.starss.reader import Recordings, open_starss
from scenegen.exports.files import Files, write_missing_files
from scenegen.exports.wav import encode_wav
from scenegen.jobs.export_conflicts import STEREO_CLIPS_LOCK, validate_output_directory
from scenegen.store.storage import validate_disk_space
from scenegen.support.errors import ScenegenError
from scenegen.support.filesystem import get_free_bytes, lock_file
from scenegen.support.pcm import FULL_SCALE
from scenegen.support.progress import create_progress_bar
from scenegen.support.urls import resolve_local_path

_CLIPS_PER_FRAME = 0.113  # about the ratio of the official dataset, which has 30,000 clips
_MAX_PEAK = 0.9999
_MAX_ATTEMPTS = 10_000  # per clip
_CLIP_BYTES = 485_000


def _assign_directories(recordings: Recordings, root: Path) -> dict[str, str]:
    """Return the directory name for each recording's clips. The baseline reads only names that start with dev-."""
    parents = {
        name: [part for path in (csv_path, audio_path) for part in path.relative_to(root).parent.parts]
        for name, (audio_path, csv_path) in recordings.files.items()
    }
    directories = {
        name: directory or get_fold_directory(name) or "other"
        for name, directory in assign_split_directories(parents).items()
    }
    return {name: "dev-" + re.sub("(?i)^dev-", "", directory) for name, directory in directories.items()}


def _generate_clips(
    recordings: Recordings, directories: dict[str, str], frame_counts: np.ndarray, seed: int
) -> Iterator[Files]:
    """Yield the WAV and CSV file of each random clip, skipping duplicates and clips that exceed full scale.

    A recording is chosen with a probability proportional to its entry in `frame_counts`.
    """
    files, rng, used_names, attempt_count = list(recordings.files.items()), Random(seed), set(), 0
    events = [read_events(csv_path, recordings.classes) for _, (_, csv_path) in files]
    cumulative_frames = np.cumsum(frame_counts)
    while (attempt_count := attempt_count + 1) < _MAX_ATTEMPTS:
        index = int(cumulative_frames.searchsorted(rng.random() * cumulative_frames[-1], "right"))
        start_frame = int(rng.random() * (frame_counts[index] - stereo.CLIP_FRAMES + 1))
        yaw_deg = int(rng.random() * 360)
        name, (audio_path, _) = files[index]
        if (clip_name := stereo.format_clip_name(name, yaw_deg, start_frame)) in used_names:
            continue
        used_names.add(clip_name)
        foa = read_excerpt(
            audio_path,
            start_s=start_frame / FRAME_RATE,
            duration_s=stereo.CLIP_FRAMES / FRAME_RATE,
            sample_rate=SAMPLE_RATE,
        )
        if np.abs(audio := stereo.foa_to_stereo(foa, yaw_deg)).max() > _MAX_PEAK:
            continue
        stem, attempt_count = f"{directories[name]}/{clip_name}", 0
        yield {
            f"stereo_dev/{stem}.wav": encode_wav(np.rint(audio * FULL_SCALE).astype(np.int16), SAMPLE_RATE),
            f"metadata_dev/{stem}.csv": stereo.format_clip_labels(events[index], yaw_deg, start_frame),
        }
    raise ScenegenError(
        f"no further clip was found in {_MAX_ATTEMPTS:,} attempts: each was a duplicate or exceeded full scale. "
        "Request fewer clips with --scenes"
    )


def write_stereo_clips(
    input_directory: Path, output_directory: Path, *, clip_count: int | None, seed: int
) -> tuple[int, int]:
    """Write the missing ones of the first `clip_count` clips. Return the number written and the total number.

    If `clip_count` is None, it is proportional to the duration of the recordings in `input_directory`.
    """
    recordings = open_starss(input_directory, "foa", split="all")
    if "distance" not in recordings.available_fields:
        raise ScenegenError(
            f"{input_directory} has labels without distances, as in STARSS22; --format stereo requires distances"
        )
    frame_counts = np.array(
        [int(validate_recording(path).duration * FRAME_RATE + 1e-6) for path, _ in recordings.files.values()]
    )
    if not (frame_counts := frame_counts * (frame_counts >= stereo.CLIP_FRAMES)).any():
        raise ScenegenError(f"{input_directory} has no recording of 5 s or more, which is the length of a stereo clip")
    validate_output_directory(output_directory, STEREO_CLIPS_LOCK, "stereo clips cut from recordings")
    clip_count = clip_count or round(_CLIPS_PER_FRAME * frame_counts.sum())
    missing_count = clip_count - sum(1 for _ in output_directory.glob("stereo_dev/*/*.wav"))
    free_bytes = get_free_bytes(output_directory)
    validate_disk_space(output_directory, free_bytes, _CLIP_BYTES * missing_count, missing_count, "clips")
    lock_path = output_directory / STEREO_CLIPS_LOCK
    lock_path.parent.mkdir(parents=True, exist_ok=True)
    with lock_file(lock_path, busy_message=None), create_progress_bar(clip_count, " clips") as bar:
        has_labels = any(output_directory.glob("*_dev"))
        declare_classes(output_directory, recordings.classes, input_directory, has_labels=has_labels)
        written_count = 0
        directories = _assign_directories(recordings, resolve_local_path(input_directory))
        for files in islice(_generate_clips(recordings, directories, frame_counts, seed), clip_count):
            written_count += write_missing_files(output_directory, files)
            bar.update()
    return written_count, clip_count
