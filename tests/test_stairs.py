"""Writing and reading the STAIRS26 format."""

import json

import numpy as np
import physics
import pytest
import soundfile
from helpers import (
    ANECHOIC,
    assert_command_fails,
    assert_command_succeeds,
    build_run_arguments,
    read_directory_contents,
    write_audio,
)

import scenegen
from scenegen.dcase.stairs.annotations import read_annotations
from scenegen.dcase.stairs.reader import RecordedWindows

SCENE_COUNT = 12
NAMES = [f"dev-train-sim/fold3_room100_mix{index + 1:03}" for index in range(SCENE_COUNT)]


@pytest.fixture(scope="module")
def export_root(bank, tmp_path_factory):
    """A directory with a store, and the export of that store."""
    root = tmp_path_factory.mktemp("export")
    overrides = ANECHOIC | {"sources.count": 1, "sources.extended": None, "targets.frame_rate": 100}
    assert_command_succeeds(*build_run_arguments(bank, root / "store", SCENE_COUNT, overrides=overrides))
    assert_command_succeeds("export", root / "store", root / "stairs")
    return root


def test_exported_audio_is_16_bit_mic_at_24_khz(export_root):
    for name in NAMES:
        info = soundfile.info(export_root / f"stairs/mic_dev/{name}.wav")
        assert (info.channels, info.samplerate, info.frames, info.subtype) == (4, 24000, 48000, "PCM_16")


def test_exported_labels_equal_those_of_the_store(export_root):
    for name, example in zip(NAMES, scenegen.open_store(export_root / "store", fields="all"), strict=True):
        entries = json.loads((export_root / f"stairs/labels_dev/{name}_std.json").read_text())["annotations"]
        frames = np.flatnonzero(example["activity"][0].reshape(20, 10).any(axis=1))
        assert [entry["metadata_frame_index"] for entry in entries] == frames.tolist()
        assert entries[0]["category_id"] == example["class_id"][0]
        assert entries[0]["distance"] == round(100 * example["distance"][0, 0])
        x, y, values = np.concatenate(entries[0]["segmentation"]).T
        assert np.array_equal(np.rint(255 * values), example["maps"][0, 0, y.astype(int), x.astype(int)])
        assert len(x) == np.count_nonzero(example["maps"])


def test_export_rejects_a_directory_with_unrelated_files(export_root):
    original_contents = read_directory_contents(export_root)
    assert "something other than an export" in assert_command_fails("export", export_root / "store", export_root)
    assert read_directory_contents(export_root) == original_contents


def test_export_rejects_a_directory_with_different_scenes(bank, export_root, tmp_path):
    original_contents = read_directory_contents(export_root)
    assert_command_succeeds(*build_run_arguments(bank, tmp_path, 2))
    assert "holds other scenes" in assert_command_fails("export", tmp_path, export_root / "stairs")
    assert read_directory_contents(export_root) == original_contents


def test_the_doa_of_a_rotated_window_matches_its_map(export_root):
    windows = RecordedWindows(export_root / "stairs", split="train")
    for example in map(windows.get_stored, range(12)):
        frame = example["activity"][0].argmax()
        peak = physics.PIXEL_VECTORS.reshape(-1, 3)[example["maps"][0, frame].argmax()]
        assert physics.compute_angle_deg(physics.estimate_doa(example["audio"], 48000), peak) < 3


def make_entry(frame, class_id, x=90.7, y=180.0):
    return {
        "metadata_frame_index": frame,
        "category_id": class_id,
        "instance_id": 0,
        "video_id": 1,
        "segmentation": [[[x, y, 0.4]]],
    }


@pytest.fixture(scope="module")
def recordings_root(tmp_path_factory):
    """A 20 s em32 recording in which channel n is constant at n / 100, and a test recording without labels.

    The labels have speech throughout and two knocks in one frame. Like real ones, they repeat entries, extend beyond
    the audio and contain an empty map.
    """
    root = tmp_path_factory.mktemp("recordings")
    write_audio(root / "32ch_audio_dev/dev-train-tau/a.wav", np.tile(np.arange(1, 33) / 100, (480_000, 1)), 24000)
    write_audio(root / "32ch_audio_dev/dev-test-tau/b.wav", np.zeros((10, 4)), 24000)
    entries = [make_entry(frame, 0) for frame in range(205)] * 3
    entries += [make_entry(100, 12), make_entry(100, 12, x=10), make_entry(3, 5) | {"segmentation": []}]
    (root / "labels_dev/dev-train-tau").mkdir(parents=True)
    (root / "labels_dev/dev-train-tau/a_std.json").write_text(json.dumps(entries))
    return root


def test_only_distinct_nonempty_maps_within_the_audio_are_counted(recordings_root):
    assert RecordedWindows(recordings_root, split="train").class_counts.tolist() == [200, *[0] * 11, 2]


def test_the_length_follows_the_duration_of_the_audio(recordings_root):
    assert len(RecordedWindows(recordings_root, split="train")) == 10


def test_em32_windows_have_four_yaw_rotations(recordings_root):
    rotations = set()
    for example in map(RecordedWindows(recordings_root, split="train", balance=0).get_stored, range(30)):
        assert example["audio"].shape == (4, 96000) and example["maps"].shape == (3, 20, 180, 360)
        assert example["activity"][0].all() and example["class_id"][0] == 0
        microphone_id = round(example["audio"][0, 48000] / 327.68)
        rotations.add((microphone_id, *np.argwhere(example["maps"][0, 0] == 255)[0].tolist()))
    assert rotations == {(6, 179, 90), (12, 179, 0), (22, 179, 270), (28, 179, 180)}


def test_a_recording_without_labels_is_an_error(recordings_root):
    with pytest.raises(scenegen.ScenegenError, match=r"b\.wav: expected b_std\.json"):
        RecordedWindows(recordings_root)


@pytest.mark.parametrize(("balance", "min_fraction", "max_fraction"), [(0, -np.inf, 0.2), (1, 0.45, 0.7)])
def test_balance_controls_how_often_a_rare_class_is_drawn(recordings_root, balance, min_fraction, max_fraction):
    windows = RecordedWindows(recordings_root, split="train", balance=balance, rotate=False, sample_rate=24000)
    assert min_fraction < np.mean([12 in windows.get_stored(index)["class_id"] for index in range(150)]) < max_fraction


def test_unknown_classes_are_dropped_as_in_the_official_evaluator(tmp_path):
    entries = [make_entry(1.9, 2), make_entry(0, 13), make_entry(0, -1)]
    (tmp_path / "a.json").write_text(json.dumps({"annotations": entries}))
    assert [annotation[:2] for annotation in read_annotations(tmp_path / "a.json")] == [(1, 2)]
