"""Compare `separation` with pyroomacoustics producing the same signals: all targets, and RIRs alone."""

import argparse
from collections import Counter
from time import perf_counter

import numpy as np
import pyroomacoustics as pra
from common import build_clips_bank, print_machine, restrict_to_one_core
from scipy.signal import oaconvolve

import scenegen

BATCH_SIZE = 4  # Implementations are interleaved: each renders this many scenes before the next one runs.


def compute_pra_rirs(scene, rt60_s, *, direct_only=False):
    """Return the RIRs [sources, channels, taps], with the absorption and order that `pra.inverse_sabine` gives."""
    absorption, order = pra.inverse_sabine(rt60_s, scene.room.size)
    room = pra.ShoeBox(
        scene.room.size, fs=scene.sample_rate, materials=pra.Material(absorption), max_order=0 if direct_only else order
    )
    room.add_microphone_array((scene.array_position + scene.array.microphone_positions_m @ scene.array_rotation.T).T)
    for source in scene.sources:
        room.add_source(source.position)
    room.compute_rir()
    tap_count = max(len(rir) for microphone_rirs in room.rir for rir in microphone_rirs)
    padded = [[np.pad(rir, (0, tap_count - len(rir))) for rir in microphone_rirs] for microphone_rirs in room.rir]
    return np.array(padded, np.float32).swapaxes(0, 1)


def render_pra_targets(scene, rt60_s, dry_signals):
    """Return the mixture, without noise, and the full, direct and early stems."""
    full, direct = compute_pra_rirs(scene, rt60_s), compute_pra_rirs(scene, rt60_s, direct_only=True)
    early = full[..., : direct.shape[-1] + scene.sample_rate // 20]
    stems = [oaconvolve(dry_signals[:, None], rirs, axes=2)[..., : scene.samples] for rirs in (full, direct, early)]
    return stems[0].sum(axis=0), stems


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bank", help="default: the real sample clips")
    parser.add_argument("--scenes", type=int, default=40)
    args = parser.parse_args()
    simulation = scenegen.simulate("separation", args.bank or build_clips_bank(), fields="all")
    rir_simulation, seconds = simulation.with_fields(["responses"]), Counter()
    pra.constants.set("num_threads", 1)
    print_machine()
    with restrict_to_one_core():
        for start_index in range(-BATCH_SIZE, args.scenes, BATCH_SIZE):  # The first batch is a warm-up.
            jobs = {
                index: (simulation.scene(index), simulation[index])
                for index in range(start_index, start_index + BATCH_SIZE)
            }
            renderers = {
                "scenegen": lambda index, scene, example: simulation[index],
                "pra": lambda index, scene, example: render_pra_targets(scene, example["rt60_s"], example["dry_stems"]),
                "scenegen RIRs": lambda index, scene, example: rir_simulation[index],
                "pra RIRs": lambda index, scene, example: compute_pra_rirs(scene, example["rt60_s"]),
            }
            for name, renderer in renderers.items():
                start_time = perf_counter()
                for index, job in jobs.items():
                    renderer(index, *job)
                seconds[name] += (perf_counter() - start_time) * (start_index >= 0)
    timings_ms = {name: 1000 * total / args.scenes for name, total in seconds.items()}
    print(f"{'ms per scene':20}{'scenegen':>10}{'pyroomacoustics':>18}")
    for title, scenegen_key, pra_key in (
        ("all targets", "scenegen", "pra"),
        ("RIRs alone", "scenegen RIRs", "pra RIRs"),
    ):
        print(
            f"{title:20}{timings_ms[scenegen_key]:10.2f}{timings_ms[pra_key]:18.1f} "
            f"({timings_ms[pra_key] / timings_ms[scenegen_key]:.0f}×)"
        )


if __name__ == "__main__":
    main()
