"""Exporting scenes in the STARSS23 layout, and opening such a directory as a dataset."""

import csv
import re
import shutil

import numpy as np
import physics
import pytest
import rooms
import soundfile
from helpers import (
    ROOT,
    assert_command_fails,
    assert_command_succeeds,
    assert_same_example,
    build_run_arguments,
    read_directory_contents,
    write_audio,
    write_recording,
)

import scenegen
from scenegen import ScenegenError
from scenegen.classes import STARSS_CLASSES
from scenegen.dcase.starss.boxes import format_boxes, read_boxes
from scenegen.targets.person_boxes import simulate_person_boxes

OVERRIDES = {"duration_s": 6, "room.rt60_s": 0.3, "timeline.overlap_shares": [1, 3, 5, 3], "sources.moving.share": 0.3}
NAMES = [f"dev-train-sim/fold3_room100_mix00{index + 1}" for index in range(3)]


def read_integer_rows(path):
    with path.open(newline="") as file:
        return [tuple(map(int, row)) for row in csv.reader(file)]


def build_export_arguments(bank, output_directory):
    assignments = [f"--set={key}={value}" for key, value in OVERRIDES.items()]
    return ["export", "starss", output_directory, "--format", "starss", "--bank", bank, "--scenes", 3, *assignments]


@pytest.fixture(scope="module")
def export_directory(bank, tmp_path_factory):
    """Three scenes in both the MIC and the FOA format."""
    directory = tmp_path_factory.mktemp("starss")
    for array in ("tetra", "foa"):
        assert_command_succeeds(*build_export_arguments(bank, directory), "--workers", 1, f"--set=array={array}")
    return directory


@pytest.fixture(scope="module")
def mic_contents(export_directory):
    contents = read_directory_contents(export_directory)
    return {name: content for name, content in contents.items() if not name.startswith("foa")}


@pytest.fixture(scope="module")
def examples(bank):
    return dict(zip(NAMES, scenegen.simulate("starss", bank, overrides=OVERRIDES, fields="all")[:3], strict=True))


@pytest.fixture(scope="module")
def store(bank, tmp_path_factory):
    path = tmp_path_factory.mktemp("store") / "store"
    assert_command_succeeds(*build_run_arguments(bank, path, 3, recipe="starss", overrides=OVERRIDES))
    return path


@pytest.fixture(scope="module")
def ray_export_directory(bank, tmp_path_factory):
    directory = tmp_path_factory.mktemp("ray") / "export"
    assert_command_succeeds(*build_export_arguments(bank, directory), "--workers", 2)
    return directory


def test_an_export_has_the_starss_directory_layout(export_directory):
    suffixes = {"mic_dev": "wav", "foa_dev": "wav", "metadata_dev": "csv", "boxes_dev": "csv"}
    expected = {f"{kind}/{name}.{suffix}" for kind, suffix in suffixes.items() for name in NAMES}
    assert read_directory_contents(export_directory).keys() - {"credits/starss-train-0.csv"} == expected


def test_exported_audio_equals_the_simulation(export_directory, examples):
    for name, example in examples.items():
        audio, sample_rate = soundfile.read(export_directory / f"mic_dev/{name}.wav", dtype="float32")
        assert sample_rate == 24000 and np.array_equal(audio.T, example["audio"])


def test_exported_labels_equal_the_simulation(export_directory, examples):
    for name, example in examples.items():
        expected = [
            (
                frame,
                example["class_id"][slot],
                *np.rint(example["direction"][slot, frame]),
                round(100 * float(example["distance"][slot, frame])),
            )
            for frame, slot in np.argwhere(example["activity"].T)
        ]
        rows = read_integer_rows(export_directory / f"metadata_dev/{name}.csv")
        assert [row[:2] + row[3:] for row in rows] == expected


def test_only_people_have_a_nonzero_source_id(export_directory):
    for name in NAMES:
        rows = read_integer_rows(export_directory / f"metadata_dev/{name}.csv")
        assert all((source > 0) == (class_id in (0, 1, 2, 4, 6)) for _, class_id, source, *_ in rows)


def test_a_store_exports_the_same_files_as_its_recipe(store, mic_contents, tmp_path):
    assert_command_succeeds("export", store, "--out", tmp_path / "export", "--format", "starss")
    assert read_directory_contents(tmp_path / "export") == mic_contents


def test_overrides_are_rejected_when_exporting_a_store(store, tmp_path):
    assert "is a store" in assert_command_fails("export", store, tmp_path / "export", "--set=noise=null")


