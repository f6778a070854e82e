"""The order, batching and resumption of streams, and their use in torch and Ray."""

import itertools
import multiprocessing
import os
import pickle
import re
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from helpers import EXTENDED_SOURCES, ROOT, SMALL, SMALL_SHARD, assert_same_example
from hypothesis import assume, given
from hypothesis import strategies as st
from processes import build_namespace_prefix
from torch.utils.data import DataLoader

import scenegen
from scenegen.datasets.examples import Examples
from scenegen.store.local import LocalStorage

multiprocessing.set_forkserver_preload([__name__])  # otherwise each DataLoader worker imports torch again


class IndexDataset(Examples):
    """A dataset in which each example contains only its index."""

    endless, array, fields = True, "tetra", ()

    def __init__(self, example_count, shard_scenes):
        self.example_count, self.shard_scenes = example_count, shard_scenes

    def __len__(self):
        return self.example_count

    def get_stored(self, index):
        return {"example_index": np.array(index)}


def list_indices(items):
    return [item["example_index"].tolist() for item in items]


DATASETS = st.builds(IndexDataset, st.integers(1, 400), st.integers(1, 40))
STREAM_OPTIONS = st.fixed_dictionaries(
    {
        "batch_size": st.integers(1, 9),
        "shuffle": st.booleans(),
        "drop_last": st.booleans(),
        "world_size": st.integers(1, 7),
    }
)


def count_examples_per_rank(data, options):
    count = len(data) // options["world_size"]
    return count - count % options["batch_size"] if options["drop_last"] else count


@given(data=DATASETS, options=STREAM_OPTIONS)
def test_ranks_get_disjoint_subsets_of_equal_size(data, options):
    assume(expected_count := count_examples_per_rank(data, options))
    index_counts = Counter()
    for rank in range(options["world_size"]):
        batches = list_indices(scenegen.stream(data, rank=rank, **options))
        assert sum(map(len, batches)) == expected_count
        assert all(len(batch) == options["batch_size"] for batch in batches[:-1])
        index_counts.update(itertools.chain(*batches))
    assert max(index_counts.values()) == 1 and set(index_counts) <= set(range(len(data)))


@given(data=DATASETS, options=STREAM_OPTIONS, worker_count=st.integers(1, 4), start=st.integers(0, 50))
def test_a_stream_resumes_in_the_same_order_with_any_worker_count(data, options, worker_count, start):
    assume(count_examples_per_rank(data, options))
    for rank in range(options["world_size"]):
        epochs = [scenegen.stream(data, rank=rank, epoch=epoch, **options) for epoch in (0, 1)]
        expected = list_indices(itertools.chain(*epochs))[start:]
        resumed = scenegen.stream(data, rank=rank, epochs=2, start=start, **options)
        by_worker = [list_indices(resumed.iter_worker_items(index, worker_count)) for index in range(worker_count)]
        assert [batch for batches in itertools.zip_longest(*by_worker) for batch in batches if batch] == expected
        assert len(resumed) == len(expected)


def test_shuffled_orders_differ_by_seed_or_epoch():
    data = IndexDataset(6400, 64)
    orders = [list_indices(scenegen.stream(data, seed=seed, epoch=epoch)) for seed, epoch in [(0, 0), (0, 1), (1, 0)]]
    assert len(set(map(tuple, orders))) == 3


def test_shuffling_separates_adjacent_examples():
    assert np.mean(np.abs(np.diff(list_indices(scenegen.stream(IndexDataset(6400, 64))))) == 1) < 0.05


