"""Source levels and activity labels are based on the audible part of a clip."""

import hashlib
import json

import numpy as np
import pytest
from helpers import EXTENDED_SOURCES, assert_command_succeeds, make_noise, make_tone, write_audio
from scipy.signal import butter, sosfiltfilt

import scenegen
from scenegen.bank.loudness import remove_low_frequency_noise
from scenegen.support.checksums import compute_crc32c


@pytest.mark.parametrize("rate", [8000, 44100, 96000])
@pytest.mark.parametrize(("hz", "expected_gain"), [(1, 0), (5, 0), (17, 0), (45, 1), (100, 1), (410, 1), (3000, 1)])
def test_high_pass_filter_removes_only_content_below_30_hz(rate, hz, expected_gain):
    tone, low_frequency_noise = make_tone(2, rate, hz), make_tone(2, rate, 8, 0.05) + 0.2
    remove_low_frequency_noise(signal := (tone + low_frequency_noise).astype(np.float32), rate)
    assert np.abs(signal - expected_gain * tone)[rate // 5 : -rate // 5].max() < 0.004


def convert_to_format_1(bank, signal):
    """Rewrite a single-clip bank in format 1, as scenegen 0.2.0 wrote it, with the unfiltered `signal` as its clip."""
    pcm = np.rint(signal / np.abs(signal).max() * 32000).astype("<i2")
    index, summary = np.load(bank / "index.npy"), json.loads((bank / "bank.json").read_text())
    table = (bank / "clips.csv").read_bytes().replace(b"%08x" % index["audio_crc"][0], b"%08x" % compute_crc32c(pcm))
    index_dtype = [("first_hop", "<i8"), ("hops", "<i4"), ("class_id", "i1"), ("split", "u1"), ("corpus", "u1")]
    np.save(bank / "index.npy", index[[name for name, _ in index_dtype]].astype(index_dtype))
    (bank / "audio.pcm").write_bytes(pcm.tobytes())
    (bank / "clips.csv").write_bytes(table)
    del summary["checksum"], summary["crc32c"]
    summary["bytes"]["index.npy"] = (bank / "index.npy").stat().st_size
    summary |= {"scenegen_bank": 1, "fingerprint": hashlib.sha256(table).hexdigest()}
    (bank / "bank.json").write_text(json.dumps(summary))


@pytest.mark.parametrize("format_version", [1, 2])
def test_low_frequency_noise_does_not_affect_the_source_level(tmp_path, format_version):
    signal = make_noise("door", 3) / 4 + make_tone(3, hz=5, level=0.5) + np.linspace(0, 0.3, 144000)
    write_audio(tmp_path / "in/door/a.wav", signal)
    assert_command_succeeds("bank", "build", "--folder", tmp_path / "in", "--out", tmp_path / "bank")
    if format_version == 1:
        convert_to_format_1(tmp_path / "bank", signal)
    recipe = {"array": "foa", "clips": {"classes": "door"}, "sources": {"count": 1, "level_db": -40}}
    for example in scenegen.simulate(recipe, tmp_path / "bank", fields="audio")[:8]:
        audible = sosfiltfilt(butter(4, 40, "highpass", fs=48000, output="sos"), example["audio"][0])
        assert 20 * np.log10([example["audio"][0].std(), audible.std()]) == pytest.approx([-40, -40], abs=1.5)


@pytest.mark.parametrize(
    ("recipe", "overrides"),
    [
        ("realistic", {"scenes": 200, "duration_s": 1}),
        ("starss", {"scenes": 16, "duration_s": 10}),
        ("sourcebank", {"scenes": 100}),
        (EXTENDED_SOURCES, {"scenes": 30, "sources.level_db": [-60, -20], "noise.snr_db": 5, "sources.extended": None}),
    ],
)
def test_active_frames_are_above_the_snr_threshold(real_bank, recipe, overrides):
    overrides = overrides | {"stems": True, "interferers": None}
    snrs_db = []
    for example in scenegen.simulate(recipe, real_bank, overrides=overrides, fields="all"):
        stems = np.square(example["stems"]).reshape(*example["stems"].shape[:2], example["activity"].shape[1], -1)
        powers = stems.mean(axis=(1, 3))[example["source_id"]][example["activity"]]
        snrs_db += (10 * np.log10(powers / np.square(example["noise"]).mean() + 1e-12)).tolist()
    # The levels of the last recipe span 40 dB, so many of its sources are close to the SNR threshold.
    assert len(snrs_db) > 400 and np.mean(np.array(snrs_db) < -10) < (0.06 if recipe == EXTENDED_SOURCES else 0.01)
