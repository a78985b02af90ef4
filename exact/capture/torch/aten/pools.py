"""Pools, and their gradients. One that the graph has no operator for gathers its windows and reduces them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
import torch

from exact.capture.torch.aten.convolutions import sweep
from exact.capture.torch.aten.private import pullback
from exact.capture.torch.aten.symbols import Call, Sizes, Table, Tensor, each, symbol, widened

rows = Table()


@dataclass(frozen=True)
class Windows:
    """Boxes over the last axes of a tensor."""

    sizes: Sizes
    spans: Sequence[Sequence[range]]
    """Along each axis, what each box covers."""

    def taps(self) -> tuple[Tensor, Tensor]:
        """[*box, tap]: places in a flattened channel, and which are repeats that fill a box up."""
        count = len(self.sizes)
        places, repeats = np.zeros((), np.int64), np.zeros((), bool)
        for axis, (size, spans) in enumerate(zip(self.sizes, self.spans, strict=True)):
            starts, stops = np.array([(span.start, span.stop) for span in spans]).T[..., None]
            own = starts + np.arange((stops - starts).max())
            others = [i for i in range(2 * count) if i % count != axis]
            places = places * size + np.expand_dims(np.minimum(own, stops - 1), others)
            repeats = repeats | np.expand_dims(own >= stops, others)
        shape = (*places.shape[:count], -1)
        return torch.from_numpy(places.reshape(shape)), torch.from_numpy(repeats.reshape(shape))

    def areas(self) -> Tensor:
        return torch.from_numpy(reduce(np.multiply.outer, [np.array(list(map(len, s))) for s in self.spans]))

    def averaged(self, x: Tensor, divisor: Any) -> Tensor:
        places, repeats = self.taps()
        sums = widened(x).flatten(-len(self.sizes))[..., places].masked_fill(repeats, 0).sum(-1)
        return torch.div(sums, divisor, rounding_mode=None if x.is_floating_point() else "trunc").to(x.dtype)


def _adaptive(x: Tensor, counts: Sizes) -> Windows:
    sizes = x.shape[-len(counts) :]
    pairs = zip(sizes, counts, strict=True)
    return Windows(sizes, [[range(i * n // m, -(-(i + 1) * n // m)) for i in range(m)] for n, m in pairs])


def _regular(
    x: Tensor, counts: Sizes, kernel: Sizes, stride: Sizes, padding: Sizes, with_padding: bool, divisor: Any
) -> tuple[Windows, Any]:
    """The windows of an average pool, and what their sums are divided by."""
    sizes, padded, inner = x.shape[-len(counts) :], [], []
    options = (each(option, len(counts)) for option in (kernel, stride or kernel, padding))
    for size, count, length, step, pad in zip(sizes, counts, *options, strict=True):
        starts = range(-pad, count * step - pad, step)
        padded.append([range(start, min(start + length, size + pad)) for start in starts])
        inner.append([range(max(start, 0), min(start + length, size)) for start in starts])
    return Windows(sizes, inner), divisor or Windows(sizes, padded if with_padding else inner).areas()


def _pooled(call: Call, op: str, x: Tensor, results: int, **options: Any) -> Tensor:
    """The last of a pool's results. PyTorch lets the batch axis be left out."""
    like = call.out if isinstance(call.out, torch.Tensor) else call.out[results - 1]
    if x.ndim == len(options["kernel_shape"]) + 2:
        return symbol(call.nodes(results, op, x, **options)[-1], like.shape, like.dtype)
    return symbol(call.nodes(results, op, x[None], **options)[-1], [1, *like.shape], like.dtype)[0]


def max_pool(
    count: int, call: Call, x: Tensor, kernel: Sizes, stride: Sizes = (), padding: Sizes = (0,),
    dilation: Sizes = (1,), ceil_mode: bool = False,
) -> Any:  # fmt: skip
    options = sweep(count, stride or kernel, padding, dilation)
    options |= {"kernel_shape": tuple(each(kernel, count)), "ceil_mode": int(ceil_mode)}
    y = _pooled(call, "MaxPool", x, 1, **options)
    if isinstance(call.out, torch.Tensor):
        return y
    # ONNX counts places through the whole tensor, and PyTorch within one channel.
    return y, _pooled(call, "MaxPool", x, 2, **options) % math.prod(x.shape[-count:])


