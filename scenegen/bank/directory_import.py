"""Import of the user's recordings from a directory that has a subdirectory for each class."""

import unicodedata
from pathlib import Path

from scenegen.bank.class_mapping import AUTO_CLASSES_HINT, ClassMapper
from scenegen.bank.format import Exclusion
from scenegen.bank.recordings import Listing, Recording
from scenegen.classes import SPLIT_NAMES
from scenegen.support.csv_io import normalize_name
from scenegen.support.decoding import has_audio
from scenegen.support.errors import ScenegenError, suggest_alternative
from scenegen.support.filesystem import traverse_directory

# A file with an audio suffix is reported as unusable if it cannot be decoded. Other files are probed for audio.
FORMAT_1_SUFFIXES = {".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".aif", ".aiff"}  # Format 1 read only these.
_AUDIO_SUFFIXES = FORMAT_1_SUFFIXES | {".m4a", ".aac", ".wma", ".w64", ".sph", ".caf", ".au", ".amr", ".wv", ".aifc"}


def normalize_path(path: Path) -> str:
    """Return `path` as a POSIX string in Unicode NFC, because macOS stores accented letters in decomposed form."""
    return unicodedata.normalize("NFC", path.as_posix())


def _has_class_directories(directory: Path) -> bool:
    """Return whether `directory` has a visible subdirectory that is not named after a split."""
    return any(path.is_dir() and normalize_name(path.name) not in SPLIT_NAMES for path in directory.glob("[!.]*"))


def _infer_class_and_split(root: Path, directory: Path, class_mapper: ClassMapper) -> tuple[str | None, str | None]:
    """Return the class name and the split of the files in `directory`; each is None if the path does not name it.

    The outermost directory that names a class determines the class, and likewise for the split. A class can have the
    name of a split, such as the vehicle `train`, so such directories have the lowest priority as a class.
    """
    names = [unicodedata.normalize("NFC", name) for name in directory.relative_to(root).parts]
    non_split_names = [name for name in names if normalize_name(name) not in SPLIT_NAMES]
    if class_mapper.classes:
        candidates = [
            name
            for name in (*non_split_names, root.absolute().name, *names)
            if class_mapper.find_class_id(name) is not None
        ]
    else:
        candidates = non_split_names or [
            name for depth, name in enumerate(names) if _has_class_directories(root.joinpath(*names[:depth]))
        ]
    if candidates and candidates[0] in names:
        names.remove(candidates[0])
    split = next((SPLIT_NAMES[normalize_name(name)] for name in names if normalize_name(name) in SPLIT_NAMES), None)
    return next(iter(candidates), None), split


def list_directory_recordings(root: Path, class_mapper: ClassMapper | None = None) -> Listing:
    """Yield a recording or an exclusion for each file below `root`.

    Raise ScenegenError if a subdirectory with audio belongs to no class, or if there are no recordings.
    """
    class_mapper, has_recordings, unclassified_directories = class_mapper or ClassMapper(), False, set()
    for directory, hidden_names, file_names in traverse_directory(root):
        class_name, split = _infer_class_and_split(root, directory, class_mapper)
        if class_name:
            yield from (Exclusion("folder", str(directory / name), "hidden") for name in hidden_names)
        for path in (directory / name for name in file_names):
            name = normalize_path(path.relative_to(root))
            if path.suffix.lower() not in _AUDIO_SUFFIXES and not (class_name and has_audio(path)):
                if class_name:
                    yield Exclusion("folder", str(path), "not audio")
            elif class_name:
                has_recordings = True
                # The group omits the suffix, so that copies in different formats are in the same split.
                group = f"file:{name.removesuffix(path.suffix)}"
                class_id = class_mapper.get_class_id(class_name)
                yield Recording("folder", name, class_id, group, path, split=split, split_is_fixed=bool(split))
            elif directory != root:
                unclassified_directories.add(directory)
            else:
                yield Exclusion("folder", str(path), "unreadable", "it is in no class's folder")
    if unclassified_directories:
        directory = min(unclassified_directories)
        count_text = (
            f" (the same applies to {len(unclassified_directories) - 1} more directories)"
            if len(unclassified_directories) > 1
            else ""
        )
        hint = (
            f"; {suggest_alternative(directory.name, class_mapper.classes.names)} ({AUTO_CLASSES_HINT})"
            if class_mapper.classes
            else ""
        )
        raise ScenegenError(f"{directory} contains audio but is not named after a class{count_text}{hint}")
    if not has_recordings:
        raise ScenegenError(
            f"{root} contains no audio files in class subdirectories; expected paths such as {root}/bell/a.wav"
        )
