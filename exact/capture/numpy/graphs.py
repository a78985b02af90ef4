"""Graphs beside NumPy code: whether two are one, and a graph called as a NumPy function."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from exact.capture.arguments import is_same
from exact.capture.numpy.arithmetic import OnArrays
from exact.capture.numpy.trace import NUMBERS, is_traced
from exact.functions import FUNCTIONS
from exact.nets.evaluate import evaluate
from exact.nets.graph import Graph
from exact.rational import Array, Enclosure


def as_floats(x: Any) -> Any:
    """Floats for exact numbers too, which a function gives if it uses this library or Fractions."""
    if isinstance(x, Array) and x.size <= 64:
        with suppress(OverflowError):  # a Fraction rounds correctly too, and needs no compiler to be loaded
            return np.array(x.tolist(), np.float64).reshape(x.shape)
    if isinstance(x, Array | Enclosure):
        return x.round("float64")
    if not isinstance(x, (np.ndarray, np.generic, *NUMBERS)):
        return x
    return np.array(x, np.float64 if np.asarray(x).dtype == object else None)


def is_same_graph(a: Graph, b: Graph, dtype: Any = np.float64) -> bool:
    """Node for node, but for names and casts between floats. Constants are compared in this dtype."""
    a, b = a.untyped().pruned(), b.untyped().pruned()
    pairs = {name: name for name in ("", *a.inputs)}

    def matches(ours: str, theirs: str) -> bool:
        if ours not in a.constants or theirs not in b.constants:
            return pairs.get(ours) == theirs
        return is_same(*(_contents(graph.constants[name], dtype) for graph, name in ((a, ours), (b, theirs))))

    for m, n in zip(a.nodes, b.nodes, strict=False):
        alike = (m.op, len(m.inputs), len(m.outputs)) == (n.op, len(n.inputs), len(n.outputs))
        casts = m.op == "Cast" and {m.outputs[0] in a.discrete, n.outputs[0] in b.discrete} == {False}
        if not (alike and (casts or m.attributes == n.attributes) and all(map(matches, m.inputs, n.inputs))):
            return False
        pairs.update(zip(m.outputs, n.outputs, strict=True))
    return len(a.nodes) == len(b.nodes) and [pairs[name] for name in a.outputs] == list(b.outputs)


@np.errstate(over="ignore")
def _contents(x: Any, dtype: Any) -> Any:
    if hasattr(x, "special"):
        return _contents(x.finite, dtype), x.special.tolist()
    floats: Any = getattr(x, "floats", None)
    exact = floats is None or not np.isfinite(floats := floats.astype(dtype)).all()
    return x.shape, x.tolist() if exact else floats.tobytes()


def call(graph: Graph, arrays: Mapping[str, Any]) -> list[Any]:
    """A graph's outputs. On traced arrays its nodes join the trace, and on real ones it runs in float64."""
    tracer = next((x._trace for x in arrays.values() if is_traced(x)), None)
    examples = {name: np.asarray(x._example if is_traced(x) else x)[None] for name, x in arrays.items()}
    doubles = OnArrays(
        lambda x: np.asarray(as_floats(x), np.float64), lambda name, x: FUNCTIONS[name].float64(x)
    )
    with np.errstate(all="ignore"):
        found = [np.array(as_floats(y)[0]) for y in evaluate(graph, examples, doubles)]
    if not tracer:
        return found
    names = {"": "", **{name: tracer.name(tracer.lift(x)) for name, x in arrays.items()}}
    draft, prefix = tracer.draft, f"graph{len(tracer.draft.nodes)}"
    names |= {name: draft.name(f"{prefix}.{name}") for name in graph.names - names.keys()}
    draft.constants |= {names[name]: value for name, value in graph.constants.items()}
    draft.types |= {names[name]: graph.types[name] for name in graph.constants if name in graph.types}
    for node in graph.nodes:
        inputs, outputs = (tuple(names[name] for name in own) for own in (node.inputs, node.outputs))
        draft.nodes.append(replace(node, inputs=inputs, outputs=outputs))
    pairs = zip(found, graph.outputs, strict=True)
    return [tracer.wrap(y, tracer.converted(names[name], y.dtype)) for y, name in pairs]
