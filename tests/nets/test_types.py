"""A graph keeps its dtypes and casts: the identity over the reals, and a rounding under a recipe."""

from fractions import Fraction

import numpy as np
import pytest
from ml_dtypes import bfloat16

import exact
from exact.verify.bounds import Bounds, Honest
from tests.files.onnx.sketch import model, normal

NARROWED = "n = Cast<to=16>(x) y = Cast<to=1>(n)"
MIXED = "h = Cast<to=10>(x) p = MatMul(h, w) f = Cast<to=1>(p) s = Mul(f, f) y = Add(s, x)"


def test_a_cast_is_the_identity_over_the_reals_and_rounds_under_a_recipe():
    net = exact.load(model("float[1] x", NARROWED))
    assert net.forward(["1.001"]).tolist() == [Fraction("1.001")]
    for recipe in "float32", "float64":
        assert net.forward(["1.001"], exact.Floats(recipe)).tolist() == [1]


def test_a_recipe_replaces_the_main_format_only(tmp_path):
    w, x = np.float16(normal(3, 3) / 3), normal(2, 3)
    exact.save(exact.load(model("float[2,3] x", MIXED, w=w)), tmp_path / "net.json")
    net = exact.load(tmp_path / "net.json")
    assert (net.graph.format, net.graph.dtypes["s"]) == ("float16", "float32")
    for dtype in np.float16, bfloat16:
        h, product = x.astype(dtype), np.zeros((2, 3), dtype)
        for i in range(3):
            product = product + h[:, i, None] * w.astype(np.float32).astype(dtype)[i]
        floats, want = exact.Floats(dtype), np.square(product.astype(np.float32)) + x
        np.testing.assert_array_equal(net.forward(x, floats), want, strict=True)
        assert net.forward(x, Bounds(floats)).contains(want.astype(float)).all()


def test_a_narrow_value_widens_the_bound_at_that_value_only():
    net = exact.load(model("float[2] x, float[2] z", "n = Cast<to=16>(z) f = Cast<to=1>(n) y = Add(x, f)"))
    ends = net.forward((np.float32([1.001, 0]), np.float32([0, 1.001])), Honest(exact.Floats("float32")))
    assert (ends.upper - ends.lower > 1e-4).tolist() == [False, True]


def test_each_input_is_rounded_once_to_its_own_format():
    net = exact.load(model("float[1] x, double[1] z", "d = Cast<to=11>(x) y = Sub(z, d)"))
    assert net.forward((["0.1"], ["0.1"]), exact.Floats("float32")).tolist() == [0.1 - float(np.float32(0.1))]


@pytest.mark.parametrize("value", [np.float32(1.001), np.int64(257)])
def test_a_cast_of_a_constant_still_rounds(value):
    net = exact.load(model("float[1] x", "n = Cast<to=16>(c) f = Cast<to=1>(n) y = Mul(x, f)", c=value))
    assert net.forward([1]).tolist() == [Fraction(value.item())]
    assert net.forward([1], exact.Floats("float32")).tolist() == [float(bfloat16(value))]


def test_flatten_collapses_across_casts():
    body = "a = MatMul(x, v) h = Cast<to=10>(a) y = MatMul(h, w)"
    net, x = exact.load(model("float[2,3] x", body, v=(3, 3), w=np.float16(normal(3, 3)))), normal(2, 3)
    assert len(net.flatten().layers) == 1
    assert (net.flatten().forward(x) == net.forward(x)).all()


def test_an_export_of_several_formats_rounds_no_weight_by_default(tmp_path):
    net, x = exact.load(model("float16[2,3] x", "f = Cast<to=1>(x) y = MatMul(f, w)", w=(3, 3))), normal(2, 3)
    assert (exact.save(net, tmp_path / "net.onnx").forward(x) == net.forward(x)).all()
