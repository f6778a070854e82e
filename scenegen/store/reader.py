"""Read scenes from a store. A missing or corrupt chunk raises an error that names the file."""

import io
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from os import PathLike
from typing import Any

import numpy as np

from scenegen.datasets.examples import Scenes
from scenegen.fields import CLIP_FIELDS, Example
from scenegen.recipe.loading import reload_recipe
from scenegen.store import chunks
from scenegen.store.credits import build_clip_credits, read_clip_table
from scenegen.store.layout import StoreLayout
from scenegen.store.local import LocalStorage
from scenegen.store.metadata import read_layout
from scenegen.store.remote import RemoteStorage
from scenegen.store.storage import Storage
from scenegen.support.csv_io import parse_table
from scenegen.support.errors import ScenegenError
from scenegen.support.urls import is_url, resolve_local_path

_MAX_GAP_BYTES = 100_000  # chunks separated by at most this many bytes are read in one request

ArrayRange = tuple[str, int | None, int | None]  # (array name, start, stop), with byte offsets as in a slice
# By array name: the decoded values of a small array, or the encoded chunks of a large one by position in the shard.
ShardData = dict[str, Any]


def _merge_ranges(ranges: Iterable[tuple[int, int]]) -> list[list[int]]:
    """Sort the (start, stop) byte `ranges`, and merge those separated by at most `_MAX_GAP_BYTES`."""
    merged: list[list[int]] = []
    for start, stop in sorted(ranges):
        if merged and start <= merged[-1][1] + _MAX_GAP_BYTES:
            merged[-1][1] = stop
        else:
            merged.append([start, stop])
    return merged


