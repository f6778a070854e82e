"""Measurements of simulated rooms and moving sources, for the tests and for benchmarks/realism.py."""

import numpy as np
import physics
import soundfile
from helpers import PLAIN_ROOMS
from scipy import signal

import scenegen
from scenegen.acoustics.arrays import EM32, Receiver
from scenegen.acoustics.paths import Emitter
from scenegen.acoustics.rir import compute_rir
from scenegen.acoustics.rooms import Room

SINGLE_SOURCE = {"sources.count": 1, "interferers": None, "noise": None}
ANECHOIC_ROOM = {"room.rt60_s": None, "room.max_order": 0}
MOVING_SOURCES = {"sources.moving": {"share": 1, "speed_m_s": 1}, "sources.by_class": None, "sources.timing": None}
STATIC_POINT_SOURCES = {
    "sources.moving": None,
    "sources.extended": None,
    "clips.augment": None,
    "sources.by_class": None,
}
FREE_FIELD_POINT_SOURCE = SINGLE_SOURCE | ANECHOIC_ROOM | {"sources.extended": None, "room.air": None, "recorder": None}
# For the recipe `realistic`: one static omnidirectional source in the free field, at an ideal FOA array.
FREE_FIELD_FOA = FREE_FIELD_POINT_SOURCE | STATIC_POINT_SOURCES | {"array": "foa", "sources.directivity": None}
OCTAVES = (500, 1000)


def simulate_single_source_rirs(bank, scene_count, overrides):
    dataset = scenegen.simulate(PLAIN_ROOMS, bank, overrides=SINGLE_SOURCE | overrides)
    return [(scene, scenegen.impulse_responses(scene)[0]) for scene in map(dataset.scene, range(scene_count))]


def measure_rt60_errors(bank, scene_count, overrides):
    """Return the relative errors [rooms, octaves] of T20 at microphone 0 against the `rt60_s` label."""
    labels = scenegen.simulate(PLAIN_ROOMS, bank, overrides=SINGLE_SOURCE | overrides, fields="rt60_s")
    return np.array(
        [
            [physics.measure_t20(rir[0], scene.sample_rate, hz) / labels[index]["rt60_s"] - 1 for hz in OCTAVES]
            for index, (scene, rir) in enumerate(simulate_single_source_rirs(bank, scene_count, overrides))
        ]
    )


def measure_drr_errors_db(bank, scene_count, overrides):
    """Return the DRR errors [rooms, octaves] in shoebox rooms against the full image source method."""
    overrides = {"array": "foa", "room.shapes": None, "sources.extended": None} | overrides
    errors = []
    for scene, rir in simulate_single_source_rirs(bank, scene_count, overrides):
        (source,), sample_rate = scene.sources, scene.sample_rate
        reference_rir = physics.compute_full_image_source_rir(
            scene.room.size, source.position, scene.array_position, scene.room.rt60_s[2], sample_rate
        )
        actual, expected = (
            [physics.measure_drr_db(taps, sample_rate, scene.place(source).distance_m, hz) for hz in OCTAVES]
            for taps in (rir[0], reference_rir)
        )
        errors.append(np.subtract(actual, expected))
    return np.array(errors)


def measure_late_reverb_coherence_error(bank, scene_count):
    late_parts = []
    for scene, rir in simulate_single_source_rirs(bank, scene_count, {}):
        times_s = np.arange(4800, 14400) / 48000  # after the early reflections
        late = rir[:, 4800 : 4800 + len(times_s)]
        late = late * 10 ** (3 * times_s[: late.shape[1]] / scene.room.rt60_s[2])  # compensates the decay
        late_parts.append(late / late.std())
    return physics.measure_coherence_error(late_parts, 48000)


def measure_noise_coherence_error(bank, index):
    overrides = {"sources.count": 0, "interferers": None, "noise.snr_db": 0}
    audio = scenegen.simulate(PLAIN_ROOMS, bank, overrides=overrides)[index]["audio"]
    return physics.measure_coherence_error([audio], 48000)


