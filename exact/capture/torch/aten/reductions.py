"""Reductions, scans, softmax and sorting. A tensor with no axes counts as a vector of one element."""

import math
from collections.abc import Callable
from typing import Any

import torch

from exact.capture.torch.aten.symbols import Call, Sizes, Table, Tensor, symbol, widened

rows = Table()

Axes = Sizes | int | None


def axes_of(x: Tensor, dims: Axes) -> list[int]:
    """None, or no axis at all, stands for every axis."""
    dims = [dims] if isinstance(dims, int) else dims
    return sorted(dim % x.ndim for dim in dims) if dims and x.ndim else list(range(x.ndim))


def _reducing(op: str) -> Callable[..., Any]:
    def body(call: Call, x: Tensor, dims: Axes = None, keepdim: bool = False, dtype: Any = None) -> Any:
        if not x.ndim:
            return call.cast(x)
        if call.out.dtype == torch.bool:
            counted = Call(call.draft, symbol("", call.out.shape, torch.int64))
            return symbol(body(counted, x.bool(), dims, keepdim), call.out.shape, torch.int64).bool()
        return call.node(op, call.cast(x), axes_of(x, dims), keepdims=int(keepdim))

    return body


rows.direct("sum")(_reducing("ReduceSum"))
rows.direct("mean")(_reducing("ReduceMean"))
rows.direct("prod")(_reducing("ReduceProd"))
rows.direct("amax", "max.default")(_reducing("ReduceMax"))
rows.direct("amin", "min.default")(_reducing("ReduceMin"))
rows.direct("logsumexp")(_reducing("ReduceLogSumExp"))


@rows.formula("any")
def any_(x: Tensor, dims: Axes = None, keepdim: bool = False) -> Tensor:
    found = x.bool() if dims == [] else x.bool().sum(dims, keepdim) > 0
    return found.to(torch.uint8) if x.dtype == torch.uint8 else found


@rows.formula("all")
def all_(x: Tensor, dims: Axes = None, keepdim: bool = False) -> Tensor:
    found = ~any_(~x.bool(), dims, keepdim)
    return found.to(torch.uint8) if x.dtype == torch.uint8 else found


def _locating(op: str) -> Callable[..., Any]:
    def body(call: Call, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
        x = x.to(torch.uint8) if x.dtype == torch.bool else x
        if dim is None or not x.ndim:
            return symbol(call.node(op, x.reshape(-1), keepdims=0), (), torch.int64).expand(call.out.shape)
        return call.node(op, x, axis=dim % x.ndim, keepdims=int(keepdim))

    return body


rows.direct("argmax")(_locating("ArgMax"))
rows.direct("argmin")(_locating("ArgMin"))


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


def _along(op: str) -> Callable[..., Any]:
    def body(call: Call, x: Tensor, dim: int, half_to_float: bool = False) -> Any:
        if not x.numel():
            return call.cast(x)
        if not x.ndim:
            return symbol(body(call, x[None], 0), [1], call.out.dtype)[0]
        return call.node(op, call.cast(x), axis=dim % x.ndim - x.ndim)

    return body


rows.direct("_softmax")(_along("Softmax"))
rows.direct("_log_softmax")(_along("LogSoftmax"))


def _scanning(op: str) -> Callable[..., Any]:
    def body(call: Call, x: Tensor, dim: int, dtype: Any = None) -> str:
        return call.node(op, call.cast(x), dim % x.ndim) if x.ndim and x.numel() else call.cast(x)

    return body


rows.direct("cumsum")(_scanning("CumSum"))
rows.direct("cumprod")(_scanning("CumProd"))


@rows.direct("topk")
def topk(call: Call, x: Tensor, k: int, dim: int = -1, largest: bool = True, ordered: bool = True) -> Any:
    """Of equal elements the first comes first, which is one of the orders that PyTorch allows."""
    if not x.ndim or not x.numel():
        return x.expand(call.out[0].shape) if not x.ndim else x.narrow(dim, 0, k), torch.zeros(
            call.out[1].shape, dtype=torch.int64
        )
    return call.nodes(2, "TopK", x, [k], axis=dim % x.ndim, largest=int(largest))


@rows.formula("sort")
def sort(x: Tensor, dim: int = -1, descending: bool = False, stable: bool | None = None) -> Any:
    keys = x.to(torch.uint8) if x.dtype == torch.bool else x
    values, indices = keys.topk(x.shape[dim] if x.ndim else 1, dim, descending)
    return values.to(x.dtype), indices
