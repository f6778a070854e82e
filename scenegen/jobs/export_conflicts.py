"""Detect conflicts between exports to the same directory, from the metadata file that each export writes there."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from scenegen.classes import SPLITS
from scenegen.exports.challenges import format_name_prefix, get_split_directory, resolve_fold
from scenegen.exports.formats import EXPORT_FORMATS
from scenegen.recipe.loading import compute_recipe_identity
from scenegen.settings.loading import flatten_settings
from scenegen.store.metadata import parse_json_object
from scenegen.support.errors import ScenegenError, format_names

METADATA_DIRECTORY = ".scenegen-export"  # hidden, so that dataset readers do not mistake its files for labels
STEREO_CLIPS_LOCK = f"{METADATA_DIRECTORY}/stereo-clips.lock"  # also marks a directory of clips cut from recordings
_METADATA_NAME = re.compile(rf"({'|'.join(EXPORT_FORMATS)})-({'|'.join(SPLITS)})-(\d+)(?:-fold(\d))?")
_PROVENANCE_KEYS = ("bank_fingerprint", "renderer_version")
# These recipe keys select the outputs of a scene without changing the scene itself.
_OUTPUT_KEYS = re.compile(r"(responses|stems|targets\.(kind|maps|sigma_deg|flat_deg))(\..*)?")


class ExportId(NamedTuple):
    """The parameters that determine an export's file names."""

    format: str
    split: str
    seed: int
    fold: int | None  # None unless the format is that of a DCASE challenge

    @property
    def metadata_name(self) -> str:
        is_default = self.fold is None or (self.split, self.fold) == ("train", resolve_fold("train", None))
        return f"{self.format}-{self.split}-{self.seed}" + ("" if is_default else f"-fold{self.fold}")

    @property
    def split_directory(self) -> str | None:
        return None if self.fold is None else get_split_directory(self.split, self.fold)

    @property
    def name_prefix(self) -> tuple[str | int, int]:
        """The values in the prefix of file names. Exports with equal values give their scenes the same names."""
        return self.split if self.fold is None else self.fold, self.seed


def make_export_id(format_name: str, split: str, seed: int, fold: int | None) -> ExportId:
    """Return the ID of an export. `fold` is the value of --fold, or None for the default."""
    if EXPORT_FORMATS[format_name].arrays:
        return ExportId(format_name, split, seed, resolve_fold(split, fold))
    if fold is not None:
        raise ScenegenError(f"--fold applies only to the DCASE challenge formats, not to --format {format_name}")
    return ExportId(format_name, split, seed, None)


def read_identity(path: Path) -> dict[str, Any] | None:
    """Return the provenance and the recipe in the metadata file `path`, or None if the file is corrupt."""
    recipe = parse_json_object(path.read_bytes())
    try:
        return {key: recipe.pop(key) for key in _PROVENANCE_KEYS} | compute_recipe_identity(recipe)
    except KeyError, ScenegenError:
        return None


def validate_output_directory(output_directory: Path, marker_name: str, description: str) -> None:
    """Raise ScenegenError unless `output_directory` is absent, is empty, or contains `marker_name`.

    `description` names the kind of output that `marker_name` identifies.
    """
    if output_directory.is_file() or (
        any(output_directory.glob("[!.]*")) and not (output_directory / marker_name).exists()
    ):
        raise ScenegenError(
            f"{output_directory} holds something other than {description}; choose a new or empty output directory"
        )


def _list_exports(output_directory: Path) -> Iterator[tuple[ExportId, Path]]:
    """Yield the ID and the metadata path of each export in `output_directory`."""
    for path in sorted((output_directory / METADATA_DIRECTORY).glob("*")):
        # The first release supported only the stairs format, and omitted the format from the name.
        if match := _METADATA_NAME.fullmatch(path.name) or _METADATA_NAME.fullmatch(f"stairs-{path.name}"):
            fold = int(match[4]) if match[4] and EXPORT_FORMATS[match[1]].arrays else None
            yield make_export_id(match[1], match[2], int(match[3]), fold), path


