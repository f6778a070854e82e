"""SOFA files as measured rooms, and the SOFA export."""

import json

import netCDF4
import numpy as np
import physics
import pytest
import sofar
from helpers import assert_command_succeeds
from measured_files import (
    CARTESIAN,
    RATE,
    SPHERICAL,
    cartesian_to_spherical,
    make_foa_rirs,
    make_recipe,
    write_rir_manifest,
    write_sofa,
)
from scipy.spatial.transform import Rotation

import scenegen
from scenegen import ScenegenError

OFFSETS_M = 2 * physics.angles_to_vector(np.arange(10, 360, 60), np.array([0, 20, -20] * 2))
RIRS = make_foa_rirs(OFFSETS_M)
ROTATIONS = Rotation.from_euler("ZYX", [[40 * index + 25, 15, -30] for index in range(6)], degrees=True).as_matrix()
ARRAY_POSITION_M = np.array([3, 2, 1.2])
BASIC_VARIABLES = {"Data.IR": ("MRN", RIRS), "SourcePosition": ("MC", OFFSETS_M, CARTESIAN)}
ROTATED_OFFSETS_M = np.einsum("mij,mj->mi", ROTATIONS, OFFSETS_M)
MULTI_EMITTER_SOURCE = {
    "ListenerPosition": ("IC", [ARRAY_POSITION_M], CARTESIAN),
    "SourcePosition": ("IC", [ARRAY_POSITION_M + 1], CARTESIAN),
    "SourceView": ("IC", ROTATIONS[:1, :, 0], CARTESIAN),
    "SourceUp": ("IC", ROTATIONS[:1, :, 2]),
    "EmitterPosition": ("ECI", cartesian_to_spherical((OFFSETS_M - 1) @ ROTATIONS[0])[..., None], SPHERICAL),
}
LAYOUTS = {
    "listener pose for each measurement": {
        "Data.IR": ("MRN", RIRS),
        "ListenerPosition": ("IC", cartesian_to_spherical([ARRAY_POSITION_M]), SPHERICAL),
        "ListenerView": ("MC", cartesian_to_spherical(ROTATIONS[..., 0]), SPHERICAL),
        "ListenerUp": ("MC", cartesian_to_spherical(ROTATIONS[..., 2])),
        "SourcePosition": ("MC", ARRAY_POSITION_M + ROTATED_OFFSETS_M, CARTESIAN),
    },
    "spherical view with the cartesian default for up": {
        "Data.IR": ("MRN", RIRS),
        "ListenerView": ("IC", [[90, 0, 1]], SPHERICAL),
        "ListenerUp": ("IC", [[0, 0, 1]]),
        "SourcePosition": ("MC", cartesian_to_spherical(OFFSETS_M) + np.array([90, 0, 0]), SPHERICAL),
    },
    "emitter offset of a rotating source": {
        "Data.IR": ("MRN", RIRS),
        "SourcePosition": ("MC", OFFSETS_M - ROTATIONS @ [0.3, 0, 0.5], CARTESIAN),
        "SourceView": ("MC", ROTATIONS[..., 0], CARTESIAN),
        "SourceUp": ("MC", ROTATIONS[..., 2]),
        "EmitterPosition": ("ECI", [[[0.3], [0], [0.5]]], CARTESIAN),
    },
    "emitters last": MULTI_EMITTER_SOURCE | {"Data.IR": ("MRNE", RIRS.transpose(1, 2, 0)[None])},
    "emitters before samples": MULTI_EMITTER_SOURCE | {"Data.IR": ("MREN", RIRS.transpose(1, 0, 2)[None])},
    "emitters for each measurement": {
        "Data.IR": ("MRNE", RIRS.reshape(2, 3, 4, -1).transpose(0, 2, 3, 1)),
        "SourcePosition": ("IC", [[0, 0, 0]], CARTESIAN),
        "EmitterPosition": ("ECM", OFFSETS_M.reshape(2, 3, 3).transpose(1, 2, 0), CARTESIAN),
    },
    "radians and centimetres": {
        "Data.IR": ("MRN", RIRS),
        "SourcePosition": (
            "MC",
            cartesian_to_spherical(OFFSETS_M) * [np.pi / 180, np.pi / 180, 100],
            {"Type": "spherical", "Units": "radian, radian, centimetre"},
        ),
    },
    "transfer functions": {
        "Data.Real": ("MRN", np.fft.rfft(RIRS).real),
        "Data.Imag": ("MRN", np.fft.rfft(RIRS).imag),
        "N": ("N", np.fft.rfftfreq(RIRS.shape[-1], 1 / RATE)),
        "SourcePosition": BASIC_VARIABLES["SourcePosition"],
    },
    "delays": BASIC_VARIABLES
    | {
        "Data.IR": ("MRN", np.stack([np.roll(RIRS[:, index], -5 * index, -1) for index in range(4)], axis=1)),
        "Data.Delay": ("IR", [[0, 5, 10, 15]]),
    },
}


