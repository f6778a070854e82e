"""The readers of VCTK, MUSDB18-HQ, FSD50K and FSDKaggle2018, their label tables, and licenses."""

import csv
import json
import shutil
from collections import Counter, defaultdict

import corpus_trees as trees
import numpy as np
import pytest
from helpers import (
    ROOT,
    assert_command_fails,
    assert_command_succeeds,
    build_run_arguments,
    make_tone,
    read_clip_rows,
    read_left_out_rows,
    write_audio,
)

import scenegen
from scenegen.bank.class_mapping import ClassMapper
from scenegen.bank.corpora import list_corpus_recordings
from scenegen.bank.corpora.labels import LabelMapper
from scenegen.bank.licenses import is_commercial_use_allowed, normalize_license
from scenegen.bank.recordings import Recording
from scenegen.classes import STARSS_CLASSES
from scenegen.support.csv_io import read_table


def read_label_class_ids(corpus):
    rows = read_table(ROOT / f"manifests/{corpus}_labels.csv")
    return {row["label"]: STARSS_CLASSES.parse_id(row["class"]) for row in rows if row["class"] != "none"}


@pytest.fixture
def corpora(tmp_path):
    return tmp_path / "corpora"


def read_rows_by_source_id(bank):
    return {row["source_id"]: row for row in read_clip_rows(bank)}


def build_corpora_bank(root, *options):
    """Build `root/bank` from `root/corpora`, and return its clip rows by source id."""
    assert_command_succeeds(
        "bank", "build", "--corpora", root / "corpora", "--out", root / "bank", "--replace", *options
    )
    return read_rows_by_source_id(root / "bank")


def get_column(rows, name):
    return {key: row[name] for key, row in rows.items()}


def list_default_recordings(root):
    return [
        item for item in list_corpus_recordings(root, LabelMapper(ClassMapper(), None)) if isinstance(item, Recording)
    ]


def test_vctk_080_is_imported_despite_its_irregular_metadata(corpora, tmp_path):
    trees.write_vctk_080(corpora / "any/depth")
    rows = build_corpora_bank(tmp_path)
    assert {key[:4]: row["class_id"] for key, row in rows.items()} == {
        "p225": "0",
        "p226": "1",
        "p280": "0",
        "p315": "1",
        "p376": "1",
    }
    assert len(rows) == 10 and set(get_column(rows, "license").values()) == {"ODC-By 1.0"}
    assert not read_left_out_rows(tmp_path / "bank")


def test_vctk_092_yields_one_recording_per_utterance(corpora, tmp_path):
    trees.write_vctk_092(corpora)
    rows = build_corpora_bank(tmp_path)
    assert get_column(rows, "class_id") == {"p225_001": "0", "p226_001": "1", "p280_001": "0", "s5_001": "0"}
    assert {(row["seconds"], row["license"]) for row in rows.values()} == {("0.1", "CC BY 4.0")}


def test_only_one_vctk_release_is_indexed(corpora, tmp_path):
    trees.write_vctk_080(corpora / "a")
    trees.write_vctk_092(corpora / "b")
    assert set(get_column(build_corpora_bank(tmp_path), "license").values()) == {"CC BY 4.0"}


@pytest.mark.parametrize(("release_directory", "female_count"), [("vctk_0.80/VCTK-Corpus", 62), ("vctk_0.92", 63)])
def test_real_vctk_speaker_lists_match_the_published_counts(samples, corpora, release_directory, female_count):
    speakers = [line.split()[0] for line in (samples / "vctk_0.92/speaker-info.txt").read_text().splitlines()[1:]]
    for speaker in speakers[: female_count + 47]:
        (corpora / "wav48" / speaker).mkdir(parents=True)
        (corpora / f"wav48/{speaker}/{speaker}_001.wav").touch()
    shutil.copy(samples / release_directory / "speaker-info.txt", corpora)
    assert np.bincount([item.class_id for item in list_default_recordings(corpora)]).tolist() == [female_count, 47]


