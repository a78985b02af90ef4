"""Inputs for a model that came without any. The same seed gives the same ones."""

import math
from typing import Any

import numpy as np

from exact.arguments import whole_number
from exact.errors import ExactError, LimitError
from exact.nets.graph import Graph
from exact.nets.net import Net
from exact.nets.operators.operands import MOST_ELEMENTS
from exact.rational import Array


def draw_inputs(net: Net, count: int | None, seed: int, boxes: Any = None) -> dict[str, Any]:
    """float32 values, uniform from 0 to 1, or between the limits that the model clips them to.

    By default there are 100 inputs, or fewer if they are large. `boxes`, as [box, lower or upper, flat
    input], are drawn from instead.
    """
    shapes = net.input_shapes
    for name, shape in shapes.items():
        if None in shape or name in net.graph.discrete:
            why = "has a size that the model leaves open" if None in shape else "takes integers"
            raise ExactError(
                f"input {name} {why}, so it cannot be drawn at random; give inputs (--inputs FILE)"
            )
    size = max(sum(map(math.prod, shapes.values())), 1)
    count = max(2, min(100, 200_000 // size)) if count is None else whole_number(count, "count", 1)
    if count * size > MOST_ELEMENTS:
        raise LimitError(
            f"{count:,} inputs are past the limit of {MOST_ELEMENTS:,} drawn values; ask for fewer"
        )
    generator = np.random.default_rng(whole_number(seed, "seed"))
    drawn = {name: generator.random((count, *shape), np.float32) for name, shape in shapes.items()}
    for name, values in drawn.items():
        if boxes is not None:
            chosen = boxes[generator.integers(len(boxes), size=count)]
            low, high = chosen.swapaxes(0, 1).reshape(2, *values.shape)
            drawn[name] = (low + values * (high - low)).astype(np.float32)
        elif limits := _clipped_to(net.graph, name):
            low, high = (np.broadcast_to(limit, (1, *shapes[name])) for limit in limits)
            drawn[name] = (low + values * (high - low)).astype(np.float32)
    return drawn


def _clipped_to(graph: Graph, name: str) -> tuple[Any, Any] | None:
    """The limits, where a model begins with a Max and a Min of its input, as NNet files do."""
    limits = []
    for op in ("Max", "Min"):
        node = next((node for node in graph.nodes if node.op == op and node.inputs[0] == name), None)
        if node is None or len(node.inputs) != 2:
            return None
        if not isinstance(limit := graph.constants.get(node.inputs[1]), Array):
            return None
        limits.append(limit.round("float64"))
        (name,) = node.outputs
    return (limits[0], limits[1]) if np.isfinite(limits[1] - limits[0]).all() else None
