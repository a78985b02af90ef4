"""Runs a graph under an arithmetic.

Every computed value has one extra leading axis, over the samples. Its size is 1 where all samples share the
value. Constants have no such axis.
"""

from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from exact.arithmetic import Arithmetic, Value
from exact.errors import DomainError, ExactError, LimitError, UndecidedError, listed
from exact.nets.graph import Graph, Node
from exact.nets.infinities import Extended, ExtendedReals, as_floats, real_numbers
from exact.nets.operators import OPERATORS
from exact.nets.operators.discrete import WHOLE
from exact.nets.operators.operands import is_discrete, view
from exact.rational import Array


def apply(
    node: Node, values: Mapping[str, Value], constants: Container[str], arithmetic: Arithmetic
) -> tuple[Value, ...]:
    """One node's results. `values` holds its inputs, and `constants` names those with no sample axis."""
    operator = OPERATORS[node.op]
    try:
        operands = []
        for i, name in enumerate(node.inputs):
            value: Value = values[name] if name else None
            if name in constants and i not in operator.bare:
                value = view(value, (1, *value.shape))
            operands.append(_shared(value) if name and i in operator.static else value)
        if is_discrete(operands[operator.typed]) and node.op not in ("Cast", "CastLike"):
            return _run(node, WHOLE, operands)
        if getattr(arithmetic, "quantizes", False):
            arithmetic = _quantizing(node, arithmetic, operands)
        if arithmetic.holds_infinities:
            return _run(node, arithmetic, [as_floats(value, arithmetic) for value in operands])
        if not any(isinstance(value, Extended) for value in operands):
            with suppress(DomainError):  # it may be that nothing reads the elements that have no value
                return _run(node, arithmetic, operands)
        return _run(node, ExtendedReals(arithmetic, f"node {node.label}"), operands)
    except ExactError as error:
        if type(error) not in (ExactError, DomainError, LimitError, UndecidedError):
            raise
        raise type(error)(f"node {node.label}: {error}") from None
    except (ValueError, IndexError, TypeError, ArithmeticError) as error:
        shapes = [tuple(values[name].shape[name not in constants :]) for name in node.inputs if name]
        raise ExactError(
            f"node {node.label} cannot take shapes {', '.join(map(str, shapes))} ({error}); "
            "check the model and the shape of its input"
        ) from error


def _quantizing(node: Node, floats: Any, operands: list[Value]) -> Any:
    """The recipe for one node. Only a product with stored weights is quantized."""
    operator = OPERATORS[node.op]
    if not any(isinstance(operands[i], Array) for i in operator.factors if i < len(operands)):
        return floats.derived(weights=None, inputs=None)
    if node.op.startswith("Conv") and floats.inputs and floats.inputs.spans_rows:
        operands[0] = floats.quantized(operands[0], floats.inputs)  # whole, since its windows come in pieces
        return floats.derived(inputs=None)
    return floats


def _run(node: Node, arithmetic: Arithmetic, operands: list[Value]) -> tuple[Value, ...]:
    operator = OPERATORS[node.op]
    if operator.several:
        return tuple(operator.run(arithmetic, *operands, results=len(node.outputs), **node.attributes))
    return (operator.run(arithmetic, *operands, **node.attributes),)


def in_format(arithmetic: Arithmetic, own: str) -> Arithmetic:
    """The arithmetic for a value or node with this `Graph.own_format`."""
    return arithmetic.typed(own) if own else arithmetic


def _by_node(graph: Graph, arithmetic: Any) -> list[Arithmetic]:
    """Each node's arithmetic: that of the innermost layer that a recipe names, in the node's own format."""
    layers = [""] * len(graph.nodes)
    names = [node.name or node.outputs[0] for node in graph.nodes]
    for layer, _ in getattr(arithmetic, "layers", ()):  # sorted, so a module comes before its parts
        inside = [i for i, name in enumerate(names) if f"{name}.".startswith((f"{layer}.", f"{layer}/"))]
        if not inside:
            raise ExactError(f"the model has no layer {layer!r}; its nodes are {listed(names, 12)}")
        for i in inside:
            layers[i] = layer

    @cache
    def chosen(layer: str, own: str) -> Arithmetic:
        return in_format(arithmetic.for_layer(layer) if layer else arithmetic, own)

    return list(map(chosen, layers, map(graph.working_format, graph.nodes)))


def _shared(integers: Value) -> Value:
    if not is_discrete(integers):
        raise ExactError("its sizes or axes are not integers; export the model again")
    if len(integers) != 1 and (integers != integers[0]).any():
        raise ExactError("its sizes or axes differ from one input to the next; pass one at a time")
    return integers[0, ...]


def steps(
    graph: Graph, inputs: Mapping[str, Value], arithmetic: Arithmetic
) -> Iterator[tuple[Node, tuple[Value, ...]]]:
    """Each node with its results, in order. A value is dropped after its last reader."""
    values = {**graph.constants, **inputs}
    for node, spent, own in zip(graph.nodes, graph.spent, _by_node(graph, arithmetic), strict=True):
        results = apply(node, values, graph.constants, own)
        if revise := getattr(arithmetic, "revise", None):  # to repeat the decisions of another run
            results = revise(node, values, results)
        values.update(zip(node.outputs, results, strict=True))
        for name in spent:
            values.pop(name, None)
        yield node, results


def evaluate(
    graph: Graph,
    inputs: Mapping[str, Value],
    arithmetic: Arithmetic,
    watch: Callable[[Value], None] = lambda _: None,
) -> list[Value]:
    """The graph's outputs. `watch` is shown each node's first result."""
    found = {name: inputs.get(name) for name in graph.outputs}
    for node, results in steps(graph, inputs, arithmetic):
        watch(results[0])
        for name, result in zip(node.outputs, results, strict=True):
            if name in found:
                found[name] = result
    return [real_numbers(found[name], f"the output {name}") for name in graph.outputs]
