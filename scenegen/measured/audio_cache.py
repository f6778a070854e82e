"""A disk cache of decoded audio. Each entry is decoded once per machine, and memory-mapped by all workers.

An entry is a `.f32` file of consecutive float32 blocks, and a `.json` index with the metadata of each block.
"""

import json
import mmap
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from scenegen.support.checksums import CHECKSUM_KEY, compute_crc32c, compute_json_checksum
from scenegen.support.errors import ScenegenError
from scenegen.support.filesystem import get_cache_directory, lock_file, replace_file

_VERSION = 3  # increment it whenever the same input file would give a different entry
_METADATA_KEY = "facts"  # the key of the blocks' metadata in the index

AudioBlock = tuple[np.ndarray, dict[str, Any]]  # samples [channels, n] and their metadata


@lru_cache(maxsize=256)
def _map_file(path: Path, checksum: str) -> mmap.mmap:
    """Memory-map `path`. `checksum` is only part of the LRU key, so that a rewritten entry is mapped again."""
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


@dataclass(frozen=True)
class CachedAudio:
    """One cache entry. Entries compare by the checksum of their index."""

    checksum: str
    path: Path = field(compare=False)
    metadata: list[dict[str, Any]] = field(compare=False, repr=False)  # one item per block

    def read_samples(self, block_index: int) -> np.ndarray:
        """Return a block as read-only float32 [channels, n], after verifying its checksum."""
        (start, stop), metadata = self.metadata[block_index]["bytes"], self.metadata[block_index]
        content = memoryview(_map_file(self.path, self.checksum))[start:stop]
        if compute_crc32c(content) != metadata["crc32c"]:
            self.path.with_suffix(".json").unlink(missing_ok=True)
            _map_file.cache_clear()
            raise ScenegenError(
                f"the cache file {self.path} is corrupt: checksum mismatch in block {block_index}. "
                "Run the same command again to rebuild it"
            )
        return np.frombuffer(content, np.float32).reshape(metadata["channels"], -1)


def _open_entry(path: Path) -> CachedAudio | None:
    """Return the entry at `path`, or None if it is missing, truncated or has a corrupt index."""
    try:
        index = json.loads(path.with_suffix(".json").read_bytes())
        is_valid = (
            index[CHECKSUM_KEY] == compute_json_checksum(index)
            and path.stat().st_size == index[_METADATA_KEY][-1]["bytes"][1]
        )
    except OSError, ValueError, KeyError, TypeError:
        return None
    return CachedAudio(index[CHECKSUM_KEY], path, index[_METADATA_KEY]) if is_valid else None


def load_cached_audio(cache_key: Any, generate_blocks: Callable[[], Iterator[AudioBlock]]) -> CachedAudio:
    """Return the entry for the JSON-serializable `cache_key`. On a cache miss, write it from `generate_blocks`."""
    path = get_cache_directory("measured") / f"{compute_json_checksum({'version': _VERSION, 'of': cache_key})}.f32"
    if entry := _open_entry(path):
        return entry
    metadata: list[dict[str, Any]] = []

    def serialize_blocks() -> Iterator[bytes]:
        for samples, block_metadata in generate_blocks():
            content, start = samples.astype(np.float32).tobytes(), metadata[-1]["bytes"][1] if metadata else 0
            storage_metadata = {
                "bytes": [start, start + len(content)],
                "channels": len(samples),
                "crc32c": compute_crc32c(content),
            }
            metadata.append(block_metadata | storage_metadata)
            yield content

    with lock_file(path.with_suffix(".lock"), busy_message=None):
        if entry := _open_entry(path):  # another process wrote it while this one waited for the lock
            return entry
        replace_file(path, serialize_blocks())
        checksum = compute_json_checksum({_METADATA_KEY: metadata})
        replace_file(
            path.with_suffix(".json"), [json.dumps({_METADATA_KEY: metadata, CHECKSUM_KEY: checksum}).encode()]
        )
    return CachedAudio(checksum, path, metadata)


def load_cached_metadata(cache_key: Any, compute_metadata: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """Return the JSON object that is cached for `cache_key`. On a cache miss, call `compute_metadata`."""
    entry = load_cached_audio(["metadata", cache_key], lambda: iter([(np.zeros((1, 1)), compute_metadata())]))
    return entry.metadata[0]
