"""The journal of an export, and the CSV tables of events and credits that are generated from it.

The journal lists the files of each exported scene, so a resumed export can verify them without rendering the scene.
"""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from scenegen.datasets.examples import Scenes
from scenegen.exports.files import validate_unedited
from scenegen.exports.formats import ExportFormat
from scenegen.exports.wav import EVENT_COLUMNS, EVENTS_FILE
from scenegen.store.credits import CREDITS_DIRECTORY, build_clip_credits, build_file_credits, format_credits
from scenegen.support.checksums import compute_crc32c
from scenegen.support.csv_io import format_table
from scenegen.support.filesystem import lock_file, replace_file


def _format_checksum(content: bytes) -> bytes:
    return b"%08x" % compute_crc32c(content)


class JournalEntry(NamedTuple):
    """The record of one exported scene."""

    scene_index: int
    checksums: dict[str, int]  # the CRC32C of each file, by path relative to the output directory
    clip_indices: list[int]  # the bank clips that the scene uses
    event_rows: list[list]  # the scene's rows of events.csv, if the format has that table
    is_new: bool = False  # whether this run wrote any of the files; not stored


class Journal:
    """An append-only file with one line per scene: a checksum, followed by the entry as JSON.

    A corrupt line is ignored. The files of its scene are then compared with the rendered scene.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self.entries: dict[int, JournalEntry] = {}
        for line in path.read_bytes().splitlines() if path.exists() else ():
            checksum, _, payload = line.partition(b" ")
            if checksum == _format_checksum(payload):
                entry = JournalEntry(*json.loads(payload))
                self.entries[entry.scene_index] = entry

    def append_entries(self, entries: Iterable[JournalEntry]) -> None:
        with self._path.open("ab") as file:
            for entry in entries:
                self.entries[entry.scene_index], payload = entry, json.dumps(entry[:-1]).encode()
                # The newline comes first, to terminate any partial line from a killed process.
                file.write(b"\n%s %s" % (_format_checksum(payload), payload))


@dataclass(frozen=True)
class GeneratedTable:
    """A CSV file that is regenerated as scenes are added, but only if the user has not edited it."""

    path: Path
    metadata_directory: Path
    format_content: Callable[[], str]  # returns the content for the scenes that the journals list

    def _get_metadata_path(self, suffix: str) -> Path:
        return self.metadata_directory / f"{self.path.name}.{suffix}"

    def _read_checksums(self) -> list[bytes]:
        """Return the checksums of the versions of the table that the export wrote most recently."""
        path = self._get_metadata_path("checksums")
        return path.read_bytes().split() if path.exists() else []

    def _write_checksums(self, contents: Iterable[bytes]) -> None:
        replace_file(self._get_metadata_path("checksums"), [b" ".join(map(_format_checksum, contents))])

    def validate_unedited(self) -> None:
        """Raise ScenegenError if the table is known to be edited. Call this before adding scenes to the journals."""
        with lock_file(self._get_metadata_path("lock"), busy_message=None):
            checksums = self._read_checksums()
            if not self.path.exists() or _format_checksum(actual := self.path.read_bytes()) in checksums:
                return
            expected = self.format_content().encode()
            if checksums:
                validate_unedited(self.path, actual, expected)
            elif actual == expected:  # earlier releases wrote no checksums
                self._write_checksums([actual])

    def update_file(self) -> None:
        """Regenerate the table from the journals. Raise ScenegenError if it was edited."""
        with lock_file(self._get_metadata_path("lock"), busy_message=None):
            actual, expected = self.path.read_bytes() if self.path.exists() else b"", self.format_content().encode()
            if self.path.exists() and _format_checksum(actual) not in self._read_checksums():
                validate_unedited(self.path, actual, expected)
            if actual != expected:
                self._write_checksums([actual, expected])  # a killed process may leave either version
                self.path.parent.mkdir(exist_ok=True)
                replace_file(self.path, [expected])
            self._write_checksums([expected])


def _read_journals(metadata_directory: Path, pattern: str) -> Iterable[dict[int, JournalEntry]]:
    """Yield the entries of each journal whose name matches the glob `pattern`."""
    return (Journal(path).entries for path in sorted(metadata_directory.glob(f"{pattern}.journal")))


def _format_credits_table(data: Scenes, metadata_path: Path) -> str:
    """Return the credits of an export as CSV. One table covers the MIC and FOA journals of the same recipe."""
    journals = _read_journals(metadata_path.parent, f"{metadata_path.name}.*")
    clips_by_scene = {index: entry.clip_indices for entries in journals for index, entry in entries.items()}
    clip_rows = data.read_clip_rows()
    use_counts = np.bincount([clip for clips in clips_by_scene.values() for clip in clips], minlength=len(clip_rows))
    return format_credits(build_clip_credits(clip_rows, use_counts, data.classes) + build_file_credits(data.recipe))


def _format_events_table(metadata_directory: Path) -> str:
    """Return the events of all exports in the output directory as CSV."""
    journals = _read_journals(metadata_directory, "*")
    return format_table(
        EVENT_COLUMNS, (row for entries in journals for _, entry in sorted(entries.items()) for row in entry.event_rows)
    )


def list_tables(data: Scenes, export_format: ExportFormat, metadata_path: Path) -> list[GeneratedTable]:
    """Return the tables of the export whose metadata file is `metadata_path`."""
    directory, tables = metadata_path.parent, []
    if "audio" in export_format.fields:
        path = directory.parent / CREDITS_DIRECTORY / f"{metadata_path.name}.csv"
        tables.append(GeneratedTable(path, directory, partial(_format_credits_table, data, metadata_path)))
    if export_format.build_event_rows:
        path = directory.parent / EVENTS_FILE
        tables.append(GeneratedTable(path, directory, partial(_format_events_table, directory)))
    return tables
