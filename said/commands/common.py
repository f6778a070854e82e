"""Functions that the imaging and the SELD command handlers both use."""

import warnings
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from scenegen.classes import Classes, validate_same_classes
from scenegen.dcase.file_discovery import declare_classes, find_declared_classes
from scenegen.support.errors import ScenegenError
from scenegen.support.filesystem import lock_directory


def collect_training_overrides(args: Namespace, flag_values: dict[str, Any]) -> dict[str, Any]:
    """Return the config overrides from --set and the flags. `flag_values` maps config keys to additional flags."""
    from scenegen.settings.loading import parse_assignments

    flag_values = {"out": args.out, "steps": args.steps, "data.bank": args.bank, "data.store": args.store} | flag_values
    flag_overrides = {key: value for key, value in flag_values.items() if value}
    return parse_assignments(args.set) | flag_overrides | ({"data.recipe": None} if args.store else {})


def run_training(args: Namespace, config: Any, create_job: Callable[[Any], Any]) -> int:
    """Train to the last step and return the exit status. Raise KeyboardInterrupt if a signal stops the run earlier."""
    from said.training.loop import train_network
    from scenegen.support.system_resources import retain_freed_memory

    if args.bank and not config.data.recipe:
        raise ScenegenError(
            f"--bank requires data.recipe, but {args.config} does not train from a recipe; "
            "remove --bank, or set data.recipe"
        )
    if not config.data.recipe and any(key.strip().lower().startswith("data.overrides.") for key in args.set):
        warnings.warn("data.overrides has no effect without data.recipe", stacklevel=1)
    retain_freed_memory()
    if train_network(config, create_job) < config.steps:
        raise KeyboardInterrupt
    print(f"The checkpoint of step {config.steps:,} and the TensorBoard logs are in {config.out}.")
    return 0


def validate_recording_classes(args: Namespace, classes: Classes) -> None:
    """Raise ScenegenError if a path in `args.recordings` declares classes that differ from the checkpoint's `classes`.

    Exports declare their classes. Other recordings do not, and may contain any sound.
    """
    for path in args.recordings:
        validate_same_classes(args.checkpoint, classes, path, find_declared_classes(path) or classes)


@contextmanager
def lock_output_directory(args: Namespace, file_names: Iterable[str], classes: Classes | None = None) -> Iterator[None]:
    """Create and lock --out, and record `classes` in it. Without --overwrite, none of `file_names` may exist there."""
    args.out.mkdir(parents=True, exist_ok=True)
    with lock_directory(args.out, busy_message=f"another command is writing to {args.out}; wait until it has finished"):
        if not args.overwrite and (existing_names := [name for name in file_names if (args.out / name).exists()]):
            raise ScenegenError(
                f"{args.out / existing_names[0]} already exists; choose another --out, or add --overwrite"
            )
        if classes:
            has_predictions = any(path.suffix in (".csv", ".json") for path in args.out.iterdir())
            declare_classes(args.out, classes, args.checkpoint, has_labels=has_predictions)
        yield


def print_table(headers: Iterable[str], rows: Mapping[str, Iterable[object]]) -> None:
    """Print a table of scores. The keys of `rows` form its first column."""
    name_width = max(20, *(len(name) + 1 for name in rows))
    for name, cells in [("class", headers), *rows.items()]:
        print(f"{name:{name_width}}" + "".join(f"{cell:>11}" for cell in cells))
