"""The rounding rule over flat arrays, writing the bit patterns of the format's container."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.compiled import each, inline, kernel, lazy
from exact.formats.bits import bits_of, mix, two_to, where
from exact.formats.format import FORMATS, Format
from exact.formats.rule import NEAREST_EVEN, round_any, round_double, round_parts, rule_of


@lru_cache(maxsize=256)
def layout_of(format: Format) -> NDArray[np.int64]:
    """The container's precision and emin, and its codes for the sign, infinity and NaN."""
    holder = FORMATS[format.container]
    with np.errstate(invalid="ignore"):
        samples = np.array([1.0, -1.0, math.inf, math.nan]).astype(format.dtype)
    one, minus_one, infinity, nan = samples.view(f"i{format.dtype.itemsize}").tolist()
    return np.array([holder.precision, holder.emin, one ^ minus_one, infinity, nan], np.int64)


@inline
def _encode(x: float, layout: Any) -> Any:
    precision, emin, sign, infinity, nan = layout
    size, normal = abs(x), two_to(emin)
    # Adding 2^emin to a subnormal lines its bits up with those of the first normal binade.
    code = bits_of(where(size < normal, size + normal, size)) >> (53 - precision)
    code -= (emin + 1022 + (size < normal)) << (precision - 1)
    code = where(size == math.inf, infinity, code) | where(bits_of(x) < 0, sign, 0)
    return where(size != size, nan, code)


@inline
def _fields(layout: Any) -> Any:
    return layout[0], layout[1], layout[2], layout[3], layout[4]


def _seconds(values: Any, *_: Any) -> float:
    return float(1e-4 + 1e-7 * values.size)


@lazy(_seconds)
def nearest(values: Any, row: Any, layout: Any, mode: int, key: int, start: int, out: Any) -> None:
    rule, fields = rule_of(row), _fields(layout)
    for i in each(values.size):
        out[i] = _encode(round_double(np.float64(values[i]), rule, NEAREST_EVEN, 0), fields)


@lazy(_seconds)
def narrow(values: Any, row: Any, layout: Any, mode: int, key: int, start: int, out: Any) -> None:
    rule, fields, stream = rule_of(row), _fields(layout), mix(key)
    for i in each(values.size):
        out[i] = _encode(round_double(np.float64(values[i]), rule, mode, mix(stream ^ (start + i))), fields)


@kernel
def wide(values: Any, row: Any, layout: Any, mode: int, key: int, start: int, out: Any) -> None:
    rule, fields, stream = rule_of(row), _fields(layout), mix(key)
    for i in range(values.size):
        out[i] = _encode(round_any(np.float64(values[i]), rule, mode, mix(stream ^ (start + i))), fields)


@lazy(_seconds)
def scaled(significands: Any, exponents: Any, row: Any, mode: int, key: int, out: Any) -> None:
    """Writes float64 values."""
    rule, stream = rule_of(row), mix(key)
    for i in each(out.size):
        n = significands[i]
        out[i] = where(n != 0, round_parts(n, exponents[i], rule, mode, mix(stream ^ i)), 0.0)
