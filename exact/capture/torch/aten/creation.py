"""New tensors, copies and casts. A filled tensor is one number and a shape, whatever its size."""

import math
from functools import partial
from typing import Any

import torch

from exact.capture.torch.aten.private import Operator, untraced
from exact.capture.torch.aten.symbols import Call, Operand, Table, Tensor, converted_number, symbol

rows = Table()


@rows.direct("_to_copy")
def converted(call: Call, x: Tensor, **_: Any) -> str:
    dtype = call.out.dtype
    if x.dtype == dtype or not dtype.is_floating_point or dtype.itemsize > 2:
        return call.cast(x)
    if x.dtype == torch.float64:  # PyTorch rounds twice
        x = x.float()
    largest = torch.finfo(dtype).max
    if dtype.itemsize == 1 and converted_number(4 * largest, dtype) == largest:  # the cast saturates
        x = (x if x.is_floating_point() and x.itemsize > 1 else x.float()).clamp(-largest, largest)
    return call.cast(x)


@rows.direct("scalar_tensor")
def filled(call: Call, value: Operand, **_: Any) -> str:
    number = call.stored(value)
    return call.node("Expand", number, call.out.shape) if call.out.ndim else number


@rows.direct("full", "full_like", "fill", "new_full")
def full(call: Call, *args: Any, **_: Any) -> str:
    return filled(call, args[-1])


@rows.direct("zeros", "zeros_like", "new_zeros", "zero", "_efficientzerotensor")
def zeros(call: Call, *_: Any, **__: Any) -> str:
    return filled(call, 0)


@rows.direct("ones", "ones_like", "new_ones")
def ones(call: Call, *_: Any, **__: Any) -> str:
    return filled(call, 1)


@rows.direct("empty", "empty_like", "new_empty", "empty_strided", "new_empty_strided", "empty_permuted")
def empty(call: Call, *_: Any, **__: Any) -> str:
    """A float that was never written has no value."""
    return filled(call, math.nan if call.out.is_floating_point() else 0)


@rows.formula("copy")
def copy(x: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    return source.to(x.dtype).expand(x.shape)


@rows.direct("arange")
def arange(call: Call, *ends: Any, **_: Any) -> Any:
    start, _stop, step = (0, *ends, 1) if len(ends) == 1 else (*ends, 1)[:3]
    (count,) = call.out.shape
    if not call.out.is_floating_point() or (start == int(start) and step == int(step)):
        start, step = int(start), int(step)
        return call.cast(symbol(call.node("Range", start, start + count * step, step), [count], torch.int64))
    wide = torch.promote_types(call.out.dtype, torch.float32)
    return (torch.arange(count, dtype=wide) * step + start).to(call.out.dtype)


def _indices(op: Operator, *args: Any, **options: Any) -> Tensor:
    with untraced():
        return op(*args, **options)


rows.formula("tril_indices")(partial(_indices, torch.ops.aten.tril_indices))
rows.formula("triu_indices")(partial(_indices, torch.ops.aten.triu_indices))
