"""Outputs that are labels, traced back to the real scores that decide them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from exact.nets.graph import Graph, Node, fresh
from exact.nets.shapes import filled, shapes_of


def label_steps(graph: Graph, name: str) -> tuple[str, list[object]]:
    """The real value that a discrete output is a function of, and a full description of that function."""
    discrete, makers = graph.discrete, {out: node for node in graph.nodes for out in node.outputs}
    value, steps = name, list[object]()
    while value in discrete:
        node = makers.get(value)
        if node is None or len(computed := [i for i in node.inputs if i and i not in graph.constants]) != 1:
            return name, []
        constants = [
            (i == "", i in graph.constants and np.asarray(graph.constants[i]).tolist()) for i in node.inputs
        ]
        types = [str(getattr(graph.constants.get(i), "dtype", "")) for i in node.inputs]
        steps.append((node.op, dict(node.attributes), node.outputs.index(value), constants, types))
        (value,) = computed
    return value, [*steps, shapes_of(graph, filled(graph, 32))[value]] if steps else []


def with_outputs(graph: Graph, values: Sequence[str]) -> Graph:
    """Outputs with names that match by position, even where one value is given twice."""
    taken = graph.names
    names = [fresh(f"score {i}", taken) for i in range(len(values))]
    nodes = tuple(Node("Identity", (value,), (name,)) for value, name in zip(values, names, strict=True))
    return replace(graph, nodes=graph.nodes + nodes, outputs=tuple(names)).pruned()
