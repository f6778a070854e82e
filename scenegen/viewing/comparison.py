"""Predicted acoustic maps next to their references, as a PNG figure or a GIF animation."""

import io
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image

from scenegen.viewing.drawing import (
    SPHERE_EXTENT,
    TEXT_OUTLINE,
    PngFigure,
    configure_sphere_axes,
    create_blank_map,
    escape_mathtext,
    get_class_color,
    overlay_map,
)


class Region(NamedTuple):
    """The acoustic map of one source in one frame. `score` is the confidence of a prediction."""

    class_id: int
    class_name: str
    image: np.ndarray  # uint8 [180, 360]
    score: float | None = None


RegionColumns = Mapping[str, Mapping[int, Sequence[Region]]]  # column title -> frame index -> regions


def _draw_regions(axes: Axes, regions: Sequence[Region], title: str) -> list[Artist]:
    """Draw `regions` with their class names, and return the new artists, starting with the image."""
    rgb_map, texts = create_blank_map(), []
    for line_index, (class_id, class_name, image, score) in enumerate(regions):
        overlay_map(rgb_map, image / max(1, image.max()) * (1 if score is None else 0.25 + 0.75 * score), class_id)
        name = escape_mathtext(class_name) + ("" if score is None else f" {score:.2f}")
        texts.append(
            axes.text(
                176,
                11 * line_index - 85,
                name,
                color=get_class_color(class_id),
                fontsize=9,
                path_effects=[TEXT_OUTLINE],
            )
        )
    heading = axes.text(
        0.5, 1.03, title if regions else f"{title}: no source", transform=axes.transAxes, ha="center", fontsize=10
    )
    return [axes.imshow(rgb_map, extent=SPHERE_EXTENT), *texts, heading]


def _create_panels(row_count: int, column_count: int, title: str) -> tuple[PngFigure, np.ndarray]:
    """Return a figure and its grid [row_count, column_count] of azimuth-elevation axes."""
    width, height = 5.2 * column_count, 2.95 * row_count + 0.45
    figure = PngFigure((width, height), dpi=90)
    margins = {"left": 0.65 / width, "right": 1 - 0.3 / width, "top": 1 - 0.6 / height, "bottom": 0.5 / height}
    panels = figure.subplots(
        row_count, column_count, squeeze=False, gridspec_kw=margins | {"hspace": 0.38, "wspace": 0.2}
    )
    for axes in panels.flat:
        configure_sphere_axes(axes)
    figure.text(0.5, 1 - 0.25 / height, title, ha="center", fontweight="bold", parse_math=False)
    return figure, panels


def render_comparison_png(columns: RegionColumns, frames: Sequence[int], frame_rate: float, title: str) -> bytes:
    """Return a PNG with one row of panels for each of `frames`."""
    figure, panels = _create_panels(len(frames), len(columns), title)
    for row, frame in zip(panels, frames, strict=True):
        for axes, (name, regions) in zip(row, columns.items(), strict=True):
            _draw_regions(axes, regions.get(frame, ()), f"{name} at {frame / frame_rate:.1f} s")
    return figure.render_png()


def render_comparison_gif(columns: RegionColumns, frames: Sequence[int], frame_rate: float, title: str) -> bytes:
    """Return a GIF that plays `frames` in real time. The static parts of the axes are drawn only once."""
    figure, (row,) = _create_panels(1, len(columns), title)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    background = canvas.copy_from_bbox(figure.bbox)

    def render_frames() -> Iterator[Image.Image]:
        for frame in frames:
            canvas.restore_region(background)
            for axes, (name, regions) in zip(row, columns.items(), strict=True):
                artists = _draw_regions(axes, regions.get(frame, ()), f"{name} at {frame / frame_rate:.1f} s")
                for artist in (
                    artists[0],
                    *axes.get_xgridlines(),
                    *axes.get_ygridlines(),
                    *axes.spines.values(),
                    *artists[1:],
                ):
                    axes.draw_artist(artist)
                for artist in artists:
                    artist.remove()
            yield Image.fromarray(np.asarray(canvas.buffer_rgba())[..., :3]).quantize(method=Image.Quantize.FASTOCTREE)

    images = render_frames()
    next(images).save(
        content := io.BytesIO(), "GIF", save_all=True, append_images=images, duration=1000 / frame_rate, loop=0
    )
    return content.getvalue()
