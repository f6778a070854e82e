"""Just-in-time compilation of inner loops with numba.

numba's cache is not invalidated when a called function in another file changes, so a kernel must call only
kernels of the same file.
"""

from collections.abc import Callable
from typing import Any, cast

import numba


def compile_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` with fastmath, which may reorder its arithmetic and assumes that all values are finite."""
    options: dict[str, Any] = {"nogil": True, "fastmath": True, "error_model": "numpy"}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # There is no cache if both the installation and the home directory are read-only.
        return cast(Function, numba.njit(**options)(function))
