"""Storage in a local directory. Each file is written under a temporary name, synced, and then renamed."""

import errno
import os
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from scenegen.store.chunks import Bytes
from scenegen.store.storage import MARKER_DIRECTORY, SCRATCH_DIRECTORY, ReadRequest
from scenegen.support.filesystem import get_free_bytes, lock_file, sync_directory

_WRITE_BACK_BYTES = 1 << 22
_MAX_READ_BYTES = 1 << 30  # one system call returns at most 2 GiB


def _start_write_back(file: BinaryIO) -> None:
    """Start writing `file` to disk asynchronously, and drop it from the page cache.

    Disk writes then overlap with rendering, and a large store does not evict the bank from the page cache.
    """
    file.flush()
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _move_unless_present(temporary_path: str, target_path: Path) -> bool:
    """Create `target_path` from `temporary_path` unless it exists. Return whether it was created."""
    try:
        os.link(temporary_path, target_path)
    except FileExistsError:
        return False
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS):
            raise
        # The file system does not support hard links, as with exFAT.
        if target_path.exists():
            return False
        Path(temporary_path).replace(target_path)
    return True


class LocalStagedWrite:
    """Implements `StagedWrite` with temporary files in the store's scratch directory."""

    def __init__(self, root: Path, cleanup: ExitStack) -> None:
        self._root, self._cleanup = root, cleanup
        self._files: dict[str, BinaryIO] = {}

    def append_bytes(self, key: str, *buffers: Bytes) -> None:
        if key not in self._files:
            # The scratch directory is not created here, so a stale worker cannot recreate a deleted store.
            temporary_path = self._root / SCRATCH_DIRECTORY / uuid.uuid4().hex
            self._cleanup.callback(temporary_path.unlink, missing_ok=True)
            self._files[key] = self._cleanup.enter_context(temporary_path.open("wb"))
        file = self._files[key]
        previous_size = file.tell()
        file.writelines(buffers)
        if file.tell() // _WRITE_BACK_BYTES > previous_size // _WRITE_BACK_BYTES:
            _start_write_back(file)

    def commit_files(self, *, overwrite: bool) -> list[str]:
        for file in self._files.values():
            _start_write_back(file)
        for file in self._files.values():
            os.fsync(file.fileno())
        existing_keys = []
        for key, file in self._files.items():
            (self._root / key).parent.mkdir(exist_ok=True)
            if overwrite:
                Path(file.name).replace(self._root / key)
            elif not _move_unless_present(file.name, self._root / key):
                existing_keys.append(key)
        for directory in {(self._root / key).parent for key in self._files}:
            sync_directory(directory)
        return existing_keys


class LocalStorage:
    """Implements `Storage` for the directory `path`."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def __str__(self) -> str:
        return str(self.path)

    def _read_range(self, key: str, start: int | None, stop: int | None) -> bytes | None:
        try:
            descriptor = os.open(f"{self.path}/{key}", os.O_RDONLY)
        except FileNotFoundError, NotADirectoryError:
            return None
        try:
            start_offset, stop_offset, _ = slice(start, stop).indices(os.fstat(descriptor).st_size)
            if stop_offset - start_offset > _MAX_READ_BYTES:
                with open(descriptor, "rb", closefd=False) as file:
                    file.seek(start_offset)
                    return file.read(stop_offset - start_offset)
            return os.pread(descriptor, max(0, stop_offset - start_offset), start_offset)
        finally:
            os.close(descriptor)

    def read_ranges(self, requests: Sequence[ReadRequest]) -> list[bytes | None]:
        return [self._read_range(*request) for request in requests]

    @contextmanager
    def begin_write(self) -> Iterator[LocalStagedWrite]:
        try:
            with ExitStack() as cleanup:
                yield LocalStagedWrite(self.path, cleanup)
        except OSError as error:
            error.filename = error.filename or str(self.path)  # ENOSPC from a write has no file name
            raise

    def remove_files(self, keys: Iterable[str]) -> None:
        for key in keys:
            (self.path / key).unlink(missing_ok=True)

    def list_names(self, prefix: str = "") -> list[str]:
        try:
            return [name for name in os.listdir(self.path / prefix) if name[0] != "."]  # noqa: PTH208 - faster
        except FileNotFoundError:
            return []

    def list_sizes(self, prefix: str) -> dict[str, int]:
        sizes = {}
        for name in self.list_names(prefix):
            with suppress(FileNotFoundError):
                sizes[name] = os.stat(f"{self.path}/{prefix}/{name}").st_size  # noqa: PTH116 - faster
        return sizes

    def get_free_bytes(self) -> int:
        # The partial files of a killed run count as free space, because they are deleted before the next write.
        return get_free_bytes(self.path) + sum(self.list_sizes(SCRATCH_DIRECTORY).values())

    @contextmanager
    def lock_for_writing(self) -> Iterator[None]:
        def remove_scratch_files() -> None:
            self.remove_files(f"{SCRATCH_DIRECTORY}/{name}" for name in self.list_names(SCRATCH_DIRECTORY))

        (self.path / SCRATCH_DIRECTORY).mkdir(parents=True, exist_ok=True)
        with lock_file(
            self.path / MARKER_DIRECTORY / ".lock", busy_message=f"another run is writing {self}; wait until it ends"
        ):
            remove_scratch_files()
            try:
                yield
            finally:
                remove_scratch_files()
