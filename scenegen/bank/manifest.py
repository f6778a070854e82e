"""Import of the user's recordings from a manifest, which is a CSV or TSV file with one row for each recording."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import product
from pathlib import Path

from scenegen.bank.class_mapping import ClassMapper
from scenegen.bank.directory_import import normalize_path
from scenegen.bank.licenses import normalize_license
from scenegen.bank.recordings import Listing, Recording
from scenegen.classes import name_to_split
from scenegen.support.csv_io import CsvTable, normalize_name, read_user_table
from scenegen.support.errors import ScenegenError

_TIME_WORDS = {
    "start": ["start", "onset", "begin", "from", "tmin"],
    "end": ["end", "stop", "to", "tmax"],
    "offset": ["offset"],
    "duration": ["duration", "dur"],
}
_SECOND_UNITS, _MILLISECOND_UNITS = ("", "s", "sec", "secs", "seconds"), ("ms", "msec", "millis", "milliseconds")
# The first of these columns with a value determines the class. Names precede ids, because the ids of another corpus do
# not match the bank's.
_CLASS_COLUMNS = [
    *("class", "classname", "eventlabel", "eventclass", "soundclass", "label", "labels", "category"),
    *("classid", "classindex", "labelid"),
]
# A speech corpus without a class column has its classes in one of these.
_SEX_COLUMNS = ["sex", "gender", "speakersex", "speakergender"]
_SPEECH_CLASSES = dict.fromkeys(["f", "female", "femalefeminine", "woman"], "female_speech")
_SPEECH_CLASSES |= dict.fromkeys(["m", "male", "malemasculine", "man"], "male_speech")


def _make_time_headings(words: Sequence[str], units: Sequence[str]) -> list[str]:
    """Return normalized variants of time headings, such as those of `event_onset` and `start_time_seconds`."""
    forms = ("{}", "{}time", "time{}", "t{}")
    prefixes = ("", "segment", "seg", "event", "clip")
    return [prefix + form.format(word) + unit for prefix, word, form, unit in product(prefixes, words, forms, units)]


_COLUMNS = {
    "path": [
        *("path", "filepath", "file", "filename", "fname", "audio"),
        *("audiopath", "audiofile", "audiofilename", "audiofilepath", "wav", "wavpath", "slicefilename"),
        "originpath",
    ],
    "class": [*_CLASS_COLUMNS, *_SEX_COLUMNS],
    **{f"class as {name}": [name] for name in _CLASS_COLUMNS},
    **{column: _make_time_headings(words, _SECOND_UNITS) for column, words in _TIME_WORDS.items()},
    **{f"{column} in ms": _make_time_headings(words, _MILLISECOND_UNITS) for column, words in _TIME_WORDS.items()},
    "split": ["split", "subset", "set", "partition"],
    "license": ["license", "licence", "cliplicense", "licenseurl", "licenceurl"],
    "attribution": ["attribution", "credit", "author", "uploader"],
    "group": ["group", "speaker", "speakerid"],
    "freesound": ["freesoundid", "fsid"],
    "origin": ["srcfile", "sourcefile", "clientid", "ytid", "youtubeid"],
}
# An unrecognized time column is an error, because ignoring it would import entire files instead of segments.
_TIME_HEADING = re.compile(
    r"\b(start|end|stop|onset|offset|begin|segment$|time|timestamp|t[012]\b|in point|out point)", re.IGNORECASE
)


def _parse_seconds(text: str, separator: str) -> float | None:
    """Parse a time such as `1.5`, `1,5` or `0:01.5` to seconds. Return None for an empty cell."""
    if not text:
        return None
    if separator != ";" and re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise ValueError(
            f"the time '{text}' is ambiguous; write {text.replace(',', '.')} or {text.replace(',', '')}, in seconds"
        )
    match = re.fullmatch(r"(?:(?:(\d+):)?(\d+):)?((?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d\d?)?) ?s?", text.lower())
    if not match:
        raise ValueError(f"'{text}' is not a valid time; expected seconds, such as 1.5")
    return 3600 * int(match[1] or 0) + 60 * int(match[2] or 0) + float(match[3].replace(",", "."))


def _parse_time_column(row: dict[str, str], column: str, separator: str) -> float | None:
    """Return the time in seconds from `column` or from its variant in milliseconds, or None if both are empty."""
    if (milliseconds := _parse_seconds(row[f"{column} in ms"], separator)) is not None and not row[column]:
        return milliseconds / 1000
    return _parse_seconds(row[column], separator)


def _parse_segment(row: dict[str, str], separator: str) -> tuple[float, float | None]:
    """Return the start and the end of the row's segment in seconds. An end of None means the end of the file."""
    start_s, end_s, offset_s = (_parse_time_column(row, column, separator) for column in ("start", "end", "offset"))
    # "Offset" means the end if there is an onset, as in DCASE annotations, and otherwise the start.
    if start_s is None:
        start_s = offset_s
    elif end_s is None:
        end_s = offset_s
    if end_s is None and (duration_s := _parse_time_column(row, "duration", separator)):
        end_s = (start_s or 0) + duration_s
    if end_s is not None and end_s <= (start_s or 0):
        raise ValueError(f"the segment ends at {end_s:g} s; expected an end after its start at {start_s or 0:g} s")
    return start_s or 0.0, end_s


def _resolve_path(directory: Path, name: str) -> Path:
    """Return the path of `name` relative to `directory`, in the Unicode normalization form that exists on disk."""
    candidates = [directory / Path(unicodedata.normalize(form, name)).expanduser() for form in ("NFC", "NFD")]
    return next((path for path in candidates if path.exists()), candidates[0])


