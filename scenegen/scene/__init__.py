"""The description of a scene, its geometry and its validation. This package has no randomness and no audio."""
