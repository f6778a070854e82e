"""N3D and FuMa in RIRs and noise recordings."""

import numpy as np
import physics
import pytest
import soundfile
from measured_files import CARTESIAN, RATE, make_recipe, write_sofa

import scenegen
from scenegen import ScenegenError
from scenegen.acoustics.ambisonics import compute_spherical_harmonics

AZIMUTHS_DEG, ELEVATIONS_DEG = np.arange(10, 360, 60), np.array([5, 35, -25] * 2)
VECTORS = physics.angles_to_vector(AZIMUTHS_DEG, ELEVATIONS_DEG)


def encode_fuma(azimuth, elevation):
    """Return the Furse-Malham gains [n, 16], from W to Q, for angles in radians."""
    sin, cos = np.sin(elevation), np.cos(elevation)

    def make_pair(degree, gain):
        return [gain * np.cos(degree * azimuth), gain * np.sin(degree * azimuth)]

    return np.array(
        [
            *(np.full_like(sin, 0.5**0.5), *make_pair(1, cos), sin),
            *(1.5 * sin**2 - 0.5, *make_pair(1, 2 * sin * cos), *make_pair(2, cos**2)),
            *(sin * (5 * sin**2 - 3) / 2, *make_pair(1, (135 / 256) ** 0.5 * cos * (5 * sin**2 - 1))),
            *(*make_pair(2, (27 / 4) ** 0.5 * sin * cos**2), *make_pair(3, cos**3)),
        ]
    ).T


SN3D = compute_spherical_harmonics(VECTORS, 16).T
GAINS = {
    "n3d": SN3D * np.sqrt(np.repeat([1, 3, 5, 7], [1, 3, 5, 7])),
    "fuma": encode_fuma(*np.radians([AZIMUTHS_DEG, ELEVATIONS_DEG])),
}
FORMAT_OPTIONS = {"n3d": {"normalization": "n3d"}, "fuma": {"channels": "fuma"}}
EXPECTED_OVERRIDES = {"n3d": "normalization=n3d", "fuma": "channels=fuma"}


def read_rir_gains(directory, gains, array="foa", attributes=(), **options):
    variables = {
        "Data.IR": ("MRN", gains[..., None] * (np.arange(200) == 60), dict(attributes)),
        "SourcePosition": ("MC", 2 * VECTORS, CARTESIAN),
    }
    measured = {"files": write_sofa(directory / "room.sofa", "SingleRoomSRIR", variables), "split": "none"} | options
    rir_set = scenegen.simulate(make_recipe(directory, array=array, room={"measured": measured})).scene(0).room.site
    return np.array([rir_set.rirs.read_samples(index).sum(axis=1) for index in rir_set.rir_indices])


@pytest.mark.parametrize(("array", "channel_count"), [("foa", 4), ("hoa3", 16)])
@pytest.mark.parametrize("name", GAINS)
def test_declared_rirs_are_converted(tmp_path, name, array, channel_count):
    actual = read_rir_gains(tmp_path, GAINS[name], array, {"Normalization": name})
    np.testing.assert_allclose(actual, SN3D[:, :channel_count], atol=1e-6)


@pytest.mark.parametrize("name", GAINS)
def test_the_suggested_key_converts_rirs_of_an_undeclared_format(tmp_path, name):
    with pytest.raises(ScenegenError, match=f"--set '?room.measured.{EXPECTED_OVERRIDES[name]}"):
        read_rir_gains(tmp_path, GAINS[name][:, :4])
    np.testing.assert_allclose(
        read_rir_gains(tmp_path, GAINS[name][:, :4], **FORMAT_OPTIONS[name]), SN3D[:, :4], atol=1e-6
    )


def test_fuma_rirs_that_are_only_reordered_are_detected(tmp_path):
    with pytest.raises(ScenegenError, match=r"--set room.measured.normalization=fuma"):
        read_rir_gains(tmp_path, GAINS["fuma"][:, :4], channels=[0, 2, 3, 1])


def test_a_normalization_without_an_ambisonic_array_is_rejected(tmp_path):
    with pytest.raises(ScenegenError, match="normalization: n3d needs the array foa"):
        read_rir_gains(tmp_path, SN3D[:, :4], "tetra", normalization="n3d")


def write_noise(path, gains):
    plane_waves = np.random.default_rng(0).normal(0, 0.03, (RATE, len(gains)))
    soundfile.write(path, plane_waves @ gains, RATE, "FLOAT", format="WAVEX")
    return path


def render_noise(path, array="foa", **options):
    noise = {"recordings": str(path), "split": "none"} | options
    return scenegen.simulate(make_recipe(path.parent, array=array, noise=noise, stems=True), fields="noise")[0]["noise"]


@pytest.mark.parametrize("name", GAINS)
def test_the_suggested_key_converts_noise_of_an_undeclared_format(tmp_path, name):
    path = write_noise(tmp_path / "noise.wav", GAINS[name][:, :4])
    with pytest.raises(ScenegenError, match=f"--set noise.{EXPECTED_OVERRIDES[name]}"):
        render_noise(path)
    expected = render_noise(write_noise(tmp_path / "sn3d.wav", SN3D[:, :4]))
    np.testing.assert_allclose(render_noise(path, **FORMAT_OPTIONS[name]), expected, atol=1e-5)


def test_a_wav_header_that_declares_b_format_is_converted(tmp_path):
    path = write_noise(tmp_path / "noise.wav", GAINS["fuma"][:, :4])
    standard_guid, b_format_guid = map(bytes.fromhex, ["00001000800000aa00389b71", "2107d3118644c8c1ca000000"])
    path.write_bytes(path.read_bytes().replace(standard_guid, b_format_guid))
    expected = render_noise(write_noise(tmp_path / "sn3d.wav", SN3D[:, :4]))
    np.testing.assert_allclose(render_noise(path), expected, atol=1e-5)


def test_noise_channels_selects_a_subset_of_the_channels(tmp_path):
    path = write_noise(tmp_path / "four.wav", SN3D[:, :4])
    with pytest.raises(ScenegenError, match=r"--set 'noise.channels=\[0, 1\]'"):
        render_noise(path, "stereo")
    expected = render_noise(write_noise(tmp_path / "two.wav", SN3D[:, [3, 1]]), "stereo")
    np.testing.assert_allclose(render_noise(path, "stereo", channels=[3, 1]), expected, atol=1e-5)
