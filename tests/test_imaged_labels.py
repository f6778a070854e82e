"""Labels that are segmented from the acoustic image (`targets.kind: imaged` and `scenegen label`)."""

import gzip
import json
import shutil

import numpy as np
import pytest
import reference_imaging
import soundfile
import soxr
from helpers import (
    SAMPLES,
    assert_command_fails,
    assert_command_succeeds,
    assert_same_example,
    build_run_arguments,
    flip_bits,
    write_audio,
)
from scipy.special import expit, logit

import scenegen
from scenegen import ScenegenError
from scenegen.dcase.stairs.annotations import read_annotations
from scenegen.targets import regions

IMAGED = {"targets.kind": "imaged", "targets.frame_rate": 10}
EARLIER_PEAK_MEAN, EARLIER_PEAK_STD = 6.132456403200415e-4, 4.943698488906652e-4


def read_maps(path):
    """Return the maps of an annotation file, keyed by (frame, class, instance)."""
    text = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    maps = {}
    for entry in json.loads(text)["annotations"]:
        x, y, values = np.concatenate(entry["segmentation"]).T
        key = entry["metadata_frame_index"], entry["category_id"], entry["instance_id"]
        maps[key] = np.zeros((180, 360))
        maps[key][y.astype(int), x.astype(int)] = values
    return maps


def convert_golden_values(values):
    """Convert from the constants of the generator's commit 06f2fb4 to the released ones, through the intensity."""
    intensities = EARLIER_PEAK_MEAN + EARLIER_PEAK_STD * logit(values)
    return expit((intensities - reference_imaging.PEAK_MEAN) / reference_imaging.PEAK_STD)


def compute_iou(map_a, map_b):
    return np.sum((map_a > 0) & (map_b > 0)) / np.sum((map_a > 0) | (map_b > 0))


