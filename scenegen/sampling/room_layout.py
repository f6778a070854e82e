"""Sampling of a layout: the room, the array pose, and a position for each source."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from random import Random

from scenegen.acoustics import SPEED_OF_SOUND
from scenegen.bank.format import HOPS_PER_S
from scenegen.measured.rooms import RirSet
from scenegen.recipe.models import Recipe
from scenegen.recipe.sources import Sources
from scenegen.sampling import stream_names
from scenegen.sampling.array_and_noise import make_array
from scenegen.sampling.explicit_sources import sample_explicit_placement
from scenegen.sampling.measured_placement import MeasuredRoomSampler
from scenegen.sampling.patches import sample_patch
from scenegen.sampling.placement import Placement, PlacementContext, PlacementRequest, RoomSampler, find_position
from scenegen.sampling.random_streams import RngFactory, pick_item
from scenegen.sampling.rooms import sample_room
from scenegen.sampling.simulated_placement import SimulatedRoomSampler
from scenegen.scene.records import POINT, Patch, SourceGeometry, compute_trajectory_points
from scenegen.scene.room_constraints import PlacementError, get_room_constraints

# A recipe is accepted only if its worst case succeeds within few attempts, so the limit for a scene is never reached.
MAX_TRIAL_ATTEMPTS, _MAX_SCENE_ATTEMPTS = 20, 2000
_ROOM_ATTEMPT_FACTOR = 20  # applies if the room is resampled too, since an explicit position may exclude most rooms

Layout = tuple[PlacementContext, list[Placement]]


def _list_constraints(rules: Sources, diagonal_m: float, max_distance_m: float) -> list[str]:
    """Describe the constraints on source positions that apply in every type of room, each with its recipe key."""
    is_eased = rules.lowest_distance_m < rules.min_distance_m
    constraints = [f"{rules.lowest_distance_m:g} m apart (sources.{'eased' if is_eased else 'min'}_distance_m)"]
    if rules.extended:
        constraints.append("non-overlapping (sources.extended.radius_deg)")
    if distances := rules.distance_m:
        constraints.append(f"{distances.low:g} to {distances.high:g} m from the array (sources.distance_m)")
    if rules.min_separation_deg:
        constraints.append(f"{rules.min_separation_deg:g}° apart (sources.min_separation_deg)")
    if max_distance_m == rules.max_distance_m:
        constraints.append(f"within {max_distance_m:g} m of the array (sources.max_distance_m)")
    elif max_distance_m < diagonal_m:
        constraints.append(f"within the {max_distance_m:.3g} m that sound travels before the scene ends (duration_s)")
    return constraints


def sample_layout_in_room(
    recipe: Recipe, get_rng: RngFactory, sampler: RoomSampler, requests: Sequence[PlacementRequest], max_attempts: int
) -> Layout:
    """Sample the array pose and then each source. Raise PlacementError if they fit in none of `max_attempts` poses."""
    rules, array = recipe.sources, make_array(recipe.array, recipe.sample_rate)
    extended = rules.extended if sampler.has_configurable_transducers else None
    patches = [
        sample_patch(get_rng(stream_names.SOURCE_PATCH.format(slot)), extended)
        if extended and request.class_rules
        else POINT
        for slot, request in enumerate(requests)
    ]
    rngs = [get_rng(stream_names.SOURCE_POSITION.format(slot)) for slot in range(len(requests))]
    max_distance_m = min((recipe.duration_s - 2 / HOPS_PER_S) * SPEED_OF_SOUND, rules.max_distance_m or math.inf)

    def try_position_sources(context: PlacementContext) -> list[Placement] | None:
        placements: list[Placement] = []
        for slot, (rng, patch, request) in enumerate(zip(rngs, patches, requests, strict=True)):
            neighbors = [placement.geometry for placement in placements]
            if request.explicit_source and request.explicit_source.has_position:
                placement = sample_explicit_placement(
                    rng,
                    f"sources.placed.{slot}",
                    context,
                    request,
                    array=array,
                    patch=patch,
                    neighbors=neighbors,
                    duration_s=recipe.duration_s,
                )
                if placement.trajectory:
                    path = compute_trajectory_points(placement.geometry.position, placement.trajectory)
                    context = context.add_occupied_path(path)
            elif geometry := _find_requested_position(rng, context, request, patch, neighbors, recipe.duration_s):
                placement = Placement(patch, geometry)
            else:
                return None
            placements.append(placement)
        return placements

    for pose in filter(None, itertools.islice(sampler.generate_array_poses(get_rng, array), max_attempts)):
        if recipe.pose.position_m:
            get_room_constraints(sampler.room).validate_array_pose("pose.position_m", array, pose)
        context = PlacementContext(sampler, *pose, max_distance_m, rules)
        if (placements := try_position_sources(context)) is not None:
            return context, placements
    constraints = _list_constraints(rules, math.hypot(*sampler.room.size), max_distance_m)
    raise PlacementError(sampler.format_capacity_error(len(requests), constraints))


def _find_requested_position(
    rng: Random,
    context: PlacementContext,
    request: PlacementRequest,
    patch: Patch,
    neighbors: Sequence[SourceGeometry],
    duration_s: float,
) -> SourceGeometry | None:
    """Sample a position at the height of the source's class, or return None if none is found."""
    if request.explicit_source:  # its onset is fixed, and must reach the array before the scene ends
        arrival_limit_m = (duration_s - request.onset_s - 0.02) * SPEED_OF_SOUND
        context = replace(context, max_distance_m=min(context.max_distance_m, arrival_limit_m))
    heights = request.class_rules and request.class_rules.height_m
    return find_position(rng, context, patch, neighbors, heights.draw_value(rng) if heights else None)


def _make_room_sampler(recipe: Recipe, get_rng: RngFactory, rir_sets: Sequence[RirSet]) -> RoomSampler:
    """Sample one of `rir_sets`, or a simulated room if there are none, and return its sampler."""
    if not rir_sets:
        return SimulatedRoomSampler(sample_room(recipe.room, get_rng), recipe)
    rir_set = pick_item(get_rng(stream_names.RIR_SET), rir_sets)
    return MeasuredRoomSampler(rir_set.sample_room(get_rng(stream_names.RIR_REPETITION)), recipe)


def _get_retry_rng(get_rng: RngFactory, attempt: int, name: str) -> Random:
    """Return the stream `name` of `attempt`, so that each attempt has independent draws."""
    return get_rng(stream_names.RETRY.format(name, attempt) if attempt else name)


def sample_layout(
    recipe: Recipe,
    get_rng: RngFactory,
    requests: Sequence[PlacementRequest],
    rir_sets: Sequence[RirSet],
    *,
    max_attempts: int = _MAX_SCENE_ATTEMPTS,
) -> Layout:
    """Sample a layout with one placement per request, in one of `rir_sets` or, without any, in a simulated room."""
    if not (rir_sets or recipe.has_explicit_placement):
        return sample_layout_in_room(recipe, get_rng, _make_room_sampler(recipe, get_rng, ()), requests, max_attempts)
    # Explicit or measured positions do not fit every room, so each attempt samples a new room.
    for attempt in range(_ROOM_ATTEMPT_FACTOR * max_attempts):
        get_attempt_rng = partial(_get_retry_rng, get_rng, attempt)
        sampler = _make_room_sampler(recipe, get_attempt_rng, rir_sets)
        try:
            return sample_layout_in_room(recipe, get_attempt_rng, sampler, requests, 1)
        except PlacementError as error:
            last_error = error
    raise last_error
