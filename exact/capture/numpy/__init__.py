"""A run of a NumPy function becomes a typed graph."""

from exact.capture.numpy.graphs import call

__all__ = ["call"]
