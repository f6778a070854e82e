"""Compare simulated and measured FOA RIRs in octave bands, by the metrics that affect DOA estimation."""

import argparse
import csv
import shlex
from itertools import pairwise

import numpy as np
import soundfile
from common import SAMPLES_DIRECTORY, build_clips_bank

import scenegen
from scenegen.acoustics.directions import directions_to_vectors
from scenegen.settings.loading import parse_assignments

SAMPLE_RATE, FFT_SIZE = 24000, 32768
BAND_EDGES_HZ = (177, 355, 710, 1420, 2840, 5680, 11000)
# Each RIR is cropped 2 ms before its onset. The direct part ends 3 ms, and the early part 50 ms, after the onset.
PRE_ONSET_SAMPLES, DIRECT_STOP, EARLY_STOP = 48, 120, 1248
METRIC_NAMES = (
    "DRR, dB",
    "C50, dB",
    "DOA error, full RIR, deg",
    "DOA error, direct path, deg",
    "XYZ-to-W energy ratio, dB",
)


def compute_doa_error_deg(spectrum, doa_vector):
    """Return the angle between `doa_vector` and the active intensity vector of the FOA `spectrum` [4, bins]."""
    intensity = (spectrum[0] * spectrum[[3, 1, 2]].conj()).real.sum(axis=1)
    return np.degrees(np.arccos(np.clip(intensity @ doa_vector / np.linalg.norm(intensity), -1, 1)))


def compute_rir_metrics(rir, direction_deg):
    """Yield the metrics of `METRIC_NAMES` for each octave band of the FOA `rir` [4, taps]."""
    onset = np.argmax(np.abs(rir[0]) > 0.3 * np.abs(rir[0]).max())
    rir = np.pad(rir, ((0, 0), (PRE_ONSET_SAMPLES, FFT_SIZE)))[:, onset : onset + FFT_SIZE]
    fades = [np.clip((stop - np.arange(FFT_SIZE)) / 24, 0, 1) for stop in (DIRECT_STOP, EARLY_STOP)]
    full, direct, early = (np.fft.rfft(rir * fade) for fade in (1, *fades))
    frequencies_hz = np.fft.rfftfreq(FFT_SIZE, 1 / SAMPLE_RATE)
    doa_vector = directions_to_vectors(np.array(direction_deg))
    for band in ((frequencies_hz >= low) & (frequencies_hz < high) for low, high in pairwise(BAND_EDGES_HZ)):

        def compute_energy_ratio_db(part, reference, band=band):
            return 10 * np.log10(
                np.sum(np.abs(part[..., band]) ** 2) / (np.sum(np.abs(reference[..., band]) ** 2) + 1e-12)
            )

        ratios_db = [compute_energy_ratio_db(part[0], full[0] - part[0]) for part in (direct, early)]
        yield (
            *ratios_db,
            compute_doa_error_deg(full[:, band], doa_vector),
            compute_doa_error_deg(direct[:, band], doa_vector),
            compute_energy_ratio_db(direct[1:], direct[0]),
        )


def print_medians(name, rirs_with_doas):
    print(f"{name:34}" + "".join(f"{(low * high) ** 0.5:7.0f}" for low, high in pairwise(BAND_EDGES_HZ)), "Hz")
    for title, row in zip(
        METRIC_NAMES, np.median([list(compute_rir_metrics(*pair)) for pair in rirs_with_doas], axis=0).T, strict=True
    ):
        print(f"  {title:32}" + "".join(f"{value:7.1f}" for value in row))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "variants", nargs="*", default=["sourcebank", "realistic"], help="recipes with overrides, as for transfer.py"
    )
    args, directory, bank = parser.parse_args(), SAMPLES_DIRECTORY / "measured_rooms", build_clips_bank()
    if not directory.is_dir():
        raise SystemExit(f"this benchmark requires the measured rooms in {directory}")
    rows = list(csv.DictReader((directory / "directions.csv").read_text().splitlines()))
    for room in dict.fromkeys(row["room"] for row in rows):
        room_rows = [row for row in rows if row["room"] == room]
        directions = [(float(row["azimuth"]), float(row["elevation"])) for row in room_rows]
        print_medians(
            room, zip((soundfile.read(directory / row["path"])[0].T for row in room_rows), directions, strict=True)
        )
    for variant in args.variants:
        recipe, *assignments = shlex.split(variant)
        simulation = scenegen.simulate(
            recipe, bank, overrides=parse_assignments(assignments) | {"array": "foa", "sample_rate": SAMPLE_RATE}
        )
        scenes = [scene for scene in map(simulation.scene, range(200)) if scene.sources]
        print_medians(
            variant,
            [(scenegen.impulse_responses(scene)[0], scene.place(scene.sources[0]).direction_deg) for scene in scenes],
        )


if __name__ == "__main__":
    main()
