"""The record that the readers of corpora, directories and manifests pass to the build."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from scenegen.bank.format import Exclusion
from scenegen.bank.licenses import UNKNOWN_LICENSE

USER_CORPORA = ("folder", "manifest")


@dataclass(frozen=True, slots=True)
class Recording:
    """An audio file, or a time range of one, with its class and metadata."""

    corpus: str
    source_id: str  # The identifier within the corpus.
    class_id: int
    group: str  # The speaker, song or original recording. All recordings of a group are in one split.
    path: Path | None  # None for a starter recording, which is synthesized from its `source_id`.
    license: str = UNKNOWN_LICENSE
    attribution: str = ""
    label: str = ""  # The original label in the corpus.
    split: str | None = None  # If None, the split is derived from a hash of the group name.
    # The user specified the split, so it applies even if the class then has no training clips.
    split_is_fixed: bool = False
    start_s: float = 0.0
    end_s: float | None = None
    silence_db: float = -80.0  # A segment is silent if its loudest 10 ms hop is below this level in dBFS.
    may_be_silent: bool = False  # Silence is not an error, as for the stem of an instrument that a song does not use.
    origin: str = ""  # The original recording that this one was cut from, if the manifest specifies it.

    def make_exclusion(self, reason: str, detail: str = "") -> Exclusion:
        """Return the row of left_out.csv that excludes this recording."""
        return Exclusion(self.corpus, str(self.path or self.source_id), reason, detail)


Listing = Iterator[Recording | Exclusion]
