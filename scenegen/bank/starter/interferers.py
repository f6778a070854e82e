"""Synthesis of interferers, which are sounds that belong to none of the target classes."""

import numpy as np
from numpy.random import Generator

from scenegen.bank.starter.synthesis import (
    apply_fades,
    apply_resonator,
    generate_band_noise,
    generate_modulation,
    generate_noise_burst,
    integrate_phase,
    make_time_axis,
    mix_events,
    normalize_std,
    sample_onsets,
    synthesize_impact,
)


def _synthesize_typing(rng: Generator) -> np.ndarray:
    resonance_hz = rng.uniform(2500, 4500)
    onsets_s = sample_onsets(rng, int(rng.integers(15, 30)), rng.uniform(0.09, 0.15), 0.7)
    return mix_events(
        (onset_s, rng.uniform(0.3, 1) * synthesize_impact(rng, resonance_hz * rng.uniform(0.6, 2, 4), 0.004))
        for onset_s in onsets_s
    )


def _synthesize_paper(rng: Generator) -> np.ndarray:
    sample_count = len(make_time_axis(rng.uniform(1.5, 3)))
    crackle = (rng.random(sample_count) < rng.uniform(0.002, 0.02)) * rng.normal(size=sample_count)
    rustle = normalize_std(apply_resonator(crackle, rng.uniform(3000, 6000), 4000)) + 0.3 * generate_band_noise(
        rng, sample_count, 1000, 8000
    )
    return apply_fades(rustle * (1.1 + generate_modulation(rng, sample_count, 7)) ** 2, 0.05, 0.05)


def _synthesize_dishes(rng: Generator) -> np.ndarray:
    onsets_s = rng.uniform(0, 2.5, rng.integers(4, 10))
    clinks = [
        (onset_s, rng.uniform(0.3, 1) * synthesize_impact(rng, rng.uniform(1500, 9000, 7), 0.03))
        for onset_s in onsets_s
    ]
    return mix_events(clinks + [(onset_s, 0.2 * generate_noise_burst(rng, 0.005, 300, 5000)) for onset_s in onsets_s])


def _synthesize_bird(rng: Generator) -> np.ndarray:
    times_s = make_time_axis(rng.uniform(0.05, 0.16))
    frequency_hz = rng.uniform(2500, 5000)
    sweep_octaves = rng.uniform(-0.7, 0.7)
    chirp = apply_fades(
        np.sin(
            2
            * np.pi
            * integrate_phase(
                frequency_hz * 2 ** (sweep_octaves * times_s / times_s[-1] + 0.05 * np.sin(400 * times_s))
            )
        ),
        0.02,
        0.02,
    )
    return mix_events(
        (onset_s, chirp) for onset_s in sample_onsets(rng, int(rng.integers(6, 14)), 2.2 * times_s[-1], 0.4)
    )


def _synthesize_passing_car(rng: Generator) -> np.ndarray:
    times_s = make_time_axis(rng.uniform(3, 4))
    proximity_gain = 1 / (1 + ((times_s - times_s[-1] / 2) / rng.uniform(0.4, 0.9)) ** 2)
    return apply_fades(
        proximity_gain * generate_band_noise(rng, len(times_s), rng.uniform(50, 120), rng.uniform(600, 1500)), 0.2, 0.2
    )


def synthesize_interferer(rng: Generator) -> np.ndarray:
    """Synthesize a random one of typing, rustling paper, dishes, a bird and a passing car."""
    synthesizers = (
        _synthesize_typing,
        _synthesize_paper,
        _synthesize_dishes,
        _synthesize_bird,
        _synthesize_passing_car,
    )
    return synthesizers[rng.integers(len(synthesizers))](rng)
