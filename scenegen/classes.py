"""Sound event classes and dataset splits, with the parsing of their names."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from scenegen.support.csv_io import normalize_name, read_text
from scenegen.support.errors import ScenegenError, suggest_alternative

CLASS_NAMES = (
    "female_speech",
    "male_speech",
    "clapping",
    "telephone",
    "laughter",
    "domestic_sounds",
    "footsteps",
    "door",
    "music",
    "musical_instrument",
    "water_tap",
    "bell",
    "knock",
)
MAX_CLASSES = 10_000
CLASSES_FILE = "classes.txt"  # Stored with labels or predictions that have custom classes.
INTERFERER = -1
INTERFERER_NAMES = ("interferer", "interferers")
SPLITS = ("train", "validation", "test")
SPLIT_NAMES = {split: split for split in SPLITS} | {
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "testing": "test",
    "eval": "test",
}

_SPEECH_CLASSES = ("female_speech", "male_speech")
_HUMAN_CLASSES = (*_SPEECH_CLASSES, "clapping", "laughter", "footsteps")
# The spellings in STARSS23, its evaluators, the DCASE generator, SpatialScaper and FSD50K.
_ALIASES = {
    "female_speech": ["Female speech, woman speaking", "Female_speech_and_woman_speaking"],
    "male_speech": ["Male speech, man speaking", "Male_speech_and_man_speaking"],
    "footsteps": ["Walk, footsteps", "Walk_and_footsteps"],
    "door": ["doorCupboard", "Door, open or close", "Door open/close"],
    "musical_instrument": ["musicInstrument"],
    "water_tap": ["Water tap, faucet", "Water_tap_and_faucet"],
}
_SPELLINGS = [[normalize_name(spelling) for spelling in (name, *_ALIASES.get(name, []))] for name in CLASS_NAMES]
_STANDARD_KEYS = frozenset(INTERFERER_NAMES).union(*_SPELLINGS)
# Separators between words. Those between digits, as in 1_11, and a minus sign, as in C-1 or A-, are significant.
_WORD_SEPARATOR = re.compile(r"(?<=[^\d ]) | (?=[^\d ])|(?<=[^\W_])-(?=[^\W\d_])")


def is_standard_name(name: str) -> bool:
    """Return whether `name` spells a STARSS23 class or the interferers. A symbol at either end is significant."""
    text = name.strip().strip("_.()'\"")
    return normalize_name(text) in _STANDARD_KEYS and text[0].isalnum() and text[-1].isalnum()


@lru_cache(maxsize=1 << 15)
def normalize_class_name(name: str) -> str:
    """Return the key by which class names are compared. It ignores only letter case and word separators.

    >>> [normalize_class_name(name) for name in ("Dog bark", "dog_bark", "C", "C#", "C-1", "Door open/close")]
    ['dogbark', 'dogbark', 'c', 'c#', 'c-1', 'dooropenclose']
    """
    if is_standard_name(name):
        return normalize_name(name)
    words = unicodedata.normalize("NFC", name).lower().replace("_", " ").split()
    return _WORD_SEPARATOR.sub("", " ".join(words))


class UnknownClassError(ValueError):
    pass


@dataclass(frozen=True)
class Classes:
    """The classes of a bank and of all data derived from it. A class's ID is its index in `names`."""

    names: tuple[str, ...] = CLASS_NAMES

    def __len__(self) -> int:
        return len(self.names)

    @property
    def is_custom(self) -> bool:
        return self.names != CLASS_NAMES

    @property
    def dtype(self) -> str:
        """The dtype of the field `class_id`. It also indicates whether an example has custom classes."""
        return "int16" if self.is_custom else "int8"

    @cached_property
    def _id_by_name(self) -> dict[str, int]:
        ids = {normalize_class_name(name): class_id for class_id, name in enumerate(self.names)}
        for spellings in _SPELLINGS:
            if matches := [spelling for spelling in spellings if spelling in ids]:
                ids = dict.fromkeys(spellings, ids[matches[0]]) | ids
        return ids | dict.fromkeys(INTERFERER_NAMES, INTERFERER)

    def find_id(self, name: str) -> int | None:
        """Return the ID for any spelling of a class name, INTERFERER for an interferer, or None for an unknown name."""
        return self._id_by_name.get(normalize_class_name(name))

    def parse_id(self, text: str) -> int:
        """Return the ID for a class name or a decimal ID. Raise UnknownClassError for any other `text`."""
        if text.strip() == str(INTERFERER):
            return INTERFERER
        if (class_id := self.find_id(text)) is not None:
            return class_id
        is_id = text.strip().isdecimal() and len(text) < 9 and int(text) < len(self)
        # If all names are numbers, any other number is an unknown name. As an ID it would select the wrong class.
        if is_id and not all(name.isdecimal() for name in self.names):
            return int(text)
        raise UnknownClassError(f"'{text}' is not a class; {suggest_alternative(text.lower(), self.names)}")

    def get_name(self, class_id: int) -> str:
        return INTERFERER_NAMES[0] if class_id == INTERFERER else self.names[class_id]

    def _find_ids(self, names: Iterable[str]) -> tuple[int, ...]:
        return tuple(class_id for class_id in map(self.find_id, names) if class_id is not None)

    @cached_property
    def speech_ids(self) -> tuple[int, ...]:
        """The IDs of the speech classes. A person emits only one of them."""
        return self._find_ids(_SPEECH_CLASSES)

    @cached_property
    def human_ids(self) -> tuple[int, ...]:
        """The IDs of the classes that a person emits: speech, clapping, laughter and footsteps."""
        return self._find_ids(_HUMAN_CLASSES)


