"""The report's summary of the scenes. Whatever varies between scenes is measured in them, not read from the recipe."""

import numpy as np

from scenegen.datasets.examples import Scenes
from scenegen.recipe.arrays import CustomArray
from scenegen.recipe.models import Recipe
from scenegen.support.errors import format_count, format_names
from scenegen.viewing.distributions import LabelValues

_ARRAY_DESCRIPTIONS = {
    "tetra": "microphones in a tetrahedron on a rigid sphere of 8.4 cm diameter (tetra, the MIC format of STARSS23)",
    "em32": "the microphones of an Eigenmike em32, on a rigid sphere of 8.4 cm diameter",
    "foa": "first-order Ambisonics (FOA), in the order W, Y, Z, X with SN3D normalization",
    "hoa2": "second-order Ambisonics, in ACN order with SN3D normalization",
    "hoa3": "third-order Ambisonics, in ACN order with SN3D normalization",
    "stereo": "left and right, from two coincident cardioid microphones that face to the sides",
}


def _format_range(values: np.ndarray, specification: str, unit: str = "") -> str:
    low, median, high = (format(value, specification) for value in np.percentile(values, [0, 50, 100]))
    return f"{low}{unit}" if low == high else f"{low} to {high}{unit} (median {median}{unit})"


def _format_flag_count(flags: np.ndarray, noun: str) -> str:
    """Return how many `flags` are set, such as '3 of 10 scenes'."""
    return f"{flags.sum():,} of {format_count(len(flags), noun)}"


def _describe_array(recipe: Recipe) -> str:
    if isinstance(array := recipe.array, str):
        return _ARRAY_DESCRIPTIONS[array]
    if not isinstance(array, CustomArray):
        return f"a measured array or head, from the file {array.sofa.name}"
    mounting = "on a rigid sphere" if array.baffle == "rigid" else "without a baffle"
    return f"a custom microphone array {mounting}, with a radius of {100 * max(array.radii_m):.3g} cm"


def _describe_sources(values: LabelValues) -> str:
    if not len(values["class_id"]):
        return "There is no labeled source."
    text = f"{_format_range(values['source_count'], 'g')} per scene, "
    text += f"with up to {values['overlap'].max()} active at a time."
    if len(distances_m := values["distance"][values["distance"] > 0]):
        text += f" Their distance is {_format_range(distances_m, '.1f', ' m')}."
    if values["is_moving"].any():
        return f"{text} They move in {_format_flag_count(values['is_moving'], 'event')}."
    return f"{text} None moves."


def _describe_rooms(values: LabelValues) -> str:
    is_measured = values["is_measured_room"]
    if is_measured.all():
        return "Real, from measured RIRs."
    if "rt60_s" in values:
        simulated = f"with an RT60 of {_format_range(values['rt60_s'], '.2f', ' s')}"
    else:
        simulated = (
            f"without late reverberation, and with a wall absorption of {_format_range(values['absorption'], '.2f')}"
        )
    if is_measured.any():
        return (
            f"Real in {_format_flag_count(is_measured, 'scene')}, from measured RIRs. "
            f"The others are simulated, {simulated}."
        )
    return f"Simulated, {simulated}."


def _describe_noise(recipe: Recipe, values: LabelValues) -> str:
    text = "There is no background noise."
    if recipe.noise:
        text = f"{'Recorded' if recipe.noise.recordings else recipe.noise.field.capitalize()} noise"
        text += f", at an SNR of {_format_range(values['snr_db'], '.0f', ' dB')}." if len(values["snr_db"]) else "."
    if values["has_interferer"].any():
        text += f" Unlabeled interferers are in {_format_flag_count(values['has_interferer'], 'scene')}."
    return text


def _describe_classes(names: tuple[str, ...], event_counts: np.ndarray) -> str:
    present = [name for name, count in zip(names, event_counts, strict=True) if count]
    if not present:
        return f"None of {len(names):,} has an event."
    return f"{len(present):,} of {len(names):,} with events: {format_names(present)}."


def _describe_labels(data: Scenes) -> str:
    targets, recipe = data.targets, data.recipe
    text = f"Each source's class, DOA and distance, and its activity at {targets.frame_rate:g} frames per second."
    if targets.maps and targets.is_imaged:
        text += " Its acoustic map is imaged from the audio, as in STAIRS26."
    elif targets.maps:
        plateau = f"is flat to {targets.flat_deg:g}° and " * bool(targets.flat_deg)
        text += f" Its acoustic map {plateau}falls off as a Gaussian of σ = {targets.sigma_deg:g}°."
    if recipe.stems:
        text += f" Stems: {', '.join(recipe.stems)}."
    return text + " The RIRs are included." * bool(recipe.responses)


def describe_data(data: Scenes, values: LabelValues, class_counts: np.ndarray) -> dict[str, str]:
    """Return the summary's text by heading. `values` come from a sample of scenes; `class_counts` counts events."""
    recipe = data.recipe
    channels, hours = data.available_fields["audio"].shape[0], len(data) * recipe.duration_s / 3600
    duration_text = f"{hours:,.1f} hours" if hours >= 1 else f"{60 * hours:.3g} minutes"
    return {
        "Scenes": f"{len(data):,} of {recipe.duration_s:g} s, or {duration_text}, of the {recipe.clips.split} split.",
        "Audio": f"{format_count(channels, 'channel')} at {recipe.sample_rate:,} Hz: {_describe_array(recipe)}.",
        "Classes": _describe_classes(data.class_names, class_counts),
        "Sources": _describe_sources(values),
        "Rooms": _describe_rooms(values),
        "Noise": _describe_noise(recipe, values),
        "Labels": _describe_labels(data),
    }
