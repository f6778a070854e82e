"""The commands `scenegen export` and `scenegen credits`."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from scenegen.commands.arguments import open_scenes
from scenegen.store.credits import CREDIT_COLUMNS, CREDITS_DIRECTORY, build_file_credits, format_credits
from scenegen.store.reader import open_store
from scenegen.support.csv_io import read_table
from scenegen.support.errors import ScenegenError, format_count
from scenegen.support.urls import resolve_local_path


def _convert_recordings(args: Namespace, output_directory: Path) -> int:
    """Cut the FOA recordings in the directory `args.source` into stereo clips."""
    from scenegen.jobs.stereo_clips import write_stereo_clips

    if (
        args.format != "stereo"
        or args.set
        or args.fold is not None
        or args.mix_splits
        or not str(args.seed or 0).isdecimal()
    ):
        raise ScenegenError(
            f"{args.source} is a directory of recordings, which supports only --format stereo, "
            "with --scenes and an integer --seed >= 0 as options"
        )
    written_count, clip_count = write_stereo_clips(
        Path(args.source).expanduser(), output_directory, clip_count=args.scenes, seed=int(args.seed or 0)
    )
    print(
        f"Wrote {format_count(written_count, 'clip')}; "
        f"{output_directory} holds {clip_count:,} as stereo clips of DCASE 2025."
    )
    return 0


def run_export(args: Namespace) -> int:
    """Export a recipe, a store or a directory of recordings, and print a summary."""
    from scenegen.datasets.simulation import Simulation
    from scenegen.exports.formats import EXPORT_FORMATS
    from scenegen.jobs.export import export_scenes
    from scenegen.recipe.loading import reload_recipe

    if bool(args.folder) == bool(args.out):
        raise ScenegenError("expected exactly one output directory: scenegen export RECIPE_OR_STORE DIR, or --out DIR")
    output_directory = args.folder or args.out
    if any(Path(args.source).expanduser().glob("*_dev")):
        return _convert_recordings(args, output_directory)
    if args.format == "stereo":
        args.defaults = {"array": "foa"}
    data = open_scenes(args)
    if args.format == "sofa" and not data.recipe.responses:
        if not isinstance(data, Simulation):
            raise ScenegenError(
                f"{args.source} contains no RIRs, which --format sofa requires; export its recipe instead, "
                "or render a new store with --set 'responses={}'"
            )
        data = Simulation(reload_recipe(data.recipe, {"responses": {}}), data.bank, "responses")
    scene_count = min(len(data), args.scenes or len(data))
    written_count, omitted_count = export_scenes(
        data,
        output_directory,
        args.format,
        scene_count=scene_count,
        fold=args.fold,
        mix_splits=args.mix_splits,
        worker_count=args.workers,
        address=args.address,
    )
    print(
        f"Wrote {format_count(written_count, 'recording')}; "
        f"{output_directory} holds {scene_count - omitted_count:,} {EXPORT_FORMATS[args.format].description}."
    )
    if omitted_count:
        print(f"Left out {format_count(omitted_count, 'scene')} without a source, which this format cannot represent.")
    return 0


def _merge_credit_tables(table_paths: list[Path]) -> list[dict[str, Any]]:
    """Merge the credit tables of the exports in one directory, summing the use counts of each clip."""
    merged: dict[tuple[str, ...], dict[str, Any]] = {}
    for path in table_paths:
        try:
            for row in read_table(path):
                key = tuple(row[name] for name in CREDIT_COLUMNS if name != "uses")
                previous_count = merged.get(key, {}).get("uses", 0)
                merged[key] = {**row, "uses": previous_count + int(row["uses"]) if row["clip"] else ""}
        except KeyError, ValueError, AttributeError:
            raise ScenegenError(
                f"{path} is corrupt; delete it, and repeat the `scenegen export` command to regenerate it"
            ) from None
    return list(merged.values())


def run_credits(args: Namespace) -> int:
    """Print the credits of a store or an export directory as CSV."""
    table_paths = sorted((resolve_local_path(args.store) / CREDITS_DIRECTORY).glob("*.csv"))
    if table_paths:
        rows = _merge_credit_tables(table_paths)
    else:
        store = open_store(args.store)
        rows = store.credits() + build_file_credits(store.recipe)
    sys.stdout.write(format_credits(rows))
    return 0
