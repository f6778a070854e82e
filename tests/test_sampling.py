"""The distributions, constraints and reproducibility of sampled scenes."""

import itertools
import pickle

import numpy as np
import physics
import pytest
from helpers import assert_same_example, read_clip_rows
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import scenegen
from scenegen.classes import STARSS_CLASSES
from scenegen.recipe.loading import load_recipe
from scenegen.targets.validation import find_label_errors


def sample_scenes(bank, count, recipe="sourcebank", **overrides):
    return list(map(scenegen.simulate(recipe, bank, overrides=overrides).scene, range(count)))


@pytest.fixture(scope="module")
def pretrain_scenes(bank):
    return sample_scenes(bank, 1500, "pretrain")


def test_continuous_parameters_follow_the_published_distributions(pretrain_scenes):
    length, width, height = np.array([scene.room.size for scene in pretrain_scenes]).T
    max_height = np.minimum(4, np.minimum(length, width))
    quantiles = [
        np.log(length / 2) / np.log(5),
        np.log(width / 2) / np.log(5),
        np.log(height / 2) / np.log(max_height / 2),
        [scene.room.absorption / 0.5 for scene in pretrain_scenes],
        [np.arctan2(*scene.array_rotation[1::-1, 0]) / (2 * np.pi) + 0.5 for scene in pretrain_scenes],
        [(scene.array_position[0] - 0.2) / (scene.room.size[0] - 0.4) for scene in pretrain_scenes],
        [(source.level_db + 36) / 10 for scene in pretrain_scenes for source in scene.sources],
    ]
    assert min(stats.kstest(values, "uniform").pvalue for values in quantiles) > 0.001


def test_source_count_is_uniform(pretrain_scenes):
    counts = np.bincount([len(scene.sources) for scene in pretrain_scenes])
    assert len(counts) == 5 and stats.chisquare(counts).pvalue > 0.001


def test_pretrain_has_only_speech(pretrain_scenes):
    assert {source.class_id for scene in pretrain_scenes for source in scene.sources} == {0, 1}


@pytest.fixture(
    scope="module", params=[{"sources.count": [1, 6]}, {"room.length_m": 2, "room.width_m": 2, "sources.count": 6}]
)
def crowded_scenes(bank, request):
    return sample_scenes(bank, 150, **request.param)


def list_centers(scene):
    return [scene.array_position, *(source.position for source in scene.sources)]


def test_positions_satisfy_wall_margin(crowded_scenes):
    for scene in crowded_scenes:
        patch_points = (scene.place(source).point_positions for source in scene.sources)
        points = np.concatenate([list_centers(scene), *patch_points])
        assert (points >= 0.2).all() and (points <= scene.room.size - 0.2).all()


def test_positions_satisfy_min_distance(crowded_scenes):
    for scene in crowded_scenes:
        min_distance_m = min(np.linalg.norm(a - b) for a, b in itertools.combinations(list_centers(scene), 2))
        assert min_distance_m >= (1.0 if scene.room.size.prod() > 60 else 0.5)


def test_patches_do_not_overlap(crowded_scenes):
    for scene in crowded_scenes:
        for pair in itertools.combinations(scene.sources, 2):
            offsets = [scene.place(source).point_positions - scene.array_position for source in pair]
            radii_deg = [physics.compute_angle_deg(points, points[0]).max() for points in offsets]
            assert physics.compute_angle_deg(offsets[0][0], offsets[1][0]) > sum(radii_deg)


def test_moving_sources_satisfy_min_separation(bank):
    overrides = {"sources.min_separation_deg": 40, "sources.count": 3, "sources.extended": None}
    for example in scenegen.simulate("realistic", bank, overrides=overrides, fields="direction")[:40]:
        doas = physics.angles_to_vector(*np.moveaxis(example["direction"], -1, 0))
        assert min(physics.compute_angle_deg(*pair).min() for pair in itertools.combinations(doas, 2)) > 39


def test_distances_follow_their_distribution(bank):
    overrides = {"sources.distance_m": {"choice": [1, 1.5]}, "sources.count": 2, "clips.classes": "male_speech"}
    overrides |= {"sources.moving": None, "sources.extended": None}
    examples = scenegen.simulate("realistic", bank, overrides=overrides, fields="distance")[:30]
    assert set(np.round([example["distance"] for example in examples], 4).ravel().tolist()) == {1, 1.5}


def test_distance_larger_than_the_room_is_rejected(bank):
    with pytest.raises(scenegen.ScenegenError, match=r"sources\.distance_m"):
        scenegen.simulate("realistic", bank, overrides={"sources.distance_m": 30})


@pytest.mark.parametrize(("radius_deg", "point_count"), [(3, 1), (8, 6), (13, 17)])
def test_patches_match_the_published_parameters(bank, radius_deg, point_count):
    scenes = sample_scenes(bank, 150, **{"sources.extended.radius_deg": radius_deg})
    patches = [source.patch for scene in scenes for source in scene.sources]
    assert np.mean([len(patch.gains) for patch in patches]) == pytest.approx(point_count, rel=0.1)
    for patch in patches:
        assert np.abs(patch.delays_s).max() <= 2e-4
        assert np.exp(-0.5) * 10**-0.1 <= patch.gains.min() <= patch.gains.max() <= 10**0.1