def _find_common_location(new: ExportId, existing: ExportId) -> str | None:
    """Return the name of the fold or directory that both exports write to, or None."""
    if new.fold is None or existing.fold is None:
        return f"its {new.format} export" if new.format == existing.format else None
    if new.fold == existing.fold:
        return f"fold {new.fold}"
    return new.split_directory if new.split_directory == existing.split_directory else None


def _validate_same_scenes(output_directory: Path, new: ExportId, identity: dict[str, Any], path: Path) -> None:
    """Raise ScenegenError unless the metadata file `path` describes the same scenes as `identity`."""
    if (existing_identity := read_identity(path)) is None:
        raise ScenegenError(
            f"{path} is corrupt, so {output_directory} may hold other scenes with the same file names; "
            "repeat the command of that export to restore it, or choose another output directory"
        )
    expected, actual = dict(flatten_settings(existing_identity)), dict(flatten_settings(identity))
    keys = [key for key in expected | actual if expected.get(key) != actual.get(key)]
    if new.fold is not None:  # the challenge formats store each array's audio in a separate directory
        keys = [key for key in keys if key != "array"]
    if keys := [key for key in keys if not _OUTPUT_KEYS.fullmatch(key)]:
        raise ScenegenError(
            f"{output_directory} holds other scenes with the same file names, which differ in {format_names(keys)}; "
            "choose another output directory or --seed"
        )


def validate_no_conflicts(output_directory: Path, new: ExportId, identity: dict[str, Any], *, mix_splits: bool) -> None:
    """Raise ScenegenError if the export `new`, described by `identity`, conflicts with one in `output_directory`."""
    exports = list(_list_exports(output_directory))
    is_resumed = any(path.name == new.metadata_name for _, path in exports)
    formats = {new.format, *(existing.format for existing, _ in exports)}
    if (output_directory / STEREO_CLIPS_LOCK).exists():
        formats.add("stereo")
        # Clips cut from an earlier export keep the names of its scenes, but not its recipe.
        pattern = f"stereo_dev/*/{format_name_prefix(new.fold or 0, new.seed)}*"
        if new.fold is not None and not is_resumed and any(output_directory.glob(pattern)):
            raise ScenegenError(
                f"{output_directory} holds other scenes with the same file names ({pattern}); "
                "choose another output directory or --seed"
            )
    # Both formats write labels to metadata_dev, and each baseline fails on the labels of the other format.
    if {"starss", "stereo"} <= formats and new.format in ("starss", "stereo"):
        raise ScenegenError(
            f"{output_directory} holds labels of another year's challenge: the formats starss and stereo write "
            "incompatible CSV files to metadata_dev. Choose another output directory"
        )
    for existing, path in exports:
        if path.name == new.metadata_name:
            continue
        # In any format, scenes that are in two split directories could be used for both training and evaluation.
        is_copy = existing.format == new.format or len({existing.split_directory, new.split_directory} - {None}) > 1
        if is_copy and (existing.split, existing.seed) == (new.split, new.seed) and not is_resumed:
            raise ScenegenError(
                f"{output_directory} already holds the scenes of split {new.split} and seed {new.seed} under other "
                "names; choose another output directory"
            )
        location = _find_common_location(new, existing)
        if location and existing.split != new.split and not (mix_splits or is_resumed):
            options = "output directory" if new.fold is None else "output directory or --fold"
            raise ScenegenError(
                f"{output_directory} holds scenes of the split {existing.split} in {location}, but the new scenes are "
                f"of the split {new.split}; choose another {options}, or add --mix-splits"
            )
        # Resuming an export repairs its metadata file, so the corrupt file of another export must not prevent that.
        if existing.name_prefix == new.name_prefix and not (is_resumed and read_identity(path) is None):
            _validate_same_scenes(output_directory, new, identity, path)
