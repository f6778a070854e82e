"""Activity labels against the rendered audio."""

import numpy as np
import pytest
from helpers import ANECHOIC, assert_command_succeeds, make_tone, write_audio
from scipy.ndimage import maximum_filter1d

import scenegen


@pytest.mark.parametrize("bank_fixture", ["bank", "real_bank"])
@pytest.mark.parametrize("sample_rate", [48000, 16000])
def test_activity_matches_the_frame_power(request, bank_fixture, sample_rate):
    bank = request.getfixturevalue(bank_fixture)
    overrides = ANECHOIC | {"sources.count": 1, "targets.frame_rate": 100, "sample_rate": sample_rate}
    for example in scenegen.simulate("sourcebank", bank, overrides=overrides, fields=["audio", "activity"])[:150]:
        is_active, power = example["activity"][0], np.mean(example["audio"].reshape(4, 200, -1) ** 2, axis=(0, 2))
        assert is_active.any()
        assert not power[maximum_filter1d(is_active, 7) == 0].any()  # fades and filter ringing last under 3 frames
        assert power[maximum_filter1d(is_active, 3) == 0].max(initial=0) < 1e-2 * power.max()
        assert maximum_filter1d(power, 23)[is_active].min() > 10**-5.5 * power.max()


@pytest.fixture(scope="module")
def tone_burst_examples(tmp_path_factory):
    """Scenes that play one complete clip: tones of 0.3, 0.3 and 0.2 s, with pauses of 0.1 and 0.5 s between them."""
    directory = tmp_path_factory.mktemp("tone_bursts")
    noise = 0.002 * np.random.default_rng(0).normal(size=48000)
    segments = [make_tone(0.3), noise[:4800], make_tone(0.3), noise[:24000], make_tone(0.2)]
    write_audio(directory / "in/bell/a.wav", np.concatenate(segments))
    assert_command_succeeds("bank", "build", "--folder", directory / "in", "--out", directory / "bank")
    overrides = {"clips.classes": "bell", "sources.count": 1, "sources.timing": None, "room.length_m": 40}
    return scenegen.simulate("pretrain", directory / "bank", overrides=ANECHOIC | overrides)[:20]


def find_activity_edges(example):
    return np.flatnonzero(np.diff(example["activity"][0], prepend=False, append=False))


def test_activity_bridges_only_short_pauses(tone_burst_examples):
    for example in tone_burst_examples:
        assert np.diff(find_activity_edges(example)).tolist() == [70, 50, 20]


def test_activity_onset_includes_the_propagation_delay(tone_burst_examples):
    for example in tone_burst_examples:
        onset = np.flatnonzero(np.abs(example["audio"]).max(axis=0) > 0.5 * example["audio"].max())[0]
        assert abs(onset / 480 - find_activity_edges(example)[0]) <= 0.55


def test_reverberation_continues_after_the_activity_ends(bank):
    overrides = {
        "clips.classes": "water_tap",
        "sources.count": 1,
        "sources.timing.continuous_share": 0,
        "room.length_m": 10,
    }
    for example in scenegen.simulate("pretrain", bank, overrides=overrides)[:5]:
        stop = np.flatnonzero(example["activity"][0, :-1] & ~example["activity"][0, 1:])[0] + 1
        assert example["audio"][:, (stop + 2) * 480 : (stop + 4) * 480].std() > 0.01 * example["audio"].std()
