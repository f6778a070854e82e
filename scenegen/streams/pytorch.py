"""The adapter from a stream to a torch IterableDataset."""

from collections.abc import Iterator
from typing import Any, Protocol, Self

import torch
from torch.utils.data import IterableDataset, get_worker_info

from scenegen.acoustics.fft import disable_fft_threads
from scenegen.fields import Example

_MAX_WORKERS = 1024


class EpochStream(Protocol):
    """The members of `Stream` that the adapter uses. Importing `Stream` itself would be circular."""

    @property
    def epoch(self) -> int: ...
    @property
    def endless(self) -> bool: ...
    def __len__(self) -> int: ...
    def start_at_epoch(self, epoch: int) -> Self: ...
    def iter_worker_items(self, worker_index: int, worker_count: int) -> Iterator[Example]: ...


class StreamDataset(IterableDataset[Example]):
    """The dataset that `Stream.torch` returns."""

    def __init__(self, stream: EpochStream) -> None:
        self._stream = stream
        # The epoch of each worker's next pass. It is in shared memory, so that persistent workers see updates.
        self._epochs = torch.full([_MAX_WORKERS], stream.epoch).share_memory_()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state
        self._epochs.share_memory_()  # a DataLoader worker's copy is shared already; one from plain pickling is not

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch of the next pass, as for a DistributedSampler. Without it, every pass has the same order."""
        self._epochs.fill_(self._stream.start_at_epoch(epoch).epoch)

    def __len__(self) -> int:
        return len(self._stream.start_at_epoch(int(self._epochs[0])))

    def __iter__(self) -> Iterator[Example]:
        worker_info = get_worker_info()
        worker_index, worker_count = (worker_info.id, worker_info.num_workers) if worker_info else (0, 1)
        if worker_info:
            disable_fft_threads()
        epoch = int(self._epochs[worker_index])
        if self._stream.endless:
            # The last worker also advances the unused entries, in case a later DataLoader has more workers.
            self._epochs[worker_index : None if worker_index == worker_count - 1 else worker_index + 1] = epoch + 1
        return self._stream.start_at_epoch(epoch).iter_worker_items(worker_index, worker_count)
