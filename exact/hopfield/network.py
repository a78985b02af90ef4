"""A memory as a feed-forward graph, from states of ±1 to the neurons' fields.

With the overlaps o = ΞV as the hidden layer, and the a and b of `rule.weights`, the fields are
½·Ξᵀa + V·½Σb. The product with V is the one node that multiplies two computed values.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from exact.arithmetic import Value
from exact.hopfield.core import Core
from exact.hopfield.functions import Exponential, Function, Power
from exact.nets.graph import Graph, Node
from exact.rational import array

Chain: TypeAlias = list[tuple[str, dict[str, Value]]]
"""Operators that compute F one after another, each with its constants by name."""


def graph(memories: Value, ones: Value, chain: Chain) -> Graph:
    """`memories` is [count, neurons] and `ones` is [1, count]."""
    nodes: list[Node] = []
    constants = {"memories": memories, "votes": memories.T / 2, "halves": ones / 2, "two": array(2)}

    def add(op: str, name: str, *inputs: str) -> str:
        nodes.append(Node(op, inputs, (name,), name=name))
        return name

    def f(value: str, side: str) -> str:
        for i, (op, own) in enumerate(chain):
            constants.update(own)
            value = add(op, f"{side}.{i}.{op.lower()}", value, *own)
        return value

    overlaps = add("Dense", "overlaps", "state", "memories")
    below = f(add("Sub", "below", overlaps, "two"), "below")
    at = f(overlaps, "at")
    above = f(add("Add", "above", overlaps, "two"), "above")
    a = add("Sub", "a", above, below)
    b = add("Add", "b", add("Sub", "fall", at, above), add("Sub", "rise", at, below))
    pull = add("Dense", "pull", a, "votes")
    own = add("Mul", "self", "state", add("Dense", "weight", b, "halves"))
    fields = add("Add", "fields", pull, own)
    return Graph({"state": (memories.shape[1],)}, tuple(nodes), constants, (fields,))


def power(degree: Value, rectified: bool) -> Chain:
    rectifier: Chain = [("Relu", {})] if rectified else []
    return [*rectifier, ("Pow", {"degree": degree})]


def exponential(beta: Value | None) -> Chain:
    return [("Exp", {})] if beta is None else [("Mul", {"beta": beta}), ("Exp", {})]


def hinges(f: Callable[[int], Any], count: int, neurons: int) -> Chain:
    """A sum of ReLUs that equals f at every overlap that a state of ±1 can have, and is straight between."""
    knots = np.arange(-neurons, neurons + 1, 2)
    values = [f(x) for x in knots.tolist()]
    rises = [0, *(b - a for a, b in pairwise(values)), 0]
    bends = array([[b - a for a, b in pairwise(rises)]]) / 2
    return [
        ("Reshape", {"column": np.array([count, 1])}),
        ("Sub", {"knots": array(knots)}),
        ("Relu", {}),
        ("Dense", {"bends": bends, "floor": array(values[:1])}),
        ("Reshape", {"row": np.array([count])}),
    ]


def _chain(function: Function, count: int, neurons: int) -> Chain:
    if isinstance(function, Power):
        return power(array(function.degree), function.rectified)
    if isinstance(function, Exponential):
        return exponential(None if function.beta == 1 else array(function.beta))
    return hinges(function, count, neurons)


def graph_of(core: Core) -> Graph:
    count, neurons = core.patterns.signs.shape
    ones = array(np.ones((1, count), np.float32))
    return graph(core.patterns.exact, ones, _chain(core.function, count, neurons))
