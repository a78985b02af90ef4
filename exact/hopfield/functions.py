"""The interaction function F, evaluated exactly at whole numbers."""

import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from exact.arguments import whole_number
from exact.errors import ExactError, LimitError, located
from exact.hopfield.numbers import ExpSum, Number
from exact.rational import array

MOST_DEGREE = 10_000
MOST_BETA = 10**6
NAMES = ("rectified", "polynomial", "exponential")


class Function:
    """F. Each value is computed once."""

    formula: str

    def __init__(self) -> None:
        self._values: dict[int, Number] = {}

    def __call__(self, x: int) -> Number:
        if x not in self._values:
            self._values[x] = self._evaluate(x)
        return self._values[x]

    def total(self, xs: list[int], counts: list[int]) -> Number:
        """Σ count·F(x)."""
        try:
            return sum(map(operator.mul, counts, map(self._values.__getitem__, xs)))
        except KeyError:
            return sum(map(operator.mul, counts, map(self, xs)))

    def within(self, neurons: int) -> Callable[[int], Number]:
        """F held constant beyond ±neurons. The two-product form reads it there only in terms that cancel."""
        return lambda x: self(max(-neurons, min(x, neurons)))

    def _evaluate(self, x: int) -> Number:
        raise NotImplementedError


class Power(Function):
    def __init__(self, degree: int, rectified: bool) -> None:
        super().__init__()
        self.degree, self.rectified = degree, rectified
        self.formula = f"{'max(x, 0)' if rectified else 'x'}^{degree}"

    def at(self, x: Any) -> Any:
        """Takes an int, or an array whose powers fit its dtype."""
        return (x * (x > 0) if self.rectified else x) ** self.degree

    _evaluate = at


class Exponential(Function):
    def __init__(self, beta: Fraction) -> None:
        super().__init__()
        self.beta = beta
        self.formula = "exp(x)" if beta == 1 else f"exp({beta}·x)"

    def total(self, xs: list[int], counts: list[int]) -> Number:
        return ExpSum.of(zip(xs, counts, strict=True), self.beta)

    def _evaluate(self, x: int) -> Number:
        return self.total([x], [1])


class Own(Function):
    """A user's function from an int to one rational number. A float means its stored value."""

    def __init__(self, function: Callable[[int], object]) -> None:
        super().__init__()
        self.function = function
        self.formula = f"{getattr(function, '__name__', 'function')}(x)"

    def _evaluate(self, x: int) -> Number:
        try:
            value = self.function(x)
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise ExactError(f"function({x}) raised {error!r}; F must take every overlap, an int") from error
        return rational(value, f"function({x})")


def rational(value: object, place: str) -> int | Fraction:
    """One exact number, as an int where it is whole."""
    if type(value) is int:
        return value
    with located(place):
        exact = array(value)
    if exact.size != 1:
        raise ExactError(f"{place} has shape {exact.shape}; give one number")
    number: Fraction = exact.reshape(()).item()
    return number.numerator if number.denominator == 1 else number


def checked_degree(degree: object) -> int:
    if (number := whole_number(degree, "degree", 1)) > MOST_DEGREE:
        raise LimitError(f"the degree is past the limit of {MOST_DEGREE}; lower it, or use the exponential")
    return number


def function_of(function: str | Callable[[int], object], degree: object, beta: object) -> Function:
    if not callable(function) and function not in NAMES:
        raise ExactError(f"function is {function!r}; give a Python function or one of: {', '.join(NAMES)}")
    if beta is not None and function != "exponential":
        raise ExactError('beta belongs to function="exponential"; name that function, or leave beta out')
    if function in ("rectified", "polynomial"):
        return Power(checked_degree(3 if degree is None else degree), function == "rectified")
    if degree is not None:
        raise ExactError("only the rectified and polynomial functions have a degree; leave it out")
    if callable(function):
        return Own(function)
    return Exponential(checked_beta(beta))


def checked_beta(beta: object) -> Fraction:
    rate = Fraction(rational(1 if beta is None else beta, "beta"))
    if rate <= 0:
        raise ExactError("beta is not positive; give a number above 0")
    if not Fraction(1, MOST_BETA) <= rate <= MOST_BETA:
        raise LimitError(f"beta is past the limits; give a number from 1/{MOST_BETA} to {MOST_BETA}")
    return rate
