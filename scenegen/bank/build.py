"""Building of a bank in a staging directory, which is renamed to the output directory when the bank is complete."""

import hashlib
import shutil
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from scenegen.bank import format as layout
from scenegen.bank.catalog import build_catalog, write_catalog
from scenegen.bank.directory_import import FORMAT_1_SUFFIXES
from scenegen.bank.format import Exclusion
from scenegen.bank.packing import JOURNAL_FILE, compute_signature, pack_recordings
from scenegen.bank.reader import Bank, CorruptBankError, open_bank, read_summary
from scenegen.bank.recordings import Recording
from scenegen.bank.splits import validate_explicit_splits
from scenegen.classes import INTERFERER, STARSS_CLASSES, Classes
from scenegen.support.errors import ScenegenError
from scenegen.support.filesystem import lock_file, sync_directory
from scenegen.support.system_resources import count_usable_cores

MAX_UNUSABLE_FRACTION = 0.25  # The limit applies to the files of each corpus separately.
_MAX_LISTED_EXCLUSIONS = 20


def _hash_inputs(signed_recordings: Iterable[tuple[Recording, str]], classes: Classes) -> str:
    """Return the SHA-256 digest of the classes, and of the signature and metadata of each recording."""
    digest = hashlib.sha256(repr(classes.names).encode() if classes.is_custom else b"")
    for recording, signature in signed_recordings:
        metadata = (
            recording.class_id,
            recording.group,
            recording.split,
            recording.license,
            recording.attribution,
            recording.label,
        )
        digest.update((repr((signature, metadata)) + recording.origin).encode())
    return digest.hexdigest()


def _compute_accepted_digests(
    output_directory: Path, signed_recordings: Sequence[tuple[Recording, str]], classes: Classes
) -> list[str]:
    """Return the digest of the inputs, followed by the digests that earlier releases computed for them.

    An existing bank that has one of these digests is up to date, and is not rebuilt.
    """
    input_variants = [signed_recordings]
    with suppress(ScenegenError):
        if read_summary(output_directory)["scenegen_bank"] == 1:
            format_1_inputs = [
                (recording, signature)
                for recording, signature in signed_recordings
                if recording.corpus != "folder" or Path(recording.source_id).suffix.lower() in FORMAT_1_SUFFIXES
            ]
            # The starter bank of version 0.1 has no interferers.
            input_variants += [
                format_1_inputs,
                [pair for pair in format_1_inputs if (pair[0].corpus, pair[0].class_id) != ("starter", INTERFERER)],
            ]
    return [_hash_inputs(variant, classes) for variant in input_variants]


def _is_up_to_date(output_directory: Path, accepted_digests: Sequence[str], *, replace: bool) -> bool:
    """Return whether `output_directory` already contains a valid bank with one of the `accepted_digests`.

    Raise ScenegenError if it contains something that must not be replaced.
    """
    if not output_directory.exists():
        return False
    if not output_directory.is_dir():
        raise ScenegenError(f"--out {output_directory} is a file; expected a new or empty directory")
    if output_directory.is_mount():
        raise ScenegenError(
            f"--out {output_directory} is a mount point, so the finished bank cannot be renamed to it; use a "
            "subdirectory"
        )
    names = {path.name for path in output_directory.iterdir()} - {".DS_Store"}
    if not names:
        return False
    if unrelated_names := sorted(names - set(layout.BANK_FILES) if layout.SUMMARY_FILE in names else names):
        raise ScenegenError(
            f"{output_directory} contains '{unrelated_names[0]}', which is not part of a bank; choose another --out"
        )
    try:
        summary = read_summary(output_directory)
    except CorruptBankError:
        if replace:
            return False
        raise
    if replace:
        return False
    if summary["inputs"] in accepted_digests:
        try:
            open_bank(output_directory).verify_checksums()
        except CorruptBankError:
            # Rebuilding it in the current format would change the fingerprint that its stores refer to.
            if summary["scenegen_bank"] < layout.FORMAT_VERSION:
                raise
            return False
        return True
    if summary["corpora"] != ["starter"]:
        raise ScenegenError(
            f"{output_directory} contains a bank built from different recordings ({', '.join(summary['corpora'])}). "
            "Stores rendered from that bank need it to be resumed or repaired. Choose another --out, or add "
            "--replace (REPLACE=1 with make)"
        )
    return False


def format_exclusions(exclusions: Sequence[Exclusion]) -> str:
    """Return one indented line for each exclusion, truncated to `_MAX_LISTED_EXCLUSIONS` lines."""
    lines = [
        f"  {exclusion.name}: {exclusion.reason}{exclusion.detail and f' ({exclusion.detail})'}"
        for exclusion in exclusions
    ]
    overflow_lines = (
        [f"  and {len(lines) - _MAX_LISTED_EXCLUSIONS:,} more"] if len(lines) > _MAX_LISTED_EXCLUSIONS else []
    )
    return "\n".join(lines[:_MAX_LISTED_EXCLUSIONS] + overflow_lines)


