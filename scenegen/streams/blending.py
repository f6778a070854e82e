"""A weighted mixture of several datasets."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from numbers import Real
from typing import Self

import numpy as np

from scenegen.classes import validate_same_classes
from scenegen.datasets.examples import Examples, compute_shard_size
from scenegen.fields import Example, select_fields
from scenegen.recipe.models import Targets
from scenegen.streams.order import EpochOrder
from scenegen.support.errors import ScenegenError, validate_integer

_CYCLE_LENGTH = 10_000  # the schedule repeats after about this many examples, over which the proportions are exact


class Blend(Examples):
    """The dataset that `blend` returns. It interleaves the datasets in `parts` by a fixed, repeating schedule."""

    def __init__(self, parts: Sequence[Examples], weights: Sequence[float], seed: int) -> None:
        self.parts, self._seed = list(parts), seed
        reference = parts[0]
        self.sample_rate, self.array, self.targets = reference.sample_rate, reference.array, reference.targets
        self.classes, self.splits = reference.classes, frozenset[str]().union(*(part.splits for part in parts))
        self.available_fields = {
            name: field
            for name, field in reference.available_fields.items()
            if all(name in part.available_fields for part in parts)
        }
        self._select_fields(name for name in reference.fields if all(name in part.fields for part in parts))
        self.shard_scenes = compute_shard_size(self.count_example_bytes(exclude=["maps"]), self.shard_scenes)
        self._draws_per_cycle = [max(1, round(_CYCLE_LENGTH * weight / sum(weights))) for weight in weights]
        # Each part's draws are spaced evenly over a cycle.
        self._schedule = sorted(
            ((draw + 0.5) / draw_count, part_index, draw)
            for part_index, draw_count in enumerate(self._draws_per_cycle)
            for draw in range(draw_count)
        )
        # The blend ends when every part has been drawn as often as it has examples.
        final_draws = [divmod(len(part) - 1, count) for part, count in zip(parts, self._draws_per_cycle, strict=True)]
        self._length = max(
            final_draws[part_index][0] * len(self._schedule) + position + 1
            for position, (_, part_index, draw) in enumerate(self._schedule)
            if draw == final_draws[part_index][1]
        )

    def _select_fields(self, fields: Iterable[str]) -> None:
        """Set the fields of the blend and of its parts. Raise unless each has one fixed shape in all parts."""
        self.fields = select_fields(fields, self.available_fields)
        self.parts = [part.with_fields(self.fields) for part in self.parts]
        for name in self.fields:
            if len(shapes := {part.available_fields[name].shape for part in self.parts}) > 1 or 0 in min(shapes):
                raise ScenegenError(
                    f"blend: the shape of the field '{name}' varies between examples; "
                    "apply scenegen.windows with the same duration_s and slots to every part"
                )

    def with_fields(self, fields: Iterable[str]) -> Self:
        dataset = super().with_fields(fields)
        dataset._select_fields(dataset.fields)
        return dataset

    def __len__(self) -> int:
        return self._length

    def __repr__(self) -> str:
        return f"<blend of {', '.join(map(repr, self.parts))}>"

    def locate_example(self, index: int) -> tuple[int, int]:
        """Return the index of the part that supplies example `index`, and the example's index in that part."""
        cycle, cycle_position = divmod(index, len(self._schedule))
        _, part_index, draw = self._schedule[cycle_position]
        part = self.parts[part_index]
        epoch, position = divmod(cycle * self._draws_per_cycle[part_index] + draw, len(part))
        order = EpochOrder(len(part), part.shard_scenes, shuffle=True, seed=self._seed, rank=0, world_size=1)
        return part_index, int(order.positions_to_indices(epoch, np.array(position)))

    def get_targets(self, index: int) -> Targets:
        part_index, index_in_part = self.locate_example(index)
        return self.parts[part_index].get_targets(index_in_part)

    def iter_stored(self, indices: Sequence[int]) -> Iterator[Example]:
        locations, indices_by_part = list(map(self.locate_example, indices)), defaultdict(list)
        for part_index, index_in_part in locations:
            indices_by_part[part_index].append(index_in_part)
        iterators = {
            part_index: self.parts[part_index].iter_stored(part_indices)
            for part_index, part_indices in indices_by_part.items()
        }
        return (next(iterators[part_index]) for part_index, _ in locations)


def _validate_compatible_parts(parts: Sequence[Examples]) -> None:
    """Raise ScenegenError unless `parts` agree in their classes, audio format and label settings."""
    settings: dict[str, list[object]] = {
        "array": [part.array for part in parts],
        "sample_rate": [part.sample_rate for part in parts],
        "frame_rate": [part.targets.frame_rate for part in parts],
        "targets.kind": [part.targets.kind for part in parts if "maps" in part.fields],
        "sigma_deg": [part.targets.sigma_deg for part in parts if "maps" in part.fields],
        "flat_deg": [part.targets.flat_deg for part in parts if "maps" in part.fields],
    }
    for part in parts[1:]:
        validate_same_classes(repr(parts[0]), parts[0].classes, repr(part), part.classes)
    for name, values in settings.items():
        if len(set(values)) > 1:
            raise ScenegenError(f"blend: all parts must have the same {name}, got {', '.join(map(str, values))}")


def blend(parts: Sequence[Examples], weights: Sequence[float], *, seed: int = 0, mix_splits: bool = False) -> Blend:
    """Return a dataset that interleaves the datasets in `parts`, in proportion to their `weights`.

    Use it, for example, to train on real and simulated data together. The result contains every example of every
    part with a positive weight at least once. A part that is exhausted earlier is repeated in a new order, which
    `seed` determines. The examples contain the fields that all parts have in common.

    The parts must have the same microphone array, sample rate, classes and shapes; `windows` gives them equal shapes.
    They must also belong to the same split (train, validation or test), unless `mix_splits` is true.

    >>> stored = scenegen.open_store("out/demo.zarr")
    >>> live = scenegen.simulate("sourcebank", "data/starter", overrides={"seed": 1})
    >>> scenegen.blend([stored, live], weights=[1, 3])[0]["audio"].shape
    (4, 96000)
    """
    if isinstance(parts, Examples) or not all(isinstance(part, Examples) and len(part) for part in parts):
        raise ScenegenError("blend: parts must be a list of non-empty datasets, such as stores, simulations or windows")
    is_valid = all(isinstance(weight, Real) and 0 <= weight < math.inf for weight in weights)
    if len(weights) != len(parts) or not is_valid or not any(weights):
        raise ScenegenError(
            f"blend: weights must be {len(parts)} finite numbers >= 0, one for each part and not all 0, got {weights!r}"
        )
    validate_integer("seed", seed, 0)
    used_parts = [part for part, weight in zip(parts, weights, strict=True) if weight]
    _validate_compatible_parts(used_parts)
    dataset = Blend(used_parts, [weight for weight in weights if weight], seed)
    if len(dataset.splits) > 1 and not mix_splits:
        details = "; ".join(f"{part!r} has {', '.join(sorted(part.splits))}" for part in used_parts if part.splits)
        raise ScenegenError(f"blend would mix splits: {details}. Open one split, or pass mix_splits=True")
    return dataset
