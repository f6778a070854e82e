"""The base classes of all datasets: stores, simulations, recordings, windows and blends."""

import copy
import operator
from abc import abstractmethod
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any, Self, SupportsIndex, overload

import numpy as np

from scenegen.classes import STARSS_CLASSES, Classes
from scenegen.fields import Example, Field, select_fields
from scenegen.recipe.models import AnyArray, Recipe, Targets
from scenegen.targets.annotated_example import annotate_example

_SHARD_BYTES = 50_000_000


def compute_shard_size(example_bytes: int, max_examples: int) -> int:
    """Return how many examples a stream may read consecutively and hold in memory: about 50 MB of them."""
    return max(1, min(max_examples, _SHARD_BYTES // max(1, example_bytes)))


def _pcm_to_float(pcm: np.ndarray, out: np.ndarray) -> np.ndarray:
    out[...] = pcm
    out *= 1 / 32768
    return out


class Examples(Sequence[Example]):
    """A dataset: a sequence of examples, each a dict of NumPy arrays.

    A *stored* example has its audio at the scale of int16 PCM, as a store holds it. Users receive *finalized* examples,
    whose audio is float32 from −1 to 1. A subclass implements `__len__` and at least one of `get_stored` and
    `iter_stored`, each of which defaults to the other.
    """

    sample_rate: int
    array: AnyArray
    targets: Targets
    fields: tuple[str, ...]
    available_fields: dict[str, Field]
    classes: Classes = STARSS_CLASSES
    splits: frozenset[str] = frozenset()  # a subset of train, validation and test; empty if unknown
    shard_scenes = 64  # a stream shuffles within a few blocks of this many consecutive examples
    endless = False  # whether indices beyond the length give new examples

    @property
    def class_names(self) -> tuple[str, ...]:
        """The names that `class_id` indexes."""
        return self.classes.names

    def get_stored(self, index: int) -> Example:
        """Return the stored example at `index`."""
        return next(self.iter_stored([index]))

    def iter_stored(self, indices: Sequence[int]) -> Iterator[Example]:
        """Yield the stored examples at `indices`, in that order."""
        return map(self.get_stored, indices)

    def get_sliceable(self, index: int) -> Example:
        """Return the stored example at `index`, whose audio may be a lazy object that only supports slicing."""
        return self.get_stored(index)

    def get_frame_counts(self) -> int | np.ndarray:
        """Return the length in label frames: an int if all examples have the same, else an array [examples]."""
        return self.available_fields["activity"].shape[1]

    def get_targets(self, index: int) -> Targets:
        """Return the settings with which the maps of the example at `index` are drawn."""
        return self.targets

    def has_fixed_shape(self) -> bool:
        """Return whether each field has the same shape in all examples, so that they can be batched."""
        return True

    def count_example_bytes(self, *, exclude: Container[str] = ()) -> int:
        """Return the size of one stored example, without the fields in `exclude`."""
        return sum(self.available_fields[name].nbytes for name in self.fields if name not in exclude)

    def with_fields(self, fields: Iterable[str]) -> Self:
        """Return the same dataset with examples that have these `fields`."""
        dataset = copy.copy(self)
        dataset.fields = select_fields(fields, self.available_fields)
        return dataset

    def _attach_metadata(self, example: Example) -> Example:
        return annotate_example(example, self.array if isinstance(self.array, str) else "custom", self.class_names)

    def finalize_example(self, stored: Example) -> Example:
        """Convert a stored example to what users receive: float32 audio, with the array name and class names."""
        if "audio" in stored:
            stored = stored | {"audio": _pcm_to_float(stored["audio"], np.empty(stored["audio"].shape, np.float32))}
        return self._attach_metadata(stored)

    def stack_examples(self, stored: Sequence[Example]) -> Example:
        """Stack stored examples into a finalized batch."""
        batch = {name: np.stack([example[name] for example in stored]) for name in stored[0] if name != "audio"}
        if "audio" in stored[0]:
            batch["audio"] = np.empty((len(stored), *stored[0]["audio"].shape), np.float32)
            for example, row in zip(stored, batch["audio"], strict=True):
                _pcm_to_float(example["audio"], row)
        return self._attach_metadata({name: batch[name] for name in stored[0]})

    def normalize_index(self, index: SupportsIndex) -> int:
        """Return `index` as a non-negative int. Raise IndexError if it is out of range."""
        index = operator.index(index)
        if not -len(self) <= index < len(self):
            raise IndexError(f"index {index} is out of range for a dataset of {len(self)} examples")
        return index % len(self)

    @overload
    def __getitem__(self, index: int) -> Example: ...
    @overload
    def __getitem__(self, index: slice) -> list[Example]: ...
    def __getitem__(self, index: Any) -> Example | list[Example]:
        if isinstance(index, slice):
            return list(map(self.finalize_example, self.iter_stored(range(len(self))[index])))
        return self.finalize_example(self.get_stored(self.normalize_index(index)))

    def __iter__(self) -> Iterator[Example]:
        # Sequence.__iter__ would treat an IndexError that a bug raises as the end of the data.
        return (self[index] for index in range(len(self)))


class Scenes(Examples):
    """A dataset of the scenes of one recipe: a simulation or a store."""

    origin: dict[str, Any]  # what determines the scenes besides the recipe: `bank_fingerprint` and `renderer_version`

    def __init__(self, recipe: Recipe, available: dict[str, Field], fields: Iterable[str] | None) -> None:
        self.recipe, self.available_fields, self.fields = recipe, available, select_fields(fields, available)
        self.sample_rate, self.array, self.targets = recipe.sample_rate, recipe.array, recipe.targets
        self.splits = frozenset([recipe.clips.split])

    def replace_checksums_with_names(self, rows: Iterable[dict[str, str]]) -> list[dict[str, str]]:
        """Return clip table `rows` in which the files of `sources.placed` are identified by name, not by SHA-256."""
        names = {file.sha256: file.name for placed in self.recipe.sources.placed if (file := placed.audio)}
        return [
            row | {"source_id": names[row["source_id"]], "attribution": names[row["source_id"]]}
            if row["source_id"] in names
            else row
            for row in rows
        ]

    @abstractmethod
    def read_clip_rows(self) -> list[dict[str, str]]:
        """Return the rows of the bank's clips.csv, which the fields `clip` and `interferer_clip` index."""