STARSS_CLASSES = Classes()


def make_classes(names: Iterable[str], origin: object) -> Classes:
    """Validate a user's class `names`, and return them as Classes. Error messages start with `origin`."""
    name_by_key: dict[str, str] = {}
    for name in names:
        key = normalize_class_name(name)
        has_control_character = any(unicodedata.category(char) in ("Cc", "Cs", "Zl", "Zp") for char in name)
        if key in ("", str(INTERFERER), *INTERFERER_NAMES) or has_control_character:
            raise ScenegenError(
                f"{origin}: {name!r} cannot be the name of a class, because it is empty, "
                "contains a control character, or is reserved for interferers"
            )
        if key in name_by_key:
            raise ScenegenError(
                f"{origin}: '{name_by_key[key]}' and '{name}' would be the same class, "
                "because letter case and word separators are ignored; rename one"
            )
        name_by_key[key] = name
    if not 1 <= len(name_by_key) <= MAX_CLASSES:
        raise ScenegenError(f"{origin} lists {len(name_by_key):,} classes; expected 1 to {MAX_CLASSES:,}")
    return Classes(tuple(name_by_key.values()))


def _parse_class_line(line: str) -> str:
    """Return the name on a line of a class file, or '' for a comment. Spreadsheets add separators and quotes."""
    text = line.strip().rstrip(",;").strip()
    if len(text) > 1 and text[0] == text[-1] == '"':
        return text[1:-1].replace('""', '"').strip()
    return "" if text.startswith("#") else text


def read_classes(path: Path) -> Classes:
    """Read a name from each line that is neither empty nor a comment, which starts with an unquoted #."""
    return make_classes(filter(None, map(_parse_class_line, read_text(path).splitlines())), path)


def serialize_classes(classes: Classes) -> bytes:
    """Return the content of a class file. A name is quoted if `read_classes` would otherwise change or skip it."""
    lines = (name if _parse_class_line(name) == name else '"' + name.replace('"', '""') + '"' for name in classes.names)
    return "".join(f"{line}\n" for line in lines).encode()


def validate_same_classes(origin_a: object, classes_a: Classes, origin_b: object, classes_b: Classes) -> None:
    """Raise ScenegenError if two inputs that are used together, such as a checkpoint and data, differ in classes."""
    name_pairs = enumerate(zip(classes_a.names, classes_b.names, strict=False))
    if mismatches := [(class_id, a, b) for class_id, (a, b) in name_pairs if classes_b.find_id(a) != class_id]:
        cause = "class {} is '{}' in the first and '{}' in the second".format(*mismatches[0])
    elif len(classes_a) != len(classes_b):
        cause = f"the first has {len(classes_a):,} classes and the second {len(classes_b):,}"
    else:
        return
    raise ScenegenError(f"{origin_a} and {origin_b} have different classes: {cause}")


def name_to_split(name: str) -> str:
    if normalize_name(name) not in SPLIT_NAMES:
        raise ValueError(f"'{name}' is not a split; {suggest_alternative(name.lower(), SPLITS)}")
    return SPLIT_NAMES[normalize_name(name)]
