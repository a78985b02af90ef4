"""A reference as a fused kernel claims to run it: with no value between its steps in a narrow format."""

from dataclasses import replace

from exact.errors import ExactError
from exact.formats import Format
from exact.nets.graph import Graph, Node, fresh
from exact.nets.operators.discrete import REAL_TYPES, TYPE_NUMBERS, WORKING_TYPES


def widened(graph: Graph, intermediates: object, output: Format) -> Graph:
    """Every float value at least this wide, and one cast to `output` at the end.

    A cast to fp8 stays, since a reference that has one means to quantize.
    """
    wide = Format.of(intermediates)
    if wide.name not in ("float32", "float64"):
        raise ExactError(f"intermediates is {wide}; give float32 or float64")

    def at_least(dtype: str) -> str:
        return wide.name if dtype in WORKING_TYPES.values() and wide.holds(Format.of(dtype)) else dtype

    def changed(node: Node) -> Node:
        types = {
            key: REAL_TYPES.get(node.attributes.get(key, 0))
            for key in ("to", "stash_type", "softmax_precision")
        }
        own = {key: TYPE_NUMBERS[at_least(dtype)] for key, dtype in types.items() if dtype}
        return replace(node, attributes={**node.attributes, **own})

    types = {name: at_least(dtype) for name, dtype in graph.types.items()}
    graph = replace(
        graph, nodes=tuple(map(changed, graph.nodes)), types=types, format=at_least(graph.format or wide.name)
    )
    (result,) = graph.outputs
    if result in graph.discrete or output.container == (graph.dtypes[result] or graph.format):
        return graph
    last = Node("Cast", (result,), (fresh("result", graph.names),), {"to": TYPE_NUMBERS[output.container]})
    return replace(graph, nodes=(*graph.nodes, last), outputs=last.outputs)
