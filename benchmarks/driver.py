"""Measure the driver's CPU time per scene, which limits the number of workers that one driver can keep busy."""

import resource

from common import WORKLOADS, build_clips_bank, make_temporary_directory, print_machine

from scenegen.datasets.simulation import open_simulation
from scenegen.jobs.store import write_store
from scenegen.store.reader import open_storage

SHORT_SCENE_COUNT, LONG_SCENE_COUNT = 1024, 17408


def measure_driver_cpu_s(bank, output_directory, scene_count):
    """Write a store. Return the CPU seconds of this process, which is the driver, and the summary of the run."""
    simulation = open_simulation(WORKLOADS["pretrain"], bank, {"scenes": scene_count}, "all")
    initial_usage = resource.getrusage(resource.RUSAGE_SELF)
    summary = write_store(simulation, open_storage(output_directory), worker_count=2)
    final_usage = resource.getrusage(resource.RUSAGE_SELF)
    return final_usage.ru_utime + final_usage.ru_stime - initial_usage.ru_utime - initial_usage.ru_stime, summary


def main():
    bank = build_clips_bank()
    print_machine()
    with make_temporary_directory() as directory:
        measure_driver_cpu_s(bank, directory / "warm-up", SHORT_SCENE_COUNT)
        short_s, _ = measure_driver_cpu_s(bank, directory / "short", SHORT_SCENE_COUNT)
        long_s, summary = measure_driver_cpu_s(bank, directory / "long", LONG_SCENE_COUNT)
    driver_s = (long_s - short_s) / (LONG_SCENE_COUNT - SHORT_SCENE_COUNT)
    worker_s = summary.worker_count * summary.rendering_s / LONG_SCENE_COUNT
    print(f"A scene of pretrain costs the driver {1e6 * driver_s:.0f} µs, and a worker {1e6 * worker_s:.0f} µs.")
    print(f"One driver core can therefore keep about {worker_s / driver_s:.0f} workers busy.")


if __name__ == "__main__":
    main()
