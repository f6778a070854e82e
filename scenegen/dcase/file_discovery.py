"""Finding the audio, label and class files of a dataset on disk, and pairing them by recording name.

A dataset is laid out as in the challenges: KIND_dev/SPLIT_DIRECTORY/NAME.wav, such as mic_dev/dev-test-tau/a.wav.
The names of the directories above the dataset are ignored.
"""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from scenegen.classes import (
    CLASSES_FILE,
    STARSS_CLASSES,
    Classes,
    read_classes,
    serialize_classes,
    validate_same_classes,
)
from scenegen.dcase import FORMAT_ARRAYS
from scenegen.support.errors import ScenegenError
from scenegen.support.filesystem import replace_file, traverse_directory

AUDIO_SUFFIXES = (".wav", ".flac")
HELD_OUT = "heldout"  # replaces "test" in an export's directory names, so that baselines do not score it as real data
SIGNALS_DIRECTORY = "signals"  # signals_mic and the like contain an export's stems, which are not recordings

_KINDS = ("mic", "foa", "stereo", "eigen", "32ch_audio", "metadata", "labels", "boxes", "video", "frames")
_KIND_DIRECTORY = re.compile(rf"({'|'.join(_KINDS)})[-_](dev|eval)", re.IGNORECASE)
_SPLIT_DIRECTORY = re.compile(r"dev-(train|val|validation|test|heldout)(-.+)?", re.IGNORECASE)
_STEM_DIRECTORY = re.compile(f"{SIGNALS_DIRECTORY}_(mic|foa|stereo)")


class DirectoryLayout(NamedTuple):
    """The meaning of a file's parent directories.

    For ROOT/year1/mic_dev/dev-test-tau, the fields are "mic", False, ("year1",) and ("mic_dev", "dev-test-tau").
    """

    kind: str | None
    is_evaluation_set: bool
    outer_directories: tuple[str, ...]  # these determine the split only if nothing within the dataset does
    directories: tuple[str, ...]  # within the dataset


def _split_path(path: Path) -> tuple[str, ...]:
    """Return the components of the absolute path. Symbolic links are not resolved, so that the user's names apply."""
    return Path(os.path.normpath(path.absolute())).parts


def parse_layout(root: Path, directory: Path) -> DirectoryLayout:
    """Describe the `directory` of a file that was found under `root`, or that is `root`.

    A dataset begins at the innermost directory such as mic_dev. `root` may lie within it, as mic_dev/dev-test-tau.
    """
    parts, root_depth = _split_path(directory), len(_split_path(root))
    for index in reversed(range(len(parts))):
        if not (match := _KIND_DIRECTORY.fullmatch(parts[index])):
            continue
        # Above `root`, the name counts only if the rest of the path has the form of the layout.
        if index >= min(root_depth - 1, len(parts) - 2) or _SPLIT_DIRECTORY.fullmatch(parts[index + 1]):
            return DirectoryLayout(match[1].lower(), match[2].lower() == "eval", parts[root_depth:index], parts[index:])
    # A directory such as dev-test-tau may have been copied out of its dataset.
    is_split_directory = len(parts) <= root_depth and _SPLIT_DIRECTORY.fullmatch(parts[-1])
    return DirectoryLayout(None, False, parts[-1:] if is_split_directory else (), parts[root_depth:])


def is_within_dataset(directory: Path) -> bool:
    """Return whether `directory` is one such as mic_dev or dev-test-tau, whose parent belongs to the same dataset."""
    if any((directory / f"{kind}_dev").is_dir() for kind in _KINDS):
        return False
    return directory.name.lower().startswith(("dev-", "eval-")) or bool(parse_layout(directory, directory).kind)


def _get_formats(root: Path, path: Path) -> set[str]:
    """Return the formats named by a directory such as foa_dev, or else by the file name, or else by its parent."""
    if (kind := parse_layout(root, path.parent).kind) in FORMAT_ARRAYS:
        return {kind}
    formats = {"mic", "foa"}  # a stereo file is identified by its channel count
    return formats & set(re.split(r"[-_]", path.stem.lower())) or formats & {path.absolute().parent.name.lower()}


def _list_files(root: Path, suffixes: Sequence[str]) -> list[Path]:
    """Return `root` if it is a file, and else the files under it that have one of `suffixes`, excluding stems."""
    if not root.exists():
        raise ScenegenError(f"{root}: no such file or directory")
    if not root.is_dir():
        return [root]
    return [
        directory / name
        for directory, _, names in traverse_directory(root)
        if not any(map(_STEM_DIRECTORY.fullmatch, directory.relative_to(root).parts))
        for name in names
        if name.lower().endswith(tuple(suffixes))
    ]