def measure_tracking_errors_deg(bank, scene_count, frame_step=1):
    """Return the DOA error in each active frame of a stationary signal that moves at 1 m/s in an anechoic room."""
    overrides = (
        SINGLE_SOURCE | ANECHOIC_ROOM | MOVING_SOURCES | {"clips.classes": "water_tap", "sources.extended": None}
    )
    return [
        physics.compute_angle_deg(
            physics.estimate_doa(example["audio"][:, frame * 4800 : (frame + 1) * 4800], 48000),
            physics.angles_to_vector(*example["direction"][0, frame]),
        )
        for example in scenegen.simulate(PLAIN_ROOMS, bank, overrides=overrides)[:scene_count]
        for frame in np.flatnonzero(example["activity"][0])[::frame_step]
    ]


def measure_intensity_errors_deg(bank, scene_count):
    """Return the angle between the FOA intensity vector and the labeled DOA in each anechoic scene."""
    overrides = SINGLE_SOURCE | ANECHOIC_ROOM | {"array": "foa", "sources.extended": None, "sources.moving": None}
    return [
        physics.compute_angle_deg(
            example["audio"][[3, 1, 2]] @ example["audio"][0], physics.angles_to_vector(*example["direction"][0, 0])
        )
        for example in scenegen.simulate(PLAIN_ROOMS, bank, overrides=overrides)[:scene_count]
    ]


def fit_measured_direct_sound(path, low_hz, high_hz):
    """Fit one simulated path to the direct sound of a measured em32 RIR, with a free loudspeaker spectrum.

    Return the best DOA, and the fraction of the measured energy that it explains.
    """
    measured, sample_rate = soundfile.read(path)
    peak = np.abs(measured).sum(axis=1).argmax()
    frequencies = np.fft.rfftfreq(256, 1 / sample_rate)
    band = (frequencies >= low_hz) & (frequencies <= high_hz)
    direct = np.fft.rfft(measured[peak - 48 : peak + 96].T * signal.windows.tukey(144, 0.3), 256)[:, band]
    room, receiver = Room(np.full(3, 10.0), 1, 0), Receiver(EM32, np.full(3, 5.0), np.eye(3), sample_rate)

    def compute_explained_fraction(doa_deg):
        emitter = Emitter(5 + physics.angles_to_vector(*doa_deg)[None, None], np.ones(1), np.zeros((1, 1)))
        model = np.fft.rfft(compute_rir(room, emitter, receiver, late_reverb_seed=0).taps, 256)[:, band]
        products = np.abs((model.conj() * direct).sum(axis=0))
        return np.mean((products / np.linalg.norm(model, axis=0) / np.linalg.norm(direct, axis=0)) ** 2)

    coarse_grid = [(azimuth, elevation) for azimuth in range(-180, 180, 10) for elevation in range(-60, 61, 10)]
    azimuth, elevation = max(coarse_grid, key=compute_explained_fraction)
    fine_grid = [(azimuth + a, elevation + e) for a in range(-7, 8) for e in range(-7, 8)]
    best_doa_deg = max(fine_grid, key=compute_explained_fraction)
    return best_doa_deg, compute_explained_fraction(best_doa_deg)


def compute_timeline_statistics(bank, scene_count, overrides=None):
    """Return the percentage of frames at each polyphony, and statistics for each class.

    Those are its percentage of active frames, its elevation percentiles, and its percentage of moving frames.
    """
    polyphony_counts, frame_counts = np.zeros(5), np.zeros(13)
    elevations, speeds_deg_s = [[] for _ in range(13)], [[] for _ in range(13)]
    overrides, fields = {"scenes": scene_count} | (overrides or {}), ["activity", "class_id", "direction"]
    for example in scenegen.simulate("starss", bank, overrides=overrides, fields=fields):
        polyphony_counts += np.bincount(example["activity"].sum(axis=0), minlength=5)
        for is_active, class_id, direction in zip(*(example[name] for name in fields), strict=True):
            if class_id >= 0:
                frame_counts[class_id] += is_active.sum()
                elevations[class_id] += direction[is_active, 1].tolist()
                vectors = physics.angles_to_vector(*direction.T)
                steps_deg = physics.compute_angle_deg(vectors[1:], vectors[:-1])[is_active[1:] & is_active[:-1]]
                speeds_deg_s[class_id] += (10 * steps_deg).tolist()
    by_class = [
        (
            100 * frame_counts[class_id] / polyphony_counts.sum(),
            np.percentile(elevations[class_id] or [np.nan], [5, 50, 95]),
            100 * np.mean(np.greater(speeds_deg_s[class_id] or [0], 5)),
        )
        for class_id in range(13)
    ]
    return 100 * polyphony_counts / polyphony_counts.sum(), by_class
