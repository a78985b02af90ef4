"""Kernels of quantized layers: real ones, and faulty ones written apart from the catalogue."""

import re
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import exact
from tests.verify.check import quantized_bank as bank

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")
from tests.files.onnx.sketch import model, normal, runtime  # noqa: E402
from tests.files.onnx.test_quantized import codes, n_bits  # noqa: E402

f32 = np.float32


@pytest.mark.parametrize(
    ("scheme", "format", "data"),
    [
        ("uint4,block=32", "float32", "one-signed"),
        ("nvfp4", "bfloat16", "normal"),
        ("int8,block=row ", "float32", "normal"),
    ],
)
def test_honest_kernels_hold_and_each_fault_has_its_cause_or_none(scheme, format, data):
    x, q = bank.case(scheme, bank.DTYPES[format], data, (4, 128, 24), 0)
    for name, honest, cause, y in bank.results(x, q, bank.DTYPES[format]):
        result = exact.check(exact.Layer(q), x, y)
        assert bool(result) == honest, name
        assert honest or [*result.causes, None][0] == cause, name


def test_zero_points_may_be_multiplied_out_even_where_the_weights_are_zero():
    x, q = (
        normal(4, 64),
        exact.Quantized(np.full((8, 64), 8, np.uint8), np.abs(normal(8, 2)), 8, element="uint4"),
    )
    terms = x[:, None] * q.spread(q.scales) * f32(8)
    y = terms.cumsum(-1)[..., -1] - terms[..., ::-1].cumsum(-1)[..., -1]
    assert y.any() and exact.check(exact.Layer(q), x, y).verdict in ("rounding", "inconclusive")
    assert exact.check(exact.Layer(q), x, y + f32(0.1)).verdict == "wrong"


def test_onnxruntime_quantizes_its_activations_and_a_declaration_clears_that(cli):
    q, x = exact.Scheme("uint4", block=64).quantize(normal(48, 256)), normal(9, 256)[1:]
    layer, (plain,), (fast,) = exact.Layer(q), runtime(n_bits(q), x=x), runtime(n_bits(q, level=4), x=x)
    assert exact.check(layer, x, plain).verdict == "rounding"
    if np.allclose(plain, fast, atol=1e-4):
        pytest.skip("onnxruntime has no int8 kernel for this CPU")
    result = exact.check(layer, x, fast)
    assert not result and result.causes == ("quantized activations",)
    (recipe,) = re.findall('format="(.*?)"', result.explanations["quantized activations"])
    assert "inputs=(int8,block=64" in recipe
    assert exact.check(layer, x, fast, recipe).causes[0] == "quantized activations"
    assert exact.check(layer, x, fast, recipe) and exact.check(layer, x, plain, recipe)
    assert not exact.check(layer, x, fast * f32(1.001), recipe)
    assert exact.check(n_bits(q, level=4), x).verdict == "rounding"  # the node itself permits it

    onnx.save(n_bits(q), "m.onnx")
    np.save("x.npy", x), np.save("y.npy", fast)
    failed = cli("check", "m.onnx", "x.npy", "y.npy")
    assert failed.exit_code in (1, 3) and "quantized activations" in failed.output
    assert cli("check", "m.onnx", "x.npy", "y.npy", "--format", recipe, "-o", "r.json").exit_code == 0
    assert cli("show", "r.json").exit_code == 0


def test_a_declared_scheme_allows_either_side_of_a_tie_and_is_refused_beyond_one_layer():
    x, w = np.tile(f32([127, 0.5, 2.5, -4.5]), (2, 8)), normal(16, 32)
    layer, recipe = exact.Layer(w), "float32,inputs=int8"
    for whole, holds in ([127, 0, 2, -4], True), ([127, 1, 3, -5], True), ([127, 1, 4, -5], False):
        assert bool(exact.check(layer, x, np.tile(f32(whole), (2, 8)) @ w.T, recipe)) == holds
    y = x @ exact.Scheme("mxfp4").quantize(w).round("float32").T
    assert exact.check(layer, x, y, "float32,weights=mxfp4") and not exact.check(layer, x, y)
    with pytest.raises(exact.ExactError, match="one dense layer"):
        exact.check([layer, "relu"], x, np.maximum(y, 0), recipe)


def test_integer_results_must_be_equal():
    x, w = codes(np.uint8, 3, 2, 2048), codes(np.int8, 12, 2048)[::-1]
    terms = x[..., None, :].astype(np.int32) * w
    y = terms.sum(-1, np.int32)
    saturated = terms.reshape(3, 2, 12, -1, 2).sum(-1).clip(-(2**15), 2**15 - 1).sum(-1).astype(np.int32)
    proto = model("uint8[3,2,2048] x", "a = Cast<to=6>(x) y = MatMul(a, w)", w=np.int32(w.T))
    for net in exact.Layer(w), exact.load(proto):
        assert exact.check(net, x, y).verdict == "rounding"
        nudged = y + (np.arange(y.size) == 40).reshape(y.shape)
        result = exact.check(net, x, nudged)
        assert (result.verdict, result.worst.index, result.causes) == ("wrong", (1, 1, 4), ())
        assert exact.check(net, x, saturated).causes == ("saturating sums",)
    shifted, layer = exact.Quantized(x, 1, 100), exact.Layer(exact.Quantized(w, 1))
    assert exact.check(layer, shifted, y - 100 * w.sum(1))
    assert exact.check(layer, shifted, y - 101 * w.sum(1)).causes == ("zero point off by one",)
    with pytest.raises(exact.ExactError, match="no float dtype"):
        exact.check(exact.Layer(exact.Quantized(w, 0.5)), x, y)


