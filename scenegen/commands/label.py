"""The command `scenegen label`."""

import sys
from argparse import Namespace

from scenegen.jobs.label import RowCounts, label_recordings
from scenegen.support.errors import ScenegenError, format_count

_REPORTED_FRACTION = 0.8  # a recording is reported if at most this fraction of its CSV rows received a label


def _format_counts(counts: RowCounts) -> str:
    return f"{counts.audio_path}: {counts.label_count:,} of {format_count(counts.row_count, 'CSV row')} got a label"


def run_label(args: Namespace) -> int:
    """Write the label files, and report the recordings in which many CSV rows received no label."""
    written_count, recordings = label_recordings(
        args.audio,
        args.metadata,
        args.out,
        allow_unlabeled=args.allow_unlabelled,
        worker_count=args.workers,
        address=args.address,
    )
    for counts in recordings:
        if counts.label_count <= _REPORTED_FRACTION * counts.row_count:
            print(_format_counts(counts), file=sys.stderr)
    if not args.allow_unlabelled and (mismatches := [counts for counts in recordings if counts.is_mismatch]):
        raise ScenegenError(
            f"the CSV does not match the audio in {len(mismatches):,} of {format_count(len(recordings), 'recording')} "
            f"({_format_counts(mismatches[0])}). Check the channel order, that azimuths increase counterclockwise, "
            "and that frames last 100 ms; or add --allow-unlabelled to write the label files anyway"
        )
    label_count = sum(counts.label_count for counts in recordings)
    row_count = sum(counts.row_count for counts in recordings)
    print(f"Labeled {format_count(written_count, 'recording')}; {args.out} has the labels of all {len(recordings):,}.")
    print(f"{label_count:,} of {format_count(row_count, 'CSV row')} have a label.")
    return 0
