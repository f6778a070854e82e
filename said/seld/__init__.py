"""The STARSS23 benchmark system for sound event localization and detection (SELD), by Shimada et al. (2023).

It predicts the class and the DOA of each event from audio, optionally with person boxes from video.
"""

HOP = 240  # samples at 24 kHz, which is 10 ms
CLIP_FRAMES = 128  # STFT frames in one input of the network
HOPS_PER_LABEL = 10  # STFT frames in one label frame of 100 ms
TRACKS = 3  # the maximum number of simultaneous events per class
