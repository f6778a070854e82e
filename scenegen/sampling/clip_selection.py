"""Selection of classes, clips and voices from a bank. A clip is identified by its row index in the bank's clips.csv."""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from random import Random

import numpy as np

from scenegen.acoustics.arrays import EM32
from scenegen.acoustics.filters import compute_passband_hz
from scenegen.bank.clip_library import ClipLibrary
from scenegen.bank.format import HOPS_PER_S, INDEX_DTYPE
from scenegen.classes import INTERFERER, SPLITS
from scenegen.measured.noise_splits import select_recordings
from scenegen.measured.patterns import load_patterns
from scenegen.measured.recorded_noise import NoiseRecording, load_noise_recording
from scenegen.measured.rooms import RirSet, load_rir_sets
from scenegen.measured.splits import EmptySplitError
from scenegen.recipe.models import TYPICAL_EVENT_S, Recipe
from scenegen.recipe.sources import ClassRules
from scenegen.sampling.array_and_noise import make_array
from scenegen.sampling.random_streams import draw_index, pick_item
from scenegen.settings.distributions import search_cumulative_weights
from scenegen.support.errors import ScenegenError, format_names

_MAX_DRAW_ATTEMPTS = 16
_MAX_VOICE_ATTEMPTS = 8  # This nearly always finds an unused voice, which avoids scanning all clips of the class.


class MissingClipsError(ScenegenError):
    """The selected split of the bank lacks clips that the recipe needs."""


