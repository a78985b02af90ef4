"""The problems that people report, each at its smallest."""

from fractions import Fraction

import numpy as np
import pytest
from ml_dtypes import bfloat16

import exact
from exact.nets.graph import Graph, Node

f32, f16 = np.float32, np.float16


def total(terms, observed, dtype=f32, bias=None, **options):
    layer = exact.Layer([[1] * len(terms)], None if bias is None else [bias])
    return exact.check(layer, np.array(terms, dtype), np.array([observed], dtype), **options)


def operator(op, width, constants=(), **attributes):
    named = {f"c{i}": exact.array(value) for i, value in enumerate(constants)}
    return exact.Net(Graph({"x": (width,)}, (Node(op, ("x", *named), ("y",), attributes),), named, ("y",)))


@pytest.mark.parametrize(
    ("terms", "bias", "results"),
    [
        ([2**24, 1, -(2**24), 1], None, [0, 1, 2]),
        ([2**25, 1, -(2**25), 1], None, [0, 1, 2]),
        ([1, 1, 1, 1], 2**24, [2**24, 2**24 + 2, 2**24 + 4]),
    ],
)
def test_results_that_change_with_the_order_are_rounding(terms, bias, results):
    for observed in results:
        result = total(terms, observed, bias=bias)
        assert result.verdict == "rounding"
        assert result.recipe.dot(f32(terms), np.ones((1, 4), f32), bias and f32([bias])) == observed
        assert str(result.recipe) in result.causes


def test_what_no_recipe_gives_and_zeros_would_pass_is_inconclusive():
    result = total([2**25, 1, -(2**25), 1], 0.7)
    assert (result.verdict, result.outcome) == ("inconclusive", "undecided")
    assert "zeros would pass" in str(result)


def test_a_fused_product_is_named():
    a = f32(1 + 2**-12)
    for observed in 0, 2**-24, -(2**-24):
        result = exact.check(exact.Layer([[a, -a]]), f32([a, a]), f32([observed]))
        assert result.verdict == "rounding" and result.recipe.fma == (observed != 0)


def test_the_bias_may_follow_the_cast():
    fused, late = (total([1, 2**-8], observed, bfloat16, bias=-1) for observed in (2**-8, 0))
    assert fused.verdict == late.verdict == "rounding"
    assert late.causes[0] == "bias after the cast" and "bias after the cast" not in fused.causes


@pytest.mark.parametrize("observed", [16, 16.015625])
def test_honest_results_that_fail_a_fixed_tolerance(observed):
    assert total([16, 2**-7, 2**-20, 2**-20], observed, f16).verdict == "rounding"


def test_float32_that_is_really_tf32():
    result = total([1 + 2**-12], 1)
    assert result.verdict == "wrong"
    assert {"tf32 inputs", "float16 inputs", "bfloat16 inputs"} <= set(result.causes)
    assert result.worst.exact == 1 + Fraction(1, 2**12) and result.worst.ulps == -2048
    assert result.worst.bound[0] > 1 and result.container is None


def test_split_k_with_narrow_partial_sums():
    result = total([256, 1, -256, 1], 1, bfloat16)
    assert result.verdict == "wrong" and result.worst.exact == 2
    assert "narrow split-k partial sums" in result.causes and len(result.causes) > 1
    assert total([256, 1, -256, 1], 1, bfloat16, accumulate="bfloat16").verdict == "rounding"


def test_a_dropped_tail():
    result = total([1] * 1025, 1024)
    assert result.verdict == "wrong" and "missing term" in result.causes


def test_a_truncating_cast():
    rng = np.random.default_rng(0)
    layer, x = (
        exact.Layer(rng.normal(size=(20, 300)).astype(bfloat16)),
        rng.normal(size=(9, 300)).astype(bfloat16),
    )
    observed = layer.forward(x).round("bfloat16", "toward-zero")
    assert abs(exact.ulps(observed, layer.forward(x))).max() < 1
    result = exact.check(layer, x, observed)
    assert result.verdict in ("wrong", "suspect") and result.causes == ("truncating cast",)
    assert "truncation" in str(result)


