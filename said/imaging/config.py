"""The config keys of `said train`. docs/said.md describes each of them."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, model_validator

from said.model.networks import Task
from said.model.sizes import ModelSettings
from said.training.config import (
    DataSettings,
    NonNegativeInteger,
    PositiveInteger,
    TrainingConfig,
    UnitInterval,
    read_config,
)
from scenegen.settings.loading import validate_settings
from scenegen.settings.section import declare_default, ensure_list


class ImagingData(DataSettings):
    """The section `data` or `validation`, which must set exactly one of `recipe`, `store` and `recordings`."""

    labels: str | None = None
    rotate: bool = True
    balance: UnitInterval = 0.5

    @model_validator(mode="after")
    def _validate_data_source(self) -> Self:
        if sum(source is not None for source in (self.recipe, self.store, self.recordings)) != 1:
            raise ValueError(
                "set exactly one of recipe, store and recordings, and set the other two to null "
                "(they are alternative sources of data: scenes rendered on demand, pre-rendered scenes, and "
                "real recordings)"
            )
        return self


class ImagingConfig(TrainingConfig):
    """The config of one training stage of SAID."""

    task: Task
    model: ModelSettings = declare_default({})
    init: Annotated[tuple[str, ...], BeforeValidator(ensure_list)] = ()
    passt_weights: str | None = None
    data: ImagingData
    validation: ImagingData | None = None
    frames_per_example: PositiveInteger | None = None
    frames_per_chunk: NonNegativeInteger | None = None
    encoder_learning_rate: UnitInterval | None = None

    @property
    def has_wide_layers(self) -> bool:
        return self.model.size != "tiny"


def load_imaging_config(name: str, overrides: Mapping[str, Any] | None = None) -> ImagingConfig:
    """Load and validate the config `name`, which is a path or the name of a file in recipes/train."""
    return validate_settings(ImagingConfig, read_config(name, seld=False), name, overrides)