@pytest.fixture(scope="module")
def musdb_rows(tmp_path_factory):
    root = tmp_path_factory.mktemp("musdb")
    songs = [
        "train/A - It's 1.5 (live) & more, too",
        "train/Leaf - Summerghost",
        "test/Al James - Schoolboy Facination",
    ]
    trees.write_musdb(root / "corpora/songs", songs)
    return build_corpora_bank(root)


def test_musdb_stem_determines_the_class(musdb_rows):
    class_ids = {(row["label"], row["class_id"]) for row in musdb_rows.values()}
    assert class_ids == {("mixture", "8"), ("drums", "9"), ("bass", "9"), ("other", "9")}


def test_musdb_stems_with_vocals_are_excluded(musdb_rows):
    assert len(musdb_rows) == 11 and "Al James - Schoolboy Facination/other" not in musdb_rows


def test_musdb_uses_its_official_splits(musdb_rows):
    splits = {source_id[:2]: row["split"] for source_id, row in musdb_rows.items()}
    assert splits == {"A ": "train", "Le": "validation", "Al": "test"}


def test_long_stems_yield_only_their_active_segments(corpora, tmp_path):
    song = trees.write_musdb(corpora, ["train/A - One"]) / "train/A - One"
    crosstalk = make_tone(25, 8000, level=0.001)
    write_audio(song / "bass.wav", np.concatenate([crosstalk, make_tone(25, 8000), crosstalk]), 8000)
    write_audio(song / "drums.wav", crosstalk, 8000)
    write_audio(song / "other.wav", 0 * crosstalk, 8000)
    write_audio(song / "mixture.wav", make_tone(75, 8000), 8000)
    build_corpora_bank(tmp_path)
    segments = [
        (row["label"], float(row["start_s"]), float(row["seconds"])) for row in read_clip_rows(tmp_path / "bank")
    ]
    assert segments == [("mixture", 0, 25), ("mixture", 25, 25), ("mixture", 50, 25), ("bass", 25, 25)]


def test_real_musdb_track_list_provides_licenses_despite_renamed_songs(samples, corpora):
    renamed = {
        "Jokers Jacks & Kings - Sea Of Leaves": "Jokers, Jacks & Kings - Sea Of Leaves",
        "Patrick Talbot - Set Free Me": "Patrick Talbot - Set Me Free",
    }
    text = (samples / "musdb18hq/tracklist.csv").read_text()
    for row in csv.DictReader(text.splitlines()):
        song = corpora / "train" / renamed.get(row["Track Name"], row["Track Name"])
        song.mkdir(parents=True)
        (song / "mixture.wav").touch()
        (song / "bass.wav").touch()
    (corpora / "tracklist.csv").write_text(text)
    mixtures = [item for item in list_default_recordings(corpora) if item.label == "mixture"]
    assert sum(item.license.startswith("CC BY-NC-SA") for item in mixtures) == 48
    assert sum(item.split == "validation" for item in mixtures) == 14
    assert not any(is_commercial_use_allowed(item.license) for item in mixtures)
    # Both renamed songs have the default license, so change the license to show that they are matched.
    (corpora / "tracklist.csv").write_text(text.replace("Restricted", "CC BY-NC"))
    assert all(item.license.startswith("CC BY-NC") for item in list_default_recordings(corpora))


@pytest.fixture(scope="module")
def fsd50k_bank(tmp_path_factory):
    root = tmp_path_factory.mktemp("fsd50k")
    dev = {
        1: "Knock",
        2: "Doorbell",
        3: "Cowbell",
        4: "Vacuum_cleaner",
        5: "Telephone_bell_ringing",
        6: "Acoustic_guitar,Strum",
        7: ("Laughter", [1, -1, 1.0]),
        8: "Computer_keyboard",
        20: "Tap",
        21: "Female_speech_and_woman_speaking,Male_speech_and_man_speaking",
        22: "Laughter,Crowd",
        23: ("Laughter", [0.5, 0.5]),
        24: ("Laughter", [1.0, 0]),
        25: "Bark,Knock",
    }
    trees.write_fsd50k(root / "corpora/renamed", dev=dev, eval={9: ("Water_tap_and_faucet", [])})
    build_corpora_bank(root)
    return root / "bank"


