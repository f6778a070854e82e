"""An index of the files below the corpora directory, and the errata of the corpora that ship with scenegen."""

from pathlib import Path
from typing import Any

import yaml

from scenegen.support.filesystem import get_shipped_directory, traverse_directory


class DirectoryTree:
    """Finds files and directories below `root` by their lowercase names, at any depth."""

    def __init__(self, root: Path) -> None:
        self.files = {directory: files for directory, _, files in traverse_directory(root.absolute())}

    def find_directories(self, *names: str) -> list[Path]:
        return [directory for directory in self.files if directory.name.lower() in names]

    def find_files(self, *names: str) -> list[Path]:
        return [directory / file for directory, files in self.files.items() for file in files if file.lower() in names]

    def find_by_prefix(self, prefix: str) -> list[Path]:
        files = [
            directory / file
            for directory, names in self.files.items()
            for file in names
            if file.lower().startswith(prefix)
        ]
        return files + [directory for directory in self.files if directory.name.lower().startswith(prefix)]


def load_errata(corpus: str) -> dict[str, Any]:
    """Return the section of manifests/errata.yaml that corrects and completes the metadata of `corpus`."""
    return yaml.safe_load((get_shipped_directory("manifests") / "errata.yaml").read_bytes())[corpus]
