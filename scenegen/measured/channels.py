"""Channel selection for measured files, and conversion of Ambisonics to ACN order with SN3D normalization.

In this module, `section_key` is the recipe section that holds `selection`. It is used in error messages.
"""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from scenegen.acoustics.ambisonics import FUMA_INDICES, compute_sn3d_gains
from scenegen.acoustics.arrays import MicrophoneArray
from scenegen.measured.sofa import SofaFile
from scenegen.recipe.measured import NORMALIZATIONS, ChannelSelection
from scenegen.support.csv_io import normalize_name
from scenegen.support.errors import ScenegenError

# The end of the subformat GUID by which a WAVE_FORMAT_EXTENSIBLE header declares B-format.
_B_FORMAT_GUID = bytes.fromhex("2107d3118644c8c1ca000000")
_HEADER_BYTES = 1 << 16
_ALIASES = {"fursemalham": "fuma", "ambix": "acn"}
_GAIN_BAND_HZ = (200, 2000)  # where real Ambisonic microphones have their nominal patterns
# The first-order channels together have the RMS of W with SN3D, √2 times that with FuMa, and √3 times with N3D.
_MAX_SN3D_GAIN, _MAX_FUMA_GAIN = 1.25, 1.57


class AmbisonicFormat(NamedTuple):
    """The channel ordering and normalization that a file declares. An empty string means undeclared."""

    ordering: str = ""
    normalization: str = ""


class ChannelMap(NamedTuple):
    """For each output channel, the index of its input channel and its gain."""

    indices: list[int]
    gains: np.ndarray

    def convert_samples(self, samples: np.ndarray) -> np.ndarray:
        """Return the selected channels of `samples` [..., channels, n]."""
        return samples[..., self.indices, :] * self.gains[:, None].astype(samples.dtype)


def read_audio_format(path: Path) -> AmbisonicFormat:
    """Return FuMa if the suffix is `.amb` or the WAV header declares B-format, and an undeclared format otherwise."""
    with path.open("rb") as file:
        is_fuma = path.suffix.lower() == ".amb" or _B_FORMAT_GUID in file.read(_HEADER_BYTES)
    return AmbisonicFormat("fuma", "fuma") if is_fuma else AmbisonicFormat()


def read_sofa_format(sofa: SofaFile) -> AmbisonicFormat:
    """Return the format that the attributes ChannelOrdering and Normalization declare."""
    names = (normalize_name(sofa.get_data_attribute(name)) for name in ("ChannelOrdering", "Normalization"))
    ordering, normalization = (_ALIASES.get(name, name) for name in names)
    if not ordering and normalization not in NORMALIZATIONS:
        return AmbisonicFormat()  # the attribute describes something else, such as a peak level
    return AmbisonicFormat(
        ordering or ("fuma" if normalization == "fuma" else "acn"), normalization or "fuma" * (ordering == "fuma")
    )


def select_channels(
    channel_count: int, channels: tuple[int, ...] | None, file_name: str, section_key: str
) -> list[int]:
    """Return `channels` after a range check, or all channel indices if it is None."""
    if channels and max(channels) >= channel_count:
        raise ScenegenError(
            f"{section_key}.channels={list(channels)} is out of range: "
            f"{file_name} has the channels 0 to {channel_count - 1}"
        )
    return list(channels or range(channel_count))


def _map_ambisonic_channels(
    input_count: int,
    output_count: int,
    declared_format: AmbisonicFormat,
    selection: ChannelSelection,
    file_name: str,
    section_key: str,
) -> ChannelMap:
    """Return the map from a file's channels to ACN/SN3D. `selection` overrides `declared_format`."""
    if selection.channels == "fuma":
        declared_format = AmbisonicFormat("fuma", "fuma")
    normalization = selection.normalization or declared_format.normalization or "sn3d"
    if normalization not in NORMALIZATIONS:
        raise ScenegenError(
            f"{file_name} declares the unknown normalization '{normalization}'; "
            f"set {section_key}.normalization to one of {list(NORMALIZATIONS)}"
        )
    if isinstance(selection.channels, tuple):
        indices = select_channels(input_count, selection.channels, file_name, section_key)
        if (
            declared_format.ordering == "fuma"
            and not selection.normalization
            and selection.channels != FUMA_INDICES[:output_count]
        ):
            raise ScenegenError(
                f"{section_key}.channels: {file_name} declares FuMa, which is converted without this key. "
                f"To override the declaration, also set {section_key}.normalization"
            )
    elif declared_format.ordering not in ("", "acn", "fuma"):
        raise ScenegenError(
            f"{file_name} declares the unknown channel ordering '{declared_format.ordering}'; expected acn or fuma. "
            f"List the channel indices in ACN order in {section_key}.channels"
        )
    elif declared_format.ordering and input_count >= output_count and math.isqrt(input_count) ** 2 == input_count:
        indices = list((FUMA_INDICES if declared_format.ordering == "fuma" else range(input_count))[:output_count])
    else:
        indices = list(range(input_count))
    _validate_channel_count(len(indices), output_count, file_name, section_key)
    return ChannelMap(indices, compute_sn3d_gains(normalization, output_count))


