"""The report's verdict on DOA labels."""

import numpy as np
import physics
import pytest

import scenegen
from scenegen.acoustics.arrays import ARRAYS, OpenArray
from scenegen.acoustics.doa import DoaEstimate, compute_doa_errors_deg, estimate_doa
from scenegen.viewing.doa_measurement import MEASUREMENT_FIELDS, Measurement, find_isolated_frames, measure_scene
from scenegen.viewing.label_verdict import judge_labels

TETRA = ARRAYS["tetra"]
LINEAR = OpenArray(((90, 0), (-90, 0)), (0.05, 0.05))
PLANAR = OpenArray(((0, 0), (120, 0), (-120, 0)), (0.05,) * 3)


def draw_vectors(count, seed):
    vectors = np.random.default_rng(seed).normal(size=(count, 3))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def make_measurements(count, *, wrong_every=None, per_scene=1, wrong_is_reliable=True):
    """Return exact estimates. Scenes whose index is a multiple of `wrong_every` have unrelated labels."""
    measurements = []
    for index, (doa, unrelated) in enumerate(zip(draw_vectors(count, 0), draw_vectors(count, 1), strict=True)):
        is_wrong = wrong_every is not None and index // per_scene % wrong_every == 0
        estimate = DoaEstimate(doa[None], wrong_is_reliable or not is_wrong)
        measurements.append(Measurement(index // per_scene, estimate, unrelated if is_wrong else doa))
    return measurements


@pytest.mark.parametrize("array", [TETRA, ARRAYS["stereo"], PLANAR], ids=["tetra", "stereo", "planar"])
def test_the_verdict_depends_on_the_fraction_of_wrong_labels(array):
    assert judge_labels(make_measurements(200), array, 5000).outcome == "agree"
    assert judge_labels(make_measurements(200, wrong_every=3), array, 5000).outcome == "disagree"
    assert judge_labels(make_measurements(200, wrong_every=10), array, 5000).outcome == "unclear"


def test_unreliable_measurements_of_wrong_labels_prevent_agreement():
    measurements = make_measurements(200, wrong_every=3, wrong_is_reliable=False)
    assert judge_labels(measurements, TETRA, 200).outcome == "unclear"


@pytest.mark.parametrize("count", [0, 1, 5, 19])
def test_few_measurements_are_not_enough_evidence(count):
    assert judge_labels(make_measurements(count), TETRA, max(1, count)).outcome == "insufficient"


def test_measurements_of_three_scenes_do_not_generalize_to_a_large_dataset():
    measurements = make_measurements(60, per_scene=20)
    assert [judge_labels(measurements, TETRA, count).outcome for count in (3, 1000)] == ["agree", "unclear"]


def test_a_constant_offset_under_the_threshold_is_not_agreement():
    measurements = [
        Measurement(
            index,
            DoaEstimate(physics.angles_to_vector(7 * index, 0)[None], True),
            physics.angles_to_vector(7 * index + 25, 0),
        )
        for index in range(50)
    ]
    assert judge_labels(measurements, TETRA, 50).outcome == "unclear"


def test_a_fixed_source_is_judged_against_uniform_labels():
    doa = physics.angles_to_vector(40, 10)
    verdict = judge_labels([Measurement(index, DoaEstimate(doa[None], True), doa) for index in range(30)], TETRA, 30)
    assert verdict.outcome == "agree" and verdict.reliable.chance_median_deg == pytest.approx(90, abs=2)


@pytest.mark.parametrize(
    ("array", "compute_cosine"),
    [
        (ARRAYS["foa"], lambda a, b: (a * b).sum(axis=1)),
        (PLANAR, lambda a, b: (a * b)[:, :2].sum(axis=1) + np.abs(a * b)[:, 2]),
        (LINEAR, lambda a, b: np.cos(np.arcsin(a[:, 1]) - np.arcsin(b[:, 1]))),
    ],
    ids=["foa", "planar", "linear"],
)
def test_the_chance_level_is_that_of_the_array(array, compute_cosine):
    expected_deg = np.degrees(np.arccos(compute_cosine(draw_vectors(50000, 2), draw_vectors(50000, 3))))
    statistics = judge_labels(make_measurements(200), array, 200).reliable
    assert statistics.chance_median_deg == pytest.approx(np.median(expected_deg), abs=3)
    assert statistics.chance_fraction == pytest.approx(np.mean(expected_deg > 30), abs=0.04)


OPEN_TETRA = OpenArray(TETRA.microphone_directions_deg, TETRA.radii_m)
NOISE = np.random.default_rng(0).normal(size=(4, 12000)).astype(np.float32)
MASK = np.ones(12000, bool)


def make_plane_wave(doa):
    phases = 2j * np.pi * np.fft.rfftfreq(12000, 1 / 24000) * (OPEN_TETRA.microphone_positions_m @ doa)[:, None] / 343
    return np.fft.irfft(np.fft.rfft(NOISE[0]) * np.exp(phases)).astype(np.float32)


def test_the_estimator_finds_the_doa_of_a_plane_wave():
    doa = physics.angles_to_vector(-110, 25)
    estimate = estimate_doa(make_plane_wave(doa), MASK, OPEN_TETRA, 24000)
    assert estimate.is_reliable and compute_doa_errors_deg(estimate, doa[None], OPEN_TETRA) < 3


def test_uncorrelated_noise_gives_an_unreliable_estimate():
    assert not estimate_doa(NOISE, MASK, OPEN_TETRA, 24000).is_reliable


def test_silence_gives_no_estimate():
    assert estimate_doa(0 * NOISE, MASK, OPEN_TETRA, 24000) is None


def test_a_near_field_source_gives_no_estimate():
    plane_wave = make_plane_wave(physics.angles_to_vector(-110, 25))
    assert estimate_doa(plane_wave, MASK, OPEN_TETRA, 24000, distance_m=0.1) is None


def test_frames_with_another_source_or_an_interferer_are_not_measured():
    frames = np.arange(10)
    example = {"activity": np.array([frames < 7, frames > 4]), "interferer_activity": (frames < 1)[None]}
    actual = [(slot, indices.tolist()) for slot, indices in find_isolated_frames(example, 10)]
    assert actual == [(0, [1, 2, 3, 4]), (1, [7, 8, 9])]


@pytest.mark.parametrize("array_name", ["tetra", "stereo"])
def test_rendered_labels_agree_only_with_their_unmodified_audio(bank, array_name):
    overrides = {"array": array_name, "scenes": 40, "duration_s": 0.5, "sample_rate": 24000, "sources.count": 1}
    data = scenegen.simulate("realistic", bank, overrides=overrides | {"noise.snr_db": 30}, fields=MEASUREMENT_FIELDS)
    examples, array = data[:], ARRAYS[array_name]

    def judge_audio(signals):
        measurements = [
            measurement
            for index, (example, audio) in enumerate(zip(examples, signals, strict=True))
            for measurement in measure_scene(example | {"audio": audio}, index, array, 24000, 10)
        ]
        return judge_labels(measurements, array, len(examples)).outcome

    signals = [example["audio"] for example in examples]
    assert judge_audio(signals) == "agree"
    assert judge_audio([audio[::-1] for audio in signals]) == "disagree"
    assert judge_audio(signals[1:] + signals[:1]) == "disagree"
