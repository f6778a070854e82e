"""Numeric settings: scalars and probability distributions, with their limits."""

import math
import operator
import re
import reprlib
from bisect import bisect
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from random import Random
from typing import Annotated, Any, Literal

from pydantic import GetCoreSchemaHandler
from pydantic_core import core_schema

from scenegen.support.errors import suggest_alternative

_DISTRIBUTION_FORMS = "a number, [low, high], {log_uniform: [low, high]} or {choice: [...], weights: [...]}"
_COMMA_HINT = "a comma separates values, so write 0.5 with a decimal point, not 0,5, and 1000, not 1,000"


def search_cumulative_weights(cumulative_weights: Sequence[float], quantile: float) -> int:
    """Return the result of `select_weighted_index` from precomputed cumulative sums of the weights."""
    return bisect(cumulative_weights, quantile * cumulative_weights[-1], hi=len(cumulative_weights) - 1)


def select_weighted_index(weights: Iterable[float], quantile: float) -> int:
    """Return an index whose probability is proportional to its weight, if `quantile` is uniform in [0, 1)."""
    return search_cumulative_weights(list(accumulate(weights)), quantile)


@dataclass(frozen=True)
class Distribution:
    kind: Literal["uniform", "log_uniform", "choice"]
    values: tuple[float, ...]  # The lower and upper bounds, or the choices.
    weights: tuple[float, ...] = ()
    is_integer: bool = False

    @property
    def low(self) -> float:
        return min(self.values)

    @property
    def high(self) -> float:
        return max(self.values)

    @property
    def mean(self) -> float:
        if self.kind == "choice":
            return sum(map(operator.mul, self.values, self.weights, strict=True)) / sum(self.weights)
        low, high = self.values
        return (low + high) / 2 if self.kind == "uniform" or low == high else (high - low) / math.log(high / low)

    def draw_value(self, rng: Random, *, max_value: float = math.inf) -> float:
        """Draw one value. `max_value` reduces the upper bound of a range, but not below its lower bound.

        A constant also consumes one random number, so that changing a key does not affect later draws.
        """
        return self.compute_quantile(rng.random(), max_value=max_value)

    def compute_quantile(self, probability: float, *, max_value: float = math.inf) -> float:
        """Evaluate the inverse CDF at `probability`. `max_value` is as for `draw_value`."""
        if self.kind == "choice":
            return self.values[select_weighted_index(self.weights, probability)]
        low, high = self.values
        high = max(low, min(high, max_value)) + self.is_integer
        value = low + (high - low) * probability if self.kind == "uniform" else low * (high / low) ** probability
        return math.floor(value) if self.is_integer else value

    def serialize_value(self) -> Any:
        """Return the distribution in the form that a YAML file uses."""
        if self.kind == "choice":
            return {"choice": list(self.values), "weights": list(self.weights)}
        if self.kind == "log_uniform":
            return {"log_uniform": list(self.values)}
        return self.low if self.low == self.high else list(self.values)


@dataclass(frozen=True)
class ScalarLimits:
    """A pydantic annotation for a key that takes one number from `low` to `high`, inclusive."""

    low: float
    high: float
    is_integer: bool = False

    def parse_scalar(self, raw_value: Any) -> float:
        """Return `raw_value` as a number within the limits. It may be a string, since YAML parses 1e-3 as one."""
        if isinstance(raw_value, str) and re.search(r"\d,\d", raw_value):
            raise ValueError(f"'{raw_value}' is not a number; {_COMMA_HINT}")
        try:
            value = math.nan if isinstance(raw_value, bool) else float(raw_value)
        except TypeError, ValueError, OverflowError:
            value = math.nan
        if math.isnan(value):
            raise ValueError(f"{reprlib.repr(raw_value)} is not a number")
        if not self.low <= value <= self.high:
            raise ValueError(f"{raw_value} is outside the allowed range {self.low:.15g} to {self.high:.15g}")
        if self.is_integer and not value.is_integer():
            raise ValueError(f"{raw_value} is not an integer")
        return int(value) if self.is_integer else value

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> Any:
        return core_schema.no_info_plain_validator_function(self.parse_scalar)

    def __get_pydantic_json_schema__(self, *_: Any) -> dict[str, Any]:
        return {"type": "integer" if self.is_integer else "number", "minimum": self.low, "maximum": self.high}


