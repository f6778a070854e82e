"""Synthesis of speech-like babble and laughter with a source-filter model."""

import numpy as np
from numpy.random import Generator

from scenegen.bank.format import BANK_RATE
from scenegen.bank.starter.synthesis import (
    apply_fades,
    apply_resonator,
    generate_band_noise,
    generate_modulation,
    generate_pulse_train,
    make_time_axis,
    mix_events,
    normalize_std,
)

# The first three formant frequencies of six vowels of a male speaker.
_VOWEL_FORMANTS_HZ = np.array(
    [
        (730, 1090, 2440),
        (530, 1840, 2480),
        (270, 2290, 3010),
        (570, 840, 2410),
        (300, 870, 2240),
        (660, 1720, 2410),
    ]
)


def _synthesize_vowel(
    rng: Generator, pitch_hz: np.ndarray, formants_hz: np.ndarray, aspiration_gain: float
) -> np.ndarray:
    """Return a vowel with the pitch contour `pitch_hz` [samples] and the three `formants_hz`."""
    glottal_signal = np.diff(
        apply_resonator(
            generate_pulse_train(pitch_hz * (1 + 0.015 * generate_modulation(rng, len(pitch_hz), 60))), 0, 400
        ),
        prepend=0,
    )
    excitation = normalize_std(glottal_signal) + aspiration_gain * generate_band_noise(
        rng, len(glottal_signal), 300, 6000
    )
    voice = excitation
    for formant_hz in (*formants_hz, 1.4 * formants_hz[2], 1.8 * formants_hz[2]):
        voice = apply_resonator(voice, formant_hz, 60 + 0.05 * formant_hz)
    # The unfiltered excitation fills the spectrum outside the five formants.
    return normalize_std(voice) + 0.06 * excitation


def _synthesize_speech(rng: Generator, pitch_hz: float, formant_scale: float) -> np.ndarray:
    """Return 2 to 4 s of random syllables. `formant_scale` models the length of the vocal tract."""
    events, onset_s, duration_s = [], 0.0, rng.uniform(2.0, 4.0)
    while onset_s < duration_s:
        if rng.random() < 0.55:
            low_hz = rng.uniform(1500, 5000)
            fricative = generate_band_noise(rng, int(rng.uniform(0.03, 0.11) * BANK_RATE), low_hz, 2 * low_hz)
            events.append((onset_s, rng.uniform(0.1, 0.35) * apply_fades(fricative, 0.01, 0.02)))
            onset_s += len(fricative) / BANK_RATE - 0.01
        times_s = make_time_axis(rng.uniform(0.09, 0.26))
        pitch_contour_hz = (
            pitch_hz
            * rng.uniform(0.9, 1.15)
            * (1.05 - 0.1 * onset_s / duration_s)
            * (1 + rng.uniform(-0.6, 0.6) * times_s)
        )
        formants_hz = formant_scale * rng.choice(_VOWEL_FORMANTS_HZ) * rng.uniform(0.93, 1.07, 3)
        events.append(
            (
                onset_s,
                rng.uniform(0.5, 1)
                * apply_fades(_synthesize_vowel(rng, pitch_contour_hz, formants_hz, 0.08), 0.02, 0.04),
            )
        )
        onset_s += len(times_s) / BANK_RATE + (rng.uniform(0.1, 0.45) if rng.random() < 0.15 else 0.0)
    return mix_events(events)


def synthesize_female_speech(rng: Generator) -> np.ndarray:
    return _synthesize_speech(rng, rng.uniform(185, 260), rng.uniform(1.12, 1.25))


def synthesize_male_speech(rng: Generator) -> np.ndarray:
    return _synthesize_speech(rng, rng.uniform(85, 135), rng.uniform(0.92, 1.04))


def synthesize_laughter(rng: Generator) -> np.ndarray:
    """Synthesize bouts of short, breathy, evenly spaced calls on one vowel, with falling pitch."""
    pitch_hz, period_s = rng.uniform(280, 520), rng.uniform(0.16, 0.23)
    formants_hz = _VOWEL_FORMANTS_HZ[rng.choice([0, 1, 5])] * rng.uniform(1.0, 1.3)
    events, onset_s = [], 0.0
    for _ in range(rng.integers(1, 4)):
        for call_index in range(rng.integers(4, 9)):
            times_s = make_time_axis(period_s * rng.uniform(0.45, 0.6))
            voice = _synthesize_vowel(rng, pitch_hz * 0.95**call_index * (1.1 - 1.5 * times_s), formants_hz, 0.9)
            events.append((onset_s, 0.88**call_index * apply_fades(voice, 0.02, 0.05)))
            onset_s += period_s * rng.uniform(0.95, 1.05)
        onset_s += rng.uniform(0.2, 0.5)
    return mix_events(events)
