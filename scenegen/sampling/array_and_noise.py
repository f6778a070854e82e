"""Construction of a recipe's microphone array, and sampling of a scene's microphone gains and background noise."""

from collections.abc import Sequence
from functools import lru_cache
from random import Random

import numpy as np

from scenegen.acoustics import BANDS_HZ
from scenegen.acoustics.arrays import ARRAYS, MicrophoneArray, OpenArray, RigidSphereArray, make_a_format_array
from scenegen.acoustics.directions import vectors_to_directions
from scenegen.measured.receivers import load_measured_array
from scenegen.measured.recorded_noise import NoiseRecording
from scenegen.recipe.measured import MeasuredArray
from scenegen.recipe.models import AnyArray, Recipe
from scenegen.sampling import stream_names
from scenegen.sampling.random_streams import (
    RngFactory,
    draw_seed,
    make_rng_factory,
)
from scenegen.scene.records import Noise
from scenegen.settings.distributions import select_weighted_index
from scenegen.support.errors import ScenegenError


@lru_cache(maxsize=8)
def make_array(settings: AnyArray, sample_rate: int) -> MicrophoneArray:
    """Return the array that `settings`, the value of the recipe key `array`, describes."""
    if isinstance(settings, str):
        return ARRAYS[settings]
    if isinstance(settings, MeasuredArray):
        return load_measured_array(settings, sample_rate)
    angles_deg = settings.capsules_deg or tuple(
        map(tuple, vectors_to_directions(np.array(settings.capsules_m)).tolist())
    )
    radii_m = settings.radii_m
    if settings.baffle == "rigid":
        return RigidSphereArray(angles_deg, (sum(radii_m) / len(radii_m),) * len(radii_m))
    if not settings.pattern:
        return OpenArray(angles_deg, tuple(radii_m))
    return OpenArray(angles_deg, tuple(radii_m), settings.omni_weights, settings.aims_deg or angles_deg)


def try_make_array(settings: AnyArray, sample_rate: int) -> MicrophoneArray | None:
    """Return the array, or None if it cannot be loaded. A store must be readable without its array's SOFA file."""
    try:
        return make_array(settings, sample_rate)
    except ScenegenError:
        return None


def sample_array(recipe: Recipe, get_rng: RngFactory, array: MicrophoneArray) -> MicrophoneArray:
    """Return `array`, or an A-format array with a random radius if `recorder.foa_radius_m` applies."""
    radius_m = recipe.recorder.foa_radius_m if recipe.recorder and array.is_foa else None
    return (
        make_a_format_array(round(1000 * radius_m.draw_value(get_rng(stream_names.FOA_RADIUS)))) if radius_m else array
    )


def sample_microphone_gains(recipe: Recipe, get_rng: RngFactory, array: MicrophoneArray) -> np.ndarray | None:
    """Return linear gains [microphones, 1], or None if there is no gain mismatch.

    Each gain is seeded by the microphone's position, so that the channels of `tetra` stay a subset of those of `em32`.
    """
    mismatch_db = recipe.recorder.gain_mismatch_db if recipe.recorder else 0
    if not mismatch_db or not array.has_microphones:
        return None
    positions = np.rint(array.microphone_positions_m * 1e4).astype(int).tolist()
    # Coincident microphones are distinguished by their channel index.
    keys = [key if key not in positions[:channel] else [*key, channel] for channel, key in enumerate(positions)]
    gains_db = (get_rng(stream_names.MICROPHONE_GAIN.format(key)).uniform(-mismatch_db, mismatch_db) for key in keys)
    return np.array([[10 ** (gain_db / 20)] for gain_db in gains_db], np.float32)


def _start_noise_stream(recipe: Recipe, get_rng: RngFactory) -> tuple[float, Random]:
    """Return the SNR in dB, which is the first draw of the noise stream, and the generator for the remaining draws."""
    assert recipe.noise
    rng = get_rng(stream_names.NOISE)
    return recipe.noise.snr_db.draw_value(rng), rng


def sample_snr_db(recipe: Recipe, index: int) -> float:
    """Return the SNR of the scene `index` without sampling the scene, which would require the bank."""
    return _start_noise_stream(recipe, make_rng_factory(recipe, index))[0]


def sample_noise(
    recipe: Recipe, get_rng: RngFactory, recordings: Sequence[NoiseRecording], array: MicrophoneArray
) -> Noise | None:
    """Return the scene's background noise: one of `recordings`, weighted by length, or else synthetic noise."""
    if (settings := recipe.noise) is None:
        return None
    snr_db, rng = _start_noise_stream(recipe, get_rng)
    level_db, seed = recipe.sources.level_db.draw_value(rng), draw_seed(rng)
    if recordings:
        index = select_weighted_index((recording.sample_count for recording in recordings), rng.random())
        return Noise(snr_db, level_db, seed, None, recordings[index], rng.uniform(-180, 180) * array.is_ambisonic)
    if settings.field == "white":
        return Noise(snr_db, level_db, seed, None)
    slope_db, ripple_db = settings.slope_db_per_octave.draw_value(rng), settings.ripple_db
    band_gains_db = tuple(slope_db * octave + rng.uniform(-ripple_db, ripple_db) for octave in range(len(BANDS_HZ)))
    return Noise(snr_db, level_db, seed, band_gains_db)
