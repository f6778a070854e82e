"""Convolution of source signals with their RIRs, and mixing, by uniformly partitioned overlap-save.

Sources are mixed in the frequency domain, so an output block costs one FFT per channel regardless of the number of
active sources, and a silent block costs nothing. Long RIRs are partitioned, because short FFTs fit in the CPU cache.

An output block is computed from its spectrum by a forward FFT, which is faster than the inverse FFT. For that, the
spectrum is written as a Hartley spectrum (Re − Im in each bin), whose transform is its own inverse.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from scenegen.acoustics.fft import apply_rfft
from scenegen.support.jit import compile_kernel

# Limits of a batch: its terms, their signal samples, and the range of their starts. They bound a long scene's buffers.
_MAX_BATCH_TERMS, _MAX_BATCH_SAMPLES, _MAX_BATCH_START_RANGE = 32, 2**20, 2**19
_MAX_BATCH_TAPS = 2**24  # summed over all RIRs and channels
_u64 = np.uint64  # with unsigned indices numba omits its check for negative ones, which would prevent vectorization
_FFT_BATCH_SAMPLES = 2**19  # fewer would fit in a faster cache, but each FFT call has an overhead of one or two rows
_BIN_BATCH_SIZE = 1024  # this many bins of every RIR stay in the cache while all blocks are mixed
_MIN_FFT_SIZE = 1024
# Costs per sample in 0.01 ns: of an FFT at each power of two from _MIN_FFT_SIZE on, and of one spectral product.
_FFT_COSTS, _PRODUCT_COST = np.array([38, 38, 40, 45, 54, 70, 100, 150]), 10


class ConvolutionTerm(NamedTuple):
    start: int  # the output sample at which `signal` begins; it may be negative
    signal: np.ndarray  # [samples]
    rir: np.ndarray  # [C, taps]
    gain: float = 1.0


@compile_kernel
def _choose_fft_size(extents: np.ndarray, channel_count: int, length: int) -> tuple[int, int, int]:
    """Return the cheapest FFT size, its hop, and the maximum row count. `extents` are sorted (start, stop, taps)."""
    best_plan, min_cost = (0, 0, 0), 1e30
    for exponent, fft_cost in enumerate(_FFT_COSTS):
        fft_size = _MIN_FFT_SIZE << exponent
        hop = max(fft_size // 2, fft_size - int(extents[:, 2].max()) + 1)
        row_count = product_count = block_count = counted_stop = 0
        for start, stop, tap_count in extents:
            start_block, stop_block = start // hop, (min(stop + fft_size - hop, length) - 1) // hop + 1
            partition_count = (tap_count - 1) // hop + 1
            row_count += stop_block - start_block + channel_count * partition_count
            product_count += (stop_block - start_block) * partition_count
            stop_block = min(stop_block + partition_count - 1, (length - 1) // hop + 1)
            block_count += max(0, stop_block - max(start_block, counted_stop))
            counted_stop = max(counted_stop, stop_block)
        fft_count = row_count + channel_count * block_count
        cost = fft_size * (fft_cost * fft_count + _PRODUCT_COST * channel_count * product_count)
        if cost < min_cost:
            best_plan, min_cost = (fft_size, hop, row_count), cost
    return best_plan


@compile_kernel
def _copy_zero_padded(target: np.ndarray, source: np.ndarray, start: int) -> None:
    """Fill `target` from `source`, beginning at index `start`. Indices outside `source` give zeros."""
    padding = min(len(target), max(0, -start))
    remainder, samples = target[padding:], source[max(0, start) : max(0, start + len(target))]
    target[:padding] = 0
    for i in range(len(samples)):
        remainder[i] = samples[i]
    remainder[len(samples) :] = 0


@compile_kernel
def _partition_rir(rows: np.ndarray, rir: np.ndarray, gain: np.float32, hop: int) -> None:
    """Fill `rows` [partitions × C, fft_size] with the zero-padded partitions of `rir`, each `hop` taps long."""
    for row in range(len(rows)):
        partition, channel = divmod(row, len(rir))
        target, taps = rows[row], rir[channel, partition * hop : (partition + 1) * hop]
        for i in range(len(taps)):
            target[i] = taps[i] * gain
        target[len(taps) :] = 0


@compile_kernel
def _split_signal(
    rows: np.ndarray,
    row_blocks: np.ndarray,
    signal: np.ndarray,
    start: int,
    hop: int,
    start_block: int,
    stop_block: int,
) -> int:
    """Fill one of `rows` for each non-silent block, and store its index in `row_blocks`. Return the row count."""
    row_count, overlap = 0, rows.shape[1] - hop
    for block in range(start_block, stop_block):
        offset = block * hop - start
        if signal[max(0, offset - overlap) : offset + hop].any():
            # The preceding samples are stored after the block, where circular convolution wraps around to them.
            _copy_zero_padded(rows[row_count, :hop], signal, offset)
            _copy_zero_padded(rows[row_count, hop:], signal, offset - overlap)
            row_blocks[row_count] = block
            row_count += 1
    return row_count


@compile_kernel
def _list_products(
    row_blocks: np.ndarray, row_rirs: np.ndarray, channel_count: int, block_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return pairs of a signal row and a partition's start row, grouped by output block, and each group's offset.

    For each signal row, `row_blocks` has its block index, and `row_rirs` its RIR's start row and partition count.
    """
    offsets = np.zeros(block_count + 2, np.int64)
    for row in range(len(row_blocks)):
        offsets[row_blocks[row] + 2 : row_blocks[row] + row_rirs[row, 1] + 2] += 1
    offsets = offsets.cumsum()
    pairs = np.empty((offsets[-1], 2), np.int64)
    for row in range(len(row_blocks)):
        for partition in range(min(row_rirs[row, 1], block_count - row_blocks[row])):
            index = offsets[row_blocks[row] + partition + 1]
            pairs[index, 0], pairs[index, 1] = row, row_rirs[row, 0] + partition * channel_count
            offsets[row_blocks[row] + partition + 1] += 1
    return pairs, offsets[:-1]


