"""Rendering of the multichannel audio of a scene."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from scenegen.acoustics.ambisonics import rotate_ambisonics
from scenegen.acoustics.arrays import select_array_channels
from scenegen.acoustics.diffuse import add_stationary_field, compute_noise_gains
from scenegen.acoustics.filters import apply_band_limit
from scenegen.acoustics.noise import add_white_noise, compute_mean_power
from scenegen.bank.clip_library import ClipLibrary
from scenegen.rendering.event_rendering import (
    RenderedEvent,
    compute_static_rir,
    mix_events,
    render_events,
    spans_to_samples,
)
from scenegen.rendering.sample_rates import reduce_sample_rate, restore_sample_rate
from scenegen.rendering.working_scene import WorkingScene, make_working_scene
from scenegen.scene.records import Noise, Scene, merge_spans
from scenegen.scene.validation import validate_scene
from scenegen.support.errors import ScenegenError
from scenegen.support.pcm import float_to_pcm
from scenegen.support.system_resources import reuse_freed_memory
from scenegen.targets.activity import compute_active_spans_s

RENDERER_VERSION = 4  # increment whenever the same recipe and bank would give different output
_LAST_COMMITS = {1: "143f06a (0.2.0)", 2: "5dfc5bd", 3: "d2b9c60 (0.3.0)"}  # by renderer version

reuse_freed_memory()


class RenderedScene(NamedTuple):
    """The mixture of a scene, and the intermediate results from which stems, RIRs and the image are made."""

    pcm: np.ndarray  # int16 [channels, samples]
    gain: float  # below 1 if the mixture was attenuated to avoid clipping
    noise_rms: float  # includes `gain`
    working_scene: WorkingScene  # has the sample rate of `sources` and `interferers`
    sources: Sequence[RenderedEvent]  # empty without `keep_events`
    interferers: Sequence[RenderedEvent]  # empty without `keep_events`


def validate_renderer_version(location: object, version: int) -> None:
    """Raise ScenegenError if the output at `location` was rendered by another `version`, so cannot be extended."""
    if version != RENDERER_VERSION:
        remedy = f"scenegen at commit {_LAST_COMMITS[version]}" if version in _LAST_COMMITS else "a newer scenegen"
        raise ScenegenError(
            f"{location} was made by version {version} of the renderer, but this is version {RENDERER_VERSION}, which "
            f"renders different scenes. It is unchanged and can still be read. To extend or repair it, use {remedy}; "
            "see CHANGELOG.md for the steps"
        )


def apply_microphone_gains(scene: Scene, audio: np.ndarray) -> np.ndarray:
    """Apply `scene.microphone_gains` to `audio` [..., channels, samples] in place, and return `audio`."""
    if scene.microphone_gains is None:
        return audio
    scene.array.apply_microphone_gains(audio, scene.microphone_gains)
    return audio


def impulse_responses(scene: Scene) -> list[np.ndarray]:
    """Return the room impulse response (RIR) of each labeled source of `scene`, followed by those of its interferers.

    Each is float32 [channels, taps]. Sample 0 is the time of emission, and the direct path of a point source at `d`
    meters has the gain 1 / d. An RIR is summed over the points of an extended source. It includes the late
    reverberation, but not the source's `level_db`. For a moving source it is the RIR of the start position.

    >>> scene = scenegen.simulate("pretrain", "data/starter", overrides={"sources.count": 2}).scene(0)
    >>> [len(rir) for rir in scenegen.impulse_responses(scene)]
    [4, 4]
    """
    validate_scene(scene)
    working_scene = make_working_scene(scene)
    rirs = (compute_static_rir(working_scene, source) for source in (*scene.sources, *scene.interferers))
    return [np.ascontiguousarray(apply_microphone_gains(scene, rir.taps)) for rir in rirs]


def _compute_mixture_rms(scene: Scene, audio: np.ndarray) -> float:
    """Return the RMS of `audio` [channels, samples] over the time in which any labeled source is active."""
    active_spans_s = merge_spans(span for source in scene.sources for span in compute_active_spans_s(scene, source))
    return math.sqrt(compute_mean_power(audio, spans_to_samples(scene, active_spans_s)))


def compute_diffuse_gains(scene: WorkingScene, noise: Noise, rms: float) -> np.ndarray:
    """Return the spectral gains that give diffuse `noise` the level `rms`, for FFT bins at the output sample rate."""
    limit_hz = scene.band_limit_hz or scene.sample_rate / scene.decimation
    return compute_noise_gains(
        scene.array, scene.sample_rate * scene.decimation, np.array(noise.spectrum_db), limit_hz, rms
    )


def add_noise(out: np.ndarray, scene: WorkingScene, noise: Noise, rms: float) -> None:
    """Add recorded, diffuse or white `noise` with the level `rms` to `out` [channels, samples]."""
    rate, limit_hz = scene.sample_rate, scene.band_limit_hz
    if noise.recording:
        excerpt = select_array_channels(scene.array, noise.recording.sample_excerpt(scene.samples, noise.seed))
        out += (rotate_ambisonics(excerpt, noise.yaw_deg) if noise.yaw_deg else excerpt) * np.float32(rms)
    elif noise.spectrum_db is not None:
        gains = compute_diffuse_gains(scene, noise, rms)
        add_stationary_field(out, scene.array, rate, gains=gains, seed=noise.seed, decimation=scene.decimation)
    elif limit_hz:
        add_white_noise(white := np.zeros_like(out), rms=1, seed=noise.seed)
        for channel, white_channel in zip(out, white, strict=True):
            limited = apply_band_limit(white_channel, normalized_limit=limit_hz / rate)
            channel += limited * (rms / limited.std())
    else:
        add_white_noise(out, rms=rms, seed=noise.seed)


def render_audio(scene: Scene, library: ClipLibrary, *, keep_events: bool = False) -> RenderedScene:
    """Render the mixture of `scene`. With `keep_events`, the result retains every rendered event."""
    for excerpt in (source.excerpt for source in (*scene.sources, *scene.interferers)):
        start, stop = (
            int((hop + excerpt.offset_hops) * excerpt.speed) for hop in (excerpt.gates[0][0], excerpt.gates[-1][1])
        )
        library.prefetch_samples(excerpt.clip, start, stop)
    working_scene = reduce_sample_rate(make_working_scene(scene))
    # Without `keep_events`, events are rendered and mixed a few at a time, which limits the memory of long scenes.
    sources: Iterable[RenderedEvent] = render_events(working_scene, scene.sources, library)
    interferers: Iterable[RenderedEvent] = render_events(working_scene, scene.interferers, library)
    retained = (list(sources), list(interferers)) if keep_events else ([], [])
    if keep_events:
        sources, interferers = retained
    audio, noise_rms = mix_events(working_scene.allocate_audio(), sources), 0.0
    if noise := scene.noise:
        mixture_rms = _compute_mixture_rms(working_scene, audio) if scene.sources else 10 ** (noise.empty_level_db / 20)
        noise_rms = mixture_rms * 10 ** (-noise.snr_db / 20)
        add_noise(audio, working_scene, noise, noise_rms)
    mix_events(audio, interferers)
    pcm, gain = float_to_pcm(restore_sample_rate(scene, apply_microphone_gains(scene, audio)))
    return RenderedScene(pcm, gain, noise_rms * gain, working_scene, *retained)
