"""Validation of the DOA labels of measured RIRs against DOAs that are estimated from their direct paths.

On a mismatch, other angle conventions, channel orders and array formats are tried, and the error names the best one.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import permutations, product
from typing import NamedTuple

import numpy as np

from scenegen.acoustics import SPEED_OF_SOUND
from scenegen.acoustics.arrays import ARRAYS, MicrophoneArray
from scenegen.acoustics.directions import directions_to_vectors
from scenegen.acoustics.doa import estimate_impulse_doas
from scenegen.measured.angle_conventions import decode_angles, format_angles_override
from scenegen.measured.channels import measure_first_order_gain, validate_normalization
from scenegen.recipe.measured import ChannelSelection
from scenegen.support.errors import ScenegenError

_BEFORE_PEAK_S, _AFTER_PEAK_S = 0.001, 0.0015  # the direct-path window, which ends before the first reflection
_MAX_SEARCH_RIR_COUNT = 48  # per RIR set, in the search for a better setting
# Limits of the mean DOA error. Loudspeakers and arrays are rarely aligned to better than 10°.
_ACCEPT_ERROR_DEG, _REJECT_ERROR_DEG = 12, 30
_OUTLIER_ERROR_DEG = 60  # the limit for a single RIR
_MAX_ERROR_RATIO = 0.5  # a setting is suggested only if it at least halves the error
_MIN_IMPROVEMENT_DEG = 3  # the resolution of the DOA estimate
# One option of each group applies to a file. The empty string is scenegen's convention.
_CONVENTION_GROUPS = (
    ("", "radians"),
    ("", "colatitude", "downwards"),
    ("", "clockwise"),
    ("", "from_left", "from_back", "from_right"),
)


class _DirectPath(NamedTuple):
    taps: np.ndarray  # [channels, taps]
    angles: np.ndarray  # the DOA label [2], in the file's convention
    rir_name: str


def _estimate_doas(
    paths: Sequence[_DirectPath], array: MicrophoneArray, sample_rate: int, channel_order: Sequence[int] | None = None
) -> list[np.ndarray]:
    """Return the candidate DOAs of each direct path, as unit vectors [candidates, 3]."""
    return [
        estimate_impulse_doas(taps if channel_order is None else taps[list(channel_order)], array, sample_rate)
        for taps, _, _ in paths
    ]


def _compute_errors_deg(
    estimates: Sequence[np.ndarray], paths: Sequence[_DirectPath], conventions: Sequence[str]
) -> np.ndarray:
    """Return the angle [paths] from each label, decoded with `conventions`, to its nearest candidate DOA."""
    labels = directions_to_vectors(decode_angles(np.array([angles for _, angles, _ in paths]), conventions))
    cosines = [(candidates @ label).max() for candidates, label in zip(estimates, labels, strict=True)]
    return np.degrees(np.arccos(np.clip(cosines, -1, 1)))


def _compute_mean_error_deg(
    estimates: Sequence[np.ndarray], paths: Sequence[_DirectPath], conventions: Sequence[str]
) -> float:
    return float(_compute_errors_deg(estimates, paths, conventions).mean())


def _select_search_subset[Item](items: list[Item]) -> list[Item]:
    """Return at most `_MAX_SEARCH_RIR_COUNT` evenly spaced `items`."""
    return items[:: -(-len(items) // _MAX_SEARCH_RIR_COUNT)]


class DirectPathValidator:
    """Collects the direct paths of one file's RIRs, and validates the file's DOA labels and Ambisonic normalization.

    `section_key` is the recipe section whose keys the error messages suggest.
    """

    def __init__(self, array: MicrophoneArray, sample_rate: int, file_name: str, section_key: str) -> None:
        self._array, self._sample_rate = array, sample_rate
        self._file_name, self._section_key = file_name, section_key
        self._paths_by_set: dict[str, list[_DirectPath]] = defaultdict(list)
        self._paths_with_relative_angles: list[tuple[_DirectPath, np.ndarray]] = []

    def add_rir(
        self,
        set_name: str,
        rir_name: str,
        rir: np.ndarray,
        arrival_index: int,
        angles: np.ndarray,
        relative_angles: np.ndarray | None,
    ) -> None:
        """Store the direct path of `rir` [channels, taps] with its label `angles` [2].

        `relative_angles` is the label that `relative_sources=true` would give, or None if that does not apply.
        """
        array_transit_s = 2 * self._array.radius_m / SPEED_OF_SOUND
        start, stop = (
            round(arrival_index + offset_s * self._sample_rate)
            for offset_s in (-_BEFORE_PEAK_S - array_transit_s, _AFTER_PEAK_S + array_transit_s)
        )
        path = _DirectPath(rir[:, max(0, start) : stop] / np.abs(rir).max(), angles, rir_name)
        self._paths_by_set[set_name].append(path)
        if relative_angles is not None and np.isfinite(relative_angles).all():
            self._paths_with_relative_angles.append((path, relative_angles))

    def validate_normalization(self, selection: ChannelSelection) -> None:
        """Raise ScenegenError if the array is Ambisonic and the gains of the direct paths are not SN3D."""
        for set_name, paths in self._paths_by_set.items() if self._array.is_ambisonic else ():
            gains = [measure_first_order_gain(taps, self._sample_rate, is_plane_wave=True) for taps, _, _ in paths]
            validate_normalization(gains, selection, f"{self._file_name}, {set_name}", self._section_key)

    def validate_doas(self, conventions: Sequence[str], *, can_reorder_channels: bool) -> None:
        """Raise ScenegenError if the labels, decoded with `conventions`, disagree with the estimated DOAs."""
        if self._array.channel_count == 1:
            return
        if self._paths_with_relative_angles:
            self._validate_source_origin(conventions)
        for set_name, paths in self._paths_by_set.items():
            self._validate_mean_error(_select_search_subset(paths), conventions, set_name, can_reorder_channels)
            if self._array.channel_count > 2:  # two channels localize a single RIR too poorly
                self._reject_outliers(paths, conventions)

    def _validate_source_origin(self, conventions: Sequence[str]) -> None:
        """Raise if the DOAs match a SourcePosition relative to ListenerPosition much better than a global one."""
        pairs = _select_search_subset(self._paths_with_relative_angles)
        paths = [path for path, _ in pairs]
        estimates = _estimate_doas(paths, self._array, self._sample_rate)
        error_deg = _compute_mean_error_deg(estimates, paths, conventions)
        relative_paths = [path._replace(angles=angles) for path, angles in pairs]
        relative_error_deg = _compute_mean_error_deg(estimates, relative_paths, conventions)
        limit_deg = min(_MAX_ERROR_RATIO * error_deg, error_deg - _MIN_IMPROVEMENT_DEG, _REJECT_ERROR_DEG)
        if relative_error_deg < limit_deg and (len(paths) > 2 or error_deg > _ACCEPT_ERROR_DEG):
            raise ScenegenError(
                f"{self._file_name}: the mean DOA error of the direct paths is {error_deg:.0f}°, but only "
                f"{relative_error_deg:.0f}° if SourcePosition is relative to ListenerPosition. "
                f"The RIRs match --set {self._section_key}.relative_sources=true"
            )

    def _score_overrides(
        self,
        paths: list[_DirectPath],
        estimates: list[np.ndarray],
        conventions: Sequence[str],
        can_reorder_channels: bool,
    ) -> Iterator[tuple[float, str]]:
        """Yield the mean DOA error in degrees and the `--set` option of each alternative setting.

        Each convention adds a penalty of 1°, and a channel order one of 2°, so that the simplest setting wins a tie.
        """
        for combination in product(*_CONVENTION_GROUPS):
            candidate = [convention for convention in combination if convention]
            error_deg = _compute_mean_error_deg(estimates, paths, candidate)
            yield error_deg + len(candidate), format_angles_override(self._section_key, candidate)
        if self._array.channel_count != 4:
            return
        for order in permutations(range(4)) if can_reorder_channels else ():
            estimates = _estimate_doas(paths, self._array, self._sample_rate, order)
            is_fuma = self._array.is_foa and order == (0, 2, 3, 1)
            override = f"--set '{self._section_key}.channels={'fuma' if is_fuma else list(order)}'"
            yield _compute_mean_error_deg(estimates, paths, conventions) + 2, override
        for array_name in ("foa", "tetra"):
            estimates = _estimate_doas(paths, ARRAYS[array_name], self._sample_rate)
            yield _compute_mean_error_deg(estimates, paths, conventions), f"--set array={array_name}"

    def _validate_mean_error(
        self, paths: list[_DirectPath], conventions: Sequence[str], set_name: str, can_reorder_channels: bool
    ) -> None:
        """Raise if the mean DOA error is large, or if it is moderate and another setting reduces it substantially."""
        estimates = _estimate_doas(paths, self._array, self._sample_rate)
        if (error_deg := _compute_mean_error_deg(estimates, paths, conventions)) <= _ACCEPT_ERROR_DEG:
            return
        min_error_deg, override = min(self._score_overrides(paths, estimates, conventions, can_reorder_channels))
        is_match = min_error_deg < min(_MAX_ERROR_RATIO * error_deg, _REJECT_ERROR_DEG)
        # One or two RIRs match some setting by chance, so they are rejected only for a large error.
        if error_deg > _REJECT_ERROR_DEG or (is_match and len(paths) > 2):
            remedy = (
                f"The RIRs match {override}"
                if is_match
                else f"If the labels are correct, use --set {self._section_key}.check_directions=false"
            )
            raise ScenegenError(
                f"{self._file_name}: in {set_name}, the DOAs of the direct paths differ from their labels by "
                f"{error_deg:.0f}° on average; expected at most {_ACCEPT_ERROR_DEG}°. The angle convention or the "
                f"channel order may be wrong. {remedy}"
            )

    def _reject_outliers(self, paths: list[_DirectPath], conventions: Sequence[str]) -> None:
        """Raise if the DOA error of a single RIR exceeds `_OUTLIER_ERROR_DEG`."""
        errors_deg = _compute_errors_deg(_estimate_doas(paths, self._array, self._sample_rate), paths, conventions)
        if errors_deg.max() > _OUTLIER_ERROR_DEG:
            raise ScenegenError(
                f"{self._file_name}: the direct-path DOA of {paths[errors_deg.argmax()].rir_name} differs from its "
                f"label by {errors_deg.max():.0f}°; expected at most {_OUTLIER_ERROR_DEG}°. Correct the label or "
                f"remove the RIR. If the label is correct, use --set {self._section_key}.check_directions=false"
            )
