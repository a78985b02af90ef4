"""`Property`: a claim about a network's outputs on every input in a box.

Inside, it is the set that must be empty: a union of cases, each a box of inputs and a union of conjunctions
of linear conditions on the outputs. Every number is exact, and inputs and outputs are laid flat.
"""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module

import numpy as np
from numpy.typing import NDArray

from exact.arguments import whole_number
from exact.arithmetic import squeezed
from exact.errors import ExactError, LimitError, located
from exact.frozen import Frozen
from exact.nets.graph import Shape
from exact.rational import Array, array, as_numpy, rationals
from exact.rational.enclosure import Bounds, Real, TooWide, settle


@dataclass(frozen=True, eq=False)
class Conjunction:
    """The outputs y for which weights·y ≤ limits in every row, with < where `strict`. No rows: every y."""

    weights: Array
    limits: Array
    strict: NDArray[np.bool_]

    def met_by(self, y: Real) -> bool:
        """Exactly. Raises UndecidedError if an irrational output seems to lie on a limit."""

        def decide(slack: Bounds) -> bool:
            surely, perhaps = ((end.sign() >= self.strict).all() for end in slack)
            if surely != perhaps:
                raise TooWide("a condition on the outputs")
            return bool(surely)

        return not len(self.limits) or settle(decide, rationals.dot(y, -self.weights, self.limits))


@dataclass(frozen=True, eq=False)
class Case:
    """An input in this box is a counterexample if its outputs meet any of the conjunctions."""

    lower: Array
    upper: Array
    unsafe: tuple[Conjunction, ...]
    excluded: NDArray[np.bool_] | None = None
    """[2, inputs]: the lower and the upper limits that are themselves outside the box."""

    @property
    def ends(self) -> NDArray[np.float64]:
        """[lower or upper, input]: the least box of float64 numbers around it."""
        ends = np.array([self.lower.round("float64", "down"), self.upper.round("float64", "up")])
        if not np.isfinite(ends).all():
            raise LimitError("a limit of the box is past float64's range; give a smaller box")
        return ends

    def contains(self, x: Array) -> bool:
        room = np.array([(x - self.lower).sign(), (self.upper - x).sign()])
        return bool((room >= (0 if self.excluded is None else self.excluded)).all())

    def nearest(self, x: Array) -> Array:
        """The nearest input in the box; or, if that lies on a limit that is left out, one just within."""
        x = -(-x.maximum(self.lower)).maximum(-self.upper)
        return x if self.contains(x) else x + ((self.lower + self.upper) / 2 - x) / 2**60


class Property(Frozen):
    """For lower ≤ x ≤ upper: at_least ≤ weights·y ≤ at_most, and the decision stays `label`.

    Without `weights` the limits are on the outputs themselves; an infinite limit is none. `decide` is
    "argmax" or "argmin", where the first of equal outputs wins. `label` is by default the box's centre's.
    """

    def __init__(
        self,
        lower: object,
        upper: object,
        *,
        at_least: object = None,
        at_most: object = None,
        weights: object = None,
        decide: str | None = None,
        label: int | None = None,
    ) -> None:
        if decide not in (None, "argmax", "argmin"):
            raise ExactError(f"decide is {decide!r:.80}; choose from: argmax, argmin")
        if label is not None and decide is None:
            raise ExactError("label is the decision that must hold; give decide as well")
        given = {"at_least": (at_least, -1), "at_most": (at_most, 1)}
        self._limits = [
            (name, side, *_finite(v, name, side)) for name, (v, side) in given.items() if v is not None
        ]
        limited = any(finite.any() for *_, finite in self._limits)
        if not limited and (decide is None or weights is not None):
            raise ExactError("nothing is asked of the outputs; give a finite at_least or at_most, or decide")
        self.lower, self.upper = _exact(lower, "lower"), _exact(upper, "upper")
        self.weights = None if weights is None else _exact(weights, "weights").arrange(np.atleast_2d)
        self.decide, self.label = decide, None if label is None else whole_number(label, "label")

    @property
    def arguments(self) -> dict[str, object]:
        """Those that make an equal one."""
        limits = {
            name: np.where(finite, np.array(own.tolist(), object), side * math.inf).tolist()
            for name, side, own, finite in self._limits
        }
        return limits | {name: vars(self)[name] for name in ("lower", "upper", "weights", "decide", "label")}

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Property":
        """From a VNN-LIB file, which describes the unsafe inputs and outputs."""
        found: Property = import_module("exact.files.vnnlib").read_vnnlib(path)
        return found

    def cases(self, shape: Shape, outputs: int, forward: Callable[[Array], Real]) -> tuple[Case, ...]:
        """The unsafe set, for a network whose `forward` takes a flat input of this shape."""
        lower, upper = box(self.lower, self.upper, shape)
        unsafe = self._past_limits(outputs)
        if self.decide:
            side = 1 if self.decide == "argmax" else -1
            label = self.label
            if label is None:
                y = forward((lower + upper) / 2)
                with located("with no label given, the decision at the box's centre is needed"):
                    label = int(rationals.argmax(y if side > 0 else rationals.negate(y)))
            unsafe += _overtaken(label, side, outputs)
        return (Case(lower, upper, tuple(unsafe)),)

    def _past_limits(self, outputs: int) -> list[Conjunction]:
        if not self._limits:
            return []
        weights = array(np.eye(outputs)) if self.weights is None else self.weights
        if weights.shape[1:] != (outputs,) or not weights.size:
            raise ExactError(
                f"weights has shape {weights.shape}; give rows of {outputs}, one for each output"
            )
        found = []
        for name, side, limits, finite in self._limits:
            limits = spread(limits, name, weights.shape[:1])
            for i in np.flatnonzero(np.broadcast_to(finite.ravel(), limits.shape)):
                row = slice(i, i + 1)  # side·(weights·y) > side·limit
                found.append(Conjunction(-side * weights[row], -side * limits[row], np.ones(1, bool)))
        return found


