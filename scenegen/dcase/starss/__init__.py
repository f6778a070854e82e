"""The STARSS22 and STARSS23 format: recordings with a CSV of the DOA of each source in each frame."""
