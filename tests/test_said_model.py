"""The modules and the losses of the SAID network."""

import dataclasses
import itertools

import numpy as np
import physics
import pytest
import torch
from helpers import ANECHOIC
from torch.nn import functional as F
from torch.utils.data import default_collate

import scenegen
from said.imaging.losses import FrameTargets, compute_focal_weights, compute_imaging_loss, compute_refine_loss
from said.imaging.objectives import ImagingObjective
from said.model.audio2sph import PanoramicDecoder, TimeAlignment
from said.model.class_encoders import ClassEncoder
from said.model.features import Spectrogram, SteeredResponse
from said.model.grids import compute_cell_centers, sample_sphere
from said.model.layers import Attention
from said.model.networks import NETWORKS, Panorama
from said.model.sizes import MODEL_SIZES
from said.model.sph2imaging import Prediction, RefineBlock, Sph2Imaging, compute_attention_mask, compute_confidence

TINY = MODEL_SIZES["tiny"]


@pytest.fixture(autouse=True)
def _fixed_seed():
    torch.manual_seed(0)


def count_parameters(module):
    return sum(weight.numel() for weight in module.parameters())


def test_paper_size_has_approximately_the_published_parameter_count():
    assert count_parameters(Panorama(MODEL_SIZES["paper"])) == pytest.approx(27.5e6, rel=0.1)


def test_size_paper_0_2_has_the_parameter_counts_of_version_0_2():
    assert count_parameters(Sph2Imaging(MODEL_SIZES["paper_0.2"], 768)) == 19_809_019
    assert count_parameters(Panorama(MODEL_SIZES["paper_0.2"])) == 28_310_626


@pytest.fixture
def grid():
    return torch.randn(2, TINY.sphere_width, 18, 36)


def test_panoramic_decoder_is_equivariant_to_azimuth_shifts(grid):
    decoder = PanoramicDecoder(TINY)
    torch.testing.assert_close(decoder(grid.roll(7, -1)), decoder(grid).roll(28, -1))


