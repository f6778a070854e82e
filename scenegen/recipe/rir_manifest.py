"""RIR manifests: tables such as directions.csv that list measured RIRs as audio files, with their source positions."""

import hashlib
import posixpath
from pathlib import Path
from typing import NamedTuple

from scenegen.classes import name_to_split
from scenegen.settings.file_references import FileReference, resolve_file
from scenegen.support.csv_io import parse_float, read_user_table
from scenegen.support.errors import ScenegenError
from scenegen.support.urls import is_url

_COLUMNS = {
    "path": ["path", "file", "filename", "filepath", "audio"],
    "room": ["room", "roomname"],
    "azimuth": ["azimuth", "azimuthdeg", "azimuthdegrees", "azi", "az"],
    "elevation": ["elevation", "elevationdeg", "elevationdegrees", "ele", "el"],
    "distance_m": ["distancem", "distance", "dist"],
    "split": ["split"],
}


class ManifestRow(NamedTuple):
    audio: FileReference
    room: str
    # Azimuth, elevation and distance, in the manifest's angle convention. An unknown distance is 0.
    spherical_position: tuple[float, float, float]
    split: str | None


def is_rir_manifest(file: FileReference) -> bool:
    return file.name.lower().endswith((".csv", ".tsv", ".txt"))


def read_rir_manifest(manifest: FileReference) -> list[ManifestRow]:
    """Return the rows of `manifest`, with each audio path resolved relative to the manifest."""
    path, rows = manifest.get_local_path(), []
    table = read_user_table(path, _COLUMNS, required_columns=list(_COLUMNS)[:4])
    for heading in table.unused_columns:
        if heading.lower().startswith("dist"):
            raise ScenegenError(
                f"{manifest.path}: the unit of the column '{heading}' is not supported; "
                "convert it to meters and rename it to distance_m"
            )
    rooms_with_distances = {row["room"] for row in table.rows.values() if row["distance_m"].strip("0.,")}
    for line, row in table.rows.items():
        azimuth, elevation, distance_m = (
            parse_float(cell, path, line) for cell in (row["azimuth"], row["elevation"], row["distance_m"] or "0")
        )
        audio_path = row["path"].replace("\\", "/")
        try:
            if not (audio_path and row["room"]):
                raise ValueError("the columns path and room must not be empty")
            if row["room"] in rooms_with_distances and not distance_m:
                raise ValueError(
                    f"distance_m is missing, but other rows of the room {row['room']} have one; "
                    "specify distance_m in all rows of a room, or in none"
                )
            if is_url(manifest.path) and not is_url(audio_path):
                audio_path = posixpath.join(posixpath.dirname(manifest.path), audio_path)
            audio = FileReference.model_validate(resolve_file(audio_path, Path(manifest.path).parent))
            split = name_to_split(row["split"]) if row["split"] else None
        except (ScenegenError, ValueError) as error:
            raise ScenegenError(f"{manifest.path}, line {line}: {error}") from None
        rows.append(ManifestRow(audio, row["room"], (azimuth, elevation, distance_m), split))
    if not rows:
        raise ScenegenError(f"{manifest.path} lists no RIRs; expected one row per audio file below the header")
    return rows


def compute_manifest_checksum(rows: list[ManifestRow]) -> str:
    """Return the combined SHA-256 of the audio files of `rows`."""
    return hashlib.sha256("".join(row.audio.sha256 for row in rows).encode()).hexdigest()
