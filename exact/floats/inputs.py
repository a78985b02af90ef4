"""Converts whatever users and networks hand to a recipe, with one rounding from the exact value."""

import zlib
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from exact.float_mode import check_float_mode
from exact.formats import FORMATS, ROUNDINGS, Format, round_floats
from exact.formats.rounding import rounder_of

T = TypeVar("T")


def rounded(values: Any, format: Format, rounding: str, seed: int) -> NDArray[Any]:
    if type(values) is np.ndarray and _is_format(values.dtype):
        check_float_mode()
        rounder = rounder_of(values.dtype, format.name, ROUNDINGS.index(rounding))
        return rounder(values, salted(seed, rounding, values))

    from exact.rational import Array, Enclosure, array, as_numpy

    values = as_numpy(values)
    if isinstance(values, np.ndarray | np.generic) and not np.ma.is_masked(values):
        if _is_format(values.dtype):
            return rounded(np.asarray(values), format, rounding, seed)
        if values.dtype.kind in "fO":
            return _from_objects(np.array(values, object), format, rounding, seed)
    if isinstance(values, list | tuple | float):
        try:
            objects = np.array(values if isinstance(values, float) else [*map(as_numpy, values)], object)
        except ValueError:
            pass  # ragged, which `array` puts into words
        else:
            return _from_objects(objects, format, rounding, seed)
    exact = values if isinstance(values, Array | Enclosure) else array(values)
    if rounding == "stochastic":
        seed = salted(seed, rounding, exact.round("float64"))
    return exact.round(format, rounding, seed)


def remembered(values: Any, key: tuple[Hashable, ...], rounding: str, make: Callable[[], T]) -> T:
    """An exact array keeps its conversions, except stochastic ones, which each call draws afresh."""
    if hasattr(values, "cached") and rounding != "stochastic":
        check_float_mode()
        kept: T = values.cached((*key, rounding), make)
        return kept
    return make()


def salted(seed: int, rounding: str, *arrays: NDArray[Any]) -> int:
    """Makes noise depend on the data as well as on position, so that one seed serves many arrays."""
    for array in arrays if rounding == "stochastic" else ():
        seed = (
            seed * 0x9E3779B97F4A7C15 + zlib.crc32(np.ascontiguousarray(round_floats(array, "float64")).data)
        ) % 2**63
    return seed


@cache
def _is_format(dtype: np.dtype[Any]) -> bool:
    return dtype.name in FORMATS


def _from_objects(objects: NDArray[Any], format: Format, rounding: str, seed: int) -> NDArray[Any]:
    """These may hold infinities, NaNs and −0 beside exact numbers; an exact array may not."""
    from exact.rational import array

    floating = np.array([_is_double(item) for item in objects.flat], bool).reshape(objects.shape)
    floats = rounded(np.where(floating, objects, 0.0).astype(np.float64), format, rounding, seed)
    if floating.all():
        return floats
    return np.where(floating, floats, rounded(array(np.where(floating, 0, objects)), format, rounding, seed))


def _is_double(item: Any) -> bool:
    """Whether it is one float, of any type, that float64 holds."""
    if isinstance(item, float):
        return True
    if not isinstance(item, np.generic | np.ndarray) or item.shape:
        return False
    return _is_format(item.dtype) or (item.dtype.kind == "f" and bool(item != item or item == float(item)))
