"""Encode the RIRs of a scene as a SOFA file with the SingleRoomSRIR convention (AES69-2022).

The attribute texts are part of the output. Changing one makes a resumed export report its files as edited.
"""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from scenegen.acoustics.arrays import MicrophoneArray
from scenegen.acoustics.directivity import compute_source_axes
from scenegen.acoustics.rooms import Room
from scenegen.exports.files import ExportScene
from scenegen.fields import Example
from scenegen.sampling.array_and_noise import make_array
from scenegen.sampling.augmentation import sample_facing_deg
from scenegen.sampling.random_streams import make_rng_factory
from scenegen.support.errors import format_names
from scenegen.support.sofa import lock_sofa_library

SOFA_FIELDS = (
    "responses",
    "response_energy",
    "class_id",
    "source_id",
    "source_position",
    "distance",
    "array_position",
    "array_rotation",
    "room_size",
)
OPTIONAL_SOFA_FIELDS = ("corners", "corner_count", "measured_room")
_FIXED_DATE = "2000-01-01 00:00:00"  # a resumed export compares file contents, so they must be reproducible


def _is_measured(example: Example) -> bool:
    return bool(example.get("measured_room", -1) >= 0)


def _is_shoebox(example: Example) -> bool:
    box_corners = Room(example["room_size"], 0, 0).corners
    return "corners" not in example or np.array_equal(example["corners"][: example["corner_count"]], box_corners)


def _delete_entries(sofa: Any, *prefixes: str) -> None:
    """Delete the optional entries named by `prefixes`. Their values are unknown, and the defaults would be wrong."""
    for key in [key for key in vars(sofa) if key.partition("_")[0] in prefixes]:
        sofa.delete(key)


def _describe_license(scene: ExportScene) -> str:
    """Return the License attribute, which names any measured files that the RIRs may derive from."""
    kinds = ("room",) if _is_measured(scene.example) else ("array", "directivity")
    if names := sorted({file.name for file, kind in scene.recipe.list_measured_files().items() if kind in kinds}):
        return f"Derived from measured data, whose licence applies. The recipe names: {format_names(names)}"
    return "Simulated without third-party data. scenegen places no restriction on its use."


def _set_room(sofa: Any, example: Example, slots: np.ndarray) -> None:
    """Set the room geometry and provenance of `sofa`. `slots` has one event slot index per source."""
    if not _is_measured(example):
        sofa.GLOBAL_Origin = "Simulated by scenegen"
        sofa.GLOBAL_Comment = "Simulated. Sample 0 is the moment of emission."
        sofa.RoomCornerB = example["room_size"][None]
        if not _is_shoebox(example):
            sofa.GLOBAL_RoomType = "reverberant"
            sofa.GLOBAL_RoomDescription = "Not a box. RoomCornerA and RoomCornerB span its bounding box."
        return
    _delete_entries(sofa, "RoomCornerA", "RoomCornerB", "RoomCorners")
    sofa.GLOBAL_Origin, sofa.GLOBAL_RoomType = "Measured, and processed by scenegen", "reverberant"
    sofa.GLOBAL_RoomDescription = "A measured room of unknown geometry. The origin of the coordinates is arbitrary."
    sofa.GLOBAL_Comment = (
        "Measured. Each response is shifted so that its direct sound arrives after the travel time. "
        "The loudspeaker's orientation is unknown: SourceView is nominal."
    )
    if not example["distance"][slots].any():
        sofa.add_attribute("GLOBAL_SourceDistance", "unknown")
        sofa.GLOBAL_Comment += " The source distances are unknown: only the direction of SourcePosition is measured."


def _set_receivers(sofa: Any, scene: ExportScene, array: MicrophoneArray, measurement_count: int) -> None:
    """Set the pose of the array (SOFA's listener) and the positions of its microphones (SOFA's receivers)."""
    rotation = scene.example["array_rotation"]
    sofa.ListenerPosition = np.tile(scene.example["array_position"], (measurement_count, 1))
    sofa.ListenerView, sofa.ListenerUp = rotation.T[[0]], rotation.T[[2]]
    sofa.ReceiverPosition = array.microphone_positions_m[:, :, None]
    sofa.ReceiverPosition_Type, sofa.ReceiverPosition_Units = "cartesian", "metre"
    if array.description:
        sofa.GLOBAL_ReceiverDescription = array.description
    if array.is_ambisonic:
        sofa.add_attribute("GLOBAL_ChannelOrdering", "acn")
        sofa.add_attribute("GLOBAL_Normalization", "sn3d")


def _compute_source_axes(scene: ExportScene, slot: int) -> np.ndarray:
    """Return the source's front, left and up axes as rows [3, 3]. A source without directivity faces the array."""
    example, recipe, facing_deg = scene.example, scene.recipe, 0.0
    if not _is_measured(example):
        directivity = recipe.sources.get_class_rules(scene.classes.names[example["class_id"][slot]]).directivity
        get_rng, source_id = make_rng_factory(recipe, scene.scene_index), int(example["source_id"][slot])
        facing_deg = sample_facing_deg(recipe, directivity, get_rng, source_id, is_interferer=False)
    return compute_source_axes(example["source_position"][slot, 0], example["array_position"], facing_deg).T


def encode_sofa(scene: ExportScene) -> bytes | None:
    """Return a SOFA file with one measurement per source, ordered by source ID, or None if there is no source."""
    example, array = scene.example, make_array(scene.recipe.array, scene.recipe.sample_rate)
    source_ids, slots = np.unique(example["source_id"], return_index=True)
    source_ids, slots = source_ids[source_ids >= 0], slots[source_ids >= 0]
    if not len(source_ids):
        return None
    with lock_sofa_library() as sofar, tempfile.TemporaryDirectory() as directory:
        sofa = sofar.Sofa("SingleRoomSRIR")
        _delete_entries(sofa, "RoomTemperature", "RoomVolume", "MeasurementDate")
        for name in ("Receiver", "Emitter"):
            _delete_entries(sofa, f"{name}View", f"{name}Up", f"{name}Descriptions")
        sofa.GLOBAL_Title = sofa.GLOBAL_RoomShortName = scene.file_stem
        sofa.GLOBAL_DatabaseName = sofa.GLOBAL_ApplicationName = "scenegen"
        sofa.GLOBAL_ApplicationVersion = ""
        sofa.GLOBAL_DateCreated = sofa.GLOBAL_DateModified = _FIXED_DATE
        sofa.GLOBAL_License = _describe_license(scene)
        sofa.add_attribute("GLOBAL_Split", scene.recipe.clips.split)
        _set_room(sofa, example, slots)
        _set_receivers(sofa, scene, array, len(source_ids))
        axes = np.array([_compute_source_axes(scene, slot) for slot in slots])
        sofa.SourcePosition, sofa.SourceView, sofa.SourceUp = (
            example["source_position"][slots, 0],
            axes[:, 0],
            axes[:, 2],
        )
        sofa.Data_IR, sofa.Data_SamplingRate = example["responses"][source_ids], scene.recipe.sample_rate
        sofa.Data_Delay = np.zeros((1, array.channel_count))
        sofa.add_variable("ResponseEnergy", example["response_energy"][source_ids].astype(float), "double", "M")
        sofar.write_sofa(path := Path(directory, "scene.sofa"), sofa, compression=1)
        return path.read_bytes()
