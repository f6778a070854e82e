"""Weighted mixtures of datasets."""

import numpy as np
from helpers import assert_same_example
from hypothesis import given
from hypothesis import strategies as st

import scenegen


@given(st.lists(st.tuples(st.integers(1, 300), st.floats(0.1, 5)), min_size=1, max_size=3))
def test_a_blend_covers_all_examples_in_the_requested_proportions(bank, part_settings):
    parts = [scenegen.simulate({"scenes": scene_count}, bank) for scene_count, _ in part_settings]
    weights = np.array([weight for _, weight in part_settings])
    blend = scenegen.blend(parts, weights)
    locations = list(map(blend.locate_example, range(len(blend))))
    assert set(locations) == {
        (part_index, index) for part_index, part in enumerate(parts) for index in range(len(part))
    }
    draw_counts = np.bincount([part_index for part_index, _ in locations])
    np.testing.assert_allclose(draw_counts, weights / weights.sum() * len(blend), atol=3)


def test_windows_of_a_blend_use_the_map_settings_of_each_part(bank):
    overrides = {"scenes": 1, "sources.count": 1, "targets.maps": False}
    parts = [
        scenegen.simulate("pretrain", bank, overrides=overrides | {"targets.sigma_deg": sigma_deg})
        for sigma_deg in (4, 16)
    ]
    windows = scenegen.windows(scenegen.blend(parts, [1, 1]), 2.0, 1, fields="maps")
    for part, window in zip(parts, windows, strict=True):
        assert_same_example(window, scenegen.windows(part, 2.0, 1, fields="maps")[0])
