"""Casts, stash types, and operators on integers."""

import ml_dtypes
import numpy as np
import pytest
from onnx import defs, helper

import exact
from exact.verify.bounds.recipe import Bounds
from tests.files.onnx.sketch import model, normal, runtime

STASHING = [
    "LayerNormalization<epsilon=0.0{}>(x, g, b)",
    "RMSNormalization<epsilon=0.0{}>(x, g)",
    "GroupNormalization<num_groups=1, epsilon=0.0{}>(x, g, b)",
]


def norm(call, kind, dtype, size, stash=""):
    g, b = np.ones(size, dtype), np.zeros(size, dtype)
    return model(f"{kind}[N,{size}] x", f"y = {call.format(stash)}", 23, g=g, b=b)


@pytest.mark.parametrize("call", STASHING)
def test_a_float16_normalisation_keeps_its_statistics_in_float32(call):
    x, floats = np.float16([[300, -300]]), exact.Floats("float16")
    assert exact.load(norm(call, "float16", np.float16, 2)).forward(x, floats).tolist() == [[1, -1]]
    with np.errstate(all="ignore"):  # 300² is past float16
        narrow = exact.load(norm(call, "float16", np.float16, 2, ", stash_type=10")).forward(x, floats)
    assert narrow.tolist() == [[0, 0]]


@pytest.mark.parametrize("call", STASHING)
def test_a_float64_normalisation_may_work_in_its_stash_type(call):
    x = normal(4, 16)
    in_float32 = exact.load(norm(call, "float", np.float32, 16)).forward(x, exact.Floats("float32"))
    x, observed = np.float64(x), np.float64(in_float32)
    assert exact.check(norm(call, "double", np.float64, 16), x, observed).verdict == "rounding"
    assert exact.check(norm(call, "double", np.float64, 16), x, observed * 1.001).verdict != "rounding"
    assert (
        exact.check(norm(call, "double", np.float64, 16, ", stash_type=11"), x, observed).verdict == "wrong"
    )


def test_attention_takes_its_softmax_in_the_type_that_it_names():
    body = "y, , , s = Attention<qk_matmul_output_mode=3, softmax_precision=10>(x, x, x)"
    weights = exact.load(model("float[1,1,3,2] x", body, 23, "s")).forward(
        normal(1, 1, 3, 2), exact.Floats("float32")
    )
    assert weights.dtype == np.float32 and (np.float16(weights) == weights).all()


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize(
    ("dtype", "options", "want"),
    [
        (np.float16, "", [1.0009765625, 1000]),
        (ml_dtypes.float8_e4m3fn, "", [1, 448]),
        (ml_dtypes.float8_e4m3fn, "<saturate=0>", [1, np.nan]),
        (ml_dtypes.float8_e5m2, "", [1, 1024]),
    ],
)
def test_cast_like_rounds_to_the_other_values_type(dtype, options, want, constant):
    proto = model(
        "float[2] x", f"h = CastLike{options}(x, like) y = Cast<to=1>(h)", 21, like=np.zeros(1, dtype)
    )
    if constant:
        proto.graph.node.insert(
            0, helper.make_node("Constant", [], ["like"], value=proto.graph.initializer.pop())
        )
    x = np.float32([1.001, 1000])
    np.testing.assert_array_equal(exact.load(proto).forward(x, exact.Floats("float32")), want)
    if not options:
        assert exact.check(proto, x, np.float32(want)).verdict != "wrong"


def test_cast_like_to_int4_keeps_the_low_bits_of_integers_and_cuts_floats():
    body, like = "h = CastLike(x, like) y = Cast<to=7>(h)", np.zeros(1, ml_dtypes.int4)
    assert exact.load(model("int32[3] x", body, 21, like=like)).forward([7, 8, -9]).tolist() == [7, -8, 7]
    assert exact.load(model("float[3] x", body, 21, like=like)).forward([7.7, -1.7, 20]).tolist() == [
        7,
        -1,
        0,
    ]


