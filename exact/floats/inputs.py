"""Converts whatever users and networks hand to a recipe, with one rounding from the exact value."""

import math
import zlib
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from exact.errors import ExactError
from exact.formats import FORMATS, Format, round_floats

T = TypeVar("T")

_LEAST = math.ulp(0.0)


def rounded(values: Any, format: Format, rounding: str, seed: int) -> NDArray[Any]:
    if not _LEAST + _LEAST:
        raise ExactError(
            "this thread flushes subnormal numbers to zero, so floats cannot be emulated; "
            "undo that first, as with torch.set_flush_denormal(False)"
        )
    if type(values) is np.ndarray and _is_format(values.dtype):
        return round_floats(values, format, rounding, salted(seed, rounding, values))

    from exact.rational import Array, Enclosure, array, as_numpy

    values = as_numpy(values)
    if (
        isinstance(values, np.ndarray | np.generic)
        and _is_format(values.dtype)
        and not np.ma.is_masked(values)
    ):
        return rounded(np.asarray(values), format, rounding, seed)
    if isinstance(values, list | tuple | float):
        return _from_objects(values, format, rounding, seed)
    exact = values if isinstance(values, Array | Enclosure) else array(values)
    if rounding == "stochastic":
        seed = salted(seed, rounding, exact.round("float64"))
    return exact.round(format, rounding, seed)


def remembered(values: Any, key: tuple[Hashable, ...], rounding: str, make: Callable[[], T]) -> T:
    """An exact array keeps its conversions, except stochastic ones, of which each seed has its own."""
    if hasattr(values, "cached") and rounding != "stochastic":
        return cast(T, values.cached((*key, rounding), make))
    return make()


def salted(seed: int, rounding: str, *arrays: NDArray[Any]) -> int:
    """Makes stochastic noise depend on the data as well as on position, or each layer would repeat it."""
    for array in arrays if rounding == "stochastic" else ():
        seed = (
            seed * 0x9E3779B97F4A7C15 + zlib.crc32(np.ascontiguousarray(round_floats(array, "float64")).data)
        ) % 2**63
    return seed


@cache
def _is_format(dtype: np.dtype[Any]) -> bool:
    return dtype.name in FORMATS


def _from_objects(values: Any, format: Format, rounding: str, seed: int) -> NDArray[Any]:
    """A list may hold infinities, NaNs and −0 beside exact numbers; an exact array may not."""
    from exact.rational import array, as_numpy

    try:
        objects = np.array(
            [as_numpy(item) for item in values] if not isinstance(values, float) else values, object
        )
    except ValueError:
        return rounded(array(values), format, rounding, seed)
    kinds = float, np.float32, np.float16
    floating = np.array([isinstance(item, kinds) for item in objects.flat], bool).reshape(objects.shape)
    floats = rounded(np.where(floating, objects, 0.0).astype(np.float64), format, rounding, seed)
    if floating.all():
        return floats
    return np.where(floating, floats, rounded(array(np.where(floating, 0, objects)), format, rounding, seed))
