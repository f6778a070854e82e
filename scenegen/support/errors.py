"""The exception for errors that the user can fix, and helpers that format error messages."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from numbers import Integral

_MAX_LISTED_NAMES = 30


class ScenegenError(Exception):
    """Raised for invalid input and for corrupt data. The message names the file or key, and the cause.

    >>> try:
    ...     scenegen.simulate("sourcebank", "data/starter", overrides={"room.max_ordre": 3})
    ... except scenegen.ScenegenError as error:
    ...     print(error)
    sourcebank: room.max_ordre: unknown key; did you mean 'max_order'?
    """


def validate_integer(name: str, value: object, minimum: int) -> None:
    """Raise ScenegenError unless `value`, the argument called `name`, is an integer >= `minimum`."""
    if not isinstance(value, Integral) or int(value) < minimum:
        raise ScenegenError(f"{name} must be an integer >= {minimum}, got {value!r}")


def format_count(count: int, noun: str, plural: str = "") -> str:
    """Return `count` with its noun, as in '1 scene' or '2,048 scenes'. `plural` is for irregular nouns."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def format_names(names: Sequence[str]) -> str:
    """Join `names` with commas, and truncate a long list."""
    omitted_count = len(names) - _MAX_LISTED_NAMES
    return ", ".join(names[:_MAX_LISTED_NAMES]) + (f" and {omitted_count:,} more" if omitted_count > 0 else "")


def suggest_alternative(invalid_name: str, valid_names: Iterable[str]) -> str:
    """Return a hint with the closest match to `invalid_name`, or with all `valid_names` if none is similar."""
    choices = list(valid_names)
    by_lowercase = {choice.lower(): choice for choice in choices}
    matches = [by_lowercase[match] for match in get_close_matches(invalid_name.lower(), by_lowercase, n=1)]
    return f"did you mean '{matches[0]}'?" if matches else f"expected one of {format_names(choices)}"
