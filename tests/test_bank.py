"""Building, replacing and opening a bank, and the starter bank's sounds."""

import io
import pickle
import signal

import numpy as np
import pytest
import soundfile
from helpers import (
    ANECHOIC,
    assert_command_fails,
    assert_command_succeeds,
    build_command_line,
    list_small_starter,
    make_noise,
    make_tone,
    read_clip_rows,
    read_directory_contents,
    read_left_out_rows,
    write_audio,
)
from hypothesis import given
from hypothesis import strategies as st
from processes import start_job
from scipy.signal import spectrogram

import scenegen
from scenegen.bank import packing
from scenegen.bank.build import build_bank
from scenegen.bank.reader import open_bank
from scenegen.bank.starter import list_starter_recordings, synthesize_recording
from scenegen.support.csv_io import format_table, parse_table


def make_build_arguments(root, *options):
    """Return the command that builds `root/bank` from the recordings in `root/in`."""
    return ["bank", "build", "--folder", root / "in", "--out", root / "bank", *options]


def read_exclusion_reasons(bank):
    return {row["name"].split("/")[-1]: row["reason"] for row in read_left_out_rows(bank)}


@pytest.fixture
def single_clip_bank(tmp_path):
    write_audio(tmp_path / "in/bell/a.wav")
    assert_command_succeeds(*make_build_arguments(tmp_path))
    return tmp_path / "bank"


