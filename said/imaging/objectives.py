"""The training objective of each task, as a module from a batch to named losses, so that DDP can wrap it.

After the audio is encoded, frames are independent. A step can therefore decode a random subset of the frames, and
can decode them in chunks with gradient checkpointing. Frame indices run through all examples of the batch.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from said.imaging.losses import FrameTargets, compute_imaging_loss, sum_slot_weights
from said.model import FRAME_RATE, SAMPLE_RATE
from said.model.networks import SAID, Classifier, Panorama
from said.training.trainer import Batch, Losses


def _count_frames(batch: Batch, frame_rate: int) -> int:
    """Return the number of frames per example."""
    return batch["audio"].shape[-1] * frame_rate // SAMPLE_RATE


def resample_activity(batch: Batch, frame_rate: int) -> Tensor:
    """Return the activity [examples × frames, sources] at the network's `frame_rate`, for labels of any rate."""
    activity = F.adaptive_max_pool1d(batch["activity"].float(), _count_frames(batch, frame_rate))
    return activity.transpose(1, 2).flatten(0, 1) > 0


def get_frame_class_ids(batch: Batch, frame_rate: int) -> Tensor:
    """Return each source's class ID [examples × frames, sources], or −1 where the source is inactive."""
    class_ids = batch["class_id"].long().repeat_interleave(_count_frames(batch, frame_rate), dim=0)
    return class_ids.where(resample_activity(batch, frame_rate), -1)


def get_frame_maps(batch: Batch, frame_rate: int, frames: Tensor, shape: tuple[int, int]) -> Tensor:
    """Return the sources' maps [frames, sources, *shape] in `frames`, average-pooled and scaled to [0, 1]."""
    frame_count, pose_count = _count_frames(batch, frame_rate), batch["maps"].shape[2]
    poses = frames // frame_count * pose_count + frames % frame_count * pose_count // frame_count
    unique_poses, inverse_indices = poses.unique(return_inverse=True)
    maps = batch["maps"][unique_poses // pose_count, :, unique_poses % pose_count]
    return F.adaptive_avg_pool2d(maps / 255, shape)[inverse_indices]


class ImagingObjective(nn.Module):
    """Computes the losses of the task that corresponds to the type of `network`."""

    def __init__(
        self,
        network: Classifier | Panorama | SAID,
        *,
        class_weights: Tensor,
        frames_per_example: int | None,
        frames_per_chunk: int | None,
    ) -> None:
        super().__init__()
        self.network, self.frames_per_example, self.frames_per_chunk = network, frames_per_example, frames_per_chunk
        self.class_weights = nn.Buffer(class_weights)

    def _sample_frames(self, batch: Batch, frame_rate: int) -> Tensor:
        """Return the indices of the frames to decode: all, or `frames_per_example` random frames of each example."""
        example_count, frame_count = len(batch["audio"]), _count_frames(batch, frame_rate)
        frames = torch.arange(example_count * frame_count).view(example_count, frame_count)
        if self.frames_per_example:
            permutations = torch.rand(example_count, frame_count).argsort(dim=1)
            frames = frames.gather(1, permutations[:, : self.frames_per_example])
        return frames.flatten().to(batch["audio"].device)

    def _sum_chunk_losses(self, compute_losses: Callable[[Tensor], Losses], frames: Tensor) -> Losses:
        """Sum `compute_losses` over chunks of `frames`. The backward pass recomputes the activations of each chunk."""
        if not self.frames_per_chunk or self.frames_per_chunk >= len(frames):
            return compute_losses(frames)
        chunk_losses = [
            checkpoint(compute_losses, chunk, use_reentrant=False) for chunk in frames.split(self.frames_per_chunk)
        ]
        return {name: torch.stack([losses[name] for losses in chunk_losses]).sum() for name in chunk_losses[0]}

    def _compute_classifier_losses(self, network: Classifier, batch: Batch) -> Losses:
        logits = network.class_encoder(batch["audio"]).logits.float()
        source_classes = F.one_hot(get_frame_class_ids(batch, FRAME_RATE) + 1, logits.shape[-1] + 1)[..., 1:]
        return {"bce": F.binary_cross_entropy_with_logits(logits, source_classes.amax(dim=1).float())}

    def _compute_panorama_losses(self, network: Panorama, batch: Batch) -> Losses:
        encoded = network.audio2sph.encode_audio(batch["audio"])
        is_active = resample_activity(batch, network.frame_rate)
        frames, maps_per_frame = self._sample_frames(batch, network.audio2sph.frame_rate), network.maps_per_frame

        def compute_chunk_losses(chunk: Tensor) -> Losses:
            logits = network.decode_frames(encoded, chunk).float()
            map_frames = (chunk[:, None] * maps_per_frame + torch.arange(maps_per_frame, device=chunk.device)).flatten()
            maps = get_frame_maps(batch, network.frame_rate, map_frames, (logits.shape[1], logits.shape[2]))
            targets = (maps * is_active[map_frames, :, None, None]).amax(dim=1)
            return {"bce": F.binary_cross_entropy_with_logits(logits, targets) * len(chunk) / len(frames)}

        return self._sum_chunk_losses(compute_chunk_losses, frames)

    def _compute_imaging_losses(self, network: SAID, batch: Batch) -> Losses:
        features, decoder = network.encode_audio(batch["audio"]), network.sph2imaging
        frames, class_ids = self._sample_frames(batch, FRAME_RATE), get_frame_class_ids(batch, FRAME_RATE)
        if batch["maps"].shape[2] == (frame_count := _count_frames(batch, FRAME_RATE)):
            # With imaged labels, an active source can have an empty map. Real label files omit such a source.
            has_map = batch["maps"][frames // frame_count, :, frames % frame_count].flatten(2).amax(dim=2) > 0
            class_ids[frames] = class_ids[frames].where(has_map, -1)
        rows, columns = decoder.size.grid

        def compute_chunk_losses(chunk: Tensor) -> Losses:
            fine = get_frame_maps(batch, FRAME_RATE, chunk, (4 * rows, 4 * columns))
            # Both resolutions get a peak of 1. Otherwise a small source would not reach the attention mask's threshold.
            coarse, fine = (
                maps / maps.amax((2, 3), keepdim=True).clamp_min(1e-6) for maps in (F.avg_pool2d(fine, 4), fine)
            )
            targets = FrameTargets(class_ids[chunk], coarse, fine)
            prediction = network.decode_frames(features, chunk)
            return compute_imaging_loss(prediction, targets, decoder.refine_block, self.class_weights)

        source_counts, slot_count = (class_ids[frames] >= 0).sum(dim=1), decoder.size.slot_count
        matched_count = source_counts.clamp_max(slot_count).sum().clamp_min(1)
        return {
            name: total / (sum_slot_weights(source_counts, slot_count) if name == "active" else matched_count)
            for name, total in self._sum_chunk_losses(compute_chunk_losses, frames).items()
        }

    def forward(self, batch: Batch) -> Losses:
        if isinstance(self.network, Classifier):
            return self._compute_classifier_losses(self.network, batch)
        if isinstance(self.network, Panorama):
            return self._compute_panorama_losses(self.network, batch)
        return self._compute_imaging_losses(self.network, batch)
