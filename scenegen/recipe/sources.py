"""The recipe keys of clips, sources, the timeline and interferers."""

import math
import reprlib
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, WithJsonSchema, field_validator, model_validator

from scenegen.classes import CLASS_NAMES, STARSS_CLASSES, Classes
from scenegen.recipe.explicit_sources import ExplicitSource, Split, resolve_class_name
from scenegen.recipe.measured import Directivity
from scenegen.settings.distributions import Distribution, DistributionLimits, Probability, ScalarLimits, WallMargin
from scenegen.settings.section import AnyCase, OneOrMore, Section, declare_default, ensure_list

MAX_POINTS = 1024
MAX_SPEED = 2  # The maximum playback speed of a clip.
PATCH_RADIUS_SPREAD = 0.18
PATCH_ASPECT = (0.4, 0.6)

Interval = Annotated[Distribution, DistributionLimits(0.03, 3600)]
SegmentLength = Annotated[Distribution, DistributionLimits(0.2, 3600)]
Level = Annotated[Distribution, DistributionLimits(-60, 0)]
Overlap = Annotated[int, ScalarLimits(1, 64, is_integer=True)]
Weight = Annotated[float, ScalarLimits(0, 1e12)]
# Editors suggest the 13 STARSS23 classes, but a bank may have custom classes.
_CLASS_SCHEMA: dict[str, Any] = {"anyOf": [{"enum": list(CLASS_NAMES)}, {"type": ["string", "integer"]}]}
_ClassName = Annotated[str, WithJsonSchema(_CLASS_SCHEMA)]


class Augment(Section):
    speed: Annotated[Distribution, DistributionLimits(1 / MAX_SPEED, MAX_SPEED)] | None = None
    """The playback speed factor of a clip, which changes both its tempo and its pitch. A talker has one speed
    throughout a scene."""
    eq_db: Annotated[float, ScalarLimits(0, 30)] | None = None
    """The maximum boost or cut of a random, smooth equalization curve that is applied to a clip."""

    @model_validator(mode="after")
    def _validate_not_empty(self) -> Self:
        if self.speed is None and self.eq_db is None:
            raise ValueError("set speed, eq_db or both, or set the section to null")
        return self


class Clips(Section):
    split: Split = "train"
    """The split of the bank from which clips are drawn: `train`, `validation` or `test`. Each split also has different
    rooms."""
    classes: tuple[str, ...] = declare_default("all")
    """The classes to draw from: `all` classes of the bank, or a list of names or IDs. For each source a class is drawn
    first, and then a clip of that class."""
    prefer_corpora: Annotated[tuple[Annotated[str, AnyCase], ...], OneOrMore] = ()
    """The names of preferred corpora. A class that has clips from any of them uses only those clips."""
    augment: Augment | None = None
    """Enables random speed perturbation and equalization of clips."""

    @field_validator("classes", mode="before", json_schema_input_type=_ClassName | Literal["all"] | list[_ClassName])
    @classmethod
    def _canonicalize_classes(cls, raw_value: Any, info: ValidationInfo) -> tuple[str, ...]:
        """Return canonical class names. The context is the bank's classes, or None for an already validated recipe."""
        classes: Classes | None = info.context
        if isinstance(raw_value, str) and raw_value.lower() == "all":
            return (classes or STARSS_CLASSES).names
        names = ensure_list(raw_value)
        if not names or not all(isinstance(name, str | int) for name in names):
            raise ValueError(f"expected 'all' or a list of class names, got {reprlib.repr(raw_value)}")
        if classes is None:
            return tuple(map(str, names))
        return tuple(sorted({resolve_class_name(name, classes) for name in names}, key=classes.parse_id))


class Extended(Section):
    share: Probability = 1.0
    """The probability that a source is spatially extended. The other sources are point sources."""
    radius_deg: Annotated[Distribution, DistributionLimits(0.1, 45)] = declare_default(
        {"choice": [3, 8, 13], "weights": [0.30, 0.45, 0.25]}
    )
    """The angular semi-major axis of an extended source's ellipse, seen from the array and randomized by ± 18 %. The
    semi-minor axis is about half as long."""
    spacing_deg: Annotated[float, ScalarLimits(0.5, 45)] = 4.0
    """The angle between neighboring points of an extended source."""

    @property
    def max_points(self) -> int:
        """The number of points in the largest ellipse, plus a margin for its irregular edge."""
        semi_major_axis = self.radius_deg.high * (1 + PATCH_RADIUS_SPREAD) / self.spacing_deg
        return math.ceil(math.pi * semi_major_axis * semi_major_axis * PATCH_ASPECT[1]) + 4

    @model_validator(mode="after")
    def _validate_point_count(self) -> Self:
        if self.max_points > MAX_POINTS:
            raise ValueError(
                f"radius_deg and spacing_deg give up to {self.max_points} points per source, but the limit is "
                f"{MAX_POINTS}; reduce radius_deg or increase spacing_deg"
            )
        return self


