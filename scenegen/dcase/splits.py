"""The train, validation and test splits of recordings.

This module infers a recording's split from its path, selects labeled recordings by split, and assigns output
directories that keep the splits of derived files separate.
"""

import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from scenegen.classes import SPLIT_NAMES
from scenegen.dcase.file_discovery import HELD_OUT, parse_layout, validate_file_pairs
from scenegen.support.errors import ScenegenError, format_count, format_names

ALL_SPLITS = "all"
_SPLIT_BY_WORD = SPLIT_NAMES | {HELD_OUT: HELD_OUT, "holdout": HELD_OUT, "evaluation": "test"}
# The baselines train on folds 1 to 3 and score fold 4. Exports use fold 7 for validation. Other folds are held out.
_SPLIT_BY_FOLD = {1: "train", 2: "train", 3: "train", 4: "test", 7: "validation"}
_CHALLENGE_PREFIXES = ("dev-", "eval-")


class SplitNotFoundError(ScenegenError):
    """No recording belongs to the requested split."""


def _parse_words(text: str) -> set[str]:
    """Return the lowercase words of `text`, split at separators and camelCase boundaries."""
    return set(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower()))


def parse_split_word(word: str) -> str | None:
    """Return the split that `word` names, or None. Forms such as test2 and testset are accepted."""
    return _SPLIT_BY_WORD.get(word.rstrip("0123456789").removesuffix("set"))


def parse_splits(text: str) -> set[str]:
    """Return all splits that the words of `text` name."""
    return {split for word in _parse_words(text) if (split := parse_split_word(word))}


def parse_fold_split(recording_name: str) -> str | None:
    """Return the split for a name such as fold3_room4_mix001, and None for a name without a fold."""
    fold = re.match(r"fold(\d{1,9})_", recording_name, re.IGNORECASE)
    return _SPLIT_BY_FOLD.get(int(fold[1]), HELD_OUT) if fold else None


def get_canonical_split(split: str) -> str:
    """Return train, validation or test: the held-out recordings of an export are scenes of the test split."""
    return "test" if split == HELD_OUT else split


@dataclass(frozen=True)
class SplitFilter:
    """Selects the recordings of `split`, or of every split for None, whose directory names contain all `words`."""

    split: str | None = None
    words: frozenset[str] = frozenset()
    include_unassigned: bool = False  # whether to include recordings whose paths name no split

    @classmethod
    def parse(cls, text: str | None) -> Self:
        """Parse a value such as train, tau, dev-test-tau or all."""
        if len(splits := parse_splits(text or "")) > 1:
            raise ScenegenError(f"split '{text}' names {len(splits)} splits; name one, or use '{ALL_SPLITS}'")
        words = frozenset(word for word in _parse_words(text or "") if not parse_split_word(word))
        return cls(ALL_SPLITS if ALL_SPLITS in words else min(splits, default=None), words - {ALL_SPLITS})

    def __str__(self) -> str:
        return "-".join(filter(None, [self.split, *sorted(self.words)]))


class RecordingFiles(NamedTuple):
    audio: Path
    labels: Path
    split: str | None


class _Membership(NamedTuple):
    """The split of a recording, and the words in the names of its directories."""

    split: str | None
    words: set[str]


def _get_membership(name: str, locations: list[tuple[Path, Path]]) -> _Membership:
    """Infer a recording's split from `locations`, the (root, path) of its audio and label files where these exist.

    In order of precedence, the split comes from the innermost directory that names one, from the fold in `name`, or
    from a directory that groups datasets below the root.
    """
    layouts = [parse_layout(root, path.parent) for root, path in locations]
    inner = [directory for layout in layouts for directory in reversed(layout.directories)]
    outer = [directory for layout in layouts for directory in reversed(layout.outer_directories)]
    candidates = [
        *map(parse_splits, inner),
        {fold_split} if (fold_split := parse_fold_split(name)) else set(),
        *map(parse_splits, outer),
    ]
    split = next((min(splits) for splits in candidates if len(splits) == 1), None)
    return _Membership(split, _parse_words(" ".join(inner + outer)))


