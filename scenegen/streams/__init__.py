"""Feeding a dataset to a trainer: shuffling, batching, sharding across ranks, and blending."""
