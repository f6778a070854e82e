"""The report's gallery: a few scenes, each with its figures, an audio player and a table of its clips."""

from collections.abc import Sequence

from scenegen.datasets.examples import Scenes
from scenegen.fields import Example
from scenegen.sampling.array_and_noise import try_make_array
from scenegen.support.errors import format_count
from scenegen.viewing.downmix import can_resolve_left_right, downmix_to_stereo, encode_mp3
from scenegen.viewing.html_elements import (
    format_audio_player,
    format_collapsible,
    format_image_grid,
    format_paragraph,
    format_table,
)
from scenegen.viewing.scene_figure import draw_scene_panels, list_figure_fields
from scenegen.viewing.spatial_plots import describe_room
from scenegen.viewing.tracks import Track, extract_tracks, find_active_spans_s

_MAX_AUDIO_S = 60
_MAX_EXPANDED_ROWS = 8


def _format_clip_table(data: Scenes, example: Example, tracks: Sequence[Track], clips: Sequence[dict[str, str]]) -> str:
    """Return an HTML table of the clips in `example`, sorted by onset."""
    uses = []
    for track in tracks:
        for slot, active in zip(track.slots, track.activity, strict=True):
            start, *_, stop = find_active_spans_s(active[None], data.targets.frame_rate).ravel()
            clip = example["clip" if track.is_labeled else "interferer_clip"][slot]
            uses.append((start, track.format_name(data.classes), f"{start:g} to {stop:g} s", clip))
    uses.sort(key=lambda use: use[0])
    if "interferer_activity" not in example:  # stores before format 3 hold only the clip indices of interferers
        uses += [(0, "an interferer", "not stored", clip) for clip in example.get("interferer_clip", ()) if clip >= 0]
    rows = [
        (name, time, *(clips[clip][key] for key in ("source_id", "license", "attribution")))
        for _, name, time, clip in uses
    ]
    html = format_table({"Source": 17, "Time": 10, "Clip": 36, "License": 11, "Attribution": 26}, rows)
    return format_collapsible(f"Clips: {len(rows)}", html, is_open=len(rows) <= _MAX_EXPANDED_ROWS) if rows else ""


def _format_alt_texts(data: Scenes, example: Example, tracks: Sequence[Track], name: str) -> list[str]:
    """Return the alternative texts of the room, sphere and audio panels."""
    directions, times = [], []
    for track in tracks:
        (azimuth, elevation), track_name = track.directions[0][0], track.format_name(data.classes)
        start, *_, stop = find_active_spans_s(track.activity, data.targets.frame_rate).ravel()
        directions.append(f"{track_name} at azimuth {azimuth:.0f}° and elevation {elevation:.0f}°")
        times.append(f"{track_name} between {start:g} and {stop:g} s")
    return [
        f"Top view of {name.lower()}, with the array and {format_count(len(tracks), 'source')}. "
        f"Room: {describe_room(example)}",
        f"The DOAs and acoustic maps of {name.lower()}: {'; '.join(directions) or 'there is no source'}",
        f"The spectrogram of {name.lower()}, and its sources' activity: {'; '.join(times) or 'there is none'}",
    ]


def render_gallery(data: Scenes, indices: Sequence[int], clips: Sequence[dict[str, str]]) -> str:
    """Return the HTML for the scenes `indices`. `clips` are the rows of the clip table of `data`."""
    examples, array = data.with_fields(list_figure_fields(data)), try_make_array(data.array, data.sample_rate)
    is_stereo = can_resolve_left_right(array, data.available_fields["audio"].shape[0])
    layout = "a stereo downmix" if is_stereo else "one microphone, since left and right cannot be resolved"
    html = format_paragraph(f"Each player has up to {_MAX_AUDIO_S} s of {layout}. The level is normalized.")
    for index in indices:
        example, name = examples[index], f"Scene {index}"
        figure, heights = draw_scene_panels(data, example, tracks := extract_tracks(example))
        audio = example["audio"][:, : _MAX_AUDIO_S * data.sample_rate]
        mp3 = encode_mp3(downmix_to_stereo(audio, array, data.sample_rate), data.sample_rate)
        alt_texts = _format_alt_texts(data, example, tracks, name)
        html += f"<h3>{name}</h3>{format_image_grid(figure.render_strips(heights), alt_texts)}"
        html += format_audio_player(mp3, name) + _format_clip_table(data, example, tracks, clips)
    return html
