"""Writes the archive of reference stores for a new RENDERER_VERSION: `python tests/reference_scenes.py`."""

import json
import tarfile
import tempfile
from pathlib import Path

import numpy as np
from helpers import ROOT, assert_command_succeeds, make_noise, write_audio

from scenegen.recipe.loading import load_recipe
from scenegen.rendering.audio import RENDERER_VERSION

CLASS_NAMES = ["male_speech", "footsteps", "music"]
COMMON = {"scenes": 3, "duration_s": 0.4, "sample_rate": 12000, "clips.classes": CLASS_NAMES}
PLACED = [
    {"class": "music", "azimuth_deg": [60, 120], "distance_m": 1.2, "start_s": 0.05},
    {"class": "footsteps", "path_m": [[0.5, 0.5, 0.3], [1, 0.5, 0.3]]},
]
CASES = {
    "point_sources": ("pretrain", {"clips.classes": ["male_speech"], "sources.count": [1, 4]}),
    "extended_sources": ("sourcebank", {"array": "foa"}),
    "reverberant": (
        "realistic",
        {"recorder.band_limit_hz": 3000, "sources.moving.share": 0.5, "clips.augment.speed": 1.1},
    ),
    "timeline": (
        "starss",
        {"scenes": 2, "duration_s": 3, "sample_rate": 8000, "timeline.length_s": [0.3, 1], "array": "foa"},
    ),
    "placed_sources": (
        "separation",
        {
            "scenes": 1,
            "array": "stereo",
            "sources.placed": PLACED,
            "sources.count": 0,
            "room.rt60_s": 0.2,
            "responses.length_s": 0.2,
        },
    ),
    "imaged_labels": ("stairs", {"sources.count": 2}),
    "measured_room": ("pretrain", {"clips.classes": CLASS_NAMES, "array": "foa", "sources.count": [1, 2]}),
}


def write_measured_room(directory):
    """Write FOA RIRs of a direct sound and a noise tail, and their manifest."""
    rows = ["path,room,azimuth_deg,elevation_deg,distance_m"]
    for azimuth_deg in (-150, -60, 20, 110):
        rir = 0.05 * make_noise(azimuth_deg, 0.1).reshape(-1, 4) * np.exp(-np.arange(1200) / 200)[:, None]
        rir[:70] = 0
        rir[70] = 0.5 * np.array([1, np.sin(np.radians(azimuth_deg)), 0, np.cos(np.radians(azimuth_deg))])
        write_audio(directory / f"{azimuth_deg}.wav", rir, 12000)
        rows.append(f"{azimuth_deg}.wav,office,{azimuth_deg},0,2")
    (directory / "directions.csv").write_text("\n".join(rows))


def write_archive(directory):
    for name in (*CLASS_NAMES, "interferers"):
        write_audio(directory / f"clips/train/{name}/a.wav", make_noise(name, 0.6) * np.hanning(28800))
    assert_command_succeeds(
        "bank",
        "build",
        "--folder",
        directory / "clips",
        "--license",
        "CC0",
        "--out",
        directory / "bank",
        "--workers",
        1,
    )
    write_measured_room(directory / "recipes/room")
    for name, (base, overrides) in CASES.items():
        recipe = load_recipe(base, COMMON | overrides).model_dump(mode="json")
        if name == "measured_room":
            recipe["room"] = {"measured": {"files": ["room/directions.csv"], "split": "none"}}
        (path := directory / f"recipes/{name}.yaml").write_text(json.dumps(recipe, indent=1))
        assert_command_succeeds(
            "run", path, "--bank", directory / "bank", "--out", directory / f"stores/{name}", "--workers", 1
        )
    with tarfile.open(ROOT / f"tests/released/renderer-{RENDERER_VERSION}.tar.xz", "x:xz") as archive:
        for name in ("bank", "recipes", "stores"):
            archive.add(directory / name, name)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        write_archive(Path(temporary_directory))
