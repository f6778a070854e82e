"""The commands `scenegen bank build`, `info` and `download`."""

import json
import sys
from argparse import Namespace
from pathlib import Path

from scenegen.bank import format as bank_format
from scenegen.bank.format import DEFAULT_CORPORA, UNUSABLE_REASONS, Exclusion
from scenegen.bank.info import compute_bank_statistics
from scenegen.bank.reader import Bank, open_bank
from scenegen.classes import SPLITS, STARSS_CLASSES, Classes, read_classes
from scenegen.support.errors import ScenegenError, format_count, format_names, suggest_alternative
from scenegen.support.filesystem import format_bytes, get_free_bytes


def _print_notices(bank: Bank) -> None:
    """Print a notice if `bank` has classes without training clips, or contains synthetic sounds."""
    clips_by_class = bank.group_clips_by_class("train")
    if missing := [name for class_id, name in enumerate(bank.classes.names) if class_id not in clips_by_class]:
        remedy = "" if bank.classes.is_custom else "; omit these classes from a recipe's clips.classes"
        print(f"The bank has no training clips of {format_names(missing)}{remedy}.")
    if bank.synthetic:
        print(bank_format.SYNTHETIC_NOTICE)


def _parse_classes_option(option: Path | None) -> Classes | None:
    """Return the classes that --classes specifies, or None if they are to be inferred from the recordings."""
    if option is None:
        return STARSS_CLASSES
    return None if str(option).lower() == "auto" else read_classes(option)


def run_build(args: Namespace) -> int:
    """Build a bank, and print its size and the excluded recordings."""
    from scenegen.bank.build import build_bank, format_exclusions
    from scenegen.bank.sources import list_recordings

    corpora, starter = args.corpora, args.starter
    if not (corpora or starter or args.folder or args.manifest):
        starter = not any(Path(DEFAULT_CORPORA).glob("[!.]*"))
        corpora = None if starter else Path(DEFAULT_CORPORA)
        if starter:
            print(f"No corpora were found in {DEFAULT_CORPORA}; building the starter bank of synthetic sounds.")
    if args.labels and not corpora:
        raise ScenegenError("--labels maps the labels of the public corpora to classes, so it requires --corpora DIR")
    recordings, classes = list_recordings(
        corpora_directory=corpora,
        manifests=args.manifest,
        directories=args.folder,
        include_starter=starter,
        classes=_parse_classes_option(args.classes),
        label_table=args.labels,
        default_license=args.license,
        commercial_only=args.commercial,
    )
    bank, is_built = build_bank(recordings, args.out, classes=classes, replace=args.replace, worker_count=args.workers)
    exclusions = [Exclusion(**row) for row in bank.iter_table_rows(bank_format.EXCLUSIONS_FILE)]
    if unusable := [exclusion for exclusion in exclusions if exclusion.reason in UNUSABLE_REASONS]:
        print(f"Unusable files, skipped: {len(unusable):,}\n{format_exclusions(unusable)}", file=sys.stderr)
    if leaks := [exclusion for exclusion in exclusions if exclusion.reason == bank_format.LEAKAGE_REASON]:
        print(
            f"Excluded to prevent leakage between splits: {len(leaks):,}\n{format_exclusions(leaks)}", file=sys.stderr
        )
    print(
        f"{'Built' if is_built else 'Up to date:'} {args.out}, with {len(bank):,} clips "
        f"({bank.summary['hours']:.2f} h) of {format_count(len(bank.classes), 'class', 'classes')} "
        f"(sources: {', '.join(bank.summary['corpora'])})."
    )
    if exclusions:
        print(
            f"Excluded recordings: {len(exclusions):,}. See {args.out / bank_format.EXCLUSIONS_FILE} for the reasons."
        )
    if bank.summary["scenegen_bank"] < bank_format.FORMAT_VERSION:
        print(
            "The bank has an older format. It was not rebuilt, so that its stores can still be extended and repaired. "
            "Rebuilding with --replace or another --out reads more audio formats, and assigns duplicate "
            "recordings to the same split."
        )
    _print_notices(bank)
    return 0


def run_info(args: Namespace) -> int:
    """Print the statistics of a bank as tables or JSON."""
    bank = open_bank(args.location)
    statistics = compute_bank_statistics(bank)
    if args.json:
        print(json.dumps(statistics, indent=2))
        return 0
    print(
        f"{bank.location}: {statistics['clips']:,} clips, {statistics['hours']:.2f} h, "
        f"fingerprint {bank.fingerprint[:16]}"
    )
    for heading in ("class", "corpus", "split", "license"):
        columns = ["clips", *SPLITS] if heading != "split" else ["clips"]
        print(f"\n{heading:32}{'hours':>9}" + "".join(f"{column:>12}" for column in columns))
        for name, row in statistics[f"by_{heading}"].items():
            print(f"{name:32}{row['hours']:9.2f}" + "".join(f"{row[column]:12,}" for column in columns))
    if statistics["left_out"]:
        print(f"\nExcluded recordings, listed in {bank.directory / bank_format.EXCLUSIONS_FILE}")
        for row in statistics["left_out"]:
            print(f"{row['corpus']:16}{row['recordings']:9,}  {row['reason']}")
    print()
    _print_notices(bank)
    return 0


def run_download(args: Namespace) -> int:
    """Download the requested corpora that are missing, after the user accepts their sizes and licenses."""
    from scenegen.bank.download import download_corpus, read_download_catalog

    catalog = read_download_catalog(args.urls)
    missing_corpora = {}
    for name in map(str.lower, args.names or catalog):
        if name not in catalog:
            raise ScenegenError(f"'{name}' is not a corpus; {suggest_alternative(name, catalog)}")
        corpus = catalog[name]
        if any((args.corpora / name).glob("*")):
            print(f"{corpus.title} is already in {args.corpora / name}.")
        else:
            print(f"{corpus.title}: about {format_bytes(corpus.gigabytes * 1e9)}. License: {corpus.license}.")
            missing_corpora[name] = corpus
    if missing_corpora:
        download_bytes = sum(corpus.gigabytes for corpus in missing_corpora.values()) * 1e9
        print(
            f"The download is {format_bytes(download_bytes)}, "
            f"and needs up to {format_bytes(3 * download_bytes)} when extracted; "
            f"{args.corpora} has {format_bytes(get_free_bytes(args.corpora))} free.",
            flush=True,
        )
        if not args.yes and not (sys.stdin.isatty() and input("Continue? [y/N] ").strip().lower() in ("y", "yes")):
            raise ScenegenError("nothing was downloaded; add --yes to accept these sizes and licenses")
    for name, corpus in missing_corpora.items():
        download_corpus(name, corpus, args.corpora)
    print(
        f"To build the bank, run `make sourcebank CORPORA={args.corpora}`. "
        "The archives in that directory can be deleted."
    )
    return 0
