"""Tidies a loaded graph without changing any value in it.

Layout and integer work on constants is done once, here. Arithmetic on weights never is, because its result
depends on the arithmetic. Products with a constant matrix become `Dense`.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from exact.arithmetic import Value, arrange, reshape
from exact.formats import Format, round_floats, widen
from exact.nets.checks import refuse
from exact.nets.evaluate import apply
from exact.nets.graph import Graph, Node, Shape, fresh
from exact.nets.infinities import Extended
from exact.nets.operators import OPERATORS
from exact.nets.operators.discrete import TYPE_NUMBERS
from exact.nets.operators.operands import is_discrete
from exact.nets.operators.traits import WEAK, is_real_type
from exact.nets.rows import row_axes
from exact.nets.shapes import filled, outlines, probe, shapes_of
from exact.quantization import Quantized
from exact.rational import rationals


def simplified(graph: Graph) -> Graph:
    graph = _folded(graph.pruned(), {})
    if all(None not in shape for shape in graph.inputs.values()):
        values = probe(graph, graph.inputs, strict=True)
        measured = (node.outputs[0] for node in graph.nodes if node.operator.measures)
        graph = _folded(graph, {name: values[name] for name in measured if name in values})
    elif all(shape[:1] == (None,) and None not in shape[1:] for shape in graph.inputs.values()):
        graph = _with_fixed_reshapes(graph)
    graph = with_dense_layers(graph)
    refuse(_mistyped(graph))
    return graph


def _mistyped(graph: Graph) -> Iterator[tuple[str, str]]:
    discrete = graph.discrete
    for node in graph.nodes:
        operator = OPERATORS[node.op]
        kinds = {name in discrete for name in node.inputs[operator.typed :] if name}
        if len(kinds) > 1 and node.op != "Pow" and (operator.kind == "elementwise" or node.op == "Concat"):
            yield f"{node.op} of integers with real numbers", node.name


def _folded(graph: Graph, measured: Mapping[str, Value]) -> Graph:
    constants, types, dtypes = dict(graph.constants), dict(graph.types), graph.dtypes
    aliases: dict[str, str] = {}
    nodes = []
    for node in graph.nodes:
        if node.op == "CastLike" and (dtype := dtypes[node.outputs[0]]) in TYPE_NUMBERS:
            node = replace(node, op="Cast", inputs=node.inputs[:1], attributes={"to": TYPE_NUMBERS[dtype]})
        if node.op in ("Cast", "CastLike") and dtypes[node.outputs[0]] == dtypes[node.inputs[0]]:
            node = replace(node, op="Identity", inputs=node.inputs[:1], attributes={})
        node = replace(node, inputs=tuple(aliases.get(name, name) for name in node.inputs))
        if any(name in graph.outputs for name in node.outputs):
            nodes.append(node)
        elif node.op == "Identity":
            aliases[node.outputs[0]] = node.inputs[0]
        elif node.outputs[0] in measured:
            constants[node.outputs[0]] = measured[node.outputs[0]][0, ...]
        elif _rounds_nothing(node, constants, dtypes):
            results = apply(node, constants, constants, rationals)
            for name, value in zip(node.outputs, results, strict=True):
                constants[name] = reshape(value, value.shape[1:])
                if name not in graph.discrete and dtypes[name] != WEAK:
                    types[name] = dtypes[name]
        else:
            nodes.append(node)
    return replace(graph, nodes=tuple(nodes), constants=constants, types=types).pruned()


def _rounds_nothing(node: Node, constants: Mapping[str, Value], dtypes: Mapping[str, str]) -> bool:
    """Whether it reads constants alone, and gives the same under every arithmetic."""
    given = [name for name in node.inputs if name]
    if not all(name in constants for name in given):
        return False
    target = dtypes[node.outputs[0]]
    if node.op == "Cast" and is_real_type(target):
        value = constants[given[0]]
        if is_discrete(value):
            return bool(np.abs(value.astype(np.float64)).max(initial=0) <= 2 ** Format.of(target).precision)
        floats = getattr(value, "floats", None)
        return floats is not None and np.array_equal(widen(round_floats(floats, target)), floats)
    operator = node.operator
    whole = not any(is_real_type(dtypes[name]) for name in given)
    return whole or operator.moves or operator.measures or node.op in ("Cast", "Where")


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
    constants, types, taken = dict(graph.constants), dict(graph.types), graph.names
    rank = {name: len(shape) for name, shape in outlines(graph).items()}
    transposes: dict[str, str] = {}

    def shape(name: str) -> Shape | None:
        value = constants.get(name)
        return None if value is None or is_discrete(value) or isinstance(value, Extended) else value.shape

    def added(source: str, suffix: str, value: Value) -> str:
        taken.add(name := fresh(source + suffix, taken))
        constants[name] = value
        if source in types:
            types[name] = types[source]
        return name

    def transposed(name: str) -> str:
        if name not in transposes:
            value = constants[name]
            turned = value.T if isinstance(value, Quantized) else arrange(value, np.transpose)
            transposes[name] = added(name, ".T", turned)
        return transposes[name]

    def with_bias(layer: Node, name: str, axes: int) -> Node | None:
        """If adding this constant to the layer's result, which has at least this many axes, is a bias."""
        sizes, outputs = shape(name), constants[layer.inputs[1]].shape[0]
        if sizes is None or len(sizes) > axes or sizes[-1:] != (outputs,) or math.prod(sizes) != outputs:
            return None
        name = name if len(sizes) == 1 else added(name, ".flat", reshape(constants[name], (outputs,)))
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
    return replace(graph, nodes=tuple(nodes.values()), constants=constants, types=types).pruned()
