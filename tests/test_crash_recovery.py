"""Processes are killed at random times, and the resumed store must equal that of an uninterrupted run."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest
import zarr
from helpers import (
    assert_command_fails,
    assert_command_succeeds,
    build_command_line,
    build_run_arguments,
    read_directory_contents,
)
from processes import TIMEOUT_S, build_namespace_prefix, kill_processes, start_job

# Slow to render, so that a run can be interrupted, but small on disk: 6 shards of 1,024 scenes and a partial one.
OVERRIDES = {"duration_s": 0.1, "sample_rate": 8000, "sources.count": [1, 3], "sources.extended": None}
SCENE_COUNT = 6200


def build_arguments(bank, store, worker_count):
    return build_run_arguments(bank, store, SCENE_COUNT, workers=worker_count, overrides=OVERRIDES)


@pytest.fixture(scope="module")
def expected_files(bank, tmp_path_factory):
    """The files of an uninterrupted run."""
    store = tmp_path_factory.mktemp("uninterrupted")
    assert_command_succeeds(*build_arguments(bank, store, 1))
    return read_directory_contents(store)


@pytest.fixture(scope="module", autouse=True)
def _set_worker_priority():
    """Ray runs its workers at niceness 15 by default, where other processes can starve them of CPU time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_worker_niceness", "0")
        yield


@pytest.fixture
def sleep_randomly():
    """A function that sleeps for up to 0.5 s. The seed differs in each run, and is printed if the test fails."""
    seed = random.randrange(10**6)
    print("seed", seed)
    rng = random.Random(seed)
    return lambda: time.sleep(rng.uniform(0, 0.5))


def has_finished_shard(store):
    return any(store.glob("markers/*-*"))


def assert_unfinished_without_gaps(store):
    room_sizes = zarr.open_group(store, mode="r")["room_size"][:]
    assert len(room_sizes) < SCENE_COUNT and room_sizes.all()


@pytest.mark.parametrize("worker_count", [1, 2])
def test_a_run_resumes_after_the_driver_is_killed(bank, tmp_path, expected_files, sleep_randomly, worker_count):
    with start_job(build_command_line(build_arguments(bank, tmp_path, worker_count))) as job:
        job.wait_until(lambda: has_finished_shard(tmp_path))
        sleep_randomly()
        job.find_descendants()
        job.process.kill()
        assert job.process.wait() == -signal.SIGKILL
        assert_unfinished_without_gaps(tmp_path)
        assert_command_succeeds(*build_arguments(bank, tmp_path, 1))  # the orphaned workers may still be writing
    assert read_directory_contents(tmp_path) == expected_files


def test_a_run_continues_after_a_worker_is_killed(bank, tmp_path, expected_files, sleep_randomly):
    with start_job(build_command_line(build_arguments(bank, tmp_path, 2))) as job:
        job.wait_until(lambda: has_finished_shard(tmp_path))
        sleep_randomly()
        kill_processes(job.wait_until(lambda: job.find_descendants("ray::_call_function"))[:1])
        status, output = job.wait_for_exit()
    assert status == 0, output
    assert read_directory_contents(tmp_path) == expected_files


def test_a_concurrent_run_is_locked_out(bank, tmp_path):
    with start_job(build_command_line(build_arguments(bank, tmp_path, 1))) as job:
        job.wait_until(lambda: has_finished_shard(tmp_path))
        job.process.send_signal(signal.SIGSTOP)  # so that it cannot finish while the second run starts
        assert "another run is writing" in assert_command_fails(*build_arguments(bank, tmp_path, 1))


def test_a_run_resumes_after_sigint(bank, tmp_path, expected_files):
    with start_job(build_command_line(build_arguments(bank, tmp_path, 2))) as job:
        job.wait_until(lambda: has_finished_shard(tmp_path))
        workers = job.find_descendants("ray::")
        os.killpg(job.process.pid, signal.SIGINT)
        status, output = job.wait_for_exit()
        assert status == 130 and "run the same command to resume" in output and "Traceback" not in output
        assert not psutil.wait_procs(workers, timeout=TIMEOUT_S)[1]
    assert_unfinished_without_gaps(tmp_path)
    assert_command_succeeds(*build_arguments(bank, tmp_path, 1))
    assert read_directory_contents(tmp_path) == expected_files


