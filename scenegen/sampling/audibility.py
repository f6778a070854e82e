"""Removal of the events, and the parts of events, that the noise would mask, so that every label is audible.

Levels are estimated from the recipe and from the envelopes of the clips. The labels therefore need no audio, and
are the same for every array.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from scenegen.recipe.models import Recipe
from scenegen.sampling.clip_selection import ClipPools
from scenegen.sampling.event_schedule import count_received_hops
from scenegen.sampling.excerpts import trim_quiet_spans
from scenegen.sampling.placement import PlacementContext
from scenegen.scene.records import SoundEvent, merge_spans

_MIN_EVENT_SNR_DB = -8  # an event with a lower SNR is removed, unless it is in `sources.placed`
_MIN_DYNAMIC_RANGE_DB = 3  # the parts of an event that are this close to its level are never trimmed


def _sum_span_lengths(spans: Iterable[tuple[float, float]]) -> float:
    """Return the total length of `spans`, excluding the time before the scene starts."""
    return sum(max(0, stop) - max(0, start) for start, stop in spans)


def _estimate_received_levels_db(
    events: Sequence[SoundEvent], distances_m: Sequence[float], context: PlacementContext
) -> list[float]:
    """Return the level of each event at the array: its direct path plus diffuse reverberation."""
    if context.rules.level_at == "array":
        return [event.level_db for event in events]
    levels_db = []
    for event, distance_m in zip(events, distances_m, strict=True):
        direct, radiated = event.pattern.compute_mid_band_powers(event.facing_deg) if event.pattern else (1, 1)
        energy = direct / distance_m**2 + radiated * context.room.reflected_energy
        levels_db.append(event.level_db + 10 * math.log10(energy))
    return levels_db


def _estimate_mixture_level_db(events: Sequence[SoundEvent], levels_db: Sequence[float]) -> float:
    """Return the mean level of the sum of `events`, over the time in which any of them is active."""
    energy = sum(
        10 ** (level_db / 10) * _sum_span_lengths(event.excerpt.audible)
        for event, level_db in zip(events, levels_db, strict=True)
    )
    active_spans = merge_spans(span for event in events for span in event.excerpt.audible)
    return 10 * math.log10(energy / _sum_span_lengths(active_spans))


def select_audible_events(
    events: Sequence[SoundEvent], snr_db: float, pools: ClipPools, context: PlacementContext, recipe: Recipe
) -> Iterator[SoundEvent]:
    """Yield the `events` that are audible in noise at `snr_db`, without their parts that are below the noise."""
    distances_m = [math.dist(event.position.tolist(), context.array_position) for event in events]
    levels_db = _estimate_received_levels_db(events, distances_m, context)
    # A recipe with a negative SNR asks for masked sources, so such an SNR counts as 0 dB here.
    noise_db = _estimate_mixture_level_db(events, levels_db) - max(0, snr_db)
    min_level_db = min(max(levels_db), noise_db + _MIN_EVENT_SNR_DB)
    for slot, (event, level_db, distance_m) in enumerate(zip(events, levels_db, distances_m, strict=True)):
        if level_db >= min_level_db or slot < len(recipe.sources.placed):
            excerpt = trim_quiet_spans(
                event.excerpt,
                pools.get_envelope(event.excerpt.clip, event.excerpt.speed),
                max(_MIN_DYNAMIC_RANGE_DB, level_db - noise_db),
                count_received_hops(context, distance_m, event.trajectory, recipe.duration_s),
                gated=pools.is_gated(event.excerpt.clip),
            )
            yield event if excerpt is event.excerpt else replace(event, excerpt=excerpt)