def _validate_unusable_fraction(items: Sequence[Recording | Exclusion], exclusions: Sequence[Exclusion]) -> None:
    """Raise ScenegenError if more than `MAX_UNUSABLE_FRACTION` of a corpus's files are unusable.

    Files that are excluded on purpose, for example because their label has no class, are not counted.
    """
    candidate_counts = Counter(
        item.corpus for item in items if isinstance(item, Recording) or item.reason in layout.UNUSABLE_REASONS
    )
    for corpus, candidate_count in candidate_counts.items():
        unusable = [item for item in exclusions if item.corpus == corpus and item.reason in layout.UNUSABLE_REASONS]
        if len(unusable) > MAX_UNUSABLE_FRACTION * candidate_count:
            raise ScenegenError(
                f"{len(unusable):,} of the {candidate_count:,} files of the source '{corpus}' are unusable, which "
                f"exceeds the limit of {MAX_UNUSABLE_FRACTION:.0%}. Repair or remove "
                f"them:\n{format_exclusions(unusable)}"
            )


def _make_empty_bank_error(exclusions: Sequence[Exclusion]) -> ScenegenError:
    reason_counts = Counter(exclusion.reason for exclusion in exclusions)
    reason_summary = ", ".join(f"{reason}: {count:,}" for reason, count in reason_counts.items())
    return ScenegenError(f"cannot build a bank: every recording was excluded ({reason_summary})")


def _group_by_file(signed_recordings: Iterable[tuple[Recording, str]]) -> list[tuple[Recording, str]]:
    """Reorder (recording, signature) pairs so that those of the same file are adjacent."""
    pairs_by_file: dict[object, list[tuple[Recording, str]]] = {}
    for recording, signature in signed_recordings:
        pairs_by_file.setdefault(recording.path or recording.source_id, []).append((recording, signature))
    return [pair for file_pairs in pairs_by_file.values() for pair in file_pairs]


def build_bank(
    listing: Iterable[Recording | Exclusion],
    output_directory: Path,
    *,
    classes: Classes = STARSS_CLASSES,
    replace: bool = False,
    worker_count: int | None = None,
) -> tuple[Bank, bool]:
    """Build a bank from `listing` in `output_directory`. Return the bank, and False if it was already up to date."""
    items = list(listing)
    recordings = [item for item in items if isinstance(item, Recording)]
    exclusions = [item for item in items if isinstance(item, Exclusion)]
    # Validate the listing before decoding, which can take hours.
    missing = [item.make_exclusion("missing") for item in recordings if item.path and not item.path.exists()]
    _validate_unusable_fraction(items, missing + exclusions)
    if not recordings:
        raise _make_empty_bank_error(exclusions)
    validate_explicit_splits(recordings)
    output_directory = output_directory.expanduser().resolve()
    signed_recordings = [(recording, compute_signature(recording)) for recording in recordings]
    accepted_digests = _compute_accepted_digests(output_directory, signed_recordings, classes)
    if _is_up_to_date(output_directory, accepted_digests, replace=replace):
        return open_bank(output_directory), False

    recordings, signatures = map(list, zip(*_group_by_file(signed_recordings), strict=True))
    staging_directory = output_directory.with_name(f".{output_directory.name}.building")
    new_directory, old_directory = staging_directory / "new", staging_directory / "old"
    new_directory.mkdir(parents=True, exist_ok=True)
    with lock_file(staging_directory / "lock", busy_message=f"another build is writing {output_directory}"):
        (new_directory / layout.SUMMARY_FILE).unlink(missing_ok=True)
        packed_recordings = pack_recordings(
            recordings, signatures, new_directory, worker_count=worker_count or count_usable_cores()
        )
        unusable = [
            item.make_exclusion(*packed.error)
            for item, packed in zip(recordings, packed_recordings, strict=True)
            if packed.error
        ]
        _validate_unusable_fraction(items, unusable + exclusions)
        if len(unusable) == len(recordings):
            raise _make_empty_bank_error(unusable + exclusions)
        entries, duplicates = build_catalog(new_directory, recordings, packed_recordings, classes)
        write_catalog(new_directory, entries, unusable + duplicates + exclusions, accepted_digests[0], classes)
        # The output directory may have changed during the build, so validate it again before replacing it.
        _is_up_to_date(output_directory, accepted_digests, replace=replace)
        (new_directory / JOURNAL_FILE).unlink()
        sync_directory(new_directory)
        if output_directory.exists():
            shutil.rmtree(old_directory, ignore_errors=True)
            output_directory.rename(old_directory)
        new_directory.rename(output_directory)
        sync_directory(output_directory.parent)
        shutil.rmtree(staging_directory, ignore_errors=True)
    return open_bank(output_directory), True
