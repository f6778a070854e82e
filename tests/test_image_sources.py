"""The image source method against pyroomacoustics."""

from dataclasses import replace

import numpy as np
import pyroomacoustics as pra
import pytest
from helpers import PLAIN_ROOMS
from hypothesis import given
from hypothesis import strategies as st

import scenegen
from scenegen.acoustics.image_sources import compute_image_sources, compute_shoebox_image_sources
from scenegen.acoustics.rooms import Room


def sort_rows(rows):
    return rows[np.lexsort(np.round(rows + 1e-4, 2).T)]


@given(st.integers(0, 2**32), st.integers(0, 7))
def test_shoebox_image_sources_match_pyroomacoustics(seed, max_order):
    rng = np.random.default_rng(seed)
    size = rng.uniform(2, 10, 3)
    point = size * rng.uniform(0.1, 0.9, 3)
    reference = pra.ShoeBox(size, max_order=max_order).add_source(point).add_microphone(size / 2)
    reference.image_source_model()
    positions, (orders,), *_ = compute_shoebox_image_sources(size, point[None], max_order)
    distances = np.linalg.norm(positions[0].T[:, None] - reference.sources[0].images.T, axis=-1)
    assert sorted(distances.argmin(axis=1)) == list(range(distances.shape[1]))
    assert distances.min(axis=1).max() < 1e-4  # pyroomacoustics uses float32
    assert np.array_equal(orders, reference.sources[0].orders[distances.argmin(axis=1)])


@pytest.fixture(scope="module")
def polygon_scenes(bank):
    """Scenes with polygonal floor plans, each paired with the equivalent 3D pyroomacoustics room."""
    overrides = {"room.shapes.share": 1, "sources.extended": None, "room.max_order": 3}
    pairs = []
    for scene in map(scenegen.simulate(PLAIN_ROOMS, bank, overrides=overrides).scene, range(6)):
        reference = pra.Room.from_corners(scene.room.plan.T, max_order=3)
        reference.extrude(scene.room.size[2])
        reference.add_source(scene.sources[0].position).add_microphone(scene.array_position).image_source_model()
        pairs.append((scene, reference))
    return pairs


def test_polygon_image_sources_match_pyroomacoustics(polygon_scenes):
    for scene, reference in polygon_scenes:
        actual = compute_image_sources(scene.room, scene.place(scene.sources[0]).point_positions, scene.array_position)
        expected = reference.sources[0].images
        np.testing.assert_allclose(sort_rows(actual.positions[0].T), sort_rows(expected.T), atol=1e-3)


def test_polygon_room_volume_matches_pyroomacoustics(polygon_scenes):
    for scene, reference in polygon_scenes:
        assert scene.room.volume == pytest.approx(reference.get_volume(), rel=1e-5)


@given(st.integers(0, 2**32))
def test_rectangular_floor_plan_has_the_reflection_counts_of_a_shoebox(seed):
    rng = np.random.default_rng(seed)
    shoebox = Room(rng.uniform(2, 10, 3), 0.3, 4)
    point, receiver_position = shoebox.size * rng.uniform(0.1, 0.9, (2, 3))
    tables = []
    for room in (shoebox, replace(shoebox, plan=shoebox.corners)):
        images = compute_image_sources(room, point[None], receiver_position)
        tables.append(sort_rows(np.hstack([images.positions[0].T, images.reflection_counts[0]])))
    np.testing.assert_allclose(*tables, atol=1e-3)
