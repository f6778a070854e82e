"""The figure of one scene: a top view of the room, the acoustic maps, the spectrogram and the activity timeline."""

from collections.abc import Sequence
from importlib import import_module
from tempfile import TemporaryDirectory
from types import ModuleType

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from scenegen.datasets.examples import Examples
from scenegen.fields import Example
from scenegen.viewing.drawing import PngFigure, truncate_text
from scenegen.viewing.figure_layout import FONT_PT, PANEL_INCHES, PanelFigure, create_column_figure
from scenegen.viewing.legend import add_legend, compute_legend_inches
from scenegen.viewing.spatial_plots import describe_room, draw_room, draw_sphere
from scenegen.viewing.tracks import Track, extract_tracks, find_active_spans_s

_MAX_COLUMN_COUNT, _WINDOW_S = 900, 0.02  # of the spectrogram
_RANGE_DB = 80
_LIBROSA_MODULES = ("librosa.core.spectrum", "librosa.util.utils")  # all that librosa.stft loads
_ROW_INCHES = 0.32  # of the timeline
_LEFT_MARGIN_INCHES, _RIGHT_MARGIN_INCHES = 0.6, 0.22  # beside each panel
_MAX_NAME_LENGTH = 30


def list_figure_fields(data: Examples) -> list[str]:
    """Return the fields that the figures need: the audio, the acoustic image and all small fields but `boxes`."""
    return [
        "audio",
        *(
            name
            for name, field in data.available_fields.items()
            if name == "image" or not (field.is_large or name == "boxes")
        ),
    ]


def _import_librosa() -> ModuleType:
    """Import librosa with the modules of its STFT. The import is deferred because only spectrograms need it."""
    import numba

    try:
        list(map(import_module, _LIBROSA_MODULES))
    except RuntimeError:  # librosa needs a numba cache, but neither the installation nor the home directory is writable
        numba_config = vars(numba.config)
        previous_directory = numba_config["CACHE_DIR"]
        with TemporaryDirectory() as directory:
            numba_config["CACHE_DIR"] = directory
            try:
                list(map(import_module, _LIBROSA_MODULES))
            finally:
                numba_config["CACHE_DIR"] = previous_directory
    return import_module("librosa")


