"""The backward operators that PyTorch does not decompose, or decomposes with a rounded constant."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from exact.capture.torch.aten.distances import cdist, pdist
from exact.capture.torch.aten.formulas import in_floats, pi
from exact.capture.torch.aten.indexing import embedding_bag, masked_scatter
from exact.capture.torch.aten.layout import unfold
from exact.capture.torch.aten.private import Operator, decomposition, pullback, untraced
from exact.capture.torch.aten.symbols import Sizes, Table, Tensor
from exact.files.drafts import Unsupported

rows, aten = Table(), torch.ops.aten

MEAN, SUM = 1, 2
"""A loss's `reduction`."""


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


@rows.formula("elu_backward")
@in_floats
def elu_back(
    grad: Tensor, alpha: float, scale: float, input_scale: float, is_result: bool, x: Tensor
) -> Tensor:
    slope = x + x.new_ones(()) * alpha * scale if is_result else (x * input_scale).exp() * alpha * scale
    return grad * torch.where(x <= 0, slope * input_scale, x.new_ones(()) * scale)


@rows.formula("hardshrink_backward", "softshrink_backward")
def shrink_back(grad: Tensor, x: Tensor, width: float) -> Tensor:
    return grad.masked_fill(x.abs() <= width, 0)


def _loss_back(op: Operator, grad: Tensor, x: Tensor, target: Tensor, reduction: int, *options: Any) -> Any:
    """The gradient of a mean is that of the sum, divided by the count."""
    return op(grad, x, target, SUM, *options) / x.numel() if reduction == MEAN else NotImplemented


for _name in ("mse_loss_backward", "smooth_l1_loss_backward", "huber_loss_backward"):
    rows.formula(_name)(partial(_loss_back, getattr(aten, _name)))


def _derived(forward: Callable[..., Any], grad: Tensor, x: Tensor, *options: Any) -> Tensor:
    return pullback(lambda x: forward(x, *options), [x], [grad])[0]


def _padded(mode: str, x: Tensor, pads: Sizes) -> Tensor:
    for i in range(len(pads) // 2):
        with untraced():
            counted = torch.arange(x.shape[-1 - i], dtype=torch.float64)[None]
            places = torch.nn.functional.pad(counted, pads[2 * i : 2 * i + 2], mode)[0].long()
        x = x.index_select(-1 - i, places)
    return x


def _margin(*args: Any) -> Tensor:
    return decomposition(aten.multi_margin_loss.default)(*args)  # type: ignore[misc]


_FORWARDS: dict[str, Callable[..., Any]] = {
    **{f"reflection_pad{n}d_backward": partial(_padded, "reflect") for n in (1, 2, 3)},
    **{f"replication_pad{n}d_backward": partial(_padded, "replicate") for n in (1, 2, 3)},
    "multi_margin_loss_backward": _margin,
    "_pdist_backward": lambda x, order, _: pdist(x, order),
    "_cdist_backward": lambda a, b, order, _: cdist(a, b, order, None),
}
for _name, _forward in _FORWARDS.items():
    rows.formula(_name)(partial(_derived, _forward))


@rows.formula("unfold_backward")
def unfold_back(grad: Tensor, sizes: Sizes, *options: int) -> Tensor:
    return _derived(unfold, grad, grad.new_zeros(sizes), *options)


@rows.formula("masked_scatter_backward")
def masked_scatter_back(grad: Tensor, mask: Tensor, sizes: Sizes) -> Tensor:
    return _derived(lambda source: masked_scatter(grad, mask, source), grad, grad.new_zeros(sizes))


@rows.formula("grid_sampler_2d_backward")
def grid_sampler_back(grad: Tensor, x: Tensor, grid: Tensor, *options: Any) -> Any:
    sample: Any = decomposition(aten.grid_sampler_2d.default)
    return pullback(lambda *given: sample(*given, *options[:3]), [x, grid], [grad])


@rows.formula("_embedding_bag_backward")
def embedding_bag_back(grad: Tensor, indices: Tensor, offsets: Tensor, *args: Any) -> Tensor:
    count, by_frequency, mode, sparse, weights, *padding = args[3:]
    if by_frequency or sparse or mode == 2:
        raise Unsupported("with maxima, sparse gradients or scaling by frequency")
    options = (indices, offsets, False, mode, False, weights, len(offsets) > len(grad), *padding)
    return _derived(
        lambda table: embedding_bag(table, *options)[0], grad, grad.new_zeros(count, grad.shape[1])
    )
