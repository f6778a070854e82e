"""The layout of a store: its attributes, arrays, shard size and file names."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from scenegen.classes import Classes
from scenegen.fields import Field
from scenegen.store import chunks

_SHARD_AUDIO_BYTES = 50_000_000
_SHARD_LABEL_BYTES = 200_000_000  # limits the small arrays, which are read one entire shard at a time
_MAX_SHARD_SCENES = 1024


def compute_shard_scenes(fields: dict[str, Field]) -> int:
    """Return the number of scenes per shard: about 50 MB of audio and stems, in a multiple of 8 scenes if 8 fit."""
    audio_bytes = sum(field.nbytes for field in fields.values() if field.is_waveform)
    label_bytes = sum(field.nbytes for field in fields.values() if not field.is_large)
    max_count = max(1, min(_SHARD_AUDIO_BYTES // audio_bytes, _SHARD_LABEL_BYTES // label_bytes, _MAX_SHARD_SCENES))
    return max_count - max_count % 8 or max_count


@dataclass(frozen=True)
class StoreLayout:
    """The parsed metadata of a store. In its methods, `name` is the name of an array and `shard` a shard index."""

    attributes: dict[str, Any]
    fields: dict[str, Field]
    published_count: int  # the scenes visible to readers: the contiguous finished scenes from index 0

    @property
    def shard_scenes(self) -> int:
        """The number of scenes in a full shard."""
        return self.attributes["shard_scenes"]

    @property
    def planned_count(self) -> int:
        """The number of scenes in the finished store."""
        return self.attributes["recipe"]["scenes"]

    @property
    def classes(self) -> Classes:
        return Classes(tuple(self.attributes["class_names"]))

    def has_chunk_per_scene(self, name: str) -> bool:
        """Return True for a large array, with one chunk per scene, and False for one with one chunk per shard."""
        return self.fields[name].is_large

    def get_codec(self, name: str) -> chunks.Codec:
        if name != "audio":
            return "zstd"
        # Stores that predate the key `compress_audio` are uncompressed.
        is_compressed = self.attributes["recipe"].get("compress_audio", False)
        return "blosc" if is_compressed and self.fields[name].nbytes <= chunks.MAX_BLOSC_BYTES else "plain"

    def count_shards(self, scene_count: int) -> int:
        """Return the number of shards that `scene_count` scenes occupy."""
        return -(-scene_count // self.shard_scenes)

    def count_scenes_in_shard(self, shard: int, scene_count: int) -> int:
        """Return how many of the first `scene_count` scenes are in `shard`."""
        return max(0, min(self.shard_scenes, scene_count - shard * self.shard_scenes))

    def format_file_name(self, name: str, shard: int) -> str:
        # The separator is a dot, because nested directories would use several inodes per file.
        return f"c.{shard}" + ".0" * len(self.fields[name].shape)

    def format_key(self, name: str, shard: int) -> str:
        return f"{name}/{self.format_file_name(name, shard)}"

    def decode_chunk(self, name: str, chunk: chunks.Bytes) -> np.ndarray:
        """Decode a chunk: one scene of a large array, or all scenes of one shard of a small array."""
        field = self.fields[name]
        shape = field.shape if field.is_large else (self.shard_scenes, *field.shape)
        return chunks.decode_chunk(chunk, field.dtype, shape, self.get_codec(name))