class DistributionLimits(ScalarLimits):
    """A pydantic annotation for a key that takes a distribution of values from `low` to `high`, inclusive."""

    def parse_distribution(self, raw_value: Any) -> Distribution:
        if isinstance(raw_value, list | tuple):
            return self._parse_range("uniform", raw_value)
        if not isinstance(raw_value, dict):
            return self._parse_range("uniform", [raw_value, raw_value])
        parameters = {str(key).lower(): value for key, value in raw_value.items()}
        valid_keys = ("uniform", "log_uniform", "choice", "weights")
        for key in parameters.keys() - valid_keys:
            raise ValueError(f"unknown key '{key}'; {suggest_alternative(key, valid_keys)}")
        if parameters.keys() in ({"choice"}, {"choice", "weights"}):
            return self._parse_choice(parameters["choice"], parameters.get("weights"))
        if parameters.keys() == {"uniform"}:
            return self._parse_range("uniform", parameters["uniform"])
        if parameters.keys() == {"log_uniform"}:
            return self._parse_range("log_uniform", parameters["log_uniform"])
        raise ValueError(f"expected {_DISTRIBUTION_FORMS}, got {reprlib.repr(raw_value)}")

    def _parse_range(self, kind: Literal["uniform", "log_uniform"], bounds: Any) -> Distribution:
        if not isinstance(bounds, list | tuple) or len(bounds) != 2:
            raise ValueError(f"expected a range [low, high], got {reprlib.repr(bounds)}; {_COMMA_HINT}")
        low, high = map(self.parse_scalar, bounds)
        if low > high:
            raise ValueError(f"the lower bound {low:g} is greater than the upper bound {high:g}")
        if kind == "log_uniform" and low <= 0:
            raise ValueError(f"the lower bound of a log_uniform range must be greater than 0, got {low:g}")
        return Distribution(kind, (low, high), is_integer=self.is_integer)

    def _parse_choice(self, values: Any, weights: Any) -> Distribution:
        if not isinstance(values, list | tuple) or not values:
            raise ValueError(f"choice must be a non-empty list of numbers, got {reprlib.repr(values)}")
        weights = [1] * len(values) if weights is None else weights
        if not isinstance(weights, list | tuple) or len(weights) != len(values):
            raise ValueError(
                f"weights must have one number for each of the {len(values)} choices, got {reprlib.repr(weights)}"
            )
        parsed_weights = tuple(map(ScalarLimits(0, 1e12).parse_scalar, weights))
        if not any(parsed_weights):
            raise ValueError("all weights are 0; at least one must be positive")
        return Distribution("choice", tuple(map(self.parse_scalar, values)), parsed_weights, self.is_integer)

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> Any:
        return core_schema.no_info_plain_validator_function(
            self.parse_distribution,
            serialization=core_schema.plain_serializer_function_ser_schema(Distribution.serialize_value),
        )

    def __get_pydantic_json_schema__(self, *_: Any) -> dict[str, Any]:
        scalar = super().__get_pydantic_json_schema__()
        bounds = {"type": "array", "items": scalar, "minItems": 2, "maxItems": 2}
        choices, weights = ({"type": "array", "items": items} for items in (scalar, {"type": "number", "minimum": 0}))
        properties = {"uniform": bounds, "log_uniform": bounds, "choice": choices, "weights": weights}
        return {
            "title": "Distribution",
            "anyOf": [scalar, bounds, {"type": "object", "properties": properties, "additionalProperties": False}],
        }


Probability = Annotated[float, ScalarLimits(0, 1)]
WallMargin = Annotated[float, ScalarLimits(0.05, 50)]
