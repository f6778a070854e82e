"""Convert scenes to the file layouts of the DCASE challenges, with names that differ from the real recordings'."""

import io
from functools import cache
from random import Random

import numpy as np

from scenegen.acoustics.directions import MAP_SHAPE
from scenegen.dcase import FRAME_RATE, SAMPLE_RATE, stereo
from scenegen.dcase.audio import convert_for_export
from scenegen.dcase.file_discovery import HELD_OUT, SIGNALS_DIRECTORY
from scenegen.dcase.stairs import writer as stairs
from scenegen.dcase.starss import writer as starss
from scenegen.dcase.starss.events import format_events
from scenegen.exports import wav
from scenegen.exports.files import ExportScene, Files, HardLink
from scenegen.fields import count_frames
from scenegen.support.pcm import float_to_pcm

# Each year's baseline trains on fold 3 and evaluates on fold 4. The official evaluation set is fold 5.
DEFAULT_FOLDS = {"train": 3, "test": 6, "validation": 7}
_ROOM_ID_OFFSET = 100  # the baselines identify a file by its name only, and the real rooms have lower IDs


def resolve_fold(split: str, requested_fold: int | None) -> int:
    """Return `requested_fold`, or the default fold of `split` if it is None."""
    return DEFAULT_FOLDS[split] if requested_fold is None else requested_fold


def get_split_directory(split: str, fold: int) -> str:
    """Return the name of the directory for scenes of `split` in `fold`.

    The 2026 baseline selects files by the words "train" and "test" in this name. The others select by fold.
    """
    if 1 <= fold <= 4:
        return "dev-test-sim" if fold == 4 else "dev-train-sim"
    return f"dev-{HELD_OUT if split == 'test' else split}-sim"


def format_name_prefix(fold: int, seed: int) -> str:
    return f"fold{fold}_room{_ROOM_ID_OFFSET + seed}_mix"


def _format_recording_name(scene: ExportScene) -> str:
    """Return the split directory and the file stem of `scene`, such as dev-train-sim/fold3_room100_mix001."""
    split = scene.recipe.clips.split
    fold = resolve_fold(split, scene.fold)
    return f"{get_split_directory(split, fold)}/{format_name_prefix(fold, scene.recipe.seed)}{scene.scene_index + 1:03}"


def _build_audio_files(scene: ExportScene, audio_format: str, *, four_channels: bool) -> Files:
    """Return the WAV files of the mixture, stems and RIRs, with one sample rate and consistent gains."""
    sample_rate, name, files = scene.recipe.sample_rate, _format_recording_name(scene), Files()
    pcm, gain = float_to_pcm(convert_for_export(scene.example["audio"], sample_rate, four_channels=four_channels))
    for path, samples in wav.iter_signals(scene.example, name):
        # Resampling preserves amplitude, but an RIR must preserve its sum. The dry stem already includes `gain`.
        scale = sample_rate / SAMPLE_RATE if path.startswith("responses") else gain
        exported = convert_for_export(samples, sample_rate, four_channels=four_channels) * scale
        files[f"{SIGNALS_DIRECTORY}_{audio_format}/{path}"] = wav.encode_wav(exported, SAMPLE_RATE)
    return files | {f"{audio_format}_dev/{name}.wav": wav.encode_wav(pcm, SAMPLE_RATE)}


@cache
def _encode_black_png() -> bytes:
    from PIL import Image

    Image.new("RGB", MAP_SHAPE[::-1]).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def build_stairs_files(scene: ExportScene) -> Files:
    """Return the audio, the JSON labels and black video frames of `scene` in the STAIRS26 layout.

    Without an image for each frame, the baseline skips the silent frames and uses noise as the image of the others.
    """
    name = _format_recording_name(scene)
    stem = f"frames_dev/{name}/{name.partition('/')[2]}"
    files: Files = {f"{stem}_0000.png": _encode_black_png()}
    files |= {
        f"{stem}_{frame:04}.png": HardLink(f"{stem}_0000.png")
        for frame in range(1, count_frames(scene.recipe.duration_s, FRAME_RATE))
    }
    files |= _build_audio_files(scene, "mic", four_channels=False)
    return files | {f"labels_dev/{name}_std.json": stairs.format_label_file(scene.example, scene.recipe.targets)}


def build_starss_files(scene: ExportScene) -> Files:
    """Return the audio, CSV labels and person boxes of `scene` in the STARSS23 layout.

    A scene without events gets no files, because the baselines fail on an empty label file.
    """
    if not len(events := starss.example_to_events(scene.example, scene.recipe, scene.classes)):
        return {}
    name = _format_recording_name(scene)
    files = _build_audio_files(scene, "foa" if scene.recipe.array == "foa" else "mic", four_channels=True)
    files[f"boxes_dev/{name}.csv"] = starss.format_example_boxes(scene.example, scene.recipe, scene.classes)
    return files | {f"metadata_dev/{name}.csv": format_events(events)}


def build_stereo_files(scene: ExportScene) -> Files:
    """Cut `scene` into complete 5 s stereo clips in the DCASE 2025 layout. Each clip of FOA audio gets a random yaw."""
    events = starss.example_to_events(scene.example, scene.recipe, scene.classes)
    name, files = _format_recording_name(scene), Files()
    rng, clip_samples = Random(scene.file_stem), stereo.CLIP_FRAMES * stereo.FRAME_SAMPLES
    # The key "" is the mixture. The other keys are path templates, with "{}" for the name of the clip.
    signals = {"": scene.example["audio"], **dict(wav.iter_signals(scene.example, "{}"))}
    signals = {path: convert_for_export(samples, scene.recipe.sample_rate) for path, samples in signals.items()}
    for index in range(signals[""].shape[1] // clip_samples):
        yaw_deg, start_frame = int(360 * rng.random()) * (scene.recipe.array == "foa"), index * stereo.CLIP_FRAMES
        clip_name, segments = stereo.format_clip_name(name, yaw_deg, start_frame), {}
        for path, signal in signals.items():
            is_rir = path.startswith("responses")
            segment = (
                signal * (scene.recipe.sample_rate / SAMPLE_RATE)
                if is_rir
                else signal[..., index * clip_samples : (index + 1) * clip_samples]
            )
            segments[path] = (
                stereo.foa_to_stereo(segment, yaw_deg) if segment.ndim == 2 and len(segment) > 2 else segment
            )
        pcm, gain = float_to_pcm(np.ascontiguousarray(segments.pop("")))
        for path, segment in segments.items():
            scaled = segment if path.startswith("responses") else segment * gain
            files[f"{SIGNALS_DIRECTORY}_stereo/{path.format(clip_name)}"] = wav.encode_wav(scaled, SAMPLE_RATE)
        files[f"stereo_dev/{clip_name}.wav"] = wav.encode_wav(pcm, SAMPLE_RATE)
        files[f"metadata_dev/{clip_name}.csv"] = stereo.format_clip_labels(events, yaw_deg, start_frame)
    return files
