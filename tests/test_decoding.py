"""Audio files are decoded completely, whatever their container, codec and suffix."""

import io

import av
import numpy as np
import pytest
import soundfile
from helpers import assert_command_succeeds, make_tone, read_clip_rows, read_left_out_rows, write_audio

from scenegen.bank.reader import open_bank


class UnseekableBuffer(io.BytesIO):
    """An unseekable output, in which an encoder cannot update the length in the header."""

    def seekable(self):
        return False


def encode_with_ffmpeg(container, codec, hz=440, *, rate=48000, file_type=io.BytesIO, **options):
    with av.open(output := file_type(), "w", container, options=options) as writer:
        stream = writer.add_stream(codec, rate=rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(make_tone(1, rate, hz).astype(np.float32)[None], format="flt", layout="mono")
        frame.sample_rate, frame.pts = rate, 0
        writer.mux([*stream.encode(frame), *stream.encode()])
    return output.getvalue()


def encode_with_libsndfile(format, hz=440, rate=48000):
    soundfile.write(output := io.BytesIO(), make_tone(1, rate, hz), rate, format=format)
    return output.getvalue()


FILE_FACTORIES = {
    "phone.m4a": lambda: encode_with_ffmpeg("ipod", "aac"),
    "bare.aac": lambda: encode_with_ffmpeg("adts", "aac"),
    "browser.wav": lambda: encode_with_ffmpeg("webm", "libopus"),
    "download.mp3": lambda: encode_with_ffmpeg("ipod", "alac"),
    "no suffix": lambda: encode_with_libsndfile("WAV"),
    "film.mkv": lambda: encode_with_ffmpeg("matroska", "ac3"),
    "piped.flac": lambda: encode_with_ffmpeg("flac", "flac", file_type=UnseekableBuffer),
    "piped.wav": lambda: encode_with_ffmpeg("wav", "pcm_s16le", file_type=UnseekableBuffer, rf64="always"),
    "unclosed.wav": lambda: encode_with_libsndfile("WAV")[:40] + bytes(4) + encode_with_libsndfile("WAV")[44:],
    "mpeg inside.wav": lambda: encode_with_ffmpeg("wav", "libmp3lame"),
    "no length.mp3": lambda: encode_with_ffmpeg("mp3", "libmp3lame", write_xing="0"),
    "tagged.wav": lambda: b"ID3\x03\0\0\0\0\0\x0a" + bytes(10) + encode_with_libsndfile("WAV"),
    "speech.sph": lambda: encode_with_libsndfile("NIST"),
    "long.w64": lambda: encode_with_libsndfile("W64"),
    "joined.mp3": lambda: (
        encode_with_ffmpeg("mp3", "libmp3lame") + encode_with_ffmpeg("mp3", "libmp3lame", 660, rate=32000)
    ),
    "joined.ogg": lambda: encode_with_libsndfile("OGG") + encode_with_libsndfile("OGG", 660),
}


@pytest.mark.parametrize("name", FILE_FACTORIES)
def test_a_file_is_decoded_completely_regardless_of_its_suffix(tmp_path, name):
    (tmp_path / "in/bell").mkdir(parents=True)
    (tmp_path / "in/bell" / name).write_bytes(FILE_FACTORIES[name]())
    assert_command_succeeds("bank", "build", "--folder", tmp_path / "in", "--out", tmp_path / "bank")
    expected_hz, samples = [440, 660][: 1 + name.startswith("joined")], open_bank(tmp_path / "bank").get_samples(0)
    assert len(samples) / 48000 == pytest.approx(len(expected_hz), abs=0.15)
    peak_frequencies_hz = [
        np.abs(np.fft.rfft(segment, 48000)).argmax() for segment in np.array_split(samples, len(expected_hz))
    ]
    assert peak_frequencies_hz == pytest.approx(expected_hz, abs=2)


@pytest.fixture(scope="module")
def playlist_bank(tmp_path_factory):
    """A bank of a float WAV file with huge sample values, and of a playlist that refers to that file."""
    root = tmp_path_factory.mktemp("playlist")
    write_audio(root / "in/bell/huge.wav", make_tone() * 1e38, 44100, subtype="FLOAT")
    (root / "in/bell/list.ffconcat").write_text("ffconcat version 1.0\nfile huge.wav\n")
    assert_command_succeeds("bank", "build", "--folder", root / "in", "--out", root / "bank")
    return root / "bank"


def test_huge_float_samples_are_accepted(playlist_bank):
    assert [row["source_id"] for row in read_clip_rows(playlist_bank)] == ["bell/huge.wav"]


def test_a_playlist_does_not_open_other_files(playlist_bank):
    assert [row["reason"] for row in read_left_out_rows(playlist_bank)] == ["not audio"]
