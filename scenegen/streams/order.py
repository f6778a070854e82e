"""The order of examples in an epoch. It is a pure function of the position, so a stream can resume at any step.

Each epoch shuffles the shards (blocks of consecutive examples) and gives every rank an equal, contiguous range of the
result. A rank reads its range through a shuffle buffer that holds a few shards.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

_SHARDS_PER_BUFFER = 4
_MAX_SHARDS = 1_000_000  # in larger datasets, adjacent shards are shuffled as one


@lru_cache(maxsize=16)
def _shuffle_shards(example_count: int, shard_size: int, seed: int, epoch: int) -> tuple[np.ndarray, np.ndarray, int]:
    """Return each shuffled shard's start index in the dataset, its start position in the epoch, and a cyclic shift.

    The shift varies which examples are left over when the epoch is divided among the ranks.
    """
    rng = np.random.default_rng([seed, epoch, 0])
    block_size = shard_size * -(-example_count // (shard_size * _MAX_SHARDS))
    start_indices = rng.permutation(np.arange(0, example_count, block_size))
    sizes = np.minimum(block_size, example_count - start_indices)
    return start_indices, np.cumsum(sizes) - sizes, int(rng.integers(example_count))


@dataclass(frozen=True)
class EpochOrder:
    """The mapping from one rank's positions in an epoch to dataset indices."""

    example_count: int
    shard_size: int
    shuffle: bool
    seed: int
    rank: int
    world_size: int

    @property
    def examples_per_rank(self) -> int:
        """The length of an epoch on each rank. Up to `world_size - 1` examples are left over."""
        return self.example_count // self.world_size

    @property
    def buffer_size(self) -> int:
        return _SHARDS_PER_BUFFER * self.shard_size

    def get_buffer_indices(self, epoch: int, buffer_index: int) -> np.ndarray:
        """Return the dataset indices in this rank's shuffle buffer `buffer_index`, in the order of iteration."""
        stop = min((buffer_index + 1) * self.buffer_size, self.examples_per_rank)
        positions = np.arange(buffer_index * self.buffer_size, stop)
        positions += self.rank * self.examples_per_rank
        if not self.shuffle:
            return positions
        rng = np.random.default_rng([self.seed, epoch, 1, self.rank, buffer_index])
        return rng.permutation(self.positions_to_indices(epoch, positions))

    def positions_to_indices(self, epoch: int, positions: np.ndarray) -> np.ndarray:
        """Return the dataset indices at `positions` when the shards are shuffled, but not the examples within them."""
        start_indices, start_positions, shift = _shuffle_shards(self.example_count, self.shard_size, self.seed, epoch)
        positions = (positions + shift) % self.example_count
        shards = np.searchsorted(start_positions, positions, side="right") - 1
        return start_indices[shards] + positions - start_positions[shards]
