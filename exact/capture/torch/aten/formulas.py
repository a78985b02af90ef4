"""Elementwise functions that are made of others. An irrational constant is computed, and never rounded."""

import math
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch

from exact.capture.torch.aten.symbols import Table, Tensor, widened

rows = Table()


def pi(like: Tensor) -> Tensor:
    return like.new_full((), -1).acos()


def in_floats(body: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Computes as PyTorch's kernels do: in one float type, at least float32, and rounding at the end."""

    @wraps(body)
    def promoted(*args: Any, **kwargs: Any) -> Tensor:
        tensors = [x for x in args if isinstance(x, torch.Tensor)]
        dtype = torch.result_type(tensors[0], tensors[-1])
        dtype = dtype if dtype.is_floating_point else torch.get_default_dtype()
        wide = [widened(x.to(dtype)) if isinstance(x, torch.Tensor) else x for x in args]
        return body(*wide, **kwargs).to(dtype)

    return promoted


@rows.formula("atan2")
@in_floats
def atan2(y: Tensor, x: Tensor) -> Tensor:
    half_turn = torch.where(y < 0, -pi(y), pi(y))
    upright = x == 0
    angle = (y / x.masked_fill(upright, 1)).atan()
    return torch.where(upright, y.sign() * pi(y) / 2, torch.where(x < 0, angle + half_turn, angle))


@rows.formula("angle")
@in_floats
def angle(x: Tensor) -> Tensor:
    return torch.where(x.isnan(), x, (x < 0) * pi(x))


@rows.formula("deg2rad")
@in_floats
def radians(x: Tensor) -> Tensor:
    return x * (pi(x) / 180)


@rows.formula("rad2deg")
@in_floats
def degrees(x: Tensor) -> Tensor:
    return x * (x.new_full((), 180) / pi(x))


@rows.formula("mish")
@in_floats
def mish(x: Tensor) -> Tensor:
    """PyTorch's decomposition cuts the softplus off at 20, which its kernel does not."""
    return x * (x.relu() + (-x.abs()).exp().log1p()).tanh()


@rows.formula("sinc")
@in_floats
def sinc(x: Tensor) -> Tensor:
    turned = x * pi(x)
    return torch.where(x == 0, 1, turned.sin() / turned)


@rows.formula("hypot")
@in_floats
def hypot(a: Tensor, b: Tensor) -> Tensor:
    return (a * a + b * b).sqrt()


@rows.formula("frac")
def fraction(x: Tensor) -> Tensor:
    return x - x.trunc()


@rows.formula("round.decimals")
@in_floats
def round_decimals(x: Tensor, decimals: int) -> Tensor:
    ten = 10.0 ** abs(decimals)
    return (x / ten).round() * ten if decimals < 0 else (x * ten).round() / ten


def _log_of_sum(a: Tensor, b: Tensor, rest: Callable[[Tensor], Tensor]) -> Tensor:
    top = torch.maximum(a, b)
    return torch.where(top.isinf(), top, top + rest(torch.minimum(a, b) - top))


@rows.formula("logaddexp")
@in_floats
def logaddexp(a: Tensor, b: Tensor) -> Tensor:
    return _log_of_sum(a, b, lambda gap: gap.exp().log1p())


@rows.formula("logaddexp2")
@in_floats
def logaddexp2(a: Tensor, b: Tensor) -> Tensor:
    return _log_of_sum(a, b, lambda gap: gap.exp2().log1p() / gap.new_full((), 2).log())


@rows.formula("fmax")
def fmax(a: Tensor, b: Tensor) -> Tensor:
    return torch.where(a.isnan() | (a < b), b, a)


@rows.formula("fmin")
def fmin(a: Tensor, b: Tensor) -> Tensor:
    return torch.where(a.isnan() | (a > b), b, a)


@rows.formula("celu")
@in_floats
def celu(x: Tensor, alpha: float = 1) -> Tensor:
    return torch.where(x > 0, x, (x / alpha).expm1() * alpha)


@rows.formula("log_sigmoid_forward")
def log_sigmoid(x: Tensor) -> tuple[Tensor, Tensor]:
    small = (-widened(x).abs()).exp()
    return (widened(x).clamp(max=0) - small.log1p()).to(x.dtype), small.to(x.dtype)


@rows.formula("logit")
def logit(x: Tensor, eps: float | None = None) -> Tensor:
    x = x if x.is_floating_point() else x.to(torch.get_default_dtype())  # the bounds are in its own type
    if eps is not None and eps >= 0:
        x = torch.where(x < eps, eps, torch.where(x > 1 - eps, 1 - eps, x))
    return (x / (1 - x)).log()


@rows.formula("isposinf")
def is_infinity(x: Tensor) -> Tensor:
    return x.isinf() & (x > 0)


@rows.formula("isneginf")
def is_minus_infinity(x: Tensor) -> Tensor:
    return x.isinf() & (x < 0)


@rows.formula("nan_to_num")
def nan_to_num(x: Tensor, nan: Any = None, high: Any = None, low: Any = None) -> Tensor:
    if not x.is_floating_point():
        return x
    largest = torch.finfo(x.dtype).max
    x = x.masked_fill(x.isnan(), nan or 0)
    ends = torch.where(
        x > 0, x.new_full((), largest if high is None else high), -largest if low is None else low
    )
    return torch.where(x.isinf(), ends, x)


@rows.formula("linspace")
def linspace(start: Any, end: Any, steps: int, dtype: Any = None, **_: Any) -> Any:
    dtype = dtype or torch.get_default_dtype()
    if not dtype.is_floating_point:
        return NotImplemented
    wide = torch.promote_types(dtype, torch.float32)
    first, last = (torch.zeros((), dtype=wide).fill_(given) for given in (start, end))
    places, step = torch.arange(steps), (last - first) / max(steps - 1, 1)
    near = places < math.ceil(steps / 2)  # each half is measured from its own end
    return torch.where(near, first + places * step, last - (steps - 1 - places) * step).to(dtype)


@rows.formula("logspace")
def logspace(start: Any, end: Any, steps: int, base: float = 10, dtype: Any = None, **_: Any) -> Any:
    """The decomposition works in float64, and the kernel partly in the result's type."""
    exponents = linspace(start, end, steps, dtype)
    return exponents if exponents is NotImplemented else base**exponents
