"""The exact largest difference of two affine networks over a box of inputs."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from exact.arithmetic import Value
from exact.errors import ExactError
from exact.nets.operators.formulas import minus
from exact.nets.properties import box
from exact.rational import Array, Enclosure, bounds, rationals
from exact.records import Record
from exact.verify.equivalence.pair import Pair
from exact.verify.equivalence.regions import NotAffine, affine_maps


@dataclass(frozen=True, eq=False)
class BoxDifference(Record, subject="diff"):
    value: Any
    """The greatest |b(x) − a(x)| over the box and the outputs: a Fraction, or else an enclosure."""
    output: int
    """The flat position of the output that has it."""
    corner: Any
    """An input that reaches it. With irrational weights, it does so to within the enclosure's precision."""
    per_output: Any
    """The greatest difference of each output."""

    @property
    def bound(self) -> float:
        """With `found` and `input`, as for nonlinear networks: `value`, rounded up and down."""
        return float(bounds(self.value)[1].round("float64", "up"))

    @property
    def found(self) -> float:
        return float(bounds(self.value)[0].round("float64", "down"))

    @property
    def status(self) -> str:
        """Of the claim that there is a finite bound."""
        return "proved"

    @property
    def input(self) -> Any:
        return self.corner


class Nonlinear(ExactError):
    """The largest difference is not at a corner, so it can only be bounded."""


def over_box(pair: Pair, lower: object, upper: object) -> BoxDifference:
    if pair.integers:
        raise ExactError(f"input {', '.join(pair.integers)} holds integers; a box is for real inputs")
    shape = next(iter(pair.shapes.values())) if len(pair.shapes) == pair.rows == 1 else (pair.size,)
    low, high = box(lower, upper, shape)
    centre, radius = (low + high) / 2, (high - low) / 2
    try:
        a, b = affine_maps(pair, pair.nets, centre, piecewise=False)
    except NotAffine as step:
        raise Nonlinear(
            f"the exact largest difference is for affine networks, and one has {step}; "
            "bound it with exact.largest_difference, or exact certify --against"
        ) from None
    slopes = minus(rationals, b.weights, a.weights)
    middle = rationals.dot(centre, slopes, minus(rationals, b.bias, a.bias))
    # |middle + Σ slope·t| over |t| ≤ radius is greatest where every term has the sign of middle.
    largest = rationals.dot(radius, _magnitude(slopes), _magnitude(middle))
    if not largest.size:
        raise ExactError("the networks have no outputs; give networks with at least one")
    ends = [bound[int(rationals.argmax(bound))] for bound in bounds(largest)]
    output = int(rationals.argmax(bounds(largest)[0]))
    signs = bounds(slopes[output])[0].sign() * (1 if bounds(middle[output])[0].sign() >= 0 else -1)
    corner = centre + radius.times_units(np.where(signs < 0, -1, 1))
    value = ends[0].item() if isinstance(largest, Array) else Enclosure(ends[0], ends[1])
    return BoxDifference(value, output, pair.shown(corner), largest)


def _magnitude(x: Value) -> Value:
    return abs(x) if isinstance(x, Array) else rationals.maximum(rationals.maximum(x, rationals.negate(x)), 0)
