"""The base class of all settings sections, and validators that several sections use."""

import reprlib
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from scenegen.support.errors import suggest_alternative


class UnknownKeyError(ValueError):
    def __init__(self, key: str, valid_keys: list[str]) -> None:
        super().__init__(f"unknown key; {suggest_alternative(key, valid_keys)}")
        self.key = key


class Section(BaseModel):
    """An immutable mapping of settings. Its defaults are written in the same form as user input, and validated."""

    model_config = ConfigDict(frozen=True, validate_default=True, use_attribute_docstrings=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, raw_value: Any) -> Any:
        if isinstance(raw_value, cls):
            return raw_value
        if not isinstance(raw_value, dict):
            keys = ", ".join(cls.model_fields)
            raise ValueError(
                f"expected 'key: value' lines with the keys {keys}, got {reprlib.repr(raw_value)}; "
                "null disables an optional section, and {} enables it with its defaults"
            )
        for key in raw_value:
            if key not in cls.model_fields:
                raise UnknownKeyError(str(key), list(cls.model_fields))
        return raw_value


def ensure_list(raw_value: Any) -> list[Any]:
    """Return a list or tuple as a list, and wrap any other value in a list."""
    return list(raw_value) if isinstance(raw_value, list | tuple) else [raw_value]


AnyCase = BeforeValidator(lambda text: text.strip().lower() if isinstance(text, str) else text)
OneOrMore = BeforeValidator(ensure_list, json_schema_input_type=str | list[str])
Names = Annotated[tuple[Annotated[str, AnyCase], ...], Field(min_length=1), OneOrMore]


def declare_default(raw_value: Any) -> Any:
    """Return a default in its YAML form, such as [0, 1] for a Distribution, typed as Any for the type checker."""
    return raw_value
