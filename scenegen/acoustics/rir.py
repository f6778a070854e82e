"""Room impulse responses (RIRs): image sources for the early part, then diffuse late reverberation."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from scenegen.acoustics.arrays import Receiver
from scenegen.acoustics.fft import apply_irfft, apply_rfft
from scenegen.acoustics.filters import LEAD_TAPS
from scenegen.acoustics.late_reverb import compute_late_reverb, compute_transition_distance_m
from scenegen.acoustics.path_filters import FILTER_TAPS, PathBatch, compute_rir_energy
from scenegen.acoustics.paths import Emitter, Paths, compute_paths
from scenegen.acoustics.rooms import MID_BANDS, Room, compute_band_weights

_RINGING_S = 0.008  # of the octave-band filters, before and after a path
_IMAGING_BANDS = slice(3, 7)  # the octave bands that overlap 1.3 to 4.8 kHz


class Rir(NamedTuple):
    taps: np.ndarray  # [C, taps]; the source emits at sample 0
    # The energy at an omnidirectional microphone at the array center. For a directional source it is that of the
    # 500 Hz and 1 kHz bands, where typical signals have their power.
    energy: float


def _count_required_taps(paths: Paths, receiver: Receiver) -> int:
    """Return the minimum RIR length that holds all `paths`."""
    array = receiver.array
    latest_sample = int((paths.latest_s + array.max_delay_s) * receiver.sample_rate)
    return latest_sample + max(FILTER_TAPS + 2, array.measured_filter_length)


def _render_paths(paths: Paths, receiver: Receiver, pose_count: int, tap_count: int) -> np.ndarray:
    """Return the RIRs [bands, C + 1, pose_count, tap_count] of `paths`.

    The last channel is an omnidirectional reference at the array center. The source emits at sample `LEAD_TAPS`.
    """
    array, position, rotation, sample_rate = receiver[:4]
    out = np.zeros((len(paths.gains), array.channel_count + 1, pose_count * tap_count), np.float32)
    delays = paths.delays_s * sample_rate
    if pose_count > 1:  # the RIRs of the poses are concatenated in time
        delays += paths.poses * tap_count
    array.accumulate_paths(out, PathBatch(paths.positions, paths.gains, delays, sample_rate), position, rotation)
    return out.reshape(len(paths.gains), -1, pose_count, tap_count)


@lru_cache(maxsize=16)
def _compute_packed_band_weights(fft_size: int, sample_rate: int) -> np.ndarray:
    """Return the band weights [bands, fft_size] in the packed spectrum format of `apply_rfft`."""
    return compute_band_weights(fft_size, sample_rate).repeat(2, axis=1)[:, 1:-1].copy()


def _combine_bands(band_rirs: np.ndarray, sample_rate: int, bands: slice) -> np.ndarray:
    """Sum `band_rirs` [bands, C, poses, taps] through a zero-phase octave filter bank. This overwrites the input."""
    fft_size = band_rirs.shape[-1]
    apply_rfft(band_rirs.reshape(-1, fft_size))
    rirs = np.einsum("bcpf,bf->cpf", band_rirs, _compute_packed_band_weights(fft_size, sample_rate)[bands])
    apply_irfft(rirs.reshape(-1, fft_size))
    return rirs


def compute_early_rirs(room: Room, emitter: Emitter, receiver: Receiver, *, max_lengths_m: np.ndarray) -> list[Rir]:
    """Return an RIR for each pose of `emitter`, made of the paths that are shorter than `max_lengths_m` [poses]."""
    paths, pose_count = compute_paths(room, emitter, receiver.position, max_lengths_m), len(max_lengths_m)
    tap_count = _count_required_taps(paths, receiver)
    if len(paths.gains) == 1:
        rirs = _render_paths(paths, receiver, pose_count, tap_count)[0]
        energies = compute_rir_energy(rirs[-1])
    else:
        bands = _IMAGING_BANDS if receiver.is_imaging else slice(None)
        ringing_taps = round(_RINGING_S * receiver.sample_rate)
        fft_size = 2 ** (tap_count + 2 * ringing_taps).bit_length()
        band_rirs = _render_paths(paths._replace(gains=paths.gains[bands]), receiver, pose_count, fft_size)
        mid_energies = compute_rir_energy(band_rirs[MID_BANDS, -1]).sum(axis=0) / 2 if emitter.pattern else None
        rirs = _combine_bands(band_rirs, receiver.sample_rate, bands)[..., : tap_count + ringing_taps]
        energies = compute_rir_energy(rirs[-1]) if mid_energies is None else mid_energies
    return [Rir(rirs[:-1, pose, LEAD_TAPS:], energy) for pose, energy in enumerate(energies.tolist())]


def compute_rir(room: Room, emitter: Emitter, receiver: Receiver, *, late_reverb_seed: int) -> Rir:
    """Return the complete RIR from a static `emitter`, which has one pose, to `receiver`."""
    transition_m = compute_transition_distance_m(room, emitter.points[0, 0], receiver.position)
    (early_rir,) = compute_early_rirs(room, emitter, receiver, max_lengths_m=np.array([transition_m]))
    if room.rt60_s is None:
        return early_rir
    taps, late_energy = compute_late_reverb(room, emitter, receiver, transition_m=transition_m, seed=late_reverb_seed)
    taps[:, : early_rir.taps.shape[1]] += early_rir.taps[:, : taps.shape[1]]
    return Rir(taps, early_rir.energy + late_energy)
