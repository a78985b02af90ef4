"""Vector norms and distances."""

import math
from typing import Any

import torch

from exact.capture.torch.aten.reductions import Axes, axes_of
from exact.capture.torch.aten.symbols import Call, Table, Tensor, widened

rows = Table()


@rows.direct("linalg_vector_norm")
def vector_norm(
    call: Call, x: Tensor, order: float = 2, dims: Axes = None, keepdim: bool = False, dtype: Any = None
) -> Any:
    x, axes = x.to(call.out.dtype), axes_of(x, dims)
    if order == 0:
        return (x != 0).sum(axes, keepdim).to(x.dtype)
    if order in (1, 2):
        return call.node(f"ReduceL{int(order)}", x, axes, keepdims=int(keepdim)) if x.ndim else x.abs()
    if math.isinf(order):
        return (torch.amax if order > 0 else torch.amin)(x.abs(), axes, keepdim)
    total = (widened(x).abs() ** order).sum(axes, keepdim)
    return (total ** (total.new_ones(()) / order)).to(x.dtype)


@rows.formula("_cdist_forward")
def cdist(a: Tensor, b: Tensor, order: float, mode: int | None) -> Tensor:
    return torch.linalg.vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), order, -1)


@rows.formula("_pdist_forward")
def pdist(x: Tensor, order: float = 2) -> Tensor:
    first, second = torch.triu_indices(len(x), len(x), 1).unbind()
    return torch.linalg.vector_norm(x[first] - x[second], order, -1)


@rows.formula("renorm")
def renorm(x: Tensor, order: float, dim: int, most: float) -> Tensor:
    others = [axis for axis in range(x.ndim) if axis != dim % x.ndim]
    norm = torch.linalg.vector_norm(x, order, others, keepdim=True)
    return x * torch.where(norm > most, most / (norm + 1e-7), 1).to(x.dtype)  # the kernel's own 1e-7
