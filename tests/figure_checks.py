"""Layout checks for the figures of a scene."""

from itertools import combinations

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text
from matplotlib.transforms import Bbox

from scenegen.viewing.scene_figure import draw_scene_figure, draw_scene_panels, list_figure_fields
from scenegen.viewing.tracks import extract_tracks

RING_PT = 7.7  # the radius of a source's badge


def _find_badge_errors(axes, expected_texts):
    texts, radius_pixels = [text for text in axes.texts if text.get_gid() == "number"], RING_PT * axes.figure.dpi / 72
    if [text.get_text() for text in texts] != expected_texts:
        yield "a source has no badge"
    boxes = [
        Bbox(axes.transData.transform(text.get_position()) + np.array([[-radius_pixels], [radius_pixels]]))
        for text in texts
    ]
    if not all(axes.bbox.contains(*corner) for box in boxes for corner in (box.p0, box.p1)):
        yield "a badge is outside its panel"
    if any(box.overlaps(other_box) for box, other_box in combinations(boxes, 2)):
        yield "two badges overlap"


def _find_text_errors(figure):
    renderer, texts = FigureCanvasAgg(figure).get_renderer(), list(figure.texts)
    figure.draw_without_rendering()
    for legend in figure.legends:
        texts += legend.get_texts()
        if any(legend.get_window_extent(renderer).overlaps(axes.bbox) for axes in figure.axes):
            yield "a legend overlaps a panel"
    for axes in figure.axes:
        texts += [*axes.texts, axes.xaxis.label, axes.yaxis.label]
        texts += [tick.label1 for axis in (axes.xaxis, axes.yaxis) for tick in axis._update_ticks()]
    for text in filter(Text.get_text, texts):
        box = text.get_window_extent(renderer)
        if not (figure.bbox.contains(*box.p0) and figure.bbox.contains(*box.p1)):
            yield f"'{text.get_text()}' is cut off"
        # Digits are 0.73 of the font's size high, and a phone shows an inch of a panel as 100 pixels.
        if text.get_size() / 72 * 100 * 0.73 < 9:
            yield f"'{text.get_text()}' is too small"


def find_layout_errors(data, index):
    """Yield a message for each layout error in the wide figure and the narrow panels of scene `index`."""
    example = data.with_fields(list_figure_fields(data))[index]
    tracks = extract_tracks(example)
    for figure in (draw_scene_figure(data, example, "A scene"), draw_scene_panels(data, example, tracks)[0]):
        yield from _find_text_errors(figure)
        for axes in figure.axes[:2]:
            yield from _find_badge_errors(axes, [track.badge_text for track in tracks])
