"""Late reverberation: a decaying diffuse field that replaces all paths beyond the computed image sources."""

import math

import numpy as np

from scenegen.acoustics import BANDS_HZ, SPEED_OF_SOUND
from scenegen.acoustics.arrays import Receiver
from scenegen.acoustics.diffuse import add_diffuse_field, get_framing
from scenegen.acoustics.image_sources import compute_next_order_distance_m
from scenegen.acoustics.paths import Emitter
from scenegen.acoustics.rooms import DECAY_NEPERS, MID_BANDS, Room, compute_band_weights
from scenegen.support.jit import compile_kernel

_NO_LIMIT_M = 1e9  # compiled kernels assume finite values
_MAX_DECIMATION = 4
_DECAY_RANGE_DB = 55  # the RIR ends when the band with the longest RT60 has decayed by this much
_WAVENUMBERS = math.tau * np.array(BANDS_HZ, float) / SPEED_OF_SOUND
_IN_BAND_FREQUENCY_RATIOS = 2 ** np.linspace(-0.4, 0.4, 5)


def compute_transition_distance_m(room: Room, source_position: np.ndarray, receiver_position: np.ndarray) -> float:
    """Return the path length at which late reverberation starts. All shorter paths are within `room.max_order`."""
    if room.rt60_s is None:
        return _NO_LIMIT_M
    return compute_next_order_distance_m(room.size, source_position, receiver_position, room.max_order)


@compile_kernel
def _compute_diffuse_coherence(phase: float) -> float:
    """Return the coherence of a diffuse field between two points, where `phase` is wavenumber times distance."""
    return math.sin(phase) / phase if phase > 1e-9 else 1.0


@compile_kernel
def _compute_radiated_power(points: np.ndarray, gains: np.ndarray, delays_s: np.ndarray) -> np.ndarray:
    """Return the power [bands] of coherent point sources. Those within a wavelength of each other interfere."""
    powers = np.full(len(_WAVENUMBERS), np.sum(gains * gains))
    for i in range(len(points)):
        for j in range(i):
            distance_m = math.sqrt(np.sum((points[i] - points[j]) ** 2))
            lag_m = (delays_s[i] - delays_s[j]) * SPEED_OF_SOUND
            for band, k in enumerate(_WAVENUMBERS):
                powers[band] += (
                    2 * gains[i] * gains[j] * _compute_diffuse_coherence(k * distance_m) * math.cos(k * lag_m)
                )
    return powers


@compile_kernel
def _compute_boundary_gains(room_size: np.ndarray, absorption: float, point: np.ndarray) -> np.ndarray:
    """Return the Waterhouse power gains [bands]: near walls, a point adds coherently to its mirror images."""
    # A path is equally likely to be reflected just before the point or not, so this is the mean of both cases.
    weight = 2 * math.sqrt(1 - absorption) / (2 - absorption)
    image_offsets, gains = 2 * np.minimum(point, room_size - point), np.zeros(len(_WAVENUMBERS))
    for x, y, z in np.ndindex(2, 2, 2):
        distance_m = math.sqrt(x * image_offsets[0] ** 2 + y * image_offsets[1] ** 2 + z * image_offsets[2] ** 2)
        for band, k in enumerate(_WAVENUMBERS):
            for ratio in _IN_BAND_FREQUENCY_RATIOS:
                gains[band] += weight ** (x + y + z) * _compute_diffuse_coherence(k * ratio * distance_m)
    return gains / len(_IN_BAND_FREQUENCY_RATIOS)


def compute_late_reverb(
    room: Room, emitter: Emitter, receiver: Receiver, *, transition_m: float, seed: int
) -> tuple[np.ndarray, float]:
    """Return the taps [C, taps] and the energy that model all paths longer than `transition_m`, for pose 0.

    There is one image source per room volume V of space, so at time t their energy arrives at the rate
    4πc / V · 10^(−6t / RT60). The early reflections have the same level, so the transition is continuous.
    """
    assert room.rt60_s is not None
    sample_rate, framing = receiver.sample_rate, get_framing(receiver.sample_rate)
    weights, points = compute_band_weights(framing.size, sample_rate), emitter.points[0]
    alignment = _MAX_DECIMATION // receiver.decimation  # makes the start time equal at every decimation
    start = round(transition_m / SPEED_OF_SOUND * sample_rate / alignment) * alignment - framing.overlap // 2
    nepers_per_sample = (DECAY_NEPERS / sample_rate / room.rt60_s) @ weights  # of energy
    radiated_powers = _compute_radiated_power(points, emitter.gains, emitter.delays_s[0])
    for point in (points[0], receiver.position):
        radiated_powers *= _compute_boundary_gains(room.size, float(room.absorption), point)
    if emitter.pattern:
        radiated_powers *= emitter.pattern.radiated_powers
    powers = (radiated_powers * (4 * np.pi * SPEED_OF_SOUND / room.volume / sample_rate)) @ weights
    powers *= np.exp(nepers_per_sample * -(start + framing.size / 2))
    tap_count = start + round(room.rt60_s.max() * _DECAY_RANGE_DB / 60 * sample_rate)
    taps = np.zeros((receiver.array.channel_count, tap_count), np.float32)
    decays = np.exp(nepers_per_sample * (-framing.hop / 2))
    add_diffuse_field(taps, receiver.array, sample_rate, start=start, gains=np.sqrt(powers), decays=decays, seed=seed)
    energy_weights = weights[MID_BANDS if emitter.pattern else slice(None)].sum(axis=0)
    return taps, float(powers / (1 - decays * decays) @ energy_weights * framing.hop / energy_weights.sum())
