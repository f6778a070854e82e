"""The config keys of `said seld train`. docs/starss.md describes each of them."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import model_validator

from said.training.config import DataSettings, TrainingConfig, UnitInterval, read_config
from scenegen.settings.loading import validate_settings
from scenegen.settings.section import AnyCase, Section, declare_default


class SeldModel(Section):
    """The section `model`, which selects the inputs and outputs of the network."""

    format: Annotated[Literal["mic", "foa"], AnyCase] = "foa"
    visual: bool = False
    distance: bool = False
    features: Annotated[Literal["benchmark", "spatial"], AnyCase] = "benchmark"


class SeldData(DataSettings):
    """The section `data` or `validation`: simulated scenes from a recipe or a store, real recordings, or both."""

    real_share: UnitInterval = 0.5
    swap_channels: bool = True
    # Use only the recordings that have person boxes, for a fair comparison with an audio-visual model.
    with_boxes: bool = False

    @model_validator(mode="after")
    def _validate_data_sources(self) -> Self:
        if (self.recipe and self.store) or not (self.recipe or self.store or self.recordings):
            raise ValueError(
                "set at least one of recipe, store and recordings, but not both recipe and store "
                "(recipe renders scenes on demand, and store reads pre-rendered scenes)"
            )
        return self


class SeldConfig(TrainingConfig):
    """The config of one training run of the SELD network."""

    task: Literal["seld"]
    model: SeldModel = declare_default({})
    data: SeldData
    validation: SeldData | None = None
    # Without `validation`, this split of data.recordings is scored to select best.pt.
    best_checkpoint_split: Annotated[Literal["validation", "test"], AnyCase] = "validation"
    final_rate_share: UnitInterval = 0.1

    @property
    def final_rate_fraction(self) -> float:
        return self.final_rate_share


def load_seld_config(name: str, overrides: Mapping[str, Any] | None = None) -> SeldConfig:
    """Load and validate the config `name`, which is a path or the name of a file in recipes/train."""
    return validate_settings(SeldConfig, read_config(name, seld=True), name, overrides)
