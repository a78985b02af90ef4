"""No emulated order leaves the bounds, and the bounds are no wider than their formula."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import exact
from exact.formats import ROUNDINGS
from exact.verify.bounds import Bounds, Honest
from exact.verify.bounds.interval import doubles

ORDERS = [
    "sequential",
    "reversed",
    "pairwise",
    "lanes:3",
    "split:2",
    "descending",
    "exact",
    "random:5",
    "kahan",
]
FORMATS = [
    "float64",
    "float32",
    "bfloat16",
    "float16",
    "float8_e4m3fn",
    "float8_e5m2+saturate",
    "float16+ftz",
]


@st.composite
def recipes(draw):
    format = draw(st.sampled_from(FORMATS))
    return exact.Floats(
        format,
        accumulate=draw(st.sampled_from([format, "float32"])),
        order=draw(st.sampled_from(ORDERS)),
        fma=draw(st.booleans()),
        bias=draw(st.sampled_from(["first", "last", "after"])),
        rounding=draw(st.sampled_from(["nearest-even", *ROUNDINGS])),
    )


def operands(seed, n, format):
    """Products that lie anywhere from under the least value to past the largest, and may cancel."""
    rng = np.random.default_rng(seed)
    centre = rng.choice([0, 0, format.emin / 2, format.emin / 2 - 4, format.emax / 2 - 1])
    spread, signs = rng.choice([0, 1, 4]), rng.choice([0.0, 0.5])

    def draw(*shape):
        sizes = 2.0 ** (centre + spread * rng.uniform(-1, 1, shape)) * rng.uniform(1, 2, (*shape[:-1], 1))
        return sizes * np.where(rng.random(shape) < signs, -1, 1)

    return draw(4, n), draw(5, n), rng.normal(size=5) * 2.0 ** min(2 * centre, 1000)


@settings(max_examples=300)
@given(recipes(), st.sampled_from([1, 2, 3, 7, 40, 700]), st.integers(0, 10**6))
def test_no_order_leaves_the_bound_on_a_layer(floats, n, seed):
    x, w, bias = operands(seed, n, floats.format)
    layer = exact.Layer(w, bias)
    result = doubles(layer.forward(x, floats))
    for arithmetic in Bounds, Honest:
        ends = layer.forward(x, arithmetic(replace(floats, order="sequential")))
        # Kahan's sum is no tree, and turns an overflow into NaN.
        assert (ends.contains(result) | np.isnan(result) & (floats.order.text == "kahan")).all()


@given(
    recipes(),
    st.sampled_from(["relu", "gelu", "gelu_tanh", "tanh", "silu", "softmax", "softplus"]),
    st.integers(0, 999),
)
def test_no_order_leaves_the_bound_on_a_network(floats, activation, seed):
    rng = np.random.default_rng(seed)
    layers = [exact.Layer(rng.normal(size=(m, n)) / 2, rng.normal(size=m)) for m, n in ((6, 9), (3, 6))]
    net, x = exact.Net([layers[0], activation, layers[1]]), rng.normal(size=(3, 9))
    result = doubles(net.forward(x, floats))
    assert net.forward(x, Bounds(floats)).contains(result).all()
    assert net.forward(x, Honest(floats)).contains(result).all()


@given(
    st.sampled_from(["v100", "a100", "h100", "split:3/h100"]),
    st.sampled_from(["float32", "float16"]),
    st.sampled_from([1, 5, 100]),
    st.integers(0, 10**6),
)
def test_tensor_cores_stay_inside(order, accumulate, n, seed):
    floats = exact.Floats("float16", accumulate, accumulate, order)
    x, w, bias = operands(seed, n, floats.format)
    layer = exact.Layer(w * 2.0 ** (seed % 9), bias)
    x = x * 2.0 ** -(seed % 11)
    assert layer.forward(x, Bounds(floats)).contains(doubles(layer.forward(x, floats))).all()


def test_measured_tensor_cores_stay_inside(data):
    rows = np.load(data / "tensor-cores" / "a100-bfloat16-float32.npz")
    a, b, c, d = (rows[name] for name in "abcd")
    bounds = Bounds(exact.Floats("bfloat16", "float32", "float32", "a100"))
    found = bounds.dot(a[:, None], b[:, None], c.reshape(-1, 1, 1))
    assert found.contains(doubles(d).reshape(-1, 1, 1)).all()
    assert np.median((found.upper - found.lower).ravel() / (abs(a * b).sum(1) + abs(c.ravel()))) < 1e-5


def test_the_width_is_that_of_the_formula():
    ends = Bounds(exact.Floats("float32", output="float64")).dot(np.ones(1025), np.ones((1, 1025)))
    u = Fraction(1, 2**24)
    assert ends.upper[0] == pytest.approx(float(1025 * (1 + u) ** 1027), rel=1e-11)
    assert ends.lower[0] == pytest.approx(float(1025 * (1 - u) ** 1027), rel=1e-11)


def test_a_narrow_accumulator_keeps_the_sign_when_n_u_exceeds_one():
    ends = Bounds(exact.Floats("bfloat16")).dot(np.ones(1000), np.ones((1, 1000)))
    assert 0 < ends.lower[0] <= 256 and 1000 <= ends.upper[0] < np.inf


def test_overflow_is_possible_only_on_the_side_that_can_overflow():
    bounds, big = Bounds(exact.Floats("float32")), 3e38
    one_side = bounds.sum(np.array([big, big, -big]))
    assert one_side.upper == np.inf and one_side.lower > 0 and not one_side.contains(np.nan)
    assert bounds.sum(np.array([big, big, -big, -big])).contains(np.nan)


def test_a_subnormal_input_may_be_flushed_only_by_an_honest_kernel():
    floats, x, w = exact.Floats("float32"), np.array([2.0**-130]), np.array([[2.0**100]])
    assert Honest(floats).dot(x, w).contains(np.zeros(1)).all()
    assert not Bounds(floats).dot(x, w).contains(np.zeros(1)).any()
