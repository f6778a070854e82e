"""When a source's direct sound is audible at the array, and the position from which it was emitted."""

import math

import numpy as np

from scenegen.acoustics import SPEED_OF_SOUND
from scenegen.bank.format import HOPS_PER_S
from scenegen.scene.records import Scene, SoundEvent

_MIN_LOW_SNR_OVERLAP = 0.25  # as a fraction of a frame


def _compute_propagation_delays_s(scene: Scene, source: SoundEvent, times_s: np.ndarray) -> np.ndarray:
    return np.linalg.norm(source.compute_positions(times_s) - scene.array_position, axis=-1) / SPEED_OF_SOUND


def compute_arrival_spans_s(scene: Scene, source: SoundEvent) -> list[tuple[float, float]]:
    """Return the (start, stop) times in seconds at which `source` is audible, including the propagation delay."""
    if source.trajectory:
        spans_s = np.array(source.excerpt.get_audible_spans_s())
        return list(map(tuple, (spans_s + _compute_propagation_delays_s(scene, source, spans_s)).tolist()))
    delay_s = scene.compute_distance_m(source) / SPEED_OF_SOUND
    return [(start + delay_s, stop + delay_s) for start, stop in source.excerpt.get_audible_spans_s()]


def compute_active_spans_s(scene: Scene, source: SoundEvent) -> list[tuple[float, float]]:
    """Return the spans of `compute_arrival_spans_s` without the parts that precede the start of the scene."""
    return [(max(start, 0.0), stop) for start, stop in compute_arrival_spans_s(scene, source) if stop > 0]


def compute_emission_positions(scene: Scene, source: SoundEvent, times_s: np.ndarray) -> np.ndarray:
    """Return the positions [n, 3] from which `source` emitted the sound that reaches the array at `times_s`."""
    return source.compute_positions(times_s - _compute_propagation_delays_s(scene, source, times_s))


def mark_activity(activity: np.ndarray, scene: Scene, source: SoundEvent, *, frame_rate: float) -> None:
    """Set the frames of `activity` [T] in which `source` is audible for 5 ms, or for half a frame if that is less."""
    resolution_s = min(1 / HOPS_PER_S, 1 / frame_rate)
    min_overlap_s = resolution_s / 2
    if source.excerpt.fades_into_noise:  # at a low SNR, the frame's noise masks a brief part of the signal
        min_overlap_s = max(min_overlap_s, _MIN_LOW_SNR_OVERLAP / frame_rate)
    for start_s, stop_s in compute_active_spans_s(scene, source):
        # A span that is shorter than the minimum overlap still activates the frame of its midpoint.
        margin_s = min(min_overlap_s, max(resolution_s, min(stop_s, scene.duration_s) - start_s) / 2)
        start_frame = math.floor((start_s + margin_s) * frame_rate)
        activity[start_frame : math.floor((stop_s - margin_s) * frame_rate + 1e-9) + 1] = True