class ClipPools:
    """The clips, measured rooms and noise recordings that a recipe draws from.

    They are collected and validated once per recipe, because a bank may have thousands of classes.
    """

    def __init__(self, recipe: Recipe, library: ClipLibrary) -> None:
        self.library, self.classes, self._gated = library, library.classes, recipe.sources.gated
        self.clips_by_class = (
            library.bank.group_clips_by_class(recipe.clips.split, recipe.clips.prefer_corpora) if library.bank else {}
        )
        self.notices: list[str] = []  # Warnings for the user.
        self.passband_hz = compute_passband_hz(recipe.sample_rate, recipe.band_limit_hz)
        self._max_speed = recipe.max_speed
        self.array = make_array(recipe.array, recipe.sample_rate)
        # Imaging needs all channels of the em32, of which those of tetra are a subset.
        self._measurement_array = EM32 if recipe.targets.is_imaged else self.array
        try:
            self.rir_sets, self.noise_recordings = self._load_rir_sets(recipe), self._load_noise_recordings(recipe)
        except EmptySplitError as error:
            raise MissingClipsError(str(error)) from None
        self.has_patterns = any(load_patterns(recipe))
        self.explicit_clips = [self._resolve_explicit_clip(recipe, slot) for slot in range(len(recipe.sources.placed))]
        draws_classes = recipe.sources.count.high or any(class_id is None for class_id, _ in self.explicit_clips)
        self.class_rules: dict[int, ClassRules] = self._select_drawable_classes(recipe) if draws_classes else {}
        bank_clips = (clip for _, clip in self.explicit_clips if clip is not None and not library.is_file_clip(clip))
        self.explicit_groups = {int(self.clip_groups[clip]) for clip in bank_clips}
        self._clips_sorted_by_group: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self.class_ids = list(self.class_rules)
        self.class_weights = np.array([rules.weight for rules in self.class_rules.values()])
        self._cumulative_weights = list(accumulate(self.class_weights.tolist()))
        self.has_interferers = self._resolve_interferers(recipe)
        self._validate_passband()
        self.slot_count = self._count_slots(recipe)
        if timeline := recipe.timeline:
            self.mean_segment_lengths_s = np.array(
                [(rules.length_s or timeline.length_s).mean for rules in self.class_rules.values()]
            )

    @cached_property
    def clip_index(self) -> np.ndarray:
        """The bank's index, with one record per clip."""
        return self.library.bank.index if self.library.bank else np.zeros(0, INDEX_DTYPE)

    @cached_property
    def clip_groups(self) -> np.ndarray:
        """The group ID of each clip. For speech, a group is one speaker."""
        return self.clip_index["group"]

    def _load_rir_sets(self, recipe: Recipe) -> list[RirSet]:
        if not recipe.room.measured:
            return []
        rir_sets, notices = load_rir_sets(recipe, self._measurement_array)
        self.notices += notices
        for rir_set in rir_sets if recipe.sources.level_at == "1m" else ():
            if not rir_set.has_distances:
                raise ScenegenError(
                    f"sources.level_at: 1m needs distances, but the measured room {rir_set.name} has source "
                    "positions without one; set sources.level_at to array, "
                    "so that sources.level_db is the level at the array instead of at 1 m from the source"
                )
        if recipe.sources.extended or recipe.directivity_patterns:
            self.notices.append(
                "In measured rooms each source is a point source with the directivity of the measurement loudspeaker."
            )
        return rir_sets

    def _load_noise_recordings(self, recipe: Recipe) -> list[NoiseRecording]:
        if not (recipe.noise and recipe.noise.recordings):
            return []
        files, notices = select_recordings(recipe.noise, recipe.clips.split)
        self.notices += notices
        settings = recipe.noise, self._measurement_array, recipe.sample_rate, recipe.band_limit_hz
        return [load_noise_recording(file, *settings) for file in files]

    def _resolve_explicit_clip(self, recipe: Recipe, slot: int) -> tuple[int | None, int | None]:
        """Return the class ID and the clip of `sources.placed[slot]`. Each is None if it is drawn per scene."""
        source, key = recipe.sources.placed[slot], f"sources.placed.{slot}"
        class_id = self.classes.parse_id(source.class_name) if source.class_name else None
        if source.audio:
            if class_id is None:
                class_id = self.classes.parse_id(recipe.clips.classes[0])
                self.notices.append(f"{key} sets audio but no class, so it is labeled {recipe.clips.classes[0]}.")
            return class_id, self.library.get_file_clip_index(source.audio, class_id)
        if source.clip is None:
            if class_id is not None and class_id not in self.clips_by_class:
                raise MissingClipsError(f"{key}: {self._describe_missing_classes([class_id], recipe)}")
            return class_id, None
        try:
            clip = self.library.find_clip_index(source.clip)
            clip_class_id = int(self.clip_index["class_id"][clip])
        except (ScenegenError, IndexError) as error:
            raise ScenegenError(f"{key}.clip: {error}") from None
        split = SPLITS[self.clip_index["split"][clip]]
        split_key, allowed_split = (
            (f"{key}.split", source.split) if source.split else ("clips.split", recipe.clips.split)
        )
        if split != allowed_split:
            raise MissingClipsError(
                f"{key}.clip: {source.clip} is in the {split} split, but {split_key} is {allowed_split}. "
                f"To mix the splits, set {key}.split to {split}"
            )
        if class_id is None and clip_class_id == INTERFERER:
            raise ScenegenError(
                f"{key}: the clip {source.clip} is an interferer, which has no class; set {key}.class "
                "(interferers are unlabeled sounds outside the target classes)"
            )
        if class_id is not None and clip_class_id not in (class_id, INTERFERER):
            raise ScenegenError(
                f"{key}: the clip {source.clip} has the class {self.classes.get_name(clip_class_id)}, "
                f"not {source.class_name}; correct or remove {key}.class"
            )
        return clip_class_id if class_id is None else class_id, clip

    def _describe_missing_classes(self, class_ids: Sequence[int], recipe: Recipe) -> str:
        names = self._format_class_names(class_ids)
        return f"the bank {self.library.location} has no {names} clips in its {recipe.clips.split} split"

    def _format_class_names(self, class_ids: Sequence[int]) -> str:
        return format_names([self.classes.names[class_id] for class_id in class_ids])

    def _select_drawable_classes(self, recipe: Recipe) -> dict[int, ClassRules]:
        """Return the rules of each class of `clips.classes` that has a positive weight and clips in the split."""
        listed = {self.classes.parse_id(name): recipe.sources.get_class_rules(name) for name in recipe.clips.classes}
        if not (requested := {class_id: rules for class_id, rules in listed.items() if rules.weight}):
            raise ScenegenError(
                "sources.by_class: every class in clips.classes has a weight of 0; at least one must be positive"
            )
        if not (missing_ids := [class_id for class_id in requested if class_id not in self.clips_by_class]):
            return requested
        cause = self._describe_missing_classes(missing_ids, recipe)
        # Among hundreds of custom classes, some always have too few recordings to be in every split.
        if self.classes.is_custom and len(listed) == len(self.classes) and len(missing_ids) < len(requested):
            self.notices.append(f"Some classes are omitted from these scenes: {cause}.")
            return {class_id: rules for class_id, rules in requested.items() if class_id in self.clips_by_class}
        available = self._format_class_names([class_id for class_id in self.clips_by_class if class_id != INTERFERER])
        if not available:
            raise MissingClipsError(f"clips.classes: {cause}, nor clips of any other class")
        raise MissingClipsError(
            f"clips.classes: {cause}. To use the available classes: --set 'clips.classes=[{available}]'"
        )

    def _resolve_interferers(self, recipe: Recipe) -> bool:
        """Return whether scenes can have interferers. Raise if the recipe requires them and the bank has none."""
        if not (recipe.interferers and recipe.interferers.count.high):
            return False
        if INTERFERER in self.clips_by_class:
            return True
        remedy = "with --starter" if self.library.synthetic else "with a directory named interferers"
        cause = (
            f"the bank {self.library.location} has no interferers in its {recipe.clips.split} split; "
            f"to add some, rebuild it {remedy}"
        )
        if min_count := recipe.interferers.count.low:
            raise MissingClipsError(f"interferers.count is at least {min_count:g}, but {cause}")
        self.notices.append(f"These scenes have only labeled sources: {cause}.")
        return False

    def _count_slots(self, recipe: Recipe) -> int:
        """Return the maximum number of labeled events in a scene.

        An activity segment is filled with consecutive clips, so a timeline needs more slots if the clips are short.
        """
        if recipe.timeline is None or not self.class_rules:
            return recipe.slot_count
        hops, gap_s = self.clip_index["hops"], 1 / recipe.targets.frame_rate
        event_durations_s = {
            self.classes.names[class_id]: float(hops[self.clips_by_class[class_id]].mean()) / HOPS_PER_S + gap_s
            for class_id in self.class_rules
        }
        max_rate = recipe.timeline.max_events_per_minute
        if max_rate and max_rate < (expected_rate := recipe.estimate_events_per_minute(event_durations_s)):
            raise ScenegenError(
                f"timeline.max_events_per_minute is {max_rate:g}, but the clips of {self.library.location} give about "
                f"{expected_rate:.0f} events per minute; increase it, or set it to null"
            )
        return recipe.count_slots({name: min(seconds, TYPICAL_EVENT_S) for name, seconds in event_durations_s.items()})

    def _list_drawn_classes(self) -> set[int]:
        """Return the IDs of the classes from which clips are drawn at random."""
        class_ids = {*self.class_ids, *[INTERFERER] * self.has_interferers}
        return class_ids | {class_id for class_id, clip in self.explicit_clips if class_id is not None and clip is None}

    def list_usable_clips(self) -> list[int]:
        """Return all clips that a scene of the recipe may play."""
        drawn = (clip for class_id in self._list_drawn_classes() for clip in self.clips_by_class[class_id].tolist())
        return sorted({*drawn, *(clip for _, clip in self.explicit_clips if clip is not None)})

    def draw_class(self, rng: Random) -> int:
        """Draw a class ID with a probability proportional to the class's weight."""
        return self.class_ids[search_cumulative_weights(self._cumulative_weights, rng.random())]

    def get_envelope(self, clip: int, speed: float = 1.0) -> np.ndarray:
        """Return the envelope of the part of a clip that lies within the recipe's passband."""
        return self.library.get_envelope(clip, speed, self.passband_hz)

    def _is_in_passband(self, clip: int) -> bool:
        return bool(self.library.get_envelope(clip, 1.0, self.passband_hz / self._max_speed).any())

    def _find_audible_clip(self, candidates: np.ndarray, start: int = 0) -> int | None:
        """Return the first of `candidates`, cyclically from the index `start`, that has sound within the passband."""
        clips = (int(candidates[(start + step) % len(candidates)]) for step in range(len(candidates)))
        return next(filter(self._is_in_passband, clips), None)

    def _validate_passband(self) -> None:
        cause = f"no sound below {self.passband_hz / self._max_speed:,.0f} Hz"
        remedy = "increase sample_rate or recorder.band_limit_hz"
        if self._max_speed > 1:
            remedy += ", or reduce augment.speed"
        for slot, (_, clip) in enumerate(self.explicit_clips):
            if clip is not None and not self._is_in_passband(clip):
                raise ScenegenError(f"sources.placed.{slot} has {cause}; {remedy}")
        for class_id in self._list_drawn_classes():
            if self._find_audible_clip(self.clips_by_class[class_id]) is None:
                raise MissingClipsError(f"the clips of {self.classes.get_name(class_id)} have {cause}; {remedy}")

    def _draw_audible_clip(self, rng: Random, candidates: np.ndarray) -> int | None:
        """Draw one of `candidates` that has sound within the passband, or return None if there is none."""
        for _ in range(_MAX_DRAW_ATTEMPTS):  # Rejection sampling keeps the audible clips equally likely.
            if self._is_in_passband(clip := int(pick_item(rng, candidates))):
                return clip
        return self._find_audible_clip(candidates, draw_index(rng, len(candidates)))

    def draw_clip(self, rng: Random, class_id: int, candidates: np.ndarray | None = None) -> int:
        """Draw a clip of the class, from `candidates` if any of those is audible."""
        clip = self._draw_audible_clip(rng, candidates) if candidates is not None and len(candidates) else None
        if clip is None:
            clip = self._draw_audible_clip(rng, self.clips_by_class[class_id])
        assert clip is not None
        return clip

    def get_group_clips(self, class_id: int, group: int) -> np.ndarray:
        """Return the clips of the class that belong to `group`."""
        if class_id not in self._clips_sorted_by_group:
            clips = self.clips_by_class[class_id]
            clips = clips[np.argsort(self.clip_groups[clips], kind="stable")]
            self._clips_sorted_by_group[class_id] = clips, self.clip_groups[clips]
        clips, groups = self._clips_sorted_by_group[class_id]
        return clips[slice(*groups.searchsorted([group, group + 1]))]

    def is_gated(self, clip: int) -> bool:
        """Return whether the clip is muted while its label is inactive. An `audio` file of the recipe never is."""
        return self._gated and not self.library.is_file_clip(clip)