def _parse_class_id(row: dict[str, str], table: CsvTable, class_mapper: ClassMapper) -> int:
    """Return the row's class id. Raise ValueError if the class is missing, or if two class columns disagree."""
    if normalize_name(heading := table.headings["class"]) in _SEX_COLUMNS:
        if (sex := normalize_name(row["class"])) not in _SPEECH_CLASSES:
            raise ValueError(
                f"the column '{heading}' has '{row['class']}'; without a 'class' column it selects female or "
                "male speech, so it must be F or M"
            )
        return class_mapper.get_class_id(_SPEECH_CLASSES[sex])
    values = {column: row[column] for column in table.headings if column.startswith("class as") and row[column]}
    if not values:
        raise ValueError("the class column is empty; expected a class name or id")
    name_columns = [column for column, value in values.items() if not value.lstrip("-").isdecimal()]
    primary_column = "class as class" if "class as class" in values else (name_columns or list(values))[0]
    class_id = class_mapper.get_class_id(values[primary_column])
    for column in name_columns if class_mapper.classes else ():
        if class_mapper.find_class_id(values[column]) not in (None, class_id):
            raise ValueError(
                f"the columns '{table.headings[primary_column]}' and '{table.headings[column]}' specify different "
                f"classes, {values[primary_column]} and {values[column]}; rename the column that should be ignored"
            )
    return class_id


def _parse_split(text: str) -> str:
    """Parse a split's name, or that of a LibriSpeech subset such as train-clean-100, train-360 or dev-other."""
    if match := re.fullmatch(r"(train|dev|test)(?:[-_](?:clean|other|\d+))+", text.lower()):
        return "validation" if match[1] == "dev" else match[1]
    return name_to_split(text)


def _parse_origin(row: dict[str, str]) -> str:
    """Return the key of the original recording that the row's file was cut from, or an empty string."""
    if row["freesound"]:
        return f"freesound:{row['freesound']}"
    return row["origin"] and f"origin:{row['origin']}"


def _parse_recording(row: dict[str, str], directory: Path, table: CsvTable, class_mapper: ClassMapper) -> Recording:
    if not row["path"]:
        raise ValueError("the path column is empty; expected the path of an audio file")
    name = normalize_path(Path(row["path"].replace("\\", "/")))
    # The files of UrbanSound8K are already segments. Its times refer to the original recordings, and are ignored.
    is_slice = normalize_name(table.headings["path"]) == "slicefilename"
    start_s, end_s = (0.0, None) if is_slice else _parse_segment(row, table.separator)
    return Recording(
        "manifest",
        name,
        _parse_class_id(row, table, class_mapper),
        f"group:{normalize_name(row['group'])}" if row["group"] else f"file:{name.removesuffix(Path(name).suffix)}",
        _resolve_path(directory, name),
        normalize_license(row["license"]),
        attribution=unicodedata.normalize("NFC", row["attribution"]),
        split=_parse_split(row["split"]) if row["split"] else None,
        split_is_fixed=bool(row["split"]),
        start_s=start_s,
        end_s=end_s,
        origin=_parse_origin(row),
    )


def _is_time_column(heading: str, value: str) -> bool:
    """Return whether a column with this `heading` and first `value` appears to contain segment times."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", heading)
    return bool(_TIME_HEADING.search(words) and re.fullmatch(r"[\[(]?[\d.,:; -]+ ?(m?s)?[\])]?", value)) and (
        not re.fullmatch(r"\d{4}-\d\d-\d\d.*|\d\d?\.\d\d?\.\d{4}.*", value)  # A date is not a segment time.
    )


def list_manifest_recordings(path: Path, class_mapper: ClassMapper | None = None) -> Listing:
    """Yield a recording for each row of the manifest at `path`. Audio paths are relative to its directory."""
    table = read_user_table(path, _COLUMNS, required_columns=["path", "class"])
    for heading, value in table.unused_columns.items():
        if _is_time_column(heading, value):
            raise ScenegenError(
                f"{path}: cannot use the column '{heading}', which appears to contain times; specify segments in the "
                "columns start and end, in seconds, or rename the column if it is unrelated"
            )
        # Otherwise --license and --commercial would silently ignore the licenses in this column.
        if re.search("licen[cs]|rights", normalize_name(heading)) and not any(
            row["license"] for row in table.rows.values()
        ):
            raise ScenegenError(
                f"{path}: the column '{heading}' appears to contain licenses; if it does, rename it to license"
            )
    if not table.rows:
        raise ScenegenError(f"{path} has no rows below its header")
    previous_values: dict[tuple[object, ...], tuple[int, object]] = {}
    for line_number, row in table.rows.items():
        try:
            recording = _parse_recording(row, path.parent, table, class_mapper or ClassMapper())
            attributes: dict[tuple[object, ...], object] = {
                ("class", recording.source_id, recording.start_s, recording.end_s): recording.class_id
            }
            attributes["group", recording.source_id] = recording.group
            if recording.split:
                attributes["split", recording.group] = recording.split
            for key, attribute in attributes.items():
                previous_line_number, previous_attribute = previous_values.setdefault(key, (line_number, attribute))
                if previous_attribute != attribute:
                    raise ValueError(
                        f"line {previous_line_number} assigns a different {key[0]} to the same recording or group "
                        f"({recording.source_id}); "
                        "use the same value in both rows"
                    )
        except (ValueError, RuntimeError) as error:
            raise ScenegenError(f"{path}, line {line_number}: {error}") from None
        yield recording
