"""The local file system: durable and atomic writes, locks, directory traversal and standard directories."""

import errno
import fcntl
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import filterfalse
from pathlib import Path
from typing import IO, Any

from scenegen.support.errors import ScenegenError

# Some cluster file systems are mounted without locks, and NFS cannot lock a directory.
_LOCK_UNSUPPORTED_ERRNOS = (errno.EBADF, errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


def validate_is_file(path: Path) -> None:
    """Raise ScenegenError if `path` is missing or is a directory."""
    if path.is_dir():
        raise ScenegenError(f"{path}: expected a file, but this is a directory")
    if not path.is_file():
        raise ScenegenError(f"{path}: there is no such file")


def _write_and_sync(file: IO[bytes], chunks: Iterable[bytes | memoryview]) -> None:
    file.writelines(chunks)
    file.flush()
    os.fsync(file.fileno())


def write_file_synced(path: Path, chunks: Iterable[bytes | memoryview]) -> None:
    """Write `chunks` to `path` and flush them to the disk."""
    with path.open("wb") as file:
        _write_and_sync(file, chunks)


@contextmanager
def _open_directory(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def sync_directory(path: Path) -> None:
    """Flush the directory's entries to the disk. An fsync of a new file does not make its name durable."""
    with _open_directory(path) as descriptor:
        os.fsync(descriptor)


@contextmanager
def _ignore_unsupported_lock() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _LOCK_UNSUPPORTED_ERRNOS:
            raise


@contextmanager
def lock_file(path: Path, *, busy_message: str | None) -> Iterator[None]:
    """Hold an exclusive lock on the file `path`, unless its file system does not support locks.

    If the lock is taken, raise ScenegenError with `busy_message`, or wait for the lock if that is None.
    """
    from filelock import FileLock, Timeout  # Imported here to keep start-up fast.

    # The kernel releases a native lock when its process is killed, whereas a soft lock's marker file would remain.
    lock = FileLock(path, blocking=busy_message is None, fallback_to_soft=False)
    with ExitStack() as cleanup:
        try:
            with _ignore_unsupported_lock():
                cleanup.enter_context(lock)
        except Timeout:
            raise ScenegenError(busy_message) from None
        yield


@contextmanager
def lock_directory(path: Path, *, busy_message: str) -> Iterator[None]:
    """Lock a directory without creating a file in it, or raise ScenegenError with `busy_message` if it is locked.

    The lock excludes only the processes of this machine.
    """
    with _open_directory(path) as descriptor:
        try:
            with _ignore_unsupported_lock():
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ScenegenError(busy_message) from None
        yield


def _is_same_file(path: Path, file: IO[Any]) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(file.fileno()))
    except FileNotFoundError:
        return False


def replace_file(path: Path, chunks: Iterable[bytes | memoryview]) -> None:
    """Replace the content of `path` atomically with `chunks`. Concurrent writers of one path are serialized."""
    partial_path = path.with_name(f".{path.name}.partial")
    while True:
        with partial_path.open("ab") as file:
            with _ignore_unsupported_lock():
                fcntl.flock(file, fcntl.LOCK_EX)  # Locking the partial file itself leaves no lock file behind.
            if not _is_same_file(partial_path, file):
                continue  # The previous writer renamed this file to `path` while this one waited for the lock.
            try:
                file.truncate(0)
                _write_and_sync(file, chunks)
                partial_path.replace(path)
            except BaseException:
                partial_path.unlink(missing_ok=True)
                raise
            return


def is_hidden(name: str) -> bool:
    return name.startswith((".", "__MACOSX"))


def traverse_directory(root: Path) -> Iterator[tuple[Path, list[str], list[str]]]:
    """Yield each directory under `root`, with the sorted names of its hidden entries and of its visible files.

    Symbolic links are followed, each directory is visited once, and hidden directories are not entered.
    """

    def raise_error(error: OSError) -> None:
        raise ScenegenError(f"{error.filename}: {error.strerror}")

    visited = set()
    for directory, subdirectories, file_names in os.walk(root, followlinks=True, onerror=raise_error):
        if (real_path := os.path.realpath(directory)) in visited:
            subdirectories.clear()
            continue
        visited.add(real_path)
        hidden_names = sorted(filter(is_hidden, subdirectories + file_names))
        subdirectories[:] = sorted(filterfalse(is_hidden, subdirectories))
        yield Path(directory), hidden_names, sorted(filterfalse(is_hidden, file_names))


def get_cache_directory(name: str) -> Path:
    """Create and return the subdirectory `name` of $SCENEGEN_CACHE, which defaults to ~/.cache/scenegen."""
    from platformdirs.unix import Unix  # The XDG location is used on macOS too. Imported here to keep start-up fast.

    directory = Path(os.environ.get("SCENEGEN_CACHE") or Unix("scenegen").user_cache_dir) / name
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def get_shipped_directory(name: str) -> Path:
    """Return the directory of built-in `recipes` or `manifests`: inside an installed wheel, or at a checkout's root."""
    package_directory = Path(__file__).parents[1]
    wheel_directory = package_directory / "shipped_data" / name
    return wheel_directory if wheel_directory.is_dir() else package_directory.parent / name


def get_free_bytes(path: Path) -> int:
    """Return the free space of the file system of `path`, which need not exist yet."""
    path = path.absolute()
    return shutil.disk_usage(next(ancestor for ancestor in (path, *path.parents) if ancestor.exists())).free


def format_bytes(byte_count: float) -> str:
    """Return a size in decimal units, such as '1.5 GB'."""
    for unit in ("B", "kB", "MB", "GB"):
        if byte_count < 999.5:
            return f"{byte_count:.3g} {unit}"
        byte_count /= 1000
    return f"{byte_count:,.2f} TB"
