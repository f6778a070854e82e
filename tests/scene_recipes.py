"""Recipes and overrides that several test files use."""

SINGLE_MICROPHONE = {"baffle": "open", "capsules_m": [[0, 0, 0]]}
# Overrides of `starss` for a short scene with many overlapping and moving sources.
SHORT_TIMELINE = {
    "duration_s": 9,
    "room.rt60_s": 0.3,
    "timeline.overlap_shares": [1, 3, 5, 3],
    "sources.moving.share": 0.3,
}


def make_explicit_recipe(*sources, array_position=(2, 2, 1.5), **keys):
    """Return a recipe that has only `sources`, in an anechoic room of 6 × 5 × 3 m without noise."""
    return {
        "duration_s": 1.0,
        "room": {"length_m": 6, "width_m": 5, "height_m": 3, "max_order": 0},
        "pose": {"position_m": list(array_position), "azimuth_deg": 0},
        "sources": {"count": 0, "placed": list(sources)},
        "noise": None,
        **keys,
    }
