"""Merging of corpora, manifests and directories into one list that contains each recording once."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from scenegen.bank.class_mapping import ClassMapper, ListedItems
from scenegen.bank.corpora import list_corpus_recordings
from scenegen.bank.corpora.labels import LabelMapper
from scenegen.bank.directory_import import list_directory_recordings
from scenegen.bank.format import Exclusion
from scenegen.bank.licenses import UNKNOWN_LICENSE, is_commercial_use_allowed, normalize_license
from scenegen.bank.manifest import list_manifest_recordings
from scenegen.bank.recordings import USER_CORPORA, Listing, Recording
from scenegen.classes import STARSS_CLASSES, Classes


def _exclude_repeated_files(items: Iterable[Recording | Exclusion]) -> Listing:
    """Exclude files that an earlier source already listed. A manifest may list several different segments of a file."""
    corpus_by_path: dict[str, str] = {}
    seen_segments = set()
    for item in items:
        if isinstance(item, Recording) and item.path:
            real_path = os.path.realpath(item.path)
            segment = (real_path, item.class_id, item.start_s, item.end_s)
            if corpus_by_path.setdefault(real_path, item.corpus) != item.corpus or (
                item.corpus in USER_CORPORA and segment in seen_segments
            ):
                item = item.make_exclusion("duplicate", f"already taken from the source '{corpus_by_path[real_path]}'")
            seen_segments.add(segment)
        yield item


def _apply_license_policy(
    item: Recording | Exclusion, default_license: str, commercial_only: bool
) -> Recording | Exclusion:
    """Fill in the default license and attribution of a user recording, and apply `commercial_only`."""
    if isinstance(item, Exclusion):
        return item
    if item.corpus in USER_CORPORA:
        license_name = normalize_license(default_license) if item.license == UNKNOWN_LICENSE else item.license
        item = replace(item, license=license_name, attribution=item.attribution or item.source_id)
    if commercial_only and not is_commercial_use_allowed(item.license):
        return item.make_exclusion("not licensed for commercial use", item.license)
    return item


def list_recordings(
    *,
    corpora_directory: Path | None = None,
    manifests: Sequence[Path] = (),
    directories: Sequence[Path] = (),
    include_starter: bool = False,
    classes: Classes | None = STARSS_CLASSES,
    label_table: Path | None = None,
    default_license: str = UNKNOWN_LICENSE,
    commercial_only: bool = False,
) -> tuple[ListedItems, Classes]:
    """Return the items of all sources, and the classes, which are discovered from the sources if `classes` is None.

    `label_table` maps corpus labels to classes. `default_license` applies to user recordings without a license.
    """
    class_mapper = ClassMapper(classes)
    # The corpora take precedence, because their speaker and song metadata gives the most reliable splits.
    items: Iterable[Recording | Exclusion] = (
        list_corpus_recordings(corpora_directory, LabelMapper(class_mapper, label_table)) if corpora_directory else ()
    )
    user_listings = [
        *(list_manifest_recordings(path, class_mapper) for path in manifests),
        *(list_directory_recordings(path, class_mapper) for path in directories),
    ]
    if user_listings:
        items = _exclude_repeated_files(chain(items, *user_listings))
    if include_starter:
        from scenegen.bank.starter import list_starter_recordings  # scipy.signal is slow to import.

        items = chain(items, list_starter_recordings(class_mapper))
    return class_mapper.finalize_class_ids(
        _apply_license_policy(item, default_license, commercial_only) for item in items
    )
