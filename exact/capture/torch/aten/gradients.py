"""The backward operators that PyTorch does not decompose, or decomposes with a rounded constant."""

from functools import partial
from typing import Any

import torch

from exact.capture.torch.aten.formulas import in_floats, pi
from exact.capture.torch.aten.private import untraced
from exact.capture.torch.aten.resampling import added_at
from exact.capture.torch.aten.symbols import Sizes, Table, Tensor

rows = Table()


@rows.formula("gelu_backward")
@in_floats
def gelu_back(grad: Tensor, x: Tensor, approximate: str = "none") -> Tensor:
    two, square = x.new_full((), 2), x * x
    if approximate == "none":
        density = (square / -2).exp() / (two * pi(x)).sqrt()
        return grad * ((1 + (x / two.sqrt()).erf()) / 2 + x * density)
    gain, cubic = (two / pi(x)).sqrt(), x.new_full((), 44715) / 10**6
    gate = (gain * (x + cubic * square * x)).tanh()
    return grad * ((1 + gate) / 2 + x / 2 * (1 - gate * gate) * gain * (1 + 3 * cubic * square))


@rows.formula("hardsigmoid_backward")
def hardsigmoid_back(grad: Tensor, x: Tensor) -> Tensor:
    return torch.where((x > -3) & (x < 3), grad / 6, 0)


def _padded_back(mode: str, grad: Tensor, x: Tensor, pads: Sizes) -> Tensor:
    for i in range(len(pads) // 2):
        axis, size = -1 - i, x.shape[-1 - i]
        with untraced():
            counted = torch.arange(size, dtype=torch.float64)[None]
            places = torch.nn.functional.pad(counted, pads[2 * i : 2 * i + 2], mode)[0].long()
        grad = added_at(grad.movedim(axis, -1), places, size).movedim(-1, axis)
    return grad


rows.formula(*(f"reflection_pad{n}d_backward" for n in (1, 2, 3)))(partial(_padded_back, "reflect"))
rows.formula(*(f"replication_pad{n}d_backward" for n in (1, 2, 3)))(partial(_padded_back, "replicate"))


@rows.formula("unfold_backward")
def unfold_back(grad: Tensor, sizes: Sizes, dim: int, size: int, step: int) -> Any:
    if not sizes:
        return grad.sum()
    dim %= len(sizes)
    places = torch.arange(sizes[dim]).unfold(0, size, step)
    return added_at(grad.movedim(dim, -2), places, sizes[dim]).movedim(-1, dim)
