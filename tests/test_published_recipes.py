"""`pretrain` and `sourcebank` have the distributions of SAID's release (its configs/data.yaml)."""

import numpy as np
import pytest
from helpers import make_noise, write_audio

import scenegen
from scenegen.bank.build import build_bank
from scenegen.bank.directory_import import list_directory_recordings

COUNT_PROBABILITIES = [0.6234, 0.2745, 0.0826, 0.0164, 0.0022, 0.0008]
CLASS_PROBABILITIES = np.array([2489, 2735, 48, 82, 274, 1661, 163, 47, 2163, 221, 46, 42, 30]) / 10_000


@pytest.fixture(scope="module")
def noise_bank(tmp_path_factory):
    """Stationary noise clips that are longer than a scene, so that only the recipe's timing switches a source."""
    directory = tmp_path_factory.mktemp("noise")
    for name in scenegen.CLASS_NAMES:
        write_audio(directory / f"in/train/{name}/a.wav", make_noise(name, 4))
    build_bank(list_directory_recordings(directory / "in"), directory / "bank")
    return directory / "bank"


@pytest.fixture(scope="module")
def scenes(noise_bank):
    data = scenegen.simulate("sourcebank", noise_bank)
    return [data.scene(index) for index in range(2000)]


def assert_frequencies(values, probabilities):
    """Assert that the count of each value is within four standard deviations of its expectation."""
    probabilities = np.array(probabilities)
    deviations = np.bincount(values, minlength=len(probabilities)) - len(values) * probabilities
    assert (np.abs(deviations) < 4 * np.sqrt(len(values) * probabilities * (1 - probabilities))).all()


def test_source_counts_are_as_published(scenes):
    assert_frequencies([len(scene.sources) - 1 for scene in scenes], COUNT_PROBABILITIES)


def test_classes_are_as_published(scenes):
    assert_frequencies([source.class_id for scene in scenes for source in scene.sources], CLASS_PROBABILITIES)


@pytest.mark.parametrize("recipe", ["pretrain", "sourcebank"])
def test_timing_is_as_published(noise_bank, recipe):
    data = scenegen.simulate(recipe, noise_bank, overrides={"sources.count": 1})
    gates = [np.array(data.scene(index).sources[0].excerpt.gates) / 100 for index in range(1000)]
    intermittent = [spans for spans in gates if np.ptp(spans, axis=1).max() < 1.5]
    assert_frequencies([0] * (1000 - len(intermittent)) + list(map(len, intermittent)), [0.3, *[0.7 / 3] * 3])
    lengths_s = np.concatenate([np.ptp(spans, axis=1) for spans in intermittent])
    assert (lengths_s.min(), lengths_s.max()) == pytest.approx((0.2, 1.0))
    assert np.concatenate([spans[1:, 0] - spans[:-1, 1] for spans in intermittent]).min() == pytest.approx(0.05)


def test_each_dry_clip_has_the_published_rms_unless_the_scene_would_clip(noise_bank):
    overrides = {"stems": "dry", "sources.extended": None, "sources.timing": None, "room.max_order": 0}
    for example in scenegen.simulate("sourcebank", noise_bank, overrides=overrides, fields="dry_stems")[:5]:
        assert example["dry_stems"][0, 480:90000].std() == pytest.approx(0.08, rel=0.02)


def test_a_patch_has_a_plateau_with_a_narrow_edge(noise_bank):
    overrides = {"sources.count": 1, "sources.extended.radius_deg": 1}
    overrides |= {"sources.placed": [{"azimuth_deg": 0.5, "elevation_deg": 0.5}]}
    image = scenegen.simulate("sourcebank", noise_bank, overrides=overrides, fields="maps")[0]["maps"][0, 0] / 255
    radii_deg = [np.sqrt((image > level).sum() / np.pi) for level in (0.95, 0.1)]
    assert radii_deg == pytest.approx([3.4, 5.7], abs=0.3)  # With σ = 4° they would be 1.3° and 8.6°.