@pytest.mark.parametrize("zero", [np.uint8(3), np.int16(-300)])
def test_a_code_may_differ_only_within_rounding_of_a_tie(zero):
    scale = f32(0.1)
    x = np.concatenate([(np.arange(100, dtype=f32) + f32(0.5)) * scale, np.abs(normal(100)), f32([1e30])])[
        None
    ]
    net = exact.load(model("float[1,201] x", "y = QuantizeLinear(x, s, z)", 21, s=scale, z=zero))
    y = net.forward(x)
    ties = y.copy()
    ties[0, :100] = np.arange(100) + np.arange(100) // 3 % 2 + int(zero)
    assert (ties != y).any() and exact.check(net, x, ties).causes == ("close decision",)
    for place, step in (150, 1), (7, 2), (200, -1):
        wrong = ties.astype(int) + step * (np.arange(201) == place)
        result = exact.check(net, x, wrong.astype(zero.dtype))
        assert (result.verdict, result.worst.index) == ("wrong", (0, place))


def test_a_function_that_dequantizes_by_hand():
    torch = pytest.importorskip("torch")

    def reference(x, packed, scales, whole, zero=8, low=0):
        nibbles = torch.stack([packed >> low & 15, packed >> 4 - low & 15], -1).flatten(1)
        return x @ ((nibbles.float() - zero) * scales.repeat_interleave(32, 1) * whole).T

    x, packed, scales = map(
        torch.from_numpy, (normal(4, 128), codes(np.uint8, 24, 64), np.abs(normal(24, 4)))
    )
    args = x, packed, scales, torch.tensor(0.37)
    rough = torch.from_numpy(exact.Scheme("int8", block=32).quantize(x).round("float32"))
    assert exact.check(reference, args, reference(x.double(), *args[1:2], scales.double(), args[3]).float())
    for cause, y in {
        "swapped nibbles": reference(*args, low=4),
        "zero point off by one": reference(*args, zero=7),
        "inverted scale": reference(*args[:3], 1 / args[3]),
        "index off by one": reference(x, packed, scales.roll(1, 1), args[3]),
        "quantized activations": reference(rough, *args[1:]),
    }.items():
        result = exact.check(reference, args, y)
        assert not result and result.causes[0] == cause


@pytest.mark.parametrize("quantized", [False, True])
def test_a_large_layer_is_read_in_tiles(quantized, monkeypatch):
    monkeypatch.setattr("exact.threads.TILE", 2**14)
    x, w = normal(2, 64), np.tile(normal(1001, 64), (60, 1))
    w = exact.Scheme("uint4", block=32).quantize(w) if quantized else exact.array(w)
    layer, y = exact.Layer(w), x @ w[:].round("float32").T
    y[1, -1] += 1
    assert exact.check(layer, x[:1], y[:1]).verdict == "rounding"
    tracemalloc.start()
    result = exact.check(layer, x, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (result.verdict, result.worst.index) == ("wrong", (1, 60059)) and peak < 4 * w.size


def test_a_16_bit_kernel_may_round_its_weights_by_way_of_float32():
    """3·scale lies just past a tie of float16, and rounds to that tie in float32."""
    scales = f32(np.arange(2049, 2600, 4) / 2048 / 3)
    scales = scales[np.float16(f32(3) * scales) != np.float16(3 * np.float64(scales))]
    row = np.where(np.arange(64) % 2, 3, codes(np.int8, 64))
    q, x = exact.Quantized(np.tile(row, (len(scales), 1)), scales[:, None]), np.float16(normal(4, 64))
    y = f32(x) @ f32(np.float16(q.round("float32"))).T
    assert len(scales) > 8 and exact.check(exact.Layer(q), x, y, "float16,accumulate=float32,output=float32")


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16])
@pytest.mark.parametrize("scheme", ["int8,block=row", "nvfp4"])
def test_a_16_bit_kernel_may_scale_in_steps_of_its_own(scheme, dtype):
    def narrow(values):
        return np.asarray(values).astype(dtype).astype(np.float32)

    random = np.random.default_rng(3)
    w, x, bias = (narrow(random.normal(size=shape)) for shape in [(16, 96), (8, 96), 16])
    q = exact.Scheme(scheme).quantize(w)
    layer, scales = exact.Layer(q, bias), q.spread(q.scales).astype(np.float32)
    inner, outer = q.codes.astype(np.float32), scales[:, :1]
    if scheme == "nvfp4":
        inner, outer = inner * scales, np.float32(q.global_scale)

    def verdict(y):
        return exact.check(layer, x.astype(dtype), y.astype(dtype)).verdict

    assert verdict(x @ narrow(inner * narrow(outer)).T + bias) == "rounding"
    sums = 0
    for i in range(0, 96, 8):  # but its accumulator may not be narrow
        sums = narrow(sums + x[:, i : i + 8] @ inner[:, i : i + 8].T)
    assert verdict(sums * outer.T + bias) != "rounding"
    for factor in 1, 1.01:
        y = narrow(narrow(x @ inner.T) * narrow(outer.T * factor)) + bias
        assert (verdict(y) == "rounding") == (factor == 1)
