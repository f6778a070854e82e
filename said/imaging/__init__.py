"""Training, inference and evaluation of SAID, which predicts a class and a spatial map for each source."""
