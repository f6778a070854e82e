"""SOFA files as the directivities of sources and of receivers."""

import numpy as np
import physics
import pytest
from measured_files import (
    CARTESIAN,
    RATE,
    SPHERICAL,
    cartesian_to_spherical,
    compute_reference_hrtfs,
    make_recipe,
    write_sofa,
)
from scipy import signal
from scipy.spatial.transform import Rotation

import scenegen
from scenegen import ScenegenError
from scenegen.acoustics.directions import make_fibonacci_sphere

VECTORS = make_fibonacci_sphere(300)
FREQUENCIES_HZ = 125 * 2.0 ** np.arange(-2, 8)
ROTATION = Rotation.from_euler("ZYX", [100, -40, 70], degrees=True).as_matrix()
PROBES_DEG = np.array([(0, 0), (90, 0), (-90, 0), (179, 0), (0, 80), (40, -50)])


def compute_gains(vectors):
    """Return the gains of an asymmetric pattern, which any wrong rotation would change."""
    return 0.6 + vectors @ [0.35, 0.12, 0.15]


def make_variables(gains, receivers=VECTORS):
    """Return the SOFA variables of a directivity. `gains` is [M, R] or [M, R, frequencies]."""
    transfer_functions = gains if gains.ndim == 3 else gains[..., None] * np.ones(len(FREQUENCIES_HZ))
    return {
        "Data.Real": ("MRN", transfer_functions),
        "Data.Imag": ("MRN", 0 * transfer_functions),
        "N": ("N", FREQUENCIES_HZ),
        "ReceiverPosition": ("RC", cartesian_to_spherical(receivers), SPHERICAL),
    }


def read_gains(directory, variables, convention="FreeFieldDirectivityTF", **options):
    """Return the gains [probes, bands] of the pattern that a scene's source has."""
    directivity = {"pattern": write_sofa(directory / "source.sofa", convention, variables)} | options
    data = scenegen.simulate(make_recipe(directory), overrides={"sources.directivity": directivity})
    return look_up_gains(data.scene(0).sources[0].pattern, PROBES_DEG)


def look_up_gains(pattern, directions_deg):
    vectors = physics.angles_to_vector(*np.transpose(directions_deg))
    return pattern.look_up_gains(vectors, np.eye(3)[None], np.zeros(len(vectors), np.int64)).T


def assert_has_pattern(actual, gain_function=compute_gains):
    expected = gain_function(physics.angles_to_vector(*PROBES_DEG.T))
    np.testing.assert_allclose(actual, np.broadcast_to(expected[:, None], actual.shape), atol=0.05)


