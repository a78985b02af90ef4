"""Runs a graph under an arithmetic. Every computed value has one extra leading axis, over the samples."""

from collections.abc import Iterator, Mapping

from exact.arithmetic import Arithmetic, Value
from exact.nets.graph import Graph, Node
from exact.nets.operators import OPERATORS


def steps(
    graph: Graph, inputs: Mapping[str, Value], arithmetic: Arithmetic
) -> Iterator[tuple[Node, tuple[Value, ...]]]:
    """Each node with its results, in order. A value is dropped after its last reader."""
    values = {**graph.constants, **inputs}
    last_reader = {name: node for node in graph.nodes for name in node.inputs}
    for node in graph.nodes:
        operands = [values[name] if name else None for name in node.inputs]
        results = (OPERATORS[node.op].run(arithmetic, *operands, **node.attributes),)
        values.update(zip(node.outputs, results, strict=True))
        for name in node.inputs:
            if last_reader[name] is node:
                values.pop(name, None)
        yield node, results


def evaluate(graph: Graph, inputs: Mapping[str, Value], arithmetic: Arithmetic) -> list[Value]:
    """The graph's outputs."""
    found = dict(inputs)
    for node, results in steps(graph, inputs, arithmetic):
        found.update(pair for pair in zip(node.outputs, results, strict=True) if pair[0] in graph.outputs)
    return [found[name] for name in graph.outputs]
