"""Reading of a bank. Each table is verified when it is read, and each clip on first access.

A bank at a URL is copied to each machine's cache once, because rendering needs random access.
"""

import hashlib
import io
import json
import mmap
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from scenegen.bank import format as layout
from scenegen.bank.format1 import Format1Clips, migrate_index
from scenegen.classes import CLASS_NAMES, SPLITS, Classes
from scenegen.support.checksums import CHECKSUM_KEY, compute_crc32c, compute_json_checksum
from scenegen.support.csv_io import parse_table
from scenegen.support.errors import ScenegenError
from scenegen.support.filesystem import get_cache_directory, lock_file
from scenegen.support.urls import is_url, open_filesystem, resolve_local_path

_SUMMARY_TYPES = {"fingerprint": str, "inputs": str, "synthetic": bool, "corpora": list, "clips": int, "hours": float}
_PREFETCH_THRESHOLD_BYTES = 2**30  # A smaller bank remains in the page cache after it has been read.
_SIZED_FILES = (layout.INDEX_FILE, layout.AUDIO_FILE, layout.ENVELOPES_FILE)


def _fetch_remote_fingerprint(url: str) -> str:
    with open_filesystem(url) as (filesystem, root):
        try:
            fingerprint = json.loads(filesystem.cat_file(f"{root}/{layout.SUMMARY_FILE}"))["fingerprint"]
        except FileNotFoundError:
            raise ScenegenError(
                f"{url} is not a bank: {layout.SUMMARY_FILE} is missing. "
                "Expected the output of `scenegen bank build`, a directory of source audio clips"
            ) from None
    if not re.fullmatch("[0-9a-f]{64}", str(fingerprint)):
        raise ScenegenError(
            f"{url}/{layout.SUMMARY_FILE} is corrupt: expected a fingerprint of 64 hexadecimal digits, got "
            f"{fingerprint!r}"
        )
    return fingerprint


def _ensure_cached_copy(url: str, fingerprint: str | None) -> Path:
    """Return the directory of the cached copy of the bank at `url`, after downloading and verifying it if necessary."""
    fingerprint = fingerprint or _fetch_remote_fingerprint(url)
    cached_directory = get_cache_directory("banks") / fingerprint
    if not cached_directory.exists():
        with lock_file(cached_directory.with_suffix(".lock"), busy_message=None):
            if not cached_directory.exists():
                partial_directory = cached_directory.with_suffix(".partial")
                shutil.rmtree(partial_directory, ignore_errors=True)
                partial_directory.mkdir()
                with open_filesystem(url) as (filesystem, root):
                    for name in layout.BANK_FILES:
                        filesystem.get_file(f"{root}/{name}", str(partial_directory / name))
                try:
                    Bank(str(partial_directory), fingerprint).verify_checksums()
                except ScenegenError as error:
                    raise ScenegenError(f"the downloaded copy of {url} failed verification: {error}") from None
                os.sync()
                partial_directory.rename(cached_directory)
    return cached_directory


class CorruptBankError(ScenegenError):
    """A file of a bank is missing or differs from what the build wrote."""

    def __init__(self, message: str) -> None:
        super().__init__(f"{message}. The bank is corrupt: copy it again, or rebuild it with --replace")

    def __reduce__(self) -> tuple[Any, ...]:
        return ScenegenError, self.args


def read_summary(directory: Path) -> dict[str, Any]:
    """Return the content of bank.json. Raise ScenegenError if it is missing, corrupt or of a newer format."""
    path = directory / layout.SUMMARY_FILE
    if not path.is_file():
        cause = f"{layout.SUMMARY_FILE} is missing" if directory.exists() else "the directory does not exist"
        raise ScenegenError(
            f"{directory} is not a bank: {cause}. Specify a bank with --bank, or build one with `make sourcebank` or "
            "`scenegen bank build`"
        )
    try:
        summary = json.loads(path.read_bytes())
        if (version := summary["scenegen_bank"]) > layout.FORMAT_VERSION:
            raise ScenegenError(
                f"{directory} has bank format {version}, but this scenegen reads formats up to "
                f"{layout.FORMAT_VERSION}; upgrade scenegen"
            )
        is_valid = (
            all(isinstance(summary[key], expected_type) for key, expected_type in _SUMMARY_TYPES.items())
            and all(isinstance(summary["bytes"][name], int) for name in _SIZED_FILES)
            and ((version == 1 and "crc32c" not in summary) or summary[CHECKSUM_KEY] == compute_json_checksum(summary))
        )
    except ValueError, KeyError, TypeError, RecursionError:
        is_valid = False
    if not is_valid:
        raise CorruptBankError(f"{path} has invalid content or the wrong checksum")
    return summary