def _validate_channel_count(actual_count: int, expected_count: int, file_name: str, section_key: str) -> None:
    if actual_count != expected_count:
        remedy = f". To use the leading channels, pass --set '{section_key}.channels={list(range(expected_count))}'"
        raise ScenegenError(
            f"{file_name} has {actual_count} channels; expected {expected_count} for the recipe's array, or for the "
            f"array of its acoustic imaging{remedy if actual_count > expected_count else ''}"
        )


def map_channels(
    input_count: int,
    array: MicrophoneArray,
    declared_format: AmbisonicFormat,
    selection: ChannelSelection,
    file_name: str,
    section_key: str,
) -> ChannelMap:
    """Return the map from a file's `input_count` channels to the channels of `array`."""
    if array.is_ambisonic:
        return _map_ambisonic_channels(
            input_count, array.channel_count, declared_format, selection, file_name, section_key
        )
    if selection.channels == "fuma" or selection.normalization:
        setting = "normalization" if selection.normalization else "channels"
        raise ScenegenError(
            f"{section_key}.{setting}: {selection.normalization or 'fuma'} needs the array foa, hoa2 or hoa3, "
            "because it applies only to Ambisonics; remove the key, or change the array"
        )
    if declared_format.ordering and not selection.channels:
        if array.is_measured:  # a measured array may be an Ambisonic microphone
            return _map_ambisonic_channels(
                input_count, array.channel_count, declared_format, selection, file_name, section_key
            )
        raise ScenegenError(
            f"{file_name} declares Ambisonics, but the recipe's array is not Ambisonic; use --set array=foa"
        )
    indices = select_channels(input_count, selection.channels, file_name, section_key)
    _validate_channel_count(len(indices), array.channel_count, file_name, section_key)
    return ChannelMap(indices, np.ones(len(indices)))


def measure_first_order_gain(samples: np.ndarray, sample_rate: float, *, is_plane_wave: bool) -> float:
    """Return the joint RMS of the first-order channels of `samples` [C, n], relative to W, or NaN if W is silent.

    For a plane wave, only the part that is coherent with W counts, so that noise and reflections do not raise it.
    """
    fft_size = max(samples.shape[1], round(sample_rate / 50))
    frequencies_hz = np.fft.rfftfreq(fft_size, 1 / sample_rate)
    band = (frequencies_hz >= _GAIN_BAND_HZ[0]) & (frequencies_hz <= _GAIN_BAND_HZ[1])
    band_spectrum = np.fft.rfft(samples[:4], fft_size)[:, band]
    if not (omni_norm := np.linalg.norm(band_spectrum[0])):
        return math.nan
    dipoles = (band_spectrum[1:] @ band_spectrum[0].conj()).real / omni_norm if is_plane_wave else band_spectrum[1:]
    return float(np.linalg.norm(dipoles) / omni_norm)


def validate_normalization(gains: list[float], selection: ChannelSelection, file_name: str, section_key: str) -> None:
    """Raise ScenegenError if a file's first-order `gains` are not SN3D, unless `selection` states the format."""
    gains = [gain for gain in gains if math.isfinite(gain)]
    if (
        selection.normalization
        or selection.channels == "fuma"
        or not gains
        or (gain := np.median(gains)) <= _MAX_SN3D_GAIN
    ):
        return
    if gain > _MAX_FUMA_GAIN:
        remedy = f"N3D: --set {section_key}.normalization=n3d"
    elif selection.channels:
        remedy = f"FuMa: --set {section_key}.normalization=fuma"
    else:
        remedy = f"FuMa (B-format): --set {section_key}.channels=fuma, "
        remedy += f"or {section_key}.normalization=fuma if the channel order is ACN"
    raise ScenegenError(
        f"{file_name}: the first-order channels have {gain:.2f} times the RMS of W; expected 1 for SN3D. "
        f"That ratio matches {remedy}. If the data is SN3D, set {section_key}.normalization to sn3d"
    )
