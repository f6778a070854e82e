"""Sources that start before the scene does (`sources.lead_in_s`)."""

from dataclasses import replace

import numpy as np
import physics
import pytest
import rooms

import scenegen


def test_scene_with_a_lead_in_equals_the_end_of_a_longer_scene(bank):
    overrides = rooms.SINGLE_SOURCE | rooms.STATIC_POINT_SOURCES | {"recorder": None, "clips.classes": "water_tap"}
    overrides |= {"duration_s": 0.6, "sources.lead_in_s": 0.3, "sources.gated": True}
    dataset = scenegen.simulate("realistic", bank, overrides=overrides)
    scenes = [scene for scene in map(dataset.scene, range(12)) if scene.sources[0].excerpt.audible[0][0] < -5]
    assert len(scenes) > 4
    for scene in scenes:
        (source,), excerpt = scene.sources, scene.sources[0].excerpt
        spans = {name: tuple((a + 30, b + 30) for a, b in getattr(excerpt, name)) for name in ("gates", "audible")}
        delayed_source = replace(source, excerpt=replace(excerpt, offset_hops=excerpt.offset_hops - 30, **spans))
        actual = dataset.render(scene)
        longer = dataset.render(replace(scene, sources=[delayed_source], samples=scene.samples + 14400))
        expected = longer["audio"][:, 14400:]
        assert physics.compute_error_db(actual["audio"], expected * actual["audio"].std() / expected.std()) < -45
        assert actual["activity"][0, 1:].tolist() == longer["activity"][0, 4:].tolist()


@pytest.fixture(scope="module")
def framed_examples(bank):
    """The W channel [60 frames, samples] and the activity [60] of scenes with a lead-in."""
    overrides = rooms.FREE_FIELD_FOA | {"duration_s": 0.6, "sources.lead_in_s": 0.5, "sources.level_db": -30}
    overrides |= {"sources.gated": True, "targets.frame_rate": 100, "targets.maps": False}
    examples = scenegen.simulate("realistic", bank, overrides=overrides | {"clips.classes": "male_speech"})[:25]
    return [(example["audio"][0].reshape(60, -1), example["activity"][0]) for example in examples]


def test_source_level_excludes_the_lead_in(framed_examples):
    for frames, is_active in framed_examples:
        assert 10 * np.log10(np.square(frames[is_active]).mean()) == pytest.approx(-30, abs=1)


def test_inactive_frames_are_silent_with_a_lead_in(framed_examples):
    for frames, is_active in framed_examples:
        assert not frames[np.convolve(is_active, np.ones(7), "same") == 0].any()
