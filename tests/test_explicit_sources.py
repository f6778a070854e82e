"""Sources whose position, clip or audio file is specified in `sources.placed`."""

import re

import numpy as np
import pyroomacoustics as pra
import pytest
import soundfile
import yaml
from helpers import ROOT, assert_command_succeeds, assert_same_example, make_noise, read_clip_rows, write_audio
from hypothesis import given
from hypothesis import strategies as st
from scene_recipes import SINGLE_MICROPHONE, make_explicit_recipe
from scipy import signal

import scenegen
from scenegen import ScenegenError


@given(shift=st.tuples(*[st.floats(-0.7, 1.2)] * 3))
def test_labels_are_invariant_to_translation(bank, shift):
    positions = ((3, 2, 1.5), (2, 3, 1.5), (2, 1, 1.5))
    sources = [{"position_m": np.add(position, shift).tolist()} for position in positions]
    recipe = make_explicit_recipe(*sources, array_position=np.add((2, 2, 1.5), shift).tolist())
    labels = scenegen.simulate(recipe, bank, fields=["direction", "distance"])[0]
    np.testing.assert_allclose(labels["direction"][:, 0], [(0, 0), (90, 0), (-90, 0)], atol=1e-3)
    np.testing.assert_allclose(labels["distance"], 1, atol=1e-5)


@pytest.fixture
def click_recipe_path(tmp_path):
    """A recipe whose two sources emit click.wav from 1.715 m (240 samples), at 0 s and at 0.2 s."""
    write_audio(tmp_path / "click.wav", np.eye(1, 4800)[0] * 0.5)
    source = {"class": "knock", "azimuth_deg": 30, "elevation_deg": 0, "distance_m": 1.715, "audio": "click.wav"}
    delayed_source = source | {"azimuth_deg": 90, "start_s": 0.2}
    recipe = make_explicit_recipe(source, delayed_source, array=SINGLE_MICROPHONE, stems=True)
    (path := tmp_path / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    return path


def test_audio_file_arrives_after_start_time_plus_propagation_delay(click_recipe_path, tmp_path):
    example = scenegen.simulate(click_recipe_path, tmp_path / "missing bank", fields="all")[0]
    assert np.abs(example["stems"][:, 0]).argmax(axis=1).tolist() == [240, 9600 + 240]
    assert example["activity"].argmax(axis=1).tolist() == [0, 2]


def test_store_is_usable_after_its_audio_file_is_deleted(click_recipe_path, tmp_path):
    store, missing_bank = tmp_path / "store.zarr", tmp_path / "missing bank"
    expected = scenegen.simulate(click_recipe_path, missing_bank, fields="all")[0]
    options = ["--out", store, "--scenes", 2, "--workers", 1, "--bank", missing_bank]
    assert_command_succeeds("run", click_recipe_path, *options)
    (tmp_path / "click.wav").unlink()
    assert_same_example(scenegen.open_store(store, fields="all")[0], expected)
    assert "click.wav" in assert_command_succeeds("credits", store).out


def test_rir_matches_pyroomacoustics(bank):
    microphones_m = [[0.1, 0, 0], [-0.1, 0.05, 0.02]]
    array = {"baffle": "open", "capsules_m": microphones_m}
    recipe = make_explicit_recipe({"position_m": [4.1, 3.2, 1.1]}, array=array, responses={})
    recipe["room"] |= {"max_order": 4, "absorption": 0.3}
    rirs = scenegen.simulate(recipe, bank, fields="responses")[0]["responses"][0]
    room = pra.ShoeBox([6, 5, 3], fs=48000, materials=pra.Material(0.3), max_order=4)
    room.add_source([4.1, 3.2, 1.1]).add_microphone_array(np.add(microphones_m, (2, 2, 1.5)).T).compute_rir()
    frequencies_hz = np.fft.rfftfreq(16384, 1 / 48000)
    is_in_band = (frequencies_hz > 200) & (frequencies_hz < 12000)
    delay_compensation = np.exp(2j * np.pi * frequencies_hz * (pra.constants.get("frac_delay_length") // 2) / 48000)
    for rir, (reference_rir,) in zip(rirs, room.rir, strict=True):
        expected = (np.fft.rfft(reference_rir, 16384) * delay_compensation)[is_in_band]
        assert np.linalg.norm(np.fft.rfft(rir, 16384)[is_in_band] - expected) < 0.02 * np.linalg.norm(expected)


@pytest.fixture(scope="module")
def mixed_examples(bank):
    """Scenes with a source in an azimuth range, a source on a path, and a sampled source."""
    sources = [{"class": "music", "azimuth_deg": [60, 120]}, {"path_m": [[1, 1, 1], [4, 1, 1]], "class": "footsteps"}]
    overrides = {"sources.placed": sources, "sources.count": 1}
    return scenegen.simulate("realistic", bank, overrides=overrides, fields="all")[:6]


def test_azimuth_is_sampled_from_its_range(mixed_examples):
    azimuths = [example["direction"][0, 0, 0] for example in mixed_examples]
    assert 60 <= min(azimuths) < max(azimuths) <= 120


def test_explicit_sources_precede_sampled_sources(mixed_examples):
    for example in mixed_examples:
        assert [scenegen.CLASS_NAMES[class_id] for class_id in example["class_id"][:2]] == ["music", "footsteps"]
        assert example["class_id"][2] >= 0


def test_source_follows_its_path(mixed_examples):
    for example in mixed_examples:
        np.testing.assert_allclose(example["source_position"][1, [0, -1]], [(1, 1, 1), (4, 1, 1)], atol=0.15)


def test_clip_is_selected_by_source_id(bank):
    clip = 7
    row = read_clip_rows(bank)[clip]
    recipe = make_explicit_recipe({"clip": row["source_id"], "position_m": [3, 2, 1]})
    example = scenegen.simulate(recipe, bank, fields=["clip", "class_id"])[0]
    assert (example["clip"][0], example["class_id"][0]) == (clip, int(row["class_id"]))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"position_m": [7, 2, 1]}, "outside a room of 6 × 5 × 3"),
        ({"azimuth_deg": 180, "elevation_deg": 0, "distance_m": 3}, "outside"),
        ({"position_m": [2, 2, 1.5]}, "too close to the array"),
        ({"path_m": [[1, 1, 1], [1, 6, 1]]}, "trajectory point .* is outside"),
        ({"audio": "absent.wav", "class": "music"}, "absent.wav: there is no such file"),
        ({"position_m": [5, 4, 1], "start_s": 0.995}, "scene ends"),
        ({"clip": "nothing"}, "no clip 'nothing'"),
    ],
)
def test_invalid_source_is_rejected_with_its_key(bank, source, message):
    with pytest.raises(ScenegenError, match=f"sources.placed.1.*{message}"):
        scenegen.simulate(make_explicit_recipe({"position_m": [1, 1, 1]}, source), bank)


