"""Stores and banks on S3, tested against a mock server on loopback."""

import errno
import os
import subprocess
import sys

import boto3
import pytest
import zarr
from botocore.exceptions import ClientError
from helpers import (
    SMALL_SHARD,
    assert_command_fails,
    assert_command_succeeds,
    assert_same_example,
    build_command_line,
    build_run_arguments,
    read_directory_contents,
    run_cli,
)
from moto.server import ThreadedMotoServer
from s3fs import S3FileSystem
from torch.utils.data import DataLoader

import scenegen
from scenegen.store import remote
from scenegen.store.remote import RemoteStorage

SCENE_COUNT = SMALL_SHARD + 10


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    """A client of a local mock server. The only credentials are in HOME, so Ray workers must inherit HOME."""
    home = tmp_path_factory.mktemp("home")
    (home / ".aws").mkdir()
    (home / ".aws/credentials").write_text("[default]\naws_access_key_id = dummy\naws_secret_access_key = dummy\n")
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_") and "METADATA" not in name]:
            patch.delenv(name)
        patch.setenv("HOME", str(home))
        patch.setenv("SCENEGEN_CACHE", str(home / "cache"))
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.get_host_and_port()[1]}")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("no_proxy", "127.0.0.1")
        client = boto3.Session().client("s3")
        client.create_bucket(Bucket="bucket")
        yield client
    server.stop()


def read_objects(s3, prefix):
    """Return the content of each object below `prefix`, by relative key."""
    keys = [item["Key"] for item in s3.list_objects_v2(Bucket="bucket", Prefix=f"{prefix}/")["Contents"]]
    return {key.removeprefix(f"{prefix}/"): s3.get_object(Bucket="bucket", Key=key)["Body"].read() for key in keys}


@pytest.fixture(scope="module")
def url(s3, bank):
    """The URL of a store that two Ray workers rendered from a bank on S3."""
    for name, content in read_directory_contents(bank).items():
        s3.put_object(Bucket="bucket", Key=f"bank/{name}", Body=content)
    subprocess.run(
        build_command_line(build_run_arguments("s3://bucket/bank", "s3://bucket/store", SCENE_COUNT, workers=2)),
        check=True,
    )
    return "s3://bucket/store"


def test_a_ray_run_on_s3_equals_a_local_run(s3, url, small_store):
    assert read_objects(s3, "store") == read_directory_contents(small_store)


def test_zarr_reads_the_same_audio_from_s3(url):
    expected = scenegen.open_store(url).get_stored(SCENE_COUNT - 1)["audio"]
    assert (zarr.open_group(url, mode="r")["audio"][SCENE_COUNT - 1] == expected).all()


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_a_data_loader_reads_from_s3_after_the_parent_process_has_connected(url, small_store, start_method):
    remote_store, local_store = scenegen.open_store(url), scenegen.open_store(small_store)
    assert_same_example(remote_store[3], local_store[3])
    dataset = scenegen.stream(remote_store, batch_size=16, start=13).torch()
    loader = DataLoader(dataset, batch_size=None, num_workers=2, multiprocessing_context=start_method, timeout=60)
    for batch, expected in zip(loader, scenegen.stream(local_store, batch_size=16, start=13), strict=True):
        assert_same_example({name: value.numpy() for name, value in batch.items()}, expected)


def test_verify_repairs_corrupt_objects(s3, url, small_store):
    s3.delete_object(Bucket="bucket", Key="store/activity/c.0.0.0")
    s3.put_object(Bucket="bucket", Key="store/audio/c.1.0.0", Body=b"")
    for index, key in [(0, "activity/c.0.0.0"), (-1, "audio/c.1.0.0")]:
        with pytest.raises(scenegen.ScenegenError, match=f"{url}/{key} is corrupt"):
            scenegen.open_store(url)[index]
    assert run_cli("verify", url, "--quick").status == 1
    assert_command_succeeds("verify", url, "--repair", "--bank", "s3://bucket/bank", "--workers", 1)
    assert read_objects(s3, "store") == read_directory_contents(small_store)


def test_concurrent_runs_write_a_valid_store(s3, bank, small_store):
    runs = [
        subprocess.Popen(build_command_line(build_run_arguments(bank, "s3://bucket/both", scene_count)))
        for scene_count in (SCENE_COUNT, SCENE_COUNT - 5)
    ]
    assert [run.wait() for run in runs] == [0, 0]
    assert_command_succeeds("verify", "s3://bucket/both")
    assert_same_example(scenegen.open_store("s3://bucket/both")[SCENE_COUNT - 1], scenegen.open_store(small_store)[-1])


def test_a_missing_bucket_is_reported(s3, bank):
    assert "s3://absent/store" in assert_command_fails(*build_run_arguments(bank, "s3://absent/store", 2))


def test_an_output_url_with_unrelated_objects_is_rejected(url, bank):
    assert "neither empty nor a store" in assert_command_fails(*build_run_arguments(bank, "s3://bucket/bank", 2))


def test_a_bank_url_without_a_bank_is_rejected(url):
    assert "s3://bucket/store is not a bank" in assert_command_fails(*build_run_arguments(url, "s3://bucket/new", 2))


def test_missing_credentials_are_reported(url, tmp_path):
    code = f"import scenegen; scenegen.open_store('{url}')"
    result = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | {"HOME": str(tmp_path)}, capture_output=True, text=True
    )
    assert f"ScenegenError: {url}: Unable to locate credentials" in result.stderr


def test_a_range_beyond_the_end_of_an_object_is_empty(url):
    assert RemoteStorage(url).read_ranges([("zarr.json", 10**8, 10**8 + 5)]) == [b""]


def make_s3fs_error(http_status):
    """Return the exception that s3fs raises for `http_status`."""
    error = OSError(errno.EINVAL, "Invalid argument")
    error.__cause__ = ClientError({"Error": {}, "ResponseMetadata": {"HTTPStatusCode": http_status}}, "request")
    return error


@pytest.mark.parametrize("failing_key", ["audio/c.", "clips.csv.gz"])
def test_a_server_error_is_not_treated_as_corruption(s3, url, bank, monkeypatch, failing_key):
    expected, read_object = read_objects(s3, "store"), S3FileSystem._cat_file

    async def read_or_raise(self, path, *arguments, **options):
        if failing_key in path:
            raise make_s3fs_error(400)
        return await read_object(self, path, *arguments, **options)

    monkeypatch.setattr(S3FileSystem, "_cat_file", read_or_raise)
    assert "Invalid argument" in assert_command_fails("verify", url, "--repair", "--bank", bank, "--workers", 1)
    assert read_objects(s3, "store") == expected


class FailingFileSystem:
    """Uploads fail with each of `http_statuses`, and succeed after that."""

    def __init__(self, *http_statuses):
        self.http_statuses = list(http_statuses)

    def pipe_file(self, *_, **__):
        if self.http_statuses:
            raise make_s3fs_error(self.http_statuses.pop(0))


def test_a_conditional_write_is_retried_after_a_conflict():
    assert remote._create_object(FailingFileSystem(409), "key", b"")


def test_a_failed_precondition_means_that_the_object_exists():
    assert not remote._create_object(FailingFileSystem(409, 412), "key", b"")


def test_a_conditional_write_raises_other_http_errors():
    with pytest.raises(OSError):
        remote._create_object(FailingFileSystem(400), "key", b"")
