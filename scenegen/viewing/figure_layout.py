"""Figures whose panels have fixed positions in inches. A layout engine would take longer than all the drawing."""

import io
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image

from scenegen.viewing.drawing import PngFigure

FONT_PT = 10
PANEL_INCHES = 3.6  # about 360 CSS pixels in the report, so that a phone shows the text of a panel at full size
_PANEL_DPI = 200


class PanelFigure(PngFigure):
    """A figure on which positions are in inches from the upper left corner."""

    def add_panel(self, left: float, top: float, width: float, height: float) -> Axes:
        figure_width, figure_height = self.get_size_inches()
        axes = self.add_axes(
            (left / figure_width, 1 - (top + height) / figure_height, width / figure_width, height / figure_height)
        )
        axes.tick_params(labelsize=FONT_PT, length=2.5, pad=2)
        return axes

    def add_heading(self, left: float, top: float, text: str, *, bold: bool = True) -> None:
        """Add text with its upper left corner at this position. Unlike an axes title, it needs no layout pass."""
        width, height = self.get_size_inches()
        weight = "bold" if bold else "normal"
        self.text(left / width, 1 - top / height, text, va="top", size=FONT_PT, weight=weight, parse_math=False)

    def render_strips(self, heights: Sequence[float]) -> list[bytes]:
        """Render the figure, and return PNGs of horizontal strips with `heights` in inches, from top to bottom."""
        (canvas := FigureCanvasAgg(self)).draw()
        image = Image.frombuffer("RGBA", canvas.get_width_height(), canvas.buffer_rgba()).convert("RGB")
        strips, top = [], 0.0
        for height in heights:
            strip = image.crop((0, round(top * self.dpi), image.width, round((top := top + height) * self.dpi)))
            strip = strip.quantize(method=Image.Quantize.FASTOCTREE)
            strip.putpalette(
                [255 if value > 250 else value for value in strip.getpalette() or ()]
            )  # restore pure white
            strip.save(content := io.BytesIO(), "PNG", compress_level=3)
            strips.append(content.getvalue())
        return strips


def create_column_figure(heights: Sequence[float]) -> PanelFigure:
    """Return a figure for a column of report panels with `heights` in inches."""
    return PanelFigure((PANEL_INCHES, sum(heights)), dpi=_PANEL_DPI)
