"""Measure a training step of each stage at the paper's model size: time, memory, and cores needed for rendering."""

import argparse
import os
import resource
import subprocess
import sys
from itertools import islice
from pathlib import Path
from time import perf_counter

import torch
from common import build_clips_bank, make_temporary_directory, run_scenegen
from torch.utils.data import DataLoader

import scenegen
from said.devices import select_device
from said.imaging.config import load_imaging_config
from said.imaging.stages import create_stage_job
from said.training.trainer import Trainer

STAGES = ("classes", "stage1", "stage2", "stage3")


def measure_stage(stage, device, directory):
    """Print the measurements for `stage`. The weights are random, which does not affect the cost."""
    overrides = (
        {"data.recordings": str(directory / "export")} if stage == "stage3" else {"data.bank": str(build_clips_bank())}
    )
    config = load_imaging_config(stage, overrides)
    job = create_stage_job(config)
    trainer, examples = Trainer(config, job, device), job.data
    warmup_steps, timed_steps = (5, 30) if device.type == "cuda" else (0, 1)
    loader = iter(
        DataLoader(scenegen.stream(examples, batch_size=config.batch_size, endless=True).torch(), batch_size=None)
    )
    batches = list(islice(loader, warmup_steps + timed_steps))
    start_time = perf_counter()
    for _ in islice(loader, 50):
        pass
    data_s = (perf_counter() - start_time) / 50
    for step_index, batch in enumerate(batches):
        start_time = perf_counter() if step_index == warmup_steps else start_time
        trainer.run_step(batch)["loss"].item()
    step_s = (perf_counter() - start_time) / timed_steps
    peak_bytes = (
        torch.cuda.max_memory_allocated()
        if device.type == "cuda"
        else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    )
    parameter_millions = sum(weight.numel() for weight in trainer.network.parameters()) / 1e6
    print(
        f"{stage:8}{parameter_millions:14.1f}{step_s:10.3f}{peak_bytes / 1e9:8.1f}"
        f"{1000 * data_s:10.1f}{data_s / step_s:15.2f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto", choices=["auto", "cpu", "cuda"])
    parser.add_argument("--only", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    device = select_device(args.device)
    if args.only:
        measure_stage(args.only[0], device, Path(args.only[1]))
        return
    print(torch.cuda.get_device_name() if device.type == "cuda" else f"CPU, {torch.get_num_threads()} threads")
    print(f"{'':8}{'parameters, M':>14}{'step, s':>10}{'GB':>8}{'data, ms':>10}{'render cores':>15}", flush=True)
    with make_temporary_directory() as directory:
        run_scenegen("run", "sourcebank", "--bank", build_clips_bank(), "--out", directory / "store", "--scenes", 16)
        run_scenegen("export", directory / "store", directory / "export")
        for stage in STAGES:  # Each stage runs in a separate process, so that its peak memory is measured separately.
            environment = os.environ | {"SCENEGEN_CACHE": str(directory / "cache")}
            subprocess.run(
                [sys.executable, __file__, "--device", args.device, "--only", stage, directory],
                env=environment,
                check=True,
            )


if __name__ == "__main__":
    main()
