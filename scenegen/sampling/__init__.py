"""Draws a scene from a recipe. All randomness is here, and no audio."""
