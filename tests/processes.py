"""Run subprocesses in tests. Only processes that a test started are ever killed."""

import shutil
import subprocess
import time
from contextlib import contextmanager, suppress

import psutil
import pytest

TIMEOUT_S = 600  # fails a test that hangs; long enough for a heavily loaded machine


def wait_until(condition, timeout_s=TIMEOUT_S):
    """Poll `condition`, and return its first true result. Fail after `timeout_s` seconds."""
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {timeout_s} s"
        time.sleep(0.01)
    return result


def kill_processes(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


class Job:
    """A subprocess in a new session, with stdout and stderr captured together."""

    def __init__(self, command, **options):
        self.process = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, start_new_session=True, **options
        )
        self.tracked_processes = {psutil.Process(self.process.pid)}

    def find_descendants(self, name=""):
        """Return the descendants whose program name contains `name`.

        All descendants are tracked for cleanup, because orphans cannot be found after their parent has died.
        """
        descendants = []
        with suppress(psutil.NoSuchProcess):
            descendants = psutil.Process(self.process.pid).children(recursive=True)
        self.tracked_processes.update(descendants)
        matching = []
        for process in descendants:
            with suppress(psutil.Error):
                matching += [process] * (name in " ".join(process.cmdline()[:1]))
        return matching

    def wait_until(self, condition):
        """Return the first true result of `condition`. Fail with the process's output as soon as it has exited."""

        def check_condition():
            has_exited, result = self.process.poll() is not None, condition()
            assert result or not has_exited, self.wait_for_exit()
            return result

        return wait_until(check_condition)

    def wait_for_exit(self):
        """Return the exit status and the output."""
        output = self.process.communicate(timeout=TIMEOUT_S)[0]
        return self.process.returncode, output


@contextmanager
def start_job(command, **options):
    """Yield a `Job` for `command`, and kill it and its descendants when the context exits."""
    job = Job(command, **options)
    with job.process:
        try:
            yield job
        finally:
            job.find_descendants()
            kill_processes(job.tracked_processes)


def build_namespace_prefix(kind, setup):
    """Return a prefix that runs `setup` and then a command in a new namespace. Skip the test if that is unsupported."""
    prefix = ["unshare", "--map-root-user", kind, "sh", "-c", f'{setup} && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"]).returncode:
        pytest.skip(f"needs `unshare {kind}` and `{setup.split()[0]}`")
    return prefix
