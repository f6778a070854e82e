"""A shoebox room with a fixed size and array pose, for tests that place their sources explicitly."""

import numpy as np

import scenegen

ARRAY_POSITION_M = np.array([2, 2, 1.5])
SINGLE_MICROPHONE = {"baffle": "open", "capsules_m": [[0, 0, 0]]}
FFT_SIZE = 16384
FREQUENCIES_HZ = np.fft.rfftfreq(FFT_SIZE, 1 / 48000)


def simulate_room(bank, array, sources, fields="responses", overrides=None):
    """Return a simulation of `sources` in the room, which is anechoic unless `overrides` set `room.max_order`."""
    recipe = {
        "array": array,
        "room": {"length_m": 6, "width_m": 5, "height_m": 3, "max_order": 0, "absorption": 0.3},
        "pose": {"position_m": ARRAY_POSITION_M.tolist(), "azimuth_deg": 0},
        "sources": {"placed": sources},
        "responses": {},
    }
    return scenegen.simulate(recipe, bank, overrides=overrides or {}, fields=fields)


def make_sources(doas_deg):
    """Return one source at a distance of 1 m for each (azimuth, elevation)."""
    return [{"azimuth_deg": azimuth, "elevation_deg": elevation, "distance_m": 1} for azimuth, elevation in doas_deg]


def render_rirs(bank, array, doas_deg, overrides=None):
    """Return the RIRs [sources, channels, taps] of sources at a distance of 1 m."""
    return simulate_room(bank, array, make_sources(doas_deg), overrides=overrides)[0]["responses"]
