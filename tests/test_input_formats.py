"""Functions reject audio of the wrong spatial format, and accept torch tensors as well as NumPy arrays."""

import pytest
import torch
from helpers import write_audio, write_recording

import scenegen
from scenegen.dcase.file_discovery import find_recordings


@pytest.fixture(scope="module")
def foa_data(bank):
    return scenegen.simulate("pretrain", bank, overrides={"array": "foa"})


@pytest.fixture(scope="module")
def foa_batch(foa_data):
    return next(iter(scenegen.stream(foa_data, batch_size=2)))


@pytest.fixture(scope="module")
def tensor_batch(foa_batch):
    return {name: torch.tensor(values) for name, values in foa_batch.items()}


def test_a_mic_channel_swap_rejects_foa_audio(foa_data, foa_batch):
    for example in (foa_data[0], foa_batch):
        with pytest.raises(scenegen.ScenegenError, match="is for tetra audio, but the example has foa audio"):
            scenegen.channel_swaps("mic")[1](example)


def test_channel_swaps_infers_the_format_of_a_dataset(foa_data):
    assert scenegen.channel_swaps(foa_data) == scenegen.channel_swaps("foa")


def test_mic_file_discovery_rejects_a_path_that_indicates_foa(tmp_path):
    for path in (write_recording(tmp_path, "a", format="foa"), write_audio(tmp_path / "take_FOA.wav")):
        with pytest.raises(scenegen.ScenegenError, match="not of the MIC format"):
            find_recordings([path])


def test_multi_accdoa_returns_a_tensor_for_tensors(foa_batch, tensor_batch):
    assert torch.equal(scenegen.multi_accdoa(tensor_batch), torch.tensor(scenegen.multi_accdoa(foa_batch)))


def test_a_channel_swap_returns_tensors_for_tensors(foa_batch, tensor_batch):
    swap = scenegen.channel_swaps("foa")[7]
    expected = swap(foa_batch)
    assert all(torch.equal(values, torch.tensor(expected[name].copy())) for name, values in swap(tensor_batch).items())