def test_ray_workers_export_the_same_files(ray_export_directory, mic_contents):
    assert read_directory_contents(ray_export_directory) == mic_contents


def test_a_resumed_ray_export_writes_only_the_missing_file(bank, ray_export_directory, mic_contents, tmp_path):
    directory = shutil.copytree(ray_export_directory, tmp_path / "export")
    next(directory.rglob("*2.wav")).unlink()
    assert "Wrote 1 " in assert_command_succeeds(*build_export_arguments(bank, directory)).out
    assert read_directory_contents(directory) == mic_contents


def test_a_ray_export_is_not_resumed_with_different_overrides(bank, ray_export_directory):
    assert "other scenes" in assert_command_fails(
        *build_export_arguments(bank, ray_export_directory), "--set=noise=null"
    )


def test_windows_of_an_export_equal_windows_of_the_simulation(bank, export_directory):
    fields = ["audio", "activity", "class_id", "direction", "distance", "boxes", "maps"]
    recorded = scenegen.windows(scenegen.open_starss(export_directory, "FOA", split="train"), fields=fields)
    simulation = scenegen.simulate("starss", bank, overrides=OVERRIDES | {"array": "foa"})
    assert len(recorded) == 9
    for actual, expected in zip(recorded, scenegen.windows(simulation, fields=fields)[:9], strict=True):
        assert actual.keys() == expected.keys()
        for name, values in actual.items():
            assert (values.shape, values.dtype) == (expected[name].shape, expected[name].dtype), name
        assert np.array_equal(actual["audio"], expected["audio"])
        targets = [scenegen.multi_accdoa(window).sum(axis=1) for window in (actual, expected)]
        np.testing.assert_allclose(*targets, atol=0.03)
        np.testing.assert_allclose(scenegen.frame_maps(actual), scenegen.frame_maps(expected), atol=0.13)
        np.testing.assert_allclose(actual["boxes"], expected["boxes"], atol=2e-4)


@pytest.fixture
def starss22_windows(samples):
    return scenegen.windows(scenegen.open_starss(samples / "real_array/starss22", "foa"), 5.0)


def test_starss22_windows_have_no_distance(starss22_windows):
    assert set(starss22_windows[0]) == {"audio", "maps", "activity", "class_id", "direction"}
    assert "distance" not in starss22_windows.available_fields


def test_the_intensity_vector_of_a_real_recording_matches_its_label_after_each_swap(starss22_windows):
    (window,) = starss22_windows
    for swap in scenegen.channel_swaps("foa"):
        swapped = swap(window)
        audio = physics.filter_octave_band(swapped["audio"], 24000, 1000)
        labeled_doa = physics.angles_to_vector(*swapped["direction"][0, 25])
        assert physics.compute_angle_deg(audio[[3, 1, 2]] @ audio[0], labeled_doa) < 15


@pytest.fixture
def label_path(tmp_path):
    """The empty label file of a 0.5 s MIC recording of the constant 0.25, under `tmp_path`."""
    write_audio(tmp_path / "mic_dev/dev-test-tau/a.wav", np.full((12000, 4), 0.25), 24000)
    (path := tmp_path / "metadata_dev/dev-test-tau/a.csv").parent.mkdir(parents=True)
    path.write_text("")
    return path


@pytest.mark.filterwarnings("ignore:.*labels after its end")
def test_rows_with_source_0_are_assigned_to_slots_by_doa(tmp_path, label_path):
    # The rows also include a duplicate, and a frame after the end of the audio.
    label_path.write_bytes(b"1,5,0,10,0\r\n1,5,0,10,0\r\n1,5,0,-90,0\r\n2,5,0,-88,0\r\n4,0,3,20,5\r\n9,0,3,20,5\r\n")
    (window,) = scenegen.windows(scenegen.open_starss(tmp_path, split="test"), 1.0, 3)
    assert np.argwhere(window["activity"]).tolist() == [[0, 1], [1, 1], [1, 2], [2, 4]]
    assert window["class_id"].tolist() == [5, 5, 0]


def test_a_short_recording_is_padded_with_silence(tmp_path, label_path):
    (window,) = scenegen.windows(scenegen.open_starss(tmp_path, split="test"), 1.0, 3)
    assert (window["audio"][:, :12000] == 0.25).all() and not window["audio"][:, 12000:].any()


def test_mic_recordings_are_not_opened_as_foa(tmp_path, label_path):
    with pytest.raises(ScenegenError, match="files of the FOA format"):
        scenegen.open_starss(tmp_path, "foa")


