"""Parsing and validation of recipe files and `--set` overrides."""

import re
import subprocess
import sys

import numpy as np
import pytest
from helpers import ROOT, assert_command_fails

from scenegen.recipe.loading import load_recipe
from scenegen.settings.loading import parse_assignments
from scenegen.support.errors import ScenegenError

RECIPE_TEXT = (ROOT / "recipes/sourcebank.yaml").read_text()
NESTED_OVERRIDES = {"sources": {"count": np.array([1, 3]), "extended": {"radius_deg": {"uniform": [2, 5]}}}}


@pytest.mark.parametrize("name", ["pretrain", "sourcebank"])
def test_a_shipped_recipe_loads_by_name(name):
    assert load_recipe(name) == load_recipe(ROOT / f"recipes/{name}.yaml")


@pytest.mark.parametrize("name", ["pretrain", "sourcebank"])
def test_a_recipe_round_trips_through_json(name):
    recipe = load_recipe(name)
    assert load_recipe(recipe.model_dump(mode="json")) == recipe


def test_setting_a_key_enables_its_section():
    assert load_recipe("pretrain", parse_assignments(["noise.snr_db=[0, 5]"])).noise.snr_db.values == (0, 5)


def test_null_disables_a_section():
    assert load_recipe("pretrain", parse_assignments(["sources.timing=null"])).sources.timing is None


def test_scientific_notation_is_parsed_as_a_float():
    recipe = load_recipe("pretrain", parse_assignments(["scenes=2.5e6", "room.absorption=1e-1"]))
    assert (recipe.scenes, recipe.room.absorption.values) == (2_500_000, (0.1, 0.1))


def test_a_zero_padded_integer_is_parsed_as_decimal():
    assert load_recipe("pretrain", parse_assignments(["seed=010"])).seed == 10


def test_nested_overrides_equal_dotted_overrides():
    dotted_overrides = parse_assignments(["sources.count=[01, 03]", "sources.extended.radius_deg=[2, 5]"])
    assert load_recipe("sourcebank", NESTED_OVERRIDES) == load_recipe("sourcebank", dotted_overrides)


def test_nested_overrides_preserve_sibling_keys():
    assert load_recipe("sourcebank", NESTED_OVERRIDES).sources.timing == load_recipe("sourcebank").sources.timing


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("room.absorbtion=0.2", "room.absorbtion: unknown key; did you mean 'absorption'"),
        ("source.count=2", "source: unknown key; did you mean 'sources'"),
        ("room.absorption=[0.5, 0.1]", "room.absorption: the lower bound 0.5 is greater than the upper bound 0.1"),
        ("room.absorption=1.5", "room.absorption: 1.5 is outside the allowed range 0 to 1"),
        ("room.absorption=[0,1, 0,5]", "room.absorption: .*decimal point"),
        ("duration_s=2,5", "duration_s: .*decimal point"),
        ("duration_s=.nan", "duration_s: nan is not a number"),
        ("room.absorption={log_uniform: [0, 1]}", "room.absorption: .*greater than 0"),
        ("room.length_m={loguniform: [2, 3]}", "room.length_m: .*did you mean 'log_uniform'"),
        ("sources.count=[1, 2.5]", "sources.count: 2.5 is not an integer"),
        ("sources.count={choice: [1, 2], weights: [1]}", "sources.count: weights must have one number for each"),
        ("sources.extended.spacing_deg=0.5", "sources.extended: .*the limit is 1024"),
        ("room.max_order=100", "room.max_order 100 .*the limit is"),
        ("clips.classes=[belll]", "clips.classes: 'belll' is not a class; did you mean 'bell'"),
        ("clips.split=dev", "clips.split: 'dev' is not a split"),
        ("noise=loud", "noise: expected 'key: value' lines"),
        ("room={length_m: 1, width_m: 1, height_m: 1}", "room: 1 × 1 × 1 m .*too little space for 6 sources"),
        ("pose.wall_margin_m=1.5", "room.length_m can be 2 m, too small for pose.wall_margin_m"),
        ("seed", "--set seed: expected KEY=VALUE"),
        ("seed=[1", "--set seed.*not valid YAML"),
    ],
)
def test_an_invalid_override_is_reported_before_any_output_is_written(bank, tmp_path, assignment, message):
    error = assert_command_fails("run", "sourcebank", "--bank", bank, "--out", tmp_path / "out", "--set", assignment)
    assert re.search(message, error), error
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "content",
    [
        RECIPE_TEXT.encode("utf-8-sig"),
        RECIPE_TEXT.encode("utf-16"),
        RECIPE_TEXT.replace("\n", "\r\n").encode(),
        RECIPE_TEXT.replace("\n", "\n\n").encode(),
        RECIPE_TEXT.upper().encode(),
        f"# Scènes d'été\n---\n{RECIPE_TEXT}".encode(),
    ],
)
def test_text_formatting_variants_load_as_the_same_recipe(tmp_path, content):
    (tmp_path / "r.yaml").write_bytes(content)
    assert load_recipe(tmp_path / "r.yaml") == load_recipe("sourcebank")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"My recipe\nseed: 1\n", "line 2: .*a title or comment must start with #"),
        (b"seed: 1\nscenes: 2\nSeed: 3\n", "line 3: .*duplicate key 'seed'"),
        (b"room:\n\tmax_order: 3\n", r"line 2: .*\\t"),
        (b"room: {absorption: [0;1]}", "room.absorption: expected a range"),
        ("# été\nseed: 1".encode("cp1252"), "save it as UTF-8"),
        (b"", "the file is empty"),
        (b"- 1", "expected 'key: value' lines"),
        (b"[" * 5000, "nested too deeply"),
        (b"#" * 1_000_001, "larger than the limit"),
    ],
    ids=range(9),
)
def test_the_error_for_an_unparsable_recipe_file_names_the_cause(tmp_path, content, message):
    (tmp_path / "r.yaml").write_bytes(content)
    with pytest.raises(ScenegenError, match=f"r.yaml.*{message}"):
        load_recipe(tmp_path / "r.yaml")


def test_importing_the_package_loads_no_heavy_library():
    code = "import sys; from scenegen import *; print({'torch', 'ray', 'matplotlib', 'librosa'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
