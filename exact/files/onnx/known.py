"""What can be told of a value while its graph is still being read, and the steps that rewrites share."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.files.drafts import Draft, Unsupported
from exact.nets.evaluate import evaluate
from exact.nets.graph import Graph, Node, Shape
from exact.nets.operators.discrete import DISCRETE_TYPES, REAL_TYPES
from exact.nets.operators.operands import is_blank, is_discrete
from exact.nets.operators.traits import WEAK
from exact.nets.rows import sure_shape
from exact.rational import rationals

NARROW_INTEGERS = {21: "uint4", 22: "int4", 25: "uint2", 26: "int2"}
TYPES = {**REAL_TYPES, **DISCRETE_TYPES, **NARROW_INTEGERS}
"""By their numbers in ONNX."""


def dtype(draft: Draft, name: str) -> str:
    """As `Graph.dtypes` will have it. What is found is kept in `draft.types`."""

    def found(name: str) -> str:
        values = draft.constants.get(name)
        own = values.dtype.name if values is not None and is_discrete(values) else WEAK
        return draft.types.get(name) or own

    for node in () if draft.unsupported or name in draft.types else draft.nodes:
        if node.outputs[0] not in draft.types:
            operands = [*map(found, node.inputs)]
            results = node.operator.result_types(operands, node.attributes, len(node.outputs))
            draft.types.update(zip(node.outputs, results, strict=True))
    return found(name)


def stored(draft: Draft, name: str, values: NDArray[Any]) -> str:
    """A constant of the model's. Integers of under 8 bits are held as int8, under their own dtype."""
    if values.dtype.name in NARROW_INTEGERS.values():
        draft.constants[name], draft.types[name] = values.astype(np.int8), values.dtype.name
    else:
        draft.weights(name, values)
    return name


def _sure_shape(draft: Draft, name: str) -> Shape | None:
    """With None for a size that may differ from one input to the next."""
    graph = draft.behind(name)
    read = {source: shape for source, shape in graph.inputs.items() if graph.readers[source]}
    if name in read or name in graph.constants:
        return read[name] if name in read else graph.constants[name].shape
    if graph.nodes[-1].op == "Shape":  # its length is a rank
        return draft.shape(name)
    return sure_shape(replace(graph, inputs=read), name)


def _measured(draft: Draft, graph: Graph) -> dict[str, NDArray[Any]]:
    """The shapes, sizes and picked parts of shapes that are the same for all inputs."""
    found: dict[str, NDArray[Any]] = {}
    for node in graph.nodes:
        first, *rest = node.inputs
        if node.operator.measures and (shape := _sure_shape(draft, first)) is not None:
            sizes = np.array(shape, object)[node.attributes.get("start") : node.attributes.get("end")]
            whole = None if None in shape else sizes.prod()
            found[node.outputs[0]] = sizes if node.op == "Shape" else np.array(whole, object)
        elif node.op == "Gather" and first in found and rest[0] in graph.constants:
            found[node.outputs[0]] = np.array(found[first][graph.constants[rest[0]]], object)
    return {name: sizes.astype(np.int64) for name, sizes in found.items() if None not in sizes}


def integers(draft: Draft, name: str) -> NDArray[Any] | None:
    """A count or a condition, if it is the same for all inputs."""
    if name in draft.constants or draft.unsupported:
        return draft.constants.get(name)
    graph = draft.behind(name)
    if name in (measured := _measured(draft, graph)):
        return measured[name]
    nodes = tuple(node for node in graph.nodes if node.outputs[0] not in measured)
    graph = replace(graph, nodes=nodes, constants={**graph.constants, **measured}).pruned()
    if any(graph.readers[source] for source in draft.inputs) or any(map(is_blank, graph.constants.values())):
        return None
    (value,) = evaluate(graph, {}, rationals)
    return np.asarray(value[0]) if is_discrete(value) else None


def decided(draft: Draft, name: str, otherwise: str) -> int:
    """One count or condition. `otherwise` is what is unsupported if it depends on the input."""
    if (value := integers(draft, name)) is None:
        raise Unsupported(otherwise)
    return int(value.item())


def size(draft: Draft, name: str, axis: int) -> str:
    """A node for the size of an axis, as one integer."""
    return draft.add("Gather", draft.add("Shape", name), draft.integers(axis, "axis"))


def places(draft: Draft, name: str, axis: int) -> str:
    """A node for 0, 1, ... along an axis."""
    return draft.add("Range", draft.integers(0, "start"), size(draft, name, axis), draft.integers(1, "step"))


def along(draft: Draft, vector: str, x: str, axis: int) -> str:
    """The vector, shaped to meet x at this axis."""
    if (rank := draft.rank(x)) is None:
        raise Unsupported("an axis of a value whose axes are not known")
    return draft.reshaped(vector, -1, *[1] * (rank - 1 - axis % rank))


def parts(draft: Draft, x: str, axis: int, count: int, lengths: str) -> list[str]:
    """A node that cuts x into this many parts, which are equal unless their lengths are named."""
    names = [draft.name(f"{draft.place}.part{i}") for i in range(count)]
    draft.add("Split", x, lengths, outputs=names, axis=axis)
    return names


def unpacked(node: Node, count: int) -> tuple[str, ...]:
    """The first inputs, with "" for those left out. Any further one is refused."""
    if further := [i for i, name in enumerate(node.inputs) if name and i >= count]:
        raise Unsupported(f"{node.op} with input {further[0]}")
    return (*node.inputs, *[""] * count)[:count]


def options(node: Node, *unset: str, **defaults: Any) -> dict[str, Any]:
    """The attributes that have defaults here. Those in `unset` may be 0, and any other is refused."""
    for name, value in node.attributes.items():
        if name not in defaults and (name not in unset or value not in (0, "NONE")):
            raise Unsupported(f"{node.op} with attribute {name}")
    return {name: node.attributes.get(name, usual) for name, usual in defaults.items()}
