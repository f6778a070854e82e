"""Simulations: datasets that render the scenes of a recipe on demand."""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from random import Random
from typing import Any, Self

import numpy as np

from scenegen.acoustics.filters import compute_passband_hz
from scenegen.bank.clip_library import ClipLibrary, RecipeAudioFile
from scenegen.bank.format import DEFAULT_BANK, HOPS_PER_S, SYNTHETIC_NOTICE
from scenegen.bank.reader import open_bank
from scenegen.classes import STARSS_CLASSES, Classes, make_classes
from scenegen.datasets.examples import Scenes
from scenegen.fields import Example
from scenegen.recipe.loading import RecipeSource, flatten_overrides, load_recipe, read_user_keys
from scenegen.recipe.models import Recipe
from scenegen.recipe.sources import MAX_SPEED
from scenegen.rendering.audio import RENDERER_VERSION
from scenegen.rendering.event_rendering import has_same_rir
from scenegen.rendering.example import build_recipe_fields, build_scene_fields, make_example
from scenegen.sampling.clip_selection import ClipPools
from scenegen.sampling.excerpts import make_excerpt_at, restrict_excerpt
from scenegen.sampling.feasibility import validate_room_capacity
from scenegen.sampling.rir_targets import validate_rir_targets
from scenegen.sampling.scenes import sample_scene, validate_placement
from scenegen.sampling.unused_keys import describe_unused_file_keys, validate_overrides
from scenegen.scene.records import Excerpt, Scene, SoundEvent
from scenegen.scene.validation import validate_scene
from scenegen.support.errors import ScenegenError
from scenegen.support.system_resources import count_usable_cores, get_usable_memory, validate_memory_size
from scenegen.support.urls import is_url, resolve_local_path


def _infer_classes(recipe: Recipe, bank: str | PathLike[str]) -> Classes:
    """Return the classes of a recipe that plays only its `sources.placed` files, and so needs no bank.

    These are the bank's classes or else the STARSS23 classes, provided that they include every class that the recipe
    names. Otherwise they are the recipe's class names in sorted order.
    """
    names = {placed.class_name for placed in recipe.sources.placed if placed.class_name}
    has_bank = is_url(bank) or resolve_local_path(bank).exists()
    for classes in [*([open_bank(bank).classes] if has_bank else []), STARSS_CLASSES]:
        if all(name.isdecimal() or classes.find_id(name) is not None for name in names):
            return classes
    return make_classes(sorted(names), "sources.placed")


def load_recipe_with_library(
    recipe: RecipeSource, bank: str | PathLike[str], overrides: Mapping[str, Any] | None = None
) -> tuple[Recipe, ClipLibrary]:
    """Load and validate a recipe, and open the clips that it can play.

    The two are loaded together because the recipe's class names are validated against the bank's classes.
    """
    unresolved_recipe = load_recipe(recipe, overrides, classes=None)
    opened_bank = open_bank(bank) if unresolved_recipe.needs_bank else None
    classes = opened_bank.classes if opened_bank else _infer_classes(unresolved_recipe, bank)
    resolved = load_recipe(recipe, overrides, classes=classes)
    class_rules = (resolved.sources.by_class or {}).values()
    is_augmented = resolved.clips.augment or any(rules.augment for rules in class_rules)
    max_duration_s = resolved.duration_s * (MAX_SPEED if is_augmented else 1)
    audio_files = dict.fromkeys(
        RecipeAudioFile(placed.audio, classes.parse_id(placed.class_name or resolved.clips.classes[0]), max_duration_s)
        for placed in resolved.sources.placed
        if placed.audio
    )
    try:
        return resolved, ClipLibrary(opened_bank, classes, list(audio_files))
    except ScenegenError as error:
        raise ScenegenError(f"sources.placed: {error}") from None


def _limit_activity(scene: Scene, library: ClipLibrary, passband_hz: float) -> Scene:
    """Return `scene` with each source labeled active only while it has energy below `passband_hz`."""

    def limit_source(source: SoundEvent) -> SoundEvent:
        envelope = library.get_envelope(source.excerpt.clip, source.excerpt.speed, passband_hz)
        return replace(source, excerpt=restrict_excerpt(source.excerpt, envelope))

    return replace(scene, sources=tuple(map(limit_source, scene.sources)))


def _assign_distinct_source_ids(scene: Scene, *, require_single_rir: bool) -> Scene:
    """Return `scene` with a new `source_id` for each event that cannot use the stem of its current one.

    An event that the user copied retains its `source_id`. If it overlaps the original in time, the two are distinct
    sources. With `require_single_rir`, two events whose RIRs differ are distinct sources too.
    """
    events: list[SoundEvent] = []
    next_id = max((event.source_id for event in scene.sources), default=0) + 1
    for event in scene.sources:
        start, stop = event.excerpt.gates[0][0], event.excerpt.gates[-1][1]
        same_id = [previous for previous in events if previous.source_id == event.source_id]
        has_overlap = any(
            previous.excerpt.gates[0][0] < stop and start < previous.excerpt.gates[-1][1] for previous in same_id
        )
        if has_overlap or (require_single_rir and same_id and not has_same_rir(same_id[0], event)):
            event, next_id = replace(event, source_id=next_id), next_id + 1
        events.append(event)
    return replace(scene, sources=tuple(events))


