"""`scenegen schema`: the JSON schema of recipes, and the reference page of their keys."""

import json

import jsonschema
import pytest
import yaml
from helpers import ROOT, assert_command_succeeds

from scenegen.recipe.loading import load_recipe

RECIPE_PATHS = sorted(ROOT.glob("recipes/*.yaml"))
INVALID_VALUES = [{"rooms": {}}, {"room": {"rt60_s": [0.3, 20]}}, {"clips": {"classes": [1.5]}}, {"scenes": 1.5}]


@pytest.fixture(scope="module")
def validator():
    return jsonschema.Draft202012Validator(json.loads(assert_command_succeeds("schema").out))


def test_the_generated_files_are_up_to_date():
    """If this fails, run `make keys`."""
    assert assert_command_succeeds("schema").out == (ROOT / "recipes/recipe.schema.json").read_text()
    assert assert_command_succeeds("schema", "--markdown").out == (ROOT / "docs/keys.md").read_text()


@pytest.mark.parametrize("path", RECIPE_PATHS, ids=lambda path: path.stem)
def test_the_schema_accepts_the_shipped_recipes(validator, path):
    recipe = yaml.safe_load(path.read_text())
    validator.validate(recipe)
    validator.validate(load_recipe(recipe).model_dump(mode="json"))


@pytest.mark.parametrize("path", RECIPE_PATHS, ids=lambda path: path.stem)
def test_the_schema_rejects_invalid_values(validator, path):
    recipe = yaml.safe_load(path.read_text())
    for invalid_value in INVALID_VALUES:
        assert not validator.is_valid(recipe | invalid_value)
