"""Read, write and migrate checkpoints. They contain only tensors and plain values, so loading one runs no code."""

import io
import pickle
import zlib
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile, is_zipfile

import torch
from torch import nn

from scenegen import ScenegenError
from scenegen.classes import CLASS_NAMES, Classes, validate_same_classes
from scenegen.support.filesystem import replace_file

FORMAT_VERSION = 3
CHECKPOINT_FILE_NAME = "checkpoint.pt"
BEST_CHECKPOINT_FILE_NAME = "best.pt"
_CLASS_DEPENDENT_MODULES = ("class_encoder", "sph2imaging")


def _verify_checksums(path: Path) -> None:
    """Raise BadZipFile if a tensor in `path` does not match its CRC.

    torch writes a ZIP archive with these checksums, but never verifies them. Its legacy format has no checksums.
    """
    if is_zipfile(path):
        with ZipFile(path) as archive:
            if archive.testzip():
                raise BadZipFile


def read_tensors(path: Path) -> dict[str, Any]:
    """Load a dictionary that `torch.save` wrote onto the CPU, accepting only tensors and plain values."""
    if not path.is_file():
        raise ScenegenError(f"{path}: no such file")
    try:
        _verify_checksums(path)
        return dict(torch.load(path, map_location="cpu", weights_only=True))
    except (
        pickle.UnpicklingError,
        BadZipFile,
        zlib.error,
        RuntimeError,
        EOFError,
        OSError,
        ValueError,
        TypeError,
        LookupError,
    ):
        raise ScenegenError(
            f"{path} is damaged, or contains objects other than tensors and plain values; "
            "restore it from a copy, or use a checkpoint written by `said train` or `said seld train`"
        ) from None


def migrate_checkpoint(checkpoint: dict[str, Any]) -> None:
    """Convert a checkpoint of any earlier format to the current format, in place."""
    run = checkpoint.get("run", {})
    if checkpoint["said_checkpoint"] < 3:
        # Format 3 redefined the model size `paper`. The earlier definition is now called `paper_0.2`.
        for settings in (checkpoint.get("config", {}), run):
            if settings.get("model", {}).get("size") == "paper":
                settings["model"]["size"] = "paper_0.2"
    checkpoint.setdefault("class_names", list(CLASS_NAMES))  # Format 1 always has the 13 classes of STARSS23.
    run.get("data", {}).pop("windows", None)  # This key is no longer part of the data identity.
    if run.get("task") == "seld":
        run["model"].setdefault("distance", False)  # Version 0.2.0 did not have this key.
    checkpoint["said_checkpoint"] = FORMAT_VERSION


def read_checkpoint(location: str | Path) -> dict[str, Any]:
    """Read and migrate the checkpoint at `location`, which is a checkpoint file or a run directory."""
    path = Path(location).expanduser()
    path = path / CHECKPOINT_FILE_NAME if path.is_dir() else path
    checkpoint = read_tensors(path)
    if "said_checkpoint" not in checkpoint:
        raise ScenegenError(f"{path} is not a checkpoint written by `said train` or `said seld train`")
    if checkpoint["said_checkpoint"] > FORMAT_VERSION:
        raise ScenegenError(
            f"{path} has checkpoint format {checkpoint['said_checkpoint']}, but this version reads formats up to "
            f"{FORMAT_VERSION}; upgrade scenegen"
        )
    migrate_checkpoint(checkpoint)
    return checkpoint


def read_task_checkpoint(location: str | Path, expected_task: str) -> dict[str, Any]:
    """Read the checkpoint at `location`, and raise ScenegenError unless it was trained for `expected_task`."""
    checkpoint = read_checkpoint(location)
    if (task := checkpoint["config"]["task"]) != expected_task:
        raise ScenegenError(f"{location} is a checkpoint of task {task}; expected a checkpoint of task {expected_task}")
    return checkpoint


def get_checkpoint_classes(checkpoint: dict[str, Any]) -> Classes:
    """Return the sound event classes that the checkpoint was trained on."""
    return Classes(tuple(checkpoint["class_names"]))


def write_checkpoint(path: Path, state: dict[str, Any]) -> None:
    """Write `state` and the format version to `path` atomically."""
    torch.save({"said_checkpoint": FORMAT_VERSION, **state}, content := io.BytesIO())
    replace_file(path, [content.getbuffer()])


def load_pretrained_modules(network: nn.Module, location: str, classes: Classes) -> set[str]:
    """Load the EMA weights of each child module of `network` that the checkpoint at `location` contains.

    Return the names of these modules. A module that depends on the classes must have been trained on `classes`.
    """
    if not Path(location).expanduser().exists():
        raise ScenegenError(
            f"init: {location} does not exist; train that stage first, or set init to the directory of its run"
        )
    checkpoint = read_checkpoint(location)
    config = checkpoint["config"]
    if checkpoint["step"] < config["steps"]:
        print(f"The run in {location} is unfinished: it stopped at step {checkpoint['step']:,} of {config['steps']:,}.")
    loaded_names = set()
    for module_name, module in network.named_children():
        prefix = f"{module_name}."
        if weights := {
            key.removeprefix(prefix): value for key, value in checkpoint["average"].items() if key.startswith(prefix)
        }:
            if module_name in _CLASS_DEPENDENT_MODULES:
                validate_same_classes(f"init: {location}", get_checkpoint_classes(checkpoint), "the data", classes)
            try:
                module.load_state_dict(weights)
            except RuntimeError:
                raise ScenegenError(
                    f"init: state dict mismatch for module {module_name!r} in {location}; "
                    f"use the model settings of that checkpoint: {config['model']}"
                ) from None
            loaded_names.add(module_name)
    if not loaded_names:
        raise ScenegenError(
            f"init: {location} is a checkpoint of task {config['task']}, and has no module in common with this network"
            "; set init to a checkpoint of an earlier training stage of this model"
        )
    return loaded_names
