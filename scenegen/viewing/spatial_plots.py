"""Plots of source positions: a top view of the room, and the DOAs and acoustic maps around the array."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import Polygon

from scenegen.acoustics.directions import COLUMN_AZIMUTH_DEG, MAP_SHAPE, ROW_ELEVATION_DEG
from scenegen.acoustics.rooms import Room
from scenegen.fields import Example
from scenegen.recipe.models import Targets
from scenegen.targets.maps import draw_map
from scenegen.targets.regions import draw_regions, iterate_imaged_labels
from scenegen.viewing.drawing import SPHERE_EXTENT, configure_sphere_axes, create_blank_map
from scenegen.viewing.figure_layout import FONT_PT
from scenegen.viewing.source_badges import Badge, draw_badges
from scenegen.viewing.tracks import Track

_MAX_POSE_COUNT = 120  # per source, in the maximum over its maps
_ARROW_INCHES = 0.26
_MAP_OPACITY = 0.6  # at the peak of a map, so that outlines and markers stay visible on it


def _split_path(path: np.ndarray, max_step: float) -> list[np.ndarray]:
    """Split `path` [n, 2] wherever x jumps by more than `max_step`, as an azimuth does at ±180°."""
    return np.split(path, np.flatnonzero(np.abs(np.diff(path[:, 0])) > max_step) + 1)


def _draw_tracks(
    axes: Axes, tracks: Sequence[Track], paths: list[list[np.ndarray]], content_points: np.ndarray, max_step: float
) -> None:
    """Draw the trajectories, onset markers and badges. `paths` has one [n, 2] per event of each track."""
    lines = []
    for track, event_paths in zip(tracks, paths, strict=True):
        # A dotted line connects the consecutive events of a source, so that one badge identifies all of them.
        for style, path in (("dotted", np.vstack(event_paths)), *(("solid", path) for path in event_paths)):
            for segment in _split_path(path, max_step) if np.ptp(path, axis=0).any() else ():
                lines.append((segment, track.color, style))
    if lines:
        segments, colors, styles = map(list, zip(*lines, strict=True))
        axes.add_collection(LineCollection(segments, colors=colors, linestyles=styles, linewidths=1.2), autolim=False)
    for is_labelled, marker in ((True, "o"), (False, "X")):
        dots = [
            (path[0], track.color)
            for track, event_paths in zip(tracks, paths, strict=True)
            for path in event_paths
            if track.is_labeled == is_labelled
        ]
        if dots:
            (x, y), fill_colors = np.array([position for position, _ in dots]).T, [color for _, color in dots]
            size = 18 if is_labelled else 55
            axes.scatter(
                x, y, size, fill_colors, marker=marker, edgecolors="white", linewidths=0.6, zorder=5, clip_on=False
            )
    badges = [
        Badge(track.badge_text, track.color, event_paths[0][0])
        for track, event_paths in zip(tracks, paths, strict=True)
    ]
    draw_badges(axes, badges, np.vstack([content_points, *(path for event_paths in paths for path in event_paths)]))


def describe_room(example: Example) -> str:
    """Return the room's size and its RT60 or absorption, or state that it is a measured room."""
    if example.get("measured_room", -1) >= 0:
        return "measured RIRs; geometry unknown"
    decay_text = f"RT60 {example['rt60_s']:.2f} s" if "rt60_s" in example else f"absorption {example['absorption']:.2f}"
    return f"{' × '.join(f'{length:.1f}' for length in example['room_size'])} m, {decay_text}"


