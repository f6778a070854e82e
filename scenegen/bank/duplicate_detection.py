"""Detection of recordings with the same audio content, also after lossy coding, resampling or a gain change.

These changes preserve the modulation spectrum of a clip's envelope. Each of the user's clips is therefore paired with
its nearest neighbors of the same class in that feature space, and only those pairs are cross-correlated.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from scenegen.bank.format import AUDIO_FILE, ENVELOPES_FILE, HOP, HOPS_PER_S, STEPS_PER_DB
from scenegen.bank.packing import PackedRecording
from scenegen.bank.recordings import USER_CORPORA, Recording
from scenegen.bank.splits import UnionFind

_CURATED_CORPORA = ("vctk", "musdb18hq")
_MODULATION_FREQUENCIES_HZ = np.geomspace(0.15, 20, 12)
_NEIGHBOR_COUNT = 3
_MAX_MODULATION_DISTANCE = 0.06
_SNIPPET_HOPS = 24  # Length of the snippet of one clip that is searched for in the other.
_MAX_SHIFT_HOPS = 5  # Maximum lag relative to the alignment of the envelope centroids.
_MIN_CORRELATION = 0.9
# The relative power that each uint8 envelope value represents.
_ENVELOPE_POWERS = np.append(0, 10 ** ((np.arange(1, 256) - 255) / STEPS_PER_DB / 10))


class _Waveform(NamedTuple):
    pcm: np.ndarray
    envelope: np.ndarray
    hop: int = HOP  # Samples per envelope value.

    def compute_centroid(self) -> int:
        """Return the temporal centroid of the signal power, as a sample index."""
        powers = _ENVELOPE_POWERS[self.envelope]
        return int(self.hop * (powers @ np.arange(len(powers))) / powers.sum())


def _compute_modulation_features(waveforms: Sequence[_Waveform]) -> np.ndarray:
    """Return the normalized magnitude [n, 12] of each power envelope at each modulation frequency.

    These features are invariant to a time shift.
    """
    times_s = np.arange(max(len(waveform.envelope) for waveform in waveforms)) / HOPS_PER_S
    fourier_basis = np.exp(2j * np.pi * times_s[:, None] * _MODULATION_FREQUENCIES_HZ).view(np.float64)
    coefficients = [
        (powers := _ENVELOPE_POWERS[waveform.envelope]) @ fourier_basis[: len(powers)] / powers.sum()
        for waveform in waveforms
    ]
    return np.abs(np.array(coefficients).view(np.complex128))


def _is_same_waveform(reference: _Waveform, candidate: _Waveform) -> bool:
    """Return whether the loudest snippet of `reference` has a high normalized cross-correlation with `candidate`."""
    snippet_size, max_shift = _SNIPPET_HOPS * reference.hop, _MAX_SHIFT_HOPS * reference.hop
    fft_size = 1 << (snippet_size + 2 * max_shift).bit_length()
    start = max(
        0, min(int(reference.envelope.argmax()) * reference.hop - snippet_size // 4, len(reference.pcm) - snippet_size)
    )
    snippet = reference.pcm[start : start + snippet_size].astype(np.float32)
    window_start = start + candidate.compute_centroid() - reference.compute_centroid() - max_shift
    search_window = np.zeros(snippet_size + 2 * max_shift, np.float32)
    overlap = candidate.pcm[max(0, window_start) : max(0, window_start + len(search_window))]
    search_window[max(0, -window_start) :][: len(overlap)] = overlap
    spectrum = np.fft.rfft(search_window, fft_size) * np.fft.rfft(snippet, fft_size).conj()
    correlation = np.abs(np.fft.irfft(spectrum)[: 2 * max_shift + 1])
    aligned = search_window[(shift := int(correlation.argmax())) :][: len(snippet)]
    return bool(correlation[shift] > _MIN_CORRELATION * np.linalg.norm(snippet) * np.linalg.norm(aligned))


def _find_candidates(waveforms: Sequence[_Waveform], query_indices: Sequence[int]) -> list[tuple[int, int]]:
    """Return the index pairs of waveforms with similar modulation features; each includes one of `query_indices`."""
    from scipy.spatial import KDTree

    features = _compute_modulation_features(waveforms)
    _, nearest = KDTree(features).query(
        features[query_indices], 1 + _NEIGHBOR_COUNT, eps=0.5, distance_upper_bound=_MAX_MODULATION_DISTANCE
    )
    pairs = {
        (min(query_index, neighbor_index), max(query_index, neighbor_index))
        for query_index, neighbor_indices in zip(query_indices, nearest.tolist(), strict=True)
        for neighbor_index in neighbor_indices
        # KDTree returns the point count for a neighbor beyond the distance bound.
        if neighbor_index not in (query_index, len(waveforms))
    }
    return sorted(pairs)


def _iter_duplicate_pairs(waveforms: Sequence[_Waveform], query_indices: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Yield the index pairs of duplicate waveforms; each includes one of `query_indices`."""
    return (
        (i, j) for i, j in _find_candidates(waveforms, query_indices) if _is_same_waveform(waveforms[i], waveforms[j])
    )


