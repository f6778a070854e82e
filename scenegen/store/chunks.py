"""Encode and decode the chunks and shard indexes of Zarr v3 array files.

The zarr library is not used for this. Its writer does not call fsync, its reader returns zeros for a missing file,
and both take longer per scene than rendering does. The tests read these files with zarr and xarray.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numcodecs import blosc, zstd

from scenegen.support.checksums import compute_crc32c

Codec = Literal["plain", "zstd", "blosc"]

_ZSTD_LEVEL = 1
# Bit shuffling groups the bits of 16-bit samples by significance. The high bits are repetitive, so LZ4 compresses them.
_BLOSC_CONFIG = {"cname": "lz4", "clevel": 9, "shuffle": "bitshuffle", "typesize": 2, "blocksize": 32768}
MAX_BLOSC_BYTES = 2_000_000_000
CODEC_METADATA: dict[Codec, list[dict]] = {
    "plain": [],
    "zstd": [{"name": "zstd", "configuration": {"level": _ZSTD_LEVEL, "checksum": False}}],
    "blosc": [{"name": "blosc", "configuration": _BLOSC_CONFIG}],
}
# With threads, Blosc's block order is nondeterministic, but two writers of a shard must produce the same bytes.
# The zarr library also sets this flag.
blosc.use_threads = False

CHECKSUM_BYTES = 4
_MISSING_CHUNK = 2**64 - 1

Bytes = bytes | memoryview
Chunk = tuple[Bytes, bytes]  # (content, checksum), not concatenated, to avoid a copy


class CorruptChunkError(Exception):
    """A chunk or shard index cannot be decoded. The caller adds the file name to the message."""


def _attach_checksum(content: Bytes) -> Chunk:
    return content, compute_crc32c(content).to_bytes(CHECKSUM_BYTES, "little")


def verify_checksum(data: Bytes) -> memoryview:
    """Return `data` without its trailing CRC32C. Raise CorruptChunkError if the checksum does not match."""
    content = memoryview(data)[:-CHECKSUM_BYTES]
    if not content or _attach_checksum(content)[1] != data[-CHECKSUM_BYTES:]:
        raise CorruptChunkError("the CRC32C checksum does not match the content")
    return content


def encode_chunk(values: np.ndarray, codec: Codec) -> Chunk:
    """Compress `values` with `codec`, and attach the checksum."""
    values = values.reshape(-1)
    if codec == "blosc":
        return _attach_checksum(
            blosc.compress(values, b"lz4", _BLOSC_CONFIG["clevel"], blosc.BITSHUFFLE, _BLOSC_CONFIG["blocksize"])
        )
    content = values.view(np.uint8).data
    return _attach_checksum(zstd.compress(content, _ZSTD_LEVEL, False) if codec == "zstd" else content)


def decode_chunk(data: Bytes, dtype: str, shape: tuple[int, ...], codec: Codec) -> np.ndarray:
    """Verify and decompress a chunk. With the codec "plain", the result is a read-only view of `data`."""
    content = verify_checksum(data)
    try:
        if codec == "plain":
            return np.frombuffer(content, dtype).reshape(shape)
        values = np.empty(shape, dtype)
        # Bytes 4 to 7 of the Blosc header are the uncompressed size.
        if codec == "blosc" and int.from_bytes(content[4:8], "little") != values.nbytes:
            raise ValueError
        (blosc if codec == "blosc" else zstd).decompress(content, values.reshape(-1).view(np.uint8))
    except ValueError, RuntimeError:
        raise CorruptChunkError(f"the chunk does not decode to {dtype} values of shape {shape}") from None
    return values


def compute_index_size(capacity: int) -> int:
    """Return the size in bytes of the index of a shard with `capacity` chunks."""
    return 16 * capacity + CHECKSUM_BYTES


def encode_index(lengths: Sequence[int], capacity: int) -> Chunk:
    """Encode the index at the end of a shard file from the `lengths` of its chunks, in bytes."""
    index = np.full((capacity, 2), _MISSING_CHUNK, "<u8")
    index[: len(lengths), 0], index[: len(lengths), 1] = np.cumsum(lengths) - lengths, lengths
    return _attach_checksum(index.tobytes())


def decode_index(data: Bytes, capacity: int) -> np.ndarray:
    """Return the byte offset and length of each chunk of a shard, with shape [capacity, 2]."""
    return decode_chunk(data, "<u8", (capacity, 2), "plain")


def get_chunk_range(index: np.ndarray, position: int) -> tuple[int, int]:
    """Return the start and stop byte offsets of the chunk at `position` in the shard `index`."""
    offset, length = index[position].tolist()
    if offset == _MISSING_CHUNK:
        raise CorruptChunkError(f"the shard index has no chunk at position {position}")
    return offset, offset + length


def split_shard(data: bytes, capacity: int) -> list[memoryview]:
    """Split the content of a shard file into its chunks, followed by its index."""
    view = memoryview(data)
    index_data = view[-compute_index_size(capacity) :]
    entries = [entry for entry in decode_index(index_data, capacity).tolist() if entry[0] != _MISSING_CHUNK]
    return [*(view[offset : offset + length] for offset, length in entries), index_data]


def compute_digest(chunks: Sequence[Bytes]) -> int:
    """Return the CRC32C of the checksums of `chunks`, which identifies the content of a file.

    A CRC of the entire file would not: the CRC of a chunk that ends with its checksum is a constant.
    """
    return compute_crc32c(b"".join(chunk[-CHECKSUM_BYTES:] for chunk in chunks))
