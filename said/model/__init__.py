"""The SAID network, with modules named as in the paper.

A grid is a feature map on the sphere, with the shape [frames, channels, rows, columns]. Its rows are elevations and
its columns are azimuths. The attribute names of all modules are checkpoint keys, and must not change.
"""

SAMPLE_RATE = 48_000
WINDOW_S = 2.0
FRAME_RATE = 10
CHANNELS = 4