def test_an_empty_label_file_means_no_activity(tmp_path, label_path):
    assert not scenegen.windows(scenegen.open_starss(tmp_path))[0]["activity"].any()


def test_a_recording_without_labels_is_an_error(tmp_path, label_path):
    label_path.rename(label_path.with_name("b.csv"))
    with pytest.raises(ScenegenError, match=r"a\.wav: expected a\.csv"):
        scenegen.open_starss(tmp_path)


def test_labels_without_a_recording_are_reported_for_the_opened_split(tmp_path):
    write_recording(tmp_path, "a")
    write_recording(tmp_path, "b").unlink()
    write_recording(tmp_path, "c", split="test").unlink()
    with pytest.warns(UserWarning, match=r"1 label file without a recording.*: b\.csv$"):
        assert scenegen.open_starss(tmp_path, split="train").names == ["a"]


@pytest.fixture(scope="module")
def talker_examples(bank):
    """Anechoic FOA scenes with one static talker."""
    overrides = {"array": "foa", "clips.classes": "male_speech", "sources.moving": None}
    overrides = rooms.SINGLE_SOURCE | rooms.ANECHOIC_ROOM | overrides
    return scenegen.simulate("realistic", bank, overrides=overrides, fields="all")[:30]


def test_person_boxes_contain_the_doa_of_the_audio(talker_examples):
    hit_rates = []
    for example in talker_examples:
        boxes = simulate_person_boxes(example, STARSS_CLASSES)
        front, left = example["audio"][[3, 1]] @ example["audio"][0]
        x, y = 0.5 - np.arctan2(left, front) / (2 * np.pi), 0.5 - example["direction"][0, 0, 1] / 180
        assert (x < 0.5) == (left > 0)
        contains_x = np.abs((boxes[..., 0] - x + 0.5) % 1 - 0.5) < boxes[..., 2] / 2
        contains_y = np.abs(boxes[..., 1] - y) < boxes[..., 3] * 0.7
        hit_rates.append((contains_x & contains_y).any(axis=1).mean())
    assert 0.8 < np.mean(hit_rates) < 0.97  # the simulated detector misses some people


def test_person_boxes_round_trip_through_csv(talker_examples, tmp_path):
    boxes = simulate_person_boxes(talker_examples[-1], STARSS_CLASSES)
    (tmp_path / "a.csv").write_bytes(format_boxes(boxes))
    np.testing.assert_allclose(read_boxes(tmp_path / "a.csv", 20), boxes, atol=2e-4)


def test_the_documented_training_loop_runs(bank, export_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    (tmp_path / "data/starter").symlink_to(bank)
    (tmp_path / "data/starss23").symlink_to(export_directory)
    exec(re.search("```python\n(.*?)```", (ROOT / "docs/starss.md").read_text(), re.S)[1], namespace := {})
    assert namespace["targets"].shape[1:] == (20, 3, 3, 13) and namespace["step"] > 10


def test_recordings_of_different_shapes_cannot_be_batched(export_directory):
    with pytest.raises(ScenegenError, match=r"scenegen\.windows"):
        scenegen.stream(scenegen.open_starss(export_directory, "mic", split="train"), batch_size=3)


@pytest.fixture(scope="module")
def simulated_windows(bank):
    return scenegen.windows(scenegen.simulate("starss", bank, overrides=OVERRIDES | {"scenes": 2, "seed": 5}))


def test_a_blend_batches_recorded_with_simulated_windows(export_directory, simulated_windows):
    parts = [scenegen.windows(scenegen.open_starss(export_directory)), simulated_windows]
    blend = scenegen.blend(parts, [3, 1])
    batch = next(iter(scenegen.stream(blend, batch_size=8, with_index=True)))
    for row, index in enumerate(batch.pop("index")):
        part_index, index_in_part = blend.locate_example(index)
        assert_same_example({name: values[row] for name, values in batch.items()}, parts[part_index][index_in_part])


def test_a_blend_rejects_recordings_of_another_array(export_directory, simulated_windows):
    with pytest.raises(ScenegenError, match="same array, got foa, tetra"):
        scenegen.blend([scenegen.windows(scenegen.open_starss(export_directory, "foa")), simulated_windows], [1, 1])


def test_a_blend_rejects_recordings_that_are_not_windowed(export_directory, simulated_windows):
    with pytest.raises(ScenegenError, match=r"apply scenegen\.windows"):
        scenegen.blend([scenegen.open_starss(export_directory), simulated_windows], [1, 1])
