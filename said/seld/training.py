"""Build the training clips and the training job of `said seld train`."""

import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from said.seld.config import SeldConfig, SeldData, SeldModel
from said.seld.inference import predict_events
from said.seld.metrics import compute_recording_statistics, compute_segment_scores
from said.seld.network import SeldNetwork, SeldObjective
from said.training.data import get_data_identity, open_default_validation, open_scenes, open_validation
from said.training.splits import Role, get_recording_filter
from said.training.trainer import TrainingJob
from scenegen import ScenegenError, blend, channel_swaps, multi_accdoa, open_starss, windows
from scenegen.classes import STARSS_CLASSES, validate_same_classes
from scenegen.datasets.examples import Examples
from scenegen.dcase import FORMAT_ARRAYS, FRAME_RATE, SAMPLE_RATE
from scenegen.dcase.file_discovery import find_declared_classes
from scenegen.dcase.starss.events import read_events
from scenegen.dcase.starss.reader import Recordings
from scenegen.fields import Example
from scenegen.support.urls import resolve_local_path

CLIP_S = 1.3  # 13 label frames cover the network's 128 STFT frames.
_SLOT_COUNT = 16
_SIMULATED_SCENE_COUNT = 100_000_000  # This is large enough that no scene is repeated.


class SeldClips(Examples):
    """Each window of `data` with each channel swap, as `audio`, multi-ACCDOA `targets` and its initial `boxes`."""

    def __init__(
        self, data: Examples, format: str, files: dict[str, tuple[Path, Path]], *, swap_channels: bool
    ) -> None:
        self.splits, self.files = data.splits, files
        self.data, self.shard_scenes, self.classes = data, data.shard_scenes, data.classes
        self.array, self.available_fields, self.fields = data.array, data.available_fields, data.fields
        self._swaps = channel_swaps(format)[: None if swap_channels else 1]

    def __len__(self) -> int:
        return len(self.data) * len(self._swaps)

    def iter_stored(self, indices: Sequence[int]) -> Iterator[Example]:
        index_pairs = [divmod(index, len(self.data)) for index in indices]
        stored_windows = self.data.iter_stored([window_index for _, window_index in index_pairs])
        for (swap_offset, window_index), window in zip(index_pairs, stored_windows, strict=True):
            window = self._swaps[(swap_offset + window_index) % len(self._swaps)](window)
            boxes = {"boxes": window["boxes"][0]} if "boxes" in window else {}
            yield {
                "audio": window["audio"],
                "targets": multi_accdoa(window, distance="distance" in window, class_names=self.class_names),
                **boxes,
            }


def _open_recordings(data: SeldData, role: Role, model: SeldModel) -> Recordings:
    with_boxes = model.visual or data.with_boxes
    return open_starss(
        str(data.recordings), model.format, split=get_recording_filter(data, role), with_boxes=with_boxes
    )


def open_clips(data: SeldData, role: Role, model: SeldModel, seed: int) -> tuple[SeldClips, dict[str, Any]]:
    """Return the clips of the config section `data`, and the data identity that a resumed run must match."""
    fields = ["audio", "activity", "class_id", "direction", *["distance"] * model.distance, *["boxes"] * model.visual]
    required = {"array": FORMAT_ARRAYS[model.format], "sample_rate": SAMPLE_RATE, "targets.frame_rate": FRAME_RATE}
    datasets: list[Examples] = []
    files: dict[str, tuple[Path, Path]] = {}
    identity: dict[str, Any] = {"swap_channels": data.swap_channels}
    if data.recipe or data.store:
        scenes = open_scenes(data, role, required | {"scenes": _SIMULATED_SCENE_COUNT, "targets.maps": False})
        for key, actual in zip(required, (scenes.array, scenes.sample_rate, scenes.targets.frame_rate), strict=True):
            if actual != required[key]:
                remedy = "; use --format mic for these scenes" if key == "array" and actual == "tetra" else ""
                raise ScenegenError(
                    f"{data.store or data.recipe}: model.format={model.format} requires scenes with "
                    f"{key}={required[key]}, got {key}={actual}{remedy}"
                )
        datasets.append(windows(scenes, CLIP_S, _SLOT_COUNT, fields=fields))
        identity |= get_data_identity(scenes)
    if data.recordings:
        if datasets:  # Compare the classes before spending time on reading all label files.
            classes = find_declared_classes(resolve_local_path(data.recordings)) or STARSS_CLASSES
            validate_same_classes(data.store or data.recipe, datasets[0].classes, data.recordings, classes)
        recordings = _open_recordings(data, role, model)
        files = recordings.files
        if model.distance and "distance" not in recordings.available_fields:
            raise ScenegenError(
                f"model.distance is true, but the labels in {data.recordings} have no distances; "
                "use recordings with distance labels, or set model.distance=false"
            )
        datasets.append(windows(recordings, CLIP_S, _SLOT_COUNT, hop_s=1 / FRAME_RATE, fields=fields))
        identity |= {"recordings": recordings.fingerprint, "real_share": data.real_share}
    weights = [1 - data.real_share, data.real_share]
    # Splits may be mixed, because each dataset was validated against the section's split, which can be `all`.
    blended = datasets[0] if len(datasets) == 1 else blend(datasets, weights, seed=seed, mix_splits=True)
    return SeldClips(blended, model.format, files, swap_channels=data.swap_channels), identity


