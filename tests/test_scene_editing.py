"""Comparing, printing, editing and validating `Scene` records."""

from dataclasses import replace

import numpy as np
import physics
import pytest
from helpers import assert_same_example
from scene_recipes import make_explicit_recipe

import scenegen


@pytest.fixture(scope="module", params=["sourcebank", "realistic", "separation"])
def shipped_simulation(bank, request):
    return scenegen.simulate(request.param, bank, fields="all")


def test_scenes_compare_by_value(shipped_simulation):
    for index in range(4):
        assert shipped_simulation.scene(index) == shipped_simulation.scene(index) != shipped_simulation.scene(index + 1)


def test_unedited_scene_renders_as_its_example(shipped_simulation):
    for index in range(4):
        assert_same_example(shipped_simulation.render(shipped_simulation.scene(index)), shipped_simulation[index])


def test_scene_repr_is_a_summary(shipped_simulation):
    text = repr(shipped_simulation.scene(0))
    assert text.startswith("Scene of ") and "array(" not in text


@pytest.fixture(scope="module")
def simulation(bank):
    """One source at (3, 2, 1.5) m, which is 1 m in front of the array."""
    return scenegen.simulate(make_explicit_recipe({"position_m": [3, 2, 1.5], "class": "water_tap"}), bank)


@pytest.fixture(scope="module")
def scene(simulation):
    return simulation.scene(0)


def test_moving_a_source_changes_its_doa(simulation, scene):
    example = simulation.render(replace(scene, sources=[replace(scene.sources[0], position=[2, 4, 1.5])]))
    np.testing.assert_allclose(example["direction"][0, 0], (90, 0), atol=1e-3)
    estimated_doa = physics.estimate_doa(example["audio"], 48000)
    assert physics.compute_angle_deg(estimated_doa, physics.angles_to_vector(90, 0)) < 3


def test_moving_the_array_changes_the_doa_label(simulation, scene):
    example = simulation.render(replace(scene, array_position=[4, 2, 1.5]))
    np.testing.assert_allclose(example["direction"][0, 0, 0] % 360, 180)


def test_added_source_gets_a_map(simulation, scene):
    sources = [replace(scene.sources[0], position=[2, 4, 1.5]), scene.sources[0]]
    assert simulation.render(replace(scene, sources=sources))["maps"].any(axis=(1, 2, 3)).sum() == 2


def test_scene_without_sources_is_silent(simulation, scene):
    assert not simulation.render(replace(scene, sources=[]))["audio"].any()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"position": [2, 9, 1]}, r": position \(2, 9, 1\) m is outside"),
        ({"position": [2, np.nan, 1]}, r"\.position must be three finite numbers"),
        ({"level_db": 200}, r"\.level_db must be from -200 to 100, got 200"),
        ({"class_id": 13}, r"\.class_id must be from 0 to 12, got 13"),
    ],
)
def test_invalid_source_is_rejected_with_its_index(simulation, scene, changes, message):
    with pytest.raises(scenegen.ScenegenError, match=rf"sources\[1\]{message}"):
        simulation.render(replace(scene, sources=[scene.sources[0], replace(scene.sources[0], **changes)]))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sample_rate": 96000}, "sample_rate must be from 8000 to 48000, got 96000"),
        ({"array_position": [7, 2, 1]}, r"array_position: the array at \(7, 2, 1\) m.* is outside"),
        ({"array_rotation": np.ones((3, 3))}, "array_rotation must be an orthonormal"),
        ({"microphone_gains": np.ones((2, 1))}, r"microphone_gains must be None or have the shape \(4, 1\)"),
    ],
)
def test_invalid_scene_attribute_is_rejected_by_name(simulation, scene, changes, message):
    with pytest.raises(scenegen.ScenegenError, match=message):
        simulation.render(replace(scene, **changes))
