"""Theorems about plain functions over arrays, and the files that hold them."""

from exact.verify.theorems.decide import prove
from exact.verify.theorems.files import bundled, run_theorems

__all__ = ["bundled", "prove", "run_theorems"]
