"""Colors, text helpers and azimuth-elevation axes for all figures."""

import io

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke

from scenegen.acoustics.directions import MAP_SHAPE
from scenegen.viewing.output_paths import GENERATOR_TAG

# One color for each of the 13 default classes, in their order. Further classes reuse them cyclically.
# fmt: off
CLASS_COLORS = np.array([to_rgb(color) for color in (
    "#e6194b", "#4363d8", "#f58231", "#911eb4", "#f032e6", "#808000", "#9a6324",
    "#800000", "#3cb44b", "#469990", "#1fb5e0", "#d4a900", "#000075",
)])
# fmt: on
SPHERE_EXTENT = (180.0, -180.0, -90.0, 90.0)
TEXT_OUTLINE = withStroke(linewidth=2.5, foreground="white")  # keeps text legible on a map


class PngFigure(Figure):
    """A figure that a notebook shows without pyplot."""

    def render_png(self) -> bytes:
        self.savefig(content := io.BytesIO(), format="png", metadata={"Software": GENERATOR_TAG})
        return content.getvalue()

    _repr_png_ = render_png


def get_class_color(class_id: int | np.ndarray) -> np.ndarray:
    return CLASS_COLORS[class_id % len(CLASS_COLORS)]


def escape_mathtext(name: str) -> str:
    """Escape `$`, so that matplotlib does not parse a user's text as a formula."""
    return name.replace("$", r"\$")


def truncate_text(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else f"{text[: max_length - 1]}…"


def create_blank_map() -> np.ndarray:
    """Return a white RGB image [180, 360, 3]."""
    return np.ones((*MAP_SHAPE, 3), np.float32)


def overlay_map(rgb_map: np.ndarray, opacities: np.ndarray, class_id: int) -> None:
    """Blend the class's color into `rgb_map` in place, with `opacities` [180, 360] from 0 to 1."""
    pixels = np.nonzero(opacities)
    rgb_map[pixels] += opacities[pixels][:, None] * (get_class_color(class_id) - rgb_map[pixels])


def configure_sphere_axes(axes: Axes) -> None:
    """Set up azimuth and elevation axes like those of an acoustic map, with positive azimuths on the left."""
    axes.set(xlim=(180, -180), ylim=(-90, 90), xticks=range(180, -181, -90), yticks=range(-90, 91, 45), aspect="equal")
    axes.set_xlabel("azimuth, degrees (+90 is left, 0 front)", size=10, labelpad=2)
    axes.set_ylabel("elevation, degrees", size=10, labelpad=2)
    axes.grid(color="0.85", linewidth=0.5)
    axes.set_axisbelow(True)
