"""The renderer's copy of a scene, which may have a lower sample rate than the output."""

from dataclasses import dataclass

import numpy as np

from scenegen.acoustics.arrays import Receiver
from scenegen.scene.records import Scene


@dataclass(frozen=True, eq=False, repr=False)
class WorkingScene(Scene):
    """A scene whose `sample_rate` and `samples` are those at which it is rendered."""

    decimation: int = 1  # the output sample rate divided by `sample_rate`
    is_imaging: bool = False  # whether only the bands of the acoustic image are needed

    @property
    def receiver(self) -> Receiver:
        return Receiver(
            self.array, self.array_position, self.array_rotation, self.sample_rate, self.decimation, self.is_imaging
        )

    def allocate_audio(self) -> np.ndarray:
        """Return float32 zeros [channels, samples]."""
        return np.zeros((self.array.channel_count, self.samples), np.float32)


def make_working_scene(scene: Scene) -> WorkingScene:
    """Return `scene` as a `WorkingScene` at its output sample rate."""
    return WorkingScene(**vars(scene))
