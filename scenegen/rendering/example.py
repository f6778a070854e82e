"""The shapes of the arrays of an example, and the steps that fill them."""

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import cast

from scenegen.acoustics import BANDS_HZ
from scenegen.bank.clip_library import ClipLibrary
from scenegen.fields import FIELDS, Example, Field, build_fields, count_frames
from scenegen.recipe.models import Recipe, Targets
from scenegen.recipe.rooms import MAX_CORNERS
from scenegen.rendering.audio import render_audio
from scenegen.rendering.imaging import fill_image
from scenegen.rendering.stems import fill_rirs, fill_stems
from scenegen.sampling.clip_selection import ClipPools
from scenegen.scene.records import Scene
from scenegen.targets.labels import OPTIONAL_LABELS, fill_labels
from scenegen.targets.maps import draw_maps


def _is_field_enabled(recipe: Recipe, field: Field) -> bool:
    """Return whether `recipe` enables `field`, whose `recipe_key` is empty, `key` or `key=item`."""
    key, _, item = field.recipe_key.partition("=")
    value = reduce(getattr, key.split("."), recipe) if key else True
    return field.render_step != "windows" and bool(item in cast(tuple, value) if item else value)


def build_recipe_fields(recipe: Recipe, pools: ClipPools) -> dict[str, Field]:
    """Return the fields that each scene of `recipe` has, with their shapes."""
    tap_count = recipe.rir_tap_count
    if recipe.responses and not recipe.responses.length_s:
        tap_count += pools.array.measured_filter_length
        tap_count = max(
            [tap_count * recipe.has_simulated_rooms, *(rir_set.max_tap_count for rir_set in pools.rir_sets)]
        )
    sizes = {
        "channel": pools.array.channel_count,
        "sample": recipe.sample_count,
        "slot": pools.slot_count,
        "frame": recipe.frame_count,
        "pose": recipe.pose_count,
        "source": recipe.max_source_count,
        "interferer_slot": recipe.interferer_slot_count,
        "band": len(BANDS_HZ),
        "corner": MAX_CORNERS,
        "point": recipe.max_points,
        "tap": tap_count,
    }
    return build_fields(
        (name for name in FIELDS if _is_field_enabled(recipe, FIELDS[name])), sizes, class_id=pools.classes.dtype
    )


def build_scene_fields(scene: Scene, fields: Mapping[str, Field], recipe: Recipe) -> dict[str, Field]:
    """Return the `fields` of `recipe`, resized for an edited `scene`. No field has fewer slots than in the recipe."""
    recipe_sizes = {
        name: size for field in fields.values() for name, size in zip(field.dimensions, field.shape, strict=True)
    }
    scene_sizes = {
        "slot": len(scene.sources),
        "source": max((source.source_id + 1 for source in scene.sources), default=0),
        "interferer_slot": len(scene.interferers),
        "point": max((len(source.patch.gains) for source in scene.sources), default=0),
    }
    has_recipe_length = (scene.samples, scene.sample_rate) == (recipe.sample_count, recipe.sample_rate)
    frame_count = recipe.frame_count if has_recipe_length else count_frames(scene.duration_s, recipe.targets.frame_rate)
    has_frame_poses = (
        recipe_sizes["pose"] > 1 or recipe.targets.is_imaged or any(source.trajectory for source in scene.sources)
    )
    sizes = {name: max(size, recipe_sizes.get(name, 0)) for name, size in scene_sizes.items()}
    sizes |= {
        "channel": scene.array.channel_count,
        "sample": scene.samples,
        "frame": frame_count,
        "pose": frame_count if has_frame_poses else 1,
    }
    return {name: field.resize_dimensions(sizes) for name, field in fields.items()}


def make_example(
    scene: Scene, library: ClipLibrary, fields: Mapping[str, Field], names: Sequence[str], targets: Targets
) -> Example:
    """Return the arrays `names` of `scene`, with the audio as int16. Only the steps that they need are run."""
    steps = {fields[name].render_step for name in names}
    if targets.is_imaged and "maps" in names:
        steps.add("imaging")
    example = {
        name: field.allocate_array()
        for name, field in fields.items()
        if name != "audio" and (name in names or not (field.is_waveform or name in OPTIONAL_LABELS))
    }
    fill_labels(example, scene, targets.frame_rate)
    rendered = None
    if steps & {"audio", "parts", "imaging"}:
        rendered = render_audio(scene, library, keep_events=bool(steps & {"parts", "responses", "imaging"}))
        example["audio"], example["noise_rms"][...] = rendered.pcm, rendered.noise_rms
        for slot, source in enumerate(scene.sources):
            example["level_db"][slot] = source.level_db + 20 * math.log10(rendered.gain)
        if "parts" in steps:
            fill_stems(example, scene, rendered)
        if "imaging" in steps:
            fill_image(example["image"], scene, rendered)
    if "maps" in names:
        draw_maps(example["maps"], example, targets)
    if "responses" in steps:
        fill_rirs(example, scene, rendered)
    return {name: example[name] for name in names}
