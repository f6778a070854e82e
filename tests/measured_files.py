"""Synthetic RIR manifests, SOFA files and recipes for the tests of measured data."""

import netCDF4
import numpy as np
import physics
import sofar
import soundfile

RATE = 24000


def make_foa_rir(azimuth, elevation, seed=0, *, onset=60):
    """Return an ACN/SN3D RIR [4, 2400]: a direct path at the tap `onset`, and exponentially decaying noise."""
    x, y, z = physics.angles_to_vector(azimuth, elevation)
    taps = np.random.default_rng(seed).normal(size=(4, 2400)) * 0.02 * np.exp(-np.arange(2400) / 400)
    taps[:, : onset + 100] = 0
    taps[:, onset] = np.array([1, y, z, x]) / 2
    return taps


def write_rir_manifest(
    directory,
    rooms,
    directions,
    *,
    encode_angles=lambda azimuth, elevation: (azimuth, elevation),
    channel_order=(0, 1, 2, 3),
    distance=2,
):
    """Write an FOA RIR for each room and direction, and return the path of the manifest that lists them."""
    directory.mkdir(parents=True, exist_ok=True)
    lines = ["path,room,azimuth,elevation,distance_m"]
    for room in rooms:
        for index, direction in enumerate(directions):
            taps = make_foa_rir(*direction, [index, *room.encode()])[list(channel_order)]
            soundfile.write(directory / f"{room}{index}.wav", taps.T, RATE, "FLOAT")
            lines.append(",".join(map(str, [f"{room}{index}.wav", room, *encode_angles(*direction), distance])))
    (directory / "directions.csv").write_text("\n".join(lines))
    return directory / "directions.csv"


def compute_reference_hrtfs(vectors, frequencies_hz):
    """Return the HRTFs [n, 2, frequencies] of two subcardioid microphones that are 18 cm apart and face outwards."""
    lateral_cosines = vectors[:, 1, None, None] * np.array([[1], [-1]])
    return (1 + 0.5 * lateral_cosines) * np.exp(2j * np.pi * frequencies_hz * lateral_cosines * 0.09 / 343)


def write_hrtf(path, vectors, *, uses_data_delay=False):
    """Write the reference HRTFs as HRIRs, and return the path. With `uses_data_delay`, the ITDs are in Data.Delay."""
    frequencies_hz = np.fft.rfftfreq(128, 1 / 48000)
    hrtfs = compute_reference_hrtfs(vectors, frequencies_hz)
    delayed_lowpass = np.exp(-((frequencies_hz / 17000) ** 8) - 2j * np.pi * frequencies_hz * 50 / 48000)
    sofa = sofar.Sofa("SimpleFreeFieldHRIR")
    sofa.Data_IR = np.fft.irfft((np.abs(hrtfs) if uses_data_delay else hrtfs) * delayed_lowpass)
    sofa.Data_Delay = (300 - vectors[:, 1:2] * [1, -1] * 0.09 / 343 * 48000) if uses_data_delay else [[0, 0]]
    sofa.SourcePosition, sofa.SourcePosition_Type, sofa.SourcePosition_Units = vectors * 2, "cartesian", "metre"
    sofar.write_sofa(path, sofa)
    return str(path)


CARTESIAN = {"Type": "cartesian", "Units": "metre"}
SPHERICAL = {"Type": "spherical", "Units": "degree, degree, metre"}


def write_sofa(path, convention, variables, **attributes):
    """Write without validation. `variables` maps each name to (dimensions, values) and optionally its attributes."""
    variables = {"Data.SamplingRate": ("I", [RATE])} | variables
    with netCDF4.Dataset(path, "w") as dataset:
        dataset.setncatts({"Conventions": "SOFA", "SOFAConventions": convention} | attributes)
        for name, (dimensions, values, *variable_attributes) in variables.items():
            for dimension, size in zip(dimensions, np.shape(values), strict=True):
                if dimension not in dataset.dimensions:
                    dataset.createDimension(dimension, size)
            variable = dataset.createVariable(name, "f8", tuple(dimensions))
            variable[:] = values
            variable.setncatts(dict(*variable_attributes))
    return str(path)


def make_foa_rirs(offsets_m):
    """Return ACN/SN3D RIRs [n, 4, taps] for sources at `offsets_m` [n, 3] in the listener's frame."""
    return np.array(
        [make_foa_rir(*angles, seed) for seed, angles in enumerate(cartesian_to_spherical(offsets_m)[:, :2])]
    )


def cartesian_to_spherical(points):
    x, y, z = np.transpose(points)
    angles_deg = np.degrees([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))])
    return np.column_stack([*angles_deg, np.linalg.norm(points, axis=1)])


def make_recipe(directory, **sections):
    """Return a short FOA recipe with one source of white noise, which needs no bank."""
    soundfile.write(path := directory / "source.wav", np.random.default_rng(0).normal(0, 0.1, RATE // 4), RATE)
    recipe = {
        "duration_s": 0.2,
        "sample_rate": RATE,
        "array": "foa",
        "pose": {"azimuth_deg": 0},
        "sources": {"count": 0, "placed": [{"class": "music", "audio": str(path)}]},
        "targets": {"maps": False},
    }
    return recipe | sections
