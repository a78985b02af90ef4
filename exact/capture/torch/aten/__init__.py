"""Lowers PyTorch's ATen operators to graph nodes that compute the same function over the reals.

A few operators have rows here, and PyTorch's own decompositions bring the rest down to those. A row is
written where the graph has a fused operator, and where the decomposition would round a constant.
"""

import re
from dataclasses import dataclass, field, replace
from functools import lru_cache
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
from exact.capture.trees import flattened, mapped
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


@dataclass(frozen=True)
class _Signature:
    """All that a lowering depends on. The tensors are named by their order."""

    op: private.Operator
    arguments: Any = field(compare=False)
    text: str
    """Of the arguments. It tells 1 from 1.0 and True, and 0.0 from −0.0."""
    default_dtype: torch.dtype


def lower(draft: Draft, op: private.Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Appends the nodes of a functional or view operator, and returns its results, with Traced for tensors.

    Shapes are logical, with no strides. A result may be a constant, or have an argument's name.
    """
    operands = {x.name: f"operand{i}" for i, x in enumerate(flattened((args, kwargs), Traced))}
    arguments = _renamed((args, kwargs), operands)
    template, results = _template(_Signature(op, arguments, repr(arguments), torch.get_default_dtype()))
    names = {"": "", **{operand: name for name, operand in operands.items()}}
    for name in (*template.constants, *(name for node in template.nodes for name in node.outputs)):
        names[name] = draft.name(draft.place + re.sub(r"_\d+$", "", name))  # numbered afresh
    draft.constants.update({names[name]: values.copy() for name, values in template.constants.items()})
    draft.types.update({names[name]: dtype for name, dtype in template.types.items()})
    for node in template.nodes:
        inputs, outputs = (tuple(map(names.__getitem__, own)) for own in (node.inputs, node.outputs))
        label = names[node.name] or draft.place
        draft.nodes.append(Node(node.op, inputs, outputs, node.attributes, label, draft.source))
    return _renamed(results, names)


def _renamed(tree: Any, names: dict[str, str]) -> Any:
    return mapped(lambda x: Traced(names[x.name], x.shape, x.dtype), tree, Traced)


@lru_cache(256)
def _template(signature: _Signature) -> tuple[Draft, Any]:
    """The nodes and the results, at no place. A model repeats its layers, and a user their checks."""
    template, op = Draft({}, {}), signature.op
    lowering, (space, name, _) = Lowering(template, _ROWS), private.names(op)
    try:
        with private.untraced():
            given = mapped(lambda x: symbol(x.name, x.shape, x.dtype), signature.arguments, Traced)
            lowering.shared += flattened(given)
            results = lowering(op, *given)
    except (Unsupported, RuntimeError, AssertionError, IndexError, TypeError, ValueError) as error:
        # A decomposition raises any of these for a case that it does not cover.
        detail = str(error) if isinstance(error, Unsupported) else "with these arguments"
        raise Unsupported(f"{space}.{name} {detail}".strip()) from error
    scales = name in ("mul", "div")  # its result is 16-bit even beside a wider scalar
    tensors = flattened(results if scales else (given, results), torch.Tensor)
    if all(x.dtype.itemsize < 4 for x in tensors if x.is_floating_point()):
        template.nodes = list(map(_as_optional, template.nodes))
    return template, mapped(lambda y: Traced(y.value, tuple(y.shape), y.dtype), results, torch.Tensor)


def _as_optional(node: Node) -> Node:
    """Inside a 16-bit operator, a cast to float32 is the formula's own. PyTorch's kernels may do without."""
    widens = node.op == "Cast" and node.attributes["to"] == TYPE_NUMBERS["float32"]
    return replace(node, attributes={**node.attributes, "optional": 1}) if widens else node
