"""Labels: the DOA, the extent and the activity of each source."""
