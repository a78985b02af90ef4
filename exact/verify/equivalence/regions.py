"""The exact affine map that a piecewise-affine network has around one input, and what follows from it.

The map's weights are the network's derivative, taken backwards from the outputs, with every maximum fixed at
the member that wins at that input. Nothing is rounded.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from math import prod
from typing import Any

import numpy as np

from exact.arithmetic import Arithmetic, Move, Value, arrange, reshape
from exact.capture.sources import with_inputs
from exact.errors import ExactError
from exact.nets.net import Layer, Net
from exact.nets.operators.formulas import minus
from exact.nets.operators.operands import is_discrete
from exact.nets.shapes import discrete_inputs
from exact.rational import array, rationals
from exact.verify.equivalence.indices import Ints, gathered, numbered, take
from exact.verify.equivalence.pair import Pair, sample_shapes

Pullback = Callable[[Value], Value]
"""Takes slopes[output, element of a result] to slopes[output, element of an operand]."""


class NotAffine(Exception):
    """The message names the kind of step."""


@dataclass(frozen=True, eq=False)
class Traced:
    """A computed value. It joins the tape of the values that it came from."""

    value: Value
    tape: list["Traced"]
    sources: Sequence[tuple["Traced", Pullback]] = ()

    def __post_init__(self) -> None:
        self.tape.append(self)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.value.shape)

    def arrange(self, move: Move) -> "Traced":
        return _result(arrange(self.value, move), (self, _moved(self, move(numbered(self.shape, 1)) - 1)))  # type: ignore[no-any-return]


def _plain(x: Value) -> Value:
    return x.value if isinstance(x, Traced) else x


def _result(value: Value, *sources: tuple[Value, Pullback]) -> Value:
    traced = [source for source in sources if isinstance(source[0], Traced)]
    return Traced(value, traced[0][0].tape, traced) if traced else value


def _moved(x: Value, places: Ints) -> Pullback:
    """For a result whose elements are those of x at these flat places, or zero at -1."""
    return lambda slopes: gathered(rationals, slopes, places.ravel(), prod(x.shape))


def _spread(x: Value, shape: Sequence[int]) -> Ints:
    return np.broadcast_to(numbered(tuple(x.shape)), shape)


@dataclass(frozen=True)
class Slopes(Arithmetic):
    """The arithmetic that records derivatives. With `piecewise` false, a maximum is refused too."""

    piecewise: bool
    tape: list[Traced] = field(default_factory=list)

    def lift(self, values: object) -> Value:
        return values if isinstance(values, Traced) else rationals.lift(values)

    def dot(self, x: Value, w: Value, bias: Value | None = None) -> Value:
        if isinstance(w, Traced):
            self._fixed("a product of computed values", x)
            return self._plus(arrange(self.dot(w, x), np.matrix_transpose), bias)
        y = rationals.dot(_plain(x), w)

        def pull(slopes: Value) -> Value:
            stacked = reshape(slopes, (slopes.shape[0], *y.shape))
            back = rationals.dot(stacked, arrange(w, np.matrix_transpose))
            return _moved(x, _spread(x, back.shape[1:]))(reshape(back, (back.shape[0], prod(back.shape[1:]))))

        return self._plus(_result(y, (x, pull)), bias)

    def sum(self, x: Value) -> Value:
        return reshape(self.dot(x, array(np.ones((1, x.shape[-1])))), x.shape[:-1])

    def add(self, a: Value, b: Value) -> Value:
        y = rationals.add(_plain(a), _plain(b))
        return _result(y, *((x, _moved(x, _spread(x, y.shape))) for x in (a, b)))

    def negate(self, x: Value) -> Value:
        return self.multiply(x, array(-1))

    def multiply(self, a: Value, b: Value) -> Value:
        x, factors = (b, a) if isinstance(b, Traced) else (a, b)
        self._fixed("a product of computed values", factors)
        y = rationals.multiply(_plain(x), factors)
        gather, flat = _moved(x, _spread(x, y.shape)), _spread(factors, y.shape).ravel()
        return _result(y, (x, lambda slopes: gather(rationals.multiply(slopes, take(factors, flat)))))

    def divide(self, a: Value, b: Value) -> Value:
        return self.multiply(a, rationals.divide(1, *self._fixed("a division by a computed value", b)))

    def power(self, base: Value, exponent: Value) -> Value:
        return rationals.power(*self._fixed("a power", base, exponent))

    def apply(self, function: str, x: Value) -> Value:
        return rationals.apply(function, *self._fixed(function, x))

    def maximum(self, a: Value, b: Value) -> Value:
        if not self.piecewise:
            return rationals.maximum(*self._fixed("a ReLU or another maximum", a, b))
        shape = np.broadcast_shapes(tuple(a.shape), tuple(b.shape))
        both = [arrange(_plain(x), lambda v: np.broadcast_to(v, shape)[..., None]) for x in (b, a)]
        wins = rationals.argmax(rationals.join(both, len(shape))) == 1  # a tie goes to b: a ReLU at 0 is off
        sides = ((a, np.where(wins, _spread(a, shape), -1)), (b, np.where(wins, -1, _spread(b, shape))))
        return _result(rationals.maximum(_plain(a), _plain(b)), *((x, _moved(x, at)) for x, at in sides))

    def argmax(self, x: Value) -> Any:
        return rationals.argmax(_plain(x) if self.piecewise else self._fixed("a comparison", x)[0])

    def join(self, parts: Sequence[Value], axis: int) -> Value:
        y = rationals.join([_plain(part) for part in parts], axis)
        places = np.split(numbered(y.shape), np.cumsum([part.shape[axis] for part in parts])[:-1], axis)
        pulls = [partial(take, index=at.ravel(), axis=1) for at in places]
        return _result(y, *zip(parts, pulls, strict=True))

    def _plus(self, y: Value, bias: Value | None) -> Value:
        return y if bias is None else self.add(y, bias)

    def _fixed(self, step: str, *operands: Value) -> tuple[Value, ...]:
        if any(isinstance(x, Traced) for x in operands):
            raise NotAffine(step)
        return operands


def affine_maps(pair: Pair, nets: Sequence[Net], x: Value, piecewise: bool) -> list[Layer]:
    """The map of each of one or two networks at the flat input x."""
    if any(net.graph.guarded for net in nets):
        raise NotAffine("a guard on what Python read")
    arithmetics = [Slopes(piecewise) for _ in nets]
    starts = [Traced(reshape(x, (1, pair.size)), own.tape) for own in arithmetics]
    outputs = [pair.run(*each) for each in zip(nets, starts, arithmetics, strict=True)]
    layers = []
    sides = zip(*pair.matched(outputs[0], outputs[-1], 1), strict=True)
    for side, start, arithmetic in zip(sides, starts, arithmetics, strict=False):
        if any(map(is_discrete, side)):
            raise NotAffine("an output of integers or labels")
        y = arithmetic.join(side, 1)
        weights = _derivative(y, start)
        at_zero = minus(rationals, _plain(y), rationals.dot(start.value, weights))
        layers.append(Layer(weights, reshape(at_zero, at_zero.shape[1:])))
    return layers


def _derivative(y: Value, start: Traced) -> Value:
    count = prod(y.shape)
    pending: dict[Traced, list[Value]] = {}
    if isinstance(y, Traced):
        pending[y] = [array(np.eye(count, dtype=np.float32))]
    for node in reversed(start.tape[1:]):
        if node in pending:
            slopes = reduce(rationals.add, pending.pop(node))
            for source, pull in node.sources:
                pending.setdefault(source, []).append(pull(slopes))
    return reduce(rationals.add, pending.get(start) or [array(np.zeros((count, prod(start.shape))))])


def region_map(net: object, x: object) -> Layer:
    """The affine map that a ReLU network applies to x and to every input with the same neurons active.

    Inputs and outputs are laid flat. A ReLU at zero counts as off, and a tied pool takes its later member.
    """
    if isinstance(net, Net) and (len(net.graph.inputs) > 1 or discrete_inputs(net.graph)):
        raise ExactError(f"the inputs are {', '.join(net.graph.inputs)}; give a network of one real input")
    x = array(x)
    model, x = with_inputs(net, x)
    batch = model.batch(x)
    if isinstance(batch, dict) or batch.shape[0] != 1:
        raise ExactError(f"x has shape {x.shape}; give one input, to a network that takes one")
    pair = Pair(model, model, sample_shapes([model], batch.shape[1:]))
    try:
        return affine_maps(pair, [model], batch, piecewise=True)[0]
    except NotAffine as step:
        raise ExactError(f"the network is not piecewise affine: it has {step}; leave that step out") from None
