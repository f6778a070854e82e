"""Reading of measured RIRs from a SOFA file or an RIR manifest, with resampling and time alignment."""

import hashlib
import math
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from scenegen.acoustics import SPEED_OF_SOUND
from scenegen.acoustics.arrays import MicrophoneArray
from scenegen.acoustics.filters import resample_impulse_responses
from scenegen.classes import SPLIT_NAMES
from scenegen.measured.angle_conventions import decode_angles, validate_angle_ranges
from scenegen.measured.audio_cache import AudioBlock
from scenegen.measured.channels import AmbisonicFormat, map_channels, read_audio_format, read_sofa_format
from scenegen.measured.doa_validation import DirectPathValidator
from scenegen.measured.geometry import SofaGeometry
from scenegen.measured.sofa import open_sofa
from scenegen.recipe.measured import MeasuredRooms
from scenegen.recipe.rir_manifest import compute_manifest_checksum, is_rir_manifest, read_rir_manifest
from scenegen.settings.file_references import FileReference
from scenegen.support.csv_io import normalize_name
from scenegen.support.decoding import AudioFileError, open_audio
from scenegen.support.errors import ScenegenError

RECIPE_KEY = "room.measured"
DIRECT_PATH_DURATION_S = 0.0025  # the direct path ends this long after its arrival
UNKNOWN_DISTANCE_M = 2.0  # the assumed source distance if a file gives none
_MAX_DURATION_S, _MAX_DISTANCE_M = 60, 100
_ARRIVAL_TOLERANCE_S = 0.001  # an RIR whose direct path is this close to its propagation delay is not shifted
_ONSET_DB = 20  # the onset threshold, below the peak of the RIR
_LEVEL_BAND_HZ = (100, 8000)


class _RawRir(NamedTuple):
    """An RIR as it is stored in its file."""

    name: str
    taps: np.ndarray  # [channels, taps]
    sample_rate: float
    coordinates: np.ndarray  # azimuth and elevation in the file's convention, and the distance in meters or 0
    set_name: str  # equal for all RIRs that were measured at one array position
    room: str  # empty if the file does not name it
    split: str | None = None
    energy: float | None = None  # known only for RIRs that scenegen exported
    declared_format: AmbisonicFormat = AmbisonicFormat()
    relative_angles: np.ndarray | None = None  # its angles if SourcePosition were relative to ListenerPosition
    stated_count: int = 0  # the number of RIRs in its SOFA file, including missing ones


def _read_manifest_rirs(file: FileReference, config: MeasuredRooms) -> Iterator[_RawRir]:
    """Yield the RIR of each row of the RIR manifest `file`."""
    rows = read_rir_manifest(file)
    if file.listed_sha256 != compute_manifest_checksum(rows):
        raise ScenegenError(
            f"an audio file listed in {file.path} changed after the recipe was loaded; load the recipe again"
        )
    validate_angle_ranges(np.array([row.spherical_position[:2] for row in rows]), config.angles, file.path, RECIPE_KEY)
    for audio_file, room, coordinates, split in rows:
        try:
            with open_audio(audio_file.get_local_path()) as audio:
                taps, sample_rate = (
                    audio.read(_MAX_DURATION_S * audio.samplerate + 1, always_2d=True).T,
                    audio.samplerate,
                )
        except AudioFileError as error:
            raise ScenegenError(f"{audio_file.path} is {error}") from None
        yield _RawRir(
            audio_file.path,
            taps,
            sample_rate,
            np.array(coordinates),
            room,
            room,
            split,
            None,
            read_audio_format(audio_file.get_local_path()),
        )


def _apply_delays(taps: np.ndarray, delays: np.ndarray) -> np.ndarray:
    """Return `taps` [C, n], delayed by the differences between `delays` [C], in possibly fractional samples."""
    if not (lags := delays - delays.min()).any():
        return taps
    size = taps.shape[1] + math.ceil(lags.max())
    phases = np.exp(-2j * np.pi * np.fft.rfftfreq(2 * size) * lags[:, None])
    return np.fft.irfft(np.fft.rfft(taps, 2 * size) * phases)[:, :size]


