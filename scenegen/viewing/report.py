"""The HTML report on a store or a recipe.

Licenses and classes are counted over all scenes of a store. The other statistics come from a sample of scenes.
"""

from collections.abc import Iterator, Sequence
from html import escape
from itertools import islice
from random import Random

import numpy as np
import yaml

from scenegen.acoustics.arrays import MicrophoneArray
from scenegen.bank.format import SYNTHETIC_NOTICE
from scenegen.datasets.examples import Scenes
from scenegen.datasets.simulation import Simulation
from scenegen.fields import Example
from scenegen.sampling.array_and_noise import sample_snr_db, try_make_array
from scenegen.settings.loading import flatten_settings
from scenegen.store.credits import build_clip_credits, build_file_credits
from scenegen.store.reader import Store
from scenegen.support.errors import ScenegenError, format_names
from scenegen.targets.regions import REAL_PEAK_MEAN, REAL_PEAK_STD, compute_region_peaks
from scenegen.viewing import distributions
from scenegen.viewing.doa_measurement import MEASUREMENT_FIELDS, SELECTION_FIELDS, find_isolated_frames, measure_scene
from scenegen.viewing.gallery import render_gallery
from scenegen.viewing.html_elements import (
    convert_backticks,
    format_bar_chart,
    format_collapsible,
    format_image_grid,
    format_page,
    format_paragraph,
    format_summary_list,
)
from scenegen.viewing.label_verdict import LabelVerdict, explain_verdict, format_verdict, judge_labels
from scenegen.viewing.license_summary import format_commercial_use, format_credits
from scenegen.viewing.summary import describe_data

_RANGE_COUNT = 16  # ranges of consecutive scenes in the sample, spread evenly over the store
# Each limit is a maximum scene count and a maximum total duration in seconds.
_STATISTICS_LIMITS = (1024, 7200)
_STORE_DOA_LIMITS = (256, 2880)
_SIMULATION_DOA_LIMITS = (150, 1440)
_GALLERY_LIMITS = (6, 240)
_STORE_IMAGING_LIMITS = (500, 1000)
_SIMULATION_IMAGING_LIMITS = (50, 100)  # lower, because these scenes must be rendered
_TARGET_MEASUREMENT_COUNT = 150  # if there are fewer scenes, each gives several measurements
_MAX_CHANNEL_MEASUREMENTS = 2560  # measurements times channels, which bounds the time for a large array
_MAX_EXPANDED_CLASSES = 30


def _limit_scene_count(data: Scenes, limits: tuple[int, int]) -> int:
    """Return how many scenes of `data` fit `limits`, but at least 1."""
    return max(1, min(len(data), limits[0], int(limits[1] / data.recipe.duration_s)))


