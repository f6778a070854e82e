"""Write a test set without simulation: real clips convolved with measured RIRs, in recorded noise.

This module imports nothing from scenegen. Training recipes must not use its clips (the test split), rooms or noise.
"""

import csv
from collections import defaultdict

import numpy as np
import soundfile
from scipy import signal

SAMPLE_RATE, FRAME_SAMPLES = 24000, 2400
SCENE_FRAMES, MAX_CLIP_FRAMES = 40, 30
ACTIVITY_RANGE_DB = 30  # A frame within this range of the clip's loudest frame is labeled active.
SNR_DB = (17, 23)


def _read_rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def _render_event(rng, clip, rir):
    """Convolve an excerpt of `clip` with `rir` [taps, 4].

    Return the signal [4, samples], whose W channel has an RMS of 1 in the active frames, and those frames' indices.
    """
    frame_count = min(MAX_CLIP_FRAMES, -(-len(clip) // FRAME_SAMPLES))
    # A longer clip is cropped around its peak.
    clip_offset = np.clip(
        np.abs(clip).argmax() - rng.integers(frame_count * FRAME_SAMPLES),
        0,
        max(0, len(clip) - frame_count * FRAME_SAMPLES),
    )
    dry, start = np.zeros(SCENE_FRAMES * FRAME_SAMPLES), rng.integers(SCENE_FRAMES - frame_count + 1) * FRAME_SAMPLES
    excerpt = clip[clip_offset : clip_offset + frame_count * FRAME_SAMPLES]
    dry[start : start + len(excerpt)] = excerpt
    powers = dry.reshape(-1, FRAME_SAMPLES).var(axis=1)
    is_active = powers > powers.max() * 10 ** (-ACTIVITY_RANGE_DB / 10)
    reverberant = signal.fftconvolve(dry[None], rir.T, axes=1)[:, : len(dry)]
    return reverberant / reverberant[0, np.repeat(is_active, FRAME_SAMPLES)].std(), np.flatnonzero(is_active)


def write_test_set(samples_directory, output_directory, class_names, scenes_per_room):
    """Write the test set in the layout of STARSS23, with one directory per room. Return the room names."""
    clips, rooms, rng = defaultdict(list), defaultdict(list), np.random.default_rng(0)
    for row in _read_rows(samples_directory / "real_clips/clips.csv"):
        if row["split"] == "test" and row["class"] in class_names:
            clips[class_names.index(row["class"])].append(samples_directory / "real_clips" / row["path"])
    for row in _read_rows(samples_directory / "measured_rooms/directions.csv"):
        rooms[row["room"]].append(row)
    noise = soundfile.read(samples_directory / "ambience/foa_quiet_4s.wav")[0].T
    noise = signal.sosfiltfilt(signal.butter(4, 60, "highpass", fs=SAMPLE_RATE, output="sos"), noise)
    for room, rir_rows in rooms.items():
        for subdirectory in ("foa_dev", "metadata_dev"):
            (output_directory / subdirectory / room).mkdir(parents=True, exist_ok=True)
        for scene_index in range(scenes_per_room):
            audio = np.roll(noise, rng.integers(noise.shape[1]), axis=1)[:, : SCENE_FRAMES * FRAME_SAMPLES]
            audio, labels = audio / audio[0].std() * 10 ** (-rng.uniform(*SNR_DB) / 20), []
            for source_index, rir_row in enumerate(rng.choice(rir_rows, 1 + scene_index % 2, replace=False)):
                class_id = rng.integers(len(class_names))
                clip, rir = (
                    soundfile.read(path)[0]
                    for path in (rng.choice(clips[class_id]), samples_directory / "measured_rooms" / rir_row["path"])
                )
                reverberant, frames = _render_event(rng, clip, rir)
                audio += reverberant * 10 ** (rng.uniform(-3, 3) / 20)
                angles = [round(float(rir_row[name])) for name in ("azimuth", "elevation")]
                labels += [(frame, class_id, source_index, *angles) for frame in frames]
            name = f"{room}_{scene_index:04}"
            soundfile.write(
                output_directory / f"foa_dev/{room}/{name}.wav",
                audio.T * min(0.03, 0.9 / np.abs(audio).max()),
                SAMPLE_RATE,
            )
            np.savetxt(output_directory / f"metadata_dev/{room}/{name}.csv", sorted(labels), "%d", ",")
    return list(rooms)
