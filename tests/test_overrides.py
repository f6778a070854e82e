"""A key that a user sets takes effect, or an error names the key that disables it."""

import re
import warnings
from copy import deepcopy
from functools import cache, partial

import numpy as np
import pytest
from helpers import ROOT, assert_command_succeeds, make_noise, write_audio

import scenegen
from scenegen.datasets import simulation
from scenegen.recipe import loading
from scenegen.recipe.schema import format_key_reference

SHIPPED_RECIPES = sorted(path.stem for path in ROOT.glob("recipes/*.yaml"))
SCHEMA_KEYS = re.findall(r"^\| `(.+?)`", format_key_reference(), re.MULTILINE)
# These keys determine the number and storage of examples, not their content.
STORAGE_KEYS = {"scenes", "compress_audio"}
# These keys require a file or an array geometry, and raise an error without one. Other test files cover them.
DEPENDENT_SECTIONS = ("array.", "room.measured")
# Values that no shipped recipe has. A constraint's value is tight enough to change a scene. A tuple lists alternatives.
TEST_VALUES = {
    "seed": 1,
    "duration_s": 0.7,
    "sample_rate": 32000,
    "array": "hoa2",
    "recorder.gain_mismatch_db": 3,
    "recorder.foa_radius_m": 0.02,
    "recorder.band_limit_hz": 6000,
    "clips.split": "test",
    "clips.classes": ["male_speech"],
    "clips.prefer_corpora": ["fsd50k"],
    "clips.augment.speed": 1.2,
    "clips.augment.eq_db": 6,
    "room.length_m": 7,
    "room.width_m": 5,
    "room.height_m": 2.7,
    "room.absorption": 0.7,
    "room.max_order": 2,
    "room.rt60_s": 0.3,
    "room.materials.walls": "brickwork",
    "room.materials.floor": "carpet_cotton",
    "room.materials.ceiling": "brickwork",
    "room.air.humidity_percent": 10,
    "room.shapes.share": 1,
    "room.shapes.plans": "trapezoid",
    "pose.position_m": [None, None, 1.1],
    "pose.wall_margin_m": 0.3,
    "pose.azimuth_deg": 10,
    "pose.height_m": 1.1,
    "pose.tilt_deg": 20,
    "sources.count": 3,
    "sources.placed.N.class": "male_speech",
    "sources.placed.N.position_m": [1, None, None],
    "sources.placed.N.azimuth_deg": 30,
    "sources.placed.N.elevation_deg": 5,
    "sources.placed.N.distance_m": 1.1,
    "sources.placed.N.path_m": [[0.5, 0.5, 1], [1, 0.5, 1]],
    "sources.placed.N.speed_m_s": 0.1,
    "sources.placed.N.clip": "male_speech/train/1",
    "sources.placed.N.split": "test",
    "sources.placed.N.audio": "clip.wav",
    "sources.placed.N.start_s": 0.1,
    "sources.placed.N.level_db": -40,
    "sources.level_db": -45,
    "sources.level_at": ("array", "1m"),
    "sources.gated": (True, False),
    "sources.wall_margin_m": 0.15,
    "sources.min_distance_m": 0.9,
    "sources.eased_distance_m": 1.1,
    "sources.max_distance_m": 1.8,
    "sources.distance_m": [1, 2],
    "sources.min_separation_deg": 25,
    "sources.timing.continuous_share": 0,
    "sources.timing.interval_count": 1,
    "sources.timing.on_s": 0.1,
    "sources.timing.off_s": 0.15,
    "sources.lead_in_s": 0.1,
    "sources.extended.share": 0.6,
    "sources.extended.radius_deg": 6,
    "sources.extended.spacing_deg": 3,
    "sources.moving.share": 1,
    "sources.moving.speed_m_s": 0.2,
    "sources.directivity.pattern": "cardioid",
    "sources.directivity.facing_deg": 180,
    "sources.directivity.angles": ["radians"],
    "sources.directivity.measurement": 1,
    "sources.directivity.front_deg": [0, 90],
    "sources.by_class.CLASS.weight": 1000,
    "sources.by_class.CLASS.height_m": 0.6,
    "sources.by_class.CLASS.moving_share": 1,
    "sources.by_class.CLASS.length_s": 0.3,
    "sources.by_class.CLASS.max_overlap": 1,
    "sources.by_class.CLASS.directivity.pattern": "cardioid",
    "sources.by_class.CLASS.directivity.facing_deg": 180,
    "sources.by_class.CLASS.directivity.angles": ["radians"],
    "sources.by_class.CLASS.directivity.measurement": 1,
    "sources.by_class.CLASS.directivity.front_deg": [0, 90],
    "sources.by_class.CLASS.augment.speed": 1.2,
    "sources.by_class.CLASS.augment.eq_db": 6,
    "timeline.length_s": 0.3,
    "timeline.overlap_shares": [1, 9],
    "timeline.max_overlap": 1,
    "timeline.max_events_per_minute": 900,
    "interferers.count": 2,
    "interferers.level_db": -30,
    "interferers.pause_s": 0.5,
    "noise.snr_db": 3,
    "noise.field": ("white", "diffuse"),
    "noise.slope_db_per_octave": 3,
    "noise.ripple_db": 10,
    "noise.recordings": "noise.wav",
    "noise.split": "none",
    "noise.channels": [0],
    "noise.normalization": "n3d",
    "targets.kind": ("gaussian", "imaged"),
    "targets.frame_rate": 20,
    "targets.sigma_deg": 9,
    "targets.flat_deg": 5,
    "targets.maps": (True, False),
    "stems": "early",
    "responses.length_s": 0.7,
}


