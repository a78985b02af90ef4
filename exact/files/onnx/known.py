"""What can be told of a value while its graph is still being read."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.files.drafts import Draft, Unsupported
from exact.nets.evaluate import evaluate
from exact.nets.graph import Graph, Node
from exact.nets.infinities import extended
from exact.nets.operators.operands import is_discrete
from exact.nets.operators.traits import WEAK
from exact.rational import rationals

NARROW_INTEGERS = {21: "uint4", 22: "int4", 25: "uint2", 26: "int2"}
"""By their numbers in ONNX."""


def _behind(draft: Draft, name: str) -> Graph:
    return Graph(draft.inputs, tuple(draft.nodes), draft.constants, (name,), draft.types).pruned()


def dtype(draft: Draft, name: str) -> str:
    """As `Graph.dtypes` will have it. What is found is kept in `draft.types`."""

    def found(name: str) -> str:
        values = draft.constants.get(name)
        return draft.types.get(name) or (
            values.dtype.name if values is not None and is_discrete(values) else WEAK
        )

    for node in () if draft.unsupported or name in draft.types else draft.nodes:
        if node.outputs[0] not in draft.types:
            results = node.operator.result_types(
                [*map(found, node.inputs)], node.attributes, len(node.outputs)
            )
            draft.types.update(zip(node.outputs, results, strict=True))
    return found(name)


def stored(draft: Draft, name: str, values: NDArray[Any]) -> str:
    """A constant of the model's. Integers of under 8 bits are held as int8, under their own dtype."""
    if values.dtype.name in NARROW_INTEGERS.values():
        draft.constants[name], draft.types[name] = values.astype(np.int8), values.dtype.name
    else:
        draft.weights(name, values)
    return name


def is_fixed(draft: Draft, name: str) -> bool:
    """Whether every input that the value depends on has one shape only."""
    read = _behind(draft, name).readers
    return all(None not in shape for source, shape in draft.inputs.items() if read[source])


def integers(draft: Draft, name: str) -> NDArray[Any] | None:
    """A count or a condition, if it is the same for all inputs."""
    if name in draft.constants or draft.unsupported:
        return draft.constants.get(name)
    graph, measured = _behind(draft, name), {}
    shapes = {node.outputs[0] for node in graph.nodes if node.op == "Shape"}
    for node in (node for node in graph.nodes if node.op in ("Shape", "Size")):
        source = node.inputs[0]
        shape = draft.shape(source) if source in shapes or is_fixed(draft, source) else None
        if shape is not None and None not in shape:
            sizes = np.array(shape, np.int64)[node.attributes.get("start") : node.attributes.get("end")]
            measured[node.outputs[0]] = sizes if node.op == "Shape" else np.asarray(sizes.prod())
    if name in measured:
        return measured[name]
    nodes = tuple(node for node in graph.nodes if node.outputs[0] not in measured)
    graph = replace(graph, nodes=nodes, constants={**graph.constants, **measured}).pruned()
    if any(graph.readers[source] for source in draft.inputs):
        return None
    constants = {k: v if is_discrete(v) else extended(v) for k, v in graph.constants.items()}
    (value,) = evaluate(replace(graph, constants=constants), {}, rationals)
    return np.asarray(value[0]) if is_discrete(value) else None


def size(draft: Draft, name: str, axis: int) -> str:
    """A node for the size of an axis, as one integer."""
    return draft.add("Gather", draft.add("Shape", name), draft.integers(axis, "axis"))


def places(draft: Draft, name: str, axis: int) -> str:
    """A node for 0, 1, ... along an axis."""
    return draft.add("Range", draft.integers(0, "start"), size(draft, name, axis), draft.integers(1, "step"))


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
