"""The recipe keys of a custom microphone array."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from scenegen.settings.distributions import ScalarLimits
from scenegen.settings.section import AnyCase, Section, ensure_list
from scenegen.support.csv_io import normalize_name
from scenegen.support.errors import suggest_alternative

ARRAY_NAMES = ("tetra", "em32", "foa", "stereo", "hoa2", "hoa3")
# The gain of a first-order microphone is weight + (1 − weight) · cos(the angle from its axis).
OMNI_WEIGHTS = {
    "omni": 1,
    "subcardioid": 0.75,
    "cardioid": 0.5,
    "supercardioid": 0.37,
    "hypercardioid": 0.25,
    "figure8": 0,
}
MAX_MICROPHONES = 128
MAX_RIGID_RADIUS_M = 0.1  # The impulse response of a larger sphere would be longer than the filter of one path.

AzimuthElevation = tuple[Annotated[float, ScalarLimits(-360, 360)], Annotated[float, ScalarLimits(-90, 90)]]
Offset = Annotated[float, ScalarLimits(-10, 10)]


def _parse_omni_weight(raw_value: Any) -> float:
    if not isinstance(raw_value, str):
        return ScalarLimits(0, 1).parse_scalar(raw_value)
    if (name := normalize_name(raw_value).replace("of", "").replace("eight", "8")) not in OMNI_WEIGHTS:
        raise ValueError(f"'{raw_value}' is not a microphone polar pattern; {suggest_alternative(name, OMNI_WEIGHTS)}")
    return OMNI_WEIGHTS[name]


Pattern = Annotated[float, BeforeValidator(_parse_omni_weight, json_schema_input_type=str | float)]


class CustomArray(Section):
    baffle: Annotated[Literal["open", "rigid"], AnyCase]
    """The mounting of a custom array: `open` for microphones in free space, `rigid` for microphones on a rigid
    sphere."""
    capsules_m: Annotated[tuple[tuple[Offset, Offset, Offset], ...], Field(max_length=MAX_MICROPHONES)] = ()
    """The position [x, y, z] of each microphone relative to the array center, in meters."""
    capsules_deg: Annotated[tuple[AzimuthElevation, ...], Field(max_length=MAX_MICROPHONES)] = ()
    """The [azimuth, elevation] of each microphone on a sphere of `radius_m`. An alternative to `capsules_m`."""
    radius_m: Annotated[float, ScalarLimits(0.001, 10)] | None = None
    """The radius of the sphere on which the microphones of `capsules_deg` lie."""
    pattern: Annotated[
        tuple[Pattern, ...], BeforeValidator(ensure_list, json_schema_input_type=str | float | list[str | float])
    ] = ()
    """The polar pattern of the microphones of an `open` array, as one value or one per microphone: `omni` (the
    default), `subcardioid`, `cardioid`, `supercardioid`, `hypercardioid` or `figure8`."""
    aims_deg: Annotated[tuple[AzimuthElevation, ...], Field(max_length=MAX_MICROPHONES)] = ()
    """The [azimuth, elevation] of the axis of each directional microphone. By default each points away from the array
    center."""

    @property
    def radii_m(self) -> list[float]:
        """The distance of each microphone from the array center."""
        distances_m = [math.hypot(*position) for position in self.capsules_m]
        return distances_m or [self.radius_m or 0.0] * len(self.capsules_deg)

    @property
    def omni_weights(self) -> tuple[float, ...]:
        """The value of `pattern` for each microphone, or an empty tuple if there is no pattern."""
        return self.pattern * (len(self.radii_m) // max(1, len(self.pattern)))

    @model_validator(mode="after")
    def _validate_geometry(self) -> Self:
        if bool(self.capsules_m) == bool(self.capsules_deg) or bool(self.capsules_deg) != bool(self.radius_m):
            raise ValueError(
                "set either capsules_m, or both capsules_deg and radius_m "
                "(the microphone positions, as [x, y, z] in meters or as directions on a sphere)"
            )
        min_radius_m, max_radius_m = min(self.radii_m), max(self.radii_m)
        if self.baffle == "rigid" and not min_radius_m > 0.95 * max_radius_m:
            raise ValueError(
                f"the microphones of capsules_m are {min_radius_m:.3g} to {max_radius_m:.3g} m from the center, so "
                "they are not on one rigid sphere; make the distances equal within 5 %, or set baffle to open"
            )
        if self.baffle == "rigid" and max_radius_m > MAX_RIGID_RADIUS_M:
            raise ValueError(
                f"the radius of the rigid sphere is {max_radius_m:.3g} m; the limit is {MAX_RIGID_RADIUS_M} m"
            )
        return self

    @model_validator(mode="after")
    def _validate_patterns(self) -> Self:
        microphone_count = len(self.radii_m)
        if len(self.pattern) not in (0, 1, microphone_count) or len(self.aims_deg) not in (0, microphone_count):
            raise ValueError(
                f"pattern and aims_deg need an entry for each of the {microphone_count} microphones, "
                f"got {len(self.pattern)} and {len(self.aims_deg)}"
            )
        if self.pattern and self.baffle == "rigid":
            raise ValueError("pattern requires `baffle: open`; microphones on a rigid sphere are omnidirectional")
        if self.aims_deg and not self.pattern:
            raise ValueError(
                "aims_deg requires a pattern, such as cardioid, "
                "because it sets the axes of directional microphones; set pattern, or remove aims_deg"
            )
        if not self.aims_deg and any(
            weight < 1 and not radius_m for weight, radius_m in zip(self.omni_weights, self.radii_m, strict=False)
        ):
            raise ValueError("a directional microphone at the array center needs aims_deg to define its axis")
        return self
