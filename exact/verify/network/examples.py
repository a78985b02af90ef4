"""What `exact report` shows when it is given no model."""

from fractions import Fraction

from exact.hopfield.studies import ear
from exact.nets.net import Net
from exact.verify.network.comparison import RECIPES, compare
from exact.verify.network.records import Tour
from exact.verify.theorems import run_theorems


def ruler() -> tuple[Net, list[Fraction]]:
    """A 24-12-6 network without activations, and an input. Its weights are tenths, which no float holds."""
    net = Net.from_flat([Fraction(k % 13 - 6, 10) for k in range(378)], (24, 12, 6))
    return net, [Fraction(i % 5 - 2, 2) for i in range(24)]


def tour(recipes: tuple[str, ...] = ()) -> Tour:
    recipes = recipes or (RECIPES[0], "float64,fma", *RECIPES[1:])
    return Tour((compare(*ruler(), recipes, name="a 24-12-6 example network"), ear(), run_theorems()))
