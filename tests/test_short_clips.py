"""The shipped recipes work on a bank whose clips are much shorter than a scene."""

import numpy as np
import pytest
from helpers import assert_command_succeeds, build_run_arguments, make_noise, write_audio

import scenegen
from scenegen.bank.build import build_bank
from scenegen.bank.directory_import import list_directory_recordings

pytestmark = pytest.mark.filterwarnings("ignore:These scenes have only labeled")


@pytest.fixture(scope="module", params=[0.004, 0.05, 0.4])
def short_clip_bank(request, tmp_path_factory):
    """A bank with one clip per class. The parameter is the clip duration in seconds."""
    directory = tmp_path_factory.mktemp("short_clips")
    for name in scenegen.CLASS_NAMES:
        write_audio(directory / f"in/train/{name}/a.wav", make_noise(name, request.param))
    build_bank(list_directory_recordings(directory / "in"), directory / "bank")
    return directory / "bank"


@pytest.mark.parametrize("recipe", ["pretrain", "sourcebank", "realistic"])
def test_a_shipped_recipe_writes_a_valid_store(short_clip_bank, recipe, tmp_path):
    assert_command_succeeds(*build_run_arguments(short_clip_bank, tmp_path / "store", 8, recipe=recipe, overrides={}))
    assert_command_succeeds("verify", tmp_path / "store")


def test_a_timeline_stays_active_until_the_end_of_the_scene(short_clip_bank):
    examples = scenegen.simulate("starss", short_clip_bank, fields="activity")[:12]
    active_fractions = np.mean([example["activity"].any(axis=0) for example in examples], axis=0)
    assert active_fractions[-150:].mean() > 0.7 * active_fractions[:150].mean()
