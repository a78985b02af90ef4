"""Elementwise arithmetic and activations. Each result is stored once, at the end of its operator."""

import operator
from collections.abc import Callable
from functools import reduce

from exact.arithmetic import Arithmetic, Value
from exact.errors import ExactError
from exact.nets.operators.formulas import Formula, formula, minus
from exact.nets.operators.operands import aligned, is_discrete, scalar, single
from exact.rational import Array, array

ZERO, ONE = scalar(0), scalar(1)
LEAK, HARD_SLOPE = single(0.01), single(0.2)
SELU_ALPHA, SELU_GAMMA = single(1.6732632423543772), single(1.0507009873554805)


@formula
def add(first: Formula, *rest: Formula) -> Formula:
    return reduce(operator.add, rest, first)


def add_two(ar: Arithmetic, a: Value, b: Value) -> Value:
    return ar.store(ar.add(*aligned(a, b)))


def subtract(ar: Arithmetic, a: Value, b: Value) -> Value:
    return ar.store(minus(ar, *aligned(a, b)))


def multiply(ar: Arithmetic, a: Value, b: Value) -> Value:
    return ar.store(ar.square(a) if a is b else ar.multiply(*aligned(a, b)))


@formula
def divide(a: Formula, b: Formula) -> Formula:
    return a / b


def power(ar: Arithmetic, base: Value, exponent: Value) -> Value:
    if is_discrete(exponent) and not is_discrete(base):
        exponent = array(exponent)
    base, exponent = aligned(base, exponent)
    squares = isinstance(exponent, Array) and exponent.size == 1 and exponent.item() == 2
    return ar.store(ar.square(base) if squares else ar.power(base, exponent))


@formula
def mean(first: Formula, *rest: Formula) -> Formula:
    return reduce(operator.add, rest, first) / (1 + len(rest))


@formula
def maximum(first: Formula, *rest: Formula) -> Formula:
    return reduce(Formula.maximum, rest, first)


@formula
def minimum(first: Formula, *rest: Formula) -> Formula:
    return reduce(Formula.minimum, rest, first)


@formula
def negate(x: Formula) -> Formula:
    return -x


@formula
def absolute(x: Formula) -> Formula:
    return abs(x)


@formula
def reciprocal(x: Formula) -> Formula:
    return 1 / x


def applying(function: str) -> Callable[[Arithmetic, Value], Value]:
    return lambda ar, x: ar.store(ar.apply(function, x))


def relu(ar: Arithmetic, x: Value) -> Value:
    return ar.store(ar.maximum(x, ZERO))


def _sloped(x: Formula, slope: Formula | float) -> Formula:
    return x.maximum(0) + x.minimum(0) * slope


@formula
def leaky_relu(x: Formula, *, alpha: float = LEAK) -> Formula:
    return x.maximum(x * alpha) if 0 < alpha <= 1 else _sloped(x, alpha)  # αx ≥ x exactly where x ≤ 0


@formula
def prelu(x: Formula, slope: Formula) -> Formula:
    return _sloped(x, slope)


@formula
def clip(x: Formula, low: Formula | None = None, high: Formula | None = None) -> Formula:
    x = x if low is None else x.maximum(low)
    return x if high is None else x.minimum(high)


@formula
def gelu(x: Formula, *, approximate: str = "none") -> Formula:
    if approximate not in ("none", "tanh"):
        raise ExactError(f"approximate is {approximate!r}; give 'none' or 'tanh'")
    return x.apply("gelu" if approximate == "none" else "gelu_tanh")


def _elu(x: Formula, alpha: float) -> Formula:
    return x.maximum(0) + (x.minimum(0).apply("exp") - 1) * alpha


@formula
def elu(x: Formula, *, alpha: float = 1.0) -> Formula:
    return _elu(x, alpha)


@formula
def selu(x: Formula, *, alpha: float = SELU_ALPHA, gamma: float = SELU_GAMMA) -> Formula:
    return _elu(x, alpha) * gamma


@formula
def softplus(x: Formula) -> Formula:
    return x.maximum(0) + (1 + (-abs(x)).apply("exp")).apply("log")  # log(1 + eˣ), without overflow


@formula
def softsign(x: Formula) -> Formula:
    return x / (1 + abs(x))


@formula
def swish(x: Formula, *, alpha: float = 1.0) -> Formula:
    return x * (x if alpha == 1 else x * alpha).apply("sigmoid")


@formula
def hard_sigmoid(x: Formula, *, alpha: float = HARD_SLOPE, beta: float = 0.5) -> Formula:
    return (x * alpha + beta).maximum(0).minimum(1)


@formula
def hard_swish(x: Formula) -> Formula:
    return x * (x + 3).maximum(0).minimum(6) / 6
