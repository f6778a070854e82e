"""Precedence of overrides: the keys of a recipe file that would mask an override are removed."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

# A general key, and the key under `sources.by_class.CLASS` that overrides it for one class.
CLASS_RULE_KEYS = {
    "sources.directivity.pattern": "directivity.pattern",
    "sources.directivity.facing_deg": "directivity.facing_deg",
    "sources.moving.share": "moving_share",
    "timeline.length_s": "length_s",
    "clips.augment.speed": "augment.speed",
    "clips.augment.eq_db": "augment.eq_db",
}
# Overriding one of these sections with null disables it for every class.
_CLASS_RULE_SECTIONS = {"sources.directivity": "directivity", "clips.augment": "augment"}


def _get_section(settings: Any, *path: str) -> dict[str, Any]:
    for name in path:
        settings = settings.get(name) if isinstance(settings, dict) else None
    return settings if isinstance(settings, dict) else {}


def _list_class_rules(settings: dict[str, Any]) -> list[dict[str, Any]]:
    return [rules for rules in _get_section(settings, "sources", "by_class").values() if isinstance(rules, dict)]


def _list_masking_rule_keys(overrides: Mapping[str, Any]) -> Iterator[str]:
    yield from (rule_key for key, rule_key in CLASS_RULE_KEYS.items() if key in overrides)
    yield from (rule_key for key, rule_key in _CLASS_RULE_SECTIONS.items() if overrides.get(key, {}) is None)


def remove_class_rule(settings: dict[str, Any], rule_key: str) -> None:
    """Remove the dotted `rule_key` from every class under `sources.by_class`, in place."""
    section_name, _, name = rule_key.rpartition(".")
    for rules in _list_class_rules(settings):
        section = _get_section(rules, section_name) if section_name else rules
        section.pop(name, None)
        if section_name == "augment" and not section:  # An empty `augment` section is invalid.
            rules.pop(section_name, None)


def remove_masking_keys(settings: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return a file's `settings` without the keys that would mask or contradict the flat `overrides`."""
    settings = copy.deepcopy(settings)
    for rule_key in _list_masking_rule_keys(overrides):
        remove_class_rule(settings, rule_key)
    if "sources.min_distance_m" in overrides:  # The file's fallback was chosen for the file's minimum distance.
        _get_section(settings, "sources").pop("eased_distance_m", None)
    measured_probability = overrides.get(
        "room.measured.share", _get_section(settings, "room", "measured").get("share", 1)
    )
    if (
        "room.measured.files" in overrides and measured_probability == 1
    ):  # the file's distances would exclude whole rooms
        for name in ("distance_m", "max_distance_m"):
            _get_section(settings, "sources").pop(name, None)
    if "array.sofa" in overrides and "baffle" in _get_section(settings, "array"):
        settings["array"] = {}
    sets_class_motion = any(key.endswith(".moving_share") and value for key, value in overrides.items())
    if sets_class_motion and (sources := _get_section(settings, "sources")).get("moving") is None:
        # Enable motion for this class. The other classes stay stationary unless `sources.moving` is overridden too.
        overrides_motion = any(key.startswith("sources.moving") for key in overrides)
        settings["sources"] = sources | {"moving": {} if overrides_motion else {"share": 0}}
    return settings
