"""Rigorous float64 intervals around all that a float kernel can return. docs/bounds.md derives them."""

from exact.verify.bounds.honest import Honest
from exact.verify.bounds.interval import Interval
from exact.verify.bounds.recipe import Bounds

__all__ = ["Bounds", "Honest", "Interval"]