@pytest.fixture(scope="module")
def scenes_by_split(bank):
    """The scenes of two seeds of the train split, and those of the test split."""
    return {
        "train": sample_scenes(bank, 200) + sample_scenes(bank, 200, seed=1),
        "test": sample_scenes(bank, 200, **{"clips.split": "test"}),
    }


def test_no_room_repeats_across_seeds_or_splits(scenes_by_split):
    assert len({scene.room.size[0] for scenes in scenes_by_split.values() for scene in scenes}) == 600


@pytest.mark.parametrize("split", ["train", "test"])
def test_clip_belongs_to_the_requested_pool(bank, scenes_by_split, split):
    rows = read_clip_rows(bank)
    for source in (source for scene in scenes_by_split[split] for source in scene.sources):
        row = rows[source.excerpt.clip]
        assert row["split"] == split and int(row["class_id"]) == source.class_id


@pytest.mark.parametrize(
    "change",
    [
        {"noise": None},
        {"sources.timing": None},
        {"sources.level_db": -30},
        {"room.absorption": 0.3},
        {"scenes": 30},
    ],
)
def test_changing_a_key_does_not_affect_other_draws(bank, change):
    fields = ["room_size", "array_position", "array_rotation", "source_position", "clip", "points"]
    baseline, changed = (
        scenegen.simulate("sourcebank", bank, overrides=overrides, fields=fields) for overrides in ({}, change)
    )
    for index in range(20):
        assert_same_example(changed[index], baseline[index])


@given(
    seed=st.integers(0, 10**9),
    duration_s=st.floats(0.05, 3),
    sample_rate=st.sampled_from([8000, 11025, 22050, 44100, 48000]),
    frame_rate=st.sampled_from([1, 10, 33.3, 100, 250]),
    on_s=st.floats(0.03, 1),
    level_db=st.floats(-60, 0),
)
def test_valid_recipes_give_audible_labeled_sources(bank, seed, duration_s, sample_rate, frame_rate, on_s, level_db):
    overrides = {
        "seed": seed,
        "duration_s": duration_s,
        "sample_rate": sample_rate,
        "targets.frame_rate": frame_rate,
        "sources.timing": {"on_s": on_s, "off_s": [0.03, 1]},
        "sources.level_db": level_db,
        "sources.count": [1, 3],
        "room.absorption": [0, 1],
        "noise": None,
    }
    data = scenegen.simulate("sourcebank", bank, overrides=overrides, fields="all")
    for example in data[:5]:
        assert {name: value.shape for name, value in example.items()} == {
            name: field.shape for name, field in data.available_fields.items()
        }
        assert all(np.isfinite(value).all() for value in example.values())
        assert np.array_equal(example["activity"].any(axis=1), example["class_id"] >= 0)
        assert 0 < np.abs(example["audio"]).max() < 1


EDGE_CASE_VALUES = {
    "sources.lead_in_s": [0, 0.004, 10],
    "sample_rate": [8000, 22050],
    "array": ["foa", {"baffle": "open", "capsules_m": [[0, 0, 0]]}],
    "room.rt60_s": [None, 0.3],
    "room.max_order": [0, 2],
    "room.materials": [None, {"walls": "anechoic"}],
    "room.shapes.share": [1],
    "sources.moving": [None, {"share": 1, "speed_m_s": 10}],
    "sources.count": [0, 1],
    "targets.frame_rate": [0.5, 7.5, 100],
    "timeline": [{"length_s": 0.2}],
    "recorder.band_limit_hz": [1000],
    "stems": [True],
}


@given(
    st.integers(0, 2**32),
    st.sampled_from([0.05, 0.31, 0.8]),
    st.fixed_dictionaries({}, optional={key: st.sampled_from(values) for key, values in EDGE_CASE_VALUES.items()}),
)
def test_edge_case_recipes_give_valid_labels(bank, seed, duration_s, overrides):
    # A loaded recipe may have keys that disable each other, whereas overrides may not.
    recipe = load_recipe("realistic", overrides | {"seed": seed, "duration_s": duration_s})
    data = scenegen.simulate(recipe, bank, fields="all")
    assert not list(find_label_errors(data.get_stored(0), data.targets, STARSS_CLASSES))


@pytest.fixture(scope="module")
def large_simulation(bank):
    return scenegen.simulate("pretrain", bank, overrides={"scenes": 2_500_000})


def test_synthetic_bank_causes_a_warning(bank):
    with pytest.warns(UserWarning, match="synthetic"):
        scenegen.simulate("pretrain", bank)


def test_simulation_has_the_length_of_its_recipe(large_simulation):
    assert len(large_simulation) == 2_500_000
    with pytest.raises(IndexError):
        large_simulation[2_500_000]


def test_example_has_the_default_fields(large_simulation):
    assert list(large_simulation[0]) == ["audio", "maps", "activity", "class_id", "direction"]


def test_unpickled_simulation_gives_the_same_example(large_simulation):
    assert_same_example(large_simulation[-1], pickle.loads(pickle.dumps(large_simulation))[np.int64(2_499_999)])


def test_unknown_field_is_rejected_with_a_suggestion(bank):
    with pytest.raises(scenegen.ScenegenError, match="did you mean 'maps'"):
        scenegen.simulate("pretrain", bank, fields=["map"])