@pytest.fixture(scope="module")
def simulate(bank):
    def simulate_quietly(recipe, overrides):
        with warnings.catch_warnings(action="ignore"):
            return scenegen.simulate(recipe, bank, overrides=overrides, fields="all")

    return simulate_quietly


@pytest.fixture
def fast_recipe_loading(monkeypatch):
    """Parse each recipe file once, and skip the Monte Carlo check of room capacity, which changes no example."""
    read_settings = cache(loading.read_settings)
    monkeypatch.setattr(loading, "read_settings", lambda *arguments: deepcopy(read_settings(*arguments)))
    monkeypatch.setattr(simulation, "validate_room_capacity", lambda recipe: None)


def build_override(key, value):
    if key.startswith("sources.placed.N."):
        return {"sources.placed": [{key.rpartition(".")[2]: value}]}
    return {key.replace("CLASS", "male_speech"): value}


def render_field(data, name, index):
    return data.with_fields(name)[index][name]


def has_different_example(actual, baseline, get_baseline_scene, render_baseline_field):
    """Return whether any example differs. Only differing scenes are rendered, because a rare draw may need 100."""
    if actual.available_fields != baseline.available_fields:
        return True
    has_same_targets = actual.targets == baseline.targets
    fields = tuple(name for name in ("audio", "maps") if name in actual.fields and not actual.targets.is_imaged)
    for index in range(200):
        if has_same_targets and actual.scene(index) == get_baseline_scene(index):
            continue
        for name in fields or ["audio"]:
            if not np.array_equal(render_field(actual, name, index), render_baseline_field(name, index)):
                return True
        if not has_same_targets and "maps" not in actual.fields:
            windows = [scenegen.windows(data, 1.0, fields="maps")[index] for data in (actual, baseline)]
            if not np.array_equal(windows[0]["maps"], windows[1]["maps"]):
                return True
    return False


def test_every_key_of_the_schema_has_a_test_value():
    leaves = {key for key in SCHEMA_KEYS if key == "array" or not any(k.startswith(f"{key}.") for k in SCHEMA_KEYS)}
    assert {key for key in leaves - STORAGE_KEYS if not key.startswith(DEPENDENT_SECTIONS)} == TEST_VALUES.keys()


