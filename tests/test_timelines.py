"""Scenes with a `timeline`: activity statistics, the source pool, and labels."""

import numpy as np
import physics
import pytest
import rooms
from helpers import assert_command_succeeds, make_noise, read_clip_rows, write_audio
from hypothesis import given
from hypothesis import strategies as st

import scenegen
from scenegen.classes import STARSS_CLASSES

LABELS = ["activity", "class_id", "source_id", "direction", "source_position"]
DENSE_TIMELINE = {"timeline": {"overlap_shares": [1, 1, 1, 1, 1, 20, 20], "max_overlap": 6}}


def test_statistics_approximate_starss23(bank):
    overlap_percentages, by_class = rooms.compute_timeline_statistics(bank, 80)
    np.testing.assert_allclose(overlap_percentages, [17.7, 54.1, 23.3, 4.2, 0.6], atol=8)
    speech_percent, speech_elevations, _ = by_class[1]
    _, footstep_elevations, footstep_moving_percent = by_class[6]
    assert 28 < speech_percent < 42 and -16 < speech_elevations[1] < -6
    assert footstep_elevations[1] < -30 and footstep_moving_percent > 60
    assert by_class[7][2] == by_class[10][2] == 0


@given(st.integers(0, 2**32), st.integers(1, 4), st.integers(1, 9), st.sampled_from([2, 10, 50]))
def test_source_pool_satisfies_its_invariants(bank, seed, max_overlap, source_count, frame_rate):
    overrides = {"seed": seed, "duration_s": 20, "sources.count": source_count, "targets.frame_rate": frame_rate}
    overrides |= {"timeline": {"max_overlap": max_overlap, "overlap_shares": [1, 9, 50, 200, 900, 900]}}
    example = scenegen.simulate("starss", bank, overrides=overrides, fields=LABELS)[0]
    is_used = example["class_id"] >= 0
    assert example["activity"].sum(axis=0).max() <= max_overlap
    assert (example["activity"].any(axis=1) == is_used).all()
    assert example["source_id"].max() < source_count
    for source_id in set(example["source_id"][is_used]):
        slots = example["source_id"] == source_id
        class_ids = set(example["class_id"][slots])
        assert example["activity"][slots].sum(axis=0).max() == 1
        assert len(class_ids) == 1 or (class_ids <= set(STARSS_CLASSES.human_ids) and not {0, 1} <= class_ids)
        if class_ids & {7, 10}:  # doors and water taps are static
            assert np.ptp(example["source_position"][slots], axis=(0, 1)).max() == 0


def test_slot_count_grows_with_event_density(bank):
    for example in scenegen.simulate("starss", bank, overrides=DENSE_TIMELINE, fields=LABELS)[:3]:
        assert example["class_id"][-1] == -1 and example["activity"][:, -50:].any()


def test_insufficient_max_events_per_minute_is_rejected(bank):
    with pytest.raises(scenegen.ScenegenError, match="max_events_per_minute"):
        scenegen.simulate("starss", bank, overrides=DENSE_TIMELINE | {"timeline.max_events_per_minute": 10}).scene(0)


@pytest.fixture(scope="module")
def anechoic_example(bank):
    """200 label frames of FOA audio without reverberation, noise or interferers."""
    overrides = {"noise": None, "interferers": None, "duration_s": 20, "sources.moving.share": 0.5}
    overrides |= rooms.ANECHOIC_ROOM | {"array": "foa", "recorder": None}
    return scenegen.simulate("starss", bank, overrides=overrides)[0]


def test_audio_is_silent_between_labeled_events(anechoic_example):
    frames, active_counts = anechoic_example["audio"].reshape(4, 200, -1), anechoic_example["activity"].sum(axis=0)
    is_inactive = np.convolve(active_counts, np.ones(3), "same") == 0
    assert is_inactive.any() and not frames[:, is_inactive].any()


def test_intensity_vector_matches_labeled_doa(anechoic_example):
    frames, activity = anechoic_example["audio"].reshape(4, 200, -1), anechoic_example["activity"]
    active_counts = activity.sum(axis=0)
    has_single_source = (active_counts == 1) & (np.convolve(active_counts, np.ones(3), "same") <= 3)
    indices = np.flatnonzero(has_single_source & (frames[0].std(axis=1) > 3e-3))
    estimated_doas = np.einsum("cft,ft->fc", frames[[3, 1, 2]], frames[0])[indices]
    labeled_doas = physics.angles_to_vector(*anechoic_example["direction"][activity.argmax(axis=0)[indices], indices].T)
    assert len(indices) > 40 and physics.compute_angle_deg(estimated_doas, labeled_doas).max() < 4


def test_talkers_map_one_to_one_to_voices(tmp_path):
    manifest, bank, lines = tmp_path / "clips.csv", tmp_path / "bank", ["path,class,group,split"]
    for talker, take in np.ndindex(5, 3):
        path = write_audio(tmp_path / f"{talker}{take}.wav", make_noise((talker, take), 2))
        lines.append(f"{path},male_speech,{talker},train")
    manifest.write_text("\n".join(lines))
    assert_command_succeeds("bank", "build", "--manifest", manifest, "--out", bank, "--workers", 1)
    voices = [row["group"] for row in read_clip_rows(bank)]
    overrides = {"clips.classes": ["male_speech"], "sources.count": 3, "interferers": None}
    for example in scenegen.simulate("starss", bank, overrides=overrides, fields=["clip", "source_id"])[:5]:
        events = zip(example["source_id"], example["clip"], strict=True)
        pairs = {(source_id, voices[clip]) for source_id, clip in events if clip >= 0}
        assert len(pairs) == len({source_id for source_id, _ in pairs}) == len({voice for _, voice in pairs}) > 1
