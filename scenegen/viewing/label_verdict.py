"""The report's label check: decide from the fraction of large DOA errors whether the labels agree with the audio.

If a fraction m of the scenes has unrelated labels, the fraction of large errors is at least m times its chance level.
So that fraction, divided by the chance level, is an upper estimate of m: errors of the DOA estimator only add to it.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import special

from scenegen.acoustics.arrays import MicrophoneArray
from scenegen.acoustics.directions import make_fibonacci_sphere
from scenegen.acoustics.doa import compute_doa_errors_deg, find_resolved_axes
from scenegen.support.errors import format_count
from scenegen.viewing.doa_measurement import Measurement
from scenegen.viewing.html_elements import format_paragraph

LARGE_ERROR_DEG = 30
MIN_MEASUREMENT_COUNT = 20  # of reliable measurements, for agreement; half as many can show disagreement

_MIN_CHANCE_FRACTION = 0.2
_CHANCE_LABEL_COUNT = 200
# Fractions of large errors, relative to the chance level.
_MAX_RELIABLE_FRACTION = 0.04
_MAX_UPPER_BOUND = 1 / 3
_MIN_LOWER_BOUND = 0.1
_MAX_MEDIAN_DEG = 15  # a constant offset under LARGE_ERROR_DEG gives no large errors
_UPPER_CONFIDENCE, _LOWER_CONFIDENCE = 0.95, 0.99

type Outcome = Literal["agree", "disagree", "unclear", "insufficient", "unresolved"]

_HEADLINES: dict[Outcome, tuple[str, str]] = {
    "agree": ("good", "The labels agree with the audio."),
    "disagree": ("bad", "The labels and the audio disagree."),
    "unclear": ("note", "Labels: unclear."),
    "insufficient": ("note", "Labels: not enough evidence."),
    "unresolved": ("note", "Labels: not checked."),
}
_AMBIGUITIES = {
    1: "This array resolves only the angle to its axis, so errors on a cone around that axis go unnoticed.",
    2: "This array is planar, so a label that is mirrored in its plane goes unnoticed.",
}


@dataclass(frozen=True)
class ErrorStatistics:
    """The DOA errors of a set of measurements, and the errors that unrelated labels would give."""

    errors_deg: np.ndarray
    measured_scene_count: int
    large_error_fraction: float  # each scene has the same weight
    effective_count: float  # of independent measurements
    chance_fraction: float
    chance_median_deg: float

    def compute_upper_bound(self) -> float:
        """Return the upper Clopper-Pearson bound of `large_error_fraction`, relative to the chance level."""
        return (1 - self._compute_lower_bound(1 - self.large_error_fraction, _UPPER_CONFIDENCE)) / self.chance_fraction

    def compute_lower_bound(self) -> float:
        """Return the lower Clopper-Pearson bound of `large_error_fraction`, relative to the chance level."""
        return self._compute_lower_bound(self.large_error_fraction, _LOWER_CONFIDENCE) / self.chance_fraction

    def _compute_lower_bound(self, fraction: float, confidence: float) -> float:
        count = fraction * self.effective_count
        return float(special.betaincinv(count, self.effective_count - count + 1, 1 - confidence)) if count > 0 else 0


@dataclass(frozen=True)
class LabelVerdict:
    """The outcome of the label check, with the statistics of all measurements and of the reliable ones."""

    outcome: Outcome
    overall: ErrorStatistics | None = None
    reliable: ErrorStatistics | None = None


def _compute_chance_errors_deg(measurements: Sequence[Measurement], array: MicrophoneArray) -> np.ndarray:
    """Return the errors of the estimates against other scenes' labels, which have the data's own distribution.

    If those labels are too similar to give large errors, as with a fixed source, uniform labels are used instead.
    """
    subset = measurements[:: -(-len(measurements) // _CHANCE_LABEL_COUNT)]
    labels, scene_indices = np.array([m.label for m in subset]), np.array([m.scene_index for m in subset])
    errors_deg = np.concatenate(
        [compute_doa_errors_deg(m.estimate, labels[scene_indices != m.scene_index], array) for m in measurements]
    )
    if len(errors_deg) and np.mean(errors_deg > LARGE_ERROR_DEG) >= _MIN_CHANCE_FRACTION:
        return errors_deg
    uniform_labels = make_fibonacci_sphere(_CHANCE_LABEL_COUNT)
    return np.concatenate([compute_doa_errors_deg(m.estimate, uniform_labels, array) for m in measurements])


def _compute_statistics(
    measurements: Sequence[Measurement], array: MicrophoneArray, scene_count: int
) -> ErrorStatistics | None:
    if not measurements:
        return None
    errors_deg = np.concatenate([compute_doa_errors_deg(m.estimate, m.label[None], array) for m in measurements])
    counts = Counter(m.scene_index for m in measurements)
    weights = [1 / counts[m.scene_index] for m in measurements]
    # Two-stage sampling: a scene's labels may all be wrong together, so the sample size is the number of scenes.
    # It approaches the number of measurements as the measured scenes approach the complete dataset.
    coverage = len(counts) / scene_count
    effective_count = 1 / ((1 - coverage) / len(counts) + coverage / len(measurements))
    chance_deg = _compute_chance_errors_deg(measurements, array)
    return ErrorStatistics(
        errors_deg,
        len(counts),
        float(np.average(errors_deg > LARGE_ERROR_DEG, weights=weights)),
        effective_count,
        float(np.mean(chance_deg > LARGE_ERROR_DEG)),
        float(np.median(chance_deg)),
    )


def _decide_outcome(overall: ErrorStatistics | None, reliable: ErrorStatistics | None) -> Outcome:
    if any(statistics and statistics.chance_fraction < _MIN_CHANCE_FRACTION for statistics in (overall, reliable)):
        return "unresolved"
    if not overall or not reliable or len(reliable.errors_deg) < MIN_MEASUREMENT_COUNT / 2:
        return "insufficient"
    if reliable.compute_lower_bound() > _MIN_LOWER_BOUND:
        return "disagree"
    if len(reliable.errors_deg) < MIN_MEASUREMENT_COUNT:
        return "insufficient"
    if reliable.large_error_fraction > _MAX_RELIABLE_FRACTION * reliable.chance_fraction:
        return "unclear"
    if np.median(reliable.errors_deg) > _MAX_MEDIAN_DEG:
        return "unclear"
    # The bound includes the unreliable measurements: a wrong label may point at frames that hold only noise.
    return "agree" if overall.compute_upper_bound() < _MAX_UPPER_BOUND else "unclear"


def judge_labels(measurements: Sequence[Measurement], array: MicrophoneArray, scene_count: int) -> LabelVerdict:
    """Return the verdict on a dataset of `scene_count` scenes, from `measurements` in a random sample of them."""
    overall = _compute_statistics(measurements, array, scene_count)
    reliable = _compute_statistics([m for m in measurements if m.estimate.is_reliable], array, scene_count)
    return LabelVerdict(_decide_outcome(overall, reliable), overall, reliable)


def format_verdict(verdict: LabelVerdict, array: MicrophoneArray | None) -> str:
    """Return a paragraph that is short enough for the first screen of a phone."""
    statistics = verdict.reliable
    if array is None:
        text = "The SOFA file of the array is not on this machine."
    elif verdict.outcome == "unresolved":
        text = "This array cannot resolve DOAs." if array.channel_count > 1 else "One microphone cannot resolve DOAs."
    elif verdict.outcome == "insufficient" or not statistics:
        count = format_count(len(statistics.errors_deg) if statistics else 0, "reliable DOA measurement")
        text = f"The scenes give {count}, and {MIN_MEASUREMENT_COUNT} are needed. Each needs a single active "
        text += "source that dominates the noise and the reverberation."
    else:
        text = (
            f"The DOA error exceeds {LARGE_ERROR_DEG}° in {statistics.large_error_fraction:.0%} of "
            f"{len(statistics.errors_deg):,} reliable measurements (chance level: {statistics.chance_fraction:.0%}). "
            "Its median is "
            f"{np.median(statistics.errors_deg):.0f}° (chance level: {statistics.chance_median_deg:.0f}°). "
        )
        if verdict.outcome == "unclear":
            text += "Some labels may be wrong, or the scenes are too few or too difficult. "
        text += "Only DOAs are checked."
    kind, lead = _HEADLINES[verdict.outcome]
    return format_paragraph(text, lead=lead, kind=kind)


def explain_verdict(verdict: LabelVerdict, array: MicrophoneArray, scene_count: int) -> str:
    """Return paragraphs on the method, the evidence and its limits."""
    assert verdict.overall
    overall, reliable_count = verdict.overall, len(verdict.reliable.errors_deg) if verdict.reliable else 0
    method = (
        "The DOA is estimated in frames with exactly one active source, and compared with the label. A "
        "measurement is reliable if one wavefront dominates it. The chance level is what unrelated labels give with "
        "this array. Classes, distances and event times are not checked. "
    )
    evidence = (
        f"The check made {format_count(len(overall.errors_deg), 'measurement')} in {overall.measured_scene_count:,} of "
        f"{format_count(scene_count, 'scene')}, {reliable_count:,} of them reliable. Of all DOA errors, "
        f"{overall.large_error_fraction:.0%} exceed {LARGE_ERROR_DEG}°, which includes those of the estimator itself."
    )
    if verdict.outcome == "agree":
        evidence += (
            f" With {_UPPER_CONFIDENCE:.0%} confidence, under {np.ceil(100 * overall.compute_upper_bound()):.0f}% of "
            "the scenes with such a source have unrelated labels."
        )
    return format_paragraph(method + _AMBIGUITIES.get(len(find_resolved_axes(array)), "")) + format_paragraph(evidence)
