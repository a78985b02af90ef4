"""Collapses runs of affine steps, in any arithmetic."""

from collections import Counter
from dataclasses import replace

import numpy as np

from exact.arithmetic import Arithmetic, arrange
from exact.nets.graph import Graph, Node
from exact.nets.net import constant


def flatten(graph: Graph, arithmetic: Arithmetic) -> Graph:
    readers = Counter([*(name for node in graph.nodes for name in node.inputs), *graph.outputs])
    constants = dict(graph.constants)
    nodes: dict[str, Node] = {}
    for node in graph.nodes:
        first = nodes.get(node.inputs[0])
        if first and first.op == node.op == "Dense" and readers[node.inputs[0]] == 1:
            (w1, *b1), (w2, *b2) = ([constants[name] for name in n.inputs[1:]] for n in (first, node))
            # (x·W₁ᵀ + b₁)·W₂ᵀ + b₂ = x·(W₂W₁)ᵀ + (b₁·W₂ᵀ + b₂)
            merged = [arithmetic.dot(w2, arrange(w1, np.transpose))]
            merged += [arithmetic.dot(b1[0], w2, *b2)] if b1 else b2
            names = [f"{node.outputs[0]}.{part}" for part in ("weight", "bias")][: len(merged)]
            constants.update({name: constant(v, name) for name, v in zip(names, merged, strict=True)})
            del nodes[node.inputs[0]]
            node = replace(node, inputs=(first.inputs[0], *names))
        nodes[node.outputs[0]] = node
    used = {name: constants[name] for node in nodes.values() for name in node.inputs if name in constants}
    return replace(graph, nodes=tuple(nodes.values()), constants=used)
