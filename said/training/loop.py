"""The training loop: data loading, logging, validation, checkpointing and resuming."""

import copy
import math
import os
import signal
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch import distributed, nn
from torch.utils.data import DataLoader
from torch.utils.tensorboard import SummaryWriter

import scenegen
from said.checkpoints import (
    BEST_CHECKPOINT_FILE_NAME,
    CHECKPOINT_FILE_NAME,
    get_checkpoint_classes,
    read_checkpoint,
    write_checkpoint,
)
from said.devices import select_device
from said.training.config import KEYS_IGNORED_ON_RESUME, TrainingConfig
from said.training.loading import STOP_SIGNALS, load_batches
from said.training.trainer import Losses, Trainer, TrainingJob
from scenegen import ScenegenError
from scenegen.classes import Classes, validate_same_classes
from scenegen.datasets.examples import Examples
from scenegen.recipe.loading import compute_recipe_identity
from scenegen.settings.loading import describe_differences
from scenegen.support.filesystem import lock_file
from scenegen.support.progress import create_progress_bar
from scenegen.support.system_resources import count_usable_cores

_LOG_DIRECTORY_NAME = "tensorboard"


@contextmanager
def _join_process_group(device: torch.device) -> Iterator[tuple[int, int]]:
    """Yield the rank and the world size that torchrun assigned, or (0, 1) for a single process."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield 0, 1
        return
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield distributed.get_rank(), distributed.get_world_size()
        distributed.barrier()  # Rank 0 may still be saving, and torchrun terminates it if another rank fails on exit.
    finally:
        distributed.destroy_process_group()


@contextmanager
def _capture_stop_signals() -> Iterator[list[int]]:
    """Yield a list that collects SIGINT and SIGTERM, so that the current step can be finished and saved.

    A SIGINT after an earlier signal raises KeyboardInterrupt immediately.
    """
    received_signals: list[int] = []

    def record_signal(stop_signal: int, _: object) -> None:
        if received_signals and stop_signal == signal.SIGINT:
            raise KeyboardInterrupt
        received_signals.append(stop_signal)

    previous_handlers = {stop_signal: signal.signal(stop_signal, record_signal) for stop_signal in STOP_SIGNALS}
    try:
        yield received_signals
    finally:
        for stop_signal, handler in previous_handlers.items():
            signal.signal(stop_signal, handler)


def _read_matching_checkpoint(path: Path, run_identity: dict[str, Any], classes: Classes) -> dict[str, Any]:
    """Read the checkpoint at `path`, and raise ScenegenError unless it has `run_identity` and `classes`."""
    checkpoint = read_checkpoint(path)
    validate_same_classes(path, get_checkpoint_classes(checkpoint), "the data", classes)
    if recipe := checkpoint["run"]["data"].get("recipe"):
        # Normalize the stored recipe like the current one: newer keys get their defaults, and `scenes` is ignored.
        checkpoint["run"]["data"]["recipe"] = compute_recipe_identity(recipe)
    if differences := describe_differences(checkpoint["run"], run_identity, "the checkpoint"):
        raise ScenegenError(
            f"cannot resume: {path.parent} holds another run, whose config or data differs; "
            f"delete it, or choose another --out:{differences}"
        )
    return checkpoint


def _score_best_checkpoint(trainer: Trainer, path: Path, score: Callable[[nn.Module], dict[str, float]]) -> float:
    """Recompute the error of an existing best.pt, because its stored error may come from other validation data."""
    if not path.exists():
        return math.inf
    network = copy.deepcopy(trainer.ema_network)
    network.load_state_dict(read_checkpoint(path)["average"])
    return next(iter(score(network).values()))


def _resume_or_initialize_run(
    trainer: Trainer, directory: Path, run_identity: dict[str, Any], classes: Classes
) -> None:
    """Restore `trainer` from the checkpoint in `directory`, or initialize its weights if there is no checkpoint."""
    if (directory / BEST_CHECKPOINT_FILE_NAME).exists():
        _read_matching_checkpoint(directory / BEST_CHECKPOINT_FILE_NAME, run_identity, classes)
    if (directory / CHECKPOINT_FILE_NAME).exists():
        trainer.restore_state(_read_matching_checkpoint(directory / CHECKPOINT_FILE_NAME, run_identity, classes))
    elif unrelated_names := [
        path.name
        for path in directory.glob("[!.]*")
        if path.name not in (_LOG_DIRECTORY_NAME, BEST_CHECKPOINT_FILE_NAME)
    ]:
        raise ScenegenError(
            f"{directory} is not a run directory: it contains {unrelated_names[0]}, but no {CHECKPOINT_FILE_NAME}; "
            "choose another --out"
        )
    else:
        trainer.initialize_weights()


def _load_training_batches(config: TrainingConfig, data: Examples, trainer: Trainer) -> Generator[Any]:
    """Return an infinite generator of training batches, beginning with the batch of the trainer's current step."""
    is_gpu = trainer.device.type == "cuda"
    worker_count = min(4, count_usable_cores() - 1) * is_gpu if config.loader_workers is None else config.loader_workers
    stream = scenegen.stream(
        data,
        batch_size=config.batch_size,
        seed=config.seed,
        epochs=None,
        endless=data.endless,
        drop_last=True,
        start=trainer.step,
    )
    return load_batches(stream.torch(), worker_count=worker_count, pin_memory=is_gpu)