def test_fsd50k_collection_labels_determine_the_class(fsd50k_bank):
    rows = read_rows_by_source_id(fsd50k_bank)
    expected = {"1": "12", "2": "11", "3": "9", "4": "5", "5": "3", "6": "9", "7": "4", "8": "-1", "9": "10"}
    assert get_column(rows, "class_id") == expected
    assert "train" in get_column(rows, "split").values()


def test_fsd50k_clips_carry_their_credits(fsd50k_bank):
    row = read_rows_by_source_id(fsd50k_bank)["1"]
    assert (row["license"], row["attribution"]) == ("CC BY 3.0", '"sound 1" by uploader, https://freesound.org/s/1/')


def test_bank_info_counts_exclusions_by_reason(fsd50k_bank):
    statistics = json.loads(assert_command_succeeds("bank", "info", fsd50k_bank, "--json").out)
    assert {row["reason"]: row["recordings"] for row in statistics["left_out"]} == {
        "more than one kind of sound": 2,
        "no class for its label": 2,
        "not rated as predominant": 2,
    }
    assert "not rated as predominant" in assert_command_succeeds("bank", "info", fsd50k_bank).out


def test_bank_info_counts_clips_by_category(fsd50k_bank):
    statistics = json.loads(assert_command_succeeds("bank", "info", fsd50k_bank, "--json").out)
    assert statistics["by_class"]["musical_instrument"]["clips"] == 2
    assert statistics["by_license"]["CC BY 3.0"]["clips"] == 9


@pytest.mark.parametrize("table", ["test_post_competition_scoring_clips.csv", "test_post_competition.csv"])
def test_kaggle_imports_only_verified_clips(corpora, tmp_path, table):
    train = [(1, "Knock", 1), (2, "Knock", 0), (3, "Violin_or_fiddle", 1), (4, "Gunshot_or_gunfire", 1)]
    trees.write_kaggle(
        corpora, train, [(5, "Chime", "Public"), (6, "Applause", "Private"), (7, "None", "Ignored")], table
    )
    rows = build_corpora_bank(tmp_path)
    assert {int(key, 16): row["class_id"] for key, row in rows.items()} == {1: "12", 3: "9", 4: "-1", 5: "11", 6: "2"}
    assert (rows["00000005"]["license"], rows["00000005"]["attribution"]) == ("CC BY", "https://freesound.org/s/5/")
    assert [row["reason"] for row in read_left_out_rows(tmp_path / "bank")] == ["not verified"]


def test_adding_an_overlapping_corpus_preserves_split_assignments(corpora, tmp_path):
    def build_splits_by_group():
        build_corpora_bank(tmp_path)
        rows, splits_by_group = read_clip_rows(tmp_path / "bank"), defaultdict(set)
        for row in rows:
            splits_by_group[row["group"]].add(row["split"])
        assert all(len(splits) == 1 for splits in splits_by_group.values())
        freesound = [row["group"] for row in rows if row["corpus"].startswith("fsd")]
        assert len(freesound) == len(set(freesound))
        return splits_by_group

    trees.write_kaggle(
        corpora / "k", [(n, "Knock", 1) for n in range(30)], [(n, "Knock", "Public") for n in range(30, 60)]
    )
    initial_splits = build_splits_by_group()
    assert set.union(*initial_splits.values()) == {"train", "validation", "test"}
    # The official splits conflict: recordings of Kaggle's train set are in FSD50K's eval set.
    trees.write_fsd50k(
        corpora / "f",
        eval=dict.fromkeys(range(1, 25), "Knock"),
        dev={0: "Knock,Laughter"} | dict.fromkeys(range(30, 90), "Knock"),
    )
    trees.write_vctk_080(corpora)
    trees.write_musdb(corpora / "m")
    extended_splits = build_splits_by_group()
    del initial_splits["freesound:0"]
    assert "freesound:0" not in extended_splits and initial_splits.items() <= extended_splits.items()


