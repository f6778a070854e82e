"""The dry signal of an event: its excerpt after gating, resampling and filtering."""

import math
from functools import reduce

import numpy as np
import soxr

from scenegen.acoustics.filters import apply_symmetric_filter, design_low_pass, downsample_by_two
from scenegen.acoustics.rooms import compute_band_weights
from scenegen.bank.clip_library import ClipLibrary
from scenegen.bank.format import BANK_RATE, HOP
from scenegen.scene.records import Scene, SoundEvent
from scenegen.support.jit import compile_kernel

_EQ_FILTER_LENGTH_S = 0.02


@compile_kernel
def _apply_gates(clip: np.ndarray, gates: np.ndarray) -> np.ndarray:
    """Return `clip` from the start of `gates` [n, 2] to their end, muted between gates and faded for one hop."""
    origin = gates[0, 0]
    out = np.zeros(gates[-1, 1] - origin, np.float32)
    for gate in gates:
        segment, target = clip[gate[0] : gate[1]], out[gate[0] - origin : gate[1] - origin]
        for i in range(len(segment)):
            target[i] = segment[i]
        for i in range(min(HOP, len(target))):
            fade = np.float32((i + 0.5) / HOP)
            target[len(target) - 1 - i] *= fade
            if gate[0] > 0:  # the start of a clip may be an attack, so it is not faded in
                target[i] *= fade
    return out


def _design_equalizer(gains_db: tuple[float, ...], sample_rate: int) -> np.ndarray:
    """Return a linear-phase FIR filter with `gains_db` in the octave bands."""
    size = 2 ** round(math.log2(_EQ_FILTER_LENGTH_S * sample_rate))
    taps = np.fft.irfft(10 ** (np.array(gains_db) @ compute_band_weights(size, sample_rate) / 20))
    return np.fft.fftshift(taps)[1:] * np.hanning(size - 1)


def hop_to_sample(scene: Scene, hop: int) -> int:
    """Convert an index in 10 ms hops to a sample index at the rate of `scene`."""
    return hop * HOP * scene.sample_rate // BANK_RATE


def render_dry_signal(scene: Scene, source: SoundEvent, library: ClipLibrary) -> tuple[int, np.ndarray]:
    """Return the sample of `scene` at which `source` starts, and its float32 signal before `level_db` is applied."""
    excerpt = source.excerpt
    gates = (np.array(excerpt.gates) + excerpt.offset_hops) * HOP
    if excerpt.speed != 1:
        gates = np.minimum(np.rint(gates * excerpt.speed).astype(np.int64), len(library.get_samples(excerpt.clip)))
    signal, rate = _apply_gates(library.get_samples(excerpt.clip), gates), BANK_RATE * excerpt.speed
    if rate == 2 * scene.sample_rate:
        signal = downsample_by_two(signal)
    elif rate != scene.sample_rate:
        quality = "HQ" if excerpt.speed == 1 else "MQ"  # both have at least 16 bits of precision
        signal = soxr.resample(signal, rate, scene.sample_rate, quality)
    # Filtering the dry signal is cheaper than filtering each channel. The level is measured afterwards.
    filters = [design_low_pass(scene.band_limit_hz / scene.sample_rate)] if scene.band_limit_hz else []
    filters += [_design_equalizer(excerpt.eq_db, scene.sample_rate)] if excerpt.eq_db else []
    if filters:
        signal = apply_symmetric_filter(signal, reduce(np.convolve, filters))
    return hop_to_sample(scene, excerpt.gates[0][0]) + round(excerpt.delay_s * scene.sample_rate), signal
