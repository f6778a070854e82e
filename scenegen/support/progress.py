"""Progress bars and status messages on standard error."""

import sys
from typing import Any
from weakref import WeakSet

from tqdm import tqdm

_progress_bars: WeakSet[tqdm] = WeakSet()


def create_progress_bar(total: int | None, unit: str, **options: Any) -> tqdm:
    """Return a tqdm progress bar. Outside a terminal it is redrawn only every 30 s, to keep log files short."""
    interval_s = 0.2 if sys.stderr.isatty() else 30
    bar = tqdm(total=total, unit=unit, smoothing=0.05, miniters=1, mininterval=interval_s, maxinterval=60, **options)
    _progress_bars.add(bar)
    return bar


def print_status(message: object) -> None:
    """Print `message` on a separate line of standard error, without overwriting a progress bar."""
    tqdm.write(str(message), file=sys.stderr)


def close_progress_bars() -> None:
    """Close the progress bars that an exception has left open, such as those in suspended generators."""
    for bar in list(_progress_bars):
        bar.close()
