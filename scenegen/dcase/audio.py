"""Reading and writing challenge audio: 4-channel MIC or FOA, stereo, or the 32 channels of an Eigenmike em32.

The MIC format is a subset of the em32's channels, so an em32 recording can be read as MIC.
"""

import io
import math
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from soundfile import SoundFile

from scenegen.acoustics.arrays import EM32, TETRA
from scenegen.dcase import FRAME_RATE, SAMPLE_RATE
from scenegen.dcase.file_discovery import AUDIO_SUFFIXES
from scenegen.support.decoding import AudioFileError, open_audio
from scenegen.support.errors import ScenegenError
from scenegen.support.resampling import regroup_blocks, resample_blocks, resample_channels
from scenegen.targets.channel_swaps import IDENTITY, Symmetry

_ARRAY_BY_CHANNEL_COUNT = {array.channel_count: array for array in (TETRA, EM32)}
# For each array name, the accepted channel counts and their description in an error message.
_ACCEPTED_CHANNELS = {
    "tetra": ((4, 32), "4 of the MIC or FOA format or the 32 of an em32"),
    "foa": ((4,), "4 of the FOA format"),
    "em32": ((32,), "32 of an em32"),
    "stereo": ((2,), "2 of the stereo format"),
}
_RESAMPLING_MARGIN_S = 0.03  # the resampler's edge effects do not reach this far into the signal


class RecordingInfo(NamedTuple):
    channels: int
    duration: float  # in seconds


@contextmanager
def _open_recording(path: Path, array: str = "tetra") -> Iterator[SoundFile]:
    """Open `path`. Raise ScenegenError if it cannot be decoded, or its channel count does not match `array`."""
    try:
        with ExitStack() as stack:
            try:
                file = stack.enter_context(open_audio(path))
            except AudioFileError as error:
                if error.reason != "silent" or path.suffix.lower() != ".wav":
                    raise
                file = stack.enter_context(SoundFile(bytes(path)))  # a recording without samples is valid
            channel_counts, description = _ACCEPTED_CHANNELS[array]
            if file.channels not in channel_counts:
                raise ScenegenError(f"{path} has {file.channels} channels, not the {description}")
            yield file
    except AudioFileError as error:
        remedy = "; copy or download it again" if error.reason == "truncated" else ""
        raise ScenegenError(f"{path} is {error}{remedy}") from None


def validate_recording(path: Path, array: str = "tetra") -> RecordingInfo:
    """Return the channel count and duration of `path`. Raise ScenegenError if it is not a recording of `array`."""
    with _open_recording(path, array) as file:
        # RAW means that `open_audio` had to decode the complete file, which it would repeat for every excerpt.
        if file.format == "RAW" and path.suffix.lower() in AUDIO_SUFFIXES:
            raise ScenegenError(f"{path} has no valid length in its header; save it again as PCM WAV or FLAC")
        return RecordingInfo(file.channels, file.frames / file.samplerate)


def validate_label_duration(label_path: Path, last_frame: int, audio_path: Path, duration_s: float) -> None:
    """Warn if labels up to `last_frame` extend beyond the audio's `duration_s`, and raise if the excess is large.

    Some real labels exceed their audio by a few seconds. A larger excess indicates truncated or mismatched audio.
    """
    labeled_s = (last_frame + 1) / FRAME_RATE
    mismatch = f"{label_path} has labels up to {labeled_s:g} s, but {audio_path} lasts {duration_s:.4g} s"
    if labeled_s - duration_s > max(1, 0.1 * duration_s):
        raise ScenegenError(f"{mismatch}; the audio is truncated, or the files are not of the same recording")
    if labeled_s - duration_s > 0.3:
        warnings.warn(f"{mismatch}; the labels after its end are ignored", stacklevel=2)


def pcm_to_wav(pcm: np.ndarray, sample_rate: int, *, comment: str = "") -> bytes:
    """Return the content of a 16-bit WAV file for `pcm` [samples, channels]."""
    with SoundFile(wav := io.BytesIO(), "w", sample_rate, pcm.shape[1], format="WAV") as file:
        if comment:
            file.comment = comment
        file.write(pcm)
    return wav.getvalue()


def convert_for_export(audio: np.ndarray, sample_rate: int, *, four_channels: bool = False) -> np.ndarray:
    """Return float `audio` [channels, samples] or [samples] at 24 kHz. Resampling can increase its peak.

    With `four_channels`, em32 audio is reduced to the MIC format.
    """
    if four_channels and audio.ndim > 1:
        audio = audio[IDENTITY.select_channels(_ARRAY_BY_CHANNEL_COUNT[len(audio)], TETRA)]
    return resample_channels(audio, sample_rate, SAMPLE_RATE)


def _read_block(file: SoundFile, sample_count: int, symmetry: Symmetry | None) -> np.ndarray:
    """Read float32 [samples, channels]: the four MIC channels that `symmetry` selects, or all channels for None."""
    block = file.read(sample_count, dtype="float32")
    block = block[:, symmetry.select_channels(_ARRAY_BY_CHANNEL_COUNT[file.channels], TETRA)] if symmetry else block
    if not np.isfinite(block).all():
        raise AudioFileError("corrupted", "it contains NaN or infinite samples")
    return block


def read_excerpt(
    path: Path,
    *,
    start_s: float,
    duration_s: float,
    sample_rate: int,
    symmetry: Symmetry = IDENTITY,
    array: str = "tetra",
) -> np.ndarray:
    """Return float32 [4, samples], or [2, samples] for stereo, padded with silence after the end of the file.

    With a `symmetry`, the channels are those of a MIC recording of the transformed scene.
    """
    start_sample, sample_count = round(start_s * sample_rate), round(duration_s * sample_rate)
    with _open_recording(path, array) as file:
        # Reading starts at a tick, a time at which both rates have a sample. The excerpt therefore equals a slice of
        # the resampled recording.
        ticks_per_s = math.gcd(file.samplerate, sample_rate)
        input_step, output_step = file.samplerate // ticks_per_s, sample_rate // ticks_per_s
        margin = 0 if input_step == output_step else math.ceil(_RESAMPLING_MARGIN_S * ticks_per_s)
        start_tick = max(0, start_sample // output_step - margin)
        stop_tick = -(-(start_sample + sample_count) // output_step) + margin
        file.seek(min(start_tick * input_step, file.frames))
        block = _read_block(file, (stop_tick - start_tick) * input_step, None if array == "stereo" else symmetry)
        audio = resample_channels(block.T, file.samplerate, sample_rate)
    audio = audio[:, start_sample - start_tick * output_step :][:, :sample_count]
    excerpt = np.zeros((len(audio), sample_count), np.float32)
    excerpt[:, : audio.shape[1]] = audio
    return excerpt


def stream_recording(
    path: Path, *, sample_rate: int, block_samples: int, all_channels: bool = False
) -> Iterator[np.ndarray]:
    """Yield a recording as float32 blocks [channels, block_samples], of which the last may be shorter.

    An em32 recording is reduced to the four MIC channels, unless `all_channels` is true.
    """
    with _open_recording(path) as file:
        channel_count, symmetry = (file.channels, None) if all_channels else (4, IDENTITY)
        file_rate = file.samplerate
        blocks: Iterator[np.ndarray] = (
            np.ascontiguousarray(_read_block(file, file_rate, symmetry)) for _ in range(0, file.frames, file_rate)
        )
        if file_rate != sample_rate:
            blocks = resample_blocks(blocks, file_rate, sample_rate, channel_count)
        yield from (block.T for block in regroup_blocks(blocks, block_samples))
