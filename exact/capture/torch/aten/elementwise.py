"""Elementwise operators. Operands are cast to the type that PyTorch promotes them to."""

from functools import partial
from typing import Any

import torch

from exact.capture.torch.aten.symbols import Call, Operand, Table, Tensor, converted_number, widened
from exact.functions import FUNCTIONS

rows = Table()

_PLAIN = {
    **{name: function.operator for name, function in FUNCTIONS.items() if function.operator},
    "abs": "Abs",
    "neg": "Neg",
    "reciprocal": "Reciprocal",
    "relu": "Relu",
    "sign": "Sign",
    "sgn": "Sign",
    "silu": "Swish",
    "hardswish": "HardSwish",
    "pow": "Pow",
    "maximum": "Max",
    "max.other": "Max",
    "minimum": "Min",
    "min.other": "Min",
    "_prelu_kernel": "PRelu",
    "bitwise_and": "BitwiseAnd",
    "bitwise_or": "BitwiseOr",
    "bitwise_xor": "BitwiseXor",
    "bitwise_not": "BitwiseNot",
}
_ON_BOOLS = {
    "Add": "Or", "Max": "Or", "BitwiseOr": "Or", "Mul": "And", "Min": "And", "BitwiseAnd": "And",
    "BitwiseXor": "Xor", "BitwiseNot": "Not", "Abs": "Identity", "Sign": "Identity",
}  # fmt: skip
_LOGICAL = {"logical_and": "And", "logical_or": "Or", "logical_xor": "Xor", "logical_not": "Not"}
_RELATIONS = {"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}


def _plain(op: str, call: Call, *operands: Operand) -> str:
    if op in ("Floor", "Ceil", "Round", "Trunc") and not call.out.is_floating_point():
        return call.cast(operands[0])
    if op == "Relu" and not call.out.is_floating_point():
        return call.node("Max", *operands, call.cast(0))
    own = _ON_BOOLS.get(op, op) if call.out.dtype == torch.bool else op
    return call.node(own, *map(call.cast, operands))


def _logical(op: str, call: Call, *operands: Operand) -> str:
    return call.node(op, *map(call.cast, operands))


def _relation(op: str, call: Call, a: Tensor, b: Operand) -> str:
    dtype = torch.result_type(a, b)
    dtype = torch.uint8 if dtype == torch.bool and op != "Equal" else dtype
    return call.node(op, call.stored(a, dtype), call.stored(b, dtype))


for _ops, _body in ((_PLAIN, _plain), (_LOGICAL, _logical), (_RELATIONS, _relation)):
    for _name, _op in _ops.items():
        rows.direct(_name)(partial(_body, _op))


@rows.formula("ne")
def differs(a: Tensor, b: Operand) -> Tensor:
    return ~(a == b)


def _term(call: Call, x: Operand, alpha: Any) -> str:
    if alpha == 1:
        return call.cast(x)
    return call.node("And" if call.out.dtype == torch.bool else "Mul", call.stored(x), call.cast(alpha))


@rows.direct("add")
def add(call: Call, a: Operand, b: Operand, alpha: Any = 1) -> str:
    return call.node("Or" if call.out.dtype == torch.bool else "Add", call.cast(a), _term(call, b, alpha))


@rows.direct("sub")
def subtract(call: Call, a: Operand, b: Operand, alpha: Any = 1) -> str:
    return call.node("Sub", call.cast(a), _term(call, b, alpha))


@rows.direct("rsub")
def subtract_from(call: Call, a: Operand, b: Operand, alpha: Any = 1) -> str:
    return subtract(call, b, a, alpha)


def _needs_float32(call: Call, number: Operand) -> bool:
    """A 16-bit product or quotient keeps a scalar second operand in float32, which the dtype may lack."""
    if call.out.dtype not in (torch.float16, torch.bfloat16):
        return False
    if isinstance(number, torch.Tensor):
        return not number.ndim and number.dtype not in (call.out.dtype, torch.bool)
    return bool(converted_number(number, call.out.dtype) != number)


def _single(number: Operand) -> Operand:
    return number.float() if isinstance(number, torch.Tensor) else number


@rows.direct("mul")
def multiply(call: Call, a: Operand, b: Operand) -> Any:
    if isinstance(a, torch.Tensor) and _needs_float32(call, b):
        return (a.to(call.out.dtype).float() * _single(b)).to(call.out.dtype)
    return _plain("Mul", call, a, b)


@rows.direct("div", "true_divide")
def divide(call: Call, a: Operand, b: Operand, rounding_mode: str | None = None) -> Any:
    if not rounding_mode and isinstance(a, torch.Tensor) and _needs_float32(call, b):
        return (a.to(call.out.dtype).float() / _single(b)).to(call.out.dtype)
    a, b = call.cast(a), call.cast(b)
    if rounding_mode and call.out.is_floating_point():
        return call.node(rounding_mode.capitalize(), call.node("Div", a, b))
    if rounding_mode == "floor":  # Div truncates, and Mod has the divisor's sign
        down = call.node("Not", call.node("Equal", call.node("Mod", a, b), call.node("Mod", a, b, fmod=1)))
        quotient = call.node("Div", a, b)
        return call.node("Where", down, call.node("Sub", quotient, call.cast(1)), quotient)
    return call.node("Div", a, b)


@rows.direct("floor_divide")
def floor_divide(call: Call, a: Operand, b: Operand) -> Any:
    return divide(call, a, b, "floor")


@rows.direct("remainder")
def remainder(call: Call, a: Operand, b: Operand) -> str:
    return call.node("Mod", call.stored(a), call.stored(b))


@rows.direct("fmod")
def fmod(call: Call, a: Operand, b: Operand) -> str:
    return call.node("Mod", call.stored(a), call.stored(b), fmod=1)


@rows.direct("rsqrt")
def rsqrt(call: Call, x: Tensor) -> str:
    return call.node("Reciprocal", call.node("Sqrt", call.cast(x)))


@rows.direct("where.self", "where.ScalarSelf", "where.ScalarOther", "where.Scalar")
def where(call: Call, condition: Tensor, yes: Operand, no: Operand) -> str:
    return call.node("Where", call.cast(condition, torch.bool), call.stored(yes), call.stored(no))


@rows.direct("masked_fill")
def masked_fill(call: Call, x: Tensor, mask: Tensor, value: Operand) -> str:
    return where(call, mask, value, x)


@rows.direct("clamp", "clamp_min")
def clamp(call: Call, x: Tensor, low: Operand = None, high: Operand = None) -> str:
    if not any(isinstance(end, torch.Tensor) for end in (low, high)):
        ends = (end if end is None else call.stored(end) for end in (low, high))
        return call.node("Clip", call.cast(x), *ends)
    y = call.cast(x) if low is None else call.node("Max", call.cast(x), call.cast(low))
    return y if high is None else call.node("Min", y, call.cast(high))


@rows.direct("clamp_max")
def clamp_max(call: Call, x: Tensor, high: Operand) -> str:
    return clamp(call, x, None, high)


@rows.direct("hardtanh")
def hardtanh(call: Call, x: Tensor, low: Operand = -1, high: Operand = 1) -> str:
    return clamp(call, x, low, high)


def _test(op: str, call: Call, x: Tensor) -> Any:
    return call.node(op, x) if x.is_floating_point() else torch.zeros_like(x, dtype=torch.bool)


rows.direct("isnan")(partial(_test, "IsNaN"))
rows.direct("isinf")(partial(_test, "IsInf"))


def _shift(direction: str, call: Call, x: Operand, places: Operand) -> str:
    return call.node("BitShift", call.cast(x), call.cast(places), direction=direction)


rows.direct("bitwise_left_shift", "__lshift__")(partial(_shift, "LEFT"))
rows.direct("bitwise_right_shift", "__rshift__")(partial(_shift, "RIGHT"))


@rows.direct("gelu")
def gelu(call: Call, x: Tensor, approximate: str = "none") -> str:
    return call.node("Gelu", x, approximate=approximate)


@rows.direct("leaky_relu")
def leaky_relu(call: Call, x: Tensor, slope: float = 0.01) -> str:
    return call.node("LeakyRelu", x, alpha=float(slope))


@rows.direct("elu")
def elu(call: Call, x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Any:
    if input_scale != 1:
        below = torch.expm1(widened(x) * input_scale) * alpha
        return (scale * torch.where(x > 0, widened(x), below)).to(x.dtype)
    if scale != 1:
        return call.node("Selu", x, alpha=float(alpha), gamma=float(scale))
    return call.node("Elu", x, alpha=float(alpha))