def draw_room(axes: Axes, example: Example, tracks: Sequence[Track]) -> None:
    """Draw the top view of the room, with the array's pose and the positions of `tracks`."""
    size, center = example["room_size"][:2], example["array_position"][:2]
    # The margin around the room is one arrow length, so that the arrow is visible at any array position.
    inches = np.array(axes.bbox.size) / axes.figure.dpi
    meters_per_inch = (size / (inches - 2 * _ARROW_INCHES)).max()
    low, high = (size / 2 + sign * inches / 2 * meters_per_inch for sign in (-1, 1))
    axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    axes.locator_params(nbins=5, steps=[1, 2, 5, 10])
    axes.set_xlabel("x, meters", size=FONT_PT, labelpad=2)
    axes.set_ylabel("y, meters", size=FONT_PT, labelpad=2)
    if example.get("measured_room", -1) < 0:
        corners = example["corners"][: example["corner_count"]] if "corners" in example else Room(size, 0, 0).corners
        axes.add_patch(Polygon(corners, facecolor="0.93", edgecolor="0.3", linewidth=1.5, zorder=0))
    front = example["array_rotation"][:2, 0]
    front = front / max(np.hypot(*front), 1e-9) * _ARROW_INCHES * meters_per_inch
    head_length = 0.09 * meters_per_inch
    axes.arrow(
        *center,
        *front,
        width=head_length / 6,
        head_width=head_length,
        head_length=head_length,
        length_includes_head=True,
        color="black",
        zorder=3,
        gid="array",
    )
    axes.plot(*center, "s", color="black", markersize=5, zorder=3)
    paths = [[path[:, :2] for path in track.positions] for track in tracks]
    _draw_tracks(axes, tracks, paths, center + np.linspace(0, 1, 4)[:, None] * front, np.inf)


def _compute_max_map(example: Example, track: Track, targets: Targets) -> np.ndarray:
    """Return the maximum of the track's maps over its active frames."""
    max_map, start_slot = np.zeros(MAP_SHAPE, np.uint8), track.slots[0]
    if targets.is_imaged:
        track_example = example | {name: example[name][track.slots] for name in ("activity", "direction")}
        draw_regions(max_map, [region for _, _, regions in iterate_imaged_labels(track_example) for region in regions])
        return max_map
    poses = np.unique(np.vstack(track.directions), axis=0)
    points = np.zeros((1, 2), np.float32)
    if "points" in example:
        points = example["points"][start_slot, : example["point_count"][start_slot]]
    for direction in poses[:: -(-len(poses) // _MAX_POSE_COUNT)].tolist():
        draw_map(pose_map := np.zeros_like(max_map), direction, points, targets)
        np.maximum(max_map, pose_map, out=max_map)
    return max_map


def _compute_outline(is_inside: np.ndarray) -> np.ndarray:
    """Return the boundary pixels of the mask `is_inside` [180, 360], which wraps around in azimuth."""
    above, below = np.vstack([is_inside[:1], is_inside[:-1]]), np.vstack([is_inside[1:], is_inside[-1:]])
    return is_inside & ~(above & below & np.roll(is_inside, 1, axis=1) & np.roll(is_inside, -1, axis=1))


def draw_sphere(axes: Axes, example: Example, tracks: Sequence[Track], targets: Targets) -> None:
    """Draw the acoustic maps and DOAs of `tracks`.

    Overlapping maps are blended, and each has an outline at half its peak, so that no map hides another.
    """
    rgb_map, is_covered = create_blank_map(), np.zeros(MAP_SHAPE, bool)
    maps = [(track, _compute_max_map(example, track, targets)) for track in tracks if track.is_labeled]
    for track, values in maps:
        pixels = np.nonzero(values)
        rgb_map[pixels] *= 1 - _MAP_OPACITY / 255 * values[pixels][:, None] * (1 - track.color)
    for track, values in maps:
        is_covered |= (is_inside := values > values.max() // 2)
        rgb_map[_compute_outline(is_inside)] = track.color
    axes.imshow(rgb_map, extent=SPHERE_EXTENT, interpolation="nearest")
    configure_sphere_axes(axes)
    rows, columns = np.nonzero(is_covered[::3, ::3])
    content_points = np.stack([COLUMN_AZIMUTH_DEG[3 * columns], ROW_ELEVATION_DEG[3 * rows]], axis=1)
    _draw_tracks(axes, tracks, [track.directions for track in tracks], content_points, 180)