@pytest.mark.parametrize("recipe", SHIPPED_RECIPES)
@pytest.mark.usefixtures("fast_recipe_loading")
def test_each_override_changes_an_example_or_is_rejected_by_name(simulate, recipe, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    base_overrides = {"duration_s": 3 if recipe == "starss" else 1}
    baseline = simulate(recipe, base_overrides)
    write_audio(tmp_path / "clip.wav", make_noise("clip"))
    write_audio(
        tmp_path / "noise.wav", make_noise("noise", 12).reshape(-1, baseline.available_fields["audio"].shape[0])
    )
    get_baseline_scene, ignored_keys = cache(baseline.scene), []
    render_baseline_field = cache(partial(render_field, baseline))
    for key, value in TEST_VALUES.items():
        if isinstance(value, tuple):
            section, name = key.split(".")
            value = next(
                option for option in value if option != getattr(getattr(baseline.recipe, section), name, value[0])
            )
        try:
            is_effective = has_different_example(
                simulate(recipe, base_overrides | build_override(key, value)),
                baseline,
                get_baseline_scene,
                render_baseline_field,
            )
        except scenegen.ScenegenError as error:
            is_effective = key.rpartition(".")[2] in str(error)
        if not is_effective:
            ignored_keys.append(key)
    assert not ignored_keys


@pytest.mark.parametrize(
    ("recipe", "overrides", "message"),
    [
        ("realistic", {"room.absorption": 0}, "room.absorption has no effect unless room.rt60_s"),
        ("sourcebank", {"array": "foa", "recorder.gain_mismatch_db": 6}, "unless recorder.foa_radius_m is set"),
        ("realistic", {"array": "stereo", "recorder.gain_mismatch_db": 6}, "on array: stereo"),
        ("sourcebank", {"noise.slope_db_per_octave": -6}, "unless noise.field is diffuse"),
        ("starss", {"sources.timing": {}}, "sources.timing has no effect while timeline is set"),
        ("pretrain", {"sources.by_class.Water Tap.height_m": 1}, r"water_tap.height_m has no effect .*clips.classes"),
        ("pretrain", {"sources.by_class.8.height_m": 1}, "music.height_m has no effect"),
        ("realistic", {"sources.moving": None, "sources.by_class.bell.moving_share": 1}, "sources.moving is null"),
    ],
)
def test_the_error_names_the_key_that_disables_an_override(simulate, recipe, overrides, message):
    with pytest.raises(scenegen.ScenegenError, match=message):
        simulate(recipe, overrides)


def test_an_override_takes_precedence_over_the_class_rules_of_the_file(simulate):
    data = simulate("stairs", {"sources.moving.share": 0, "sources.directivity.pattern": "cardioid"})
    sources = [source for index in range(60) for source in data.scene(index).sources]
    assert {data.class_names[source.class_id] for source in sources} >= {"footsteps", "male_speech"}
    assert {(source.trajectory, source.pattern.name) for source in sources} == {(None, "cardioid")}


def test_an_overridden_class_rule_takes_precedence_over_an_overridden_general_key(simulate):
    overrides = {"sources.moving.share": 0, "sources.by_class.music.moving_share": 1}
    data = simulate("realistic", overrides)
    moving = {source.class_id for index in range(60) for source in data.scene(index).sources if source.trajectory}
    assert moving == {data.class_names.index("music")}


def test_a_class_rule_enables_motion_only_for_that_class(simulate):
    data = simulate("sourcebank", {"sources.by_class.music.moving_share": 1})
    moving = {source.class_id for index in range(30) for source in data.scene(index).sources if source.trajectory}
    assert moving == {data.class_names.index("music")}


def test_null_disables_directivity_for_every_class(simulate):
    data = simulate("realistic", {"sources.directivity": None, "clips.classes": ["male_speech"], "sources.count": 2})
    assert [source.pattern for source in data.scene(0).sources] == [None, None]


def test_an_explicit_audio_file_ignores_the_timing(simulate, tmp_path):
    explicit_source = {"class": "music", "audio": write_audio(tmp_path / "a.wav", make_noise("a", 1.5)), "start_s": 0.2}
    data = simulate("sourcebank", {"sources.placed": [explicit_source], "sources.count": 0, "noise": None})
    assert {tuple(data.scene(index).sources[0].excerpt.audible) for index in range(10)} == {((20, 170),)}


def test_an_unused_key_of_a_users_file_is_reported(bank):
    with pytest.warns(UserWarning, match="room.absorption has no effect unless room.rt60_s"):
        scenegen.simulate({"room": {"absorption": 0.2, "rt60_s": 0.5}}, bank)


@pytest.mark.parametrize("recipe", SHIPPED_RECIPES)
def test_a_copy_of_a_shipped_recipe_has_no_unused_key(simulate, recipe, tmp_path):
    (tmp_path / "copy.yaml").write_text((ROOT / f"recipes/{recipe}.yaml").read_text())
    assert not [notice for notice in simulate(tmp_path / "copy.yaml", {}).get_notices() if "no effect" in notice]


def test_shipped_class_weights_do_not_apply_to_custom_classes(tmp_path):
    for name in ("music", "dog"):
        write_audio(tmp_path / f"in/train/{name}/a.wav", make_noise(name))
    assert_command_succeeds(
        "bank", "build", "--folder", tmp_path / "in", "--classes", "auto", "--out", tmp_path / "bank", "--workers", 1
    )
    data = scenegen.simulate("sourcebank", tmp_path / "bank", overrides={"sources.count": 1}, fields="class_id")
    assert np.mean([example["class_id"][0] for example in data[:200]]) == pytest.approx(0.5, abs=0.12)


def test_an_explicit_clip_of_another_split_is_rejected(simulate):
    with pytest.raises(scenegen.ScenegenError, match=r"is in the test split, but clips.split is train"):
        simulate("pretrain", {"sources.placed": [{"clip": "knock/test/0"}]})


def test_an_explicit_clip_of_another_split_is_accepted_if_its_split_is_set(simulate):
    data = simulate("pretrain", {"sources.placed": [{"clip": "knock/test/0", "split": "test"}]})
    assert data.read_clip_rows()[data[0]["clip"][0]]["source_id"].endswith("knock/test/0")


def test_overridden_measured_rooms_take_precedence_over_the_distances_of_the_file(simulate, samples):
    rooms = {"files": [samples / "measured_rooms/directions.csv"], "split": "none"}
    data = simulate("realistic", {"array": "foa", "room.measured": rooms})
    assert "MainChurch" in {scene.room.site.name for scene in map(data.scene, range(30)) if scene.sources}