@pytest.mark.parametrize(
    "write_partial_corpus",
    [
        lambda root: trees.write_musdb(root, ["test/A - One"]),
        lambda root: trees.write_fsd50k(root, eval=dict(enumerate(read_label_class_ids("fsd50k")))),
        lambda root: trees.write_kaggle(
            root, test=[(n, label, "Public") for n, label in enumerate(read_label_class_ids("fsdkaggle2018"))]
        ),
        lambda root: trees.write_kaggle(root, train=[(1, "Knock", 1)]),
    ],
)
def test_partial_corpus_has_every_class_in_the_train_split(corpora, tmp_path, write_partial_corpus):
    write_partial_corpus(corpora)
    rows = build_corpora_bank(tmp_path).values()
    assert {row["class_id"] for row in rows} == {row["class_id"] for row in rows if row["split"] == "train"}


def test_real_freesound_metadata_is_parsed(samples, corpora):
    for name in ("fsd50k/FSD50K.metadata", "fsdkaggle2018/FSDKaggle2018.meta"):
        shutil.copytree(samples / name, corpora / name, copy_function=shutil.copyfile)
    for subset in ("dev", "eval"):
        (audio := corpora / f"FSD50K.{subset}_audio").mkdir()
        for row in csv.DictReader((samples / f"fsd50k/FSD50K.ground_truth/{subset}.csv").read_text().splitlines()):
            (audio / f"{row['fname']}.wav").touch()
    (corpora / "FSDKaggle2018.audio_train").mkdir()
    (corpora / "FSDKaggle2018.audio_test").mkdir()
    items = list_default_recordings(corpora)
    by_group = {item.group: item for item in items}
    assert len(by_group) == len(items) > 500 and "freesound:529" not in by_group
    assert {item.class_id for item in items} == set(range(-1, 13)) - {8}
    guitar = by_group["freesound:64760"]
    assert (guitar.class_id, guitar.license) == (9, "Sampling+ 1.0") and "casualsamples" in guitar.attribution


def test_label_tables_have_one_annotated_row_per_existing_label(samples):
    vocabularies = (samples / "fsd50k/FSD50K.metadata/collection").glob("vocabulary*")
    kaggle = (samples / "fsdkaggle2018/FSDKaggle2018.meta/train_post_competition.csv").read_text().splitlines()
    labels_by_corpus = {
        "fsd50k": {row[1] for path in vocabularies for row in csv.reader(path.read_text().splitlines())},
        "fsdkaggle2018": {row["label"] for row in csv.DictReader(kaggle)},
    }
    for corpus, labels in labels_by_corpus.items():
        rows = list(csv.DictReader((ROOT / f"manifests/{corpus}_labels.csv").read_text().splitlines()))
        assert {row["label"] for row in rows} <= labels and len({row["label"] for row in rows}) == len(rows)
        assert all(row["reason"] and row["basis"] == "model-labelled" for row in rows)


def test_fsd50k_label_table_includes_the_dcase_generator_labels():
    labels_by_class_id = {
        0: "Female_speech_and_woman_speaking",
        1: "Male_speech_and_man_speaking",
        2: "Clapping",
        3: "Telephone_bell_ringing Ringtone",
        4: "Laughter",
        5: "Vacuum_cleaner Boiling Mechanical_fan",
        6: "Walk_and_footsteps",
        7: "Door Cupboard_open_or_close",
        9: "Acoustic_guitar Marimba_and_xylophone Cowbell Piano Rattle_(instrument)",
        10: "Water_tap_and_faucet",
        11: "Bicycle_bell Chime Doorbell",
        12: "Knock",
    }
    assert {
        label: key for key, labels in labels_by_class_id.items() for label in labels.split()
    }.items() <= read_label_class_ids("fsd50k").items()


