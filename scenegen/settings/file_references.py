"""References to the files that a recipe uses.

A file is identified by the SHA-256 of its content, so a run can resume after the file has been moved.
"""

import glob
import hashlib
import os
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic import GetJsonSchemaHandler

from scenegen.settings.section import Section
from scenegen.support.errors import ScenegenError
from scenegen.support.filesystem import get_cache_directory, lock_file, replace_file, validate_is_file
from scenegen.support.urls import is_url, open_filesystem, resolve_local_path

_MIN_DISK_CACHED_BYTES = 100_000_000  # The checksum of a file of this size or more is cached on disk.


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@lru_cache(maxsize=1 << 16)
def _compute_cached_checksum(path: Path, size_bytes: int, ctime_ns: int) -> str:
    if size_bytes < _MIN_DISK_CACHED_BYTES:
        return _hash_file(path)
    cache_key = hashlib.sha256(repr((path, size_bytes, ctime_ns)).encode()).hexdigest()
    cache_path = get_cache_directory("checksums") / cache_key
    with suppress(OSError):
        return cache_path.read_text()
    replace_file(cache_path, [(checksum := _hash_file(path)).encode()])
    return checksum


def compute_file_checksum(path: Path) -> str:
    """Return the SHA-256 of a file, which is cached until the file's size or ctime changes."""
    validate_is_file(path)
    status = path.stat()
    return _compute_cached_checksum(path, status.st_size, status.st_ctime_ns)


def _download_file(url: str, checksum: str | None) -> Path:
    """Return the path of a cached copy of `url`, which is downloaded unless the cache has a file with `checksum`."""
    directory, suffix = get_cache_directory("files"), Path(url).suffix
    if checksum and (cached_path := directory / f"{checksum}{suffix}").exists():
        return cached_path
    partial_path = directory / f".{hashlib.sha256(url.encode()).hexdigest()}"
    with lock_file(partial_path.with_suffix(".lock"), busy_message=None):
        if checksum and cached_path.exists():  # Another process downloaded it while this one waited for the lock.
            return cached_path
        with open_filesystem(url) as (filesystem, remote_path):
            if not filesystem.isfile(remote_path):
                raise ScenegenError(f"{url}: there is no such file")
            filesystem.get_file(remote_path, str(partial_path))
        return partial_path.replace(directory / f"{_hash_file(partial_path)}{suffix}")


class FileReference(Section):
    path: str
    sha256: str
    listed_sha256: str = ""  # For an RIR manifest, the combined checksum of the audio files that it lists.

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    def get_local_path(self) -> Path:
        """Return the local path of the file, downloading it if necessary, after verifying its checksum."""
        path = _download_file(self.path, self.sha256) if is_url(self.path) else Path(self.path)
        if compute_file_checksum(path) != self.sha256:
            raise ScenegenError(
                f"{self.path} has changed since the recipe was loaded (its SHA-256 differs); "
                "restore the file, or load the recipe again"
            )
        return path

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return {"type": ["string", "object"]}


def _list_candidate_paths(name: str, recipe_directory: Path) -> list[str]:
    """Return `name` resolved against `recipe_directory`, and then against the working directory."""
    return [os.path.normpath(resolve_local_path(base / Path(name).expanduser())) for base in (recipe_directory, Path())]


def resolve_file(name: str, recipe_directory: Path) -> dict[str, str]:
    """Return the keys of a FileReference for a path or URL in a recipe."""
    if is_url(name):
        return {"path": name, "sha256": compute_file_checksum(_download_file(name, None))}
    candidates = _list_candidate_paths(name.removeprefix("file://"), recipe_directory)
    path = next(filter(os.path.exists, candidates), candidates[0])
    return {"path": path, "sha256": compute_file_checksum(Path(path))}


def resolve_file_pattern(pattern: str, recipe_directory: Path) -> list[dict[str, str]]:
    """Return the keys of a FileReference for each match of `pattern`, a path or URL that may contain wildcards."""
    if not glob.has_magic(pattern) or any(map(os.path.exists, _list_candidate_paths(pattern, recipe_directory))):
        return [resolve_file(pattern, recipe_directory)]
    if is_url(pattern):
        with open_filesystem(pattern) as (filesystem, remote_pattern):
            matches = [filesystem.unstrip_protocol(name) for name in filesystem.glob(remote_pattern)]
    else:
        candidates = _list_candidate_paths(pattern, Path(glob.escape(str(recipe_directory))))
        matches = next(filter(None, (glob.glob(path, recursive=True) for path in candidates)), [])  # noqa: PTH207
    if not matches:
        raise ScenegenError(f"{pattern}: no file matches this pattern")
    return [resolve_file(name, recipe_directory) for name in sorted(matches)]


def strip_file_paths(settings: Any) -> Any:
    """Return serialized `settings` with an empty path in each file reference, so that files compare by checksum."""
    if isinstance(settings, list):
        return list(map(strip_file_paths, settings))
    if not isinstance(settings, dict):
        return settings
    if settings.keys() >= {"path", "sha256"}:
        return settings | {"path": ""}
    return {key: strip_file_paths(value) for key, value in settings.items()}
