"""Graphs whose constants are rounded once, and then held exactly."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Value
from exact.errors import ExactError
from exact.formats import widen
from exact.nets.graph import Graph, fresh
from exact.nets.infinities import Extended
from exact.nets.operators.operands import is_discrete, scalar
from exact.rational import Array, array
from exact.rational.tiled import Tiled

Rounder = Callable[[Value], NDArray[Any]]


class Roles(NamedTuple):
    """How a constant is rounded as a factor of a product, as another operand, and as an attribute."""

    factors: Rounder
    others: Rounder
    attributes: Rounder


def resize_scales(graph: Graph) -> set[str]:
    """The scales and crops of resizing. They set shapes, so no format rounds them."""
    return {name for node in graph.nodes if node.op == "Resize" for name in node.inputs[1:3]}


def rounded(graph: Graph, roles_in: Callable[[str], Roles], lazily: bool = False) -> Graph:
    """Each constant rounded by its role. `roles_in` takes the node's `Graph.working_format`.

    `lazily`: a `Tiled` one is rounded each time it is read, so the rounders must draw nothing at random.
    """
    roles_in, types = cache(roles_in), dict(graph.types)
    constants: dict[str, Value] = {}
    names: dict[tuple[str, Rounder], str] = {}
    taken, nodes, scales = graph.names, [], resize_scales(graph)

    def operand(name: str, rounder: Rounder) -> str:
        if name not in graph.constants:
            return name
        if is_discrete(graph.constants[name]) or name in scales:
            constants[name] = graph.constants[name]
            return name
        if (name, rounder) not in names:  # a constant with two roles becomes two constants
            names[name, rounder] = own = fresh(name, taken) if name in constants else name
            taken.add(own)
            value, place = graph.constants[name], f"constant {name}"
            if isinstance(value, Extended):
                constants[own] = replace(value, finite=_held(rounder(value.finite), place))
            elif lazily and isinstance(value, Tiled):
                constants[own] = _rounded(value, rounder, place)
            else:
                constants[own] = _held(rounder(value), place)
            if name in types:
                types[own] = types[name]
        return names[name, rounder]

    for node in graph.nodes:
        operator, (factors, others, attributes) = node.operator, roles_in(graph.working_format(node))
        inputs = (
            operand(name, factors if i in operator.factors else others) for i, name in enumerate(node.inputs)
        )
        reals = {
            key: float(_held(attributes(scalar(value)), f"{key} of node {node.label}").item())
            for key, value in {**operator.defaults, **node.attributes}.items()
            if isinstance(value, float)
        }
        nodes.append(replace(node, inputs=tuple(inputs), attributes={**node.attributes, **reals}))
    return replace(graph, nodes=tuple(nodes), constants=constants, types=types)


def _rounded(value: Tiled, rounder: Rounder, place: str) -> Array:
    # Rounding is monotone, so an overflow shows at one of the two ends.
    ends = _held(rounder(value.step(np.array([value.source.min(), value.source.max()]))), place)
    return value.then(lambda floats: widen(rounder(floats)), ends.stored)


def _held(floats: NDArray[Any], place: str) -> Array:
    if not np.isfinite(floats).all():
        raise ExactError(f"{place} overflows {floats.dtype.name}; choose a wider format")
    return array(floats)
