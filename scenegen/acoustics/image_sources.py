"""The image source method: in closed form for shoebox rooms, and by pyroomacoustics for other floor plans."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from scenegen.acoustics import SPEED_OF_SOUND
from scenegen.acoustics.rooms import Room
from scenegen.support.jit import compile_kernel


class ImageSources(NamedTuple):
    """The I image sources of each of P points. An axis of length 1 applies to all points."""

    positions: np.ndarray  # [P, 3, I]
    orders: np.ndarray  # [P or 1, I]; padded with −1 for a point that has fewer image sources
    reflection_counts: np.ndarray  # [P or 1, I, surfaces]
    departures: np.ndarray | None = None  # [P, 3, I]: the direction in which each path leaves its point, unnormalized


def _compute_mirror_parameters(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Describe the image rooms at the lattice indices `cells` of an axis.

    Return their shifts in room lengths, their signs, and their reflection counts at the lower and the upper wall.
    """
    parities, upper_counts = cells % 2, np.abs(cells + (cells > 0)) // 2
    return (cells + parities).astype(np.float64), 1.0 - 2 * parities, np.abs(cells) - upper_counts, upper_counts


@lru_cache(maxsize=4)
def _build_lattice(max_order: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the shifts [3, I], signs [3, I], orders [1, I] and reflection counts [1, I, 6] of a shoebox room."""
    steps = np.abs(np.arange(-max_order, max_order + 1, dtype=np.int16))
    cells = np.array(np.nonzero(steps[:, None, None] + steps[:, None] + steps <= max_order), order="C") - max_order
    shifts, signs, lower, upper = _compute_mirror_parameters(cells)
    reflection_counts = np.stack([lower[1], upper[0], upper[1], lower[0], lower[2], upper[2]], axis=-1).astype(np.int8)
    return shifts, signs, np.abs(cells).sum(axis=0)[None], reflection_counts[None]


@compile_kernel
def _mirror_points(points: np.ndarray, room_size: np.ndarray, shifts: np.ndarray, signs: np.ndarray) -> np.ndarray:
    positions = np.empty((len(points), 3, shifts.shape[1]))
    for point in range(len(points)):
        for axis in range(3):
            coordinate, length = points[point, axis], room_size[axis]
            for image in range(shifts.shape[1]):
                positions[point, axis, image] = coordinate * signs[axis, image] + length * shifts[axis, image]
    return positions


def compute_shoebox_image_sources(room_size: np.ndarray, points: np.ndarray, max_order: int) -> ImageSources:
    """Return the image sources of `points` [P, 3] in a shoebox room that extends from the origin to `room_size`."""
    shifts, signs, orders, reflection_counts = _build_lattice(max_order)
    return ImageSources(_mirror_points(points, room_size, shifts, signs), orders, reflection_counts)


@compile_kernel
def _compute_min_distance(positions: np.ndarray, orders: np.ndarray, order: int, origin: np.ndarray) -> float:
    squares = (positions[0] - origin[0]) ** 2 + (positions[1] - origin[1]) ** 2 + (positions[2] - origin[2]) ** 2
    return np.sqrt(squares[orders == order].min())


def compute_next_order_distance_m(
    room_size: np.ndarray, point: np.ndarray, receiver_position: np.ndarray, order: int
) -> float:
    """Return the length of the shortest path from `point` that has more than `order` reflections in a shoebox room."""
    images = compute_shoebox_image_sources(room_size, point[None], order + 1)
    return _compute_min_distance(images.positions[0], images.orders[0], order + 1, receiver_position)


def _create_2d_engine(plan: np.ndarray, max_order: int, receiver_position: np.ndarray) -> Any:
    """Create pyroomacoustics' C++ engine directly. Its Python `Room` is too slow to build for every RIR.

    Wall `w` halves the amplitude in band `w` only, so an image's attenuations encode its reflection count per wall.
    """
    from pyroomacoustics import libroom

    wall_count = len(plan)
    walls = [
        libroom.Wall2D(plan[[w, (w + 1) % wall_count]].T, absorption, np.zeros(wall_count))
        for w, absorption in enumerate(0.75 * np.eye(wall_count))
    ]
    unused_ray_settings = (1e-7, 1.0, 0.5, 0.004, False)
    engine = libroom.Room2D(walls, list(range(wall_count)), [], SPEED_OF_SOUND, max_order, *unused_ray_settings)
    engine.add_mic(receiver_position[:2])
    return engine


@compile_kernel
def _extrude_image_sources(
    images: tuple[np.ndarray, ...],
    images_2d: tuple[np.ndarray, ...],
    layers: tuple[np.ndarray, ...],
    heights: tuple[float, float],
    receiver_position: np.ndarray,
) -> None:
    """Fill one point's 3D `images` by mirroring `images_2d` vertically. `heights` are the point's and the room's."""
    positions, orders, reflection_counts, departures = images
    positions_2d, orders_2d, attenuations, departures_2d = images_2d
    shifts, signs, floor_counts, ceiling_counts = layers
    index = 0
    for image in range(len(orders_2d)):
        x, y = positions_2d[0, image], positions_2d[1, image]
        horizontal_distance = math.hypot(receiver_position[0] - x, receiver_position[1] - y)
        for layer in range(len(shifts)):
            order = orders_2d[image] + floor_counts[layer] + ceiling_counts[layer]
            if order > len(shifts) // 2:
                continue
            z = heights[0] * signs[layer] + heights[1] * shifts[layer]
            positions[0, index], positions[1, index], positions[2, index], orders[index] = x, y, z, order
            for wall in range(len(attenuations)):
                reflection_counts[index, wall] = 1 - math.frexp(attenuations[wall, image] * 1.2)[1]  # −log2, rounded
            reflection_counts[index, -2], reflection_counts[index, -1] = floor_counts[layer], ceiling_counts[layer]
            departures[0, index], departures[1, index] = (
                departures_2d[0, image] * horizontal_distance,
                departures_2d[1, image] * horizontal_distance,
            )
            departures[2, index] = (receiver_position[2] - z) * signs[layer]
            index += 1


def _compute_polygon_image_sources(
    room: Room, points: np.ndarray, receiver_position: np.ndarray, with_departures: bool
) -> ImageSources:
    """Extrude the 2D image sources of the floor plan. Vertical walls occlude the same ones at every height."""
    engine, all_images_2d = _create_2d_engine(room.corners, room.max_order, receiver_position), []
    for point in points:
        engine.image_source_model(point[:2])
        departures_2d = np.nan_to_num(engine.source_directions) if with_departures else engine.sources
        results = (engine.sources, engine.orders, engine.attenuations, departures_2d)
        all_images_2d.append(tuple(np.array(result, order="C") for result in results))
    max_images = max(int((2 * (room.max_order - images_2d[1]) + 1).sum()) for images_2d in all_images_2d)
    positions, departures = np.zeros((2, len(points), 3, max_images))
    orders = np.full((len(points), max_images), -1)
    reflection_counts = np.zeros((len(points), max_images, len(room.corners) + 2), np.int8)
    layers = _compute_mirror_parameters(np.arange(-room.max_order, room.max_order + 1))
    for images, images_2d, height in zip(
        zip(positions, orders, reflection_counts, departures, strict=True), all_images_2d, points[:, 2], strict=True
    ):
        _extrude_image_sources(images, images_2d, layers, (height, room.size[2]), receiver_position)
    return ImageSources(positions, orders, reflection_counts, departures if with_departures else None)


def compute_image_sources(
    room: Room, points: np.ndarray, receiver_position: np.ndarray, *, with_departures: bool = False
) -> ImageSources:
    """Return the image sources of `points` [P, 3], up to `room.max_order`, that are visible from the receiver."""
    if room.plan is not None:
        return _compute_polygon_image_sources(room, points, receiver_position, with_departures)
    images = compute_shoebox_image_sources(room.size, points, room.max_order)
    if not with_departures:
        return images
    signs = _build_lattice(room.max_order)[1]
    return images._replace(departures=(receiver_position[:, None] - images.positions) * signs)
