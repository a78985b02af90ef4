"""The two passes of a quantizer, over one block to a row."""

from typing import Any

import numpy as np

from exact.compiled import inline, kernel
from exact.formats.bits import bits_of
from exact.formats.kernels import _encode, _fields
from exact.formats.rule import DOWN, NEAREST_EVEN, round_double, rule_of

_RUN = 1024
"""Elements that go through each step together, in the first-level cache."""


@kernel
def greatest(rows: Any, out: Any) -> None:
    for i in range(len(rows)):
        found = rows[i, 0]
        for j in range(rows.shape[1]):
            found = max(found, rows[i, j])
        out[i] = found


@inline
def _to_working(run: Any, working: Any) -> None:
    """One operation on 16-bit floats may be rounded by way of float32, which has twice the bits and two."""
    rule = rule_of(working)
    for j in range(run.size if rule[0] < 24 else 0):
        run[j] = round_double(np.float64(run[j]), rule, NEAREST_EVEN, 0)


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
    """Scales each block and adds `before`, in the dtype of `factors`; rounds, adds `after` and saturates.

    Either sum may be empty. Floats are written as bit patterns. Integers have an empty layout.
    """
    working, element, layout, mode, nudge, least, largest = settings
    rule, scratch, shifts = rule_of(element), np.empty((2, _RUN), factors.dtype), np.zeros(_RUN)
    for first in range(0, values.size, _RUN):
        x, codes = values[first : first + _RUN], out[first : first + _RUN]
        run, own = scratch[0, : x.size], scratch[1, : x.size]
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
                run[j] = round_double(np.float64(run[j]), rule, NEAREST_EVEN, 0)
        elif mode == DOWN and not layout.size:
            for j in range(x.size):
                run[j] = np.floor(run[j])
        else:
            for j in range(x.size):
                run[j] = round_double(run[j] * nudge, rule, mode, 0)
        if layout.size:
            fields = _fields(layout)
            for j in range(x.size):
                codes[j] = _encode(np.float64(run[j]), fields)
        else:
            if after.size:
                _each(after, first, width, shifts[: x.size])
            for j in range(x.size):  # the last bits of this sum are the integer's, in two's complement
                codes[j] = bits_of(min(max(run[j] + shifts[j], least), largest) + 1.5 * 2**52)
