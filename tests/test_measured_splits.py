"""The splits of noise recordings and measured rooms."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
from measured_files import RATE, write_rir_manifest

from scenegen.acoustics.arrays import FOA
from scenegen.classes import SPLITS
from scenegen.measured.noise_splits import select_recordings
from scenegen.measured.rooms import load_rir_sets
from scenegen.measured.splits import EmptySplitError
from scenegen.recipe.loading import load_recipe

NOISE_RATE, RECORDING_COUNT = 16000, 20


def make_noise(seed):
    """Return 3 s of noise. From the seed RECORDING_COUNT on, a louder 200 Hz hum is added."""
    hum = 0.1 * np.sin(2 * np.pi * 200 * np.arange(3 * NOISE_RATE) / NOISE_RATE + seed)
    return hum * (seed >= RECORDING_COUNT) + np.random.default_rng(seed).normal(0, 0.02, 3 * NOISE_RATE)


def write_noise(path, samples, sample_rate=NOISE_RATE):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, sample_rate)
    return str(path)


def get_noise_splits(paths):
    """Return the split of each file that any split uses, by its name."""
    noise, splits = load_recipe({"noise": {"recordings": paths}}).noise, {}
    for split in SPLITS:
        with suppress(EmptySplitError):
            splits |= {file.name: split for file in select_recordings(noise, split)[0]}
    return splits


def get_room_splits(manifest_paths):
    splits = {}
    for split in SPLITS:
        room = {"measured": {"files": list(map(str, manifest_paths)), "check_directions": False}}
        recipe = load_recipe({"array": "foa", "sample_rate": RATE, "room": room, "clips": {"split": split}})
        with suppress(EmptySplitError):
            splits |= {rir_set.name: split for rir_set in load_rir_sets(recipe, FOA)[0]}
    return splits


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    directory = tmp_path_factory.mktemp("noise")
    return [write_noise(directory / f"{seed}.wav", make_noise(seed)) for seed in range(RECORDING_COUNT)]


def test_the_split_of_a_recording_is_independent_of_other_recordings(originals):
    splits = get_noise_splits(originals)
    assert len(splits) == RECORDING_COUNT and len(set(splits.values())) > 1
    assert all(get_noise_splits([path]).items() <= splits.items() for path in originals)


COPIES = {
    "flac": lambda stem, samples: write_noise(stem.with_suffix(".flac"), samples),
    "ogg": lambda stem, samples: write_noise(stem.with_suffix(".ogg"), samples),
    "resampled": lambda stem, samples: write_noise(stem.with_suffix(".wav"), soxr.resample(samples, 2, 3) / 2, 24000),
    "excerpt": lambda stem, samples: write_noise(stem.with_suffix(".wav"), samples[7001:45000]),
}


@pytest.mark.parametrize("kind", COPIES)
def test_a_copy_of_a_recording_does_not_leak_into_another_split(originals, tmp_path, kind):
    copies = [COPIES[kind](tmp_path / f"copy{seed}", make_noise(seed)) for seed in range(RECORDING_COUNT)]
    before, after = get_noise_splits(originals), get_noise_splits(originals + copies)
    assert before.items() <= after.items()
    for seed, path in enumerate(copies):
        assert after.get(Path(path).name) in (before[f"{seed}.wav"], None)
    assert kind == "excerpt" or len(after) >= 2 * RECORDING_COUNT - 2


def test_parts_of_a_recording_have_one_split_regardless_of_directory(tmp_path):
    names = {f"site{seed // 2}_part{seed % 2}.wav": seed for seed in range(RECORDING_COUNT)}
    paths = [write_noise(tmp_path / SPLITS[seed % 3] / name, make_noise(seed)) for name, seed in names.items()]
    splits = get_noise_splits(paths)
    assert len(splits) == len(names) and len(set(splits.values())) > 1
    assert all(splits[name] == splits[name.replace("part1", "part0")] for name in names)


def test_a_common_hum_does_not_make_recordings_duplicates(tmp_path):
    seeds = range(RECORDING_COUNT, 2 * RECORDING_COUNT)
    splits = get_noise_splits([write_noise(tmp_path / f"{seed}.wav", make_noise(seed)) for seed in seeds])
    assert len(splits) == RECORDING_COUNT and len(set(splits.values())) > 1


@pytest.fixture(scope="module")
def manifest_paths(tmp_path_factory):
    directory = tmp_path_factory.mktemp("rooms")
    return [
        write_rir_manifest(directory / name, [name], [(0, 0), (90, 10)]) for name in (f"room{i}_" for i in range(12))
    ]


def test_the_split_of_a_room_is_independent_of_other_rooms(manifest_paths):
    splits = get_room_splits(manifest_paths)
    assert len(splits) == len(manifest_paths) and len(set(splits.values())) > 1
    assert all(get_room_splits([manifest_path]).items() <= splits.items() for manifest_path in manifest_paths)


def test_a_renamed_resampled_rir_does_not_leak_into_another_split(manifest_paths, tmp_path):
    lines = ["path,room,azimuth,elevation"]
    for manifest_path in manifest_paths:
        name = manifest_path.parent.name
        rir = soundfile.read(manifest_path.parent / f"{name}1.wav")[0]
        soundfile.write(tmp_path / f"{name}.flac", soxr.resample(rir, RATE, 44100) / 2, 44100, "PCM_24")
        lines.append(f"{name}.flac,copy of {name},90,10")
    (copies := tmp_path / "directions.csv").write_text("\n".join(lines))
    before, copies_only, after = map(get_room_splits, (manifest_paths, [copies], [*manifest_paths, copies]))
    assert after == before | {name: split for name, split in copies_only.items() if before[name[8:]] == split}
    assert len(after) < 2 * len(manifest_paths)
