"""The conditions under which `dry_stems` convolved with `responses` equal `stems` for every stationary source."""

from collections.abc import Iterator

from scenegen.acoustics import SPEED_OF_SOUND
from scenegen.recipe.models import Recipe
from scenegen.sampling.clip_selection import ClipPools
from scenegen.sampling.rooms import get_size_limits
from scenegen.support.errors import ScenegenError

MIN_DECAY_DB = 35  # An RIR must decay by this much before it is truncated.
_SLOWEST_BAND_FACTOR = 1 / 0.75  # The longest RT60 of any band with `room.materials`, relative to `room.rt60_s`.


def _compute_min_rir_length_s(recipe: Recipe, pools: ClipPools) -> float:
    room = recipe.room
    lengths_s = [rir_set.max_tap_count / recipe.sample_rate for rir_set in pools.rir_sets]
    if recipe.has_simulated_rooms and room.rt60_s:
        diagonal_m = float((get_size_limits(room)[1] ** 2).sum() ** 0.5)
        rt60_s = room.rt60_s.high * (_SLOWEST_BAND_FACTOR if room.materials else 1)
        lengths_s.append(diagonal_m / SPEED_OF_SOUND + rt60_s * MIN_DECAY_DB / 60)
    elif recipe.has_simulated_rooms:
        lengths_s.append(recipe.max_rir_length_s)
    return max(lengths_s)


def _has_class_dependent_rirs(recipe: Recipe, pools: ClipPools) -> bool:
    """Return whether one person in a timeline can emit classes that differ in height or directivity."""
    classes = pools.classes
    geometry = {
        class_id: (rules.height_m, rules.directivity)
        for class_id, rules in pools.class_rules.items()
        if class_id in classes.human_ids
    }
    non_speech = {value for class_id, value in geometry.items() if class_id not in classes.speech_ids}
    return bool(non_speech) and len(set(geometry.values())) > 1


def _list_conflicts(recipe: Recipe, pools: ClipPools) -> Iterator[str]:
    sources = recipe.sources
    has_timeline = recipe.timeline and sources.count.high
    if sources.lead_in_s and (sources.placed or not has_timeline):
        yield "dry_stems do not include the sound emitted before the scene starts; set sources.lead_in_s to 0"
    if has_timeline and sources.moving:
        yield "a source in a timeline changes its position between events; set sources.moving to null"
    if has_timeline and _has_class_dependent_rirs(recipe, pools):
        yield "in a timeline, a person's RIR depends on height_m and directivity; set sources.by_class to null"
    length_s = recipe.responses.length_s if recipe.responses else None
    if length_s and length_s < (min_length_s := _compute_min_rir_length_s(recipe, pools)):
        yield f"RIRs last up to {min_length_s:.3f} s; increase responses.length_s beyond that, or set it to null"


def validate_rir_targets(recipe: Recipe, pools: ClipPools) -> None:
    """Raise ScenegenError if the recipe has dry stems and RIRs whose convolution would differ from its stems."""
    if "dry" in recipe.stems and recipe.responses and (conflicts := list(_list_conflicts(recipe, pools))):
        raise ScenegenError(
            "stems: the dry stems convolved with responses would not equal the full stems. "
            "Remove dry from stems, set responses to null, or resolve these conflicts:"
            + "".join(f"\n  {conflict}" for conflict in conflicts)
        )