def test_a_shuffle_buffer_spans_few_shards():
    order = list_indices(scenegen.stream(IndexDataset(6400, 64)))
    assert all(len({index // 64 for index in buffer}) <= 5 for buffer in itertools.batched(order, 256, strict=True))


def test_the_leftover_examples_vary_between_epochs():
    streams = [scenegen.stream(IndexDataset(11, 64), epochs=20, rank=rank, world_size=2) for rank in (0, 1)]
    assert set(list_indices(itertools.chain(*streams))) == set(range(11))


def take_endless_batches(monkeypatch, rank, start):
    """Return the indices of 10 batches on one of 3 ranks, which the environment variables specify."""
    monkeypatch.setenv("RANK", str(rank))
    monkeypatch.setenv("WORLD_SIZE", "3")
    stream = scenegen.stream(IndexDataset(2, 64), batch_size=4, endless=True, start=start)
    return list_indices(itertools.islice(stream, 10))


def test_the_ranks_of_an_endless_stream_partition_the_scenes(monkeypatch):
    assert sorted(np.ravel([take_endless_batches(monkeypatch, rank, 0) for rank in range(3)])) == list(range(120))


def test_an_endless_stream_resumes_at_any_step(monkeypatch):
    assert take_endless_batches(monkeypatch, 1, 10**9 + 4)[:6] == take_endless_batches(monkeypatch, 1, 10**9)[4:]


def test_each_pass_over_an_endless_stream_has_new_scenes():
    stream = scenegen.stream(IndexDataset(2, 64), endless=True)
    dataset = stream.torch()
    loaders = [DataLoader(dataset, batch_size=None, num_workers=worker_count) for worker_count in (0, 2, 1, 2)]
    passes = [list_indices(itertools.islice(loader, 6)) for loader in loaders]
    assert len(set(np.ravel(passes))) == 24
    assert [list_indices(itertools.islice(stream, 6)) for _ in loaders] == passes
    dataset.set_epoch(1)
    assert list_indices(itertools.islice(dataset, 6)) == passes[1]


@pytest.fixture(scope="module")
def simulation(bank):
    """The scenes of `small_store`."""
    return scenegen.simulate(EXTENDED_SOURCES, bank, overrides=SMALL)


def test_a_streamed_store_equals_its_simulation(small_store, simulation):
    for batch in scenegen.stream(scenegen.open_store(small_store), batch_size=32, with_index=True):
        index = batch.pop("index")[-1]
        assert_same_example({name: values[-1] for name, values in batch.items()}, simulation[index])


def test_a_stream_makes_two_requests_for_each_store_file(small_store, monkeypatch):
    stream = scenegen.stream(scenegen.open_store(small_store), batch_size=32)
    request_counts, read_range = Counter(), LocalStorage._read_range

    def count_request(storage, key, *byte_range):
        request_counts[key] += 1
        return read_range(storage, key, *byte_range)

    monkeypatch.setattr(LocalStorage, "_read_range", count_request)
    for _ in stream:
        pass
    assert max(request_counts.values()) == 2  # one for the chunk index, and one for the chunks


def test_set_epoch_reaches_persistent_workers():
    data = IndexDataset(50, 8)
    dataset = scenegen.stream(data, batch_size=4, start=3).torch()
    loader = DataLoader(dataset, batch_size=None, num_workers=2, persistent_workers=True)
    for epoch, start in [(0, 3), (1, 0)]:
        dataset.set_epoch(epoch)
        assert len(loader) == 13 - start
        assert list_indices(loader) == list_indices(scenegen.stream(data, batch_size=4, epoch=epoch, start=start))


@pytest.mark.parametrize("start", [0, 3, 13, 16, 30])
def test_an_unpickled_dataset_resumes_a_loop_over_epochs(start):
    def collect_batches(start, **loader_options):
        dataset = pickle.loads(pickle.dumps(scenegen.stream(IndexDataset(50, 8), batch_size=4, start=start).torch()))
        loader, batches = DataLoader(dataset, batch_size=None, **loader_options), []
        for epoch in range(3):
            dataset.set_epoch(epoch)
            batches += list_indices(loader)
        return batches

    assert collect_batches(start, num_workers=1, persistent_workers=True) == collect_batches(0)[start:]


def test_a_data_loader_accepts_datasets_without_a_stream(small_store, simulation):
    (stored,), (simulated,) = (
        DataLoader(data, batch_size=3, sampler=[0, SMALL_SHARD, 7], num_workers=1)
        for data in (scenegen.open_store(small_store), simulation)
    )
    assert all(stored[name].equal(simulated[name]) for name in simulated) and stored["audio"].shape == (3, 4, 24000)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size must be"),
        ({"start": 1.5}, "start must be"),
        ({"rank": 2, "world_size": 2}, "rank must be less than world_size=2"),
        ({"rank": 0}, "both rank and world_size"),
        ({"rank": 0, "world_size": 1000}, "too few"),
        ({"endless": True}, "requires a simulation"),
    ],
)
def test_an_invalid_argument_is_named_in_the_error(small_store, options, message):
    with pytest.raises(scenegen.ScenegenError, match=message):
        scenegen.stream(scenegen.open_store(small_store), **options)


def test_a_batch_that_exceeds_memory_is_rejected_on_creation(simulation):
    with pytest.raises(scenegen.ScenegenError, match=r"one batch would take .* reduce batch_size"):
        scenegen.stream(simulation, batch_size=10**7, endless=True)


DOCUMENTED_SCRIPTS = dict(
    re.findall(
        r"^## ([^\n]+)\n(?:(?!^## ).)*?```python\n(.*?)```", (ROOT / "docs/training.md").read_text(), re.S | re.M
    )
)

# These assertions are appended to the Ray Data script, so that they need no additional Ray start-up.
RAY_ASSERTIONS = """
import itertools, numpy
from scenegen.cluster import tasks

stream = scenegen.stream(data, batch_size=3, start=2, with_index=True)
for local, remote in zip(stream, stream.on_ray(prefetch=2), strict=True):
    assert all(numpy.array_equal(local[name], remote[name]) and remote[name].flags.writeable for name in local)
rows = scenegen.stream(data, with_index=True).ray_data().take_all()
assert sorted(int(row["index"]) for row in rows) == list(range(len(data)))
assert all(numpy.array_equal(row[name], value) for row in rows[::9] for name, value in data[int(row["index"])].items())

task_indices = itertools.count()
results = tasks.map_ordered(abs, ((-index,) for index in task_indices), window=3)
assert list(itertools.islice(results, 5)) == [0, 1, 2, 3, 4] and next(task_indices) == 5 + 3
"""


@pytest.mark.parametrize("title", DOCUMENTED_SCRIPTS)
def test_the_documented_training_scripts_run(demo, title):
    (demo / "train.py").write_text(DOCUMENTED_SCRIPTS[title] + (RAY_ASSERTIONS if title == "Ray Data" else ""))
    command = [sys.executable, "train.py"]
    if title == "DistributedDataParallel":  # torchrun would listen on every interface
        torchrun = ["-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-addr", "127.0.0.1"]
        command = [*build_namespace_prefix("--net", "ip link set lo up"), sys.executable, *torchrun, "train.py"]
    subprocess.run(command, cwd=demo, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, check=True, timeout=180)
