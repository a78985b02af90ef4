"""A whole network's exact outputs, and how far float recipes stray from them."""

from exact.verify.network.comparison import compare
from exact.verify.network.records import Comparison

__all__ = ["Comparison", "compare"]
