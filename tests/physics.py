"""Reference implementations of the acoustic model and of standard measurements. Imports nothing from scenegen."""

import numpy as np
from numpy.polynomial import legendre
from scipy import signal, special

SPEED_OF_SOUND = 343.0
SPHERE_RADIUS_M = 0.042


def angles_to_vector(azimuth_deg, elevation_deg):
    azimuth, elevation = np.broadcast_arrays(
        np.radians(azimuth_deg, dtype=float), np.radians(elevation_deg, dtype=float)
    )
    return np.stack([np.cos(azimuth) * np.cos(elevation), np.sin(azimuth) * np.cos(elevation), np.sin(elevation)], -1)


MICROPHONE_VECTORS = angles_to_vector([45, -45, 135, -135], [35, -35, -35, 35])
PIXEL_VECTORS = angles_to_vector(179.5 - np.arange(360), 89.5 - np.arange(180)[:, None])


def compute_angle_deg(a, b):
    return np.degrees(np.arctan2(np.linalg.norm(np.cross(a, b), axis=-1), np.sum(a * b, axis=-1)))


def compute_error_db(actual, expected):
    return 20 * np.log10(np.linalg.norm(actual - expected) / np.linalg.norm(expected) + 1e-20)


def compute_sphere_modes(frequencies, radius_m=SPHERE_RADIUS_M, max_order=30):
    """Return a rigid sphere's Legendre weights [max_order + 1, F], from Hankel functions of half-integer order."""
    x, n = 2 * np.pi * frequencies * radius_m / SPEED_OF_SOUND, np.arange(max_order + 1)[:, None]
    derivative = np.sqrt(np.pi / (2 * x)) * (special.h2vp(n + 0.5, x) - special.hankel2(n + 0.5, x) / (2 * x))
    return 1j ** (n - 1.0) * (2 * n + 1) / derivative / x**2


def compute_image_sources(room_size, point, max_order):
    """Mirror `point` repeatedly at the walls of a shoebox room. Return the positions and the orders."""
    per_axis = []
    for length, coordinate in zip(room_size, point, strict=True):
        images, low, high = [(coordinate, 0)], coordinate, coordinate
        for order in range(1, max_order + 1):
            low, high = -high, 2 * length - low
            images += [(low, order), (high, order)]
        per_axis.append(images)
    rows = [
        (x, y, z, i + j + k)
        for x, i in per_axis[0]
        for y, j in per_axis[1]
        for z, k in per_axis[2]
        if i + j + k <= max_order
    ]
    return np.array(rows)[:, :3], np.array(rows)[:, 3]


def compute_transfer_function(scene, source, frequencies, *, omnidirectional=False):
    """Return the sum [4, F] over the image sources of all points of `source`, in double precision."""
    modes, total = compute_sphere_modes(frequencies), 0
    for point, gain, delay in zip(
        scene.place(source).point_positions, source.patch.gains, source.patch.delays_s, strict=True
    ):
        images, orders = compute_image_sources(scene.room.size, point, scene.room.max_order)
        offsets = (images - scene.array_position) @ scene.array_rotation
        distances = np.linalg.norm(offsets, axis=1)
        waves = np.exp(-2j * np.pi * frequencies * (distances / SPEED_OF_SOUND + delay)[:, None])
        waves *= (gain * (1 - scene.room.absorption) ** (orders / 2) / distances)[:, None]
        sphere = 1 if omnidirectional else legendre.legvander(MICROPHONE_VECTORS @ offsets.T / distances, 30) @ modes
        total = total + (sphere * waves).sum(axis=-2)
    return total


def compute_rir_error_db(scene, source, rir):
    """Return the worst channel's relative error against the model, from 100 Hz to 0.8 × Nyquist."""
    fft_size = 2 * rir.shape[1]
    frequencies = np.fft.rfftfreq(fft_size, 1 / scene.sample_rate)
    band = np.flatnonzero((frequencies >= 100) & (frequencies <= 0.4 * scene.sample_rate))
    bins = np.unique(band[np.linspace(0, len(band) - 1, 150).astype(int)])
    expected = compute_transfer_function(scene, source, frequencies[bins])
    error = np.fft.rfft(rir.astype(float), fft_size)[:, bins] - expected
    return 20 * np.log10(np.linalg.norm(error, axis=1) / np.linalg.norm(expected, axis=1)).max()


