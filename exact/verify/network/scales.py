"""Σ|w·x| for each output of a network: the size that its rounding errors should be measured against.

It is the sum of the magnitudes of the terms in the last product that the output went through, bias included,
carried through the sums, poolings, ReLUs and layout steps that follow. After any other step it is |value|.
"""

from dataclasses import replace
from typing import Any

from exact.nets.graph import Graph, Node, fresh
from exact.nets.infinities import Extended
from exact.nets.net import Net
from exact.rational import bounds

_STAND_INS = {
    "Relu": "Identity",
    "LeakyRelu": "Identity",
    "Neg": "Identity",
    "Clip": "Identity",
    "Sub": "Add",
}


def scale_net(graph: Graph, outputs: list[str]) -> Net:
    """A network whose outputs are the scales of these ones, in the same order."""
    taken, discrete = graph.names, graph.discrete
    constants: dict[str, Any] = dict(graph.constants)
    nodes = list(graph.nodes)
    sizes: dict[str, str] = {}
    scales: dict[str, str] = {}

    def emit(node: Node) -> list[str]:
        names = [fresh(f"|{name}|", taken) for name in node.outputs]
        taken.update(names)
        nodes.append(replace(node, outputs=tuple(names)))
        return names

    def size(name: str) -> str:
        if not name or name in discrete or (name in constants and not hasattr(constants[name], "arrange")):
            return name
        if name not in sizes:
            (sizes[name],) = emit(Node("Abs", (name,), (name,)))
            if name in constants:  # a weight must stay a constant
                constants[sizes[nodes.pop().inputs[0]]] = abs(bounds(constants[name])[0])
        return sizes[name]

    def scale(name: str) -> str:
        return scales.get(name) or size(name)

    for node in graph.nodes:
        if not discrete.isdisjoint(node.outputs):
            continue
        operator = node.operator
        if any(isinstance(constants.get(name), Extended) for name in node.inputs):
            continue
        if operator.factors:
            attributes = {k: abs(v) if k in ("alpha", "beta") else v for k, v in node.attributes.items()}
            twin = replace(node, inputs=tuple(map(size, node.inputs)), attributes=attributes)
        elif graph.is_float_cast(node):
            twin = Node("Identity", (scale(node.inputs[0]),), node.outputs)
        elif node.op in _STAND_INS:
            read = node.inputs if node.op == "Sub" else node.inputs[:1]
            twin = Node(_STAND_INS[node.op], tuple(map(scale, read)), node.outputs)
        elif operator.moves or operator.monotone or _rescales(node, graph):
            twin = replace(node, inputs=tuple(map(scale, node.inputs)))
        elif node.op == "BatchNormalization":
            x, gain, shift, mean, variance = node.inputs
            (lowered,) = emit(Node("Neg", (size(mean),), (mean,)))
            twin = replace(node, inputs=(scale(x), size(gain), size(shift), lowered, variance))
        else:
            continue
        scales.update(zip(node.outputs, emit(twin), strict=True))
    results = tuple(emit(Node("Identity", (scale(name),), (name,)))[0] for name in outputs)
    return Net(replace(graph, nodes=tuple(nodes), constants=constants, outputs=results).pruned())


def _rescales(node: Node, graph: Graph) -> bool:
    factors = {"Mul": node.inputs, "Div": node.inputs[1:]}.get(node.op, ())
    return any(name in graph.constants for name in factors)
