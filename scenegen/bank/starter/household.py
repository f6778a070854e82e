"""Synthesis of household sounds: clapping, telephones, appliances, footsteps, doors, water, bells and knocks."""

import numpy as np
from numpy.random import Generator

from scenegen.bank.starter.synthesis import (
    apply_fades,
    apply_resonator,
    generate_band_noise,
    generate_modulation,
    generate_noise_burst,
    generate_pulse_train,
    integrate_phase,
    make_time_axis,
    mix_events,
    normalize_std,
    sample_onsets,
    synthesize_impact,
)


def synthesize_clapping(rng: Generator) -> np.ndarray:
    """Synthesize one to three people clapping."""
    events = []
    for _ in range(rng.integers(1, 4)):
        period_s, resonance_hz = rng.uniform(0.17, 0.33), rng.uniform(900, 2400)
        for onset_s in sample_onsets(rng, int(rng.uniform(2, 3) / period_s), period_s, 0.1):
            clap = generate_noise_burst(rng, rng.uniform(0.005, 0.01), 600, 12000)
            events.append(
                (
                    onset_s,
                    rng.uniform(0.6, 1) * (clap + normalize_std(apply_resonator(clap, resonance_hz, 500)) * clap.std()),
                )
            )
    return mix_events(events)


def synthesize_telephone(rng: Generator) -> np.ndarray:
    """Synthesize three rings of an electronic two-tone warble, or of a clapper that strikes two gongs."""
    times_s, rate_hz, low_hz = make_time_axis(rng.uniform(0.4, 1.2)), rng.uniform(10, 24), rng.uniform(700, 1500)
    high_hz = low_hz * rng.uniform(1.15, 1.35)
    if rng.random() < 0.6:
        ring = np.tanh(3 * np.sin(2 * np.pi * integrate_phase(np.where(times_s * rate_hz % 1 < 0.5, low_hz, high_hz))))
    else:
        gongs = [
            synthesize_impact(rng, frequency_hz * np.array([1, 2.3, 3.9, 5.6]), 0.05)
            for frequency_hz in (low_hz, high_hz)
        ]
        ring = mix_events(
            (hit_index / rate_hz / 2, gongs[hit_index % 2]) for hit_index in range(int(2 * rate_hz * times_s[-1]))
        )
    period_s = times_s[-1] + rng.uniform(0.15, 0.6)
    return mix_events((ring_index * period_s, apply_fades(ring, 0.005, 0.01)) for ring_index in range(3))


def synthesize_appliance(rng: Generator) -> np.ndarray:
    """Synthesize the hum and whine of a motor over airflow noise."""
    times_s = make_time_axis(rng.uniform(3, 4))
    phase_cycles = integrate_phase(rng.uniform(60, 240) * (1 + 0.01 * generate_modulation(rng, len(times_s), 2)))
    hum = normalize_std(apply_resonator(phase_cycles % 1 - 0.5, 500, 900))
    whine = np.sin(2 * np.pi * rng.integers(6, 14) * phase_cycles)
    air_noise = generate_band_noise(rng, len(times_s), rng.uniform(80, 250), rng.uniform(500, 2000))
    return apply_fades(air_noise + rng.uniform(0.3, 0.9) * hum + rng.uniform(0.1, 0.6) * whine, 0.1, 0.1)


def synthesize_footsteps(rng: Generator) -> np.ndarray:
    """Synthesize steps, each a heel impact followed by a scuff of the toe."""
    floor_hz, scuff_gain, toe_delay_s = rng.uniform(60, 140), rng.uniform(0.15, 0.4), rng.uniform(0.07, 0.13)
    events = []
    for onset_s in sample_onsets(rng, int(rng.integers(5, 8)), rng.uniform(0.42, 0.65), 0.05):
        gain = rng.uniform(0.6, 1)
        events.append((onset_s, gain * generate_noise_burst(rng, 0.02, floor_hz, 4 * floor_hz)))
        events.append(
            (
                onset_s + toe_delay_s,
                gain * scuff_gain * apply_fades(generate_noise_burst(rng, 0.035, 800, 5000), 0.015, 0.01),
            )
        )
    return mix_events(events)