@pytest.mark.parametrize("worker_count", [1, 2])
def test_a_run_resumes_after_the_disk_was_full(bank, tmp_path, expected_files, sleep_randomly, worker_count):
    namespace_prefix = build_namespace_prefix("--mount", f"mount -t tmpfs -o size=150m tmpfs {tmp_path}")
    with start_job([*namespace_prefix, "sh", "-c", "echo; exec cat"], stdin=subprocess.PIPE) as mount_job:
        mount_job.process.stdout.readline()
        disk = Path(f"/proc/{mount_job.process.pid}/root{tmp_path}")
        store = disk / "out"
        with start_job(build_command_line(build_arguments(bank, store, worker_count))) as job:
            job.wait_until(lambda: has_finished_shard(store))
            sleep_randomly()
            with pytest.raises(OSError, match="No space"):
                (disk / "filler").write_bytes(bytes(150 << 20))
            status, output = job.wait_for_exit()
        assert status == 2 and "No space left" in output and "free disk space" in output and "Traceback" not in output
        assert_unfinished_without_gaps(store)
        (disk / "filler").unlink()
        assert_command_succeeds(*build_arguments(bank, store, 1))
        assert read_directory_contents(store) == expected_files


class Cluster(NamedTuple):
    address: str
    environment: dict[str, str]  # the variables that a driver needs to join
    second_raylet: psutil.Process
    second_cache: Path

    def start_run(self, bank, store, working_directory, prefix=()):
        command = [*prefix, *build_command_line([*build_arguments(bank, store, None), "--address", self.address])]
        environment = self.environment | {"SCENEGEN_CACHE": str(working_directory / "driver-cache")}
        return start_job(command, env=environment, cwd=working_directory)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A two-node cluster on loopback. One test kills the second node; the others pass with or without it."""
    second_cache = tmp_path_factory.mktemp("second_cache")
    command = [sys.executable, str(Path(__file__).with_name("two_nodes.py")), str(second_cache)]
    with start_job(command, stdin=subprocess.PIPE) as job:
        details = json.loads(next(line for line in job.process.stdout if line.startswith("READY"))[5:])
        job.find_descendants()
        environment = os.environ | details["environment"]
        yield Cluster(details["address"], environment, psutil.Process(details["second_raylet"]), second_cache)
        job.wait_for_exit()


@pytest.mark.parametrize(
    ("private_name", "message"),
    [("bank", "private/bank is not a bank"), ("store", "Every node must access the same directory")],
)
def test_a_path_that_a_node_cannot_access_is_reported(cluster, bank, tmp_path, private_name, message):
    private = tmp_path / "private"  # its contents are visible only in the driver's mount namespace
    private.mkdir()
    prefix = build_namespace_prefix("--mount", f"mount -t tmpfs tmpfs {private} && cp -r {bank} {private}/bank")
    paths = {"bank": bank, "store": tmp_path / "store"} | {private_name: private / private_name}
    with cluster.start_run(paths["bank"], paths["store"], tmp_path, prefix) as job:
        status, output = job.wait_for_exit()
    assert status == 2 and "on the node 127.0.0.1" in output and message in output, output


def test_a_run_continues_after_a_node_is_killed(cluster, bank, tmp_path, expected_files, sleep_randomly):
    store = tmp_path / "store"
    with cluster.start_run(f"local://{bank}", store, tmp_path) as job:
        job.wait_until(lambda: has_finished_shard(store))
        sleep_randomly()
        kill_processes([cluster.second_raylet, *cluster.second_raylet.children(recursive=True)])
        assert job.process.poll() is None
        status, output = job.wait_for_exit()
    assert status == 0, output
    assert read_directory_contents(store) == expected_files
    assert len(list(cluster.second_cache.glob("banks/*/audio.pcm"))) == 1  # each node caches a remote bank once


def test_a_stream_on_the_cluster_equals_a_local_stream(cluster, bank, tmp_path):
    code = (
        "import sys, numpy, scenegen; simulation = scenegen.simulate('pretrain', sys.argv[1]);"
        "stream = scenegen.stream(simulation, batch_size=4, endless=True);"
        "pairs = zip(range(20), stream, stream.on_ray(sys.argv[2]));"
        "assert all(numpy.array_equal(local['audio'], remote['audio']) for _, local, remote in pairs)"
    )
    command = [sys.executable, "-c", code, bank, cluster.address]
    subprocess.run(command, check=True, timeout=TIMEOUT_S, env=cluster.environment, cwd=tmp_path)
