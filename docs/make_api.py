"""Print docs/api.md, which is made from the docstrings of scenegen's public names."""

import inspect
import re

import scenegen
from scenegen.datasets.simulation import Simulation

HEAD = """# Python API

The examples assume `import scenegen` and `import numpy as np`, and use the output of `make demo`. `make keys` generates
this page from the docstrings.

`scenegen.CLASS_NAMES` holds the 13 classes of STARSS23, which a bank has unless it was built with
[custom classes](bank.md#custom-classes).

`open_store`, `simulate`, `open_starss`, `windows` and `blend` return sequences of examples. Each has `class_names`,
`sample_rate`, `array`, `fields` and `available_fields`. `data.with_fields(names)` returns the same dataset with only
the arrays in `names`.

An example is a dict that also records its array format and class names, for `channel_swaps` and `multi_accdoa`.
`example | {...}`, pickling and a `DataLoader` preserve those. `dict(example)` and dict comprehensions do not.
"""


def format_signature(function) -> str:
    parameters = inspect.signature(function).parameters.values()
    unannotated = [
        parameter.replace(annotation=inspect.Parameter.empty) for parameter in parameters if parameter.name != "self"
    ]
    return str(inspect.Signature(unannotated))


def format_section(title: str, public_object) -> str:
    call = "" if inspect.isclass(public_object) else f"    {title}{format_signature(public_object)}\n\n"
    text = re.sub(r"^>>>.*", r"```pycon\n\g<0>\n```", inspect.getdoc(public_object), flags=re.MULTILINE | re.DOTALL)
    return f"\n## `{title}`\n\n{call}{text}\n"


def list_public_objects() -> dict[str, object]:
    public = {f"scenegen.{name}": getattr(scenegen, name) for name in sorted(scenegen.__all__, key=str.lower)}
    public |= {f"simulation.{name}": getattr(Simulation, name) for name in ("scene", "render", "excerpt")}
    return {title: public_object for title, public_object in public.items() if callable(public_object)}


def format_page() -> str:
    return HEAD + "".join(format_section(*item) for item in list_public_objects().items())


if __name__ == "__main__":
    print(format_page(), end="")