class Timing(Section):
    continuous_share: Probability = 0.5
    """The probability that a source is on for the entire scene. The other sources are switched on and off."""
    interval_count: Annotated[Distribution, DistributionLimits(1, 1000, is_integer=True)] | None = None
    """The number of intervals in which a switched source is on, at random times; fewer if they do not fit. By default
    intervals and gaps alternate throughout the scene."""
    on_s: Interval = declare_default([0.3, 1.0])
    """The duration of each interval in which a switched source is on."""
    off_s: Interval = declare_default([0.2, 0.6])
    """The duration of each gap between two intervals. With `interval_count`, it is the minimum duration."""


class Moving(Section):
    share: Probability = 1.0
    """The probability that a source moves. With a `timeline`, it applies to each activity segment."""
    speed_m_s: Annotated[Distribution, DistributionLimits(0.01, 10)] = declare_default([0.3, 1.3])
    """The speed of a moving source, whose trajectory is a horizontal arc."""


class ClassRules(Section):
    weight: Weight = 1.0
    """The relative probability that a source has this class. With a `timeline`, it is the class's relative amount of
    active time."""
    height_m: Annotated[Distribution, DistributionLimits(0, 100)] | None = None
    """The height of this class's sources above the floor, clamped to respect `sources.wall_margin_m`. By default any
    height is possible."""
    moving_share: Probability | None = None
    """The probability that a source of this class moves. It overrides `sources.moving.share`."""
    length_s: SegmentLength | None = None
    """The duration of this class's activity segments. It overrides `timeline.length_s`."""
    max_overlap: Overlap | None = None
    """With a `timeline`, the maximum number of simultaneously active sources of this class."""
    directivity: Directivity | None = None
    """The directivity of this class. Its keys override those of `sources.directivity`."""
    augment: Augment | None = None
    """The augmentation of this class. Its keys override those of `clips.augment`."""


DEFAULT_CLASS_RULES = ClassRules()


