"""The SELD network, a CRNN with multi-ACCDOA output, and its ADPIT loss."""

import itertools
import math

import torch
from torch import Tensor, nn

from said.seld import CLIP_FRAMES, HOPS_PER_LABEL, TRACKS
from said.seld.config import SeldModel
from said.seld.features import BenchmarkFeatures, SpatialFeatures, encode_boxes
from said.seld.pooling import PooledBlocks
from said.training.trainer import Batch, Losses
from scenegen.classes import STARSS_CLASSES, Classes

_WIDTH, _GRU_WIDTH, _BOX_FEATURE_COUNT = 64, 256, 444
_DISTANCE_WEIGHT = 0.5
_CPU_CLIPS_PER_CHUNK = 2
_POOL_SIZES = ((4, 4), (2, 4), (2, 2))
_TIME_POOLING_FACTOR = math.prod(pool_size[0] for pool_size in _POOL_SIZES)
# The STFT frames at which the network's output or the label can change. The loss is constant between them.
_INTERVAL_BOUNDARIES = torch.tensor(
    sorted({*range(0, CLIP_FRAMES + 1, _TIME_POOLING_FACTOR), *range(0, CLIP_FRAMES, HOPS_PER_LABEL)})
)
# The 13 assignments of a source index to each track that use exactly the first one, two or three sources.
_TRACK_ASSIGNMENTS = torch.tensor(
    [sources for sources in itertools.product(range(TRACKS), repeat=TRACKS) if len(set(sources)) == max(sources) + 1]
)


class SeldNetwork(nn.Module):
    """Three convolution blocks, an optional branch for person boxes, a bidirectional GRU and a linear head."""

    def __init__(self, model: SeldModel, classes: Classes = STARSS_CLASSES) -> None:
        super().__init__()
        self.model, self.classes = model, classes
        self.features = BenchmarkFeatures() if model.features == "benchmark" else SpatialFeatures(model.format)
        layers: list[nn.Module] = []
        for input_channels, pool_size in zip((7, _WIDTH, _WIDTH), _POOL_SIZES, strict=True):
            convolution = nn.Conv2d(input_channels, _WIDTH, 3, padding=1, bias=False)
            # Max pooling commutes with the ReLU, and pooling first is cheaper.
            layers += [convolution, nn.BatchNorm2d(_WIDTH), nn.MaxPool2d(pool_size), nn.ReLU()]
        self.audio = PooledBlocks(*layers)
        self.visual = (
            nn.Sequential(nn.Linear(_BOX_FEATURE_COUNT, _WIDTH), nn.Linear(_WIDTH, _WIDTH)) if model.visual else None
        )
        self.recurrent = nn.GRU(_WIDTH * (1 + model.visual), _GRU_WIDTH, batch_first=True, bidirectional=True)
        self.head = nn.Linear(2 * _GRU_WIDTH, TRACKS * (3 + model.distance) * len(classes))

    def forward(self, audio: Tensor, boxes: Tensor | None = None) -> Tensor:
        """Return multi-ACCDOA vectors [batch, 128, tracks, 3, classes] for `audio` [batch, 4, samples] at 24 kHz.

        `boxes` [batch, 6, 4] are the person boxes at the start of each clip. With `model.distance`, each vector has a
        fourth component, the logarithm of the distance in meters.
        """
        with torch.autocast(audio.device.type, enabled=False):
            # On a CPU, small chunks are faster because their STFT fits in the cache.
            chunks = audio.split(len(audio) if audio.is_cuda else _CPU_CLIPS_PER_CHUNK)
            features = torch.cat([self.features(chunk) for chunk in chunks])
        sequence = self.audio(features.contiguous(memory_format=torch.channels_last)).mean(dim=3).transpose(1, 2)
        if self.visual is not None:
            assert boxes is not None
            sequence = torch.cat([sequence, self.visual(encode_boxes(boxes))[:, None].expand_as(sequence)], dim=-1)
        with torch.autocast(audio.device.type, enabled=False):
            outputs = self.head(self.recurrent(sequence.float())[0])
        vectors = outputs.unflatten(-1, (TRACKS, 3 + self.model.distance, -1))
        return vectors.repeat_interleave(CLIP_FRAMES // vectors.shape[1], dim=1)


def compute_adpit_loss(vectors: Tensor, targets: Tensor) -> Tensor:
    """Return the ADPIT loss [...]: the mean squared error, minimized over the assignments of sources to tracks.

    `vectors` and `targets` are [..., tracks, 3 or 4, classes].
    """
    # The errors are [..., tracks, sources, classes].
    errors = (vectors[..., :3, :].unsqueeze(-3) - targets[..., :3, :].unsqueeze(-4)).square().mean(dim=-2)
    if targets.shape[-2] > 3:
        # The distance term is the squared log ratio. It is omitted for a label of 0: no source, or an unknown distance.
        distances_m = targets[..., 3, :].unsqueeze(-3)
        log_ratios = vectors[..., 3, :].unsqueeze(-2) - distances_m.clamp_min(0.1).log()
        errors = errors + _DISTANCE_WEIGHT * (distances_m > 0) * log_ratios.square()
    assignments = _TRACK_ASSIGNMENTS.to(vectors.device)
    costs = errors[..., torch.arange(TRACKS), assignments, :].mean(dim=-2)
    source_counts = (targets != 0).any(dim=-2).sum(dim=-2, keepdim=True).clamp_min(1)
    return costs.where(assignments.amax(dim=1, keepdim=True) + 1 == source_counts, torch.inf).amin(dim=-2).mean(dim=-1)


class SeldObjective(nn.Module):
    """Computes the mean ADPIT loss over all frames of a batch, evaluating each constant interval only once."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, batch: Batch) -> Losses:
        vectors = self.network(batch["audio"], batch.get("boxes"))
        boundaries = _INTERVAL_BOUNDARIES.to(vectors.device)
        losses = compute_adpit_loss(vectors[:, boundaries[:-1]], batch["targets"][:, boundaries[:-1] // HOPS_PER_LABEL])
        return {"adpit": (losses * boundaries.diff()).sum(dim=1).mean() / CLIP_FRAMES}
