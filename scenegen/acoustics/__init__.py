"""Room acoustics and array signal processing, as functions on NumPy arrays. Independent of files and recipes."""

SPEED_OF_SOUND = 343.0  # m/s
# The center frequencies of the octave bands in which wall absorption, air absorption and RT60 are specified.
BANDS_HZ = (125, 250, 500, 1000, 2000, 4000, 8000, 16000)