class Simulation(Scenes):
    """The dataset that `simulate` returns. Scene `i` is a pure function of the recipe, the bank and `i`."""

    endless = True

    def __init__(self, recipe: Recipe, bank: ClipLibrary, fields: Iterable[str] | None = None) -> None:
        self.bank, self.classes, self._pools = bank, bank.classes, ClipPools(recipe, bank)
        super().__init__(recipe, build_recipe_fields(recipe, self._pools), fields)
        self._validate_memory()
        self.origin = {"bank_fingerprint": bank.fingerprint, "renderer_version": RENDERER_VERSION}

    def __reduce__(self) -> tuple[Any, ...]:
        return Simulation, (self.recipe, self.bank, self.fields)

    def with_fields(self, fields: Iterable[str]) -> Self:
        simulation = super().with_fields(fields)
        simulation._validate_memory()
        return simulation

    def __len__(self) -> int:
        return self.recipe.scenes

    def __repr__(self) -> str:
        return f"<scenegen simulation of {len(self):,} scenes from {self.bank.location}>"

    def _estimate_memory_bytes(self) -> float:
        """Estimate the memory for rendering one scene: its fields, the float32 mixture, and every source's RIR."""
        recipe, audio = self.recipe, self.available_fields["audio"]
        render_steps = {self.available_fields[name].render_step for name in self.fields}
        is_imaged = recipe.targets.is_imaged and {"maps", "image"} & set(self.fields)
        if render_steps <= {"labels"} and not is_imaged:
            return self.count_example_bytes()
        floats_per_channel = (
            recipe.sample_count + recipe.max_source_count * recipe.max_rir_length_s * recipe.sample_rate
        )
        return (
            self.count_example_bytes(exclude=["audio"])
            + audio.nbytes
            + 4 * (audio.shape[0] + 32 * bool(is_imaged)) * floats_per_channel
        )

    def _validate_memory(self) -> None:
        validate_memory_size(
            "one scene", self._estimate_memory_bytes(), "duration_s, sample_rate, the array's channels, or stems"
        )

    def compute_max_workers(self) -> int:
        """Return how many scenes this machine's cores and memory allow it to render in parallel."""
        return max(1, min(count_usable_cores(), int(get_usable_memory() / (2 * self._estimate_memory_bytes()))))

    def get_notices(self) -> list[str]:
        """Return the warnings about this recipe and bank that the user should see before using the scenes."""
        return [SYNTHETIC_NOTICE] * self.bank.synthetic + self._pools.notices

    def read_clip_rows(self) -> list[dict[str, str]]:
        return self.replace_checksums_with_names(self.bank.iter_clip_rows())

    def list_usable_clips(self) -> list[int]:
        """Return the clips.csv row indices of all clips that a scene could play."""
        return self._pools.list_usable_clips()

    def compute_labels(self, index: int, names: Sequence[str]) -> Example:
        """Return the label fields `names` of scene `index` without rendering its audio.

        The result also has `level_db`, before any attenuation that rendering would apply to avoid clipping.
        """
        scene = self.scene(index)
        example = make_example(scene, self.bank, self.available_fields, names, self.targets)
        return example | {"level_db": np.array([source.level_db for source in scene.sources])}

    def validate_clips(self, indices: Iterable[int]) -> None:
        """Raise ScenegenError if a clip that the scenes at `indices` play is corrupted in the bank."""
        for scene in (sample_scene(self.recipe, self._pools, index) for index in indices):
            for source in (*scene.sources, *scene.interferers):
                self.bank.get_samples(source.excerpt.clip)

    def scene(self, index: int) -> Scene:
        """Return the parameters of scene `index` without rendering it: the room, array pose, sources and noise.

        The result is a frozen dataclass. You can compare it, print it, modify it with `dataclasses.replace`, and pass
        it to `render`.

        >>> data = scenegen.simulate("pretrain", "data/starter")
        >>> data.scene(3) == data.scene(3), data.scene(3) == data.scene(4)
        (True, False)
        """
        return sample_scene(self.recipe, self._pools, self.normalize_index(index))

    def render(self, scene: Scene) -> Example:
        """Render a scene from `simulation.scene`, which you may have modified, and return its example.

        The labels are computed from the modified scene, and the arrays get more source slots if it has more sources
        than the recipe allows. An invalid scene, such as one with a source outside the room, raises `ScenegenError`.

        >>> from dataclasses import replace
        >>> data = scenegen.simulate("pretrain", "data/starter", overrides={"sources.count": 1})
        >>> scene = data.scene(0)
        >>> nearer = replace(scene.sources[0], position=(scene.sources[0].position + scene.array_position) / 2)
        >>> data.render(replace(scene, sources=[scene.sources[0], nearer]))["class_id"].shape
        (2,)
        """
        validate_scene(scene, self.bank)
        if (passband_hz := compute_passband_hz(scene.sample_rate, scene.band_limit_hz)) < self._pools.passband_hz:
            scene = _limit_activity(scene, self.bank, passband_hz)
            validate_scene(scene, self.bank)
        scene = _assign_distinct_source_ids(
            scene, require_single_rir=bool("dry" in self.recipe.stems and self.recipe.responses)
        )
        fields = build_scene_fields(scene, self.available_fields, self.recipe)
        validate_memory_size(
            "this scene",
            sum(fields[name].nbytes for name in self.fields) + 3 * fields["audio"].nbytes,
            "its sample count or its number of sources",
        )
        return self.finalize_example(make_example(scene, self.bank, fields, self.fields, self.targets))

    def excerpt(self, clip: int | str, *, start_s: float = 0.0) -> Excerpt:
        """Return an excerpt that plays `clip` from its beginning, starting `start_s` seconds into the scene.

        An excerpt specifies what a source plays and when. Assign it with `dataclasses.replace(source, excerpt=...)`.
        `clip` is a row index of the bank's clips.csv, or the value in its `source_id` column. The excerpt's `gates`
        are the (start, stop) intervals in which the clip is unmuted, in units of 10 ms from the start of the scene.

        >>> scenegen.simulate("pretrain", "data/starter").excerpt("knock/train/0", start_s=0.5).gates[0][0] >= 50
        True
        """
        if not 0 <= start_s < self.recipe.duration_s:
            raise ScenegenError(
                f"start_s must be >= 0 and < the scene's duration_s={self.recipe.duration_s:g}, got {start_s}"
            )
        clip_index, hop_count = self.bank.find_clip_index(clip), math.ceil(self.recipe.duration_s * HOPS_PER_S)
        if not (envelope := self._pools.get_envelope(clip_index)).any():
            raise ScenegenError(
                f"clip {clip} has no sound below {self._pools.passband_hz:,.0f} Hz, "
                "the upper edge of the recipe's passband; "
                "choose another clip, or increase the bandwidth (sample_rate, recorder.band_limit_hz)"
            )
        return make_excerpt_at(
            Random(0), clip_index, envelope, hop_count, start_s=start_s, gated=self._pools.is_gated(clip_index)
        )

    def get_stored(self, index: int) -> Example:
        scene = sample_scene(self.recipe, self._pools, index)
        return make_example(scene, self.bank, self.available_fields, self.fields, self.targets)


