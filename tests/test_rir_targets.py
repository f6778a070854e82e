"""`dry_stems` convolved with `responses` equal `stems` for every stationary source, or the recipe is rejected."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import fftconvolve

import scenegen

TARGETS = {"stems": ["full", "dry"], "responses": {}}
TIMELINE = {"duration_s": 8, "sources.moving": None, "sources.by_class": None}


def assert_convolution_gives_stems(example):
    source_ids = set(example["source_id"].tolist()) - {-1}
    assert source_ids
    for source_id in source_ids:
        expected = example["stems"][source_id]
        actual = fftconvolve(example["dry_stems"][source_id][None], example["responses"][source_id], axes=1)
        assert np.square(actual[:, : expected.shape[1]] - expected).sum() < 1e-3 * np.square(expected).sum()


@pytest.mark.parametrize(
    ("recipe", "overrides"),
    [
        ("starss", TIMELINE),
        ("starss", TIMELINE | {"room.length_m": 4, "room.width_m": 3.5, "sources.min_separation_deg": 25}),
        ("separation", {"duration_s": 8, "timeline": {}, "sources.count": 4}),
        ("separation", {"room.rt60_s": 0.95}),
    ],
)
def test_accepted_recipe_has_consistent_targets(bank, recipe, overrides):
    for example in scenegen.simulate(recipe, bank, overrides=TARGETS | overrides, fields="all")[:3]:
        assert_convolution_gives_stems(example)


@pytest.mark.parametrize(
    ("recipe", "overrides", "key"),
    [
        ("realistic", {}, "sources.lead_in_s"),
        ("starss", {"sources.by_class": None}, "sources.moving"),
        ("starss", {"sources.moving": None}, "sources.by_class"),
        ("separation", {"room.rt60_s": 1.5}, "responses.length_s"),
        ("pretrain", {"responses.length_s": 0.01}, "responses.length_s"),
    ],
)
def test_recipe_with_inconsistent_targets_is_rejected(bank, recipe, overrides, key):
    with pytest.raises(scenegen.ScenegenError, match=f"(?s)convolved with responses.*{key}"):
        scenegen.simulate(recipe, bank, overrides=TARGETS | overrides)


def test_edited_source_gets_one_rir_per_position(bank):
    data = scenegen.simulate("separation", bank, fields="all")
    source, neighbor = (scene := data.scene(0)).sources
    events = [
        replace(source, excerpt=data.excerpt("knock/train/0")),
        replace(source, excerpt=data.excerpt("knock/train/0", start_s=3), position=neighbor.position),
    ]
    assert_convolution_gives_stems(data.render(replace(scene, sources=events)))
