"""Resumable download and extraction of the corpora, tolerant of dropped connections and rate limits."""

import hashlib
import os
import time
from collections import defaultdict
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from pathlib import Path
from typing import Annotated

import requests
from pydantic import Field

from scenegen import __version__
from scenegen.bank.archives import extract_archive
from scenegen.settings.loading import read_settings, validate_settings
from scenegen.settings.section import Section
from scenegen.support.errors import ScenegenError
from scenegen.support.filesystem import get_shipped_directory, lock_file
from scenegen.support.progress import create_progress_bar, print_status

RETRY_DELAYS_S = (1, 3, 10)  # Delays after consecutive attempts that receive no new bytes.
MAX_WAIT_S = 7200  # Limit on consecutive waits that a server requests. Zenodo's rate limit is per hour.
_DEFAULT_WAIT_S = 60
_TIMEOUT_S = 60
_BLOCK_BYTES = 1 << 16
_FILE_NAME_PATTERN = r"^\w[\w .+-]*$"
# Zenodo rejects requests with a generic User-Agent.
_HEADERS = {"User-Agent": f"scenegen/{__version__}", "Accept-Encoding": "identity"}


def _get_file_size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _resume_download(url: str, partial_path: Path) -> None:
    """Request the bytes of `url` that `partial_path` lacks, and write them to it."""
    existing_bytes = _get_file_size(partial_path)
    headers = _HEADERS | ({"Range": f"bytes={existing_bytes}-"} if existing_bytes else {})
    with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT_S) as http_response:
        if existing_bytes and http_response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # The file is already complete. The caller verifies its checksum.
        http_response.raise_for_status()
        # A server may ignore the Range header. The existing bytes are then overwritten in place, so that they are not
        # lost if the connection drops.
        start_offset = existing_bytes if http_response.status_code == HTTPStatus.PARTIAL_CONTENT else 0
        content_length = http_response.headers.get("Content-Length", "")
        total_bytes = start_offset + int(content_length) if content_length.isdecimal() else None
        partial_path.touch()
        with (
            partial_path.open("r+b") as file,
            create_progress_bar(
                total_bytes, "B", initial=start_offset, unit_scale=True, desc=partial_path.stem
            ) as progress_bar,
        ):
            file.seek(start_offset)
            for block in http_response.iter_content(_BLOCK_BYTES):
                progress_bar.update(file.write(block))
            file.truncate()


def _parse_retry_delay_s(http_response: requests.Response | None) -> float | None:
    """Return the delay in seconds that an HTTP 429 or 503 response requests, or None if there is no such request."""
    if http_response is None or http_response.status_code not in (
        HTTPStatus.TOO_MANY_REQUESTS,
        HTTPStatus.SERVICE_UNAVAILABLE,
    ):
        return None
    retry_after, rate_limit_reset = (
        http_response.headers.get(name, "").strip() for name in ("Retry-After", "X-RateLimit-Reset")
    )
    if retry_after.isdecimal():
        return int(retry_after)
    with suppress(ValueError):
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    if rate_limit_reset.isdecimal():  # This is a Unix timestamp, as Zenodo sends it, or a number of seconds.
        return int(rate_limit_reset) - time.time() if int(rate_limit_reset) > 10**9 else int(rate_limit_reset)
    return _DEFAULT_WAIT_S if http_response.status_code == HTTPStatus.TOO_MANY_REQUESTS else None


def _download_with_retries(url: str, partial_path: Path) -> None:
    """Download `url` to `partial_path`, retrying after errors. An attempt that receives data resets the limits."""
    retry_delays_s, waited_s = list(RETRY_DELAYS_S), 0.0
    while True:
        previous_size = _get_file_size(partial_path)
        try:
            return _resume_download(url, partial_path)
        except requests.RequestException as error:
            requested_delay_s = _parse_retry_delay_s(error.response)
            if _get_file_size(partial_path) > previous_size:
                retry_delays_s, waited_s = list(RETRY_DELAYS_S), 0.0
            elif requested_delay_s is not None and (waited_s := waited_s + max(requested_delay_s, 1)) <= MAX_WAIT_S:
                print_status(
                    f"{url}: the server is busy or rate-limited; retrying in {max(requested_delay_s, 1):.0f} s."
                )
                time.sleep(max(requested_delay_s, 1))
            elif requested_delay_s is None and retry_delays_s:
                time.sleep(retry_delays_s.pop(0))
            else:
                raise ScenegenError(f"cannot download {url}: {error}. Run the same command again to resume") from None


def _has_checksum(path: Path, checksum: str) -> bool:
    algorithm, _, expected_digest = checksum.partition(":")
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest() == expected_digest.lower()


def download_file(url: str, output_path: Path, checksum: str) -> None:
    """Download `url` to `output_path` and verify its `checksum`, such as `md5:0f3a...`.

    An existing file is verified, and is never replaced.
    """
    if output_path.exists():
        if not _has_checksum(output_path, checksum):
            raise ScenegenError(
                f"{output_path} does not have the expected checksum {checksum}; move or delete it to download it again"
            )
        return
    _download_with_retries(url, partial_path := output_path.with_name(f"{output_path.name}.part"))
    if not _has_checksum(partial_path, checksum):
        partial_path.unlink()
        raise ScenegenError(
            f"the download of {url} does not have the expected checksum {checksum}, and was deleted; "
            "run the same command again to retry"
        )
    partial_path.rename(output_path)


class CorpusFile(Section):
    """An archive of a corpus, or one part of a multipart archive."""

    name: Annotated[str, Field(pattern=_FILE_NAME_PATTERN)]
    url: str
    checksum: Annotated[str, Field(pattern=r"^(md5|sha1|sha256):[0-9a-fA-F]+$")]


class Corpus(Section):
    """An entry of the download catalog."""

    title: str
    gigabytes: float
    license: str
    files: tuple[CorpusFile, ...]


class _DownloadCatalog(Section):
    corpora: dict[Annotated[str, Field(pattern=_FILE_NAME_PATTERN)], Corpus]


def read_download_catalog(path: str | None) -> dict[str, Corpus]:
    """Return the corpora of the YAML file at `path` by name, or those of manifests/downloads.yaml if it is None."""
    settings = read_settings(
        path or get_shipped_directory("manifests") / "downloads.yaml", get_shipped_directory("manifests")
    )
    return validate_settings(_DownloadCatalog, {"corpora": settings}, path or "downloads.yaml").corpora


def download_corpus(name: str, corpus: Corpus, root: Path) -> None:
    """Download the archives of `corpus` to `root`, and extract them to `root/name`, which is created atomically."""
    staging_directory = root / f".{name}.unpacking"
    staging_directory.mkdir(parents=True, exist_ok=True)
    with lock_file(staging_directory / ".lock", busy_message=f"another download is writing {root / name}"):
        archives = defaultdict(list)
        # The parts .z01, .z02, ... must precede .zip.
        for corpus_file in sorted(corpus.files, key=lambda file: file.name):
            download_file(corpus_file.url, root / corpus_file.name, corpus_file.checksum)
            archives[Path(corpus_file.name).stem].append(root / corpus_file.name)
        for stem, part_paths in archives.items():
            if not (marker_path := staging_directory / f".{stem}.done").exists():
                with create_progress_bar(None, "B", unit_scale=True, desc=f"Extracting {stem}") as progress_bar:
                    extract_archive(part_paths, staging_directory, progress_bar.update)
                os.sync()
                marker_path.touch()
        staging_directory.rename(root / name)
