"""Matrix products. A product with a stored matrix becomes Dense when the graph is simplified."""

import math
from functools import reduce
from typing import Any

import torch

from exact.capture.torch.aten.symbols import Call, Table, Tensor

rows = Table()


@rows.direct("mm", "bmm", "mv", "dot", "vdot", "matmul", "_int_mm")
def matmul(call: Call, a: Tensor, b: Tensor, out_dtype: Any = None) -> str:
    return call.node("MatMul", call.cast(a), call.cast(b))


@rows.direct("addmm.default")
def addmm(call: Call, c: Tensor, a: Tensor, b: Tensor, beta: Any = 1, alpha: Any = 1) -> Any:
    if not a.is_floating_point():
        return added_product(c, a, b, beta, alpha)
    factors = {name: float(value) for name, value in (("alpha", alpha), ("beta", beta)) if value != 1}
    return call.node("Gemm", a, b, c if beta else None, **factors)


@rows.formula("addmv", "baddbmm.default")
def added_product(c: Tensor, a: Tensor, b: Tensor, beta: Any = 1, alpha: Any = 1) -> Tensor:
    if not a.is_floating_point():
        beta, alpha = int(beta), int(alpha)
    y = a @ b if alpha == 1 else a @ b * alpha
    return torch.add(y, c, alpha=beta) if beta else y


@rows.formula("addbmm")
def addbmm(c: Tensor, a: Tensor, b: Tensor, beta: Any = 1, alpha: Any = 1) -> Tensor:
    """The kernel stores its result after each product."""
    if not len(a):
        return torch.addmm(c, a.sum(0), b.sum(0), beta=beta)
    for i in range(len(a)):
        c = torch.addmm(c, a[i], b[i], beta=1 if i else beta, alpha=alpha)
    return c


@rows.formula("linear")
def linear(x: Tensor, weight: Tensor, bias: Tensor = None) -> Tensor:
    if x.ndim == weight.ndim == 2 and bias is not None:
        return torch.addmm(bias, x, weight.t())
    return x @ weight.t() if bias is None else x @ weight.t() + bias


@rows.formula("_trilinear")
def trilinear(a: Tensor, b: Tensor, c: Tensor, *axes: Any) -> Tensor:
    """Each factor has a list of the axes that it lacks, and then come the axes that are summed."""
    factors = [reduce(torch.unsqueeze, sorted(new), x) for x, new in zip((a, b, c), axes, strict=False)]
    return (factors[0] * factors[1] * factors[2]).sum(axes[3], dtype=a.dtype)


@rows.formula("_grouped_mm")
def grouped_mm(a: Tensor, b: Tensor, ends: Tensor = None, bias: Tensor = None, out_dtype: Any = None) -> Any:
    """A matrix is cut into groups at `ends`. Every group's product is taken whole, and its part picked."""
    if bias is not None:
        return NotImplemented
    a, b = a.to(out_dtype or a.dtype), b.to(out_dtype or b.dtype)
    if a.ndim == b.ndim == 3:
        return a @ b
    if a.ndim == 3:
        return grouped_mm(b.mT, a.mT, ends).mT
    places = torch.arange(a.shape[0 if b.ndim == 3 else 1])
    groups = torch.searchsorted(ends, places, right=True)
    if b.ndim == 2:  # the groups divide the terms of each sum
        others = groups != torch.arange(len(ends))[:, None]
        return torch.where(others[:, None], 0, a) @ torch.where(others[..., None], 0, b)
    y = (a @ b)[groups.clamp(max=len(ends) - 1), places]
    return y.masked_fill((groups == len(ends))[:, None], math.nan)  # rows past the end are never written
