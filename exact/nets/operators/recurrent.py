"""RNN, GRU and LSTM. The state is stored after every step, and a step's two products are calls of `dot`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from exact.arithmetic import Arithmetic, Value, arrange
from exact.errors import ExactError
from exact.nets.operators import elementwise
from exact.nets.operators.discrete import where
from exact.nets.operators.elementwise import ONE
from exact.nets.operators.formulas import Formula, minus
from exact.nets.operators.operands import along, broadcast, holdable, is_blank, joined, memo
from exact.nets.operators.products import gemm
from exact.rational import array

State: TypeAlias = tuple[Value, ...]
"""h, and then c for an LSTM, each [sample, batch, feature]."""

_ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[str, ...]]] = {
    "relu": (elementwise.relu, ()),
    "tanh": (elementwise.applying("tanh"), ()),
    "sigmoid": (elementwise.applying("sigmoid"), ()),
    "softsign": (elementwise.softsign, ()),
    "softplus": (elementwise.softplus, ()),
    "elu": (elementwise.elu, ("alpha",)),
    "leakyrelu": (elementwise.leaky_relu, ("alpha",)),
    "hardsigmoid": (elementwise.hard_sigmoid, ("alpha", "beta")),
}


@dataclass(frozen=True)
class Cell:
    """One direction's recurrent weights and its activations."""

    ar: Arithmetic
    weights: Value
    bias: Value | None
    peepholes: Value | None
    activations: Sequence[Callable[[Value], Value]]

    def gate(self, x: Value, i: int, axis: int = 2) -> Value:
        size = self.weights.shape[2]
        return memo(x, ("gate", i, size), lambda: along(x, axis, slice(i * size, (i + 1) * size)))

    def fed_back(self, h: Value, i: int) -> Value:
        bias = None if self.bias is None else self.gate(self.bias, i, 1)
        return gemm(self.ar, h, self.gate(self.weights, i, 1), bias, transB=1)

    def total(self, x: Value, h: Value, i: int, c: Value | None = None) -> Value:
        """What gate i's activation reads."""
        y = self.ar.add(self.gate(x, i), self.fed_back(h, i))
        if c is None or self.peepholes is None:
            return y
        return self.ar.add(y, self.ar.multiply(along(self.gate(self.peepholes, i, 1), 1, None), c))


def _rnn(cell: Cell, x: Value, state: State) -> State:
    return (cell.activations[0](cell.total(x, state[0], 0)),)


def _gru(cell: Cell, x: Value, state: State, linear_before_reset: int) -> State:
    ar, (f, g), (h,) = cell.ar, cell.activations, state
    update, reset = f(cell.total(x, h, 0)), f(cell.total(x, h, 1))
    if linear_before_reset:
        candidate = g(ar.add(cell.gate(x, 2), ar.multiply(reset, cell.fed_back(h, 2))))
    else:
        candidate = g(cell.total(x, ar.multiply(reset, h), 2))
    return (ar.add(ar.multiply(minus(ar, ONE, update), candidate), ar.multiply(update, h)),)


def _lstm(cell: Cell, x: Value, state: State, input_forget: int) -> State:
    ar, (f, g, squash), (h, c) = cell.ar, cell.activations, state
    input_gate = f(cell.total(x, h, 0, c))
    forget_gate = minus(ar, ONE, input_gate) if input_forget else f(cell.total(x, h, 2, c))
    c = ar.add(ar.multiply(forget_gate, c), ar.multiply(input_gate, g(cell.total(x, h, 3))))
    return ar.multiply(f(cell.total(x, h, 1, c)), squash(c)), c


