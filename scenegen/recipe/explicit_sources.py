"""The recipe keys of `sources.placed`: sources whose position or sound the user specifies."""

import reprlib
from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    Field,
    ValidationInfo,
    WithJsonSchema,
    create_model,
    field_validator,
    model_validator,
)

from scenegen.classes import INTERFERER, SPLITS, Classes, name_to_split
from scenegen.settings.distributions import Distribution, DistributionLimits
from scenegen.settings.file_references import FileReference
from scenegen.settings.section import Section

MAX_WAYPOINTS = 1000


def _validate_point(raw_value: Any) -> Any:
    if not isinstance(raw_value, list | tuple) or len(raw_value) != 3:
        raise ValueError(f"expected [x, y, z] in meters, got {reprlib.repr(raw_value)}")
    return raw_value


Split = Annotated[str, BeforeValidator(lambda name: name_to_split(str(name))), WithJsonSchema({"enum": list(SPLITS)})]
Coordinate = Annotated[Distribution, DistributionLimits(-1000, 1000)]
Point = Annotated[tuple[Coordinate, Coordinate, Coordinate], BeforeValidator(_validate_point)]
PartialPoint = Annotated[
    tuple[Coordinate | None, Coordinate | None, Coordinate | None], BeforeValidator(_validate_point)
]


def resolve_class_name(name_or_id: object, classes: Classes) -> str:
    """Return the canonical name of a class, from its ID or any spelling of its name."""
    if (class_id := classes.parse_id(str(name_or_id))) == INTERFERER:
        raise ValueError(f"'{name_or_id}' is not a class, because interferers are unlabeled; use the key interferers")
    return classes.names[class_id]


# `class` is a Python keyword, so this field cannot be declared in a class body.
_CLASS_FIELD: Any = {"class": (str | int | None, Field(None, description="The name or ID of the source's class."))}
_SectionWithClass: Any = create_model("_SectionWithClass", __base__=Section, **_CLASS_FIELD)


class ExplicitSource(_SectionWithClass):
    position_m: PartialPoint | None = None
    """The source's position [x, y, z] in room coordinates. Each coordinate may be a distribution, or null to sample
    it."""
    azimuth_deg: Annotated[Distribution, DistributionLimits(-360, 360)] | None = None
    """The source's azimuth, counterclockwise from the array's front. An alternative to `position_m`."""
    elevation_deg: Annotated[Distribution, DistributionLimits(-90, 90)] | None = None
    """The source's elevation in the array's coordinate frame. An alternative to `position_m`."""
    distance_m: Annotated[Distribution, DistributionLimits(0, 200)] | None = None
    """The source's distance from the array center. An alternative to `position_m`."""
    path_m: Annotated[tuple[Point, ...], Field(min_length=2, max_length=MAX_WAYPOINTS)] | None = None
    """The waypoints [x, y, z] of a moving source, in room coordinates. By default it follows them at constant speed
    from `start_s` to the end of the scene."""
    speed_m_s: Annotated[Distribution, DistributionLimits(0.01, 50)] | None = None
    """The source's speed along `path_m`. It stops at the last waypoint."""
    clip: str | int | None = None
    """The bank clip that the source plays: a `source_id` or a row index of the bank's clips.csv."""
    split: Split | None = None
    """The split that `clip` belongs to. It is required if that differs from `clips.split`."""
    audio: FileReference | None = None
    """An audio file that the source plays from its beginning, and that `sources.gated` never mutes. An alternative to
    `clip`. A relative path is resolved against the recipe's directory."""
    start_s: Annotated[Distribution, DistributionLimits(0, 3600)] | None = None
    """The time at which the source's clip or file starts; `sources.timing` then does not apply. By default a file
    starts at 0, and a random excerpt of a clip is played."""
    level_db: Annotated[Distribution, DistributionLimits(-100, 40)] | None = None
    """The source's level in dBFS. It overrides `sources.level_db`."""

    @property
    def class_name(self) -> str | None:
        return getattr(self, "class")

    @property
    def has_direction(self) -> bool:
        return bool(self.azimuth_deg or self.elevation_deg or self.distance_m)

    @property
    def has_position(self) -> bool:
        return bool(self.position_m or self.path_m or self.has_direction)

    @field_validator("class")
    @classmethod
    def _canonicalize_class(cls, raw_value: Any, info: ValidationInfo) -> str | None:
        if raw_value is None:
            return None
        return resolve_class_name(raw_value, info.context) if info.context else str(raw_value)

    @model_validator(mode="after")
    def _validate_key_combinations(self) -> Self:
        if sum(map(bool, (self.position_m, self.path_m, self.has_direction))) > 1:
            raise ValueError("set only one of position_m, path_m, and the group azimuth_deg, elevation_deg, distance_m")
        if self.audio and self.clip is not None:
            raise ValueError(
                "set either clip or audio, not both "
                "(clip selects a clip of the bank, and audio is the path of an audio file)"
            )
        if self.split and self.clip is None:
            raise ValueError("split has no effect unless clip is set; set clip, or remove split")
        if self.speed_m_s and not self.path_m:
            raise ValueError(
                "speed_m_s has no effect unless path_m is set; "
                "set path_m to the waypoints of the trajectory, or remove speed_m_s"
            )
        return self
