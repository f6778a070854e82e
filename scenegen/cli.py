"""The `scenegen` command: argument parsing and error reporting."""

import errno
import os
import signal
import sys
import warnings
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from scenegen import __version__
from scenegen.bank.format import DEFAULT_BANK, DEFAULT_CORPORA
from scenegen.support.errors import ScenegenError

EXIT_BAD_INPUT, EXIT_INTERRUPTED = 2, 130
_EXTRA_BY_MODULE = {"torch": "said", "tensorboard": "said", "transformers": "video"}
_RESUME_HINT = "If the command is interrupted, run it again to resume."


def parse_positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"expected an integer >= 1, got '{text}'")
    return int(text)


def parse_local_path(text: str) -> Path:
    if "://" in text:
        raise ArgumentTypeError(f"expected a local path, got the URL '{text}'")
    return Path(text).expanduser()


def add_command(commands: Any, name: str, handler: str, summary: str) -> ArgumentParser:
    """Add the subcommand `name`. `handler` is the dotted path of its function, which is imported only when it runs."""
    parser = commands.add_parser(name, help=summary, description=summary)
    parser.set_defaults(handler=handler)
    return parser


def add_set_option(parser: ArgumentParser, example: str) -> None:
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=YAML",
        help=f"override a recipe or config key with a YAML value, for example --set {example}; can be repeated",
    )


def _add_recipe_options(parser: ArgumentParser, example: str) -> None:
    parser.add_argument("--seed", metavar="N", help="random seed (default: the recipe's)")
    add_set_option(parser, example)
    _add_bank_option(parser)


def _add_bank_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--bank",
        default=DEFAULT_BANK,
        metavar="DIR",
        help="directory or URL of the bank of source clips, from `scenegen bank build` (default: %(default)s)",
    )


def _add_worker_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--workers",
        type=parse_positive_integer,
        metavar="N",
        help="number of parallel workers; 1 runs in this process, without Ray (default: up to one per core)",
    )
    parser.add_argument(
        "--address", metavar="RAY", help="run on an existing Ray cluster: HOST:PORT, or auto (default: this machine)"
    )


def _add_source_argument(parser: ArgumentParser, alternative: str = "") -> None:
    parser.add_argument(
        "source",
        metavar="RECIPE_OR_STORE",
        help=f"recipe (YAML file or built-in name), or store (directory or URL){alternative}",
    )


def _add_run_command(commands: Any) -> None:
    summary = "render the scenes of a recipe, with their labels, to a Zarr store"
    parser = add_command(commands, "run", "scenegen.commands.store.run_recipe", summary)
    parser.epilog = _RESUME_HINT
    parser.add_argument(
        "recipe",
        help="YAML file describing the scenes, or a built-in recipe such as pretrain, sourcebank, realistic or starss",
    )
    parser.add_argument("--out", metavar="STORE", help="output directory or s3:// URL (default: out/<recipe>.zarr)")
    parser.add_argument(
        "--scenes",
        metavar="N",
        help="total number of scenes; a larger value extends an existing store (default: the recipe's)",
    )
    _add_recipe_options(parser, "'sources.count=[1, 3]'")
    _add_worker_options(parser)


def _add_bank_build_command(commands: Any) -> None:
    summary = "decode audio files into a bank of source clips"
    parser = add_command(commands, "build", "scenegen.commands.bank.run_build", summary)
    parser.epilog = (
        "--corpora, --folder, --manifest and --starter can be combined. If none is given, the input is "
        f"{DEFAULT_CORPORA}, or the synthetic starter sounds if that directory is empty or missing."
    )
    add_path_option = partial(parser.add_argument, type=parse_local_path)
    add_path_option("--out", default=DEFAULT_BANK, metavar="DIR", help="output directory (default: %(default)s)")
    add_path_option(
        "--corpora", metavar="DIR", help="directory to search for VCTK, MUSDB18-HQ, FSD50K and FSDKaggle2018"
    )
    add_path_option(
        "--folder",
        action="append",
        default=[],
        metavar="DIR",
        help="directory with one subdirectory of audio files per class; can be repeated",
    )
    add_path_option(
        "--manifest",
        action="append",
        default=[],
        metavar="CSV",
        help="table of audio files with the columns path and class, and optionally start, end, split and license; "
        "can be repeated",
    )
    parser.add_argument("--starter", action="store_true", help="include synthetic sounds, which need no download")
    add_path_option(
        "--classes",
        metavar="FILE",
        help="text file with one class name per line, or auto to use the names in the input "
        "(default: the 13 STARSS classes)",
    )
    add_path_option(
        "--labels",
        metavar="CSV",
        help="table with the columns label and class that maps corpus labels to classes, "
        "or fsd50k_leaves, a built-in table that maps FSD50K labels to 143 classes",
    )
    parser.add_argument(
        "--license",
        default="",
        help="license of your recordings that specify none, such as CC0, or 'own' if you hold the rights",
    )
    parser.add_argument("--commercial", action="store_true", help="include only clips licensed for commercial use")
    parser.add_argument("--replace", action="store_true", help="overwrite a bank at --out that has different inputs")
    parser.add_argument(
        "--workers", type=parse_positive_integer, metavar="N", help="number of parallel workers (default: one per core)"
    )