def _average_losses(batch_losses: list[Losses]) -> dict[str, float]:
    return {name: torch.stack([losses[name] for losses in batch_losses]).mean().item() for name in batch_losses[0]}


def _compute_validation_losses(trainer: Trainer, data: Examples) -> dict[str, float]:
    """Return the mean losses of the EMA weights on `validation_examples` examples, rounded up to complete batches."""
    config = trainer.config
    stream = scenegen.stream(
        data, batch_size=config.batch_size, shuffle=not data.endless, endless=data.endless, rank=0, world_size=1
    )
    batches = islice(DataLoader(stream.torch(), batch_size=None), -(-config.validation_examples // config.batch_size))
    return _average_losses([trainer.evaluate_batch(batch, index) for index, batch in enumerate(batches)])


def train_network[Config: TrainingConfig](config: Config, create_job: Callable[[Config], TrainingJob]) -> int:
    """Train until step `config.steps` or until a stop signal arrives, and return the number of completed steps."""
    run_directory, device = Path(config.out).expanduser(), select_device(config.device)
    with ExitStack() as stack:
        rank, world_size = stack.enter_context(_join_process_group(device))
        job = create_job(config)
        data, validation, trainer = job.data, job.validation, Trainer(config, job, device)
        run_identity = config.model_dump(mode="json", exclude={"data", *KEYS_IGNORED_ON_RESUME})
        run_identity |= {"data": job.data_identity, "processes": world_size}
        if validation is not None:
            validate_same_classes("data", data.classes, "validation", validation.classes)
        _resume_or_initialize_run(trainer, run_directory, run_identity, data.classes)
        if trainer.step == config.steps:
            return trainer.step
        if world_size > 1:
            stack.enter_context(trainer.enable_data_parallelism())
        if rank == 0:
            run_directory.mkdir(parents=True, exist_ok=True)
            stack.enter_context(
                lock_file(
                    run_directory / ".lock", busy_message=f"another training process is writing to {run_directory}"
                )
            )
            writer = stack.enter_context(
                SummaryWriter(str(run_directory / _LOG_DIRECTORY_NAME), purge_step=trainer.step + 1)
            )
        progress = stack.enter_context(
            create_progress_bar(config.steps, " steps", initial=trainer.step, disable=rank > 0)
        )
        best_error = (
            _score_best_checkpoint(trainer, run_directory / BEST_CHECKPOINT_FILE_NAME, job.score)
            if rank == 0 and job.score
            else math.inf
        )
        stop_signals = stack.enter_context(_capture_stop_signals())

        def log_scalars(group: str, values: dict[str, float]) -> None:
            for name, value in values.items():
                writer.add_scalar(f"{group}/{name}", value, trainer.step)

        def save_checkpoint(file_name: str, **extra_values: float) -> None:
            write_checkpoint(
                run_directory / file_name,
                trainer.get_state()
                | {"config": config.model_dump(mode="json"), "run": run_identity, "class_names": list(data.class_names)}
                | extra_values,
            )

        def update_best_checkpoint(scores: dict[str, float]) -> None:
            nonlocal best_error
            name, error = next(iter(scores.items()))
            progress.write(f"step {trainer.step:,}: validation {name} {error:.4g}")
            if error < best_error:
                best_error = error
                save_checkpoint(BEST_CHECKPOINT_FILE_NAME, validation_error=error)

        recent_losses: list[Losses] = []
        for batch in stack.enter_context(closing(_load_training_batches(config, data, trainer))):
            recent_losses.append(trainer.run_step(batch, rank))
            progress.update()
            should_stop = torch.tensor(len(stop_signals), device=device)
            if world_size > 1:
                distributed.all_reduce(should_stop)  # All ranks must stop after the same step.
            is_finished = trainer.step == config.steps
            if is_finished or trainer.step % config.log_every == 0:
                mean_losses, recent_losses = _average_losses(recent_losses), []
                progress.set_postfix(loss=f"{mean_losses['loss']:.4g}", refresh=False)
                if rank == 0:
                    learning_rate = max(group["lr"] for group in trainer.optimizer.param_groups)
                    log_scalars("train", mean_losses | {"learning_rate": learning_rate})
            if rank == 0 and (is_finished or should_stop or trainer.step % config.save_every == 0):
                save_checkpoint(CHECKPOINT_FILE_NAME)
            should_validate = (
                rank == 0 and not should_stop and (is_finished or trainer.step % config.validate_every == 0)
            )
            if should_validate and validation is not None:
                log_scalars("validation", mean_losses := _compute_validation_losses(trainer, validation))
                progress.write(f"step {trainer.step:,}: validation loss {mean_losses['loss']:.4g}")
            if should_validate and job.score:
                log_scalars("validation", scores := job.score(trainer.ema_network))
                update_best_checkpoint(scores)
            if is_finished or should_stop:
                break
        return trainer.step
