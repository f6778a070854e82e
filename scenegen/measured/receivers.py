"""Loading of an HRTF set or of a measured microphone array from a SOFA file."""

from functools import lru_cache

import numpy as np

from scenegen.acoustics.ambisonics import FUMA_INDICES, compute_sn3d_gains
from scenegen.acoustics.arrays import MeasuredReceiverArray, MicrophoneArray
from scenegen.acoustics.directions import directions_to_vectors, vectors_to_directions
from scenegen.acoustics.filters import resample_impulse_responses
from scenegen.acoustics.measured_receiver import MeasuredReceiver
from scenegen.measured.angle_conventions import decode_angles, format_angles_override
from scenegen.measured.channels import read_sofa_format, select_channels
from scenegen.measured.geometry import SofaGeometry, validate_sphere_coverage
from scenegen.measured.sofa import SofaFile, open_sofa
from scenegen.recipe.measured import NORMALIZATIONS, MeasuredArray
from scenegen.support.errors import ScenegenError

_MAX_DURATION_S = 0.025  # of a free-field impulse response
_HEAD_CONVENTIONS = ("SimpleFreeField", "FreeFieldHR")
_MAX_ROUGHNESS = 0.2  # see _compute_roughness
_MAX_RADIUS_M = 0.1  # caps the array radius from which the clearance to sources and walls is computed


def _trim_silence(irs: np.ndarray, sample_rate: float, file_name: str) -> np.ndarray:
    """Crop `irs` [n, channels, taps] to `_MAX_DURATION_S`, from 2 ms before their onset. Reject reverberant ones."""
    cumulative_energy = np.cumsum(np.square(irs).sum(axis=(0, 1)))
    start, stop = np.searchsorted(cumulative_energy / cumulative_energy[-1], [1e-4, 0.99])
    if stop - start > _MAX_DURATION_S * sample_rate:
        raise ScenegenError(
            f"{file_name} has impulse responses of {(stop - start) / sample_rate:.2g} s; expected anechoic "
            f"responses of at most {_MAX_DURATION_S} s. If they were measured in a room, list the file in "
            "room.measured.files, and set array to one with the file's channel count"
        )
    start = max(0, start - round(0.002 * sample_rate))
    return irs[..., start : start + round(_MAX_DURATION_S * sample_rate)]


