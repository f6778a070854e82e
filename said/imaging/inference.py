"""Run SAID on recordings of any length, in windows of 2 s."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from said.checkpoints import get_checkpoint_classes, read_task_checkpoint
from said.devices import create_autocast_context
from said.imaging.submission import Detection
from said.model import FRAME_RATE, SAMPLE_RATE, WINDOW_S
from said.model.grids import compute_cell_centers, sample_sphere
from said.model.networks import NETWORKS, SAID, Panorama, Task
from said.model.sizes import ModelSettings
from said.model.sph2imaging import NO_OBJECT, compute_confidence
from scenegen.acoustics.directions import MAP_SHAPE
from scenegen.dcase.audio import stream_recording

MAX_DETECTIONS_PER_FRAME = 4
MIN_CONFIDENCE = 0.05
_WINDOW_SAMPLES = round(WINDOW_S * SAMPLE_RATE)
_FRAME_SAMPLES = SAMPLE_RATE // FRAME_RATE
_FRAMES_PER_CHUNK = 20
_PIXEL_CENTERS = compute_cell_centers(MAP_SHAPE).view(1, *MAP_SHAPE, 2)


def _logits_to_maps(logits: Tensor) -> np.ndarray:
    """Convert `logits` [n, rows, columns] of any resolution to maps [n, 180, 360] with values from 0 to 1."""
    if logits.shape[1:] != MAP_SHAPE and len(logits):
        logits = sample_sphere(logits[None].float(), _PIXEL_CENTERS.to(logits.device))[0]
    return logits.float().sigmoid().cpu().numpy()


def _audio_to_batch(network: torch.nn.Module, audio: np.ndarray, sample_count: int) -> Tensor:
    """Zero-pad `audio` [4, samples] to a batch [1, 4, sample_count] on the device of `network`."""
    tensor = torch.as_tensor(audio, dtype=torch.float32, device=next(network.parameters()).device)
    return F.pad(tensor, (0, sample_count - audio.shape[-1]))[None]


@torch.inference_mode()
def predict_panorama(network: Panorama, audio: np.ndarray) -> np.ndarray:
    """Return the stage-1 maps [frames, 180, 360] for a few seconds of `audio` [4, samples] at 48 kHz."""
    sample_count = -(-audio.shape[-1] // _FRAME_SAMPLES) * _FRAME_SAMPLES
    encoded = network.audio2sph.encode_audio(_audio_to_batch(network, audio, sample_count))
    chunks = torch.arange(len(encoded.scales[0]), device=encoded.scales[0].device).split(_FRAMES_PER_CHUNK)
    return np.concatenate([_logits_to_maps(network.decode_frames(encoded, chunk)) for chunk in chunks])


@torch.inference_mode()
def _detect_window_sources(network: SAID, audio: np.ndarray, start_frame: int) -> list[Detection]:
    """Return the most confident detections of each frame of one window, which begins at `start_frame`."""
    batch = _audio_to_batch(network, audio, _WINDOW_SAMPLES)
    with create_autocast_context(batch.device):
        frames = torch.arange(-(-audio.shape[-1] // _FRAME_SAMPLES), device=batch.device)
        prediction = network.decode_frames(network.encode_audio(batch), frames)
        active_logits = prediction.active[-1].float()
        # The confidence cannot exceed the activity probability, so the less active slots need no refinement.
        frame, slot = (1 - active_logits.softmax(-1)[..., NO_OBJECT] >= MIN_CONFIDENCE).nonzero().T
        refined = network.sph2imaging.refine_block(prediction.maps[-1, frame, slot], prediction.detail[frame]).float()
    class_logits = prediction.classes[frame, slot].float()
    scores = compute_confidence(active_logits[frame, slot], class_logits, refined.sigmoid())
    rank_in_frame = ((frame[:, None] == frame) & (scores[:, None] < scores)).sum(dim=1)
    is_selected = (scores >= MIN_CONFIDENCE) & (rank_in_frame < MAX_DETECTIONS_PER_FRAME)
    return list(
        map(
            Detection,
            (start_frame + frame[is_selected]).tolist(),
            class_logits[is_selected].argmax(-1).tolist(),
            scores[is_selected].tolist(),
            _logits_to_maps(refined[is_selected]),
            strict=True,
        )
    )


def detect_sources(network: SAID, windows: Iterable[np.ndarray]) -> Iterator[Detection]:
    """Yield the detections of consecutive `windows` [4, samples] at 48 kHz. All but the last must be 2 s long."""
    for window_index, audio in enumerate(windows):
        if audio.any():  # The network normalizes the RMS of its input, which is impossible for digital silence.
            yield from _detect_window_sources(network, audio, window_index * _WINDOW_SAMPLES // _FRAME_SAMPLES)


def read_windows(path: Path) -> Iterator[np.ndarray]:
    """Read the recording at `path` as consecutive 2 s windows [4, samples] at 48 kHz."""
    return stream_recording(path, sample_rate=SAMPLE_RATE, block_samples=_WINDOW_SAMPLES)


def load_network(location: str | Path, task: Task = "imaging") -> Any:
    """Return a checkpoint's network in evaluation mode, with the EMA weights and the attribute `classes`."""
    checkpoint = read_task_checkpoint(location, task)
    classes = get_checkpoint_classes(checkpoint)
    network: Any = NETWORKS[task](ModelSettings(**checkpoint["config"]["model"]).resolve_size(len(classes)))
    network.classes = classes
    network.load_state_dict(checkpoint["average"])
    return network.eval().requires_grad_(False)
