"""The tables of a bank: the list of packed clips with their splits, the index, and the file checksums."""

import hashlib
import io
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from scenegen.bank import format as layout
from scenegen.bank.duplicate_detection import compute_content_keys
from scenegen.bank.format import ClipRow, Exclusion
from scenegen.bank.packing import PackedRecording
from scenegen.bank.recordings import USER_CORPORA, Recording
from scenegen.bank.splits import assign_splits
from scenegen.classes import SPLITS, Classes
from scenegen.support.checksums import CHECKSUM_KEY, compute_crc32c, compute_json_checksum
from scenegen.support.csv_io import format_table
from scenegen.support.filesystem import write_file_synced


class CatalogEntry(NamedTuple):
    """A row of clips.csv, with the values that only the index stores."""

    row: ClipRow
    start_hop: int
    envelope_crc: int


def build_catalog(
    directory: Path, recordings: Sequence[Recording], packed_recordings: Sequence[PackedRecording], classes: Classes
) -> tuple[list[CatalogEntry], list[Exclusion]]:
    """Return an entry for each clip that is packed in `directory`, and the exclusions of duplicate recordings."""
    usable = [
        (recording, packed) for recording, packed in zip(recordings, packed_recordings, strict=True) if packed.segments
    ]
    recordings, packed_recordings = [recording for recording, _ in usable], [packed for _, packed in usable]
    assignments = assign_splits(recordings, compute_content_keys(directory, recordings, packed_recordings))
    entries, duplicates = [], []
    originals: dict[object, Recording] = {}
    recording_start_hop = 0
    for recording, packed, assignment in zip(recordings, packed_recordings, assignments, strict=True):
        content_key = (
            recording.class_id,
            recording.path.name if recording.path else recording.source_id,
            *packed.segments,
        )
        # Only the user's recordings are deduplicated. Those of a published corpus are taken as distinct.
        if assignment.conflicting_copy:
            duplicates.append(
                recording.make_exclusion(
                    layout.LEAKAGE_REASON, f"{assignment.conflicting_copy.path} is in {assignment.split}"
                )
            )
        elif (
            original := originals.setdefault(content_key, recording)
        ) is not recording and recording.corpus in USER_CORPORA:
            duplicates.append(recording.make_exclusion("duplicate", f"of {original.path}"))
        else:
            start_hop = recording_start_hop
            for segment in packed.segments:
                row = ClipRow(
                    corpus=recording.corpus,
                    source_id=recording.source_id,
                    class_id=recording.class_id,
                    split=assignment.split,
                    seconds=segment.hop_count / layout.HOPS_PER_S,
                    license=recording.license,
                    attribution=recording.attribution,
                    group=assignment.group,
                    label=recording.label,
                    start_s=segment.start_s,
                    crc32c=f"{segment.audio_crc:08x}",
                    class_name=classes.get_name(recording.class_id),
                )
                entries.append(CatalogEntry(row, start_hop, segment.envelope_crc))
                start_hop += segment.hop_count
        recording_start_hop += sum(segment.hop_count for segment in packed.segments)
    return entries, duplicates


def _serialize_index(entries: Sequence[CatalogEntry], corpora: list[str]) -> bytes:
    """Return the content of index.npy."""
    group_indices: dict[str, int] = {}
    index = [
        (
            start_hop,
            round(row.seconds * layout.HOPS_PER_S),
            row.class_id,
            SPLITS.index(row.split),
            corpora.index(row.corpus),
            group_indices.setdefault(row.group, len(group_indices)),
            int(row.crc32c, 16),
            envelope_crc,
        )
        for row, start_hop, envelope_crc in entries
    ]
    np.save(file := io.BytesIO(), np.array(index, layout.INDEX_DTYPE))
    return file.getvalue()


def write_catalog(
    directory: Path,
    entries: Sequence[CatalogEntry],
    exclusions: Iterable[Exclusion],
    inputs_digest: str,
    classes: Classes,
) -> None:
    """Write the tables and the summary to `directory`, which already contains the audio and the envelopes."""
    rows = [entry.row for entry in entries]
    corpora = sorted({row.corpus for row in rows})
    tables = {
        layout.INDEX_FILE: _serialize_index(entries, corpora),
        layout.CLIPS_FILE: format_table(ClipRow._fields, rows).encode(errors="replace"),
        layout.EXCLUSIONS_FILE: format_table(Exclusion._fields, exclusions).encode(errors="replace"),
    }
    for name, content in tables.items():
        write_file_synced(directory / name, [content])
    summary = {
        "scenegen_bank": layout.FORMAT_VERSION,
        # The fingerprint covers the audio too, because each row of clips.csv has the checksum of its clip.
        "fingerprint": hashlib.sha256(tables[layout.CLIPS_FILE]).hexdigest(),
        "inputs": inputs_digest,
        "synthetic": "starter" in corpora,
        "corpora": corpora,
        "class_names": list(classes.names),
        "clips": len(rows),
        "hours": round(sum(row.seconds for row in rows) / 3600, 4),
        "bytes": {
            name: (directory / name).stat().st_size
            for name in (layout.INDEX_FILE, layout.AUDIO_FILE, layout.ENVELOPES_FILE)
        },
        "crc32c": {name: compute_crc32c(tables[name]) for name in (layout.INDEX_FILE, layout.EXCLUSIONS_FILE)},
    }
    summary[CHECKSUM_KEY] = compute_json_checksum(summary)
    write_file_synced(directory / layout.SUMMARY_FILE, [json.dumps(summary, indent=2).encode()])