@compile_kernel
def _sum_products(total: np.ndarray, bins: np.ndarray, pairs: np.ndarray, channel: int, start_bin: int) -> None:
    """Fill `total` with the sum of the spectral products of `pairs`, from `start_bin` on."""
    # This loop is limited by memory bandwidth, so each pass computes two products.
    for index in range(-(len(pairs) % 2), len(pairs), 2):
        x, h = bins[pairs[index + 1, 0], start_bin:], bins[pairs[index + 1, 1] + channel, start_bin:]
        y, g = bins[pairs[index, 0], start_bin:], bins[pairs[index, 1] + channel, start_bin:]
        if index < 0:
            for k in range(len(total)):
                total[k] = x[k] * h[k]
        elif index == 0:
            for k in range(len(total)):
                total[k] = x[k] * h[k] + y[k] * g[k]
        else:
            for k in range(len(total)):
                total[k] += x[k] * h[k] + y[k] * g[k]


@compile_kernel
def _mix_blocks(out: np.ndarray, rows: np.ndarray, pairs: np.ndarray, offsets: np.ndarray, blocks: np.ndarray) -> None:
    """Fill `out` [blocks, C, fft_size] with the Hartley spectrum of each of `blocks`.

    `rows` holds the packed spectra of signals and partitions, and one spare row at the end.
    """
    fft_size, nyquist_bin = rows.shape[1], rows.shape[1] // 2
    # From index 1 on, a packed spectrum is complex. The last complex value spans two rows, and is corrected below.
    bins = rows.reshape(-1)[1 : 1 - fft_size].view(np.complex64).reshape(-1, nyquist_bin)
    total = np.empty(min(nyquist_bin, _BIN_BATCH_SIZE), np.complex64)
    for start_bin in range(0, nyquist_bin, len(total)):
        for index, block in enumerate(blocks):
            for channel in range(out.shape[1]):
                _sum_products(total, bins, pairs[offsets[block] : offsets[block + 1]], channel, start_bin)
                target = out[index, channel]
                for k in range(_u64(len(total))):
                    target[_u64(start_bin + 1) + k] = total[k].real - total[k].imag
                for k in range(_u64(len(total))):
                    target[_u64(fft_size - 1 - start_bin) - k] = total[k].real + total[k].imag
    for index, block in enumerate(blocks):
        for channel in range(out.shape[1]):
            for column, real_bin in ((0, 0), (-1, nyquist_bin)):  # the DC and Nyquist bins are real
                out[index, channel, real_bin] = 0
                for signal_row, rir_row in pairs[offsets[block] : offsets[block + 1]]:
                    out[index, channel, real_bin] += rows[signal_row, column] * rows[rir_row + channel, column]


