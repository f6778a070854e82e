"""The dict type of the examples that users receive, which carries metadata that its arrays do not show."""

import sys
from collections.abc import Mapping
from functools import cache
from typing import Any, Self


class AnnotatedExample(dict[str, Any]):
    """An example or a batch, with its microphone array and class names as attributes.

    MIC and FOA audio have the same shape, and `class_id` does not show how many classes there are, so channel swaps
    and `multi_accdoa` read these attributes. `|`, `copy`, pickling and torch's DataLoader preserve them;
    `dict(example)` and dict comprehensions do not.

    The constructor is that of dict, because libraries rebuild a mapping as `type(example)(items)`.
    """

    array_name: str | None = None  # such as "tetra" or "foa", or "custom"; None if unknown
    class_names: tuple[str, ...] | None = None

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        if "jax" in sys.modules:
            _register_jax_pytree()
        return super().__new__(cls)

    def copy(self) -> AnnotatedExample:
        return annotate_example(self, self.array_name, self.class_names)

    def __or__(self, arrays: Any) -> Any:
        return annotate_example(super().__or__(arrays), self.array_name, self.class_names)

    def __ror__(self, arrays: Any) -> Any:
        return annotate_example(super().__ror__(arrays), self.array_name, self.class_names)


def annotate_example(
    arrays: Mapping[str, Any], array_name: str | None, class_names: tuple[str, ...] | None
) -> AnnotatedExample:
    """Return a shallow copy of `arrays` with this metadata."""
    example = AnnotatedExample(arrays)
    example.array_name, example.class_names = array_name, class_names
    return example


@cache
def _register_jax_pytree() -> None:
    """Make JAX treat an example as a plain dict. It would otherwise reject a dict subclass as an invalid array."""
    sys.modules["jax"].tree_util.register_pytree_node(
        AnnotatedExample, lambda example: ([dict(example)], None), lambda _, children: children[0]
    )
