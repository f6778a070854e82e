"""Synthesis of a solo instrument and of a small band."""

import numpy as np
from numpy.random import Generator

from scenegen.bank.starter.synthesis import (
    apply_fades,
    apply_resonator,
    generate_noise_burst,
    integrate_phase,
    make_time_axis,
    mix_events,
    normalize_std,
    synthesize_impact,
)

_PENTATONIC_SEMITONES = np.array([0, 2, 4, 7, 9, 12, 14, 16])


def synthesize_instrument(rng: Generator) -> np.ndarray:
    """Synthesize a pentatonic melody on a string or a mallet instrument."""
    is_mallet = rng.random() < 0.3
    harmonics = np.arange(1, 13)
    partials = np.array([1, 3.98, 9.2, 15.8]) if is_mallet else harmonics * (1 + 2e-4 * harmonics**2)
    root_hz, step_s = rng.uniform(130, 330) * (1 + is_mallet), rng.uniform(0.18, 0.4)
    decay_s = rng.uniform(0.1, 0.2) if is_mallet else rng.uniform(0.25, 0.5)
    events, onset_s = [], 0.0
    while onset_s < 2.8:
        tone = synthesize_impact(
            rng, root_hz * 2 ** (rng.choice(_PENTATONIC_SEMITONES) / 12) * partials, decay_s, 3 * decay_s
        )
        events += [
            (onset_s, rng.uniform(0.6, 1) * tone),
            (onset_s, 0.15 * generate_noise_burst(rng, 0.004, 1000, 8000)),
        ]
        onset_s += step_s * rng.choice([1, 1, 2])
    return mix_events(events)


def _synthesize_sawtooth_chord(pitches_hz: np.ndarray, duration_s: float, cutoff_hz: float) -> np.ndarray:
    """Return the low-pass filtered sum of sawtooth waves at `pitches_hz`."""
    waves = (pitches_hz[:, None] * make_time_axis(duration_s) % 1 - 0.5).sum(axis=0)
    return apply_fades(normalize_std(apply_resonator(waves, cutoff_hz, cutoff_hz)), 0.01, 0.04)


def synthesize_music(rng: Generator) -> np.ndarray:
    """Synthesize eight beats of chords, bass and drums."""
    beat_s, root_hz = 60 / rng.uniform(90, 150), rng.uniform(180, 300)
    cutoff_hz, drum_gain = rng.uniform(1200, 4000), rng.uniform(0.6, 1.5)
    times_s = make_time_axis(0.2)
    kick = 3 * np.sin(2 * np.pi * integrate_phase(50 + 120 * np.exp(-times_s / 0.02))) * np.exp(-times_s / 0.05)
    snare = 2 * generate_noise_burst(rng, 0.04, 400, 7000)
    hi_hat = 0.7 * generate_noise_burst(rng, 0.012, 7000, 16000)
    events = []
    for beat_index in range(8):
        onset_s = beat_index * beat_s
        if beat_index % 2 == 0:
            chord = root_hz * 2 ** ((rng.choice([0, 5, 7, -3]) + np.array([0, rng.choice([3, 4]), 7])) / 12)
            events.append((onset_s, 0.6 * _synthesize_sawtooth_chord(chord, 2 * beat_s, cutoff_hz)))
        events += [
            (onset_s, drum_gain * (snare if beat_index % 2 else kick)),
            (onset_s, hi_hat),
            (onset_s + beat_s / 2, hi_hat),
        ]
        events.append((onset_s, 0.6 * _synthesize_sawtooth_chord(chord[:1] / 4, 0.8 * beat_s, 300)))
    return mix_events(events)