@compile_kernel
def _add_blocks(out: np.ndarray, transformed: np.ndarray, blocks: np.ndarray, hop: int, origin: int) -> None:
    """Add the `hop` valid samples of each of `blocks` to `out`, given the packed FFTs of their Hartley spectra."""
    fft_size = transformed.shape[2]
    scale, half_size = np.float32(1 / fft_size), fft_size // 2
    for index, block in enumerate(blocks):
        offset = origin + block * hop
        start, stop = max(0, -offset), min(hop, out.shape[1] - offset)
        if start >= stop:
            continue
        for channel in range(len(out)):
            row, target = transformed[index, channel], out[channel, offset + start :]
            for n in range(_u64(max(1, start)), _u64(min(stop, half_size))):
                target[n - _u64(start)] += (row[n + n - _u64(1)] - row[n + n]) * scale
            for n in range(_u64(max(half_size + 1, start)), _u64(stop)):
                mirrored = _u64(2) * (_u64(fft_size) - n)
                target[n - _u64(start)] += (row[mirrored - _u64(1)] + row[mirrored]) * scale
            for n, value in ((0, row[0]), (half_size, row[-1])):
                if start <= n < stop:
                    target[n - start] += value * scale


def _accumulate_batch(out: np.ndarray, terms: Sequence[ConvolutionTerm]) -> None:
    origin = min(term.start for term in terms)  # the output sample at which block 0 begins
    channel_count, length = len(out), out.shape[1] - origin
    extents = [
        (start - origin, start - origin + len(signal), min(rir.shape[1], out.shape[1] - start))
        for start, signal, rir, _ in terms
    ]
    fft_size, hop, max_rows = _choose_fft_size(np.array(sorted(extents)), channel_count, length)
    rows = np.empty((max_rows + 1, fft_size), np.float32)
    row_blocks, row_rirs = np.zeros(max_rows, np.int64), np.zeros((max_rows, 2), np.int64)
    row = transformed_count = 0
    batch_size = max(1, _FFT_BATCH_SAMPLES // fft_size)
    for (start, stop, tap_count), (_, signal, rir, gain) in zip(extents, terms, strict=True):
        rir_row, partition_count = row, -(-tap_count // hop)
        row += partition_count * channel_count
        _partition_rir(rows[rir_row:row], np.ascontiguousarray(rir[:, :tap_count], np.float32), np.float32(gain), hop)
        stop_block = -(-min(stop + fft_size - hop, length) // hop)
        for start_block in range(start // hop, stop_block, batch_size):
            batch_stop = min(stop_block, start_block + batch_size)
            row_count = _split_signal(rows[row:], row_blocks[row:], signal, start, hop, start_block, batch_stop)
            row_rirs[row : row + row_count] = rir_row, partition_count
            row += row_count
            while row - transformed_count >= batch_size:
                apply_rfft(rows[transformed_count : transformed_count + batch_size])
                transformed_count += batch_size
    if row > transformed_count:
        apply_rfft(rows[transformed_count:row])
    pairs, offsets = _list_products(row_blocks[:row], row_rirs, channel_count, -(-length // hop))
    active_blocks, batch_size = np.flatnonzero(offsets[1:] > offsets[:-1]), max(1, batch_size // channel_count)
    buffer = np.empty((batch_size, channel_count, fft_size), np.float32)
    for batch_start in range(0, len(active_blocks), batch_size):
        blocks = active_blocks[batch_start : batch_start + batch_size]
        _mix_blocks(mixed := buffer[: len(blocks)], rows, pairs, offsets, blocks)
        apply_rfft(mixed.reshape(-1, fft_size))
        _add_blocks(out, mixed, blocks, hop, origin)


def accumulate_convolutions(out: np.ndarray, terms: Iterable[ConvolutionTerm]) -> None:
    """Add each term's signal, convolved with its RIR and scaled by its gain, to the float32 `out` [C, L]."""
    batch: list[ConvolutionTerm] = []
    sample_count = tap_count = 0
    for term in terms:
        if term.start >= out.shape[1]:
            continue
        is_full = len(batch) == _MAX_BATCH_TERMS or sample_count > _MAX_BATCH_SAMPLES or tap_count > _MAX_BATCH_TAPS
        if batch and (is_full or abs(term.start - batch[0].start) > _MAX_BATCH_START_RANGE):
            _accumulate_batch(out, batch)
            batch, sample_count, tap_count = [], 0, 0
        batch.append(term)
        sample_count, tap_count = sample_count + len(term.signal), tap_count + term.rir.size
    if batch:
        _accumulate_batch(out, batch)
