"""Decoding of audio files, whose format is detected from their content.

libsndfile reads the common formats, because it is fastest and can seek. A file that it cannot read, or whose length it
may report incorrectly, is decoded completely by FFmpeg through PyAV.
"""

import errno
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from soundfile import LibsndfileError, SoundFile

MIN_SAMPLE_RATE, MAX_SAMPLE_RATE, MAX_CHANNELS = 4_000, 768_000, 256
MAX_DECODED_BYTES = 50_000_000_000  # About 36 hours of stereo.
UNKNOWN_LENGTH = 2**62

_LIBSNDFILE_SUFFIXES = (
    ".wav",
    ".flac",
    ".aif",
    ".aiff",
    ".ogg",
    ".w64",
    ".rf64",
    ".caf",
)  # The suffix only selects the decoder to try first.
_BLOCK_FRAMES = 1 << 16
# Media players skip invalid packets too. The tag between two concatenated MP3 files is such a packet.
_MAX_INVALID_PACKET_FRACTION = 0.1
_MIN_DECODED_FRACTION = 0.9  # Of the duration that the header declares.
_DURATION_TOLERANCE_S = 0.1  # Encoders add padding.


class AudioFileError(Exception):
    """An unusable audio file. `reason` is a short category such as 'truncated', and `detail` explains it."""

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(f"{reason} ({detail})" if detail else reason)
        self.reason, self.detail = reason, detail


def validate_not_truncated(file: SoundFile) -> None:
    """Raise AudioFileError if `file`, which must be at position 0, is truncated. libsndfile does not report this."""
    log = file.extra_info
    if sizes := re.search(r"(?:data|SSND) : (\d+) \(should be (\d+)\)", log):
        declared_bytes, actual_bytes = map(int, sizes.groups())
        if actual_bytes + 8 < declared_bytes < 0x7FFF0000:  # Programs that write to a pipe declare the maximum size.
            raise AudioFileError("truncated", f"{actual_bytes:,} of {declared_bytes:,} bytes")
    if "lacks an end-of-stream bit" in log and "Junk after the last page" in log:
        raise AudioFileError("truncated", "the file ends inside an Ogg page")
    rf64_length = re.search(r"'ds64' chunk of (\d+)", log)
    if rf64_length and file.frames < int(rf64_length[1]) < UNKNOWN_LENGTH:
        raise AudioFileError("truncated", f"{file.frames:,} of {int(rf64_length[1]):,} samples")
    if file.format == "FLAC" and 0 < file.frames < UNKNOWN_LENGTH:
        try:
            file.seek(file.frames - 1)  # This decodes the last block and verifies its checksum.
            file.seek(0)
        except LibsndfileError:
            raise AudioFileError("truncated", f"the last of its {file.frames:,} samples cannot be decoded") from None


def _validate_format_limits(sample_rate: int, channel_count: int) -> None:
    if not MIN_SAMPLE_RATE <= sample_rate <= MAX_SAMPLE_RATE or channel_count > MAX_CHANNELS:
        limits = f"the limits are {MAX_CHANNELS} channels and {MIN_SAMPLE_RATE} to {MAX_SAMPLE_RATE} Hz"
        raise AudioFileError("unreadable", f"{channel_count} channels at {sample_rate} Hz; {limits}")


def _open_with_libsndfile(path: Path, cleanup: ExitStack) -> SoundFile | None:
    """Return the validated file, or None if libsndfile cannot open it."""
    try:
        file = cleanup.enter_context(SoundFile(bytes(path)))
    except LibsndfileError, TypeError:  # soundfile raises TypeError for a name that ends in .raw.
        return None
    _validate_format_limits(file.samplerate, file.channels)
    validate_not_truncated(file)
    return file


@contextmanager
def _open_ffmpeg_stream(path: Path, **options: str) -> Iterator[Any]:
    """Yield the first audio stream of the file as a PyAV stream."""
    import av  # Imported here because most files do not need FFmpeg.

    # With no protocol allowed, a playlist cannot make FFmpeg open other files or URLs.
    options["protocol_whitelist"] = "none"
    try:
        with path.open("rb") as file, av.open(file, "r", options=options) as container:
            if not container.streams.audio or container.streams.audio[0].codec_context is None:
                raise AudioFileError("unreadable", "the file has no audio stream")
            yield container.streams.audio[0]
    except av.FFmpegError as error:
        raise AudioFileError("unreadable", error.strerror or "") from None
    except OSError as error:
        if error.filename is None and error.errno != errno.EINVAL:
            raise  # The error is not caused by this file. The disk may be full, for example.
        raise AudioFileError("unreadable", error.strerror or "") from None


def _has_reliable_length(file: SoundFile, path: Path) -> bool:
    if not 0 < file.frames < UNKNOWN_LENGTH or file.subtype.startswith("MPEG"):
        return False
    if file.format != "OGG":
        return True
    # libsndfile reads only the first of several chained Ogg streams. Demuxing gives the total duration cheaply.
    with suppress(AudioFileError), _open_ffmpeg_stream(path) as stream:
        duration_s = sum(packet.duration or 0 for packet in stream.container.demux(stream)) * stream.time_base
        return bool(duration_s < file.frames / file.samplerate + _DURATION_TOLERANCE_S)
    return True


