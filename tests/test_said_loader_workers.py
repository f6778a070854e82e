"""The DataLoader workers of `said train` terminate with the trainer."""

import sys

import numpy as np
import psutil
from helpers import write_audio, write_recording
from processes import start_job, wait_until


def build_training_command(root):
    command = [sys.executable, "-m", "said", "seld", "train", "seld", "--recordings", root, "--out", root / "run"]
    return [*map(str, command), "--set=loader_workers=1", "--set=batch_size=2", "--set=device=cpu"]


def is_terminated(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_worker_error_ends_training_without_a_traceback(tmp_path):
    write_audio(write_recording(tmp_path, "a", format="foa"), np.full((72000, 4), np.nan), 24000, subtype="FLOAT")
    with start_job(build_training_command(tmp_path)) as job:
        status, output = job.wait_for_exit()
    assert status == 2 and "a.wav is corrupted (it contains NaN" in output and "Traceback" not in output


def test_starting_worker_exits_after_the_trainer_is_killed(tmp_path):
    def find_workers():
        return [child for child in job.find_descendants() if "--multiprocessing-fork" in child.cmdline()]

    write_recording(tmp_path, "a", format="foa")
    with start_job(build_training_command(tmp_path)) as job:
        (worker,) = wait_until(find_workers)
        wait_until(lambda: worker.cpu_times().user > 0.3)  # It has received its dataset, and is importing torch.
        job.process.kill()
        wait_until(lambda: all(map(is_terminated, job.tracked_processes)))