class Store(Scenes):
    """The published scenes of a store. It keeps no file or connection open, so it is safe with fork and spawn."""

    def __init__(self, storage: Storage, layout: StoreLayout, fields: Iterable[str] | None = None) -> None:
        super().__init__(reload_recipe(layout.attributes["recipe"]), layout.fields, fields)
        self.storage, self.layout = storage, layout
        self.attributes = layout.attributes
        self.origin = {key: layout.attributes[key] for key in ("bank_fingerprint", "renderer_version")}
        self.shard_scenes, self.classes = layout.shard_scenes, layout.classes

    def __len__(self) -> int:
        return self.layout.published_count

    def __repr__(self) -> str:
        return f"<scenegen store of {len(self):,} scenes at {self.storage}>"

    def _make_corruption_error(self, name: str, shard: int, cause: object) -> ScenegenError:
        return ScenegenError(
            f"{self.storage}/{self.layout.format_key(name, shard)} is corrupt: {cause}. "
            f"Run `scenegen verify {self.storage} --repair` to render it again"
        )

    def _read_ranges(self, shard: int, ranges: Sequence[ArrayRange]) -> Iterator[tuple[ArrayRange, bytes]]:
        """Yield each of `ranges` with its bytes from the files of `shard`."""
        requests = [(self.layout.format_key(name, shard), start, stop) for name, start, stop in ranges]
        for array_range, data in zip(ranges, self.storage.read_ranges(requests), strict=True):
            if data is None:
                raise self._make_corruption_error(array_range[0], shard, "the file is missing")
            yield array_range, data

    def _fetch_shard(self, shard: int, positions: Sequence[int], fields: Sequence[str]) -> ShardData:
        """Read the `fields` of the scenes at `positions` in `shard`.

        A first batch of requests reads the small arrays and the indexes of the large ones. A second reads the chunks.
        """
        index_start = -chunks.compute_index_size(self.shard_scenes)
        shard_data: ShardData = {}
        chunk_ranges = {}
        for (name, _, _), data in self._read_ranges(
            shard, [(field, index_start if self.layout.has_chunk_per_scene(field) else None, None) for field in fields]
        ):
            try:
                if self.layout.has_chunk_per_scene(name):
                    index = chunks.decode_index(data, self.shard_scenes)
                    chunk_ranges[name] = {position: chunks.get_chunk_range(index, position) for position in positions}
                    shard_data[name] = {}
                else:
                    shard_data[name] = self.layout.decode_chunk(name, data)
            except chunks.CorruptChunkError as error:
                raise self._make_corruption_error(name, shard, error) from None
        merged_ranges = [
            (name, start, stop) for name in chunk_ranges for start, stop in _merge_ranges(chunk_ranges[name].values())
        ]
        for (name, range_start, range_stop), data in zip(
            merged_ranges, (data for _, data in self._read_ranges(shard, merged_ranges)), strict=True
        ):
            for position, (start, stop) in chunk_ranges[name].items():
                if range_start <= start < range_stop:
                    shard_data[name][position] = memoryview(data)[start - range_start : stop - range_start]
        return shard_data

    def _decode_field(self, name: str, shard: int, position: int, shard_data: ShardData) -> np.ndarray:
        """Return the array `name` of the scene at `position` in `shard`."""
        if not self.layout.has_chunk_per_scene(name):
            return shard_data[name][position, ...].copy()
        try:
            return self.layout.decode_chunk(name, shard_data[name][position])
        except chunks.CorruptChunkError as error:
            scene_index = shard * self.shard_scenes + position
            raise self._make_corruption_error(name, shard, f"in scene {scene_index}, {error}") from None

    def iter_stored(self, indices: Sequence[int]) -> Iterator[Example]:
        """Read the scenes `indices` grouped by shard, and then decode and yield them in the requested order."""
        locations = [divmod(index, self.shard_scenes) for index in indices]
        positions_by_shard = defaultdict(list)
        for shard, position in locations:
            positions_by_shard[shard].append(position)
        data_by_shard = {
            shard: self._fetch_shard(shard, positions, self.fields) for shard, positions in positions_by_shard.items()
        }
        for shard, position in locations:
            yield {name: self._decode_field(name, shard, position, data_by_shard[shard]) for name in self.fields}

    def read_clip_rows(self) -> list[dict[str, str]]:
        return self.replace_checksums_with_names(
            parse_table(io.StringIO(read_clip_table(self.storage, self.layout), newline=""))
        )

    def _count_values(self, names: Sequence[str], bin_count: int) -> np.ndarray:
        """Return the histogram [bin_count] of the non-negative integers in the small arrays `names` of all scenes."""
        counts = np.zeros(bin_count, np.int64)
        for shard in range(self.layout.count_shards(len(self))):
            for values in self._fetch_shard(shard, [], names).values():
                values = values[: self.layout.count_scenes_in_shard(shard, len(self))]
                np.add.at(counts, values[values >= 0], 1)
        return counts

    def count_clip_uses(self, clip_count: int) -> np.ndarray:
        """Return how often the scenes use each clip of the bank, with shape [clip_count]."""
        return self._count_values([name for name in CLIP_FIELDS if name in self.available_fields], clip_count)

    def count_events_by_class(self) -> np.ndarray:
        """Return the number of events of each class, with shape [classes]."""
        return self._count_values(["class_id"], len(self.classes))

    def credits(self) -> list[dict[str, Any]]:
        """Return the bank's row for each clip that the scenes use, with its index (`clip`) and use count (`uses`)."""
        rows = self.read_clip_rows()
        return build_clip_credits(rows, self.count_clip_uses(len(rows)), self.classes)


def open_storage(location: str | PathLike[str]) -> Storage:
    """Return the storage backend for a local path or a URL."""
    if is_url(location):
        return RemoteStorage(str(location))
    return LocalStorage(resolve_local_path(location))


def open_store(location: str | PathLike[str], *, fields: Iterable[str] | None = None) -> Store:
    """Open the store at a path or URL, and return its finished scenes as a sequence of examples.

    The examples equal those that `simulate` returns for the store's recipe, and `fields` selects their arrays in
    the same way. Checksums are verified on every read, and corrupt data raises `ScenegenError`.

    >>> data = scenegen.open_store("out/demo.zarr", fields=["audio", "direction"])
    >>> {name: values.shape for name, values in data[17].items()}
    {'audio': (4, 96000), 'direction': (6, 1, 2)}
    """
    storage = open_storage(location)
    store = Store(storage, read_layout(storage), fields)
    if len(store) < store.layout.planned_count:
        warnings.warn(
            f"{storage} is unfinished: {len(store):,} of {store.layout.planned_count:,} scenes are readable. "
            "Repeat the `scenegen run` command that created it to render the rest",
            stacklevel=2,
        )
    return store
