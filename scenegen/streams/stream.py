"""Streams of shuffled batches, which can be consumed as a NumPy iterable, a torch dataset or a Ray Data dataset."""

import itertools
import math
import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from scenegen.datasets.examples import Examples
from scenegen.fields import Example
from scenegen.streams.order import EpochOrder
from scenegen.support.errors import ScenegenError, validate_integer
from scenegen.support.system_resources import validate_memory_size

_TASK_BYTES = 32_000_000  # the size of the examples that one Ray task returns, unless a single step is larger
_ENDLESS_EPOCH_SIZE = 2**40  # scene indices reserved for each epoch of an endless stream; no pass uses them all


@dataclass(frozen=True)
class Stream:
    """The iterable that `stream` returns. Each step yields one item: a batch, or an example without `batch_size`."""

    data: Examples
    order: EpochOrder
    batch_size: int | None
    drop_last: bool
    endless: bool
    with_index: bool
    epoch: int
    epochs: int | None
    start: int
    _pass_counts: Counter[str] = field(default_factory=Counter, init=False, compare=False, repr=False)

    @property
    def _examples_per_step(self) -> int:
        return self.batch_size or 1

    @property
    def steps_per_epoch(self) -> int:
        example_count, step_size = self.order.examples_per_rank, self._examples_per_step
        return example_count // step_size if self.drop_last else -(-example_count // step_size)

    @property
    def _steps(self) -> range:
        """The steps to yield, counted from the beginning of epoch 0."""
        if self.endless:
            return range(self.start, sys.maxsize)
        stop = sys.maxsize if self.epochs is None else (self.epoch + self.epochs) * self.steps_per_epoch
        return range(self.epoch * self.steps_per_epoch + self.start, stop)

    def __len__(self) -> int:
        if self._steps.stop == sys.maxsize:
            raise TypeError("a stream with endless=True or epochs=None has no length")
        return len(self._steps)

    def _plan_reads(self, steps: range) -> Iterator[tuple[object, int, int]]:
        """Yield (group key, step, dataset index) for each example of `steps`. Each group is read in one call."""
        order, step_size = self.order, self._examples_per_step
        buffer_key, indices = None, []
        for step in steps:
            if self.endless:
                start = self.epoch * _ENDLESS_EPOCH_SIZE + (step * order.world_size + order.rank) * step_size
                yield from ((step, step, index) for index in range(start, start + step_size))
                continue
            epoch, epoch_step = divmod(step, self.steps_per_epoch)
            for position in range(epoch_step * step_size, min((epoch_step + 1) * step_size, order.examples_per_rank)):
                buffer_index, offset = divmod(position, order.buffer_size)
                if buffer_key != (epoch, buffer_index):
                    buffer_key, indices = (epoch, buffer_index), order.get_buffer_indices(epoch, buffer_index).tolist()
                yield buffer_key, step, indices[offset]

    def _read_examples(self, steps: range) -> Iterator[tuple[int, Example]]:
        """Yield (step, stored example) for each example of `steps`."""
        for _, group in itertools.groupby(self._plan_reads(steps), key=lambda read: read[0]):
            reads = list(group)
            examples = self.data.iter_stored([index for _, _, index in reads])
            for (_, step, index), example in zip(reads, examples, strict=True):
                yield step, example | {"index": np.array(index)} if self.with_index else example

    def _build_items(self, stored: Iterable[tuple[int, Example]]) -> Iterator[Example]:
        """Convert (step, stored example) pairs to one finalized example or batch for each step."""
        if self.batch_size is None:
            yield from (self.data.finalize_example(example) for _, example in stored)
            return
        for _, batch in itertools.groupby(stored, key=lambda pair: pair[0]):
            yield self.data.stack_examples([example for _, example in itertools.islice(batch, self.batch_size)])

    def _start_next_pass(self, interface: str) -> Stream:
        """Return the stream for the next pass through `interface`, which is "iter" or "ray".

        An endless stream never repeats a scene, so each pass over it is a new epoch.
        """
        self._pass_counts[interface] += 1
        return self.start_at_epoch(self.epoch + self._pass_counts[interface] - 1) if self.endless else self

    def __iter__(self) -> Iterator[Example]:
        return self._start_next_pass("iter").iter_worker_items(0, 1)

    def iter_worker_items(self, worker_index: int, worker_count: int) -> Iterator[Example]:
        """Yield every `worker_count`-th item. Reading the workers round-robin restores the stream's order."""
        return self._build_items(self._read_examples(self._steps[worker_index::worker_count]))

    def torch(self) -> Any:
        """Return an IterableDataset for `DataLoader(..., batch_size=None)`. `num_workers` does not affect the order."""
        from scenegen.streams.pytorch import StreamDataset

        return StreamDataset(self)

    def _count_steps_per_task(self) -> int:
        return min(max(1, _TASK_BYTES // (self._examples_per_step * max(1, self.data.count_example_bytes()))), 256)

    def _run_task(self, task_index: int) -> list[tuple[int, Example]]:
        """Return the (step, stored example) pairs of one Ray task."""
        step_count = self._count_steps_per_task()
        return list(self._read_examples(self._steps[task_index * step_count : (task_index + 1) * step_count]))

    def _read_task_rows(self, task_index: int) -> Example:
        """Return the examples of one Ray task as a single batch, in the plain dict that Ray Data expects."""
        return dict(self.data.stack_examples([example for _, example in self._run_task(task_index)]))

    def _count_tasks(self) -> int:
        return -(-len(self._steps) // self._count_steps_per_task())

    def on_ray(self, address: str | None = None, *, prefetch: int | None = None) -> Iterator[Example]:
        """Iterate over the same items in the same order, but read or render them on Ray workers.

        At most `prefetch` tasks of about 32 MB run ahead of the caller; the default is two for each core. If Ray is not
        running and neither `address` nor RAY_ADDRESS is set, it is started on this machine.
        """
        from scenegen.cluster.start import open_persistent_ray_session

        if prefetch is not None:
            validate_integer("prefetch", prefetch, 1)
        open_persistent_ray_session(address)
        from scenegen.cluster.tasks import count_cluster_cores, map_ordered

        task_arguments = ((task_index,) for task_index in range(self._count_tasks()))
        results = map_ordered(
            self._start_next_pass("ray")._run_task, task_arguments, window=prefetch or 2 * count_cluster_cores()
        )
        # Ray's arrays are read-only and pin its object store memory, so they are copied. Stacking a batch copies them.
        return self._build_items(
            (step, example if self.batch_size else {name: value.copy() for name, value in example.items()})
            for step, example in itertools.chain.from_iterable(results)
        )

    def ray_data(self, address: str | None = None) -> Any:
        """Return a Ray Data dataset with one row for each example. `address` is as in `on_ray`."""
        from scenegen.cluster.start import open_persistent_ray_session

        if not self.data.has_fixed_shape():
            raise ScenegenError("ray_data requires examples of equal shape; apply scenegen.windows to the data first")
        if self._steps.stop == sys.maxsize:
            raise ScenegenError("ray_data requires a finite stream; pass neither endless=True nor epochs=None")
        open_persistent_ray_session(address)
        from scenegen.cluster.tasks import build_ray_dataset

        return build_ray_dataset(self._read_task_rows, self._count_tasks())

    def start_at_epoch(self, epoch: int) -> Stream:
        """Return the same stream beginning at `epoch`. Items that `start` skips in a later epoch stay skipped."""
        validate_integer("epoch", epoch, 0)
        if epoch == self.epoch:
            return self
        if self.endless or epoch < self.epoch:
            return replace(self, epoch=epoch, start=0)
        return replace(self, epoch=epoch, start=max(0, self.start - (epoch - self.epoch) * self.steps_per_epoch))


def _detect_rank_and_world_size() -> tuple[int, int]:
    """Return the launcher's rank and world size, without which all processes would train on the same examples."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


def stream(
    data: Examples,
    *,
    batch_size: int | None = None,
    shuffle: bool = True,
    seed: int = 0,
    epoch: int = 0,
    epochs: int | None = 1,
    endless: bool = False,
    start: int = 0,
    rank: int | None = None,
    world_size: int | None = None,
    drop_last: bool = False,
    with_index: bool = False,
) -> Stream:
    """Return an iterable over the dataset `data` for training: shuffled, batched, divided among ranks, and resumable.

    Iterating over it yields dicts of NumPy arrays. Its method `torch()` returns a dataset for a DataLoader,
    `on_ray()` iterates with Ray workers doing the rendering, and `ray_data()` returns a Ray Data dataset.

    - `batch_size` stacks this many examples into each item; None yields single examples. `drop_last` omits the last
      batch of an epoch if it is incomplete.
    - `shuffle` gives each epoch a different random order, which `seed` determines.
    - `epoch` is the index of the first epoch, and `epochs` is the number of epochs. `epochs=None` repeats forever.
    - `endless` yields scenes 0, 1, 2, ... of a simulation without limit. Iterating again yields different scenes.
    - `start` skips this many items without reading them. Use it to resume from a checkpoint.
    - `rank` and `world_size` select this process's subset of the examples. They default to those of
      torch.distributed, or else to the environment variables RANK and WORLD_SIZE.
    - `with_index` adds the field `index`, which holds each example's index in `data`.

    >>> batches = scenegen.stream(scenegen.open_store("out/demo.zarr"), batch_size=8)
    >>> next(iter(batches))["audio"].shape
    (8, 4, 96000)
    """
    if not isinstance(data, Examples):
        raise ScenegenError(
            f"stream: data must be a dataset from open_store, simulate, windows or blend, got {type(data).__name__}"
        )
    if (rank is None) != (world_size is None):
        raise ScenegenError(f"pass both rank and world_size, or neither; got {rank=} and {world_size=}")
    if rank is None or world_size is None:
        rank, world_size = _detect_rank_and_world_size()
    for name, value in {"seed": seed, "epoch": epoch, "start": start, "rank": rank}.items():
        validate_integer(name, value, 0)
    for name, count in {"batch_size": batch_size, "epochs": epochs, "world_size": world_size}.items():
        validate_integer(name, 1 if count is None else count, 1)
    if rank >= world_size:
        raise ScenegenError(f"rank must be less than world_size={world_size}, got {rank}")
    if endless and not data.endless:
        raise ScenegenError(
            f"endless=True requires a simulation, got {data!r}; to repeat a dataset, pass epochs=None "
            "(a simulation is a dataset from scenegen.simulate)"
        )
    if (batch_size or 1) > 1 and not data.has_fixed_shape():
        raise ScenegenError(
            f"batch_size={batch_size} requires examples of equal shape, but the recordings differ; "
            "apply scenegen.windows to them first"
        )
    if batch_size:
        # A batch holds its audio as float32, in addition to the examples that it is stacked from.
        batch_bytes = (batch_size if endless else min(batch_size, len(data))) * 2 * data.count_example_bytes()
        validate_memory_size("one batch", batch_bytes, "batch_size", limit_bytes=math.inf)
    order = EpochOrder(len(data), data.shard_scenes, shuffle, seed, rank, world_size)
    result = Stream(data, order, batch_size, drop_last, endless, with_index, epoch, epochs, start)
    if not (endless or result.steps_per_epoch):
        raise ScenegenError(
            f"the dataset has {len(data)} examples, too few for one step on each of world_size={world_size} ranks "
            f"with batch_size={batch_size} and drop_last={drop_last}; "
            "reduce batch_size or world_size, or use more examples"
        )
    return result
