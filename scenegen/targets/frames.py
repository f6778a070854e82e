"""Frame-wise targets."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from scenegen.support.errors import ScenegenError
from scenegen.support.jit import compile_kernel
from scenegen.support.ndarrays import is_tensor


@compile_kernel
def _merge_active_maps(out: np.ndarray, maps: np.ndarray, activity: np.ndarray) -> None:
    """Write only the nonzero rows of `maps`, so that most memory pages of the zeroed `out` are never allocated."""
    for slot in range(maps.shape[0]):
        for pose in range(maps.shape[1]):
            frames = range(len(out)) if maps.shape[1] == 1 else range(pose, pose + 1)
            for row in range(maps.shape[2]):
                if maps[slot, pose, row].any():
                    values = (maps[slot, pose, row] / 255).astype(np.float32)
                    for frame in frames:
                        if activity[slot, frame]:
                            target = out[frame, row]
                            for column in range(len(values)):
                                target[column] = max(target[column], values[column])


def frame_maps(example: Mapping[str, Any]) -> Any:
    """Return one map per frame: the maximum over the maps of the sources that are active in that frame.

    The result is float32 [frames, 180, 360] from 0 to 1, with a leading axis for a batch. Torch tensors give a tensor
    on the same device, so a trainer can move the small `maps` and `activity` to the GPU and expand them there.

    >>> scenegen.frame_maps(scenegen.open_store("out/demo.zarr")[0]).shape
    (20, 180, 360)
    """
    if "maps" not in example or "activity" not in example:
        raise ScenegenError(
            f"frame_maps needs the fields 'maps' and 'activity', got {list(example)}. "
            "For long scenes that are stored without maps, use scenegen.windows"
        )
    maps, activity = example["maps"], example["activity"]
    if is_tensor(maps):
        slots = zip(maps.unbind(-4), activity.unbind(-2), strict=True)
        maximum = maps.new_zeros(())
        for slot_maps, is_active in slots:
            maximum = maximum.maximum(slot_maps * is_active[..., None, None])
        return maximum / 255
    maps, activity = np.asarray(maps), np.asarray(activity)
    if maps.shape[:-3] != activity.shape[:-1] or maps.shape[-3] not in (1, activity.shape[-1]):
        raise ScenegenError(
            f"frame_maps: 'maps' has the shape {maps.shape} and 'activity' has the shape {activity.shape}; "
            "expected [..., sources, 1 or frames, 180, 360] and [..., sources, frames]"
        )
    out = np.zeros((*activity.shape[:-2], activity.shape[-1], *maps.shape[-2:]), np.float32)
    for index in np.ndindex(activity.shape[:-2]):
        _merge_active_maps(out[index], maps[index], activity[index])
    return out


def resample_label_frames(
    example: Mapping[str, Any], input_rate: float, output_rate: float
) -> Iterator[tuple[int, list[int], int]]:
    """Yield for each frame at `output_rate` its index, the slots that are active in any part of it, and its pose."""
    activity, pose_count = example["activity"], example["direction"].shape[1]
    for frame in range(math.ceil(round(activity.shape[1] * output_rate / input_rate, 6))):
        start, stop = (round(edge * input_rate / output_rate, 6) for edge in (frame, frame + 1))
        slots = np.flatnonzero(activity[:, int(start) : math.ceil(stop)].any(axis=1)).tolist()
        yield frame, slots, min(int((start + stop) / 2), pose_count - 1)
