"""What `flatten` did to a network, what it left and why, and what rounding the result cost."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from exact.floats import Floats
from exact.formats import Format
from exact.nets.batches import batch_size
from exact.nets.flatten import Collapse
from exact.nets.graph import Graph
from exact.nets.infinities import Extended
from exact.nets.net import Net, outputs_of
from exact.nets.operators.operands import is_discrete
from exact.rational import Enclosure, bounds, rationals
from exact.records import Record
from exact.verify.ulps import ulps_between

SHOWN_ROWS, SHOWN_COLUMNS = 8, 6


@dataclass(frozen=True)
class Extent(Record, subject="flatten"):
    nodes: int
    numbers: int


@dataclass(frozen=True, eq=False)
class Corner(Record, subject="flatten"):
    """The first rows and columns of a collapsed dense layer."""

    layer: str
    shape: tuple[int, int]
    weights: Any
    bias: Any


@dataclass(frozen=True)
class Cost(Record, subject="flatten"):
    """What rounding each weight once did."""

    file: str
    format: str
    numbers: int
    changed: int
    vanished: int
    """Weights that were not zero, and are now."""
    worst_ulps: float
    inputs: int
    """How many inputs the outputs were compared on. None may have been at hand."""
    change: Fraction
    """The most that an exact output moved. For irrational outputs, a close upper bound on that."""
    largest: Fraction
    """The greatest magnitude among those outputs, for scale."""
    flips: int
    """Integer outputs, such as labels, that came out differently."""


@dataclass(frozen=True, eq=False)
class Flattening(Record, subject="flatten"):
    before: Extent
    after: Extent
    merged: dict[str, tuple[str, ...]]
    """For each new layer, the steps that it stands for."""
    left: dict[str, tuple[str, ...]]
    """For each reason, the steps that it kept from being collapsed."""
    irrational: bool
    """Whether some weights are enclosures."""
    corner: Corner | None
    floats: Floats | None = None
    costs: tuple[Cost, ...] = ()
    network: dict[str, Any] | None = None
    """The collapsed network as `exact.save` writes it, so that `exact.load` reads a saved result too."""


def flattening(net: Net) -> Flattening:
    """The account of the exact collapse."""
    return describe(net, net.collapse()[1])


def describe(net: Net, found: Collapse, floats: Floats | None = None) -> Flattening:
    graph, corner = found.graph, None
    for node in graph.nodes:
        if corner is None and node.op == "Dense" and node.label in found.merged:
            weights, *bias = (graph.constants[name] for name in node.inputs[1:])
            shown = bias[0][:SHOWN_ROWS] if bias else None
            corner = Corner(node.label, weights.shape, weights[:SHOWN_ROWS, :SHOWN_COLUMNS], shown)
    irrational = any(isinstance(value, Enclosure) for value in graph.constants.values())
    extents = _extent(net.graph), _extent(graph)
    return Flattening(*extents, dict(found.merged), dict(found.left), irrational, corner, floats)


def rounding_cost(net: Net, written: Net, file: str, format: Format, x: Any = None) -> Cost:
    """`written` is `net` as `exact.save` rounded it. Both run exactly on the inputs x, if there are any."""
    changed = vanished = 0
    worst = 0.0
    for name, value in net.graph.constants.items():
        if not is_discrete(value):
            new = written.graph.constants[name]
            if isinstance(value, Extended):  # an infinity stays as it is
                new, value = new.finite, value.finite
            lower, upper = bounds(value)
            worst = max(worst, float(abs(ulps_between(new, value, format)).max(initial=0)))
            changed += int(((new != lower) | (new != upper)).sum())
            vanished += int(((new.sign() == 0) & (lower.sign() * upper.sign() > 0)).sum())
    count = flips = 0
    change = largest = Fraction(0)
    for chunk in () if x is None else net.chunks(x):
        count += batch_size(chunk)
        for y, z in zip(outputs_of(net, chunk).values(), outputs_of(written, chunk).values(), strict=True):
            if is_discrete(y):
                flips += int((y != z).sum())
            else:
                (low, high), (least, most) = bounds(y), bounds(z)
                change = max(change, _greatest(most - low), _greatest(high - least))
                largest = max(largest, _greatest(high), _greatest(-low))
    numbers = _extent(net.graph).numbers
    return Cost(file, str(format), numbers, changed, vanished, worst, count, change, largest, flips)


def _greatest(values: Any) -> Fraction:
    """The greatest value, or 0."""
    values = values.reshape(-1).maximum(0)
    return Fraction(values[int(rationals.argmax(values))].item()) if values.size else Fraction(0)


def _extent(graph: Graph) -> Extent:
    sizes = (math.prod(value.shape) for value in graph.constants.values() if not is_discrete(value))
    return Extent(len(graph.nodes), sum(sizes))
