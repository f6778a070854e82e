"""Measure the scenes per second that `scenegen run` writes to disk, and the peak memory of a worker."""

import argparse
import os
import re
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
from common import (
    OUTPUT_DIRECTORY,
    WORKLOADS,
    build_clips_bank,
    make_temporary_directory,
    measure_unmapped_mb,
    print_machine,
    start_scenegen,
)


class RunMeasurement(NamedTuple):
    rate: float
    startup_s: float
    memory: list[dict[str, float]]  # Samples of the memory use over time, in MB.


def measure_run(*arguments):
    """Run `scenegen run` with `arguments`, and return its throughput, start-up time and memory samples."""
    start_time, process = time.monotonic(), start_scenegen("run", *arguments)
    driver, memory = psutil.Process(process.pid), []
    while process.poll() is None:
        with suppress(psutil.Error):
            workers = [child for child in driver.children(recursive=True) if "ray::" in " ".join(child.cmdline()[:1])]
            workers = [child for child in workers if "Agent" not in child.cmdline()[0]]
            sizes = {
                "driver": measure_unmapped_mb(driver),
                "worker": max(map(measure_unmapped_mb, workers or [driver])),
            }
            memory.append(sizes | {"at_s": time.monotonic() - start_time})
        time.sleep(0.5)
    output = process.stdout.read()
    if process.returncode:
        raise SystemExit(output)
    rate, startup = re.search(r"([\d,]+) scenes/s on .* after ([\d.]+) s", output).groups()
    return RunMeasurement(float(rate.replace(",", "")), float(startup), memory)


def measure_disk_mb_per_s(directory):
    """Return the throughput of synced sequential writes, which is the upper bound for any number of workers."""
    data, start_time = os.urandom(50_000_000), time.monotonic()
    for index in range(80):
        with (directory / f"plain{index}").open("wb") as file:
            file.write(data)
            os.fsync(file.fileno())
    seconds = time.monotonic() - start_time
    for path in directory.glob("plain*"):
        path.unlink()
    return 4000 / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", type=int, default=4096)
    parser.add_argument("--folder", type=Path, default=OUTPUT_DIRECTORY, help="a directory on the disk to measure")
    args = parser.parse_args()
    bank = build_clips_bank()
    print_machine()
    with make_temporary_directory(args.folder) as directory:
        print(f"Disk write throughput: {measure_disk_mb_per_s(directory):,.0f} MB/s.")
        print(f"{'':12}{'workers':>8}{'scenes/s':>10}{'speed-up':>10}{'start-up s':>12}{'worker MB':>11}")
        for recipe, path in WORKLOADS.items():
            rates = []
            for worker_count in (1, 2):
                store_path = directory / "store.zarr"
                run = measure_run(
                    path, "--bank", bank, "--out", store_path, "--scenes", args.scenes, "--workers", worker_count
                )
                shutil.rmtree(store_path)
                rates.append(run.rate)
                peak_mb, speed_up = max(sample["worker"] for sample in run.memory), run.rate / rates[0]
                print(
                    f"{recipe:12}{worker_count:8}{run.rate:10.0f}{speed_up:10.2f}{run.startup_s:12.1f}{peak_mb:11.0f}"
                )


if __name__ == "__main__":
    main()
