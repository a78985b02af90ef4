"""Convolutions and pools. Windows are gathered a block at a time, so memory stays near the result's size.

A convolution sums over its channels first and its kernel positions last, as its weights are laid out, and
padding adds terms that are zero.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Arithmetic, Value, arrange, reshape
from exact.errors import ExactError
from exact.nets.operators.operands import (
    MOST_ELEMENTS,
    along,
    holdable,
    is_blank,
    joined,
    memo,
    padded,
    scalar,
    sliding,
)
from exact.rational import array
from exact.threads import spans

Sizes: TypeAlias = Sequence[int]

BLOCK = 2**20
"""How many elements of windows are gathered at once."""


@dataclass(frozen=True)
class Sweep:
    """How a window moves along one axis."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    count: int

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def places(self) -> NDArray[np.int64]:
        """[window, tap]: the position that it reads, which is outside range(size) in the padding."""
        holdable((self.count, self.kernel))
        starts = np.arange(self.count) * self.stride - self.before
        return starts[:, None] + np.arange(self.kernel) * self.dilation

    def readable(self) -> NDArray[np.int64]:
        """`places`, with each tap in the padding moved to the nearest one of its window that is not."""
        places = self.places()
        inside = (places >= 0) & (places < self.size)
        if not inside.any(1).all():
            raise ExactError("a window holds nothing but padding; use less padding")
        low = np.where(inside, places, self.size).min(1, keepdims=True)
        return np.clip(places, low, np.where(inside, places, 0).max(1, keepdims=True))


