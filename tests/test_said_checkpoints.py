"""The migration of checkpoints from earlier formats."""

import pytest
import torch

from said.checkpoints import get_checkpoint_classes, read_checkpoint, write_checkpoint
from said.imaging.config import load_imaging_config
from said.imaging.stages import inherit_checkpoint_size
from scenegen import CLASS_NAMES


def write_format_1_checkpoint(directory, **content):
    torch.save({"said_checkpoint": 1, **content}, directory / "checkpoint.pt")
    return directory


def test_migration_renames_the_size_paper(tmp_path):
    write_format_1_checkpoint(tmp_path, config={"model": {"size": "paper"}}, run={"model": {"size": "paper"}})
    checkpoint = read_checkpoint(tmp_path)
    assert checkpoint["config"]["model"]["size"] == checkpoint["run"]["model"]["size"] == "paper_0.2"


def test_migration_adds_the_starss_classes(tmp_path):
    assert get_checkpoint_classes(read_checkpoint(write_format_1_checkpoint(tmp_path))).names == CLASS_NAMES


def test_migration_updates_the_run_identity(tmp_path):
    write_format_1_checkpoint(tmp_path, run={"task": "seld", "model": {}, "data": {"bank": "a", "windows": 8}})
    assert read_checkpoint(tmp_path)["run"] == {"task": "seld", "model": {"distance": False}, "data": {"bank": "a"}}


@pytest.mark.parametrize(("is_format_1", "expected_size"), [(True, "paper_0.2"), (False, "paper")])
def test_run_inherits_the_model_size_of_its_init_checkpoint(tmp_path, is_format_1, expected_size):
    config = load_imaging_config("stage2", {"out": str(tmp_path / "new"), "init": str(tmp_path)})
    stored_config = config.model_dump(mode="json") | {"task": "panorama"}
    if is_format_1:
        write_format_1_checkpoint(tmp_path, config=stored_config)
    else:
        write_checkpoint(tmp_path / "checkpoint.pt", {"config": stored_config})
    assert inherit_checkpoint_size(config).model.size == expected_size
