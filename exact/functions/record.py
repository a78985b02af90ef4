"""All that the toolkit knows of one scalar function. A fact that is left out is not assumed."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Doubles

Rule: TypeAlias = Callable[[Any], Any]
"""A formula in x, which has operator signs, `apply(name)`, `constant(number)` and `pi()`."""

Extrema: TypeAlias = Callable[[Doubles, Doubles], Iterable[tuple[NDArray[np.bool_], float]]]
"""For intervals with these ends: where each may hold a turning point or a pole, and a bound on the value."""

Size: TypeAlias = Callable[[Doubles, Doubles], Doubles]
"""Takes the magnitudes of the argument and of the true value."""

LIBM = 2.0**-40
"""How far `float64` may be off, relatively. That is 4,096 ulps, and libraries are within a few."""
LIBM_UNDERFLOW = 2.0**-1000


@dataclass(frozen=True)
class Span:
    """The reals between two ends. A closed span has its finite ends too."""

    lower: float = -math.inf
    upper: float = math.inf
    closed: bool = False

    def __str__(self) -> str:
        left = "[" if self.closed and math.isfinite(self.lower) else "("
        right = "]" if self.closed and math.isfinite(self.upper) else ")"
        return f"{left}{self.lower:g}, {self.upper:g}{right}".replace("inf", "∞")


@dataclass(frozen=True)
class Error:
    """In unit roundoffs: (a + b·|x|)·|y| + (c + d·|x|), for a true value y at x."""

    relative: tuple[float, float]
    absolute: tuple[float, float] = (0, 0)
    steep: bool = False
    """Whether the absolute part is that of a quotient near a pole, and so is times (1 + |y|)²."""

    def __call__(self, x: Doubles, y: Doubles) -> Doubles:
        (a, b), (c, d) = self.relative, self.absolute
        relative = a + b * np.minimum(x, 1100)  # further out, an exponential has left float64's range
        return np.asarray(relative * y + (c + d * x) * ((1 + y) ** 2 if self.steep else 1))

    def __str__(self) -> str:
        def line(fixed: float, slope: float) -> str:
            parts = [f"{fixed:g}"] * bool(fixed) + [f"{slope:g}·|x|"] * bool(slope)
            return f"({' + '.join(parts)})" if len(parts) > 1 else parts[0]

        absolute = f" + {line(*self.absolute)}·u{'·(1 + |y|)²' * self.steep}" if any(self.absolute) else ""
        return f"{line(*self.relative)}·u·|y|{absolute}"


@dataclass(frozen=True)
class ScalarFunction:
    name: str
    """As in NumPy or PyTorch."""
    ball: Callable[[Any], Any]
    """On an `arb` ball at flint's current precision. It is exact where a float has a rational value."""
    float64: Callable[[Doubles], Doubles]
    """Right to LIBM, with IEEE 754's special values."""
    derivative: Rule
    allowance: Error | None
    """How far a library may be off. None if IEEE 754 has it correctly rounded."""
    intrinsic: Error | None = None
    """How far a GPU's fast form may be off, where that is further."""
    domain: Span = Span()
    values: Span = Span()
    extrema: Extrema | None = None
    """Without them, the function may take any of its `values` between two arguments."""
    keeps_sign: bool = False
    odd: bool = False
    definition: Rule | None = None
    """In terms of other functions, for proofs. Each step has a value all over the domain, but at `poles`."""
    poles: bool = False
    intermediate: Size | None = None
    """The size of the values that are rounded where unfused code writes the function out as a formula."""
    whole: Callable[[Any], int] | None = None
    """The value at a Fraction, for a function that rounds to a whole number."""
    own_operator: bool = True
    """False for a variant that an attribute of another operator selects."""

    @property
    def limit(self) -> Error | None:
        """The error past which a result is wrong."""
        return self.intrinsic or self.allowance

    @property
    def operator(self) -> str:
        """Its name in a graph, which is ONNX's where ONNX has it."""
        return self.name.capitalize() if self.own_operator else ""

    def image(self, lower: Doubles, upper: Doubles) -> tuple[Doubles, Doubles]:
        """The least and greatest value over each interval, each right to LIBM. NaN if any is undefined."""
        first = np.asarray(self.float64(lower))
        if lower is upper:
            return first, first
        second, wide = self.float64(upper), lower < upper
        least, greatest = np.minimum(first, second), np.maximum(first, second)
        anywhere = [(wide, self.values.lower), (wide, self.values.upper)]
        for inside, value in self.extrema(lower, upper) if self.extrema else anywhere:
            least = np.where(inside & wide, np.minimum(least, value), least)
            greatest = np.where(inside & wide, np.maximum(greatest, value), greatest)
        return np.asarray(least), np.asarray(greatest)


def monotone(lower: Doubles, upper: Doubles) -> tuple[()]:
    return ()


def least_between(start: float, stop: float, value: float) -> Extrema:
    """For a function that falls to one minimum of at least `value`, somewhere from start to stop."""
    return lambda lower, upper: [((lower <= stop) & (upper >= start), value)]


def periodic(period: float, *points: tuple[float, float]) -> Extrema:
    """Each point is a place in the period and the value there."""

    def reached(lower: Doubles, upper: Doubles, place: float) -> NDArray[np.bool_]:
        slack = 2.0**-48 * (np.maximum(-lower, upper) + period)  # covers π's error and the roundings here
        first, last = (lower - place - slack) / period, (upper - place + slack) / period
        return np.asarray(np.ceil(first) <= np.floor(last))

    return lambda lower, upper: [(reached(lower, upper, place), value) for place, value in points]
