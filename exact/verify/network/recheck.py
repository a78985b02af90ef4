"""Computes a report's worst element again, by a route that shares no arithmetic with the first."""

from dataclasses import replace
from typing import Any, Literal

from exact.errors import DomainError, ExactError
from exact.nets.net import Net
from exact.precision import working_precision
from exact.rational import bounds
from exact.rational.deferred import Deferred
from exact.rational.plain import Balls, Fractions, IrrationalError, fractions
from exact.verify.network.records import Element


class _FiniteBalls(Balls):
    """A step such as log 0 is refused, so that its node runs again with the infinity carried beside it."""

    def apply(self, function: str, x: Any) -> Any:
        values = super().apply(function, x)
        if not all(value.is_finite() for value in values.flat):
            raise DomainError(f"{function} has no finite value here; avoid this input")
        return values


def recheck(
    net: Net, x: Any, element: Element, index: tuple[int, ...]
) -> tuple[Literal["Fractions", "balls"], bool]:
    """The route taken, and whether it agrees. `index` is the element's place among the outputs for x."""
    net = Net(replace(net.graph, outputs=(element.output,)).pruned())
    lower, upper = (bound.item() for bound in bounds(element.exact))
    try:
        return "Fractions", lower <= _element(net, x, index, fractions).item() <= upper
    except IrrationalError:
        pass
    with working_precision(256):
        balls = _FiniteBalls()
        found = balls.lower(_element(net, x, index, balls)).item()
        low, high = balls.lift([lower, upper])
        return "balls", bool(found.is_finite() and found.overlaps(low.union(high)))


def _element(net: Net, x: Any, index: tuple[int, ...], plain: Fractions) -> Any:
    try:
        y = net.forward(x, Deferred(plain))
        return y.at(y.places()[(*index, ...)])
    except IrrationalError:
        raise
    except ExactError:  # a node that makes an infinity, or takes a size from a value, must run in its turn
        return net.forward(x, plain)[(*index, ...)]
