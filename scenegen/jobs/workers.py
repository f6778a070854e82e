"""Run the tasks of a job in this process or on Ray."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from itertools import starmap
from typing import Any, NamedTuple, Protocol

from scenegen.acoustics.fft import disable_fft_threads

TaskArguments = Iterable[tuple[int, ...]]  # the positional arguments of each call of a task


class Task(Protocol):
    """A picklable function that workers call."""

    def prepare_node(self) -> None:
        """Verify that a Ray node can access the job's files, and compile the JIT kernels for all of its workers."""

    def __call__(self, *arguments: Any, **_: Any) -> Any: ...


class WorkerPool(NamedTuple):
    worker_count: int
    run_tasks: Callable[[Task, TaskArguments], Iterator[Any]]  # returns the results in order of completion


@contextmanager
def start_workers(
    worker_count: int | None, address: str | None, *, warm_up: Callable[[], None] | None = None
) -> Iterator[WorkerPool]:
    """Join the Ray cluster at `address`, or start local workers. A single local worker is this process, without Ray.

    `warm_up` is called in this process before the pool is yielded, and must compile the JIT kernels. It runs
    concurrently with Ray's start-up, because both take seconds. Pending tasks are canceled when the context exits.
    """
    if worker_count == 1 and not address:
        if warm_up:
            warm_up()
        disable_fft_threads()
        yield WorkerPool(1, starmap)
        return
    from scenegen.cluster.start import open_ray_session

    with ThreadPoolExecutor(1) as executor, ExitStack() as cleanup:
        warm_up_future = executor.submit(warm_up) if warm_up else None
        cleanup.enter_context(open_ray_session(address, worker_count))
        # This imports Ray, which `open_ray_session` must do first to control the environment variables.
        from scenegen.cluster.tasks import call_on_every_node, count_cluster_cores, map_unordered

        if warm_up_future:
            warm_up_future.result()
        core_count = count_cluster_cores()
        pool_size = min(core_count, worker_count or core_count)
        max_pending = worker_count if worker_count and (address or worker_count < core_count) else None

        def run_tasks(task: Task, arguments: TaskArguments) -> Iterator[Any]:
            if warm_up and not address:  # the kernels are already cached, so all workers can load them in parallel
                list(map_unordered(task.prepare_node, [()] * pool_size, max_pending=None))
            else:
                call_on_every_node(task.prepare_node)
            return cleanup.enter_context(closing(map_unordered(task, arguments, max_pending=max_pending)))

        yield WorkerPool(pool_size, run_tasks)
