"""Export the scenes of a store or recipe as files, in one of the formats of `scenegen.exports`."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np

from scenegen.datasets.examples import Scenes
from scenegen.datasets.simulation import Simulation
from scenegen.dcase.file_discovery import declare_classes
from scenegen.exports.files import ExportScene, get_content, write_missing_files
from scenegen.exports.formats import EXPORT_FORMATS, ExportFormat
from scenegen.exports.wav import EVENTS_FILE
from scenegen.fields import CLIP_FIELDS
from scenegen.jobs.export_conflicts import (
    METADATA_DIRECTORY,
    ExportId,
    make_export_id,
    read_identity,
    validate_no_conflicts,
    validate_output_directory,
)
from scenegen.jobs.export_journal import Journal, JournalEntry, list_tables
from scenegen.jobs.workers import start_workers
from scenegen.recipe.loading import compute_recipe_identity
from scenegen.rendering.audio import validate_renderer_version
from scenegen.store.reader import Store
from scenegen.store.storage import validate_disk_space
from scenegen.support.checksums import compute_crc32c, compute_json_checksum
from scenegen.support.errors import ScenegenError
from scenegen.support.filesystem import get_free_bytes, lock_file, replace_file
from scenegen.support.progress import create_progress_bar
from scenegen.support.system_resources import count_usable_cores, map_in_threads

_TASK_AUDIO_S = 120  # the total duration of the scenes in one task
_SIZE_SAMPLE_COUNT = 8  # the maximum number of scenes that are encoded to estimate the size of an export


@dataclass(frozen=True)
class ExportTask:
    """Writes the files of the scenes with the given indices."""

    data: Scenes
    export_format: ExportFormat
    output_directory: Path
    metadata_path: Path  # this file identifies the exported scenes by recipe, bank and renderer version
    fold: int | None

    def load_scene(self, index: int) -> ExportScene:
        return ExportScene(self.data.recipe, self.data.classes, index, self.data[index], self.fold)

    def prepare_node(self) -> None:
        if not self.metadata_path.exists():
            raise ScenegenError(
                f"{self.metadata_path} does not exist; every node must access {self.output_directory} "
                "on a shared file system"
            )
        self.export_format.build_files(self.load_scene(0))

    def _write_scene(self, index: int) -> JournalEntry:
        files = self.export_format.build_files(scene := self.load_scene(index))
        is_new = write_missing_files(self.output_directory, files)
        clip_indices = [
            clip for name in CLIP_FIELDS for clip in scene.example.get(name, np.empty(0)).tolist() if clip >= 0
        ]
        checksums = {name: compute_crc32c(get_content(files, name)) for name in files}
        event_rows = self.export_format.build_event_rows(scene) if self.export_format.build_event_rows else []
        return JournalEntry(index, checksums, clip_indices if files else [], event_rows, is_new)

    def __call__(self, *indices: int) -> list[JournalEntry]:
        return list(map(self._write_scene, indices))


def _validate_metadata(task: ExportTask, identity: dict[str, Any]) -> bool:
    """Raise ScenegenError if the export's metadata file differs from `identity`. Return whether the file is corrupt."""
    if not task.metadata_path.exists():
        return False
    if (stored := read_identity(task.metadata_path)) is None:
        return True  # the existing files are compared with the scenes instead
    if stored != identity:
        differs_only_in_renderer = stored | {"renderer_version": identity["renderer_version"]} == identity
        if differs_only_in_renderer and isinstance(task.data, Simulation):
            validate_renderer_version(task.output_directory, stored["renderer_version"])
        raise ScenegenError(
            f"{task.output_directory} holds other scenes with the same split and seed, from a different recipe, "
            "bank or renderer version; choose another output directory"
        )
    return False


def _find_unverified_scenes(task: ExportTask, journal: Journal, scene_count: int) -> list[int]:
    """Return the indices of the scenes that have no journal entry, or a file that does not match its checksum."""

    def is_complete(index: int) -> bool:
        return index in journal.entries and all(
            (path := task.output_directory / name).exists() and compute_crc32c(path.read_bytes()) == checksum
            for name, checksum in journal.entries[index].checksums.items()
        )

    results = map_in_threads(is_complete, range(scene_count), count_usable_cores())
    return [index for index, is_verified in enumerate(results) if not is_verified]


