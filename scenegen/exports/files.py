"""The input and output types of an export format, and writing the output without overwriting the user's edits."""

import os
from pathlib import Path
from typing import NamedTuple

from scenegen.classes import Classes
from scenegen.fields import Example
from scenegen.recipe.models import Recipe
from scenegen.support.errors import ScenegenError
from scenegen.support.filesystem import replace_file


class ExportScene(NamedTuple):
    """A rendered scene, with the information that a format needs to name and label it."""

    recipe: Recipe
    classes: Classes
    scene_index: int
    example: Example
    fold: int | None = None  # None selects the default fold of the split

    @property
    def file_stem(self) -> str:
        return f"{self.recipe.clips.split}_seed{self.recipe.seed}_{self.scene_index:06}"


class HardLink(NamedTuple):
    """A file with the same content as the earlier file `target`. It is a copy if hard links are not supported."""

    target: str


Files = dict[str, bytes | HardLink]  # by path relative to the output directory


def get_content(files: Files, name: str) -> bytes:
    """Return the content of the file `name`, following hard links."""
    entry = files[name]
    return get_content(files, entry.target) if isinstance(entry, HardLink) else entry


def _try_hard_link(target_path: Path, link_path: Path) -> bool:
    """Create a hard link, and return whether that succeeded."""
    try:
        os.link(target_path, link_path)
    except OSError:
        return False
    return True


def validate_unedited(path: Path, actual: bytes, expected: bytes) -> None:
    """Raise ScenegenError unless the `actual` content of `path` equals `expected`, or is a truncated copy of it."""
    # Deleting the last rows of a CSV file, or all rows, also leaves a prefix, but one that ends at a line boundary.
    is_at_line_boundary = not actual or any(byte in b"\r\n" for byte in expected[len(actual) - 1 : len(actual) + 1])
    has_deleted_rows = path.suffix == ".csv" and actual != expected and is_at_line_boundary
    if has_deleted_rows or not expected.startswith(actual):
        raise ScenegenError(
            f"{path} is corrupt, was edited, or belongs to another export. "
            "It was not overwritten; move or delete it to regenerate it"
        )


def write_missing_files(output_directory: Path, files: Files) -> bool:
    """Write the `files` that are missing or truncated, and return whether there were any.

    If any existing file was edited, raise ScenegenError before writing anything.
    """
    missing_names = []
    for name in files:
        path, expected = output_directory / name, get_content(files, name)
        if (actual := path.read_bytes() if path.exists() else None) != expected:
            if actual is not None:
                validate_unedited(path, actual, expected)
            missing_names.append(name)
    for name in missing_names:
        path, entry = output_directory / name, files[name]
        if not (isinstance(entry, HardLink) and _try_hard_link(output_directory / entry.target, path)):
            path.parent.mkdir(parents=True, exist_ok=True)
            replace_file(path, [get_content(files, name)])
    return bool(missing_names)
