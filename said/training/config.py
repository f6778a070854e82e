"""The config keys that `said train` and `said seld train` have in common."""

from typing import Annotated, Any, Literal

from scenegen import ScenegenError
from scenegen.bank.format import DEFAULT_BANK
from scenegen.settings.distributions import ScalarLimits
from scenegen.settings.loading import read_settings
from scenegen.settings.section import Section, declare_default
from scenegen.support.filesystem import get_shipped_directory

PositiveInteger = Annotated[int, ScalarLimits(1, 10**12, is_integer=True)]
NonNegativeInteger = Annotated[int, ScalarLimits(0, 10**12, is_integer=True)]
UnitInterval = Annotated[float, ScalarLimits(0, 1)]


class DataSettings(Section):
    """The keys that select the examples of the section `data` or `validation`."""

    recipe: str | None = None
    bank: str = DEFAULT_BANK
    overrides: dict[str, Any] = declare_default({})
    store: str | None = None
    recordings: str | None = None
    split: str | None = None


class TrainingConfig(Section):
    """The keys of the training loop."""

    out: str
    seed: NonNegativeInteger = 0
    steps: PositiveInteger
    batch_size: PositiveInteger = 1
    learning_rate: UnitInterval = 1e-4
    weight_decay: UnitInterval = 0.01
    warmup_steps: NonNegativeInteger = 1000
    average_decay: UnitInterval = 0.999
    gradient_limit: Annotated[float, ScalarLimits(1e-6, 1e9)] = 1.0
    # The following keys control only how a run is executed, so they may change when it is resumed.
    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    loader_workers: NonNegativeInteger | None = None
    log_every: PositiveInteger = 50
    save_every: PositiveInteger = 1000
    validate_every: PositiveInteger = 5000
    validation_examples: PositiveInteger = 64

    @property
    def has_wide_layers(self) -> bool:
        """Whether the network's layers are wide enough for bfloat16 to be faster than float32 on a CPU."""
        return True

    @property
    def final_rate_fraction(self) -> float:
        """The learning rate at the last step, as a fraction of the peak learning rate."""
        return 0.1


KEYS_IGNORED_ON_RESUME = {
    "out",
    "init",
    "passt_weights",
    "validation",
    "best_checkpoint_split",
    "frames_per_chunk",
    "device",
    "precision",
    "loader_workers",
    "log_every",
    "save_every",
    "validate_every",
    "validation_examples",
}


def read_config(name: str, *, seld: bool) -> Any:
    """Return the unvalidated content of the config `name`, which is a path or the name of a file in recipes/train.

    Raise ScenegenError if its task belongs to the other command: `seld` is true for `said seld train`.
    """
    content = read_settings(name, get_shipped_directory("recipes") / "train")
    if isinstance(content, dict) and "task" in content and (content["task"] == "seld") != seld:
        command = "said train" if seld else "said seld train"
        raise ScenegenError(f"{name} is a config of task {content['task']}; run it with `{command}`")
    return content
