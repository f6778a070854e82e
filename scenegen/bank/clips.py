"""Conversion of recordings to clips: mono 16-bit segments at 48 kHz, each with a loudness envelope."""

import math
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import soundfile
import soxr

from scenegen.bank.format import BANK_RATE, HOP, HOPS_PER_S
from scenegen.bank.loudness import compute_loudness_envelope, remove_low_frequency_noise
from scenegen.bank.recordings import Recording
from scenegen.support.checksums import compute_crc32c
from scenegen.support.decoding import AudioFileError
from scenegen.support.jit import compile_kernel
from scenegen.support.pcm import FULL_SCALE, compute_peak, float_to_pcm

MAX_CLIP_S = 30  # Longer recordings are divided into segments of equal length.

_MARGIN_HOPS = 2  # This much silence is retained at each end of a clip.
_FADE_SAMPLES = 96  # Length of the fade-in of a segment that starts inside a recording.
_READ_BLOCK_VALUES = 1 << 21
_PROBE_STRIDE = 61  # Stride, in samples, of the channel cancellation test and of the second checksum.
_MAX_AMPLITUDE = 1e9  # Float files can contain values whose squares overflow float32.


class Clip(NamedTuple):
    start_s: float  # Offset in the recording.
    max_level_db: float  # Level of the loudest 10 ms hop in dBFS, before peak normalization.
    pcm: np.ndarray
    envelope: np.ndarray


class SampleChecksum:
    """A checksum of decoded samples, which identifies a recording regardless of file name and lossless format."""

    def __init__(self) -> None:
        self._sample_count = self._full_crc = self._strided_crc = 0

    def add_samples(self, mono: np.ndarray) -> None:
        # A single 32-bit checksum would have collisions among 100,000 files, so two are combined.
        self._strided_crc = zlib.crc32(
            mono[-self._sample_count % _PROBE_STRIDE :: _PROBE_STRIDE].tobytes(), self._strided_crc
        )
        self._full_crc = compute_crc32c(mono, initial_crc=self._full_crc)
        self._sample_count += len(mono)

    def __str__(self) -> str:
        return f"{self._sample_count}-{self._full_crc:08x}{self._strided_crc:08x}"


@compile_kernel
def _average_channels(frames: np.ndarray, scale: np.float32, mono: np.ndarray) -> None:
    """Write `scale` times the channel mean of `frames` [samples, channels] to `mono` [samples]."""
    values, gain = frames.reshape(-1), scale / np.float32(frames.shape[1])
    # Nearly all files are mono or stereo, and a constant stride lets the compiler vectorize the loop.
    if frames.shape[1] == 1:
        for i in range(len(mono)):
            mono[i] = gain * np.float32(values[i])
    elif frames.shape[1] == 2:
        for i in range(len(mono)):
            mono[i] = gain * (np.float32(values[2 * i]) + np.float32(values[2 * i + 1]))
    else:
        for i in range(len(mono)):
            mono[i] = gain * frames[i].sum()


def make_clip(signal: np.ndarray, sample_rate: int, *, start_s: float, silence_db: float) -> Clip | None:
    """Convert the float32 mono `signal` to a clip, trimming leading and trailing silence.

    Return None if the loudest hop is below `silence_db` dBFS. `signal` is modified in place.
    """
    remove_low_frequency_noise(signal, sample_rate)
    if sample_rate != BANK_RATE:
        signal = soxr.resample(signal, sample_rate, BANK_RATE)
    if len(signal) % HOP or not len(signal):
        signal = np.concatenate([signal, np.zeros(HOP - len(signal) % HOP, np.float32)])
    envelope, max_level_db = compute_loudness_envelope(signal)
    if max_level_db < silence_db:
        return None
    active_hops = np.flatnonzero(envelope)
    start_hop, stop_hop = max(0, int(active_hops[0]) - _MARGIN_HOPS), int(active_hops[-1]) + 1 + _MARGIN_HOPS
    if start_s > 0:
        fade = signal[:_FADE_SAMPLES]
        fade *= np.linspace(0, 1, _FADE_SAMPLES, dtype=np.float32)
    pcm, _ = float_to_pcm(signal[start_hop * HOP : stop_hop * HOP], normalize=True)
    return Clip(start_s + start_hop / HOPS_PER_S, max_level_db, pcm, envelope[start_hop:stop_hop])


