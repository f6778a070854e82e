"""Sampling of scene `i` as a pure function of the recipe, the bank and `i`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from random import Random
from typing import NamedTuple

import numpy as np

from scenegen.acoustics.arrays import EM32
from scenegen.bank.format import HOPS_PER_S
from scenegen.classes import INTERFERER
from scenegen.recipe.models import Recipe
from scenegen.recipe.sources import Sources
from scenegen.sampling import stream_names
from scenegen.sampling.array_and_noise import sample_array, sample_microphone_gains, sample_noise
from scenegen.sampling.audibility import select_audible_events
from scenegen.sampling.augmentation import Augmentation, assign_directivity, sample_augmentation
from scenegen.sampling.clip_selection import ClipPools, VoiceSelector
from scenegen.sampling.event_schedule import (
    count_received_hops,
    generate_interferer_excerpts,
    sample_late_reverb_seed,
    sample_timeline_events,
)
from scenegen.sampling.excerpts import make_excerpt_at, sample_excerpt
from scenegen.sampling.feasibility import TRIAL_COUNT, count_max_simultaneous_sources, validate_rir_sets
from scenegen.sampling.placement import Placement, PlacementContext, PlacementRequest, find_position_with_fallback
from scenegen.sampling.random_streams import RngFactory, make_rng_factory
from scenegen.sampling.room_layout import MAX_TRIAL_ATTEMPTS, sample_layout
from scenegen.sampling.trajectories import sample_trajectory
from scenegen.scene.records import (
    POINT,
    Excerpt,
    Scene,
    SoundEvent,
    SourceGeometry,
    Trajectory,
    compute_trajectory_points,
)
from scenegen.support.errors import ScenegenError


class _SourceContent(NamedTuple):
    """What a source emits. It is sampled before the position, which depends on the class and the onset."""

    rng: Random  # its stream, from which the excerpt is sampled later
    level_db: float
    class_id: int
    clip: int
    augmentation: Augmentation
    start_s: float | None  # None if the excerpt is sampled, instead of starting at the beginning of the clip
    request: PlacementRequest


def _sample_content(
    recipe: Recipe, pools: ClipPools, voices: VoiceSelector, get_rng: RngFactory, slot: int
) -> _SourceContent:
    """Sample the level, class, clip and augmentation of the source in `slot`, unless the recipe specifies them."""
    rng = get_rng(stream_names.SOURCE_SIGNAL.format(slot))
    explicit = recipe.sources.placed[slot] if slot < len(recipe.sources.placed) else None
    level_db = ((explicit and explicit.level_db) or recipe.sources.level_db).draw_value(rng)
    class_id, clip = pools.explicit_clips[slot] if explicit else (None, None)
    class_id = pools.draw_class(rng) if class_id is None else class_id
    clip = voices.draw_clip(rng, class_id, slot) if clip is None else clip
    augmentation = sample_augmentation(recipe, pools, get_rng, class_id, slot)
    start_s, request = None, PlacementRequest(recipe.sources.get_class_rules(pools.classes.names[class_id]), explicit)
    if explicit and (explicit.start_s or explicit.audio):
        start_s = explicit.start_s.draw_value(rng) if explicit.start_s else 0.0
        onset_s = start_s + int(np.flatnonzero(pools.get_envelope(clip, augmentation.speed))[0]) / HOPS_PER_S
        request = request._replace(start_s=start_s, onset_s=onset_s)
    return _SourceContent(rng, level_db, class_id, clip, augmentation, start_s, request)


def _sample_trajectories(
    recipe: Recipe,
    get_rng: RngFactory,
    context: PlacementContext,
    requests: Sequence[PlacementRequest],
    placements: Sequence[Placement],
) -> list[Trajectory | None]:
    """Return a trajectory or None for each placement. Each trajectory avoids the paths of all other sources."""
    trajectories: list[Trajectory | None] = [placement.trajectory for placement in placements]
    if not recipe.sources.moving:
        return trajectories
    paths = [compute_trajectory_points(geometry.position, trajectory) for _, geometry, trajectory in placements]
    for slot, ((class_rules, explicit, *_), (patch, geometry, _)) in enumerate(zip(requests, placements, strict=True)):
        if class_rules and not (explicit and explicit.has_position):  # an explicit position is not changed
            rng = get_rng(stream_names.SOURCE_TRAJECTORY.format(slot))
            context = replace(context, occupied_paths=(*paths[:slot], *paths[slot + 1 :]))
            trajectories[slot] = sample_trajectory(rng, context, class_rules, patch, geometry, 0, recipe.duration_s)
            paths[slot] = compute_trajectory_points(geometry.position, trajectories[slot])
    return trajectories


def _sample_timed_excerpt(rng: Random, rules: Sources, clip: int, envelope: np.ndarray, received_hops: int) -> Excerpt:
    """Sample an excerpt of `clip` with the timing, gating and lead-in of `rules`."""
    return sample_excerpt(
        rng, clip, envelope, rules.timing, received_hops, gated=rules.gated, lead_in_s=rules.lead_in_s
    )


def _sample_sources(
    recipe: Recipe, pools: ClipPools, get_rng: RngFactory, voices: VoiceSelector, sampled_count: int
) -> tuple[PlacementContext, list[SoundEvent], list[SourceGeometry]]:
    """Sample the layout, and one event for each explicit source and for `sampled_count` further sources."""
    slots = range(len(recipe.sources.placed) + sampled_count)
    contents = [_sample_content(recipe, pools, voices, get_rng, slot) for slot in slots]
    requests = [content.request for content in contents]
    is_measured = recipe.room.measured and get_rng(stream_names.ROOM_TYPE).random() < recipe.room.measured.share
    context, placements = sample_layout(recipe, get_rng, requests, pools.rir_sets if is_measured else ())
    trajectories = _sample_trajectories(recipe, get_rng, context, requests, placements)
    events = []
    for slot, content, (patch, geometry, _), trajectory in zip(slots, contents, placements, trajectories, strict=True):
        rng, level_db, class_id, clip, augmentation, start_s, _ = content
        hop_count = count_received_hops(context, geometry.distance_m, trajectory, recipe.duration_s)
        envelope = pools.get_envelope(clip, augmentation.speed)
        if start_s is None:
            excerpt = _sample_timed_excerpt(rng, recipe.sources, clip, envelope, hop_count)
        else:
            excerpt = make_excerpt_at(rng, clip, envelope, hop_count, start_s=start_s, gated=pools.is_gated(clip))
        excerpt, position = augmentation.augment_excerpt(excerpt), np.array(geometry.position)
        seed = sample_late_reverb_seed(get_rng, context, stream_names.LATE_REVERB.format(slot))
        events.append(SoundEvent(class_id, position, excerpt, level_db, slot, patch, trajectory, seed))
    return context, events, [placement.geometry for placement in placements]


def _sample_interferers(
    recipe: Recipe,
    pools: ClipPools,
    get_rng: RngFactory,
    context: PlacementContext,
    events: Sequence[SoundEvent],
    neighbors: list[SourceGeometry],
) -> Iterator[SoundEvent]:
    """Yield the events of the interferers, which avoid the labeled `events`. One that finds no position is omitted."""
    assert recipe.interferers
    if not (count := int(recipe.interferers.count.draw_value(get_rng(stream_names.INTERFERER_COUNT)))):
        return
    # All events of one activity segment have the same path.
    distinct_events = {(*event.position.tolist(), event.trajectory): event for event in events}.values()
    paths = tuple(compute_trajectory_points(event.position, event.trajectory) for event in distinct_events)
    context = replace(context, occupied_paths=paths)
    for index in range(count):
        rng = get_rng(stream_names.INTERFERER_POSITION.format(index))
        if (geometry := find_position_with_fallback(rng, context, POINT, neighbors)) is None:
            continue
        neighbors, context = [*neighbors, geometry], context.add_occupied_path(np.array([geometry.position]))
        rng = get_rng(stream_name := stream_names.INTERFERER.format(index))
        seed = sample_late_reverb_seed(get_rng, context, stream_names.LATE_REVERB.format(stream_name))
        level_db = recipe.interferers.level_db.draw_value(rng)
        hop_count = count_received_hops(context, geometry.distance_m, None, recipe.duration_s)
        augmentation = sample_augmentation(recipe, pools, get_rng, INTERFERER, stream_name)
        if recipe.timeline:
            excerpts = list(generate_interferer_excerpts(rng, recipe, pools, hop_count, augmentation.speed))
        else:
            clip = pools.draw_clip(rng, INTERFERER)
            envelope = pools.get_envelope(clip, augmentation.speed)
            excerpts = [_sample_timed_excerpt(rng, recipe.sources, clip, envelope, hop_count)]
        for excerpt in map(augmentation.augment_excerpt, excerpts):
            yield SoundEvent(INTERFERER, np.array(geometry.position), excerpt, level_db, index, late_reverb_seed=seed)


def sample_scene(recipe: Recipe, pools: ClipPools, index: int) -> Scene:
    """Sample scene `index` of `recipe`, with clips from `pools`."""
    get_rng, voices = make_rng_factory(recipe, index), VoiceSelector(pools)
    count = int(recipe.sources.count.draw_value(get_rng(stream_names.SOURCE_COUNT)))
    context, events, geometries = _sample_sources(recipe, pools, get_rng, voices, 0 if recipe.timeline else count)
    if recipe.timeline and count:
        pool_events, pool_geometries = sample_timeline_events(recipe, pools, get_rng, context, voices, count, events)
        events, geometries = events + pool_events, geometries + pool_geometries
    interferers: list[SoundEvent] = []
    if pools.has_interferers:
        interferers = list(_sample_interferers(recipe, pools, get_rng, context, events, geometries))
    array = pools.array
    if context.sampler.has_configurable_transducers:
        array = sample_array(recipe, get_rng, array)
        if pools.has_patterns:
            events = [assign_directivity(event, recipe, pools, get_rng) for event in events]
            interferers = [assign_directivity(event, recipe, pools, get_rng) for event in interferers]
    if (noise := sample_noise(recipe, get_rng, pools.noise_recordings, array)) and events:
        events = list(select_audible_events(events, noise.snr_db, pools, context, recipe))
    return Scene(
        sample_rate=recipe.sample_rate,
        samples=recipe.sample_count,
        room=context.room,
        array=array,
        array_position=np.array(context.array_position),
        array_rotation=context.array_rotation,
        sources=tuple(events),
        interferers=tuple(interferers),
        noise=noise,
        microphone_gains=sample_microphone_gains(recipe, get_rng, array),
        band_limit_hz=recipe.band_limit_hz,
        level_at=recipe.sources.level_at,
        em32_gains=sample_microphone_gains(recipe, get_rng, EM32) if recipe.targets.is_imaged else None,
    )


def _sample_worst_case_requests(recipe: Recipe, pools: ClipPools, get_rng: RngFactory) -> list[PlacementRequest]:
    """Return requests for the maximum number of sources, with the latest `start_s` of each explicit source."""
    voices, requests = VoiceSelector(pools), []
    for slot in range(len(recipe.sources.placed) + count_max_simultaneous_sources(recipe)):
        class_rules, explicit, start_s, onset_s = _sample_content(recipe, pools, voices, get_rng, slot).request
        delay_s = explicit.start_s.high - start_s if explicit and explicit.start_s else 0
        if onset_s + delay_s >= recipe.duration_s:
            raise ScenegenError(
                f"sources.placed.{slot}: start_s plus the leading silence of the clip is {onset_s + delay_s:.4g} s; "
                f"expected an onset before the scene ends (duration_s={recipe.duration_s:g})"
            )
        requests.append(PlacementRequest(class_rules, explicit, start_s + delay_s, onset_s + delay_s))
    return requests


def validate_placement(recipe: Recipe, pools: ClipPools) -> None:
    """Raise ScenegenError if the worst case does not fit the explicit positions or the measured rooms of `recipe`.

    Notices about unusable measured rooms are appended to `pools.notices`.
    """
    interferer_count = int(recipe.interferers.count.high if recipe.interferers and pools.has_interferers else 0)
    interferer_requests = [PlacementRequest(None)] * interferer_count
    for trial in range(TRIAL_COUNT if recipe.has_explicit_placement or pools.rir_sets else 0):
        get_rng = make_rng_factory(recipe, trial)
        requests = _sample_worst_case_requests(recipe, pools, get_rng)
        if recipe.has_explicit_placement and recipe.has_simulated_rooms:
            sample_layout(recipe, get_rng, requests + interferer_requests, (), max_attempts=MAX_TRIAL_ATTEMPTS)
        if pools.rir_sets:  # interferers are not required here, since one without a measured position is omitted
            sample_layout(recipe, get_rng, requests, pools.rir_sets, max_attempts=MAX_TRIAL_ATTEMPTS)
    pools.notices += validate_rir_sets(recipe, pools.rir_sets)
