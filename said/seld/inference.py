"""Run the SELD network on a recording of any length, and decode its multi-ACCDOA output into events."""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from said.checkpoints import get_checkpoint_classes, read_task_checkpoint
from said.seld import CLIP_FRAMES, HOP, HOPS_PER_LABEL
from said.seld.config import SeldModel
from said.seld.network import SeldNetwork
from scenegen.acoustics.directions import vectors_to_directions
from scenegen.dcase import SAMPLE_RATE
from scenegen.dcase.audio import read_excerpt
from scenegen.dcase.starss.events import EVENT_DTYPE
from scenegen.support.system_resources import reuse_freed_memory

ACTIVITY_THRESHOLD = 0.3  # A track is active if its ACCDOA vector is longer than this.
MERGE_THRESHOLD_DEG = 15
_LOG_DISTANCE_RANGE = (math.log(0.1), math.log(19))  # A file with larger distances would be read as centimeters.
_RETAINED_FRAMES = 120  # Only the central frames of each clip's output are used.
_CONTEXT_FRAMES = (CLIP_FRAMES - _RETAINED_FRAMES) // 2
_CLIPS_PER_BATCH = 8  # A larger batch would exceed the freed memory that the allocator reuses.
_LABEL_FRAMES_PER_CLIP = _RETAINED_FRAMES // HOPS_PER_LABEL


def load_seld_network(location: str | Path) -> SeldNetwork:
    """Return a checkpoint's network in evaluation mode, with the EMA weights."""
    checkpoint = read_task_checkpoint(location, "seld")
    network = SeldNetwork(SeldModel(**checkpoint["config"]["model"]), get_checkpoint_classes(checkpoint))
    network.load_state_dict(checkpoint["average"])
    return network.eval().requires_grad_(False)


def _merge_similar_tracks(vectors: np.ndarray) -> list[np.ndarray]:
    """Average those active tracks [tracks, 3 or 4] whose DOAs are within MERGE_THRESHOLD_DEG of each other.

    Unlike a mean of azimuths, a mean of vectors is also correct across ±180°.
    """
    if len(vectors) == 1:
        return [vectors[0]]
    doas = vectors[:, :3] / np.linalg.norm(vectors[:, :3], axis=1, keepdims=True).clip(1e-12)
    min_cosine = math.cos(math.radians(MERGE_THRESHOLD_DEG))
    similar_pairs = [
        pair for pair in itertools.combinations(range(len(doas)), 2) if doas[pair[0]] @ doas[pair[1]] > min_cosine
    ]
    merged_tracks = sorted(set(itertools.chain(*similar_pairs)))
    return [
        *([vectors[merged_tracks].mean(axis=0)] if merged_tracks else []),
        *np.delete(vectors, merged_tracks, axis=0),
    ]


def vectors_to_events(vectors: np.ndarray, start_frame: int = 0) -> np.ndarray:
    """Convert multi-ACCDOA `vectors` [10 ms frames, tracks, 3 or 4, classes] to event rows in 100 ms label frames."""
    vectors = vectors.reshape(-1, HOPS_PER_LABEL, *vectors.shape[1:])
    norms = np.linalg.norm(vectors[:, :, :, :3], axis=3, keepdims=True)
    is_active = norms.clip(max=1).mean(axis=1)[:, :, 0] > ACTIVITY_THRESHOLD
    means = (vectors / norms.clip(1)).mean(axis=1)
    means[:, :, 3:] = np.exp(vectors[:, :, :, 3:].mean(axis=1).clip(*_LOG_DISTANCE_RANGE))
    rows = [
        (
            start_frame + frame,
            class_id,
            0,
            vectors_to_directions(vector[:3]),
            vector[3] if len(vector) > 3 else math.nan,
            False,
        )
        for frame, class_id in np.argwhere(is_active.any(axis=1)).tolist()
        for vector in _merge_similar_tracks(means[frame, is_active[frame, :, class_id], :, class_id])
    ]
    return np.array(rows, EVENT_DTYPE)


@torch.inference_mode()
def predict_events(
    network: SeldNetwork, path: Path, frame_count: int, boxes: np.ndarray | None
) -> Iterator[np.ndarray]:
    """Yield the events in the first `frame_count` label frames of the recording at `path`, 9.6 s per array.

    An audio-visual network requires the person `boxes` [frame_count, 6, 4].
    """
    reuse_freed_memory()
    device = next(network.parameters()).device
    frames_per_batch = _CLIPS_PER_BATCH * _LABEL_FRAMES_PER_CLIP
    for start_frame in range(0, frame_count, frames_per_batch):
        clip_starts = range(start_frame, min(frame_count, start_frame + frames_per_batch), _LABEL_FRAMES_PER_CLIP)
        start_sample = (start_frame * HOPS_PER_LABEL - _CONTEXT_FRAMES) * HOP
        sample_count = (len(clip_starts) * _RETAINED_FRAMES + 2 * _CONTEXT_FRAMES) * HOP
        padding = max(0, -start_sample)
        audio = read_excerpt(
            path,
            start_s=(start_sample + padding) / SAMPLE_RATE,
            duration_s=(sample_count - padding) / SAMPLE_RATE,
            sample_rate=SAMPLE_RATE,
        )
        clips = (
            torch.tensor(np.pad(audio, ((0, 0), (padding, 0))))
            .unfold(1, CLIP_FRAMES * HOP, _RETAINED_FRAMES * HOP)
            .transpose(0, 1)
        )
        clip_boxes = None if boxes is None else torch.tensor(boxes[list(clip_starts)], device=device)
        vectors = network(clips.to(device), clip_boxes)[:, _CONTEXT_FRAMES:-_CONTEXT_FRAMES].cpu()
        vectors[~clips.any(dim=2).any(dim=1)] = 0  # The RMS normalization is undefined for digital silence.
        events = vectors_to_events(vectors.flatten(0, 1).numpy(), start_frame)
        yield events[events["frame"] < frame_count]
