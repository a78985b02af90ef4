"""Arrays rounded once, from the exact value, in any mode. Stochastic results depend on seed and position."""

from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from exact.arguments import checked_seed
from exact.errors import ExactError
from exact.formats.format import Format
from exact.threads import spans, spread

ROUNDINGS = ("nearest-even", "nearest-away", "toward-zero", "up", "down", "odd", "stochastic")

_SPAN = 1 << 19
FEW = 512
"""Elements up to which ml_dtypes' exact casts are faster than setting up our own."""


def mode_of(rounding: object) -> int:
    """The number by which kernels know a rounding mode."""
    if not isinstance(rounding, str) or rounding not in ROUNDINGS:
        raise ExactError(f"rounding is {rounding!r:.80}; choose from: {', '.join(ROUNDINGS)}")
    return ROUNDINGS.index(rounding)


def widen(values: NDArray[Any]) -> NDArray[Any]:
    """The same values as float64 if they are that already, and otherwise as float32."""
    return _widener(values.dtype)(values)


@cache
def _widener(dtype: np.dtype[Any]) -> Callable[[NDArray[Any]], NDArray[Any]]:
    if not dtype.isnative:
        return lambda values: widen(values.astype(dtype.newbyteorder("=")))
    name, codes = Format.of(dtype).name, np.dtype(f"u{dtype.itemsize}")
    if name in ("float32", "float64"):
        return lambda values: values
    if name == "bfloat16":
        return lambda values: (
            values.astype(np.float32)
            if values.size <= FEW
            else np.left_shift(values.view(codes), 16, dtype=np.uint32).view(np.float32)
        )
    with np.errstate(invalid="ignore"):
        table = np.arange(256**dtype.itemsize, dtype=codes).view(dtype).astype(np.float32)
    return lambda values: np.asarray(  # `take` is faster, but would lay a transposed array out anew
        table.take(values.view(codes), mode="wrap")
        if values.flags.c_contiguous
        else table[values.view(codes)]
    )


def round_floats(
    values: ArrayLike, format: object, rounding: str = "nearest-even", seed: int = 0
) -> NDArray[Any]:
    """An array of any float dtype, as `format.dtype`. It is returned itself if nothing would change."""
    array = np.asarray(values)
    return rounder_of(array.dtype, Format.of(format).name, mode_of(rounding))(array, checked_seed(seed))


@lru_cache(maxsize=1024)
def rounder_of(dtype: np.dtype[Any], name: str, mode: int) -> Callable[[NDArray[Any], int], NDArray[Any]]:
    """`round_floats` as a function of an array and a seed, which it does not check."""
    source, target = Format.of(dtype), Format.of(name)
    if dtype == target.dtype and target.holds(source):
        return lambda array, seed: array
    if name in ("float32", "float64") and (mode == 0 or target.holds(source)):
        return np.errstate(all="ignore")(lambda array, seed: widen(array).astype(target.dtype, copy=False))

    from exact.formats import kernels, rule

    run = kernels.wide if not rule.is_narrow(target) else kernels.narrow if mode else kernels.nearest
    row, layout, integers = rule.row_of(target), kernels.layout_of(target), f"i{target.dtype.itemsize}"

    def rounder(array: NDArray[Any], seed: int) -> NDArray[Any]:
        flat = widen(array).ravel()
        if not target.has_nan and np.isnan(flat).any():
            raise ExactError(f"a value is NaN, which {target} cannot hold; use a format that has NaN")
        flat.setflags(write=False)  # one compiled signature serves both kinds of array
        codes = np.empty(flat.size, integers)
        if flat.size <= _SPAN:
            run(flat, row, layout, mode, seed, 0, codes)
        else:
            spread(
                lambda s: run(flat[s], row, layout, mode, seed, s.start, codes[s]), spans(flat.size, _SPAN)
            )
        return codes.view(target.dtype).reshape(array.shape)

    return rounder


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
    flat = (np.require(part, np.int64, ["C", "W"]).ravel() for part in (significands, exponents))
    kernels.scaled(next(flat), next(flat), rule.row_of(target), mode, seed, out.reshape(-1))
    return pack(out, target)


def pack(values: NDArray[Any], format: Format) -> NDArray[Any]:
    """Values that are already in the format, as `format.dtype`."""
    return rounder_of(values.dtype, format.container, 0)(values, 0)
