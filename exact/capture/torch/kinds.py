"""The operators that the recorder cannot take as plain functions of their arguments' values."""

from typing import Any

import numpy as np
import torch

from exact.capture.torch.aten.indexing import is_mask as is_mask
from exact.capture.torch.aten.private import Operator, functional, names
from exact.capture.torch.dispatch import Tensor, by_name

EMPTY = {"empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"}
BY_POSITION = {"as_strided", "_reshape_alias", "_neg_view"}
"""Views whose meaning depends on strides."""
OF_LAYOUT = {"is_same_size", "is_set_to", "is_pinned", "_fused_sdp_choice", "_has_same_storage_numel"}
"""They give Python a plain value, but read no element."""

_FILLS = {"zeros_like": 0, "new_zeros": 0, "zero_": 0, "ones_like": 1, "new_ones": 1}
_SCATTERS = {"index_put_", "_index_put_impl_", "index_copy_", "index_fill_", "masked_fill_", "scatter_"}
_CUTS = {
    **dict.fromkeys(("slice", "slice_scatter", "split", "split_with_sizes", "unbind", "unfold"), 0),
    **dict.fromkeys(("diagonal", "diagonal_scatter", "eye", "roll", "squeeze"), None),
}
"""With the axis that each takes by default. None is every axis."""


def is_view(op: Operator) -> bool:
    return op.is_view or names(op)[1] in ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes")


def filling(op: Operator, args: Any) -> Any:
    """The number or tensor that fills the result, if the first argument gives only a shape and a dtype."""
    _, name, overload = names(op)
    if overload == "out":
        return None
    if name in ("full_like", "fill_", "copy_"):
        return args[1]
    return args[2] if name == "new_full" else _FILLS.get(name)


def only_replaces(op: Operator, args: Any, kwargs: dict[str, Any]) -> bool:
    """Whether it overwrites some elements of its first argument, and reads none."""
    given = by_name(op, args, kwargs)
    return names(op)[1] in _SCATTERS and not (given.get("accumulate") or given.get("reduce"))


def replaced(op: Operator, args: Any, kwargs: dict[str, Any]) -> Tensor:
    """Where an operator that only replaces elements writes: there, two fillings end up alike."""
    pure: Any = functional(op)
    low, high = (pure(torch.full_like(args[0], fill), *args[1:], **kwargs) for fill in (0, 1))
    return (low == high) | (low != low)


def has_dynamic_shape(op: Operator, args: Any) -> bool:
    """Whether values decide the shape of its result."""
    if names(op)[1] == "index":
        return any(map(is_mask, args[1]))
    return torch.Tag.dynamic_output_shape in op.tags


def sizes_cut(op: Operator, args: Any, kwargs: dict[str, Any]) -> list[int]:
    """The sizes of the axes along which it does different things at different sizes."""
    name = names(op)[1].removeprefix("unsafe_").removesuffix("_copy").removesuffix("_")
    if name not in _CUTS:
        return []
    if name == "eye":
        return list(args)
    given, shape = by_name(op, args, kwargs), list(args[0].shape)
    to_the_end = given.get("end") is None or given["end"] >= 2**62
    if name == "slice" and not given.get("start") and to_the_end and given.get("step", 1) == 1:
        return []
    axes = given.get("dim", given.get("dims", given.get("dimension", _CUTS[name])))
    return [shape[axis] for axis in np.ravel(axes)] if shape and axes not in (None, []) else shape
