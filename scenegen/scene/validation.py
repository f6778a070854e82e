"""Validation of explicitly placed sources and of edited scenes. Sampled scenes are valid by construction."""

import math

import numpy as np

from scenegen.acoustics import BANDS_HZ, SPEED_OF_SOUND
from scenegen.acoustics.rooms import Room
from scenegen.bank.clip_library import ClipLibrary
from scenegen.recipe.sources import MAX_SPEED
from scenegen.scene.records import Excerpt, Scene, SoundEvent, Trajectory
from scenegen.scene.room_constraints import PlacementError, get_room_constraints, has_compatible_channels
from scenegen.support.errors import ScenegenError

MAX_SPEED_M_S = 50
_MIN_RECEIVED_S = 0.005


def validate_speed(source_key: str, trajectory: Trajectory | None) -> None:
    """Raise PlacementError if `trajectory` is faster than `MAX_SPEED_M_S`."""
    if trajectory and not trajectory.length_m <= MAX_SPEED_M_S * (trajectory.stop_s - trajectory.start_s):
        raise PlacementError(
            f"{source_key}: trajectory covers {trajectory.length_m:.3g} m in "
            f"{trajectory.stop_s - trajectory.start_s:.3g} s; expected a speed of at most {MAX_SPEED_M_S} m/s"
        )


def validate_arrival_time(source_key: str, onset_s: float, distance_m: float, duration_s: float) -> None:
    """Raise PlacementError unless the direct path arrives at least 5 ms before `duration_s`."""
    if (arrival_s := onset_s + distance_m / SPEED_OF_SOUND) > duration_s - _MIN_RECEIVED_S:
        raise PlacementError(
            f"{source_key}: direct path arrives at {arrival_s:.4g} s (distance_m={distance_m:.3g}); expected at "
            f"least {1000 * _MIN_RECEIVED_S:g} ms before the scene ends (duration_s={duration_s:g})"
        )


def _validate_range(key: str, value: float, minimum: float, maximum: float) -> None:
    if not minimum <= value <= maximum:
        raise ScenegenError(f"{key} must be from {minimum} to {maximum}, got {value}")


def _validate_point(key: str, point: np.ndarray) -> None:
    if point.shape != (3,) or not np.isfinite(point).all():
        raise ScenegenError(f"{key} must be three finite numbers, got {point.tolist()}")


def _validate_room(room: Room) -> None:
    if room.size.shape != (3,) or not ((room.size > 0) & (room.size <= 100)).all():
        raise ScenegenError(f"room.size must be three positive lengths of at most 100 m, got {room.size.tolist()}")
    _validate_range("room.absorption", room.absorption, 0, 1)
    _validate_range("room.max_order", room.max_order, 0, 100)


def _validate_array(scene: Scene) -> None:
    """Validate the pose of the array, and its agreement with the microphone gains and the noise recording."""
    rotation, channel_count = scene.array_rotation, scene.array.channel_count
    _validate_point("array_position", scene.array_position)
    if rotation.shape != (3, 3) or not np.allclose(rotation @ rotation.T, np.eye(3), atol=1e-6):
        raise ScenegenError(f"array_rotation must be an orthonormal 3 × 3 matrix, got {rotation.tolist()}")
    if scene.microphone_gains is not None and np.shape(scene.microphone_gains) != (channel_count, 1):
        raise ScenegenError(
            f"microphone_gains must be None or have the shape ({channel_count}, 1) for this array, "
            f"got {np.shape(scene.microphone_gains)}"
        )
    recording = scene.noise.recording if scene.noise else None
    if recording and not has_compatible_channels(scene.array, noise_count := recording.blocks.metadata[0]["channels"]):
        raise ScenegenError(
            f"array has {channel_count} channels, but noise.recording has {noise_count}; "
            "the channel counts must be equal"
        )


def _validate_timing(scene: Scene) -> None:
    """Validate the length and the sample rate, which must be that of a measured array and of a noise recording."""
    _validate_range("sample_rate", scene.sample_rate, 8000, 48000)
    if not scene.samples > 0:
        raise ScenegenError(f"samples must be positive, got {scene.samples}")
    recording = scene.noise.recording if scene.noise else None
    if not scene.array.supports_sample_rate(scene.sample_rate) or (
        recording and recording.sample_rate != scene.sample_rate
    ):
        raise ScenegenError(
            f"sample_rate is {scene.sample_rate} Hz, but the measured array or noise.recording was loaded at another "
            "rate; set sample_rate in the recipe instead"
        )


def _validate_excerpt(key: str, excerpt: Excerpt, library: ClipLibrary) -> None:
    _validate_range(f"{key}.clip", excerpt.clip, 0, len(library) - 1)
    if not (excerpt.gates and excerpt.audible and excerpt.audible[-1][1] > 0 and excerpt.delay_s >= 0):
        raise ScenegenError(
            f"{key} has a negative delay_s, is silent during the scene, or has sound only above the band limit; "
            "expected delay_s >= 0 and an audible signal within the scene's duration and bandwidth"
        )
    _validate_range(f"{key}.speed", excerpt.speed, 1 / MAX_SPEED, MAX_SPEED)
    if len(excerpt.eq_db) not in (0, len(BANDS_HZ)):
        raise ScenegenError(
            f"{key}.eq_db must be empty or have a gain for each of {len(BANDS_HZ)} bands, got {len(excerpt.eq_db)}"
        )
    start, stop = (hop + excerpt.offset_hops for hop in (excerpt.gates[0][0], excerpt.gates[-1][1]))
    if not 0 <= start < stop <= (hop_count := len(library.get_envelope(excerpt.clip, excerpt.speed))):
        raise ScenegenError(
            f"{key} covers hops {start} to {stop} of clip {excerpt.clip}, which has {hop_count} hops; "
            "create the excerpt with data.excerpt(clip) "
            "(a hop is 10 ms of a clip)"
        )


def _validate_event(key: str, scene: Scene, event: SoundEvent, library: ClipLibrary | None, is_labeled: bool) -> None:
    _validate_point(f"{key}.position", event.position)
    _validate_range(f"{key}.level_db", event.level_db, -200, 100)
    validate_speed(key, event.trajectory)
    get_room_constraints(scene.room).validate_position(
        key, scene.array, scene.array_pose, event.patch, tuple(event.position.tolist()), event.trajectory
    )
    if library is None:
        return
    if is_labeled:
        _validate_range(f"{key}.class_id", event.class_id, 0, len(library.classes) - 1)
    _validate_range(f"{key}.source_id", event.source_id, 0, 999)
    _validate_excerpt(f"{key}.excerpt", event.excerpt, library)
    onset_s = event.excerpt.get_audible_spans_s()[0][0]
    distance_m = math.dist(event.compute_positions(np.array([onset_s]))[0], scene.array_position)
    validate_arrival_time(key, onset_s, distance_m, scene.duration_s)


def validate_scene(scene: Scene, library: ClipLibrary | None = None) -> None:
    """Raise ScenegenError if `scene` cannot be rendered. Classes and excerpts are validated only with a `library`."""
    if not isinstance(scene, Scene):
        raise ScenegenError(f"expected a scene, such as data.scene(0), got an object of type {type(scene).__name__}")
    _validate_room(scene.room)
    _validate_timing(scene)
    _validate_array(scene)
    constraints = get_room_constraints(scene.room)
    constraints.validate_settings(scene)
    constraints.validate_array_pose("array_position", scene.array, scene.array_pose)
    for name in ("sources", "interferers"):
        for index, event in enumerate(getattr(scene, name)):
            _validate_event(f"{name}[{index}]", scene, event, library, is_labeled=name == "sources")