def _select_names(memberships: dict[str, _Membership], selection: SplitFilter, *, split: str | None) -> list[str]:
    return [
        name
        for name, membership in memberships.items()
        if selection.words <= membership.words
        and (split in (None, ALL_SPLITS, membership.split) or (selection.include_unassigned and not membership.split))
    ]


def select_recordings(
    audio_root: Path,
    audio_files: dict[str, Path],
    label_root: Path,
    label_files: dict[str, Path],
    selection: SplitFilter,
    *,
    label_suffix: str,
) -> dict[str, RecordingFiles]:
    """Return each selected recording with its labels. Missing labels are an error, and missing audio a warning."""
    sources = ((audio_root, audio_files), (label_root, label_files))
    memberships = {
        name: _get_membership(name, [(root, files[name]) for root, files in sources if name in files])
        for name in audio_files | label_files
    }
    names = _select_names(memberships, selection, split=selection.split)
    # An export's test split is selected only where there is no other, so that it is never scored among real data.
    if selection.split == "test" and not any(name in audio_files for name in names):
        names += _select_names(memberships, selection, split=HELD_OUT)
    if not (selected := {name: audio_files[name] for name in names if name in audio_files}):
        available = format_names(sorted({memberships[name].split or "none" for name in audio_files}))
        raise SplitNotFoundError(
            f"{audio_root} has no recordings for the split '{selection}', in a directory such as "
            f"dev-{selection.split or 'train'}-tau; the available splits are: {available}"
        )
    validate_file_pairs(selected, label_files, label_suffix, label_root)
    if unpaired := [label_files[name].name for name in names if name not in audio_files]:
        warnings.warn(
            f"Skipped {format_count(len(unpaired), 'label file')} without a recording of this format under "
            f"{audio_root}: {format_names(unpaired)}",
            stacklevel=3,
        )
    return {name: RecordingFiles(path, label_files[name], memberships[name].split) for name, path in selected.items()}


def get_splits(recordings: dict[str, RecordingFiles]) -> frozenset[str]:
    """Return the canonical splits to which `recordings` belong."""
    return frozenset(get_canonical_split(files.split) for files in recordings.values() if files.split)


def is_split_directory(name: str) -> bool:
    """Return whether `name` is a split's directory, as `test` and `dev-train-tau` are and `test_run` is not."""
    name = name.lower()
    return bool(parse_split_word(name)) or name in ("dev", "devset") or name.startswith(_CHALLENGE_PREFIXES)


def _rank_directory(name: str) -> int:
    """Return how specifically `name` names a split; 0 if it does not."""
    # `dev` and `eval` also occur in the names of the formats' directories, such as foa_dev.
    if parse_splits(re.sub(r"(?i)eval(?![a-z])", "", name)):
        return 4 if is_split_directory(name) else 3
    return 2 if is_split_directory(name) else len(parse_splits(name))


def get_fold_directory(recording_name: str) -> str:
    """Return the split directory for a name such as fold3_room4_mix001, and '' for a name without a fold."""
    return f"dev-{split}" if (split := parse_fold_split(recording_name)) else ""


def assign_split_directories(parents: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """Return the split directory of each recording, or '' for one that has no split.

    `parents` has the names of each recording's directories within its dataset, outermost first. Recordings whose
    directories name no split are separated by the fold in their names, if those folds belong to several splits.

    >>> assign_split_directories({"a": ["test_run", "dev-train-tau", "day1"], "b": ["foa_dev"], "c": ["val"]})
    {'a': 'dev-train-tau', 'b': '', 'c': 'val'}
    """
    directories = {
        name: max(filter(_rank_directory, reversed(parts)), key=_rank_directory, default="")
        for name, parts in parents.items()
    }
    by_fold = {name: get_fold_directory(name) for name, directory in directories.items() if not directory}
    return directories | by_fold if len(set(by_fold.values()) - {""}) > 1 else directories
