"""`scenegen show` and `scenegen.show`."""

import json
import os
import subprocess
import sys

import numpy as np
import physics
import pytest
import rooms
import soundfile
from figure_checks import find_layout_errors
from helpers import assert_command_fails, assert_command_succeeds, make_tone
from PIL import Image

import scenegen
from scenegen.viewing.drawing import CLASS_COLORS
from scenegen.viewing.scene_figure import _compute_spectrogram_db
from scenegen.viewing.tracks import extract_tracks


@pytest.fixture(scope="module")
def left_source_scene(bank, tmp_path_factory):
    """A simulation, the index of a scene with one source on the left, and the PNG that `show` wrote for it."""
    overrides = rooms.SINGLE_SOURCE | rooms.ANECHOIC_ROOM | {"clips.classes": "water_tap", "sources.extended": None}
    data = scenegen.simulate("realistic", bank, overrides=overrides)
    index = next(index for index in range(50) if 60 < data[index]["direction"][0, 0, 0] < 120)
    options = [f"--set={key}={json.dumps(value)}" for key, value in overrides.items()]
    png_path = tmp_path_factory.mktemp("show") / "scene.png"
    assert_command_succeeds("show", "realistic", index, "--bank", bank, "--out", png_path, *options)
    return data, index, png_path


def test_a_source_on_the_left_is_louder_in_the_left_channel(left_source_scene):
    *_, png_path = left_source_scene
    left, right = soundfile.read(png_path.with_suffix(".wav"))[0].std(axis=0)
    assert left > 1.3 * right


def test_a_source_is_drawn_at_its_doa(left_source_scene):
    data, index, png_path = left_source_scene
    sphere_axes = scenegen.show(data, index).axes[1]
    x, y = sphere_axes.transData.transform(data[index]["direction"][0, 0])
    pixels = np.asarray(Image.open(png_path))
    assert x < sphere_axes.transData.transform((0, 0))[0]
    np.testing.assert_allclose(pixels[len(pixels) - 1 - int(y), int(x), :3] / 255, CLASS_COLORS[10], atol=0.06)


def test_the_figure_has_a_png_representation_for_notebooks(left_source_scene):
    data, index, _ = left_source_scene
    assert scenegen.show(data, index)._repr_png_().startswith(b"\x89PNG")


