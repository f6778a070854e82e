"""The top-level recipe model, the quantities derived from it, and the validation of combinations of keys.

The docstring of each key, here and in the other modules of this package, is its entry in docs/keys.md.
"""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, field_validator, model_validator

from scenegen.acoustics import SPEED_OF_SOUND
from scenegen.fields import count_frames
from scenegen.recipe.arrays import ARRAY_NAMES, CustomArray
from scenegen.recipe.explicit_sources import PartialPoint
from scenegen.recipe.measured import FileChannels, Files, MeasuredArray, Normalization, SplitMode
from scenegen.recipe.rooms import MAX_PLAN_ORDER, Room
from scenegen.recipe.sources import Clips, Interferers, Sources, Timeline
from scenegen.settings.distributions import Distribution, DistributionLimits, ScalarLimits, WallMargin
from scenegen.settings.file_references import FileReference
from scenegen.settings.section import AnyCase, Section, declare_default, ensure_list
from scenegen.support.errors import suggest_alternative

MAX_PATHS = 4_000_000  # Per source: its points times their image sources.
MAX_SOURCE_S = 7200  # Per scene: its duration times the number of simultaneous sources.
MAX_POSES = 50_000_000  # Per scene: its slots times its frames, if sources move.
MAX_MAPS = 16_000  # Per scene. That many maps take 1 GB.
TYPICAL_EVENT_S = 2.0
_SLOTS_PER_EXPECTED_EVENT = 2.5
_SPARE_SLOTS = 8  # The event rate of a short timeline can be far above the long-term average.
_MICROPHONE_CLEARANCE_M = 0.1

AnyArray = str | CustomArray | MeasuredArray
StemKind = Literal["full", "direct", "early", "dry"]
STEM_KINDS = get_args(StemKind)


class Pose(Section):
    position_m: PartialPoint | None = None
    """The array's position [x, y, z] in room coordinates. Each coordinate may be a distribution, or null to sample
    it."""
    wall_margin_m: WallMargin = 0.2
    """The minimum distance from the array center to a wall, the floor or the ceiling."""
    azimuth_deg: Annotated[Distribution, DistributionLimits(-360, 360)] = declare_default([-180, 180])
    """The array's yaw: the direction of its front, counterclockwise from the room's x axis."""
    height_m: Annotated[Distribution, DistributionLimits(0, 100)] | None = None
    """The array's height above the floor, clamped to respect `pose.wall_margin_m`. By default any height is
    possible."""
    tilt_deg: Annotated[Distribution, DistributionLimits(0, 180)] | None = None
    """The array's tilt from vertical, in a random direction. DOA labels are in the tilted coordinate frame."""


class Recorder(Section):
    gain_mismatch_db: Annotated[float, ScalarLimits(0, 20)] = 0.0
    """The maximum gain error of a microphone, drawn uniformly for each microphone and scene. With `array: foa` it
    requires `foa_radius_m`."""
    foa_radius_m: Annotated[Distribution, DistributionLimits(0.001, 0.03)] | None = None
    """Simulates `array: foa` as an A-format microphone: four cardioids at this radius, rounded to millimeters. This
    adds spatial aliasing at high frequencies."""
    band_limit_hz: Annotated[float, ScalarLimits(1000, 24000)] | None = None
    """The frequency above which all audio is removed by a low-pass filter. 12000 matches recordings made at 24 kHz."""


class Noise(Section):
    snr_db: Annotated[Distribution, DistributionLimits(-20, 100)] = declare_default([10, 30])
    """The SNR: the power of the mixture of sources while any source is active, relative to the noise power."""
    field: Annotated[Literal["white", "diffuse"], AnyCase] = "white"
    """The type of synthetic noise. `white` is uncorrelated between channels. `diffuse` is an isotropic sound field
    whose spectrum is set by `slope_db_per_octave` and `ripple_db`."""
    slope_db_per_octave: Annotated[Distribution, DistributionLimits(-12, 6)] = declare_default([-6, -1])
    """The spectral slope of diffuse noise above 125 Hz. Pink noise has −3."""
    ripple_db: Annotated[float, ScalarLimits(0, 20)] = 4.0
    """The maximum random deviation of each octave band of diffuse noise from `slope_db_per_octave`."""
    recordings: Annotated[Files, BeforeValidator(lambda raw_value: raw_value or ())] = ()
    """Noise recordings in the channel format of `array`, which replace the synthetic noise. Paths may contain
    wildcards."""
    split: SplitMode = "auto"
    """`auto` assigns each noise recording to one of the train, validation and test splits. `none` uses every recording
    in every split."""
    channels: FileChannels = None
    """The zero-based indices of the channels to read from the noise recordings, in the array's channel order, or `fuma`
    for B-format in FuMa order."""
    normalization: Normalization = None
    """The normalization of Ambisonic noise recordings: `sn3d`, `n3d`, `fuma` or `maxn`. By default it is read from each
    file's metadata, or else `sn3d` is assumed."""

    @model_validator(mode="after")
    def _validate_recording_keys(self) -> Self:
        if (self.channels or self.normalization) and not self.recordings:
            raise ValueError(
                "channels and normalization have no effect without noise.recordings; "
                "list the noise files in that key, or remove channels and normalization"
            )
        return self


