"""A float64 reference implementation of the STAIRS26 organizers' labeling method. Imports nothing from scenegen."""

import numpy as np
import physics
from scipy import interpolate, ndimage

# fmt: off
_COLATITUDE, _AZIMUTH = np.reshape([
    69, 0, 90, 32, 111, 0, 90, 328, 32, 0, 55, 45, 90, 69, 125, 45,
    148, 0, 125, 315, 90, 291, 55, 315, 21, 91, 58, 90, 121, 90, 159, 89,
    69, 180, 90, 212, 111, 180, 90, 148, 32, 180, 55, 225, 90, 249, 125, 225,
    148, 180, 125, 135, 90, 111, 55, 135, 21, 269, 58, 270, 122, 270, 159, 271,
], (32, 2)).T
# fmt: on
_BEAM_INDICES = np.arange(484)
_ANGLES = np.degrees(
    [
        (4 * np.pi * _BEAM_INDICES / (1 + 5**0.5) + np.pi) % (2 * np.pi) - np.pi,
        np.arcsin(1 - (2 * _BEAM_INDICES + 1) / 484),
    ]
)
_STEERING = np.exp(
    -2j
    * np.pi
    * 5000
    / 340.5
    * 0.042
    * physics.angles_to_vector(_AZIMUTH, 90 - _COLATITUDE)
    @ physics.angles_to_vector(*_ANGLES).T
)
_POINT_SPREAD = np.abs(_STEERING.conj().T @ _STEERING) ** 2
_LIPSCHITZ = 2 * np.linalg.eigvalsh(_POINT_SPREAD)[-1]
_BINS = [[14, 15], [18, 19], [22], [26], [29, 30], [33, 34], [37], [41], [44, 45]]
PEAK_MEAN, PEAK_STD = 6.131814582534336e-4, 4.8684798377322537e-4  # of the released labels
_X, _Y = np.meshgrid(np.arange(360), np.arange(180))


def _fit_intensities(x, covariance):
    beam_powers = np.sum(_STEERING.conj() * (covariance @ _STEERING), axis=0).real
    penalty = 0.4 * beam_powers.max()

    def compute_cost(x):
        return (
            x @ _POINT_SPREAD @ x
            - 2 * beam_powers @ x
            + np.sum(np.abs(covariance) ** 2)
            + penalty / 2 * (x.sum() + x @ x)
        )

    cost = compute_cost(x)
    for _ in range(200):
        x = np.maximum(
            0,
            (x - 2 * (_POINT_SPREAD @ x - beam_powers) / _LIPSCHITZ - penalty / (2 * _LIPSCHITZ))
            / (1 + penalty / _LIPSCHITZ),
        )
        previous_cost, cost = cost, compute_cost(x)
        if abs(cost - previous_cost) < 1e-3 * cost:
            break
    return x


def compute_images(audio):
    """Yield the acoustic image [180, 360] of each frame of `audio` [32, L] at 24 kHz."""
    state = np.zeros((9, 484))
    for start in range(0, audio.shape[1] - 2399, 2400):
        stft = np.fft.rfft(audio[:, start : start + 2400].reshape(32, 10, 240) * np.hanning(240))
        for band, bins in enumerate(_BINS):
            band_signals = stft[..., bins].sum(axis=-1)
            covariance = band_signals.conj() @ band_signals.T
            state[band] = _fit_intensities(state[band], covariance / (np.linalg.eigvalsh(covariance)[-1] or 1))
        pixels = (180 - 360 * _X / 359, 90 - 180 * _Y / 179)
        yield interpolate.griddata(_ANGLES.T, np.median(state, axis=0), pixels, fill_value=0)


def compute_label(image, azimuth, elevation):
    """Return the label as a map [180, 360], which is 0 outside its regions."""
    center_x, center_y = int((180 - azimuth) % 360 / 360 * 360), int((90 - elevation) / 180 * 180)
    values = image * np.exp(
        -((_Y - center_y) ** 2 + (((_X - center_x + 180) % 360 - 180) * np.cos(np.radians(90 - center_y))) ** 2) / 200
    )
    values[values < 4e-5] = 0
    labels, _ = ndimage.label(ndimage.binary_fill_holes(values > 0), np.ones((3, 3)))
    is_region = (labels > 0) & (np.bincount(labels.ravel())[labels] > 1)
    return is_region / (1 + np.exp(-(values - PEAK_MEAN) / PEAK_STD))
