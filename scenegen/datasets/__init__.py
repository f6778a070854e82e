"""Datasets of examples: the base class, simulations that render on demand, and fixed-length windows."""