@pytest.mark.parametrize("duration_s", [0.1, 30])
def test_a_full_scale_sine_has_0_db_in_the_spectrogram(duration_s):
    levels_db = _compute_spectrogram_db(make_tone(duration_s, level=1).astype(np.float32), 48000)
    spectrum_db = levels_db[:, levels_db.shape[1] // 2]
    assert levels_db.shape[1] <= 900 and spectrum_db.argmax() == 20  # 1 kHz, in bins of 50 Hz
    assert spectrum_db.max() == pytest.approx(0, abs=0.05)


def test_show_accepts_a_stored_scene_without_sources(small_store, tmp_path):
    empty_index = next(
        index for index, example in enumerate(scenegen.open_store(small_store)) if not example["activity"].any()
    )
    assert_command_succeeds("show", small_store, empty_index, "--out", tmp_path / "a.png")


def test_show_rejects_an_index_out_of_range(small_store, tmp_path):
    assert "no scene 9999" in assert_command_fails("show", small_store, 9999, "--out", tmp_path / "a.png")


def test_show_accepts_real_recordings(samples):
    figure = scenegen.show(scenegen.open_starss(samples / "real_array/starss22", "foa"))
    assert [text.get_text() for text in figure.axes[-1].texts] == ["1 male_speech"]


@pytest.mark.parametrize("name", ["pretrain", "sourcebank", "realistic", "starss", "stairs", "separation"])
def test_figures_of_the_shipped_recipes_have_no_layout_errors(bank, name):
    """`python benchmarks/pictures.py` does this for 200 scenes of each."""
    data = scenegen.simulate(name, bank)
    for index in range(3):
        assert not list(find_layout_errors(data, index))


@pytest.fixture(scope="module")
def collinear_sources(bank):
    """A simulation with three sources at one DOA, and an array that faces a wall 0.2 m away."""
    placed = [{"class": name, "position_m": [x, 2, 1.5]} for name, x in (("bell", 2), ("music", 3), ("knock", 4))]
    overrides = {"sources.placed": placed, "sources.count": 0, "room.length_m": 10}
    overrides |= {"pose.position_m": [0.2, 2, 1.5], "pose.azimuth_deg": 180}
    return scenegen.simulate("sourcebank", bank, overrides=overrides)


def test_sources_at_one_doa_have_separate_badges(collinear_sources):
    assert not list(find_layout_errors(collinear_sources, 0))


def test_the_arrow_of_an_array_at_a_wall_stays_inside_the_panel(collinear_sources):
    room_axes = scenegen.show(collinear_sources, 0).axes[0]
    (arrow,) = (patch.get_window_extent() for patch in room_axes.patches if patch.get_gid() == "array")
    assert arrow.width > 20 and room_axes.bbox.contains(*arrow.p0) and room_axes.bbox.contains(*arrow.p1)


def test_the_track_of_an_interferer_matches_its_audio(bank):
    overrides = rooms.ANECHOIC_ROOM | {
        "sources.count": 0,
        "noise": None,
        "interferers.count": 1,
        "array": "foa",
        "recorder": None,
    }
    data = scenegen.simulate("realistic", bank, overrides=overrides | {"sources.gated": True}, fields="all")
    for example in data[:5]:
        (track,), (w, y, z, x) = extract_tracks(example), example["audio"]
        intensity = np.array([w @ x, w @ y, w @ z])
        assert (
            physics.compute_angle_deg(
                intensity / np.linalg.norm(intensity), physics.angles_to_vector(*track.directions[0][0])
            )
            < 1
        )
        energies = np.square(w).reshape(20, -1).sum(axis=1)
        assert energies[track.activity[0]].sum() > 0.99 * energies.sum()
    assert [text.get_text() for text in scenegen.show(data, 0).axes[-1].texts] == ["A interferer (unlabeled)"]


@pytest.mark.parametrize(("moving_probability", "expected"), [(0, set()), (1, {"trajectory"})])
def test_legends_list_only_the_styles_in_use(bank, moving_probability, expected):
    overrides = {
        "sources.count": 1,
        "sources.moving.share": moving_probability,
        "interferers.count": 1,
        "duration_s": 1,
    }
    legends = scenegen.show(scenegen.simulate("realistic", bank, overrides=overrides), 0).legends
    labels = [{text.get_text() for text in legend.get_texts()[1:]} for legend in legends]
    assert labels == [{"source at onset", "source number", "interferer"} | expected] * 2


def test_show_accepts_windows_with_or_without_blending(bank):
    parts = [
        scenegen.simulate(name, bank, overrides={"sample_rate": 24000, "duration_s": 4})
        for name in ("starss", "realistic")
    ]
    for data in (windows := scenegen.windows(parts[0]), scenegen.blend([windows, scenegen.windows(parts[1])], [1, 1])):
        assert scenegen.show(data, 1).render_png().startswith(b"\x89PNG")


def test_the_spectrogram_works_without_a_writable_numba_cache():
    """With only this locator and no NUMBA_CACHE_DIR, numba behaves as in a read-only installation."""
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment["NUMBA_CACHE_LOCATOR_CLASSES"] = "UserProvidedCacheLocator"
    code = "import numpy; from scenegen.viewing.scene_figure import _compute_spectrogram_db as compute; "
    code += "compute(numpy.ones(800, 'float32'), 8000)"
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)


def test_the_command_line_starts_without_heavy_imports():
    code = "import scenegen.cli, said.cli, sys; print(*{'torch', 'ray', 'matplotlib', 'numpy'} & sys.modules.keys())"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"
