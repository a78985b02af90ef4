"""Inputs that are hard on a kernel, of an example's shape and dtype. `strategies.like` draws them."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Doubles
from exact.formats import Format, round_floats, widen
from exact.rational import as_numpy
from exact.rational.reading import is_float

Shaping = Callable[[Doubles, np.random.Generator], Doubles]

MASKED = -1e4
"""A value at or below this is taken for a mask's, and stays."""


def _outliers(x: Doubles, rng: np.random.Generator) -> Doubles:
    """A few whole channels, as in a language model's activations."""
    width = x.shape[-1] if x.ndim else 1
    gains = np.ones(width)
    gains[rng.integers(0, width, 1 + width // 64)] = 30
    return np.asarray(x * gains.reshape(x.shape[-1:]))


def _ties(x: Doubles, rng: np.random.Generator) -> Doubles:
    """Few distinct values, and rows that repeat."""
    rows = np.round(x).reshape(-1, x.shape[-1] if x.ndim else 1)
    return np.asarray(rows[rng.integers(0, len(rows), len(rows))].reshape(x.shape))


VALUES: dict[str, Shaping] = {
    "normal": lambda x, rng: x,
    "peaked": lambda x, rng: x * rng.choice([3, 8]),
    "outliers": _outliers,
    "offset": lambda x, rng: x + rng.choice([-30, -4, 4, 30]),
    "ties": _ties,
}
"""Each takes standard normal values."""

LAYOUTS = ("contiguous", "transposed", "padded", "strided")


def is_drawn(example: object) -> bool:
    """Whether it is an array of floats with some value that is no mask's."""
    values = as_numpy(example) if hasattr(example, "dtype") else None
    if not isinstance(values, np.ndarray) or not is_float(values.dtype) or not values.size:
        return False
    masked = _masked(widen(values))
    return not masked.any() or bool(widen(values)[~masked].any())


def _masked(values: NDArray[Any]) -> NDArray[np.bool_]:
    return np.asarray(~np.isfinite(values) | (values <= MASKED))


def hard_like(example: Any, values: str, layout: str, seed: int) -> Any:
    """On the example's scale, and not negative if it is not. A tensor keeps its device."""
    given, rng = as_numpy(example), np.random.default_rng(seed)
    own, format = widen(given).astype(np.float64), Format.of(given.dtype)
    ordinary = own[~_masked(own)]
    peak = np.abs(ordinary).max()
    scale = peak * np.sqrt(np.mean((ordinary / peak) ** 2)) if peak else 1.0
    drawn = scale * VALUES[values](rng.standard_normal(own.shape), rng)
    if peak and ordinary.min() >= 0:  # a variance or a probability; and if it had no zero, it gets none
        drawn = np.where(drawn == 0, scale * (ordinary.min() > 0), np.abs(drawn))
    result = round_floats(np.where(_masked(own), own, drawn.clip(-format.largest, format.largest)), format)
    if isinstance(example, np.ndarray):
        return _laid_out(result, layout, lambda shape: np.zeros(shape, result.dtype))
    tensor = sys.modules["torch"].tensor(widen(result)).to(example.device, example.dtype)
    return _laid_out(tensor, layout, tensor.new_zeros).requires_grad_(example.requires_grad)


def _laid_out(values: Any, layout: str, zeros: Callable[[tuple[int, ...]], Any]) -> Any:
    """The same values as a view of other memory."""
    if layout == "contiguous" or values.ndim < 1 + (layout == "transposed"):
        return values
    *lead, width = values.shape
    if layout == "transposed":
        view = zeros((*lead[:-1], width, lead[-1])).swapaxes(-1, -2)
    elif layout == "padded":
        view = zeros((*lead, width + 3))[..., 1 : width + 1]
    else:
        view = zeros((*lead, 2 * width))[..., ::2]
    view[...] = values
    return view
