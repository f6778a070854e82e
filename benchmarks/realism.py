"""Measure the accuracy of `realistic`: RT60, direct-to-reverberant ratio, coherence, tracking and label statistics."""

import sys
from pathlib import Path

import numpy as np
from common import SAMPLES_DIRECTORY, build_clips_bank

import scenegen

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import rooms

UNIFORM_WALLS = {"room.materials": None, "room.air": None}


def main():
    bank = build_clips_bank()
    for name, overrides in [
        ("default", {}),
        ("0.3 s", {"room.rt60_s": 0.3}),
        ("1.0 s", {"room.rt60_s": 1.0}),
        ("non-shoebox rooms", {"room.shapes.share": 1}),
        ("uniform walls", UNIFORM_WALLS),
    ]:
        errors = rooms.measure_rt60_errors(bank, 300, overrides)
        accurate_fractions = (np.abs(errors) <= 0.1).mean(axis=0)
        print(
            f"T20 within 10 %, {name}: {accurate_fractions[0]:.1%} at 500 Hz, {accurate_fractions[1]:.1%} at 1 kHz, "
            f"{(np.abs(errors.mean(axis=1)) <= 0.1).mean():.1%} for their mean; median error {np.median(errors):+.1%}"
        )
    for name, overrides in [("default", {}), ("uniform walls", UNIFORM_WALLS)]:
        errors = rooms.measure_drr_errors_db(bank, 200, overrides)
        print(
            f"Direct-to-reverberant ratio, {name}: {(np.abs(errors) <= 2).mean():.1%} within 2 dB, "
            f"mean {errors.mean():+.2f} dB, worst {np.abs(errors).max():.2f} dB"
        )
    noise_error = max(rooms.measure_noise_coherence_error(bank, index) for index in range(20))
    print(
        f"Coherence error: {rooms.measure_late_reverb_coherence_error(bank, 50):.3f} for late reverberation, at most "
        f"{noise_error:.3f} for noise"
    )
    errors = rooms.measure_tracking_errors_deg(bank, 20)
    print(f"DOA error at 1 m/s: median {np.median(errors):.1f}°, worst {max(errors):.1f}° in {len(errors)} frames")
    print(f"DOA error of the FOA intensity vector: worst {max(rooms.measure_intensity_errors_deg(bank, 200)):.3f}°")
    for band in [(500, 4000), (4000, 8000)] if SAMPLES_DIRECTORY.is_dir() else ():
        direction, explained_fraction = rooms.fit_measured_direct_sound(
            SAMPLES_DIRECTORY / "real_array/marco/+90deg_065_Eigenmike_Raw_32ch.wav", *band
        )
        print(f"Measured direct sound, {band} Hz: {explained_fraction:.1%} explained, from {direction}")
    polyphony_percentages, by_class = rooms.compute_timeline_statistics(bank, 1200)
    print("Frames with 0 to 4 sources, %:", polyphony_percentages.round(1))
    for name, (frames, elevations, moving) in zip(scenegen.CLASS_NAMES, by_class, strict=True):
        print(f"{name:20} frames {frames:5.1f} %, elevation {elevations.round()}, moving {moving:.0f} %")


if __name__ == "__main__":
    main()
