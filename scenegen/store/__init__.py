"""Stores: Zarr v3 groups of scenes, written one shard at a time and verified by checksums when read."""
