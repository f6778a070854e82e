"""The imaging metrics, the submission files and the DCASE 2023 SELD metrics, against the official evaluators."""

import json
import shutil

import numpy as np
import pytest
from helpers import ROOT, assert_said_fails, assert_said_succeeds, extract_archive
from hypothesis import given
from hypothesis import strategies as st

from said.imaging.masks import rasterize_mask
from said.imaging.metrics import compute_soft_iou
from said.imaging.submission import Detection, write_submission
from scenegen.dcase.stairs.annotations import read_annotations

SELD_GOLDEN = ROOT / "tests/golden/seld"
SELD_ARGUMENTS = ["seld", "evaluate", "--labels", SELD_GOLDEN / "labels", "--predictions", SELD_GOLDEN / "predictions"]


@pytest.fixture(scope="module")
def golden(tmp_path_factory):
    """A directory of synthetic labels and predictions, with the official evaluator's scores for them."""
    return extract_archive("golden/imaging.tar.xz", tmp_path_factory.mktemp("golden")) / "imaging"


def run_evaluation(label_directory, prediction_directory, *options):
    return assert_said_succeeds(
        "evaluate", "--labels", label_directory, "--predictions", prediction_directory, *options
    )


@pytest.fixture(scope="module")
def imaging_scores(golden):
    return json.loads(run_evaluation(golden / "labels", golden / "predictions", "--json").out)


def test_imaging_scores_equal_the_official_evaluator(golden, imaging_scores):
    official = json.loads((golden / "expected.json").read_text())
    assert imaging_scores.keys() == official.keys() - {"trace"}
    class_rows = [(imaging_scores["per_class"][name], row) for name, row in official["per_class"].items()]
    for actual, expected in [(imaging_scores, official), *class_rows]:
        for key in expected.keys() - {"trace", "per_class"}:
            assert actual[key] == pytest.approx(expected[key], abs=1e-6), key


def test_imaging_table_uses_the_official_class_names(golden):
    assert "Walk / footsteps" in run_evaluation(golden / "labels", golden / "predictions").out


def test_reference_without_prediction_file_counts_as_missed(golden, imaging_scores, tmp_path):
    for path in golden.glob("predictions/*00[12].json"):  # The omitted third file contains an empty list.
        shutil.copyfile(path, tmp_path / path.name)
    result = run_evaluation(golden / "labels", tmp_path, "--json")
    assert "Counted as missed" in result.err and "mix003" in result.err
    assert json.loads(result.out) == imaging_scores


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{", "a.json is not JSON"),
        ('[{"category_id": 0}]', "a.json, annotation 0: missing key 'metadata_frame_index'"),
        ('[{"metadata_frame_index": 0, "category_id": 0, "segmentation": [[[361, 0, 1]]]}]', "a point outside"),
        ('[{"metadata_frame_index": 0, "category_id": 0, "segmentation": [[1, 2, 3]]}]', "not a list of lists"),
        ("[]" + " " * 21_000_000, "larger than the challenge's limit"),
    ],
    ids=["invalid_json", "missing_key", "point_out_of_range", "flat_segmentation", "oversized"],
)
def test_invalid_prediction_file_is_rejected(tmp_path, content, message):
    for name, text in [("labels/a_std.json", "[]"), ("predictions/a.json", content)]:
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    assert message in assert_said_fails(
        "evaluate", "--labels", tmp_path / "labels", "--predictions", tmp_path / "predictions"
    )


def make_gaussian_map(x, y, sigma_px):
    column_offsets = (np.arange(360) - x + 180) % 360 - 180
    image = np.exp(-(column_offsets**2 + (np.arange(180)[:, None] - y) ** 2) / (2 * sigma_px**2))
    return np.where(image >= 0.1, image, 0)


@given(st.floats(0, 360), st.floats(0, 179), st.floats(4, 20))
def test_subsampled_map_rasterizes_like_the_dense_map(tmp_path_factory, x, y, sigma_px):
    image, path = make_gaussian_map(x, y, sigma_px), tmp_path_factory.getbasetemp() / "subsampled.json"
    write_submission(path, [Detection(0, 0, 1.0, image)])
    rows, columns = np.nonzero(image)
    dense_mask = rasterize_mask([np.stack([columns, rows, image[rows, columns]], axis=1)])
    assert compute_soft_iou(dense_mask, rasterize_mask(read_annotations(path)[0].parts)) > 0.9


@pytest.fixture(scope="module")
def detections():
    rng = np.random.default_rng(0)
    return [
        Detection(frame, frame % 13, rng.random(), make_gaussian_map(rng.uniform(0, 360), 90, 10))
        for frame in range(200)
    ]


@pytest.fixture(scope="module", params=[10**6, 100_000, 50_000, 22_000, 10_000])
def submission(request, detections, tmp_path_factory):
    """The path of a submission file, its size limit in bytes, and the result of `write_submission`."""
    path = tmp_path_factory.mktemp("submission") / "a.json"
    return path, request.param, write_submission(path, detections, limit=request.param)


def test_write_submission_reports_whether_the_size_limit_is_met(submission):
    path, limit_bytes, is_within_limit = submission
    assert is_within_limit == (limit_bytes > 10_000) == (path.stat().st_size <= limit_bytes)


def test_submission_contains_every_detection_at_any_size_limit(submission, detections):
    annotations = read_annotations(submission[0])
    assert [(entry.frame, entry.class_id) for entry in annotations] == [detection[:2] for detection in detections]
    assert all(sum(map(len, entry.parts)) >= 1 for entry in annotations)


def test_size_limit_removes_points_from_low_confidence_detections(submission):
    path, limit_bytes, _ = submission
    annotations = sorted(read_annotations(path), key=lambda entry: entry.score)
    point_counts = [sum(map(len, entry.parts)) for entry in annotations]
    assert limit_bytes == 10**6 or sum(point_counts[:100]) <= sum(point_counts[100:])


def flatten_scores(scores, prefix=""):
    for key, value in scores.items():
        yield from flatten_scores(value, f"{prefix}{key}/") if isinstance(value, dict) else [(prefix + key, value)]


@pytest.fixture(scope="module")
def seld_scores():
    return dict(flatten_scores(json.loads(assert_said_succeeds(*SELD_ARGUMENTS, "--json").out)))


@pytest.fixture(scope="module")
def official_seld_scores():
    return dict(flatten_scores(json.loads((SELD_GOLDEN / "expected.json").read_text())))


def test_seld_scores_equal_the_official_evaluator(seld_scores, official_seld_scores):
    assert {key: seld_scores[key] for key in official_seld_scores} == pytest.approx(official_seld_scores, abs=1e-6)


def test_body_related_score_averages_the_human_classes(seld_scores, official_seld_scores):
    expected = np.mean([official_seld_scores[f"per_class/{class_id}/LE"] for class_id in (0, 1, 2, 4, 6)])
    assert seld_scores["body_related/LE"] == pytest.approx(expected)


def test_seld_table_shows_rounded_scores():
    assert "58.4" in assert_said_succeeds(*SELD_ARGUMENTS).out
