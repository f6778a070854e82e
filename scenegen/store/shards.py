"""Write shards, and record the finished ones with marker files.

A shard is finished only when its marker exists. The marker is named `<shard index>-<scene count>`, so one directory
listing shows all finished shards. It contains the size and digest of each of the shard's files.

Concurrent writers of a shard need no lock, because they can differ only in how many of its scenes they write.
A full shard may overwrite any file. A partial shard overwrites nothing: if different files already exist, the full
shard is written instead. A stale worker from a killed run therefore cannot remove scenes.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from scenegen.fields import Example
from scenegen.store import chunks
from scenegen.store.layout import StoreLayout
from scenegen.store.storage import MARKER_DIRECTORY, Storage, read_file, write_files

ShardSceneCounts = dict[int, int]  # the scene count of each finished shard, by shard index
RenderFunction = Callable[[int], Example]  # returns the example with the given scene index


def format_marker_key(shard: int, scene_count: int) -> str:
    return f"{MARKER_DIRECTORY}/{shard}-{scene_count}"


def list_markers(storage: Storage) -> list[tuple[int, int]]:
    """Return the sorted (shard index, scene count) of all markers. A partial shard that was extended has two."""
    matches = (re.fullmatch(r"(\d+)-(\d+)", name) for name in storage.list_names(MARKER_DIRECTORY))
    return sorted((int(match[1]), int(match[2])) for match in matches if match)


def find_finished_shards(storage: Storage, layout: StoreLayout) -> ShardSceneCounts:
    """Return the scene count of each shard that has a marker and all of its files."""
    finished = dict(list_markers(storage))
    for name in layout.fields if finished else ():
        file_names = set(storage.list_names(name))
        prefix, suffix = layout.format_file_name(name, -1).split("-1")
        finished = {shard: count for shard, count in finished.items() if f"{prefix}{shard}{suffix}" in file_names}
    return finished


def count_contiguous_scenes(layout: StoreLayout, finished: ShardSceneCounts, *, known_count: int = 0) -> int:
    """Return the number of contiguous finished scenes from index 0. The first `known_count` are not rechecked."""
    shard = known_count // layout.shard_scenes
    while finished.get(shard) == layout.shard_scenes:
        shard += 1
    return shard * layout.shard_scenes + finished.get(shard, 0)


def encode_shard(
    layout: StoreLayout, shard: int, scene_count: int, render_scene: RenderFunction
) -> Iterator[tuple[str, chunks.Chunk]]:
    """Render the first `scene_count` scenes of `shard`. Yield (array name, chunk), in file order for each array."""
    chunk_lengths: dict[str, list[int]] = {name: [] for name in layout.fields if layout.has_chunk_per_scene(name)}
    small_arrays = {
        name: field.allocate_array(layout.shard_scenes)
        for name, field in layout.fields.items()
        if name not in chunk_lengths
    }
    for position in range(scene_count):
        example = render_scene(shard * layout.shard_scenes + position)
        for name, values in small_arrays.items():
            values[position] = example[name]
        for name in chunk_lengths:
            chunk = chunks.encode_chunk(example[name], layout.get_codec(name))
            chunk_lengths[name].append(sum(map(len, chunk)))
            yield name, chunk
    for name in chunk_lengths:
        yield name, chunks.encode_index(chunk_lengths[name], layout.shard_scenes)
    for name, values in small_arrays.items():
        yield name, chunks.encode_chunk(values, layout.get_codec(name))


def split_file(layout: StoreLayout, name: str, data: bytes) -> Sequence[chunks.Bytes]:
    """Split a file of the array `name` into chunks, in the order of `encode_shard`, and verify their checksums."""
    file_chunks = (
        chunks.split_shard(data, layout.shard_scenes) if layout.has_chunk_per_scene(name) else [memoryview(data)]
    )
    for chunk in file_chunks:
        chunks.verify_checksum(chunk)
    return file_chunks


def _has_digest(storage: Storage, layout: StoreLayout, name: str, shard: int, digest: int) -> bool:
    """Return whether the stored file of the array `name` for `shard` is valid and has the given `digest`."""
    data = read_file(storage, layout.format_key(name, shard)) or b""
    try:
        return chunks.compute_digest(split_file(layout, name, data)) == digest
    except chunks.CorruptChunkError:
        return False


def write_shard(
    storage: Storage,
    layout: StoreLayout,
    shard: int,
    scene_count: int,
    render_scene: RenderFunction,
    before_commit: Callable[[], None],
) -> tuple[int, int]:
    """Write at least the first `scene_count` scenes of `shard`. Return the number of scenes and bytes written.

    `before_commit` is called after rendering, and can abort the write by raising an exception.
    """
    sizes: dict[str, int] = defaultdict(int)
    checksums = defaultdict(list)
    with storage.begin_write() as staged:
        for name, (content, checksum) in encode_shard(layout, shard, scene_count, render_scene):
            staged.append_bytes(layout.format_key(name, shard), content, checksum)
            sizes[name] += len(content) + len(checksum)
            checksums[name].append(checksum)
        before_commit()
        existing_keys = staged.commit_files(overwrite=scene_count == layout.shard_scenes)
    marker = {name: [sizes[name], chunks.compute_digest(checksums[name])] for name in layout.fields}
    for name, (_, digest) in marker.items():
        if layout.format_key(name, shard) in existing_keys and not _has_digest(storage, layout, name, shard, digest):
            return write_shard(storage, layout, shard, layout.shard_scenes, render_scene, before_commit)
    write_files(storage, {format_marker_key(shard, scene_count): json.dumps(marker).encode()})
    return scene_count, sum(sizes.values())
