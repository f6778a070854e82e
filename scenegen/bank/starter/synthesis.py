"""Signal generators and filters for the starter sounds. All signals are mono, at `BANK_RATE`."""

from collections.abc import Iterable

import numpy as np
from numpy.random import Generator
from scipy import signal as dsp

from scenegen.bank.format import BANK_RATE


def make_time_axis(duration_s: float) -> np.ndarray:
    """Return the time in seconds of each sample of a signal of `duration_s`."""
    return np.arange(int(duration_s * BANK_RATE), dtype=np.float32) / BANK_RATE


def normalize_std(signal: np.ndarray) -> np.ndarray:
    """Scale `signal` to a standard deviation of 1."""
    return signal / signal.std()


def generate_band_noise(rng: Generator, sample_count: int, low_hz: float, high_hz: float) -> np.ndarray:
    """Return Gaussian noise with an RMS of 1, which rolls off by 6 dB per octave outside the band."""
    return normalize_std(
        dsp.lfilter(*dsp.butter(1, [low_hz, high_hz], "band", fs=BANK_RATE), rng.normal(size=sample_count))
    )


def apply_resonator(signal: np.ndarray, frequency_hz: float, bandwidth_hz: float) -> np.ndarray:
    """Filter `signal` with a two-pole resonator that has a gain of 1 at 0 Hz."""
    radius = np.exp(-np.pi * bandwidth_hz / BANK_RATE)
    denominator = [1, -2 * radius * np.cos(2 * np.pi * frequency_hz / BANK_RATE), radius**2]
    return dsp.lfilter([sum(denominator)], denominator, signal)


def integrate_phase(frequency_hz: np.ndarray) -> np.ndarray:
    """Return the phase, in cycles, of an oscillator with the instantaneous `frequency_hz` [samples]."""
    return np.cumsum(frequency_hz, dtype=np.float64) / BANK_RATE


def generate_pulse_train(frequency_hz: np.ndarray) -> np.ndarray:
    """Return one unit impulse per cycle, as the excitation of a voice or a creaking hinge."""
    return np.diff(np.floor(integrate_phase(frequency_hz)), prepend=0)


def generate_modulation(rng: Generator, sample_count: int, knots_per_s: float) -> np.ndarray:
    """Return a slowly varying, piecewise linear random signal between −1 and 1."""
    knots = rng.uniform(-1, 1, int(sample_count / BANK_RATE * knots_per_s) + 2)
    return np.interp(np.linspace(0, len(knots) - 1, sample_count), np.arange(len(knots)), knots)


def apply_fades(signal: np.ndarray, attack_s: float, release_s: float) -> np.ndarray:
    """Apply a linear fade-in of `attack_s` and a linear fade-out of `release_s`."""
    times_s = np.arange(len(signal)) / BANK_RATE
    return signal * np.minimum(1, np.minimum(times_s / attack_s, times_s[::-1] / release_s))


def generate_noise_burst(rng: Generator, decay_s: float, low_hz: float, high_hz: float) -> np.ndarray:
    """Return band noise that decays exponentially with the time constant `decay_s`."""
    times_s = make_time_axis(6 * decay_s)
    return generate_band_noise(rng, len(times_s), low_hz, high_hz) * np.exp(-times_s / decay_s)


def synthesize_impact(
    rng: Generator, modes_hz: Iterable[float], decay_s: float, duration_s: float | None = None
) -> np.ndarray:
    """Return the sound of a struck object as a sum of decaying modes, of which later ones decay faster."""
    times_s = make_time_axis(duration_s or 6 * decay_s)
    output = np.zeros_like(times_s)
    for mode_index, frequency_hz in enumerate(map(float, modes_hz)):
        if frequency_hz < 18_000:
            gain, mode_decay_s = rng.uniform(0.4, 1) / (1 + mode_index) ** 0.7, decay_s / (1 + 0.3 * mode_index)
            output += gain * np.exp(-times_s / mode_decay_s) * np.sin(2 * np.pi * frequency_hz * times_s)
    return apply_fades(output, 0.0005, 0.01)


def mix_events(events: Iterable[tuple[float, np.ndarray]]) -> np.ndarray:
    """Return the sum of `events`, which are pairs of an onset in seconds and a signal."""
    delayed_signals = [(int(max(0, onset_s) * BANK_RATE), signal) for onset_s, signal in events]
    output = np.zeros(max(start + len(signal) for start, signal in delayed_signals))
    for start, signal in delayed_signals:
        output[start : start + len(signal)] += signal
    return output


def sample_onsets(rng: Generator, count: int, period_s: float, jitter: float) -> np.ndarray:
    """Return `count` onsets in seconds, whose intervals deviate from `period_s` by up to the fraction `jitter`."""
    return np.cumsum(period_s * (1 + jitter * rng.uniform(-1, 1, count))) - period_s * (1 - jitter)
