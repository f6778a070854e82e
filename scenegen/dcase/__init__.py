"""Readers and writers for the file formats of the DCASE sound event localization challenges."""

SAMPLE_RATE = 24_000
FRAME_RATE = 10  # label frames per second
FORMAT_ARRAYS = {"mic": "tetra", "foa": "foa", "stereo": "stereo"}


def distance_to_centimeters(distance_m: float) -> int:
    """Return integer centimeters. 0 is reserved for an unknown distance, which `distance_m` gives as 0 or NaN."""
    return max(1, round(100 * float(distance_m))) if distance_m > 0 else 0