def test_a_function_of_onnx_does_not_hold_a_kernel_to_its_wider_casts():
    x = normal(8, 8)
    observed = runtime(model("float[8,8] x", "y = Mish(x)", 18), x=x)[0]
    newest = model("float[8,8] x", "y = Mish(x)", defs.onnx_opset_version())
    assert exact.check(newest, x, observed).verdict == "rounding"


@pytest.mark.parametrize(
    ("body", "want"),
    [
        ("y = Relu(x)", [[0, 2, 0], [2**30] * 3]),
        ("y = PRelu(x, slope)", [[-6, 2, -8], [2**30] * 3]),
        ("y = ReduceMean(x, axes)", [[-1], [2**30]]),
    ],
)
def test_operators_on_integers(body, want):
    net = exact.load(model("int32[2,3] x", body, slope=np.int32([2]), axes=[1]))
    np.testing.assert_array_equal(net.forward([[-3, 2, -4], [2**30] * 3]), np.int32(want), strict=True)


@pytest.mark.parametrize("fmod", [0, 1])
def test_mod_of_a_computed_value(fmod):
    x, divisor, floats = normal(64) * 9, np.float32(0.3), exact.Floats("float32")
    proto = model("float[64] x", f"h = Mul(x, x) g = Sub(x, h) y = Mod<fmod={fmod}>(g, d)", d=divisor)
    net, want = exact.load(proto), (np.fmod if fmod else np.mod)(x - x * x, divisor)
    np.testing.assert_array_equal(net.forward(x, floats), want)
    assert exact.check(proto, x, want).verdict == "rounding"
    assert exact.check(proto, x, want + divisor).verdict in ("suspect", "wrong")


def test_mod_of_an_irrational():
    net = exact.load(model("float[1] x", "h = Exp(x) y = Mod<fmod=1>(h, d)", d=np.float32(0.5)))
    assert net.forward([1]).round("float32").item() == np.float32(np.e - 2.5)


@pytest.mark.parametrize(
    ("mode", "pads", "want"),
    [
        ("reflect", [2, -3], [3, 2, 1]),
        ("reflect", [-3, 2], [4, 3, 2]),
        ("edge", [2, -4], [1, 1]),
        ("wrap", [2, -2], [1, 2, 1, 2]),
    ],
)
def test_a_pad_that_adds_at_one_end_and_removes_at_the_other(mode, pads, want):
    net = exact.load(model("float[4] x", f'y = Pad<mode="{mode}">(x, pads)', pads=pads))
    assert net.forward([1, 2, 3, 4]).tolist() == want


def test_log_sum_exp_of_masked_values():
    body = "h = Add(x, mask) s = ReduceLogSumExp(h, axes) y = Exp(s)"
    net = exact.load(model("float[2,2] x", body, axes=[1], mask=np.float32([[0, -np.inf], [-np.inf] * 2])))
    assert net.forward(np.zeros((2, 2)), exact.Floats("float32")).tolist() == [[1], [0]]
    assert net.forward(np.zeros((2, 2))).round("float32").tolist() == [[1], [0]]


def test_bounds_see_an_infinity():
    net = exact.load(model("float[2] x", "h = Mul(x, x) y = IsInf(h)"))
    assert net.forward([300, 1], Bounds(exact.Floats("float16"))).tolist() == [True, False]


def test_the_logarithm_of_zero_may_be_cast_and_dropped():
    """As T5 does to put distances in buckets."""
    body = "h = Log(x) n = Cast<to=7>(h) y = Max(n, least)"
    net = exact.load(model("float[3] x", body, least=-5))
    for arithmetic in (None, exact.Floats("float32"), Bounds(exact.Floats("float32"))):
        assert net.forward([0, 2, 9], arithmetic).tolist() == [-5, 0, 2]
    with pytest.raises(exact.ExactError):
        net.forward([-1, 2, 9])
