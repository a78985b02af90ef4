"""Arrays rounded once, from the exact value, in any mode. Stochastic results depend on seed and position."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from exact.errors import ExactError
from exact.formats.format import FORMATS, Format
from exact.threads import spans, spread

ROUNDINGS = ("nearest-even", "nearest-away", "toward-zero", "up", "down", "odd", "stochastic")

_SPAN = 1 << 19


def mode_of(rounding: object) -> int:
    """The number by which kernels know a rounding mode."""
    if not isinstance(rounding, str) or rounding not in ROUNDINGS:
        raise ExactError(f"rounding is {rounding!r:.80}; choose from: {', '.join(ROUNDINGS)}")
    return ROUNDINGS.index(rounding)


def checked_seed(seed: object) -> int:
    if not isinstance(seed, int | np.integer) or not 0 <= int(seed) < 2**63:
        raise ExactError(f"seed is {seed!r:.80}; give an integer from 0 to 2^63 − 1")
    return int(seed)


def widen(values: NDArray[Any]) -> NDArray[Any]:
    """The same values as float64 if they are that already, and otherwise as float32."""
    dtype = values.dtype
    if not dtype.isnative:
        return widen(values.astype(dtype.newbyteorder("=")))
    if dtype == np.float32 or dtype == np.float64:
        return values
    if (format := Format.of(dtype)).name == "bfloat16":
        return values.astype(np.float32)
    return np.asarray(_values(format).take(values.view(f"u{dtype.itemsize}")))


@cache
def _values(format: Format) -> NDArray[np.float32]:
    size = format.dtype.itemsize
    with np.errstate(invalid="ignore"):
        return np.arange(256**size, dtype=f"u{size}").view(format.dtype).astype(np.float32)


def round_floats(
    values: ArrayLike, format: object, rounding: str = "nearest-even", seed: int = 0
) -> NDArray[Any]:
    """An array of any float dtype, as `format.dtype`. It is returned itself if nothing would change."""
    target, mode, seed = Format.of(format), mode_of(rounding), checked_seed(seed)
    array = np.asarray(values)
    source = Format.of(array.dtype)
    if array.dtype == target.dtype and target.holds(source):
        return array
    array = widen(array)
    if target.name in ("float32", "float64") and (mode == 0 or target.holds(source)):
        with np.errstate(all="ignore"):
            return array.astype(target.dtype, copy=False)
    if not target.has_nan and np.isnan(array).any():
        raise ExactError(f"a value is NaN, which {target} cannot hold; use a format that has NaN")

    from exact.formats import kernels, rule

    run = kernels.wide if not rule.is_narrow(target) else kernels.narrow if mode else kernels.nearest
    flat, row, layout = array.ravel(), rule.row_of(target), kernels.layout_of(target)
    flat = flat.view()
    flat.flags.writeable = False  # one compiled signature serves both kinds
    codes = np.empty(flat.size, f"i{target.dtype.itemsize}")
    spread(lambda s: run(flat[s], row, layout, mode, seed, s.start, codes[s]), spans(flat.size, _SPAN))
    return codes.view(target.dtype).reshape(array.shape)


def round_scaled(
    significands: ArrayLike,
    exponents: ArrayLike,
    format: object,
    rounding: str = "nearest-even",
    seed: int = 0,
) -> NDArray[Any]:
    """significands·2^exponents. A non-zero |significand| is in [2^61, 2^62), rounded to odd."""
    from exact.formats import kernels, rule

    target, mode, seed = Format.of(format), mode_of(rounding), checked_seed(seed)
    out = np.empty(np.shape(significands))
    flat = (np.require(part, np.int64, "CW").ravel() for part in (significands, exponents))
    kernels.scaled(next(flat), next(flat), rule.row_of(target), mode, seed, out.reshape(-1))
    return pack(out, target)


def pack(values: NDArray[Any], format: Format) -> NDArray[Any]:
    """Values that are already in the format, as `format.dtype`."""
    return round_floats(values, FORMATS[format.container])
