"""The random number streams of a scene.

Each purpose has a separate stream, so adding or changing a recipe key does not affect the other draws.

All draws derive from `Random.random()`, whose sequence for a seed Python guarantees in every version. There is no such
guarantee for `Random.choice` and similar methods, or for NumPy's distributions.
"""

from collections.abc import Callable, Sequence
from random import Random

import numpy as np

from scenegen.recipe.models import Recipe

RngFactory = Callable[[str], Random]


def make_rng_factory(recipe: Recipe, index: int) -> RngFactory:
    """Return a function that creates the generator of a named stream of the scene `index`."""
    return lambda stream_name: Random(f"{recipe.seed}/{recipe.clips.split}/{index}/{stream_name}")


def draw_index(rng: Random, count: int) -> int:
    """Draw an integer uniformly from `range(count)`."""
    return int(rng.random() * count)


def pick_item[Item](rng: Random, items: Sequence[Item] | np.ndarray) -> Item:
    return items[draw_index(rng, len(items))]


def draw_seed(rng: Random) -> int:
    return draw_index(rng, 2**53)