def _open_validation_clips(config: SeldConfig, training: SeldClips) -> Examples | None:
    """Return the examples of the validation loss: those of `validation`, or else the recipe's validation split."""

    def open_examples(section: SeldData) -> Examples:
        return open_clips(section.model_copy(update={"swap_channels": False}), "validation", config.model, 0)[0]

    if config.validation:
        return open_validation(config.data, config.validation, training, open_examples)
    if not config.data.recipe:
        return None
    # data.split is cleared because it can contain directory name filters, which apply only to recordings.
    simulated_data = config.data.model_copy(update={"recordings": None, "split": None})
    return open_default_validation(
        simulated_data, training, open_examples, split="validation", notice="Training without validation scenes"
    )


def _open_scored_recordings(config: SeldConfig, training: SeldClips) -> Recordings | None:
    """Return the recordings that select best.pt: those of `validation`, or else of `best_checkpoint_split`."""
    open_recordings = partial(_open_recordings, role="validation", model=config.model)
    if config.data.recordings and not config.validation:
        return open_default_validation(
            config.data,
            training,
            open_recordings,
            split=config.best_checkpoint_split,
            notice="Training without best.pt (best_checkpoint_split)",
        )
    if "best_checkpoint_split" in config.model_fields_set:
        condition = "while validation is set" if config.validation else "without data.recordings"
        print(f"best_checkpoint_split has no effect {condition}.", file=sys.stderr)
    return open_recordings(config.validation) if config.validation and config.validation.recordings else None


def _score_recordings(recordings: Recordings, network: nn.Module) -> dict[str, float]:
    """Run `network` on `recordings`, and return the macro scores of DCASE 2023, beginning with the SELD error."""
    assert isinstance(network, SeldNetwork)
    labels = recordings.with_fields(["activity", *["boxes"] * network.model.visual])
    statistics = {}
    for index, (name, (audio_path, label_path)) in enumerate(recordings.files.items()):
        example = labels.get_sliceable(index)
        event_batches = predict_events(network, audio_path, example["activity"].shape[1], example.get("boxes"))
        predictions = np.concatenate(list(event_batches))
        references = read_events(label_path, network.classes)
        statistics[name] = compute_recording_statistics(references, predictions, network.classes)
    scores = compute_segment_scores(statistics, network.classes)
    return {name: scores[name] for name in ("seld_error", "ER20", "F20", "LE", "LR")}


def create_seld_job(config: SeldConfig) -> TrainingJob:
    """Open the data of `config`, and return the job that trains the SELD network."""
    clips, data_identity = open_clips(config.data, "data", config.model, config.seed)
    validation = _open_validation_clips(config, clips)
    if scored_recordings := _open_scored_recordings(config, clips):
        validate_same_classes("data", clips.classes, "validation", scored_recordings.classes)
    return TrainingJob(
        clips,
        validation,
        data_identity,
        lambda: SeldNetwork(config.model, clips.classes),
        lambda network, _: SeldObjective(network),
        score=partial(_score_recordings, scored_recordings) if scored_recordings else None,
    )
