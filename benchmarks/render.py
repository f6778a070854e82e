"""Compare the time for complete scenegen examples with that for pyroomacoustics' audio alone.

Both render the same rooms, interleaved on one core.
"""

import argparse
from collections import Counter
from time import perf_counter
from unittest.mock import patch

import numpy as np
import pyroomacoustics as pra
from common import BATCH_SIZE, WORKLOADS, build_clips_bank, print_machine, render_dry_signals, restrict_to_one_core
from scipy.signal import oaconvolve

import scenegen
from scenegen.acoustics import convolution


def build_pra_room(scene, signals, absorption=None, max_order=None):
    room = pra.ShoeBox(
        scene.room.size,
        fs=scene.sample_rate,
        materials=pra.Material(absorption or scene.room.absorption),
        max_order=max_order or scene.room.max_order,
    )
    microphone_positions = scene.array_position + scene.array.microphone_positions_m @ scene.array_rotation.T
    room.add_microphone_array(microphone_positions.T)
    for source, signal in zip(scene.sources, signals, strict=True):
        for point in scene.place(source).point_positions:
            room.add_source(point, signal=signal)
    return room


def render_pra_default(scene, signals, **wall_options):
    """Render with pyroomacoustics' default settings, adding one source for each point of an extended source."""
    build_pra_room(scene, signals, **wall_options).simulate()


def render_pra_optimized(scene, signals):
    """Render without the high-pass filter, with one float32 convolution per source after summing its points' RIRs."""
    pra.constants.set("rir_hpf_enable", False)
    room = build_pra_room(scene, signals)
    room.compute_rir()
    pra.constants.set("rir_hpf_enable", True)
    audio, start_point = np.zeros((len(room.rir), scene.samples), np.float32), 0
    for source, signal in zip(scene.sources, signals, strict=True):
        points = range(start_point, start_point + len(scene.place(source).point_positions))
        tap_count = max(len(microphone_rirs[point]) for microphone_rirs in room.rir for point in points)
        rir = np.zeros((len(room.rir), tap_count), np.float32)
        for row, microphone_rirs in zip(rir, room.rir, strict=True):
            for point in points:
                row[: len(microphone_rirs[point])] += microphone_rirs[point]
        audio += oaconvolve(signal[None], rir, axes=1)[:, : scene.samples]
        start_point = points.stop


def measure_fft_ms(simulation, scene_count):
    """Return the milliseconds per scene that scenegen's convolution spends in FFTs."""
    seconds = []

    def wrap_with_timer(transform):
        def run_transform(rows):
            start_time = perf_counter()
            transform(rows)
            seconds.append(perf_counter() - start_time)

        return run_transform

    with patch.object(convolution, "apply_rfft", wrap_with_timer(convolution.apply_rfft)):
        for index in range(scene_count):
            simulation[index]
    return 1000 * sum(seconds) / scene_count


def compare_renderers(simulation, scene_count):
    """Return the milliseconds per scene of each renderer. pyroomacoustics skips scenes without sources."""
    seconds = Counter()
    for start_index in range(-BATCH_SIZE, scene_count, BATCH_SIZE):  # The first batch is a warm-up.
        indices = range(start_index, start_index + BATCH_SIZE)
        argument_lists = [
            (scene, render_dry_signals(simulation, scene)) for scene in map(simulation.scene, indices) if scene.sources
        ]
        start_time = perf_counter()
        for index in indices:
            simulation[index]
        seconds["scenegen"] += perf_counter() - start_time
        for renderer in (render_pra_default, render_pra_optimized):
            start_time = perf_counter()
            for arguments in argument_lists:
                renderer(*arguments)
            seconds[renderer.__name__] += perf_counter() - start_time
        if start_index < 0:
            seconds.clear()
    return {name: 1000 * total / scene_count for name, total in seconds.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bank", help="default: the real sample clips")
    parser.add_argument("--scenes", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    bank = args.bank or build_clips_bank()
    pra.constants.set("num_threads", 1)
    print_machine()
    print(f"{'ms per scene':12}{'scenegen':>10}{'FFT part':>10}{'pyroomacoustics':>20}{'optimized':>20}")
    with restrict_to_one_core():
        for recipe, path in WORKLOADS.items():
            simulation = scenegen.simulate(path, bank, overrides={"seed": args.seed})
            timings_ms = compare_renderers(simulation, args.scenes)
            scenegen_ms = timings_ms.pop("scenegen")
            pra_columns = "".join(
                f"{f'{pra_ms:.1f} ({pra_ms / scenegen_ms:.1f}×)':>20}" for pra_ms in timings_ms.values()
            )
            print(f"{recipe:12}{scenegen_ms:10.2f}{measure_fft_ms(simulation, args.scenes):10.2f}{pra_columns}")


if __name__ == "__main__":
    main()
