"""Reads and writes at places that tensors give."""

from collections.abc import Sequence
from typing import Any

import torch

from exact.capture.torch.aten.symbols import Call, Operand, Table, Tensor, symbol
from exact.files.drafts import Unsupported

rows = Table()

_REDUCTIONS = {
    None: "none", "add": "add", "sum": "add", "mean": "add", "multiply": "mul", "prod": "mul",
    "amax": "max", "amin": "min",
}  # fmt: skip


@rows.direct("embedding")
def embedding(call: Call, table: Tensor, indices: Tensor, *_: Any) -> str:
    return call.node("Gather", table, indices, axis=0)


@rows.direct("index_select")
def index_select(call: Call, x: Tensor, dim: int, index: Tensor) -> Any:
    return call.node("Gather", x, torch.atleast_1d(index), axis=dim % x.ndim) if x.ndim else x


@rows.direct("gather")
def gather(call: Call, x: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Any:
    if not index.numel():
        return x.new_zeros(index.shape)
    if not x.ndim or not index.ndim:
        return torch.atleast_1d(x).gather(0, torch.atleast_1d(index)).reshape(index.shape)
    return call.node("GatherElements", x, index, axis=dim % x.ndim)


def is_mask(index: Tensor) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


def _coordinates(x: Tensor, indices: Sequence[Tensor]) -> tuple[list[int], Tensor, int]:
    """The axes with the indexed ones first; the indices along a last axis; where PyTorch puts their axes."""
    if any(map(is_mask, indices)):
        raise Unsupported("with a mask that decides a shape")
    axes = [axis for axis, index in enumerate(indices) if index is not None]
    stacked = torch.stack(torch.broadcast_tensors(*(indices[axis].long() for axis in axes)), -1)
    adjacent = axes[-1] - axes[0] == len(axes) - 1
    return axes + [axis for axis in range(x.ndim) if axis not in axes], stacked, axes[0] if adjacent else 0


@rows.direct("index", "_unsafe_index")
def index(call: Call, x: Tensor, indices: Sequence[Tensor]) -> Any:
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if len(given) == 1 and not is_mask(given[0][1]):
        return call.node("Gather", x, given[0][1], axis=given[0][0])
    order, places, start = _coordinates(x, indices)
    *shape, depth = places.shape
    moved = x.permute(order)
    picked = symbol(call.node("GatherND", moved, places), [*shape, *moved.shape[depth:]], x.dtype)
    return picked.movedim(list(range(len(shape))), list(range(start, start + len(shape))))


@rows.direct("index_put", "_unsafe_index_put", "_index_put_impl")
def index_put(
    call: Call, x: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False, *_: Any
) -> Tensor:
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    values = values.to(x.dtype)
    if len(given) == 1 and is_mask(given[0][1]):
        return _masked_put(x, *given[0], values, accumulate)
    order, places, start = _coordinates(x, indices)
    *shape, depth = places.shape
    moved = x.permute(order)
    rest = moved.shape[depth:]
    updates = _spread(values, [*rest[:start], *shape, *rest[start:]])
    updates = updates.movedim(list(range(start, start + len(shape))), list(range(len(shape))))
    put = call.node("ScatterND", moved, places, updates, reduction="add" if accumulate else "none")
    return symbol(put, moved.shape, x.dtype).permute([order.index(axis) for axis in range(x.ndim)])


def _spread(values: Tensor, shape: Sequence[int]) -> Tensor:
    """Assignment ignores leading axes of size 1."""
    return values[(0,) * (values.ndim - len(shape))].expand(shape)


def _masked_put(x: Tensor, axis: int, mask: Tensor, values: Tensor, accumulate: bool) -> Tensor:
    before, after = x.shape[:axis], x.shape[axis + mask.ndim :]
    flat = x.reshape(*before, mask.numel(), *after)
    mask = mask.bool().reshape(-1)
    values = values[(None,) * (flat.ndim - values.ndim)][(0,) * (values.ndim - flat.ndim)]
    if not values.shape[axis]:
        return x
    if values.shape[axis] != 1:
        values = values.index_select(axis, _trues_before(mask))
    mask = mask.reshape(-1, *[1] * len(after))
    return torch.where(mask, flat + values if accumulate else values, flat).reshape(x.shape)


def _trues_before(mask: Tensor) -> Tensor:
    """For each true element of a vector."""
    return (mask.cumsum(0) - 1).clamp(min=0)


@rows.formula("masked_scatter")
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    if not source.numel():
        return x
    return torch.where(mask, source.reshape(-1)[_trues_before(mask.reshape(-1))].reshape(x.shape), x)


@rows.direct("scatter")
def scatter(
    call: Call, x: Tensor, dim: int, index: Tensor, source: Operand, reduce: str | None = None
) -> Any:
    if not index.numel():
        return x
    if not isinstance(source, torch.Tensor):
        source = x.new_full(index.shape, source)
    target, index, source = torch.atleast_1d(x, index, source)
    source = source[tuple(slice(size) for size in index.shape)]
    put = call.node(
        "ScatterElements", target, index, source, axis=dim % target.ndim, reduction=_REDUCTIONS[reduce]
    )
    return put if x.ndim else symbol(put, [1], x.dtype)[0]


@rows.direct("scatter_add")
def scatter_add(call: Call, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Any:
    return scatter(call, x, dim, index, source, "add")


@rows.direct("scatter_reduce")
def scatter_reduce(
    call: Call, x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, include_self: bool = True
) -> Tensor:
    if not include_self:  # start from what changes nothing: for an extreme, one of the terms
        x = x.scatter(dim, index, source if reduce in ("amax", "amin") else int(reduce == "prod"))
    y = scatter(call, x, dim, index, source, reduce)
    y = symbol(y, x.shape, x.dtype) if isinstance(y, str) else y
    if reduce != "mean":
        return y
    counts = torch.full_like(x, int(include_self), dtype=torch.int64)
    counts = counts.scatter_add(dim, index, torch.ones_like(index, dtype=torch.int64)).clamp(min=1)
    return y / counts if x.is_floating_point() else (y // counts).to(x.dtype)


@rows.formula("index_reduce")
def index_reduce(x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, **options: Any) -> Tensor:
    shape = [-1 if axis == dim % source.ndim else 1 for axis in range(source.ndim)]
    return x.scatter_reduce(dim, index.long().reshape(shape).expand(source.shape), source, reduce, **options)


@rows.formula("put")
def put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    return x.flatten().index_put((index.flatten(),), source.flatten(), accumulate).reshape(x.shape)


@rows.formula("_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(
    table: Tensor, indices: Tensor, offsets: Tensor, by_frequency: bool = False, mode: int = 0,
    sparse: bool = False, weights: Tensor = None, with_end: bool = False, padding: int = -1,
) -> Any:  # fmt: skip
    """The other results are the kernel's notes for its gradient, whose lowering does not read them."""
    count = len(offsets) - with_end
    bags = torch.searchsorted(offsets, torch.arange(len(indices)), right=True) - 1
    bags = bags.masked_fill(indices == padding, count)  # one more bag takes what is left out
    terms = table[indices] if weights is None else table[indices] * weights[:, None]
    reduce = ("sum", "mean", "amax")[mode]
    y = table.new_zeros(count + 1, table.shape[1])
    y = y.scatter_reduce(0, bags[:, None].expand(terms.shape), terms, reduce, include_self=False)
    return y[:count], None, None, None


@rows.formula("take")
def take(x: Tensor, index: Tensor) -> Tensor:
    return x.flatten()[index[None]][0]


@rows.formula("embedding_renorm")
def embedding_renorm(table: Tensor, indices: Tensor, most: float, order: float) -> Tensor:
    used = torch.zeros(len(table), dtype=torch.bool).index_fill(0, indices.flatten().long(), True)
    return torch.where(used[:, None], table.renorm(order, 0, most), table)
