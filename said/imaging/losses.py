"""Hungarian matching and the loss of stages 2 and 3.

The losses are sums over frames, not means, so that they can be accumulated over chunks of frames.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn import functional as F

from said.model.sph2imaging import Prediction

CE_WEIGHT, BCE_WEIGHT, DICE_WEIGHT = 2.0, 5.0, 5.0
NO_OBJECT_WEIGHT = 0.1
FOCAL_GAMMA = 2.0


class FrameTargets(NamedTuple):
    """The class and the target maps of each source in each frame."""

    class_id: Tensor  # [frames, sources]; −1 where a source is inactive
    coarse: Tensor  # [frames, sources, rows, columns], at the resolution of the grid
    fine: Tensor  # [frames, sources, 4 × rows, 4 × columns]


def compute_focal_weights(frame_counts: Tensor) -> Tensor:
    """Return the class weights 1 / √count, scaled to a mean of 1 and clipped to [0.25, 4].

    Classes with a count of 0 are excluded from the mean.
    """
    weights = frame_counts.clamp_min(1).rsqrt()
    return (weights / weights[frame_counts > 0].mean()).nan_to_num(1.0).clamp(0.25, 4)


def _compute_dice_loss(overlap: Tensor, square_sum: Tensor) -> Tensor:
    """Compute the Dice loss of two maps from their inner product and the sum of their squared values.

    With squares in the denominator, the loss of a soft target is minimal at the target itself.
    """
    return 1 - (2 * overlap + 1e-3) / (square_sum + 1e-3)


def compute_pairwise_costs(prediction: Prediction, targets: FrameTargets) -> tuple[Tensor, Tensor]:
    """Return the BCE and the Dice loss [groups, frames, slots, sources] of all slot-source pairs, over all cells."""
    logits, target_maps = prediction.maps.flatten(-2), targets.coarse.flatten(-2).transpose(-1, -2)
    bce = F.softplus(logits).mean(-1, keepdim=True) - logits @ target_maps / logits.shape[-1]
    maps = logits.sigmoid()
    return bce, _compute_dice_loss(
        maps @ target_maps, maps.square().sum(-1, keepdim=True) + target_maps.square().sum(-2, keepdim=True)
    )


def match_slots(costs: Tensor, is_active: Tensor) -> Tensor:
    """Assign a slot to each active source at the minimum total cost, and return rows of (group, frame, slot, source).

    `costs` is [groups, frames, slots, sources], and `is_active` is [frames, sources].
    """
    cost_array, matches = costs.detach().nan_to_num(0.0, 0.0, 0.0).cpu().numpy(), []
    for frame, sources in enumerate(map(np.flatnonzero, is_active.cpu().numpy())):
        for group in range(len(cost_array) if len(sources) else 0):
            slots, columns = linear_sum_assignment(cost_array[group, frame][:, sources])
            matches += [(group, frame, slot, source) for slot, source in zip(slots, sources[columns], strict=True)]
    return torch.tensor(np.array(matches, np.int64).reshape(-1, 4), device=costs.device)


def compute_refine_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Return BCE + Dice + (1 − Pearson r) / 2 + (1 − soft IoU) / 2 for each of the maps [n, rows, columns]."""
    logits, targets = logits.flatten(1), targets.flatten(1)
    maps, pixel_count = logits.sigmoid(), logits.shape[1]
    bce = F.binary_cross_entropy_with_logits(logits, targets, reduction="none").mean(1)
    map_sum, target_sum, overlap = maps.sum(1), targets.sum(1), (maps * targets).sum(1)
    map_squares, target_squares = maps.square().sum(1), targets.square().sum(1)
    variance_product = (map_squares - map_sum**2 / pixel_count).clamp_min(1e-6) * (
        target_squares - target_sum**2 / pixel_count
    ).clamp_min(1e-6)
    pearson_r = (overlap - map_sum * target_sum / pixel_count) * variance_product.rsqrt()
    intersection = torch.minimum(maps, targets).sum(1)
    iou = intersection / (map_sum + target_sum - intersection).clamp_min(1e-6)
    return bce + _compute_dice_loss(overlap, map_squares + target_squares) + (1 - pearson_r) / 2 + (1 - iou) / 2


def compute_imaging_loss(
    prediction: Prediction,
    targets: FrameTargets,
    refine_block: Callable[[Tensor, Tensor], Tensor],
    class_weights: Tensor,
) -> dict[str, Tensor]:
    """Return the weighted sum of each loss term.

    The caller divides `active` by `sum_slot_weights`, and the other terms by the number of matched sources.
    """
    with torch.autocast(targets.coarse.device.type, enabled=False):
        prediction = Prediction(*(tensor.float() for tensor in prediction))
        bce, dice = compute_pairwise_costs(prediction, targets)
        log_probabilities = prediction.active.log_softmax(-1)
        pair_class_ids = targets.class_id.clamp_min(0)[None, :, None].expand_as(bce)
        costs = BCE_WEIGHT * bce + DICE_WEIGHT * dice - CE_WEIGHT * log_probabilities.exp().gather(-1, pair_class_ids)
        matches = match_slots(costs, targets.class_id >= 0)
        group, frame, slot, source = matches.T
        no_object = log_probabilities.shape[-1] - 1
        slot_targets = torch.full_like(log_probabilities[..., 0], no_object, dtype=torch.long)
        slot_targets[group, frame, slot] = targets.class_id[frame, source]
        cross_entropy = -log_probabilities.gather(-1, slot_targets[..., None])[..., 0] * torch.where(
            slot_targets == no_object, NO_OBJECT_WEIGHT, 1
        )
        losses = {
            "active": CE_WEIGHT * cross_entropy.sum(),
            "bce": BCE_WEIGHT * bce[group, frame, slot, source].sum(),
            "dice": DICE_WEIGHT * dice[group, frame, slot, source].sum(),
        }
        _, frame, slot, source = matches[group == len(log_probabilities) - 1].T
        class_ids = targets.class_id[frame, source]
        target_log_p = prediction.classes[frame, slot].log_softmax(-1).gather(1, class_ids[:, None])[:, 0]
        losses["focal"] = -(class_weights[class_ids] * (1 - target_log_p.exp()) ** FOCAL_GAMMA * target_log_p).sum()
    refined = refine_block(prediction.maps[-1, frame, slot], prediction.detail[frame]).float()
    return losses | {"refine": compute_refine_loss(refined, targets.fine[frame, source]).sum()}


def sum_slot_weights(source_counts: Tensor, slot_count: int) -> Tensor:
    """Return the sum of the Active Head's cross-entropy weights in one group. `source_counts` is [frames]."""
    matched_count = source_counts.clamp_max(slot_count).sum()
    return matched_count + NO_OBJECT_WEIGHT * (len(source_counts) * slot_count - matched_count)
