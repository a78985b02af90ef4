"""Views, and other operators that move elements to places that depend on shapes alone."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from exact.capture.torch.aten.symbols import Call, Operand, Sizes, Table, Tensor

rows = Table()

END = 2**63 - 1


@rows.formula("alias", "clone", "contiguous", "detach", "lift", "lift_fresh", "_lazy_clone", "conj_physical")
def same(x: Tensor, **_: Any) -> Tensor:
    return x


@rows.direct("view.default", "_unsafe_view", "reshape", "_reshape_alias")
def reshape(call: Call, x: Tensor, sizes: Sizes, strides: Sizes = ()) -> str:
    if 0 in call.out.shape:
        return call.node("Reshape", x, call.out.shape, allowzero=1)
    return call.node("Reshape", x, sizes)


@rows.direct("_shape_as_tensor")
def shape(call: Call, x: Tensor) -> str:
    return call.node("Shape", x)


@rows.direct("permute")
def permute(call: Call, x: Tensor, dims: Sizes) -> Any:
    order = tuple(dim % x.ndim for dim in dims)
    return x if order == tuple(range(x.ndim)) else call.node("Transpose", x, perm=order)


@rows.formula("transpose", "t")
def transpose(x: Tensor, first: int = 0, second: int = -1) -> Tensor:
    if x.ndim < 2:
        return x
    order = list(range(x.ndim))
    order[first], order[second] = order[second], order[first]
    return x.permute(order)


@rows.direct("squeeze")
def squeeze(call: Call, x: Tensor, dims: Sizes | int | None = None) -> Any:
    if call.out.ndim == x.ndim:
        return x
    chosen = range(x.ndim) if dims is None else [dims] if isinstance(dims, int) else dims
    return call.node("Squeeze", x, [dim for dim in chosen if x.shape[dim] == 1])


@rows.direct("unsqueeze")
def unsqueeze(call: Call, x: Tensor, dim: int) -> str:
    return call.node("Unsqueeze", x, [dim])


@rows.direct("expand")
def expand(call: Call, x: Tensor, sizes: Sizes, implicit: bool = False) -> Any:
    if x.shape == call.out.shape:
        return x
    before = [1] * (call.out.ndim - x.ndim) + list(x.shape)
    return call.node("Expand", x, [1 if n == m else m for n, m in zip(before, call.out.shape, strict=True)])


@rows.direct("repeat")
def repeat(call: Call, x: Tensor, repeats: Sizes) -> Any:
    return call.node("Tile", x[(None,) * (len(repeats) - x.ndim)], repeats) if repeats else x


@rows.direct("slice")
def slice_(
    call: Call, x: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Any:
    start, end = start or 0, END if end is None else end
    if (start, step) == (0, 1) and end >= END:  # any other end would cut a longer axis
        return x
    return call.node("Slice", x, [start], [end], [dim], [step])


@rows.direct("select")
def select(call: Call, x: Tensor, dim: int, index: int) -> str:
    return call.node("Gather", x, index, axis=dim % x.ndim)


@rows.formula("unbind")
def unbind(x: Tensor, dim: int = 0) -> list[Tensor]:
    return [x.select(dim, i) for i in range(x.shape[dim])]


@rows.direct("split", "unsafe_split", "split_with_sizes", "unsafe_split_with_sizes")
def split(call: Call, x: Tensor, sizes: Sizes | int, dim: int = 0) -> list[Any]:
    if len(call.out) < 2:
        return [x] * len(call.out)
    return call.nodes(len(call.out), "Split", x, [part.shape[dim] for part in call.out], axis=dim % x.ndim)


@rows.direct("cat")
def cat(call: Call, parts: Sequence[Tensor], dim: int = 0) -> str:
    kept = [part for part in parts if part.ndim == call.out.ndim]  # an empty vector joins anything
    if len(kept) == 1:
        return call.cast(kept[0])
    return call.node("Concat", *map(call.cast, kept), axis=dim % call.out.ndim)


@rows.formula("stack")
def stack(parts: Sequence[Tensor], dim: int = 0) -> Tensor:
    return torch.cat([part.unsqueeze(dim) for part in parts], dim)


@rows.direct("flip")
def flip(call: Call, x: Tensor, dims: Sizes) -> Any:
    count = len(dims)
    return call.node("Slice", x, [-1] * count, [-END] * count, dims, [-1] * count) if count and x.ndim else x


@rows.direct("tril")
def lower_triangle(call: Call, x: Tensor, diagonal: int = 0) -> str:
    return call.node("Trilu", x, diagonal, upper=0)


@rows.direct("triu")
def upper_triangle(call: Call, x: Tensor, diagonal: int = 0) -> str:
    return call.node("Trilu", x, diagonal, upper=1)


def _padding(mode: str, call: Call, x: Tensor, pads: Sizes, value: Operand = 0) -> Any:
    if not any(pads):
        return x
    axes = [x.ndim - 1 - i for i in range(len(pads) // 2)]
    if mode == "constant" or min(pads) >= 0:
        fill = call.stored(value) if value else None
        return call.node("Pad", x, [*pads[::2], *pads[1::2]], fill, axes, mode=mode)
    # PyTorch may copy elements that a negative pad then cuts off, where Pad would cut first.
    grown = call.node("Pad", x, [max(n, 0) for n in (*pads[::2], *pads[1::2])], None, axes, mode=mode)
    return call.node("Pad", grown, [min(n, 0) for n in (*pads[::2], *pads[1::2])], None, axes)


rows.direct("constant_pad_nd")(partial(_padding, "constant"))
rows.direct(*(f"reflection_pad{n}d" for n in (1, 2, 3)))(partial(_padding, "reflect"))
rows.direct(*(f"replication_pad{n}d" for n in (1, 2, 3)))(partial(_padding, "edge"))


@rows.formula("diagonal")
def diagonal(x: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    matrices = x.movedim((dim1, dim2), (-2, -1))
    return matrices.flatten(-2).index_select(-1, _diagonal_places(matrices, offset))


def _diagonal_places(matrices: Tensor, offset: int) -> Tensor:
    height, width = matrices.shape[-2:]
    row, column = max(-offset, 0), max(offset, 0)
    return torch.arange(max(min(height - row, width - column), 0)) * (width + 1) + (row * width + column)


@rows.formula("unfold")
def unfold(x: Tensor, dim: int, size: int, step: int) -> Tensor:
    if not x.ndim:
        return x[None][:size]
    dim %= x.ndim
    places = torch.arange(0, x.shape[dim] - size + 1, step)[:, None] + torch.arange(size)
    return x[(*[slice(None)] * dim, places)].movedim(dim + 1, -1)


def _replaced(x: Tensor, source: Tensor, dim: int, places: Tensor) -> Tensor:
    """x, with the source at these places along an axis. It is pure layout, so every arithmetic has it."""
    size, count = x.shape[dim], len(places)
    picks = torch.arange(size).index_put((places,), torch.arange(size, size + count))
    return torch.cat([x, source.to(x.dtype)], dim).index_select(dim, picks)


@rows.formula("slice_scatter")
def slice_scatter(
    x: Tensor, source: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    places = range(x.shape[dim])[start:end:step]
    if not places:
        return x
    if step != 1:
        return _replaced(x, source, dim, torch.arange(places.start, places.stop, step))
    before = [torch.ops.aten.slice(x, dim, 0, start)] if start else []
    after = [torch.ops.aten.slice(x, dim, end)] if end is not None and end < END else []
    return torch.cat([*before, source.to(x.dtype), *after], dim)


@rows.formula("select_scatter")
def select_scatter(x: Tensor, source: Tensor, dim: int, index: int) -> Tensor:
    index %= x.shape[dim]
    return slice_scatter(x, source.unsqueeze(dim), dim, index, index + 1)


@rows.formula("diagonal_scatter")
def diagonal_scatter(x: Tensor, source: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    matrices = x.movedim((dim1, dim2), (-2, -1))
    flat = _replaced(matrices.flatten(-2), source, -1, _diagonal_places(matrices, offset))
    return flat.reshape(matrices.shape).movedim((-2, -1), (dim1, dim2))


@rows.formula("roll")
def roll(x: Tensor, shifts: Sizes, dims: Sizes = ()) -> Tensor:
    if not dims:
        return roll(x.flatten(), shifts, [0]).reshape(x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        if x.numel() and (moved := shift % x.shape[dim]):
            x = torch.cat(x.split([x.shape[dim] - moved, moved], dim)[::-1], dim)
    return x
