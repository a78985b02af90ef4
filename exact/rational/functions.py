"""The irrational functions, on `arb` balls at flint's current precision. Each result holds the true value."""

from collections.abc import Callable

from flint import arb

from exact.arithmetic import Function


def _sigmoid(x: arb) -> arb:
    if x < 0:  # either way the exponential is small, so a huge argument cannot blow the ball up
        return (power := x.exp()) / (1 + power)
    return 1 / (1 + (-x).exp())


# The GELUs are written without 1 + erf and 1 + tanh, which cancel in the left tail.
FUNCTIONS: dict[Function, Callable[[arb], arb]] = {
    "exp": arb.exp,
    "log": arb.log,
    "sqrt": arb.sqrt,
    "erf": arb.erf,
    "tanh": arb.tanh,
    "sigmoid": _sigmoid,
    "gelu": lambda x: x * (-x / arb(2).sqrt()).erfc() / 2,
    "gelu_tanh": lambda x: x * _sigmoid((8 / arb.pi()).sqrt() * (x + x * x * x * 44715 / 1000000)),
}


def ball(function: Function, x: arb) -> arb:
    return FUNCTIONS[function](x)
