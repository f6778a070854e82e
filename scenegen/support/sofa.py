"""Thread-safe access to `sofar`, the library that reads and writes SOFA files."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_NETCDF_LOCK = threading.RLock()


@contextmanager
def lock_sofa_library() -> Iterator[Any]:
    """Yield the module `sofar` to one thread at a time, because netCDF is not thread-safe."""
    with _NETCDF_LOCK:
        import sofar  # Imported here because the import is slow.

        yield sofar
