"""A source is active only while it has sound within the scene's passband."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import make_noise, make_tone, write_audio

import scenegen
from scenegen.bank.build import build_bank
from scenegen.bank.directory_import import list_directory_recordings

BASE_OVERRIDES = {"sources.count": 1, "room.max_order": 0, "stems": True}


@pytest.fixture(scope="module")
def tone_bank(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tones")
    fade = np.hanning(48000) ** 0.1
    high, low = make_tone(1, hz=14000) * fade, make_tone(1, hz=1000) * fade
    write_audio(directory / "in/train/bell/high_then_low.wav", np.concatenate([high, low]))
    write_audio(directory / "in/train/knock/high.wav", high)
    write_audio(directory / "in/train/door/high.wav", make_tone(1, hz=15000) * fade)
    write_audio(directory / "in/train/door/broadband.wav", make_noise("door", 1))
    build_bank(list_directory_recordings(directory / "in"), directory / "bank")
    return directory / "bank"


def assert_active_frames_are_audible(example):
    frame_powers = np.square(example["stems"][0]).mean(axis=0).reshape(20, -1).mean(axis=1)
    active_db = 10 * np.log10(frame_powers[example["activity"][0]] + 1e-30)
    assert len(active_db) and active_db.min() > example["level_db"][0] - 25


@pytest.mark.parametrize("class_name", ["bell", "door"])
@pytest.mark.parametrize(
    "limit",
    [
        {"recorder.band_limit_hz": 12000},
        {"recorder.band_limit_hz": 4000},
        {"sample_rate": 16000},
        {"clips.augment.speed": 2},
    ],
)
def test_active_frames_have_sound_within_the_passband(tone_bank, class_name, limit):
    data = scenegen.simulate(
        {}, tone_bank, overrides=BASE_OVERRIDES | {"clips.classes": class_name} | limit, fields="all"
    )
    for example in data[:6]:
        assert_active_frames_are_audible(example)


def test_high_frequencies_are_active_without_a_band_limit(tone_bank):
    data = scenegen.simulate({}, tone_bank, overrides=BASE_OVERRIDES | {"clips.classes": "bell"})
    assert data[0]["activity"][0].all()


def test_activity_follows_the_band_limit_of_an_edited_scene(tone_bank):
    data = scenegen.simulate({}, tone_bank, overrides=BASE_OVERRIDES | {"clips.classes": "bell"}, fields="all")
    assert_active_frames_are_audible(data.render(replace(data.scene(0), band_limit_hz=8000)))


def test_a_class_without_sound_in_the_passband_is_rejected(tone_bank):
    message = "clips of knock have no sound below 7,200 Hz; increase sample_rate"
    with pytest.raises(scenegen.ScenegenError, match=message):
        scenegen.simulate({"sample_rate": 16000, "clips": {"classes": "knock"}}, tone_bank)
