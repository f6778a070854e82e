"""The clips available to a recipe: those of its bank, followed by the audio files that the recipe references."""

import csv
import hashlib
import io
import math
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from scenegen.bank.clips import read_untrimmed_clip
from scenegen.bank.format import FILE_CORPUS, HOPS_PER_S, ClipRow
from scenegen.bank.licenses import UNKNOWN_LICENSE
from scenegen.bank.passband import BIN_WIDTH_HZ, FULL_BAND_HZ, limit_envelope
from scenegen.bank.reader import Bank
from scenegen.classes import Classes
from scenegen.settings.file_references import FileReference
from scenegen.support.csv_io import format_table, parse_table
from scenegen.support.decoding import AudioFileError, open_audio
from scenegen.support.errors import ScenegenError, suggest_alternative

_CACHED_ENVELOPE_COUNT = 2**16  # This many envelopes take about 50 MB.


class RecipeAudioFile(NamedTuple):
    """An audio file that a recipe references, with its class."""

    file: FileReference
    class_id: int
    max_duration_s: float  # Audio beyond this duration is not read.


class ClipLibrary:
    """Access to clips by index. The bank's clips come first, followed by one clip for each of `files`."""

    def __init__(self, bank: Bank | None, classes: Classes, files: Sequence[RecipeAudioFile] = ()) -> None:
        self.bank, self.classes, self.files = bank, classes, tuple(files)
        self._bank_clip_count = len(bank) if bank else 0
        self._file_clips = list(map(self._read_file_clip, files))
        self._get_limited_envelope = lru_cache(_CACHED_ENVELOPE_COUNT)(self._compute_limited_envelope)
        self.location = bank.location if bank else "the recipe's files"
        self.synthetic = bool(bank and bank.synthetic)
        self.corpora: list[str] = (bank.summary["corpora"] if bank else []) + [FILE_CORPUS] * bool(files)
        self.fingerprint = (
            bank.fingerprint if bank and not files else hashlib.sha256(self.read_clips_table()).hexdigest()
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return ClipLibrary, (self.bank, self.classes, self.files)

    def __len__(self) -> int:
        return self._bank_clip_count + len(self.files)

    @staticmethod
    def _read_file_clip(audio_file: RecipeAudioFile) -> tuple[np.ndarray, np.ndarray]:
        """Return the int16 samples and the envelope of `audio_file`."""
        try:
            with open_audio(audio_file.file.get_local_path()) as file:
                return read_untrimmed_clip(file, audio_file.max_duration_s)
        except AudioFileError as error:
            raise ScenegenError(f"cannot use the audio file {audio_file.file.path}: {error}") from None

    def is_file_clip(self, clip_index: int) -> bool:
        """Return whether the clip is a file that the recipe references, as opposed to a clip of the bank."""
        return clip_index >= self._bank_clip_count

    def get_samples(self, clip_index: int) -> np.ndarray:
        """Return the clip's mono int16 samples at `BANK_RATE`."""
        return (
            self.bank.get_samples(clip_index)
            if self.bank and clip_index < self._bank_clip_count
            else self._get_file_clip(clip_index)[0]
        )

    def _get_full_band_envelope(self, clip_index: int) -> np.ndarray:
        return (
            self.bank.get_envelope(clip_index)
            if self.bank and clip_index < self._bank_clip_count
            else self._get_file_clip(clip_index)[1]
        )

    def _compute_limited_envelope(self, clip_index: int, cutoff_bin: int) -> np.ndarray:
        return limit_envelope(self._get_full_band_envelope(clip_index), self.get_samples(clip_index), cutoff_bin)

    def get_envelope(self, clip_index: int, speed: float = 1.0, passband_hz: float = math.inf) -> np.ndarray:
        """Return the clip's uint8 envelope [hops], resampled by the factor `speed` and limited to `passband_hz`."""
        if (cutoff_hz := passband_hz / speed) < FULL_BAND_HZ:
            envelope = self._get_limited_envelope(clip_index, int(cutoff_hz / BIN_WIDTH_HZ))
        else:
            envelope = self._get_full_band_envelope(clip_index)
        if speed == 1:
            return envelope
        stretched = np.maximum.reduceat(
            envelope, (np.arange(max(1, int(len(envelope) / speed))) * speed).astype(np.intp)
        )
        # The bank's envelopes are read-only too, so Numba compiles each kernel for one array type only.
        stretched.flags.writeable = False
        return stretched

    def _get_file_clip(self, clip_index: int) -> tuple[np.ndarray, np.ndarray]:
        return self._file_clips[clip_index - self._bank_clip_count]

    def prefetch_samples(self, clip_index: int, start_hop: int, stop_hop: int) -> None:
        """Start reading a range of hops of a bank clip from disk, without blocking."""
        if self.bank and clip_index < self._bank_clip_count:
            self.bank.prefetch_samples(clip_index, start_hop, stop_hop)

    def get_file_clip_index(self, file: FileReference, class_id: int) -> int:
        return self._bank_clip_count + [audio_file[:2] for audio_file in self.files].index((file, class_id))

    @cached_property
    def _clip_indices_by_source_id(self) -> dict[str, list[int]]:
        clip_indices: dict[str, list[int]] = {}
        for clip_index, row in enumerate(self.iter_clip_rows()):
            clip_indices.setdefault(row["source_id"], []).append(clip_index)
        return clip_indices

    def find_clip_index(self, name: str | int) -> int:
        """Return the index of the first clip whose `source_id` equals `name` or ends with `/name`.

        An integer that is not a `source_id` is validated and returned as a clip index.
        """
        if str(name) in self._clip_indices_by_source_id:
            return self._clip_indices_by_source_id[str(name)][0]
        if isinstance(name, int | np.integer):
            if not 0 <= name < len(self):
                raise ScenegenError(f"{self.location} has no clip {name}; expected an index from 0 to {len(self) - 1}")
            return int(name)
        matches = [source_id for source_id in self._clip_indices_by_source_id if source_id.endswith(f"/{name}")]
        if len(matches) != 1:
            hint = (
                f"the name is ambiguous, because it matches both {matches[0]} and {matches[1]}"
                if matches
                else suggest_alternative(name, self._clip_indices_by_source_id)
            )
            raise ScenegenError(f"{self.location} has no clip '{name}'; {hint}")
        return self._clip_indices_by_source_id[matches[0]][0]

    def read_clips_table(self) -> bytes:
        """Return the content of the bank's clips.csv, with an additional row for each of the recipe's files.

        A file is identified by its SHA-256 digest, so renaming it does not change the table.
        """
        table = self.bank.read_clips_table() if self.bank else format_table(ClipRow._fields, []).encode()
        if not self.files:
            return table
        header = next(csv.reader([table.partition(b"\r")[0].decode()]))
        rows = (
            {
                "corpus": FILE_CORPUS,
                "source_id": audio_file.file.sha256,
                "class_id": audio_file.class_id,
                "seconds": len(envelope) / HOPS_PER_S,
                "license": UNKNOWN_LICENSE,
                "class_name": self.classes.get_name(audio_file.class_id),
            }
            for audio_file, (_, envelope) in zip(self.files, self._file_clips, strict=True)
        )
        lines = format_table(header, ([row.get(name, "") for name in header] for row in rows))
        return table + lines.partition("\n")[2].encode()

    def iter_clip_rows(self) -> Iterator[dict[str, str]]:
        """Yield the rows of `read_clips_table` in the order of the clip indices."""
        return parse_table(io.StringIO(self.read_clips_table().decode(errors="replace"), newline=""))
