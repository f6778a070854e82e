"""Helpers for NumPy arrays: dataclasses that hold them, and conversion to and from tensors without importing torch."""

import sys
from dataclasses import fields
from typing import Any, cast

import numpy as np


class ComparedByValue:
    """Element-wise equality for a dataclass with `eq=False`. The generated `__eq__` would raise on array fields."""

    __hash__: Any = None

    def __eq__(self, other: Any) -> bool:
        if type(other) is not type(self):
            return NotImplemented
        pairs = ((getattr(self, field.name), getattr(other, field.name)) for field in fields(cast(Any, self)))
        return all(np.array_equal(a, b) if np.ndarray in (type(a), type(b)) else a == b for a, b in pairs)

    def _convert_to_arrays(self, *field_names: str) -> None:
        """Convert these fields to float64 arrays, so that a user can pass lists or tuples."""
        for name in field_names:
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, np.ascontiguousarray(value, np.float64))


def format_point(point: Any) -> str:
    """Return coordinates with three significant digits, such as '(1.5, 2, 0.333)'."""
    return f"({', '.join(f'{value:.3g}' for value in np.ravel(point))})"


def is_tensor(values: object) -> bool:
    return "torch" in sys.modules and isinstance(values, sys.modules["torch"].Tensor)


def convert_to_numpy(values: Any) -> np.ndarray:
    return values.detach().cpu().numpy() if is_tensor(values) else np.asarray(values)


def match_array_type(values: np.ndarray, reference: Any) -> Any:
    """Return `values` as a tensor on the device of `reference` if that is a tensor, and otherwise unchanged."""
    return sys.modules["torch"].as_tensor(values.copy(), device=reference.device) if is_tensor(reference) else values