def _add_bank_download_command(commands: Any) -> None:
    summary = "download, verify and extract the public audio corpora"
    parser = add_command(commands, "download", "scenegen.commands.bank.run_download", summary)
    parser.epilog = _RESUME_HINT
    parser.add_argument(
        "names", nargs="*", metavar="CORPUS", help="vctk, musdb18hq, fsd50k or fsdkaggle2018 (default: all)"
    )
    parser.add_argument(
        "--corpora",
        type=parse_local_path,
        default=DEFAULT_CORPORA,
        metavar="DIR",
        help="output directory (default: %(default)s)",
    )
    parser.add_argument("--urls", metavar="YAML", help="URLs of a mirror, in the format of manifests/downloads.yaml")
    parser.add_argument("--yes", action="store_true", help="accept the download sizes and licenses without a prompt")


def _add_bank_commands(commands: Any) -> None:
    summary = "build or inspect a bank, the library of source clips that scenes are mixed from"
    parser = commands.add_parser("bank", help=summary, description=summary)
    bank_commands = parser.add_subparsers(required=True, metavar="COMMAND")
    _add_bank_build_command(bank_commands)
    _add_bank_download_command(bank_commands)

    summary = "print a bank's clip counts and hours by class, corpus, split and license"
    info_parser = add_command(bank_commands, "info", "scenegen.commands.bank.run_info", summary)
    info_parser.add_argument(
        "location", nargs="?", default=DEFAULT_BANK, metavar="BANK", help="directory or URL (default: %(default)s)"
    )
    info_parser.add_argument("--json", action="store_true", help="print JSON instead of tables")


def _add_show_command(commands: Any) -> None:
    summary = "plot one scene as a PNG file, and write its audio as a WAV file"
    parser = add_command(commands, "show", "scenegen.commands.viewing.run_show", summary)
    _add_source_argument(parser)
    parser.add_argument("index", nargs="?", type=int, default=0, metavar="INDEX", help="scene index (default: 0)")
    parser.add_argument(
        "--out",
        type=parse_local_path,
        metavar="PNG",
        help="path of the figure; the WAV file gets the same stem (default: out/<name>-<index>.png)",
    )
    _add_recipe_options(parser, "room.rt60_s=0.8")


def _add_report_command(commands: Any) -> None:
    summary = "write an HTML report with the statistics of a recipe or store"
    parser = add_command(commands, "report", "scenegen.commands.viewing.run_report", summary)
    _add_source_argument(parser)
    parser.add_argument("--out", type=parse_local_path, metavar="HTML", help="output file (default: report.html)")
    _add_recipe_options(parser, "room.rt60_s=0.8")


def _add_schema_command(commands: Any) -> None:
    parser = add_command(commands, "schema", "scenegen.commands.viewing.run_schema", "print the JSON Schema of recipes")
    parser.add_argument("--markdown", action="store_true", help="print a Markdown reference of all keys instead")


def _add_verify_command(commands: Any) -> None:
    summary = "check a store or bank for missing and corrupt files, and optionally repair the store"
    parser = add_command(commands, "verify", "scenegen.commands.store.run_verify", summary)
    parser.epilog = "Exit status: 0 if valid or repaired, 1 if corrupt or unfinished, 2 on any other error."
    parser.add_argument("store", metavar="STORE_OR_BANK", help="directory or URL")
    depth = parser.add_mutually_exclusive_group()
    depth.add_argument("--quick", action="store_true", help="check only a store's metadata and file sizes")
    depth.add_argument("--deep", action="store_true", help="also check all checksums and labels (default)")
    parser.add_argument("--repair", action="store_true", help="render missing and corrupt scenes again from --bank")
    _add_bank_option(parser)
    _add_worker_options(parser)


