"""A closer look at the first few inputs: error after each step, and single outputs bit by bit."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.formats import Format
from exact.nets.operators import OPERATORS
from exact.rational import array, bounds
from exact.verify.network.records import Detail, Route
from exact.verify.network.runs import Prepared, Runs
from exact.verify.network.summary import detached
from exact.verify.ulps import step_distance, ulps_between

SHOWN = 12
"""Outputs of the first input that are kept bit by bit."""

KEPT = 1000
"""Exact values that a report keeps of each output."""


def details(prepared: Prepared, runs: Runs) -> tuple[dict[str, Any], tuple[str, ...], tuple[Detail, ...]]:
    """The exact outputs, the steps' labels, and a Detail for each recipe. The runs are traces."""
    net, output = prepared.net, prepared.outputs[0]
    live, discrete = set(net.graph.inputs), net.graph.discrete
    steps = {}
    for node in net.graph.nodes:
        if not live.isdisjoint(node.inputs) and node.outputs[0] not in discrete:
            live.update(node.outputs)
            if not OPERATORS[node.op].moves and node.op != "Cast":
                steps[node.outputs[0]] = node.label
    steps = {name: label for name, label in steps.items() if name in runs.written}  # not a masked score
    if len(steps) == 1:  # the summaries have its errors already
        steps = {}
    found = []
    for variant in prepared.variants:
        format, observed = runs.format_of(output, variant), runs.emulated(variant)
        stored = runs.stored(variant) or runs.written
        by_layer = tuple(_relative_error(observed[n], stored[n], variant.floats.output) for n in steps)
        exact = _first(runs.written[output]), _first(stored[output])
        layered, collapsed, apart = _route(observed[output], *exact, format), None, ()
        if variant.collapsed is not None:
            collapsed = _route(runs.collapsed(variant, output), *exact, format)
            if np.isfinite([layered.observed, collapsed.observed]).all():
                apart = tuple(step_distance(layered.observed, collapsed.observed, format).tolist())
        found.append(Detail(by_layer, layered, collapsed, apart))
    outputs = {name: _kept(runs.written[name]) for name in net.graph.outputs}
    return outputs, tuple(steps.values()), tuple(found)


def _first(values: Any) -> Any:
    return (values[0] if values.ndim else values).reshape(-1)[:SHOWN]


def _kept(values: Any) -> Any:
    """As [input, element]."""
    table = values.reshape(len(values) if values.ndim else 1, -1)[:, :KEPT]
    table = table[: KEPT // max(table.shape[1], 1)]
    return table.copy() if isinstance(table, np.ndarray) else detached(table)


def _route(observed: NDArray[Any], written: Any, stored: Any, format: Format) -> Route:
    values = _first(observed).astype(np.float64)
    finite = np.isfinite(values)
    figures = (ulps_between(np.where(finite, values, 0), exact, format) for exact in (written, stored))
    return Route(values, *(np.where(finite, figure, values) for figure in figures))


def _relative_error(observed: NDArray[Any], exact: Any, format: Format) -> float:
    if not np.isfinite(observed).all():
        return float("inf")
    lower = bounds(exact)[0]
    error, size = (
        abs(a.round("float64", "toward-zero")).max(initial=0) for a in (array(observed) - lower, lower)
    )
    return float(error) / max(float(size), 2.0**format.emin) / format.unit_roundoff
