"""The bank: a set of dry source clips that are decoded once and packed for memory-mapped reading."""
