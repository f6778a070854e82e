"""`scenegen.windows` applied to simulated scenes."""

import pickle

import numpy as np
import physics
import pytest
from helpers import assert_command_succeeds, assert_same_example, build_run_arguments
from scene_recipes import SHORT_TIMELINE

import scenegen


def list_active_labels(example, frame):
    """Return the sorted (class_id, azimuth, elevation) of the sources that are active in `frame`."""
    pose = min(frame, example["direction"].shape[1] - 1)
    slots = np.flatnonzero(example["activity"][:, frame]) if frame < example["activity"].shape[1] else []
    return sorted((example["class_id"][slot], *example["direction"][slot, pose]) for slot in slots)


@pytest.fixture(scope="module")
def store_path(bank, tmp_path_factory):
    """A store of two timelines of 9 s."""
    path = tmp_path_factory.mktemp("timelines") / "store"
    assert_command_succeeds(*build_run_arguments(bank, path, 2, recipe="starss", overrides=SHORT_TIMELINE))
    return path


@pytest.fixture(scope="module")
def windows(store_path):
    return scenegen.windows(scenegen.open_store(store_path), duration_s=2.0, slots=6)


@pytest.fixture(scope="module")
def window_examples(windows):
    return list(windows)


def test_windows_are_crops_of_their_scene(store_path, window_examples):
    scenes = scenegen.open_store(store_path)[:]
    assert len(window_examples) == 10
    for index, window in enumerate(window_examples):
        scene, start_frame = scenes[index // 5], index % 5 * 20
        padded_audio = np.pad(scene["audio"], ((0, 0), (0, 24000)))
        assert np.array_equal(window["audio"], padded_audio[:, start_frame * 2400 :][:, :48000])
        for frame in range(20):
            assert list_active_labels(window, frame) == list_active_labels(scene, start_frame + frame)


def test_pickled_simulation_windows_match_store_windows(bank, window_examples):
    simulated = pickle.loads(
        pickle.dumps(scenegen.windows(scenegen.simulate("starss", bank, overrides=SHORT_TIMELINE)))
    )
    for index, window in enumerate(window_examples):
        assert_same_example(window, simulated[index])


def test_windows_add_maps_that_peak_at_the_doa(store_path, window_examples):
    assert "maps" not in scenegen.open_store(store_path)[0]
    for window in window_examples:
        assert window["maps"].shape == (6, 20, 180, 360)
        for slot, frame in np.argwhere(window["activity"])[::7]:
            peak = physics.PIXEL_VECTORS.reshape(-1, 3)[window["maps"][slot, frame].argmax()]
            assert physics.compute_angle_deg(peak, physics.angles_to_vector(*window["direction"][slot, frame])) < 1


def test_streamed_windows_match_indexed_windows(windows, window_examples):
    for item in scenegen.stream(windows, with_index=True):
        assert_same_example(item, window_examples[item["index"]] | {"index": item["index"]})


def test_timeline_store_can_be_exported(store_path, tmp_path):
    assert_command_succeeds("export", store_path, tmp_path / "export", "--scenes", 1)


def test_windows_of_static_scenes_have_the_scene_maps(bank):
    data = scenegen.simulate("sourcebank", bank)
    window = scenegen.windows(data, 1.0, hop_s=0.5)[4]
    assert np.array_equal(scenegen.frame_maps(window), scenegen.frame_maps(data[1])[5:15])


@pytest.fixture(scope="module")
def monophonic_timelines(bank):
    return scenegen.simulate("starss", bank, overrides={"duration_s": 30, "timeline.max_overlap": 1, "seed": 1})


def test_window_is_muted_from_the_event_that_exceeds_its_slots(monophonic_timelines):
    scene, muted_count = monophonic_timelines[0], 0
    windows = scenegen.windows(monophonic_timelines, 2.0, 1, fields=["audio", "activity", "class_id", "direction"])
    for index, window in enumerate(windows[:15]):
        frame_count = (np.flatnonzero(window["audio"].any(axis=0))[-1] + 2400) // 2400
        for frame in range(frame_count):
            assert list_active_labels(window, frame) == list_active_labels(scene, 20 * index + frame)
        assert not window["activity"][:, frame_count:].any()
        muted_count += frame_count < 20
    assert 0 < muted_count < 10


def test_long_window_with_too_few_slots_is_rejected(monophonic_timelines):
    with pytest.raises(scenegen.ScenegenError, match="slots is 2, but"):
        scenegen.windows(monophonic_timelines, 30.0, 2)[0]


def test_fewer_slots_than_simultaneous_sources_is_rejected(bank):
    data = scenegen.simulate("pretrain", bank, overrides={"sources.count": 3, "sources.timing": None})
    with pytest.raises(scenegen.ScenegenError, match="slots is 2, but 3 sources"):
        scenegen.windows(data, 2.0, 2)[0]


def test_window_duration_must_be_a_multiple_of_the_frame_length(monophonic_timelines):
    with pytest.raises(
        scenegen.ScenegenError, match="duration_s must be a positive multiple of the label frame length"
    ):
        scenegen.windows(monophonic_timelines, 1.27)
