"""Histograms and scatter plots of the labels of a sample of scenes."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from scenegen.fields import Example
from scenegen.viewing.drawing import configure_sphere_axes
from scenegen.viewing.figure_layout import FONT_PT, create_column_figure

FIELDS = ("activity", "class_id", "source_id", "direction", "distance", "absorption", "rt60_s", "measured_room")
_BAR_COLOR = "#4c6a92"
_PLOT_HEIGHT_INCHES = 2.25

LabelValues = dict[str, np.ndarray]


class Plot(NamedTuple):
    """The data and the axis labels of one histogram, or of one scatter plot of DOAs."""

    title: str
    values: np.ndarray  # [n], or DOAs [n, 2] in degrees
    quantity: str
    unit: str
    item_name: str  # what each value describes, in the plural, such as "events"
    bins: np.ndarray | None = None

    def format_alt_text(self) -> str:
        if self.values.ndim > 1:
            low, high = np.percentile(self.values[:, 1], [5, 95])
            return f"The DOAs of {len(self.values):,} events; 90% have elevations from {low:.0f}° to {high:.0f}°"
        low, median, high = np.percentile(self.values, [0, 50, 100])
        return f"Histogram of {self.quantity}: from {low:.3g} to {high:.3g} {self.unit}, with a median of {median:.3g}"


def collect_label_values(examples: Iterable[Example]) -> LabelValues:
    """Collect label values from `examples`: per event at its middle frame, per frame (`overlap`), or per scene."""
    batches = defaultdict(list)
    for example in examples:
        slots = np.flatnonzero(example["class_id"] >= 0)
        active = example["activity"][slots]
        middle_frames = (active.cumsum(axis=1) > active.sum(axis=1, keepdims=True) / 2).argmax(axis=1)
        pose_indices = middle_frames.clip(max=example["distance"].shape[1] - 1)
        scene_values = {name: example[name][slots] for name in ("class_id", "level_db")}
        scene_values |= {name: example[name][slots, pose_indices] for name in ("direction", "distance")}
        simulated_room_count = int(
            example.get("measured_room", -1) < 0
        )  # a measured room has no known absorption or RT60
        scene_values |= {
            name: example[name][None][:simulated_room_count] for name in ("absorption", "rt60_s") if name in example
        }
        scene_values |= {"overlap": active.sum(axis=0), "snr_db": example["snr_db"][: min(1, len(slots))]}
        scene_values |= {
            "source_count": np.array([len(np.unique(example["source_id"][slots]))]),
            "is_moving": np.ptp(example["direction"][slots], axis=1).any(axis=1),
            "is_measured_room": np.array([not simulated_room_count]),
            "has_interferer": np.array([np.any(example.get("interferer_clip", -1) >= 0)]),
        }
        for name, values in scene_values.items():
            batches[name].append(values)
    return {name: np.concatenate(values) for name, values in batches.items()}


def build_plots(values: LabelValues, level_at: str) -> list[Plot]:
    """Return the plots of the report's section on distributions, without those that have no values."""
    integer_bin_edges = np.arange(values["overlap"].max() + 2) - 0.5
    plots = [
        Plot("DOAs", values["direction"], "", "", "events"),
        Plot("Overlap", values["overlap"], "active sources", "", "frames", integer_bin_edges),
        Plot("Distances", values["distance"][values["distance"] > 0], "distance", "meters", "events"),
        Plot("Levels", values["level_db"], f"level at {'1 m' if level_at == '1m' else 'the array'}", "dBFS", "events"),
        Plot("SNR", values["snr_db"], "SNR", "dB", "scenes"),
        Plot("RT60", values["rt60_s"], "RT60", "seconds", "rooms")
        if "rt60_s" in values
        else Plot("Absorption (no late reverberation)", values["absorption"], "absorption coefficient", "", "rooms"),
    ]
    return [plot for plot in plots if len(plot.values)]


def _draw_histogram(axes: Axes, plot: Plot) -> None:
    values = plot.values.astype(float)
    value_range = (values[0] - 0.5, values[0] + 0.5) if np.ptp(values) < 1e-3 else None
    counts, edges = np.histogram(values, 21 if plot.bins is None else plot.bins, value_range)
    axes.stairs(100 * counts / len(values), edges, fill=True, color=_BAR_COLOR)
    axes.locator_params(nbins=4, steps=[1, 2, 5, 10])
    axes.locator_params(axis="x", integer=plot.values.dtype.kind == "i", min_n_ticks=1)
    axes.ticklabel_format(useOffset=False)
    axes.set_xlabel(", ".join(filter(None, (plot.quantity, plot.unit))), size=FONT_PT, labelpad=2)
    axes.set_ylabel(f"% of {plot.item_name}", size=FONT_PT, labelpad=2)


def render_plots(plots: Sequence[Plot]) -> list[bytes]:
    """Return a PNG for each plot. All are drawn on one figure, which is faster than one figure each."""
    figure = create_column_figure(heights := [_PLOT_HEIGHT_INCHES] * len(plots))
    for index, plot in enumerate(plots):
        figure.add_heading(0.05, index * _PLOT_HEIGHT_INCHES + 0.05, plot.title)
        axes = figure.add_panel(0.6, index * _PLOT_HEIGHT_INCHES + 0.36, 2.78, 1.39)
        if plot.values.ndim > 1:
            axes.scatter(plot.values[:, 0], plot.values[:, 1], s=3, c=_BAR_COLOR, alpha=0.6, linewidths=0)
            configure_sphere_axes(axes)
        else:
            _draw_histogram(axes, plot)
    return figure.render_strips(heights)
