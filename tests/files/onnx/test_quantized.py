"""Quantized operators, against onnxruntime, ml_dtypes and Fractions."""

from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import exact
from tests.files.onnx.sketch import model, normal, runtime

FLOAT32 = exact.Floats("float32")


def codes(dtype, *shape):
    limits = ml_dtypes.iinfo(dtype)
    return np.random.default_rng(2).integers(limits.min, limits.max + 1, shape).astype(dtype)


def n_bits(q, level=0, bias=None, dtype="float"):
    """A model of one MatMulNBits node, for unsigned codes in whole blocks along the rows."""
    bits, (rows, length) = q.element.bits, q.shape

    def packed(values, multiple):
        values = np.pad(values, [(0, 0), (0, -values.shape[1] % multiple)]).reshape(rows, -1, 8 // bits)
        return (values << np.arange(0, 8, bits, np.uint8)).sum(-1, np.uint8)

    zeros = packed(q.zeros, 8 // bits) if q.zeros.dtype.kind in "iu" else q.zeros
    stored = {
        "w": packed(q.codes, q.block[1]).reshape(rows, q.scales.shape[1], -1),
        "s": q.scales,
        "z": zeros,
    }
    given = f"K={length}, N={rows}, bits={bits}, block_size={q.block[1]}, accuracy_level={level}"
    body = f"y = com.microsoft.MatMulNBits<{given}>(x, w, s, z{'' if bias is None else ', , b'})"
    return model(f"{dtype}[M,{length}] x", body, **stored, **({} if bias is None else {"b": bias}))


@pytest.mark.parametrize("dtype", ["int2", "uint2", "int4", "uint4", "int8", "uint8", "int16", "uint16"])
@pytest.mark.parametrize(
    ("shape", "given"), [((), ""), ((3,), "<axis=0>"), ((3, 3), "<axis=1, block_size=4>")]
)
def test_quantizing_is_a_true_step(dtype, shape, given):
    dtype, x = np.dtype(getattr(ml_dtypes, dtype, dtype)), normal(3, 10) * 30
    scale, zero = np.asarray(np.abs(normal(*shape)), np.float32), codes(dtype, *shape)
    body = f"q = QuantizeLinear{given}(x, s, z) y = DequantizeLinear{given}(q, s, z)"
    proto = model("float[3,10] x", body, 25, s=scale, z=zero)
    net, limits = exact.load(proto), ml_dtypes.iinfo(dtype)

    def value(i, j):
        place = (i, j // 4)[: len(shape)]
        s, z = Fraction(float(scale[place])), int(zero[place])
        return (min(max(round(Fraction(float(x[i, j])) / s) + z, limits.min), limits.max) - z) * s

    assert net.forward(x).tolist() == [[value(i, j) for j in range(10)] for i in range(3)]
    np.testing.assert_array_equal(net.forward(x, FLOAT32), net.forward(x).round("float32"))


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float4_e2m1fn"])
def test_quantizing_to_floats_rounds_over_the_reals_too(name):
    dtype = getattr(ml_dtypes, name)
    with np.errstate(invalid="ignore"):
        grid = np.arange(256, dtype=np.uint8).view(dtype).astype(np.float32)
    grid = np.unique(grid[np.isfinite(grid)])
    ties = (grid[1:] + grid[:-1]) / 2
    x = np.concatenate(
        [grid, ties, np.nextafter(ties, 1e9), np.nextafter(ties, -1e9), np.float32([1e9, -1e9])]
    )
    body = "y = QuantizeLinear(x, s, z)"
    net = exact.load(model(f"float[{len(x)}] x", body, 25, s=np.float32(0.25), z=np.zeros((), dtype)))
    want = x.clip(grid[0], grid[-1]).astype(dtype).astype(np.float32)
    np.testing.assert_array_equal(net.forward(x / 4).round("float32"), want)
    np.testing.assert_array_equal(net.forward(x / 4, FLOAT32).astype(np.float32), want)


def test_stored_codes_become_quantized_weights():
    w, scales, zeros = codes(ml_dtypes.int4, 10, 3), normal(3, 3), codes(ml_dtypes.int4, 3, 3)
    body = "v = DequantizeLinear<axis=0, block_size=4>(w, s, z) y = MatMul(x, v)"
    (layer,) = exact.load(model("float[2,10] x", body, 21, w=w, s=scales, z=zeros)).layers
    assert isinstance(layer.weights, exact.Quantized) and layer.weights.block == (1, 4)
    blocks = np.arange(10) // 4
    assert ((np.float64(w) - np.float64(zeros)[blocks]) * scales[blocks] == layer.weights.T).all()


def test_a_float16_result_of_stored_codes_is_rounded_before_its_next_use():
    body = "v = DequantizeLinear(w, s) y = Add(x, v)"
    w, scale, x = codes(np.int8, 64), np.float16(0.1), np.float16(normal(64))
    net = exact.load(model("float16[64] x", body, 21, w=w, s=scale))
    np.testing.assert_array_equal(
        net.forward(x, exact.Floats("float16", "float32")), x + np.float16(w) * scale
    )


@pytest.mark.parametrize(("bits", "whole"), [(2, True), (4, True), (4, False), (8, True)])
def test_matmul_n_bits(bits, whole):
    zeros = codes(np.uint8, 5, 3) >> 8 - bits if whole else normal(5, 3)
    q = exact.Quantized(
        codes(np.uint8, 5, 80) >> 8 - bits, normal(5, 3), zeros, (1, 32), element=f"uint{bits}"
    )
    proto, x = n_bits(q, bias=normal(5)), normal(4, 80)
    (layer,) = exact.load(proto).layers
    assert (layer.weights == q).all()
    np.testing.assert_allclose(layer.forward(x).round("float32"), runtime(proto, x=x)[0], 1e-4, 1e-3)


PRODUCTS = [
    "y = MatMulInteger(q, w, z, wz)",
    "y = QLinearMatMul(q, s, z, w, ws, wz, big, z)",
    "y = com.microsoft.MatMulIntegerToFloat(q, w, s, ws, z, wz, b)",
    "y = com.microsoft.DynamicQuantizeMatMul(x, w, ws, wz, b)",
    "y = ConvInteger<pads=[1,1]>(q, k, z, z)",
    "y = QLinearConv<pads=[1,1], strides=[2]>(q, s, z, k, ws, kz, big, z, kb)",
]


@pytest.mark.parametrize("body", PRODUCTS)
def test_integer_products_give_what_onnxruntime_gives(body):
    stored = {
        "w": codes(np.uint8, 16, 5),
        "wz": codes(np.uint8, 5),
        "ws": (5,),
        "b": (5,),
        "big": np.float32(20),
    }
    stored |= {
        "k": codes(np.uint8, 5, 3, 3),
        "kz": np.full(5, 120, np.uint8),
        "kb": np.int32(codes(np.int16, 5)),
    }
    proto, x = (
        model("float[2,3,16] x", f"q, s, z = DynamicQuantizeLinear(x) {body}", **stored),
        normal(2, 3, 16),
    )
    (want,), got = runtime(proto, x=x), exact.load(proto).forward(x)
    assert len(np.unique(want)) > 20
    if want.dtype.kind == "f":
        np.testing.assert_allclose(got.round("float32"), want, 1e-5, 1e-4)
    else:
        np.testing.assert_array_equal(got, want, strict=True)


def test_large_integer_products_are_exact_and_wrap():
    for dtype, size in (np.int32, 2**20), (np.int64, 2**40):
        w, x = (np.random.default_rng(0).integers(-size, size, (6, 6), dtype) + i for i in range(2))
        net = exact.load(model(f"{np.dtype(dtype).name}[6,6] x", "y = MatMul(x, w)", w=w))
        np.testing.assert_array_equal(net.forward(x), x @ w, strict=True)


def test_what_is_left_open_is_refused():
    zero = np.zeros((), ml_dtypes.float8_e4m3fn)
    with pytest.raises(exact.ExactError, match="saturate=0"):
        exact.load(
            model("float[2] x", "y = QuantizeLinear<saturate=0>(x, s, z)", 21, s=np.float32(1), z=zero)
        )
    with pytest.raises(exact.ExactError, match="scales"):
        body = "v = DequantizeLinear(w, s) y = MatMul(x, v)"
        exact.load(model("float[2,4] x", body, w=codes(np.int8, 4, 3), s=(2,)))
