"""Sampling of simulated rooms: size, floor plan, materials, air absorption and RT60."""

import math
from dataclasses import replace
from random import Random

import numpy as np

from scenegen.acoustics import SPEED_OF_SOUND
from scenegen.acoustics.rooms import (
    DECAY_NEPERS,
    Room,
    apply_rt60,
    apply_surface_absorption,
    compute_air_absorption,
    load_material_table,
)
from scenegen.recipe.rooms import Room as RoomRules
from scenegen.recipe.rooms import Shapes
from scenegen.sampling import stream_names
from scenegen.sampling.random_streams import RngFactory, pick_item
from scenegen.support.errors import ScenegenError, suggest_alternative

_MIN_ABSORPTION = 0.01  # of the most reflective walls


def get_size_limits(rules: RoomRules) -> tuple[np.ndarray, np.ndarray]:
    """Return the smallest and the largest room size [3] that `rules` allow, in meters."""
    dimensions = (rules.length_m, rules.width_m, rules.height_m)
    return np.array([axis.low for axis in dimensions], float), np.array([axis.high for axis in dimensions], float)


def format_room_size(size: np.ndarray) -> str:
    """Format `size` [3] for an error message, with the recipe keys that set it."""
    return f"{' × '.join(f'{length:.3g}' for length in size)} m (length_m, width_m, height_m)"


def validate_room_rules(rules: RoomRules) -> None:
    """Raise ScenegenError for an unknown material, or for an RT60 that some room size cannot have."""
    for surface, names in rules.materials or ():
        for name in set(names) - load_material_table().keys():
            raise ScenegenError(
                f"room.materials.{surface}: unknown material '{name}'; "
                f"{suggest_alternative(name, load_material_table())}"
            )
    if rules.rt60_s is None:
        return
    min_size, max_size = get_size_limits(rules)
    # Sabine's formula, for the largest room with absorption 1 and for the smallest room with _MIN_ABSORPTION.
    min_rt60_s, max_rt60_s = (
        DECAY_NEPERS * Room(size, 0, 0).mean_free_path / SPEED_OF_SOUND for size in (max_size, min_size)
    )
    max_rt60_s /= _MIN_ABSORPTION
    if rules.rt60_s.low < min_rt60_s:
        raise ScenegenError(
            f"room.rt60_s: {rules.rt60_s.low:g} s is too short for a room of {format_room_size(max_size)}; "
            f"the minimum, with fully absorbing walls, is {math.ceil(min_rt60_s * 100) / 100:g} s. "
            "Increase room.rt60_s, or reduce the room size"
        )
    if rules.rt60_s.high > max_rt60_s:
        raise ScenegenError(
            f"room.rt60_s: {rules.rt60_s.high:g} s is too long for a room of {format_room_size(min_size)}; "
            f"the maximum, with absorption {_MIN_ABSORPTION}, is {math.floor(max_rt60_s * 100) / 100:g} s. "
            "Reduce room.rt60_s, or increase the room size"
        )


def _sample_named_plan(rng: Random, name: str) -> np.ndarray:
    """Return the corners [n, 2] of the shape `name`, with random proportions, reflection and order of axes."""
    a, b, c = (0.25 + 0.25 * rng.random() for _ in range(3))
    plans = {
        "l": [(0, 0), (1, 0), (1, 1 - b), (1 - a, 1 - b), (1 - a, 1), (0, 1)],
        "t": [(0, 0), (1, 0), (1, 1 - b), (1 - a / 2, 1 - b), (1 - a / 2, 1), (c / 2, 1), (c / 2, 1 - b), (0, 1 - b)],
        "trapezoid": [(0, 0), (1, 0), (1 - a / 2, 1), (c - 0.25, 1)],
    }
    signs = [pick_item(rng, (-1, 1)), pick_item(rng, (-1, 1))]
    return (np.array(plans[name]) * signs)[:, :: pick_item(rng, (-1, 1))]


def sample_floor_plan(rng: Random, shapes: Shapes, room_size: np.ndarray) -> np.ndarray | None:
    """Return counter-clockwise corners [n, 2] scaled to `room_size`, or None for a shoebox room."""
    if rng.random() >= shapes.share:
        return None
    plan = pick_item(rng, shapes.plans)
    corners = _sample_named_plan(rng, plan) if isinstance(plan, str) else np.array(plan, float)
    corners = (corners - corners.min(axis=0)) / np.ptp(corners, axis=0) * room_size[:2]
    x, y = corners.T
    return corners if x @ np.roll(y, -1) > y @ np.roll(x, -1) else corners[::-1].copy()


def sample_room(rules: RoomRules, get_rng: RngFactory) -> Room:
    """Sample a simulated room from the `room` section of a recipe."""
    rng = get_rng(stream_names.ROOM)
    length, width = rules.length_m.draw_value(rng), rules.width_m.draw_value(rng)
    size = np.array([length, width, rules.height_m.draw_value(rng, max_value=min(length, width))], float)
    room = Room(size, rules.absorption.draw_value(rng), rules.max_order)
    if rules.shapes:
        room = replace(room, plan=sample_floor_plan(get_rng(stream_names.FLOOR_PLAN), rules.shapes, size))
    if materials := rules.materials:
        rng = get_rng(stream_names.MATERIALS)
        floor, ceiling = pick_item(rng, materials.floor), pick_item(rng, materials.ceiling)
        names = [*(pick_item(rng, materials.walls) for _ in room.corners), floor, ceiling]
        room = apply_surface_absorption(room, np.array([load_material_table()[name] for name in names]))
    if rules.air:
        humidity_percent = rules.air.humidity_percent.draw_value(get_rng(stream_names.HUMIDITY))
        room = replace(room, air_per_m=compute_air_absorption(humidity_percent))
    return apply_rt60(room, rules.rt60_s.draw_value(get_rng(stream_names.RT60))) if rules.rt60_s else room