def remove_path(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink()


def create_empty_file(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()


@pytest.mark.parametrize(
    ("write_invalid_corpus", "message"),
    [
        (lambda root: create_empty_file(root / "notes.txt"), "contains none of VCTK"),
        (lambda root: remove_path(trees.write_vctk_080(root) / "speaker-info.txt"), "speaker-info.txt is missing"),
        (lambda root: remove_path(trees.write_vctk_080(root) / "wav48"), "there is no wav48"),
        (lambda root: trees.write_vctk_080(root, ["p225", "p998", "p999"]), "has no row for p998"),
        (lambda root: create_empty_file(root / "train/A - One.stem.mp4"), "compressed MUSDB18"),
        (lambda root: create_empty_file(root / "musdb18hq/train/readme"), "no audio of that corpus"),
        (
            lambda root: create_empty_file(trees.write_musdb(root) / "FSD50K.dev_audio.z01"),
            "FSD50K.dev_audio.z01 is not extracted",
        ),
        (
            lambda root: remove_path(trees.write_fsd50k(root, dev={1: "Knock"}) / "FSD50K.metadata"),
            "collection_dev.csv",
        ),
        (
            lambda root: remove_path(trees.write_fsd50k(root, dev={1: "Knock"}) / "FSD50K.dev_audio"),
            "no audio of that corpus",
        ),
        (
            lambda root: remove_path(trees.write_fsd50k(root, dev={1: "Knock"}) / "FSD50K.dev_audio/1.wav"),
            "1.wav: missing",
        ),
        (
            lambda root: (
                trees.write_fsd50k(root, dev={1: "Knock"}) / "FSD50K.metadata/pp_pnp_ratings_FSD50K.json"
            ).write_text("{"),
            "pp_pnp_ratings_FSD50K.json is not a valid JSON object",
        ),
        (
            lambda root: [create_empty_file(root / "audio_train/a.wav"), create_empty_file(root / "train.csv")],
            "train_post_competition.csv",
        ),
    ],
)
def test_invalid_corpus_fails_without_falling_back_to_the_starter_bank(
    tmp_path, monkeypatch, write_invalid_corpus, message
):
    monkeypatch.chdir(tmp_path)
    write_invalid_corpus(tmp_path / "data/corpora")
    assert message in assert_command_fails("bank", "build")
    assert not (tmp_path / "data/sourcebank").exists()


@pytest.mark.parametrize(
    ("text", "name", "is_commercial"),
    [
        ("http://creativecommons.org/publicdomain/zero/1.0/", "CC0 1.0", True),
        ("http://creativecommons.org/licenses/by-nc/3.0/", "CC BY-NC 3.0", False),
        ("http://creativecommons.org/licenses/sampling+/1.0/", "Sampling+ 1.0", False),
        ("Creative Commons 0", "CC0", True),
        ("Attribution", "CC BY", True),
        ("Attribution Noncommercial", "CC BY-NC", False),
        ("cc-by-4.0", "CC BY 4.0", True),
        ("CC BY 4.0, research only", "CC BY 4.0, research only", False),
        ("ODC-By 1.0", "ODC-By 1.0", True),
        ("", "unknown", False),
    ],
)
def test_license_text_is_parsed(text, name, is_commercial):
    assert normalize_license(text) == name and is_commercial_use_allowed(name) == is_commercial


@pytest.fixture
def commercial_rows(corpora, tmp_path):
    trees.write_musdb(corpora / "m")
    trees.write_vctk_092(corpora / "v")
    speech = "Male_speech_and_man_speaking"
    trees.write_fsd50k(corpora, dev={1: speech, 2: (speech, [1], "http://creativecommons.org/licenses/by-nc/3.0/")})
    return build_corpora_bank(tmp_path, "--commercial")


def test_commercial_option_excludes_noncommercial_licenses(commercial_rows):
    assert set(commercial_rows) == {"1", "p225_001", "p226_001", "p280_001", "s5_001"}


def test_credits_list_the_used_clips_after_the_bank_is_deleted(commercial_rows, tmp_path):
    assert_command_succeeds(*build_run_arguments(tmp_path / "bank", tmp_path / "store", 5, recipe="pretrain"))
    shutil.rmtree(tmp_path / "bank")
    rows = list(csv.DictReader(assert_command_succeeds("credits", tmp_path / "store").out.splitlines()))
    store = scenegen.open_store(tmp_path / "store", fields="clip")
    use_counts = Counter(clip_index for example in store for clip_index in example["clip"] if clip_index >= 0)
    assert {int(row["clip"]): int(row["uses"]) for row in rows} == use_counts
    assert {(row["corpus"], row["license"]) for row in rows} == {("vctk", "CC BY 4.0")}  # pretrain prefers VCTK.
