"""Weights that were read from a file become exact arrays in the memory that they were read into."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact import threads
from exact.arithmetic import Value
from exact.formats import FORMATS, widen
from exact.nets.net import constant
from exact.rational import Array
from exact.rational.tiled import Tiled


def all_finite(values: NDArray[Any]) -> bool:
    flat = values.ravel("K")
    with np.errstate(invalid="ignore"):
        return all(np.isfinite(flat[span]).all() for span in threads.spans(flat.size, threads.TILE))


def uncopied(values: Any, place: str) -> Value:
    """`constant`, for an array that nothing else writes to. A large narrow matrix is widened by tiles."""
    is_large = isinstance(values, np.ndarray) and values.size > threads.TILE
    if not (is_large and values.dtype.name in FORMATS and all_finite(values)):
        return constant(values, place)
    if values.itemsize < 4 and values.ndim == 2:
        return Tiled(values, values.dtype, widen)
    return Array(widen(values), values.dtype)
