"""Stems and RIRs in simulations, stores, windows and exports."""

import shutil

import numpy as np
import pytest
import sofar
import soundfile
import xarray
from helpers import (
    assert_command_fails,
    assert_command_succeeds,
    assert_same_example,
    build_run_arguments,
    read_directory_contents,
)
from scene_recipes import SHORT_TIMELINE
from scipy import signal

import scenegen
from scenegen.rendering import example as example_module
from scenegen.support.csv_io import read_table

ALL_STEMS = {"stems": ["full", "direct", "early", "dry"], "responses": {}}


def compute_error_db(actual, expected):
    return 20 * np.log10(np.linalg.norm(actual - expected) / np.linalg.norm(expected) + 1e-20)


def convolve_rir(dry_signal, rir):
    return signal.fftconvolve(dry_signal[None].astype(float), rir, axes=1)[:, : len(dry_signal)]


@pytest.fixture(scope="module", params=["separation", "realistic", "sourcebank"])
def loud_scenes(bank, request):
    """The recipe name, sample rate and examples of scenes so loud that the mixture is attenuated to avoid clipping."""
    overrides = ALL_STEMS | {"responses.length_s": None, "sources.count": 2, "sources.level_db": -6}
    if request.param == "realistic":
        overrides |= {"sources.moving": None, "sources.lead_in_s": 0}
    data = scenegen.simulate(request.param, bank, overrides=overrides, fields="all")
    return request.param, data.sample_rate, data[:3]


def test_stems_sum_to_attenuated_mixture(loud_scenes):
    for example in loud_scenes[2]:
        total = example["stems"].sum(axis=0) + example["noise"] + example["interference"]
        assert compute_error_db(total, example["audio"]) < -55


def test_stem_is_dry_stem_convolved_with_rir(loud_scenes):
    recipe, _, examples = loud_scenes
    for example in examples:
        for dry_stem, rir, stem in zip(example["dry_stems"], example["responses"], example["stems"], strict=True):
            assert compute_error_db(convolve_rir(dry_stem, rir), stem) < (-40 if recipe == "realistic" else -60)


def test_early_stem_ends_50_ms_after_direct_path(loud_scenes):
    _, sample_rate, examples = loud_scenes
    for example in examples:
        for source_id, (dry_stem, rir) in enumerate(zip(example["dry_stems"], example["responses"], strict=True)):
            early_rir = rir[:, : round((example["distance"][source_id, 0] / 343 + 0.05) * sample_rate)]
            assert compute_error_db(convolve_rir(dry_stem, early_rir), example["early_stems"][source_id]) < -40


@pytest.mark.parametrize("path_m", [None, [[1, 1, 1], [3, 1.5, 1.2]]])
def test_direct_stem_is_free_field_propagation_of_dry_stem(bank, path_m):
    source = {"class": "male_speech"} | ({"path_m": path_m} if path_m else {"position_m": [1, 1, 1]})
    overrides = {"sources.count": 0, "sources.placed": [source], "pose.position_m": [2, 3, 1.2], "pose.azimuth_deg": 0}
    overrides["recorder"] = {"band_limit_hz": 6000}
    example = scenegen.simulate("separation", bank, overrides=overrides, fields="all")[0]
    times_s, oversampled = np.arange(64000) / 16000, signal.resample(example["dry_stems"][0].astype(float), 32 * 64000)
    positions = np.stack([np.interp(times_s, (0, 4), axis) for axis in np.transpose(path_m or [[1, 1, 1]] * 2)], axis=1)
    distances_m = np.linalg.norm(positions - (2.05, 3, 1.2), axis=1)
    emission_times_s = np.interp(times_s, times_s + distances_m / 343, times_s, left=0)
    delayed = np.interp(emission_times_s, np.arange(len(oversampled)) / 32 / 16000, oversampled)
    expected = delayed / np.interp(emission_times_s, times_s, distances_m)
    assert compute_error_db(example["direct_stems"][0, 0], expected) < -40


def test_requesting_only_rirs_renders_no_audio(bank, monkeypatch):
    expected = scenegen.simulate("separation", bank, fields="all")[0]["responses"]
    monkeypatch.delattr(example_module, "render_audio")
    np.testing.assert_array_equal(scenegen.simulate("separation", bank, fields="responses")[0]["responses"], expected)


