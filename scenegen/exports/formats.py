"""The table of export formats: the fields that each one reads, and the function that builds its files."""

from collections.abc import Callable
from typing import NamedTuple

from scenegen.dcase.stairs import writer as stairs
from scenegen.dcase.starss import writer as starss
from scenegen.exports import challenges, sofa, wav
from scenegen.exports.files import ExportScene, Files


class ExportFormat(NamedTuple):
    description: str  # follows the number of exported scenes in the command's summary
    build_files: Callable[[ExportScene], Files]
    fields: tuple[str, ...]  # the required fields
    optional_fields: tuple[str, ...] = ()  # exported if the scenes have them
    arrays: tuple[str, ...] = ()  # the microphone arrays that a challenge format supports; empty for other formats
    allows_multiple_arrays: bool = False  # whether one directory may contain the same scenes for several arrays
    build_event_rows: Callable[[ExportScene], list[list]] | None = None  # returns a scene's rows of events.csv


def _build_wav_files(scene: ExportScene) -> Files:
    return Files(wav.build_wav_files(scene.example, scene.file_stem, scene.recipe.sample_rate))


def _build_event_rows(scene: ExportScene) -> list[list]:
    recipe = scene.recipe
    return list(
        wav.iter_event_rows(scene.example, scene.file_stem, scene.classes, recipe.targets.frame_rate, recipe.duration_s)
    )


def _build_sofa_files(scene: ExportScene) -> Files:
    content = sofa.encode_sofa(scene)
    return {f"rooms/{scene.file_stem}.sofa": content} if content else {}


EXPORT_FORMATS = {
    "stairs": ExportFormat(
        "in the STAIRS26 layout",
        challenges.build_stairs_files,
        stairs.FIELDS,
        ("image", *wav.SIGNAL_FIELDS),
        ("tetra", "em32"),
    ),
    "starss": ExportFormat(
        "in the STARSS23 layout",
        challenges.build_starss_files,
        starss.FIELDS,
        wav.SIGNAL_FIELDS,
        ("tetra", "em32", "foa"),
        allows_multiple_arrays=True,
    ),
    "stereo": ExportFormat(
        "as stereo clips of DCASE 2025",
        challenges.build_stereo_files,
        starss.EVENT_FIELDS,
        wav.SIGNAL_FIELDS,
        ("foa", "stereo"),
    ),
    "wav": ExportFormat(
        "as WAV files",
        _build_wav_files,
        ("audio", *wav.LABEL_FIELDS),
        wav.SIGNAL_FIELDS,
        build_event_rows=_build_event_rows,
    ),
    "sofa": ExportFormat("as SOFA files", _build_sofa_files, sofa.SOFA_FIELDS, sofa.OPTIONAL_SOFA_FIELDS),
}
