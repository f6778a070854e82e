"""Validating and reading recordings."""

import numpy as np
import pytest
from helpers import make_noise, write_audio, write_recording

import scenegen
from scenegen import ScenegenError
from scenegen.dcase.audio import read_excerpt, stream_recording, validate_recording
from scenegen.dcase.stairs.reader import RecordedWindows


def write_noise(path, **options):
    """Write 3 s of 4-channel noise."""
    return write_audio(path, make_noise("a", 6).reshape(-1, 4), 24000, **options)


@pytest.mark.parametrize(("sample_count", "block_lengths"), [(1, [2]), (48000, [96000]), (60001, [96000, 24002])])
def test_a_recording_is_streamed_in_resampled_blocks(tmp_path, sample_count, block_lengths):
    ramp = np.linspace(0, 0.5, sample_count)[:, None] * [1, 1, 1, -1]
    blocks = list(
        stream_recording(write_audio(tmp_path / "a.wav", ramp, 24000), sample_rate=48000, block_samples=96000)
    )
    assert [block.shape[1] for block in blocks] == block_lengths
    np.testing.assert_allclose(np.concatenate(blocks, axis=1)[:, :-400:2].T, ramp[:-200], atol=1e-3)


@pytest.mark.parametrize("removed_bytes", [1, 5000, 200_000])
def test_a_truncated_flac_recording_is_rejected_on_opening(tmp_path, removed_bytes):
    wav_path = write_recording(tmp_path, "a")
    wav_path.unlink()
    path = write_noise(wav_path.with_suffix(".flac"))
    (tmp_path / "a_std.json").write_text("[]")
    assert scenegen.open_starss(tmp_path)[0]["audio"].shape == (4, 72000)
    path.write_bytes(path.read_bytes()[:-removed_bytes])
    for open_recordings in (scenegen.open_starss, RecordedWindows):
        with pytest.raises(ScenegenError, match=r"a\.flac is truncated"):
            open_recordings(tmp_path)


def test_a_flac_recording_with_id3_tags_is_not_truncated(tmp_path):
    path = write_noise(tmp_path / "a.flac")
    path.write_bytes(b"ID3\3\0\0\0\0\0\x64" + bytes(100) + path.read_bytes() + b"TAG" + bytes(125))
    assert validate_recording(path).duration == 3


def test_a_truncated_rf64_recording_is_rejected_on_opening(tmp_path):
    path = write_noise(tmp_path / "a.wav", format="RF64")
    assert validate_recording(path).duration == 3
    path.write_bytes(path.read_bytes()[:-5000])
    with pytest.raises(ScenegenError, match=r"a\.wav is truncated"):
        validate_recording(path)


def test_a_wav_header_without_a_length_is_rejected(tmp_path):
    path = write_noise(tmp_path / "a.wav")
    header, marker, data = path.read_bytes().partition(b"data")
    path.write_bytes(header + marker + bytes(4) + data[4:])
    with pytest.raises(ScenegenError, match=r"a\.wav has no valid length"):
        validate_recording(path)


def test_a_recording_without_samples_reads_as_silence(tmp_path):
    path = write_audio(tmp_path / "a.wav", np.zeros((0, 4)), 24000)
    assert validate_recording(path).duration == 0
    assert np.array_equal(read_excerpt(path, start_s=0, duration_s=0.1, sample_rate=48000), np.zeros((4, 4800)))


def test_non_finite_samples_are_an_error(tmp_path):
    path = write_audio(tmp_path / "a.wav", np.full((100, 4), np.nan), 24000, subtype="FLOAT")
    with pytest.raises(ScenegenError, match=r"a\.wav .*NaN"):
        read_excerpt(path, start_s=0, duration_s=0.1, sample_rate=24000)
