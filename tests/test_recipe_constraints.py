"""Scenes satisfy the constraints of their recipe, and a recipe whose constraints cannot be satisfied is rejected."""

import itertools

import numpy as np
import pytest

import scenegen

POSITION_FIELDS = ["activity", "source_position", "array_position", "source_id"]
LARGE_ROOM = {"room.length_m": 9, "room.width_m": 8, "sources.min_distance_m": 2, "sources.max_distance_m": None}


def compute_min_distance_m(positions_a, positions_b):
    return np.linalg.norm(positions_a - positions_b, axis=-1).min(initial=np.inf)


@pytest.mark.parametrize(
    ("recipe", "overrides"),
    [
        ("pretrain", {"room.height_m": 3}),
        ("realistic", {"sources.by_class": None, "sources.moving.share": 1}),
        ("starss", {}),
    ],
)
def test_an_overridden_min_distance_holds_in_every_active_frame(bank, recipe, overrides):
    data = scenegen.simulate(recipe, bank, overrides=LARGE_ROOM | overrides, fields=POSITION_FIELDS)
    for index in range(20):
        example = data[index]
        activity = example["activity"]
        positions = np.broadcast_to(example["source_position"], (*activity.shape, 3))
        fixed_positions = [example["array_position"], *(source.position for source in data.scene(index).interferers)]
        assert all(compute_min_distance_m(positions[activity], position) > 1.999 for position in fixed_positions)
        for slot_a, slot_b in itertools.combinations(np.flatnonzero(activity.any(axis=1)), 2):
            overlap = activity[slot_a] & activity[slot_b]
            assert compute_min_distance_m(positions[slot_a, overlap], positions[slot_b, overlap]) > 1.999


@pytest.mark.parametrize(
    ("recipe", "overrides", "message"),
    [
        ({"sources": {"min_distance_m": 3}}, {}, r"3 m apart \(sources.min_distance_m\)"),
        ("pretrain", {"sources": {"min_distance_m": 3}}, "sources.min_distance_m"),
        ("realistic", {"pose.height_m": 5}, "no room is higher than 3.6 m"),
    ],
)
def test_an_unsatisfiable_constraint_is_rejected(bank, recipe, overrides, message):
    with pytest.raises(scenegen.ScenegenError, match=message):
        scenegen.simulate(recipe, bank, overrides=overrides, fields="all")


@pytest.mark.parametrize("overrides", [{"array": "em32", "duration_s": 1500}, {"stems": True, "duration_s": 1800}])
def test_a_scene_that_exceeds_the_memory_limit_is_rejected(bank, overrides):
    with pytest.raises(scenegen.ScenegenError, match="one scene would take"):
        scenegen.simulate("pretrain", bank, overrides=overrides | {"targets.maps": False}, fields="all")