def test_refine_block_is_equivariant_to_azimuth_shifts(grid):
    block, logits, detail = RefineBlock(TINY), grid[:, 0], torch.randn(2, TINY.refine_width // 2, 18, 36)
    torch.testing.assert_close(block(logits.roll(7, -1), detail.roll(7, -1)), block(logits, detail).roll(28, -1))


def test_sample_sphere_interpolates_across_the_azimuth_seam(grid):
    centers = compute_cell_centers((18, 36)).view(1, 18, 36, 2).expand(2, -1, -1, -1)
    actual = sample_sphere(grid, centers + torch.tensor([0.5 / 36 - 1, 0]))
    torch.testing.assert_close(actual, (grid + grid.roll(-1, -1)) / 2, atol=1e-4, rtol=0)


def test_srp_prior_peaks_at_the_source_doa(bank):
    size = dataclasses.replace(TINY, grid=(45, 90))
    spectrogram, prior = Spectrogram(size), SteeredResponse(size)
    cell_doas = physics.angles_to_vector(178 - 4 * np.arange(90), 88 - 4 * np.arange(45)[:, None]).reshape(-1, 3)
    for example in scenegen.simulate("pretrain", bank, overrides=ANECHOIC | {"sources.count": 1})[:5]:
        srp = prior(prior.average_cross_spectra(*spectrogram(torch.from_numpy(example["audio"])[None]))[0])
        estimated_doa = cell_doas[srp.sum(dim=(0, 2)).argmax()]
        assert physics.compute_angle_deg(estimated_doa, physics.angles_to_vector(*example["direction"][0, 0])) < 4


@pytest.mark.parametrize("prior", [True, False])
def test_prediction_is_invariant_to_input_gain(bank, prior):
    network = NETWORKS["imaging"](dataclasses.replace(TINY, prior=prior)).eval()
    audio = torch.from_numpy(scenegen.simulate("sourcebank", bank)[0]["audio"])[None]
    loud, quiet = (network.decode_frames(network.encode_audio(gain * audio), torch.arange(20)) for gain in (1, 2**-10))
    assert loud.maps.shape == (4, 20, TINY.slot_count, 18, 36) and loud.active.shape == (4, 20, TINY.slot_count, 14)
    torch.testing.assert_close(loud, quiet, atol=1e-3, rtol=0)


@pytest.fixture(scope="module")
def passt_encoder():
    return ClassEncoder(MODEL_SIZES["paper"]).requires_grad_(False)


def test_passt_loads_a_state_dict_with_the_published_keys(passt_encoder):
    weights = passt_encoder.backbone.state_dict()
    published_keys = {"patch_embed.proj.weight", "blocks.11.attn.qkv.bias", "blocks.0.mlp.fc2.weight", "dist_token"}
    assert published_keys < set(weights)
    audioset_heads = {"head.1.weight": torch.zeros(527, 768), "head_dist.bias": torch.zeros(527)}
    passt_encoder.backbone.load_published_weights(weights | audioset_heads)


def test_passt_outputs_one_embedding_per_frame(passt_encoder):
    assert passt_encoder(torch.randn(2, 4, 24000)).embeddings.shape == (10, 768)


def test_time_alignment_averages_mean_pooling_with_max_pooling():
    assert TimeAlignment(50)(torch.arange(10.0)).tolist() == [3, 8]


def test_attention_mask_is_the_foreground_or_all_cells():
    logits = torch.full((1, 2, 2, 2), -1.0)
    logits[0, 0, 0, 1] = 1
    assert compute_attention_mask(logits, (2, 2)).tolist() == [[[False, True, False, False], [True] * 4]]


def test_confidence_is_the_product_of_its_three_factors():
    active_logits = torch.tensor([0.05] * 12 + [0.2, 0.2]).log()
    class_logits = torch.tensor([0.7] + [0.025] * 12).log()
    maps = torch.tensor([[[0.9, 0.7, 0.4]], [[0.1, 0.2, 0.4]]])
    assert compute_confidence(active_logits, class_logits, maps).tolist() == pytest.approx([0.8 * 0.7 * 0.8, 0])


def test_focal_weights_are_clipped_inverse_square_roots_of_the_counts():
    assert compute_focal_weights(torch.tensor([1.0, 100, 4, 0])).tolist() == pytest.approx([1.875, 0.25, 0.9375, 1.875])


def compute_reference_map_loss(predicted, target):
    """Return BCE + Dice for one map."""
    dice = 1 - 2 * (predicted * target).sum() / (predicted * predicted + target * target).sum()
    return F.binary_cross_entropy(predicted, target) + dice


def test_imaging_loss_equals_an_exhaustive_assignment_search():
    group_count, frame_count, slot_count = 2, 3, 4
    prediction = Prediction(
        torch.randn(group_count, frame_count, slot_count, 14),
        3 * torch.randn(group_count, frame_count, slot_count, 2, 4),
        torch.randn(frame_count, slot_count, 13),
        torch.zeros(frame_count, 1),
    )
    target_maps, class_weights = torch.rand(frame_count, 3, 2, 4), torch.rand(13)
    targets = FrameTargets(torch.tensor([[5, -1, 5], [-1, -1, -1], [0, 12, 3]]), target_maps, target_maps)
    expected = 0
    for group, frame in itertools.product(range(group_count), range(frame_count)):
        class_ids, maps = targets.class_id[frame], prediction.maps[group, frame].sigmoid()
        sources = [source for source in range(3) if class_ids[source] >= 0]
        probabilities = prediction.active[group, frame].softmax(-1)
        map_costs = [[5 * compute_reference_map_loss(image, target) for target in target_maps[frame]] for image in maps]
        assignments = [
            list(zip(slots, sources, strict=True)) for slots in itertools.permutations(range(slot_count), len(sources))
        ]
        costs = [
            float(sum(map_costs[slot][source] - 2 * probabilities[slot, class_ids[source]] for slot, source in pairs))
            for pairs in assignments
        ]
        matches = dict(assignments[np.argmin(costs)])
        expected -= sum(0.2 * probabilities[slot, 13].log() for slot in range(slot_count) if slot not in matches)
        for slot, source in matches.items():
            expected += map_costs[slot][source] - 2 * probabilities[slot, class_ids[source]].log()
            if group == group_count - 1:
                image, target = maps[slot], target_maps[frame, source]
                pearson_r = np.corrcoef(image.ravel(), target.ravel())[0, 1]
                iou = image.minimum(target).sum() / image.maximum(target).sum()
                expected += compute_reference_map_loss(image, target) + (1 - pearson_r) / 2 + (1 - iou) / 2
                class_probability = prediction.classes[frame, slot].softmax(-1)[class_ids[source]]
                expected -= class_weights[class_ids[source]] * (1 - class_probability) ** 2 * class_probability.log()
    losses = compute_imaging_loss(prediction, targets, lambda logits, detail: logits, class_weights)
    assert float(sum(losses.values())) == pytest.approx(float(expected), rel=1e-3)


def test_refine_loss_is_finite_for_empty_maps():
    assert torch.isfinite(compute_refine_loss(torch.full((1, 2, 2), -200.0), torch.zeros(1, 2, 2))).all()


@pytest.mark.parametrize("task", ["panorama", "imaging"])
@pytest.mark.parametrize("source_count", [0, 6])
def test_frame_chunking_preserves_the_gradient_of_every_weight(bank, task, source_count):
    # This size has the paper's frame rates and an odd number of grid rows, but the tiny widths.
    network = NETWORKS[task](dataclasses.replace(TINY, time_step=2, maps_per_frame=2, grid=(9, 18)))
    overrides = {"duration_s": 0.4, "sources.count": source_count}
    batch = default_collate(scenegen.simulate("sourcebank", bank, overrides=overrides)[:2])
    weights, gradients = [weight for weight in network.parameters() if weight.requires_grad], []
    for chunk_size in (None, 3):
        objective = ImagingObjective(
            network, class_weights=torch.ones(13), frames_per_example=None, frames_per_chunk=chunk_size
        )
        gradients.append(torch.autograd.grad(sum(objective(batch).values()), weights))  # An unused weight raises.
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("query_count", [3, 50])
def test_attention_equals_torch_multihead_attention(query_count):
    attention, reference = Attention(32, 4), torch.nn.MultiheadAttention(32, 4, batch_first=True)
    reference.in_proj_weight.data = torch.cat([attention.query.weight, attention.key.weight, attention.value.weight])
    reference.in_proj_bias.data = torch.cat([attention.query.bias, attention.key.bias, attention.value.bias])
    reference.out_proj.load_state_dict(attention.out.state_dict())
    queries, memory = torch.randn(2, query_count, 32), torch.randn(2, 40, 32)
    mask = torch.rand(2, query_count, 40) > 0.5
    expected = reference(queries, memory, memory, attn_mask=~mask.repeat_interleave(4, dim=0))[0]
    torch.testing.assert_close(attention(queries, memory, mask), expected)