class VoiceSelector:
    """Draws the clips of one scene so that each talker keeps one voice, and talkers differ in voice if possible.

    A voice is a `group` of the bank, such as one speaker of VCTK.
    """

    def __init__(self, pools: ClipPools) -> None:
        self._pools = pools
        self._group_by_source_id: dict[int, int] = {}

    def _draw_unused_voice_clip(self, rng: Random, class_id: int) -> int:
        """Draw a clip of a voice that the scene does not use yet, or of any voice if all are used."""
        pools, used_groups = self._pools, {*self._group_by_source_id.values(), *self._pools.explicit_groups}
        for _ in range(_MAX_VOICE_ATTEMPTS):
            if pools.clip_groups[clip := pools.draw_clip(rng, class_id)] not in used_groups:
                return clip
        clips = pools.clips_by_class[class_id]
        candidates = clips[~np.isin(pools.clip_groups[clips], list(used_groups))]
        return pools.draw_clip(rng, class_id, candidates) if len(candidates) else clip

    def draw_clip(self, rng: Random, class_id: int, source_id: int) -> int:
        """Draw a clip of the class. For speech, it has the voice of the earlier clips of `source_id`."""
        if class_id not in self._pools.classes.speech_ids:
            return self._pools.draw_clip(rng, class_id)
        if source_id not in self._group_by_source_id:
            clip = self._draw_unused_voice_clip(rng, class_id)
            self._group_by_source_id[source_id] = int(self._pools.clip_groups[clip])
            return clip
        candidates = self._pools.get_group_clips(class_id, self._group_by_source_id[source_id])
        return self._pools.draw_clip(rng, class_id, candidates)
