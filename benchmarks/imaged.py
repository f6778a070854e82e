"""Measure imaged labels: their speed against a NumPy reference, their rendering cost, and their peak statistics."""

import argparse
import sys
from pathlib import Path
from time import perf_counter

import numpy as np
import soundfile
from common import build_clips_bank, compare_timings, make_temporary_directory, print_machine, restrict_to_one_core
from threadpoolctl import threadpool_limits

import scenegen
from scenegen.dcase.starss.reader import labels_to_events
from scenegen.jobs.label import generate_annotations
from scenegen.targets.regions import REAL_PEAK_MEAN, REAL_PEAK_STD, compute_region_peaks

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import reference_imaging


def time_labeling(bank, duration_s=12):
    """Return the ms per second of audio for scenegen, including file input and JSON, and for the reference."""
    example = scenegen.simulate("starss", bank, overrides={"array": "em32", "duration_s": duration_s}, fields="all")[1]
    events = labels_to_events(example, 10)
    with make_temporary_directory() as directory:
        soundfile.write(directory / "a.wav", example["audio"].T, 24000)
        list(generate_annotations(directory / "a.wav", events))
        start_time = perf_counter()
        list(generate_annotations(directory / "a.wav", events))
        reference_start_time = perf_counter()
    for frame, image in enumerate(reference_imaging.compute_images(example["audio"].astype(float))):
        for direction in events["direction"][events["frame"] == frame]:
            reference_imaging.compute_label(image, *np.rint(direction))
    return 1000 * (reference_start_time - start_time) / duration_s, 1000 * (
        perf_counter() - reference_start_time
    ) / duration_s


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", type=int, default=500, help="number of scenes for the peak statistics")
    args, bank = parser.parse_args(), build_clips_bank()
    print_machine()
    with restrict_to_one_core(), threadpool_limits(1):
        scenegen_ms, reference_ms = time_labeling(bank)
        print(
            f"labeling: {scenegen_ms:.1f} ms per second of audio; NumPy reference {reference_ms:.0f} ms "
            f"({reference_ms / scenegen_ms:.0f}×)"
        )
        simulations = [
            scenegen.simulate("realistic", bank, overrides={"targets.kind": kind}) for kind in ("gaussian", "imaged")
        ]
        gaussian_ms, imaged_ms = compare_timings(100, *(simulation.__getitem__ for simulation in simulations))
        print(f"realistic: {gaussian_ms:.1f} ms a scene; imaged {imaged_ms:.1f} ms ({imaged_ms / gaussian_ms:.1f}×)")
        simulation = scenegen.simulate("stairs", bank, fields=["image", "activity", "direction"])
        peaks = 1e4 * np.array(
            [peak for index in range(args.scenes) for peak in compute_region_peaks(simulation[index])]
        )
    real_statistics = f"{1e4 * REAL_PEAK_MEAN:.2f} ± {1e4 * REAL_PEAK_STD:.2f}"
    print(f"stairs: region peaks {peaks.mean():.2f} ± {peaks.std():.2f} × 10⁻⁴; real labels {real_statistics}")


if __name__ == "__main__":
    main()
