"""Audio that is read in pieces equals audio that is read at once."""

import numpy as np
import pytest
from helpers import write_recording

import scenegen
from scenegen.store import local


def test_a_store_read_that_needs_several_system_calls_is_complete(small_store, monkeypatch):
    expected = scenegen.open_store(small_store)[3]["audio"]
    monkeypatch.setattr(local, "_MAX_READ_BYTES", 1000)
    assert np.array_equal(scenegen.open_store(small_store)[3]["audio"], expected)


@pytest.mark.parametrize("sample_rate", [16000, 44100, 48000])
def test_resampled_windows_concatenate_to_the_resampled_recording(tmp_path, sample_rate):
    write_recording(tmp_path, "a")
    recordings = scenegen.open_starss(tmp_path, sample_rate=sample_rate)
    windows = [window["audio"] for window in scenegen.windows(recordings, 0.5, fields="audio")]
    np.testing.assert_allclose(np.concatenate(windows, axis=1), recordings[0]["audio"], atol=1e-4)
