"""A run of a NumPy function becomes a typed graph."""
