"""Sample rate conversion of multichannel audio, as a single array or block by block."""

from collections.abc import Iterable, Iterator

import numpy as np
import soxr


def resample_channels(audio: np.ndarray, input_rate: float, output_rate: float) -> np.ndarray:
    """Return `audio` [..., samples] at `output_rate`. If the rates are equal, return `audio` itself."""
    if input_rate == output_rate:
        return audio
    if audio.ndim == 1:
        return soxr.resample(audio, input_rate, output_rate)
    # soxr is faster on separate channels than on interleaved ones, and gives the same samples.
    return np.array([resample_channels(channel, input_rate, output_rate) for channel in audio])


def resample_blocks(
    blocks: Iterable[np.ndarray], input_rate: float, output_rate: float, channel_count: int
) -> Iterator[np.ndarray]:
    """Resample a signal that comes in C-contiguous float32 blocks [samples, channel_count].

    The output blocks vary in length and are never empty.
    """
    resampler = soxr.ResampleStream(input_rate, output_rate, channel_count)
    yield from filter(len, map(resampler.resample_chunk, blocks))
    if len(remainder := resampler.resample_chunk(np.zeros((0, channel_count), np.float32), last=True)):
        yield remainder


def regroup_blocks(blocks: Iterable[np.ndarray], block_samples: int) -> Iterator[np.ndarray]:
    """Yield the signal in `blocks` [samples, channels] in blocks of `block_samples`. The last may be shorter."""
    buffer = np.zeros(0)
    for block in blocks:
        buffer = np.concatenate([buffer, block]) if len(buffer) else block
        while len(buffer) >= block_samples:
            yield buffer[:block_samples]
            buffer = buffer[block_samples:]
    if len(buffer):
        yield buffer
