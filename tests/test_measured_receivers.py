"""HRTFs and measured microphone arrays from SOFA files."""

import numpy as np
import physics
import pytest
from fixed_room import FFT_SIZE, FREQUENCIES_HZ, make_sources, render_rirs, simulate_room
from helpers import assert_command_succeeds, build_run_arguments
from measured_files import compute_reference_hrtfs, write_hrtf
from scipy import signal

import scenegen
from scenegen import ScenegenError
from scenegen.acoustics.directions import make_fibonacci_sphere


def compute_transfer_functions(rirs):
    """Return the transfer functions of `rirs` without the propagation delay of 1 m."""
    return np.fft.rfft(rirs, FFT_SIZE) * np.exp(2j * np.pi * FREQUENCIES_HZ / 343)


@pytest.mark.parametrize("uses_data_delay", [False, True])
def test_hrtfs_are_interpolated_without_comb_filtering(bank, tmp_path, uses_data_delay):
    path = write_hrtf(tmp_path / "head.sofa", make_fibonacci_sphere(300), uses_data_delay=uses_data_delay)
    doas_deg, band = [(77, 13), (-31, -40), (160, 5), (12, 70)], (FREQUENCIES_HZ > 100) & (FREQUENCIES_HZ < 10000)
    actual = compute_transfer_functions(render_rirs(bank, path, doas_deg))[..., band]
    vectors = physics.angles_to_vector(*np.transpose(doas_deg))
    expected = compute_reference_hrtfs(vectors, FREQUENCIES_HZ[band]) / np.sqrt(1 + 0.25 / 3)
    assert np.abs(np.abs(actual / expected) - 1).max() < 0.04
    # The file does not state the arrival time at the center of the head, so a common delay of ±1 sample is allowed.
    errors = [
        np.linalg.norm(actual * np.exp(2j * np.pi * FREQUENCIES_HZ[band] * lag / 48000) - expected)
        for lag in np.arange(-1, 1, 0.05)
    ]
    assert min(errors) < 0.1 * np.linalg.norm(expected)


def test_diffuse_fields_have_the_interaural_coherence_of_the_hrtfs(bank, tmp_path):
    array = {"sofa": write_hrtf(tmp_path / "head.sofa", make_fibonacci_sphere(300))}
    overrides = {"room.rt60_s": 1.0, "noise.field": "diffuse", "stems": True}
    example = simulate_room(bank, array, make_sources([(0, 0)] * 4), "all", overrides)[0]
    late_reverb = np.hstack(example["responses"][..., 4800:24000] * np.exp(np.arange(19200) / 6950))
    for audio in (example["noise"], late_reverb):
        frequencies_hz, cross_spectrum = signal.csd(audio[0], audio[1], 48000, nperseg=512)
        actual = cross_spectrum / np.sqrt(np.prod(signal.welch(audio, 48000, nperseg=512)[1], axis=0))
        left, right = compute_reference_hrtfs(make_fibonacci_sphere(2000), frequencies_hz).swapaxes(0, 1)
        expected = np.mean(left.conj() * right, axis=0) / np.mean(np.abs(left) ** 2, axis=0)
        assert np.sqrt(np.mean(np.abs(actual - expected)[2:40] ** 2)) < 0.1


def test_a_store_can_be_shown_without_its_sofa_file(bank, tmp_path):
    overrides = {"array.sofa": write_hrtf(tmp_path / "head.sofa", make_fibonacci_sphere(300))}
    store_path = tmp_path / "store.zarr"
    assert_command_succeeds(*build_run_arguments(bank, store_path, 2, recipe="separation", overrides=overrides))
    (tmp_path / "head.sofa").unlink()
    assert_command_succeeds("show", store_path, "--out", tmp_path / "scene.png")


@pytest.mark.parametrize("name", ["mit_kemar_normal_pinna", "FHK_HRIR_L2354", "3DTI_HRTF_IRC1008_128s_48000Hz"])
def test_real_hrtfs_give_the_interaural_differences_of_lateral_sources(bank, samples, name):
    rirs = render_rirs(bank, {"sofa": f"{samples}/sofa/{name}.sofa"}, [(90, 0), (-90, 0)])
    lowpassed = signal.sosfilt(signal.butter(4, 1500, fs=48000, output="sos"), rirs)
    for sign, (left, right), (low_left, low_right) in zip((1, -1), rirs, lowpassed, strict=True):
        assert sign * 20 * np.log10(np.linalg.norm(left) / np.linalg.norm(right)) > 8
        assert 0.55e-3 < sign * (signal.correlate(low_right, low_left).argmax() - len(left) + 1) / 48000 < 0.9e-3


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("EM32_Directivity", {}, r"angles=\[colatitude\]"),
        ("AKG_c480_c414_CUBE", {}, r"angles=\[radians, colatitude\]"),
        ("AKG_c480_c414_CUBE", {"angles": ["radians", "colatitude"]}, "position_rows=30"),
        ("HRIR_CIRC360", {}, "one plane only"),
        ("HpIRs", {}, "has no directions"),
        ("3DTI_BRIR_small_44100Hz", {}, "measured in a room"),
        ("3DTI_BRIR_medium_44100Hz", {}, "measured in a room"),
        ("ITA_Dodecahedron", {}, "is a source directivity"),
        ("mit_kemar_normal_pinna", {"angles": "clockwise"}, "channel 0 is the right ear"),
    ],
)
def test_unusable_real_files_are_rejected_with_the_cause(bank, samples, name, options, message):
    with pytest.raises(ScenegenError, match=f"{name}.sofa.*{message}"):
        simulate_room(bank, {"sofa": f"{samples}/sofa/{name}.sofa"} | options, [{}])


def test_a_channel_subset_of_a_real_em32_gives_the_source_doa(bank, samples):
    array = {"sofa": f"{samples}/sofa/EM32_Directivity.sofa", "angles": "colatitude", "channels": [5, 9, 25, 21]}
    (rir,) = render_rirs(bank, array, [(70, 20)])
    estimated_doa = physics.estimate_doa(np.pad(rir, ((0, 0), (0, 2000))), 48000)
    assert physics.compute_angle_deg(estimated_doa, physics.angles_to_vector(70, 20)) < 8


def test_real_microphones_have_their_polar_patterns_with_position_rows(bank, samples):
    array = {"sofa": f"{samples}/sofa/AKG_c480_c414_CUBE.sofa", "angles": ["radians", "colatitude"]}
    rirs = render_rirs(bank, array | {"position_rows": 30}, [(0, 0), (90, 0), (180, 0)])
    front, lateral, back = np.abs(compute_transfer_functions(rirs))[..., 341]
    assert back[0] < 0.2 * front[0] and lateral[4] < 0.2 * front[4] and 0.7 < back[1] / front[1] < 1.3


def test_real_brirs_load_as_a_measured_room(bank, samples):
    recipe = {
        "array": {"sofa": f"{samples}/sofa/mit_kemar_normal_pinna.sofa"},
        "room": {"measured": {"files": f"{samples}/sofa/3DTI_BRIR_small_44100Hz.sofa"}},
        "sources": {"placed": {"azimuth_deg": 90}},
        "responses": {},
    }
    left, right = scenegen.simulate(recipe, bank, fields="responses")[0]["responses"][0]
    assert np.linalg.norm(left) > np.linalg.norm(right)
