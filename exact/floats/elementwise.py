"""Addition, multiplication, division and square root of arrays, each rounded once from the exact result."""

import math
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from exact.compiled import inline, kernel
from exact.errors import ExactError
from exact.floats.inputs import salted
from exact.floats.scalars import add_odd, fused, round_pair, to_odd, zero_sign
from exact.formats import Format, round_floats
from exact.formats.bits import fma, mix
from exact.formats.pairs import two_product
from exact.formats.rounding import mode_of, pack
from exact.formats.rule import is_narrow, parts_of, round_any, row_of, rule_of
from exact.threads import spans, spread

Operation = Literal["add", "multiply", "divide", "sqrt"]

_NATIVE: dict[Operation, Any] = {
    "add": np.add,
    "multiply": np.multiply,
    "divide": np.divide,
    "sqrt": lambda a, _: np.sqrt(a),
}
_ADD, _MULTIPLY, _DIVIDE, _SQRT = range(4)


def broadcast(a: NDArray[Any], b: NDArray[Any]) -> tuple[int, ...]:
    try:
        return np.broadcast(a, b).shape
    except ValueError:
        raise ExactError(f"shapes {a.shape} and {b.shape} do not broadcast; make them agree") from None


def flat_copies(a: NDArray[Any], b: NDArray[Any]) -> list[NDArray[np.float64]]:
    shape = broadcast(a, b)
    with np.errstate(invalid="ignore"):
        return [np.array(np.broadcast_to(side, shape), np.float64, order="C").reshape(-1) for side in (a, b)]


def maximum(a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
    broadcast(a, b)
    greater = np.asarray(np.maximum(a, b))
    if b.ndim == 0 and not np.signbit(b):
        greater += 0  # turns −0 into +0
        return greater
    return np.where(np.signbit(a) & np.signbit(b), greater, np.abs(greater))


def compute(
    operation: Operation, a: NDArray[Any], b: NDArray[Any], format: Format, rounding: str, seed: int
) -> NDArray[Any]:
    """a and b are float32 or float64 arrays that broadcast. A square root ignores b."""
    shape = broadcast(a, b)
    if (
        rounding == "nearest-even"
        and format.name in ("float32", "float64")
        and max(a.itemsize, b.itemsize) <= format.dtype.itemsize
    ):
        with np.errstate(all="ignore"):
            return np.asarray(_NATIVE[operation](a.astype(format.dtype, copy=False), b))
    which, mode, seed = list(_NATIVE).index(operation), mode_of(rounding), salted(seed, rounding, a, b)
    out, other = flat_copies(a, b)
    jobs = spans(out.size, 1 << 18)
    if is_narrow(format) and all(side.itemsize == 4 or _all_moderate(side) for side in (a, b)):
        spread(lambda s: _to_odd(which, out[s], other[s], mode), jobs)
        return round_floats(out.reshape(shape), format, rounding, seed)
    spread(lambda s: _wide(which, out[s], other[s], row_of(format), mode, seed, s.start), jobs)
    return pack(out.reshape(shape), format)


def _all_moderate(values: NDArray[Any]) -> bool:
    """Whether the results and their errors are sure to be normal float64 numbers."""
    return bool(np.abs(np.frexp(values)[1]).max(initial=0) < 450)


@kernel
def _to_odd(which: int, a: Any, b: Any, mode: int) -> None:
    """The remainder of a float64 quotient or root is exact under FMA, and only its sign matters."""
    if which == _ADD:
        for i in range(a.size):
            a[i] = add_odd(a[i], b[i], mode)
    elif which == _MULTIPLY:
        for i in range(a.size):
            high, low = two_product(a[i], b[i])
            a[i] = to_odd(high, low)
    elif which == _DIVIDE:
        for i in range(a.size):
            high = a[i] / b[i]
            a[i] = to_odd(high, fma(-high, b[i], a[i]) * math.copysign(1.0, b[i]))
    else:
        for i in range(a.size):
            high = np.sqrt(a[i])
            a[i] = to_odd(high, fma(-high, high, a[i]))


@inline
def _is_ordinary(x: float) -> bool:
    return x != 0 and math.isfinite(x)


@kernel
def _wide(which: int, a: Any, b: Any, row: Any, mode: int, seed: int, start: int) -> None:
    rule, stream = rule_of(row), mix(seed)
    for i in range(a.size):
        x, y, key = a[i], b[i], mix(stream ^ (start + i))
        if which <= _MULTIPLY:
            factor, addend = (1.0, y) if which == _ADD else (y, -0.0 * zero_sign(mode))
            a[i] = fused(x, factor, addend, rule, mode, key)
        elif not (_is_ordinary(x) and (_is_ordinary(y) if which == _DIVIDE else x > 0)):
            a[i] = round_any(x / y if which == _DIVIDE else np.sqrt(x), rule, mode, key)
        else:
            m, scale = parts_of(x)
            if which == _DIVIDE:
                n, exponent = parts_of(y)
                high, scale = float(m) / float(n), scale - exponent
                low = fma(-high, float(n), float(m)) / float(n)
            else:
                square = float(m << (scale & 1))
                high, scale = np.sqrt(square), scale >> 1
                low = fma(-high, high, square) / (2 * high)
            # Neither result can lie halfway between two float64s, so shrinking `low` keeps it on its side.
            a[i] = round_pair(high, low * (1 - 2.0**-40), scale, rule, mode, key)