def synthesize_door(rng: Generator) -> np.ndarray:
    """Synthesize a latch, a creaking hinge and the impact of a closing door."""
    times_s = make_time_axis(rng.uniform(0.5, 1.3))
    excitation = generate_pulse_train(rng.uniform(40, 160) * 2 ** generate_modulation(rng, len(times_s), 4))
    creak = sum(
        normalize_std(apply_resonator(excitation, frequency_hz, 70))
        for frequency_hz in rng.uniform([500, 1200, 2500], [1000, 2200, 4500])
    )
    latch = synthesize_impact(rng, rng.uniform(2000, 7000, 5), 0.012)
    closing_time_s = 0.1 + times_s[-1] + rng.uniform(0, 0.1)
    return mix_events(
        [
            (0, latch),
            (0.1, rng.uniform(0.1, 0.25) * apply_fades(np.asarray(creak), 0.1, 0.1)),
            (closing_time_s, generate_noise_burst(rng, rng.uniform(0.04, 0.08), 50, rng.uniform(300, 800))),
            (closing_time_s + 0.03, latch),
        ]
    )


def synthesize_water_tap(rng: Generator) -> np.ndarray:
    """Synthesize modulated noise with bubbles, each of which is an upward chirp."""
    duration_s, bubble_hz = rng.uniform(3, 4), rng.uniform(900, 2000)
    sample_count, times_s = len(make_time_axis(duration_s)), make_time_axis(0.03)
    modulation = 1 + 0.5 * generate_modulation(rng, sample_count, 40)
    events = [
        (
            0.0,
            0.35
            * modulation
            * generate_band_noise(rng, sample_count, rng.uniform(2000, 4000), rng.uniform(8000, 14000)),
        )
    ]
    for onset_s in rng.uniform(0, duration_s - 0.03, int(duration_s * rng.uniform(40, 120))):
        frequency_hz = bubble_hz * 2 ** rng.uniform(-1, 1.5)
        events.append(
            (
                onset_s,
                rng.uniform(0.3, 2)
                * np.sin(2 * np.pi * frequency_hz * times_s * (1 + 8 * times_s))
                * np.exp(-times_s / 0.006),
            )
        )
    return apply_fades(mix_events(events), 0.08, 0.1)


def synthesize_bell(rng: Generator) -> np.ndarray:
    """Synthesize one to three strikes of a bell."""
    modes_hz = rng.uniform(1400, 3200) * np.array([1, 1.003, 2.0, 2.76, 4.1, 5.4]) ** rng.uniform(0.9, 1.05)
    decay_s = rng.uniform(0.35, 0.8)
    onsets_s = sample_onsets(rng, int(rng.integers(1, 4)), rng.uniform(0.35, 0.9), 0.1)
    hits = [(onset_s, synthesize_impact(rng, modes_hz, decay_s, 4 * decay_s)) for onset_s in onsets_s]
    return mix_events(hits + [(onset_s, 0.3 * generate_noise_burst(rng, 0.002, 1000, 10000)) for onset_s in onsets_s])


def synthesize_knock(rng: Generator) -> np.ndarray:
    """Synthesize one or two sequences of knocks on a wooden panel."""
    modes_hz = rng.uniform(170, 330) * np.cumprod([1, *rng.uniform(1.3, 1.7, 6)])
    decay_s, period_s = rng.uniform(0.015, 0.035), rng.uniform(0.13, 0.22)
    events, sequence_start_s = [], 0.0
    for _ in range(rng.integers(1, 3)):
        for onset_s in sequence_start_s + sample_onsets(rng, int(rng.integers(3, 7)), period_s, 0.06):
            events += [
                (onset_s, synthesize_impact(rng, modes_hz, decay_s)),
                (onset_s, 0.25 * generate_noise_burst(rng, 0.002, 500, 6000)),
            ]
        sequence_start_s = onset_s + rng.uniform(0.5, 0.8)
    return mix_events(events)
