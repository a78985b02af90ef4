"""Rationals one to a cell, as object arrays of FLINT's `fmpq`.

This form holds any values, and suits small arrays and unrelated denominators. Bulk data uses digits.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from flint import fmpq, fmpq_mat
from numpy.typing import NDArray

from exact.arithmetic import Move
from exact.float_mode import check_float_mode
from exact.rational.limits import check_bytes

Cells: TypeAlias = NDArray[Any]

ZERO = fmpq(0)


def each(function: Callable[[Any], object], values: NDArray[Any]) -> NDArray[Any]:
    """An object array of the same shape, even where that shape is ()."""
    return np.fromiter(map(function, values.ravel().tolist()), object, values.size).reshape(values.shape)


def from_floats(values: NDArray[Any]) -> Cells:
    check_float_mode()
    return each(lambda value: fmpq(*value.as_integer_ratio()), values.astype(np.float64))


def height(cells: Cells) -> int:
    """The bits in the longest numerator or denominator."""
    return int(max(map(fmpq.height_bits, cells.flat), default=0))


def arrange(cells: Cells, move: Move) -> Cells:
    moved = np.asarray(move(cells), dtype=object)
    if np.may_share_memory(moved, cells):
        return moved
    return each(lambda cell: cell or ZERO, moved)  # padding arrives as Python's 0


def matrix(cells: Cells) -> fmpq_mat:
    return fmpq_mat(*cells.shape, cells.ravel().tolist())


def product(x: fmpq_mat, y: fmpq_mat) -> Cells:
    check_bytes(x.nrows() * y.ncols() * 64)
    return np.fromiter((x * y).entries(), object).reshape(x.nrows(), y.ncols())


def over_one_denominator(cells: Cells) -> tuple[NDArray[Any], int] | None:
    """Python integers and their common denominator, or None where the denominators are unrelated."""
    denominators = each(lambda cell: int(cell.q), cells)
    distinct = set(denominators.flat)
    common, most = 1, max(distinct, default=1).bit_length() + 256
    for denominator in distinct:
        common = math.lcm(common, denominator)
        if common.bit_length() > most:
            return None
    factors = {denominator: common // denominator for denominator in distinct}
    return np.asarray(each(lambda cell: int(cell.p), cells) * each(factors.get, denominators), object), common


def scaled(cells: Cells) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Significands of 62 bits, rounded to odd, and their exponents: what `round_scaled` takes."""
    pairs = np.array([_scaled(int(cell.p), int(cell.q)) for cell in cells.flat], np.int64).reshape(-1, 2)
    return pairs[:, 0].reshape(cells.shape), pairs[:, 1].reshape(cells.shape)


def _scaled(p: int, q: int) -> tuple[int, int]:
    if not p:
        return 0, 0
    exponent = p.bit_length() - q.bit_length() - 62  # the quotient has 62 or 63 bits
    whole, rest = divmod(abs(p) << max(-exponent, 0), q << max(exponent, 0))
    if whole >> 62:
        whole, rest, exponent = whole >> 1, rest | whole & 1, exponent + 1
    whole |= rest != 0
    return (whole if p > 0 else -whole), exponent