def _map_file(path: Path) -> mmap.mmap:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


class Bank:
    """An open bank, whose clips are indexed by their row in clips.csv.

    Unpickling reopens the bank, and raises ScenegenError if its fingerprint has changed.
    """

    def __init__(self, location: str, fingerprint: str | None = None) -> None:
        self.location = location
        self.directory = _ensure_cached_copy(location, fingerprint) if is_url(location) else Path(location)
        self.summary = read_summary(self.directory)
        self.fingerprint: str = self.summary["fingerprint"]
        self.synthetic: bool = self.summary["synthetic"]
        self.classes = Classes(tuple(self.summary.get("class_names", CLASS_NAMES)))
        if fingerprint not in (None, self.fingerprint):
            raise ScenegenError(
                f"the bank {location} has changed since this run started: expected the fingerprint {fingerprint}, got "
                f"{self.fingerprint}. "
                "Restore the original bank, or start a new run"
            )
        for name in _SIZED_FILES:
            path, size = self.directory / name, self.summary["bytes"][name]
            if not path.is_file() or path.stat().st_size != size:
                raise CorruptBankError(f"{path} is missing or does not have the expected size of {size:,} bytes")
        try:
            self._index = np.load(io.BytesIO(self._read_table(layout.INDEX_FILE)))
            self._class_ids, self._splits, self._corpora = (self._index[key] for key in ("class_id", "split", "corpus"))
            self._starts, self._stops = self._index["first_hop"], self._index["first_hop"] + self._index["hops"]
        except ValueError, IndexError, TypeError, SyntaxError, TokenError:
            raise CorruptBankError(f"{self.directory / layout.INDEX_FILE} cannot be parsed") from None
        self._mapped_audio = _map_file(self.directory / layout.AUDIO_FILE)
        self._audio = np.frombuffer(self._mapped_audio, "<i2")
        self._envelopes = np.frombuffer(_map_file(self.directory / layout.ENVELOPES_FILE), "u1")
        self._is_audio_verified, self._is_envelope_verified = bytearray(len(self)), bytearray(len(self))
        self._format1_clips = Format1Clips(self._get_stored_samples) if self.summary["scenegen_bank"] == 1 else None

    def __reduce__(self) -> tuple[Any, ...]:
        return Bank, (self.location, self.fingerprint)

    def __len__(self) -> int:
        return len(self._starts)

    def _read_table(self, name: str) -> bytes:
        """Return the content of the file `name` after verifying its checksum."""
        path = self.directory / name
        if not path.is_file():
            raise CorruptBankError(f"{path} is missing")
        content = path.read_bytes()
        if name == layout.CLIPS_FILE:
            is_valid = hashlib.sha256(content).hexdigest() == self.fingerprint
        else:
            is_valid = "crc32c" not in self.summary or compute_crc32c(content) == self.summary["crc32c"][name]
        if not is_valid:
            raise CorruptBankError(f"{path} has the wrong checksum, so it was modified after the build")
        return content

    def read_clips_table(self) -> bytes:
        """Return the verified content of clips.csv."""
        return self._read_table(layout.CLIPS_FILE)

    def iter_table_rows(self, name: str) -> Iterator[dict[str, str]]:
        """Return the rows of clips.csv or of left_out.csv."""
        return parse_table(io.StringIO(self._read_table(name).decode(errors="replace"), newline=""))

    @cached_property
    def index(self) -> np.ndarray:
        """The verified index, with one record of `INDEX_DTYPE` for each clip."""
        if self._format1_clips is None:
            return self._index
        try:
            return migrate_index(self._index, self.iter_table_rows(layout.CLIPS_FILE), self.summary["corpora"])
        except ValueError:
            raise CorruptBankError(f"{self.directory / layout.INDEX_FILE} does not match {layout.CLIPS_FILE}") from None

    def _verify_checksum(self, file_name: str, clip_index: int, values: np.ndarray, checksum_field: str) -> None:
        if compute_crc32c(values) != self.index[checksum_field][clip_index]:
            raise CorruptBankError(f"{self.directory / file_name} has the wrong checksum at clip {clip_index}")

    def _get_stored_samples(self, clip_index: int) -> np.ndarray:
        samples = self._audio[self._starts[clip_index] * layout.HOP : self._stops[clip_index] * layout.HOP]
        if not self._is_audio_verified[clip_index]:
            self._verify_checksum(layout.AUDIO_FILE, clip_index, samples, "audio_crc")
            self._is_audio_verified[clip_index] = True
        return samples

    def get_samples(self, clip_index: int) -> np.ndarray:
        """Return the clip's mono int16 samples at `BANK_RATE`."""
        return (
            self._format1_clips.get_samples(clip_index) if self._format1_clips else self._get_stored_samples(clip_index)
        )

    def get_envelope(self, clip_index: int) -> np.ndarray:
        """Return the clip's uint8 loudness envelope, with one value for each 10 ms hop."""
        if self._format1_clips:
            return self._format1_clips.get_envelope(clip_index)
        envelope = self._envelopes[self._starts[clip_index] : self._stops[clip_index]]
        if not self._is_envelope_verified[clip_index]:
            self._verify_checksum(layout.ENVELOPES_FILE, clip_index, envelope, "envelope_crc")
            self._is_envelope_verified[clip_index] = True
        return envelope

    def verify_checksums(self) -> None:
        """Verify every table and clip. Raise CorruptBankError at the first mismatch."""
        for name in (layout.CLIPS_FILE, layout.EXCLUSIONS_FILE):
            self._read_table(name)
        for clip_index in range(len(self.index)):
            self._get_stored_samples(clip_index)
            if self._format1_clips is None:
                self.get_envelope(clip_index)

    def prefetch_samples(self, clip_index: int, start_hop: int, stop_hop: int) -> None:
        """Start reading a range of hops of a clip from disk, without blocking. A large bank may not fit in memory.

        An unverified clip is prefetched completely, because its checksum covers all of it.
        """
        if not self._is_audio_verified[clip_index]:
            start_hop, stop_hop = 0, int(self._stops[clip_index] - self._starts[clip_index])
        elif self._audio.nbytes < _PREFETCH_THRESHOLD_BYTES:
            return
        start, stop = (2 * layout.HOP * (int(self._starts[clip_index]) + hop) for hop in (start_hop, stop_hop))
        start -= start % mmap.PAGESIZE
        self._mapped_audio.madvise(mmap.MADV_WILLNEED, start, stop - start)

    def group_clips_by_class(self, split: str, preferred_corpora: Sequence[str] = ()) -> dict[int, np.ndarray]:
        """Return the indices of the clips in `split` by class id, omitting classes without clips.

        A class that has clips in `preferred_corpora` is restricted to those.
        """
        clip_indices = np.flatnonzero(self._splits == SPLITS.index(split))
        clip_indices = clip_indices[np.argsort(self._class_ids[clip_indices], kind="stable")]
        class_ids, start_indices = np.unique(self._class_ids[clip_indices], return_index=True)
        clips_by_class = dict(zip(class_ids.tolist(), np.split(clip_indices, start_indices[1:]), strict=False))
        if corpus_indices := [
            corpus_index for corpus_index, name in enumerate(self.summary["corpora"]) if name in preferred_corpora
        ]:
            is_preferred = np.isin(self._corpora, corpus_indices)
            clips_by_class |= {
                class_id: class_clips[is_preferred[class_clips]]
                for class_id, class_clips in clips_by_class.items()
                if is_preferred[class_clips].any()
            }
        return clips_by_class


def open_bank(location: str | PathLike[str]) -> Bank:
    """Open the bank at a local path or a URL."""
    return Bank(str(location).rstrip("/") if is_url(location) else str(resolve_local_path(location)))