def test_rir_field_matches_impulse_responses(bank):
    data = scenegen.simulate("separation", bank, fields="responses")
    expected = scenegen.impulse_responses(data.scene(0))[0]
    np.testing.assert_array_equal(data[0]["responses"][0, :, :2000], expected[:, :2000])


@pytest.fixture(
    scope="module",
    params=[("realistic", {}), ("starss", SHORT_TIMELINE), ("sourcebank", {"sources.level_db": -6})],
    ids=lambda case: case[0],
)
def stem_store(bank, tmp_path_factory, request):
    """The path and examples of a verified store with stems, and the same simulation without stems."""
    (recipe, overrides), path = request.param, tmp_path_factory.mktemp("stems") / "store"
    overrides = overrides | {"interferers.count": 1, "noise.snr_db": 12}
    assert_command_succeeds(*build_run_arguments(bank, path, 2, recipe=recipe, overrides=overrides | {"stems": True}))
    assert_command_succeeds("verify", path)
    return path, scenegen.open_store(path, fields="all")[:], scenegen.simulate(recipe, bank, overrides=overrides)


def test_enabling_stems_does_not_change_audio(stem_store):
    _, examples, without_stems = stem_store
    for example, expected in zip(examples, without_stems[:2], strict=True):
        assert np.array_equal(example["audio"], expected["audio"])


def test_stored_stems_sum_to_mixture(stem_store):
    for example in stem_store[1]:
        total = example["stems"].sum(axis=0) + example["interference"] + example["noise"]
        assert np.abs(total - example["audio"]).max() < 2e-5
        assert example["interference"].any()


def test_stems_are_indexed_by_source_id(stem_store):
    path, examples, _ = stem_store
    assert xarray.open_zarr(path)["stems"].dims == ("scene", "source", "channel", "sample")
    for example in examples:
        assert set(np.flatnonzero(example["stems"].any(axis=(1, 2)))) == set(example["source_id"]) - {-1}


def test_noise_stem_has_the_labeled_rms(stem_store):
    for example in stem_store[1]:
        assert example["noise"].std() == pytest.approx(example["noise_rms"], rel=0.08)


def test_store_credits_include_interferers(stem_store):
    assert any(row["class_id"] == "-1" for row in scenegen.open_store(stem_store[0]).credits())


@pytest.fixture(scope="module")
def separation_example(bank):
    """Scene 2 of the recipe `separation`."""
    return scenegen.simulate("separation", bank, fields="all")[2]


@pytest.fixture(scope="module")
def separation_store(bank, tmp_path_factory):
    path = tmp_path_factory.mktemp("separation") / "store.zarr"
    assert_command_succeeds(*build_run_arguments(bank, path, 3, recipe="separation", overrides={}))
    assert_command_succeeds("verify", path)
    return scenegen.open_store(path, fields="all")


def test_stored_stems_match_simulation(separation_store, separation_example):
    assert_same_example(separation_store[2], separation_example)


def test_windows_crop_stems_but_not_rirs(separation_store):
    example = separation_store[0]
    window = scenegen.windows(separation_store, 1.0, fields=["direct_stems", "dry_stems", "responses"])[1]
    for name in ("direct_stems", "dry_stems"):
        np.testing.assert_array_equal(window[name], example[name][..., 16000:32000])
    np.testing.assert_array_equal(window["responses"], example["responses"])


def run_export(bank, recipe, directory, export_format, scene_count, *options):
    """Run `scenegen export`, and return its standard output."""
    arguments = ["--format", export_format, "--bank", bank, "--workers", 1, "--scenes", scene_count, *options]
    return assert_command_succeeds("export", recipe, directory, *arguments).out


@pytest.fixture(scope="module")
def wav_directory(bank, tmp_path_factory):
    """A WAV export of two scenes that was then extended to three."""
    directory = tmp_path_factory.mktemp("wav")
    run_export(bank, "separation", directory, "wav", 2)
    assert "Wrote 1 recording" in run_export(bank, "separation", directory, "wav", 3)
    return directory