def _add_export_command(commands: Any) -> None:
    summary = "write scenes as WAV and label files in a DCASE or plain layout, or their RIRs as SOFA files"
    parser = add_command(commands, "export", "scenegen.commands.export.run_export", summary)
    parser.epilog = _RESUME_HINT
    _add_source_argument(parser, "; with --format stereo, also a STARSS23 directory of FOA recordings")
    parser.add_argument("folder", nargs="?", type=parse_local_path, metavar="DIR", help="output directory")
    parser.add_argument("--out", type=parse_local_path, metavar="DIR", help="same as the positional argument DIR")
    parser.add_argument(
        "--format",
        type=str.lower,
        choices=["stairs", "starss", "stereo", "wav", "sofa"],
        default="stairs",
        help="stairs: DCASE 2026 (default); starss: DCASE 2023 and 2024; stereo: DCASE 2025; "
        "wav: WAV files and events.csv; sofa: RIRs only",
    )
    parser.add_argument(
        "--scenes", type=parse_positive_integer, metavar="N", help="export the first N scenes (default: all)"
    )
    parser.add_argument(
        "--fold",
        type=int,
        choices=range(10),
        metavar="N",
        help="DCASE fold in the file names, from 0 to 9; the baselines train on 3 and evaluate on 4 "
        "(default: 3 for the train split, 7 for validation, and 6 for test, so that it is not scored with the "
        "real test set)",
    )
    parser.add_argument(
        "--mix-splits", action="store_true", help="allow scenes of different splits in the same directory or fold"
    )
    _add_recipe_options(parser, "array=foa")
    _add_worker_options(parser)


def _add_credits_command(commands: Any) -> None:
    summary = "print the license and author of each clip that a store or export uses, as CSV"
    parser = add_command(commands, "credits", "scenegen.commands.export.run_credits", summary)
    parser.add_argument("store", metavar="STORE_OR_EXPORT", help="store, or output directory of `scenegen export`")


def _add_label_command(commands: Any) -> None:
    summary = "compute STAIRS26 labels for Eigenmike em32 recordings from their DOA annotations"
    parser = add_command(commands, "label", "scenegen.commands.label.run_label", summary)
    parser.epilog = _RESUME_HINT
    add_path_option = partial(parser.add_argument, type=parse_local_path)
    add_path_option("audio", nargs="+", metavar="AUDIO", help="32-channel audio files, or directories of them")
    add_path_option("--metadata", required=True, metavar="DIR", help="directory with one STARSS CSV per recording")
    add_path_option("--out", required=True, metavar="DIR", help="output directory for the <name>_std.json files")
    parser.add_argument(
        "--allow-unlabelled",
        action="store_true",
        help="write a label file even if few of the CSV rows match a sound in the audio",
    )
    _add_worker_options(parser)


def main(argv: Sequence[str] | None = None) -> int:
    parser = ArgumentParser(
        prog="scenegen",
        description="Simulate labeled microphone-array recordings to train sound event localization and detection.",
        epilog="To start, run `scenegen bank build`, and then `scenegen show realistic`. "
        "`scenegen COMMAND --help` lists the options of a command.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    _add_run_command(commands)
    _add_bank_commands(commands)
    _add_show_command(commands)
    _add_report_command(commands)
    _add_schema_command(commands)
    _add_verify_command(commands)
    _add_export_command(commands)
    _add_credits_command(commands)
    _add_label_command(commands)
    return run_command(parser, argv)


def _call_handler(args: Namespace) -> int:
    from scenegen.support.progress import close_progress_bars, print_status

    module_name, _, function_name = args.handler.rpartition(".")
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print_status(message)  # omit the source file and line
        try:
            return getattr(import_module(module_name), function_name)(args)
        finally:
            close_progress_bars()


def run_command(parser: ArgumentParser, argv: Sequence[str] | None) -> int:
    """Parse `argv`, call the command's handler, and return the exit status.

    Errors that the user can fix are printed without a traceback.
    """
    args = parser.parse_args(argv)
    try:
        return _call_handler(args)
    except ModuleNotFoundError as error:
        if error.name not in _EXTRA_BY_MODULE:
            raise
        extra = _EXTRA_BY_MODULE[error.name]
        message = f"this command needs {error.name}; install it with `make install` or `pip install '.[{extra}]'`"
    except ScenegenError as error:
        message = str(error)
    except MemoryError as error:
        message = f"out of memory ({str(error) or 'allocation failed'}); use fewer --workers or shorter scenes"
    except BrokenPipeError:  # for example, the output is piped to `head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except OSError as error:
        is_disk_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = ". Finished work is saved; free disk space and run the same command to resume" if is_disk_full else ""
        message = f"{f'{error.filename}: {error.strerror}' if error.filename else error}{remedy}"
    except KeyboardInterrupt:
        print("\nInterrupted. Finished work is saved; run the same command to resume.", file=sys.stderr)
        return EXIT_INTERRUPTED
    print(f"error: {message}", file=sys.stderr)
    return EXIT_BAD_INPUT
