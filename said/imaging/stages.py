"""Build the training job of one SAID stage."""

import sys
from pathlib import Path

import torch
from torch import nn

from said.checkpoints import CHECKPOINT_FILE_NAME, load_pretrained_modules, read_checkpoint, read_tensors
from said.imaging.config import ImagingConfig, ImagingData
from said.imaging.data import count_active_frames, open_imaging_data
from said.imaging.losses import compute_focal_weights
from said.imaging.objectives import ImagingObjective
from said.model.class_encoders import PaSST
from said.model.networks import NETWORKS, SAID, Classifier, Panorama
from said.training.data import get_data_identity, open_default_validation, open_validation
from said.training.trainer import TrainingJob
from scenegen import ScenegenError
from scenegen.classes import Classes
from scenegen.datasets.examples import Examples

# At the paper's model size, decoding all frames of an example together needs tens of gigabytes.
_LOW_MEMORY_FRAMES_PER_CHUNK = {"classes": None, "panorama": 5, "imaging": 2}
_UNCHUNKED_BYTES_PER_EXAMPLE = 38e9


def _select_chunk_size(config: ImagingConfig, device: torch.device) -> int | None:
    """Return `config.frames_per_chunk`, or its default for the memory of `device`. None disables chunking."""
    if config.frames_per_chunk is not None or config.model.size == "tiny":
        return config.frames_per_chunk
    gpu_bytes = torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else 0
    has_enough_memory = gpu_bytes > _UNCHUNKED_BYTES_PER_EXAMPLE * config.batch_size
    return None if has_enough_memory else _LOW_MEMORY_FRAMES_PER_CHUNK[config.task]


def _load_initial_weights(config: ImagingConfig, network: nn.Module, classes: Classes) -> None:
    """Load the checkpoints of `config.init`, and `config.passt_weights`, into `network`."""
    loaded_names = set().union(*(load_pretrained_modules(network, location, classes) for location in config.init))
    if config.task == "imaging" and "class_encoder" not in loaded_names:
        raise ScenegenError(
            "init: the class encoder is frozen in task imaging, so init must include a checkpoint of task classes or "
            f"imaging; got {list(config.init)}"
        )
    if config.passt_weights:
        backbones = [module for module in network.modules() if isinstance(module, PaSST)]
        if config.task != "classes" or not backbones:
            raise ScenegenError(
                "passt_weights requires task=classes and model.class_encoder=passt; otherwise set passt_weights=null"
            )
        try:
            backbones[0].load_published_weights(read_tensors(Path(config.passt_weights).expanduser()))
        except RuntimeError:
            raise ScenegenError(
                f"passt_weights: {config.passt_weights} does not contain the weights of PaSST-S with patch stride 10"
            ) from None
        except ScenegenError as error:
            raise ScenegenError(f"passt_weights: {error}. See docs/said.md for where to download the weights") from None


def inherit_checkpoint_size(config: ImagingConfig) -> ImagingConfig:
    """Return `config` with the size `paper` changed to `paper_0.2` if the run starts from a checkpoint of that size.

    Version 0.2.0 called that size `paper`, so its configs continue to work.
    """
    for location in (config.out, *config.init) if config.model.size == "paper" else ():
        if (path := Path(location).expanduser()).is_file() or (path / CHECKPOINT_FILE_NAME).is_file():
            stored_config = read_checkpoint(path)["config"]
            # The class encoder is identical in both sizes, so its checkpoints in `init` are compatible with either.
            determines_size = location == config.out or stored_config["task"] != "classes"
            if determines_size and stored_config["model"].get("size") == "paper_0.2":
                print(f"Using model.size=paper_0.2, because the checkpoint {location} has that size.", file=sys.stderr)
                return config.model_copy(update={"model": config.model.model_copy(update={"size": "paper_0.2"})})
    return config


def _open_validation_data(config: ImagingConfig, training: Examples) -> Examples | None:
    """Open the section `validation`, or else the validation split of `data`, without augmentation or balancing."""

    def open_examples(section: ImagingData) -> Examples:
        return open_imaging_data(section.model_copy(update={"rotate": False, "balance": 0}), "validation", seed=0)

    if config.validation:
        return open_validation(config.data, config.validation, training, open_examples)
    if config.data.store:
        return None
    return open_default_validation(
        config.data, training, open_examples, split="validation", notice="Training without validation"
    )


def create_stage_job(config: ImagingConfig) -> TrainingJob:
    """Open the data of `config`, and return the job that trains its task."""
    data = open_imaging_data(config.data, "data", seed=config.seed)
    frame_counts = count_active_frames(config.data, data) if config.task == "imaging" else [1]

    def create_objective(network: nn.Module, device: torch.device) -> nn.Module:
        assert isinstance(network, Classifier | Panorama | SAID)
        return ImagingObjective(
            network,
            class_weights=compute_focal_weights(torch.tensor(frame_counts, dtype=torch.float32)).to(device),
            frames_per_example=config.frames_per_example,
            frames_per_chunk=_select_chunk_size(config, device),
        )

    return TrainingJob(
        data,
        _open_validation_data(config, data),
        get_data_identity(data),
        lambda: NETWORKS[config.task](config.model.resolve_size(len(data.classes))),
        create_objective,
        lambda network: _load_initial_weights(config, network, data.classes),
        {} if config.encoder_learning_rate is None else {"audio2sph": config.encoder_learning_rate},
    )
