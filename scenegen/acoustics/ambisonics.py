"""Real spherical harmonics in ACN order with SN3D normalization, up to order 3."""

import math

import numpy as np

_ROOT3, _ROOT15, _ROOT3_8, _ROOT5_8 = (math.sqrt(value) for value in (3, 15, 3 / 8, 5 / 8))

# For each ACN channel, its index in the Furse-Malham order W X Y Z R S T U V K L M N O P Q.
FUMA_INDICES = (0, 2, 3, 1, 8, 6, 4, 5, 7, 15, 13, 11, 9, 10, 12, 14)
# The maximum of each SN3D harmonic over the sphere, by order and |degree|. MaxN scales each to 1.
_SN3D_MAXIMA = ((1,), (1, 1), (1, _ROOT3 / 2, _ROOT3 / 2), (1, math.sqrt(32 / 45), math.sqrt(5) / 3, _ROOT5_8))


def compute_sn3d_gains(normalization: str, channel_count: int) -> np.ndarray:
    """Return the gain that converts each ACN channel from `sn3d`, `n3d`, `maxn` or `fuma` to SN3D."""
    orders = np.array([math.isqrt(channel) for channel in range(channel_count)])
    if normalization in ("sn3d", "n3d"):
        return (2.0 * orders + 1) ** (-0.5 if normalization == "n3d" else 0)
    gains = np.array([_SN3D_MAXIMA[n][abs(channel - n * (n + 1))] for channel, n in enumerate(orders)], float)
    gains[0] = math.sqrt(2) if normalization == "fuma" else 1  # FuMa is MaxN with W attenuated by 3 dB
    return gains


def compute_spherical_harmonics(vectors: np.ndarray, channel_count: int) -> np.ndarray:
    """Return the encoding gains [channel_count, ...] for unit `vectors` [..., 3]. `channel_count` is 4, 9 or 16."""
    x, y, z = np.moveaxis(vectors, -1, 0)
    xx, yy, zz = x * x, y * y, z * z
    gains = [np.ones_like(x), y, z, x]
    if channel_count > 4:
        gains += [_ROOT3 * x * y, _ROOT3 * y * z, (3 * zz - 1) / 2, _ROOT3 * x * z, _ROOT3 / 2 * (xx - yy)]
    if channel_count > 9:
        gains += [_ROOT5_8 * y * (3 * xx - yy), _ROOT15 * x * y * z, _ROOT3_8 * y * (5 * zz - 1), z * (5 * zz - 3) / 2]
        gains += [_ROOT3_8 * x * (5 * zz - 1), _ROOT15 / 2 * z * (xx - yy), _ROOT5_8 * x * (xx - 3 * yy)]
    return np.array(gains)


def rotate_ambisonics(audio: np.ndarray, yaw_deg: float) -> np.ndarray:
    """Return Ambisonic `audio` [C, L] with its sound field rotated counterclockwise about the z axis by `yaw_deg`."""
    rotated = np.array(audio)
    for order in range(1, math.isqrt(len(audio))):
        for degree in range(1, order + 1):
            cos_channel, sin_channel = order * (order + 1) + degree, order * (order + 1) - degree
            cos, sin = math.cos(math.radians(degree * yaw_deg)), math.sin(math.radians(degree * yaw_deg))
            rotated[cos_channel] = cos * audio[cos_channel] - sin * audio[sin_channel]
            rotated[sin_channel] = sin * audio[cos_channel] + cos * audio[sin_channel]
    return rotated
