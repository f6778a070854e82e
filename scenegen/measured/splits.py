"""Assignment of measured rooms and noise recordings to the train, validation and test splits.

An item's split depends on that item alone, so adding an item never moves another. Copies and parts of one recording
nearly always get the same split that way. If they do not, those whose split differs from that of their group's
representative are excluded.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from scenegen.bank.splits import BUCKET_SPLITS, UnionFind, hash_group_name
from scenegen.classes import SPLITS
from scenegen.support.errors import ScenegenError, format_names


class EmptySplitError(ScenegenError):
    """The split has none of the recipe's measured rooms or noise recordings."""


class SplitItem(NamedTuple):
    """A measured room or a noise recording, with its split."""

    name: str  # for messages
    split: str
    is_stated: bool = False  # True if a file states the split, and False if it is derived from a hash
    group_keys: tuple[str, ...] = ()  # items with a common key are one recording or one room


def hash_name_to_split(name: str) -> str:
    return BUCKET_SPLITS[hash_group_name(name) % len(BUCKET_SPLITS)]


def _find_representatives(items: Sequence[SplitItem], duplicates: Iterable[Sequence[int]]) -> list[SplitItem]:
    """Return, for each item, the item that decides the split of its group of duplicates."""
    groups, indices_by_key = UnionFind(len(items)), dict[str, int]()
    for index, item in enumerate(items):
        for key in item.group_keys:
            groups.merge_sets(index, indices_by_key.setdefault(key, index))
    for index, duplicate_index in duplicates:
        groups.merge_sets(index, duplicate_index)
    # As in a bank, a stated split takes precedence over a derived one, and a stated held-out split over train.
    representatives: dict[int, SplitItem] = {}
    for index in sorted(range(len(items)), key=lambda i: -items[i].is_stated * (1 + SPLITS.index(items[i].split))):
        representatives.setdefault(groups.find_root(index), items[index])
    return [representatives[groups.find_root(index)] for index in range(len(items))]


def select_split(
    items: Sequence[SplitItem], duplicates: Iterable[Sequence[int]], split: str, section_key: str, item_noun: str
) -> tuple[list[int], list[str]]:
    """Return the indices of the `items` in `split`, and notices about those that are excluded.

    `duplicates` are index pairs. `section_key` and the plural `item_noun` are used in messages.
    """
    indices, excluded = [], []
    for index, (item, representative) in enumerate(zip(items, _find_representatives(items, duplicates), strict=True)):
        if item.split == split == representative.split:
            indices.append(index)
        elif item.split == split:
            excluded.append(f"{item.name} (duplicate of {representative.name} in {representative.split})")
    notices = []
    if excluded:
        notices.append(
            f"{section_key}: excluded from {split} as copies or parts of data in another split: "
            f"{format_names(excluded)}."
        )
    remedy = f"To use all of them, pass --set {section_key}.split=none"
    if not indices:
        raise EmptySplitError(
            f"{section_key}: the {split} split has none of the {len(items):,} {item_noun}. Each one belongs to a "
            f"single split, regardless of the other files. {' '.join([*notices, remedy])}"
        )
    if len(indices) < len(items):
        notices.append(f"The {split} split has {len(indices):,} of the {len(items):,} {item_noun}. {remedy}.")
    return indices, notices
