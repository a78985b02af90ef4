"""Resizing, and its gradient. Each output is a weighted sum of a few inputs, one axis at a time.

Which inputs is decided from the sizes, in exact arithmetic. The weights are computed in the graph, by the
kernel's own steps, so they are exact over the reals and carry the kernel's rounding under floats.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import Any

import torch

from exact.capture.torch.aten.private import pullback, untraced
from exact.capture.torch.aten.symbols import Sizes, Table, Tensor, widened
from exact.files.drafts import Unsupported

rows = Table()

HALF = Fraction(1, 2)

Taps = tuple[Tensor, Tensor]
"""Places and weights, both [output, tap]."""


def _step(like: Tensor, size: int, count: int, corners: bool, scale: float | None) -> tuple[Fraction, Tensor]:
    """How far apart the outputs lie among the inputs: as a number, and as a value of the graph."""
    wide = torch.promote_types(like.dtype, torch.float32)
    if corners:
        above, below = (size - 1, float(count - 1)) if count > 1 else (0, 1.0)
    else:
        above, below = (1, scale) if scale and scale > 0 else (size, float(count))
    return above / Fraction(below), torch.full((), above, dtype=wide) / below


def _centres(
    like: Tensor, size: int, count: int, corners: bool, scale: float | None
) -> tuple[Tensor, Tensor]:
    """For each output, the input at or before it, and how far past that it lies."""
    ratio, step = _step(like, size, count, corners, scale)
    counted = torch.arange(count, dtype=step.dtype)
    floors = [math.floor(ratio * i if corners else ratio * (i + HALF) - HALF) for i in range(count)]
    positions = counted * step if corners else (counted + 0.5) * step - 0.5
    before = torch.tensor(floors)
    return before[:, None], (positions - before).to(like.dtype)[:, None]


def _linear(like: Tensor, size: int, count: int, corners: bool, scale: float | None) -> Taps:
    floors, past = _centres(like, size, count, corners, None if size == count else scale)
    return (floors + torch.arange(2)).clamp(0, size - 1), torch.cat([1 - past, past], 1)


def _near(distance: Tensor, a: float) -> Tensor:
    """Keys's cubic, within a distance of 1."""
    return ((a + 2) * distance - (a + 3)) * distance * distance + 1


def _far(distance: Tensor, a: float) -> Tensor:
    """Keys's cubic, at a distance from 1 to 2."""
    return ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a


def _cubic(like: Tensor, size: int, count: int, corners: bool, scale: float | None) -> Taps:
    floors, past = _centres(like, size, count, corners, scale)
    a = -0.75
    weights = [_far(past + 1, a), _near(past, a), _near(1 - past, a), _far(2 - past, a)]
    return (floors + torch.arange(-1, 3)).clamp(0, size - 1), torch.cat(weights, 1)


def _smoothed(radius: int, like: Tensor, size: int, count: int, corners: bool, scale: float | None) -> Taps:
    """Antialiasing stretches the filter by the step, and scales the weights that fall inside to sum to 1."""
    ratio, step = _step(like, size, count, corners, scale)
    reach = radius * max(ratio, Fraction(1))
    firsts = [math.floor(ratio * (i + HALF) - reach + HALF) for i in range(count)]
    places = torch.tensor(firsts)[:, None] + torch.arange(math.ceil(2 * reach))
    centres = (torch.arange(count, dtype=step.dtype)[:, None] + 0.5) * step
    distance = (places - centres + 0.5).abs()
    distance = (distance / step if ratio > 1 else distance).clamp(max=radius)
    # Each piece of the cubic is 0 at a distance of 1.
    cubic = _near(distance.clamp(max=1), -0.5) + _far(distance.clamp(min=1), -0.5)
    weights = (1 - distance if radius == 1 else cubic).masked_fill((places < 0) | (places >= size), 0)
    return places.clamp(0, size - 1), weights / weights.sum(1, True)


def _resized(taps: Callable[..., Taps], x: Tensor, counts: Sizes, corners: bool, *scales: Any) -> Tensor:
    if not x.is_floating_point():
        raise Unsupported("of integers")
    y = widened(x)
    for axis in reversed(range(2, x.ndim)):
        scale = scales[axis - 2] if axis - 2 < len(scales) else None
        places, weights = taps(x, x.shape[axis], counts[axis - 2], corners, scale)
        y = (y.movedim(axis, -1)[..., places] * weights).sum(-1).movedim(-1, axis)
    return y.to(x.dtype)


def _nearest(name: str, x: Tensor, *args: Any) -> Tensor:
    """The kernel itself says where each output comes from, since it rounds in finding that."""
    if (area := math.prod(x.shape[2:])) > 2**24:
        raise Unsupported("of more than 2**24 elements in a channel")
    with untraced():
        counted = torch.arange(area, dtype=torch.promote_types(x.dtype, torch.float32))
        kernel = getattr(torch.ops.aten, name).default
        places = kernel(counted.reshape(1, 1, *x.shape[2:]), *args)[0, 0].long()
    return x.flatten(2)[..., places]


def _antialiased(
    radius: int, like: Tensor, size: int, count: int, corners: bool, scale: float | None
) -> Taps:
    """An axis whose size stays, as a short one's does at a scale of 1.2, is copied. Not so its gradient."""
    return _smoothed(radius, like, size, count, corners, None if size == count else scale)


def _back(forward: Callable[..., Tensor], grad: Tensor, counts: Sizes, sizes: Sizes, *options: Any) -> Tensor:
    if forward is _BICUBIC and list(counts) == list(sizes[2:]):  # here it is the gradient that is copied
        return grad
    return pullback(lambda x: forward(x, counts, *options), [grad.new_zeros(sizes)], [grad])[0]


_BICUBIC = partial(_resized, _cubic)
_KERNELS = {
    "upsample_linear1d": partial(_resized, _linear),
    "upsample_bilinear2d": partial(_resized, _linear),
    "upsample_trilinear3d": partial(_resized, _linear),
    "upsample_bicubic2d": _BICUBIC,
    **{name: partial(_nearest, name) for name in (f"upsample_nearest{n}d" for n in (1, 2, 3))},
    **{name: partial(_nearest, name) for name in (f"_upsample_nearest_exact{n}d" for n in (1, 2, 3))},
}
for _name, _forward in _KERNELS.items():
    rows.formula(f"{_name}.default")(_forward)
    rows.formula(f"{_name}_backward")(partial(_back, _forward))
for _name, _radius in ("_upsample_bilinear2d_aa", 1), ("_upsample_bicubic2d_aa", 2):
    rows.formula(f"{_name}.default")(partial(_resized, partial(_antialiased, _radius)))
    rows.formula(f"{_name}_backward")(partial(_back, partial(_resized, partial(_smoothed, _radius))))
