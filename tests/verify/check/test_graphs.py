"""Graphs with casts, decisions, integers and special values, written as ONNX and run by onnxruntime."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import exact

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

f32 = np.float32


def model(body, outputs="float[N,M] y", inputs="float[N,M] x"):
    return onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 21]> g ({inputs}) => ({outputs}) {{{body}}}'
    )


def number(name, value, kind="float"):
    return f"{name} = Constant<value = {kind} {{{value}}}>() "


def run(proto, x):
    session = onnxruntime.InferenceSession(proto.SerializeToString(), providers=["CPUExecutionProvider"])
    return session.run(None, {"x": x})


def normal(shape=(6, 20), dtype=f32):
    return (np.random.default_rng(0).normal(size=shape) * 3).astype(dtype)


def tenths():
    """Ten times each is within rounding of a whole number, on either side."""
    return (np.arange(1, 121).reshape(6, 20) / 10).astype(f32)


TEN = number("ten", 10) + number("three", 3) + "t = Mul(x, ten) "
JUMPING = {
    "floor": TEN + "y = Floor(t)",
    "ceil": TEN + "y = Ceil(t)",
    "mod": TEN + "y = Mod<fmod = 1>(t, three)",
    "mod of an input": TEN + "y = Mod<fmod = 1>(x, three)",
    "fraction": TEN + "f = Floor(t) d = Sub(t, f) y = Add(d, x)",
    "sign": TEN + "r = Round(t) d = Sub(t, r) y = Sign(d)",
    "threshold": TEN + "r = Round(t) c = Greater(t, r) e = Exp(x) y = Where(c, e, x)",
    "integers": TEN + "i = Cast<to = 7>(t) f = Cast<to = 1>(i) y = Mul(f, x)",
    "sort": TEN + "k = Constant<value_ints = [20]>() y, i = TopK(t, k)",
}


@pytest.mark.parametrize("data", [normal, tenths])
@pytest.mark.parametrize("name", JUMPING)
def test_steps_that_jump(name, data):
    proto, x = model(JUMPING[name]), data()
    (y,) = run(proto, x)
    assert exact.check(proto, x, y).verdict == "rounding"
    y[2, 3] += 0.25
    result = exact.check(proto, x, y)
    assert not result and result.worst.index == (2, 3)


def test_a_floor_may_turn_only_where_it_is_close():
    proto, x = model(JUMPING["floor"]), tenths()
    assert exact.check(proto, x, run(proto, x)).causes[0] == "close decision"
    x = normal()
    assert exact.check(proto, x, np.rint(x * 10)).verdict == "wrong"


def test_the_floor_of_an_input_is_exact():
    x = np.arange(120, dtype=f32).reshape(6, 20)
    assert exact.check(model("y = Floor(x)"), x, x)
    assert exact.check(model("y = Floor(x)"), x, x - 1).verdict == "wrong"


def test_an_argmax_is_equal_but_for_near_ties():
    proto, x = model(TEN + "y = ArgMax<axis = 1, keepdims = 0>(t)", "int64[N] y"), normal()
    x[0, [4, 9]] = 20, np.nextafter(f32(20), f32(21))
    (y,) = run(proto, x)
    for first in 4, 9:
        assert exact.check(proto, x, np.array([first, *y[1:]]))
    assert exact.check(proto, x, np.array([15, *y[1:]])).verdict == "suspect"
    y[3] += 1
    result = exact.check(proto, x, y)
    assert result.verdict == "wrong" and f"[3] is {y[3]}, and the exact one is {y[3] - 1}" in " ".join(
        str(result).split()
    )


def test_a_comparison_of_inputs_is_exact():
    proto, x = model(TEN + "y = Greater(x, three)", "bool[N,M] y"), tenths()
    assert exact.check(proto, x, x > 3)
    assert exact.check(proto, x, x >= 3).verdict == "wrong"


def test_equal_elements_may_be_sorted_in_any_order():
    proto = model("k = Constant<value_ints = [5]>() v, y = TopK(x, k)", "int64[N,K] y")
    x = np.ones((2, 200), f32)
    x[:, 0] = 0
    assert exact.check(proto, x, np.array([[7, 150, 3, 99, 42]] * 2))
    assert not exact.check(proto, x, np.array([[7, 150, 0, 99, 42]] * 2))


def test_every_output_that_is_given_is_checked():
    proto, x = model("y = Exp(x) i = ArgMax<axis = 1>(x)", "float[N,M] y, int64[N,1] i"), normal()
    y, i = run(proto, x)
    assert exact.check(proto, x, [y, i]) and exact.check(proto, x, y)
    assert not exact.check(proto, x, [y, i + 1]) and not exact.check(proto, x, {"y": y, "i": i + 1})
    for observed in {}, {"y": None}, {"y": y, "i": None}:
        with pytest.raises(exact.ExactError):
            exact.check(proto, x, observed)


def test_integers_are_compared_in_full():
    proto, x = model("y = Add(x, x)", "int64[N,M] y", "int64[N,M] x"), np.full((2, 2), 2**60)
    assert exact.check(proto, x, 2 * x) and exact.check(proto, x, 2 * x + 1).verdict == "wrong"


@pytest.mark.parametrize(
    ("value", "copy"), [(1, 1 + 2**-23), (1e-42, 0), (np.nan, 0), (np.inf, 3e38), (1, np.nan)]
)
def test_values_that_are_only_moved_are_equal(value, copy):
    proto, x = model("y = Transpose(x)", "float[M,N] y"), normal()
    x[1, 2] = value
    y = x.T.copy()
    assert exact.check(proto, x, y)
    y[2, 1] = copy
    assert exact.check(proto, x, y).verdict == "wrong"


@pytest.mark.parametrize("test", ["IsInf", "IsNaN"])
def test_special_values_that_the_model_replaces(test):
    proto, x = model(TEN + f"c = {test}(x) y = Where(c, three, t)"), normal()
    x[0, :3] = np.inf, -np.inf, np.inf if test == "IsInf" else np.nan
    assert exact.check(proto, x, run(proto, x))
    assert not exact.check(proto, x, x * 10)


def through(dtype, values):
    return values.astype(dtype).astype(values.dtype)


def test_a_cast_allows_rounding_at_its_own_value_only():
    body = (
        TEN + number("tiny", 1e-4) + "s = Mul(x, tiny) b = Cast<to = 16>(s) w = Cast<to = 1>(b) y = Add(t, w)"
    )
    proto, x = model(body), normal()
    large, small = x * f32(10), x * f32(1e-4)
    assert exact.check(proto, x, large + through(bfloat16, small)) and exact.check(proto, x, large + small)
    assert exact.check(proto, x, through(bfloat16, large) + small).verdict == "wrong"
    assert exact.check(proto, x, large).verdict == "wrong"


def test_a_last_cast_allows_nothing_before_it():
    proto, x = (
        model(TEN + "d = Sub(t, three) y = Cast<to = 16>(d)", "bfloat16[N,M] y"),
        normal() / 300 + f32(0.3),
    )
    assert exact.check(proto, x, (x * 10 - 3).astype(bfloat16)) and exact.check(proto, x, x * 10 - 3)
    assert exact.check(proto, x, (through(bfloat16, x * 10) - 3).astype(bfloat16)).verdict == "wrong"


def test_a_cast_to_float32_alone_may_round():
    proto = model("n = Cast<to = 1>(x) y = Cast<to = 11>(n)", "double[N,M] y", "double[N,M] x")
    x = normal(dtype=np.float64)
    assert exact.check(proto, x, through(f32, x)) and not exact.check(proto, x, through(np.float16, x))


def test_a_product_in_a_narrower_type_than_the_models():
    body = "n = Cast<to = 1>(x) t = Transpose(n) p = MatMul(n, t) y = Cast<to = 11>(p)"
    proto, x = model(body, "double[N,N] y", "double[N,M] x"), normal(dtype=np.float64)
    (y,) = run(proto, x)
    assert exact.check(proto, x, y) and not exact.check(proto, x, through(np.float16, y))


def test_a_wrong_sign_among_larger_values():
    proto, x = model("y = Tanh(x)"), normal()
    x[0, :4] = 1e-7
    assert exact.check(proto, x, np.tanh(x)) and not exact.check(
        proto, x, np.tanh(np.where(x == x[0, 0], -x, x))
    )


@pytest.mark.parametrize(
    ("kind", "dtype", "attribute", "stash"),
    [("double", np.float64, "", f32), ("float", f32, "<stash_type = 16>", bfloat16)],
)
def test_a_normalisation_may_work_in_its_stash_type(kind, dtype, attribute, stash):
    body = number("one", 1, kind) + f"y = LayerNormalization{attribute}(x, one)"
    proto, x = model(body, f"{kind}[N,M] y", f"{kind}[N,M] x"), normal(dtype=dtype)
    net = exact.load(proto)
    narrow, wide = net.forward(through(stash, x)).round(stash).astype(dtype), net.forward(x).round(dtype)
    result = exact.check(net, x, narrow)
    assert result and not result.causes and exact.check(net, x, wide)
    assert not exact.check(net, x, narrow * dtype(1 + 64 * exact.Format.of(stash).unit_roundoff))


def test_a_wide_stash_type_allows_nothing():
    net, x = exact.load(model(number("one", 1) + "y = LayerNormalization(x, one)")), normal()
    assert not exact.check(net, x, net.forward(through(bfloat16, x)).round(f32))


def test_each_node_that_computes_is_checked_or_unchecked():
    body = TEN + "k = Constant<value_ints = [2]>() f = Floor(t) v, i = TopK(f, k) c = Less(v, three) "
    result = exact.check(model(body + "y = Where(c, v, ten)"), normal())
    assert result and list(result.layers) == ["t", "f", "v", "c", "y"]
    result = exact.check(model(TEN + "y = Det(t)", "float y"), normal((4, 4)))
    assert result.verdict == "inconclusive" and list(result.unchecked) == ["y"]
