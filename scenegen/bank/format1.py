"""Support for banks of format 1.

Their clips still contain low-frequency noise, and only clips.csv and the audio have checksums.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from scenegen.bank.format import BANK_RATE, HOPS_PER_S, INDEX_DTYPE
from scenegen.classes import SPLITS

_CACHE_BYTES = 256_000_000  # Size limit of the LRU cache of filtered clips.


def migrate_index(index: np.ndarray, rows: Iterable[dict[str, str]], corpora: Sequence[str]) -> np.ndarray:
    """Return the current-format index for the `rows` of clips.csv. Raise ValueError if `index` contradicts them."""
    group_indices: dict[str, int] = {}
    migrated_index = np.array(
        [
            (
                start_hop,  # A wrong offset is detected by the audio checksum.
                round(float(row["seconds"]) * HOPS_PER_S),
                int(row["class_id"]),
                SPLITS.index(row["split"]),
                corpora.index(row["corpus"]),
                group_indices.setdefault(row["group"], len(group_indices)),
                int(row["crc32c"], 16),
                0,
            )
            for start_hop, row in zip(index["first_hop"].tolist(), rows, strict=True)
        ],
        INDEX_DTYPE,
    )
    if any((migrated_index[name] != index[name]).any() for name in ("hops", "class_id", "split", "corpus")):
        raise ValueError("index.npy does not match clips.csv")
    return migrated_index


class Format1Clips:
    """Filters format 1 clips on access, as a current build would. Envelopes are recomputed from the filtered audio."""

    def __init__(self, get_stored_samples: Callable[[int], np.ndarray]) -> None:
        self._get_stored_samples = get_stored_samples
        self._envelopes: dict[int, np.ndarray] = {}
        self._unchanged_clips: set[int] = set()
        self._cache: OrderedDict[int, np.ndarray] = OrderedDict()  # The most recently used clip is last.
        self._cached_bytes = 0
        self._lock = threading.Lock()

    def _filter_clip(self, clip_index: int) -> np.ndarray:
        """Remove the clip's low-frequency noise, cache the result and its envelope, and return the int16 samples."""
        from scenegen.bank.loudness import (  # Numba is slow to import.
            compute_loudness_envelope,
            remove_low_frequency_noise,
        )
        from scenegen.support.pcm import float_to_pcm

        pcm = self._get_stored_samples(clip_index)
        was_filtered = remove_low_frequency_noise(signal := pcm.astype(np.float32), BANK_RATE)
        if clip_index not in self._envelopes:
            envelope, _ = compute_loudness_envelope(signal)
            # Memory-mapped envelopes are read-only too, so Numba compiles each kernel for one array type only.
            envelope.flags.writeable = False
            self._envelopes[clip_index] = envelope
        if not was_filtered:
            self._unchanged_clips.add(clip_index)
            return pcm
        pcm, _ = float_to_pcm(signal, normalize=True)
        pcm.flags.writeable = False
        self._cache[clip_index] = pcm
        self._cached_bytes += pcm.nbytes
        while self._cached_bytes > _CACHE_BYTES:
            self._cached_bytes -= self._cache.popitem(last=False)[1].nbytes
        return pcm

    def get_samples(self, clip_index: int) -> np.ndarray:
        if clip_index in self._unchanged_clips:
            return self._get_stored_samples(clip_index)
        with self._lock:
            if clip_index not in self._cache:
                return self._filter_clip(clip_index)
            self._cache.move_to_end(clip_index)
            return self._cache[clip_index]

    def get_envelope(self, clip_index: int) -> np.ndarray:
        if clip_index not in self._envelopes:
            self.get_samples(clip_index)
        return self._envelopes[clip_index]
