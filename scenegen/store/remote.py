"""Storage at a URL. Object uploads are atomic, so no renaming or syncing is needed."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from http import HTTPStatus
from typing import Any

from scenegen.store.chunks import Bytes
from scenegen.store.storage import ReadRequest
from scenegen.support.urls import open_filesystem

_MAX_CONCURRENT_UPLOADS = 8
_CONFLICT_BACKOFF_S = (0.2, 0.5, 1, 2, 5)


def _get_http_status(error: BaseException) -> int | None:
    """Return the HTTP status code that caused an s3fs `error`, or None.

    The errno is not enough: s3fs maps dozens of server errors, including an expired token, to the same one.
    """
    reply = getattr(error.__cause__, "response", None)
    return reply.get("ResponseMetadata", {}).get("HTTPStatusCode") if isinstance(reply, dict) else None


def _create_object(filesystem: Any, path: str, content: bytes) -> bool:
    """Write an object unless it exists. Return whether it was written."""
    delays_s = list(_CONFLICT_BACKOFF_S)
    while True:
        try:
            filesystem.pipe_file(path, content, mode="create")
            return True
        except OSError as error:
            # HTTP 409 means that another upload was in progress. The retry shows whether that upload succeeded.
            if _get_http_status(error) == HTTPStatus.CONFLICT and delays_s:
                time.sleep(delays_s.pop(0))
            elif isinstance(error, FileExistsError) or _get_http_status(error) == HTTPStatus.PRECONDITION_FAILED:
                return False
            else:
                raise


class RemoteStagedWrite:
    """Implements `StagedWrite` by buffering the files in memory."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._buffers: dict[str, list[Bytes]] = defaultdict(list)

    def append_bytes(self, key: str, *buffers: Bytes) -> None:
        self._buffers[key] += buffers

    def commit_files(self, *, overwrite: bool) -> list[str]:
        with open_filesystem(self._url) as (filesystem, root), ThreadPoolExecutor(_MAX_CONCURRENT_UPLOADS) as pool:

            def upload_file(key: str) -> bool:
                """Upload the file `key`. Return False if it was skipped because it exists."""
                path, content = f"{root}/{key}", b"".join(self._buffers[key])
                if not overwrite:
                    return _create_object(filesystem, path, content)
                filesystem.pipe_file(path, content)
                return True

            results = pool.map(upload_file, self._buffers)
            return [key for key, is_uploaded in zip(self._buffers, results, strict=True) if not is_uploaded]


class RemoteStorage:
    """Implements `Storage` for an fsspec URL, such as s3://bucket/prefix."""

    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")

    def __str__(self) -> str:
        return self.url

    @staticmethod
    def _unwrap_result(result: bytes | Exception) -> bytes | None:
        """Return the bytes of a range request, or None for a missing object. Raise any other error."""
        if isinstance(result, FileNotFoundError):
            return None
        if isinstance(result, OSError) and _get_http_status(result) == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return b""  # the range is beyond the end of a truncated object
        if isinstance(result, Exception):
            raise result
        return result

    def read_ranges(self, requests: Sequence[ReadRequest]) -> list[bytes | None]:
        if not requests:
            return []
        keys, starts, stops = map(list, zip(*requests, strict=True))
        with open_filesystem(self.url) as (filesystem, root):
            results = filesystem.cat_ranges([f"{root}/{key}" for key in keys], starts, stops, on_error="return")
            return list(map(self._unwrap_result, results))

    @contextmanager
    def begin_write(self) -> Iterator[RemoteStagedWrite]:
        yield RemoteStagedWrite(self.url)

    def remove_files(self, keys: Iterable[str]) -> None:
        with open_filesystem(self.url) as (filesystem, root):
            for key in keys:
                if filesystem.isfile(f"{root}/{key}"):
                    filesystem.rm_file(f"{root}/{key}")

    def list_sizes(self, prefix: str) -> dict[str, int]:
        with open_filesystem(self.url) as (filesystem, root):
            try:
                entries = filesystem.ls(f"{root}/{prefix}".rstrip("/"), detail=True)
            except FileNotFoundError:
                return {}
        sizes = {entry["name"].rpartition("/")[2]: entry["size"] for entry in entries}
        return {name: size for name, size in sizes.items() if name and name[0] != "."}

    def list_names(self, prefix: str = "") -> list[str]:
        return list(self.list_sizes(prefix))

    def get_free_bytes(self) -> None:
        return None

    def lock_for_writing(self) -> AbstractContextManager[None]:
        return nullcontext()
