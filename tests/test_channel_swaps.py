"""Channel swaps equal a rendering of the rotated or reflected scene."""

import dataclasses

import numpy as np
import physics
import pytest
from helpers import EXTENDED_SOURCES, transform_array_frame

import scenegen
from scenegen.acoustics.arrays import EM32, TETRA
from scenegen.rendering.audio import render_audio
from scenegen.targets.channel_swaps import MIC_SYMMETRIES, YAW_ROTATIONS
from scenegen.targets.maps import draw_maps


def transform_scene(scene, symmetry):
    """Reflect and rotate the scene, including its room, around the array. This does not use `Symmetry.matrix`."""
    cos, sin = np.cos(np.radians(symmetry.yaw_deg)), np.sin(np.radians(symmetry.yaw_deg))
    reflection = np.diag([1, 1 - 2 * symmetry.mirror, 1 - 2 * symmetry.flip])
    matrix = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]) @ reflection
    return transform_array_frame(scene, scene.array_rotation @ matrix.T, symmetry)


def compute_reference_map(scene, source):
    geometry = scene.place(source)
    doa_vectors = (geometry.point_positions - scene.array_position) @ scene.array_rotation / geometry.distance_m
    angles_deg = np.degrees(np.arccos((physics.PIXEL_VECTORS @ doa_vectors.T).max(axis=-1).clip(-1, 1)))
    return 255 * np.exp(-(angles_deg**2) / 32)


@pytest.fixture(scope="module")
def simulation(bank):
    return scenegen.simulate(EXTENDED_SOURCES, bank, overrides={"noise": None, "sources.count": 2, "duration_s": 0.5})


@pytest.mark.parametrize(("array", "symmetries"), [(TETRA, MIC_SYMMETRIES), (EM32, YAW_ROTATIONS)])
def test_selected_channels_equal_the_audio_of_the_transformed_scene(simulation, array, symmetries):
    scene = simulation.scene(0)
    original = render_audio(dataclasses.replace(scene, array=array), simulation.bank).pcm
    for symmetry in symmetries:
        expected = render_audio(transform_scene(scene, symmetry), simulation.bank).pcm
        assert np.abs(original[symmetry.select_channels(array, TETRA)] - expected).max() <= 1, symmetry


@pytest.mark.parametrize("symmetry", dict.fromkeys([*MIC_SYMMETRIES, *YAW_ROTATIONS]))
def test_transformed_maps_equal_the_maps_of_the_transformed_scene(simulation, symmetry):
    scene = transform_scene(simulation.scene(0), symmetry)
    for source, image in zip(scene.sources, symmetry.transform_maps(simulation[0]["maps"])[:, 0], strict=True):
        assert np.abs(image - compute_reference_map(scene, source)).max() <= 1


def test_mic_symmetries_are_eight_distinct_permutations():
    assert len({tuple(symmetry.select_channels(TETRA, TETRA)) for symmetry in MIC_SYMMETRIES}) == 8


def test_yaw_rotations_select_the_published_em32_microphones():
    microphone_ids = [[channel + 1 for channel in yaw.select_channels(EM32, TETRA)] for yaw in YAW_ROTATIONS]
    assert microphone_ids == [[6, 10, 26, 22], [12, 24, 8, 28], [22, 26, 10, 6], [28, 8, 24, 12]]


def test_a_yaw_of_90_degrees_is_not_a_symmetry_of_the_tetrahedron():
    with pytest.raises(ValueError, match="no microphones"):
        YAW_ROTATIONS[1].select_channels(TETRA, TETRA)


@pytest.mark.parametrize(("format", "swap_count"), [("mic", 8), ("foa", 16)])
def test_the_swaps_of_a_format_are_distinct(format, swap_count):
    assert len({(swap.channels, swap.signs) for swap in scenegen.channel_swaps(format)}) == swap_count


@pytest.fixture(scope="module", params=[("mic", "tetra"), ("foa", "foa")], ids=["mic", "foa"])
def swapped_examples(request, bank):
    """A simulation, and its example 0 after each swap of its format."""
    format, array = request.param
    overrides = {"array": array, "noise": None, "duration_s": 0.3, "sources.count": 2, "clips.classes": "laughter"}
    data = scenegen.simulate("sourcebank", bank, overrides=overrides, fields="all")
    example = data[0]
    return data, {swap.symmetry: swap(example) for swap in scenegen.channel_swaps(format)}


def test_swapped_audio_equals_a_rendering_with_the_swapped_array_rotation(swapped_examples):
    data, examples = swapped_examples
    for symmetry, example in examples.items():
        scene = transform_array_frame(data.scene(0), example["array_rotation"], symmetry)
        assert np.abs(render_audio(scene, data.bank).pcm - example["audio"] * 32768).max() <= 1


def test_swapped_directions_match_the_swapped_array_rotation(swapped_examples):
    data, examples = swapped_examples
    scene = data.scene(0)
    for example in examples.values():
        expected = (scene.sources[0].position - scene.array_position) @ example["array_rotation"]
        assert physics.compute_angle_deg(expected, physics.angles_to_vector(*example["direction"][0, 0])) < 1e-3


def test_swapped_maps_match_the_swapped_directions(swapped_examples):
    data, examples = swapped_examples
    for example in examples.values():
        draw_maps(expected := np.zeros_like(example["maps"]), example, data.targets)
        assert np.abs(expected.astype(int) - example["maps"]).max() <= 1


@pytest.mark.parametrize("format", ["mic", "foa"])
def test_swaps_move_only_nonempty_person_boxes(format):
    boxes = np.array([[0.5 - 30 / 360, 0.5 - 10 / 180, 0.1, 0.1], [0, 0, 0, 0]])
    for swap in scenegen.channel_swaps(format):
        x, y = swap({"boxes": boxes})["boxes"][:, :2].T
        actual = physics.angles_to_vector(180 - 360 * x[0], 90 - 180 * y[0])
        assert physics.compute_angle_deg(actual, swap.symmetry.matrix @ physics.angles_to_vector(30, 10)) < 1e-3
        assert x[1] == 0
