"""Importing recordings from CSV and TSV manifests."""

import unicodedata

import numpy as np
import pytest
from helpers import assert_command_fails, assert_command_succeeds, make_noise, make_tone, read_clip_rows, write_audio

from scenegen.bank.manifest import list_manifest_recordings
from scenegen.bank.reader import open_bank

CANONICAL_CSV = """path,class,start,end,split,license
sounds/café.wav,water_tap,0.5,1.25,train,CC BY 4.0
sounds/café.wav,knock,1.5,2,train,CC BY 4.0
sounds/b.wav,bell,,,test,CC0
"""
SEMICOLON_CSV = CANONICAL_CSV.replace(",", ";")


@pytest.fixture
def manifest(tmp_path):
    write_audio(tmp_path / "sounds/café.wav", np.concatenate([make_tone(1.5, hz=400), make_tone(0.5, hz=2000)]))
    write_audio(tmp_path / "sounds/b.wav")
    (tmp_path / "list.csv").write_text(CANONICAL_CSV)
    return tmp_path / "list.csv"


def test_manifest_segments_combine_with_directory_recordings(manifest, tmp_path):
    write_audio(tmp_path / "more/door/c.wav", make_noise("c"))
    (tmp_path / "more/door/again.wav").symlink_to(tmp_path / "sounds/b.wav")
    assert_command_succeeds(
        "bank", "build", "--manifest", manifest, "--folder", tmp_path / "more", "--out", tmp_path / "bank"
    )
    rows = [
        (row["class_id"], row["seconds"], row["split"], row["license"]) for row in read_clip_rows(tmp_path / "bank")
    ]
    assert rows == [
        ("10", "0.75", "train", "CC BY 4.0"),
        ("12", "0.5", "train", "CC BY 4.0"),
        ("11", "0.3", "test", "CC0"),
        ("7", "0.3", "train", "unknown"),
    ]
    assert 2 * np.abs(np.fft.rfft(open_bank(tmp_path / "bank").get_samples(1))).argmax() == 2000


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CANONICAL_CSV,
        CANONICAL_CSV.replace("\n", "\r\n"),
        CANONICAL_CSV.replace(",", "\t"),
        CANONICAL_CSV.replace(",", ", "),
        CANONICAL_CSV.replace("0.5", "5E-01"),
        SEMICOLON_CSV.replace("0.5", "0,5").replace("1.25", "1,250"),
        "sep=;\n" + SEMICOLON_CSV,
        CANONICAL_CSV.replace("0.5", '"0,5"').replace("1.25", "0:01.25"),
        'My "best" sounds, March,,,,\n\n' + CANONICAL_CSV,
        CANONICAL_CSV.replace("\n", "\n,,,,,\n\n"),
        CANONICAL_CSV.replace(
            "path,class,start,end,split,license", "File Name,CLASS,Onset (s),Offset (s),Split,Licence"
        ),
        CANONICAL_CSV.replace("water_tap", "Water Tap")
        .replace("knock", "12")
        .replace("train", "TRAIN")
        .replace("CC BY", "cc-by"),
        CANONICAL_CSV.replace("/", "\\"),
        CANONICAL_CSV.replace("path,class,start,end", "audio_filename,event_label,event_onset,event_offset"),
        CANONICAL_CSV.replace("start,end", "start_time_seconds,EndTime"),
        CANONICAL_CSV.replace("start,end", "start_ms,duration (ms)")
        .replace("0.5,1.25", "500,750")
        .replace("1.5,2", "1500,500"),
        CANONICAL_CSV.replace("path,class", "path,classID,category").replace(".wav,", ".wav,46,"),
        CANONICAL_CSV.replace(",", "\t").replace("\tclass", "\tsentence\tclass").replace(".wav\t", '.wav\t"Come in\t'),
        unicodedata.normalize("NFD", CANONICAL_CSV),
    ],
)
def test_format_variants_yield_the_same_recordings(manifest, content):
    expected = list(list_manifest_recordings(manifest))
    manifest.write_bytes(content.encode())
    assert list(list_manifest_recordings(manifest)) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CANONICAL_CSV.encode("cp1252"), "save it as 'CSV UTF-8'"),
        (CANONICAL_CSV.replace("class", "kind"), "no header row with the columns path, class"),
        (CANONICAL_CSV.replace("knock", "knok"), "line 3: 'knok' is not a class; did you mean 'knock'"),
        (CANONICAL_CSV.replace("0.5", "0,5"), "line 2: the row has 7 cells, but the header has 6"),
        (CANONICAL_CSV.replace("1.25", '"1,250"'), "line 2: the time '1,250' is ambiguous; write 1.250 or 1250"),
        (CANONICAL_CSV.replace("1.25", "0.25"), "line 2: the segment ends at 0.25 s"),
        (CANONICAL_CSV.replace("0.5", "-1"), "line 2: '-1' is not a valid time"),
        (CANONICAL_CSV.replace("2,train", "2,test"), "line 3: line 2 assigns a different split"),
        (CANONICAL_CSV + "sounds/b.wav,door\n", "line 5: line 4 assigns a different class"),
        (CANONICAL_CSV.replace("start", "start_sample"), "cannot use the column 'start_sample'"),
        (CANONICAL_CSV.replace("start", "Timestamp"), "cannot use the column 'Timestamp'"),
        ("path,class,label\nsounds/b.wav,3,bell\n", "'class' and 'label' specify different classes"),
        ("path,classID,label\nsounds/b.wav,3,dog_bark\n", "'dog_bark' is not a class"),
        ('path,class,note\nsounds/b.wav,bell,"a\nsounds/café.wav,bell,b"\n', "line 2: check its quotation marks"),
        (CANONICAL_CSV.replace("CC BY", '"CC BY', 1), "line 2: check its quotation marks"),
        (CANONICAL_CSV.replace("1.5,2", "5,6"), "café.wav: segment outside the file"),
        (CANONICAL_CSV.replace("license", "Usage rights"), "the column 'Usage rights' appears to contain licenses"),
        (CANONICAL_CSV.splitlines()[0], "has no rows"),
    ],
    ids=range(18),
)
def test_invalid_manifest_is_rejected_with_its_cause(manifest, tmp_path, content, message):
    manifest.write_bytes(content if isinstance(content, bytes) else content.encode())
    assert message in assert_command_fails("bank", "build", "--manifest", manifest, "--out", tmp_path / "bank")


def test_librispeech_columns_are_recognized(tmp_path):
    rows = ["speaker_ID,sex,subset,length,origin_path", "1,F,train-clean-100,9,a.wav", "2,m,dev-other,9,b.wav"]
    (tmp_path / "list.csv").write_text("\n".join([*rows, "3,Male,test-clean,9,c.wav"]))
    actual = [(recording.class_id, recording.split) for recording in list_manifest_recordings(tmp_path / "list.csv")]
    assert actual == [(0, "train"), (1, "validation"), (1, "test")]
