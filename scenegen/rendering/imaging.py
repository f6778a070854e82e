"""The acoustic image of a scene, computed from a virtual em32 at the pose of the array.

The image uses no frequencies above 4.8 kHz, so the scene is rendered at a half or a quarter of its sample rate. Each
event has the same gain as in the audio, and the late reverberation and the noise consist of the same plane waves.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from scenegen.acoustics.arrays import EM32
from scenegen.acoustics.diffuse import add_stationary_field
from scenegen.rendering.audio import RenderedScene, add_noise, apply_microphone_gains, compute_diffuse_gains
from scenegen.rendering.event_rendering import RenderedEvent, mix_events, propagate_signals
from scenegen.rendering.room_acoustics import get_room_acoustics
from scenegen.rendering.working_scene import WorkingScene, make_working_scene
from scenegen.scene.records import Scene, SoundEvent
from scenegen.support.resampling import resample_channels
from scenegen.targets.imaging import MIN_SAMPLE_RATE, REFERENCE_SAMPLE_RATE, AcousticImager


def _propagate_decimated_events(
    scene: WorkingScene, events: list[RenderedEvent], factor: int
) -> Iterator[RenderedEvent]:
    """Yield `events`, which were rendered at `factor` times the sample rate of `scene`, propagated in `scene`."""

    def decimate_signal(event: RenderedEvent) -> tuple[SoundEvent, int, np.ndarray]:
        start, padding = divmod(event.start, factor)
        return event.source, start, resample_channels(np.pad(event.signal, (padding, 0))[None], factor, 1)[0]

    for event, propagated in zip(events, propagate_signals(scene, map(decimate_signal, events)), strict=True):
        yield RenderedEvent(*propagated, event.gain)


def _render_em32_audio(scene: WorkingScene, rendered: RenderedScene) -> tuple[np.ndarray, int]:
    """Return the em32 audio [32, samples] of `scene`, and its reduced sample rate."""
    rate, em32_scene = scene.sample_rate, replace(scene, array=EM32, microphone_gains=scene.em32_gains)
    factors = [factor for factor in (2, 4) if not rate % factor and rate // factor >= MIN_SAMPLE_RATE]
    event_decimation = rendered.working_scene.decimation
    factor = max(factors, default=event_decimation) if get_room_acoustics(scene.room).supports_decimation else 1
    decimated = replace(
        em32_scene,
        sample_rate=rate // factor,
        samples=math.ceil(scene.samples / factor),
        decimation=factor,
        is_imaging=factor > 1,
    )
    events = _propagate_decimated_events(
        decimated, [*rendered.sources, *rendered.interferers], factor // event_decimation
    )
    audio = mix_events(decimated.allocate_audio(), events)
    noise, rms = scene.noise, rendered.noise_rms / rendered.gain
    if noise and noise.spectrum_db is not None:
        gains = compute_diffuse_gains(scene, noise, rms)
        add_stationary_field(audio, EM32, decimated.sample_rate, gains=gains, seed=noise.seed, decimation=factor)
    elif noise:
        add_noise(full_rate_noise := em32_scene.allocate_audio(), em32_scene, noise, rms)
        decimated_noise = resample_channels(full_rate_noise, factor, 1)[:, : decimated.samples]
        audio[:, : decimated_noise.shape[1]] += decimated_noise
    return apply_microphone_gains(decimated, audio), decimated.sample_rate


def fill_image(image: np.ndarray, scene: Scene, rendered: RenderedScene) -> None:
    """Fill the zero-initialized `image` [frames, 484]. `rendered` must have been made with `keep_events`."""
    if scene.array == EM32:
        audio, rate = rendered.pcm.astype(np.float32), scene.sample_rate
    else:
        audio, rate = _render_em32_audio(make_working_scene(scene), rendered)
    imaging_rate = REFERENCE_SAMPLE_RATE if rate == REFERENCE_SAMPLE_RATE else MIN_SAMPLE_RATE
    frames = AcousticImager(imaging_rate)(resample_channels(audio, rate, imaging_rate))[: len(image)]
    image[: len(frames)] = frames
