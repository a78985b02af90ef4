"""Exact arrays of rationals, enclosures for irrational values, and the arithmetics on them."""

from exact.rational.arithmetic import Rationals, rationals
from exact.rational.arrays import Array, array
from exact.rational.enclosure import Enclosure, bounds
from exact.rational.plain import fractions
from exact.rational.reading import as_numpy
from exact.rational.text import fraction_text, parse

__all__ = [
    "Array",
    "Enclosure",
    "Rationals",
    "array",
    "as_numpy",
    "bounds",
    "fraction_text",
    "fractions",
    "parse",
    "rationals",
]
