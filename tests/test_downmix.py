"""The stereo downmix of `show` and of the report's players."""

import numpy as np
import pytest

from scenegen.acoustics.arrays import ARRAYS, OpenArray
from scenegen.acoustics.directions import make_fibonacci_sphere
from scenegen.viewing.downmix import downmix_to_stereo, pan_by_doa

RATE, SAMPLE_COUNT = 24000, 1200
FREQUENCIES_HZ = np.fft.rfftfreq(SAMPLE_COUNT, 1 / RATE)
DOAS = np.array([vector for vector in make_fibonacci_sphere(40) if abs(vector[1]) > 0.25])
CUSTOM_ARRAYS = {
    "circle": OpenArray(tuple((azimuth, 0) for azimuth in range(0, 360, 60)), (0.05,) * 6),
    "irregular": OpenArray(((0, 0), (90, 0), (0, 90), (180, 0)), (0.05,) * 4),
    "right microphone first": OpenArray(((-90, 0), (90, 0)), (0.08,) * 2),
    "coincident cardioids": OpenArray(((0, 0),) * 2, (0.0,) * 2, (0.5,) * 2, ((-45, 0), (45, 0))),
}


def render_waves(array, min_hz=100):
    """Return noise [DOAs, C, L] from each of `DOAS`."""
    spectrum = np.fft.rfft(np.random.default_rng(0).normal(size=SAMPLE_COUNT)) * (min_hz <= FREQUENCIES_HZ)
    return (
        np.fft.irfft(array.compute_steering_vectors(FREQUENCIES_HZ, DOAS) * spectrum).swapaxes(0, 1).astype(np.float32)
    )


@pytest.mark.parametrize("min_hz", [100, 4000], ids=["broadband", "above aliasing"])
@pytest.mark.parametrize("name", [*ARRAYS, *CUSTOM_ARRAYS])
def test_a_lateral_source_is_louder_in_the_ipsilateral_channel(name, min_hz):
    array = (ARRAYS | CUSTOM_ARRAYS)[name]
    left, right = np.array([downmix_to_stereo(wave, array, RATE).std(axis=0) for wave in render_waves(array, min_hz)]).T
    assert (np.sign(DOAS[:, 1]) * 20 * np.log10((left + 1) / (right + 1))).min() > 2


@pytest.mark.parametrize("directions_deg", [((0, 0),), ((0, 0), (180, 0)), ((90, 45), (-90, -45))])
def test_an_array_without_lateral_resolution_gives_mono(directions_deg):
    array = OpenArray(directions_deg, (0.05,) * len(directions_deg))
    left, right = downmix_to_stereo(render_waves(array)[0], array, RATE).T
    assert left.any() and np.array_equal(left, right)


def test_panning_preserves_the_signal_across_batches():
    signal = np.random.default_rng(0).normal(size=6 * 8000 + 7).astype(np.float32)
    pair = pan_by_doa(np.stack([signal, signal]), CUSTOM_ARRAYS["right microphone first"], 8000)
    np.testing.assert_allclose(pair.mean(axis=0), signal, atol=1e-4)
