"""The memory use, slot limit and argument types of `scenegen.windows`."""

import tracemalloc

import numpy as np
import pytest
from helpers import SMALL, write_recording

import scenegen


@pytest.fixture(scope="module")
def four_source_simulation(bank):
    return scenegen.simulate("sourcebank", bank, overrides={"sources.count": 4, "sources.timing": None})


def test_overlapping_windows_are_extracted_lazily(bank):
    overrides = SMALL | {"duration_s": 20, "scenes": 4, "targets.maps": False}
    data = scenegen.windows(scenegen.simulate("sourcebank", bank, overrides=overrides), hop_s=0.1, fields="audio")
    data[0]
    tracemalloc.start()
    next(iter(scenegen.stream(data, batch_size=2)))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 100e6  # all 724 windows would take 556 MB


def test_too_few_slots_are_rejected_on_creation(four_source_simulation):
    with pytest.raises(scenegen.ScenegenError, match="slots is 1, but 4 sources are active in the window at 0 s"):
        scenegen.windows(four_source_simulation, slots=1)


def test_durations_may_be_numpy_scalars(four_source_simulation):
    windows = scenegen.windows(four_source_simulation, np.float32(0.3), hop_s=np.int64(1))
    assert len(windows) == 3 * len(four_source_simulation)


@pytest.fixture
def seven_source_recordings(tmp_path):
    """One recording whose second window has seven consecutive sources."""
    write_recording(tmp_path, "a", rows="".join(f"{20 + index},{index},0,0,0\n" for index in range(7)))
    return scenegen.open_starss(tmp_path)


def test_a_slot_overflow_is_reported_on_creation(seven_source_recordings):
    with pytest.warns(UserWarning, match=r"7 sources .* at 2 s of a\..* 1 window .*slots=7"):
        scenegen.windows(seven_source_recordings, fields=["activity"])


@pytest.mark.filterwarnings("ignore:.*The checked data")
def test_a_slot_overflow_is_reported_on_access(seven_source_recordings):
    windows = scenegen.windows(seven_source_recordings, fields=["activity"])
    with pytest.warns(UserWarning, match="slots is 6, but a window has 7 sources"):
        assert windows[1]["activity"].sum() == 6
