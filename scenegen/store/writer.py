"""The driver's part in writing a store: lock it, track the finished shards, and publish them to readers."""

import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from scenegen.classes import validate_same_classes
from scenegen.fields import Field
from scenegen.recipe.loading import compute_recipe_identity
from scenegen.settings.loading import describe_differences
from scenegen.store.layout import StoreLayout, compute_shard_scenes
from scenegen.store.metadata import (
    BACKUP_METADATA_KEY,
    FORMAT_VERSION,
    METADATA_KEY,
    encode_group_metadata,
    publish_metadata,
    recover_layout,
)
from scenegen.store.shards import count_contiguous_scenes, find_finished_shards, format_marker_key, list_markers
from scenegen.store.storage import MARKER_DIRECTORY, SCRATCH_DIRECTORY, Storage, read_file, write_files
from scenegen.store.verify import Problem
from scenegen.support.errors import ScenegenError

_PUBLISH_INTERVAL_S = 5.0


def _get_identity(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values that, together with the renderer version, determine the scenes of a store."""
    return compute_recipe_identity(attributes["recipe"]) | {"bank_fingerprint": attributes["bank_fingerprint"][:16]}


def create_layout(attributes: Mapping[str, Any], fields: dict[str, Field]) -> StoreLayout:
    """Return the layout of an empty store with the arrays `fields`."""
    derived_attributes = {"arrays": list(fields), "shard_scenes": compute_shard_scenes(fields)}
    return StoreLayout(
        {"scenegen_store": FORMAT_VERSION, **attributes, **derived_attributes}, fields, published_count=0
    )


def load_compatible_layout(storage: Storage, expected_layout: StoreLayout) -> StoreLayout | None:
    """Return the stored layout, or None if `storage` is empty.

    Raise ScenegenError if `storage` is not a store, or if its recipe or bank differs from that of `expected_layout`.
    """
    try:
        names = set(storage.list_names())
    except NotADirectoryError:
        raise ScenegenError(f"{storage} is a file, or a path below one; --out must be a directory") from None
    if METADATA_KEY not in names and read_file(storage, BACKUP_METADATA_KEY) is None:
        # A run that was killed during start-up may have left an empty marker directory.
        if unexpected_names := sorted(names - {MARKER_DIRECTORY}) or storage.list_names(MARKER_DIRECTORY):
            raise ScenegenError(
                f"{storage} is neither empty nor a store: it contains {unexpected_names[0]}; choose another --out"
            )
        return None
    stored_layout = recover_layout(storage)
    validate_same_classes(storage, stored_layout.classes, "the bank", expected_layout.classes)
    if differences := describe_differences(
        _get_identity(stored_layout.attributes), _get_identity(expected_layout.attributes), "the store"
    ):
        raise ScenegenError(
            f"cannot resume {storage}: it was rendered from a different recipe or bank. "
            f"Restore the stored values or choose another --out. The differences are:{differences}"
        )
    return stored_layout


def _replace_planned_count(layout: StoreLayout, scene_count: int) -> StoreLayout:
    return replace(
        layout, attributes=layout.attributes | {"recipe": layout.attributes["recipe"] | {"scenes": scene_count}}
    )


class StoreWriter:
    """Tracks which shards of a store remain to be written, including those with `problems`.

    Requesting fewer scenes than the store has already published does not remove any.
    """

    def __init__(self, storage: Storage, expected_layout: StoreLayout, problems: Sequence[Problem] = ()) -> None:
        self.storage = storage
        self._expected_layout, self._problems = expected_layout, problems
        self._stored_layout = load_compatible_layout(storage, expected_layout)
        layout = self._stored_layout or expected_layout
        self._finished_shards = find_finished_shards(storage, layout)
        for problem in problems:
            if problem.shard is not None:
                self._finished_shards.pop(problem.shard, None)
        self.layout = _replace_planned_count(layout, max(expected_layout.planned_count, layout.published_count))
        self._update_published_count(known_count=0)
        self._last_publish_s = 0.0

    def _update_published_count(self, known_count: int) -> None:
        contiguous_count = count_contiguous_scenes(self.layout, self._finished_shards, known_count=known_count)
        self.layout = replace(self.layout, published_count=min(contiguous_count, self.layout.planned_count))

    def _count_finished_in_shard(self, shard: int) -> int:
        return min(
            self._finished_shards.get(shard, 0), self.layout.count_scenes_in_shard(shard, self.layout.planned_count)
        )

    def count_finished_scenes(self) -> int:
        """Return how many of the planned scenes are finished, whether or not they are contiguous."""
        return sum(map(self._count_finished_in_shard, self._finished_shards))

    def iter_missing_shards(self) -> Iterator[tuple[int, int]]:
        """Yield the (shard index, scene count) of each shard that remains to be written."""
        layout = self.layout
        for shard in range(layout.published_count // layout.shard_scenes, layout.count_shards(layout.planned_count)):
            if self._finished_shards.get(shard, 0) < (
                scene_count := layout.count_scenes_in_shard(shard, layout.planned_count)
            ):
                yield shard, layout.shard_scenes if shard in self._finished_shards else scene_count

    def record_shard(self, shard: int, scene_count: int) -> int:
        """Record that `shard` is finished with `scene_count` scenes. Return how many planned scenes this adds."""
        previous_count = self._count_finished_in_shard(shard)
        self._finished_shards[shard] = scene_count
        self._update_published_count(known_count=self.layout.published_count)
        if time.monotonic() > self._last_publish_s + _PUBLISH_INTERVAL_S:
            self._publish_progress()
        return self._count_finished_in_shard(shard) - previous_count

    def _publish_progress(self) -> None:
        # Object stores have no locks, so a concurrent run may have published more scenes. Keep those visible.
        current = load_compatible_layout(self.storage, self._expected_layout)
        if current and current != self._stored_layout and current.published_count > self.layout.published_count:
            layout = _replace_planned_count(current, max(current.planned_count, self.layout.planned_count))
        else:
            layout = self._stored_layout = self.layout
        publish_metadata(self.storage, layout)
        self._last_publish_s = time.monotonic()

    def _remove_corrupt_files(self) -> None:
        shards = {problem.shard for problem in self._problems}
        self.storage.remove_files(
            format_marker_key(*marker) for marker in list_markers(self.storage) if marker[0] in shards
        )
        # The JSON metadata files have just been rewritten.
        self.storage.remove_files(problem.key for problem in self._problems if not problem.key.endswith(".json"))

    @contextmanager
    def begin_run(self) -> Iterator[str]:
        """Lock the store, and publish the finished scenes when the context exits, even after an exception.

        Yield the key of a file that exists only during this run. Workers read it to confirm that they write to the
        same store as the driver.
        """
        with self.storage.lock_for_writing():
            if self._stored_layout is None:
                # If two runs start simultaneously, one creates this file and the other is validated against it.
                write_files(self.storage, {METADATA_KEY: encode_group_metadata(self.layout)}, overwrite=False)
            self._publish_progress()  # hides corrupt shards from readers before their files are deleted
            if self._problems:
                self._remove_corrupt_files()
            run_key = f"{SCRATCH_DIRECTORY}/run-{uuid.uuid4().hex}"
            write_files(self.storage, {run_key: b"running"})
            try:
                yield run_key
            except BaseException:
                with suppress(OSError, ScenegenError):  # report the original exception instead
                    self._finish_run(run_key)
                raise
            self._finish_run(run_key)

    def _finish_run(self, run_key: str) -> None:
        self._publish_progress()
        self.storage.remove_files([run_key])
