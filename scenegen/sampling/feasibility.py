"""Checks, made before any scene is rendered, that the rooms of a recipe can hold its sources."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from scenegen.acoustics.rooms import Room
from scenegen.measured.rooms import RirSet
from scenegen.recipe.loading import reload_recipe
from scenegen.recipe.models import Recipe
from scenegen.recipe.sources import DEFAULT_CLASS_RULES
from scenegen.sampling import stream_names
from scenegen.sampling.placement import PlacementRequest
from scenegen.sampling.random_streams import make_rng_factory, pick_item
from scenegen.sampling.room_layout import MAX_TRIAL_ATTEMPTS, sample_layout, sample_layout_in_room
from scenegen.sampling.rooms import get_size_limits, sample_floor_plan, validate_room_rules
from scenegen.sampling.simulated_placement import SimulatedRoomSampler
from scenegen.scene.room_constraints import PlacementError
from scenegen.support.errors import ScenegenError, format_count, format_names

TRIAL_COUNT = 8  # layouts that are sampled for each worst case


def _validate_heights(recipe: Recipe) -> None:
    """Raise ScenegenError if the array or a class is always above the highest ceiling."""
    class_heights = {
        f"sources.by_class.{name}": rules.height_m for name, rules in (recipe.sources.by_class or {}).items()
    }
    for key, heights in ({"pose": recipe.pose.height_m} | class_heights).items():
        if heights and heights.low > recipe.room.height_m.high:
            raise ScenegenError(
                f"{key}.height_m is {heights.low:g} m or more, but no room is higher than "
                f"{recipe.room.height_m.high:g} m (room.height_m); "
                f"reduce {key}.height_m, or increase room.height_m"
            )


def count_max_simultaneous_sources(recipe: Recipe) -> int:
    """Return the maximum number of sampled sources that need separate positions.

    In a timeline these are only the sources that are active at the same time.
    """
    count = int(recipe.sources.count.high)
    if not recipe.timeline:
        return count
    return min(count, recipe.max_concurrent_segments, len(recipe.timeline.overlap_shares) - 1)


def validate_room_capacity(recipe: Recipe) -> None:
    """Raise ScenegenError if the smallest or largest room cannot have the recipe's RT60 or hold its sources.

    The worst case has the maximum number of sources, each with the maximum extent.
    """
    if not recipe.has_simulated_rooms:
        return
    validate_room_rules(recipe.room)
    _validate_heights(recipe)
    if recipe.has_explicit_placement:
        return  # rooms are resampled until the sources fit, which `validate_placement` checks
    worst_case: dict[str, float] = {"seed": 0}
    if extended := recipe.sources.extended:
        worst_case["sources.extended.radius_deg"] = extended.radius_deg.high
    if recipe.room.shapes and recipe.room.shapes.share:
        worst_case["room.shapes.share"] = 1
    recipe, source_count = reload_recipe(recipe, worst_case), count_max_simultaneous_sources(recipe)
    class_requests = [PlacementRequest(recipe.sources.get_class_rules(name)) for name in recipe.clips.classes]
    interferer_requests = [PlacementRequest(None)] * int(recipe.interferers.count.high if recipe.interferers else 0)
    # The largest room is tested too, because most of its positions may be too far from the array.
    for trial, size in enumerate(get_size_limits(recipe.room) * TRIAL_COUNT):
        get_rng, room = make_rng_factory(recipe, trial), Room(size, 0, 0)
        if recipe.room.shapes:
            room = replace(room, plan=sample_floor_plan(get_rng(stream_names.FLOOR_PLAN), recipe.room.shapes, size))
        sampler, rng = SimulatedRoomSampler(room, recipe), get_rng(stream_names.TRIAL_CLASSES)
        requests = [pick_item(rng, class_requests) for _ in range(source_count)] + interferer_requests
        sample_layout_in_room(recipe, get_rng, sampler, requests, MAX_TRIAL_ATTEMPTS)
        for request in dict.fromkeys(class_requests) if recipe.sources.by_class and source_count else ():
            sample_layout_in_room(recipe, get_rng, sampler, [request], MAX_TRIAL_ATTEMPTS)


def _count_min_sampled_sources(recipe: Recipe) -> int:
    """Return the minimum number of sampled sources that need separate positions in a scene that has any source."""
    count = recipe.sources.count
    counts = count.values if count.kind == "choice" else (count.low, min(count.low + 1, count.high))
    min_count = int(min((value for value in counts if value or recipe.sources.placed), default=0))
    return min(min_count, 1) if recipe.timeline else min_count


def _can_hold_sources(recipe: Recipe, rir_set: RirSet, requests: Sequence[PlacementRequest]) -> bool:
    try:
        sample_layout(recipe, make_rng_factory(recipe, 0), requests, [rir_set], max_attempts=MAX_TRIAL_ATTEMPTS)
    except PlacementError:
        return False
    return True


def _describe_rir_set(rir_set: RirSet) -> str:
    distances_m = np.linalg.norm(rir_set.offsets, axis=1)
    extent = f"{distances_m.min():.3g} to {distances_m.max():.3g} m" if rir_set.has_distances else "unknown distances"
    return f"{rir_set.name} ({format_count(len(distances_m), 'position')} at {extent})"


def validate_rir_sets(recipe: Recipe, rir_sets: Sequence[RirSet]) -> list[str]:
    """Raise ScenegenError if one of `rir_sets` can never have sources, or return a notice if the recipe allows that."""
    if not (rir_sets and recipe.room.measured):
        return []
    rules, sampled_count = recipe.sources, _count_min_sampled_sources(recipe)
    requests = [PlacementRequest(DEFAULT_CLASS_RULES, source) for source in rules.placed]
    requests += [PlacementRequest(DEFAULT_CLASS_RULES)] * sampled_count
    if not (unusable := [rir_set for rir_set in rir_sets if not _can_hold_sources(recipe, rir_set, requests)]):
        return []
    keys = ["placed"] * bool(rules.placed) + ["count"] * (sampled_count > 1)
    keys += [
        key for key in ("distance_m", "max_distance_m", "min_distance_m", "min_separation_deg") if getattr(rules, key)
    ]
    message = (
        f"room.measured: no scene can have sources in {format_names(list(map(_describe_rir_set, unusable)))}, "
        f"because of {' or '.join(f'sources.{key}' for key in keys)}"
    )
    # An explicit DOA or distance selects the rooms that have such a position, so skipping the others is intended.
    if recipe.room.measured.skip_unusable or any(source.has_position for source in rules.placed):
        return [f"{message}."]
    raise ScenegenError(f"{message}. Change that key, or --set room.measured.skip_unusable=true")