class RirOutput(Section):
    length_s: Annotated[float, ScalarLimits(0.001, 60)] | None = None
    """The length to which the output RIRs are truncated or zero-padded. By default it fits the recipe's longest RIR."""


class Targets(Section):
    kind: Annotated[Literal["gaussian", "imaged"], AnyCase] = "gaussian"
    """How the spherical label maps are made. `gaussian` draws a Gaussian around each source's DOA. `imaged` computes
    them from the audio by acoustic imaging, the method used for the STAIRS26 labels."""
    frame_rate: Annotated[float, ScalarLimits(0.1, 1000)] = 10.0
    """The number of label frames per second."""
    sigma_deg: Annotated[float, ScalarLimits(0.5, 90)] = 4.0
    """The standard deviation of the Gaussian falloff around each source point in a label map."""
    flat_deg: Annotated[float, ScalarLimits(0, 90)] = 0.0
    """The angular radius around each source point within which a label map stays at 1, before the Gaussian falloff."""
    maps: bool = True
    """Whether examples include the label maps, in the field `maps`. Disable it for long scenes: `scenegen.windows`
    computes the maps of a window on demand."""

    @property
    def is_imaged(self) -> bool:
        return self.kind == "imaged"


class Recipe(Section):
    seed: Annotated[int, ScalarLimits(0, 2**53 - 1, is_integer=True)] = 0
    """The random seed. Together with the split and a scene's index, it determines all random draws of the scene."""
    scenes: Annotated[int, ScalarLimits(1, 10**12, is_integer=True)] = 2048
    """The number of scenes. Increasing it adds scenes without changing the existing ones."""
    duration_s: Annotated[float, ScalarLimits(0.05, 3600)] = 2.0
    """The duration of a scene."""
    sample_rate: Annotated[int, ScalarLimits(8000, 48000, is_integer=True)] = 48000
    """The sample rate of the audio, in Hz."""
    array: AnyArray = "tetra"
    """The microphone array or audio format: `tetra` (the MIC format of STARSS23), `em32` (Eigenmike), `foa`, `hoa2` or
    `hoa3` (Ambisonics), `stereo`, the path of a YAML or SOFA file, or a mapping of the `array.*` keys."""
    recorder: Recorder | None = None
    """Enables the imperfections of a real recording device: microphone gain mismatch, non-coincident FOA microphones
    and limited bandwidth."""
    clips: Clips = declare_default({})
    room: Room = declare_default({})
    pose: Pose = declare_default({})
    sources: Sources = declare_default({})
    timeline: Timeline | None = None
    """Enables event scheduling for long scenes: each source is active in several segments, which may overlap those
    of other sources. By default each source plays one excerpt of one clip."""
    interferers: Interferers | None = None
    """Enables interferers: unlabeled sources that belong to no target class. The bank must contain interferer clips."""
    noise: Noise | None = None
    """Enables background noise."""
    targets: Targets = declare_default({})
    stems: tuple[StemKind, ...] = declare_default(False)
    """The separate signals of each source to add to an example: any of `full` (reverberant), `direct` (direct path),
    `early` (direct path and the next 50 ms) and `dry` (without the room). `true` means `[full]`."""
    responses: RirOutput | None = None
    """Adds the RIR of each source to an example, in the field `responses`."""
    compress_audio: bool = True
    """Whether a new store compresses its audio losslessly. An existing store keeps the setting it was created with."""

    @field_validator("stems", mode="before", json_schema_input_type=bool | StemKind | list[StemKind] | None)
    @classmethod
    def _parse_stem_kinds(cls, raw_value: Any) -> list[str]:
        kinds = ["full"] if raw_value is True else [str(kind).strip().lower() for kind in ensure_list(raw_value or [])]
        for kind in set(kinds) - set(STEM_KINDS):
            raise ValueError(f"'{kind}' is not a kind of stem; {suggest_alternative(kind, STEM_KINDS)}")
        return [kind for kind in STEM_KINDS if kind in kinds]

    @field_validator("array", mode="before")
    @classmethod
    def _parse_array(cls, raw_value: Any) -> AnyArray:
        if not isinstance(raw_value, str):
            is_measured = isinstance(raw_value, dict) and raw_value.keys() & MeasuredArray.model_fields.keys()
            return (MeasuredArray if is_measured else CustomArray).model_validate(raw_value)
        if (name := raw_value.strip().lower()) == "mic":  # This is the name of the format in STARSS23.
            return "tetra"
        if name not in ARRAY_NAMES:
            raise ValueError(
                f"'{raw_value}' is neither a built-in array nor an existing file; "
                f"{suggest_alternative(name, ARRAY_NAMES)}"
            )
        return name

    @property
    def sample_count(self) -> int:
        return round(self.duration_s * self.sample_rate)

    @property
    def frame_count(self) -> int:
        return count_frames(self.duration_s, self.targets.frame_rate)

    @property
    def max_source_count(self) -> int:
        """The maximum number of labeled sources in a scene, and at least 1."""
        return max(1, len(self.sources.placed) + int(self.sources.count.high))

    @property
    def max_concurrent_segments(self) -> int:
        """The maximum number of simultaneous activity segments. Each explicit source counts as always active."""
        assert self.timeline
        return self.timeline.max_overlap - len(self.sources.placed)

    @property
    def has_explicit_placement(self) -> bool:
        return bool(self.pose.position_m or self.sources.placed)

    @property
    def band_limit_hz(self) -> float | None:
        """`recorder.band_limit_hz` if it is below the Nyquist frequency, and otherwise None."""
        limit_hz = self.recorder.band_limit_hz if self.recorder else None
        return limit_hz if limit_hz and limit_hz < self.sample_rate / 2 else None

    @property
    def max_speed(self) -> float:
        """The largest factor by which augmentation raises a clip's frequencies, and at least 1."""
        augments = [self.clips.augment, *(rules.augment for rules in (self.sources.by_class or {}).values())]
        return max([1.0, *(augment.speed.high for augment in augments if augment and augment.speed)])

    @property
    def has_simulated_rooms(self) -> bool:
        return not self.room.measured or self.room.measured.share < 1

    @property
    def directivity_patterns(self) -> list[str | FileReference]:
        """The pattern of `sources.directivity` and of each class that has a directivity."""
        class_rules = (self.sources.by_class or {}).values()
        directivities = [self.sources.directivity, *(rules.directivity for rules in class_rules)]
        return [directivity.pattern or "voice" for directivity in directivities if directivity]

    def list_measured_files(self) -> dict[FileReference, str]:
        """Return each file of measured data that the recipe uses, with its kind: room, array, directivity or noise."""
        files_by_kind = {
            "room": self.room.measured.files if self.room.measured else (),
            "array": [self.array.sofa] if isinstance(self.array, MeasuredArray) else (),
            "directivity": [pattern for pattern in self.directivity_patterns if isinstance(pattern, FileReference)],
            "noise": self.noise.recordings if self.noise else (),
        }
        return {file: kind for kind, files in files_by_kind.items() for file in files}

    @property
    def needs_bank(self) -> bool:
        has_interferers = self.interferers and self.interferers.count.high
        has_only_audio_files = self.sources.placed and all(source.audio for source in self.sources.placed)
        return bool(self.sources.count.high or has_interferers or not has_only_audio_files)

    @property
    def max_rir_length_s(self) -> float:
        """An upper bound on the length of a simulated RIR."""
        room = self.room
        diagonal_m = math.hypot(room.length_m.high, room.width_m.high, room.height_m.high)
        max_dimension_m = max(room.length_m.high, room.width_m.high, room.height_m.high)
        image_sources_s = (
            diagonal_m + room.max_order * (diagonal_m if room.shapes else max_dimension_m)
        ) / SPEED_OF_SOUND + 0.02
        # Late reverberation starts before the last image source, and lasts for most of the longest RT60 of any band.
        return image_sources_s + (room.rt60_s.high * (1.25 if room.materials else 1) if room.rt60_s else 0)

    @property
    def rir_tap_count(self) -> int:
        length_s = self.responses.length_s if self.responses else None
        return max(1, round((length_s or self.max_rir_length_s) * self.sample_rate))

    @property
    def slot_count(self) -> int:
        """The number of label slots with clips of typical duration. With shorter clips, a timeline needs more."""
        return self.count_slots({})

    def count_slots(self, event_durations_s: Mapping[str, float]) -> int:
        """Return the number of label slots of a scene. `event_durations_s` is as for `estimate_events_per_minute`."""
        if self.timeline is None:
            return self.max_source_count
        events_per_minute = self.timeline.max_events_per_minute or (
            _SLOTS_PER_EXPECTED_EVENT * self.estimate_events_per_minute(event_durations_s)
        )
        return math.ceil(round(self.duration_s / 60 * events_per_minute, 6)) + _SPARE_SLOTS + len(self.sources.placed)

    def estimate_events_per_minute(self, event_durations_s: Mapping[str, float]) -> float:
        """Return the timeline's expected event rate.

        `event_durations_s` maps a class name to the time that one of its clips occupies in an activity segment.
        """
        assert self.timeline
        overlap_weights = self.timeline.overlap_shares[: min(self.timeline.max_overlap, self.max_source_count) + 1]
        mean_polyphony = sum(count * weight for count, weight in enumerate(overlap_weights)) / sum(overlap_weights)
        class_rules = {name: self.sources.get_class_rules(name) for name in self.clips.classes}
        weighted_rates = [
            rules.weight
            / min((rules.length_s or self.timeline.length_s).mean, event_durations_s.get(name, TYPICAL_EVENT_S))
            for name, rules in class_rules.items()
        ]
        return 60 * mean_polyphony * sum(weighted_rates) / (sum(rules.weight for rules in class_rules.values()) or 1)

    @property
    def interferer_slot_count(self) -> int:
        if self.interferers is None:
            return 0
        events_per_interferer = math.ceil(self.duration_s / self.interferers.pause_s.low) if self.timeline else 1
        return max(1, int(self.interferers.count.high)) * events_per_interferer

    @property
    def pose_count(self) -> int:
        """The number of positions stored per slot: one per frame if the labels vary with time, and otherwise 1."""
        has_motion = self.sources.moving or any(source.path_m for source in self.sources.placed)
        return self.frame_count if has_motion or self.targets.is_imaged else 1

    @property
    def max_points(self) -> int:
        return self.sources.extended.max_points if self.sources.extended else 1

    @model_validator(mode="after")
    def _validate_distances(self) -> Self:
        for dimension in ("length_m", "width_m", "height_m"):
            min_size_m = getattr(self.room, dimension).low
            for section, margin_m in (("pose", self.pose.wall_margin_m), ("sources", self.sources.wall_margin_m)):
                if min_size_m < 2 * margin_m:
                    raise ValueError(
                        f"room.{dimension} can be {min_size_m:g} m, too small for {section}.wall_margin_m of "
                        f"{margin_m:g} m; the room must be at least twice as large as the margin"
                    )
        min_distance_m = self.sources.lowest_distance_m
        if self.sources.max_distance_m is not None and self.sources.max_distance_m <= min_distance_m:
            raise ValueError(
                f"sources.max_distance_m is {self.sources.max_distance_m:g} m, but must be greater than "
                f"{min_distance_m:g} m, the smaller of sources.min_distance_m and sources.eased_distance_m "
                "(its fallback in small rooms)"
            )
        array_radius_m = max(self.array.radii_m) if isinstance(self.array, CustomArray) else 0
        if array_radius_m >= self.pose.wall_margin_m and not all(self.pose.position_m or [None]):
            raise ValueError(
                f"array: a microphone {array_radius_m:.3g} m from the center could be outside the room; "
                f"pose.wall_margin_m is {self.pose.wall_margin_m:g} m and must be greater than that distance"
            )
        if min_distance_m < array_radius_m + _MICROPHONE_CLEARANCE_M:
            raise ValueError(
                f"array: a source could touch a microphone {array_radius_m:.3g} m from the center; "
                "sources.min_distance_m and sources.eased_distance_m must be at least "
                f"{array_radius_m + _MICROPHONE_CLEARANCE_M:.3g} m"
            )
        return self

    @model_validator(mode="after")
    def _validate_imaging(self) -> Self:
        if not self.targets.is_imaged:
            return self
        if self.targets.frame_rate != 10:
            raise ValueError(
                "targets.kind: imaged labels have 10 frames a second, but targets.frame_rate is "
                f"{self.targets.frame_rate:g}; set it to 10"
            )
        if min(self.sample_rate / 2.5, self.band_limit_hz or math.inf) < 4800:
            raise ValueError(
                "targets.kind: imaged labels need a bandwidth of 4.8 kHz; sample_rate must be at least 12000, "
                "and recorder.band_limit_hz at least 4800 "
                "(imaged labels are computed from the audio by acoustic imaging)"
            )
        if (self.room.measured or (self.noise and self.noise.recordings)) and self.array not in ("em32", "tetra"):
            raise ValueError(
                "targets.kind: imaged labels need all 32 channels of an em32 in room.measured and noise.recordings; "
                "set array to em32 or tetra "
                "(imaged labels are computed by acoustic imaging from the signals of an Eigenmike em32)"
            )
        return self

    @model_validator(mode="after")
    def _validate_measured_rooms(self) -> Self:
        if not self.room.measured:
            return self
        if self.pose.position_m and not self.has_simulated_rooms:
            raise ValueError(
                "pose.position_m cannot be used with room.measured, because the measurement fixes the array's position"
                "; remove pose.position_m"
            )
        for slot, source in enumerate(self.sources.placed):
            if source.position_m or source.path_m:
                raise ValueError(
                    f"sources.placed.{slot}: position_m and path_m cannot be used with room.measured; "
                    "use azimuth_deg, elevation_deg and distance_m"
                )
        return self

    @model_validator(mode="after")
    def _validate_source_counts(self) -> Self:
        if self.timeline and self.sources.count.high and self.max_concurrent_segments < 1:
            raise ValueError(
                f"timeline.max_overlap is {self.timeline.max_overlap}, but must be greater than the number of "
                f"sources.placed ({len(self.sources.placed)}), or no sampled source could be active"
            )
        max_polyphony, key = self.max_source_count, "sources.count"
        if self.timeline and self.timeline.max_overlap < max_polyphony:
            max_polyphony, key = self.timeline.max_overlap, "timeline.max_overlap"
        if self.duration_s * max_polyphony > MAX_SOURCE_S:
            raise ValueError(
                f"duration_s times {key} is {self.duration_s * max_polyphony:g} s; the limit is {MAX_SOURCE_S} s "
                f"of source audio per scene. Reduce duration_s or {key}"
            )
        if self.stems and self.duration_s * self.max_source_count > MAX_SOURCE_S:
            raise ValueError(
                f"stems: duration_s times sources.count is {self.duration_s * self.max_source_count:g} s; "
                f"the limit is {MAX_SOURCE_S} s "
                "of stem audio per scene. Reduce duration_s or sources.count, or disable stems"
            )
        return self

    @model_validator(mode="after")
    def _validate_label_sizes(self) -> Self:
        total_pose_count = self.slot_count * self.pose_count
        if total_pose_count > MAX_POSES:
            raise ValueError(
                f"duration_s, targets.frame_rate and sources.moving give {self.slot_count:,} label slots × "
                f"{self.pose_count:,} positions per slot; the limit is {MAX_POSES:,} in total. "
                "A label slot is a row of the label arrays, one per source or event. Reduce duration_s or "
                "targets.frame_rate"
            )
        if self.targets.maps and total_pose_count > MAX_MAPS:
            raise ValueError(
                f"targets.maps: a scene would have {total_pose_count:,} maps, but the limit is {MAX_MAPS:,}; "
                "set targets.maps to false, and use scenegen.windows to compute maps on demand"
            )
        return self

    @model_validator(mode="after")
    def _validate_reflection_order(self) -> Self:
        order = self.room.max_order
        if self.room.shapes and order > MAX_PLAN_ORDER:
            raise ValueError(
                f"room.max_order is limited to {MAX_PLAN_ORDER} with room.shapes, got {order}; "
                "reduce it, or set room.shapes to null"
            )
        path_count = self.max_points * (2 * order + 1) * (2 * order * order + 2 * order + 3) // 3
        if path_count > MAX_PATHS:
            raise ValueError(
                f"room.max_order {order} with sources.extended gives {path_count:,} propagation paths per source; "
                f"the limit is {MAX_PATHS:,}. "
                "Reduce room.max_order, or increase sources.extended.spacing_deg"
            )
        return self
