"""Mapping of the class names in directories, manifests and corpora to class ids."""

import unicodedata
from collections.abc import Iterable
from dataclasses import replace

from scenegen.bank.format import Exclusion
from scenegen.bank.recordings import Recording
from scenegen.classes import (
    INTERFERER,
    INTERFERER_NAMES,
    STARSS_CLASSES,
    Classes,
    UnknownClassError,
    is_standard_name,
    make_classes,
    normalize_class_name,
)

AUTO_CLASSES_HINT = "add --classes auto to define the classes from the names in the input"

ListedItems = list[Recording | Exclusion]


class ClassMapper:
    """Maps names to the ids of `classes`. If `classes` is None (`--classes auto`), each new name defines a class."""

    def __init__(self, classes: Classes | None = STARSS_CLASSES) -> None:
        self.classes = classes
        self._discovered: dict[str, tuple[int, str]] = {}  # Maps a lookup key to the provisional id and the name.

    def find_class_id(self, name: str) -> int | None:
        """Return the id of the class `name`, or None if it is unknown. Ids of discovered classes are provisional."""
        if self.classes:
            return self.classes.find_id(name)
        name = unicodedata.normalize("NFC", name.strip())
        if (key := normalize_class_name(name)) in (str(INTERFERER), *INTERFERER_NAMES):
            return INTERFERER
        # Only the standard names have known variants. `make_classes` rejects other near-duplicates, such as Am and AM.
        return self._discovered.setdefault(key if is_standard_name(name) else name, (len(self._discovered), name))[0]

    def get_class_id(self, text: str) -> int:
        """Return the id for a class name or number. Raise UnknownClassError if there is no such class."""
        try:
            class_id = self.classes.parse_id(text) if self.classes else self.find_class_id(text)
        except UnknownClassError as error:
            raise UnknownClassError(f"{error} ({AUTO_CLASSES_HINT})") from None
        assert class_id is not None
        return class_id

    def finalize_class_ids(self, listing: Iterable[Recording | Exclusion]) -> tuple[ListedItems, Classes]:
        """Return the items with their final class ids, and the classes.

        Discovered classes are sorted by name, and those without a recording are dropped.
        """
        items = list(listing)
        used_ids = {item.class_id for item in items if isinstance(item, Recording)}
        if self.classes or not used_ids:
            return items, self.classes or STARSS_CLASSES
        provisional_ids = {
            name: provisional_id for provisional_id, name in self._discovered.values() if provisional_id in used_ids
        }
        sorted_names = (
            sorted(provisional_ids, key=int)
            if all(name.isdecimal() for name in provisional_ids)
            else sorted(provisional_ids)
        )
        final_ids = {INTERFERER: INTERFERER} | {
            provisional_ids[name]: class_id for class_id, name in enumerate(sorted_names)
        }
        items = [
            replace(item, class_id=final_ids[item.class_id]) if isinstance(item, Recording) else item for item in items
        ]
        return items, make_classes(sorted_names, "--classes auto")
