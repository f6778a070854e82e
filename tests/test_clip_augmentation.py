"""Speed perturbation and random equalization of clips (`clips.augment`)."""

import numpy as np
import pytest
from fixed_room import SINGLE_MICROPHONE, simulate_room
from helpers import assert_command_succeeds, build_run_arguments, make_tone, write_audio
from scipy import signal

import scenegen

COMBINED_OVERRIDES = {
    "clips.augment": {"speed": [0.6, 1.8], "eq_db": 6},
    "sources.directivity": {},
    "duration_s": 20,
    "array": "hoa2",
}


@pytest.fixture(scope="module", params=[0.7, 1.3])
def perturbed_events(request, tmp_path_factory):
    """The stem, the activity and the speed of two tones. A class rule keeps the second one at speed 1."""
    directory, speed = tmp_path_factory.mktemp("speed"), request.param
    path = write_audio(directory / "tone.wav", np.concatenate([np.zeros(24000), make_tone(0.5), np.zeros(9600)]))
    sources = [{"class": name, "audio": str(path), "position_m": [2.343, 2, 1.5]} for name in ("bell", "male_speech")]
    overrides = {"clips.augment.speed": speed, "sources.by_class.male_speech.augment.speed": 1}
    overrides |= {"stems": True, "targets.frame_rate": 100}
    example = simulate_room(directory / "no_bank", SINGLE_MICROPHONE, sources, "all", overrides)[0]
    return list(zip(example["stems"][:, 0], example["activity"], (speed, 1), strict=True))


def test_speed_scales_the_pitch(perturbed_events):
    for stem, _, speed in perturbed_events:
        assert np.abs(np.fft.rfft(stem)).argmax() / 2 == pytest.approx(1000 * speed, abs=1)


def test_speed_scales_the_event_times_in_audio_as_in_labels(perturbed_events):
    for stem, activity, speed in perturbed_events:
        expected_s = [0.5 / speed, 1 / speed]
        audible_indices = np.flatnonzero(np.abs(stem) > stem.max() / 3)
        np.testing.assert_allclose(audible_indices[[0, -1]] / 48000, expected_s, atol=0.005)
        np.testing.assert_allclose(np.flatnonzero(activity)[[0, -1]] / 100, expected_s, atol=0.021)


@pytest.fixture(scope="module")
def equalized_pairs(tmp_path_factory):
    """Dry stems of white noise, without and with 6 dB of random equalization."""
    directory = tmp_path_factory.mktemp("eq")
    path = write_audio(directory / "noise.wav", np.random.default_rng(0).normal(size=96000) / 8)
    sources = [{"class": "bell", "audio": str(path), "position_m": [3, 2, 1.5]}]

    def render_stems(augment):
        overrides = {"stems": "dry", "clips.augment": augment}
        data = simulate_room(directory / "no_bank", SINGLE_MICROPHONE, sources, "dry_stems", overrides)
        return [example["dry_stems"] for example in data[:6]]

    return list(zip(render_stems(None), render_stems({"eq_db": 6}), strict=True))


def test_equalization_preserves_the_level(equalized_pairs):
    for original, equalized in equalized_pairs:
        assert equalized.std() == pytest.approx(original.std(), rel=0.01)


def test_equalization_stays_within_eq_db(equalized_pairs):
    gains_db = [
        10 * np.log10(signal.welch(equalized[0], nperseg=1024)[1] / signal.welch(original[0], nperseg=1024)[1])
        for original, equalized in equalized_pairs
    ]
    assert 5 < np.ptp(np.array(gains_db)[:, 2:-2], axis=1).max() < 12.3


def test_a_store_with_augmented_directional_sources_passes_verification(bank, tmp_path):
    store_path = tmp_path / "store.zarr"
    assert_command_succeeds(*build_run_arguments(bank, store_path, 3, recipe="starss", overrides=COMBINED_OVERRIDES))
    assert_command_succeeds("verify", store_path)


def test_a_talker_keeps_one_speed_within_a_scene(bank):
    data = scenegen.simulate("starss", bank, overrides=COMBINED_OVERRIDES, fields="class_id")
    for scene in map(data.scene, range(20)):
        data.render(scene)
        talker_speeds = {(event.source_id, event.excerpt.speed) for event in scene.sources if event.class_id < 2}
        assert len(talker_speeds) == len(dict(talker_speeds))
