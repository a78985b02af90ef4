"""Reductions, scans and softmax. A tensor with no axes counts as a vector of one element."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from exact.capture.torch.aten.symbols import Call, Sizes, Table, Tensor, symbol, widened

rows = Table()

Axes = Sizes | int | None


def axes_of(x: Tensor, dims: Axes) -> list[int]:
    """None, or no axis at all, stands for every axis."""
    dims = [dims] if isinstance(dims, int) else dims
    return sorted(dim % x.ndim for dim in dims) if dims and x.ndim else list(range(x.ndim))


def _reducing(
    op: str, call: Call, x: Tensor, dims: Axes = None, keepdim: bool = False, dtype: Any = None
) -> Any:
    if not x.ndim:
        return call.cast(x)
    if call.out.dtype == torch.bool:
        counted = Call(call.draft, symbol("", call.out.shape, torch.int64))
        return symbol(_reducing(op, counted, x.bool(), dims, keepdim), call.out.shape, torch.int64).bool()
    return call.node(op, call.cast(x), axes_of(x, dims), keepdims=int(keepdim))


rows.direct("sum")(partial(_reducing, "ReduceSum"))
rows.direct("mean")(partial(_reducing, "ReduceMean"))
rows.direct("prod")(partial(_reducing, "ReduceProd"))
rows.direct("amax", "max.default")(partial(_reducing, "ReduceMax"))
rows.direct("amin", "min.default")(partial(_reducing, "ReduceMin"))
rows.direct("logsumexp")(partial(_reducing, "ReduceLogSumExp"))


@rows.formula("any")
def any_(x: Tensor, dims: Axes = None, keepdim: bool = False) -> Tensor:
    found = x.bool() if dims == [] else x.bool().sum(dims, keepdim) > 0
    return found.to(torch.uint8) if x.dtype == torch.uint8 else found


@rows.formula("all")
def all_(x: Tensor, dims: Axes = None, keepdim: bool = False) -> Tensor:
    found = ~any_(~x.bool(), dims, keepdim)
    return found.to(torch.uint8) if x.dtype == torch.uint8 else found


def _locating(op: str, call: Call, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    x = x.to(torch.uint8) if x.dtype == torch.bool else x
    if dim is None or not x.ndim:
        return symbol(call.node(op, x.reshape(-1), keepdims=0), (), torch.int64).expand(call.out.shape)
    return call.node(op, x, axis=dim % x.ndim, keepdims=int(keepdim))


rows.direct("argmax")(partial(_locating, "ArgMax"))
rows.direct("argmin")(partial(_locating, "ArgMin"))


@rows.formula("max.dim")
def greatest(x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    return x.amax(dim, keepdim), x.argmax(dim, keepdim)


@rows.formula("min.dim")
def least(x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    return x.amin(dim, keepdim), x.argmin(dim, keepdim)


@rows.formula("var_mean.correction")
def var_mean(
    x: Tensor, dims: Axes = None, correction: float | None = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    axes, wide = axes_of(x, dims), widened(x)
    centred = wide - wide.mean(axes, True)
    freedom = math.prod(x.shape[axis] for axis in axes) - (1 if correction is None else correction)
    squares = centred * centred
    variance = (
        squares.mean(axes, keepdim) if correction == 0 else squares.sum(axes, keepdim) / max(freedom, 0)
    )
    return variance.to(x.dtype), wide.mean(axes, keepdim).to(x.dtype)


@rows.formula("var.correction")
def var(*args: Any, **kwargs: Any) -> Tensor:
    return var_mean(*args, **kwargs)[0]


def _along(op: str, call: Call, x: Tensor, dim: int, half_to_float: bool = False) -> Any:
    if not x.numel():
        return call.cast(x)
    if not x.ndim:
        return symbol(_along(op, call, x[None], 0), [1], call.out.dtype)[0]
    return call.node(op, call.cast(x), axis=dim % x.ndim - x.ndim)


rows.direct("_softmax")(partial(_along, "Softmax"))
rows.direct("_log_softmax")(partial(_along, "LogSoftmax"))


def _scanning(op: str, call: Call, x: Tensor, dim: int, dtype: Any = None) -> str:
    return call.node(op, call.cast(x), dim % x.ndim) if x.ndim and x.numel() else call.cast(x)


rows.direct("cumsum")(partial(_scanning, "CumSum"))
rows.direct("cumprod")(partial(_scanning, "CumProd"))


def _scanned(join: Callable[..., Sequence[Tensor]], parts: Sequence[Tensor], dim: int) -> Any:
    """Each element joined with all before it, by doubling: join(*earlier, *later) must be associative."""
    size, reach = parts[0].shape[dim] if parts[0].ndim else 1, 1
    while reach < size:
        joined = join(*(part.narrow(dim, start, size - reach) for start in (0, reach) for part in parts))
        parts = [
            torch.cat([old.narrow(dim, 0, reach), new], dim) for old, new in zip(parts, joined, strict=True)
        ]
        reach *= 2
    return tuple(parts)


@rows.formula("logcumsumexp", "_logcumsumexp")
def logcumsumexp(x: Tensor, dim: int) -> Tensor:
    return _scanned(lambda a, b: [torch.logaddexp(a, b)], [widened(x)], dim)[0].to(x.dtype)


def _running_extreme(beats: Callable[..., Tensor], x: Tensor, dim: int) -> Any:
    """The best element so far, and the last place where it stood."""

    def join(old: Tensor, old_place: Tensor, new: Tensor, new_place: Tensor) -> list[Tensor]:
        taken = new.isnan() | beats(new, old)
        return [torch.where(taken, new, old), torch.where(taken, new_place, old_place)]

    return _scanned(join, [x, torch.ones_like(x, dtype=torch.int64).cumsum(dim) - 1], dim)


rows.formula("cummax")(partial(_running_extreme, torch.ge))
rows.formula("cummin")(partial(_running_extreme, torch.le))