def _compute_spectrogram_db(signal: np.ndarray, sample_rate: int) -> np.ndarray:
    """Return the power spectrogram [frequencies, columns] of a mono `signal`. A full-scale sine has 0 dB."""
    librosa, window_length = _import_librosa(), round(_WINDOW_S * sample_rate)
    hop_length = min(max(1, len(signal) // _MAX_COLUMN_COUNT), window_length)
    # A window that is given by name would make librosa import scipy.signal.
    window = np.hanning(window_length).astype(np.float32) * np.float32(4 / window_length)
    padded = np.pad(signal, window_length // 2)  # center=True warns if the signal is shorter than the window
    powers = np.abs(librosa.stft(padded, n_fft=window_length, hop_length=hop_length, window=window, center=False)) ** 2
    # A long scene's frames are averaged into columns instead of skipped, so that no event is missed.
    edges = np.linspace(0, powers.shape[1], min(_MAX_COLUMN_COUNT, powers.shape[1]) + 1).astype(int)
    return librosa.power_to_db(np.add.reduceat(powers, edges[:-1], axis=1) / np.diff(edges), amin=1e-14, top_db=None)


def _apply_colormap(fractions: np.ndarray) -> np.ndarray:
    """Convert `fractions` from 0 to 1 to RGBA bytes."""
    return colormaps["magma"]((255 * fractions.clip(0, 1)).astype(np.uint8), bytes=True)


def _draw_timeline(axes: Axes, tracks: Sequence[Track], data: Examples) -> None:
    for row, track in enumerate(tracks):
        spans = find_active_spans_s(track.activity, data.targets.frame_rate)
        bars = [
            [(start, row + 0.64), (stop, row + 0.64), (stop, row + 0.9), (start, row + 0.9)] for start, stop in spans
        ]
        fill = track.color if track.is_labeled else "white"
        axes.add_collection(
            PolyCollection(bars, facecolors=fill, edgecolors=track.color, linewidths=0.8), autolim=False
        )
        name = truncate_text(track.format_name(data.classes), _MAX_NAME_LENGTH)
        axes.text(0.01, row + 0.52, name, transform=axes.get_yaxis_transform(), size=FONT_PT, parse_math=False)
    # Every other row is shaded, to group each bar with the name above it.
    shaded = [[(0, row), (1, row), (1, row + 1), (0, row + 1)] for row in range(1, len(tracks), 2)]
    axes.add_collection(
        PolyCollection(shaded, facecolors="0.92", transform=axes.get_yaxis_transform(), zorder=0), autolim=False
    )
    if not tracks:
        axes.text(0.01, 0.6, "No labeled source", transform=axes.get_yaxis_transform(), size=FONT_PT)
    axes.set(ylim=(max(1, len(tracks)), 0), yticks=[])


def _compute_audio_panel_inches(tracks: Sequence[Track]) -> float:
    return 2.75 + _ROW_INCHES * max(1, len(tracks))


def _add_audio_panel(
    figure: PanelFigure, top: float, data: Examples, example: Example, tracks: Sequence[Track]
) -> None:
    """Add the spectrogram of the first channel and the activity timeline, at the full width of `figure`."""
    panel_width, duration_s = (
        figure.get_figwidth() - _LEFT_MARGIN_INCHES - _RIGHT_MARGIN_INCHES,
        example["audio"].shape[1] / data.sample_rate,
    )
    levels_db = _compute_spectrogram_db(example["audio"][0], data.sample_rate)
    min_db = 10 * np.ceil(max(levels_db.max(), -60) / 10) - _RANGE_DB
    figure.add_heading(0.05, top + 0.05, "Spectrogram of channel 1, and activity")
    figure.add_heading(0.05, top + 0.3, "dBFS", bold=False)
    colorbar = figure.add_panel(_LEFT_MARGIN_INCHES + 0.1, top + 0.31, min(panel_width, 3) - 0.2, 0.1)
    colorbar.imshow(
        _apply_colormap(np.linspace(0, 1, 64)[None]), extent=(min_db, min_db + _RANGE_DB, 0, 1), aspect="auto"
    )
    colorbar.set(xticks=min_db + np.linspace(0, _RANGE_DB, 3), yticks=[])
    spectrogram = figure.add_panel(_LEFT_MARGIN_INCHES, top + 0.72, panel_width, 1.4)
    extent = (0, duration_s, 0, data.sample_rate / 2000)
    image = _apply_colormap((levels_db - min_db) / _RANGE_DB)
    spectrogram.imshow(image, origin="lower", aspect="auto", extent=extent, interpolation="nearest")
    spectrogram.set(xticks=[])
    spectrogram.locator_params(axis="y", nbins=3, steps=[1, 2, 5, 10])
    spectrogram.set_ylabel("frequency, kHz", size=FONT_PT, labelpad=2)
    timeline = figure.add_panel(_LEFT_MARGIN_INCHES, top + 2.2, panel_width, _compute_audio_panel_inches(tracks) - 2.7)
    _draw_timeline(timeline, tracks, data)
    timeline.set_xlim(0, duration_s)
    timeline.locator_params(axis="x", nbins=round(1.5 * panel_width), steps=[1, 2, 5, 10])
    timeline.set_xlabel("time, seconds", size=FONT_PT, labelpad=2)
    timeline.set_ylabel("source", size=FONT_PT)


def _add_room_panel(
    figure: PanelFigure, top: float, size: tuple[float, float], example: Example, tracks: Sequence[Track]
) -> None:
    """Add the top view of the room. `size` is the panel's width and height in inches."""
    figure.add_heading(0.05, top + 0.05, "Room, top view")
    figure.add_heading(0.05, top + 0.24, describe_room(example), bold=False)
    add_legend(figure, (0.05, top + 0.43), tracks, "room")
    header_height = 0.5 + compute_legend_inches(tracks)
    draw_room(
        figure.add_panel(
            _LEFT_MARGIN_INCHES,
            top + header_height,
            size[0] - _LEFT_MARGIN_INCHES - _RIGHT_MARGIN_INCHES,
            size[1] - header_height - 0.5,
        ),
        example,
        tracks,
    )


def _compute_sphere_panel_inches(width: float, tracks: Sequence[Track]) -> float:
    return (width - _LEFT_MARGIN_INCHES - _RIGHT_MARGIN_INCHES) / 2 + 1 + compute_legend_inches(tracks)


def _add_sphere_panel(
    figure: PanelFigure, corner: tuple[float, float], data: Examples, example: Example, tracks: Sequence[Track]
) -> None:
    """Add the DOAs and acoustic maps, from the upper left `corner` to the right edge of `figure`."""
    (left, top), subtitle = corner, "over all active frames, colored by class"
    if "interferer_activity" not in example and (example.get("interferer_clip", np.array(-1)) >= 0).any():
        subtitle = "this store lacks its interferers' positions"
    figure.add_heading(left + 0.05, top + 0.05, "DOAs and acoustic maps")
    figure.add_heading(left + 0.05, top + 0.24, subtitle, bold=False)
    add_legend(figure, (left + 0.05, top + 0.43), tracks, "sphere")
    panel_width, header_height = (
        figure.get_figwidth() - left - _LEFT_MARGIN_INCHES - _RIGHT_MARGIN_INCHES,
        0.53 + compute_legend_inches(tracks),
    )
    draw_sphere(
        figure.add_panel(left + _LEFT_MARGIN_INCHES, top + header_height, panel_width, panel_width / 2),
        example,
        tracks,
        data.targets,
    )


def draw_scene_figure(data: Examples, example: Example, title: str) -> PngFigure:
    """Return the wide figure of `show`. `example` must have the fields of `list_figure_fields(data)`."""
    tracks, width, room_width = extract_tracks(example), 11, 4.4
    top_row_height = _compute_sphere_panel_inches(width - room_width, tracks)
    figure = PanelFigure((width, 0.4 + top_row_height + _compute_audio_panel_inches(tracks)), dpi=100)
    figure.suptitle(
        truncate_text(title, 80), y=1 - 0.1 / figure.get_figheight(), size=12, weight="bold", parse_math=False
    )
    if "room_size" in example:
        _add_room_panel(figure, 0.4, (room_width, top_row_height), example, tracks)
    _add_sphere_panel(figure, (room_width, 0.4), data, example, tracks)
    _add_audio_panel(figure, 0.4 + top_row_height, data, example, tracks)
    return figure


def draw_scene_panels(data: Examples, example: Example, tracks: Sequence[Track]) -> tuple[PanelFigure, list[float]]:
    """Return the report's narrow figure, with the room, sphere and audio panels, and their heights in inches."""
    heights = [
        3.45 + compute_legend_inches(tracks),
        _compute_sphere_panel_inches(PANEL_INCHES, tracks),
        _compute_audio_panel_inches(tracks),
    ]
    figure = create_column_figure(heights)
    _add_room_panel(figure, 0, (PANEL_INCHES, heights[0]), example, tracks)
    _add_sphere_panel(figure, (0, heights[0]), data, example, tracks)
    _add_audio_panel(figure, sum(heights[:2]), data, example, tracks)
    return figure, heights
