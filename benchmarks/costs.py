"""Measure the cost of each setting of `realistic`, as the render time with it changed relative to the default."""

from common import build_clips_bank, compare_timings, print_machine, restrict_to_one_core

import scenegen

CHANGES = {
    "no lead-in": {"sources.lead_in_s": 0},
    "no directivity": {"sources.directivity": None, "sources.by_class": None},
    "ideal FOA": {"recorder.foa_radius_m": None},
    "augmented clips": {"clips.augment": {"speed": {"log_uniform": [0.75, 1.33]}, "eq_db": 12}},
    "no extended sources": {"sources.extended": None},
    "no movement": {"sources.moving": None},
    "no interferers": {"interferers": None},
}


def main():
    bank = build_clips_bank()
    print_machine()
    with restrict_to_one_core():
        for name, change in CHANGES.items():
            simulations = [
                scenegen.simulate("realistic", bank, overrides={"array": "foa"} | overrides)
                for overrides in ({}, change)
            ]
            simulations[1][:100], simulations[0][:100]  # This warms up the tables for each microphone radius.
            default_ms, changed_ms = compare_timings(200, *(simulation.__getitem__ for simulation in simulations))
            print(f"{name:24}{changed_ms / default_ms:6.2f}")


if __name__ == "__main__":
    main()
