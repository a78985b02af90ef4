"""The two passes of a quantizer, over one block to a row. Every rounding is the one rule's."""

from typing import Any

import numpy as np

from exact.compiled import inline, kernel
from exact.formats.bits import bits_of, from_bits
from exact.formats.kernels import _encode, _fields
from exact.formats.rule import DOWN, NEAREST_EVEN, round_double, rule_of

_RUN = 1024
"""Elements that go through each step together, in the first-level cache."""


@inline
def _ordered(bits: int) -> int:
    """A float's bits as an integer that sorts as the float does, and back."""
    return bits ^ ((bits >> 63) & (2**63 - 1))


@kernel
def extremes(rows: Any, low: Any, high: Any) -> None:
    """The least and greatest of each row and zero. A NaN counts as beyond the infinity of its sign."""
    for i in range(len(rows)):
        least, greatest = 0, 0
        for j in range(rows.shape[1]):
            place = _ordered(bits_of(np.float64(rows[i, j])))
            least, greatest = min(least, place), max(greatest, place)
        low[i], high[i] = from_bits(_ordered(least)), from_bits(_ordered(greatest))


@inline
def _to_working(run: Any, working: Any) -> None:
    """One operation on values of 24 bits or fewer may be rounded by way of float64 (Figueroa, 1995)."""
    rule = rule_of(working)
    if rule[0] == 24:
        for j in range(run.size):
            run[j] = np.float32(run[j])
    elif rule[0] < 24:
        for j in range(run.size):
            run[j] = round_double(run[j], rule, NEAREST_EVEN, 0)


@inline
def _each(per_block: Any, first: int, width: int, run: Any) -> None:
    """For elements from `first` on, the value of the block that each lies in."""
    done, block = 0, first // width
    while done < run.size:
        stop, value = min((block + 1) * width - first, run.size), per_block[block]
        for j in range(np.uint64(done), np.uint64(stop)):  # unsigned, so that no index is tested for wrapping
            run[j] = value
        done, block = stop, block + 1


@kernel
def encode(
    values: Any, width: int, factors: Any, divide: bool, before: Any, after: Any, settings: Any, out: Any
) -> None:
    """Scales each block, adds `before`, rounds, adds `after` and saturates. Either sum may be empty.

    Floats are written as bit patterns, and integers, which have an empty layout, as themselves.
    """
    working, element, layout, mode, nudge, least, largest = settings
    rule, scratch, shared = rule_of(element), np.empty(_RUN), np.empty(_RUN)
    for first in range(0, values.size, _RUN):
        x, codes = values[first : first + _RUN], out[first : first + _RUN]
        run, own = scratch[: x.size], shared[: x.size]
        _each(factors, first, width, own)
        if divide:
            for j in range(x.size):
                run[j] = x[j] / own[j]
        else:
            for j in range(x.size):
                run[j] = x[j] * own[j]
        _to_working(run, working)
        if before.size:
            _each(before, first, width, own)
            for j in range(x.size):
                run[j] += own[j]
            _to_working(run, working)
        if mode == NEAREST_EVEN:
            for j in range(x.size):
                run[j] = round_double(run[j], rule, NEAREST_EVEN, 0)
        elif mode == DOWN and not layout.size:
            for j in range(x.size):
                run[j] = np.floor(run[j])
        else:
            for j in range(x.size):
                run[j] = round_double(run[j] * nudge, rule, mode, 0)
        if after.size:
            _each(after, first, width, own)
            for j in range(x.size):
                run[j] += own[j]
        if layout.size:
            fields = _fields(layout)
            for j in range(x.size):
                codes[j] = _encode(run[j], fields)
        else:
            for j in range(x.size):  # the sum's last bits are the integer's, in two's complement
                codes[j] = bits_of(min(max(run[j], least), largest) + 1.5 * 2**52)