def write_annotated_recording(directory, example, sample_rate, name="a"):
    write_audio(directory / f"audio/{name}.wav", example["audio"].T, sample_rate)
    rows = [
        (frame, example["class_id"][slot], slot, *np.rint(example["direction"][slot, frame]).astype(int), 150)
        for frame, slot in np.argwhere(example["activity"].T)
    ]
    (directory / f"{name}.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    return rows


def build_label_arguments(directory):
    return "label", directory / "audio", "--metadata", directory, "--out", directory / "labels"


def test_label_command_reproduces_the_organizers_labels(tmp_path):
    if not (golden := SAMPLES.parent / "golden/stairs").is_dir():
        pytest.skip("the organizers' reference labels are not next to this checkout")
    assert_command_succeeds("label", golden, "--metadata", golden, "--out", tmp_path)
    ious = []
    for path in golden.glob("*_std.json*"):
        expected, actual = read_maps(path), read_maps(tmp_path / path.name.removesuffix(".gz"))
        assert actual.keys() == expected.keys()
        ious += [compute_iou(actual[key], expected[key]) for key in actual]
        for key in actual:
            overlap = actual[key] * expected[key] > 0
            np.testing.assert_allclose(actual[key][overlap], convert_golden_values(expected[key][overlap]), atol=1e-3)
    assert len(ious) == 94 and min(ious) > 0.995


@pytest.fixture(scope="module")
def labeled_recordings(bank, tmp_path_factory):
    """A directory with one labeled scene at 24 kHz (a) and 44.1 kHz (b), and the scene's metadata rows."""
    directory = tmp_path_factory.mktemp("recordings")
    overrides = {"array": "em32", "sample_rate": 24000, "duration_s": 1.25, "sources.count": 3}
    example = scenegen.simulate("realistic", bank, overrides=overrides)[1]
    example["audio"][:, 12000:16800] = 0
    rows = write_annotated_recording(directory, example, 24000)
    resampled = example | {"audio": soxr.resample(example["audio"].T, 24000, 44100).T}
    write_annotated_recording(directory, resampled, 44100, "b")
    assert "Labeled 2" in assert_command_succeeds(*build_label_arguments(directory)).out
    return directory, rows


@pytest.fixture
def labeled_copy(labeled_recordings, tmp_path):
    return shutil.copytree(labeled_recordings[0], tmp_path / "copy")


def test_label_command_matches_the_reference_implementation(labeled_recordings):
    directory, rows = labeled_recordings
    actual = read_maps(directory / "labels/a_std.json")
    images = list(reference_imaging.compute_images(soundfile.read(directory / "audio/a.wav")[0].T))
    expected = {row[:3]: reference_imaging.compute_label(images[row[0]], *row[3:5]) for row in rows if row[0] < 12}
    assert len(actual) > 8 and actual.keys() == {key for key in expected if expected[key].any()}
    assert min(compute_iou(actual[key], expected[key]) for key in actual) > 0.99


def test_labels_do_not_depend_on_the_sample_rate(labeled_recordings):
    original, resampled = (read_maps(labeled_recordings[0] / f"labels/{name}_std.json") for name in "ab")
    assert np.median([compute_iou(original[key], resampled[key]) for key in original.keys() & resampled]) > 0.97


def test_label_command_processes_only_changed_recordings(labeled_copy):
    assert "Labeled 0" in assert_command_succeeds(*build_label_arguments(labeled_copy)).out
    (labeled_copy / "b.csv").write_text("0,0,0,10,10,100\n")
    assert "Labeled 1" in assert_command_succeeds(*build_label_arguments(labeled_copy)).out


def test_label_command_does_not_overwrite_a_modified_file(labeled_copy):
    flip_bits(labeled_copy / "labels/a_std.json", 200)
    assert "a_std.json is corrupt, was edited, or was not written by" in assert_command_fails(
        *build_label_arguments(labeled_copy)
    )


def test_label_command_requires_32_channels(labeled_copy):
    write_audio(labeled_copy / "audio/a.wav", np.zeros((24000, 4)), 24000)
    assert "a.wav has 4 channels, not the 32" in assert_command_fails(*build_label_arguments(labeled_copy))


@pytest.fixture(
    scope="module",
    params=[
        ("realistic", {}),
        ("realistic", {"array": "foa", "sample_rate": 44100, "sources.directivity": {}}),
        ("sourcebank", {"sources.count": 2, "duration_s": 1}),
        ("starss", {"duration_s": 4, "targets.maps": True}),
    ],
)
def imaged_examples(request, bank):
    """A recipe name, its overrides, and four examples of it with imaged labels."""
    recipe, overrides = request.param
    return recipe, overrides, scenegen.simulate(recipe, bank, overrides=overrides | IMAGED)[:4]


def test_imaging_leaves_the_audio_unchanged(bank, imaged_examples):
    recipe, overrides, examples = imaged_examples
    for actual, expected in zip(examples, scenegen.simulate(recipe, bank, overrides=overrides)[:4], strict=True):
        np.testing.assert_array_equal(actual["audio"], expected["audio"])


def test_imaged_maps_match_the_labels_of_an_em32_recording(bank, imaged_examples, tmp_path):
    recipe, overrides, examples = imaged_examples
    fields = ["audio", "activity", "class_id", "direction"]
    em32 = scenegen.simulate(recipe, bank, overrides=overrides | IMAGED | {"array": "em32"}).with_fields(fields)
    for index in range(4):
        write_annotated_recording(tmp_path, em32[index], em32.sample_rate, str(index))
    assert_command_succeeds(*build_label_arguments(tmp_path))
    ious = []
    for index, example in enumerate(examples):
        labels = read_maps(tmp_path / f"labels/{index}_std.json")
        expected = {(slot, frame): values for (frame, _, slot), values in labels.items()}
        actual_keys = set(map(tuple, np.argwhere(example["maps"].any(axis=(2, 3))).tolist()))
        ious += [compute_iou(example["maps"][key], expected.get(key, 0)) for key in actual_keys | expected.keys()]
    assert len(ious) > 40 and np.median(ious) > 0.95


@pytest.fixture(scope="module")
def long_store(bank, tmp_path_factory):
    """A store of long scenes, which has the acoustic image but no maps."""
    path = tmp_path_factory.mktemp("imaged") / "long.zarr"
    assert_command_succeeds(*build_run_arguments(bank, path, 2, recipe="starss", overrides=IMAGED | {"duration_s": 6}))
    return path


@pytest.fixture(scope="module")
def long_example(bank):
    """Scene 0 of `long_store`, with maps."""
    overrides = IMAGED | {"duration_s": 6, "targets.maps": True}
    return scenegen.simulate("starss", bank, overrides=overrides, fields="all")[0]


def test_store_without_maps_passes_verification(long_store):
    assert_command_succeeds("verify", long_store)


def test_windows_draw_maps_from_the_stored_image(long_store, long_example):
    window = scenegen.windows(scenegen.open_store(long_store), 2.0)[1]
    assert window["maps"].any() and set(np.unique(window["maps"])[1:]) <= set(range(56, 256))
    np.testing.assert_array_equal(scenegen.frame_maps(window), scenegen.frame_maps(long_example)[20:40])


def test_channel_swap_keeps_the_maps_without_the_image(long_example):
    swapped = scenegen.channel_swaps("mic")[3](long_example)
    assert "image" not in swapped and swapped["maps"].sum() == long_example["maps"].sum()


def test_export_draws_maps_from_the_stored_image(long_store, long_example, tmp_path):
    assert_command_succeeds("export", long_store, tmp_path / "out", "--scenes", 1)
    exported = read_maps(next(tmp_path.glob("out/labels_dev/*/*.json")))
    assert len(exported) == long_example["maps"].any(axis=(2, 3)).sum()
    assert sum(map(np.sum, exported.values())) == pytest.approx(long_example["maps"].sum() / 255, rel=1e-3)


def test_report_shows_the_peak_statistics_of_the_released_labels(long_store, tmp_path):
    assert_command_succeeds("report", long_store, "--out", tmp_path / "report.html")
    assert "6.13 ± 4.87" in (tmp_path / "report.html").read_text()


def export_measured_room(bank, directory, *options):
    """Export one room as a SOFA file, and return the overrides that use it."""
    assert_command_succeeds("export", "stairs", directory, "--format", "sofa", "--bank", bank, "--scenes", 1, *options)
    return {"room.measured.files": f"{directory}/rooms/*.sofa", "sources.count": 1, "noise": None}


def test_measured_room_is_imaged_from_all_32_microphones(bank, tmp_path):
    overrides = export_measured_room(bank, tmp_path / "export", "--set", "array=em32")
    tetra, em32 = (
        scenegen.simulate("stairs", bank, overrides=overrides | {"array": array})[0] for array in ("tetra", "em32")
    )
    np.testing.assert_allclose(tetra["audio"], em32["audio"][[5, 9, 25, 21]], atol=1e-4)
    assert compute_iou(tetra["maps"], em32["maps"]) > 0.9


def test_imaging_rejects_a_measured_room_with_4_channels(bank, tmp_path):
    overrides = export_measured_room(bank, tmp_path / "export")
    with pytest.raises(ScenegenError, match=r"has 4 channels; expected 32 .* imaging"):
        scenegen.simulate("stairs", bank, overrides=overrides)


def test_imaged_store_equals_its_simulation(bank, tmp_path):
    assert_command_succeeds(*build_run_arguments(bank, tmp_path / "s.zarr", 3, recipe="stairs", overrides={}))
    assert_command_succeeds("verify", tmp_path / "s.zarr")
    assert_same_example(scenegen.open_store(tmp_path / "s.zarr")[2], scenegen.simulate("stairs", bank)[2])


def test_imaging_requires_a_frame_rate_of_10(bank):
    with pytest.raises(ScenegenError, match="10 frames a second"):
        scenegen.simulate("pretrain", bank, overrides={"targets.kind": "imaged"})


def test_lowest_label_values_match_the_released_labels(samples):
    paths = sorted(samples.glob("stairs26/labels_dev/*/*.json"))
    released_regions = [region for path in paths for entry in read_annotations(path) for region in entry.parts]
    hole_value, threshold_value = np.unique(np.concatenate(released_regions)[:, 2])[:2]
    actual = regions.Region(np.zeros(2), np.zeros(2), np.array([0, 4e-5])).values
    np.testing.assert_allclose(actual, [hole_value, threshold_value], atol=1e-6)


def test_store_made_with_the_earlier_peak_constants_remains_valid(bank, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(regions, "REAL_PEAK_MEAN", EARLIER_PEAK_MEAN)
        patch.setattr(regions, "REAL_PEAK_STD", EARLIER_PEAK_STD)
        assert_command_succeeds(*build_run_arguments(bank, tmp_path / "s.zarr", 1, recipe="stairs", overrides={}))
        expected = scenegen.open_store(tmp_path / "s.zarr").get_stored(0)["maps"]
    assert_command_succeeds("verify", tmp_path / "s.zarr")
    np.testing.assert_array_equal(scenegen.open_store(tmp_path / "s.zarr").get_stored(0)["maps"], expected)
    assert np.abs(scenegen.simulate("stairs", bank).get_stored(0)["maps"].astype(int) - expected).max() == 1