def _compute_relative_angles(geometry: SofaGeometry) -> np.ndarray | None:
    """Return the angles [RIRs, 2] that `relative_sources` would give, or None if they are unchanged or undefined."""
    with suppress(ScenegenError):
        if geometry.read_positions("ListenerPosition").any():
            return geometry.compute_emitter_coordinates(is_relative=True)[:, :2]
    return None


def _read_sofa_rirs(file: FileReference, config: MeasuredRooms) -> Iterator[_RawRir]:
    """Yield the RIRs of a SOFA file. Those that are all zero or NaN were not measured, and are skipped."""
    with open_sofa(file) as sofa:
        sofa.reject_directivity_convention()
        geometry, emitter_count = SofaGeometry(sofa, config.angles, RECIPE_KEY), sofa.sizes["E"]
        coordinates = geometry.compute_emitter_coordinates(is_relative=config.relative_sources)
        relative_angles = None if config.relative_sources else _compute_relative_angles(geometry)
        array_positions = sofa.broadcast_variable(
            "ListenerPosition", geometry.read_positions("ListenerPosition")[:, 0], "M"
        )
        set_indices = np.unique(array_positions.round(3) + 0.0, axis=0, return_inverse=True)[1].ravel()
        room, declared_format, delays = (
            sofa.get_text("GLOBAL_RoomShortName"),
            read_sofa_format(sofa),
            sofa.read_delays(),
        )
        # These entries are written by scenegen's export.
        split = SPLIT_NAMES.get(normalize_name(sofa.get_text("GLOBAL_Split")))
        coordinates[:, 2] *= sofa.get_text("GLOBAL_SourceDistance") != "unknown"
        has_energies = sofa.has_entry("ResponseEnergy") and not sofa.get_text("GLOBAL_Origin").startswith("Measured")
        energies = sofa.read_values("ResponseEnergy").ravel() if has_energies else None
        is_empty = True
        for measurement, set_index in enumerate(set_indices):
            for emitter, taps in enumerate(sofa.read_impulse_responses(measurement)):
                if not np.nan_to_num(taps).any():
                    continue
                index, is_empty = measurement * emitter_count + emitter, False
                name = f"{file.path}, measurement {measurement}" + f", emitter {emitter}" * (emitter_count > 1)
                if np.isnan(coordinates[index]).any():
                    raise ScenegenError(f"{name} has no direction: SourcePosition is NaN or equals ListenerPosition")
                if not np.ptp(delays[index]) <= sofa.sample_rate:
                    raise ScenegenError(
                        f"{name} has values in Data.Delay that are not finite or over 1 s apart; "
                        "expected finite delays, in samples"
                    )
                yield _RawRir(
                    name=name,
                    taps=_apply_delays(taps, delays[index]),
                    sample_rate=sofa.sample_rate,
                    coordinates=coordinates[index],
                    set_name=(room or file.name) + f", array position {set_index + 1}" * bool(set_indices.any()),
                    room=room,
                    split=split,
                    energy=None if energies is None else float(energies[measurement]),
                    declared_format=declared_format,
                    relative_angles=None if relative_angles is None else relative_angles[index],
                    stated_count=sofa.ir_count,
                )
        if is_empty:
            raise ScenegenError(f"{file.path} contains no usable RIR: all are zero or NaN")


def _validate_rir(rir: _RawRir) -> None:
    if not np.isfinite(rir.taps).all():
        raise ScenegenError(f"{rir.name} contains NaN or infinite samples; expected a finite RIR")
    if not rir.taps.any():
        raise ScenegenError(f"{rir.name} is silent: all samples of the RIR are zero; replace or remove it")
    if rir.taps.shape[1] > _MAX_DURATION_S * rir.sample_rate:
        raise ScenegenError(f"{rir.name} is too long; expected an RIR of at most {_MAX_DURATION_S} s")
    if not 0 <= rir.coordinates[2] <= _MAX_DISTANCE_M:
        raise ScenegenError(
            f"{rir.name} has the distance {rir.coordinates[2]:g}; expected 0 to {_MAX_DISTANCE_M} meters"
        )


