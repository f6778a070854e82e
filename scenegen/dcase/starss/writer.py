"""Converting a simulated scene to the label files of STARSS23."""

import numpy as np

from scenegen.classes import Classes
from scenegen.dcase import FRAME_RATE
from scenegen.dcase.starss.boxes import format_boxes
from scenegen.dcase.starss.reader import labels_to_events
from scenegen.fields import Example, count_frames
from scenegen.recipe.models import Recipe
from scenegen.targets.person_boxes import PERSON_BOX_FIELDS, simulate_person_boxes

EVENT_FIELDS = ("audio", "activity", "class_id", "source_id", "direction", "distance")
FIELDS = (*EVENT_FIELDS, *PERSON_BOX_FIELDS)


def example_to_events(example: Example, recipe: Recipe, classes: Classes) -> np.ndarray:
    """Return the label rows of `example`. As in STARSS23, people are numbered from 1 and all other sources are 0."""
    sources = np.where(np.isin(example["class_id"], classes.human_ids), example["source_id"] + 1, 0)
    return labels_to_events(example | {"source_id": sources}, recipe.targets.frame_rate)


def format_example_boxes(example: Example, recipe: Recipe, classes: Classes) -> bytes:
    """Return the CSV of simulated person boxes for `example`, resampled to 100 ms frames."""
    frame_rate = recipe.targets.frame_rate
    frames = (
        (np.arange(count_frames(recipe.frame_count / frame_rate, FRAME_RATE)) + 0.5) * frame_rate / FRAME_RATE
    ).astype(int)
    return format_boxes(simulate_person_boxes(example, classes)[frames.clip(max=recipe.frame_count - 1)])
