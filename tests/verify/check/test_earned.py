"""A pass is earned, and an honest result earns one."""

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn, float8_e5m2

import exact
from exact.nets.graph import Graph, Node
from tests.verify.check.test_cases import operator

f32, f16 = np.float32, np.float16


@pytest.mark.parametrize("factor", [0, -1, 3])
@pytest.mark.parametrize("spoiled", [1, 7])
def test_one_good_row_does_not_vouch_for_rows_where_anything_passes(factor, spoiled):
    norm, x = (
        operator("LayerNormalization", 256, [np.ones(256)]),
        np.random.default_rng(0).normal(size=(8, 256)),
    )
    x[:spoiled] += 1000
    x = x.astype(f32)
    observed = norm.forward(x, exact.Floats("float32"))
    assert exact.check(norm, x, observed)
    observed[:spoiled] *= factor
    assert not exact.check(norm, x, observed)


@pytest.mark.parametrize("op", ["Tanh", "Erf"])
@pytest.mark.parametrize("factor", [-1, 0, 4])
def test_an_allowance_does_not_pass_tiny_results_with_no_digit_right(op, factor):
    net, x = operator(op, 16), np.linspace(5e-8, 2e-7, 16, dtype=f32)
    observed = net.forward(x).round(f32)
    assert exact.check(net, x, observed) and not exact.check(net, x, observed * f32(factor))


def test_infinities_whose_exact_values_fit():
    x = np.random.default_rng(0).uniform(200, 300, (4, 16)).astype(f16)
    net = exact.Net([exact.Layer(np.eye(16) * 256), exact.Layer(np.eye(16) / 256)])
    assert exact.check(net, x, x)
    for value in np.inf, np.nan:
        result = exact.check(net, x, np.where(x > 256, f16(value), x))
        assert result.verdict == "suspect" and not np.isfinite(result.worst.observed)


def test_an_infinity_from_a_cast_before_the_bias():
    layer, x = exact.Layer([[1, 1]], [-40000]), f16([40000, 40000])
    result = exact.check(layer, x, f16([np.inf]))
    assert (result.verdict, result.causes) == ("suspect", ("overflow",))


def test_outputs_that_overflow_rightly_do_not_hide_one_that_should_not():
    x = np.random.default_rng(0).uniform(300, 400, (3000, 1)).astype(f16)
    x[1234] = 1
    layer, observed = exact.Layer([[1000]]), np.where(x > 1, np.inf, 1000).astype(f16)
    assert exact.check(layer, x, observed)
    x[77], observed[77] = 2, np.inf
    assert exact.check(layer, x, observed).worst.index == (77, 0)


@pytest.mark.parametrize("steps", [[], ["relu"]])
@pytest.mark.parametrize(("dtype", "scale"), [(float8_e4m3fn, 8), (float8_e5m2, 100)])
def test_a_cast_to_fp8_may_saturate(dtype, scale, steps):
    x, w = (np.random.default_rng(0).normal(size=(2, 16, 32)) * scale).astype(dtype)
    net, format = exact.Net([exact.Layer(w), *steps]), exact.Format.of(dtype)
    true = net.forward(x).round("float64")
    observed = true.clip(-format.largest, format.largest).astype(dtype)
    result = exact.check(net, x, observed)
    assert (result.verdict, result.causes[0]) == ("rounding", "saturating cast")
    assert not exact.check(net, x, true.clip(-format.largest / 2, format.largest / 2).astype(dtype))
    assert not exact.check(net, x, observed, exact.Floats(dtype, "float32"))


def rms_norm(x, weight, terms):
    wide = x.astype(f32)
    return weight * (wide / np.sqrt(np.square(wide).sum(-1, keepdims=True) / terms + f32(1e-5))).astype(
        bfloat16
    )


def test_a_fault_in_a_rows_factor_shows_on_one_row_if_it_is_larger_than_rounding():
    x, weight = np.random.default_rng(0).normal(size=(2, 16)).astype(bfloat16)
    result = exact.check(operator("RMSNormalization", 16, [weight]), x, rms_norm(x, weight, 15))
    assert "unbiased variance" in result.causes and not result


def naive_softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


@pytest.mark.parametrize("shift", [1000, -1000])
@pytest.mark.parametrize("rows", [slice(None), 2])
def test_a_reference_that_leaves_the_range_of_float64_vouches_for_nothing(shift, rows):
    x = np.random.default_rng(0).normal(size=(4, 16)).astype(f32)
    x[rows] += shift
    with np.errstate(all="ignore"):
        naive = exact.check(naive_softmax, x, naive_softmax(x))
        stable = exact.check(naive_softmax, x, naive_softmax(x - x.max(-1, keepdims=True)))
    assert (naive.verdict, naive.causes) == ("suspect", ("overflow",))
    assert stable.verdict == "inconclusive" and "stable form" in stable.reason


@pytest.mark.parametrize("op", ["Exp", "Log"])
def test_infinities_and_nans_that_the_exact_result_has_too(op):
    net, x = operator(op, 4), f32([-1000, 0, 1, 1000])
    with np.errstate(all="ignore"):
        assert exact.check(net, x, getattr(np, op.lower())(x))


def test_an_unsorted_top_k_is_not_wrong_for_its_order():
    x = np.random.default_rng(0).normal(size=(4, 16)).astype(f32)
    top = np.sort(x)[:, -5:]

    def top_five(*steps, **attributes):
        nodes = Node("TopK", ("x", "k"), ("top",), attributes), *steps
        return exact.Net(Graph({"x": (16,)}, nodes, {"k": np.array([5])}, nodes[-1].outputs))

    assert exact.check(top_five(), x, top).verdict == "wrong"
    assert exact.check(top_five(sorted=0), x, top).verdict == "inconclusive"
    total = top_five(Node("ReduceSum", ("top",), ("y",), {"keepdims": 0}), sorted=0)
    assert exact.check(total, x[0], top[0].sum())
    assert exact.check(total, x[0], top[0, 1:].sum()).verdict == "wrong"


@pytest.mark.parametrize("steps", [[], ["relu"]])
def test_flushing_accounts_for_zeros_and_not_for_any_subnormal_result(steps):
    x, w, noise = np.random.default_rng(0).normal(size=(3, 16, 16)).astype(f32)
    net, x = exact.Net([exact.Layer(w), *steps]), x * f32(1e-40)
    true = net.forward(x).round(f32)
    assert exact.check(net, x, true) and exact.check(net, x, true * 0).causes[0] == "flush to zero"
    assert not exact.check(net, x, true * (1 + noise / 32))
