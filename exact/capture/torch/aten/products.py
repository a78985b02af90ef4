"""Matrix products. A product with a stored matrix becomes Dense when the graph is simplified."""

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
    return torch.addmm(c, a.transpose(0, 1).flatten(1), b.flatten(0, 1), beta=beta, alpha=alpha)


@rows.formula("linear")
def linear(x: Tensor, weight: Tensor, bias: Tensor = None) -> Tensor:
    if x.ndim == weight.ndim == 2 and bias is not None:
        return torch.addmm(bias, x, weight.t())
    return x @ weight.t() if bias is None else x @ weight.t() + bias
