"""Open the recipe or store that a command's arguments specify."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from scenegen.settings.loading import parse_assignments
from scenegen.store.reader import Store, open_store
from scenegen.support.errors import ScenegenError
from scenegen.support.urls import is_url

if TYPE_CHECKING:
    from scenegen.datasets.simulation import Simulation


def open_recipe(name: str, args: Namespace) -> Simulation:
    """Open the recipe `name` with all fields, applying --set, --scenes and --seed, and print its notices."""
    from scenegen.datasets.simulation import open_simulation

    flags = {key: getattr(args, key) for key in ("scenes", "seed") if getattr(args, key, None) is not None}
    simulation = open_simulation(
        name, args.bank, getattr(args, "defaults", {}) | parse_assignments(args.set) | flags, "all"
    )
    for notice in simulation.get_notices():
        print(notice, file=sys.stderr)
    return simulation


def open_scenes(args: Namespace) -> Store | Simulation:
    """Open `args.source` as a store or as a recipe.

    A bare name is a recipe even if a directory has that name, unless the directory is a Zarr group.
    """
    path = Path(args.source).expanduser()
    is_store = is_url(args.source) or path.suffix == ".zarr" or (path / "zarr.json").exists()
    if not (is_store or (path.is_dir() and len(path.parts) > 1)):
        return open_recipe(args.source, args)
    if args.set or args.seed is not None:
        raise ScenegenError(
            f"{args.source} is a store, but --set and --seed apply only to recipes. "
            "A store contains scenes that are already rendered; remove these options, or pass a recipe"
        )
    return open_store(args.source)