def estimate_doa(audio, sample_rate, *, window=512):
    """Return the unit vector that maximizes the steered response power of `audio` [4, L] from 0.5 to 4 kHz."""
    frequencies, _, stft = signal.stft(audio.astype(float), sample_rate, nperseg=window)
    band = (frequencies >= 500) & (frequencies <= 4000)
    covariance = np.einsum("aft,bft->fab", stft[:, band], stft[:, band].conj())
    power = np.einsum("faa->f", covariance).real
    covariance /= (power + 1e-3 * power.max())[:, None, None]
    grid = PIXEL_VECTORS[::2, ::2].reshape(-1, 3)
    modes = compute_sphere_modes(frequencies[band], max_order=12)
    steering = (legendre.legvander(grid @ MICROPHONE_VECTORS.T, 12) @ modes).transpose(2, 0, 1)
    steering /= np.linalg.norm(steering, axis=-1, keepdims=True)
    return grid[((steering.conj() @ covariance) * steering).sum(axis=(0, 2)).real.argmax()]


def filter_octave_band(audio, sample_rate, center_hz):
    edges_hz = [center_hz / 2**0.5, center_hz * 2**0.5]
    return signal.sosfilt(signal.butter(3, edges_hz, "band", fs=sample_rate, output="sos"), audio)


def measure_t20(rir, sample_rate, center_hz):
    """Return the RT60 from a line fitted to the Schroeder decay curve between −5 and −25 dB (ISO 3382)."""
    decay_curve = np.cumsum(filter_octave_band(rir.astype(float), sample_rate, center_hz)[::-1] ** 2)[::-1]
    levels_db = 10 * np.log10(decay_curve / decay_curve[0] + 1e-30)
    indices = np.flatnonzero((levels_db <= -5) & (levels_db >= -25))
    return -60 / np.polyfit(indices / sample_rate, levels_db[indices], 1)[0]


def compute_full_image_source_rir(room_size, source_position, receiver_position, rt60_s, sample_rate):
    """Return an omnidirectional RIR of all image sources within 0.6 × RT60, with Eyring's absorption."""
    area = 2 * (room_size[0] * room_size[1] + room_size[0] * room_size[2] + room_size[1] * room_size[2])
    reflection_factor = np.exp(-12 * np.log(10) * np.prod(room_size) / (SPEED_OF_SOUND * area * rt60_s))
    max_distance, offsets, orders = 0.6 * rt60_s * SPEED_OF_SOUND, [], []
    for length, source, receiver in zip(room_size, source_position, receiver_position, strict=True):
        cells = np.arange(-int(max_distance / length) - 1, int(max_distance / length) + 2)
        offsets.append(cells * length + np.where(cells % 2, length - source, source) - receiver)
        orders.append(np.abs(cells))
    distances = np.sqrt(sum(axis**2 for axis in np.ix_(*offsets)))
    is_included = distances < max_distance
    gains = reflection_factor ** sum(np.ix_(*orders))[is_included] / distances[is_included]
    return np.bincount(np.rint(distances[is_included] / SPEED_OF_SOUND * sample_rate).astype(int), gains)


def measure_drr_db(rir, sample_rate, distance_m, center_hz):
    """Return the direct-to-reverberant ratio in an octave band. The direct part ends 0.5 ms after its arrival."""
    rir = np.pad(rir.astype(float), (0, sample_rate // 10))
    direct = rir * (np.arange(len(rir)) < (distance_m / SPEED_OF_SOUND + 5e-4) * sample_rate)
    direct_energy, reverberant_energy = (
        np.sum(filter_octave_band(part, sample_rate, center_hz) ** 2) for part in (direct, rir - direct)
    )
    return 10 * np.log10(direct_energy / reverberant_energy)


def compute_diffuse_coherence(frequencies, cosine):
    """Return the diffuse-field coherence between two points on the rigid sphere, by the addition theorem."""
    weights = np.abs(compute_sphere_modes(frequencies)) ** 2 / (2 * np.arange(31)[:, None] + 1)
    return (legendre.legvander(cosine, 30) @ weights).ravel() / weights.sum(axis=0)


def measure_coherence_error(signals, sample_rate):
    """Return the worst microphone pair's RMS deviation from diffuse coherence up to 6 kHz, over a list of [4, L]."""
    frequencies = np.fft.rfftfreq(512, 1 / sample_rate)
    band = (frequencies > 0) & (frequencies <= 6000)
    stft = np.concatenate([signal.stft(audio, sample_rate, nperseg=512)[2][:, band] for audio in signals], axis=-1)
    covariance = np.einsum("aft,bft->abf", stft, stft.conj())
    errors = [
        covariance[a, b] / np.sqrt(covariance[a, a] * covariance[b, b])
        - compute_diffuse_coherence(frequencies[band], MICROPHONE_VECTORS[a] @ MICROPHONE_VECTORS[b])
        for a in range(4)
        for b in range(a)
    ]
    return np.sqrt(np.mean(np.abs(errors) ** 2, axis=1)).max()
