"""The conventions that the challenges' baselines expect of exports: folds, video frames and stereo clips."""

import math
import shutil

import numpy as np
import physics
import pytest
import soundfile
from helpers import assert_command_fails, assert_command_succeeds, read_directory_contents, write_audio, write_recording
from PIL import Image

import scenegen
from scenegen.dcase.starss.events import EVENT_DTYPE
from scenegen.dcase.stereo import format_clip_labels

TEST_SPLIT = ("--set", "clips.split=test")


def build_export_arguments(bank, output_directory, format, *options, recipe="realistic", scene_count=2):
    required_options = ["--format", format, "--bank", bank, "--scenes", scene_count, "--workers", 1]
    return "export", recipe, output_directory, *required_options, *options


@pytest.fixture(scope="module")
def held_out_export(bank, tmp_path_factory):
    directory = tmp_path_factory.mktemp("held_out")
    assert_command_succeeds(*build_export_arguments(bank, directory, "starss", *TEST_SPLIT, scene_count=1))
    return directory


@pytest.fixture
def held_out_copy(held_out_export, tmp_path):
    return shutil.copytree(held_out_export, tmp_path / "export")


def test_test_scenes_are_exported_to_a_held_out_fold(held_out_export):
    paths = [path.relative_to(held_out_export).as_posix() for path in held_out_export.glob("metadata_dev/*/*")]
    assert paths == ["metadata_dev/dev-heldout-sim/fold6_room100_mix001.csv"]


def test_held_out_scenes_are_the_test_split_only_without_real_test_recordings(held_out_copy):
    assert scenegen.open_starss(held_out_copy, split="test").names == ["fold6_room100_mix001"]
    write_recording(held_out_copy, "real", split="test")
    assert scenegen.open_starss(held_out_copy, split="test").names == ["real"]


def test_fold_4_exports_test_scenes_to_the_test_directory(bank, held_out_copy):
    options = [*TEST_SPLIT, "--seed", 1, "--fold", 4]
    assert_command_succeeds(*build_export_arguments(bank, held_out_copy, "starss", *options, scene_count=1))
    assert (held_out_copy / "mic_dev/dev-test-sim/fold4_room101_mix001.wav").exists()


def test_stereo_clips_cannot_be_added_to_a_starss_export(bank, held_out_copy):
    arguments = build_export_arguments(bank, held_out_copy, "stereo", "--set", "duration_s=5")
    assert "another year" in assert_command_fails(*arguments)


def test_a_starss_export_omits_scenes_without_sources(bank, tmp_path):
    examples = scenegen.simulate("pretrain", bank, fields="class_id")[:20]
    empty_count = sum(example["class_id"].max() < 0 for example in examples)
    result = assert_command_succeeds(
        *build_export_arguments(bank, tmp_path, "starss", recipe="pretrain", scene_count=20)
    )
    assert f"Left out {empty_count} scene" in result.out
    label_paths = list(tmp_path.glob("metadata_dev/*/*"))
    assert len(label_paths) == len(list(tmp_path.glob("mic_dev/*/*"))) == 20 - empty_count
    assert all(path.read_text() for path in label_paths)


@pytest.fixture(scope="module")
def stairs_export(bank, tmp_path_factory):
    directory = tmp_path_factory.mktemp("stairs")
    assert_command_succeeds(*build_export_arguments(bank, directory, "stairs"))
    return directory


def list_video_frames(directory):
    return sorted(directory.glob("frames_dev/dev-train-sim/fold3_room100_mix002/*"))


def test_a_stairs_export_has_audio_only_in_mic_dev(stairs_export):
    assert {path.parts[-3] for path in stairs_export.rglob("*.wav")} == {"mic_dev"}


def test_a_stairs_export_has_a_black_image_for_each_frame(stairs_export):
    paths = list_video_frames(stairs_export)
    assert [path.name for path in paths] == [f"fold3_room100_mix002_{frame:04}.png" for frame in range(20)]
    assert np.array_equal(Image.open(paths[7]), np.zeros((180, 360, 3)))


def test_a_resumed_stairs_export_restores_missing_images(bank, stairs_export, tmp_path):
    directory = shutil.copytree(stairs_export, tmp_path / "export")
    paths = list_video_frames(directory)
    paths[0].unlink()
    paths[5].unlink()
    assert "Wrote 1 recording" in assert_command_succeeds(*build_export_arguments(bank, directory, "stairs")).out
    assert read_directory_contents(directory) == read_directory_contents(stairs_export)


