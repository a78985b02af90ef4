"""Interval arithmetic on exact arrays. Each function returns bounds that hold the true result.

Bounds stay about `precision` bits long, or as long as their widths make worthwhile. Products are in `balls`.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from flint import arb, fmpq, fmpz
from numpy.typing import NDArray

from exact.errors import DomainError
from exact.functions import ScalarFunction
from exact.functions.table import CUBIC
from exact.precision import working_precision
from exact.rational import balls, cells, operations
from exact.rational.arrays import Array, array
from exact.rational.enclosure import Bounds, TooWide
from exact.rational.limits import MOST_BITS, check_bits


def _unit(tops: NDArray[np.int64], precision: int) -> int:
    """The last bit worth keeping, given the exponents of the non-zero elements.

    The smallest element gets `precision` bits, unless it lies over twice that many under the largest.
    """
    return max(int(tops.min()), int(tops.max()) - 2 * precision) - precision if tops.size else 0


def magnitude(x: Bounds) -> Bounds:
    return x[0].maximum(-x[1]).maximum(0), x[1].maximum(-x[0])


def reciprocal(precision: int, x: Bounds) -> Bounds:
    low, high = x[0].sign(), x[1].sign()
    if ((low == 0) & (high == 0)).any():
        raise DomainError("a divisor is zero, so there is no exact value; avoid this input")
    if (low != high).any():
        raise TooWide("whether a divisor is zero")
    return _compiled("reciprocal", precision, x) or _on_balls(lambda ball: 1 / ball, precision, x)


def apply(function: ScalarFunction, precision: int, x: Bounds) -> Bounds:
    name = function.name
    _check_domain(function, x)
    if function.whole:
        return _whole(function, x)
    if name == "exp":
        # A wide argument would come out exponentially wider; one far below zero does no harm.
        low, high = (bound.round("float64").clip(-MOST_BITS, 2 * MOST_BITS) for bound in x)
        check_bits(int(low.max(initial=0)))
        if (high > np.maximum(low, 0) + 1).any():
            raise TooWide("an argument of exp")
    if name == "sqrt" and x[0] is x[1] and (roots := _rational_roots(x[0])) is not None:
        return roots, roots
    quick = _compiled(name, precision, x) if name in ("exp", "sigmoid", "tanh", "gelu_tanh") else None
    lower, upper = quick or _on_balls(function.ball, precision, x)
    if lower is upper:
        return lower, upper
    # A ball round a tiny value can reach past zero, and the sign decides which zero it rounds to.
    if function.values.lower == 0:
        return lower if quick else lower.maximum(0), upper
    if function.keeps_sign:
        return (
            lower.times_units((x[0].sign() < 0) | (lower.sign() > 0)),
            upper.times_units((x[1].sign() > 0) | (upper.sign() < 0)),
        )
    return lower, upper


def _check_domain(function: ScalarFunction, x: Bounds) -> None:
    domain = function.domain
    for end, side, (near, far) in (domain.lower, 1, x), (domain.upper, -1, x[::-1]):
        if math.isfinite(end):
            outside = [
                side * (bound - end if end else bound).sign() < (not domain.closed) for bound in (near, far)
            ]
            if outside[1].any():
                raise DomainError(
                    f"the {function.name} of a number outside {domain} has no real value; avoid this input"
                )
            if outside[0].any():
                raise TooWide(f"whether an argument of {function.name} is in {domain}")


def _whole(function: ScalarFunction, x: Bounds) -> Bounds:
    """Such a function never falls, so it is settled once both bounds give the same number."""

    def at(bound: Array) -> Array:
        if bound.floats is not None:
            return array(function.float64(bound.floats))
        return array(np.frompyfunc(function.whole, 1, 1)(np.asarray(bound)))  # type: ignore[arg-type]

    result = at(x[0])
    if x[0] is not x[1] and (result != at(x[1])).any():
        raise TooWide(f"the value of {function.name}")
    return result, result


def _compiled(function: str, precision: int, x: Bounds) -> Bounds | None:
    if x[0].size <= operations.SMALL:
        return None
    from exact.rational.exponentials import enclose

    if function != "gelu_tanh":
        return enclose(function, x, precision)
    # x·sigmoid(x·(a + b·x²)), with a = √(8/π) and b = CUBIC·a
    factors = array([1, CUBIC])
    low, high = _on_balls(lambda factor: factor * (8 / arb.pi()).sqrt(), precision, (factors, factors))
    rest = balls.multiply(precision, balls.multiply(precision, x, x), (low[1], high[1]))
    gate = enclose("sigmoid", balls.multiply(precision, x, (rest[0] + low[0], rest[1] + high[0])), precision)
    return gate and balls.multiply(precision, x, gate)


def _rational_roots(x: Array) -> Array | None:
    for part in (x.reshape(-1)[:8], x):
        if not all(fmpz.is_square(cell.p * cell.q) for cell in part.cells.flat):
            return None
    return Array(cells.each(lambda cell: fmpq(cell.p.isqrt(), cell.q.isqrt()), x.cells))


def _on_balls(function: Callable[[arb], arb], precision: int, x: Bounds) -> Bounds:
    precision = balls.for_function(precision, x)
    with working_precision(precision + 16):
        results = list(map(function, _balls(x)))
        if not all(map(arb.is_finite, results)):
            raise TooWide("the value of a function")
        ends = [list(map(arb.man_exp, map(end, results))) for end in (arb.lower, arb.upper)]
    far = 1 << 40  # exponents are unbounded; past this they are refused, or lie under the unit
    mantissas = [np.array([int(m) for m, _ in end], object) for end in ends]
    exponents = [np.array([int(e) for _, e in end], object).clip(-far, far).astype(np.int64) for end in ends]
    lengths = [np.array([m.bit_length() for m in end], np.int64) for end in mantissas]
    tops = np.concatenate([(e + n)[n > 0] for e, n in zip(exponents, lengths, strict=True)])
    check_bits(int(tops.max(initial=0)))
    unit = max(_unit(tops, precision), -(precision**2))
    lower = _floors(mantissas[0], exponents[0] - unit)
    upper = -_floors(-mantissas[1], exponents[1] - unit)
    low = _exact(lower.reshape(x[0].shape), unit)
    return low, low if (lower == upper).all() else _exact(upper.reshape(x[0].shape), unit)


def _balls(x: Bounds) -> list[arb]:
    if x[0] is x[1]:
        return _points(x[0])
    return list(map(arb.union, _points(x[0]), _points(x[1])))


def _points(a: Array) -> list[arb]:
    if (found := operations.bulk(a.size, a)) and found[0].denominator == 1:
        exponent = found[0].exponent
        return [arb((integer, exponent)) for integer in found[0].integers().flat]
    return list(map(arb, a.cells.flat))


def _floors(mantissas: NDArray[Any], shifts: NDArray[np.int64]) -> NDArray[Any]:
    """⌊mantissa·2^shift⌋."""
    return np.asarray(
        mantissas << np.maximum(shifts, 0).astype(object) >> np.maximum(-shifts, 0).astype(object)
    )


def _exact(integers: NDArray[Any], exponent: int) -> Array:
    if math.prod(integers.shape) > operations.SMALL:
        from exact.rational import digits

        return Array(digits.from_integers(integers, exponent=exponent))
    return Array(cells.each((fmpq(2) ** exponent).__mul__, integers))
