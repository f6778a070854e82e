"""The figure of `said infer --draw`, which shows predicted maps beside the reference maps."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from said.imaging.submission import Detection
from said.model import FRAME_RATE
from scenegen.acoustics.directions import MAP_SHAPE
from scenegen.classes import Classes
from scenegen.dcase.stairs.labels import load_labels
from scenegen.viewing.comparison import Region, render_comparison_gif, render_comparison_png

_PNG_ROW_COUNT = 5
_GIF_DURATION_S = 60
_MIN_PLOTTED_SCORE = 0.2


class ComparisonFigure:
    """A `png` of five evenly spaced frames of a recording, or a `gif` of its first minute."""

    def __init__(self, image_format: str, frame_count: int, label_path: Path | None, classes: Classes) -> None:
        self._class_names = classes.names
        if image_format == "gif":
            self._render = render_comparison_gif
            self._frames = list(range(max(1, min(frame_count, _GIF_DURATION_S * FRAME_RATE))))
        else:
            self._render = render_comparison_png
            self._frames = sorted({int((row + 0.5) * frame_count / _PNG_ROW_COUNT) for row in range(_PNG_ROW_COUNT)})
        self._columns: dict[str, dict[int, list[Region]]] = {}
        if label_path:
            labels, regions = load_labels(label_path, classes), self._columns.setdefault("Reference", defaultdict(list))
            for row in (row for frame in self._frames for row in labels.select_rows(frame, frame + 1)):
                labels.draw_map(image := np.zeros(MAP_SHAPE, np.uint8), row)
                regions[row["frame"]].append(Region(row["class_id"], self._class_names[row["class_id"]], image))
        self._columns["Prediction"] = defaultdict(list)

    def collect_detections(self, detections: Iterable[Detection]) -> Iterator[Detection]:
        """Yield `detections` unchanged, and retain those that the figure shows."""
        plotted_frames = set(self._frames)
        for detection in detections:
            frame, class_id, score, image = detection
            if frame in plotted_frames and score >= _MIN_PLOTTED_SCORE:
                self._columns["Prediction"][frame].append(
                    Region(class_id, self._class_names[class_id], (255 / image.max() * image).astype(np.uint8), score)
                )
            yield detection

    def render_image(self, title: str) -> bytes:
        """Return the content of the PNG or GIF file."""
        return self._render(self._columns, self._frames, FRAME_RATE, title)
