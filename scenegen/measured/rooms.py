"""Measured rooms: their RIRs grouped by array position, and their assignment to splits."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import PurePosixPath
from random import Random
from typing import Any

import numpy as np

from scenegen.acoustics.arrays import MicrophoneArray
from scenegen.acoustics.directions import directions_to_vectors
from scenegen.acoustics.rooms import Room
from scenegen.bank.splits import parse_recording_name
from scenegen.measured.audio_cache import CachedAudio, load_cached_audio, load_cached_metadata
from scenegen.measured.fingerprints import extract_rir_excerpts, find_duplicate_items
from scenegen.measured.rir_loading import RECIPE_KEY, UNKNOWN_DISTANCE_M, read_rirs
from scenegen.measured.splits import SplitItem, hash_name_to_split, select_split
from scenegen.recipe.models import Recipe
from scenegen.recipe.rir_manifest import is_rir_manifest
from scenegen.settings.file_references import FileReference, strip_file_paths
from scenegen.support.csv_io import normalize_name
from scenegen.support.errors import ScenegenError, format_count

_MARGIN_M = 0.5  # around the measured positions, in the bounding box that represents the room
_NEIGHBOR_DEG, _NEIGHBOR_M = 5.01, 0.5  # the maximum step of a moving source


@dataclass(frozen=True)
class RirSet:
    """The RIRs that were measured at one array position, for several source positions."""

    name: str
    index: int  # among the RIR sets of all of the recipe's files
    sample_rate: int
    rirs: CachedAudio = field(repr=False)
    rir_indices: tuple[int, ...] = field(repr=False)  # into `rirs`, one for each source position
    # All RIRs of each source position; empty unless some position was measured more than once.
    repeated_rir_indices: tuple[tuple[int, ...], ...] = field(default=(), repr=False)

    def sample_room(self, rng: Random) -> MeasuredRoom:
        """Return the room with the same random repetition at each position, so that a scene has one configuration."""
        if not self.repeated_rir_indices:
            return self.room
        fraction = rng.random()
        rir_indices = tuple(indices[int(fraction * len(indices))] for indices in self.repeated_rir_indices)
        return replace(self, rir_indices=rir_indices).room

    def get_metadata(self, position_index: int) -> dict[str, Any]:
        """Return the cached metadata of the RIR at `position_index`."""
        return self.rirs.metadata[self.rir_indices[position_index]]

    def _collect_metadata(self, name: str) -> np.ndarray:
        """Return the metadata value `name` of every source position."""
        return np.array([self.get_metadata(index)[name] for index in range(len(self.rir_indices))])

    @cached_property
    def has_distances(self) -> bool:
        return bool(self._collect_metadata("distance_m").all())

    @cached_property
    def max_tap_count(self) -> int:
        return max(self.rirs.metadata[index]["taps"] for index in _list_rir_indices(self))

    @cached_property
    def offsets(self) -> np.ndarray:
        """The vectors [positions, 3] from the array to each source position, in meters in the file's frame."""
        distances = self._collect_metadata("distance_m")
        return (
            directions_to_vectors(self._collect_metadata("direction_deg"))
            * np.where(distances, distances, UNKNOWN_DISTANCE_M)[:, None]
        )

    @cached_property
    def origin(self) -> np.ndarray:
        """The position [3] of the array in the room's bounding box."""
        return _MARGIN_M - np.minimum(self.offsets.min(axis=0), 0)

    @cached_property
    def positions(self) -> np.ndarray:
        """The source positions [positions, 3] in the room's bounding box."""
        return self.origin + self.offsets

    @cached_property
    def reflected_energy(self) -> float:
        """The mean energy of the reflections, relative to the direct path at 1 m."""
        direct = 1 / np.square(self.offsets).sum(axis=1)
        total = self._collect_metadata("energy") / self._collect_metadata("energy_at_1m")
        return float(np.maximum(total - direct, 0).mean())

    def find_nearest_index(self, position: Any) -> int:
        """Return the index of the source position that is nearest to `position` [3]."""
        return int(np.square(self.positions - position).sum(axis=1).argmin())

    def find_neighbor_indices(self, position_index: int) -> np.ndarray:
        """Return the indices of the positions to which a source can move from `position_index` in one step."""
        distances = np.linalg.norm(self.offsets, axis=1)
        cosines = self.offsets @ self.offsets[position_index] / (distances * distances[position_index])
        is_close = (cosines >= math.cos(math.radians(_NEIGHBOR_DEG))) & (
            np.abs(distances - distances[position_index]) <= _NEIGHBOR_M
        )
        return np.flatnonzero(is_close & (np.abs(self.offsets - self.offsets[position_index]).max(axis=1) > 1e-6))

    @cached_property
    def room(self) -> MeasuredRoom:
        return MeasuredRoom(np.maximum(self.positions.max(axis=0), self.origin) + _MARGIN_M, 0.0, 1, site=self)


@dataclass(frozen=True, eq=False, kw_only=True)
class MeasuredRoom(Room):
    """A room with measured RIRs. `size` is a box around its positions, and `max_order` 0 keeps only the direct path."""

    site: RirSet

    @property
    def reflected_energy(self) -> float:
        return self.site.reflected_energy

    def __repr__(self) -> str:
        return f"the measured room {self.site.name}"


