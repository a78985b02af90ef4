"""Integers that come from one rounding to whole numbers, element by element, as a quantizer's codes do.

The bound on the rounded value holds a few whole numbers, and nearly always one. Each gives a result, and no
honest kernel gives any other. So a tie at one element leaves the others settled.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.errors import ExactError
from exact.floats import Floats
from exact.functions import FUNCTIONS
from exact.nets.graph import Graph
from exact.nets.net import Net
from exact.verify.check.decisions import Decider, Decisions, decided_values, proved
from exact.verify.reference import Reference, narrowest

WHOLE = {function.operator for function in FUNCTIONS.values() if function.whole}
EXACT_STEPS = {"Add", "Sub", "Clip", "Max", "Min", "Cast", "Identity"}
WIDEST = 8
"""The most whole numbers that a bound may hold."""


def _rounded_value(graph: Graph) -> str | None:
    """The first decided value, if it is a rounding, and each output follows from one element of it."""
    decided = decided_values(graph)
    first = next((node for node in graph.nodes if node.outputs[0] in decided), None)
    if first is None or first.op not in WHOLE:
        return None
    after = set(first.outputs)
    for node in graph.nodes[graph.nodes.index(first) + 1 :]:
        if not (read := [name for name in node.inputs if name in after]):
            if not decided.isdisjoint(node.outputs):
                return None
        elif len(read) > 1 or not (node.op in EXACT_STEPS or node.operator.kind == "reshape"):
            return None
        else:
            after.update(node.outputs)
    return first.outputs[0]


def possible(net: Net, x: object, floats: Floats) -> NDArray[Any] | None:
    """Every value that an honest kernel can give each output, as [choice, output]; or None if unknown."""
    graph = net.graph
    if (name := _rounded_value(graph)) is None:
        return None
    decider = Decider(graph)
    decider.run(net, x, Reference())
    bound = proved(Net(replace(graph, outputs=(name,)).pruned()), x, floats)
    if bound is None or bound.lower.size != decider.taken[name].size:
        return None
    # Past the clamp that follows, large values have wide bounds and one result.
    low, high = (
        end.reshape(decider.taken[name].shape) for end in (np.ceil(bound.lower), np.floor(bound.upper))
    )
    if not np.isfinite([low, high]).all():
        return None
    results = []
    for step in [*range(min(int((high - low).max()), WIDEST)), np.inf]:
        if (result := _given(net, x, floats, {name: np.minimum(low + step, high)})) is None:
            return None
        results.append(result)
    if (high - low).max() > WIDEST and (results[-1] != results[-2]).any():
        return None
    return np.array(results)


def _given(net: Net, x: object, floats: Floats, taken: Decisions) -> NDArray[Any] | None:
    """The outputs for these whole numbers, unless the steps that follow round or overflow."""
    arithmetics = Reference(), Reference(narrowest(floats))
    try:
        wide, narrow = (Decider(net.graph, dict(taken)).run(net, x, each) for each in arithmetics)
    except ExactError:
        return None
    return wide.ravel() if np.array_equal(wide, narrow) else None
