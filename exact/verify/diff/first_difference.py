"""Where two networks part, found from their values on one input. It needs no layers to line up."""

from collections import defaultdict
from math import inf

import numpy as np

from exact.arithmetic import Doubles
from exact.errors import ExactError
from exact.nets.net import Net
from exact.nets.operators.operands import is_discrete
from exact.rational import Array
from exact.verify.diff.exports import HUGE
from exact.verify.equivalence.integers import reached
from exact.verify.equivalence.pair import Pair, paired
from exact.verify.reference import Reference


def first_without_partner(pair: Pair, x: Array, near: float, differ: bool) -> str:
    """The first node of AFTER whose value on x[1, size] is none of BEFORE's, or "" if there is none.

    Partners differ by the share `near`, or by less if the outputs are hardly further apart than that.
    If the outputs `differ`, only nodes count that reach an output with no partner on the way.
    """
    try:
        graphs = [pair.graph_at(net, x) for net in pair.nets]
        theirs, ours = (_values(pair, Net(graph), x) for graph in graphs)
    except ExactError:
        return ""
    graph = graphs[1]
    outputs = paired(graphs[0].outputs, graph.outputs)
    gaps = {name: _distance(ours[name], theirs[other]) for other, name in outputs.items()}
    near = min(near, max(gaps.values()) / 4 if differ else inf)
    by_size = defaultdict(list)
    for values in theirs.values():
        by_size[values.size].append(values)

    def has_partner(name: str, moves: bool) -> bool:
        """In any order; but a step that only moves values has to match the order of one of its own shape."""
        if name in gaps:
            return gaps[name] <= near
        own, ranked = ours[name], np.sort(ours[name], None)
        alike = [other for other in by_size[own.size] if _distance(ranked, np.sort(other, None)) <= near]
        if moves and differ and any(other.shape == own.shape for other in alike):
            return any(_distance(own, other) <= near for other in alike)
        return bool(alike)

    varying, first = reached(graph, graph.inputs), ""
    wanted = set(graph.outputs) if differ else varying
    for node in reversed(graph.nodes):
        names = [name for name in node.outputs if name in wanted and name in varying]
        if not all(has_partner(name, node.operator.moves) for name in names):
            first = node.label
            wanted.update(node.inputs)
    return first


def _values(pair: Pair, net: Net, x: Array) -> dict[str, Doubles]:
    """With labels that are no numbers as their ranks, and with the ends of float32 as infinities."""
    found = {}
    for name, y in net.trace(pair.fed(net, x), Reference()).items():
        numbers = np.unique(y, return_inverse=True)[1] if is_discrete(y) and y.dtype.kind not in "biu" else y
        values = np.asarray(numbers, float)
        found[name] = np.where(np.abs(values) < HUGE, values, values * inf)
    return found


def _distance(a: Doubles, b: Doubles) -> float:
    """As a share of the largest finite value."""
    a, b = a.ravel(), b.ravel()
    same = (a == b) | (np.isnan(a) & np.isnan(b))
    if same.all():
        return 0.0
    largest = max(np.abs(v[np.isfinite(v)]).max(initial=0) for v in (a, b))
    return float(np.nan_to_num(np.abs(a - b)[~same].max() / largest, nan=inf))
