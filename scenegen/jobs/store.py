"""Render and write the missing shards of a store."""

import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from scenegen import __version__
from scenegen.bank.format import SYNTHETIC_NOTICE
from scenegen.datasets.simulation import Simulation
from scenegen.jobs.workers import start_workers
from scenegen.rendering.audio import RENDERER_VERSION, validate_renderer_version
from scenegen.store.credits import write_clip_table
from scenegen.store.layout import StoreLayout
from scenegen.store.shards import encode_shard, write_shard
from scenegen.store.storage import Storage, read_file, validate_disk_space
from scenegen.store.verify import Problem
from scenegen.store.writer import StoreWriter, create_layout
from scenegen.support.errors import ScenegenError
from scenegen.support.filesystem import format_bytes
from scenegen.support.progress import create_progress_bar

_FILE_OVERHEAD_BYTES = 4096

ShardResult = tuple[int, int, int]  # (shard index, scene count, byte count)


@dataclass(frozen=True)
class ShardTask:
    """Writes any shard of a store on a worker, without communicating with the driver."""

    simulation: Simulation
    storage: Storage
    layout: StoreLayout
    run_key: str  # a file that exists in the store only during this run

    def validate_node(self) -> None:
        """Raise ScenegenError unless this node has the driver's store and renderer version.

        `run_key` is missing if the path is on the node's local disk, or if another run has since locked the store.
        """
        if read_file(self.storage, self.run_key) is None:
            raise ScenegenError(
                f"{self.storage} is not the store that this run opened. Every node must access the same "
                "directory, on a shared file system or at an s3:// URL"
            )
        if (expected_version := self.layout.attributes["renderer_version"]) != RENDERER_VERSION:
            raise ScenegenError(
                f"scenegen {__version__} has renderer version {RENDERER_VERSION}, but the driver has version "
                f"{expected_version}. Install the same scenegen version on every node"
            )

    def prepare_node(self) -> None:
        self.validate_node()
        self.simulation.get_stored(0)

    def __call__(self, shard: int, scene_count: int) -> ShardResult:
        return shard, *write_shard(
            self.storage, self.layout, shard, scene_count, self.simulation.get_stored, self.validate_node
        )


@dataclass(frozen=True)
class RunSummary:
    scene_count: int  # all scenes in the store
    rendered_count: int = 0  # the scenes rendered by this run
    byte_count: int = 0
    worker_count: int = 0
    startup_s: float = 0.0
    rendering_s: float = 0.0


def build_expected_layout(simulation: Simulation) -> StoreLayout:
    """Return the layout of an empty store for `simulation`."""
    bank = simulation.bank
    attributes = {
        "recipe": simulation.recipe.model_dump(mode="json"),
        **simulation.origin,
        "bank_corpora": bank.corpora,
        "synthetic_sounds": bank.synthetic,
        **({"notice": SYNTHETIC_NOTICE} if bank.synthetic else {}),
        "class_names": list(bank.classes.names),
        "scenegen_version": __version__,
    }
    return create_layout(attributes, simulation.available_fields)


def _validate_store_size(simulation: Simulation, storage: Storage, layout: StoreLayout, scene_count: int) -> None:
    """Estimate the size of `scene_count` scenes from a sample, and print it. Raise if it exceeds the free space."""
    sample_count = max(1, min(layout.shard_scenes // 2, scene_count, 32))
    sample_bytes = sum(len(content) for _, (content, _) in encode_shard(layout, 0, sample_count, simulation.get_stored))
    file_count = layout.count_shards(scene_count) * (len(layout.fields) + 1)
    required_bytes = sample_bytes * scene_count / sample_count + file_count * _FILE_OVERHEAD_BYTES
    hint = ". To train without a store, use scenegen.simulate"
    validate_disk_space(storage, storage.get_free_bytes(), required_bytes, scene_count, "scenes", hint=hint)
    print(f"Rendering {scene_count:,} scenes, about {format_bytes(required_bytes)}, to {storage}", file=sys.stderr)


def write_store(
    simulation: Simulation,
    storage: Storage,
    *,
    worker_count: int | None = None,
    address: str | None = None,
    problems: Sequence[Problem] = (),
) -> RunSummary:
    """Create, resume or extend the store of `simulation`, which must have all fields, and repair its `problems`."""
    start_s = time.monotonic()
    writer = StoreWriter(storage, build_expected_layout(simulation), problems)
    layout, clip_table = writer.layout, simulation.bank.read_clips_table()
    finished_count = writer.count_finished_scenes()
    if missing_count := layout.planned_count - finished_count:
        validate_renderer_version(storage, layout.attributes["renderer_version"])
    # Before deleting corrupt shards, verify that the bank can render them again.
    for shard in sorted({problem.shard for problem in problems if problem.shard is not None}):
        simulation.validate_clips(range(shard * layout.shard_scenes, (shard + 1) * layout.shard_scenes))
    if not missing_count:
        with writer.begin_run():
            write_clip_table(storage, clip_table)
        return RunSummary(layout.planned_count)
    if not address:
        worker_count = worker_count or min(simulation.compute_max_workers(), layout.count_shards(missing_count))
    validate_size = None if problems else partial(_validate_store_size, simulation, storage, layout, missing_count)
    with ExitStack() as workers:
        pool = workers.enter_context(start_workers(worker_count, address, warm_up=validate_size))
        # `workers` is entered again so that the workers stop before the store is unlocked.
        with writer.begin_run() as run_key, workers:
            write_clip_table(storage, clip_table)
            results = pool.run_tasks(ShardTask(simulation, storage, layout, run_key), writer.iter_missing_shards())
            ready_s, byte_count = time.monotonic(), 0
            with create_progress_bar(layout.planned_count, " scenes", initial=finished_count) as bar:
                for shard, scene_count, shard_bytes in results:
                    bar.update(writer.record_shard(shard, scene_count))
                    byte_count += shard_bytes
            rendering_s = time.monotonic() - ready_s
    return RunSummary(
        layout.planned_count, missing_count, byte_count, pool.worker_count, ready_s - start_s, rendering_s
    )
