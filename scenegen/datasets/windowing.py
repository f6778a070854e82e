"""Fixed-length windows of long scenes and recordings."""

import copy
import math
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from numbers import Real
from typing import Any, Self

import numpy as np

from scenegen.datasets.examples import Examples, compute_shard_size
from scenegen.fields import Example, build_fields, select_fields
from scenegen.recipe.models import MAX_MAPS, Targets
from scenegen.support.errors import ScenegenError, format_count, validate_integer
from scenegen.support.system_resources import validate_memory_size
from scenegen.targets.maps import draw_maps
from scenegen.targets.person_boxes import PERSON_BOX_FIELDS, simulate_person_boxes

_MAX_SILENCED_S = 2.0  # a slot overflow that silences more of a window is an error, not a warning
_PROBED_SCENE_COUNT = 16
_SLOT_FIELDS = ("activity", "class_id", "source_id")  # the fields that determine the slot assignment
_FIELD_DEPENDENCIES = {"maps": ("direction", "points", "point_count", "image"), "boxes": PERSON_BOX_FIELDS}


def _seconds_to_frames(name: str, seconds: float, data: Examples) -> int:
    """Return `seconds` in label frames of `data`. Raise for the parameter `name` unless that is a positive integer."""
    frame_rate = data.targets.frame_rate
    frames = round(float(seconds) * frame_rate) if isinstance(seconds, Real) and math.isfinite(seconds) else 0
    if frames < 1 or not math.isclose(frames, float(seconds) * frame_rate, rel_tol=1e-6):
        raise ScenegenError(
            f"{name} must be a positive multiple of the label frame length {1 / frame_rate:g} s, got {seconds!r}"
        )
    return frames


def _group_events(scene: Example, activity: np.ndarray, *, merge: bool) -> list[list[int]]:
    """Return the event indices of each slot, ordered by their onset in `activity` [events, frames].

    Each active event gets a slot. With `merge`, all events of one source and class get the same slot.
    """
    groups: dict[object, list[int]] = defaultdict(list)
    onsets = activity.argmax(axis=1)
    for event in sorted(np.flatnonzero(activity.any(axis=1)).tolist(), key=lambda event: onsets[event]):
        groups[(scene["class_id"][event], scene["source_id"][event]) if merge else event].append(event)
    return list(groups.values())