@pytest.mark.parametrize("rate", [16000, 44100, 48000])
@pytest.mark.parametrize(
    ("suffix", "gains"), [("wav", [1]), ("flac", [1, 0.5]), ("wav", [1, -1]), ("ogg", [0, 1]), ("mp3", [1])]
)
def test_imported_tone_renders_unchanged(tmp_path, rate, suffix, gains):
    write_audio(tmp_path / f"in/bell/tone.{suffix}", make_tone(3, rate)[:, None] * gains + 0.1, rate)
    assert_command_succeeds(*make_build_arguments(tmp_path))
    for recipe_rate in (48000, 24000):
        overrides = {"clips.classes": "bell", "sources.count": 1, "sources.timing": None, "sources.level_db": -30}
        simulation = scenegen.simulate(
            "pretrain", tmp_path / "bank", overrides=ANECHOIC | overrides | {"sample_rate": recipe_rate}
        )
        segment = simulation[0]["audio"][:, recipe_rate // 2 :][:, :recipe_rate]
        power = np.mean(np.abs(np.fft.rfft(segment)) ** 2, axis=0)
        assert power[1000] > 0.995 * power.sum()
        assert 20 * np.log10(segment.std()) == pytest.approx(-30, abs=1)


CLASS_AND_SPLIT_BY_PATH = {
    "femaleSpeech/train/Female_speech/1.wav": ("0", "train"),
    "doorCupboard/test/Knock/2.WAV": ("7", "test"),
    "site 1/Water tap/é.flac": ("10", "train"),
    "MUSICINSTRUMENT/=cmd.wav": ("9", "train"),
    "val/Walk, footsteps/a.wav": ("6", "validation"),
    "interferers/a.wav": ("-1", "train"),
}


@pytest.fixture(scope="module")
def nested_directory_bank(tmp_path_factory):
    """A bank from nested directories with alternative class names, non-audio files and a symbolic link cycle."""
    root = tmp_path_factory.mktemp("nested")
    for name in CLASS_AND_SPLIT_BY_PATH:
        write_audio(root / "in" / name, make_noise(name))
    (root / "in/MUSICINSTRUMENT/._cmd.wav").write_text("a resource fork")
    (root / "in/MUSICINSTRUMENT/notes.txt").write_text("not audio")
    (root / "in/MUSICINSTRUMENT/loop").symlink_to(root / "in")
    assert_command_succeeds(*make_build_arguments(root, "--license", "cc0"))
    return root / "bank"


def test_nested_directory_names_determine_the_class_assignments(nested_directory_bank):
    rows = read_clip_rows(nested_directory_bank)
    assert {row["source_id"]: (row["class_id"], row["split"]) for row in rows} == CLASS_AND_SPLIT_BY_PATH


def test_license_option_applies_to_directory_recordings(nested_directory_bank):
    assert all(row["license"] == "CC0" and row["attribution"] for row in read_clip_rows(nested_directory_bank))


def test_skipped_files_are_listed_as_exclusions(nested_directory_bank):
    assert read_exclusion_reasons(nested_directory_bank) == {"._cmd.wav": "hidden", "notes.txt": "not audio"}


def test_missing_input_directory_is_rejected(tmp_path):
    assert "No such file" in assert_command_fails(*make_build_arguments(tmp_path))


def test_directory_with_an_unknown_class_name_is_rejected(tmp_path):
    write_audio(tmp_path / "in/bell/a.wav")
    write_audio(tmp_path / "in/knocks/a.wav")
    error = assert_command_fails(*make_build_arguments(tmp_path))
    assert "in/knocks contains audio" in error and "did you mean 'knock'" in error


def test_duplicate_file_is_excluded(tmp_path):
    for name in ("bell/a.wav", "bell/backup/a.wav"):
        write_audio(tmp_path / "in" / name)
    write_audio(tmp_path / "in/knock/b.wav", make_tone(0.5))
    assert_command_succeeds(*make_build_arguments(tmp_path, "--folder", tmp_path / "in"))
    assert [row["source_id"] for row in read_clip_rows(tmp_path / "bank")] == ["bell/a.wav", "knock/b.wav"]
    assert len(open_bank(tmp_path / "bank").get_samples(1)) == 24000


def write_unusable_files(directory):
    """Write one file for each kind of defect, and return the expected exclusion reason by file name."""
    noise = 0.1 * np.random.default_rng(0).normal(size=96000)
    for suffix in ("wav", "flac", "ogg", "mp3"):
        path = write_audio(directory / f"cut.{suffix}", noise)
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    write_audio(directory / "zeros.wav", np.full(4800, 0.25))
    write_audio(directory / "empty.wav", np.zeros(0))
    write_audio(directory / "nan.wav", np.append(noise, np.nan), subtype="FLOAT")
    write_audio(directory / "inf.wav", np.stack([noise, np.append(noise[1:], np.inf)], axis=1), subtype="FLOAT")
    (directory / "text.wav").write_text("<html>")
    (directory / "gone.wav").symlink_to("nowhere")
    reasons = {
        "zeros": "silent",
        "empty": "silent",
        "nan": "non-finite",
        "inf": "non-finite",
        "text": "unreadable",
        "gone": "missing",
    }
    return {path.name: reasons.get(path.stem, "truncated") for path in directory.iterdir()}


def test_build_fails_if_too_many_files_are_unusable(tmp_path):
    expected_reasons = write_unusable_files(tmp_path / "in/bell")
    write_audio(tmp_path / "in/knock/0.wav")
    error = assert_command_fails(*make_build_arguments(tmp_path))
    assert "10 of the 11 files" in error
    assert all(f"{name}: {reason}" in error for name, reason in expected_reasons.items())
    assert not (tmp_path / "bank").exists()


def test_unusable_files_below_the_limit_are_excluded_by_name(tmp_path):
    expected_reasons = write_unusable_files(tmp_path / "in/bell")
    for index in range(30):
        write_audio(tmp_path / f"in/knock/{index}.wav")
    for _ in range(2):  # The second run finds the bank up to date, and must list the files too.
        stderr = assert_command_succeeds(*make_build_arguments(tmp_path)).err
        assert all(name in stderr for name in expected_reasons)
    assert read_exclusion_reasons(tmp_path / "bank") == expected_reasons
    assert len(read_clip_rows(tmp_path / "bank")) == 30


def test_real_clips_are_all_usable(real_bank):
    rows = read_clip_rows(real_bank)
    assert len(rows) == 26 and {int(row["class_id"]) for row in rows if row["split"] == "train"} == set(range(13))


def test_starter_bank_is_overwritten_without_the_replace_option(tmp_path):
    build_bank(list_small_starter()[:2], tmp_path / "bank")
    write_audio(tmp_path / "in/bell/a.wav")
    assert "synthetic" not in assert_command_succeeds(*make_build_arguments(tmp_path)).out


def test_unpickling_a_replaced_bank_raises(single_clip_bank):
    pickled_bank = pickle.dumps(open_bank(single_clip_bank))
    build_bank(list_small_starter()[:2], single_clip_bank, replace=True)
    with pytest.raises(scenegen.ScenegenError, match="has changed since this run started"):
        pickle.loads(pickled_bank)


def test_repeated_build_changes_nothing(single_clip_bank, tmp_path):
    original_contents = read_directory_contents(tmp_path)
    assert "Up to date" in assert_command_succeeds(*make_build_arguments(tmp_path)).out
    assert read_directory_contents(tmp_path) == original_contents


@pytest.mark.parametrize(
    ("output_name", "options", "message"),
    [("bank", [], "--replace"), ("in", ["--replace"], "which is not part of a bank")],
)
def test_build_does_not_overwrite_user_data(single_clip_bank, tmp_path, output_name, options, message):
    original_contents = read_directory_contents(tmp_path)
    assert message in assert_command_fails("bank", "build", "--starter", "--out", tmp_path / output_name, *options)
    assert read_directory_contents(tmp_path) == original_contents


def test_replace_option_overwrites_a_bank(single_clip_bank, tmp_path):
    write_audio(tmp_path / "in/bell/b.wav")
    assert_command_succeeds(*make_build_arguments(tmp_path, "--replace"))
    assert len(open_bank(single_clip_bank)) == 2


def test_truncated_bank_cannot_be_opened(single_clip_bank):
    (single_clip_bank / "audio.pcm").write_bytes(b"00")
    error = assert_command_fails("bank", "info", single_clip_bank)
    assert "audio.pcm is missing or does not have the expected size" in error


def test_truncated_bank_is_rebuilt(single_clip_bank, tmp_path):
    (single_clip_bank / "audio.pcm").write_bytes(b"00")
    assert "Built" in assert_command_succeeds(*make_build_arguments(tmp_path)).out


# Runs the CLI with a checkpoint at the 50th file, regardless of time, and blocks at the 100th file until killed.
BLOCKING_BUILD = """
import itertools, math, sys, threading
from scenegen.bank import packing
from scenegen.cli import main

decode_file, file_indices = packing.decode_file, itertools.count()

def decode_or_block(*arguments):
    index = next(file_indices)
    if index == 50:
        packing._CHECKPOINT_INTERVAL_S = 0
    if index >= 100:
        threading.Event().wait()
    return decode_file(*arguments)

packing.decode_file, packing._CHECKPOINT_INTERVAL_S = decode_or_block, math.inf
main(sys.argv[1:])
"""


def test_killed_build_resumes_without_data_loss(tmp_path, monkeypatch):
    write_audio(tmp_path / "in/bell/first.wav")
    assert_command_succeeds(*make_build_arguments(tmp_path))
    original_contents = read_directory_contents(tmp_path / "bank")
    for index in range(300):
        write_audio(tmp_path / f"in/knock/{index}.wav", make_tone(0.1, hz=200 + index))
    python, _, _, *arguments = build_command_line(make_build_arguments(tmp_path, "--replace", "--workers", 2))
    journal = tmp_path / ".bank.building/new/journal.jsonl"
    with start_job([python, "-c", BLOCKING_BUILD, *arguments]) as job:
        job.wait_until(lambda: journal.exists() and journal.read_bytes().count(b"\n") >= 2)
        assert "another build is writing" in assert_command_fails(*arguments)
    assert job.process.returncode == -signal.SIGKILL and read_directory_contents(tmp_path / "bank") == original_contents
    assert "is not a bank" in assert_command_fails("bank", "info", journal.parent)

    decode_calls, decode_file = [], packing.decode_file
    monkeypatch.setattr(
        packing,
        "decode_file",
        lambda *call_arguments: decode_calls.append(call_arguments) or decode_file(*call_arguments),
    )
    assert_command_succeeds(*arguments)
    assert 0 < len(decode_calls) < 300 and not journal.parents[1].exists()
    assert_command_succeeds("bank", "build", "--folder", tmp_path / "in", "--out", tmp_path / "uninterrupted")
    assert read_directory_contents(tmp_path / "bank") == read_directory_contents(tmp_path / "uninterrupted")


def test_packed_audio_is_the_trimmed_normalized_recording(tmp_path):
    recording = np.concatenate([np.zeros(48000), make_tone(0.5, hz=440, level=1e-3), np.zeros(48000)])
    write_audio(tmp_path / "in/bell/quiet.wav", recording, subtype="PCM_24")
    assert_command_succeeds(*make_build_arguments(tmp_path))
    (row,) = read_clip_rows(tmp_path / "bank")
    clip, _ = soundfile.read(tmp_path / "bank/audio.pcm", samplerate=48000, channels=1, format="RAW", subtype="PCM_16")
    assert (row["start_s"], row["seconds"]) == ("0.98", "0.54")
    np.testing.assert_allclose(clip, 990 * recording[47040:][: len(clip)], atol=3e-4)


@given(st.lists(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0")), min_size=2, max_size=2))
def test_formula_escaping_in_tables_round_trips(cells):
    text = format_table(["a", "b"], [cells, ["=1+1", "@x"]])
    assert "'=1+1,'@x" in text
    assert list(next(parse_table(io.StringIO(text, newline=""))).values()) == cells


def test_starter_classes_are_separable_on_unseen_clips():
    def compute_features(recording):
        _, _, power = spectrogram(synthesize_recording(recording), nperseg=1024, noverlap=0)
        bands = np.log(np.add.reduceat(power, np.unique(np.geomspace(1, 400, 24).astype(int))) + 1e-7)
        active_bands = bands[:, power.sum(axis=0) > 1e-2 * power.sum(axis=0).max()]
        return np.concatenate(
            [active_bands.mean(axis=1), active_bands.std(axis=1), np.abs(np.diff(bands)).mean(axis=1)]
        )

    def make_dataset(split, count):
        recordings = [
            recording
            for recording in list_starter_recordings()
            if recording.split == split and int(recording.source_id.split("/")[-1]) < count
        ]
        return np.array(list(map(compute_features, recordings))), np.array(
            [recording.class_id for recording in recordings]
        )

    (train, train_ids), (test, test_ids) = make_dataset("train", 12), make_dataset("test", 4)
    distances = np.linalg.norm((test[:, None] - train) / train.std(axis=0), axis=-1)
    assert distances.min() > 0 and np.mean(train_ids[distances.argmin(axis=1)] == test_ids) > 0.85
