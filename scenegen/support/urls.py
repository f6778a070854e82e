"""Locations that may be local paths or URLs, and access to remote file systems through fsspec."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any

from scenegen.support.errors import ScenegenError


def is_url(location: str | PathLike[str]) -> bool:
    """Return whether `location` is a remote URL. A file:// URL counts as a local path."""
    return "://" in str(location).removeprefix("file://")


def resolve_local_path(location: str | PathLike[str]) -> Path:
    """Return `location` as an absolute path, which stays valid in a worker with a different working directory."""
    return Path(str(location).removeprefix("file://")).expanduser().absolute()


@cache
def _connect_filesystem(url: str, pid: int) -> tuple[Any, str]:
    """Return a client and the path of `url`. `pid` is part of the cache key, because a client hangs after a fork."""
    from fsspec.core import url_to_fs

    try:
        return url_to_fs(url, use_listings_cache=False, skip_instance_cache=True)
    except ImportError as error:
        remedy = "install scenegen with its s3 extra: pip install '.[s3]'" if url.startswith("s3") else error
        raise ScenegenError(f"{url}: {remedy}") from None


@contextmanager
def open_filesystem(url: str) -> Iterator[tuple[Any, str]]:
    """Yield the fsspec file system of `url` and the path within it.

    Each client library has different exception types, so every exception is converted to ScenegenError.
    """
    try:
        yield _connect_filesystem(url, os.getpid())
    except ScenegenError:
        raise
    except Exception as error:
        raise ScenegenError(f"{url}: {error or type(error).__name__}") from error