class Windows(Examples):
    """The dataset that `windows` returns. In this class, "scene" stands for a real recording too."""

    def __init__(
        self, data: Examples, window_frames: int, hop_frames: int, slot_count: int, fields: Iterable[str] | None
    ) -> None:
        self._window_frames, self._hop_frames, self._slot_count = window_frames, hop_frames, slot_count
        self.sample_rate, self.array, self.targets = data.sample_rate, data.array, data.targets
        window_samples = self._frame_to_sample(window_frames)
        sizes = {"slot": slot_count, "frame": window_frames, "pose": window_frames, "sample": window_samples}
        self.classes, self.splits = data.classes, data.splits
        derived_fields = ["maps", *["boxes"] * ("source_position" in data.available_fields)]
        self.available_fields = {
            name: field.resize_dimensions(sizes)
            for name, field in data.available_fields.items()
            if not field.is_per_event
        } | build_fields(derived_fields, sizes)
        self.data = data
        self._select_fields(fields)
        scene_frames = data.get_frame_counts()
        window_counts = np.maximum(0, -((window_frames - scene_frames) // hop_frames)) + 1
        # The index of each scene's first window. Scenes of equal length need no such table, however many there are.
        self._window_offsets = np.cumsum([0, *window_counts]) if np.ndim(window_counts) else None
        self._windows_per_scene = 1 if np.ndim(window_counts) else int(window_counts)
        if self._window_offsets is None:
            scenes_per_shard = compute_shard_size(self.data.count_example_bytes(), data.shard_scenes)
            self.shard_scenes = max(
                self._windows_per_scene, min(self.shard_scenes, self._windows_per_scene * scenes_per_shard)
            )
        else:
            self.shard_scenes = 1  # recordings support partial reads, so their windows can be shuffled individually

    def _select_fields(self, fields: Iterable[str] | None) -> None:
        """Set `self.fields`, and restrict the underlying dataset to the fields that they are computed from."""
        self.fields = select_fields(fields, self.available_fields)
        if "maps" in self.fields and (map_count := self._slot_count * self._window_frames) > MAX_MAPS:
            raise ScenegenError(
                f"a window would have {map_count:,} maps (slots × frames), but the limit is {MAX_MAPS:,}; "
                "lower duration_s or slots, or pass fields= without 'maps'"
            )
        validate_memory_size("one window", self.count_example_bytes(), "duration_s or slots")
        dependencies = (dependency for name in self.fields for dependency in _FIELD_DEPENDENCIES.get(name, ()))
        required = {*self.fields, *_SLOT_FIELDS, *dependencies} - {"maps"}
        self.data = self.data.with_fields(name for name in self.data.available_fields if name in required)
        self._cached_scene: tuple[int, Example] | None = None

    def with_fields(self, fields: Iterable[str]) -> Self:
        dataset = copy.copy(self)
        dataset._select_fields(fields)
        return dataset

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_cached_scene": None}

    def __len__(self) -> int:
        if self._window_offsets is None:
            return len(self.data) * self._windows_per_scene
        return int(self._window_offsets[-1])

    def __repr__(self) -> str:
        return f"<{len(self):,} windows of {self._window_frames / self.targets.frame_rate:g} s from {self.data!r}>"

    def _frame_to_sample(self, frame: int) -> int:
        return round(frame * self.sample_rate / self.targets.frame_rate)

    def locate_window(self, index: int) -> tuple[int, int]:
        """Return the index of the scene that contains window `index`, and the window's start frame in that scene."""
        if self._window_offsets is None:
            scene_index, index_in_scene = divmod(index, self._windows_per_scene)
        else:
            scene_index = int(np.searchsorted(self._window_offsets, index, side="right")) - 1
            index_in_scene = index - int(self._window_offsets[scene_index])
        return scene_index, index_in_scene * self._hop_frames

    def get_targets(self, index: int) -> Targets:
        return self.data.get_targets(self.locate_window(index)[0])

    def _assign_slots(self, scene: Example, activity: np.ndarray) -> tuple[list[list[int]], int, int]:
        """Return the events of each slot, the number of valid frames, and the number of slots required.

        `activity` [events, frames] covers one window. A rare slot overflow must not abort a long training run, so the
        valid frames end at the onset of the first event without a slot. No unlabeled sound then remains.
        """
        groups = _group_events(scene, activity, merge="clip" in self.data.available_fields)
        if len(groups) <= self._slot_count:
            return groups, activity.shape[1], len(groups)
        valid_frames = int(activity[groups[self._slot_count][0]].argmax())
        return [events for events in groups if activity[events[0], :valid_frames].any()], valid_frames, len(groups)

    def validate_slot_count(self) -> None:
        """Raise or warn if a window has more sources than slots, so that this is not discovered during an epoch.

        All recordings are checked, but of simulated scenes only the first `_PROBED_SCENE_COUNT`.
        """
        labels = self.data.with_fields(_SLOT_FIELDS)
        window_frames, hop_frames = self._window_frames, self._hop_frames
        overflows: list[tuple[int, str]] = []
        for index in range(min(len(labels), _PROBED_SCENE_COUNT) if self._window_offsets is None else len(labels)):
            scene = labels.get_sliceable(index)
            cumulative = np.pad(scene["activity"].cumsum(axis=1, dtype=np.int32), ((0, 0), (1, 0)))
            scene_frames = cumulative.shape[1] - 1
            starts = np.arange(0, max(1, scene_frames - window_frames + hop_frames), hop_frames).clip(max=scene_frames)
            stops = np.minimum(starts + window_frames, scene_frames)
            event_counts = (cumulative[:, stops] > cumulative[:, starts]).sum(axis=0)
            for start in starts[event_counts > self._slot_count].tolist():
                activity = scene["activity"][:, start : start + window_frames]
                _, valid_frames, required_slots = self._assign_slots(scene, activity)
                if required_slots <= self._slot_count:
                    continue
                name = self.data.names[index] if hasattr(self.data, "names") else f"scene {index}"
                message = (
                    f"slots is {self._slot_count}, but {required_slots} sources are active in the window at "
                    f"{start / self.targets.frame_rate:g} s of {name}"
                )
                silenced_s = (activity.shape[1] - valid_frames) / self.targets.frame_rate
                if activity.sum(axis=0).max() > self._slot_count or silenced_s > _MAX_SILENCED_S:
                    raise ScenegenError(f"{message}; pass slots={required_slots} or more")
                overflows.append((required_slots, message))
        if overflows:
            required_slots, message = max(overflows, key=lambda overflow: overflow[0])
            warnings.warn(
                f"{message}. The checked data has {format_count(len(overflows), 'window')} with too many sources, "
                f"which will be silent from the onset of the first extra source; pass slots={required_slots} to "
                "avoid this",
                stacklevel=3,
            )

    def _load_scene(self, index: int) -> Example:
        """Return scene `index`, which stays cached until another scene is loaded."""
        cached = self._cached_scene
        if cached is None or cached[0] != index:
            scene = self.data.get_sliceable(index)
            if "boxes" in self.fields and "boxes" not in scene:
                scene["boxes"] = simulate_person_boxes(scene, self.classes)
            cached = self._cached_scene = index, scene
        return cached[1]

    def _extract_window(self, scene: Example, start_frame: int) -> Example:
        """Crop every field of `scene` to the window at `start_frame`, and move its events to the window's slots."""
        stop_frame = start_frame + self._window_frames
        activity = scene["activity"][:, start_frame:stop_frame]
        groups, valid_frames, required_slots = self._assign_slots(scene, activity)
        if required_slots > self._slot_count:
            # The text omits the window's index, so that Python's warning filter prints it once.
            warnings.warn(
                f"slots is {self._slot_count}, but a window has {required_slots} sources; its audio and labels end at "
                "the onset of the first extra source",
                stacklevel=1,
            )
        groups.sort()
        valid_samples, start_sample = self._frame_to_sample(valid_frames), self._frame_to_sample(start_frame)
        window = {}
        for name, values in scene.items():
            field = self.available_fields[name]
            output = window[name] = field.allocate_array()
            if "sample" in field.dimensions:
                audio = values[..., start_sample : start_sample + valid_samples]
                output[..., : audio.shape[-1]] = audio
            elif field.dimensions[:1] == ("frame",):
                output[...] = values[np.minimum(np.arange(start_frame, stop_frame), len(values) - 1)]
            elif name == "interferer_activity":
                output[:, :valid_frames] = values[:, start_frame : start_frame + valid_frames]
            elif "slot" not in field.dimensions:
                output[...] = values
            for slot, events in enumerate(groups if "slot" in field.dimensions else ()):
                if name == "activity":
                    output[slot, :valid_frames] = activity[events, :valid_frames].any(axis=0)
                elif "pose" in field.dimensions:
                    poses = np.minimum(np.arange(start_frame, stop_frame), values.shape[1] - 1)
                    output[slot] = values[events[0], poses]
                    for event in events[1:]:
                        active_frames = np.flatnonzero(activity[event])
                        output[slot, active_frames] = values[event, poses[active_frames]]
                else:
                    output[slot] = values[events[0]]
        return window

    def _add_maps(self, window: Example, targets: Targets) -> Example:
        """Return the selected fields of `window`, drawing its maps if they are among them."""
        if "maps" in self.fields:
            # Recordings have no source extent, so each of their sources is a single point.
            point_sources = {
                "points": np.zeros((self._slot_count, 1, 2), np.float32),
                "point_count": window["class_id"] >= 0,
            }
            draw_maps(maps := self.available_fields["maps"].allocate_array(), point_sources | window, targets)
            window = window | {"maps": maps}
        return {name: window[name] for name in self.fields}

    def iter_stored(self, indices: Sequence[int]) -> Iterator[Example]:
        """Yield the windows lazily. Each scene is loaded once, and released after the last of its windows."""
        locations = list(map(self.locate_window, indices))
        remaining, scenes = Counter(scene_index for scene_index, _ in locations), dict[int, Example]()
        for scene_index, start_frame in locations:
            scene = scenes[scene_index] = scenes.get(scene_index) or self._load_scene(scene_index)
            remaining[scene_index] -= 1
            if not remaining[scene_index]:
                del scenes[scene_index]
            yield self._add_maps(self._extract_window(scene, start_frame), self.data.get_targets(scene_index))


def windows(
    data: Examples,
    duration_s: float = 2.0,
    slots: int = 6,
    *,
    hop_s: float | None = None,
    fields: Iterable[str] | None = None,
) -> Windows:
    """Return a dataset of fixed-length windows of the scenes or recordings in `data`, so that they can be batched.

    - `duration_s` is the window length in seconds. The last window of a scene is padded with silence.
    - `slots` is the maximum number of sources in a window, and the size of the labels' first axis. A window with
      more sources is silent from the onset of the first extra source, with a warning. `ScenegenError` is raised instead
      if more than `slots` sources are active at once, or if more than 2 s of the window would be silenced.
    - `hop_s` is the time between window starts. It defaults to `duration_s`, so windows do not overlap.
      Both must be multiples of the label frame length.
    - `fields` lists the arrays that each window contains, as in `simulate`.

    A window has a DOA and a map for each source and frame. The maps are drawn on access, so omit "maps"
    from `fields` if you do not need them.

    >>> minutes = scenegen.simulate("starss", "data/starter", overrides={"scenes": 2})
    >>> data = scenegen.windows(minutes, 2.0)
    >>> len(data), data[0]["maps"].shape
    (60, (6, 20, 180, 360))
    """
    if not isinstance(data, Examples):
        raise ScenegenError(
            f"windows: data must be a dataset from open_store, simulate or open_starss, got {type(data).__name__}"
        )
    validate_integer("slots", slots, 1)
    window_frames = _seconds_to_frames("duration_s", duration_s, data)
    hop_frames = window_frames if hop_s is None else _seconds_to_frames("hop_s", hop_s, data)
    dataset = Windows(data, window_frames, hop_frames, int(slots), fields)
    dataset.validate_slot_count()
    return dataset
