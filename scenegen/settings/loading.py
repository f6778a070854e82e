"""Reading of YAML settings, application of `--set` overrides, and validation."""

import json
from collections.abc import Iterable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from scenegen.settings.section import Section, UnknownKeyError
from scenegen.support.errors import ScenegenError, suggest_alternative

MAX_FILE_BYTES = 1_000_000


class _SettingsLoader(yaml.SafeLoader):
    """A YAML loader that lowercases keys and rejects duplicate keys, of which PyYAML would keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen_keys = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                key.value = key.value.lower()
                if key.value in seen_keys:
                    raise yaml.MarkedYAMLError(problem=f"duplicate key '{key.value}'", problem_mark=key.start_mark)
                seen_keys.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_decimal(self, node: yaml.ScalarNode) -> int:
        """Parse a zero-padded integer such as 010 as decimal. YAML would parse it as octal."""
        return int(node.value) if node.value.isdecimal() else self.construct_yaml_int(node)


_SettingsLoader.add_constructor("tag:yaml.org,2002:int", _SettingsLoader.construct_decimal)


def _parse_yaml(text: bytes | str, origin: str) -> Any:
    try:
        return yaml.load(text, _SettingsLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = "; a title or comment must start with #" if "mapping values" in str(error.problem) else ""
        raise ScenegenError(f"{origin}{line}: not valid YAML: {error.problem}{hint}") from None
    except yaml.reader.ReaderError as error:
        raise ScenegenError(f"{origin}: invalid UTF-8 at byte {error.position}; save it as UTF-8") from None
    except RecursionError:
        raise ScenegenError(f"{origin}: the YAML is nested too deeply") from None
    except ValueError as error:
        raise ScenegenError(f"{origin}: not valid YAML: {error}") from None


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Parse the `KEY=YAML` arguments of `--set` into a mapping of overrides."""
    overrides = {}
    for assignment in assignments:
        key, equals_sign, value = assignment.partition("=")
        if not (equals_sign and key.strip() and value.strip()):
            raise ScenegenError(f"--set {assignment}: expected KEY=VALUE, such as room.max_order=3")
        overrides[key.strip()] = _parse_yaml(value, f"--set {key}")
    return overrides


def _is_section(value: Any) -> bool:
    """Return whether `value` is a mapping other than a distribution."""
    return isinstance(value, dict) and not value.keys() & {"choice", "uniform", "log_uniform"}


def _replace_nested_value(section: Any, key_path: list[str], value: Any) -> Any:
    """Return a copy of `section` with `value` at `key_path`.

    A null section on the path is created. If `value` is a section, it is merged with the existing keys.
    """
    if key_path and key_path[0].isdecimal() and isinstance(section, list) and int(key_path[0]) < len(section):
        return [
            _replace_nested_value(item, key_path[1:], value) if index == int(key_path[0]) else item
            for index, item in enumerate(section)
        ]
    mapping = section if isinstance(section, dict) else {}
    if key_path:
        return mapping | {key_path[0]: _replace_nested_value(mapping.get(key_path[0]), key_path[1:], value)}
    if isinstance(value, PathLike):
        return str(value)
    if isinstance(value, list | tuple):
        return [_replace_nested_value(None, [], item) for item in value]
    if not _is_section(value):
        return value.tolist() if hasattr(value, "tolist") else value  # Convert NumPy arrays and scalars.
    for key, item in value.items():
        mapping = _replace_nested_value(mapping, str(key).lower().split("."), item)
    return mapping


def flatten_settings(
    section: Mapping[str, Any], prefix: str = "", *, keep_empty: bool = False
) -> Iterator[tuple[str, Any]]:
    """Yield each dotted key with its value. A distribution is one value, and so is `{}` with `keep_empty`."""
    for key, value in section.items():
        if _is_section(value) and (value or not keep_empty):
            yield from flatten_settings(value, f"{prefix}{key}.", keep_empty=keep_empty)
        else:
            yield prefix + key, value


def describe_differences(stored: Mapping[str, Any], expected: Mapping[str, Any], location: str) -> str:
    """Return an indented line for each key that differs between `expected` and the settings `stored` in `location`."""
    stored_values, expected_values = dict(flatten_settings(stored)), dict(flatten_settings(expected))
    return "".join(
        f"\n  {key}: {json.dumps(stored_values.get(key))} in {location}, {json.dumps(expected_values.get(key))} now"
        for key in stored_values | expected_values
        if stored_values.get(key) != expected_values.get(key)
    )


def _format_validation_errors(error: ValidationError) -> Iterator[str]:
    for detail in error.errors():
        cause = detail.get("ctx", {}).get("error")
        key_path = [*detail["loc"], cause.key] if isinstance(cause, UnknownKeyError) else detail["loc"]
        message = str(cause or detail["msg"])
        yield f"{'.'.join(map(str, key_path))}: {message}" if key_path else message


def apply_overrides(raw_settings: Any, overrides: Mapping[str, Any] | None) -> Any:
    """Return a copy of `raw_settings` with the `overrides`, whose keys may be dotted or nested."""
    if not isinstance(overrides or {}, Mapping):
        raise ScenegenError(
            f"overrides must be a mapping, such as {{'room.max_order': 3}}, got {type(overrides).__name__}"
        )
    if not isinstance(raw_settings, dict):
        return raw_settings
    return _replace_nested_value(raw_settings, [], dict(overrides or {}))


def validate_settings[Settings: Section](
    model: type[Settings],
    raw_settings: Any,
    origin: str,
    overrides: Mapping[str, Any] | None = None,
    *,
    context: Any = None,
) -> Settings:
    """Apply `overrides` to `raw_settings` and validate the result as `model`. Error messages start with `origin`."""
    try:
        return model.model_validate(apply_overrides(raw_settings, overrides), context=context)
    except ValidationError as error:
        raise ScenegenError("\n".join(f"{origin}: {message}" for message in _format_validation_errors(error))) from None


def read_settings(name: str | PathLike[str], shipped_directory: Path) -> Any:
    """Parse the YAML file at the path `name`, or else the file with the stem `name` in `shipped_directory`."""
    path = Path(name).expanduser()
    if not path.is_file():
        shipped_paths = {file.stem: file for file in sorted(shipped_directory.glob("*.yaml"))}
        stem = str(name).removesuffix(".yaml").removeprefix("recipes/").removeprefix(f"{shipped_directory.name}/")
        if stem not in shipped_paths:
            raise ScenegenError(
                f"{name}: no such file, and no built-in recipe or config has this name; "
                f"{suggest_alternative(path.stem, shipped_paths)}"
            )
        path = shipped_paths[stem]
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ScenegenError(f"{name}: the file is larger than the limit of {MAX_FILE_BYTES:,} bytes for settings")
    raw_settings = _parse_yaml(path.read_bytes(), str(name))
    if raw_settings is None:
        raise ScenegenError(f"{name}: the file is empty; expected YAML with 'key: value' lines")
    return raw_settings
