"""The recipe keys of the room."""

import itertools
import reprlib
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainValidator

from scenegen.recipe.measured import MeasuredRooms
from scenegen.settings.distributions import Distribution, DistributionLimits, Probability, ScalarLimits
from scenegen.settings.section import Names, Section, declare_default, ensure_list
from scenegen.support.errors import suggest_alternative

PLAN_NAMES = ("l", "t", "trapezoid")
MAX_CORNERS = 12
MAX_PLAN_ORDER = 8  # The search for visible image sources takes two to three times longer with each reflection order.

Corner = tuple[float, float]
RoomDimension = Annotated[Distribution, DistributionLimits(0.5, 100)]


def _compute_orientation(a: Corner, b: Corner, c: Corner) -> float:
    """Return the cross product of b − a and c − a: positive if a, b, c are counterclockwise, and 0 if collinear."""
    return (b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0])


def _parse_floor_plan(raw_value: Any) -> str | tuple[Corner, ...]:
    if isinstance(raw_value, str):
        if raw_value.strip().lower() not in PLAN_NAMES:
            raise ValueError(f"'{raw_value}' is not a floor plan; {suggest_alternative(raw_value.lower(), PLAN_NAMES)}")
        return raw_value.strip().lower()
    if not all(isinstance(corner, list | tuple) and len(corner) == 2 for corner in ensure_list(raw_value)):
        raise ValueError(
            "expected the name of a floor plan, or a list of corners such as [[0, 0], [6, 0], [4, 5], [0, 5]], "
            f"got {reprlib.repr(raw_value)}"
        )
    parse_coordinate = ScalarLimits(-1e6, 1e6).parse_scalar
    corners = [(parse_coordinate(x), parse_coordinate(y)) for x, y in raw_value]
    # Remove repeated corners, and then corners that are collinear with their neighbors.
    corners = [corner for i, corner in enumerate(corners) if corner != corners[i - 1]]
    corners = [
        corner
        for i, corner in enumerate(corners)
        if _compute_orientation(corners[i - 1], corner, corners[(i + 1) % len(corners)])
    ]
    if not 3 <= len(corners) <= MAX_CORNERS:
        raise ValueError(f"a floor plan must have 3 to {MAX_CORNERS} corners, got {len(corners)}")
    for (a, b), (c, d) in itertools.combinations(zip(corners, corners[1:] + corners[:1], strict=True), 2):
        if (
            _compute_orientation(a, b, c) * _compute_orientation(a, b, d) < 0
            and _compute_orientation(c, d, a) * _compute_orientation(c, d, b) < 0
        ):
            raise ValueError(
                f"two walls cross, {a} to {b} and {c} to {d}; list the corners in order along the room's perimeter"
            )
    return tuple(corners)


def _ensure_plan_list(raw_value: Any) -> list[Any]:
    """Return a list of floor plans. A single name or a single list of corners is wrapped in a list."""
    plans = ensure_list(raw_value)
    if not plans:
        raise ValueError("expected at least one floor plan, got an empty list")
    is_single_plan = isinstance(plans[0], list | tuple) and not any(isinstance(x, list | tuple) for x in plans[0])
    return [plans] if is_single_plan else plans


class Shapes(Section):
    share: Probability = 1.0
    """The probability that a room has one of the floor plans in `plans`. The other rooms are shoeboxes."""
    plans: Annotated[
        tuple[Annotated[Any, PlainValidator(_parse_floor_plan)], ...],
        BeforeValidator(_ensure_plan_list, json_schema_input_type=str | list[str | Corner | list[Corner]]),
    ] = PLAN_NAMES
    """The floor plans to draw from: `l`, `t`, `trapezoid`, or lists of [x, y] corners. Each is scaled to the room's
    length and width."""


class Materials(Section):
    walls: Names = declare_default(
        ["hard_surface", "brickwork", "plasterboard", "wooden_lining", "glass_window", "curtains_cotton_0.33"]
    )
    """The wall materials, by their names in the pyroomacoustics material database. One is drawn for each wall."""
    floor: Names = declare_default(
        ["concrete_floor", "linoleum_on_concrete", "stage_floor", "carpet_thin", "carpet_hairy"]
    )
    """The floor materials to draw from, by their names in the pyroomacoustics material database."""
    ceiling: Names = declare_default(["hard_surface", "ceiling_plasterboard", "wooden_lining", "ceiling_fissured_tile"])
    """The ceiling materials to draw from, by their names in the pyroomacoustics material database."""


class Air(Section):
    humidity_percent: Annotated[Distribution, DistributionLimits(10, 100)] = declare_default([30, 70])
    """The relative humidity that determines the air absorption, at 20 °C."""


class Room(Section):
    length_m: RoomDimension = declare_default({"log_uniform": [2, 10]})
    """The room's size along the x axis."""
    width_m: RoomDimension = declare_default({"log_uniform": [2, 10]})
    """The room's size along the y axis."""
    height_m: RoomDimension = declare_default({"log_uniform": [2, 4]})
    """The room's height. The upper bound of a range is capped at the room's length and width."""
    absorption: Annotated[Distribution, DistributionLimits(0, 1)] = declare_default([0.0, 0.5])
    """The energy absorption coefficient of all surfaces, at all frequencies. It has no effect with `rt60_s` or
    `materials`."""
    max_order: Annotated[int, ScalarLimits(0, 100, is_integer=True)] = 5
    """The maximum reflection order of the image source method. With 0 and no `rt60_s`, the room is anechoic."""
    rt60_s: Annotated[Distribution, DistributionLimits(0.05, 10)] | None = None
    """The reverberation time (RT60) at 500 Hz and 1 kHz. It determines the absorption, and adds diffuse late
    reverberation to the image sources."""
    materials: Materials | None = None
    """Enables frequency-dependent absorption, with a material drawn for each surface. With `rt60_s`, the coefficients
    are scaled to reach that RT60."""
    air: Air | None = None
    """Enables air absorption, which attenuates high frequencies with distance."""
    shapes: Shapes | None = None
    """Enables rooms with non-rectangular floor plans."""
    measured: MeasuredRooms | None = None
    """Enables measured RIRs, which must have been recorded with the recipe's `array`. Sources are then placed at the
    measured positions."""
