"""Measure the build time of a bank against a librosa loop, the build's peak memory, and a bank of 120,000 clips."""

import argparse
import os
import shutil
from contextlib import suppress
from time import perf_counter, sleep

import librosa
import numpy as np
import psutil
import soundfile
from common import (
    WORKLOADS,
    build_starter_bank,
    make_temporary_directory,
    measure_unmapped_mb,
    print_machine,
    restrict_to_one_core,
    start_scenegen,
)

import scenegen
from scenegen.bank import format as layout
from scenegen.bank.catalog import CatalogEntry, write_catalog
from scenegen.bank.reader import open_bank
from scenegen.support.csv_io import read_table

# About 2 % of the files of the four corpora, as (class, file count, suffix, sample rate, channels, duration range).
CORPUS_MIX = [
    ("female_speech", 880, "flac", 48000, 1, (2, 5)),  # VCTK 0.92
    ("music", 12, "wav", 44100, 2, (180, 300)),  # MUSDB18-HQ
    ("knock", 400, "wav", 44100, 1, (0.3, 15)),  # FSD50K and FSDKaggle2018
]
LARGE_CLIP_COUNT = 120_000


def write_corpus_mix(directory, bank, duration_factor=1):
    """Write starter sounds with low-level noise, so that FLAC compresses them about as much as real recordings."""
    rng, files = np.random.default_rng(0), []
    for name, file_count, suffix, rate, channel_count, duration_range_s in CORPUS_MIX:
        (directory / name).mkdir(parents=True)
        for index in range(file_count):
            sample_count = int(rng.uniform(*duration_range_s) * rate * duration_factor)
            signal = np.resize(bank.get_samples(rng.integers(len(bank))) // 2, sample_count)
            files.append(directory / name / f"{index}.{suffix}")
            soundfile.write(
                files[-1], signal[:, None] + rng.integers(-30, 30, (sample_count, channel_count), np.int16), rate
            )
    os.sync()
    return files


def time_librosa_loop(files, output_directory):
    """Return the seconds that librosa takes to resample `files` to 48 kHz and write them."""
    output_directory.mkdir()
    start_time = perf_counter()
    for index, path in enumerate(files):
        soundfile.write(output_directory / f"{index}.wav", *librosa.load(path, sr=48000))
    seconds = perf_counter() - start_time
    shutil.rmtree(output_directory)
    return seconds


def measure_build(directory, output_directory):
    """Run `scenegen bank build`, including start-up and syncs. Return its seconds, hours of audio and peak MB."""
    start_time = perf_counter()
    process = start_scenegen("bank", "build", "--folder", directory, "--out", output_directory)
    peak_mb = 0
    while process.poll() is None:
        with suppress(psutil.Error):
            peak_mb = max(peak_mb, measure_unmapped_mb(psutil.Process(process.pid)))
        sleep(0.02)
    seconds, hours = perf_counter() - start_time, open_bank(output_directory).summary["hours"]
    shutil.rmtree(output_directory)
    return seconds, hours, peak_mb


def write_large_bank(small_bank, output_directory, audio_copies):
    """Write a bank that repeats the rows of `small_bank`, referring to `audio_copies` copies of its audio."""
    output_directory.mkdir()
    for name in (layout.AUDIO_FILE, layout.ENVELOPES_FILE):
        with (output_directory / name).open("wb") as file:
            file.writelines([(small_bank / name).read_bytes()] * audio_copies)
    rows = [layout.ClipRow(**row) for row in read_table(small_bank / layout.CLIPS_FILE)]
    rows = [row._replace(class_id=int(row.class_id), seconds=float(row.seconds)) for row in rows]
    index, hop_count = np.load(small_bank / layout.INDEX_FILE), (small_bank / layout.ENVELOPES_FILE).stat().st_size
    entries = [
        CatalogEntry(
            rows[row], index["first_hop"][row] + repetition % audio_copies * hop_count, index["envelope_crc"][row]
        )
        for repetition, row in (divmod(clip_index, len(rows)) for clip_index in range(LARGE_CLIP_COUNT))
    ]
    write_catalog(output_directory, entries, [], "", open_bank(small_bank).classes)
    os.sync()


def compare_bank_sizes(small_bank, large_bank):
    scenegen.simulate(WORKLOADS["sourcebank"], small_bank)[0]
    start_time = perf_counter()
    simulations = {"large": scenegen.simulate(WORKLOADS["sourcebank"], large_bank)}
    print(
        f"A bank of {LARGE_CLIP_COUNT:,} clips opens in {perf_counter() - start_time:.3f} s, including recipe "
        "validation."
    )
    simulations["small"] = scenegen.simulate(WORKLOADS["sourcebank"], small_bank)
    seconds = dict.fromkeys(simulations, 0.0)
    for start_index in range(0, 2000, 20):
        for name, simulation in simulations.items():
            start_time = perf_counter()
            for index in range(start_index, start_index + 20):
                simulation[index]
            seconds[name] += perf_counter() - start_time
    print(f"It renders at {seconds['small'] / seconds['large']:.2f}× the speed of the starter bank.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--audio-copies",
        type=int,
        default=16,
        help="copies of the starter bank's 0.24 GB of audio; with 136, no two clips overlap",
    )
    args = parser.parse_args()
    small_bank = build_starter_bank()
    print_machine()
    with make_temporary_directory() as directory:
        files = write_corpus_mix(directory / "mix", open_bank(small_bank))
        time_librosa_loop(files[::100], directory / "warm-up")
        measure_build(directory / "mix", directory / "bank")
        measurements = [
            (time_librosa_loop(files, directory / "loop"), *measure_build(directory / "mix", directory / "bank"))
            for _ in range(3)
        ]
        librosa_s, scenegen_s, hours, peak_mb = np.median(measurements, axis=0)
        timing_text = f"librosa {librosa_s:.1f} s, scenegen {scenegen_s:.1f} s ({scenegen_s / librosa_s:.2f}×)"
        print(f"{len(files):,} files, {hours:.1f} h: {timing_text}, {peak_mb:.0f} MB")
        write_corpus_mix(directory / "longer", open_bank(small_bank), duration_factor=4)
        scenegen_s, hours, peak_mb = measure_build(directory / "longer", directory / "bank")
        print(f"{len(files):,} files, {hours:.1f} h: scenegen {scenegen_s:.1f} s, {peak_mb:.0f} MB")
    with make_temporary_directory() as directory, restrict_to_one_core():
        write_large_bank(small_bank, directory / "large", args.audio_copies)
        compare_bank_sizes(small_bank, directory / "large")


if __name__ == "__main__":
    main()
