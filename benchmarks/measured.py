"""Benchmark measured rooms, binaural receivers, directivity and augmentation, and the interpolation of HRIRs."""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pyroomacoustics as pra
import sofar
from common import (
    SAMPLES_DIRECTORY,
    WORKLOADS,
    build_clips_bank,
    compare_timings,
    print_machine,
    render_dry_signals,
    restrict_to_one_core,
)
from pyroomacoustics.directivities import MeasuredDirectivityFile, Rotation3D
from scipy.signal import fftconvolve

import scenegen
from scenegen.acoustics.directions import directions_to_vectors
from scenegen.acoustics.measured_receiver import MeasuredReceiver

KEMAR = SAMPLES_DIRECTORY / "sofa/mit_kemar_normal_pinna.sofa"
OCTAVES_HZ = (250, 500, 1000, 2000, 4000, 8000)


def time_measured_rooms(bank, scene_count):
    """Return the milliseconds per scene of scenegen and of a loop of fftconvolve calls."""
    rooms = {"files": str(SAMPLES_DIRECTORY / "measured_rooms/directions.csv"), "split": "none"}
    recipe = {
        "array": "foa",
        "sample_rate": 24000,
        "duration_s": 4,
        "room": {"measured": rooms},
        "sources": {"count": [1, 4]},
    }
    simulation = scenegen.simulate(recipe, bank)

    def convolve_sources(signals, rirs):
        mixture = np.zeros((4, signals.shape[1]))
        for signal, rir in zip(signals, rirs, strict=True):
            for channel, taps in zip(mixture, rir, strict=True):
                channel += fftconvolve(signal, taps)[: len(signal)]

    def prepare_arguments(index):
        return render_dry_signals(simulation, simulation.scene(index)), scenegen.impulse_responses(
            simulation.scene(index)
        )

    return compare_timings(scene_count, simulation.__getitem__, convolve_sources, prepare_arguments)


def time_binaural_rendering(bank, scene_count):
    """Return the milliseconds per scene of scenegen and of pyroomacoustics."""
    simulation = scenegen.simulate(
        WORKLOADS["pretrain"], bank, overrides={"array.sofa": str(KEMAR), "sources.count": [1, 4]}
    )
    head = MeasuredDirectivityFile(KEMAR, fs=48000)
    ears = [head.get_mic_directivity(ear, orientation=Rotation3D([0], "z")) for ear in (0, 1)]

    def render_with_pra(scene, signals):
        room = pra.ShoeBox(
            scene.room.size, fs=48000, materials=pra.Material(scene.room.absorption), max_order=scene.room.max_order
        )
        for ear in ears:
            room.add_microphone(scene.array_position, directivity=ear)
        for source, signal in zip(scene.sources, signals, strict=True):
            room.add_source(source.position, signal=signal)
        room.simulate()

    return compare_timings(
        scene_count,
        simulation.__getitem__,
        render_with_pra,
        lambda index: (simulation.scene(index), render_dry_signals(simulation, simulation.scene(index))),
    )


def time_augmentation(bank, scene_count):
    """Return the milliseconds per scene without and with source directivity and clip augmentation."""
    augmentation_overrides = {
        "sources.directivity": {"pattern": "voice"},
        "clips.augment": {"speed": [0.85, 1.15], "eq_db": 6},
    }
    recipe = Path(__file__).parents[1] / "tests/plain_rooms.yaml"
    baseline, augmented = (
        scenegen.simulate(recipe, bank, overrides=overrides) for overrides in ({}, augmentation_overrides)
    )
    return compare_timings(scene_count, baseline.__getitem__, augmented.__getitem__)


def print_interpolation_errors(name, *, colatitude=False):
    """Hold out a quarter of the directions, and print the interpolation error at those in each octave band."""
    sofa = sofar.read_sofa(SAMPLES_DIRECTORY / "sofa" / name, verify=False, verbose=False)
    angles, rate = sofa.SourcePosition[:, :2], int(sofa.Data_SamplingRate)
    vectors = directions_to_vectors(angles * [1, -1] + [0, 90] if colatitude else angles)
    delays = np.broadcast_to(sofa.Data_Delay, sofa.Data_IR.shape[:2])
    is_retained = np.random.default_rng(0).permutation(len(vectors)) >= len(vectors) // 4
    receiver = MeasuredReceiver(vectors[is_retained], sofa.Data_IR[is_retained], delays[is_retained], rate)
    frequencies_hz = np.fft.rfftfreq(512, 1 / rate)
    reference = np.fft.rfft(sofa.Data_IR, 512) * np.exp(-2j * np.pi * frequencies_hz / rate * delays[..., None])
    interpolated = receiver.compute_steering_vectors(frequencies_hz, vectors).swapaxes(0, 1)
    # The receiver removes the gain and delay that are common to all directions. Fit them on the retained directions.
    common_filter = np.sum(interpolated[is_retained].conj() * reference[is_retained], axis=(0, 1)) / np.sum(
        np.abs(interpolated[is_retained]) ** 2 + 1e-20, axis=(0, 1)
    )
    errors, powers = (
        np.sum(np.abs(values[~is_retained]) ** 2, axis=(0, 1))
        for values in (interpolated * common_filter - reference, reference)
    )
    bands = [np.abs(np.log2((frequencies_hz + 1e-9) / center_hz)) < 0.5 for center_hz in OCTAVES_HZ]
    print(f"{name:40}" + "".join(f"{10 * np.log10(errors[band].sum() / powers[band].sum()):7.0f}" for band in bands))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", type=int, default=100)
    args = parser.parse_args()
    if not SAMPLES_DIRECTORY.is_dir():
        raise SystemExit(f"this benchmark requires the sample files in {SAMPLES_DIRECTORY}")
    warnings.simplefilter("ignore")
    bank = build_clips_bank()
    pra.constants.set("num_threads", 1)
    print_machine()
    with restrict_to_one_core():
        for title, time_pair in (
            ("measured rooms; a loop of fftconvolve", time_measured_rooms),
            ("binaural; pyroomacoustics", time_binaural_rendering),
            ("default; with directivity and augmentation", time_augmentation),
        ):
            baseline_ms, comparison_ms = time_pair(bank, args.scenes)
            print(f"{title:44}{baseline_ms:8.2f} ms{comparison_ms:8.2f} ms ({comparison_ms / baseline_ms:.2f}×)")
    print(f"\n{'error at held-out directions, dB':40}" + "".join(f"{center_hz:7}" for center_hz in OCTAVES_HZ))
    for name in ("mit_kemar_normal_pinna.sofa", "FHK_HRIR_L2354.sofa", "3DTI_HRTF_IRC1008_128s_48000Hz.sofa"):
        print_interpolation_errors(name)
    print_interpolation_errors("EM32_Directivity.sofa", colatitude=True)


if __name__ == "__main__":
    main()
