"""Banks, stores and checkpoints as each release wrote them. Never make a released archive again: add another."""

import numpy as np
import pytest
import torch
from helpers import ROOT, assert_command_succeeds, extract_archive
from reference_scenes import CASES

import scenegen
from said.imaging.inference import load_network
from said.seld.inference import load_seld_network
from scenegen.rendering.audio import RENDERER_VERSION

ARCHIVES = sorted(path.name for path in ROOT.glob("tests/released/format-*.tar.gz"))


@pytest.fixture(scope="module", params=ARCHIVES)
def release_directory(request, tmp_path_factory):
    return extract_archive(f"released/{request.param}", tmp_path_factory.mktemp("release"))


@pytest.mark.parametrize("name", ["bank", "store"])
def test_released_data_verifies(release_directory, name):
    assert_command_succeeds("verify", release_directory / name)


def test_a_released_bank_lists_its_clips(release_directory):
    assert "2 clips" in assert_command_succeeds("bank", "info", release_directory / "bank").out


def test_a_released_store_is_read_with_its_credits(release_directory):
    store = scenegen.open_store(release_directory / "store", fields="all")
    assert len(store[:]) == 4 and store.credits()


def test_a_released_recipe_renders_from_its_bank(release_directory):
    store = scenegen.open_store(release_directory / "store", fields="all")
    assert len(scenegen.simulate(store.recipe, release_directory / "bank", fields=store.fields)[:]) == 4


@pytest.fixture(scope="module")
def reference_directory(tmp_path_factory):
    return extract_archive(f"released/renderer-{RENDERER_VERSION}.tar.xz", tmp_path_factory.mktemp("reference"))


@pytest.mark.parametrize("case", CASES)
def test_the_renderer_gives_the_scenes_that_were_stored_under_its_version(reference_directory, case):
    """If this fails, the same recipe now gives other scenes. Raise RENDERER_VERSION, and run reference_scenes.py."""
    store = scenegen.open_store(reference_directory / "stores" / case, fields="all")
    recipe = reference_directory / f"recipes/{case}.yaml"
    simulation = scenegen.simulate(recipe, reference_directory / "bank", fields=store.fields)
    for index in range(len(store)):
        actual = simulation.get_stored(index)
        for name, expected in store.get_stored(index).items():
            tolerance = 1 if name in ("audio", "maps") else 1e-4
            np.testing.assert_allclose(actual[name].astype(float), expected.astype(float), atol=tolerance, err_msg=name)


def test_checkpoints_of_format_1_give_the_outputs_that_they_gave(tmp_path):
    """0.2.0 wrote both, with their weights rounded so that they pack small, and computed the outputs."""
    expected = np.load(extract_archive("released/checkpoints-1.tar.xz", tmp_path) / "outputs.npz")
    chirp = torch.sin(torch.arange(4 * 96000, dtype=torch.float64) ** 2 * 1e-5).float().reshape(1, 4, -1)
    seld, imaging = load_seld_network(tmp_path / "seld"), load_network(tmp_path / "imaging")
    prediction = imaging.decode_frames(imaging.encode_audio(chirp), torch.arange(2))
    outputs = {
        "seld": seld(chirp[..., :30720])[0, ::16],
        "active": prediction.active[-1],
        "classes": prediction.classes,
    }
    for name, values in outputs.items():
        np.testing.assert_allclose(values, expected[name], atol=2e-3, err_msg=name)
    assert seld.classes.names == imaging.classes.names == scenegen.CLASS_NAMES
