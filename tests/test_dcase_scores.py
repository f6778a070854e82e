"""`said seld evaluate` on the file formats of DCASE 2024 and 2025."""

import json
import shutil

import pytest
from helpers import assert_command_succeeds, assert_said_fails, assert_said_succeeds, extract_archive


@pytest.fixture(scope="module")
def golden(tmp_path_factory):
    return extract_archive("golden/seld_years.tar.xz", tmp_path_factory.mktemp("golden"))


def build_evaluate_arguments(directory, year):
    paths = ["--labels", directory / "labels", "--predictions", directory / "predictions"]
    return "seld", "evaluate", *paths, "--year", year


def compute_scores(directory, year):
    return json.loads(assert_said_succeeds(*build_evaluate_arguments(directory, year), "--json").out)


def flatten_scores(scores, keys=()):
    if not isinstance(scores, dict):
        return {keys: scores}
    return {
        key: value for name, nested in scores.items() for key, value in flatten_scores(nested, (*keys, name)).items()
    }


@pytest.fixture(scope="module")
def scores_by_year(golden):
    return {year: compute_scores(golden / f"seld{year}", year) for year in (2024, 2025)}


@pytest.mark.parametrize("year", [2024, 2025])
def test_the_scores_equal_those_of_the_official_evaluator(golden, scores_by_year, year):
    expected = json.loads((golden / f"seld{year}/expected.json").read_text())
    assert flatten_scores(scores_by_year[year]) == pytest.approx(flatten_scores(expected), abs=1e-6)


@pytest.mark.parametrize("year", [2024, 2025])
def test_the_printed_table_ends_with_the_f_score(golden, scores_by_year, year):
    output = assert_said_succeeds(*build_evaluate_arguments(golden / f"seld{year}", year)).out
    assert f"{100 * scores_by_year[year]['F20']:.1f}" in output.splitlines()[-1]


def test_csv_dialects_of_stereo_files_give_the_same_scores(golden, scores_by_year, tmp_path):
    directory = shutil.copytree(golden / "seld2025", tmp_path / "edited")
    for index, path in enumerate(sorted(directory.glob("*/*.csv"))):
        text = path.read_text()
        dialects = [
            "\ufeffMy run\n" + text.upper().replace(",", ";"),
            text.replace("\n", "\r\n\r\n"),
            text.partition("\n")[2],
        ]
        path.write_text(dialects[index % 3] if text else "")
    assert compute_scores(directory, 2025) == scores_by_year[2025]


@pytest.mark.parametrize(
    ("file_year", "requested_year", "message"),
    [(2024, 2025, "format of DCASE 2023 and 2024"), (2025, 2023, "DCASE 2025"), (2025, 2024, "DCASE 2025")],
)
def test_the_error_for_files_of_another_year_names_that_year(golden, file_year, requested_year, message):
    assert message in assert_said_fails(*build_evaluate_arguments(golden / f"seld{file_year}", requested_year))


def test_predictions_without_distances_are_rejected_for_2024(golden, tmp_path):
    directory = shutil.copytree(golden / "seld2024", tmp_path / "edited")
    (directory / "predictions/fold4_room1_mix001.csv").write_text("3,0,0,10,-20\n")
    assert "--year 2023" in assert_said_fails(*build_evaluate_arguments(directory, 2024))


def test_the_predictions_of_a_trained_distance_model_can_be_scored(bank, tmp_path):
    overrides = ["--set", "batch_size=2", "--set", "validation_examples=2", "--set", "loader_workers=0"]
    run, data = tmp_path / "run", tmp_path / "data"
    assert_said_succeeds("seld", "train", "tiny_seld_distance", "--bank", bank, "--steps", 2, "--out", run, *overrides)
    export_options = ["--format", "starss", "--bank", bank, "--scenes", 2, "--workers", 1, "--set", "array=foa"]
    assert_command_succeeds("export", "realistic", data, *export_options)
    assert_said_succeeds("seld", "infer", run, data, "--out", tmp_path / "predictions")
    (data / "metadata_dev").rename(tmp_path / "labels")
    assert "RDE" in assert_said_succeeds(*build_evaluate_arguments(tmp_path, 2024)).out