def _make_rir_set(name: str, index: int, sample_rate: int, rirs: CachedAudio, rir_indices: Sequence[int]) -> RirSet:
    """Return the set of `rirs` at `rir_indices`, with repeated measurements of a position grouped."""
    rir_set, indices_by_position = RirSet(name, index, sample_rate, rirs, tuple(rir_indices)), defaultdict(list)
    for rir_index, offset in zip(rir_indices, rir_set.offsets.round(5).tolist(), strict=True):
        indices_by_position[tuple(offset)].append(rir_index)
    if len(indices_by_position) == len(rir_indices):
        return rir_set
    repetitions = tuple(map(tuple, indices_by_position.values()))
    return replace(rir_set, rir_indices=tuple(indices[0] for indices in repetitions), repeated_rir_indices=repetitions)


def _get_room_key(file: FileReference, room_name: str) -> str:
    """Return the identity of a room: its name without a part number, or else the checksum of `file`."""
    recording_name = parse_recording_name(room_name or PurePosixPath(file.name).stem)
    return normalize_name(recording_name or room_name) or file.sha256


def _list_rir_indices(rir_set: RirSet) -> list[int]:
    return sorted({*rir_set.rir_indices, *itertools.chain(*rir_set.repeated_rir_indices)})


def _generate_excerpts(rir_sets: Sequence[RirSet]) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the excerpts for duplicate detection of every RIR, each with the index of its set in `rir_sets`."""
    for index, rir_set in enumerate(rir_sets):
        for rir_index in _list_rir_indices(rir_set):
            rir, arrival_index = rir_set.rirs.read_samples(rir_index)[0], rir_set.rirs.metadata[rir_index]["arrival"]
            yield from ((index, excerpt) for excerpt in extract_rir_excerpts(rir, arrival_index, rir_set.sample_rate))


def _select_rir_sets(
    rir_sets: Sequence[RirSet], files: Sequence[FileReference], split: str
) -> tuple[list[RirSet], list[str]]:
    """Return the `rir_sets` that belong to `split`, and notices. `files` holds the file of each set."""
    keys = [_get_room_key(file, rir_set.get_metadata(0)["room"]) for rir_set, file in zip(rir_sets, files, strict=True)]
    metadata = [[rir_set.rirs.metadata[rir_index] for rir_index in _list_rir_indices(rir_set)] for rir_set in rir_sets]
    declared_splits: dict[str, str] = {}
    for rir_set, file, key, entries in zip(rir_sets, files, keys, metadata, strict=True):
        for declared_split in filter(None, (entry["split"] for entry in entries)):
            if declared_splits.setdefault(key, declared_split) != declared_split:
                raise ScenegenError(
                    f"{file.path}: the room {rir_set.name} is in both {declared_splits[key]} and {declared_split}; "
                    "give all RIRs of a room the same split"
                )
    items = [
        SplitItem(
            rir_set.name,
            declared_splits.get(key) or hash_name_to_split(key),
            key in declared_splits,
            (key, *(entry["sha256"] for entry in entries)),
        )
        for rir_set, key, entries in zip(rir_sets, keys, metadata, strict=True)
    ]
    duplicates = []
    if len({item.split for item in items}) > 1:
        identity = ["rooms", [rir_set.rirs.checksum for rir_set in rir_sets]]
        comparison = load_cached_metadata(
            identity, lambda: {"duplicates": find_duplicate_items(_generate_excerpts(rir_sets))}
        )
        duplicates = comparison["duplicates"]
    indices, notices = select_split(items, duplicates, split, RECIPE_KEY, "measured rooms")
    return [rir_sets[index] for index in indices], notices


def load_rir_sets(recipe: Recipe, array: MicrophoneArray) -> tuple[list[RirSet], list[str]]:
    """Return the RIR sets of `room.measured` that belong to the recipe's split, and notices for the user."""
    rules = recipe.room.measured
    assert rules
    if rules.relative_sources and all(map(is_rir_manifest, rules.files)):
        raise ScenegenError(
            f"{RECIPE_KEY}.relative_sources has no effect, since {RECIPE_KEY}.files has no SOFA file; remove the key"
        )
    read_options = strip_file_paths(recipe.model_dump(mode="json", include={"array", "sample_rate"}))
    read_options |= rules.model_dump(mode="json", exclude={"files", "share", "split", "skip_unusable"})
    read_options["capsules"] = array.channel_count
    rir_sets, rir_set_files, notices = list[RirSet](), list[FileReference](), list[str]()
    for content, file in {(file.sha256, file.listed_sha256): file for file in rules.files}.items():
        rirs = load_cached_audio(
            ["room", content, read_options], partial(read_rirs, file, rules, array, recipe.sample_rate)
        )
        if (missing_count := rirs.metadata[0]["stated_count"] - len(rirs.metadata)) > 0:
            notices.append(f"{file.path}: skipped {format_count(missing_count, 'RIR')} with only zeros or NaN.")
        indices_by_name = defaultdict(list)
        for rir_index, metadata in enumerate(rirs.metadata):
            indices_by_name[metadata["site"]].append(rir_index)
        for name, rir_indices in indices_by_name.items():
            rir_sets.append(_make_rir_set(name, len(rir_sets), recipe.sample_rate, rirs, rir_indices))
            rir_set_files.append(file)
    if rules.split == "none":
        return rir_sets, notices
    rir_sets, split_notices = _select_rir_sets(rir_sets, rir_set_files, recipe.clips.split)
    return rir_sets, notices + split_notices
