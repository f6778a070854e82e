"""Measure the render time of reverberant scenes and of long scenes on one core, and their export time."""

from time import perf_counter

import numpy as np
import pyroomacoustics as pra
from common import (
    WORKLOADS,
    build_clips_bank,
    make_temporary_directory,
    print_machine,
    restrict_to_one_core,
    run_scenegen,
)
from render import render_dry_signals, render_pra_default

import scenegen

ROOM = {"length_m": 6, "width_m": 5, "height_m": 3, "rt60_s": 0.5}


def measure_scene_time_s(simulation, scene_count):
    simulation[-1]
    start_time = perf_counter()
    for index in range(scene_count):
        simulation[index]
    return (perf_counter() - start_time) / scene_count


def compare_with_pra(bank, scene_count):
    """Compare with pyroomacoustics at the image source order that it needs for the same RT60, which is 66."""
    simulation = scenegen.simulate(WORKLOADS["pretrain"], bank, overrides={"room": ROOM, "sources.count": 3})
    absorption, order = pra.inverse_sabine(ROOM["rt60_s"], [6, 5, 3])
    seconds = np.zeros(2)
    for index in range(scene_count):
        scene = simulation.scene(index)
        signals = render_dry_signals(simulation, scene)
        seconds[0] += measure_scene_time_s(simulation, scene_count)
        start_time = perf_counter()
        render_pra_default(scene, signals, absorption=absorption, max_order=order)
        seconds[1] += perf_counter() - start_time
    scenegen_ms, pra_ms = 1000 * seconds / scene_count
    print(
        f"Three sources: {scenegen_ms:.1f} ms; pyroomacoustics, order {order} {pra_ms:.0f} ms "
        f"({pra_ms / scenegen_ms:.0f}×)"
    )


def main():
    bank = build_clips_bank()
    pra.constants.set("num_threads", 1)
    print_machine()
    with restrict_to_one_core():
        compare_with_pra(bank, 5)
        for recipe, overrides, scene_count in [
            ("realistic", {}, 300),
            ("realistic", {"array": "em32"}, 50),
            ("starss", {}, 60),
            ("starss", {"duration_s": 600}, 6),
        ]:
            simulation = scenegen.simulate(recipe, bank, overrides=overrides)
            seconds = measure_scene_time_s(simulation, scene_count)
            print(
                f"{recipe} {overrides}: {1000 * seconds:.1f} ms, "
                f"{simulation.recipe.duration_s / seconds:.0f}× real time"
            )
    with make_temporary_directory() as directory:
        start_time = perf_counter()
        run_scenegen("export", "starss", directory / "export", "--format", "starss", "--bank", bank, "--scenes", 60)
        seconds = perf_counter() - start_time
    print(f"Exporting 60 one-minute scenes on all cores: {seconds:.1f} s, so 1,200 take under {seconds / 3:.1f} min")


if __name__ == "__main__":
    main()