def _find_arrival_index(taps: np.ndarray, sample_rate: int) -> int:
    """Return the tap index of the direct path: the power maximum within 1 ms of the onset."""
    powers = np.square(taps).sum(axis=0)
    onset = int(np.argmax(powers > powers.max() * 10 ** (-_ONSET_DB / 10)))
    return onset + int(powers[onset : onset + sample_rate // 1000].argmax())


def _compute_energy(taps: np.ndarray, array: MicrophoneArray, sample_rate: int, max_hz: float) -> float:
    """Return the RIR's power gain for pink noise in `_LEVEL_BAND_HZ`, where clips and loudspeakers have their power."""
    fft_size = max(taps.shape[1], sample_rate // 20)
    frequencies_hz, powers = (
        np.fft.rfftfreq(fft_size, 1 / sample_rate),
        np.abs(np.fft.rfft(taps[:1] if array.is_ambisonic else taps, fft_size)) ** 2,
    )
    band = (frequencies_hz >= _LEVEL_BAND_HZ[0]) & (frequencies_hz <= min(_LEVEL_BAND_HZ[1], max_hz))
    return float(np.average(powers.mean(axis=0)[band], weights=1 / frequencies_hz[band]))


def read_rirs(
    file: FileReference, config: MeasuredRooms, array: MicrophoneArray, sample_rate: int
) -> Iterator[AudioBlock]:
    """Yield each RIR of `file` with its metadata, shifted so that its direct path arrives after the propagation delay.

    After the last RIR, validate the DOA labels and the Ambisonic normalization. The metadata keys are stored in the
    cache: `site` is the name of the RIR set, and `arrival` the tap index of the direct path.
    """
    validator = DirectPathValidator(array, sample_rate, file.path, RECIPE_KEY)
    for rir in _read_manifest_rirs(file, config) if is_rir_manifest(file) else _read_sofa_rirs(file, config):
        channel_map = map_channels(len(rir.taps), array, rir.declared_format, config, rir.name, RECIPE_KEY)
        _validate_rir(rir := rir._replace(taps=channel_map.convert_samples(rir.taps)))
        taps = resample_impulse_responses(rir.taps, rir.sample_rate, sample_rate)
        distance_m = float(rir.coordinates[2]) or UNKNOWN_DISTANCE_M
        arrival_index, aligned_index = (
            _find_arrival_index(taps, sample_rate),
            round(distance_m / SPEED_OF_SOUND * sample_rate),
        )
        arrival_index = aligned_index if rir.energy else arrival_index
        validator.add_rir(rir.set_name, rir.name, taps, arrival_index, rir.coordinates[:2], rir.relative_angles)
        if abs(arrival_index - aligned_index) > _ARRIVAL_TOLERANCE_S * sample_rate:
            taps = np.pad(taps, ((0, 0), (max(0, aligned_index - arrival_index), 0)))[
                :, max(0, arrival_index - aligned_index) :
            ]
        else:
            aligned_index = arrival_index
        taps = taps[:, : max(aligned_index + 1, np.flatnonzero(taps.any(axis=0))[-1] + 1)]
        direct_path, max_hz = (
            taps[:, : aligned_index + round(DIRECT_PATH_DURATION_S * sample_rate)],
            0.4 * min(sample_rate, rir.sample_rate),
        )
        metadata = {
            "site": rir.set_name,
            "room": rir.room,
            "split": rir.split,
            "arrival": aligned_index,
            "taps": taps.shape[1],
        }
        metadata |= {
            "direction_deg": decode_angles(rir.coordinates[None, :2], config.angles)[0].tolist(),
            "distance_m": rir.coordinates[2],
        }
        metadata |= {"stated_count": rir.stated_count, "sha256": hashlib.sha256(taps.tobytes()).hexdigest()}
        metadata["energy"] = rir.energy or _compute_energy(taps, array, sample_rate, max_hz)
        metadata["energy_at_1m"] = (
            1.0 if rir.energy else _compute_energy(direct_path, array, sample_rate, max_hz) * distance_m**2
        )
        yield taps, metadata
    if config.check_directions:
        validator.validate_doas(config.angles, can_reorder_channels=config.channels is None)
    validator.validate_normalization(config)
