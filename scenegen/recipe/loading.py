"""Loading of a recipe: reading its YAML, applying overrides, resolving its files and validating it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from scenegen.classes import STARSS_CLASSES, Classes
from scenegen.recipe.arrays import ARRAY_NAMES, CustomArray
from scenegen.recipe.models import Recipe
from scenegen.recipe.precedence import remove_class_rule, remove_masking_keys
from scenegen.recipe.rir_manifest import compute_manifest_checksum, is_rir_manifest, read_rir_manifest
from scenegen.settings.file_references import FileReference, resolve_file, resolve_file_pattern, strip_file_paths
from scenegen.settings.loading import apply_overrides, flatten_settings, read_settings, validate_settings
from scenegen.settings.section import ensure_list
from scenegen.support.errors import ScenegenError
from scenegen.support.filesystem import get_shipped_directory

RecipeSource = str | PathLike[str] | Mapping[str, Any] | Recipe


def _embed_array_file(raw_recipe: Any, recipe_directory: Path) -> Any:
    """Replace the path of an array's YAML file with its content, so that stores and workers do not need the file."""
    name = raw_recipe.get("array") if isinstance(raw_recipe, dict) else None
    if isinstance(name, str) and name.strip().lower() not in ARRAY_NAMES:
        if name.lower().endswith(".sofa"):
            return raw_recipe | {"array": {"sofa": name}}
        for path in (recipe_directory / Path(name).expanduser(), Path(name)):
            if path.is_file():
                array = validate_settings(CustomArray, read_settings(path, recipe_directory), str(path))
                return raw_recipe | {"array": array.model_dump(mode="json")}
    return raw_recipe


def _resolve_single_file(raw_value: Any, recipe_directory: Path) -> Any:
    return resolve_file(str(raw_value), recipe_directory) if isinstance(raw_value, str | PathLike) else raw_value


def _resolve_directivity_file(raw_value: Any, recipe_directory: Path) -> Any:
    return _resolve_single_file(raw_value, recipe_directory) if str(raw_value).lower().endswith(".sofa") else raw_value


def _resolve_file_list(raw_value: Any, recipe_directory: Path) -> list[Any]:
    names = ensure_list(raw_value or [])
    return [
        file
        for name in names
        for file in (resolve_file_pattern(str(name), recipe_directory) if isinstance(name, str | PathLike) else [name])
    ]


def _resolve_room_files(raw_value: Any, recipe_directory: Path) -> list[Any]:
    """Resolve the files of measured rooms. An RIR manifest also gets the checksum of the audio files that it lists."""
    files = _resolve_file_list(raw_value, recipe_directory)
    for index, keys in enumerate(files):
        is_resolved_file = isinstance(keys, dict) and keys.keys() == {"path", "sha256"}
        if is_resolved_file and is_rir_manifest(file := FileReference(**keys)):
            files[index] = keys | {"listed_sha256": compute_manifest_checksum(read_rir_manifest(file))}
    return files


# In a key, * matches each item of a list, and ** matches each value of a mapping.
_FILE_RESOLVERS = {
    "sources.placed.*.audio": _resolve_single_file,
    "array.sofa": _resolve_single_file,
    "room.measured.files": _resolve_room_files,
    "noise.recordings": _resolve_file_list,
    "sources.directivity.pattern": _resolve_directivity_file,
    "sources.by_class.**.directivity.pattern": _resolve_directivity_file,
}


def _transform_values(
    raw_value: Any, key_path: Sequence[str], transform: Callable[[Any], Any], parent_key: str = ""
) -> Any:
    """Return a copy of `raw_value` with `transform` applied to each value that `key_path` matches."""
    if not key_path:
        try:
            return transform(raw_value)
        except ScenegenError as error:
            raise ScenegenError(f"{parent_key[1:]}: {error}") from None
    if key_path[0] == "*":
        return [
            _transform_values(item, key_path[1:], transform, f"{parent_key}.{index}")
            for index, item in enumerate(ensure_list(raw_value or []))
        ]
    if not isinstance(raw_value, dict):
        return raw_value
    names = [name for name in raw_value if key_path[0] in (name, "**")]
    return raw_value | {
        name: _transform_values(raw_value[name], key_path[1:], transform, f"{parent_key}.{name}") for name in names
    }


def flatten_overrides(overrides: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return `overrides` with lowercase dotted keys."""
    return dict(flatten_settings(apply_overrides({}, overrides), keep_empty=True))


def _is_built_in_recipe(recipe: RecipeSource) -> bool:
    if not isinstance(recipe, str | PathLike):
        return False
    path = Path(recipe).expanduser()
    return not path.is_file() or path.resolve().parent == get_shipped_directory("recipes").resolve()


def read_user_keys(recipe: RecipeSource) -> dict[str, Any]:
    """Return the dotted keys and values that the user wrote in a recipe. A built-in recipe has none."""
    if isinstance(recipe, Recipe) or _is_built_in_recipe(recipe):
        return {}
    return flatten_overrides(
        recipe if isinstance(recipe, Mapping) else read_settings(recipe, get_shipped_directory("recipes"))
    )


def load_recipe(
    recipe: RecipeSource, overrides: Mapping[str, Any] | None = None, *, classes: Classes | None = STARSS_CLASSES
) -> Recipe:
    """Load a recipe from a path, the name of a built-in recipe, or a mapping.

    Its class names are validated against `classes`, the classes of the bank. With None, they are not validated.
    """
    if isinstance(recipe, Recipe):
        recipe = recipe.model_dump(mode="json")
    if isinstance(recipe, Mapping):
        raw_recipe, origin = dict(recipe), "recipe"
    else:
        raw_recipe, origin = read_settings(recipe, get_shipped_directory("recipes")), str(recipe)
    recipe_directory = Path(origin).expanduser().parent
    if isinstance(raw_recipe, dict):
        raw_recipe = remove_masking_keys(raw_recipe, flatten_overrides(overrides))
        # The class weights of a built-in recipe are proportions among the 13 STARSS23 classes.
        if classes and classes.is_custom and _is_built_in_recipe(recipe):
            remove_class_rule(raw_recipe, "weight")
    raw_recipe = _embed_array_file(apply_overrides(raw_recipe, overrides), recipe_directory)
    for key, resolver in _FILE_RESOLVERS.items():
        raw_recipe = _transform_values(raw_recipe, key.split("."), partial(resolver, recipe_directory=recipe_directory))
    return validate_settings(Recipe, raw_recipe, origin, context=classes)


def reload_recipe(recipe: Mapping[str, Any] | Recipe, overrides: Mapping[str, Any] | None = None) -> Recipe:
    """Load a recipe that was already validated against its bank, such as the recipe of a store."""
    return load_recipe(recipe, overrides, classes=None)


def compute_recipe_identity(recipe: Mapping[str, Any] | Recipe) -> dict[str, Any]:
    """Return all keys that determine the content of a scene. Keys that a stored recipe lacks get their defaults."""
    return strip_file_paths(reload_recipe(recipe).model_dump(mode="json", exclude={"scenes", "compress_audio"}))
