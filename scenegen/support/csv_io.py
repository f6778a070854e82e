"""CSV input and output.

`read_user_table` reads tables that were written by hand or by a spreadsheet: it detects the separator, and skips a
title and empty rows. `format_table` writes scenegen's tables, which `read_table` and `parse_table` read back.
"""

import csv
import io
import math
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from scenegen.support.errors import ScenegenError
from scenegen.support.filesystem import validate_is_file

MAX_TABLE_BYTES = 500_000_000
_MAX_HEADER_LINE = 50
_SEPARATORS = ",;\t|"
# A spreadsheet would evaluate a cell with such a prefix as a formula, so it is escaped with an apostrophe.
# A leading apostrophe is escaped too, which makes the escaping reversible.
_ESCAPED_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "'")

Record = tuple[int, list[str]]  # A line number and the cells of the row that starts there.


class CsvTable(NamedTuple):
    rows: dict[int, dict[str, str]]  # By line number. The cells of a column that the file lacks are empty.
    separator: str
    headings: dict[str, str]  # The file's heading for each requested column that it has.
    unused_columns: dict[str, str]  # The heading and the first non-empty value of each other column.


@lru_cache(maxsize=1 << 15)
def normalize_name(name: str) -> str:
    """Keep only the case-folded letters, combining marks and digits: 'Water tap' and 'waterTap' become 'watertap'."""
    characters = unicodedata.normalize("NFKC", name).casefold()
    return "".join(character for character in characters if unicodedata.category(character)[0] in "LMN")


def read_text(path: Path) -> str:
    """Return the content of a UTF-8 table file, without its byte order mark."""
    validate_is_file(path)
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise ScenegenError(f"{path}: the file is larger than the limit of {MAX_TABLE_BYTES:,} bytes for a table")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ScenegenError(f"{path}: invalid UTF-8 at byte {error.start}; save it as 'CSV UTF-8'") from None


def parse_float(cell: str, path: Path, line: int) -> float:
    """Parse a finite number with a decimal point or a decimal comma. `path` and `line` are for the error message."""
    try:
        if math.isfinite(value := float(cell.replace(",", ".").replace("−", "-"))):
            return value
    except ValueError:
        pass
    raise ScenegenError(f"{path}, line {line}: {cell.strip()[:40]!r} is not a number")


def find_header(
    text: str, columns: Mapping[str, Sequence[str]], required_columns: Sequence[str]
) -> tuple[int, str, list[str], dict[str, int]] | None:
    """Return the line number, separator, headings and column indices of the header row, or None if there is none.

    `columns` maps each column to its accepted headings, in the form of `normalize_name` and in order of preference.
    """
    for line_number, line in enumerate(islice(io.StringIO(text), _MAX_HEADER_LINE), 1):
        for separator in _SEPARATORS:
            headings = next(csv.reader([line[:10_000]], delimiter=separator), [])
            names = list(map(normalize_name, headings))
            column_indices = {
                column: names.index(alias)
                for column, aliases in columns.items()
                for alias in reversed(aliases)  # The preferred alias is assigned last.
                if alias in names
            }
            if column_indices.keys() >= set(required_columns):
                return line_number, separator, headings, column_indices
    return None


def _parse_quoted_records(
    path: Path, lines: list[str], start_line: int, separator: str, column_count: int
) -> Iterator[Record]:
    # Without `strict`, an unclosed quotation mark would merge all following rows into one cell.
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    parsed_count = 0
    try:
        for cells in reader:
            # A cell may contain line breaks, but a continuation line with enough separators is probably a row.
            if any(line.count(separator) >= column_count - 1 for line in lines[parsed_count + 1 : reader.line_num]):
                raise csv.Error("a quoted cell extends over the following rows")
            yield start_line + parsed_count, cells
            parsed_count = reader.line_num
    except csv.Error as error:
        raise ScenegenError(
            f"{path}, line {start_line + parsed_count}: check its quotation marks, the row is not valid CSV ({error})"
        ) from None


def _split_tsv_line(line: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter="\t", skipinitialspace=True, strict=True))
    except csv.Error:
        return line.split("\t")


def _parse_records(path: Path, text: str, header_line: int, separator: str, column_count: int) -> list[Record]:
    lines = [line.rstrip(" \n") + "\n" for line in islice(io.StringIO(text), header_line, None)]
    try:
        return list(_parse_quoted_records(path, lines, header_line + 1, separator, column_count))
    except ScenegenError:
        if separator != "\t":
            raise
    # TSV files are often written without quoting, so that a quotation mark is a literal character.
    return list(enumerate(map(_split_tsv_line, lines), header_line + 1))


def read_user_table(
    path: Path, columns: Mapping[str, Sequence[str]], *, required_columns: Sequence[str] | None = None
) -> CsvTable:
    """Read `columns`, which is as for `find_header`, from a user's table. By default all columns are required."""
    text, required_columns = read_text(path), required_columns or list(columns)
    if not (header := find_header(text, columns, required_columns)):
        raise ScenegenError(f"{path}: found no header row with the columns {', '.join(required_columns)}")
    header_line, separator, headings, column_indices = header
    for index in column_indices.values():
        if list(map(normalize_name, headings)).count(normalize_name(headings[index])) > 1:
            raise ScenegenError(f"{path}, line {header_line}: two columns are called '{headings[index]}'; rename one")
    rows = {}
    unused_values = {
        index: "" for index, heading in enumerate(headings) if index not in column_indices.values() and heading.strip()
    }
    for line, cells in _parse_records(path, text, header_line, separator, len(headings)):
        cells = [cell.strip() for cell in cells]
        if any(cells[len(headings) :]):
            raise ScenegenError(
                f"{path}, line {line}: the row has {len(cells)} cells, but the header has {len(headings)}; "
                f"a value that contains {separator!r}, such as a decimal comma, needs quotation marks"
            )
        if any(cells) and cells != headings:
            cells += [""] * len(headings)
            rows[line] = {
                column: cells[column_indices[column]] if column in column_indices else "" for column in columns
            }
            unused_values = {index: value or cells[index] for index, value in unused_values.items()}
    used_headings = {column: headings[index].strip() for column, index in column_indices.items()}
    unused_columns = {headings[index].strip(): value for index, value in unused_values.items()}
    return CsvTable(rows, separator, used_headings, unused_columns)


def format_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Return CSV text in which the cells that a spreadsheet would evaluate as formulas are escaped."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(header)
    for row in rows:
        writer.writerow(
            [f"'{cell}" if isinstance(cell, str) and cell.startswith(_ESCAPED_PREFIXES) else cell for cell in row]
        )
    return text.getvalue()


def parse_table(lines: Iterable[str]) -> Iterator[dict[str, str]]:
    """Yield the unescaped rows of a table that `format_table` wrote."""
    for row in csv.DictReader(lines):
        yield {name: cell.removeprefix("'") for name, cell in row.items()}


def read_table(path: Path) -> Iterator[dict[str, str]]:
    """Yield the unescaped rows of a file that holds the output of `format_table`."""
    with path.open(encoding="utf-8", newline="") as file:
        yield from parse_table(file)
