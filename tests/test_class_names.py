"""Class names that differ stay different, and variants of the 13 standard names match."""

import pytest
from helpers import assert_command_fails, assert_command_succeeds, make_noise, read_clip_rows, write_audio

import scenegen
from scenegen.classes import STARSS_CLASSES, Classes, make_classes, read_classes, serialize_classes

DISTINCT_NAMES = [
    *("C", "C#", "C♯", "C++", "C-1", "C1", "A", "A-", "+5", "-5", "5", "1.5", "15", "1_11", "11_1", "x2", "x²"),
    *("music", "music+", "music-", "interferer?", "Maße", "Masse", "か", "が", "कल", "काल", "🐶", "🐱", "?", "!"),
]


def prepare_auto_build(root, source_option, names):
    """Write one clip per class name, and return the arguments that build a bank with `--classes auto`."""
    for index, name in enumerate(names):
        write_audio(root / "sounds" / name / f"{index}.wav", make_noise(index, 0.5))
    rows = "".join(f"sounds/{name}/{index}.wav,{name}\n" for index, name in enumerate(names))
    (root / "list.csv").write_text(f"path,class\n{rows}")
    source = root / ("sounds" if source_option == "--folder" else "list.csv")
    return "bank", "build", source_option, source, "--classes", "auto", "--out", root / "bank", "--workers", 1


@pytest.mark.parametrize("source_option", ["--folder", "--manifest"])
def test_auto_classes_keep_distinct_names(tmp_path, source_option):
    assert_command_succeeds(*prepare_auto_build(tmp_path, source_option, DISTINCT_NAMES))
    actual = {row["class_name"]: row["source_id"].split("/")[-2] for row in read_clip_rows(tmp_path / "bank")}
    assert actual == {name: name for name in DISTINCT_NAMES}


@pytest.mark.parametrize("names", [("AM", "Am"), ("re-sign", "resign")])
def test_auto_classes_reject_names_that_differ_only_in_case_or_separators(tmp_path, names):
    assert "'{}' and '{}'".format(*names) in assert_command_fails(*prepare_auto_build(tmp_path, "--manifest", names))


def test_auto_classes_merge_variants_of_a_standard_name(tmp_path):
    assert_command_succeeds(*prepare_auto_build(tmp_path, "--manifest", ["water_tap", "Water Tap", "waterTap"]))
    assert {row["class_name"] for row in read_clip_rows(tmp_path / "bank")} == {"water_tap"}


@pytest.fixture(scope="module")
def pitch_bank(tmp_path_factory):
    root = tmp_path_factory.mktemp("pitches")
    assert_command_succeeds(*prepare_auto_build(root, "--folder", ["C", "C#", "D"]))
    return root / "bank"


def test_a_recipe_selects_the_class_that_it_names(pitch_bank):
    recipe = {"clips": {"classes": ["c#"]}, "sources": {"count": 1}}
    assert scenegen.simulate(recipe, pitch_bank, fields="class_id")[0]["class_id"].tolist() == [1]


def test_a_name_that_differs_by_a_symbol_is_an_unknown_class(pitch_bank):
    with pytest.raises(scenegen.ScenegenError, match="'D#' is not a class"):
        scenegen.simulate({"sources": {"count": 1}}, pitch_bank, overrides={"clips.classes": ["D#"]})


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("femaleSpeech", 0),
        ("Male speech, man speaking", 1),
        ("Door (open/close)", 7),
        ("WATER-TAP", 10),
        ("bell#", None),
    ],
)
def test_only_variants_of_standard_names_match(name, expected):
    assert STARSS_CLASSES.find_id(name) == expected


def test_a_class_file_preserves_every_name(tmp_path):
    classes = make_classes([*DISTINCT_NAMES, "#1", '12"', "12", '"a b"', "b;", "b", "می\u200cرود"], "test")
    (tmp_path / "classes.txt").write_bytes(serialize_classes(classes))
    assert read_classes(tmp_path / "classes.txt") == classes


def test_a_numeral_is_not_an_id_if_all_names_are_numerals():
    assert Classes(("1", "2")).parse_id("1") == 0
    with pytest.raises(ValueError, match="'0' is not a class"):
        Classes(("1", "2")).parse_id("0")
