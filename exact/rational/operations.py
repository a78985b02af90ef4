"""Elementwise work on exact arrays: on digits where it is large and they exist, otherwise on cells."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, TypeAlias, TypeVar

import numpy as np
from flint import fmpq

from exact.errors import DomainError, ExactError
from exact.rational import cells
from exact.rational.limits import check_bits, check_bytes

if TYPE_CHECKING:
    from exact.rational.arrays import Array
    from exact.rational.digits import Digits

T = TypeVar("T")
Form: TypeAlias = "cells.Cells | Digits"

SMALL = 128
"""Elements below which a kernel's set-up costs more than a Python object for each."""


def bulk(size: int, *arrays: "Array") -> "list[Digits] | None":
    """Every array's digits, if work on this many elements should use them."""
    if size <= SMALL:
        return None
    found = [digits for a in arrays if (digits := a.digits) is not None]
    if len(found) < len(arrays):
        check_bytes(64 * size)
        return None
    return found


def broadcast(a: "Array", b: "Array") -> int:
    """The number of elements in an elementwise result."""
    try:
        return a.size if a.shape == b.shape else math.prod(np.broadcast_shapes(a.shape, b.shape))
    except ValueError:
        raise ExactError(
            f"shapes {a.shape} and {b.shape} do not broadcast; make their last axes agree"
        ) from None


def add(a: "Array", b: "Array", sign: int) -> Form:
    if pair := bulk(broadcast(a, b), a, b):
        from exact.rational import digits

        return digits.add(pair[0], pair[1], sign)
    return np.asarray(a.cells + b.cells if sign > 0 else a.cells - b.cells, object)


def multiply(a: "Array", b: "Array") -> Form:
    size = broadcast(a, b)
    if pair := bulk(size, a, b):
        from exact.rational import digits, product

        if min(len(side.planes) for side in pair) <= product.MOST_PLANES:
            return digits.multiply(*pair)
    check_growth(a, b, size)
    return np.asarray(a.cells * b.cells, object)


def check_growth(a: "Array", b: "Array", size: int) -> None:
    """Refuses `size` products of cells that would pass a limit."""
    bits = sum(side.cached("height", lambda side=side: cells.height(side.cells)) for side in (a, b))  # type: ignore[misc]
    check_bits(bits)
    check_bytes(size * (64 + bits // 8))


def reciprocal(a: "Array") -> Form:
    if not (signs := a.sign()).all():
        place = tuple(map(int, np.argwhere(signs == 0)[0])) if a.ndim else ""
        raise DomainError(
            f"the divisor{place and f' at {place}'} is zero, so there is no exact value; avoid this input"
        )
    return np.asarray(fmpq(1) / a.cells if a.ndim else 1 / a.cells.item(), object)


def total(a: "Array", axis: int) -> Form:
    if found := bulk(a.size, a):
        return found[0].sum(axis)
    return np.asarray(a.cells.sum(axis, initial=cells.ZERO), object)


def join(parts: Sequence["Array"], axis: int) -> Form:
    floats = [part.floats for part in parts if part.floats is not None]
    if len(floats) == len(parts):
        return np.concatenate(floats, axis)
    if found := bulk(sum(part.size for part in parts), *parts):
        from exact.rational import digits

        return digits.join(found, axis % parts[0].ndim)
    return np.concatenate([part.cells for part in parts], axis)


def split(a: "Array", exponent: int) -> tuple[Form, Form]:
    """Values that are cheaper to hold, and the rest, whose magnitude is under 2^exponent."""
    if found := bulk(a.size, a):
        return found[0].split(exponent)
    unit = fmpq(2) ** exponent
    high = cells.each(lambda cell: (cell / unit).floor() * unit, a.cells)
    return high, np.asarray(a.cells - high, object)


def shift(a: "Array", twos: int) -> Form:
    """a·2^twos."""
    check_bits(abs(twos))
    if found := bulk(a.size, a):
        return replace(found[0], exponent=found[0].exponent + twos)
    return cells.each((fmpq(2) ** twos).__mul__, a.cells)


def whole_power(base: T, exponent: int, multiply: Callable[[T, T], T], square: Callable[[T], T]) -> T:
    """By repeated squaring, for an exponent of at least 1."""
    result = base
    for bit in f"{exponent:b}"[1:]:
        result = square(result)
        result = multiply(result, base) if bit == "1" else result
    return result