def _select_evenly_spaced(items: Sequence[int], count: int) -> list[int]:
    return [items[index * len(items) // count] for index in range(count)] if count < len(items) else list(items)


def _select_index_ranges(data: Scenes) -> list[list[int]]:
    """Return the sample for the statistics, as ranges of consecutive scene indices, which a store reads quickly."""
    count = _limit_scene_count(data, _STATISTICS_LIMITS)
    range_count = min(_RANGE_COUNT, count)
    sizes = [(index + 1) * count // range_count - index * count // range_count for index in range(range_count)]
    starts = [
        index * (len(data) - count) // max(1, range_count - 1) + index * count // range_count
        for index in range(range_count)
    ]
    return [list(range(start, start + size)) for start, size in zip(starts, sizes, strict=True)]


def _select_available_fields(data: Scenes, names: Sequence[str]) -> list[str]:
    return [name for name in dict.fromkeys(names) if name in data.available_fields]


def _read_labels(data: Scenes, index_ranges: list[list[int]]) -> Iterator[tuple[int, Example]]:
    """Yield each scene's index and labels. They include `level_db`, and `snr_db`, which is empty without noise."""
    names = _select_available_fields(data, [*distributions.FIELDS, *SELECTION_FIELDS])
    for indices in index_ranges:
        if isinstance(data, Simulation):
            examples: Iterator[Example] = (data.compute_labels(index, names) for index in indices)
        else:
            examples = data.with_fields([*names, "level_db"]).iter_stored(indices)
        for index, example in zip(indices, examples, strict=True):
            snr_db = np.array([sample_snr_db(data.recipe, index)] if data.recipe.noise else [])
            yield index, example | {"snr_db": snr_db}


def _assess_labels(data: Scenes, candidate_indices: list[int], array: MicrophoneArray | None) -> LabelVerdict:
    """Run the label check on a sample of `candidate_indices`: the scenes that have frames with one active source."""
    if array is None or array.channel_count == 1:
        return LabelVerdict("unresolved")
    max_measurement_count = _MAX_CHANNEL_MEASUREMENTS // min(array.channel_count, 32)
    max_scene_count = min(
        _limit_scene_count(data, _STORE_DOA_LIMITS if isinstance(data, Store) else _SIMULATION_DOA_LIMITS),
        max_measurement_count,
    )
    # The sample is random, because a fixed stride would miss a periodic error.
    indices = sorted(Random(0).sample(candidate_indices, min(len(candidate_indices), max_scene_count)))
    max_per_scene = -(-min(_TARGET_MEASUREMENT_COUNT, max_measurement_count) // max(1, len(indices)))
    examples = data.with_fields(_select_available_fields(data, MEASUREMENT_FIELDS))
    measurements = [
        measurement
        for index in indices
        for measurement in islice(
            measure_scene(examples[index], index, array, data.sample_rate, data.targets.frame_rate), max_per_scene
        )
    ]
    return judge_labels(measurements, array, len(data))


def _format_label_section(verdict: LabelVerdict, array: MicrophoneArray | None, scene_count: int) -> dict[str, str]:
    if array is None or verdict.overall is None:
        return {}
    plots = [
        distributions.Plot(title, statistics.errors_deg, "DOA error", "degrees", "measurements", np.arange(0, 181, 5))
        for title, statistics in (("Reliable measurements", verdict.reliable), ("All measurements", verdict.overall))
        if statistics
    ]
    return {"Label check": explain_verdict(verdict, array, scene_count) + _format_plots(plots)}


def _format_plots(plots: Sequence[distributions.Plot]) -> str:
    return format_image_grid(distributions.render_plots(plots), (plot.format_alt_text() for plot in plots))


def _format_imaging_statistics(data: Scenes) -> str:
    """Return a paragraph that compares the peaks of imaged labels with those of STAIRS26, if the labels are imaged."""
    if not data.targets.is_imaged:
        return ""
    images = data.with_fields(["image", "activity", "direction"])
    indices = _select_evenly_spaced(
        range(len(data)),
        _limit_scene_count(data, _STORE_IMAGING_LIMITS if isinstance(data, Store) else _SIMULATION_IMAGING_LIMITS),
    )
    peaks = 1e4 * np.array([peak for index in indices for peak in compute_region_peaks(images[index])])
    peak_summary = f"{peaks.mean():.2f} ± {peaks.std():.2f}" if len(peaks) else "absent, since no source has a label"
    return format_paragraph(
        f"The labels are imaged from the audio. In {len(indices):,} scenes, the peak values of their regions are "
        f"{peak_summary}. Those of the real STAIRS26 labels are "
        f"{1e4 * REAL_PEAK_MEAN:.2f} ± {1e4 * REAL_PEAK_STD:.2f} (mean and standard deviation, × 10⁻⁴)."
    )


def _format_class_section(names: Sequence[str], counts: np.ndarray, scope: str) -> str:
    html = format_paragraph(
        f"There are {counts.sum():,} events in {scope}. An event is one clip that one source plays."
    )
    if absent := [name for name, count in zip(names, counts, strict=True) if not count]:
        html += format_paragraph(f"{format_names(absent)}.", lead="Classes without any event:", kind="note")
    chart = format_bar_chart("Class", "Events", dict(zip(names, counts.tolist(), strict=True)))
    return html + format_collapsible("Events per class", chart, is_open=len(names) <= _MAX_EXPANDED_CLASSES)


def _format_recipe(data: Scenes) -> str:
    recipe_values = data.attributes["recipe"] if isinstance(data, Store) else data.recipe.model_dump(mode="json")
    keys = {key: value for key, value in flatten_settings(recipe_values) if value is not None}
    text = yaml.safe_dump(keys, sort_keys=False, default_flow_style=None, allow_unicode=True, width=100)
    return format_collapsible("All recipe keys", f"<pre>{escape(text)}</pre>", is_open=False)


def _format_notices(data: Store | Simulation) -> str:
    if isinstance(data, Simulation):
        notices = ["This is a recipe. Its scenes were rendered only for this page.", *data.get_notices()]
    else:
        notices = [SYNTHETIC_NOTICE] * data.attributes["synthetic_sounds"]
        unfinished = f"Unfinished: {data.recipe.scenes:,} scenes are planned. This page covers only the finished ones."
        notices += [unfinished] * (len(data) < data.recipe.scenes)
    return "".join(convert_backticks(format_paragraph(notice, kind="note")) for notice in notices)


def render_report(data: Store | Simulation, title: str) -> str:
    """Return the report on `data` as a self-contained HTML page."""
    if isinstance(data, Store) and not len(data):
        raise ScenegenError(
            f"{data.storage} has no finished scenes yet; "
            "wait for `scenegen run` to write some, or repeat that command if it was interrupted"
        )
    clips, index_ranges, candidate_indices = data.read_clip_rows(), _select_index_ranges(data), []

    def iterate_sampled_labels() -> Iterator[Example]:
        for index, example in _read_labels(data, index_ranges):
            if any(find_isolated_frames(example, data.targets.frame_rate)):
                candidate_indices.append(index)
            yield example

    values, count = distributions.collect_label_values(iterate_sampled_labels()), sum(map(len, index_ranges))
    full_scope = f"all {len(data):,} scenes" if len(data) > 1 else "the one scene"
    sample_scope = full_scope if count == len(data) else f"a sample of {count:,} of the {len(data):,} scenes"
    if isinstance(data, Store):
        credit_rows, scope = build_clip_credits(clips, data.count_clip_uses(len(clips)), data.classes), full_scope
        class_counts, class_scope = data.count_events_by_class(), full_scope
    else:
        credit_rows = [clips[clip] | {"uses": 0} for clip in data.list_usable_clips()]
        scope = "every clip that the recipe can draw"
        class_counts, class_scope = np.bincount(values["class_id"], minlength=len(data.classes)), sample_scope
    credit_rows += build_file_credits(data.recipe)
    array = try_make_array(data.array, data.sample_rate)
    label_verdict = _assess_labels(data, candidate_indices, array)
    sections = {
        "Classes": _format_class_section(data.class_names, class_counts, class_scope),
        "Distributions": format_paragraph(f"From {sample_scope}.")
        + _format_plots(distributions.build_plots(values, data.recipe.sources.level_at))
        + _format_imaging_statistics(data),
        **_format_label_section(label_verdict, array, len(data)),
        "Credits": format_credits(credit_rows, is_store=isinstance(data, Store)),
        "Gallery": render_gallery(
            data, _select_evenly_spaced(range(len(data)), _limit_scene_count(data, _GALLERY_LIMITS)), clips
        ),
        "Recipe": _format_recipe(data),
    }
    summary = describe_data(data, values, class_counts)
    if isinstance(data, Store):
        summary["Made by"] = f"scenegen {data.attributes['scenegen_version']}."
    verdicts = format_verdict(label_verdict, array) + format_commercial_use(credit_rows, scope)
    sample_notice = format_paragraph(f"The statistics of sources, rooms and noise are from {sample_scope}.") * (
        count < len(data)
    )
    return format_page(title, verdicts + _format_notices(data) + format_summary_list(summary) + sample_notice, sections)
