"""Detection of recipe keys that a user has set but that have no effect, because of another key or the bank."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from scenegen.recipe.models import Recipe
from scenegen.recipe.precedence import CLASS_RULE_KEYS
from scenegen.recipe.rooms import Room
from scenegen.recipe.sources import ClassRules
from scenegen.sampling.clip_selection import ClipPools
from scenegen.settings.section import Section
from scenegen.support.errors import ScenegenError, format_names

# Each item holds keys or sections that have no effect, and the condition that disables them, as in "while X is 0".
DisabledKeys = Iterator[tuple[Iterable[str], str]]

_CLASS_PREFIX = "sources.by_class."
# A recipe file may set this key for users who override its `array`, as the built-in recipes do.
_CONDITIONAL_FILE_KEY = "recorder.foa_radius_m"
# Setting a key with one of these suffixes to 0 disables its feature.
_OFF_AT_ZERO_KEYS = (
    ".share",
    "moving_share",
    "weight",
    "lead_in_s",
    "gain_mismatch_db",
    "tilt_deg",
    "azimuth_deg",
    "flat_deg",
)


def _get_value(section: Any, key: str) -> Any:
    for name in key.split("."):
        section = section.get(name) if isinstance(section, dict) else getattr(section, name, None)
    return section


def _list_rule_keys(recipe: Recipe, rule_key: str) -> list[str]:
    return [f"{_CLASS_PREFIX}{name}.{rule_key}" for name in recipe.sources.by_class or ()]


def _get_used_classes(recipe: Recipe, pools: ClipPools) -> dict[str, ClassRules]:
    class_ids = {*pools.class_ids, *(class_id for class_id, _ in pools.explicit_clips if class_id is not None)}
    return {(name := pools.classes.names[class_id]): recipe.sources.get_class_rules(name) for class_id in class_ids}


def _find_room_keys(recipe: Recipe, pools: ClipPools) -> DisabledKeys:
    room, position = recipe.room, recipe.pose.position_m
    if not recipe.has_simulated_rooms:
        cause = "while all rooms are measured (room.measured.share is 1)"
        yield [f"room.{name}" for name in Room.model_fields if name != "measured"], cause
        yield ["pose.height_m", "pose.tilt_deg", "pose.wall_margin_m", "sources.wall_margin_m"], cause
        yield ["sources.extended", "sources.directivity", "recorder.foa_radius_m"], cause
        yield _list_rule_keys(recipe, "height_m") + _list_rule_keys(recipe, "directivity"), cause
        if not pools.array.is_ambisonic:
            yield ["pose.azimuth_deg"], f"{cause}, unless array is Ambisonics"
        if recipe.sources.moving and not any(
            len(rir_set.find_neighbor_indices(index))
            for rir_set in pools.rir_sets
            for index in range(len(rir_set.offsets))
        ):
            keys = ["sources.moving", *_list_rule_keys(recipe, "moving_share")]
            yield keys, "while no room in room.measured has neighboring source positions to move between"
    if room.measured and not room.measured.share:
        names = [name for name in type(room.measured).model_fields if name not in ("files", "share")]
        yield [f"room.measured.{name}" for name in names], "while room.measured.share is 0"
    if room.rt60_s or room.materials:
        yield ["room.absorption"], "unless room.rt60_s and room.materials are null"
    if not (room.rt60_s or room.max_order):
        yield ["room.absorption", "room.materials"], "while room.max_order is 0 and room.rt60_s is null"
    if room.shapes and not room.shapes.share:
        yield ["room.shapes.plans"], "while room.shapes.share is 0"
    if position and position[2]:
        yield ["pose.height_m"], "while pose.position_m specifies the z coordinate"


def _find_array_and_noise_keys(recipe: Recipe, pools: ClipPools) -> DisabledKeys:
    array, noise = pools.array, recipe.noise
    if not array.is_foa:
        yield ["recorder.foa_radius_m"], "unless array is foa"
    elif not recipe.has_simulated_rooms:
        yield ["recorder.gain_mismatch_db"], "on array: foa while all rooms are measured (room.measured.share is 1)"
    elif not _get_value(recipe, "recorder.foa_radius_m"):
        yield ["recorder.gain_mismatch_db"], "on array: foa unless recorder.foa_radius_m is set"
    if not array.is_foa and not array.has_microphones:
        yield ["recorder.gain_mismatch_db"], f"on array: {recipe.array}, which is simulated without microphones"
    spectrum_keys = ["noise.slope_db_per_octave", "noise.ripple_db"]
    if noise and noise.recordings:
        yield ["noise.field", *spectrum_keys], "while noise.recordings is set"
    elif noise:
        yield ["noise.split"], "unless noise.recordings is set"
        if noise.field == "white":
            yield spectrum_keys, "unless noise.field is diffuse"


def _find_target_keys(recipe: Recipe, pools: ClipPools) -> DisabledKeys:
    if recipe.targets.is_imaged:
        yield ["targets.sigma_deg", "targets.flat_deg"], "while targets.kind is imaged"


def _find_timing_keys(recipe: Recipe, pools: ClipPools) -> DisabledKeys:
    sources = recipe.sources
    samples_excerpts = sources.count.high and not recipe.timeline
    samples_excerpts = samples_excerpts or any(not (source.start_s or source.audio) for source in sources.placed)
    if not (samples_excerpts or (pools.has_interferers and not recipe.timeline)):
        cause = "every source of sources.placed has start_s or audio" if sources.placed else "sources.count is 0"
        yield ["sources.timing", "sources.lead_in_s"], f"while {'timeline is set' if recipe.timeline else cause}"
    if sources.timing and sources.timing.continuous_share == 1:
        keys = ["sources.timing.interval_count", "sources.timing.on_s", "sources.timing.off_s"]
        yield keys, "while sources.timing.continuous_share is 1"
    if not recipe.timeline:
        keys = ["interferers.pause_s", *_list_rule_keys(recipe, "length_s"), *_list_rule_keys(recipe, "max_overlap")]
        yield keys, "unless timeline is set"
    if recipe.interferers and not recipe.interferers.count.high:
        yield ["interferers.level_db", "interferers.pause_s"], "while interferers.count is 0"


def _find_source_keys(recipe: Recipe, pools: ClipPools) -> DisabledKeys:
    sources, used_classes = recipe.sources, _get_used_classes(recipe, pools)
    for name in pools.classes.names if sources.by_class else ():
        if name not in used_classes and sources.get_class_rules(name).weight:
            yield [_CLASS_PREFIX + name], "while no source has that class (see clips.classes and sources.count)"
        elif name not in used_classes:
            keys = [f"{_CLASS_PREFIX}{name}.{key}" for key in ClassRules.model_fields if key != "weight"]
            yield keys, f"while {_CLASS_PREFIX}{name}.weight is 0"
    for key, rule_key in CLASS_RULE_KEYS.items():
        applies_to_interferers = pools.has_interferers and "." in rule_key
        if (
            used_classes
            and not applies_to_interferers
            and all(_get_value(rules, rule_key) is not None for rules in used_classes.values())
        ):
            yield [key], f"while every class has {rule_key} under sources.by_class"
    if not sources.moving:
        yield _list_rule_keys(recipe, "moving_share"), "while sources.moving is null"
    elif not (sources.moving.share or any(rules.moving_share for rules in used_classes.values())):
        yield ["sources.moving.speed_m_s"], "while sources.moving.share is 0"
    if sources.extended and not sources.extended.share:
        yield ["sources.extended.radius_deg", "sources.extended.spacing_deg"], "while sources.extended.share is 0"
    if set(recipe.directivity_patterns) == {"omni"}:
        yield ["sources.directivity.facing_deg"], "while sources.directivity.pattern is omni"
    if sources.eased_distance_m > sources.min_distance_m:
        yield ["sources.eased_distance_m"], "while it is greater than sources.min_distance_m"
    if sources.placed and not sources.count.high:
        if all(source.has_position for source in sources.placed):
            yield (
                ["sources.moving"],
                "while every source of sources.placed has a position; set path_m to move such a source",
            )
        if all(source.level_db for source in sources.placed):
            yield ["sources.level_db"], "while every source of sources.placed sets level_db"


def _canonicalize_key(key: str, pools: ClipPools) -> str | None:
    """Return `key` with its class spelled as in the bank, or None if the bank has no such class."""
    if not key.startswith(_CLASS_PREFIX):
        return key
    name, dot, rule_key = key.removeprefix(_CLASS_PREFIX).partition(".")
    class_id = int(name) if name.isdecimal() and pools.classes.find_id(name) is None else pools.classes.find_id(name)
    return None if class_id is None else f"{_CLASS_PREFIX}{pools.classes.names[class_id]}{dot}{rule_key}"


def _find_unused_keys(recipe: Recipe, pools: ClipPools, settings: Mapping[str, Any]) -> Iterator[tuple[str, str, Any]]:
    """Yield the key, the disabling condition and the value of each of the flat `settings` that has no effect."""
    finders = (_find_room_keys, _find_array_and_noise_keys, _find_target_keys, _find_timing_keys, _find_source_keys)
    causes: dict[str, str] = {}
    for keys, cause in (disabled for find_keys in finders for disabled in find_keys(recipe, pools)):
        causes = dict.fromkeys(keys, cause) | causes
    for raw_key, value in settings.items():
        if value is None or (value == 0 and raw_key.endswith(_OFF_AT_ZERO_KEYS)):
            continue  # The user disabled the feature, so its absence is intended.
        if (key := _canonicalize_key(raw_key, pools)) is None:
            yield raw_key, f"because the bank {pools.library.location} has no such class", value
            continue
        names = key.split(".")
        prefixes = (".".join(names[:depth]) for depth in range(1, len(names) + 1))
        if cause := next((causes[prefix] for prefix in prefixes if prefix in causes), ""):
            yield key, cause, value


def _is_default(recipe: Recipe, key: str, value: Any) -> bool:
    section_key, _, name = key.rpartition(".")
    section = _get_value(recipe, section_key)
    return isinstance(section, Section) and value == type(section).model_fields[name].default


def validate_overrides(recipe: Recipe, pools: ClipPools, overrides: Mapping[str, Any]) -> None:
    """Raise ScenegenError for each of the flat `overrides` that has no effect."""
    messages = [f"{key} has no effect {cause}" for key, cause, _ in _find_unused_keys(recipe, pools, overrides)]
    if overrides.get("clips.prefer_corpora") and not set(recipe.clips.prefer_corpora) & set(pools.library.corpora):
        corpora = format_names(pools.library.corpora)
        messages.append(
            f"clips.prefer_corpora has no effect because {pools.library.location} has only the corpora {corpora}"
        )
    if messages:
        raise ScenegenError("\n".join(messages))


def describe_unused_file_keys(recipe: Recipe, pools: ClipPools, settings: Mapping[str, Any]) -> list[str]:
    """Return a notice for each cause that disables some of the flat `settings` of a user's recipe.

    These are not errors, because one file may be used with different overrides, or be a copy of a built-in recipe.
    """
    keys_by_cause: dict[str, list[str]] = {}
    for key, cause, value in _find_unused_keys(recipe, pools, settings):
        if key != _CONDITIONAL_FILE_KEY and not _is_default(recipe, key, value):
            keys_by_cause.setdefault(cause, []).append(key)
    return [
        f"In the recipe, {format_names(keys)} {'has' if len(keys) == 1 else 'have'} no effect {cause}."
        for cause, keys in keys_by_cause.items()
    ]
