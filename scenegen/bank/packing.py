"""Parallel decoding of recordings, which are appended in order to a bank's audio and envelope files.

A journal lists the recordings that have been synced to disk, so that an interrupted build can resume.
"""

import hashlib
import json
import os
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import groupby
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, NamedTuple

from scenegen.bank.clips import Clip, SampleChecksum, compute_file_checksum, make_clip, read_clips
from scenegen.bank.format import AUDIO_FILE, BANK_RATE, ENVELOPES_FILE, FORMAT_VERSION, HOP
from scenegen.bank.recordings import Recording
from scenegen.support.checksums import compute_crc32c
from scenegen.support.decoding import AudioFileError, open_audio
from scenegen.support.progress import create_progress_bar
from scenegen.support.system_resources import map_in_threads

JOURNAL_FILE = "journal.jsonl"
_CHECKPOINT_INTERVAL_S = 2.0
_SPOOL_BYTES = 32_000_000  # Clips of one file beyond this size are buffered on disk.
_PAUSE_DB = 30  # A segment this far below the loudest segment of its recording is dropped as a pause.


class Segment(NamedTuple):
    """The metadata of one packed clip."""

    start_s: float
    hop_count: int
    audio_crc: int
    envelope_crc: int


class PackedRecording(NamedTuple):
    """The result of decoding a recording: its segments, or the reason and the detail of an error."""

    segments: list[Segment]
    error: tuple[str, str] | None = None
    file_key: str = ""  # Files that decode to the same samples have the same key.


# A result, and the byte offset in the spool of each segment's audio, which is followed by its envelope.
SpooledRecording = tuple[PackedRecording, list[int]]


def compute_signature(recording: Recording) -> str:
    """Return a hash of the recording's parameters, file size and modification time, which determine its clips."""
    metadata: list[object] = [recording.source_id, recording.start_s, recording.end_s, recording.silence_db]
    if recording.path:
        with suppress(OSError):
            file_stat = recording.path.stat()
            metadata += [file_stat.st_size, file_stat.st_mtime_ns]
    return hashlib.blake2b(repr([recording.corpus, *metadata]).encode(), digest_size=8).hexdigest()


def _spool_clips(clips: Iterable[Clip], recording: Recording, spool: IO[bytes]) -> SpooledRecording:
    """Write `clips` to the temporary file `spool`, and return the segments that are not pauses, with their offsets."""
    candidates = []
    for clip in clips:
        segment = Segment(
            round(clip.start_s, 3), len(clip.envelope), compute_crc32c(clip.pcm), compute_crc32c(clip.envelope)
        )
        candidates.append((clip.max_level_db, segment, spool.tell()))
        spool.writelines([clip.pcm.data, clip.envelope.data])
    if not candidates:
        return PackedRecording([], ("not sounding" if recording.may_be_silent else "silent", "")), []
    min_level_db = max(level_db for level_db, _, _ in candidates) - _PAUSE_DB
    selected = [(segment, offset) for level_db, segment, offset in candidates if level_db >= min_level_db]
    return PackedRecording([segment for segment, _ in selected]), [offset for _, offset in selected]


def _make_failed_result(error: AudioFileError) -> SpooledRecording:
    return PackedRecording([], (error.reason, error.detail)), []


def _spool_starter_recording(recording: Recording, spool: IO[bytes]) -> SpooledRecording:
    from scenegen.bank.starter import synthesize_recording  # scipy.signal is slow to import.

    clip = make_clip(synthesize_recording(recording), BANK_RATE, start_s=0, silence_db=recording.silence_db)
    return _spool_clips([clip] if clip else [], recording, spool)


def _spool_file(
    path: Path, recordings: Sequence[Recording], spool: IO[bytes], directory: Path
) -> list[SpooledRecording]:
    """Spool the clips of all `recordings`, which are time ranges of the file at `path`. The file is opened once."""
    results, file_checksum = [], None
    with open_audio(path, temporary_directory=directory) as file:
        for recording in recordings:
            try:
                results.append(
                    _spool_clips(read_clips(file, recording, checksum := SampleChecksum()), recording, spool)
                )
                file_checksum = checksum if (recording.start_s, recording.end_s) == (0, None) else file_checksum
            except AudioFileError as error:
                results.append(_make_failed_result(error))
        if file_checksum is None and any(packed.segments for packed, _ in results):
            file_checksum = compute_file_checksum(file)
    return [(packed._replace(file_key=str(file_checksum)), offsets) for packed, offsets in results]


