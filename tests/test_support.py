"""The utilities of scenegen.support: locks, atomic writes, threads, resource limits, JIT and status output."""

import errno
import fcntl
import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from helpers import run_cli, said_main

from scenegen.support import system_resources
from scenegen.support.errors import ScenegenError
from scenegen.support.filesystem import get_cache_directory, lock_file, replace_file
from scenegen.support.system_resources import map_in_threads

LOCK_HOLDER_PROGRAM = """
import pathlib, sys
from scenegen.support.filesystem import lock_file
with lock_file(pathlib.Path(sys.argv[1]), busy_message=None):
    print("locked", flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def lock_holder(tmp_path):
    """A child process that holds the lock `tmp_path / "lock"`."""
    command = [sys.executable, "-c", LOCK_HOLDER_PROGRAM, tmp_path / "lock"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "locked\n"
        yield process


def test_a_held_lock_raises_the_busy_message(lock_holder, tmp_path):
    with pytest.raises(ScenegenError, match="in use"), lock_file(tmp_path / "lock", busy_message="in use"):
        pass


def test_a_lock_is_released_when_its_process_is_killed(lock_holder, tmp_path):
    lock_holder.kill()
    lock_holder.wait()
    with lock_file(tmp_path / "lock", busy_message="in use"):
        pass


@pytest.mark.parametrize("error_code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_is_tolerated(tmp_path, monkeypatch, error_code):
    def reject_lock(*_):
        raise OSError(error_code, "locks are not supported")

    monkeypatch.setattr(fcntl, "flock", reject_lock)
    with lock_file(tmp_path / "lock", busy_message="in use"):
        replace_file(tmp_path / "file", [b"content"])
    assert (tmp_path / "file").read_bytes() == b"content"


def test_concurrent_replacements_of_a_file_are_atomic(tmp_path):
    def count_distinct_bytes_after_write(value):
        replace_file(tmp_path / "file", [bytes([value]) * 1000] * 50)
        return len(set((tmp_path / "file").read_bytes()))

    with ThreadPoolExecutor(8) as executor:
        assert set(executor.map(count_distinct_bytes_after_write, range(64))) == {1}
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


@pytest.mark.parametrize(
    ("variable", "expected"),
    [("HOME", ".cache/scenegen/files"), ("XDG_CACHE_HOME", "scenegen/files"), ("SCENEGEN_CACHE", "files")],
)
def test_the_cache_directory_follows_the_environment(tmp_path, monkeypatch, variable, expected):
    monkeypatch.delenv("SCENEGEN_CACHE")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv(variable, str(tmp_path))
    assert get_cache_directory("files") == tmp_path / expected


def test_map_in_threads_consumes_its_input_lazily():
    items = itertools.count()
    with closing(map_in_threads(str, items, 2)) as results:
        assert list(itertools.islice(results, 3)) == ["0", "1", "2"]
    assert next(items) <= 3 + 2 * 2


def test_a_cgroup_without_a_quota_imposes_no_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(system_resources, "CGROUPS", tmp_path)
    (tmp_path / "cpu.max").write_text("max 100000\n")
    assert system_resources.count_usable_cores() >= 1 and system_resources.get_usable_memory() > 10**9


def test_cgroup_limits_reduce_the_usable_resources(tmp_path, monkeypatch):
    monkeypatch.setattr(system_resources, "CGROUPS", tmp_path)
    (tmp_path / "cpu.max").write_text("50000 100000\n")
    (tmp_path / "memory.max").write_text("123456789\n")
    assert (system_resources.count_usable_cores(), system_resources.get_usable_memory()) == (1, 123456789)


def test_a_kernel_compiles_without_a_cache_location():
    program = "from scenegen.support.jit import compile_kernel\nprint(compile_kernel(lambda x: x + 1)(1))"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "2\n"


def test_an_error_message_starts_on_a_new_line_after_a_progress_bar(tmp_path):
    for name, text in {"labels": "0,1,1,30,0\n", "predictions": "0,1,1,left,0\n"}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.csv").write_text(text)
    result = run_cli(
        "seld", "evaluate", "--labels", tmp_path / "labels", "--predictions", tmp_path / "predictions", main=said_main
    )
    assert "\nerror: " in result.err
