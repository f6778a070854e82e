"""The rendered mixture: source levels, SNR and clipping."""

from dataclasses import replace

import numpy as np
import physics
import pytest
from scipy import signal

import scenegen
from scenegen.rendering.audio import render_audio
from scenegen.rendering.source_signals import render_dry_signal
from scenegen.support.pcm import float_to_pcm


def test_audio_is_the_dry_signal_convolved_with_the_rir_at_the_sampled_level(bank):
    overrides = {
        "sources.count": 1,
        "noise": None,
        "sources.level_db": -34,
        "sources.level_at": "array",
        "room.max_order": 2,
    }
    dataset = scenegen.simulate("sourcebank", bank, overrides=overrides, fields=["audio", "level_db"])
    for index in range(8):
        scene, example = dataset.scene(index), dataset[index]
        (source,) = scene.sources
        start, samples = render_dry_signal(scene, source, dataset.bank)
        dry = np.pad(samples, (start, scene.samples))[: scene.samples]
        is_active = np.zeros(scene.samples, bool)
        for start_hop, stop_hop in source.excerpt.audible:
            is_active[start_hop * 480 : stop_hop * 480] = True
        is_active[scene.samples - int(scene.place(source).distance_m / 343 * 48000) :] = False
        omni = physics.compute_transfer_function(scene, source, np.arange(5.0, 21000, 5), omnidirectional=True)
        level = np.sqrt(np.mean(dry[is_active] ** 2) * np.mean(np.abs(omni) ** 2))
        wet = signal.fftconvolve(dry[None], scenegen.impulse_responses(scene)[0], axes=1)[:, : scene.samples]
        expected = wet * 10 ** (example["level_db"][0] / 20) / level
        assert np.linalg.norm(example["audio"] - expected) < 0.03 * np.linalg.norm(expected)


@pytest.fixture(scope="module")
def noisy_scenes(bank):
    """Tuples of a scene, its example, and its audio rendered without noise."""
    overrides = {"sources.level_db": -40, "targets.frame_rate": 1000}
    dataset = scenegen.simulate("sourcebank", bank, overrides=overrides, fields="all")
    return [
        (scene, dataset[index], render_audio(replace(scene, noise=None), dataset.bank).pcm / 32768)
        for index, scene in enumerate(map(dataset.scene, range(8)))
    ]


def test_noise_rms_label_equals_the_difference_from_the_clean_audio(noisy_scenes):
    for _, example, clean in noisy_scenes:
        assert np.std(example["audio"] - clean) == pytest.approx(example["noise_rms"], rel=0.02)


def test_noise_has_the_sampled_snr(noisy_scenes):
    for scene, example, clean in noisy_scenes:
        is_active = np.repeat(example["activity"].any(axis=0), 48)
        snr_db = 20 * np.log10(clean[:, is_active].std() / np.std(example["audio"] - clean))
        assert snr_db == pytest.approx(scene.noise.snr_db, abs=0.3)


def test_scene_without_sources_or_noise_is_silent(bank):
    assert not scenegen.simulate("pretrain", bank, overrides={"sources.count": 0})[0]["audio"].any()


@pytest.fixture(scope="module")
def noise_only_examples(bank):
    return scenegen.simulate("sourcebank", bank, overrides={"sources.count": 0, "sources.level_db": [-36, -26]})[:10]


def test_noise_without_sources_is_relative_to_the_source_level_range(noise_only_examples):
    for example in noise_only_examples:
        assert -36 - 30 <= 20 * np.log10(example["audio"].std()) <= -26 - 10


def test_scene_without_sources_has_empty_labels(noise_only_examples):
    for example in noise_only_examples:
        assert not example["activity"].any() and not example["maps"].any() and (example["class_id"] == -1).all()


def test_scene_that_would_clip_is_attenuated_uniformly(bank):
    loud, quiet = (
        scenegen.simulate("sourcebank", bank, overrides={"sources.level_db": level_db}, fields="all")[3]
        for level_db in (0, -40)
    )
    assert 0.98 < np.abs(loud["audio"]).max() < 1
    gain = 10 ** ((loud["level_db"][0] + 40) / 20)
    np.testing.assert_allclose(loud["audio"], quiet["audio"] * gain, atol=gain / 32768 + 1e-4)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_pcm_conversion_rejects_non_finite_audio(value):
    audio = np.zeros((4, 1000), np.float32)
    audio[2, 345] = value
    with pytest.raises(FloatingPointError):
        float_to_pcm(audio)