def decode_file(recordings: Sequence[Recording], directory: Path) -> tuple[list[SpooledRecording], IO[bytes]]:
    """Decode the `recordings` of one file. Return their results, and the temporary file that contains their clips."""
    spool = SpooledTemporaryFile(_SPOOL_BYTES, dir=str(directory))  # noqa: SIM115 - the caller closes it
    if (path := recordings[0].path) is None:
        return [_spool_starter_recording(recording, spool) for recording in recordings], spool
    try:
        return _spool_file(path, recordings, spool, directory), spool
    except AudioFileError as error:
        return [_make_failed_result(error)] * len(recordings), spool


def _replay_journal(directory: Path, signatures: Sequence[str]) -> list[PackedRecording]:
    """Return the journal's leading entries that match `signatures`, and truncate all files to those entries."""
    results: list[PackedRecording] = []
    journal_bytes = hop_count = 0
    with (
        (directory / JOURNAL_FILE).open("a+b") as journal,
        (directory / AUDIO_FILE).open("ab") as audio,
        (directory / ENVELOPES_FILE).open("ab") as envelopes,
    ):
        available_hop_count = min(audio.tell() // (2 * HOP), envelopes.tell())
        journal.seek(0)
        for line, signature in zip(journal, signatures, strict=False):
            if not (line.startswith(f'[{FORMAT_VERSION}, "{signature}"'.encode()) and line.endswith(b"]\n")):
                break
            _, _, segments, error, file_key = json.loads(line)
            packed = PackedRecording([Segment(*segment) for segment in segments], error and tuple(error), file_key)
            recording_hop_count = sum(segment.hop_count for segment in packed.segments)
            if hop_count + recording_hop_count > available_hop_count:
                break
            results.append(packed)
            journal_bytes, hop_count = journal_bytes + len(line), hop_count + recording_hop_count
        journal.truncate(journal_bytes)
        os.fsync(journal.fileno())
        audio.truncate(hop_count * 2 * HOP)
        envelopes.truncate(hop_count)
    return results


def pack_recordings(
    recordings: Sequence[Recording], signatures: Sequence[str], directory: Path, *, worker_count: int
) -> list[PackedRecording]:
    """Decode `recordings` into the audio and envelope files in `directory`, and return a result for each.

    Recordings of the same file should be adjacent, so that the file is decoded once.
    """
    packed_recordings = _replay_journal(directory, signatures)
    file_groups = (
        list(file_recordings)
        for _, file_recordings in groupby(
            recordings[len(packed_recordings) :], lambda recording: recording.path or recording.source_id
        )
    )
    with (
        (directory / JOURNAL_FILE).open("a") as journal,
        (directory / AUDIO_FILE).open("ab") as audio,
        (directory / ENVELOPES_FILE).open("ab") as envelopes,
        create_progress_bar(len(recordings), " files", initial=len(packed_recordings), desc="Decoding") as progress_bar,
        # Threads suffice, because decoding, resampling and the kernels all release the GIL.
        closing(
            map_in_threads(lambda file_recordings: decode_file(file_recordings, directory), file_groups, worker_count)
        ) as decoded,
        ThreadPoolExecutor(1) as sync_executor,
    ):

        def write_checkpoint(start_index: int, stop_index: int) -> None:
            os.fsync(audio.fileno())
            os.fsync(envelopes.fileno())
            journal.writelines(
                json.dumps([FORMAT_VERSION, signatures[i], *packed_recordings[i]]) + "\n"
                for i in range(start_index, stop_index)
            )
            journal.flush()

        saved_count = len(packed_recordings)
        last_checkpoint_time = time.monotonic()
        checkpoint_future = sync_executor.submit(lambda: None)
        for results, spool in decoded:
            with spool:
                for packed, offsets in results:
                    for segment, offset in zip(packed.segments, offsets, strict=True):
                        spool.seek(offset)
                        audio.write(spool.read(segment.hop_count * 2 * HOP))
                        envelopes.write(spool.read(segment.hop_count))
                    packed_recordings.append(packed)
            progress_bar.update(len(results))
            # The checkpoint runs in the background, so decoding continues during the fsync.
            if len(packed_recordings) == len(recordings) or (
                checkpoint_future.done() and time.monotonic() > last_checkpoint_time + _CHECKPOINT_INTERVAL_S
            ):
                checkpoint_future.result()
                audio.flush()
                envelopes.flush()
                checkpoint_future = sync_executor.submit(write_checkpoint, saved_count, len(packed_recordings))
                saved_count, last_checkpoint_time = len(packed_recordings), time.monotonic()
        checkpoint_future.result()
    return packed_recordings
