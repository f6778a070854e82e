"""The features, network, loss and output decoding of the STARSS23 benchmark system."""

import copy
import itertools

import numpy as np
import physics
import pytest
import rooms
import torch
from helpers import PLAIN_ROOMS, write_audio
from hypothesis import given
from hypothesis import strategies as st

import scenegen
from said.seld.config import SeldModel
from said.seld.features import BenchmarkFeatures, SpatialFeatures, encode_boxes
from said.seld.inference import predict_events, vectors_to_events
from said.seld.network import SeldNetwork, SeldObjective, compute_adpit_loss


@given(st.integers(0, 2**32), st.integers(0, 3))
def test_adpit_loss_is_the_minimum_over_all_track_assignments(seed, source_count):
    rng = np.random.default_rng(seed)
    vectors, doas = rng.normal(size=(3, 3)), physics.angles_to_vector(*rng.uniform(-90, 90, (2, source_count)))
    assignments = [
        list(sources)
        for sources in itertools.product(range(source_count), repeat=3)
        if len(set(sources)) == source_count
    ]
    expected = min((np.mean((vectors - doas[sources]) ** 2) for sources in assignments), default=np.mean(vectors**2))
    targets = np.pad(doas, ((0, 3 - source_count), (0, 0)))
    actual = compute_adpit_loss(*(torch.tensor(values)[None, None, ..., None] for values in (vectors, targets)))
    assert actual == pytest.approx(expected)


def test_objective_is_the_mean_loss_over_all_frames():
    torch.manual_seed(0)
    network = SeldNetwork(SeldModel(features="spatial")).eval()
    batch = {"audio": torch.randn(3, 4, 31200), "targets": torch.randn(3, 13, 3, 3, 13)}
    frame_targets = batch["targets"].repeat_interleave(10, dim=1)[:, :128]
    expected = compute_adpit_loss(network(batch["audio"]), frame_targets).mean()
    torch.testing.assert_close(SeldObjective(network)(batch)["adpit"], expected)


def test_network_has_the_published_parameter_count():
    assert sum(weight.numel() for weight in SeldNetwork(SeldModel(visual=True)).parameters()) == 763_701


def test_network_output_has_the_multi_accdoa_shape():
    network = SeldNetwork(SeldModel(visual=True))
    assert network(torch.randn(2, 4, 31200), torch.zeros(2, 6, 4)).shape == (2, 128, 3, 3, 13)


def test_benchmark_features_match_a_numpy_stft():
    torch.manual_seed(0)
    audio = torch.randn(2, 4, 31200)
    spectrum = np.fft.rfft(audio[0, :, 2400 - 256 : 2400 + 256].numpy() * np.hanning(513)[:-1])[:, 1:-1]
    features = BenchmarkFeatures()(audio)[0, :, 10, 1:-1].numpy()
    np.testing.assert_allclose(features[:4], np.abs(spectrum), atol=1e-3)
    np.testing.assert_allclose(np.exp(1j * features[4:]), np.exp(1j * np.angle(spectrum[1:] / spectrum[0])), atol=1e-3)


def test_box_is_encoded_as_one_gaussian_per_axis():
    boxes = torch.zeros(1, 6, 4)
    boxes[0, 0] = torch.tensor([0.25, 0.5, 0.1, 0.4])
    expected = np.zeros((2, 6, 37))
    expected[:, 0] = np.exp(-((np.arange(37) - [[9], [18]]) ** 2) / np.array([[1.8], [7.2]]) ** 2)
    np.testing.assert_allclose(encode_boxes(boxes)[0], expected.ravel(), atol=1e-6)