def open_simulation(
    recipe: RecipeSource, bank: str | PathLike[str], overrides: Mapping[str, Any] | None, fields: Iterable[str] | None
) -> Simulation:
    """Return the simulation of a recipe, after validating that its bank and its rooms can satisfy its keys."""
    resolved, library = load_recipe_with_library(recipe, bank, overrides)
    simulation = Simulation(resolved, library, fields)
    pools, override_keys = simulation._pools, flatten_overrides(overrides)
    validate_overrides(resolved, pools, override_keys)
    validate_rir_targets(resolved, pools)
    validate_room_capacity(resolved)
    validate_placement(resolved, pools)
    file_keys = {key: value for key, value in read_user_keys(recipe).items() if key not in override_keys}
    pools.notices += describe_unused_file_keys(resolved, pools, file_keys)
    return simulation


def simulate(
    recipe: RecipeSource,
    bank: str | PathLike[str] = DEFAULT_BANK,
    *,
    overrides: Mapping[str, Any] | None = None,
    fields: Iterable[str] | None = None,
) -> Simulation:
    """Return a dataset that renders the scenes of a recipe on demand, without writing to disk.

    `data[i]` is an example: a dict of NumPy arrays with the audio and labels of scene `i`. Its `audio` is float32
    [channels, samples], from −1 to 1. The same recipe, bank and index always give the same example.

    - `recipe` describes the distribution of scenes. It is the path of a YAML file, the name of a built-in recipe,
      or a mapping of recipe keys.
    - `bank` is the directory or URL of the source clips, as written by `scenegen bank build`.
    - `overrides` sets recipe keys by their dotted names, as `--set` does on the command line.
    - `fields` lists the arrays that each example contains, or is "all". docs/formats.md describes them.

    >>> data = scenegen.simulate("sourcebank", "data/starter", overrides={"duration_s": 1.0})
    >>> data[0]["audio"].shape, data.sample_rate
    ((4, 48000), 48000)
    >>> data.class_names[:2]
    ('female_speech', 'male_speech')
    """
    simulation = open_simulation(recipe, bank, overrides, fields)
    for notice in simulation.get_notices():
        warnings.warn(notice, stacklevel=2)
    return simulation
