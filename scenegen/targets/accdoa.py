"""Multi-ACCDOA targets, which encode a source's activity and DOA as one Cartesian vector."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from scenegen.acoustics.directions import directions_to_vectors
from scenegen.classes import CLASS_NAMES
from scenegen.support.errors import ScenegenError, validate_integer
from scenegen.support.ndarrays import convert_to_numpy, match_array_type


def _count_classes(class_ids: np.ndarray, class_names: Sequence[str] | None) -> int:
    """Return the number of `class_names`, or 13 if there are none and `class_ids` can be STARSS23 classes."""
    if class_names:
        return len(class_names)
    # Datasets with custom classes store class_id as int16, and all others as int8.
    if class_ids.dtype == np.int16 or class_ids.max(initial=0) >= len(CLASS_NAMES):
        raise ScenegenError(
            "multi_accdoa: the example has custom classes but does not carry their names; "
            "pass class_names=data.class_names"
        )
    return len(CLASS_NAMES)


def multi_accdoa(
    example: Mapping[str, Any], *, tracks: int = 3, distance: bool = False, class_names: Sequence[str] | None = None
) -> Any:
    """Return the multi-ACCDOA training target of an example or a batch: the DOA unit vector of each active source.

    The target is float32 [frames, tracks, 3, classes], where the axis of size 3 is (x, y, z). A batch adds a leading
    axis, and torch tensors give a tensor. `example` needs the fields `activity`, `class_id` and `direction`.

    - `tracks` is the maximum number of simultaneous sources of one class. They fill the tracks from index 0, and
      unused tracks are zero. Further sources are omitted with a warning, starting from the last source slot.
    - `distance=True` appends the distance in meters to (x, y, z), as in the DCASE 2024 baseline. It needs the
      field `distance`.
    - `class_names` sets the size of the class axis. Examples carry their class names, also through a DataLoader.
      Pass `data.class_names` only if you have custom classes and have copied the arrays into a new dict.

    >>> example = {"activity": np.array([[True]]), "class_id": np.array([2]), "direction": np.array([[[90, 0]]])}
    >>> target = scenegen.multi_accdoa(example)
    >>> target.shape, target[0, 0, :, 2].round().tolist()
    ((1, 3, 3, 13), [0.0, 1.0, 0.0])
    """
    label_fields = ("activity", "class_id", "direction")
    if missing := [name for name in (*label_fields, *["distance"] * distance) if name not in example]:
        raise ScenegenError(f"multi_accdoa: the example has no field '{missing[0]}'; add it to the dataset's fields=")
    validate_integer("tracks", tracks, 1)
    activity, class_ids, directions = (convert_to_numpy(example[name]) for name in label_fields)
    class_count = _count_classes(class_ids, class_names or getattr(example, "class_names", None))
    if class_ids.max(initial=0) >= class_count:
        raise ScenegenError(
            f"multi_accdoa: the example has class_id {class_ids.max()}, but class_names has only {class_count} names"
            "; pass class_names=data.class_names"
        )
    targets = np.zeros((*activity.shape[:-2], activity.shape[-1], tracks, 3 + distance, class_count), np.float32)
    distances = convert_to_numpy(example["distance"]) if distance else None
    max_overlap = 0
    for batch_index in np.ndindex(activity.shape[:-2]):
        source_counts = np.zeros((activity.shape[-1], class_count), int)
        for slot, (active, class_id) in enumerate(zip(activity[batch_index], class_ids[batch_index], strict=True)):
            if len(frames := np.flatnonzero(active & (source_counts[:, class_id] < tracks))):
                poses = frames.clip(max=directions.shape[-2] - 1)
                vectors = directions_to_vectors(directions[batch_index][slot, poses])
                if distances is not None:
                    vectors = np.column_stack([vectors, distances[batch_index][slot, poses]])
                targets[batch_index][frames, source_counts[frames, class_id], :, class_id] = vectors
            source_counts[:, class_id] += active.astype(bool)
        max_overlap = max(max_overlap, source_counts.max(initial=0))
    if max_overlap > tracks:
        warnings.warn(
            f"multi_accdoa: tracks is {tracks}, but {max_overlap} sources of one class are active in one frame; "
            f"the target omits the sources in the later slots, unless you pass tracks={max_overlap}",
            stacklevel=2,
        )
    return match_array_type(targets, example["activity"])
