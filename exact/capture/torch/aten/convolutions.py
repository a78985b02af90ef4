"""Convolutions, and their gradients."""

from collections.abc import Sequence
from typing import Any

import torch

from exact.capture.torch.aten.symbols import Call, Sizes, Table, Tensor, each

rows = Table()


def sweep(count: int, stride: Sizes, padding: Sizes, dilation: Sizes) -> dict[str, Any]:
    return {
        "strides": tuple(each(stride, count)),
        "pads": tuple(each(padding, count) * 2),
        "dilations": tuple(each(dilation, count)),
    }


@rows.direct("convolution", "_convolution")
def convolution(
    call: Call, x: Tensor, weight: Tensor, bias: Tensor, stride: Sizes, padding: Sizes, dilation: Sizes,
    transposed: bool, output_padding: Sizes, groups: int, *_: Any,
) -> Any:  # fmt: skip
    if not call.out.numel():
        return x.new_zeros(call.out.shape)
    count = weight.ndim - 2
    options = {"group": groups, **sweep(count, stride, padding, dilation)}
    if transposed:
        extra = tuple(each(output_padding, count))
        return call.node("ConvTranspose", x, weight, bias, output_padding=extra, **options)
    return call.node("Conv", x, weight, bias, **options)


@rows.formula("convolution_backward")
def convolution_back(
    grad: Tensor, x: Tensor, weight: Tensor, _: Any, stride: Sizes, padding: Sizes, dilation: Sizes,
    transposed: bool, output_padding: Sizes, groups: int, wanted: Sequence[bool],
) -> Any:  # fmt: skip
    count = weight.ndim - 2
    stride, padding, dilation = (each(option, count) for option in (stride, padding, dilation))
    wide, narrow = (grad, x) if transposed else (x, grad)
    # A transposed convolution must be told of the elements that no window reached.
    axes = zip(wide.shape[2:], weight.shape[2:], stride, padding, dilation, strict=True)
    unread = [0 if transposed else (n + 2 * p - d * (k - 1) - 1) % s for n, k, s, p, d in axes]
    d_x = torch.convolution(grad, weight, None, stride, padding, dilation, not transposed, unread, groups)
    # The weights' gradient sums over the batch, so the batch takes the channels' place.
    images = wide.unflatten(1, (groups, -1)).transpose(0, 2).flatten(1, 2)
    kernels = narrow.transpose(0, 1)
    d_weight = torch.convolution(images, kernels, None, dilation, padding, stride, False, [0] * count, groups)
    found = _cropped(d_x, x), _cropped(d_weight.transpose(0, 1), weight), grad.sum([0, *range(2, grad.ndim)])
    return tuple(part if asked else None for part, asked in zip(found, wanted, strict=True))


def _cropped(x: Tensor, like: Tensor) -> Tensor:
    return x[tuple(slice(size) for size in like.shape)]