def _read_mono(file: soundfile.SoundFile, frame_count: int) -> np.ndarray:
    """Read up to `frame_count` frames as float32 mono: the channel mean, or the strongest channel if they cancel."""
    # libsndfile takes longer to convert 16-bit samples to floats than to read them, so they are converted here.
    dtype, scale = ("int16", np.float32(1 / FULL_SCALE)) if file.subtype == "PCM_16" else ("float32", np.float32(1))
    start_frame, mono = file.tell() if file.channels > 1 else 0, np.empty(frame_count, np.float32)
    block_length = _READ_BLOCK_VALUES // file.channels
    read_count = 0
    channel_powers = np.zeros(file.channels)
    mono_power = 0.0
    while read_count < frame_count and len(
        block := file.read(min(block_length, frame_count - read_count), dtype, always_2d=True)
    ):
        _average_channels(block, scale, mono[read_count : read_count + len(block)])
        if file.channels > 1:
            with np.errstate(all="ignore"):  # The caller reports non-finite values.
                channel_powers += (np.ascontiguousarray(block[::_PROBE_STRIDE].T) * scale).var(axis=1)
                mono_power += float(mono[read_count : read_count + len(block) : _PROBE_STRIDE].var())
        read_count += len(block)
    mono = mono[:read_count]
    if mono_power < 0.1 * channel_powers.mean() / file.channels:
        file.seek(start_frame)
        for offset in range(0, read_count, block_length):
            mono[offset : offset + block_length] = file.read(min(block_length, read_count - offset), dtype="float32")[
                :, channel_powers.argmax()
            ]
    return mono


def _read_segments(
    file: soundfile.SoundFile, start_s: float, end_s: float | None
) -> Iterator[tuple[float, np.ndarray]]:
    """Yield the start time in seconds and the mono samples of each segment between `start_s` and `end_s`.

    Segments are read one at a time, so memory use is independent of the recording's length.
    """
    sample_rate = file.samplerate
    start_frame = round(start_s * sample_rate)
    stop_frame = file.frames if end_s is None else round(end_s * sample_rate)
    # `end_s` may have been rounded up, so it may exceed the duration by 0.5 s.
    if (start_frame and start_frame >= file.frames) or stop_frame > file.frames + sample_rate // 2:
        raise AudioFileError("segment outside the file", f"it lasts {file.frames / sample_rate:.2f} s")
    stop_frame = min(stop_frame, file.frames)
    if start_frame != file.tell():
        file.seek(start_frame)
    segment_count = math.ceil((stop_frame - start_frame) / (MAX_CLIP_S * sample_rate))
    for segment_index in range(segment_count):
        start, stop = (
            start_frame + (stop_frame - start_frame) * boundary // segment_count
            for boundary in (segment_index, segment_index + 1)
        )
        mono = _read_mono(file, stop - start)
        if len(mono) < stop - start:
            raise AudioFileError(
                "truncated", f"{(start + len(mono)) / sample_rate:.2f} of {stop_frame / sample_rate:.2f} s"
            )
        yield start / sample_rate, mono


def compute_file_checksum(file: soundfile.SoundFile) -> SampleChecksum:
    """Return the checksum of all decoded samples of `file`."""
    checksum = SampleChecksum()
    for _, mono in _read_segments(file, 0, None):
        checksum.add_samples(mono)
    return checksum


def read_clips(file: soundfile.SoundFile, recording: Recording, checksum: SampleChecksum) -> Iterator[Clip]:
    """Yield the clips of the recording's time range in `file`, and add the decoded samples to `checksum`."""
    for start_s, mono in _read_segments(file, recording.start_s, recording.end_s):
        checksum.add_samples(mono)
        if not math.isfinite(peak := compute_peak(mono)):
            raise AudioFileError("non-finite", "it holds NaN or infinity")
        if peak > _MAX_AMPLITUDE:
            mono /= peak
        if clip := make_clip(mono, file.samplerate, start_s=start_s, silence_db=recording.silence_db):
            yield clip


def read_untrimmed_clip(file: soundfile.SoundFile, duration_s: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the int16 samples and the envelope of the first `duration_s` of `file`, without trimming silence."""
    signal = _read_mono(file, min(file.frames, math.ceil((duration_s + 0.1) * file.samplerate)))
    if not math.isfinite(peak := compute_peak(signal)):
        raise AudioFileError("non-finite", "it holds NaN or infinity")
    if not peak:
        raise AudioFileError(
            "silent", f"all samples are zero in the first {duration_s:g} s, which is the scene duration"
        )
    filtered = signal / peak
    # Low-frequency noise and DC offset are removed only if they would affect the level, so that test signals remain
    # unchanged.
    if (
        not remove_low_frequency_noise(filtered, file.samplerate, negligible_fraction=0.01)
        and signal.mean() ** 2 < 0.01 * signal.var()
    ):
        filtered = signal / peak
    if file.samplerate != BANK_RATE:
        filtered = soxr.resample(filtered, file.samplerate, BANK_RATE)
    # Append a silent hop, because the renderer fades a source out over its last hop.
    filtered = np.pad(filtered, (0, HOP + -len(filtered) % HOP))
    envelope, max_level_db = compute_loudness_envelope(filtered)
    if max_level_db < -100:
        raise AudioFileError("silent", "it contains only a DC offset")
    pcm, _ = float_to_pcm(filtered, normalize=True)
    # Memory-mapped clips are read-only too, so Numba compiles each kernel for one array type only.
    pcm.flags.writeable = envelope.flags.writeable = False
    return pcm, envelope
