"""Helpers for the benchmarks: test banks, subprocesses and timing."""

import os
import platform
import shlex
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from time import perf_counter

import numpy as np
import psutil
import soundfile

from scenegen import CLASS_NAMES
from scenegen.bank.build import build_bank
from scenegen.bank.starter import list_starter_recordings
from scenegen.rendering.source_signals import render_dry_signal

warnings.filterwarnings("ignore", message="The sounds of the starter bank")

BATCH_SIZE = 10  # Implementations are interleaved: each renders this many scenes before the next one runs.
OUTPUT_DIRECTORY = Path(__file__).parents[1] / "out"
SAMPLES_DIRECTORY = Path(__file__).parents[2] / "shared" / "samples"  # Optional real recordings next to the checkout.
# The recipes of the speed measurements. They are fixed, so that results remain comparable when a built-in recipe
# changes.
WORKLOADS = {name: str(Path(__file__).parent / f"workloads/{name}.yaml") for name in ("pretrain", "sourcebank")}


def build_starter_bank() -> Path:
    build_bank(list_starter_recordings(), OUTPUT_DIRECTORY / "bench-bank")
    return OUTPUT_DIRECTORY / "bench-bank"


def _write_dense_clips(directory: Path) -> None:
    """Write 5 s clips of continuous noise that is amplitude-modulated at the syllable rate of speech."""
    rng, times_s = np.random.default_rng(0), np.arange(5 * 24000) / 24000
    for name, index in product([*CLASS_NAMES, "interferers"], range(12)):
        modulation = 1.2 + np.sin(2 * np.pi * rng.uniform(1, 5) * times_s + rng.uniform(0, 7))
        (directory / name / "train").mkdir(parents=True, exist_ok=True)
        soundfile.write(
            directory / name / f"train/{index}.wav", 0.05 * modulation * rng.normal(size=len(times_s)), 24000
        )


def prepare_clip_arguments() -> list[object]:
    """Return the `bank build` arguments for the real sample clips, or for noise clips if those are unavailable."""
    if (manifest := SAMPLES_DIRECTORY / "real_clips" / "clips.csv").exists():
        return ["--manifest", manifest]
    print("The real sample clips are unavailable; using modulated noise instead.")
    if not (directory := OUTPUT_DIRECTORY / "bench-noise").exists():
        _write_dense_clips(directory)
    return ["--folder", directory, "--license", "CC0"]


def build_clips_bank() -> Path:
    run_scenegen("bank", "build", *prepare_clip_arguments(), "--out", OUTPUT_DIRECTORY / "bench-clips", "--replace")
    return OUTPUT_DIRECTORY / "bench-clips"


@contextmanager
def make_temporary_directory(parent: Path = OUTPUT_DIRECTORY) -> Iterator[Path]:
    """Yield a temporary directory below `parent`, because /tmp may be on a different disk than the project."""
    parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent) as directory:
        yield Path(directory)


@contextmanager
def restrict_to_one_core() -> Iterator[None]:
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def start_scenegen(*arguments: object) -> subprocess.Popen[str]:
    """Start a scenegen command."""
    command = [sys.executable, "-m", "scenegen", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def run_scenegen(*arguments: object) -> None:
    """Run a scenegen command, and exit with its output if it fails."""
    process = start_scenegen(*arguments)
    output = process.communicate()[0]
    if process.returncode:
        raise SystemExit(output)


def measure_unmapped_mb(process: psutil.Process) -> float:
    """Return the resident memory of `process` in MB, excluding memory-mapped files."""
    memory = process.memory_info()
    return (memory.rss - getattr(memory, "shared", 0)) / 1e6


def print_machine() -> None:
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}\n")


def compare_timings(scene_count, baseline, comparison, prepare_arguments=lambda index: [index]):
    """Return the milliseconds per scene of the functions `baseline` and `comparison`, which run interleaved.

    `baseline` receives the scene index. `comparison` receives the result of `prepare_arguments`, which is not timed.
    """
    seconds = Counter()
    for start_index in range(-BATCH_SIZE, scene_count, BATCH_SIZE):  # The first batch is a warm-up.
        indices = range(start_index, start_index + BATCH_SIZE)
        for name, function, argument_lists in (
            ("baseline", baseline, [[i] for i in indices]),
            ("comparison", comparison, list(map(prepare_arguments, indices))),
        ):
            start_time = perf_counter()
            for arguments in argument_lists:
                function(*arguments)
            seconds[name] += (perf_counter() - start_time) * (start_index >= 0)
    return 1000 * seconds["baseline"] / scene_count, 1000 * seconds["comparison"] / scene_count


def render_dry_signals(simulation, scene):
    """Return the unreverberated signals [sources, samples] of `scene`."""
    signals = np.zeros((len(scene.sources), scene.samples), np.float32)
    for signal, source in zip(signals, scene.sources, strict=True):
        start, samples = render_dry_signal(scene, source, simulation.bank)
        signal[start : start + len(samples)] = samples[: scene.samples - start]
    return signals


def run_command(package, *arguments):
    """Run a command on one thread, and return its output."""
    print(f"{package} {shlex.join(map(str, arguments))}\n", end="", flush=True)
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"}
    result = subprocess.run(
        [sys.executable, "-m", package, *map(str, arguments)], env=environment, capture_output=True, text=True
    )
    if result.returncode:
        raise SystemExit(result.stderr)
    return result.stdout
