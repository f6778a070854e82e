"""Generation of the recipe's JSON Schema for editors, and of the Markdown reference of its keys."""

import json
from collections.abc import Iterator
from typing import Any

from scenegen.recipe.models import Recipe

_PAGE_HEADER = """# Recipe keys

`scenegen schema --markdown` generates this page. [Recipes](recipes.md) explains the syntax of values.
A key marked ~ accepts a distribution. A default of "off" means null (unset); the Meaning column says what applies
then. Setting any key of a section that is off enables the section. A key's suffix is its unit: `_m` meters,
`_s` seconds, `_m_s` meters per second, `_deg` degrees.

| Key | Default | Limits | Meaning |
|---|---|---|---|
"""


def _build_schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | Recipe.model_json_schema()


def format_json_schema() -> str:
    return json.dumps(_build_schema(), indent=1, ensure_ascii=False) + "\n"


def _format_default(key_schema: dict[str, Any], is_section: bool) -> str:
    value = key_schema.get("default", "")
    if value is None:
        return "off"
    if value == "" or (is_section and value == {}):
        return ""
    return "`" + json.dumps(value).replace('"', "") + "`"


def _list_subsections(name: str, variants: list[dict[str, Any]]) -> list[tuple[str, str]]:
    """Return the key prefix and the schema reference of each section that the key `name` can hold."""
    subsections = [(f"{name}.", variant["$ref"]) for variant in variants if "$ref" in variant]
    subsections += [
        (f"{name}.CLASS.", variant["additionalProperties"]["$ref"])
        for variant in variants
        if variant.get("additionalProperties")
    ]
    return subsections + [
        (f"{name}.N.", variant["items"]["$ref"]) for variant in variants if "$ref" in variant.get("items", ())
    ]


def _format_rows(section_schema: dict[str, Any], prefix: str, definitions: dict[str, Any]) -> Iterator[str]:
    """Yield a Markdown table row for each documented key of a section and of its subsections."""
    for name, key_schema in section_schema.get("properties", {}).items():
        variants = [key_schema, *key_schema.get("anyOf", ())]
        is_distribution = any(variant.get("title") == "Distribution" for variant in variants)
        variants += [nested for variant in variants[1:] for nested in variant.get("anyOf", ())]
        limits = next(
            (f"{variant['minimum']:,} to {variant['maximum']:,.16g}" for variant in variants if "minimum" in variant),
            "",
        )
        subsections = _list_subsections(name, variants)
        if description := " ".join(key_schema.get("description", "").split()):
            default = _format_default(key_schema, bool(subsections))
            yield f"| `{prefix}{name}`{' ~' * is_distribution} | {default} | {limits} | {description} |\n"
        for subsection_prefix, reference in subsections:
            yield from _format_rows(definitions[reference.rpartition("/")[2]], prefix + subsection_prefix, definitions)


def format_key_reference() -> str:
    """Return the content of docs/keys.md."""
    schema = _build_schema()
    return _PAGE_HEADER + "".join(_format_rows(schema, "", schema["$defs"]))
