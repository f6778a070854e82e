"""The trainer, which holds a network, its optimizer and an exponential moving average (EMA) of its weights."""

import copy
import gc
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from said.devices import create_autocast_context
from said.training.config import TrainingConfig
from scenegen import ScenegenError
from scenegen.datasets.examples import Examples

Batch = Mapping[str, Tensor]
Losses = dict[str, Tensor]


class TrainingJob(NamedTuple):
    """The task-specific inputs of the training loop."""

    data: Examples
    validation: Examples | None
    data_identity: dict[str, Any]  # A run can be resumed only if this is unchanged.
    create_network: Callable[[], nn.Module]
    create_objective: Callable[[nn.Module, torch.device], nn.Module]  # The objective maps a batch to named losses.
    load_initial_weights: Callable[[nn.Module], None] | None = None
    module_learning_rates: Mapping[str, float] = {}  # peak learning rates by the name of a child module
    # Computes metrics on held-out data. The first metric is an error, whose minimum selects best.pt.
    score: Callable[[nn.Module], dict[str, float]] | None = None


def compute_learning_rate_factor(step: int, config: TrainingConfig) -> float:
    """Return the fraction of the peak learning rate at `step`: a linear warm-up, followed by a cosine decay."""
    if step < config.warmup_steps:
        return (step + 1) / config.warmup_steps
    progress = (step - config.warmup_steps) / max(1, config.steps - 1 - config.warmup_steps)
    return (1 + config.final_rate_fraction) / 2 + (1 - config.final_rate_fraction) / 2 * math.cos(math.pi * progress)


class Trainer:
    """Runs AdamW steps on the network of `job`, and updates the EMA of its weights after each step."""

    def __init__(self, config: TrainingConfig, job: TrainingJob, device: torch.device) -> None:
        torch.manual_seed(config.seed)
        self.config, self._job, self.device, self.step = config, job, device, 0
        self.network = job.create_network().to(device)
        self.ema_network = copy.deepcopy(self.network).eval().requires_grad_(False)
        self.objective = job.create_objective(self.network, device)
        self._ema_objective = job.create_objective(self.ema_network, device)
        trainable = {name: weight for name, weight in self.network.named_parameters() if weight.requires_grad}
        self._weights: list[Tensor] = list(trainable.values())
        self._ema_weights: list[Tensor] = [self.ema_network.get_parameter(name) for name in trainable]
        self._batch_norm_statistics = [
            (self.ema_network.get_buffer(name), statistic)
            for name, statistic in self.network.named_buffers()
            if ".running_" in name
        ]
        groups: dict[tuple[float, float], list[Tensor]] = {}
        for name, weight in trainable.items():
            rate = job.module_learning_rates.get(name.partition(".")[0], config.learning_rate)
            groups.setdefault((rate, config.weight_decay * (weight.ndim > 1)), []).append(weight)
        self.optimizer = torch.optim.AdamW(
            [{"params": weights, "peak": rate, "weight_decay": decay} for (rate, decay), weights in groups.items()],
            fused=True,
        )

    def initialize_weights(self) -> None:
        """Load the job's pretrained weights, if it has any, and copy the network's weights to the EMA."""
        if self._job.load_initial_weights:
            self._job.load_initial_weights(self.network)
        self.ema_network.load_state_dict(self.network.state_dict())

    @contextmanager
    def enable_data_parallelism(self) -> Iterator[None]:
        """Wrap the objective in DistributedDataParallel for the duration of the context."""
        unwrapped_objective = self.objective
        self.objective = DistributedDataParallel(unwrapped_objective, forward_sync_buffers=False)
        try:
            yield
        finally:
            # The wrapper keeps the process group's threads alive, which can abort Python as it exits.
            self.objective = unwrapped_objective
            gc.collect()

    def _compute_losses(self, objective: nn.Module, batch: Batch, *seed_components: int) -> Losses:
        """Return the named losses of `objective` on `batch`, and their sum as `loss`."""
        # Each step is seeded from its index, so a checkpoint does not need the state of the random number generator.
        torch.manual_seed(hash((self.config.seed, *seed_components)) % 2**63)
        with create_autocast_context(self.device, self.config.precision, allow_cpu=self.config.has_wide_layers):
            losses = objective({name: value.to(self.device, non_blocking=True) for name, value in batch.items()})
        return {"loss": torch.stack(list(losses.values())).sum(), **losses}

    def run_step(self, batch: Batch, rank: int = 0) -> Losses:
        """Run one optimizer step on `batch`, update the EMA, and return the detached losses."""
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak"] * compute_learning_rate_factor(self.step, self.config)
        losses = self._compute_losses(self.objective, batch, self.step, rank)
        self.optimizer.zero_grad()
        losses["loss"].backward()
        if not torch.isfinite(nn.utils.clip_grad_norm_(self._weights, self.config.gradient_limit)):
            raise ScenegenError(
                f"the gradient at step {self.step:,} is not finite; training stopped, and the last checkpoint is intact"
                ". If the error recurs after resuming, check the audio for extreme values, or reduce the "
                "learning rate"
            )
        self.optimizer.step()
        self.step += 1
        # The decay is lower in the first steps, so that the random initialization quickly vanishes from the EMA.
        decay = min(self.config.average_decay, self.step / (self.step + 9))
        with torch.no_grad():
            torch._foreach_lerp_(self._ema_weights, self._weights, 1 - decay)
            for ema_statistic, statistic in self._batch_norm_statistics:
                ema_statistic.lerp_(statistic, 1 - decay)
        return {name: value.detach() for name, value in losses.items()}

    @torch.no_grad()
    def evaluate_batch(self, batch: Batch, batch_index: int) -> Losses:
        """Return the losses of the EMA weights on a validation `batch`."""
        return self._compute_losses(self._ema_objective, batch, -2, batch_index)

    def get_state(self) -> dict[str, Any]:
        """Return the step count and the state dicts, under their checkpoint keys."""
        components: dict[str, Any] = {"weights": self.network, "average": self.ema_network, "optimizer": self.optimizer}
        return {"step": self.step} | {name: component.state_dict() for name, component in components.items()}

    def restore_state(self, state: dict[str, Any]) -> None:
        """Restore a `state` that `get_state` returned."""
        self.step = state["step"]
        self.network.load_state_dict(state["weights"])
        self.ema_network.load_state_dict(state["average"])
        self.optimizer.load_state_dict(state["optimizer"])