def max_pool_back(count: int, grad: Tensor, x: Tensor, *args: Any) -> Tensor:
    places = args[-1].flatten(-count)
    return torch.zeros_like(x.flatten(-count)).scatter_add(-1, places, grad.flatten(-count)).reshape(x.shape)


def average_pool(
    count: int, call: Call, x: Tensor, kernel: Sizes, stride: Sizes = (), padding: Sizes = (0,),
    ceil_mode: bool = False, with_padding: bool = True, divisor: int | None = None,
) -> Tensor:  # fmt: skip
    if divisor or not x.is_floating_point():
        counts = call.out.shape[-count:]
        windows, divisors = _regular(x, counts, kernel, stride, padding, with_padding, divisor)
        return windows.averaged(x, divisors)
    options = sweep(count, stride or kernel, padding, [1])
    options |= {"kernel_shape": tuple(each(kernel, count)), "ceil_mode": int(ceil_mode)}
    return _pooled(call, "AveragePool", x, 1, count_include_pad=int(with_padding), **options)


def average_pool_back(
    count: int, grad: Tensor, x: Tensor, kernel: Sizes, stride: Sizes, padding: Sizes, _: bool, *divisor: Any
) -> Tensor:
    windows, divisors = _regular(x, grad.shape[-count:], kernel, stride, padding, *divisor)
    return pullback(lambda x: windows.averaged(x, divisors), [x], [grad])[0]


def _even_kernel(x: Tensor, counts: Sizes) -> list[int] | None:
    pairs = list(zip(x.shape[-len(counts) :], counts, strict=True))
    return None if any(size % count for size, count in pairs) else [size // count for size, count in pairs]


def adaptive_average_pool(count: int, x: Tensor, counts: Sizes) -> Tensor:
    counts = each(counts, count)
    if 0 in counts:
        return x.new_zeros(*x.shape[:-count], *counts)
    if kernel := _even_kernel(x, counts):
        return getattr(torch.ops.aten, f"avg_pool{count}d")(x, kernel)
    windows = _adaptive(x, counts)
    return windows.averaged(x, windows.areas())


def adaptive_average_pool_back(count: int, grad: Tensor, x: Tensor) -> Tensor:
    windows = _adaptive(x, grad.shape[-count:])
    return pullback(lambda x: windows.averaged(x, windows.areas()), [x], [grad])[0]


def adaptive_max_pool(count: int, x: Tensor, counts: Sizes) -> Any:
    counts = each(counts, count)
    if kernel := _even_kernel(x, counts):
        return getattr(torch.ops.aten, f"max_pool{count}d_with_indices")(x, kernel)
    places, _ = _adaptive(x, counts).taps()
    taps = x.flatten(-count)[..., places]
    return taps.amax(-1), places.expand(taps.shape).gather(-1, taps.argmax(-1, True)).squeeze(-1)


for _n in (1, 2, 3):
    rows.direct(f"max_pool{_n}d", f"max_pool{_n}d_with_indices")(partial(max_pool, _n))
    rows.direct(f"avg_pool{_n}d")(partial(average_pool, _n))
for _n in (2, 3):
    rows.formula(f"avg_pool{_n}d_backward")(partial(average_pool_back, _n))
    rows.formula(f"_adaptive_avg_pool{_n}d")(partial(adaptive_average_pool, _n))
    rows.formula(f"_adaptive_avg_pool{_n}d_backward")(partial(adaptive_average_pool_back, _n))
    rows.formula(f"adaptive_max_pool{_n}d")(partial(adaptive_max_pool, _n))
    rows.formula(f"max_pool{_n}d_with_indices_backward", f"adaptive_max_pool{_n}d_backward")(
        partial(max_pool_back, _n)
    )
