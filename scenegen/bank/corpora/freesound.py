"""Readers of FSD50K and FSDKaggle2018. Both come from Freesound, and FSD50K contains most of FSDKaggle2018."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from scenegen.bank.corpora.labels import LabelMapper
from scenegen.bank.corpora.tree import DirectoryTree
from scenegen.bank.format import Exclusion
from scenegen.bank.licenses import normalize_license
from scenegen.bank.recordings import Listing, Recording
from scenegen.support.csv_io import read_user_table
from scenegen.support.errors import ScenegenError

_PREDOMINANT_RATING = 1.0
_MIXED_REASON = "more than one kind of sound"
_KAGGLE_TABLES = {
    "train": ("train_post_competition.csv",),
    "test": ("test_post_competition_scoring_clips.csv", "test_post_competition.csv"),
}

FreesoundItems = Iterator[tuple[str, Recording | Exclusion]]  # Each item is paired with its Freesound id.


def _find_audio_directory(tree: DirectoryTree, *names: str) -> Path | None:
    """Return the directory with one of these `names` that has the most files, or None.

    Extraction can create a directory inside another of the same name.
    """
    return max(tree.find_directories(*names), key=lambda directory: len(tree.files[directory]), default=None)


def _find_metadata_file(tree: DirectoryTree, audio_directory: Path, archive_name: str, *names: str) -> Path:
    """Return a file with one of these `names`. Raise ScenegenError if there is none."""
    for path in tree.find_files(*map(str.lower, names)):
        return path
    raise ScenegenError(f"{audio_directory} requires the metadata file {names[0]}; extract it from {archive_name}")


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise ScenegenError(
            f"{path} is not a valid JSON object: {error}; extract it again from the corpus's archive"
        ) from None


def _read_rows(path: Path, required_columns: list[str], optional_columns: tuple[str, ...] = ()) -> list[dict[str, str]]:
    columns = {name: [name.replace("_", "")] for name in [*required_columns, *optional_columns]}
    rows = list(read_user_table(path, columns, required_columns=required_columns).rows.values())
    if not rows:
        raise ScenegenError(f"{path} has no rows below its header; extract it again from the corpus's archive")
    return rows


def _make_recording(
    corpus: str, freesound_id: str, class_id: int, path: Path, label: str, clip_metadata: dict[str, Any]
) -> Recording:
    author = (
        f'"{clip_metadata["title"]}" by {clip_metadata["uploader"]}, '
        if {"title", "uploader"} <= clip_metadata.keys()
        else ""
    )
    return Recording(
        corpus,
        path.stem,
        class_id,
        f"freesound:{freesound_id}",
        path,
        normalize_license(clip_metadata.get("license", "")),
        attribution=f"{author}https://freesound.org/s/{freesound_id}/",
        label=label,
    )


def _is_predominant(ratings: list[list[float]]) -> bool:
    """Return whether a majority of raters marked at least one label as predominant, or no label has a rating.

    Labels that were added after the rating stage have none.
    """
    return not any(ratings) or any(2 * votes.count(_PREDOMINANT_RATING) > len(votes) for votes in ratings)


def _list_fsd50k_items(tree: DirectoryTree, subset: str, label_mapper: LabelMapper) -> FreesoundItems:
    """Yield the recordings and exclusions of FSD50K's `subset`, dev or eval."""
    if not (audio_directory := _find_audio_directory(tree, f"fsd50k.{subset}_audio")):
        return
    # The ground truth files add each label's ancestors in the ontology, so that every knock is also a door. The
    # collection files do not.
    names = (f"collection_{subset}.csv", "pp_pnp_ratings_FSD50K.json", f"{subset}_clips_info_FSD50K.json")
    table_path, ratings_path, metadata_path = (
        _find_metadata_file(tree, audio_directory, "FSD50K.metadata.zip", name) for name in names
    )
    ratings, clip_metadata = _read_json(ratings_path), _read_json(metadata_path)
    for row in _read_rows(table_path, ["fname", "labels", "mids"]):
        freesound_id, path = row["fname"], audio_directory / f"{row['fname']}.wav"
        class_ids = [label_mapper.find_class_id("fsd50k", label) for label in row["labels"].split(",")]
        if len(set(class_ids) - {None}) > 1:
            yield freesound_id, Exclusion("fsd50k", str(path), _MIXED_REASON, row["labels"])
        elif class_ids[0] is None or None in class_ids:
            yield freesound_id, Exclusion("fsd50k", str(path), "no class for its label", row["labels"])
        elif not _is_predominant([ratings.get(freesound_id, {}).get(mid, []) for mid in row["mids"].split(",")]):
            yield freesound_id, Exclusion("fsd50k", str(path), "not rated as predominant", row["labels"])
        else:
            yield (
                freesound_id,
                _make_recording(
                    "fsd50k", freesound_id, class_ids[0], path, row["labels"], clip_metadata.get(freesound_id, {})
                ),
            )


def _list_kaggle_items(tree: DirectoryTree, subset: str, label_mapper: LabelMapper) -> FreesoundItems:
    """Yield the recordings and exclusions of FSDKaggle2018's `subset`, train or test."""
    if not (audio_directory := _find_audio_directory(tree, f"fsdkaggle2018.audio_{subset}", f"audio_{subset}")):
        return
    # The train.csv from Kaggle has neither Freesound ids nor licenses.
    table_path = _find_metadata_file(tree, audio_directory, "FSDKaggle2018.meta.zip", *_KAGGLE_TABLES[subset])
    verification_columns = ["manually_verified"] if subset == "train" else []  # All scored test clips are verified.
    for row in _read_rows(table_path, ["fname", "label", "freesound_id", "license", *verification_columns], ("usage",)):
        freesound_id, path, label = row["freesound_id"], audio_directory / row["fname"], row["label"]
        if row["usage"] == "Ignored":  # These are padding clips, with the label None.
            continue
        if verification_columns and row["manually_verified"] != "1":
            yield freesound_id, Exclusion("fsdkaggle2018", str(path), "not verified", label)
        elif (class_id := label_mapper.find_class_id("fsdkaggle2018", label)) is None:
            yield freesound_id, Exclusion("fsdkaggle2018", str(path), "no class for its label", label)
        else:
            yield freesound_id, _make_recording("fsdkaggle2018", freesound_id, class_id, path, label, row)


def list_freesound_recordings(tree: DirectoryTree, label_mapper: LabelMapper) -> Listing:
    """Yield the items of both corpora, with each Freesound recording included at most once.

    The copy in FSD50K is preferred, because its metadata names the uploader and labels every audible sound.
    """
    duplicate_reasons: dict[str, str] = {}  # Maps a Freesound id to the reason for excluding further copies.
    subsets = [
        (_list_fsd50k_items, "dev"),
        (_list_fsd50k_items, "eval"),
        (_list_kaggle_items, "train"),
        (_list_kaggle_items, "test"),
    ]
    for list_items, subset in subsets:
        for freesound_id, item in list_items(tree, subset, label_mapper):
            if isinstance(item, Recording) and freesound_id in duplicate_reasons:
                item = item.make_exclusion(
                    duplicate_reasons[freesound_id], f"Freesound {freesound_id}, as in FSD50K or an earlier row"
                )
            elif isinstance(item, Recording) and item.path and item.path.is_file():
                duplicate_reasons[freesound_id] = "duplicate"
            elif isinstance(item, Exclusion) and item.reason == _MIXED_REASON:
                duplicate_reasons[freesound_id] = _MIXED_REASON
            yield item