def _index_by_recording_name(files: Iterable[Path]) -> dict[str, Path]:
    """Return `files` sorted by recording name, which is the file's stem without `_std` or `_inference`."""
    paths: dict[str, Path] = {}
    for path in files:
        if paths.setdefault(name := path.stem.removesuffix("_std").removesuffix("_inference"), path) != path:
            raise ScenegenError(f"{path} and {paths[name]} have the same recording name '{name}'; rename or remove one")
    return dict(sorted(paths.items()))


def find_files_by_name(
    paths: Iterable[Path],
    suffixes: Sequence[str],
    accept: Callable[[Path, Path], bool] | None = None,
    description: str = "",
) -> dict[str, Path]:
    """Return the files among `paths`, and those at any depth in the directories among them, by recording name.

    `accept(root, path)` filters the files, and `description` says what it accepts, such as "the MIC format".
    Raise ScenegenError if one of `paths` contributes no file.
    """
    files = []
    for root in paths:
        if not (matches := [path for path in _list_files(root, suffixes) if not accept or accept(root, path)]):
            if root.is_file():
                raise ScenegenError(
                    f"{root} is not of {description}, according to its name or its directory's name; "
                    "pass a file of that format, or correct the name"
                )
            qualifier = f" of {description}" if description else ""
            raise ScenegenError(f"{root} contains no {' or '.join(suffixes)} files{qualifier}")
        files += matches
    return _index_by_recording_name(files)


def find_recordings(paths: Iterable[Path]) -> dict[str, Path]:
    """Return the audio files that SAID accepts, which are MIC or em32 recordings, by recording name."""
    return find_starss_audio(paths, FORMAT_ARRAYS["mic"])


def find_label_files(directory: Path) -> dict[str, Path]:
    """Return the JSON files under `directory` by recording name."""
    return find_files_by_name([directory], [".json"])


def find_starss_audio(paths: Iterable[Path], array: str, *, labeled_only: bool = False) -> dict[str, Path]:
    """Return the audio files of `array` by recording name.

    MIC and FOA files both have four channels, so a file is excluded if its path names another format. `labeled_only`
    excludes the evaluation set too, which is published without labels.
    """
    (audio_format,) = (name for name in FORMAT_ARRAYS if FORMAT_ARRAYS[name] == array)

    def is_accepted(root: Path, path: Path) -> bool:
        is_unlabeled = labeled_only and parse_layout(root, path.parent).is_evaluation_set
        return not is_unlabeled and _get_formats(root, path) <= {audio_format}

    return find_files_by_name(paths, AUDIO_SUFFIXES, is_accepted, f"the {audio_format.upper()} format")


def find_starss_tables(root: Path) -> tuple[dict[str, Path], dict[str, Path]]:
    """Return the label CSVs and the person box CSVs under `root`, each by recording name.

    If there is no directory such as metadata_dev, every CSV outside boxes_dev counts as a label file.
    """
    tables = _list_files(root, [".csv"])
    labels, boxes = (
        [path for path in tables if parse_layout(root, path.parent).kind == kind] for kind in ("metadata", "boxes")
    )
    return _index_by_recording_name(labels or set(tables) - set(boxes)), _index_by_recording_name(boxes)


def find_declared_classes(labels: Path) -> Classes | None:
    """Return the classes in the classes.txt nearest to `labels`, a file or directory, or None if there is none.

    The search goes up only as far as the dataset's root, so that an unrelated classes.txt is never used.
    """
    directory = labels.absolute() if labels.is_dir() else labels.absolute().parent
    while not (directory / CLASSES_FILE).is_file():
        if not is_within_dataset(directory):
            return None
        directory = directory.parent
    return read_classes(directory / CLASSES_FILE)


def declare_classes(output_directory: Path, classes: Classes, origin: object, *, has_labels: bool) -> None:
    """Write custom `classes` to a classes.txt in `output_directory`. The STARSS23 classes need no file.

    Raise ScenegenError, which names `origin` as the source of `classes`, if the directory already has other classes.
    A directory that `has_labels` but no classes.txt has the STARSS23 classes.
    """
    if (declared := find_declared_classes(output_directory)) or has_labels:
        validate_same_classes(output_directory, declared or STARSS_CLASSES, origin, classes)
    if classes.is_custom and not declared:
        replace_file(output_directory / CLASSES_FILE, [serialize_classes(classes)])


def validate_file_pairs(
    audio_paths: dict[str, Path], paired_paths: dict[str, Path], suffix: str, directory: Path
) -> None:
    """Raise ScenegenError if a name in `audio_paths` has no file in `paired_paths`, the files under `directory`."""
    if unpaired := sorted(audio_paths.keys() - paired_paths.keys()):
        expected = f"{unpaired[0]}{suffix} under {directory}"
        raise ScenegenError(f"missing file for the recording {audio_paths[unpaired[0]]}: expected {expected}")
