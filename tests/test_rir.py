"""Simulated RIRs against the reference model."""

from dataclasses import replace

import numpy as np
import physics
import pytest
from helpers import ANECHOIC

import scenegen


@pytest.mark.parametrize(
    ("recipe", "overrides"),
    [
        ("pretrain", {}),
        ("pretrain", ANECHOIC),
        ("pretrain", {"sample_rate": 24000}),
        ("pretrain", {"sample_rate": 16000, "room.max_order": 8}),
        ("sourcebank", {}),
        ("sourcebank", ANECHOIC),
    ],
)
def test_rirs_match_the_reference_model(bank, recipe, overrides):
    dataset = scenegen.simulate(recipe, bank, overrides={"sources.count": 2} | overrides)
    for scene in map(dataset.scene, range(6)):
        for source, rir in zip(scene.sources, scenegen.impulse_responses(scene), strict=True):
            assert physics.compute_rir_error_db(scene, source, rir) < -45


@pytest.fixture(scope="module")
def on_axis_rir(bank):
    """The anechoic RIR of a source on the axis of microphone 2, 480 samples from the array center."""
    room = {f"room.{axis}_m": 10 for axis in ("length", "width", "height")} | {"pose.position_m": [5, 5, 5]}
    scene = scenegen.simulate("pretrain", bank, overrides=ANECHOIC | room | {"sources.count": 1}).scene(0)
    position = scene.array_position + 3.43 * scene.array_rotation @ physics.MICROPHONE_VECTORS[2]
    (rir,) = scenegen.impulse_responses(replace(scene, sources=(replace(scene.sources[0], position=position),)))
    return rir


def test_direct_path_arrives_after_the_propagation_delay(on_axis_rir):
    assert np.abs(on_axis_rir[2]).argmax() == round(480 - 0.042 / 343 * 48000)


def test_microphone_facing_the_source_has_the_earliest_peak(on_axis_rir):
    assert np.abs(on_axis_rir).argmax(axis=1).argmin() == 2


def test_microphone_facing_the_source_has_the_highest_peak(on_axis_rir):
    assert np.abs(on_axis_rir).max(axis=1).argmax() == 2
