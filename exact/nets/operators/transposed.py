"""Transposed convolution: a convolution of the input, spread out with zeros, by the mirrored kernel."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Arithmetic, Value, arrange
from exact.errors import ExactError
from exact.nets.operators.operands import holdable, memo
from exact.nets.operators.windows import Sizes, conv


def conv_transpose(
    ar: Arithmetic,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sizes = (),
    group: int = 1,
    kernel_shape: Sizes = (),
    output_padding: Sizes = (),
    output_shape: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Value:
    n = len(w.shape) - 3
    strides, dilations = strides or [1] * n, dilations or [1] * n
    pads, output_padding = pads or [0] * 2 * n, output_padding or [0] * n
    if len(x.shape) != n + 3 or x.shape[2] != w.shape[1] or group < 1 or w.shape[1] % group:
        raise ExactError(
            f"weights {w.shape[1:]} in {group} groups do not suit {x.shape[1:]}; check the sizes"
        )
    if min(*strides, *dilations) < 1:
        raise ExactError("strides and dilations must be positive; export the model again")
    lengths, sources, targets = [], [], []
    for i, size in enumerate(x.shape[3:]):
        margin = (w.shape[3 + i] - 1) * dilations[i]
        full = strides[i] * (size - 1) + output_padding[i] + margin + 1
        before, wanted = pads[i], full - pads[i] - pads[n + i]
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[i - n] if output_shape else size * strides[i]
            before = (max(full - wanted, 0) + (auto_pad != "SAME_UPPER")) // 2
        places = np.arange(size) * strides[i] + margin - before
        inside = (places >= 0) & (places < wanted + margin)
        lengths.append(wanted + margin)
        sources.append(np.flatnonzero(inside))
        targets.append(places[inside])
    holdable([*x.shape[1:3], *lengths])
    read: Any = (..., *np.ix_(*sources))
    written: Any = (..., *np.ix_(*targets))

    def spread(a: NDArray[Any]) -> NDArray[Any]:
        out = np.zeros((*a.shape[:3], *lengths), a.dtype)
        out[written] = a[read]
        return out

    def mirrored(a: NDArray[Any]) -> NDArray[Any]:
        samples, inputs, outputs, *kernel = a.shape
        groups = a.reshape(samples, group, inputs // group, outputs, *kernel).swapaxes(2, 3)
        turned = groups.reshape(samples, group * outputs, inputs // group, *kernel)
        return np.flip(turned, tuple(range(3, a.ndim)))

    kernel = memo(w, ("mirrored", group), lambda: arrange(w, mirrored))
    return conv(
        ar, arrange(x, spread), kernel, bias, dilations=dilations, group=group, kernel_shape=kernel_shape
    )
