"""The recipe keys of measured data: room RIRs, array impulse responses and source directivities."""

from typing import Annotated, Any, Literal, Protocol, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from scenegen.recipe.arrays import AzimuthElevation
from scenegen.settings.distributions import Distribution, DistributionLimits, Probability, ScalarLimits
from scenegen.settings.file_references import FileReference
from scenegen.settings.section import AnyCase, Section, ensure_list
from scenegen.support.errors import suggest_alternative

PATTERN_NAMES = ("omni", "cardioid", "voice", "loudspeaker")
NORMALIZATIONS = ("sn3d", "n3d", "fuma", "maxn")
MAX_FILES = 100_000

AngleConvention = Literal["radians", "colatitude", "clockwise", "downwards", "from_left", "from_back", "from_right"]
AngleConventions = Annotated[
    tuple[Annotated[AngleConvention, AnyCase], ...], BeforeValidator(lambda raw_value: ensure_list(raw_value or []))
]
Channels = Annotated[
    tuple[Annotated[int, ScalarLimits(0, 1023, is_integer=True)], ...], Field(min_length=1, max_length=128)
]
Files = Annotated[tuple[FileReference, ...], Field(max_length=MAX_FILES)]
SplitMode = Annotated[
    Literal["auto", "none"], BeforeValidator(lambda raw_value: str(raw_value or "none").strip().lower())
]
FileChannels = Channels | Annotated[Literal["fuma"], AnyCase] | None
Normalization = Annotated[Literal["sn3d", "n3d", "fuma", "maxn"], AnyCase] | None


class ChannelSelection(Protocol):
    """The keys that specify how to read the channels of RIRs or of noise recordings."""

    @property
    def channels(self) -> FileChannels: ...

    @property
    def normalization(self) -> Normalization: ...


class MeasuredRooms(Section):
    files: Annotated[Files, Field(min_length=1)]
    """The measured RIRs: SOFA files, or CSV manifests that list one audio file per RIR. Paths may contain wildcards."""
    share: Probability = 1.0
    """The probability that a scene uses a measured room. The other scenes use simulated rooms."""
    split: SplitMode = "auto"
    """`auto` assigns each measured room to one of the train, validation and test splits. `none` uses every room in
    every split."""
    angles: AngleConventions = ()
    """How the angles in the RIR files differ from azimuth (counterclockwise from the front) and elevation in degrees,
    such as `[radians, clockwise]`. If the DOA check fails, its error message suggests a value."""
    channels: FileChannels = None
    """The zero-based indices of the channels to read from the RIR files, in the array's channel order, or `fuma` for
    B-format in FuMa order."""
    normalization: Normalization = None
    """The normalization of Ambisonic RIR files: `sn3d`, `n3d`, `fuma` or `maxn`. By default it is read from each file's
    metadata, or else `sn3d` is assumed."""
    relative_sources: bool = False
    """Whether SourcePosition in a SOFA file is relative to ListenerPosition. In the SOFA standard it is global."""
    skip_unusable: bool = False
    """Whether to skip measured rooms whose source positions cannot satisfy the recipe's placement constraints. By
    default such a room is an error."""
    check_directions: bool = True
    """Whether to estimate the DOA of the direct sound of the RIRs, and reject a file whose angles do not match it."""


class MeasuredArray(Section):
    sofa: FileReference
    """A SOFA file with the impulse responses of a measured array or head (HRIRs) for directions all around it. An
    alternative to the keys of a custom array."""
    angles: AngleConventions = ()
    """How the angles in `array.sofa` differ from the SOFA convention, such as `[radians, colatitude]`."""
    channels: Channels | None = None
    """The zero-based indices of the receivers to read from `array.sofa`. By default all are read."""
    position_rows: Annotated[int, ScalarLimits(2, 10_000, is_integer=True)] | None = None
    """For an `array.sofa` that lists a grid of source positions in row-major order but the impulse responses in
    column-major order: the number of rows of the grid."""


class PatternFile(FileReference):
    """A SOFA directivity file, with the keys of `Directivity` that specify how to read it."""

    angles: AngleConventions = ()
    measurement: int | Literal["all"] | None = None
    front_deg: AzimuthElevation | None = None


class Directivity(Section):
    pattern: str | FileReference | None = None
    """The source's directivity pattern: `omni`, `cardioid`, `voice` (the default), `loudspeaker`, or the path of a SOFA
    file."""
    facing_deg: Annotated[Distribution, DistributionLimits(-360, 360)] | None = None
    """The source's yaw, counterclockwise from the direction toward the array: at 0 it faces the array. By default the
    yaw is random."""
    angles: AngleConventions = ()
    """How the angles in the SOFA file of `pattern` differ from the SOFA convention, such as `[radians, colatitude]`."""
    measurement: Annotated[int, ScalarLimits(0, 10**6, is_integer=True)] | Annotated[Literal["all"], AnyCase] | None = (
        None
    )
    """For a SOFA file with several directivity patterns: the zero-based index of the one to use, or `all` to sum their
    powers."""
    front_deg: AzimuthElevation | None = None
    """The [azimuth, elevation] of the source's front in the SOFA file of `pattern`, if its SourceView is missing or
    wrong."""

    @property
    def _file_options(self) -> dict[str, Any]:
        options = {key: getattr(self, key) for key in ("angles", "measurement", "front_deg")}
        return {key: value for key, value in options.items() if value not in (None, ())}

    @property
    def resolved_pattern(self) -> str | PatternFile | None:
        """`pattern`, combined with the keys that specify how to read it if it is a file."""
        if not isinstance(self.pattern, FileReference):
            return self.pattern
        return PatternFile.model_construct(**dict(self.pattern), **self._file_options)

    @model_validator(mode="after")
    def _validate_file_options(self) -> Self:
        if self._file_options and not isinstance(self.pattern, FileReference):
            raise ValueError(
                f"{next(iter(self._file_options))} has no effect unless pattern in the same section is a SOFA file"
            )
        return self

    @field_validator("pattern", mode="before")
    @classmethod
    def _parse_pattern(cls, raw_value: Any) -> str | FileReference | None:
        if not isinstance(raw_value, str):
            return raw_value and FileReference.model_validate(raw_value)
        if (name := raw_value.strip().lower()) not in PATTERN_NAMES:
            raise ValueError(
                f"'{raw_value}' is neither a directivity pattern nor a .sofa file; "
                f"{suggest_alternative(name, PATTERN_NAMES)}"
            )
        return name