def _validate_export_size(task: ExportTask, indices: Sequence[int], batch_size: int) -> None:
    """Raise ScenegenError if the estimated size of the missing files of the scenes `indices` exceeds the free space."""
    if not indices:
        return
    directory, sample = task.output_directory, indices[:: -(-len(indices) // min(_SIZE_SAMPLE_COUNT, batch_size))]
    sample_bytes = sum(
        len(content)
        for index in sample
        for name, content in task.export_format.build_files(task.load_scene(index)).items()
        if isinstance(content, bytes) and not (directory / name).exists()
    )
    required_bytes = sample_bytes * len(indices) / len(sample)
    validate_disk_space(directory, get_free_bytes(directory), required_bytes, len(indices), "scenes")


@contextmanager
def _run_batches(
    task: ExportTask, batches: list[tuple[int, ...]], worker_count: int | None, address: str | None
) -> Iterator[Iterator[list[JournalEntry]]]:
    """Start the workers, and yield an iterator over the results of `task` for the `batches` of scene indices."""
    if not address:
        max_workers = task.data.compute_max_workers() if isinstance(task.data, Simulation) else count_usable_cores()
        worker_count = worker_count or max(1, min(max_workers, len(batches)))
    if isinstance(task.data, Store) and not address:  # nothing is rendered, so threads are sufficient
        yield map_in_threads(lambda batch: task(*batch), batches, worker_count or 1)
        return
    with start_workers(worker_count, address) as pool:
        yield pool.run_tasks(task, batches)


def _make_task(data: Scenes, output_directory: Path, export_id: ExportId) -> ExportTask:
    """Validate `data` and `output_directory` for the format of `export_id`, and select the fields to export."""
    format_name, recipe = export_id.format, data.recipe
    export_format = EXPORT_FORMATS[format_name]
    if export_format.arrays and recipe.array not in export_format.arrays:
        raise ScenegenError(
            f"array: --format {format_name} supports only {', '.join(export_format.arrays)}; "
            "--format wav takes any array"
        )
    if format_name == "stereo" and recipe.duration_s < 5:
        raise ScenegenError(f"duration_s must be >= 5, because stereo clips last 5 s, got {recipe.duration_s:g}")
    # Exports with different splits or seeds can use the same directory, because their file names differ.
    validate_output_directory(output_directory, METADATA_DIRECTORY, "an export")
    clip_fields = CLIP_FIELDS if "audio" in export_format.fields else ()
    optional_fields = [name for name in (*export_format.optional_fields, *clip_fields) if name in data.available_fields]
    metadata_path = output_directory / METADATA_DIRECTORY / export_id.metadata_name
    data = data.with_fields([*export_format.fields, *optional_fields])
    return ExportTask(data, export_format, output_directory, metadata_path, export_id.fold)


def export_scenes(
    data: Scenes,
    output_directory: Path,
    format_name: str,
    *,
    scene_count: int,
    fold: int | None = None,
    mix_splits: bool = False,
    worker_count: int | None = None,
    address: str | None = None,
) -> tuple[int, int]:
    """Write the missing files of the first `scene_count` scenes of `data`, and update the credit and event tables.

    `mix_splits` allows a directory or fold that already contains scenes of another split.
    Return the number of scenes written, and the number that the format omits because they have no source.
    """
    output_directory, recipe = output_directory.absolute(), data.recipe
    export_id = make_export_id(format_name, recipe.clips.split, recipe.seed, fold)
    task = _make_task(data, output_directory, export_id)
    metadata_path = task.metadata_path
    identity = data.origin | compute_recipe_identity(recipe)
    if task.export_format.allows_multiple_arrays:
        identity["array"] = "tetra"  # the exports of all arrays have one identity, but separate journals
    journal_name = f"{metadata_path.name}.{compute_json_checksum(identity | {'files': str(recipe.array)})}.journal"
    batch_size = max(1, round(_TASK_AUDIO_S / recipe.duration_s))
    if is_new_export := not metadata_path.exists():  # validate the size before any directory is created
        _validate_export_size(task, range(scene_count), batch_size)
    metadata_path.parent.mkdir(parents=True, exist_ok=True)
    with lock_file(metadata_path.with_name(f"{metadata_path.name}.lock"), busy_message=None):
        # Concurrent exports register one at a time, so that they detect conflicts with each other.
        with lock_file(metadata_path.with_name("directory.lock"), busy_message=None):
            is_metadata_corrupt = _validate_metadata(task, identity)
            validate_no_conflicts(output_directory, export_id, identity, mix_splits=mix_splits)
            has_labels = any(output_directory.glob("*_dev")) or (output_directory / EVENTS_FILE).exists()
            declare_classes(output_directory, data.classes, "these scenes", has_labels=has_labels)
            tables = list_tables(data, task.export_format, metadata_path)
            for table in tables:
                table.validate_unedited()
            if not is_metadata_corrupt:
                replace_file(metadata_path, [json.dumps(identity).encode()])
        journal, written_count = Journal(metadata_path.with_name(journal_name)), 0
        indices = _find_unverified_scenes(task, journal, scene_count)
        if not is_new_export:
            _validate_export_size(task, indices, batch_size)
        if batches := list(batched(indices, batch_size, strict=False)):
            with (
                _run_batches(task, batches, worker_count, address) as results,
                create_progress_bar(len(indices), " scenes") as bar,
            ):
                for entries in results:
                    journal.append_entries(entries)
                    written_count += sum(entry.is_new for entry in entries)
                    bar.update(len(entries))
        replace_file(metadata_path, [json.dumps(identity).encode()])
        for table in tables:
            table.update_file()
    return written_count, sum(not journal.entries[index].checksums for index in range(scene_count))