GAINS = compute_gains(VECTORS)[None]
TURNTABLE_DEG, ARC = np.arange(0, 360, 10), physics.angles_to_vector(np.zeros(17), np.arange(-80, 81, 10))
TURNTABLE_ROTATIONS = Rotation.from_euler("z", TURNTABLE_DEG[:, None], degrees=True).as_matrix()
LAYOUTS = {
    "source view": make_variables(GAINS, VECTORS @ ROTATION.T)
    | {"SourceView": ("IC", ROTATION.T[:1], CARTESIAN), "SourceUp": ("IC", ROTATION.T[2:])},
    "listener view": make_variables(GAINS, VECTORS @ ROTATION)
    | {"ListenerView": ("IC", ROTATION.T[:1], CARTESIAN), "ListenerUp": ("IC", ROTATION.T[2:])},
    "source position": make_variables(GAINS, VECTORS + np.array([0, 0.5, 0.2]))
    | {"SourcePosition": ("IC", [[0, 0.5, 0.2]], CARTESIAN)},
    "turntable": make_variables(compute_gains(ARC @ TURNTABLE_ROTATIONS), ARC)
    | {"SourceView": ("MC", TURNTABLE_ROTATIONS[..., 0], CARTESIAN)},
    "NaN at an unused frequency": make_variables(GAINS[..., None] * np.where(FREQUENCIES_HZ < 40, np.nan, 1)),
    "NaN directions": make_variables(np.where(np.arange(300) % 7, GAINS, np.nan)),
    "zero directions": make_variables(np.where(np.arange(300) % 7, GAINS, 0)),
    "drivers with their own bands": make_variables(
        GAINS[..., None] * np.array([FREQUENCIES_HZ < 900, FREQUENCIES_HZ > 900])[:, None]
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_pattern_in_the_frame_of_the_source(tmp_path, layout):
    assert_has_pattern(read_gains(tmp_path, LAYOUTS[layout]))


def test_the_suggested_key_rotates_an_upward_source_without_source_view(tmp_path):
    variables = make_variables(0.6 + 0.4 * VECTORS[None, :, 2]) | {"SourcePosition": ("IC", [[0, 0, 1]], SPHERICAL)}
    with pytest.raises(ScenegenError, match=r"--set 'sources.directivity.front_deg=\[0, 90\]'"):
        read_gains(tmp_path, variables, "GeneralTF")
    assert_has_pattern(read_gains(tmp_path, variables, "GeneralTF", front_deg=[0, 90]), lambda v: 0.6 + 0.4 * v[:, 0])


def test_the_suggested_key_selects_one_of_several_sources(tmp_path):
    variables = make_variables(np.vstack([compute_gains(-VECTORS), GAINS]))
    with pytest.raises(ScenegenError, match=r"2 measurements .* --set sources.directivity.measurement=0"):
        read_gains(tmp_path, variables)
    assert_has_pattern(read_gains(tmp_path, variables, measurement=1))


def test_a_polar_plot_is_rotated_about_the_front_axis(tmp_path):
    circle = physics.angles_to_vector(np.arange(0, 360, 5), np.zeros(72))
    gains = read_gains(tmp_path, make_variables((1 + circle[None, :, 0]) / 2, circle))
    assert_has_pattern(gains, lambda vectors: (1 + vectors[:, 0]) / 2)


def test_a_pattern_with_a_missing_hemisphere_is_rejected(tmp_path):
    with pytest.raises(ScenegenError, match=r"no direction within .* zero or NaN"):
        read_gains(tmp_path, make_variables(GAINS * (VECTORS[:, 0] > 0)))


def test_an_error_names_the_key_of_the_class_that_has_the_pattern(tmp_path):
    receivers = ("RC", cartesian_to_spherical(VECTORS) * [1, -1, 1] + [0, 90, 0], SPHERICAL)
    path = write_sofa(tmp_path / "s.sofa", "GeneralTF", make_variables(GAINS) | {"ReceiverPosition": receivers})
    with pytest.raises(ScenegenError, match=r"sources.by_class.music.directivity.angles=\[colatitude\]"):
        scenegen.simulate(make_recipe(tmp_path), overrides={"sources.by_class.music.directivity.pattern": path})


def test_a_file_option_without_a_file_is_rejected(tmp_path):
    with pytest.raises(ScenegenError, match="measurement has no effect"):
        scenegen.simulate(make_recipe(tmp_path), overrides={"sources.directivity": {"measurement": 0}})


def test_the_named_patterns_have_the_measured_levels(tmp_path):
    def read_levels_db(name, directions_deg):
        data = scenegen.simulate(make_recipe(tmp_path), overrides={"sources.directivity.pattern": name})
        return 20 * np.log10(look_up_gains(data.scene(0).sources[0].pattern, directions_deg))

    rear_db = read_levels_db("loudspeaker", [(180, 0)])[0]
    np.testing.assert_allclose(rear_db, [0, -0.5, -3.5, -7.1, -10.7, -18, -25.6, -31.5], atol=0.2)
    voice_db = read_levels_db("voice", [(azimuth, 0) for azimuth in range(30, 181, 30)])[:, -1]
    np.testing.assert_allclose(voice_db, [-0.5, -4.4, -7.2, -14.2, -21.7, -26.7], atol=0.2)


def compute_hrtfs(vectors, frequencies_hz):
    """Return low-passed HRTFs with zero phase at the center, so that the nearer ear's HRIR begins before time 0."""
    return compute_reference_hrtfs(vectors, frequencies_hz) * np.exp(-((frequencies_hz / 9000) ** 8))


BINS_HZ = np.fft.rfftfreq(128, 1 / RATE)
HRTFS = compute_hrtfs(VECTORS, BINS_HZ)
HRIRS = np.roll(np.fft.irfft(HRTFS), 32, axis=-1)
SOURCES = {"SourcePosition": ("MC", VECTORS, CARTESIAN)}
LATERAL_COSINES = VECTORS[:, 1:2] * [1, -1]
HRTF_LAYOUTS = {
    "transfer functions without 0 Hz": SOURCES
    | {"Data.Real": ("MRN", HRTFS.real[..., 1:]), "Data.Imag": ("MRN", HRTFS.imag[..., 1:]), "N": ("N", BINS_HZ[1:])},
    "emitters": {
        "Data.IR": ("MRNE", HRIRS.transpose(1, 2, 0)[None]),
        "SourcePosition": ("IC", [[0, 0, 0]], SPHERICAL),
        "EmitterPosition": ("ECI", VECTORS[..., None], CARTESIAN),
    },
    "missing directions": SOURCES
    | {"Data.IR": ("MRN", HRIRS * np.resize([1, 0, 1, 1, np.nan, 1, 1], 300)[:, None, None])},
    "second-order sections": SOURCES
    | {
        "Data.SOS": ("MRN", (1 + 0.5 * LATERAL_COSINES[..., None]) * [0.8, 0, 0, 0, 0, 0] + [0, 0, 0, 1, -0.2, 0]),
        "Data.Delay": ("MR", 20 - LATERAL_COSINES * 0.09 / 343 * RATE),
    },
}


def render_head(directory, variables):
    head = write_sofa(directory / "head.sofa", "FreeFieldHRIR", variables)
    recipe = make_recipe(directory, array=head, room={"max_order": 0})
    recipe["sources"]["placed"][0] |= {"azimuth_deg": 60, "elevation_deg": 0, "distance_m": 1}
    return scenegen.simulate(recipe)[0]["audio"]


@pytest.mark.parametrize("layout", HRTF_LAYOUTS)
def test_each_hrtf_layout_gives_the_interaural_differences(tmp_path, layout):
    left, right = render_head(tmp_path, HRTF_LAYOUTS[layout])
    lateral_cosine = np.sin(np.radians(60))
    assert left.std() / right.std() == pytest.approx((1 + 0.5 * lateral_cosine) / (1 - 0.5 * lateral_cosine), rel=0.05)
    assert signal.correlate(right, left).argmax() - len(left) + 1 == pytest.approx(
        0.18 * lateral_cosine / 343 * RATE, abs=1
    )


def test_hrirs_with_a_zero_filled_hemisphere_are_rejected(tmp_path):
    with pytest.raises(ScenegenError, match=r"no direction within .*150 impulse responses are zero or NaN"):
        render_head(tmp_path, SOURCES | {"Data.IR": ("MRN", HRIRS * (VECTORS[:, 2:, None] > 0))})


def test_octave_band_data_is_rejected_as_hrtfs(tmp_path):
    with pytest.raises(ScenegenError, match="not the bins of a DFT"):
        render_head(tmp_path, make_variables(np.ones((300, 2)), VECTORS[:2]) | SOURCES)
