"""Map a function over many arguments on Ray, with a bounded number of pending tasks."""

import pickle
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from scenegen.acoustics.fft import disable_fft_threads
from scenegen.fields import Example
from scenegen.support.errors import ScenegenError

Arguments = Iterable[tuple[Any, ...]]  # the positional arguments of each task

_MAX_RETRIES = 10  # per task, after its worker or node has died
_RESIZE_INTERVAL_S = 5.0
_MAX_BLOCKS = 10_000  # Ray Data has an overhead of tens of milliseconds per block


@lru_cache(maxsize=4)
def _load_function(pickled_function: bytes) -> Callable[..., Any]:
    """Unpickle a task's function. This opens the bank, so each worker caches the result."""
    disable_fft_threads()
    return pickle.loads(pickled_function)


@ray.remote(max_retries=_MAX_RETRIES)
def _call_function(pickled_function: bytes, arguments: tuple[Any, ...]) -> Any:
    try:
        return _load_function(pickled_function)(*arguments)
    except ScenegenError as error:
        raise ScenegenError(f"on the node {ray.util.get_node_ip_address()}: {error}") from None


def _get_result(reference: Any) -> Any:
    """Return the result of a task. Unwrap or convert the errors that the command line reports without a traceback."""
    try:
        return ray.get(reference)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, ScenegenError | OSError | MemoryError):
            raise error.cause from None
        if "No module named" in str(error):
            cause = str(error)[str(error).rindex("No module named") :].splitlines()[0]
            raise ScenegenError(
                f"import failed on the node {error.ip}: {cause}. Install the same scenegen version on every node"
            ) from None
        raise
    except ray.exceptions.RayError as error:
        raise ScenegenError(f"a Ray task failed and will not be retried: {error}") from None


def _cancel_tasks(references: Iterable[Any]) -> None:
    for reference in references if ray.is_initialized() else ():
        with suppress(Exception):  # the cluster itself may have failed
            ray.cancel(reference)


def count_cluster_cores() -> int:
    return max(1, int(ray.cluster_resources().get("CPU", 0)))


def call_on_every_node(function: Callable[[], object]) -> None:
    """Call `function` once on each node that has CPUs, even if they are busy. Raise the first error immediately."""
    pickled_function = pickle.dumps(function)
    pending = [
        _call_function.options(
            num_cpus=0, scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)
        ).remote(pickled_function, ())
        for node in ray.nodes()
        if node["Alive"] and node["Resources"].get("CPU")
    ]
    while pending:
        ready, pending = ray.wait(pending, timeout=0.5)
        for reference in ready:
            _get_result(reference)


def map_unordered[Result](
    function: Callable[..., Result], arguments: Arguments, *, max_pending: int | None
) -> Generator[Result]:
    """Yield `function(*args)` for each of `arguments`, in order of completion.

    At most `max_pending` tasks are pending. If it is None, the limit is two per core of the cluster's current size.
    """
    pickled_function, remaining = pickle.dumps(function), iter(arguments)
    pending: list[Any] = []
    window, last_resize_s = 0, -_RESIZE_INTERVAL_S
    try:
        while True:
            if time.monotonic() >= last_resize_s + _RESIZE_INTERVAL_S:
                window, last_resize_s = max_pending or 2 * count_cluster_cores(), time.monotonic()
            pending += [
                _call_function.remote(pickled_function, args)
                for args in islice(remaining, max(0, window - len(pending)))
            ]
            if not pending:
                return
            ready, pending = ray.wait(pending, timeout=0.5)
            yield from map(_get_result, ready)
    finally:
        _cancel_tasks(pending)


def map_ordered[Result](function: Callable[..., Result], arguments: Arguments, *, window: int) -> Iterator[Result]:
    """Yield `function(*args)` for each of `arguments` in order, at most `window` tasks ahead of the caller."""
    pickled_function, remaining = pickle.dumps(function), iter(arguments)
    pending = deque(_call_function.remote(pickled_function, args) for args in islice(remaining, window))
    try:
        while pending:
            result = _get_result(pending.popleft())
            pending.extend(_call_function.remote(pickled_function, args) for args in islice(remaining, 1))
            yield result
    finally:
        _cancel_tasks(pending)


def build_ray_dataset(read_batch: Callable[[int], Example], batch_count: int) -> ray.data.Dataset:
    """Return a lazy Ray Data dataset with the rows of `read_batch(0)` to `read_batch(batch_count - 1)`."""
    import ray.data  # slow to import, and not needed by the other functions

    def read_batches(block: dict[str, Any]) -> Iterator[Example]:
        yield from map(read_batch, block["id"].tolist())

    indices = ray.data.range(batch_count, override_num_blocks=max(1, min(batch_count, _MAX_BLOCKS)))
    return indices.map_batches(read_batches, batch_size=None)