def test_wav_export_contains_mixture(wav_directory, separation_example):
    audio, sample_rate = soundfile.read(wav_directory / "mixtures/train_seed0_000002.wav", dtype="float32")
    assert sample_rate == 16000 and np.array_equal(audio.T, separation_example["audio"])


@pytest.mark.parametrize("name", ["stems", "direct_stems", "early_stems", "dry_stems", "responses"])
def test_wav_export_contains_source_signal(wav_directory, separation_example, name):
    audio = soundfile.read(wav_directory / name / "train_seed0_000002_source1.wav", dtype="float32")[0]
    np.testing.assert_array_equal(audio.T, separation_example[name][1])


def test_wav_export_event_table_matches_labels(wav_directory, separation_example):
    example = separation_example
    activity = np.zeros_like(example["activity"])
    for row in (row for row in read_table(wav_directory / "events.csv") if row["scene"].endswith("2")):
        slot = int(row["source"])
        activity[slot, round(10 * float(row["start_s"])) : round(10 * float(row["end_s"]))] = True
        actual = [float(row[name]) for name in ("azimuth_deg", "elevation_deg", "level_db")]
        np.testing.assert_allclose(actual, [*example["direction"][slot, 0], example["level_db"][slot]], atol=1e-3)
        assert row["class"] == scenegen.CLASS_NAMES[example["class_id"][slot]]
    np.testing.assert_array_equal(activity, example["activity"])


def test_wav_export_restores_deleted_files(bank, wav_directory, tmp_path):
    directory = shutil.copytree(wav_directory, tmp_path / "export")
    for path in ("events.csv", "dry_stems/train_seed0_000000_source0.wav", *directory.glob(".*/*.journal")):
        (directory / path).unlink()
    assert "Wrote 1 recording" in run_export(bank, "separation", directory, "wav", 3)
    assert read_directory_contents(directory) == read_directory_contents(wav_directory)


def test_wav_export_has_credits(wav_directory):
    assert "speech" in assert_command_succeeds("credits", wav_directory).out


@pytest.fixture(scope="module")
def sofa_directory(bank, tmp_path_factory):
    directory = tmp_path_factory.mktemp("sofa")
    run_export(bank, "realistic", directory, "sofa", 4, "--set", "sources.count=2")
    return directory


def test_sofa_export_is_valid_srir_of_each_scene(bank, sofa_directory):
    examples = scenegen.simulate("realistic", bank, overrides={"sources.count": 2, "responses": {}}, fields="all")
    for path, example in zip(sorted(sofa_directory.glob("rooms/*.sofa")), examples[:4], strict=True):
        sofa = sofar.read_sofa(path, verify=True)
        assert sofa.verify(issue_handling="return") is None and sofa.GLOBAL_SOFAConventions == "SingleRoomSRIR"
        np.testing.assert_array_equal(sofa.Data_IR, example["responses"])
        forward_m = np.sum((sofa.SourcePosition - sofa.ListenerPosition) * sofa.ListenerView, axis=1)
        azimuth, elevation = np.radians(example["direction"][:, 0]).T
        expected_m = example["distance"][:, 0] * np.cos(azimuth) * np.cos(elevation)
        np.testing.assert_allclose(forward_m, expected_m, atol=1e-4)


def test_sofa_export_resumes_without_its_journal(bank, sofa_directory, tmp_path):
    directory = shutil.copytree(sofa_directory, tmp_path / "export")
    next(directory.glob(".*/*.journal")).unlink()
    assert "Wrote 0 recordings" in run_export(bank, "realistic", directory, "sofa", 4, "--set", "sources.count=2")


def test_sofa_export_rejects_store_without_rirs(small_store, tmp_path):
    assert "contains no RIRs" in assert_command_fails("export", small_store, tmp_path / "out", "--format", "sofa")


def test_starss_export_includes_stems(bank, tmp_path):
    run_export(bank, "realistic", tmp_path, "starss", 1, "--set", "stems=true", "--set", "sources.count=2")
    total = sum(soundfile.read(path)[0] for path in tmp_path.glob("signals_mic/**/*.wav"))
    assert compute_error_db(total, soundfile.read(next(tmp_path.glob("mic_dev/*/*.wav")))[0]) < -50
    assert len(scenegen.open_starss(tmp_path)) == 1
