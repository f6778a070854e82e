"""The CPU cores and memory available to this process, including container limits, and the tuning of malloc."""

import ctypes
import math
import os
import platform
import resource
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np

from scenegen.support.errors import ScenegenError
from scenegen.support.filesystem import format_bytes

CGROUPS = Path("/sys/fs/cgroup")
MAX_EXAMPLE_BYTES = 8_000_000_000  # Peak memory during rendering. An hour of four channels at 48 kHz takes 4.2 GB.
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # Parameters of mallopt(3).


def _read_cgroup_values(file_name: str) -> Iterator[list[int]]:
    """Yield the integers in the file `file_name` of this process's cgroup, and of each of its ancestors."""
    process_cgroup = Path()
    with suppress(OSError):
        process_cgroup = Path(Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].partition("\n")[0])
    for cgroup in (process_cgroup, *process_cgroup.parents):
        with suppress(OSError, ValueError):  # The file of a cgroup without a limit contains "max".
            yield [int(token) for token in (CGROUPS / cgroup / file_name).read_text().split()]


def count_usable_cores() -> int:
    """Return the number of cores that the CPU affinity and the cgroup quotas allow this process to use."""
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # cgroup v1 stores the quota and its period in two files, and a quota of −1 means no limit.
    v1_quotas = map(
        list.__add__,
        _read_cgroup_values("cpu/cpu.cfs_quota_us"),
        _read_cgroup_values("cpu/cpu.cfs_period_us"),
        strict=False,
    )
    quotas = [*_read_cgroup_values("cpu.max"), *v1_quotas]
    return min([core_count, *(math.ceil(quota / period) for quota, period in quotas if quota > 0)])


def get_usable_memory() -> int:
    """Return the minimum of the physical memory, the address space limit and the cgroup limits, in bytes."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), resource.getrlimit(resource.RLIMIT_AS)[0]]
    limits += [
        values[0] for name in ("memory.max", "memory/memory.limit_in_bytes") for values in _read_cgroup_values(name)
    ]
    return min(limit for limit in limits if limit > 0)


def validate_memory_size(
    description: str, size_bytes: float, keys_to_reduce: str, *, limit_bytes: float = MAX_EXAMPLE_BYTES
) -> None:
    """Raise ScenegenError if `size_bytes` exceeds `limit_bytes` or the usable memory.

    The message names the allocation by its `description`, and advises the user to reduce `keys_to_reduce`.
    """
    if size_bytes > (max_bytes := min(limit_bytes, get_usable_memory())):
        limit_name = "the limit" if max_bytes == limit_bytes else "the usable memory of this machine"
        raise ScenegenError(
            f"{description} would take {format_bytes(size_bytes)} of memory, but {limit_name} is "
            f"{format_bytes(max_bytes)}; reduce {keys_to_reduce}"
        )


def reuse_freed_memory() -> None:
    """Make glibc reuse large temporary arrays, which it would otherwise unmap and page in again for each scene.

    glibc retains freed memory up to twice the size of the largest block freed so far, if that is at most 32 MB.
    """
    np.empty(30_000_000, np.uint8)


def retain_freed_memory() -> None:
    """Make glibc retain up to 2 GB of freed memory, for a process that repeatedly allocates blocks of over 32 MB."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int
) -> Generator[Result]:
    """Yield `function(item)` in the order of `items`, computing at most two results per thread in advance."""
    executor = ThreadPoolExecutor(thread_count)
    try:
        yield from executor.map(function, items, buffersize=2 * thread_count)
    finally:
        executor.shutdown(cancel_futures=True)
