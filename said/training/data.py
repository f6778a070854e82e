"""Open the data sections of a training config as scenegen examples."""

import sys
from collections.abc import Callable
from typing import Any

from said.training.config import DataSettings
from said.training.splits import Role, describe_overlap, get_named_split, replace_split, resolve_scene_split
from scenegen import ScenegenError, open_store, simulate
from scenegen.datasets.examples import Examples, Scenes
from scenegen.datasets.simulation import Simulation
from scenegen.datasets.windowing import Windows
from scenegen.dcase.splits import SplitNotFoundError
from scenegen.dcase.stairs.reader import RecordedWindows
from scenegen.recipe.loading import compute_recipe_identity, load_recipe
from scenegen.sampling.clip_selection import MissingClipsError
from scenegen.store.reader import Store


def open_scenes(data: DataSettings, role: Role, model_overrides: dict[str, Any] | None = None) -> Scenes:
    """Open `data.store`, or simulate `data.recipe` with the `model_overrides` that the model needs."""
    if data.store:
        store = open_store(data.store)
        resolve_scene_split(data, role, store.recipe.clips.split)
        return store
    overrides = (model_overrides or {}) | data.overrides
    split = resolve_scene_split(data, role, load_recipe(str(data.recipe), overrides, classes=None).clips.split)
    try:
        return simulate(str(data.recipe), data.bank, overrides=overrides | {"clips.split": split})
    except MissingClipsError as error:
        # The message suggests a recipe override, which in a training config needs the prefix of its section.
        raise MissingClipsError(str(error).replace("--set '", f"--set '{role}.overrides.")) from None


def open_validation[Settings: DataSettings](
    data: Settings, validation: Settings, training: Examples, open_examples: Callable[[Settings], Examples]
) -> Examples:
    """Open the section `validation`, which may overlap the `training` examples only if it names its split."""
    if data.recipe and "bank" not in validation.model_fields_set:
        # A different bank could assign the same clips to different splits.
        validation = validation.model_copy(update={"bank": data.bank})
    try:
        examples = open_examples(validation)
    except SplitNotFoundError as error:
        raise ScenegenError(f"validation: {error}. To validate on another split, set validation.split") from None
    except ScenegenError as error:
        raise ScenegenError(f"validation: {error}") from None
    if not get_named_split(validation, "validation") and (overlap := describe_overlap(training, examples)):
        raise ScenegenError(
            f"validation: {overlap} is also training data; use other data, or set validation.split to allow the overlap"
        )
    return examples


def open_default_validation[Settings: DataSettings, Dataset: Examples](
    data: Settings, training: Examples, open_examples: Callable[[Settings], Dataset], *, split: str, notice: str
) -> Dataset | None:
    """Open another `split` of the recipe or recordings of `data`.

    If that split is unavailable or overlaps `training`, print `notice` with the cause and return None.
    """
    try:
        examples = open_examples(replace_split(data, split))
        if not (overlap := describe_overlap(training, examples)):
            return examples
        cause = f"{overlap} is also training data"
    except MissingClipsError:
        cause = f"the {split} split of the bank {data.bank} has no clips of a required class"
    except SplitNotFoundError:
        cause = f"{data.recordings} has no {split} split"
    print(f"{notice}: {cause}.", file=sys.stderr)
    return None


def get_data_identity(data: Examples) -> dict[str, Any]:
    """Return the description of `data` that a resumed run must match. It depends on the content, not on the path."""
    if isinstance(data, Windows):
        return get_data_identity(data.data)
    if isinstance(data, Store):  # The scene count is excluded, because a store may be extended during a run.
        return {"recipe": compute_recipe_identity(data.recipe), "bank": data.attributes["bank_fingerprint"]}
    if isinstance(data, Simulation):
        return {"recipe": compute_recipe_identity(data.recipe), "bank": data.bank.fingerprint}
    assert isinstance(data, RecordedWindows)
    return {"recordings": data.fingerprint, "rotate": data.rotate, "balance": data.balance}
