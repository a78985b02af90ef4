"""Convolutions and pools."""

import math
from collections.abc import Callable
from typing import Any

import torch

from exact.capture.torch.aten.symbols import Call, Sizes, Table, Tensor, each, symbol

rows = Table()


def _sweep(count: int, stride: Sizes, padding: Sizes, dilation: Sizes) -> dict[str, Any]:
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
    options = {"group": groups, **_sweep(count, stride, padding, dilation)}
    if transposed:
        extra = tuple(each(output_padding, count))
        return call.node("ConvTranspose", x, weight, bias, output_padding=extra, **options)
    return call.node("Conv", x, weight, bias, **options)


def _pooled(call: Call, op: str, x: Tensor, results: int, **options: Any) -> Tensor:
    """The last of a pool's results. PyTorch lets the batch axis be left out."""
    like = call.out if isinstance(call.out, torch.Tensor) else call.out[results - 1]
    if x.ndim == len(options["kernel_shape"]) + 2:
        return symbol(call.nodes(results, op, x, **options)[-1], like.shape, like.dtype)
    return symbol(call.nodes(results, op, x[None], **options)[-1], [1, *like.shape], like.dtype)[0]


def _max_pool(count: int) -> Callable[..., Any]:
    def body(
        call: Call, x: Tensor, kernel: Sizes, stride: Sizes = (), padding: Sizes = (0,),
        dilation: Sizes = (1,), ceil_mode: bool = False,
    ) -> Any:  # fmt: skip
        options = _sweep(count, stride or kernel, padding, dilation)
        options |= {"kernel_shape": tuple(each(kernel, count)), "ceil_mode": int(ceil_mode)}
        y = _pooled(call, "MaxPool", x, 1, **options)
        if isinstance(call.out, torch.Tensor):
            return y
        # ONNX counts places through the whole tensor, and PyTorch within one channel.
        return y, _pooled(call, "MaxPool", x, 2, **options) % math.prod(x.shape[-count:])

    return body


def _average_pool(count: int) -> Callable[..., Any]:
    def body(
        call: Call, x: Tensor, kernel: Sizes, stride: Sizes = (), padding: Sizes = (0,),
        ceil_mode: bool = False, count_include_pad: bool = True, divisor: int | None = None,
    ) -> Any:  # fmt: skip
        if divisor or not x.is_floating_point():
            return NotImplemented
        options = _sweep(count, stride or kernel, padding, [1])
        options |= {"kernel_shape": tuple(each(kernel, count)), "ceil_mode": int(ceil_mode)}
        return _pooled(call, "AveragePool", x, 1, count_include_pad=int(count_include_pad), **options)

    return body


for _count in (1, 2, 3):
    rows.direct(f"max_pool{_count}d", f"max_pool{_count}d_with_indices")(_max_pool(_count))
    rows.direct(f"avg_pool{_count}d")(_average_pool(_count))
