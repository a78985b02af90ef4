"""Sorting, searching and counting. Of equal elements the first comes first.

That is PyTorch's order for `sort` and `median`, and one of those that it allows for `topk` and `kthvalue`.
"""

from collections.abc import Callable
from typing import Any

import torch

from exact.capture.torch.aten.symbols import Call, Operand, Table, Tensor

rows = Table()


@rows.direct("topk")
def topk(call: Call, x: Tensor, k: int, dim: int = -1, largest: bool = True, ordered: bool = True) -> Any:
    values, indices = call.out
    if not x.ndim or not values.numel():
        return x.new_zeros(values.shape) if x.ndim else x, torch.zeros(indices.shape, dtype=torch.int64)
    any_order = {} if ordered else {"sorted": 0}
    return call.nodes(2, "TopK", x, [k], axis=dim % x.ndim, largest=int(largest), **any_order)


@rows.formula("sort")
def sort(x: Tensor, dim: int = -1, descending: bool = False, stable: bool | None = None) -> Any:
    keys = x.to(torch.uint8) if x.dtype == torch.bool else x
    values, indices = keys.topk(x.shape[dim] if x.ndim else 1, dim, descending)
    if stable and x.ndim and (count := x.shape[dim]) > 1:
        # A check lets TopK take equal elements in any order, so each run of them is put in order again.
        before = torch.cat([values.narrow(dim, 0, 1), values.narrow(dim, 0, count - 1)], dim)
        runs = ((values != before) & ~(values.isnan() & before.isnan())).cumsum(dim)
        indices = (runs * count + indices).topk(count, dim, False)[0] % count
    return values.to(x.dtype), indices


def _ranked(x: Tensor, dim: int, keepdim: bool, rank: Callable[[Tensor, int], Tensor]) -> Any:
    """The element at rank(count that are not NaN, count of all), and its index."""
    place = rank((~x.isnan()).sum(dim, True), x.shape[dim] if x.ndim else 1)
    found = (part.gather(dim, place) for part in x.sort(dim))
    return tuple(part if keepdim else part.squeeze(dim) for part in found)


@rows.formula("kthvalue")
def kthvalue(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Any:
    return _ranked(x, dim, keepdim, lambda count, _: torch.full_like(count, k - 1))


@rows.formula("nanmedian")
def nanmedian(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    if dim is None:
        return nanmedian(x.flatten(), 0)[0]
    return _ranked(x, dim, keepdim, lambda count, size: (count.masked_fill(count == 0, size) - 1) // 2)


@rows.formula("median")
def median(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    if dim is None:
        return median(x.flatten(), 0)[0]
    return _ranked(x, dim, keepdim, lambda count, size: torch.where(count < size, count, (size - 1) // 2))


@rows.formula("searchsorted")
def searchsorted(
    edges: Tensor, x: Operand, out_int32: bool = False, right: bool = False, side: str | None = None,
    sorter: Tensor = None,
) -> Tensor:  # fmt: skip
    """A count of the edges below each value, which is the place found if the edges are in order."""
    x = x[..., None] if isinstance(x, torch.Tensor) else x
    edges = edges.unsqueeze(-2) if edges.ndim > 1 else edges
    above = edges > x if right or side == "right" else edges >= x
    return (~above).sum(-1).to(torch.int32 if out_int32 else torch.int64)


@rows.formula("bucketize")
def bucketize(x: Operand, edges: Tensor, **options: Any) -> Tensor:
    return searchsorted(edges, x, **options)


@rows.formula("isin.Tensor_Tensor")
def isin(x: Tensor, members: Tensor, assume_unique: bool = False, invert: bool = False) -> Tensor:
    found = (x[..., None] == members.flatten()).any(-1)
    return ~found if invert else found


@rows.formula("histc")
def histc(x: Tensor, bins: int = 100, low: Operand = 0, high: Operand = 0) -> Tensor:
    flat = x.flatten()
    if low == high and flat.numel():
        low, high = flat.min(), flat.max()
    else:
        low, high = x.new_full((), low), x.new_full((), high)
    low, high = torch.where(low == high, low - 1, low), torch.where(low == high, high + 1, high)
    inside = (flat >= low) & (flat <= high)
    places = ((torch.where(inside, flat, low) - low) * bins / (high - low)).long().clamp(max=bins - 1)
    return torch.zeros(bins, dtype=torch.int64).scatter_add(0, places, inside.long()).to(x.dtype)


@rows.formula("nonzero_static")
def nonzero_static(x: Tensor, size: int, fill_value: int = -1) -> Tensor:
    found = torch.full((size, x.ndim), fill_value, dtype=torch.int64)
    if not (x.ndim and x.numel()):
        return found
    hits = x.flatten().bool()
    places = searchsorted(hits.cumsum(0), torch.arange(size), right=True)[:, None]
    coordinates = places // torch.tensor(x.stride()) % torch.tensor(x.shape)
    return torch.where(places < len(hits), coordinates, found)


@rows.formula("repeat_interleave.Tensor")
def repeat_interleave(repeats: Tensor, output_size: int | None = None) -> Any:
    if output_size is None:
        return NotImplemented
    return searchsorted(repeats.cumsum(0), torch.arange(output_size), right=True).to(repeats.dtype)
