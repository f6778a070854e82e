"""The report's sections on licenses: whether commercial use is allowed, and whom to credit."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from scenegen.bank.format import FILE_CORPUS
from scenegen.bank.licenses import classify_commercial_use
from scenegen.support.errors import format_count, format_names
from scenegen.viewing.html_elements import (
    convert_backticks,
    format_bullet_list,
    format_collapsible,
    format_paragraph,
    format_table,
)

CreditRow = Mapping[str, Any]  # a clip or a file, as `scenegen credits` lists it

_CORPORA = {
    "vctk": "VCTK (CSTR, University of Edinburgh)",
    "musdb18hq": "MUSDB18-HQ",
    "fsd50k": "FSD50K",
    "fsdkaggle2018": "FSDKaggle2018",
}
_MAX_EXPANDED_ROWS = 25
_NO_CREDIT_LICENSE = re.compile(r"(CC0|Public domain|Own)( \d\.\d)?")


def get_origin(row: CreditRow) -> str:
    """Return the name of the clip's corpus, or else the collection or author from its attribution."""
    if row["corpus"] in _CORPORA:
        return _CORPORA[row["corpus"]]
    if row["corpus"] == FILE_CORPUS:
        return f"The file {row['source_id']}"
    if row["attribution"] in ("", row["source_id"]):
        return "Clips without attribution"
    collection = row["attribution"].partition(";")[0].strip() or row["attribution"]
    return re.sub(r'^["“].*["”] by ', "", collection)


def _describe_selection(rows: Sequence[CreditRow], selected_rows: Sequence[CreditRow]) -> str:
    """Return a count such as '3 of the 10 clips and files, with 7 of the 30 uses (CC BY-NC 4.0)'."""
    text = f"{len(selected_rows):,} of the {len(rows):,} clips and files"
    uses, total = (sum(row["uses"] or 0 for row in subset) for subset in (selected_rows, rows))
    license_names = format_names(list(dict.fromkeys(row["license"] for row in selected_rows)))
    return text + f", with {uses:,} of the {total:,} uses" * bool(uses) + f" ({license_names})"


def format_commercial_use(rows: Sequence[CreditRow], scope: str) -> str:
    """Return the verdict paragraph on commercial use. `scope` describes which clips the `rows` cover."""
    permissions = {
        license_name: classify_commercial_use(license_name) for license_name in {row["license"] for row in rows}
    }
    forbidden, unknown = (
        [row for row in rows if permissions[row["license"]] == answer] for answer in ("no", "unknown")
    )
    sentences = [f"It is not allowed by the licenses of {_describe_selection(rows, forbidden)}."] * bool(forbidden)
    sentences += [f"It cannot be determined from the licenses of {_describe_selection(rows, unknown)}."] * bool(unknown)
    if not sentences:
        sentences = ["Every license allows it, although most require attribution." if rows else "No clip is used."]
    if any("-SA" in license_name for license_name in permissions):
        sentences.append("Share-alike licenses (SA) also restrict how you may redistribute the scenes.")
    answer, kind = ("no", "bad") if forbidden else ("unknown", "note") if unknown else ("yes", "good")
    return format_paragraph(
        " ".join([*sentences, f"This covers {scope}."]), lead=f"Commercial use: {answer}.", kind=kind
    )


def _format_author_list(rows: Sequence[CreditRow]) -> str:
    """List every distinct attribution in full, grouped by license, unless the license requires no attribution."""
    attributions = defaultdict(set)
    for row in rows:
        if row["corpus"] != FILE_CORPUS and not _NO_CREDIT_LICENSE.fullmatch(row["license"]):
            has_author = row["attribution"] not in ("", row["source_id"])
            attributions[row["license"]].add(
                row["attribution"] if has_author else f"{row['source_id']} (no author is given)"
            )
    is_short = sum(map(len, attributions.values())) <= _MAX_EXPANDED_ROWS
    return "<h3>Authors to credit</h3>" * bool(attributions) + "".join(
        format_collapsible(
            f"{license_name}: {format_count(len(texts), 'attribution')}",
            format_bullet_list(sorted(texts)),
            is_open=is_short,
        )
        for license_name, texts in sorted(attributions.items())
    )


def format_credits(rows: Sequence[CreditRow], *, is_store: bool) -> str:
    """Return the credits section. Only a store has use counts."""
    clips, uses = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for row in rows:
        clips[key := (get_origin(row), row["license"])] += 1
        uses[key] += row["uses"] or 0
    lines = [
        (*key, classify_commercial_use(key[1]), f"{clips[key]:,}", f"{uses[key]:,}" if uses[key] else "not counted")
        for key in sorted(clips, key=lambda key: (-uses[key], -clips[key], key))
    ]
    header = {"Source": 40, "License": 22, "Commercial use": 16, "Clips": 10} | ({"Uses": 12} if is_store else {})
    footer = (
        "`scenegen credits STORE` lists every clip of a store with its author. `scenegen bank build --commercial` "
        "keeps only clips that may be used commercially. Licenses are as stated in the bank. This is not legal advice."
    )
    html = format_table(header, (line[: len(header)] for line in lines))
    sources = format_collapsible("By source and license", html, is_open=len(lines) <= _MAX_EXPANDED_ROWS)
    return sources + _format_author_list(rows) + convert_backticks(format_paragraph(footer))
