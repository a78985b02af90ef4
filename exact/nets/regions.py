"""Collapses any part of a graph that is an affine function of one value, by evaluating it.

For f(x) = Wx + b, b is f(0), and column i of W is f(eᵢ) with every added constant set to zero.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from exact.arithmetic import Arithmetic, Value, arrange, reshape
from exact.nets.affine import held
from exact.nets.evaluate import evaluate
from exact.nets.graph import Graph, Node, Shape, fresh
from exact.nets.infinities import Extended
from exact.nets.operators import OPERATORS
from exact.nets.operators.operands import broadcast, scalar
from exact.nets.rows import independent, sure_shape
from exact.nets.shapes import shapes_of
from exact.threads import spans

MOST_WEIGHTS = 2**22
"""A run is written as one matrix only if that has no more entries than this, or than the run had."""
MOST_WORK = 2**28
"""And only if its inputs times its widest value is no more than this."""


def obstacle(node: Node, graph: Graph) -> str | None:
    """Why a node is not an affine function of its computed inputs."""
    operator = node.operator
    computed = [i for i, name in enumerate(node.inputs) if name and name not in graph.constants]
    if any(isinstance(graph.constants.get(name), Extended) for name in node.inputs):
        return "it reads an infinity"
    if operator.sums or (len(computed) == 1 and computed[0] in operator.linear):
        return None
    if not operator.linear:
        return "it is not affine"
    if len(operator.linear) > 1:
        return "it multiplies values that are both computed"
    return "its sizes or indices are computed" if operator.moves else "it divides by a computed value"


@dataclass(frozen=True)
class Region:
    source: str
    nodes: tuple[Node, ...]
    output: str

    @property
    def work(self) -> list[Node]:
        return [node for node in self.nodes if not OPERATORS[node.op].moves]


def regions(graph: Graph) -> list[Region]:
    """Each run of affine nodes from one value to the next that something else needs."""
    discrete, readers = graph.discrete, defaultdict(list)
    affine = [node for node in graph.nodes if not obstacle(node, graph) and node.outputs[0] not in discrete]
    for node in graph.nodes:
        for name in node.inputs:
            readers[name].append(node)
    ends: set[str] = set()
    while True:
        source: dict[str, str] = {}
        for node in affine:
            computed = (name for name in node.inputs if name and name not in graph.constants)
            starts = {name if name in ends else source.get(name, name) for name in computed}
            if len(starts) == 1:
                source.update(dict.fromkeys(node.outputs, starts.pop()))
        needed = {
            name
            for name in source
            if name in graph.outputs or any(reader.outputs[0] not in source for reader in readers[name])
        }
        if needed <= ends:
            break
        ends |= needed
    found = []
    for output in (name for name in source if name in ends):
        own = tuple(node for node in affine if source.get(node.outputs[0]) == source[output])
        found.append(
            Region(source[output], replace(graph, nodes=own, outputs=(output,)).pruned().nodes, output)
        )
    return found


def as_one_layer(graph: Graph, region: Region, ar: Arithmetic) -> Graph | str:
    """Nodes and constants to stand for a region, or else why there are none."""
    ops = [node.op for node in region.work if node.operator.factors]
    whole = region.source in graph.inputs and region.output in graph.outputs
    if not ops:
        return "they have no layer to fold into"
    if ops == ["Conv"] and not whole:
        return "together they are no convolution, and a dense matrix would be far larger"
    shape = sure_shape(graph, region.source)
    rows = shape is not None and shape[:1] == (None,)
    if shape is None or not all(isinstance(size, int) for size in shape[rows:]):
        return "their sizes are left open, so they are no one matrix"
    part = Graph({region.source: shape}, region.nodes, graph.constants, (region.output,)).pruned()
    if rows and not independent(part, {region.source: shape[1:]}):
        return "they may mix the rows of a batch of any size"
    one = (1, *shape[1:]) if rows else shape
    shapes = shapes_of(part, {region.source: one})
    if (result := shapes.get(region.output)) is None:
        return "their shapes do not fit"
    n, m = math.prod(one), math.prod(result)
    widest = max(math.prod(s) for name, s in shapes.items() if name not in part.constants)
    had = part.constant_size
    if not 0 < n * m <= max(MOST_WEIGHTS, had) or n * widest > MOST_WORK:
        return f"their matrix, of {m:,}×{n:,}, is not worth working out"
    weights, bias = _matrix(part, one, m, widest, ar)

    name, taken = region.work[-1].name or region.output, graph.names
    w, b, flat, back, x, y = (
        fresh(f"{region.output}.{s}", taken) for s in ("weight", "bias", "flat", "shape", "x", "y")
    )
    constants = {w: held(weights, w), b: held(bias, b)}
    inner = (n,) if len(one) == 1 and not rows else (1, n)
    nodes = [Node("Dense", (region.source if one == inner else x, w, b), (y,), name=name)]
    if one != inner:
        constants[flat] = np.array([-1, n])
        nodes.insert(0, Node("Reshape", (region.source, flat), (x,), name=x))
    if result != (*inner[:-1], m):
        constants[back] = np.array([-1, *result[1:]] if rows else result, np.int64)
        nodes.append(Node("Reshape", (y, back), (y,), name=back))
    nodes[-1] = replace(nodes[-1], outputs=(region.output,))
    return replace(part, nodes=tuple(nodes), constants=constants)


def _matrix(part: Graph, shape: Shape, outputs: int, widest: int, ar: Arithmetic) -> tuple[Value, Value]:
    (source,), n = part.inputs, math.prod(shape)
    zeros: dict[str, Value] = {}

    def linear(node: Node) -> Node:
        inputs = list(node.inputs)
        for i, name in enumerate(inputs):
            if name in part.constants and (node.operator.sums or i in node.operator.offsets):
                inputs[i] = fresh(f"{name}.zero", part.names)
                zeros[inputs[i]] = broadcast(scalar(0), part.constants[name].shape)
        return replace(node, inputs=tuple(inputs))

    def run(graph: Graph, x: Value) -> Value:
        (y,) = evaluate(graph, {source: ar.lift(x.reshape(len(x), *shape))}, ar)
        return reshape(y, (len(x), outputs))

    nodes = tuple(map(linear, part.nodes))
    through_zero = replace(part, nodes=nodes, constants={**part.constants, **zeros})
    columns = [run(through_zero, np.eye(s.stop - s.start, n, s.start)) for s in spans(n, 2**20 // widest)]
    return arrange(ar.join(columns, 0), np.transpose), reshape(run(part, np.zeros((1, n))), (outputs,))
