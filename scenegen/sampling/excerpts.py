"""Sampling of excerpts: which part of a clip a source plays, and when it is audible. Times are in hops of 10 ms.

A gated excerpt is muted outside its audible spans. Otherwise the clip's background noise, amplified to the source's
level, would come from the source's direction while its label is inactive.

The anchor is a loud hop of the clip that an excerpt always includes. The offset is the clip's hop at the scene's hop 0.
`received_hops` is the number of complete hops that reach the array before the scene ends.
"""

import operator
from bisect import bisect
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate
from random import Random

import numpy as np

from scenegen.bank.format import HOPS_PER_S, STEPS_PER_DB
from scenegen.recipe.sources import Timing
from scenegen.sampling.random_streams import draw_index
from scenegen.scene.records import Excerpt, Span
from scenegen.support.jit import compile_kernel

AUDIBLE_RANGE_DB = 35  # A hop is audible if it is within this range of the excerpt's loudest hop.
BRIDGED_HOPS = 20  # A pause shorter than this does not split an event.
_ANCHOR_MARGIN_HOPS = 15  # The preferred minimum distance from the anchor to the start and end of the scene.
_MAX_ATTEMPTS = 16


@compile_kernel
def _pick_loud_hop(envelope: np.ndarray, quantile: float) -> int:
    """Return the hop at `quantile` among those whose level is at least the mean level of the non-silent hops."""
    loud_hops = np.flatnonzero(envelope >= envelope.sum() // np.count_nonzero(envelope))
    return loud_hops[int(quantile * len(loud_hops))]


@compile_kernel
def _find_audible_spans(levels: np.ndarray, threshold: int) -> list[Span]:
    """Return the spans in which `levels` reach `threshold`, merged across pauses shorter than BRIDGED_HOPS."""
    spans = []
    start = stop = -1
    for hop in range(len(levels)):
        if levels[hop] >= threshold:
            if start < 0:
                start = hop
            elif hop - stop >= BRIDGED_HOPS:
                spans.append((start, stop))
                start = hop
            stop = hop + 1
    if start >= 0:
        spans.append((start, stop))
    return spans


def _sample_offset(rng: Random, anchor: int, clip_hops: int, received_hops: int, *, allow_partial: bool) -> int:
    """Return an offset that puts the anchor within the scene.

    Unless `allow_partial` is set, a long clip covers the entire scene and a short clip lies entirely within it.
    """
    low, high, excess_hops = anchor - received_hops + 1, anchor, clip_hops - received_hops
    if not allow_partial:
        low, high = max(min(0, excess_hops), low), min(max(0, excess_hops), high)
    low = min(high, max(low, anchor - received_hops + 1 + _ANCHOR_MARGIN_HOPS))
    high = max(low, min(high, anchor - _ANCHOR_MARGIN_HOPS))
    return low + draw_index(rng, high - low + 1)


def _sample_counted_intervals(
    rng: Random, count: int, draw_on_hops: Callable[[], int], draw_off_hops: Callable[[], int], anchor: int, span: Span
) -> list[Span]:
    """Return up to `count` intervals at uniformly random times within `span`, one of which contains `anchor`."""
    start, stop = span
    for _ in range(_MAX_ATTEMPTS):
        lengths, gaps = [draw_on_hops() for _ in range(count)], [0, *(draw_off_hops() for _ in range(count - 1))]
        if sum(lengths) + sum(gaps) <= stop - start:
            break
    ends = list(accumulate(map(operator.add, lengths, gaps, strict=True)))  # Before the slack is distributed.
    del ends[max(1, bisect(ends, stop - start)) :]
    slack = max(0, stop - start - ends[-1])
    for _ in range(_MAX_ATTEMPTS):
        delays = sorted(start + draw_index(rng, slack + 1) for _ in ends)
        intervals = [(end + delay - size, end + delay) for end, delay, size in zip(ends, delays, lengths, strict=False)]
        # The smallest shift that puts the anchor within an interval, and in neither of its fades.
        shift = min((anchor - min(max(anchor, begin + 1), end - 2) for begin, end in intervals), key=abs)
        if not shift:
            break
    return [(begin + shift, end + shift) for begin, end in intervals]


def _sample_repeating_intervals(
    rng: Random, draw_on_hops: Callable[[], int], draw_off_hops: Callable[[], int], anchor: int, span: Span
) -> list[Span]:
    """Return intervals that alternate with gaps, extending in both directions from `anchor` until they cover `span`."""
    length = draw_on_hops()
    earliest_start = anchor - 1 - draw_index(rng, length - 2)  # The anchor is in neither fade.
    intervals = [(earliest_start, earliest_start + length)]
    while (begin := intervals[-1][1] + draw_off_hops()) < span[1]:
        intervals.append((begin, begin + draw_on_hops()))
    while (end := earliest_start - draw_off_hops()) > span[0]:
        earliest_start = end - draw_on_hops()
        intervals.append((earliest_start, end))
    return sorted(intervals)


def _sample_intervals(rng: Random, timing: Timing | None, anchor: int, start: int, stop: int) -> list[Span]:
    """Return the intervals from `start` to `stop` in which the source is on. One of them contains `anchor`."""
    if timing is None or rng.random() < timing.continuous_share:
        return [(start, stop)]

    def draw_on_hops() -> int:
        return round(timing.on_s.draw_value(rng) * HOPS_PER_S)

    def draw_off_hops() -> int:
        return round(timing.off_s.draw_value(rng) * HOPS_PER_S)

    if timing.interval_count:
        count = int(timing.interval_count.draw_value(rng))
        intervals = _sample_counted_intervals(rng, count, draw_on_hops, draw_off_hops, anchor, (start, stop))
    else:
        intervals = _sample_repeating_intervals(rng, draw_on_hops, draw_off_hops, anchor, (start, stop))
    return [(max(begin, start), min(end, stop)) for begin, end in intervals if begin < stop and end > start]


def _build_excerpt(
    clip: int, envelope: np.ndarray, offset: int, intervals: Sequence[Span], threshold: int, gated: bool
) -> Excerpt:
    """Return an excerpt that is audible where `envelope` reaches `threshold` within `intervals`.

    With `gated` it plays only the audible spans, and otherwise the entire intervals.
    """
    gates, audible = [], []
    for begin, end in intervals:
        for start, stop in _find_audible_spans(envelope[begin + offset : end + offset], threshold):
            # If the interval allows it, the fades lie outside the audible span, which preserves the attack.
            gates.append((max(begin, begin + start - 1), min(end, begin + stop + 1)))
            audible.append((begin + start, begin + stop))
    return Excerpt(clip, offset, tuple(gates if gated else intervals), tuple(audible))


def _sample_anchored_excerpt(
    rng: Random,
    clip: int,
    envelope: np.ndarray,
    timing: Timing | None,
    received_hops: int,
    anchor: int,
    offset: int,
    gated: bool,
    lead_in_hops: int = 0,
) -> Excerpt:
    # The two extra hops are the one that is partially received, and one for a fade-out after the scene's end.
    start, stop = max(-lead_in_hops, -offset), min(received_hops + 2, len(envelope) - offset)
    intervals = _sample_intervals(rng, timing, anchor - offset, start, stop)
    peak_level = max(
        int(envelope[max(begin, 0) + offset : min(end, received_hops) + offset].max())
        for begin, end in intervals
        if begin < received_hops and end > 0
    )
    threshold = max(1, peak_level - AUDIBLE_RANGE_DB * STEPS_PER_DB)
    return _build_excerpt(clip, envelope, offset, intervals, threshold, gated)


def sample_excerpt(
    rng: Random,
    clip: int,
    envelope: np.ndarray,
    timing: Timing | None,
    received_hops: int,
    *,
    gated: bool = True,
    lead_in_s: float = 0.0,
) -> Excerpt:
    """Return a random excerpt around a loud hop of the clip, so that the source is audible at some time."""
    anchor = _pick_loud_hop(envelope, rng.random())
    offset = _sample_offset(rng, anchor, len(envelope), received_hops, allow_partial=lead_in_s > 0)
    lead_in_hops = round(lead_in_s * HOPS_PER_S)
    return _sample_anchored_excerpt(rng, clip, envelope, timing, received_hops, anchor, offset, gated, lead_in_hops)


def make_excerpt_at(
    rng: Random, clip: int, envelope: np.ndarray, received_hops: int, *, start_s: float, gated: bool
) -> Excerpt:
    """Return the excerpt that plays the clip from its beginning, at exactly `start_s`."""
    start_hop = int(start_s * HOPS_PER_S + 1e-6)
    received_hops = max(received_hops, start_hop + int(np.flatnonzero(envelope)[0]) + 1)
    anchor = _pick_loud_hop(envelope[: received_hops - start_hop], rng.random())
    excerpt = _sample_anchored_excerpt(rng, clip, envelope, None, received_hops, anchor, -start_hop, gated)
    return replace(excerpt, delay_s=max(0.0, round(start_s - start_hop / HOPS_PER_S, 9)))


def sample_event_excerpt(
    rng: Random, clip: int, envelope: np.ndarray, start: int, stop: int, *, gated: bool
) -> Excerpt:
    """Return a random excerpt that begins at hop `start` and ends by hop `stop`, which must be >= `start` + 3."""
    excerpt = sample_excerpt(rng, clip, envelope, None, stop - start - 2, gated=gated)
    shift = start - excerpt.gates[0][0]
    gates, audible = (tuple((a + shift, b + shift) for a, b in spans) for spans in (excerpt.gates, excerpt.audible))
    return Excerpt(clip, excerpt.offset_hops - shift, gates, audible)


@compile_kernel
def _measure_span_levels(envelope: np.ndarray, spans: np.ndarray, offset: int, received_hops: int) -> tuple[float, int]:
    """Return the RMS level and the minimum nonzero level of `spans` [n, 2] within the scene, in envelope steps."""
    total_power, hop_count, min_level = 0.0, 0, 255
    for start, stop in spans:
        for level in envelope[max(start, 0) + offset : max(0, min(stop, received_hops)) + offset]:
            total_power += 10 ** (level / (10 * STEPS_PER_DB))
            hop_count += 1
            min_level = min(min_level, level) if level else min_level
    return 10 * STEPS_PER_DB * np.log10(total_power / hop_count), min_level


def restrict_excerpt(excerpt: Excerpt, envelope: np.ndarray) -> Excerpt:
    """Return the excerpt with its audible spans limited to the hops in which `envelope` is not silent."""
    restricted = _build_excerpt(excerpt.clip, envelope, excerpt.offset_hops, excerpt.audible, 1, True)
    return replace(excerpt, audible=restricted.audible)


def trim_quiet_spans(
    excerpt: Excerpt, envelope: np.ndarray, depth_db: float, received_hops: int, *, gated: bool
) -> Excerpt:
    """Return the excerpt without the spans that are more than `depth_db` (> 0) below its RMS level."""
    offset, received_hops = excerpt.offset_hops, max(received_hops, excerpt.audible[0][0] + 1)
    rms_level, min_level = _measure_span_levels(envelope, np.array(excerpt.audible), offset, received_hops)
    if (threshold := int(rms_level - depth_db * STEPS_PER_DB)) <= min_level:
        return excerpt
    trimmed = _build_excerpt(excerpt.clip, envelope, offset, excerpt.gates, threshold, gated)
    return replace(excerpt, gates=trimmed.gates, audible=trimmed.audible, fades_into_noise=True)