def sweeps(
    x: Value, kernel: Sizes, strides: Sizes, dilations: Sizes, pads: Sizes, auto_pad: str, ceil_mode: int = 0
) -> list[Sweep]:
    n = len(kernel)
    strides, dilations, pads = strides or [1] * n, dilations or [1] * n, pads or [0] * 2 * n
    if not n or (len(x.shape), len(strides), len(dilations), len(pads)) != (n + 3, n, n, 2 * n):
        raise ExactError(f"a kernel of {tuple(kernel)} does not suit shape {x.shape[1:]}; check the axes")
    if min(*kernel, *strides, *dilations) < 1 or min(pads) < 0:
        raise ExactError("sizes and strides must be positive, and pads not negative; export the model again")
    if auto_pad not in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise ExactError(f"auto_pad is {auto_pad!r}; give NOTSET, VALID, SAME_UPPER or SAME_LOWER")
    found = []
    for i, size in enumerate(x.shape[3:]):
        reach, stride = (kernel[i] - 1) * dilations[i] + 1, strides[i]
        before, after = (pads[i], pads[n + i]) if auto_pad == "NOTSET" else (0, 0)
        if auto_pad.startswith("SAME"):
            total = max(0, (-(-size // stride) - 1) * stride + reach - size)
            before = (total + (auto_pad == "SAME_LOWER")) // 2
            after = total - before
        room = size + before + after - reach
        count = (-(-room // stride) if ceil_mode else room // stride) + 1
        if ceil_mode and (count - 1) * stride >= size + before:  # no window starts in the padding after
            count -= 1
        if count < 1:
            raise ExactError(f"a window of {reach} is longer than an axis of {size}; give a larger input")
        found.append(Sweep(size, kernel[i], stride, dilations[i], before, after, count))
    holdable([x.shape[2], *(sweep.count for sweep in found)])
    return found


def over_windows(
    ar: Arithmetic, x: Value, axes: Sequence[Sweep], groups: int, work: Callable[[Value, slice], Value]
) -> Value:
    """work(windows[sample, group, window, tap], samples) gives [sample, group, window, channel]."""
    samples, rows, channels = x.shape[:3]
    first, n = axes[0], len(axes)
    taps, counts = math.prod(s.kernel for s in axes), [s.count for s in axes]
    line = channels * taps * math.prod(counts[1:])
    budget = 2**62 if is_blank(x) else BLOCK

    def block(some: slice, row: slice, part: slice) -> Value:
        start = part.start * first.stride - first.before
        stop = (part.stop - 1) * first.stride - first.before + first.reach
        low, high = (min(max(end, 0), first.size) for end in (start, stop))
        before = min(max(low - start, 0), stop - start)
        widths = [(before, stop - start - before - (high - low))]
        widths += [
            (s.before, max(0, (s.count - 1) * s.stride + s.reach - s.size - s.before)) for s in axes[1:]
        ]

        def gather(a: Any) -> Any:
            a = padded(a[some, row, :, low:high], widths)
            a = a.reshape(*a.shape[:2], groups, channels // groups, *a.shape[3:])
            a = sliding(a, [s.reach for s in axes], range(-n, 0))
            moves = [slice(0, (s.count - 1) * s.stride + 1, s.stride) for s in axes]
            a = a[(..., *moves, *(slice(None, None, s.dilation) for s in axes))]
            # [group, tap, sample, window], so that whole lines of the image are copied at a time
            a = a.transpose(2, 3, *range(4 + n, 4 + 2 * n), 0, 1, *range(4, 4 + n))
            return a.reshape(groups, channels // groups * taps, a.shape[2 + n], math.prod(a.shape[3 + n :]))

        y = work(arrange(arrange(x, gather), lambda a: a.transpose(2, 0, 3, 1)), some)
        split = (y.shape[0], groups, row.stop - row.start, part.stop - part.start, *counts[1:], y.shape[-1])
        shape = (split[0], split[2], groups * split[-1], *split[3:-1])
        order = (0, 2, 1, 3 + n, *range(3, 3 + n))
        return arrange(y, lambda a: a.reshape(split).transpose(order).reshape(shape))

    def cut(length: int, each: int, axis: int, make: Callable[[slice], Value]) -> Value:
        parts = spans(length, budget // max(each, 1)) or [slice(0, 0)]
        return joined(ar, list(map(make, parts)), axis)

    def image(some: slice, row: slice) -> Value:
        return cut(first.count, line, 3, lambda part: block(some, row, part))

    whole = line * first.count
    return cut(samples, rows * whole, 0, lambda some: cut(rows, whole, 1, lambda row: image(some, row)))


def conv(
    ar: Arithmetic,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sizes = (),
    group: int = 1,
    kernel_shape: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Value:
    axes = sweeps(x, w.shape[3:], strides, dilations, pads, auto_pad)
    wrong_bias = bias is not None and bias.shape[1:] != w.shape[1:2]
    wrong_kernel = kernel_shape and tuple(kernel_shape) != w.shape[3:]
    if group < 1 or x.shape[2] != w.shape[2] * group or w.shape[1] % group or wrong_bias or wrong_kernel:
        raise ExactError(
            f"weights {w.shape[1:]} in {group} groups do not suit {x.shape[1:]}; check the sizes"
        )
    outputs, terms = w.shape[1] // group, math.prod(w.shape[2:])
    samples = max(w.shape[0], 1 if bias is None else bias.shape[0])
    x = along(x, 0, np.zeros(samples, int)) if x.shape[0] == 1 < samples else x

    def part(v: Value, shape: tuple[int, int], some: slice) -> Value:
        if v.shape[0] != 1:
            return arrange(v, lambda a: a[some].reshape(-1, group, *shape))
        sizes = (group, *shape) if group > 1 else shape[len(v.shape) == 2 :]
        return memo(v, ("conv", group), lambda: reshape(v, sizes))

    def work(windows: Value, some: slice) -> Value:
        offsets = None if bias is None else part(bias, (1, outputs), some)
        return ar.dot(windows, part(w, (outputs, terms), some), offsets)

    return over_windows(ar, x, axes, group, work)


def max_pool(
    ar: Arithmetic,
    x: Value,
    *,
    results: int,
    kernel_shape: Sizes,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sizes = (),
    pads: Sizes = (),
    storage_order: int = 0,
    strides: Sizes = (),
) -> tuple[Value, ...]:
    axes = sweeps(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    y = x
    for axis, sweep in enumerate(axes, 3):  # a box's maximum is taken one axis at a time
        y = reduce(ar.maximum, (along(y, axis, _compact(tap)) for tap in sweep.readable().T))
    return (ar.store(y), _winners(ar, x, axes, storage_order)) if results > 1 else (ar.store(y),)


def _compact(index: NDArray[np.int64]) -> slice | NDArray[np.int64]:
    """A slice where one picks the same, since it copies nothing."""
    steps = np.unique(np.diff(index))
    is_even = len(steps) == 1 and steps[0] > 0
    return slice(int(index[0]), int(index[-1]) + 1, int(steps[0])) if is_even else index


def _winners(ar: Arithmetic, x: Value, axes: Sequence[Sweep], storage_order: int) -> Value:
    """The flat position of each window's maximum."""
    n, sizes, counts = len(axes), x.shape[3:], [s.count for s in axes]
    places = [
        np.expand_dims(s.readable(), [j for j in range(2 * n) if j % n != i]) for i, s in enumerate(axes)
    ]
    holdable([*x.shape[1:3], *counts, *(s.kernel for s in axes)])
    flat = np.ravel_multi_index(places, sizes, order="F" if storage_order else "C").reshape(*counts, -1)
    index: Any = (..., *places)
    taps = ar.argmax(arrange(x, lambda a: a[index].reshape(*x.shape[:3], *flat.shape)))
    planes = np.arange(x.shape[1] * x.shape[2]).reshape(*x.shape[1:3], *[1] * n) * math.prod(sizes)
    return np.take_along_axis(flat[None, None, None], taps[..., None], -1)[..., 0] + planes


def average_pool(
    ar: Arithmetic,
    x: Value,
    *,
    kernel_shape: Sizes,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sizes = (),
    pads: Sizes = (),
    reading: int | None = None,
    strides: Sizes = (),
) -> Value:
    axes = sweeps(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    sums = over_windows(ar, x, axes, x.shape[2], lambda windows, _: along(ar.sum(windows), 3, None))
    # ceil_mode lets the last window hang over the padding. Reading 0, PyTorch's and onnxruntime's, omits
    # that part, and reading 1, of ONNX's reference, counts it. ONNX's own test case has dilated windows.
    counts_overhang = any(s.dilation > 1 for s in axes) if reading is None else reading
    overhang = MOST_ELEMENTS if counts_overhang else 0
    terms = np.ones((), np.int64)
    for s in axes:
        low, high = (-s.before, s.size + s.after + overhang) if count_include_pad else (0, s.size)
        terms = np.multiply.outer(terms, ((s.places() >= low) & (s.places() < high)).sum(1))
    return ar.store(ar.divide(sums, array(terms) if np.ptp(terms) else scalar(int(terms.max()))))
