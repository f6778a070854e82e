"""Extraction of single-file and multipart zip archives, confined to the output directory."""

import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path, PurePosixPath

from stream_unzip import UnzipError, stream_unzip

from scenegen.support.errors import ScenegenError

# Limit on the extracted size, beyond the first gigabyte, as a multiple of the archive size. Audio expands by a factor
# of about 2.
MAX_EXPANSION_RATIO = 50
_BLOCK_BYTES = 1 << 20
_MULTIPART_SIGNATURE = b"PK\x07\x08"

ArchiveMembers = Iterator[tuple[str, Iterable[bytes]]]


def _iter_members(path: Path) -> ArchiveMembers:
    """Yield the name and the content blocks of each member of a single-file archive."""
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            with archive.open(member) as file:
                yield member.filename, iter(partial(file.read, _BLOCK_BYTES), b"")


def _iter_multipart_members(part_paths: Sequence[Path]) -> ArchiveMembers:
    """Yield the name and the content blocks of each member of a multipart archive, which zipfile cannot read.

    The parts are read in order as one stream, so no concatenated copy is written.
    """

    def iter_blocks() -> Iterator[bytes]:
        for part_path in part_paths:
            with part_path.open("rb") as file:
                if part_path == part_paths[0]:
                    yield file.read(len(_MULTIPART_SIGNATURE)).removeprefix(_MULTIPART_SIGNATURE)
                yield from iter(partial(file.read, _BLOCK_BYTES), b"")

    for name, _, content in stream_unzip(iter_blocks()):
        yield name.decode(errors="replace"), content


def extract_archive(
    part_paths: Sequence[Path], output_directory: Path, report_progress: Callable[[int], object] = int
) -> None:
    """Extract the archive that consists of `part_paths`, in that order, into `output_directory`.

    Symbolic links are written as regular files, so they cannot point outside the directory. `report_progress` is called
    with the size in bytes of each written block.
    """
    remaining_bytes = 10**9 + MAX_EXPANSION_RATIO * sum(part_path.stat().st_size for part_path in part_paths)
    try:
        for name, content in (
            _iter_members(part_paths[0]) if len(part_paths) == 1 else _iter_multipart_members(part_paths)
        ):
            member = PurePosixPath(name.replace("\\", "/"))
            if member.is_absolute() or ".." in member.parts:
                raise ScenegenError(
                    f"cannot extract {part_paths[-1]}: the member '{name}' would be written outside {output_directory}"
                )
            output_path = output_directory / member
            if name.endswith("/"):
                list(content)  # The stream advances only after the current member has been read.
                continue
            output_path.parent.mkdir(parents=True, exist_ok=True)
            with output_path.open("wb") as file:
                for block in content:
                    if (remaining_bytes := remaining_bytes - len(block)) < 0:
                        raise ScenegenError(
                            f"cannot extract {part_paths[-1]}: its content exceeds the limit of {MAX_EXPANSION_RATIO} "
                            "times the archive size"
                        )
                    report_progress(file.write(block))
    except (zipfile.BadZipFile, zlib.error, EOFError, UnzipError) as error:
        raise ScenegenError(
            f"{part_paths[-1]} is not a valid zip archive: {error!r}; delete it and download it again"
        ) from None
