"""Computes a report's worst element again, by a route that shares no arithmetic with the first."""

from dataclasses import replace
from typing import Any, Literal

from exact.nets.net import Net
from exact.precision import working_precision
from exact.rational import bounds
from exact.rational.plain import Balls, IrrationalError, fractions
from exact.verify.network.records import Element


def recheck(
    net: Net, x: Any, element: Element, index: tuple[int, ...]
) -> tuple[Literal["Fractions", "balls"], bool]:
    """The route taken, and whether it agrees. `index` is the element's place among the outputs for x."""
    graph = replace(net.graph, outputs=(element.output,)).pruned()
    if graph.nodes and (last := graph.nodes[-1]).op == "Dense":  # only one of its neurons matters
        own = {name: graph.constants[name][[index[-1]]] for name in last.inputs[1:]}
        if all(graph.readers[name] == 1 for name in own):
            graph, index = replace(graph, constants={**graph.constants, **own}), (*index[:-1], 0)
    lower, upper = (bound.item() for bound in bounds(element.exact))
    try:
        return "Fractions", lower <= Net(graph).forward(x, fractions)[index].item() <= upper
    except IrrationalError:
        pass
    with working_precision(256):
        balls = Balls()
        found = Net(graph).forward(x, balls)[index]
        low, high = balls.lift([lower, upper])
        return "balls", bool(found.is_finite() and found.overlaps(low.union(high)))