def recurrent(gates: int, usual: Sequence[str]) -> Callable[..., tuple[Value, ...]]:
    """The operator with this many gates, and these activations unless a node names others."""

    def run(
        ar: Arithmetic,
        x: Value,
        w: Value,
        r: Value,
        bias: Value | None = None,
        lengths: Value | None = None,
        h: Value | None = None,
        c: Value | None = None,
        peepholes: Value | None = None,
        *,
        results: int,
        activation_alpha: Sequence[float] = (),
        activation_beta: Sequence[float] = (),
        activations: Sequence[str] = (),
        clip: float | None = None,
        direction: str = "forward",
        hidden_size: int = 0,
        input_forget: int = 0,
        layout: int = 0,
        linear_before_reset: int = 0,
    ) -> tuple[Value, ...]:
        backward = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}.get(direction, [])
        size = r.shape[-1]
        if len(x.shape) != 4 or {w.shape[1:3], r.shape[1:3]} != {(len(backward), gates * size)}:
            raise ExactError(f"weights {w.shape[1:]} and {r.shape[1:]} do not suit it; check the sizes")
        if layout:
            x, h, c = (v if v is None else arrange(v, lambda a: a.swapaxes(1, 2)) for v in (x, h, c))
        holdable([*x.shape[1:3], len(backward), gates * size])
        named = list(_activations(ar, activations or [*usual] * 2, activation_alpha, activation_beta))
        step: Any = {
            1: _rnn,
            3: partial(_gru, linear_before_reset=linear_before_reset),
            4: partial(_lstm, input_forget=input_forget),
        }[gates]
        found = []
        for i, reverse in enumerate(backward):
            own = partial(_of_direction, i)
            functions = named[i * len(usual) : (i + 1) * len(usual)]
            if clip is not None:  # an LSTM's third activation reads the cell, which is no gate
                functions[:2] = [partial(_clipped, ar, f, clip) for f in functions[:2]]
            halves = (own(bias, slice(k * gates * size, (k + 1) * gates * size)) for k in (0, 1))
            fed = gemm(ar, x, own(w), next(halves), transB=1)
            zeros = array(np.zeros((1, x.shape[2], size)))
            state = tuple(zeros if v is None else own(v) for v in ((h, c) if gates == 4 else (h,)))
            cell = Cell(ar, own(r), next(halves), own(peepholes), functions)
            found.append(_unrolled(ar, partial(step, cell), fed, state, lengths, reverse))
        y, *finals = (_stacked(ar, parts, len(parts[0].shape) - 2) for parts in zip(*found, strict=True))
        if layout:
            y = arrange(y, lambda a: np.moveaxis(a, 3, 1))
            finals = [arrange(v, lambda a: a.swapaxes(1, 2)) for v in finals]
        return (y, *finals)[:results]

    return run


def _of_direction(i: int, x: Value | None, part: slice = slice(None)) -> Value:
    if x is None:
        return None
    return memo(x, ("direction", i, part.start), lambda: arrange(x, lambda a: a[:, i, part]))


def _activations(
    ar: Arithmetic, names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> Iterator[Callable[[Value], Value]]:
    """Each takes the next of the parameters that it has."""
    waiting = {"alpha": list(alphas), "beta": list(betas)}
    for name in names:
        if name.lower() not in _ACTIVATIONS:
            raise ExactError(
                f"the activation {name!r} is not supported; choose from: {', '.join(_ACTIVATIONS)}"
            )
        function, parameters = _ACTIVATIONS[name.lower()]
        yield partial(function, ar, **{key: waiting[key].pop(0) for key in parameters if waiting[key]})


def _clipped(ar: Arithmetic, function: Callable[[Value], Value], limit: float, x: Value) -> Value:
    return function(Formula(ar, x).maximum(-limit).minimum(limit).value)


def _stacked(ar: Arithmetic, parts: Sequence[Value], axis: int) -> Value:
    shape = np.broadcast_shapes(*(part.shape for part in parts))
    return joined(ar, [along(broadcast(part, shape), axis, None) for part in parts], axis)


def _unrolled(
    ar: Arithmetic,
    step: Callable[[Value, State], State],
    fed: Value,
    state: State,
    lengths: Value | None,
    reverse: bool,
) -> State:
    """Every h, and then the last state. Past its length, a row keeps its state and gives zeros."""
    count, outputs, zero = fed.shape[1], list[Value](), array([0])
    if not count:
        raise ExactError("its sequence is empty; give at least one step")
    for t in range(count)[:: -1 if reverse else 1]:
        if is_blank(fed) and outputs:
            outputs.append(outputs[-1])
            continue
        new = tuple(map(ar.store, step(along(fed, 1, t), state)))
        if lengths is None or (going := (t < lengths)[..., None]).all():
            state = new
            outputs.append(new[0])
        else:
            state = tuple(where(ar, going, *pair) for pair in zip(new, state, strict=True))
            outputs.append(where(ar, going, new[0], zero))
    return _stacked(ar, outputs[:: -1 if reverse else 1], 1), *state
