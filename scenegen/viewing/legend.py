"""The legend of the markers and paths in a scene's room and sphere panels."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal

import numpy as np
from matplotlib.lines import Line2D

from scenegen.viewing.figure_layout import FONT_PT, PanelFigure
from scenegen.viewing.tracks import Track

_COLUMN_COUNT, _ROW_INCHES = 2, 0.185

type Styles = dict[str, dict[str, Any]]  # for each label, the properties of a Line2D

_PANEL_STYLES: dict[str, Styles] = {
    "room": {"array, arrow to front": {"marker": "s", "markersize": 5, "color": "black"}},
    "sphere": {"map, at half its peak": {"marker": "o", "markersize": 10, "markerfacecolor": "0.8"}},
}


def _select_track_styles(tracks: Sequence[Track]) -> Styles:
    """Return the styles that are drawn for `tracks`, and no others."""
    styles: Styles = {}
    if any(track.is_labeled for track in tracks):
        styles["source at onset"] = {"marker": "o", "markersize": 4}
    if not all(track.is_labeled for track in tracks):
        styles["interferer"] = {"marker": "X", "markersize": 7, "markeredgewidth": 0}
    if tracks:
        styles["source number"] = {"marker": "$①$", "markersize": 10, "markeredgewidth": 0, "color": "black"}
    if any(np.ptp(path, axis=0).any() for track in tracks for path in track.directions):
        styles["trajectory"] = {"linestyle": "solid"}
    if any((path[-1] != following[0]).any() for track in tracks for path, following in pairwise(track.directions)):
        styles["to its next event"] = {"linestyle": "dotted"}
    return styles


def compute_legend_inches(tracks: Sequence[Track]) -> float:
    """Return the height of the legend for `tracks`."""
    return _ROW_INCHES * -(-(1 + len(_select_track_styles(tracks))) // _COLUMN_COUNT)


def add_legend(
    figure: PanelFigure, corner: tuple[float, float], tracks: Sequence[Track], panel: Literal["room", "sphere"]
) -> None:
    """Add the legend of `panel`. `corner` is its upper left corner, in inches from that of `figure`."""
    styles = _PANEL_STYLES[panel] | _select_track_styles(tracks)
    defaults: dict[str, Any] = {"color": "0.3", "linestyle": "none", "linewidth": 1.2}
    figure.legend(
        [Line2D([], [], **defaults | style) for style in styles.values()],
        list(styles),
        loc="upper left",
        bbox_to_anchor=(corner[0] / figure.get_figwidth(), 1 - corner[1] / figure.get_figheight()),
        ncols=_COLUMN_COUNT,
        fontsize=FONT_PT,
        frameon=False,
        borderpad=0,
        borderaxespad=0,
        labelspacing=0.25,
        columnspacing=0.6,
        handlelength=1.2,
        handletextpad=0.3,
    )
