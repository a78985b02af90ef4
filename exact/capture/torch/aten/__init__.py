"""Lowers PyTorch's ATen operators to graph nodes that compute the same function over the reals.

A few operators have rows here, and PyTorch's own decompositions bring the rest down to those. A row is
written where the graph has a fused operator, and where the decomposition would round a constant.
"""

from dataclasses import dataclass, replace
from typing import Any

import torch

from exact.capture.torch.aten import (
    attention,
    convolutions,
    creation,
    distances,
    elementwise,
    formulas,
    gradients,
    indexing,
    layout,
    norms,
    pools,
    private,
    products,
    quantized,
    recurrent,
    reductions,
    resampling,
    sorting,
)
from exact.capture.torch.aten.lowering import Lowering
from exact.capture.torch.aten.symbols import symbol
from exact.files.drafts import Draft, Unsupported
from exact.nets.graph import Node
from exact.nets.operators.discrete import TYPE_NUMBERS

_PARTS = (
    attention, convolutions, creation, distances, elementwise, formulas, gradients, indexing, layout,
    norms, pools, products, quantized, recurrent, reductions, resampling, sorting,
)  # fmt: skip
_ROWS = {name: row for part in _PARTS for name, row in part.rows.items()}


@dataclass(frozen=True)
class Traced:
    """A tensor, as the graph's value that holds it."""

    name: str
    shape: tuple[int, ...]
    dtype: torch.dtype


def lower(draft: Draft, op: private.Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Appends the nodes of a functional or view operator, and returns its results, with Traced for tensors.

    Shapes are logical, with no strides. A result may be a constant, or have an argument's name.
    """
    lowering, before = Lowering(draft, _ROWS), len(draft.nodes)
    try:
        with private.untraced():
            given = private.tree_map_only(Traced, lambda x: symbol(x.name, x.shape, x.dtype), (args, kwargs))
            lowering.shared += private.tree_leaves(given)
            results = lowering(op, *given)
    except (Unsupported, RuntimeError, AssertionError, IndexError, TypeError, ValueError) as error:
        # A decomposition raises any of these for a case that it does not cover.
        del draft.nodes[before:]
        space, name, _ = private.names(op)
        detail = str(error) if isinstance(error, Unsupported) else "with these arguments"
        raise Unsupported(f"{space}.{name} {detail}".strip()) from error
    scales = private.names(op)[1] in ("mul", "div")  # its result is 16-bit even beside a wider scalar
    typed = results if scales else (given, results)
    tensors = (x for x in private.tree_leaves(typed) if isinstance(x, torch.Tensor))
    if all(x.dtype.itemsize < 4 for x in tensors if x.is_floating_point()):
        draft.nodes[before:] = map(_as_optional, draft.nodes[before:])
    return private.tree_map_only(torch.Tensor, lambda y: Traced(y.value, tuple(y.shape), y.dtype), results)


def _as_optional(node: Node) -> Node:
    """Inside a 16-bit operator, a cast to float32 is the formula's own. PyTorch's kernels may do without."""
    widens = node.op == "Cast" and node.attributes["to"] == TYPE_NUMBERS["float32"]
    return replace(node, attributes={**node.attributes, "optional": 1}) if widens else node
