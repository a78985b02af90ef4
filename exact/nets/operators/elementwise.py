"""Elementwise arithmetic and activations. Each result is stored once, at the end of its operator."""

from collections.abc import Callable
from functools import reduce

from exact.arithmetic import Arithmetic, Function, Value
from exact.errors import ExactError
from exact.nets.operators.operands import aligned, is_discrete, scalar, single
from exact.rational import array

ZERO, ONE = scalar(0), scalar(1)
LEAK, HARD_SLOPE = single(0.01), single(0.2)
SELU_ALPHA, SELU_GAMMA = single(1.6732632423543772), single(1.0507009873554805)


def minus(ar: Arithmetic, a: Value, b: Value) -> Value:
    return ar.add(a, ar.negate(b))


def least(ar: Arithmetic, a: Value, b: Value) -> Value:
    if is_discrete(a):  # unsigned integers have no negatives
        return ar.add(minus(ar, a, ar.maximum(a, b)), b)
    return ar.negate(ar.maximum(ar.negate(a), ar.negate(b)))


def magnitude(ar: Arithmetic, x: Value) -> Value:
    return abs(x) if is_discrete(x) else ar.maximum(x, ar.negate(x))


def add(ar: Arithmetic, first: Value, *rest: Value) -> Value:
    return ar.store(reduce(ar.add, aligned(first, *rest)))


def add_two(ar: Arithmetic, a: Value, b: Value) -> Value:
    return add(ar, a, b)


def subtract(ar: Arithmetic, a: Value, b: Value) -> Value:
    return ar.store(minus(ar, *aligned(a, b)))


def multiply(ar: Arithmetic, a: Value, b: Value) -> Value:
    return ar.store(ar.multiply(*aligned(a, b)))


def divide(ar: Arithmetic, a: Value, b: Value) -> Value:
    return ar.store(ar.divide(*aligned(a, b)))


def power(ar: Arithmetic, base: Value, exponent: Value) -> Value:
    if is_discrete(exponent) and not is_discrete(base):
        exponent = array(exponent)
    return ar.store(ar.power(*aligned(base, exponent)))


def mean(ar: Arithmetic, first: Value, *rest: Value) -> Value:
    return ar.store(ar.divide(reduce(ar.add, aligned(first, *rest)), scalar(1 + len(rest))))


def maximum(ar: Arithmetic, first: Value, *rest: Value) -> Value:
    return ar.store(reduce(ar.maximum, aligned(first, *rest)))


def minimum(ar: Arithmetic, first: Value, *rest: Value) -> Value:
    return ar.store(reduce(lambda a, b: least(ar, a, b), aligned(first, *rest)))


def negate(ar: Arithmetic, x: Value) -> Value:
    return ar.store(ar.negate(x))


def absolute(ar: Arithmetic, x: Value) -> Value:
    return ar.store(magnitude(ar, x))


def reciprocal(ar: Arithmetic, x: Value) -> Value:
    return ar.store(ar.divide(ONE, x))


def applying(function: Function) -> Callable[[Arithmetic, Value], Value]:
    return lambda ar, x: ar.store(ar.apply(function, x))


def relu(ar: Arithmetic, x: Value) -> Value:
    return ar.store(ar.maximum(x, ZERO))


def leaky_relu(ar: Arithmetic, x: Value, *, alpha: float = LEAK) -> Value:
    if 0 < alpha <= 1:  # αx ≥ x exactly where x ≤ 0
        return ar.store(ar.maximum(x, ar.multiply(x, scalar(alpha))))
    return prelu(ar, x, scalar(alpha))


def prelu(ar: Arithmetic, x: Value, slope: Value) -> Value:
    if slope.shape:
        x, slope = aligned(x, slope)
    return ar.store(ar.add(ar.maximum(x, ZERO), ar.multiply(least(ar, x, ZERO), slope)))


def clip(ar: Arithmetic, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    if low is not None:
        x = ar.maximum(*aligned(x, low))
    return ar.store(x if high is None else least(ar, *aligned(x, high)))


def gelu(ar: Arithmetic, x: Value, *, approximate: str = "none") -> Value:
    if approximate not in ("none", "tanh"):
        raise ExactError(f"approximate is {approximate!r}; give 'none' or 'tanh'")
    return ar.store(ar.apply("gelu" if approximate == "none" else "gelu_tanh", x))


def _elu(ar: Arithmetic, x: Value, alpha: float) -> Value:
    below = minus(ar, ar.apply("exp", least(ar, x, ZERO)), ONE)  # 0 where x ≥ 0
    return ar.add(ar.maximum(x, ZERO), ar.multiply(below, scalar(alpha)))


def elu(ar: Arithmetic, x: Value, *, alpha: float = 1.0) -> Value:
    return ar.store(_elu(ar, x, alpha))


def selu(ar: Arithmetic, x: Value, *, alpha: float = SELU_ALPHA, gamma: float = SELU_GAMMA) -> Value:
    return ar.store(ar.multiply(_elu(ar, x, alpha), scalar(gamma)))


def softplus(ar: Arithmetic, x: Value) -> Value:
    # log(1 + eˣ) = max(x, 0) + log(1 + e^−|x|), which cannot overflow
    rest = ar.apply("log", ar.add(ONE, ar.apply("exp", ar.negate(magnitude(ar, x)))))
    return ar.store(ar.add(ar.maximum(x, ZERO), rest))


def softsign(ar: Arithmetic, x: Value) -> Value:
    return ar.store(ar.divide(x, ar.add(ONE, magnitude(ar, x))))


def swish(ar: Arithmetic, x: Value, *, alpha: float = 1.0) -> Value:
    scaled = x if alpha == 1 else ar.multiply(x, scalar(alpha))
    return ar.store(ar.multiply(x, ar.apply("sigmoid", scaled)))


def hard_sigmoid(ar: Arithmetic, x: Value, *, alpha: float = HARD_SLOPE, beta: float = 0.5) -> Value:
    line = ar.add(ar.multiply(x, scalar(alpha)), scalar(beta))
    return ar.store(least(ar, ar.maximum(line, ZERO), ONE))


def hard_swish(ar: Arithmetic, x: Value) -> Value:
    gate = least(ar, ar.maximum(ar.add(x, scalar(3)), ZERO), scalar(6))
    return ar.store(ar.divide(ar.multiply(x, gate), scalar(6)))
