"""Resizing, one axis at a time. Coordinates and weights are exact fractions of the sizes and scales."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from exact.arithmetic import Arithmetic, Value, arrange
from exact.errors import ExactError
from exact.nets.operators.discrete import where
from exact.nets.operators.operands import (
    Integers,
    along,
    holdable,
    is_blank,
    is_discrete,
    known,
    last,
    position,
    single,
)
from exact.rational import array

HALF = Fraction(1, 2)


@dataclass(frozen=True)
class Stretch:
    """What happens to one axis. `low` and `high` are the ends of the crop, from 0 to 1."""

    size: int
    count: int
    scale: Fraction
    low: Fraction
    high: Fraction

    def centre(self, i: int) -> Fraction:
        return (i + HALF) / self.scale - HALF

    def corner(self, i: int, alone: Fraction) -> Fraction:
        share = Fraction(i, self.count - 1) if self.count > 1 else alone
        return (self.low + share * (self.high - self.low)) * (self.size - 1)


_COORDINATES: dict[str, Callable[[Stretch, int], Fraction]] = {
    "half_pixel": Stretch.centre,
    "half_pixel_symmetric": lambda s, i: s.centre(i) + (s.size - s.count / s.scale) / 2,
    "pytorch_half_pixel": lambda s, i: s.centre(i) if s.count > 1 else Fraction(0),
    "align_corners": lambda s, i: s.corner(i, Fraction(0)),
    "asymmetric": lambda s, i: i / s.scale,
    "tf_half_pixel_for_nn": lambda s, i: (i + HALF) / s.scale,
    "tf_crop_and_resize": lambda s, i: s.corner(i, HALF),
}
"""Where in the input an output element lies."""

_NEAREST: dict[str, Callable[[Fraction], int]] = {
    "round_prefer_floor": lambda t: math.ceil(t - HALF),
    "round_prefer_ceil": lambda t: math.floor(t + HALF),
    "floor": math.floor,
    "ceil": math.ceil,
}


def resize(
    ar: Arithmetic,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Integers | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    """Given both, `sizes` sets the shape and `scales` the coordinates, as in PyTorch."""
    for given, choices in (
        (mode, ("nearest", "linear", "cubic")),
        (nearest_mode, _NEAREST),
        (coordinate_transformation_mode, _COORDINATES),
        (keep_aspect_ratio_policy, ("stretch", "not_larger", "not_smaller")),
    ):
        if given not in choices:
            raise ExactError(f"the mode {given!r} is unknown; choose from: {', '.join(choices)}")
    chosen = [position(axis, len(x.shape)) for axis in axes] or list(range(1, len(x.shape)))
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    stretches = _stretches(
        [x.shape[axis] for axis in chosen],
        _fractions(roi if crops else None),
        _fractions(scales),
        [] if sizes is None else sizes.tolist(),
        keep_aspect_ratio_policy,
    )
    outside = np.zeros([1] * len(x.shape), bool)
    for axis, stretch in reversed(list(zip(chosen, stretches, strict=True))):
        holdable([*x.shape[1:axis], stretch.count, *x.shape[axis + 1 :]])
        if is_blank(x) or not stretch.count:
            x = along(x, axis, np.zeros(stretch.count, int))
            continue
        if stretch == Stretch(stretch.count, stretch.size, Fraction(1), Fraction(0), Fraction(1)):
            continue
        centres = [_COORDINATES[coordinate_transformation_mode](stretch, i) for i in range(stretch.count)]
        if mode == "nearest":
            x = along(x, axis, np.clip([_NEAREST[nearest_mode](t) for t in centres], 0, stretch.size - 1))
        else:
            narrowing = min(stretch.scale, Fraction(1)) if antialias else Fraction(1)
            cubic = Fraction(cubic_coeff_a) if mode == "cubic" else None
            x = _interpolated(ar, x, axis, centres, narrowing, cubic, exclude_outside)
        if crops:
            beyond = np.array([not 0 <= t <= stretch.size - 1 for t in centres])
            outside = outside | beyond.reshape(-1, *[1] * (len(x.shape) - 1 - axis))
    if outside.any():
        fill = np.array([extrapolation_value])
        return where(ar, outside, fill.astype(x.dtype) if is_discrete(x) else array(fill), x)
    return ar.store(x)


def _fractions(x: Value | None) -> list[Fraction]:
    if x is None or 0 in x.shape:
        return []
    if ((values := known(x)) != values[0]).any():
        raise ExactError("its scales differ from one input to the next; pass one at a time")
    return list(values[0])


def _stretches(
    sizes: list[int], roi: list[Fraction], scales: list[Fraction], counts: list[int], policy: str
) -> list[Stretch]:
    n = len(sizes)
    roi = roi or [Fraction(0)] * n + [Fraction(1)] * n
    if {len(scales), len(counts)} - {0} != {n} or len(roi) != 2 * n or min(scales, default=1) <= 0:
        raise ExactError(f"it needs a positive scale or a size for each of {n} axes; export the model again")
    if not scales:
        scales = [Fraction(new, old) if old else Fraction(1) for new, old in zip(counts, sizes, strict=True)]
        if policy != "stretch":
            scales = [min(scales) if policy == "not_larger" else max(scales)] * n
            counts = [math.floor(size * scales[0] + HALF) for size in sizes]
    counts = counts or [_scaled(size, scale) for size, scale in zip(sizes, scales, strict=True)]
    return [Stretch(*parts) for parts in zip(sizes, counts, scales, roi[:n], roi[n:], strict=True)]


def _scaled(size: int, scale: Fraction) -> int:
    """Runtimes round the product as they hold the scale, so a float32 0.7 takes 10 elements to 7."""
    product = float(size * scale)
    return math.floor(single(product) if single(float(scale)) == scale else product)


def _weight(distance: Fraction, a: Fraction | None) -> Fraction:
    """The triangle, or Keys's cubic with the parameter a."""
    if a is None:
        return max(1 - distance, Fraction(0))
    if distance <= 1:
        return ((a + 2) * distance - (a + 3)) * distance**2 + 1
    return a * (distance - 1) * (distance - 2) ** 2 if distance < 2 else Fraction(0)


def _interpolated(
    ar: Arithmetic,
    x: Value,
    axis: int,
    centres: list[Fraction],
    narrowing: Fraction,
    cubic: Fraction | None,
    exclude_outside: int,
) -> Value:
    size, reach = x.shape[axis], math.ceil((1 if cubic is None else 2) / narrowing)
    holdable([*x.shape[1:axis], len(centres), 2 * reach, *x.shape[axis + 1 :]])
    taps = np.array([math.floor(t) for t in centres])[:, None] + np.arange(1 - reach, reach + 1)
    weights = []
    for centre, places in zip(centres, taps.tolist(), strict=True):
        row = [
            _weight(abs(i - centre) * narrowing, cubic) * (0 <= i < size or not exclude_outside)
            for i in places
        ]
        total = sum(row) or 1
        weights.append([weight / total for weight in row])
    near = along(last(x, [axis]), len(x.shape) - 1, np.clip(taps, 0, size - 1))
    return arrange(ar.sum(ar.multiply(near, array(weights))), lambda a: np.moveaxis(a, -1, axis))
