"""Open the training and validation examples of a SAID stage."""

import numpy as np

from said.imaging.config import ImagingData
from said.model import FRAME_RATE, SAMPLE_RATE, WINDOW_S
from said.training.data import open_scenes
from said.training.splits import Role, get_recording_filter
from scenegen import ScenegenError, windows
from scenegen.datasets.examples import Examples
from scenegen.dcase.stairs.reader import RecordedWindows

_TRAINING_FIELDS = ["audio", "maps", "activity", "class_id"]
_MAX_COUNTED_SCENES = 512
_DURATION_LIMIT_S = 10  # The positional embedding of PaSST covers 9.9 s.


def open_imaging_data(data: ImagingData, role: Role, *, seed: int, fields: list[str] = _TRAINING_FIELDS) -> Examples:
    """Open the config section `data`. Recordings, long scenes and scenes without maps are cut into 2 s windows."""
    if data.recordings:
        return RecordedWindows(
            data.recordings,
            labels=data.labels,
            split=get_recording_filter(data, role),
            duration_s=WINDOW_S,
            sample_rate=SAMPLE_RATE,
            balance=data.balance,
            rotate=data.rotate,
            seed=seed,
        )
    scenes = open_scenes(data, role)
    recipe = scenes.recipe
    needs_windows = recipe.duration_s >= _DURATION_LIMIT_S or not recipe.targets.maps
    has_complete_frames = needs_windows or recipe.sample_count % (SAMPLE_RATE // FRAME_RATE) == 0
    if (recipe.array, recipe.sample_rate) != ("tetra", SAMPLE_RATE) or not has_complete_frames:
        raise ScenegenError(
            f"{data.store or data.recipe}: SAID requires array=tetra, sample_rate={SAMPLE_RATE} and a duration_s that "
            f"is a multiple of 0.1, got array={recipe.array}, sample_rate={recipe.sample_rate} and "
            f"duration_s={recipe.duration_s}"
        )
    if not needs_windows:
        return scenes.with_fields(fields)
    slot_count = min(scenes.available_fields["class_id"].shape[0], max(6, recipe.max_source_count))
    return windows(scenes, WINDOW_S, slot_count, fields=fields)


def count_active_frames(data: ImagingData, examples: Examples) -> np.ndarray:
    """Return the number of active frames [classes] in all recordings, or in the first 512 simulated examples."""
    if isinstance(examples, RecordedWindows):
        return examples.class_counts
    counts = np.zeros(len(examples.classes) + 1)  # Empty slots have the class ID −1, which selects the last element.
    for example in open_imaging_data(data, "data", seed=0, fields=["activity", "class_id"])[:_MAX_COUNTED_SCENES]:
        np.add.at(counts, example["class_id"], example["activity"].sum(axis=1))
    return counts[:-1]
