"""Rendering of single events: the dry signal, its propagation to the array, its gain, and mixing."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from scenegen.acoustics import SPEED_OF_SOUND
from scenegen.acoustics.convolution import ConvolutionTerm, accumulate_convolutions
from scenegen.acoustics.motion import Propagation
from scenegen.acoustics.noise import compute_mean_power
from scenegen.acoustics.rir import Rir
from scenegen.bank.clip_library import ClipLibrary
from scenegen.rendering.room_acoustics import get_room_acoustics
from scenegen.rendering.source_signals import hop_to_sample, render_dry_signal
from scenegen.rendering.working_scene import WorkingScene
from scenegen.scene.records import Scene, SoundEvent
from scenegen.targets.activity import compute_arrival_spans_s


class RenderedEvent(NamedTuple):
    """An event that is ready to be convolved and mixed."""

    source: SoundEvent
    start: int  # the sample of the scene at which `signal` starts
    signal: np.ndarray  # [samples], dry and without `gain`
    propagation: Propagation
    gain: float


def compute_static_rir(scene: WorkingScene, source: SoundEvent) -> Rir:
    """Return the RIR of `source`; for a moving source, that of its start position."""
    return get_room_acoustics(scene.room).compute_rir(scene, source)


def remove_reflections(scene: WorkingScene) -> WorkingScene:
    """Return `scene` with only the direct paths. Air absorption is retained."""
    return replace(scene, room=replace(scene.room, max_order=0, plan=None, surface_absorption=None, rt60_s=None))


def _make_static_propagation(scene: Scene, source: SoundEvent, start: int, signal: np.ndarray, rir: Rir) -> Propagation:
    direct_tap = round(scene.compute_distance_m(source) / SPEED_OF_SOUND * scene.sample_rate)
    return Propagation([], [ConvolutionTerm(start, signal, rir.taps)], rir.energy, direct_tap)


def compute_propagation(scene: WorkingScene, source: SoundEvent, start: int, signal: np.ndarray) -> Propagation:
    """Return the propagation of `signal` [samples], which `source` emits from sample `start` on."""
    if source.trajectory:
        return get_room_acoustics(scene.room).propagate_moving_event(scene, source, start, signal)
    return _make_static_propagation(scene, source, start, signal, compute_static_rir(scene, source))


def spans_to_samples(scene: Scene, spans_s: list[tuple[float, float]]) -> np.ndarray:
    """Convert `spans_s` to sample indices [spans, 2], clipped to the end of `scene`."""
    return np.minimum((np.array(spans_s) * scene.sample_rate).astype(np.int64), scene.samples)


def _compute_gain(scene: WorkingScene, source: SoundEvent, signal: np.ndarray, rir_energy: float) -> float:
    """Return the gain that gives `source` its `level_db`, at the center of the array or at 1 m.

    gain = 10^(level_db / 20) / sqrt(power of the dry `signal` while it is active × `rir_energy`)
    """
    if scene.level_at == "1m":  # the reference is the energy of the direct path, on the axis of the source
        rir_energy = 1
        if len(source.patch.gains) > 1 or not get_room_acoustics(scene.room).has_unit_direct_gain:
            direct_rir = compute_static_rir(remove_reflections(scene), replace(source, pattern=None))
            rir_energy = direct_rir.energy * scene.compute_distance_m(source) ** 2
    # Only what arrives during the scene counts. The arrival spans are shifted to sample indices of `signal`.
    spans, excerpt = spans_to_samples(scene, compute_arrival_spans_s(scene, source)), source.excerpt
    onset = hop_to_sample(scene, excerpt.audible[0][0]) - hop_to_sample(scene, excerpt.gates[0][0])
    power = compute_mean_power(signal[None], np.maximum(spans, 0) - spans[0, 0] + onset)
    return 10 ** (source.level_db / 20) / math.sqrt(power * rir_energy + 1e-20)


def has_same_rir(event: SoundEvent, reference: SoundEvent) -> bool:
    """Return whether the two events differ only in fields that do not affect the RIR."""
    aligned = replace(event, excerpt=reference.excerpt, level_db=reference.level_db, class_id=reference.class_id)
    return aligned == reference


def propagate_signals(
    scene: WorkingScene, signals: Iterable[tuple[SoundEvent, int, np.ndarray]]
) -> Iterator[tuple[SoundEvent, int, np.ndarray, Propagation]]:
    """Yield each (event, start sample, dry signal) of `signals`, extended by its propagation."""
    cache: dict[int, tuple[SoundEvent, Rir]] = {}  # by source_id: the events of a source reuse an RIR until it moves
    for source, start, signal in signals:
        if source.trajectory:
            yield source, start, signal, compute_propagation(scene, source, start, signal)
            continue
        if not ((cached := cache.get(source.source_id)) and has_same_rir(cached[0], source)):
            cached = cache[source.source_id] = source, compute_static_rir(scene, source)
        yield source, start, signal, _make_static_propagation(scene, source, start, signal, cached[1])


def render_events(scene: WorkingScene, sources: Iterable[SoundEvent], library: ClipLibrary) -> Iterator[RenderedEvent]:
    """Yield the dry signal, propagation and gain of each of `sources`, computed on demand."""
    signals = ((source, *render_dry_signal(scene, source, library)) for source in sources)
    for source, start, signal, propagation in propagate_signals(scene, signals):
        gain = _compute_gain(scene, source, signal, propagation.energy)
        yield RenderedEvent(source, start, signal, propagation, gain)


def mix_events(out: np.ndarray, events: Iterable[RenderedEvent], *, early_tap_count: int | None = None) -> np.ndarray:
    """Add `events` to `out` [channels, samples], and return `out`.

    With `early_tap_count`, each RIR is truncated that many taps after its direct path.
    """

    def scale_terms(event: RenderedEvent, terms: list[ConvolutionTerm]) -> Iterator[ConvolutionTerm]:
        stop = None if early_tap_count is None else event.propagation.direct_tap + early_tap_count
        return (ConvolutionTerm(term.start, term.signal, term.rir[:, :stop], event.gain) for term in terms)

    def generate_static_terms() -> Iterator[ConvolutionTerm]:
        for event in events:
            if event.propagation.segment_terms:  # crossfade segments are too short for the FFT size of the others
                accumulate_convolutions(out, scale_terms(event, event.propagation.segment_terms))
            yield from scale_terms(event, event.propagation.static_terms)

    accumulate_convolutions(out, generate_static_terms())
    return out