def test_the_onscreen_flag_matches_the_official_field_of_view():
    events = np.zeros(360 * 181, EVENT_DTYPE)
    events["direction"] = np.stack(np.meshgrid(np.arange(-180, 180), np.arange(-90, 91)), axis=-1).reshape(-1, 2)
    is_onscreen = np.array([line[-1] == "1" for line in format_clip_labels(events, 0, 0).decode().splitlines()[1:]])
    azimuth, elevation = np.radians(events["direction"]).T
    is_in_pinhole_view = (np.abs(azimuth) <= math.radians(50)) & (
        np.abs(np.tan(elevation)) <= 9 / 16 * math.tan(math.radians(50)) * np.cos(azimuth)
    )
    assert is_onscreen.sum() == 6420 and is_onscreen[is_in_pinhole_view].all()


@pytest.fixture(scope="module")
def simulated_clips_directory(bank, tmp_path_factory):
    directory = tmp_path_factory.mktemp("simulated_clips")
    overrides = [
        "--set=duration_s=11",
        "--set=sources.placed={class: water_tap, elevation_deg: 0, start_s: 4}",
        "--set=sources.count=0",
        "--set=room.max_order=0",
        "--set=stems=true",
    ]
    assert_command_succeeds(
        *build_export_arguments(bank, directory, "stereo", *overrides, recipe="pretrain", scene_count=3)
    )
    return directory


@pytest.fixture(scope="module")
def recorded_clips_export(tmp_path_factory):
    """12 clips of a plane wave from 30°, written by two runs, and the output of the second run."""
    root = tmp_path_factory.mktemp("recorded_clips")
    path = write_recording(root / "real", "fold3_room4_mix001", format="foa", seconds=8)
    x, y, z = physics.angles_to_vector(30, 0)
    write_audio(path, np.outer(np.random.default_rng(0).uniform(-0.3, 0.3, 192000), [1, y, z, x]), 24000)
    arguments = ["export", root / "real", root / "clips", "--format", "stereo", "--scenes"]
    assert_command_succeeds(*arguments, 5)
    return root / "clips", assert_command_succeeds(*arguments, 12).out


@pytest.fixture(scope="module")
def stereo_datasets(simulated_clips_directory, recorded_clips_export):
    directories = {"simulated": simulated_clips_directory, "recorded": recorded_clips_export[0]}
    return {name: scenegen.open_starss(directory, "stereo", fields="all") for name, directory in directories.items()}


@pytest.mark.parametrize(("origin", "clip_count"), [("simulated", 6), ("recorded", 12)])
def test_stereo_clips_have_the_official_shape(stereo_datasets, origin, clip_count):
    assert len(stereo_datasets[origin]) == clip_count
    for clip in stereo_datasets[origin]:
        assert clip["audio"].shape == (2, 120000) and clip["onscreen"].shape == clip["activity"].shape


@pytest.mark.parametrize("origin", ["simulated", "recorded"])
def test_the_stereo_balance_matches_the_labeled_azimuth(stereo_datasets, origin):
    for clip in stereo_datasets[origin]:
        channel_sum, channel_difference = clip["audio"].sum(axis=0), clip["audio"][0] - clip["audio"][1]
        azimuths_deg = clip["direction"][clip["activity"]][:, 0]
        assert np.abs(azimuths_deg).max() <= 90
        balance = channel_difference @ channel_sum / (channel_sum @ channel_sum)
        np.testing.assert_allclose(np.sin(np.radians(azimuths_deg)), balance, atol=0.03)


@pytest.mark.parametrize("origin", ["simulated", "recorded"])
def test_stereo_clips_can_be_windowed(stereo_datasets, origin):
    assert scenegen.windows(stereo_datasets[origin], 1.0)[0]["audio"].shape == (2, 24000)


def test_the_stereo_stem_of_a_single_source_equals_the_clip(simulated_clips_directory):
    for path in simulated_clips_directory.glob("stereo_dev/*/*"):
        stem_path = simulated_clips_directory / "signals_stereo/stems" / path.parent.name / f"{path.stem}_source0.wav"
        np.testing.assert_allclose(soundfile.read(stem_path)[0], soundfile.read(path)[0], atol=1e-4)


def test_scenes_shorter_than_a_stereo_clip_are_rejected(bank, tmp_path):
    assert "clips last 5 s" in assert_command_fails(*build_export_arguments(bank, tmp_path, "stereo"))


def test_a_resumed_stereo_conversion_writes_only_the_additional_clips(recorded_clips_export):
    assert "Wrote 7 clips" in recorded_clips_export[1]


def test_recorded_clips_have_the_rotated_labels_of_the_recording(stereo_datasets):
    clips = stereo_datasets["recorded"]
    for name, clip in zip(clips.names, clips, strict=True):
        azimuth_deg = (30 + int(name[-13:-10]) + 180) % 360 - 180
        assert clip["onscreen"].all() == (-50 <= azimuth_deg <= 51)
        assert clip["activity"].all() and np.all(clip["distance"] == 1.5)
