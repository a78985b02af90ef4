"""Quantized operators, ONNX's and onnxruntime's, written as other operators.

Codes meet their zero points as integers, so only the steps with a scale can round. Quantizing goes through
`Round`, and never through a cast between floats, which the exact arithmetics take for the identity.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from exact.errors import located
from exact.files.drafts import Draft, Unsupported
from exact.files.onnx import known
from exact.files.onnx.known import options, unpacked
from exact.formats import Format
from exact.nets.graph import Graph, Node
from exact.nets.operators.discrete import TYPE_NUMBERS
from exact.nets.operators.traits import is_real_type
from exact.quantization import Quantized, blocks

Outputs = tuple[str, ...]


def _cast(draft: Draft, x: str, dtype: str, outputs: Outputs = ()) -> str:
    if dtype not in TYPE_NUMBERS:
        raise Unsupported(f"quantized values of {dtype or 'an unknown type'}")
    if known.dtype(draft, x) == dtype and not outputs:
        return x
    return draft.add("Cast", x, outputs=outputs, to=TYPE_NUMBERS[dtype])


def _named_type(number: int) -> str:
    return known.TYPES.get(number, f"ONNX type {number}") if number else ""


def _spread(draft: Draft, values: str, x: str, axis: int, block: int = 0) -> str:
    """Scales or zero points, shaped to meet the elements of x. One with several axes meets them already."""
    if not values:
        return values
    if (shape := draft.shape(values)) is None:
        raise Unsupported("a scale or a zero point whose axes are not known")
    if shape in ((), (1,)):
        return draft.reshaped(values) if shape else values
    if block:
        places = draft.add("Div", known.places(draft, x, axis), draft.integers(block, "block"))
        return draft.add("Gather", values, places, axis=axis)
    return known.along(draft, values, x, axis) if len(shape) == 1 else values


def _centred(draft: Draft, codes: str, zero: str, dtype: str = "int32") -> str:
    codes = _cast(draft, codes, dtype)
    return draft.add("Sub", codes, _cast(draft, zero, dtype)) if zero else codes


def _clipped(draft: Draft, x: str, low: Any, high: Any) -> str:
    return draft.add("Clip", x, draft.constant(low, "min"), draft.constant(high, "max"))


def _to_integers(draft: Draft, quotient: str, zero: str, dtype: str, outputs: Outputs = ()) -> str:
    span = 2 ** int(dtype.partition("int")[2] or 0)
    if not 2 < span <= 2**16:
        raise Unsupported(f"quantizing to {dtype}")
    least = 0 if dtype.startswith("u") else -span // 2
    whole = draft.add("Round", quotient)
    whole = _cast(draft, whole, "float32") if span > 256 else whole  # which holds the bounds
    # No zero point brings a value past ±span back into range.
    codes = _cast(draft, _clipped(draft, whole, -float(span), float(span)), "int32")
    codes = draft.add("Add", codes, _cast(draft, zero, "int32")) if zero else codes
    codes = _clipped(draft, codes, np.int32(least), np.int32(least + span - 1))
    name = _cast(draft, codes, dtype if span >= 256 else "int8", outputs)
    draft.types[name] = dtype
    return name


def _to_floats(draft: Draft, x: str, dtype: str, outputs: Outputs) -> None:
    """round(x / gap)·gap, where the gap between floats is that of the greatest power of two up to |x|."""
    format = Format.of(dtype)
    x = _clipped(draft, x, -float(format.largest), float(format.largest))
    powers, last = 2.0 ** np.arange(format.emin, format.emax + 1), draft.integers([-1], "axes")
    gaps = powers * 2.0 ** (1 - format.precision)
    ratios = draft.add("Div", draft.unsqueezed(draft.add("Abs", x), -1), draft.constant(powers, "powers"))
    reached = draft.add("Floor", _clipped(draft, ratios, 0.0, 1.5))
    gap = draft.add("ReduceMax", draft.add("Mul", reached, draft.constant(gaps, "gaps")), last, keepdims=0)
    gap = draft.add("Max", gap, draft.constant(gaps[0], "least"))
    _cast(draft, draft.add("Mul", draft.add("Round", draft.add("Div", x, gap)), gap), dtype, outputs)


def _quantize(draft: Draft, node: Node, version: int) -> None:
    x, scale, zero = unpacked(node, 3)
    given = options(node, axis=1, block_size=0, output_dtype=0, precision=0, saturate=1)
    dtype = known.dtype(draft, zero) if zero else _named_type(given["output_dtype"]) or "uint8"
    working = _named_type(given["precision"]) or known.dtype(draft, scale)
    working = working if working in ("float16", "bfloat16", "float64") else "float32"
    scale, zero = (_spread(draft, v, x, given["axis"], given["block_size"]) for v in (scale, zero))
    quotient = draft.add("Div", _cast(draft, x, working), _cast(draft, scale, working))
    if not is_real_type(dtype):
        _to_integers(draft, quotient, zero, dtype, node.outputs)
    elif dtype not in TYPE_NUMBERS or (dtype.startswith("float8") and not given["saturate"]):
        raise Unsupported(f"QuantizeLinear to {dtype}{' with saturate=0' * (dtype in TYPE_NUMBERS)}")
    else:
        shifted = draft.add("Add", quotient, _cast(draft, zero, working)) if zero else quotient
        _to_floats(draft, _cast(draft, shifted, "float32"), dtype, node.outputs)


def _dequantize(draft: Draft, node: Node, version: int) -> None:
    (x, scale, zero), given = unpacked(node, 3), options(node, axis=1, block_size=0, output_dtype=0)
    codes, dtype = known.dtype(draft, x), _named_type(given["output_dtype"]) or known.dtype(draft, scale)
    if all(name in draft.constants for name in (x, scale, zero) if name):
        _stored(draft, node, dtype, given["axis"], given["block_size"])
    working = "float32" if codes in ("int16", "uint16", "int32") else dtype  # float16 lacks their range
    scale, zero = (_spread(draft, v, x, given["axis"], given["block_size"]) for v in (scale, zero))
    centred = _cast(draft, _centred(draft, x, zero, working if is_real_type(codes) else "int32"), working)
    _cast(draft, draft.add("Mul", centred, _cast(draft, scale, working)), dtype, node.outputs)


def _stored(draft: Draft, node: Node, dtype: str, axis: int, size: int) -> None:
    """Notes the result as a quantized tensor, unless float32 would round the codes before their scales."""
    x, scale, zero = unpacked(node, 3)
    codes, scales, element = draft.constants[x], draft.constants[scale], known.dtype(draft, x)
    if not codes.size or (element == "int32" and max(-int(codes.min()), codes.max()) > 2**23):
        return
    block = [1 if size else -1] * codes.ndim
    if scales.size > 1:
        block[axis] = size or 1
    given = codes, scales, draft.constants.get(zero), tuple(block) if scales.size > 1 else "tensor"
    with located(f"node {node.name}"):
        draft.quantized[node.outputs[0]] = Quantized(*given, element=element)
    draft.types[node.outputs[0]] = dtype


def _matmul_n_bits(draft: Draft, node: Node) -> None:
    x, packed, scales, zeros, groups, bias = unpacked(node, 6)
    given = options(node, "weight_prepacked", K=0, N=0, bits=4, block_size=0, accuracy_level=0)
    rows, length, bits, size = (given[key] for key in ("N", "K", "bits", "block_size"))
    stored = draft.constants
    if not all(name in stored and stored[name].size for name in (packed, scales, zeros) if name):
        raise Unsupported("MatMulNBits with weights that are computed or empty")
    if groups:
        raise Unsupported("MatMulNBits with g_idx")
    if bits not in (2, 4, 8) or size < 1:
        raise Unsupported(f"MatMulNBits of {bits} bits in blocks of {size}")
    points = stored[zeros] if zeros else np.array(2 ** (bits - 1), np.uint8)
    if zeros and points.dtype == np.uint8:
        points = blocks.unpacked(points.reshape(rows, -1), bits)[:, : -(-length // size)]
    codes = blocks.unpacked(stored[packed].reshape(rows, -1), bits)[:, :length]
    name = draft.name(f"{packed}.values")
    with located(f"node {node.name}"):
        draft.quantized[name] = Quantized(codes, stored[scales], points, (1, size), element=f"uint{bits}")
    draft.types[name] = known.dtype(draft, scales)
    y = draft.add("Dense", x, name, outputs=() if bias else node.outputs)
    if bias:
        draft.add("Add", y, bias, outputs=node.outputs)


def _dynamic(draft: Draft, x: str, outputs: Outputs = ()) -> tuple[str, str, str]:
    """The codes, the scale and the zero point. All zeros have a scale of 1."""
    zero = draft.constant(0.0, "zero")
    least = draft.add("Min", draft.add("ReduceMin", x, keepdims=0), zero)
    width = draft.add("Sub", draft.add("Max", draft.add("ReduceMax", x, keepdims=0), zero), least)
    step = draft.add("Div", width, draft.constant(255.0, "steps"))
    flat = draft.add("Equal", width, zero)
    scale = draft.add("Where", flat, draft.constant(1.0, "one"), step, outputs=outputs[1:2])
    draft.types[scale] = known.dtype(draft, x)
    offset = _to_integers(draft, draft.add("Div", draft.add("Neg", least), scale), "", "uint8", outputs[2:])
    draft.scalars.update((scale, offset))
    return _to_integers(draft, draft.add("Div", x, scale), offset, "uint8", outputs[:1]), scale, offset


def dynamic_steps() -> Graph:
    """What DynamicQuantizeLinear loads as, up to its codes less their zero point, and its scale."""
    draft = Draft({"x": (None,)}, {"x": "float32"})
    codes, scale, zero = _dynamic(draft, "x")
    return draft.graph([_centred(draft, codes, zero), scale])


def _dynamic_quantize(draft: Draft, node: Node, version: int) -> None:
    options(node)
    _dynamic(draft, unpacked(node, 1)[0], node.outputs)


def _integer_product(draft: Draft, a: str, b: str, a_zero: str, b_zero: str, outputs: Outputs = ()) -> str:
    """A vector has an element for each row of a, or for each column of b."""
    if any(is_real_type(known.dtype(draft, codes)) for codes in (a, b)):
        raise Unsupported("a quantized product of float codes")
    factors = _centred(draft, a, _spread(draft, a_zero, a, -2)), _centred(draft, b, b_zero)
    return draft.add("MatMul", *factors, outputs=outputs)


def _rescaled(draft: Draft, sums: str, *scales: str) -> str:
    """Kernels work in float32, whatever the type of the scales."""
    factor = draft.add("Mul", *(_cast(draft, scale, "float32") for scale in scales))
    return draft.add("Mul", _cast(draft, sums, "float32"), factor)


def _requantized(draft: Draft, x: str, scale: str, zero: str, outputs: Outputs) -> None:
    quotient = draft.add("Div", x, _cast(draft, _spread(draft, scale, x, -2), "float32"))
    _to_integers(draft, quotient, _spread(draft, zero, x, -2), known.dtype(draft, zero), outputs)


def _matmul_integer(draft: Draft, node: Node, version: int) -> None:
    options(node)
    a, b, a_zero, b_zero = unpacked(node, 4)
    _integer_product(draft, a, b, a_zero, b_zero, node.outputs)


def _qlinear_matmul(draft: Draft, node: Node, version: int) -> None:
    options(node)
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = unpacked(node, 8)
    sums = _integer_product(draft, a, b, a_zero, b_zero)
    y = _rescaled(draft, sums, _spread(draft, a_scale, a, -2), b_scale)
    _requantized(draft, y, scale, zero, node.outputs)


def _integer_conv(draft: Draft, node: Node, names: tuple[str, ...], outputs: Outputs = ()) -> str:
    x, w, x_zero, w_zero, *bias = names
    factors = _centred(draft, x, x_zero), _centred(draft, w, _spread(draft, w_zero, w, 0))
    return draft.add("Conv", *factors, *bias, outputs=outputs, **node.attributes)


def _conv_integer(draft: Draft, node: Node, version: int) -> None:
    _integer_conv(draft, node, unpacked(node, 4), node.outputs)


def _qlinear_conv(draft: Draft, node: Node, version: int) -> None:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, bias = unpacked(node, 9)
    sums = _integer_conv(draft, node, (x, w, x_zero, w_zero, bias))
    y = _rescaled(draft, sums, x_scale, _spread(draft, w_scale, w, 1))  # w has the result's rank
    _requantized(draft, y, scale, zero, node.outputs)


def _to_float(draft: Draft, node: Node, names: tuple[str, ...]) -> None:
    options(node)
    a, b, a_scale, b_scale, a_zero, b_zero, bias = names
    sums = _integer_product(draft, a, b, a_zero, b_zero)
    y = _rescaled(draft, sums, _spread(draft, a_scale, a, -2), b_scale)
    y = draft.add("Add", y, _cast(draft, bias, "float32")) if bias else y
    _cast(draft, y, known.dtype(draft, b_scale), node.outputs)


def _dynamic_matmul(draft: Draft, node: Node) -> None:
    x, b, b_scale, b_zero, bias = unpacked(node, 5)
    a, a_scale, a_zero = _dynamic(draft, x)
    _to_float(draft, node, (a, b, a_scale, b_scale, a_zero, b_zero, bias))


QUANTIZED: dict[str, Callable[[Draft, Node, int], None]] = {
    "ConvInteger": _conv_integer,
    "DequantizeLinear": _dequantize,
    "DynamicQuantizeLinear": _dynamic_quantize,
    "MatMulInteger": _matmul_integer,
    "QLinearConv": _qlinear_conv,
    "QLinearMatMul": _qlinear_matmul,
    "QuantizeLinear": _quantize,
}
OF_ONNXRUNTIME: dict[str, Callable[[Draft, Node], None]] = {
    "DequantizeLinear": lambda draft, node: _dequantize(draft, node, 0),
    "DynamicQuantizeMatMul": _dynamic_matmul,
    "MatMulIntegerToFloat": lambda draft, node: _to_float(draft, node, unpacked(node, 7)),
    "MatMulNBits": _matmul_n_bits,
    "QuantizeLinear": lambda draft, node: _quantize(draft, node, 0),
}
