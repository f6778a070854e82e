"""The commands `scenegen run` and `scenegen verify`."""

from argparse import Namespace
from pathlib import Path

from scenegen.bank.format import SUMMARY_FILE
from scenegen.bank.reader import CorruptBankError, open_bank
from scenegen.commands.arguments import open_recipe
from scenegen.datasets.simulation import Simulation, load_recipe_with_library
from scenegen.jobs.store import RunSummary, write_store
from scenegen.store.metadata import publish_metadata, recover_layout
from scenegen.store.reader import open_storage
from scenegen.store.storage import read_file
from scenegen.store.verify import find_problems
from scenegen.support.errors import format_count
from scenegen.support.filesystem import format_bytes
from scenegen.support.system_resources import count_usable_cores

EXIT_VALID, EXIT_INVALID = 0, 1
_MAX_LISTED_PROBLEMS = 50


def _format_summary(summary: RunSummary, location: str) -> str:
    if not summary.rendered_count:
        return f"{location} already holds {summary.scene_count:,} scenes; nothing to do."
    workers = format_count(summary.worker_count, "worker")
    return (
        f"Wrote {summary.rendered_count:,} scenes ({format_bytes(summary.byte_count)}) in {summary.rendering_s:.1f} s: "
        f"{summary.rendered_count / summary.rendering_s:,.0f} scenes/s on {workers}, "
        f"after {summary.startup_s:.1f} s of start-up.\n{location} holds {summary.scene_count:,} scenes."
    )


def run_recipe(args: Namespace) -> int:
    """Render a recipe to a store, and print a summary."""
    simulation = open_recipe(args.recipe, args)
    location = args.out or f"out/{Path(args.recipe).stem}.zarr"
    summary = write_store(simulation, open_storage(location), worker_count=args.workers, address=args.address)
    print(_format_summary(summary, location))
    print(f"Open it with scenegen.open_store({location!r}), or with zarr or xarray.")
    return 0


def _verify_bank(location: str) -> int:
    try:
        (bank := open_bank(location)).verify_checksums()
    except CorruptBankError as error:
        print(error)
        return EXIT_INVALID
    print(f"{location} is valid: {len(bank):,} clips; checked sizes and checksums.")
    return EXIT_VALID


def run_verify(args: Namespace) -> int:
    """Verify a store or bank, repair the store with --repair, and return the exit status."""
    storage = open_storage(args.store)
    if read_file(storage, SUMMARY_FILE) is not None:
        return _verify_bank(args.store)
    layout = recover_layout(storage)
    problems = find_problems(storage, layout, deep=not args.quick, thread_count=args.workers or count_usable_cores())
    for problem in problems[:_MAX_LISTED_PROBLEMS]:
        print(f"{args.store}/{problem.key}: {problem.cause}")
    if len(problems) > _MAX_LISTED_PROBLEMS:
        print(f"{len(problems) - _MAX_LISTED_PROBLEMS:,} more problems are not listed.")
    if is_unfinished := layout.published_count < layout.planned_count:
        print(
            f"{args.store} is unfinished: {layout.published_count:,} of {layout.planned_count:,} scenes are readable."
        )
    if not (problems or is_unfinished):
        checked = "markers and sizes only" if args.quick else "markers, sizes, checksums and labels"
        print(f"{args.store} is valid: {layout.published_count:,} scenes; checked {checked}.")
        return EXIT_VALID
    if not args.repair:
        print(f"To restore the missing and corrupt files, run: scenegen verify {args.store} --repair --bank BANK")
        return EXIT_INVALID
    if not is_unfinished and all(problem.key.endswith(".json") for problem in problems):  # this needs no bank
        with storage.lock_for_writing():
            publish_metadata(storage, recover_layout(storage))
        print(f"Repaired {args.store}: rewrote its metadata.")
        return EXIT_VALID
    simulation = Simulation(*load_recipe_with_library(layout.attributes["recipe"], args.bank), "all")
    summary = write_store(simulation, storage, worker_count=args.workers, address=args.address, problems=problems)
    print(f"Repaired {args.store}: rendered {summary.rendered_count:,} of its {summary.scene_count:,} scenes again.")
    return EXIT_VALID
