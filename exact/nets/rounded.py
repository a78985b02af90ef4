"""Graphs whose constants are rounded once, and then held exactly."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Value
from exact.errors import ExactError
from exact.nets.graph import Graph, fresh
from exact.nets.operators import OPERATORS
from exact.nets.operators.operands import is_discrete, scalar
from exact.rational import Array, array

Rounder = Callable[[Value], NDArray[Any]]


def rounded(graph: Graph, factors: Rounder, others: Rounder, attributes: Rounder) -> Graph:
    """Each constant rounded by its role: a factor of a product, another operand, or an attribute."""
    constants: dict[str, Value] = {}
    names: dict[tuple[str, Rounder], str] = {}
    taken, nodes = graph.names, []

    def operand(name: str, rounder: Rounder) -> str:
        if name not in graph.constants:
            return name
        if is_discrete(graph.constants[name]):
            constants[name] = graph.constants[name]
            return name
        if (name, rounder) not in names:  # a constant with two roles becomes two constants
            names[name, rounder] = own = fresh(name, taken) if name in constants else name
            taken.add(own)
            constants[own] = _held(rounder(graph.constants[name]), f"constant {name}")
        return names[name, rounder]

    for node in graph.nodes:
        operator = OPERATORS[node.op]
        inputs = (
            operand(name, factors if i in operator.factors else others) for i, name in enumerate(node.inputs)
        )
        reals = {
            key: float(_held(attributes(scalar(value)), f"{key} of node {node.label}").item())
            for key, value in {**operator.defaults, **node.attributes}.items()
            if isinstance(value, float)
        }
        nodes.append(replace(node, inputs=tuple(inputs), attributes={**node.attributes, **reals}))
    return replace(graph, nodes=tuple(nodes), constants=constants)


def _held(floats: NDArray[Any], place: str) -> Array:
    if not np.isfinite(floats).all():
        raise ExactError(f"{place} overflows {floats.dtype.name}; choose a wider format")
    return array(floats)
