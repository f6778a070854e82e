"""Writers of miniature corpora in the directory layouts that their publishers distribute."""

import csv
import json

import numpy as np
from helpers import make_noise, make_tone, write_audio

CC_BY_URL = "http://creativecommons.org/licenses/by/3.0/"
STEMS = ("mixture", "drums", "bass", "other", "vocals")


def write_csv(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)


def write_short_sound(path):
    write_audio(path, make_noise(path.stem, 0.05), 44100)


def write_vctk_080(root, speakers=("p225", "p226", "p280", "p315", "p376")):
    root /= "VCTK-Corpus"
    for speaker in speakers:
        for utterance_index in (1, 3):
            write_audio(root / f"wav48/{speaker}/{speaker}_00{utterance_index}.wav")
    (root / f"wav48/{speakers[-1]}/p376_295.raw").write_bytes(b"raw")
    (root / "speaker-info.txt").write_text(
        "ID  AGE  GENDER  ACCENTS  REGION  \n225  23  F    English    Southern  England\n226  22  M    English  \n"
        "315  18  M    American  New  England\n376  22  M    Indian"
    )
    return root


def write_vctk_092(root, speakers=("p225", "p226", "p280", "s5")):
    for speaker in speakers:
        for mic in (1,) if speaker == "p280" else (1, 2):
            write_audio(root / f"wav48_silence_trimmed/{speaker}/{speaker}_001_mic{mic}.flac", make_tone(0.1 * mic))
    (root / "txt/p362").mkdir(parents=True)
    (root / "txt/p362/p362_001.txt").write_text("A text without audio.")
    (root / "speaker-info.txt").write_text(
        "ID  AGE  GENDER  ACCENTS  REGION COMMENTS \np225  23  F    English\np226  22  M    English    Surrey\n"
        "p280  25  F  Unknown  France (mic2 files unavailable)\ns5    22  F    British (new speaker) "
    )
    return root


def write_musdb(root, songs=("train/A - One", "train/B - Two", "test/C - Three")):
    for song in songs:
        for stem in STEMS:
            write_audio(root / song / f"{stem}.wav", np.stack([make_tone(0.1, 44100)] * 2, axis=1), 44100)
    return root


def write_fsd50k(root, **subsets):
    """Write FSD50K. Each subset maps a Freesound id to labels, (labels, ratings) or (labels, ratings, license)."""
    ratings = {}
    for subset, clips in subsets.items():
        rows, clip_metadata = [("fname", "labels", "mids")], {}
        for freesound_id, clip in clips.items():
            clip = (clip,) if isinstance(clip, str) else clip
            labels, votes, license_url = (*clip, *("", [1.0, 1.0], CC_BY_URL)[len(clip) :])
            mids = [f"/m/{label.lower()}" for label in labels.split(",")]
            rows.append((freesound_id, labels, ",".join(mids)))
            ratings[str(freesound_id)] = {"/m/unlisted": [-1, -1]} | (dict.fromkeys(mids, votes) if votes else {})
            clip_metadata[str(freesound_id)] = {
                "title": f"sound {freesound_id}",
                "uploader": "uploader",
                "license": license_url,
            }
            write_short_sound(root / f"FSD50K.{subset}_audio/{freesound_id}.wav")
        write_csv(root / f"FSD50K.metadata/collection/collection_{subset}.csv", rows)
        propagated = [
            (freesound_id, f"{labels},Door,Domestic_sounds_and_home_sounds", mids)
            for freesound_id, labels, mids in rows[1:]
        ]
        write_csv(root / f"FSD50K.ground_truth/{subset}.csv", [rows[0], *propagated])
        (root / f"FSD50K.metadata/{subset}_clips_info_FSD50K.json").write_text(json.dumps(clip_metadata))
    (root / "FSD50K.metadata/pp_pnp_ratings_FSD50K.json").write_text(json.dumps(ratings))
    return root


def write_kaggle(root, train=(), test=(), test_table="test_post_competition_scoring_clips.csv"):
    """Write FSDKaggle2018. Each clip is (Freesound id, label, verification flag or usage)."""
    for subset, clips, table_name, column in [
        ("train", train, "train_post_competition.csv", "manually_verified"),
        ("test", test, test_table, "usage"),
    ]:
        rows = [
            (f"{freesound_id:08x}.wav", label, flag, freesound_id, "Attribution") for freesound_id, label, flag in clips
        ]
        write_csv(
            root / "FSDKaggle2018.meta" / table_name, [("fname", "label", column, "freesound_id", "license"), *rows]
        )
        for name, label, *_ in rows:
            if label != "None":
                write_short_sound(root / f"FSDKaggle2018.audio_{subset}" / name)
    return root
