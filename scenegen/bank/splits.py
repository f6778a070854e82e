"""Assignment of recordings to the train, validation and test splits.

Recordings that have a group, a file, an origin or audio content in common form a connected group, which is assigned to
one split. The split follows from a hash of the first member's group name, so adding a corpus does not change existing
assignments. The official splits of FSD50K and FSDKaggle2018 are not used, because they assign 1,807 common recordings
to different splits.
"""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from scenegen.bank.recordings import USER_CORPORA, Recording
from scenegen.classes import SPLITS
from scenegen.support.errors import ScenegenError

# The split of each hash bucket.
BUCKET_SPLITS = ("train",) * 8 + ("validation", "test")
# ESC-50 and UrbanSound8K name their clips after the Freesound recording that they were cut from.
_ESC50_NAME = re.compile(r"(?<!\d)\d-(\d+)-[A-Z]-\d\d?$")
_URBANSOUND_NAME = re.compile(r"^(\d+)-\d-\d+-\d+$")
_TAKE_NAME = re.compile(r"(.*[^\W_])[\W_]+(take|part|seg|segment|chunk|slice)[\W_]*\d+\W?", re.IGNORECASE)


class SplitAssignment(NamedTuple):
    split: str
    group: str  # The name of the connected group.
    conflicting_copy: Recording | None  # A copy that is in `split`. If it is not None, this recording must be excluded.


class UnionFind:
    """Disjoint sets of the indices 0 to `count` − 1. The root of each set is its lowest index."""

    def __init__(self, count: int) -> None:
        self._parents = list(range(count))

    def find_root(self, index: int) -> int:
        parents = self._parents
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    def merge_sets(self, index: int, other_index: int) -> int:
        """Merge the sets of the two indices, and return the new root."""
        root, child = sorted((self.find_root(index), self.find_root(other_index)))
        self._parents[child] = root
        return root


class _RecordingGroups:
    """Connected groups of recordings, each with its explicit split if it has one."""

    def __init__(self, recordings: Sequence[Recording]) -> None:
        self.union_find = UnionFind(len(recordings))
        # Only the entry at each group's root is kept current.
        self._explicit_splits = [recording.split for recording in recordings]

    def get_split(self, index: int) -> str | None:
        return self._explicit_splits[self.union_find.find_root(index)]

    def merge_by_keys(self, keys_by_recording: Iterable[Iterable[str]]) -> list[tuple[int, int]]:
        """Merge recordings that have a key in common, unless their explicit splits differ.

        Return the conflicting index pairs. The second index of each pair has the split with the higher priority, in the
        order train < validation < test.
        """
        indices_by_key = defaultdict(list)
        for index, keys in enumerate(keys_by_recording):
            for key in keys:
                indices_by_key[key].append(index)
        conflicts = []
        for indices in (indices for indices in indices_by_key.values() if len(indices) > 1):
            dominant_index = max(indices, key=lambda index: (None, *SPLITS).index(self.get_split(index)))
            for index in indices:
                if self.get_split(index) in (None, split := self.get_split(dominant_index)):
                    self._explicit_splits[self.union_find.merge_sets(index, dominant_index)] = split
                else:
                    conflicts.append((index, dominant_index))
        return conflicts


def _iter_explicit_keys(recording: Recording, include_path: bool) -> Iterator[str]:
    """Yield the keys of the recording's declared group and, with `include_path`, of its file."""
    # A group derived from a relative file name is skipped, because another directory may have the same name.
    if not recording.group.startswith("file:"):
        yield recording.group
    if recording.path and include_path:
        yield os.path.splitext(os.path.realpath(recording.path))[0]  # noqa: PTH122 - faster


def _iter_origin_keys(recording: Recording) -> Iterator[str]:
    """Yield the keys of the original recording that this one was cut from."""
    if recording.origin:
        yield recording.origin
    if recording.group.startswith("freesound:"):
        yield recording.group
    elif recording.path and (match := _ESC50_NAME.search(recording.path.stem)):
        yield f"freesound:{match[1]}"


def _iter_heuristic_keys(recording: Recording) -> Iterator[str]:
    """Yield keys inferred from file names. They may be wrong, so the user's splits and groups take precedence."""
    if recording.group.startswith("freesound:"):
        yield recording.group
    elif recording.path and recording.group.startswith("file:"):
        if match := _URBANSOUND_NAME.match(recording.path.stem):
            yield f"freesound:{match[1]}"
        elif match := _TAKE_NAME.fullmatch(recording.path.stem):
            yield f"{recording.path.parent}/{match[1].lower()}"


def parse_recording_name(stem: str) -> str | None:
    """Return the name of the original recording for a file `stem` such as `cafe_part2`, or None if it marks no part."""
    if match := _ESC50_NAME.search(stem) or _URBANSOUND_NAME.match(stem):
        return f"freesound:{match[1]}"
    return match[1].lower() if (match := _TAKE_NAME.fullmatch(stem)) else None


def validate_explicit_splits(recordings: Sequence[Recording]) -> _RecordingGroups:
    """Return the connected groups. Raise ScenegenError if one file or group is assigned to two splits."""
    groups = _RecordingGroups(recordings)
    has_user_recordings = any(recording.corpus in USER_CORPORA for recording in recordings)
    for index, other_index in groups.merge_by_keys(
        _iter_explicit_keys(recording, has_user_recordings) for recording in recordings
    ):
        raise ScenegenError(
            f"{recordings[index].path} is assigned to the split {groups.get_split(index)} and "
            f"{recordings[other_index].path} to {groups.get_split(other_index)}, but they are the same recording or "
            "belong to the same group; assign both to one split"
        )
    return groups


def hash_group_name(group: str) -> int:
    """Return a 64-bit hash of `group` that is the same in every process and release."""
    return int.from_bytes(hashlib.sha256(group.encode(errors="replace")).digest()[:8])


def assign_splits(recordings: Sequence[Recording], content_keys: Sequence[Iterable[str]]) -> list[SplitAssignment]:
    """Return the split assignment of each recording. `content_keys` comes from `compute_content_keys`.

    If a class of a corpus would have no training recordings, one of its groups without a fixed split moves to train.
    """
    groups = validate_explicit_splits(recordings)
    conflicts = dict(
        groups.merge_by_keys(
            [*_iter_origin_keys(recording), *keys] for recording, keys in zip(recordings, content_keys, strict=True)
        )
    )
    groups.merge_by_keys(map(_iter_heuristic_keys, recordings))
    roots = list(map(groups.union_find.find_root, range(len(recordings))))
    hashes = {root: hash_group_name(recordings[root].group) for root in set(roots)}
    splits = {
        root: groups.get_split(root) or BUCKET_SPLITS[group_hash % len(BUCKET_SPLITS)]
        for root, group_hash in hashes.items()
    }
    fixed_roots = {root for root, recording in zip(roots, recordings, strict=True) if recording.split_is_fixed}
    roots_by_class = defaultdict(set)
    for root, recording in zip(roots, recordings, strict=True):
        roots_by_class[recording.corpus, recording.class_id].add(root)
    for class_roots in roots_by_class.values():
        if class_roots - fixed_roots and all(splits[root] != "train" for root in class_roots):
            splits[min(class_roots - fixed_roots, key=hashes.__getitem__)] = "train"
    return [
        SplitAssignment(splits[roots[conflicts[index]]], "", recordings[conflicts[index]])
        if index in conflicts
        else SplitAssignment(splits[root], recordings[root].group, None)
        for index, root in enumerate(roots)
    ]