def test_flushed_subnormals():
    x = np.full(64, 2.0**-65, bfloat16)
    result = exact.check(exact.Layer(x[None]), x, np.zeros(1, bfloat16))
    assert (result.verdict, result.causes) == ("rounding", ("flush to zero",))
    assert result.worst.exact == Fraction(1, 2**124)


@pytest.mark.parametrize(("dtype", "shape"), [(bfloat16, (8, 50)), (bfloat16, (1, 4)), (f16, (8, 50))])
def test_narrow_results_saved_as_float32(dtype, shape):
    rng = np.random.default_rng(1)
    layer, x = (
        exact.Layer(rng.normal(size=(shape[1], 64)).astype(dtype)),
        rng.normal(size=(shape[0], 64)).astype(dtype),
    )
    observed = layer.forward(x, exact.Floats(dtype, "float32")).astype(f32)
    result = exact.check(layer, x.astype(f32), observed)
    name = np.dtype(dtype).name
    assert (result.verdict, result.causes[0], result.container) == ("wrong", f"{name} result", None)
    assert f'format="{name}"' in result.explanations[f"{name} result"]
    declared = exact.check(layer, x.astype(f32), observed, name)
    assert declared.verdict == "rounding" and declared.container.name == "float32"


def test_a_tolerance_that_accepts_garbage():
    softmax, x = operator("Softmax", 128), np.zeros(128, f32)
    result = exact.check(softmax, x, np.full(128, 1 / 128, f32), atol=1e-2)
    assert result.verdict == "rounding" and result.given.passes_zeros and "Zeros would pass" in str(result)
    assert result.justified.passes_observed and not result.justified.passes_zeros
    garbage = exact.check(softmax, x, np.zeros(128, f32), atol=1e-2)
    assert garbage.verdict == "wrong" and garbage.given.passes_observed


@pytest.mark.parametrize("dtype", [f32, f16, bfloat16, np.float64])
def test_the_other_gelu(dtype):
    forms = operator("Gelu", 1), operator("Gelu", 1, approximate="tanh")
    x = np.array([-3], dtype)
    for model, other in forms, forms[::-1]:
        assert exact.check(model, x, model.forward(x).round(dtype)).verdict == "rounding"
        result = exact.check(model, x, other.forward(x).round(dtype))
        assert result.verdict in ("suspect", "wrong") and result.causes[0] == "other GELU"


def test_a_library_function_is_suspect_past_its_allowance_and_wrong_past_its_limit():
    sigmoid = operator("Sigmoid", 1)
    verdicts = [
        exact.check(sigmoid, f32([-18]), f32([observed])).verdict for observed in (0, 1e-4, 1e-3, -5, np.nan)
    ]
    assert verdicts == ["rounding", "suspect", "wrong", "wrong", "wrong"]


@pytest.mark.parametrize(
    ("terms", "observed", "verdict"),
    [
        ([3e38, 3e38, -3e38], np.inf, "suspect"),
        ([3e38, -3e38, 3e38], np.inf, "suspect"),
        ([3e38, 3e38, -3e38], -np.inf, "wrong"),
        ([3e38, 3e38, -3e38], np.nan, "suspect"),  # as Kahan's sum gives
        ([3e38, 3e38, -3e38, -3e38], np.nan, "suspect"),
        ([3e38, 3e38], np.nan, "suspect"),
        ([3e38, 3e38], np.inf, "rounding"),
        ([3e38, 3e38], 3.4028235e38, "wrong"),
        ([1, 2], np.nan, "wrong"),
        ([1, 2], np.inf, "wrong"),
    ],
)
def test_nan_and_infinity(terms, observed, verdict):
    result = total(terms, observed)
    assert result.verdict == verdict
    assert ("overflow" in result.causes) == (verdict != "wrong")


def test_float16_overflow_needs_a_narrow_accumulator():
    result = total([60000, 60000, -60000], np.inf, f16)
    assert result.verdict == "wrong" and "narrow accumulator" in result.causes
    declared = total([60000, 60000, -60000], np.inf, f16, accumulate="float16")
    assert (declared.verdict, declared.causes) == ("suspect", ("overflow",))
