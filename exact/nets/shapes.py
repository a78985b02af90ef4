"""The shape of every value, found by running the graph on arrays whose elements take no memory."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Value
from exact.errors import ExactError, LimitError
from exact.nets.evaluate import apply
from exact.nets.graph import Graph, Node, Shape
from exact.nets.operators.discrete import DISCRETE_TYPES
from exact.nets.operators.operands import BLANK, holdable, is_blank, is_discrete


def _blank(*values: Value) -> Value:
    return np.empty(np.broadcast_shapes(*(value.shape for value in values)), BLANK)


class Blanks:
    """The arithmetic that keeps shapes and nothing else."""

    holds_infinities = True
    lift = store = cast_value = lower = negate = square = staticmethod(_blank)
    add = multiply = divide = power = maximum = select = staticmethod(_blank)

    def typed(self, dtype: str) -> "Blanks":
        return self

    def dot(self, x: Value, w: Value, bias: Value | None = None) -> Value:
        stack = np.broadcast_shapes(x.shape[:-2], w.shape[:-2])
        return np.empty((*stack, *x.shape[-2:-1], w.shape[-2]), BLANK)

    def sum(self, x: Value) -> Value:
        return np.empty(x.shape[:-1], BLANK)

    def apply(self, function: str, x: Value) -> Value:
        return _blank(x)

    def argmax(self, x: Value) -> NDArray[np.int64]:
        return np.zeros(holdable(x.shape[:-1]), np.int64)

    def join(self, parts: Sequence[Value], axis: int) -> Value:
        return np.concatenate([_blank(part) for part in parts], axis)


BLANKS: Any = Blanks()


def discrete_inputs(graph: Graph) -> dict[str, str]:
    """The inputs that are integers or truth values, with their dtypes."""
    return {name: dtype for name, dtype in graph.types.items() if dtype in DISCRETE_TYPES.values()}


def filled(graph: Graph, size: int) -> dict[str, Shape]:
    """The inputs' shapes, with this size wherever one is left open."""
    return {
        name: tuple(n if isinstance(n, int) else size for n in shape) for name, shape in graph.inputs.items()
    }


def probe(graph: Graph, shapes: Mapping[str, Shape], strict: bool = False) -> dict[str, Value]:
    """Stand-ins for the values of one sample, given its inputs' shapes. Constants stand for themselves.

    Each shape is right for all inputs, and so is each integer that depends on shapes alone. A value is left
    out if its shape depends on the data, or if it cannot be computed, which `strict` makes an error.
    """
    values, discrete = dict(graph.constants), discrete_inputs(graph)
    for name, shape in shapes.items():
        values[name] = np.zeros((1, *holdable(shape)), discrete.get(name, BLANK))
    guessed = set(shapes)
    for node in graph.nodes:
        if node.op == "Guard":  # made-up values may fail it, and it changes no shape
            node = Node("Identity", node.inputs[:1], node.outputs)
        sizing = (*node.operator.static, *node.operator.sizing)
        given = [(i, name) for i, name in enumerate(node.inputs) if name]
        if any(name not in values or (i in sizing and name in guessed) for i, name in given):
            continue
        try:
            results = apply(node, values, graph.constants, BLANKS)
        except ExactError as error:
            made_up = any(name in guessed and is_discrete(values[name]) for _, name in given)
            if isinstance(error, LimitError) or (strict and not made_up):
                raise
            continue
        from_data = not node.operator.measures and not guessed.isdisjoint(node.inputs)
        for name, result in zip(node.outputs, results, strict=True):
            try:
                holdable(result.shape)
            except LimitError as error:
                raise LimitError(f"node {node.label}: {error}") from None
            values[name] = result
            if from_data or is_blank(result):
                guessed.add(name)
    return values


def shapes_of(graph: Graph, shapes: Mapping[str, Shape]) -> dict[str, Shape]:
    """What `probe` finds, as the shapes that the model itself sees."""
    values = probe(graph, shapes)
    return {name: tuple(value.shape[name not in graph.constants :]) for name, value in values.items()}


def outlines(graph: Graph) -> dict[str, Shape]:
    """Each value's shape, with None for each size that is seen to vary with those left open."""
    if not all(isinstance(size, int) for value in graph.constants.values() for size in value.shape):
        return {}
    if all(isinstance(size, int) for shape in graph.inputs.values() for size in shape):
        return shapes_of(graph, graph.inputs)
    found = defaultdict(list)
    beyond_batch = any(None in shape[1:] for shape in graph.inputs.values())
    for size in (1, 2, 32, 224) if beyond_batch else (1, 2):
        with suppress(LimitError):  # these sizes are ours, not the user's
            for name, shape in shapes_of(graph, filled(graph, size)).items():
                found[name].append(shape)
    return {
        name: tuple(n[0] if len(n) > 1 == len(set(n)) else None for n in zip(*seen, strict=True))
        for name, seen in found.items()
        if len(set(map(len, seen))) == 1
    }
