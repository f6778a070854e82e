"""Half-rate rendering of scenes that are band-limited to a quarter of their sample rate or less."""

from dataclasses import replace

import numpy as np

from scenegen.acoustics.filters import upsample_by_two
from scenegen.rendering.room_acoustics import get_room_acoustics
from scenegen.rendering.working_scene import WorkingScene
from scenegen.scene.records import Scene


def reduce_sample_rate(scene: WorkingScene) -> WorkingScene:
    """Return `scene` at half its sample rate if possible, and otherwise unchanged.

    That is impossible with a higher band limit, with white noise, and with measured or recorded data, which are
    loaded at the output rate.
    """
    rate, limit_hz = scene.sample_rate, scene.band_limit_hz
    if not limit_hz or limit_hz > rate / 4 or rate % 2:
        return scene
    is_measured = not get_room_acoustics(scene.room).supports_decimation or scene.array.is_measured
    if is_measured or (scene.noise and (scene.noise.recording or scene.noise.spectrum_db is None)):
        return scene
    limit_hz = limit_hz if limit_hz < rate / 4 else None
    return replace(scene, sample_rate=rate // 2, samples=(scene.samples + 1) // 2, decimation=2, band_limit_hz=limit_hz)


def restore_sample_rate(scene: Scene, audio: np.ndarray, *, is_dry: bool = False) -> np.ndarray:
    """Upsample `audio` [channels, samples] from the working rate to the rate of `scene`, if they differ.

    Unless `is_dry`, the high-frequency roll-off of the half-rate RIRs is compensated.
    """
    if audio.shape[1] == scene.samples:
        return audio
    return upsample_by_two(audio, scene.samples, compensate_roll_off=not is_dry)