def _compute_envelope(samples: np.ndarray, hop: int) -> np.ndarray:
    """Return the uint8 envelope [hops] of `samples`, without silence detection."""
    powers = np.square(samples.reshape(-1, hop), dtype=np.float32).sum(axis=1)
    return np.rint(255 + 10 * STEPS_PER_DB * np.log10(powers / powers.max() + 1e-30)).clip(0).astype(np.uint8)


def find_duplicate_pairs(waveforms: np.ndarray, item_indices: Sequence[int], hop: int) -> set[tuple[int, int]]:
    """Return the pairs of items that have a duplicate among `waveforms` [n, samples], none of which may be silent.

    `item_indices` [n] gives the item that each waveform belongs to, and `hop` is the number of samples in 10 ms.
    """
    candidates = [_Waveform(waveform, _compute_envelope(waveform, hop), hop) for waveform in waveforms]
    pairs = set[tuple[int, int]]()
    for i, j in _find_candidates(candidates, range(len(candidates))):
        pair = item_indices[i], item_indices[j]
        if pair[0] != pair[1] and pair not in pairs and _is_same_waveform(candidates[i], candidates[j]):
            pairs.add(pair)
    return pairs


def compute_content_keys(
    directory: Path, recordings: Sequence[Recording], packed_recordings: Sequence[PackedRecording]
) -> list[list[str]]:
    """Return a list of keys for each recording packed in `directory`.

    Recordings with a common key have common audio.
    """
    audio = np.asarray(np.memmap(directory / AUDIO_FILE, "<i2", "r"))
    envelopes = np.fromfile(directory / ENVELOPES_FILE, np.uint8)
    clip_ids: dict[object, int] = {}  # Identical clips have the same id.
    waveforms_by_class: dict[int, dict[int, _Waveform]] = {}
    user_clip_ids, recording_clip_ids, stop_hop = set[int](), [], 0
    for recording, packed in zip(recordings, packed_recordings, strict=True):
        recording_clip_ids.append([clip_ids.setdefault(segment[1:], len(clip_ids)) for segment in packed.segments])
        for clip_id, segment in zip(recording_clip_ids[-1], packed.segments, strict=True):
            start_hop, stop_hop = stop_hop, stop_hop + segment.hop_count
            if recording.path:
                waveform = _Waveform(audio[start_hop * HOP : stop_hop * HOP], envelopes[start_hop:stop_hop])
                waveforms_by_class.setdefault(recording.class_id, {})[clip_id] = waveform
        user_clip_ids.update(recording_clip_ids[-1] if recording.corpus in USER_CORPORA else ())
    duplicate_sets = UnionFind(len(clip_ids))
    for waveforms in waveforms_by_class.values():
        class_clip_ids = list(waveforms)
        if len(class_clip_ids) > 1 and (
            query_indices := [index for index, clip_id in enumerate(class_clip_ids) if clip_id in user_clip_ids]
        ):
            for i, j in _iter_duplicate_pairs(list(waveforms.values()), query_indices):
                duplicate_sets.merge_sets(class_clip_ids[i], class_clip_ids[j])
    keys_by_recording = [
        [f"samples:{packed.file_key}", *(f"sound:{duplicate_sets.find_root(clip_id)}" for clip_id in segment_clip_ids)]
        if recording.path
        else []
        for recording, packed, segment_clip_ids in zip(recordings, packed_recordings, recording_clip_ids, strict=True)
    ]
    # Matches within curated corpora are ignored, because their publishers made the recordings. Freesound is not
    # curated, and has many duplicate uploads.
    uncurated_keys = {
        key
        for recording, keys in zip(recordings, keys_by_recording, strict=True)
        if recording.corpus not in _CURATED_CORPORA
        for key in keys
    }
    return [[key for key in keys if key in uncurated_keys] for keys in keys_by_recording]
