"""Sampling of each source's playback speed, equalizer and directivity."""

from dataclasses import replace
from random import Random
from typing import NamedTuple

import numpy as np

from scenegen.acoustics import BANDS_HZ
from scenegen.classes import INTERFERER
from scenegen.measured.patterns import load_pattern
from scenegen.recipe.measured import Directivity
from scenegen.recipe.models import Recipe
from scenegen.recipe.sources import DEFAULT_CLASS_RULES, ClassRules
from scenegen.sampling import stream_names
from scenegen.sampling.clip_selection import ClipPools
from scenegen.sampling.random_streams import RngFactory
from scenegen.scene.records import Excerpt, SoundEvent

_EQ_KNOT_COUNT = 5  # spread from the lowest band to the highest, so that the gain curve is smooth


class Augmentation(NamedTuple):
    """A playback speed, and an equalizer gain for each octave band."""

    speed: float = 1.0
    eq_db: tuple[float, ...] = ()

    def augment_excerpt(self, excerpt: Excerpt) -> Excerpt:
        """Return `excerpt` with these settings. It must have been cut from the clip's envelope at this `speed`."""
        return excerpt if self is _NO_AUGMENTATION else replace(excerpt, speed=self.speed, eq_db=self.eq_db)


_NO_AUGMENTATION = Augmentation()


def _get_class_rules(recipe: Recipe, pools: ClipPools, class_id: int) -> ClassRules:
    if class_id == INTERFERER:
        return DEFAULT_CLASS_RULES
    return recipe.sources.get_class_rules(pools.classes.names[class_id])


def _sample_eq(rng: Random, max_gain_db: float) -> tuple[float, ...]:
    """Return a gain in dB for each octave band, interpolated between knots within ±`max_gain_db`."""
    knots = [rng.uniform(-max_gain_db, max_gain_db) for _ in range(_EQ_KNOT_COUNT)]
    return tuple(np.interp(np.linspace(0, _EQ_KNOT_COUNT - 1, len(BANDS_HZ)), range(_EQ_KNOT_COUNT), knots).tolist())


def sample_augmentation(
    recipe: Recipe, pools: ClipPools, get_rng: RngFactory, class_id: int, stream_key: int | str
) -> Augmentation:
    """Sample an augmentation. Equal values of `stream_key` give equal results, so that a talker's voice is constant."""
    if not (recipe.clips.augment or recipe.sources.by_class):
        return _NO_AUGMENTATION
    override, default = _get_class_rules(recipe, pools, class_id).augment, recipe.clips.augment
    speeds = (override and override.speed) or (default and default.speed)
    max_gain_db = override.eq_db if override and override.eq_db is not None else default and default.eq_db
    if not (speeds or max_gain_db):
        return _NO_AUGMENTATION
    speed = speeds.draw_value(get_rng(stream_names.SPEED.format(stream_key))) if speeds else 1.0
    eq_db = _sample_eq(get_rng(stream_names.EQUALIZER.format(stream_key)), max_gain_db) if max_gain_db else ()
    return Augmentation(speed, eq_db)


def assign_directivity(event: SoundEvent, recipe: Recipe, pools: ClipPools, get_rng: RngFactory) -> SoundEvent:
    """Return `event` with the pattern of its class and the orientation of its source, which is constant in a scene."""
    override, default = _get_class_rules(recipe, pools, event.class_id).directivity, recipe.sources.directivity
    if not (override or default):
        return event
    pattern = (override and override.resolved_pattern) or (default and default.resolved_pattern) or "voice"
    is_interferer = event.class_id == INTERFERER
    facing_deg = sample_facing_deg(recipe, override, get_rng, event.source_id, is_interferer=is_interferer)
    return replace(event, pattern=load_pattern(pattern), facing_deg=facing_deg)


def sample_facing_deg(
    recipe: Recipe, class_directivity: Directivity | None, get_rng: RngFactory, source_id: int, *, is_interferer: bool
) -> float:
    """Return the yaw of a source to its left, where 0 faces the array. This needs no bank, so exports can call it."""
    sections = [section for section in (class_directivity, recipe.sources.directivity) if section]
    if not sections:
        return 0.0
    distribution = next((section.facing_deg for section in sections if section.facing_deg), None)
    rng = get_rng(stream_names.FACING.format(is_interferer, source_id))
    return distribution.draw_value(rng) if distribution else rng.uniform(-180, 180)
