"""Count the scenes whose figures have layout errors: source labels that overlap or leave the axes, or clipped text."""

import argparse
import runpy
from pathlib import Path

from common import build_clips_bank

import scenegen

ROOT = Path(__file__).parents[1]
find_layout_errors = runpy.run_path(str(ROOT / "tests/figure_checks.py"))["find_layout_errors"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", type=int, default=200)
    args, bank = parser.parse_args(), build_clips_bank()
    for recipe in sorted(ROOT.glob("recipes/*.yaml")):
        simulation = scenegen.simulate(recipe, bank)
        errors_by_scene = {
            index: errors for index in range(args.scenes) if (errors := set(find_layout_errors(simulation, index)))
        }
        print(
            f"{recipe.stem}: {len(errors_by_scene)} of {args.scenes} scenes have layout errors",
            *errors_by_scene.items(),
            flush=True,
        )


if __name__ == "__main__":
    main()
