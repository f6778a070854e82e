"""The license and author of each clip that a store uses, read from the store's copy of the bank's clips.csv."""

import gzip
import hashlib
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from scenegen.bank.format import FILE_CORPUS
from scenegen.bank.licenses import UNKNOWN_LICENSE
from scenegen.classes import Classes
from scenegen.recipe.models import Recipe
from scenegen.store.layout import StoreLayout
from scenegen.store.storage import Storage, read_file, write_files
from scenegen.support.csv_io import format_table
from scenegen.support.errors import ScenegenError

CLIP_TABLE_KEY = "clips.csv.gz"
CREDITS_DIRECTORY = "credits"  # the subdirectory of an export that contains its credit tables
CREDIT_COLUMNS = ("clip", "uses", "corpus", "source_id", "license", "attribution", "class")


def write_clip_table(storage: Storage, table: bytes) -> None:
    """Write a compressed copy of the bank's clips.csv, unless the store already has one."""
    if CLIP_TABLE_KEY not in storage.list_names():
        write_files(storage, {CLIP_TABLE_KEY: gzip.compress(table, compresslevel=1, mtime=0)})


def find_clip_table(storage: Storage, layout: StoreLayout) -> bytes | None:
    """Return the store's copy of clips.csv, or None if it is missing or does not match the bank fingerprint."""
    data = read_file(storage, CLIP_TABLE_KEY)
    try:
        table = gzip.decompress(data or b"")
    except OSError, EOFError, zlib.error:
        return None
    return table if hashlib.sha256(table).hexdigest() == layout.attributes["bank_fingerprint"] else None


def read_clip_table(storage: Storage, layout: StoreLayout) -> str:
    """Return the store's copy of clips.csv as text. Raise ScenegenError if it is missing or corrupt."""
    if (table := find_clip_table(storage, layout)) is None:
        raise ScenegenError(
            f"{storage}/{CLIP_TABLE_KEY} is missing or corrupt; run `scenegen verify {storage} --repair` to restore it"
        )
    return table.decode()


def build_clip_credits(
    clip_rows: Sequence[dict[str, str]], use_counts: np.ndarray, classes: Classes
) -> list[dict[str, Any]]:
    """Return the `clip_rows` with nonzero `use_counts`, with the columns `clip` (index), `uses` and `class` added."""
    return [
        {
            "clip": index,
            "uses": int(use_counts[index]),
            "class": classes.get_name(int(clip_rows[index]["class_id"])),
            **clip_rows[index],
        }
        for index in np.flatnonzero(use_counts).tolist()
    ]


def build_file_credits(recipe: Recipe) -> list[dict[str, Any]]:
    """Return a row for each measured or recorded file of `recipe`, with an unknown license and no use count."""
    return [
        dict.fromkeys(CREDIT_COLUMNS, "")
        | {
            "corpus": FILE_CORPUS,
            "source_id": file.name,
            "license": UNKNOWN_LICENSE,
            "attribution": file.path,
            "class": kind,
        }
        for file, kind in recipe.list_measured_files().items()
    ]


def format_credits(rows: Iterable[Mapping[str, Any]]) -> str:
    """Format `rows` as CSV text with the columns `CREDIT_COLUMNS`."""
    return format_table(CREDIT_COLUMNS, ([row[name] for name in CREDIT_COLUMNS] for row in rows))
