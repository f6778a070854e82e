"""Mapping of corpus labels to classes, by the built-in tables or by the user's table."""

from pathlib import Path

from scenegen.bank.class_mapping import ClassMapper
from scenegen.classes import UnknownClassError, normalize_class_name
from scenegen.support.csv_io import normalize_name, read_user_table
from scenegen.support.errors import ScenegenError
from scenegen.support.filesystem import get_shipped_directory

_COLUMNS = {"label": ["label", "labels"], "class": ["class", "classname", "classid"]}
_NO_CLASS = ("", "none")


def _read_label_table(path: Path) -> dict[str, tuple[int, str]]:
    """Return the line number and the class name of each label that has a class, keyed by the normalized label."""
    table: dict[str, tuple[int, str]] = {}
    for line_number, row in read_user_table(path, _COLUMNS).rows.items():
        previous_line_number, class_name = table.setdefault(normalize_name(row["label"]), (line_number, row["class"]))
        if normalize_class_name(class_name) != normalize_class_name(row["class"]):
            raise ScenegenError(
                f"{path}, line {line_number}: the label '{row['label']}' has the class '{row['class']}', but line "
                f"{previous_line_number} assigns it '{class_name}'; "
                "assign each label to one class"
            )
    return {
        label: (line_number, class_name)
        for label, (line_number, class_name) in table.items()
        if class_name.lower() not in _NO_CLASS
    }


def resolve_label_table(path: Path) -> Path:
    """Return the built-in table that `path` names, as in `--labels fsd50k_leaves`, or else `path` itself."""
    builtin_path = get_shipped_directory("manifests") / path.with_suffix(".csv").name
    return (
        builtin_path if not path.exists() and path.parent.name in ("", "manifests") and builtin_path.is_file() else path
    )


class LabelMapper:
    """Maps corpus labels to class ids. The user's table, if any, replaces the built-in tables of all corpora."""

    def __init__(self, class_mapper: ClassMapper, table_path: Path | None) -> None:
        self._class_mapper = class_mapper
        self._user_class_ids = (
            None if table_path is None else self._read_user_class_ids(resolve_label_table(table_path))
        )
        self._builtin_class_ids: dict[str, dict[str, int | None]] = {}

    def _read_user_class_ids(self, path: Path) -> dict[str, int]:
        class_ids = {}
        for label, (line_number, class_name) in _read_label_table(path).items():
            try:
                class_ids[label] = self._class_mapper.get_class_id(class_name)
            except UnknownClassError as error:
                raise ScenegenError(f"{path}, line {line_number}: {error}") from None
        return class_ids

    def find_class_id(self, corpus: str, label: str) -> int | None:
        """Return the class id of `label`, or None if recordings with that label are excluded."""
        if self._user_class_ids is not None:
            return self._user_class_ids.get(normalize_name(label))
        if corpus not in self._builtin_class_ids:
            table = _read_label_table(get_shipped_directory("manifests") / f"{corpus}_labels.csv")
            self._builtin_class_ids[corpus] = {
                key: self._class_mapper.find_class_id(name) for key, (_, name) in table.items()
            }
        return self._builtin_class_ids[corpus].get(normalize_name(label))
