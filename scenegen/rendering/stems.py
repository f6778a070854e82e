"""The stems and RIRs of a scene, with the same gain and time alignment as the mixture."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from scenegen.acoustics.rir import Rir
from scenegen.fields import Example
from scenegen.rendering.audio import RenderedScene, add_noise, apply_microphone_gains
from scenegen.rendering.event_rendering import (
    RenderedEvent,
    compute_propagation,
    compute_static_rir,
    mix_events,
    remove_reflections,
)
from scenegen.rendering.sample_rates import reduce_sample_rate, restore_sample_rate
from scenegen.rendering.working_scene import make_working_scene
from scenegen.scene.records import Scene

_EARLY_DURATION_S = 0.05  # of the early reflections, after the direct path


def _mix_dry_signals(events: list[RenderedEvent], sample_count: int) -> np.ndarray:
    """Return the sum [1, sample_count] of the dry signals of `events`, with their gains."""
    out = np.zeros((1, sample_count), np.float32)
    for event in events:
        signal = event.signal[max(0, -event.start) :]
        target = out[0, max(0, event.start) :][: len(signal)]
        target += signal[: len(target)] * np.float32(event.gain)
    return out


def fill_stems(example: Example, scene: Scene, rendered: RenderedScene) -> None:
    """Fill the zero-initialized stems, `interference` and `noise` that `example` has.

    `rendered` must have been made with `keep_events`.
    """
    working_scene = rendered.working_scene
    free_field = remove_reflections(working_scene)

    @contextmanager
    def open_buffer(stem: np.ndarray) -> Iterator[np.ndarray]:
        """Yield a buffer at the working rate. On exit, apply the microphone gains and store it in `stem`."""
        yield (out := stem if working_scene.decimation == 1 else working_scene.allocate_audio())
        apply_microphone_gains(scene, out)
        if out is not stem:
            stem[...] = restore_sample_rate(scene, out)

    def apply_output_gain(events: Iterable[RenderedEvent]) -> list[RenderedEvent]:
        return [event._replace(gain=event.gain * rendered.gain) for event in events]

    for source_id in {event.source.source_id for event in rendered.sources}:
        events = apply_output_gain(event for event in rendered.sources if event.source.source_id == source_id)
        direct_events = (event._replace(propagation=compute_propagation(free_field, *event[:3])) for event in events)
        variants: dict[str, tuple[Iterable[RenderedEvent], int | None]] = {
            "stems": (events, None),
            "early_stems": (events, round(_EARLY_DURATION_S * working_scene.sample_rate)),
            "direct_stems": (direct_events, None),
        }
        for name in variants.keys() & example.keys():
            stem_events, early_tap_count = variants[name]
            with open_buffer(example[name][source_id]) as out:
                mix_events(out, stem_events, early_tap_count=early_tap_count)
        if "dry_stems" in example:
            dry_audio = _mix_dry_signals(events, working_scene.samples)
            example["dry_stems"][source_id] = restore_sample_rate(scene, dry_audio, is_dry=True)[0]
    if "interference" in example and rendered.interferers:
        with open_buffer(example["interference"]) as out:
            mix_events(out, apply_output_gain(rendered.interferers))
    if "noise" in example and scene.noise:
        with open_buffer(example["noise"]) as out:
            add_noise(out, working_scene, scene.noise, rendered.noise_rms)


def fill_rirs(example: Example, scene: Scene, rendered: RenderedScene | None) -> None:
    """Fill the zero-initialized `responses` and `response_energy` for the earliest event of each source.

    The RIRs of the static events in `rendered` are reused.
    """
    output_scene = make_working_scene(scene)
    working_scene = rendered.working_scene if rendered else reduce_sample_rate(output_scene)
    rendered_rirs = {
        id(event.source): Rir(event.propagation.static_terms[0].rir, event.propagation.energy)
        for event in (rendered.sources if rendered else ())
        if not event.source.trajectory
    }
    rirs = example.get("responses")
    for source in {source.source_id: source for source in reversed(scene.sources)}.values():
        # The energy is that at the working rate, because the gain of the source was computed from it.
        rir = rendered_rirs.get(id(source)) or compute_static_rir(working_scene, source)
        example["response_energy"][source.source_id] = rir.energy
        if rirs is not None:
            taps = rir.taps if working_scene.decimation == 1 else compute_static_rir(output_scene, source).taps
            rirs[source.source_id, :, : taps.shape[1]] = taps[:, : rirs.shape[2]]
    if rirs is not None:
        apply_microphone_gains(scene, rirs)
