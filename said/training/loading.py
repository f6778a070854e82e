"""Load training batches with DataLoader workers that terminate together with the trainer."""

import multiprocessing
import os
import signal
import threading
import warnings
from collections.abc import Generator, Iterator
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from scenegen import ScenegenError
from scenegen.support.progress import print_status
from scenegen.support.system_resources import retain_freed_memory

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class _ErrorForwardingDataset(IterableDataset[Any]):
    """Yields an expected error as an item, because DataLoader puts a worker's traceback into the error message."""

    def __init__(self, dataset: IterableDataset[Any]) -> None:
        self._dataset = dataset

    def __iter__(self) -> Iterator[Any]:
        try:
            yield from self._dataset
        except ScenegenError as error:
            yield ScenegenError(str(error))  # The constructor of a subclass may prevent unpickling.
        except (OSError, MemoryError) as error:
            yield error


def _exit_on_parent_signal() -> None:
    """Exit when the parent process sends a stop signal, and ignore stop signals from other senders."""
    while signal.sigwaitinfo(STOP_SIGNALS).si_pid != os.getppid():
        pass
    os._exit(0)


def _exit_with_parent() -> None:
    """Exit when the parent process terminates.

    DataLoader's watchdog does not detect a parent that was killed while the worker was importing its modules.
    """
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(0)


def _initialize_worker(_worker_id: int) -> None:
    """Make the worker exit only when the trainer signals it or terminates.

    Slurm and torchrun signal the entire process group, but the trainer needs its workers to finish the current step.
    A worker therefore keeps STOP_SIGNALS blocked.
    """
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    if hasattr(signal, "sigwaitinfo"):
        threading.Thread(target=_exit_on_parent_signal, daemon=True).start()
    else:  # macOS does not report the sender of a signal.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    warnings.showwarning = lambda message, *_, **__: print_status(message)
    retain_freed_memory()


def load_batches(dataset: IterableDataset[Any], *, worker_count: int, pin_memory: bool) -> Generator[Any]:
    """Yield the batches of `dataset`. Closing the generator shuts the workers down."""
    loader = DataLoader(
        _ErrorForwardingDataset(dataset),
        batch_size=None,
        num_workers=worker_count,
        pin_memory=pin_memory,
        worker_init_fn=_initialize_worker,
        # With forkserver the trainer is not the workers' parent, and fork can deadlock in a process with threads.
        multiprocessing_context="spawn" if worker_count else None,
    )
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)  # The workers inherit this mask.
    try:
        batches = iter(loader)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
    try:
        for batch in batches:
            if isinstance(batch, Exception):
                raise batch
            yield batch
    finally:
        del batches  # Its finalizer joins the workers, and a traceback would keep it alive.
