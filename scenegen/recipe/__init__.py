"""Recipes: the validated settings from which scenes are sampled."""