class UnsafeSet(Property):
    """A property given by its cases, as a VNN-LIB file gives one. `name` is how messages call it."""

    def __init__(self, cases: Sequence[Case], inputs: int, outputs: int, name: str) -> None:
        self._cases, self.inputs, self.outputs, self.name = tuple(cases), inputs, outputs, name

    def cases(self, shape: Shape, outputs: int, forward: Callable[[Array], Real]) -> tuple[Case, ...]:
        if (self.inputs, self.outputs) != (math.prod(shape), outputs):
            raise ExactError(
                f"{self.name} declares {self.inputs:,} inputs and {self.outputs:,} outputs, but the network "
                f"has {math.prod(shape):,} and {outputs:,}; give a property of this network"
            )
        return self._cases


def box(lower: object, upper: object, shape: Shape) -> tuple[Array, Array]:
    """Flat limits. Each is given as a number, or as an array that broadcasts to one input."""
    low, high = (
        spread(_exact(lower, "lower"), "lower", shape),
        spread(_exact(upper, "upper"), "upper", shape),
    )
    if (low > high).any():
        raise ExactError("the box is empty, since a lower limit is above its upper one; swap them")
    return low, high


def _overtaken(label: int, side: int, outputs: int) -> list[Conjunction]:
    """An earlier output takes the decision by a tie, and a later one only by being ahead."""
    if outputs < 2:
        raise ExactError("one output makes no decision; give at_least or at_most instead")
    if label >= outputs:
        raise ExactError(f"label is {label}, but there are {outputs} outputs; count them from 0")
    lead = array(-side * np.eye(outputs) + side * np.eye(outputs)[label])
    rivals = (j for j in range(outputs) if j != label)
    return [Conjunction(lead[j : j + 1], array([0.0]), np.array([j > label])) for j in rivals]


def _exact(values: object, name: str) -> Array:
    with located(name):
        return array(values)


def _finite(values: object, name: str, side: int) -> tuple[Array, NDArray[np.bool_]]:
    """With 0 for each limit that is infinite on its own side, and the places of the others."""
    given = np.array(as_numpy(values), object)
    finite = np.asarray(given != side * math.inf, bool)
    return _exact(np.where(finite, given, 0), name), finite


def spread(values: Array, name: str, shape: Shape) -> Array:
    """Laid flat. The right count is not enough: an image with its channels last would be scrambled."""
    given, wanted = map(squeezed, (values.shape, shape))
    if values.size == math.prod(shape) and (given == wanted or min(len(given), len(wanted)) <= 1):
        return values.reshape(-1)
    try:
        return values.arrange(lambda v: np.broadcast_to(v, shape).ravel())
    except ValueError:
        raise ExactError(
            f"{name} has shape {values.shape}; give a number or an array of shape {shape}"
        ) from None
