"""The argument parser of the `said` command. The handlers are in `said.commands`."""

from argparse import ArgumentParser
from collections.abc import Sequence
from typing import Any

from scenegen import __version__
from scenegen.cli import add_command, add_set_option, parse_local_path, parse_positive_integer, run_command


def _add_train_command(commands: Any, module: str, summary: str, example_configs: str) -> ArgumentParser:
    parser = add_command(commands, "train", f"{module}.train_model", f"{summary}; repeat the command to resume")
    parser.add_argument(
        "config", help=f"a YAML file, or the name of a config in recipes/train, such as {example_configs}"
    )
    parser.add_argument(
        "--out",
        metavar="DIR",
        help="the run directory, for the checkpoint and the TensorBoard logs (default: the config's)",
    )
    parser.add_argument("--steps", metavar="N", help="the total number of training steps (default: the config's)")
    data_options = parser.add_mutually_exclusive_group()
    data_options.add_argument(
        "--bank", metavar="DIR", help="the bank of clips that the config's recipe uses (default: the config's)"
    )
    data_options.add_argument("--store", help="train on this store instead of rendering the config's recipe")
    add_set_option(parser, "batch_size=4")
    return parser


def _add_output_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--out", type=parse_local_path, required=True, metavar="DIR", help="the output directory")
    parser.add_argument("--overwrite", action="store_true", help="replace existing output files")
    parser.add_argument(
        "--device",
        choices=["auto", "cpu", "cuda"],
        default="auto",
        help="the PyTorch device (default: auto, which uses a GPU if available)",
    )


def _add_infer_command(commands: Any, module: str) -> ArgumentParser:
    parser = add_command(commands, "infer", f"{module}.write_predictions", "write a prediction file for each recording")
    parser.add_argument("checkpoint", help="a checkpoint file or a run directory")
    parser.add_argument(
        "recordings",
        nargs="+",
        type=parse_local_path,
        help="4- or 32-channel audio files, or directories of such files",
    )
    _add_output_arguments(parser)
    return parser


def _add_evaluate_command(commands: Any, module: str, metrics: str) -> ArgumentParser:
    parser = add_command(commands, "evaluate", f"{module}.evaluate_predictions", f"score predictions: {metrics}")
    parser.add_argument(
        "--labels", type=parse_local_path, required=True, metavar="DIR", help="the directory of reference label files"
    )
    parser.add_argument(
        "--predictions", type=parse_local_path, required=True, metavar="DIR", help="the directory of prediction files"
    )
    parser.add_argument(
        "--json", action="store_true", help="print only JSON, with the keys of the official DCASE evaluation report"
    )
    return parser


def _add_seld_commands(commands: Any) -> None:
    seld = commands.add_parser(
        "seld",
        help="the STARSS23 benchmark system for sound event localization and detection",
        description="Train, run and score the STARSS23 benchmark system for sound event localization and "
        "detection (SELD).",
    )
    subcommands, module = seld.add_subparsers(required=True, metavar="COMMAND"), "said.commands.seld"
    train = _add_train_command(subcommands, module, "train the SELD network", "seld or tiny_seld")
    train.add_argument("--recordings", metavar="DIR", help="real recordings in the directory layout of STARSS23")
    train.add_argument("--format", type=str.lower, choices=["mic", "foa"], help="the audio format of the model's input")
    train.add_argument("--visual", action="store_const", const=True, help="also use person bounding boxes as input")
    train.add_argument("--distance", action="store_const", const=True, help="also predict source distances")
    infer = _add_infer_command(subcommands, module)
    infer.add_argument(
        "--boxes", type=parse_local_path, metavar="DIR", help="person box files, which an audio-visual model requires"
    )
    evaluate = _add_evaluate_command(
        subcommands, module, "by default ER20, F20, LE, LR and the SELD error (see --year)"
    )
    evaluate.add_argument(
        "--year",
        type=int,
        choices=[2023, 2024, 2025],
        default=2023,
        help="the DCASE challenge whose metrics are computed; default: %(default)s",
    )
    boxes = add_command(
        subcommands,
        "boxes",
        f"{module}.write_person_boxes",
        "detect people in 360° videos; repeat the command to resume",
    )
    boxes.add_argument("videos", nargs="+", type=parse_local_path, help="video files, or directories of video files")
    boxes.add_argument(
        "--detector",
        default="facebook/detr-resnet-50",
        help="the Hugging Face name or the directory of a DETR model; default: %(default)s",
    )
    boxes.add_argument(
        "--every",
        type=parse_positive_integer,
        default=6,
        metavar="N",
        help="run the detector every N label frames of 100 ms; default: %(default)s",
    )
    _add_output_arguments(boxes)


def main(argv: Sequence[str] | None = None) -> int:
    parser = ArgumentParser(
        prog="said",
        description="Train, run and score the SAID acoustic imaging model, or a sound event localization and "
        "detection model (said seld).",
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands, module = parser.add_subparsers(required=True, metavar="COMMAND"), "said.commands.imaging"
    _add_train_command(commands, module, "train one stage of SAID", "stage1 or tiny_stage1")
    infer = _add_infer_command(commands, module)
    infer.add_argument(
        "--draw", type=str.lower, choices=["png", "gif"], help="also plot five frames (png) or the first minute (gif)"
    )
    infer.add_argument(
        "--labels", type=parse_local_path, metavar="DIR", help="reference label files to plot beside the predictions"
    )
    _add_evaluate_command(commands, module, "mAP and Pearson r")
    _add_seld_commands(commands)
    return run_command(parser, argv)
