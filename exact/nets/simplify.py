"""Tidies a loaded graph without changing any value in it.

Layout and integer work on constants is done once, here. Arithmetic on weights never is, because its result
depends on the arithmetic. Products with a constant matrix become `Dense`.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from exact.arithmetic import Value, arrange, reshape
from exact.nets.checks import refuse
from exact.nets.evaluate import apply
from exact.nets.graph import Graph, Node, Shape, fresh
from exact.nets.operators import OPERATORS
from exact.nets.operators.discrete import REAL_TYPES
from exact.nets.operators.operands import is_discrete
from exact.nets.rows import row_axes
from exact.nets.shapes import discrete_inputs, filled, outlines, probe, shapes_of
from exact.rational import rationals


def simplified(graph: Graph) -> Graph:
    graph = _folded(graph.pruned(), {})
    if all(None not in shape for shape in graph.inputs.values()):
        values = probe(graph, graph.inputs, strict=True)
        measured = (node.outputs[0] for node in graph.nodes if node.op in ("Shape", "Size"))
        graph = _folded(graph, {name: values[name] for name in measured if name in values})
    elif all(shape[:1] == (None,) and None not in shape[1:] for shape in graph.inputs.values()):
        graph = _with_fixed_reshapes(graph)
    graph = with_dense_layers(graph)
    refuse(_mistyped(graph))
    return graph


def _mistyped(graph: Graph) -> Iterator[tuple[str, str]]:
    discrete = discrete_values(graph)
    for node in graph.nodes:
        operator = OPERATORS[node.op]
        kinds = {name in discrete for name in node.inputs[operator.typed :] if name}
        if len(kinds) > 1 and node.op != "Pow" and (operator.kind == "elementwise" or node.op == "Concat"):
            yield f"{node.op} of integers with real numbers", node.name


def discrete_values(graph: Graph) -> set[str]:
    """The names of the values that are integers, truth values or labels."""
    found = {*discrete_inputs(graph), *(name for name, v in graph.constants.items() if is_discrete(v))}
    for node in graph.nodes:
        operator = OPERATORS[node.op]
        if node.op == "Cast":
            gives = node.attributes["to"] not in REAL_TYPES
        else:
            gives = operator.discrete or node.inputs[1 if node.op == "CastLike" else operator.typed] in found
        found.update(node.outputs if gives else node.outputs[1:] if node.op in ("MaxPool", "TopK") else ())
    return found


def _folded(graph: Graph, measured: Mapping[str, Value]) -> Graph:
    constants, discrete = dict(graph.constants), discrete_values(graph)
    aliases: dict[str, str] = {}
    nodes = []
    for node in graph.nodes:
        node = replace(node, inputs=tuple(aliases.get(name, name) for name in node.inputs))
        if node.op in ("Cast", "CastLike") and discrete.isdisjoint((node.inputs[0], *node.outputs)):
            node = replace(node, op="Identity", inputs=node.inputs[:1], attributes={})
        given = [name for name in node.inputs if name]
        moves = OPERATORS[node.op].kind == "layout" or node.op in (
            "Cast",
            "CastLike",
            "Shape",
            "Size",
            "Where",
        )
        if any(name in graph.outputs for name in node.outputs):
            nodes.append(node)
        elif node.op == "Identity":
            aliases[node.outputs[0]] = node.inputs[0]
        elif node.outputs[0] in measured:
            constants[node.outputs[0]] = measured[node.outputs[0]][0, ...]
        elif all(name in constants for name in given) and (moves or discrete.issuperset(given)):
            results = apply(node, constants, constants, rationals)
            constants.update(
                {name: reshape(v, v.shape[1:]) for name, v in zip(node.outputs, results, strict=True)}
            )
        else:
            nodes.append(node)
    return replace(graph, nodes=tuple(nodes), constants=constants).pruned()


def _with_fixed_reshapes(graph: Graph) -> Graph:
    """Where a target shape is computed only to carry the batch size along, −1 does as well."""
    computed = {n.outputs[0] for n in graph.nodes if n.op == "Reshape" and n.inputs[1] not in graph.constants}
    rows = computed and row_axes(graph, {name: shape[1:] for name, shape in graph.inputs.items()})
    if not rows:
        return graph
    shapes, constants, nodes = shapes_of(graph, filled(graph, 2)), dict(graph.constants), []
    for node in graph.nodes:
        if (output := node.outputs[0]) in computed and output in rows and all(shapes[output]):
            name = fresh(f"{output}.shape", graph.names)
            constants[name] = np.array(
                [-1 if i == rows[output][0] else n for i, n in enumerate(shapes[output])]
            )
            node = replace(node, inputs=(node.inputs[0], name), attributes={})
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes), constants=constants).pruned()


def with_dense_layers(graph: Graph) -> Graph:
    constants, taken = dict(graph.constants), graph.names
    rank = {name: len(shape) for name, shape in outlines(graph).items()}
    transposes: dict[str, str] = {}

    def shape(name: str) -> Shape | None:
        return constants[name].shape if name in constants and not is_discrete(constants[name]) else None

    def added(wanted: str, value: Value) -> str:
        taken.add(name := fresh(wanted, taken))
        constants[name] = value
        return name

    def transposed(name: str) -> str:
        if name not in transposes:
            transposes[name] = added(f"{name}.T", arrange(constants[name], np.transpose))
        return transposes[name]

    def with_bias(layer: Node, name: str, axes: int) -> Node | None:
        """If adding this constant to the layer's result, which has at least this many axes, is a bias."""
        sizes, outputs = shape(name), constants[layer.inputs[1]].shape[0]
        if sizes is None or len(sizes) > axes or sizes[-1:] != (outputs,) or math.prod(sizes) != outputs:
            return None
        name = name if len(sizes) == 1 else added(f"{name}.flat", reshape(constants[name], (outputs,)))
        return replace(layer, inputs=(*layer.inputs, name))

    def as_dense(node: Node) -> Node | None:
        a, b, *c = (name for name in node.inputs if name)
        given = {**OPERATORS[node.op].defaults, **node.attributes}
        layer = replace(node, op="Dense", attributes={})
        if node.op == "MatMul" and len(shape(a) or ()) == 2 and rank.get(b) == 1:
            return replace(layer, inputs=(b, a))
        plain = given.get("alpha", 1) == 1 and not given.get("transA") and (not c or given["beta"] == 1)
        if len(shape(b) or ()) != 2 or not plain:
            return None
        layer = replace(layer, inputs=(a, b if given.get("transB") else transposed(b)))
        return with_bias(layer, c[0], 2) if c else layer

    nodes: dict[str, Node] = {}
    for node in graph.nodes:
        if node.op in ("Gemm", "MatMul"):
            node = as_dense(node) or node
        elif node.op == "Add":
            for value, other in (node.inputs, node.inputs[::-1]):
                layer = nodes.get(value)
                bare = layer and layer.op == "Dense" and len(layer.inputs) == 2 and graph.readers[value] == 1
                if layer and bare and (fused := with_bias(layer, other, rank.get(value, 1))):
                    node = replace(fused, outputs=node.outputs)
                    del nodes[value]
                    break
        nodes[node.outputs[0]] = node
    return replace(graph, nodes=tuple(nodes.values()), constants=constants).pruned()
