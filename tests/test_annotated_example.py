"""Examples carry their array name and class names to channel swaps and `multi_accdoa`."""

import copy
import pickle
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import write_recording
from torch.utils.data import DataLoader

import scenegen
from scenegen import ScenegenError
from scenegen.targets.annotated_example import AnnotatedExample, _register_jax_pytree, annotate_example

CLASS_NAMES = ["dog", "cat", "bird"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """FOA windows with custom classes."""
    write_recording(root := tmp_path_factory.mktemp("recordings"), "a", format="foa", seconds=1)
    recordings = scenegen.open_starss(root, "foa", class_names=CLASS_NAMES)
    return scenegen.windows(recordings, 0.5, fields=["audio", "activity", "class_id", "direction"])


def load_item(dataset, **options):
    return next(iter(DataLoader(dataset, **options)))


EXAMPLE_GETTERS = {
    "index": lambda data: data[0],
    "slice": lambda data: data[:1][0],
    "batch": lambda data: next(iter(scenegen.stream(data, batch_size=2))),
    "pickle": lambda data: pickle.loads(pickle.dumps(data[0])),
    "copy": lambda data: data[0].copy(),
    "deepcopy": lambda data: copy.deepcopy(data[0]),
    "union": lambda data: data[0] | {"audio": data[0]["audio"] * 0.5},
    "reflected union": lambda data: {"weight": np.ones(1)} | data[0],
    "swap": lambda data: scenegen.channel_swaps(data)[3](data[0]),
    "collated by a DataLoader worker": lambda data: load_item(
        data, batch_size=2, num_workers=1, multiprocessing_context="fork"
    ),
    "streamed through a DataLoader": lambda data: load_item(
        scenegen.stream(data, batch_size=2).torch(), batch_size=None
    ),
}


@pytest.fixture(scope="module", params=EXAMPLE_GETTERS)
def example(request, data):
    return EXAMPLE_GETTERS[request.param](data)


def test_multi_accdoa_uses_the_class_names_of_the_example(example):
    assert scenegen.multi_accdoa(example).shape[-1] == len(CLASS_NAMES)


def test_a_swap_rejects_an_example_of_another_format(example):
    with pytest.raises(ScenegenError, match="is for tetra audio, but the example has foa audio"):
        scenegen.channel_swaps("mic")[1](example)


def test_a_plain_dict_with_custom_classes_requires_class_names(data):
    with pytest.raises(ScenegenError, match="class_names="):
        scenegen.multi_accdoa(dict(data[0]))
    assert scenegen.multi_accdoa(dict(data[0]), class_names=data.class_names).shape[-1] == len(CLASS_NAMES)


def test_an_em32_swap_returns_an_example_that_mic_swaps_accept():
    em32_example = annotate_example({"audio": np.zeros((32, 10))}, "em32", None)
    mic_example = scenegen.channel_swaps("em32")[1](em32_example)
    assert scenegen.channel_swaps("mic")[1](mic_example)["audio"].shape == (4, 10)


def test_the_type_is_registered_with_jax_as_a_plain_dict(monkeypatch):
    registrations = []
    tree_util = SimpleNamespace(register_pytree_node=lambda *arguments: registrations.append(arguments))
    monkeypatch.setitem(sys.modules, "jax", SimpleNamespace(tree_util=tree_util))
    _register_jax_pytree.cache_clear()
    example = AnnotatedExample(audio=1).copy()
    ((node_type, flatten, unflatten),) = registrations
    children, auxiliary_data = flatten(example)
    restored = unflatten(auxiliary_data, children)
    assert (node_type, type(restored), restored) == (AnnotatedExample, dict, {"audio": 1})