@pytest.fixture(scope="module", params=[("mic", "tetra"), ("foa", "foa")], ids=["mic", "foa"])
def spatial_features(request, bank):
    """For four anechoic scenes with one static source: its DOA, and the features at gains of 1 and 0.01."""
    audio_format, array = request.param
    overrides = rooms.SINGLE_SOURCE | rooms.ANECHOIC_ROOM | {"array": array, "sample_rate": 24000}
    overrides |= {
        "clips.classes": "water_tap",
        "sources.moving": None,
        "sources.extended": None,
        "sources.timing": None,
    }
    features, gains = SpatialFeatures(audio_format), torch.tensor([1, 0.01])[:, None, None]
    return [
        (physics.angles_to_vector(*example["direction"][0, 0]), *features(torch.tensor(example["audio"]) * gains))
        for example in scenegen.simulate(PLAIN_ROOMS, bank, overrides=overrides)[:4]
    ]


def test_spatial_features_are_invariant_to_input_gain(spatial_features):
    for _, loud, quiet in spatial_features:
        assert (loud - quiet).abs().mean() < 1e-3


def test_spatial_feature_vectors_match_the_source_doa(spatial_features):
    for doa, features, _ in spatial_features:
        assert physics.compute_angle_deg(features[4:, :, 10:48].mean(dim=1).T.numpy(), doa).max() < 12


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_pooled_blocks_are_equivalent_to_the_standard_layer_order(memory_format):
    torch.manual_seed(0)
    blocks = SeldNetwork(SeldModel()).audio
    for norm in list(blocks)[1::4]:
        torch.nn.init.normal_(norm.weight)
        torch.nn.init.normal_(norm.bias)
    reference = torch.nn.Sequential(*copy.deepcopy(blocks))
    features = torch.randn(3, 7, 32, 65).to(memory_format=memory_format) + 1
    for module in (blocks, reference):
        module(features).square().sum().backward()
    for actual, expected in zip(blocks.parameters(), reference.parameters(), strict=True):
        torch.testing.assert_close(actual.grad, expected.grad, atol=1e-4 * expected.grad.abs().max(), rtol=0)
    # Evaluation mode uses the running statistics that the training pass above updated.
    torch.testing.assert_close(blocks.eval()(features), reference.eval()(features), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("azimuths_deg", "norms", "expected_azimuths_deg"),
    [
        ([176, -176, 0], [1, 1, 0.2], [180]),
        ([170, -178, 20], [1, 1, 1], [176, 20]),
        ([0, 12, 24], [1, 1, 1], [12]),
        ([0, 16, 32], [0.4, 0.4, 0.4], [0, 16, 32]),
        ([0, 10, 90], [7, 1, 0], [5]),
    ],
)
def test_tracks_with_similar_doas_are_merged(azimuths_deg, norms, expected_azimuths_deg):
    vectors = np.zeros((20, 3, 3, 13))
    vectors[10:, :, :, 7] = physics.angles_to_vector(np.array(azimuths_deg), 0) * np.array(norms)[:, None]
    events = vectors_to_events(vectors, 100)
    assert set(events[["frame", "class_id"]].tolist()) == {(101, 7)}
    expected_doas = physics.angles_to_vector(np.array(expected_azimuths_deg), 0)
    np.testing.assert_allclose(physics.angles_to_vector(*events["direction"].T), expected_doas, atol=1e-6)


class IntensityNetwork(torch.nn.Linear):
    """A stub network that outputs each frame's FOA intensity vector on all tracks of one class."""

    def forward(self, audio, boxes):
        frames = audio.unflatten(-1, (128, 240))
        intensity = 4 * (frames[:, [3, 1, 2]] * frames[:, :1]).mean(dim=-1).transpose(1, 2)
        return intensity[:, :, None, :, None].expand(-1, -1, 3, 3, 1)


def test_predicted_frames_stay_aligned_in_a_long_recording(tmp_path):
    active_frames, audio = [0, 11, 12, 191, 192, 400], np.zeros((401, 2400, 4))
    audio[active_frames, :, :2] = 0.5
    path = write_audio(tmp_path / "a.wav", audio.reshape(-1, 4), 24000)
    events = np.concatenate(list(predict_events(IntensityNetwork(1, 1), path, 401, None)))
    assert events["frame"].tolist() == active_frames
    assert np.allclose(events["direction"], (90, 0), atol=1e-4)
