"""How far rounding moves a sum of many products, when the errors add as a root sum of squares.

The worst case grows with the product of the layers' absolute values, and after a few layers it exceeds the
weights themselves. Real errors have mixed signs, as the terms do. This allowance is no theorem, so it only
narrows the worst-case bound: a weight outside it is not `wrong` unless the outputs show that too.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from exact.arithmetic import Doubles, Move, arrange

SAFETY = 4
"""Each rounding counts as this many times u: at least seven of its standard deviations."""
RMS_SHARE = 0.3
"""The share of their allowances that a tensor's errors may use in the root mean square."""


@dataclass(frozen=True, eq=False)
class Spread:
    """Both are squares."""

    terms: Doubles
    """The sum of the squares of a coefficient's terms."""
    allowance: Doubles

    @classmethod
    def of(cls, size: Doubles, error: Doubles, u: float) -> "Spread":
        """For a single product, whose worst-case error n·u·size stands for n roundings, or for underflow."""
        allowance = np.maximum(SAFETY**2 * u * error * size, (2 * error) ** 2)
        return cls(np.asarray(size**2), np.asarray(allowance))

    @classmethod
    def joined(cls, parts: Sequence["Spread"], axis: int) -> "Spread":
        terms = np.concatenate([part.terms for part in parts], axis)
        return cls(terms, np.concatenate([part.allowance for part in parts], axis))

    def arrange(self, move: Move) -> "Spread":
        return Spread(arrange(self.terms, move), arrange(self.allowance, move))

    def plus(self, other: "Spread") -> "Spread":
        return Spread(np.asarray(self.terms + other.terms), np.asarray(self.allowance + other.allowance))

    def times(self, other: "Spread", product: Callable[[Doubles, Doubles], Doubles]) -> "Spread":
        inherited = product(self.allowance, other.terms) + product(self.terms, other.allowance)
        return Spread(np.asarray(product(self.terms, other.terms)), np.asarray(inherited))

    def rounded(self, value: Doubles, relative: Doubles | float, underflow: float) -> "Spread":
        """After a step that gave `value`, and may have erred by that share of it.

        Terms that agree in sign make the values larger than their root sum of squares. The errors that they
        carry may agree likewise, so both grow by that gain.
        """
        squares = value**2
        gain = np.fmax(squares.sum() / self.terms.sum(), 1)
        terms = gain * self.terms
        own = relative**2 * np.maximum(terms, squares) + (2 * underflow) ** 2 * (terms > 0)
        return Spread(np.asarray(terms), np.asarray(gain * self.allowance + own))

    def narrowed(self, bound: Doubles) -> Doubles:
        """Where the squares left float64's range, the worst case stands."""
        return np.where(self.allowance > 2.0**-1000, np.fmin(bound, np.sqrt(self.allowance)), bound)
