"""In-place real FFTs of float32 rows. A spectrum is packed as Re 0, Re 1, Im 1, ..., Re n/2.

On x86-64 with the extra `fast`, they use OpenCV, whose Intel kernels are faster than SciPy's for powers of two.
The two back ends differ only in rounding.
"""

import os
import platform
import sys
from importlib.util import find_spec

import numpy as np

_USE_OPENCV = platform.machine() == "x86_64" and find_spec("cv2") is not None


def disable_fft_threads() -> None:
    """Make OpenCV single-threaded, so that a worker process does not compete with the other workers for cores."""
    if "cv2" in sys.modules:
        sys.modules["cv2"].setNumThreads(0)  # with 1, OpenCV waits for its threads, which a forked process lacks
    else:
        os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")


def apply_rfft(rows: np.ndarray) -> None:
    """Replace each of `rows` [n, size] by its packed spectrum. A call has an overhead of about one row."""
    if _USE_OPENCV:
        import cv2

        cv2.dft(rows, rows, cv2.DFT_ROWS)
    else:
        from scipy import fftpack

        rows[...] = fftpack.rfft(rows)


def apply_irfft(rows: np.ndarray) -> None:
    """Replace each packed spectrum in `rows` [n, size] by its samples."""
    if _USE_OPENCV:
        import cv2

        cv2.idft(rows, rows, cv2.DFT_ROWS | cv2.DFT_SCALE)
    else:
        from scipy import fftpack

        rows[...] = fftpack.irfft(rows)
