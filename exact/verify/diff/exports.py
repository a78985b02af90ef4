"""Undoes two things that exporters do, so that an attention lines up with its spelled-out form."""

from dataclasses import replace

import numpy as np

from exact.nets.graph import Node, fresh
from exact.nets.infinities import extended
from exact.nets.net import Net
from exact.nets.operators.operands import scalar
from exact.verify.diff.storage import dtype_of, float_tiles, floats_of, real_constants

HUGE = 2.0**100


def with_infinite_masks(net: Net) -> Net:
    """A mask of the least float as −∞, which a softmax cannot tell from it. Without one, the same network."""
    masks = {}
    for name, value in real_constants(net).items():
        format = dtype_of(value)
        least = -np.float64(format.largest if format.name == "float16" else HUGE)
        if any((part <= least).any() for part in float_tiles(value)):
            floats = floats_of(value)
            masks[name] = extended(np.where(floats <= least, -np.inf, floats).astype(floats.dtype))
    return Net(net.graph.with_constants(masks)) if masks else net


def with_scales_last(net: Net) -> Net:
    """(a·s) @ (b·t) as (a @ b)·(s·t)¹, for single numbers s and t. It is the same function.

    Each of s and t is a rounded root of the scale. The bound allows a power 2u, which pays for the two.
    """
    graph = net.graph
    numbers = {name for name, value in real_constants(net).items() if value.shape in ((), (1,))}
    scaled = {
        node.outputs[0]: (x, scale)
        for node in graph.nodes
        if node.op == "Mul"
        for x, scale in (node.inputs, node.inputs[::-1])
        if scale in numbers and x not in graph.constants
    }
    nodes, taken = [], graph.names
    one = fresh("one", taken)
    for node in graph.nodes:
        if (node.operator.kind == "reshape" or node.op == "Transpose") and node.inputs[0] in scaled:
            (x, scale), moved = scaled[node.inputs[0]], fresh(f"{node.outputs[0]} raw", taken)
            nodes.append(replace(node, inputs=(x, *node.inputs[1:]), outputs=(moved,)))
            scaled[node.outputs[0]] = moved, scale
        if node.op != "MatMul" or not scaled.keys() >= set(node.inputs):
            nodes.append(node)
            continue
        (a, s), (b, t) = (scaled[name] for name in node.inputs)
        product, both, scale = (fresh(f"{node.outputs[0]} {n}", taken) for n in ("raw", "both", "scale"))
        nodes += [
            replace(node, inputs=(a, b), outputs=(product,)),
            Node("Mul", (s, t), (both,), name=node.name),
            Node("Pow", (both, one), (scale,), name=node.name),
            Node("Mul", (product, scale), node.outputs, name=node.name),
        ]
    if not any(one in node.inputs for node in nodes):
        return net
    return Net(replace(graph, nodes=tuple(nodes), constants={**graph.constants, one: scalar(1)}))
