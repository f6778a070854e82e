"""Interferers: sources that are in the audio but have no label."""

import numpy as np
import pytest
from helpers import assert_command_fails, assert_command_succeeds, build_run_arguments, list_small_starter

import scenegen
from scenegen.bank.build import build_bank


def simulate_interferers(bank, rules):
    return scenegen.simulate("realistic", bank, overrides={"interferers": rules, "sources.level_db": -45}, fields="all")


def test_impulse_responses_include_interferers(bank):
    scene = simulate_interferers(bank, {"count": 2}).scene(0)
    assert len(scenegen.impulse_responses(scene)) == len(scene.sources) + 2


def test_interferers_change_only_the_audio(bank):
    actual, baseline = (simulate_interferers(bank, rules)[0] for rules in ({"count": 2}, None))
    assert [name for name, value in baseline.items() if not np.array_equal(value, actual[name])] == ["audio"]


@pytest.fixture(scope="module")
def knock_bank(tmp_path_factory):
    """A bank that has only the class `knock`, and no interferer clips."""
    path = tmp_path_factory.mktemp("knock") / "bank"
    build_bank([recording for recording in list_small_starter() if recording.class_id == 12], path)
    return path


@pytest.fixture
def run_arguments(knock_bank, tmp_path):
    overrides = {"clips.classes": "knock"}
    return build_run_arguments(knock_bank, tmp_path / "out", 1, recipe="realistic", overrides=overrides)


def test_required_interferers_are_rejected_without_clips(run_arguments):
    assert "interferers.count is at least 1" in assert_command_fails(*run_arguments, "--set=interferers.count=1")


def test_optional_interferers_are_omitted_without_clips(run_arguments):
    assert "has no interferers" in assert_command_succeeds(*run_arguments).err
