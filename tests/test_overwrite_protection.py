"""Commands do not overwrite or delete data that the user created."""

import numpy as np
import pytest
import zarr
from helpers import (
    assert_command_fails,
    assert_command_succeeds,
    build_run_arguments,
    list_small_starter,
    read_directory_contents,
    write_audio,
)

from scenegen.bank.build import build_bank
from scenegen.bank.directory_import import list_directory_recordings


@pytest.mark.parametrize(
    ("command", "options", "expected_outputs"),
    [
        ("show", ["--out", "take.png"], {"take.png", "take-2.wav"}),
        ("show", [], {"out/small-0.png", "out/small-0.wav"}),
        ("report", [], {"report-2.html"}),
    ],
)
def test_a_command_overwrites_only_its_earlier_output(
    small_store, tmp_path, monkeypatch, command, options, expected_outputs
):
    monkeypatch.chdir(tmp_path)
    write_audio(tmp_path / "take.wav")
    (tmp_path / "report.html").write_text("mine")
    user_files = read_directory_contents(tmp_path)
    for _ in range(2):
        assert_command_succeeds(command, small_store, *options)
    all_files = read_directory_contents(tmp_path)
    assert all_files.items() >= user_files.items()
    assert all_files.keys() - user_files.keys() == expected_outputs


def test_a_bank_with_a_user_recording_requires_the_replace_option(tmp_path):
    write_audio(tmp_path / "in/door/a.wav")
    build_bank([*list_small_starter()[:1], *list_directory_recordings(tmp_path / "in")], tmp_path / "bank")
    assert "--replace" in assert_command_fails("bank", "build", "--starter", "--out", tmp_path / "bank")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("is_consolidated", [True, False])
def test_extending_a_store_preserves_user_additions(bank, tmp_path, is_consolidated):
    assert_command_succeeds(*build_run_arguments(bank, store := tmp_path / "store", 2))
    group = zarr.open_group(store, mode="a", use_consolidated=False)
    group.create_array("weights", data=np.arange(13.0))
    group.attrs["note"], group["activity"].attrs["unit"] = "mine", "frames"
    if is_consolidated:
        zarr.consolidate_metadata(store)
    assert_command_succeeds("verify", store)
    assert_command_succeeds(*build_run_arguments(bank, store, 4))
    assert_command_succeeds("verify", store)
    group = zarr.open_group(store, mode="r")
    assert (group["weights"][12], group.attrs["note"], group["activity"].attrs["unit"]) == (12, "mine", "frames")