def _decode_frames(stream: Any) -> Iterator[Any]:
    import av

    packet_count = invalid_count = 0
    for packet in stream.container.demux(stream):
        packet_count += 1
        try:
            yield from packet.decode()
        except av.FFmpegError:
            invalid_count += 1
    if invalid_count > 1 + _MAX_INVALID_PACKET_FRACTION * packet_count:
        raise AudioFileError("unreadable", f"{invalid_count:,} of its {packet_count:,} packets cannot be decoded")


def _write_float_samples(stream: Any, output: IO[bytes]) -> tuple[int, int]:
    """Decode `stream` to interleaved float32, and return its sample rate and channel count.

    If the format changes within the stream, the later frames are converted to the format of the first frame.
    """
    import av

    resampler: Any = None
    frame_format, sample_rate, layout = None, 0, None

    def write_frame(frame: Any) -> None:
        """Resample and write `frame`. None flushes the resampler."""
        for block in resampler.resample(frame) if resampler else ():
            output.write(memoryview(block.planes[0])[: 4 * block.samples * block.layout.nb_channels])
        if output.tell() > MAX_DECODED_BYTES:
            raise AudioFileError("unreadable", f"the decoded audio exceeds the limit of {MAX_DECODED_BYTES:,} bytes")

    for frame in _decode_frames(stream):
        if frame_format != (frame_format := (frame.sample_rate, frame.layout.name, frame.format.name)):
            write_frame(None)
            _validate_format_limits(frame.sample_rate, frame.layout.nb_channels)
            sample_rate, layout = sample_rate or frame.sample_rate, layout or frame.layout
            resampler = av.AudioResampler("flt", layout, sample_rate, _BLOCK_FRAMES)
        frame.pts = None  # The timestamps restart at 0 in each of several concatenated files.
        write_frame(frame)
    write_frame(None)
    return sample_rate, layout.nb_channels if layout else 0


def _get_declared_duration_s(stream: Any) -> float:
    """Return the duration in the file's header, or 0 if FFmpeg may have estimated it from the bit rate."""
    format_name = stream.container.format.name
    # An MP3 file has a start time only if it has the header that also holds its frame count.
    is_declared = format_name == "flac" or "mp4" in format_name or (format_name == "mp3" and stream.start_time)
    return float(stream.duration * stream.time_base) if is_declared and stream.duration else 0.0


def _decode_with_ffmpeg(path: Path, cleanup: ExitStack, temporary_directory: Path | None) -> SoundFile:
    """Decode the file to a temporary file of raw float32 samples, and return that."""
    raw_file = cleanup.enter_context(TemporaryFile(dir=temporary_directory))  # noqa: SIM115 - `cleanup` closes it.
    # An interrupted recorder leaves a data size of 0 in the WAV header, although the samples follow it.
    for options in ({}, {"ignore_length": "1"}):
        with _open_ffmpeg_stream(path, **options) as stream:
            format_name, declared_s = stream.container.format.name, _get_declared_duration_s(stream)
            sample_rate, channel_count = _write_float_samples(stream, raw_file)
        if raw_file.tell():
            break
    else:
        raise AudioFileError("silent", "the header declares a length of 0, and no samples follow it")
    decoded_s = raw_file.tell() / (4 * channel_count * sample_rate)
    if (
        format_name == "mp3"
        and decoded_s < declared_s - _DURATION_TOLERANCE_S
        and (leading_file := _open_with_libsndfile(path, cleanup))
    ):
        # For concatenated MP3 files, FFmpeg estimates the duration despite the header.
        declared_s = leading_file.frames / leading_file.samplerate
    if decoded_s < _MIN_DECODED_FRACTION * declared_s - _DURATION_TOLERANCE_S:
        raise AudioFileError("truncated", f"{decoded_s:.2f} of {declared_s:.2f} s")
    if format_name in ("ogg", "wav", "aiff"):
        _open_with_libsndfile(path, cleanup)  # This detects truncation, which FFmpeg misses in these formats.
    raw_file.seek(0)
    return cleanup.enter_context(
        SoundFile(raw_file.fileno(), "r", sample_rate, channel_count, "FLOAT", format="RAW", closefd=False)
    )


@contextmanager
def open_audio(path: Path, *, temporary_directory: Path | None = None) -> Iterator[SoundFile]:
    """Yield the complete audio of a file as a SoundFile with the correct length, or raise AudioFileError.

    A file that needs FFmpeg is first decoded to a file in `temporary_directory`.
    """
    if not path.is_file():
        raise AudioFileError("missing")
    with ExitStack() as cleanup:
        file = _open_with_libsndfile(path, cleanup) if path.suffix.lower() in _LIBSNDFILE_SUFFIXES else None
        if file is None or not _has_reliable_length(file, path):
            try:
                file = _decode_with_ffmpeg(path, cleanup, temporary_directory)
            except AudioFileError as error:
                file = None if error.reason == "truncated" else _open_with_libsndfile(path, cleanup)
                if file is None or not 0 < file.frames < UNKNOWN_LENGTH:
                    raise
        try:
            yield file
        except LibsndfileError as error:
            cause = error.error_string.removeprefix("Error : ")
            raise AudioFileError("truncated" if "lost sync" in cause else "unreadable", cause) from None


def has_audio(path: Path) -> bool:
    """Return whether FFmpeg or libsndfile finds audio in the file, regardless of its suffix."""
    if not path.is_file():
        return False
    with suppress(AudioFileError), _open_ffmpeg_stream(path) as stream:
        if next(_decode_frames(stream), None) is not None:
            return True
    with suppress(LibsndfileError, TypeError), SoundFile(bytes(path)):
        return True
    return False
