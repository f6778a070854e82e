"""The file operations that a store needs. `local` implements them for a directory, and `remote` for a URL.

A key is a file's path relative to the root of the store.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from scenegen.store.chunks import Bytes
from scenegen.support.errors import ScenegenError
from scenegen.support.filesystem import format_bytes

ReadRequest = tuple[str, int | None, int | None]  # (key, start, stop), with byte offsets as in a slice

MARKER_DIRECTORY = "markers"
SCRATCH_DIRECTORY = f"{MARKER_DIRECTORY}/.scratch"


class StagedWrite(Protocol):
    """A set of files that readers cannot see until they are committed."""

    def append_bytes(self, key: str, *buffers: Bytes) -> None:
        """Append `buffers` to the staged file `key`."""

    def commit_files(self, *, overwrite: bool) -> list[str]:
        """Commit each file atomically and durably. Return the keys that were skipped because they already exist."""


class Storage(Protocol):
    """The directory or URL prefix that contains a store."""

    def read_ranges(self, requests: Sequence[ReadRequest]) -> list[bytes | None]:
        """Return the bytes of each request, or None if its file does not exist."""

    def begin_write(self) -> AbstractContextManager[StagedWrite]:
        """Start a staged write. Uncommitted files are discarded when the context exits."""

    def remove_files(self, keys: Iterable[str]) -> None:
        """Delete the files `keys`, ignoring those that do not exist."""

    def list_names(self, prefix: str = "") -> list[str]:
        """Return the names in the subdirectory `prefix`, except hidden ones."""

    def list_sizes(self, prefix: str) -> dict[str, int]:
        """Return the size in bytes of each file in the subdirectory `prefix`, by name."""

    def get_free_bytes(self) -> int | None:
        """Return the available space, or None if it is unknown."""

    def lock_for_writing(self) -> AbstractContextManager[None]:
        """Exclude other runs if the backend supports locks, and delete the partial files of killed runs."""


def read_file(storage: Storage, key: str) -> bytes | None:
    """Return the content of the file `key`, or None if it does not exist."""
    return storage.read_ranges([(key, None, None)])[0]


def write_files(storage: Storage, files: Mapping[str, bytes], *, overwrite: bool = True) -> None:
    """Write each of `files`, a mapping from key to content, atomically."""
    with storage.begin_write() as staged:
        for key, content in files.items():
            staged.append_bytes(key, content)
        staged.commit_files(overwrite=overwrite)


def validate_disk_space(
    location: object, free_bytes: int | None, required_bytes: float, item_count: int, unit: str, *, hint: str = ""
) -> None:
    """Raise ScenegenError if `required_bytes` exceeds the `free_bytes` of `location`, which are None if unknown.

    The space is for `item_count` items, and `unit` is their plural name. `hint` is appended to the message.
    """
    if free_bytes is not None and required_bytes > free_bytes:
        raise ScenegenError(
            f"insufficient disk space in {location}: {item_count:,} {unit} need about {format_bytes(required_bytes)}, "
            f"but {format_bytes(free_bytes)} is free, enough for about "
            f"{int(item_count * free_bytes / required_bytes):,}. Lower --scenes or write to another disk{hint}"
        )
