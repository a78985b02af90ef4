"""Signs, bits and the places of nonzero elements. What is decided about a real is decided by comparing it."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from exact.arithmetic import Arithmetic, Value
from exact.errors import ExactError, UndecidedError
from exact.nets.infinities import Extended
from exact.nets.operators.discrete import comparing, equal, where
from exact.nets.operators.operands import aligned, is_blank, is_discrete
from exact.rational import array

_ZERO, _ONE, _MINUS_ONE = array([0]), array([1]), array([-1])
_greater = comparing(np.greater)


def sign(ar: Arithmetic, x: Value, *, kink: int = 0) -> Value:
    """A zero or a NaN stays as it is. `kink` marks a step of a derivative that has no true value at zero."""
    if is_discrete(x):
        return x if x.dtype == bool else np.sign(x)
    return where(ar, _greater(ar, x, _ZERO), _ONE, where(ar, _greater(ar, _ZERO, x), _MINUS_ONE, x))


def is_inf(ar: Arithmetic, x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    if isinstance(x, Extended):
        x = x.refuse("a value that is tested") if x.undefined else x.special
    x = x.specials() if hasattr(x, "specials") else x
    if not isinstance(x, np.ndarray) or is_blank(x) or x.dtype == object:
        return np.zeros(x.shape, bool)
    return (x == -np.inf) & bool(detect_negative) | (x == np.inf) & bool(detect_positive)


def surely_infinite(ar: Arithmetic, x: Value, detect_positive: int = 1) -> Value:
    """For an operator that treats infinities apart. Where bounds cannot tell, its plain formula gives NaN."""
    defined = replace(x, undefined="") if isinstance(x, Extended) else x
    with suppress(UndecidedError):
        return is_inf(ar, defined, detect_positive=detect_positive)
    return np.zeros(x.shape, bool)


def bitwise_not(ar: Arithmetic, x: Value) -> Value:
    return np.invert(x)


def bit_shift(ar: Arithmetic, x: Value, y: Value, *, direction: str) -> Value:
    """A count that is negative, or past the width, shifts every bit out."""
    if direction not in ("LEFT", "RIGHT"):
        raise ExactError(f"direction is {direction!r}; give LEFT or RIGHT")
    x, y = aligned(x, y)
    within = (y >= 0) & (y < 8 * x.dtype.itemsize)
    count = np.where(within, y, 0).astype(x.dtype)
    if direction == "LEFT":
        return np.where(within, x << count, 0)
    return np.where(within, x >> count, -(x < 0).astype(x.dtype))


def non_zero(ar: Arithmetic, x: Value) -> Value:
    kept = x != 0 if is_discrete(x) else ~equal(ar, x, _ZERO)
    places = [np.argwhere(sample).T.astype(np.int64) for sample in kept]
    if len({found.shape for found in places}) > 1:
        raise ExactError("its count of nonzeros differs from one input to the next; pass one at a time")
    return np.stack(places)
