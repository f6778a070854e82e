"""Selection of the noise recordings that belong to a split."""

from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

import numpy as np
import soxr

from scenegen.bank.splits import BUCKET_SPLITS, parse_recording_name
from scenegen.measured.audio_cache import load_cached_metadata
from scenegen.measured.fingerprints import (
    FINGERPRINT_RATE,
    extract_noise_excerpts,
    filter_band,
    find_duplicate_items,
    hash_waveform,
)
from scenegen.measured.splits import SplitItem, hash_name_to_split, select_split
from scenegen.recipe.models import Noise
from scenegen.settings.file_references import FileReference
from scenegen.support.decoding import AudioFileError, open_audio
from scenegen.support.errors import ScenegenError

_BLOCK_S = 10


def _read_fingerprint_signal(file: FileReference) -> np.ndarray:
    """Return the file's first channel at `FINGERPRINT_RATE`."""
    try:
        with open_audio(file.get_local_path()) as audio:
            resampler, blocks = soxr.ResampleStream(audio.samplerate, FINGERPRINT_RATE, 1), []
            while len(block := audio.read(_BLOCK_S * audio.samplerate, dtype="float32", always_2d=True)):
                blocks.append(resampler.resample_chunk(np.nan_to_num(block[:, 0], posinf=0, neginf=0)))
            blocks.append(resampler.resample_chunk(np.zeros(0, np.float32), last=True))
    except AudioFileError as error:
        raise ScenegenError(f"noise.recordings: {file.path} is {error}") from None
    return np.concatenate(blocks)


def _compare_recordings(files: Sequence[FileReference]) -> dict[str, list]:
    """Return each file's `hash_waveform`, and the index pairs of files that contain the same audio."""
    hashes = []

    def generate_excerpts() -> Iterator[tuple[int, np.ndarray]]:
        for index, file in enumerate(files):
            signal = filter_band(_read_fingerprint_signal(file))
            hashes.append(hash_waveform(signal))
            yield from ((index, excerpt) for excerpt in extract_noise_excerpts(signal))

    return {"duplicates": find_duplicate_items(generate_excerpts()), "hashes": hashes}


def _get_stem(file: FileReference) -> str:
    return PurePosixPath(file.name).stem


def _make_split_item(file: FileReference, waveform_hash: float) -> SplitItem:
    """Derive the split from the name if `file` is a numbered part of a recording, and from the waveform otherwise.

    The parts of a recording have only their name in common, and copies only their waveform.
    """
    if recording_name := parse_recording_name(_get_stem(file)):
        return SplitItem(file.path, hash_name_to_split(recording_name), group_keys=(file.sha256, recording_name))
    return SplitItem(file.path, BUCKET_SPLITS[int(waveform_hash * len(BUCKET_SPLITS))], group_keys=(file.sha256,))


def select_recordings(noise: Noise, split: str) -> tuple[list[FileReference], list[str]]:
    """Return the distinct recordings of `split`, and notices about those that are excluded."""
    files, notices = noise.recordings, list[str]()
    if noise.split != "none":
        comparison = load_cached_metadata(
            ["noise", [file.sha256 for file in files]], lambda: _compare_recordings(files)
        )
        items = list(map(_make_split_item, files, comparison["hashes"], strict=True))
        # Group `cafe` with `cafe_part1`, which it contains. Otherwise, files with equal names may be unrelated.
        recording_names = {parse_recording_name(_get_stem(file)) for file in files}
        for index, file in enumerate(files):
            if (stem := _get_stem(file).lower()) in recording_names:
                items[index] = items[index]._replace(group_keys=(*items[index].group_keys, stem))
        indices, notices = select_split(items, comparison["duplicates"], split, "noise", "noise recordings")
        files = tuple(files[index] for index in indices)
    return [file for _, file in sorted({file.sha256: file for file in files}.items())], notices
