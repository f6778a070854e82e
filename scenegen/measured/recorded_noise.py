"""Recorded background noise: decoding into the cache, and random excerpts for scenes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from random import Random

import numpy as np
from soundfile import SoundFile

from scenegen.acoustics.arrays import FOA, TETRA, MicrophoneArray
from scenegen.measured.audio_cache import AudioBlock, CachedAudio, load_cached_audio
from scenegen.measured.channels import map_channels, measure_first_order_gain, read_audio_format, validate_normalization
from scenegen.recipe.measured import ChannelSelection
from scenegen.settings.file_references import FileReference
from scenegen.support.decoding import AudioFileError, open_audio
from scenegen.support.errors import ScenegenError
from scenegen.support.resampling import regroup_blocks, resample_blocks

_HIGHPASS_HZ = 55  # noise below this is barely audible, but would dominate the level
_FADE_S = 0.25
_MIN_DURATION_S = 1.0
_MAX_CHECKED_BLOCKS = 60  # the number of one-second blocks from which the Ambisonic normalization is estimated
_GAP_THRESHOLD_DB = 40  # an excerpt this far below the recording's mean power is a gap
_MAX_ATTEMPTS = 8  # to draw an excerpt that is not a gap


@dataclass(frozen=True)
class NoiseRecording:
    """A noise recording, filtered and resampled to the scene's sample rate."""

    name: str
    sample_rate: int
    blocks: CachedAudio  # one block per second

    @property
    def sample_count(self) -> int:
        return (len(self.blocks.metadata) - 1) * self.sample_rate + self.blocks.metadata[-1]["samples"]

    @cached_property
    def _gap_power(self) -> float:
        return float(np.mean([block["power"] for block in self.blocks.metadata])) / 10 ** (_GAP_THRESHOLD_DB / 10)

    def _read_samples(self, start: int, count: int) -> np.ndarray:
        """Return `count` samples [channels, count] from the sample index `start`."""
        start_block, offset = divmod(start, self.sample_rate)
        block_indices = range(start_block, (start + count - 1) // self.sample_rate + 1)
        samples = np.concatenate([self.blocks.read_samples(index) for index in block_indices], axis=1)
        return samples[:, offset : offset + count]

    def sample_excerpt(self, sample_count: int, seed: int) -> np.ndarray:
        """Return a random excerpt [channels, sample_count] with an RMS of 1.

        An excerpt that falls into a gap of the recording is drawn again instead of being amplified.
        """
        rng = Random(seed)
        for _ in range(_MAX_ATTEMPTS):
            excerpt = self._join_segments(sample_count, rng)
            if (power := np.square(excerpt).mean(dtype=float)) >= self._gap_power:
                break
        return excerpt / np.float32(np.sqrt(power + 1e-30))

    def _join_segments(self, sample_count: int, rng: Random) -> np.ndarray:
        """Return one random segment of the recording, or several with crossfades if the recording is too short."""
        fade_length = round(_FADE_S * self.sample_rate)
        fade_in = np.sin(np.pi / 2 * (np.arange(fade_length) + 0.5) / fade_length).astype(np.float32)
        output, filled_count = np.zeros((self.blocks.metadata[0]["channels"], sample_count), np.float32), 0
        while filled_count < sample_count:
            start = max(0, filled_count - fade_length)
            length = (
                sample_count
                if sample_count <= self.sample_count
                else min(sample_count - start, int(self.sample_count * rng.uniform(0.6, 0.9)))
            )
            segment = self._read_samples(int(rng.random() * (self.sample_count - length + 1)), length)
            if filled_count:
                output[:, start:filled_count] *= fade_in[::-1]
                segment[:, :fade_length] *= fade_in
            output[:, start : (filled_count := start + length)] += segment
        return output


def _validate_format(samples: np.ndarray, sample_rate: int, array: MicrophoneArray) -> None:
    """Raise AudioFileError if `samples` [n, 4] look like FOA for the array tetra, or like MIC for the array foa.

    Both formats have four channels. At low frequencies, the MIC channels are highly correlated and equally loud,
    whereas W is the loudest FOA channel.
    """
    if array not in (TETRA, FOA):
        return
    frequencies_hz = np.fft.rfftfreq(len(samples), 1 / sample_rate)
    low_band = np.fft.rfft(samples, axis=0)[(frequencies_hz > 100) & (frequencies_hz < 400)]
    covariance = (low_band.T @ low_band.conj()).real
    levels = np.sqrt(covariance.diagonal() + 1e-30)
    min_correlation = (covariance / np.outer(levels, levels)).min()
    if array == TETRA and min_correlation < 0.5 and levels[0] > 1.3 * levels[1:].mean():
        raise AudioFileError(
            "FOA according to its channel correlation, but the recipe's array is tetra; use --set array=foa"
        )
    if array == FOA and 0.8 < min_correlation < 0.9999 and levels.max() < 1.3 * levels.min():
        raise AudioFileError(
            "MIC according to its channel correlation, but the recipe's array is foa; use --set array=tetra"
        )


def _read_nonsilent_blocks(
    file: FileReference, audio: SoundFile, selection: ChannelSelection, array: MicrophoneArray
) -> Iterator[np.ndarray]:
    """Yield validated one-second blocks [samples, channels] of `audio` for `array`, without digital silence."""
    file_name, gains, nonsilent_count = f"noise.recordings: {file.path}", list[float](), 0
    audio_format = read_audio_format(file.get_local_path())
    channel_map = map_channels(audio.channels, array, audio_format, selection, file_name, "noise")
    while len(block := audio.read(audio.samplerate, dtype="float32", always_2d=True)):
        block = np.ascontiguousarray(channel_map.convert_samples(block.T).T)
        if not np.isfinite(block).all():
            raise AudioFileError("non-finite", "it contains NaN or infinite samples")
        if not np.ptp(block, axis=0).any():
            continue
        if not nonsilent_count:
            _validate_format(block, audio.samplerate, array)
        if array.is_ambisonic and len(gains) < _MAX_CHECKED_BLOCKS:
            gains.append(measure_first_order_gain(block.T, audio.samplerate, is_plane_wave=False))
        nonsilent_count += len(block)
        yield block
    if nonsilent_count < _MIN_DURATION_S * audio.samplerate:
        raise AudioFileError(f"silent or too short; expected at least {_MIN_DURATION_S:g} s of non-silent audio")
    validate_normalization(gains, selection, file_name, "noise")


def _filter_blocks(blocks: Iterable[np.ndarray], sample_rate: int, lowpass_hz: float | None) -> Iterator[np.ndarray]:
    """Apply the high-pass filter, and the low-pass filter if there is one, to consecutive `blocks`."""
    from scipy import signal

    sections, filter_state = signal.butter(10, _HIGHPASS_HZ, "highpass", fs=sample_rate, output="sos"), None
    if lowpass_hz:
        sections = np.vstack([sections, signal.ellip(12, 0.05, 80, 0.94 * lowpass_hz, fs=sample_rate, output="sos")])
    for block in blocks:
        if filter_state is None:  # initialize on the time-reversed block, to avoid a start-up transient
            steady_state = signal.sosfilt_zi(sections)[..., None] * block[-1]
            filter_state = signal.sosfilt(sections, block[::-1], axis=0, zi=steady_state)[1]
        filtered, filter_state = signal.sosfilt(sections, block, axis=0, zi=filter_state)
        yield filtered


def _decode_blocks(
    file: FileReference, selection: ChannelSelection, array: MicrophoneArray, sample_rate: int, lowpass_hz: float | None
) -> Iterator[AudioBlock]:
    """Yield one-second blocks of `file` in the channels of `array`, resampled and filtered, without digital silence."""
    with open_audio(file.get_local_path()) as audio:
        blocks = _read_nonsilent_blocks(file, audio, selection, array)
        blocks = resample_blocks(blocks, audio.samplerate, sample_rate, array.channel_count)
        for block in regroup_blocks(_filter_blocks(blocks, sample_rate, lowpass_hz), sample_rate):
            yield block.T, {"samples": len(block), "power": float(np.square(block.T, order="F").mean())}


def load_noise_recording(
    file: FileReference, selection: ChannelSelection, array: MicrophoneArray, sample_rate: int, lowpass_hz: float | None
) -> NoiseRecording:
    """Return the noise recording `file`, and decode it into the cache if it is not there yet."""
    cache_key = ["ambience", file.sha256, array.kind, array.channel_count, sample_rate, lowpass_hz]
    cache_key += [selection.channels, selection.normalization, file.name.lower().endswith(".amb")]
    try:
        blocks = load_cached_audio(cache_key, partial(_decode_blocks, file, selection, array, sample_rate, lowpass_hz))
        return NoiseRecording(file.name, sample_rate, blocks)
    except AudioFileError as error:
        raise ScenegenError(f"noise.recordings: {file.path} is {error}") from None
