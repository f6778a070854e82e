"""Measure the errors that the physics tests bound, over more scenes than the tests use."""

import sys
from pathlib import Path

import numpy as np
from common import WORKLOADS, build_clips_bank

import scenegen

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import physics

bank = build_clips_bank()
for recipe in ("pretrain", "sourcebank"):
    scenes = map(
        scenegen.simulate(WORKLOADS[recipe], bank, overrides={"seed": 1, "sources.count": 1}).scene, range(200)
    )
    errors_db = [
        physics.compute_rir_error_db(scene, scene.sources[0], scenegen.impulse_responses(scene)[0]) for scene in scenes
    ]
    print(f"{recipe}: RIR error: median {np.median(errors_db):.1f} dB, maximum {max(errors_db):.1f} dB")

for radius_deg in (3, 8, 13):
    simulation = scenegen.simulate(
        WORKLOADS["sourcebank"], bank, overrides={"sources.extended.radius_deg": radius_deg}, fields="point_count"
    )
    point_counts = np.concatenate([example["point_count"] for example in simulation[:500]])
    print(f"radius {radius_deg}°: {point_counts[point_counts > 0].mean():.1f} points")

anechoic_overrides = {"room.max_order": 0, "noise": None, "sources.count": 1, "sources.extended": None}
doa_errors_deg = [
    physics.compute_angle_deg(
        physics.estimate_doa(example["audio"], 48000), physics.PIXEL_VECTORS.reshape(-1, 3)[example["maps"].argmax()]
    )
    for example in scenegen.simulate(WORKLOADS["sourcebank"], bank, overrides=anechoic_overrides)[:200]
]
print(
    f"angle between estimated DOA and map peak: median {np.median(doa_errors_deg):.1f}°, maximum "
    f"{max(doa_errors_deg):.1f}°"
)
