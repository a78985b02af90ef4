"""Emulated floats: recipes, summation orders and tensor cores, bit for bit."""

from exact.floats.order import Order
from exact.floats.program import BIAS, ZERO, Step
from exact.floats.recipe import Floats

__all__ = ["BIAS", "ZERO", "Floats", "Order", "Step"]