def _read_impulse_responses(sofa: SofaFile, config: MeasuredArray) -> tuple[np.ndarray, np.ndarray]:
    """Return the impulse responses [n, channels, taps] and their delays [n, channels] in samples.

    If the file declares an Ambisonic format, the channels are converted to ACN/SN3D.
    """
    channel_count, (ordering, normalization) = sofa.sizes["R"], read_sofa_format(sofa)
    channels, gains = select_channels(channel_count, config.channels, sofa.name, "array"), np.ones(channel_count)
    if ordering:
        is_supported = ordering in ("acn", "fuma") and normalization in ("", *NORMALIZATIONS)
        if not is_supported or (channel_count not in (4, 9, 16) and {ordering, normalization} & {"fuma", "maxn"}):
            raise ScenegenError(
                f"{sofa.name} declares the unsupported Ambisonic format {ordering}/{normalization} for {channel_count} "
                f"channels; expected the ordering acn or fuma, a normalization in {list(NORMALIZATIONS)}, "
                "and 4, 9 or 16 channels for fuma or maxn"
            )
        acn_indices = list(FUMA_INDICES[:channel_count] if ordering == "fuma" else range(channel_count))
        gains[acn_indices] = compute_sn3d_gains(normalization or "sn3d", channel_count)
        channels = channels if config.channels else acn_indices
    irs = sofa.read_impulse_responses()[:, channels] * gains[channels, None]
    if sofa.has_transfer_functions:  # the inverse DFT wraps arrivals before time 0 around to the end
        peak_index = np.nansum(np.square(irs), axis=(0, 1)).argmax()
        irs = np.roll(irs, irs.shape[-1] // 4 - peak_index, axis=-1)
    return irs, sofa.read_delays()[:, channels]


def _compute_roughness(vectors: np.ndarray, amplitudes: np.ndarray) -> float:
    """Return how much `amplitudes` [n, channels] differ between adjacent directions in `vectors` [n, 3].

    The result is 0 if adjacent directions are equal, and 1 if they differ as much as two random directions.
    """
    from scipy.spatial import ConvexHull

    triangles = ConvexHull(vectors).simplices
    return float(
        np.mean(np.square(amplitudes[triangles] - amplitudes[np.roll(triangles, 1, axis=1)]))
        / (2 * amplitudes.var(axis=0).mean())
    )


def _transpose_grid(coordinates: np.ndarray, row_count: int) -> np.ndarray:
    """Reorder `coordinates` [n, 3], a grid with `row_count` rows, from row-major to column-major order."""
    return coordinates.reshape(row_count, -1, coordinates.shape[1]).swapaxes(0, 1).reshape(coordinates.shape)


def _validate_position_order(vectors: np.ndarray, irs: np.ndarray, file_name: str) -> None:
    """Raise ScenegenError if adjacent directions differ so much in level that positions and IRs must be mismatched."""
    amplitudes = np.linalg.norm(irs, axis=-1)
    if (
        len(vectors) < 100
        or amplitudes.std(axis=0).max() < 0.2 * amplitudes.mean()
        or _compute_roughness(vectors, amplitudes) < _MAX_ROUGHNESS
    ):
        return
    divisors = [divisor for divisor in range(2, len(vectors)) if not len(vectors) % divisor]
    matching_row_counts = [
        count for count in divisors if _compute_roughness(_transpose_grid(vectors, count), amplitudes) < _MAX_ROUGHNESS
    ]
    remedy = f". The data matches --set array.position_rows={matching_row_counts[0]}" if matching_row_counts else ""
    raise ScenegenError(
        f"{file_name} lists its positions and its impulse responses in different orders: "
        f"the levels of adjacent directions are unrelated{remedy}"
    )


@lru_cache(maxsize=4)
def load_measured_array(config: MeasuredArray, sample_rate: int) -> MicrophoneArray:
    """Load the free-field impulse responses of `config.sofa` as an array at `sample_rate`."""
    with open_sofa(config.sofa) as sofa:
        sofa.reject_directivity_convention()
        file_name, file_rate, is_head = sofa.name, sofa.sample_rate, sofa.convention.startswith(_HEAD_CONVENTIONS)
        coordinates = SofaGeometry(sofa, config.angles, "array").compute_emitter_coordinates()
        irs, delays = _read_impulse_responses(sofa, config)
    # A microphone may have a null in a measured direction, but an ear does not.
    is_present = (np.all if is_head else np.any)(irs.any(axis=-1), axis=1)
    is_present &= np.isfinite(irs).all(axis=(1, 2)) & np.isfinite(delays).all(axis=1)
    if config.position_rows:
        if len(coordinates) % config.position_rows:
            raise ScenegenError(
                f"array.position_rows={config.position_rows} must divide the number of positions in {file_name}, "
                f"which is {len(coordinates)}"
            )
        coordinates = _transpose_grid(coordinates, config.position_rows)
    if not (is_present := is_present & np.isfinite(coordinates).all(axis=1)).any():
        raise ScenegenError(f"{file_name} contains no usable impulse response: all are zero or NaN")
    vectors = directions_to_vectors(decode_angles(coordinates[:, :2], config.angles))
    # If a direction was measured more than once, use the most distant source, which is closest to a plane wave.
    order = np.argsort(-coordinates[:, 2].round(6), kind="stable")
    order = order[is_present[order]]
    selected_indices = np.sort(order[np.unique(vectors[order].round(4) + 0.0, axis=0, return_index=True)[1]])
    vectors, irs, delays = (
        vectors[selected_indices],
        _trim_silence(irs[selected_indices], file_rate, file_name),
        delays[selected_indices],
    )
    validate_sphere_coverage(vectors, file_name, missing_count=int(np.sum(~is_present)))
    _validate_position_order(vectors, irs, file_name)
    receiver = MeasuredReceiver(
        vectors, resample_impulse_responses(irs, file_rate, sample_rate), delays * sample_rate / file_rate, sample_rate
    )
    microphone_positions_m = receiver.estimate_microphone_positions_m()
    if (
        is_head
        and len(microphone_positions_m) == 2
        and not config.channels
        and microphone_positions_m[0, 1] < microphone_positions_m[1, 1]
    ):
        raise ScenegenError(
            f"{file_name}: according to the ITDs, channel 0 is the right ear; expected the left ear. If the azimuths "
            f"are mirrored, use {format_angles_override('array', [*config.angles, 'clockwise'])}. "
            "If the ears are swapped, use --set 'array.channels=[1, 0]'"
        )
    radii = np.linalg.norm(microphone_positions_m, axis=1).clip(max=_MAX_RADIUS_M)
    directions = tuple(map(tuple, vectors_to_directions(microphone_positions_m).tolist()))
    return MeasuredReceiverArray(directions, tuple(radii.tolist()), measured_receiver=receiver)