class Sources(Section):
    count: Annotated[Distribution, DistributionLimits(0, 64, is_integer=True)] = declare_default([1, 6])
    """The number of randomly sampled sources in a scene; with a `timeline`, the maximum number of distinct sources. It
    defaults to 0 if `placed` is set."""
    placed: Annotated[
        tuple[ExplicitSource, ...],
        BeforeValidator(lambda raw_value: ensure_list(raw_value or [])),
        Field(max_length=64),
    ] = ()
    """A list of sources whose position, class or sound you specify. They occupy the first label slots (rows of
    the label arrays), and their unspecified properties are sampled."""
    level_db: Level = declare_default([-36, -26])
    """The level of a source while it is active, in dBFS, at the reference point `level_at`."""
    level_at: Annotated[Literal["array", "1m"], AnyCase] = "array"
    """The reference point of `level_db`: `array` for the signal at the array, or `1m` for the direct sound at 1 m from
    the source, which makes distant sources quieter."""
    gated: bool = True
    """Whether to mute a source while it is labeled as inactive, so that the background noise of its clip does not
    come from its direction."""
    wall_margin_m: WallMargin = 0.2
    """The minimum distance from any point of a source to a wall, the floor or the ceiling."""
    min_distance_m: Annotated[float, ScalarLimits(0.2, 100)] = 1.0
    """The minimum distance from a source to the array, and to other simultaneously active sources."""
    eased_distance_m: Annotated[float, ScalarLimits(0.2, 100)] = 0.5
    """The fallback for `min_distance_m` in a room where no position satisfies it. If you set `min_distance_m` but not
    this key, there is no fallback."""
    max_distance_m: Annotated[float, ScalarLimits(0.2, 200)] | None = None
    """The maximum distance from a source to the array."""
    distance_m: Annotated[Distribution, DistributionLimits(0.2, 200)] | None = None
    """The initial distance from a sampled source to the array, redrawn until the position is valid. By default
    positions are uniformly distributed in the room."""
    min_separation_deg: Annotated[float, ScalarLimits(0, 180)] = 0.0
    """The minimum angle between the DOAs of two simultaneously active sources."""
    timing: Timing | None = None
    """Enables switching sources on and off within a scene. By default they are always on. It has no effect with a
    `timeline`."""
    lead_in_s: Annotated[float, ScalarLimits(0, 10)] = 0.0
    """How long before the scene the sources may start, so that the scene begins with sound and reverberation already in
    progress. It has no effect with a `timeline`."""
    extended: Extended | None = None
    """Enables spatially extended sources, each an elliptical patch of point sources. By default a source is one
    point."""
    moving: Moving | None = None
    """Enables moving sources. By default all sources are stationary."""
    directivity: Directivity | None = None
    """Enables directivity for sources and interferers. By default they are omnidirectional."""
    by_class: Annotated[dict[str, ClassRules], Field(json_schema_extra={"propertyNames": _CLASS_SCHEMA})] | None = None
    """Settings for individual classes, keyed by class name."""

    @model_validator(mode="before")
    @classmethod
    def _apply_dependent_defaults(cls, raw_value: Any) -> Any:
        if not isinstance(raw_value, dict):
            return raw_value
        defaults = {"eased_distance_m": raw_value["min_distance_m"]} if "min_distance_m" in raw_value else {}
        return defaults | ({"count": 0} if raw_value.get("placed") else {}) | raw_value

    @field_validator("by_class", mode="before")
    @classmethod
    def _canonicalize_class_keys(cls, raw_value: Any, info: ValidationInfo) -> Any:
        if not isinstance(raw_value, dict) or (classes := info.context) is None:
            return raw_value
        merged: dict[str, Any] = {}
        for name, rules in raw_value.items():  # An override and the file may spell the same class differently.
            if classes.find_id(str(name)) is None and STARSS_CLASSES.find_id(str(name)) is not None:
                continue  # This lets the built-in recipes, and copies of them, work on a bank with custom classes.
            previous = merged.get(name := resolve_class_name(name, classes))
            merged[name] = previous | rules if isinstance(previous, dict) and isinstance(rules, dict) else rules
        return {name: merged[name] for name in sorted(merged, key=classes.parse_id) if merged[name] is not None}

    @property
    def lowest_distance_m(self) -> float:
        """The minimum distance that always holds, even where `min_distance_m` falls back to `eased_distance_m`."""
        return min(self.eased_distance_m, self.min_distance_m)

    def get_class_rules(self, name: str) -> ClassRules:
        return self.by_class.get(name, DEFAULT_CLASS_RULES) if self.by_class else DEFAULT_CLASS_RULES


class Timeline(Section):
    length_s: SegmentLength = declare_default({"log_uniform": [0.5, 6]})
    """The duration of an activity segment, a period in which one source is active. If its clip ends earlier, the
    segment continues with another clip."""
    overlap_shares: Annotated[tuple[Weight, ...], BeforeValidator(ensure_list)] = (17.7, 54.1, 23.3, 4.2, 0.6)
    """The target polyphony distribution: the relative amounts of time with 0, 1, 2, ... active sources, each greater
    than 0. The default is that of STARSS22."""
    max_overlap: Overlap = 4
    """The maximum number of labeled sources that are active in the same frame."""
    max_events_per_minute: Annotated[float, ScalarLimits(1, 6000)] | None = None
    """The maximum number of events per minute. It sets the number of label rows, one per event. By default it is 2.5
    times the rate expected from the other keys and the bank's clip durations."""

    @field_validator("overlap_shares")
    @classmethod
    def _validate_overlap_weights(cls, weights: tuple[float, ...]) -> tuple[float, ...]:
        """Strip trailing zeros, and reject other zeros, because the polyphony changes by one source at a time."""
        while weights and not weights[-1]:
            weights = weights[:-1]
        if len(weights) < 2 or not all(weights):
            raise ValueError(
                "expected at least two positive values, for 0, 1, 2, ... active sources; only trailing values may be 0"
                ". Each value is the relative share of time with that number of simultaneous sources"
            )
        return weights


class Interferers(Section):
    count: Annotated[Distribution, DistributionLimits(0, 16, is_integer=True)] = declare_default([0, 2])
    """The number of interferers in a scene. Each is a stationary point source without a label."""
    level_db: Level = declare_default([-46, -32])
    """The level of an interferer while it is active, in dBFS, at the reference point `sources.level_at`."""
    pause_s: Annotated[Distribution, DistributionLimits(0.5, 3600)] = declare_default([2, 20])
    """With a `timeline`, the pause between consecutive clips of an interferer."""
