"""Measure reading against zarr, runs of 20,000 scenes on one and two workers, and stores of 2.5 million scenes."""

import argparse
import shutil
from dataclasses import replace
from pathlib import Path
from time import perf_counter

import numpy as np
import zarr
from common import (
    OUTPUT_DIRECTORY,
    WORKLOADS,
    build_clips_bank,
    make_temporary_directory,
    print_machine,
    restrict_to_one_core,
    run_scenegen,
)
from to_disk import measure_disk_mb_per_s, measure_run

import scenegen
from scenegen.store.shards import format_marker_key
from scenegen.store.writer import publish_metadata

PUBLISHED_SCENE_COUNT = 2_500_000
TINY_SCENE_OPTIONS = ["--set=duration_s=0.05", "--set=sample_rate=8000", "--set=sources.count=0"]


def time_call(function, *arguments):
    start_time = perf_counter()
    function(*arguments)
    return perf_counter() - start_time


def measure_reading(path):
    store, group = scenegen.open_store(path), zarr.open_group(path, mode="r")
    arrays = [group[name] for name in store.fields]
    readers = {"scenegen": store.__getitem__, "zarr": lambda index: [array[index] for array in arrays]}
    seconds = dict.fromkeys(readers, 0.0)
    for _ in scenegen.stream(store):  # Load the files into the page cache, for both readers.
        pass
    for indices in np.random.default_rng(0).integers(len(store), size=(50, 20)).tolist():
        for name, read in readers.items():
            seconds[name] += sum(time_call(read, index) for index in indices)
    print(f"Random reads: scenegen {seconds['scenegen']:.2f} ms, zarr {seconds['zarr']:.2f} ms", end=" ")
    print(f"({seconds['zarr'] / seconds['scenegen']:.1f}×)")
    epoch_s = time_call(lambda: sum(1 for _ in scenegen.stream(store, batch_size=16)))
    print(f"A shuffled stream in batches of 16: {len(store) / epoch_s:,.0f} scenes/s")
    print(f"frame_maps: {10 * sum(time_call(scenegen.frame_maps, example) for example in store[:100]):.2f} ms")


def measure_long_runs(directory, bank, scene_count):
    print(f"Disk write throughput: {measure_disk_mb_per_s(directory):,.0f} MB/s.")
    for recipe, path in WORKLOADS.items():
        rates = []
        for worker_count in (1, 2):
            store_path = directory / "long.zarr"
            run = measure_run(
                path, "--bank", bank, "--out", store_path, "--scenes", scene_count, "--workers", worker_count
            )
            size = sum(path.stat().st_size for path in store_path.rglob("*")) / scene_count
            shutil.rmtree(store_path)
            rates.append(run.rate)
            print(f"{recipe}, {worker_count} workers: {run.rate:.0f} scenes/s ({run.rate / rates[0]:.2f}×),", end=" ")
            print(f"start-up {run.startup_s:.1f} s, {size / 1000:.0f} kB per scene")
            start_s, stop_s = run.startup_s + 2000 / run.rate, run.startup_s + scene_count / run.rate
            steady_samples = [sample for sample in run.memory if start_s <= sample["at_s"] <= stop_s]
            for role in ("driver", "worker"):
                sizes = [sample[role] for sample in steady_samples]
                early_peak_mb, final_peak_mb = max(sizes[: len(sizes) // 9 + 1]), max(sizes)
                print(
                    f"  {role}: peak {early_peak_mb:.0f} MB just after scene 2,000; "
                    f"{final_peak_mb / early_peak_mb - 1:+.1%} by the end"
                )


def time_large_store(path, run_arguments):
    print(f"  open and read the last scene: {time_call(lambda: scenegen.open_store(path)[-1]):.3f} s")
    print(f"  verify --quick: {time_call(run_scenegen, 'verify', path, '--quick'):.1f} s")
    print(
        f"  the same command again: {time_call(run_scenegen, *run_arguments, '--scenes', PUBLISHED_SCENE_COUNT):.1f} s"
    )
    next(path.glob("markers/1000-*")).unlink()
    resume_s = time_call(run_scenegen, *run_arguments, "--scenes", PUBLISHED_SCENE_COUNT)
    print(f"  resume with one shard missing: {resume_s:.1f} s")


def measure_tiny_store(directory, bank):
    run_arguments = [
        "run",
        WORKLOADS["pretrain"],
        "--bank",
        bank,
        "--out",
        directory / "tiny.zarr",
        *TINY_SCENE_OPTIONS,
    ]
    startup_s = measure_run(*run_arguments[1:], "--scenes", PUBLISHED_SCENE_COUNT).startup_s
    print(f"{PUBLISHED_SCENE_COUNT:,} tiny scenes, all rendered:\n  plan and start Ray: {startup_s:.1f} s")
    time_large_store(directory / "tiny.zarr", run_arguments)


def measure_linked_store(directory, bank):
    """Time a store with as many shards as the published dataset, all of which are hard links to the first.

    The store of tiny scenes does not measure this, because it has few shards.
    """
    path = directory / "linked.zarr"
    run_arguments = ["run", WORKLOADS["pretrain"], "--bank", bank, "--out", path]
    run_scenegen(*run_arguments, "--scenes", 64)
    store = scenegen.open_store(path)
    layout = store.layout
    for shard in range(1, layout.count_shards(PUBLISHED_SCENE_COUNT)):
        (path / format_marker_key(shard, 64)).hardlink_to(path / format_marker_key(0, 64))
        for name in layout.fields:
            (path / layout.format_key(name, shard)).hardlink_to(path / layout.format_key(name, 0))
    layout.attributes["recipe"]["scenes"] = PUBLISHED_SCENE_COUNT
    publish_metadata(store.storage, replace(layout, published_count=PUBLISHED_SCENE_COUNT))
    print(f"{layout.count_shards(PUBLISHED_SCENE_COUNT):,} shards of full-size scenes, as hard links to one:")
    time_large_store(path, run_arguments)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["read", "run", "tiny", "linked"])
    parser.add_argument("--scenes", type=int, default=20_000)
    parser.add_argument("--folder", type=Path, default=OUTPUT_DIRECTORY, help="a directory on the disk to measure")
    args = parser.parse_args()
    bank = build_clips_bank()
    print_machine()
    if "read" in args.parts:
        with make_temporary_directory(args.folder) as directory:
            run_scenegen(
                "run", WORKLOADS["sourcebank"], "--bank", bank, "--out", directory / "read.zarr", "--scenes", 2048
            )
            with restrict_to_one_core():
                measure_reading(directory / "read.zarr")
    for part, measure in [
        ("run", lambda *arguments: measure_long_runs(*arguments, args.scenes)),
        ("tiny", measure_tiny_store),
        ("linked", measure_linked_store),
    ]:
        if part in args.parts:
            with make_temporary_directory(args.folder) as directory:
                measure(directory, bank)


if __name__ == "__main__":
    main()