@pytest.mark.parametrize("distance_m", [0.5, 1, 3])
def test_level_at_1m_follows_inverse_distance_law(tmp_path, distance_m):
    path = write_audio(tmp_path / "noise.wav", signal.resample_poly(make_noise("a", 0.5), 2, 1))
    source = {"class": "music", "audio": str(path), "position_m": [2 + distance_m, 2, 1.5], "level_db": -30}
    recipe = make_explicit_recipe(source, array=SINGLE_MICROPHONE)
    audio = scenegen.simulate(recipe, overrides={"sources.level_at": "1m"})[0]["audio"]
    assert 20 * np.log10(audio[0, 1000:].std() * distance_m) == pytest.approx(-30, abs=0.2)


def test_stereo_file_at_another_sample_rate_keeps_its_pitch(tmp_path):
    tone = np.sin(2 * np.pi * 440 * np.arange(22050) / 22050) / 4
    soundfile.write(tmp_path / "tone.flac", np.stack([tone, tone], axis=1), 22050)
    source = {"class": "bell", "audio": str(tmp_path / "tone.flac"), "position_m": [3, 2, 1]}
    audio = scenegen.simulate(make_explicit_recipe(source))[0]["audio"]
    assert np.abs(np.fft.rfft(audio[0])).argmax() == 440


def test_documentation_examples_run(demo, monkeypatch):
    monkeypatch.chdir(demo)
    page = (ROOT / "docs/placed.md").read_text()
    (demo / "desk.yaml").write_text(re.search(r"```yaml\n(.*?)```", page, re.S)[1])
    assert_command_succeeds("show", "desk.yaml", "--bank", "data/starter")
    namespace = {}
    for block in re.findall(r"```python\n(.*?)```", page, re.S):
        exec(block, namespace)
    assert np.median(namespace["errors"]) < 20 and namespace["example"]["responses"].shape == (2, 6, 9600)
