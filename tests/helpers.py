import contextlib
import io
import json
import sys
import tarfile
import zlib
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
import zarr

from said.cli import main as said_main
from scenegen.bank.starter import list_starter_recordings
from scenegen.cli import main
from scenegen.support.csv_io import read_table

ROOT = Path(__file__).parents[1]
SAMPLES = ROOT.parent / "shared" / "samples"

PLAIN_ROOMS = str(ROOT / "tests/plain_rooms.yaml")
# A fixed recipe with Gaussian maps, for tests that do not depend on the published distribution.
EXTENDED_SOURCES = str(ROOT / "benchmarks/workloads/sourcebank.yaml")
ANECHOIC = {"room.max_order": 0, "noise": None}
# Fast to render, in shards of 256 scenes.
SMALL = {"duration_s": 0.5, "room.max_order": 1, "sources.count": [0, 2]}
SMALL_SHARD = 256


class CommandResult(NamedTuple):
    status: int
    out: str
    err: str


def run_cli(*arguments, main=main):
    """Run a command in this process."""
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        status = main(list(map(str, arguments)))
    return CommandResult(status, out.getvalue(), err.getvalue())


def assert_command_succeeds(*arguments, **options):
    result = run_cli(*arguments, **options)
    assert result.status == 0, result.err
    return result


def assert_command_fails(*arguments, **options):
    """Run a command that must fail cleanly, and return its message."""
    result = run_cli(*arguments, **options)
    assert result.status == 2, result
    return result.err[result.err.rindex("error: ") :]


assert_said_succeeds, assert_said_fails = (
    partial(assert_command_succeeds, main=said_main),
    partial(assert_command_fails, main=said_main),
)


def build_run_arguments(bank, out, scenes, *, workers=1, recipe=EXTENDED_SOURCES, overrides=SMALL):
    override_arguments = [text for key, value in overrides.items() for text in ("--set", f"{key}={json.dumps(value)}")]
    worker_arguments = ["--workers", workers] if workers else []
    return ["run", recipe, "--bank", bank, "--out", out, "--scenes", scenes, *worker_arguments, *override_arguments]


def build_command_line(arguments):
    return [sys.executable, "-m", "scenegen", *map(str, arguments)]


def list_small_starter():
    return [recording for recording in list_starter_recordings() if int(recording.source_id.split("/")[-1]) < 2]


def make_tone(seconds=0.3, rate=48000, hz=1000.0, level=0.5):
    return level * np.sin(2 * np.pi * hz * np.arange(round(seconds * rate)) / rate)


def make_noise(name, seconds=0.3):
    """Return white noise that is seeded by `name`, because a bank treats identical signals as duplicates."""
    return np.random.default_rng(zlib.crc32(str(name).encode())).uniform(-0.3, 0.3, round(seconds * 48000))


def write_audio(path, signal=None, rate=48000, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, make_tone(rate=rate) if signal is None else signal, rate, **options)
    return path


def write_recording(root, name, *, split="train", format="mic", seconds=3, rows=None, boxes=False):
    """Write noise with one labeled talker, in the layout of STARSS23."""
    tables = {"metadata_dev": rows or "".join(f"{frame},0,1,30,0,150\n" for frame in range(10 * seconds))}
    if boxes:
        tables["boxes_dev"] = "frame,left,top,right,bottom\n0,0.38,0.3,0.45,0.8\n"
    for kind, text in tables.items():
        (root / kind / f"dev-{split}-lab").mkdir(parents=True, exist_ok=True)
        (root / kind / f"dev-{split}-lab/{name}.csv").write_text(text)
    return write_audio(
        root / f"{format}_dev/dev-{split}-lab/{name}.wav", make_noise(name, 2 * seconds).reshape(-1, 4), 24000
    )


def extract_archive(archive, directory):
    with tarfile.open(ROOT / "tests" / archive) as files:
        files.extractall(directory, filter="data")
    return directory


def flip_bits(path, offset, mask=1):
    content = bytearray(path.read_bytes())
    content[offset] ^= mask
    path.write_bytes(content)


def read_clip_rows(bank):
    return list(read_table(bank / "clips.csv"))


def read_left_out_rows(bank):
    return list(read_table(bank / "left_out.csv"))


def read_directory_contents(directory):
    """Return the content of each file that is not hidden, by its relative path."""
    files = (path for path in Path(directory).rglob("*") if path.is_file())
    paths_by_name = {str(path.relative_to(directory)): path for path in files}
    return {name: path.read_bytes() for name, path in paths_by_name.items() if "/." not in f"/{name}"}


def assert_same_example(actual, expected):
    assert actual.keys() == expected.keys()
    for name in expected:
        np.testing.assert_array_equal(actual[name], expected[name], err_msg=name, strict=True)


def assert_same_arrays(actual_path, expected_path):
    """Compare two stores by reading them with zarr."""
    actual, expected = (dict(zarr.open_group(path, mode="r").arrays()) for path in (actual_path, expected_path))
    assert actual.keys() == expected.keys()
    for name in actual:
        assert np.array_equal(actual[name][:], expected[name][:]), name


def transform_array_frame(scene, rotation, symmetry):
    """Return the scene with `rotation` as the array's frame. Patch offsets are in that frame, so their signs follow."""
    signs = np.array([1 - 2 * symmetry.mirror, 1 - 2 * symmetry.flip], np.float32)
    sources = [
        replace(source, patch=replace(source.patch, offsets_deg=source.patch.offsets_deg * signs))
        for source in scene.sources
    ]
    return replace(scene, array_rotation=rotation, sources=sources)
