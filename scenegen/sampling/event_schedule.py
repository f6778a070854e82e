"""Sampling of the events of a scene with a `timeline`, in which a pool of sources is active in segments.

Activity segments start at random, at a rate that depends on the number k of active segments. The next segment of
class c starts at the rate (k + 1) · P(k + 1) / P(k) · weight(c) / mean length(c). In the stationary state k then has
the distribution P, and each class has its weight as its fraction of the activity, for any distribution of lengths.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import NamedTuple

import numpy as np

from scenegen.acoustics import SPEED_OF_SOUND
from scenegen.bank.format import HOPS_PER_S
from scenegen.classes import INTERFERER, Classes
from scenegen.recipe.models import Recipe
from scenegen.recipe.sources import ClassRules, Timeline
from scenegen.sampling import stream_names
from scenegen.sampling.augmentation import sample_augmentation
from scenegen.sampling.clip_selection import ClipPools, VoiceSelector
from scenegen.sampling.excerpts import sample_event_excerpt
from scenegen.sampling.patches import sample_patch
from scenegen.sampling.placement import PlacementContext, clamp_height, find_position_with_fallback, try_position
from scenegen.sampling.random_streams import RngFactory, draw_seed, pick_item
from scenegen.sampling.trajectories import sample_trajectory
from scenegen.scene.records import Excerpt, Patch, SoundEvent, SourceGeometry, Trajectory, compute_trajectory_points

_MAX_WARMUP_S = 600  # the schedule starts before time 0, so that the scene begins in the stationary state
_MIN_EVENT_HOPS = 15


class ActivitySegment(NamedTuple):
    """A time span in which one source is active. It is filled with one or more events."""

    class_id: int
    start_s: float
    stop_s: float


@dataclass
class _PoolSource:
    """The current state of one source of the pool."""

    index: int
    class_ids: set[int]  # the classes that it can emit
    patch: Patch
    height_quantile: float  # in the height distribution of each class
    late_reverb_seed: int
    geometry: SourceGeometry | None = None
    idle_from_s: float = 0.0
    path: np.ndarray | None = None  # the points [n, 3] of its latest segment


def count_received_hops(
    context: PlacementContext, distance_m: float, trajectory: Trajectory | None, duration_s: float
) -> int:
    """Return the number of complete hops of a source that are certain to reach the array within `duration_s`."""
    if trajectory:
        distance_m = max(distance_m, context.distance_bound_m)
    return int((duration_s - distance_m / SPEED_OF_SOUND) * HOPS_PER_S)


def sample_late_reverb_seed(get_rng: RngFactory, context: PlacementContext, stream_name: str) -> int:
    """Return a seed from the stream `stream_name`, or 0 if the room has no late reverberation."""
    return 0 if context.room.rt60_s is None else draw_seed(get_rng(stream_name))


def _compute_event_gap_s(recipe: Recipe, context: PlacementContext) -> float:
    """Return a gap that keeps two events in different label frames, for any propagation delays."""
    return 1 / recipe.targets.frame_rate + context.distance_bound_m / SPEED_OF_SOUND


def _generate_segments(
    rng: Random, recipe: Recipe, timeline: Timeline, pools: ClipPools, gap_s: float
) -> Iterator[ActivitySegment]:
    """Yield the activity segments of a scene in order of their start, by the process in the module docstring."""
    rules, mean_lengths_s = list(pools.class_rules.values()), pools.mean_segment_lengths_s + gap_s
    overlap_weights = timeline.overlap_shares[: recipe.max_concurrent_segments + 1]
    time_s = -min(3 * float(mean_lengths_s.max()), _MAX_WARMUP_S)
    active: list[tuple[float, int]] = []  # the end time of each active segment, and its index in `rules`
    while time_s < recipe.duration_s:
        count, indices = len(active), [index for _, index in active]
        weights = pools.class_weights.copy()
        weights[[index for index in indices if indices.count(index) >= (rules[index].max_overlap or math.inf)]] = 0
        cumulative_rates = np.cumsum(weights / mean_lengths_s)
        next_start_s = math.inf
        if count + 1 < len(overlap_weights) and cumulative_rates[-1]:
            overlap_factor = (count + 1) * overlap_weights[count + 1] / overlap_weights[count]
            rate = overlap_factor * float(cumulative_rates[-1] / weights.sum())
            next_start_s = time_s - math.log(1 - rng.random()) / rate
        if active and (earliest := min(active))[0] <= next_start_s:
            time_s = earliest[0]
            active.remove(earliest)
            continue
        time_s = next_start_s
        index = int(cumulative_rates[:-1].searchsorted(rng.random() * cumulative_rates[-1], "right"))
        stop_s = time_s + (rules[index].length_s or timeline.length_s).draw_value(rng)
        active.append((stop_s + gap_s, index))
        if stop_s > 0 and time_s < recipe.duration_s:
            yield ActivitySegment(pools.class_ids[index], max(0, time_s), min(stop_s, recipe.duration_s))


def _sample_pool_source(
    get_rng: RngFactory, context: PlacementContext, classes: Classes, class_id: int, index: int
) -> _PoolSource:
    """Sample source `index` of the pool, which must be able to emit `class_id`."""
    rng, class_ids = get_rng(stream_names.POOL_SOURCE.format(index)), {class_id}
    if class_id in classes.human_ids:  # a person emits one speech class and all other human classes
        class_ids = set(classes.human_ids) - set(classes.speech_ids)
        if classes.speech_ids:
            class_ids.add(class_id if class_id in classes.speech_ids else pick_item(rng, classes.speech_ids))
    extended = context.rules.extended if context.sampler.has_configurable_transducers else None
    patch = sample_patch(get_rng(stream_names.POOL_PATCH.format(index)), extended)
    seed = sample_late_reverb_seed(get_rng, context, stream_names.POOL_LATE_REVERB.format(index))
    return _PoolSource(index, class_ids, patch, rng.random(), seed)


def _assign_source(
    rng: Random,
    get_rng: RngFactory,
    context: PlacementContext,
    classes: Classes,
    segment: ActivitySegment,
    source_pool: list[_PoolSource],
    max_source_count: int,
) -> _PoolSource | None:
    """Return an idle source that can emit the class of `segment`, a source newly added to `source_pool`, or None.

    The second half of the pool is reserved for segments that no idle source can emit.
    """
    candidates = [
        source
        for source in source_pool
        if segment.class_id in source.class_ids and source.idle_from_s <= segment.start_s
    ]
    size_limit = max_source_count / 2 if candidates else max_source_count
    if rng.random() < 1 / (len(candidates) + 1) ** 2 and len(source_pool) < size_limit:
        source_pool.append(_sample_pool_source(get_rng, context, classes, segment.class_id, len(source_pool)))
        return source_pool[-1]
    return pick_item(rng, candidates) if candidates else None


def _find_segment_position(
    rng: Random,
    context: PlacementContext,
    source: _PoolSource,
    class_rules: ClassRules,
    source_pool: Sequence[_PoolSource],
) -> SourceGeometry | None:
    """Return the current position of `source` at the height of the class or, if that is invalid, a new position."""
    height_m, rules = None, context.rules
    if class_rules.height_m and context.sampler.has_configurable_transducers:
        class_height_m = class_rules.height_m.compute_quantile(source.height_quantile)
        height_m = clamp_height(class_height_m, context.room, rules.wall_margin_m)
    if source.geometry:
        position = source.geometry.position
        if height_m is None or height_m == position[2]:
            if context.is_unoccupied(np.array([position])):
                return source.geometry
            if not rules.moving:  # a static source has only one position, so the segment is skipped
                return None
        elif geometry := try_position(context, source.patch, (*position[:2], height_m), rules.lowest_distance_m):
            return geometry
    neighbors = [neighbor.geometry for neighbor in source_pool if neighbor.geometry and neighbor is not source]
    return find_position_with_fallback(rng, context, source.patch, neighbors, height_m)


def sample_timeline_events(
    recipe: Recipe,
    pools: ClipPools,
    get_rng: RngFactory,
    context: PlacementContext,
    voices: VoiceSelector,
    max_source_count: int,
    explicit_events: Sequence[SoundEvent],
) -> tuple[list[SoundEvent], list[SourceGeometry]]:
    """Return the labeled events in order of time, and the final position of each of up to `max_source_count` sources.

    The sources avoid the paths of `explicit_events`, which occupy the lowest slots and source IDs.
    """
    assert recipe.timeline
    gap_s, assignment_rng = _compute_event_gap_s(recipe, context), get_rng(stream_names.SOURCE_ASSIGNMENT)
    source_pool: list[_PoolSource] = []
    events: list[SoundEvent] = []
    explicit_paths = [compute_trajectory_points(event.position, event.trajectory) for event in explicit_events]
    segments = _generate_segments(get_rng(stream_names.SCHEDULE), recipe, recipe.timeline, pools, gap_s)
    for index, segment in enumerate(segments):
        class_id, start_s, stop_s = segment
        source = _assign_source(assignment_rng, get_rng, context, pools.classes, segment, source_pool, max_source_count)
        if not source:
            continue
        active_paths = (item.path for item in source_pool if item.path is not None and item.idle_from_s > start_s)
        context = replace(context, occupied_paths=(*explicit_paths, *active_paths))
        class_rules, rng = pools.class_rules[class_id], get_rng(stream_names.SEGMENT_POSITION.format(index))
        if not (geometry := _find_segment_position(rng, context, source, class_rules, source_pool)):
            continue
        rng, patch = get_rng(stream_names.SEGMENT_TRAJECTORY.format(index)), source.patch
        trajectory = sample_trajectory(rng, context, class_rules, patch, geometry, start_s, stop_s)
        source.geometry, source.idle_from_s = geometry, stop_s + gap_s
        source.path = compute_trajectory_points(geometry.position, trajectory)
        if trajectory:
            end_position = geometry.position + trajectory.compute_offsets(np.array(stop_s))
            source.geometry = context.compute_geometry(patch, tuple(end_position.tolist()))

        # Fill the segment with consecutive excerpts.
        rng = get_rng(stream_name := stream_names.SEGMENT.format(index))
        level_db, source_id = recipe.sources.level_db.draw_value(rng), len(explicit_events) + source.index
        received_hops = count_received_hops(context, geometry.distance_m, trajectory, recipe.duration_s)
        start_hop, stop_hop = math.ceil(start_s * HOPS_PER_S), min(int(stop_s * HOPS_PER_S), received_hops)
        stream_key = source_id if class_id in pools.classes.speech_ids else stream_name
        augmentation = sample_augmentation(recipe, pools, get_rng, class_id, stream_key)
        while stop_hop - start_hop >= _MIN_EVENT_HOPS:
            clip = voices.draw_clip(rng, class_id, source_id)
            envelope = pools.get_envelope(clip, augmentation.speed)
            excerpt = sample_event_excerpt(rng, clip, envelope, start_hop, stop_hop, gated=recipe.sources.gated)
            excerpt, position = augmentation.augment_excerpt(excerpt), np.array(geometry.position)
            events.append(
                SoundEvent(class_id, position, excerpt, level_db, source_id, patch, trajectory, source.late_reverb_seed)
            )
            start_hop = excerpt.gates[-1][1] + math.ceil(gap_s * HOPS_PER_S)
    if len(events) > (free_slot_count := pools.slot_count - len(explicit_events)):
        # This is rare. The shortest events are dropped rather than the latest, so that the scene does not end early.
        events.sort(key=lambda event: event.excerpt.gates[0][0] - event.excerpt.gates[-1][1])
        del events[free_slot_count:]
    events.sort(key=lambda event: event.excerpt.gates[0][0])
    return events, [source.geometry for source in source_pool if source.geometry]


def generate_interferer_excerpts(
    rng: Random, recipe: Recipe, pools: ClipPools, stop_hop: int, speed: float
) -> Iterator[Excerpt]:
    """Yield excerpts of random clips, separated by `interferers.pause_s`, until `stop_hop`."""
    assert recipe.interferers
    pauses_s = recipe.interferers.pause_s
    start_hop = int(rng.random() * pauses_s.draw_value(rng) * HOPS_PER_S)
    while stop_hop - start_hop >= _MIN_EVENT_HOPS:
        clip = pools.draw_clip(rng, INTERFERER)
        envelope = pools.get_envelope(clip, speed)
        excerpt = sample_event_excerpt(rng, clip, envelope, start_hop, stop_hop, gated=recipe.sources.gated)
        yield excerpt
        start_hop = excerpt.gates[-1][1] + math.ceil(pauses_s.draw_value(rng) * HOPS_PER_S)
