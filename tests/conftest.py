import os

import pytest
from helpers import SAMPLES, SMALL_SHARD, assert_command_succeeds, build_run_arguments, list_small_starter
from hypothesis import HealthCheck, settings

from scenegen.bank.build import build_bank
from scenegen.bank.directory_import import list_directory_recordings

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

settings.register_profile(
    "quick",
    max_examples=40,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["SCENEGEN_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def bank(tmp_path_factory):
    """A few starter sounds of each class and split."""
    path = tmp_path_factory.mktemp("banks") / "starter"
    build_bank(list_small_starter(), path)
    return path


@pytest.fixture(scope="session")
def small_store(bank, tmp_path_factory):
    """A full shard and a short one. Tests that change it take a copy."""
    path = tmp_path_factory.mktemp("stores") / "small.zarr"
    assert_command_succeeds(*build_run_arguments(bank, path, SMALL_SHARD + 10))
    return path


@pytest.fixture(scope="session")
def samples():
    if not SAMPLES.is_dir():
        pytest.skip("the real sample data is not beside this checkout")
    return SAMPLES


@pytest.fixture(scope="session")
def real_bank(samples, tmp_path_factory):
    path = tmp_path_factory.mktemp("banks") / "real"
    build_bank(list_directory_recordings(samples / "clips"), path)
    return path


@pytest.fixture(scope="session")
def demo(bank, tmp_path_factory):
    """A directory with the layout that `make demo` writes."""
    directory = tmp_path_factory.mktemp("demo")
    (directory / "data").mkdir()
    (directory / "data/starter").symlink_to(bank)
    assert_command_succeeds(
        *build_run_arguments(bank, directory / "out/demo.zarr", 48, recipe="sourcebank", overrides={})
    )
    return directory
