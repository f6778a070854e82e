"""The STAIRS26 format: recordings with a JSON file of the acoustic map of each source in each frame."""
