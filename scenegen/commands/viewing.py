"""The commands `scenegen show`, `report` and `schema`."""

from argparse import Namespace
from pathlib import Path

from scenegen.support.errors import ScenegenError
from scenegen.support.filesystem import replace_file
from scenegen.viewing.output_paths import GENERATOR_TAG, find_output_path


def _validate_output_path(path: Path, *suffixes: str) -> None:
    """Raise ScenegenError unless `path` is a file path with one of the `suffixes`."""
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise ScenegenError(f"--out {path}: expected the name of a {suffixes[0]} file")


def _write_output(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    replace_file(path, [content])


def run_show(args: Namespace) -> int:
    """Write the figure of one scene as a PNG file, and a downmix of its audio as a WAV file."""
    from scenegen.commands.arguments import open_scenes
    from scenegen.dcase.audio import pcm_to_wav
    from scenegen.sampling.array_and_noise import try_make_array
    from scenegen.viewing.downmix import can_resolve_left_right, downmix_to_stereo
    from scenegen.viewing.scene_figure import draw_scene_figure, list_figure_fields

    name = Path(args.source).stem
    output_path = args.out or find_output_path(Path("out", f"{name}-{args.index}.png"))
    _validate_output_path(output_path, ".png")
    wav_path = find_output_path(output_path.with_suffix(".wav"))
    data = open_scenes(args)
    if not -len(data) <= args.index < len(data):
        raise ScenegenError(f"{args.source} has no scene {args.index}; expected an index from 0 to {len(data) - 1}")
    example = data.with_fields(list_figure_fields(data))[args.index]
    _write_output(
        output_path, draw_scene_figure(data, example, f"{name}, scene {data.normalize_index(args.index)}").render_png()
    )
    array = try_make_array(data.array, data.sample_rate)
    pcm = downmix_to_stereo(example["audio"], array, data.sample_rate)
    _write_output(wav_path, pcm_to_wav(pcm, data.sample_rate, comment=GENERATOR_TAG))
    is_stereo = can_resolve_left_right(array, len(example["audio"]))
    channels = "stereo" if is_stereo else "mono, since left and right cannot be resolved"
    print(f"Wrote {output_path}, and {wav_path} in {channels}.")
    return 0


def run_report(args: Namespace) -> int:
    """Write the HTML report of a recipe or store."""
    from scenegen.commands.arguments import open_scenes
    from scenegen.viewing.report import render_report

    output_path = args.out or find_output_path(Path("report.html"))
    _validate_output_path(output_path, ".html", ".htm")
    _write_output(output_path, render_report(open_scenes(args), Path(args.source).name).encode(errors="replace"))
    print(f"Wrote {output_path}. Open it in a browser.")
    return 0


def run_schema(args: Namespace) -> int:
    """Print the recipe keys as a JSON Schema or a Markdown reference."""
    from scenegen.recipe.schema import format_json_schema, format_key_reference

    print(format_key_reference() if args.markdown else format_json_schema(), end="")
    return 0
