"""Default output paths for figures, audio and reports, chosen so that a user's file is never overwritten."""

from itertools import count
from pathlib import Path

GENERATOR_TAG = "Made by scenegen"  # written into the header of each output file
_HEADER_BYTES = 1024


def _can_overwrite(path: Path) -> bool:
    """Return whether `path` is unused, or is a file with `GENERATOR_TAG` in its header."""
    if not path.is_file():
        return not (path.exists() or path.is_symlink())
    with path.open("rb") as file:
        return GENERATOR_TAG.encode() in file.read(_HEADER_BYTES)


def find_output_path(path: Path) -> Path:
    """Return the first of `path`, name-2, name-3, ... that is unused or that scenegen wrote."""
    candidates = (
        path.with_stem(f"{path.stem}-{suffix_index}") if suffix_index > 1 else path for suffix_index in count(1)
    )
    return next(filter(_can_overwrite, candidates))