def simulate_room(directory, variables, **options):
    path = write_sofa(directory / "room.sofa", "SingleRoomSRIR", variables)
    return scenegen.simulate(make_recipe(directory, room={"measured": {"files": path, "split": "none"} | options}))


def assert_has_rirs(rir_set, offsets_m=OFFSETS_M, rirs=RIRS):
    np.testing.assert_allclose(rir_set.offsets, offsets_m, atol=1e-6)
    for index, expected in enumerate(rirs):
        start = rir_set.get_metadata(index)["arrival"]
        actual = rir_set.rirs.read_samples(rir_set.rir_indices[index])[:, start : start + 1000]
        np.testing.assert_allclose(actual, expected[:, 60:1060], atol=1e-6)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_rir_set(tmp_path, layout):
    assert_has_rirs(simulate_room(tmp_path, LAYOUTS[layout]).scene(0).room.site)


def test_colatitudes_are_converted_before_the_change_of_origin(tmp_path):
    coordinates = cartesian_to_spherical(OFFSETS_M + np.array([0, 0, 0.2])) * [1, -1, 1] + [0, 90, 0]
    variables = {"SourcePosition": ("MC", coordinates, SPHERICAL), "ListenerPosition": ("IC", [[0, 0, 0.2]], CARTESIAN)}
    assert_has_rirs(simulate_room(tmp_path, BASIC_VARIABLES | variables, angles="colatitude").scene(0).room.site)


@pytest.mark.parametrize("height_m", [0.4, 1.5])
def test_the_suggested_key_corrects_relative_source_positions(tmp_path, height_m):
    variables = BASIC_VARIABLES | {"ListenerPosition": ("IC", [[0, 0, height_m]], CARTESIAN)}
    with pytest.raises(ScenegenError, match=r"ListenerPosition.*--set room.measured.relative_sources=true"):
        simulate_room(tmp_path, variables)
    assert_has_rirs(simulate_room(tmp_path, variables, relative_sources=True).scene(0).room.site)


@pytest.mark.parametrize("fill", [0, np.nan])
def test_missing_rirs_are_skipped_with_a_warning(tmp_path, fill):
    rirs, offsets_m = RIRS.copy(), OFFSETS_M.copy()
    rirs[:2], offsets_m[0] = fill, fill
    with pytest.warns(UserWarning, match="skipped 2 RIRs"):
        data = simulate_room(tmp_path, {"Data.IR": ("MRN", rirs), "SourcePosition": ("MC", offsets_m, CARTESIAN)})
    assert_has_rirs(data.scene(0).room.site, OFFSETS_M[2:], RIRS[2:])


def test_every_measurement_of_a_repeated_position_is_used(tmp_path):
    offsets_m = OFFSETS_M[[0, 1, 0, 1, 0]]
    variables = {"Data.IR": ("MRN", make_foa_rirs(offsets_m)), "SourcePosition": ("MC", offsets_m, CARTESIAN)}
    data = simulate_room(tmp_path, variables)
    assert len({scenegen.impulse_responses(data.scene(index))[0].tobytes() for index in range(40)}) == 5


