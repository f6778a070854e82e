"""The starter bank: synthetic sounds of the 13 classes and interferers, so that scenegen runs without a download."""

import numpy as np

from scenegen.bank.class_mapping import ClassMapper
from scenegen.bank.recordings import Listing, Recording
from scenegen.bank.starter import household, interferers, music, voices
from scenegen.classes import SPLITS

CLIPS_PER_CLASS = {"train": 48, "validation": 8, "test": 12}

# The order of the entries is part of the random seeds, and must not change.
_SYNTHESIZERS = {
    "female_speech": voices.synthesize_female_speech,
    "male_speech": voices.synthesize_male_speech,
    "clapping": household.synthesize_clapping,
    "telephone": household.synthesize_telephone,
    "laughter": voices.synthesize_laughter,
    "domestic_sounds": household.synthesize_appliance,
    "footsteps": household.synthesize_footsteps,
    "door": household.synthesize_door,
    "music": music.synthesize_music,
    "musical_instrument": music.synthesize_instrument,
    "water_tap": household.synthesize_water_tap,
    "bell": household.synthesize_bell,
    "knock": household.synthesize_knock,
    "interferer": interferers.synthesize_interferer,
}


def list_starter_recordings(class_mapper: ClassMapper | None = None) -> Listing:
    """Yield the starter recordings of the classes that `class_mapper` knows, and the interferers."""
    for class_name in _SYNTHESIZERS:
        if (class_id := (class_mapper or ClassMapper()).find_class_id(class_name)) is None:
            continue
        for split, clip_count in CLIPS_PER_CLASS.items():
            for clip_index in range(clip_count):
                source_id = f"{class_name}/{split}/{clip_index}"
                yield Recording(
                    "starter",
                    source_id,
                    class_id,
                    f"starter:{source_id}",
                    path=None,
                    license="CC0 1.0",
                    attribution="synthesized by scenegen",
                    split=split,
                )


def synthesize_recording(recording: Recording) -> np.ndarray:
    """Return the float32 mono signal of a starter recording at `BANK_RATE`, seeded by its `source_id`."""
    class_name, split, clip_index = recording.source_id.split("/")
    rng = np.random.default_rng([list(_SYNTHESIZERS).index(class_name), SPLITS.index(split), int(clip_index)])
    signal = _SYNTHESIZERS[class_name](rng)
    return (0.5 * signal / np.abs(signal).max()).astype(np.float32)
