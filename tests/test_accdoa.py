"""Multi-ACCDOA targets."""

import numpy as np
import pytest
import torch

import scenegen
from said.seld.inference import vectors_to_events
from said.seld.network import compute_adpit_loss
from scenegen.dcase.starss.events import format_events

# In frame 0, four sources of class 4 are active, which is one more than the default number of tracks.
OVERLAPPING_SOURCES = {
    "class_id": np.array([4, 4, 2, 4, 4, -1]),
    "activity": np.array([[1, 0], [1, 1], [0, 1], [1, 0], [1, 0], [0, 0]], bool),
    "direction": np.array([[0, 0], [90, 0], [0, 90], [180, 0], [-90, 0], [0, 0]], float)[:, None],
}
FIVE_SOURCES = {"class_id": np.full(5, 2), "activity": np.ones((5, 1), bool), "direction": np.zeros((5, 1, 2))}


@pytest.mark.filterwarnings("ignore:multi_accdoa")
@pytest.mark.parametrize("is_batch", [False, True])
def test_each_source_of_a_class_gets_a_track(is_batch):
    expected = np.zeros((2, 3, 3, 13))
    expected[0, :, :, 4], expected[1, 0, 1, 4], expected[1, 0, 2, 2] = [[1, 0, 0], [0, 1, 0], [-1, 0, 0]], 1, 1
    batch = {name: np.stack([values] * 2) for name, values in OVERLAPPING_SOURCES.items()}
    actual = scenegen.multi_accdoa(batch)[1] if is_batch else scenegen.multi_accdoa(OVERLAPPING_SOURCES)
    np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.filterwarnings("error")
def test_enough_tracks_cause_no_warning():
    assert scenegen.multi_accdoa(FIVE_SOURCES, tracks=5).sum() == 5


def test_omitted_sources_cause_a_warning():
    with pytest.warns(UserWarning, match="tracks is 3, but 5 sources"):
        assert scenegen.multi_accdoa(FIVE_SOURCES).sum() == 3


@pytest.fixture
def distance_target():
    example = {
        "activity": np.array([[True], [True]]),
        "class_id": np.array([2, 2]),
        "distance": np.array([[1.5], [4.0]]),
        "direction": np.array([[[90, 0]], [[0, 0]]]),
    }
    return scenegen.multi_accdoa(example, distance=True)


@pytest.fixture
def ideal_output(distance_target):
    """A network output that matches `distance_target`, with permuted tracks and logarithmic distances."""
    output = torch.tensor(distance_target[:, [1, 0, 1]])
    output[:, :, 3] = output[:, :, 3].clamp_min(0.5).log()
    return output


def test_distance_is_the_fourth_component(distance_target):
    np.testing.assert_allclose(distance_target[0, :, :, 2], [[0, 1, 0, 1.5], [1, 0, 0, 4], [0, 0, 0, 0]], atol=1e-6)


def test_the_adpit_loss_penalizes_a_wrong_distance(distance_target, ideal_output):
    target, wrong_output = torch.tensor(distance_target), ideal_output * torch.tensor([[1], [1], [1], [2]])
    assert compute_adpit_loss(ideal_output, target) < 1e-10 < compute_adpit_loss(wrong_output, target)


def test_predicted_distances_are_written_in_meters(ideal_output):
    events = vectors_to_events(ideal_output.repeat(10, 1, 1, 1).numpy())
    assert sorted(format_events(events, predicted=True).decode().split()) == ["0,2,0,0,0,4.00", "0,2,0,90,0,1.50"]
