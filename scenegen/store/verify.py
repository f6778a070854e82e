"""Find the missing and corrupt files of a store."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from scenegen.recipe.loading import reload_recipe
from scenegen.recipe.models import Targets
from scenegen.sampling.random_streams import make_rng_factory
from scenegen.sampling.rooms import sample_room
from scenegen.store import chunks
from scenegen.store.credits import CLIP_TABLE_KEY, find_clip_table
from scenegen.store.layout import StoreLayout
from scenegen.store.metadata import (
    BACKUP_METADATA_KEY,
    METADATA_KEY,
    is_valid_array_metadata,
    is_valid_group_metadata,
    parse_json_object,
    read_array_metadata,
)
from scenegen.store.shards import ShardSceneCounts, format_marker_key, list_markers, split_file
from scenegen.store.storage import Storage, read_file
from scenegen.support.errors import ScenegenError
from scenegen.support.progress import create_progress_bar
from scenegen.support.system_resources import map_in_threads
from scenegen.targets.validation import find_label_errors

Marker = dict[str, tuple[int, int]]  # the (size in bytes, digest) of a shard's file, by array name

_MARKER_BATCH_SIZE = 256


class Problem(NamedTuple):
    """A file that must be rewritten."""

    key: str
    cause: str
    shard: int | None = None  # None if the file belongs to no shard


def _find_metadata_problems(storage: Storage, layout: StoreLayout) -> Iterator[Problem]:
    for key in (METADATA_KEY, *[BACKUP_METADATA_KEY] * (layout.attributes["scenegen_store"] > 1)):
        if not is_valid_group_metadata(storage, key):
            yield Problem(key, "the group metadata is missing or corrupt")
    for name, metadata in read_array_metadata(storage, list(layout.fields)).items():
        if not is_valid_array_metadata(metadata, layout, name):
            yield Problem(f"{name}/{METADATA_KEY}", "the array metadata is missing or does not match the array")
    if find_clip_table(storage, layout) is None:
        yield Problem(CLIP_TABLE_KEY, "the clip table is missing or does not match the bank fingerprint")


def _validate_format1_recipe(storage: Storage, layout: StoreLayout) -> None:
    """Raise ScenegenError unless the stored recipe reproduces the room size of scene 0.

    Store format 1 has no checksum of the recipe. This comparison detects at least a modified seed.
    """
    recipe = reload_recipe(layout.attributes["recipe"])
    with suppress(chunks.CorruptChunkError):
        room_size = layout.decode_chunk("room_size", read_file(storage, layout.format_key("room_size", 0)) or b"")[0]
        if not np.allclose(room_size, sample_room(recipe.room, make_rng_factory(recipe, 0)).size):
            raise ScenegenError(
                f"{storage}/{METADATA_KEY} is corrupt: its recipe does not reproduce the stored room_size of scene 0"
                "; render the store again to a new --out"
            )


def _read_markers(
    storage: Storage, layout: StoreLayout, scene_counts: ShardSceneCounts
) -> Iterator[tuple[int, Marker | None]]:
    """Yield (shard index, marker) for each shard in `scene_counts`. The marker is None if it is corrupt."""
    shards = list(scene_counts)
    for start in range(0, len(shards), _MARKER_BATCH_SIZE):
        batch = shards[start : start + _MARKER_BATCH_SIZE]
        contents = storage.read_ranges([(format_marker_key(shard, scene_counts[shard]), None, None) for shard in batch])
        for shard, marker in zip(batch, map(parse_json_object, contents), strict=True):
            is_valid = all(isinstance(marker.get(name), list) and len(marker[name]) == 2 for name in layout.fields)
            yield shard, marker if is_valid else None


def _find_content_problems(
    storage: Storage, layout: StoreLayout, targets: Targets, shard: int, scene_count: int, marker: Marker
) -> list[Problem]:
    """Return the files of `shard` with a wrong checksum or digest, or else the first inconsistent label."""
    problems, array_chunks = [], {}
    files = storage.read_ranges([(layout.format_key(name, shard), None, None) for name in layout.fields])
    for name, data in zip(layout.fields, files, strict=True):
        try:
            array_chunks[name] = split_file(layout, name, data or b"")
            if chunks.compute_digest(array_chunks[name]) != marker[name][1] or (
                layout.has_chunk_per_scene(name) and len(array_chunks[name]) <= scene_count
            ):
                raise chunks.CorruptChunkError(
                    "the digest or chunk count does not match the shard's marker "
                    "(the record of checksums that is written when a shard of scenes is complete)"
                )
        except chunks.CorruptChunkError as error:
            problems.append(Problem(layout.format_key(name, shard), str(error), shard))
    if problems:
        return problems
    small_arrays = {
        name: layout.decode_chunk(name, array_chunks[name][0])
        for name in array_chunks
        if not layout.has_chunk_per_scene(name)
    }
    classes = layout.classes
    for position in range(scene_count):
        example = {
            name: small_arrays[name][position]
            if name in small_arrays
            else layout.decode_chunk(name, array_chunks[name][position])
            for name in array_chunks
        }
        for name, cause in find_label_errors(example, targets, classes):
            scene_index = shard * layout.shard_scenes + position
            return [Problem(layout.format_key(name, shard), f"scene {scene_index}: {cause}", shard)]
    return []


def find_problems(storage: Storage, layout: StoreLayout, *, deep: bool, thread_count: int) -> list[Problem]:
    """Verify the metadata, markers and file sizes. With `deep`, also verify all checksums and all labels."""
    if layout.attributes["scenegen_store"] == 1:
        _validate_format1_recipe(storage, layout)
    problems = list(_find_metadata_problems(storage, layout))
    scene_counts = dict(list_markers(storage))
    for shard in range(layout.count_shards(layout.published_count)):
        if scene_counts.get(shard, 0) < (expected_count := layout.count_scenes_in_shard(shard, layout.published_count)):
            problems.append(Problem(format_marker_key(shard, expected_count), "the marker is missing", shard))
    sizes = {name: storage.list_sizes(name) for name in layout.fields}
    shards_to_read = []
    for shard, marker in _read_markers(storage, layout, scene_counts):
        if marker is None:
            problems.append(Problem(format_marker_key(shard, scene_counts[shard]), "the marker is corrupt", shard))
            continue
        previous_count = len(problems)
        for name in layout.fields:
            if (size := sizes[name].get(layout.format_file_name(name, shard))) != marker[name][0]:
                cause = "the file is missing" if size is None else f"expected {marker[name][0]} bytes, got {size}"
                problems.append(Problem(layout.format_key(name, shard), cause, shard))
        if deep and len(problems) == previous_count:
            shards_to_read.append((shard, scene_counts[shard], marker))
    if shards_to_read:
        targets = reload_recipe(layout.attributes["recipe"]).targets
        with create_progress_bar(len(shards_to_read), " shards", desc="Checking") as bar:
            for shard_problems in map_in_threads(
                lambda entry: _find_content_problems(storage, layout, targets, *entry), shards_to_read, thread_count
            ):
                problems += shard_problems
                bar.update()
    return problems
