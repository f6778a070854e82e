"""Block-wise resampling equals resampling the complete signal."""

import numpy as np
import pytest

from scenegen.support.resampling import regroup_blocks, resample_blocks, resample_channels


@pytest.mark.parametrize("output_rate", [16000, 24000, 44100])
def test_resampled_blocks_equal_the_resampled_signal(output_rate):
    audio = np.random.default_rng(0).uniform(-0.5, 0.5, (5000, 3)).astype(np.float32)
    blocks = resample_blocks(np.split(audio, [0, 10, 3000]), 24000, output_rate, 3)
    np.testing.assert_allclose(
        np.concatenate(list(blocks)).T, resample_channels(audio.T, 24000, output_rate), atol=1e-6
    )


def test_only_the_last_regrouped_block_is_short():
    blocks = regroup_blocks(np.split(np.arange(10)[:, None], [1, 1, 9]), 4)
    assert [block[:, 0].tolist() for block in blocks] == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
