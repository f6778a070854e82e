"""Select the dataset split of each config section.

`data` uses the train split and `validation` uses the validation split, unless the section's `split` names another.
"""

import filecmp
from dataclasses import replace
from pathlib import Path
from typing import Literal

from said.training.config import DataSettings
from scenegen import ScenegenError
from scenegen.classes import name_to_split
from scenegen.datasets.examples import Examples
from scenegen.dcase.splits import ALL_SPLITS, SplitFilter, get_canonical_split
from scenegen.settings.loading import apply_overrides

type Role = Literal["data", "validation"]  # the section of the config
_DEFAULT_SPLITS: dict[Role, str] = {"data": "train", "validation": "validation"}


def get_named_split(section: DataSettings, role: Role) -> str | None:
    """Return the split that the section names in `split`, or for a recipe in `overrides`."""
    named_split = SplitFilter.parse(section.split).split
    clips = apply_overrides({}, section.overrides).get("clips") if section.recipe else None
    if not isinstance(clips, dict) or clips.get("split") is None:
        return named_split
    try:
        override = name_to_split(str(clips["split"]))
    except ValueError as error:
        raise ScenegenError(f"{role}.overrides.clips.split: {error}") from None
    if named_split and get_canonical_split(named_split) != override:
        raise ScenegenError(
            f"{role}.split={section.split} conflicts with {role}.overrides.clips.split={override}; remove one"
        )
    return named_split or override


def get_recording_filter(section: DataSettings, role: Role) -> SplitFilter:
    """Return the filter for the section's recordings. By default it also accepts recordings that have no split."""
    selection = SplitFilter.parse(section.split)
    return selection if selection.split else replace(selection, split=_DEFAULT_SPLITS[role], include_unassigned=True)


def replace_split[Settings: DataSettings](section: Settings, split: str) -> Settings:
    """Return a copy of `section` for another `split`, with the same directory name filters, such as tau."""
    selection = replace(SplitFilter.parse(section.split), split=split)
    return section.model_copy(update={"split": str(selection), "overrides": section.overrides | {"clips.split": split}})


def resolve_scene_split(section: DataSettings, role: Role, declared_split: str) -> str:
    """Return the split to render or read, where `declared_split` is the `clips.split` of the recipe or the store."""
    if SplitFilter.parse(section.split).words and not section.recordings:
        raise ScenegenError(
            f"{role}.split is '{section.split}'; expected train, validation or test for simulated scenes"
        )
    named_split = get_named_split(section, role)
    if named_split == ALL_SPLITS:
        if section.store:
            return declared_split
        if not section.recordings:
            raise ScenegenError(
                f"{role}.split is '{ALL_SPLITS}', but a recipe renders one split; use train, validation or test"
            )
        named_split = None
    expected = get_canonical_split(named_split or _DEFAULT_SPLITS[role])
    # In a recipe, train is the default value, so it is not treated as an explicit choice.
    if declared_split == expected or (section.recipe and (named_split or declared_split == "train")):
        return expected
    raise ScenegenError(
        f"{section.store or section.recipe} has clips.split: {declared_split}, but {role} uses the {expected} split; "
        f"use scenes of that split, or accept these scenes with --set {role}.split={declared_split}"
    )


def _get_audio_paths(examples: Examples) -> list[Path]:
    return [audio for audio, _ in getattr(examples, "files", {}).values()]


def describe_overlap(training: Examples, validation: Examples) -> str | None:
    """Describe a split or a recording that both datasets contain, or return None.

    A link, or a copy with the same file name, counts as the same recording.
    """
    if common_splits := training.splits & validation.splits:
        return f"the {min(common_splits)} split"
    paths_by_name = {path.name: path for path in _get_audio_paths(training)}
    inodes = {(status.st_dev, status.st_ino) for status in map(Path.stat, paths_by_name.values())}
    for path in _get_audio_paths(validation):
        status = path.stat()
        if (status.st_dev, status.st_ino) in inodes or (
            path.name in paths_by_name and filecmp.cmp(path, paths_by_name[path.name], shallow=False)
        ):
            return f"the recording {path}"
    return None