@pytest.mark.parametrize(
    ("variables", "options", "message"),
    [
        ({"EmitterPosition": ("IC", [[0, 0, 1]], {"Type": "spherical harmonics"})}, {}, "discrete directions"),
        ({"ListenerView": ("IC", [[0, 0, 1]], CARTESIAN)}, {}, "zero or parallel"),
        ({"SourcePosition": (("X", "C"), OFFSETS_M[:4], CARTESIAN)}, {}, "SourcePosition has the size"),
        (
            {"SourcePosition": ("MC", OFFSETS_M * np.arange(6)[:, None], CARTESIAN)},
            {},
            "measurement 0 has no direction",
        ),
        ({}, {"angles": "radians"}, "angles: radians does not apply"),
    ],
)
def test_unusable_geometry_is_rejected_with_the_cause(tmp_path, variables, options, message):
    with pytest.raises(ScenegenError, match=message):
        simulate_room(tmp_path, BASIC_VARIABLES | variables, **options)


def test_a_room_without_a_valid_position_is_rejected_unless_skipped(tmp_path):
    manifest_paths = [
        str(write_rir_manifest(tmp_path / name, [name], [(0, 0)], distance=m)) for name, m in (("near", 2), ("far", 5))
    ]
    recipe = make_recipe(tmp_path, room={"measured": {"files": manifest_paths, "split": "none"}})
    recipe["sources"]["distance_m"] = [1, 3]
    with pytest.raises(ScenegenError, match=r"sources in far \(1 position at 5.*sources.distance_m.*skip_unusable"):
        scenegen.simulate(recipe)
    with pytest.warns(UserWarning, match="sources in far"):
        data = scenegen.simulate(recipe, overrides={"room.measured.skip_unusable": True})
    assert {data.scene(index).room.site.name for index in range(10)} == {"near"}


def export_sofa(directory, recipe):
    (directory / "recipe.yaml").write_text(json.dumps(recipe | {"scenes": 1}))
    assert_command_succeeds("export", directory / "recipe.yaml", directory / "out", "--format", "sofa", "--workers", 1)
    return next(directory.glob("out/rooms/*.sofa"))


def test_an_export_states_the_source_view_of_its_rirs(tmp_path):
    recipe = make_recipe(tmp_path, room={"max_order": 0}, pose={"tilt_deg": 20})
    recipe["sources"] |= {"directivity": {"pattern": "cardioid"}, "placed": recipe["sources"]["placed"] * 3}
    sofa = sofar.read_sofa(export_sofa(tmp_path, recipe), verify=True, verbose=False)
    offsets_m = sofa.ListenerPosition - sofa.SourcePosition
    distances_m = np.linalg.norm(offsets_m, axis=1)
    expected_gains = (1 + np.sum(sofa.SourceView * offsets_m, axis=1) / distances_m) / 2
    np.testing.assert_allclose(sofa.Data_IR[:, 0].sum(axis=1) * distances_m, expected_gains, atol=0.02)
    assert np.ptp(expected_gains) > 0.1


def test_an_export_of_a_simulated_room_has_its_global_attributes(tmp_path):
    sofa = sofar.read_sofa(export_sofa(tmp_path, make_recipe(tmp_path, room={"max_order": 0})), verbose=False)
    assert (sofa.GLOBAL_ChannelOrdering, sofa.GLOBAL_Normalization) == ("acn", "sn3d")
    assert sofa.GLOBAL_Origin.startswith("Simulated") and "ask the author" not in sofa.GLOBAL_License


def test_an_export_of_a_measured_room_preserves_its_metadata(tmp_path):
    manifest_path = write_rir_manifest(tmp_path / "room", ["hall"], [(50, 20)], distance="")
    recipe = make_recipe(
        tmp_path, room={"measured": {"files": str(manifest_path), "split": "none"}}, clips={"split": "test"}
    )
    path = export_sofa(tmp_path, recipe | {"pose": {"azimuth_deg": 30}})
    with netCDF4.Dataset(path) as sofa:
        assert sofa.Origin.startswith("Measured") and "directions.csv" in sofa.License
        assert "RoomCornerB" not in sofa.variables and sofa.SourceDistance == "unknown"
    recipe["room"] = {"measured": {"files": str(path)}}
    example = scenegen.simulate(recipe, fields=["direction", "distance"])[0]
    np.testing.assert_allclose(example["direction"][0, 0], [20, 20], atol=1e-3)
    assert not example["distance"].any()
    with pytest.raises(ScenegenError, match="train split has none"):
        scenegen.simulate(recipe, overrides={"clips.split": "train"})
