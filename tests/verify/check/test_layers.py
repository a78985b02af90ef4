"""One product: a slice of the bank, every emulated order, and what can be declared."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ml_dtypes import bfloat16, float8_e4m3fn

import exact
from tests.verify.bounds.test_bounds import operands, recipes
from tests.verify.check import bank

f32 = np.float32


def dense(dtype=f32, rows=12, length=200, outputs=30, seed=0):
    rng = np.random.default_rng(seed)
    x, w, b = (rng.normal(size=shape).astype(dtype) for shape in ((rows, length), (outputs, length), outputs))
    return exact.Layer(w, b), x, w, b


@pytest.mark.parametrize(
    "problem",
    [
        ("float32", 100, "normal"),
        ("bfloat16", 100, "heavy"),
        ("float16", 24, "relu"),
        ("float32", 777, "constant"),
        ("bfloat16", 24, "tiny"),
    ],
    ids=str,
)
def test_a_slice_of_the_bank(problem):
    p = bank.Problem(*problem)
    results = [
        (name, cause, exact.check(p.layer, p.x, observed)) for _, name, cause, observed in bank.trials(p)
    ]
    assert [(name, result) for name, cause, result in results if bank.mistake(p, cause, result)] == []
    assert sum(cause is not None for _, cause, _ in results) >= 5


@given(recipes(), st.sampled_from([1, 2, 3, 7, 40, 300]), st.integers(0, 10**6))
def test_no_emulated_order_is_wrong(floats, n, seed):
    x, w, bias = operands(seed, n, floats.format)
    layer = exact.Layer(w, bias)
    declared = exact.Floats(floats.format, floats.accumulate, rounding=floats.rounding)
    assert exact.check(layer, x, layer.forward(x, floats), declared).verdict != "wrong"


@pytest.mark.parametrize("dtype", [f32, bfloat16, np.float64])
def test_one_bad_output_among_many_is_found(dtype):
    layer, x, w, b = dense(dtype, rows=150, outputs=200)
    sums = x.astype(float) @ w.astype(float).T
    observed = (sums.astype(dtype).astype(float) + b.astype(float)).astype(dtype)
    assert exact.check(layer, x, observed).verdict == "rounding"
    row, column = np.unravel_index(abs(np.outer(x[:, -1], w[:, -1]).astype(float)).argmax(), sums.shape)
    observed[row, column] -= x[row, -1] * w[column, -1]
    result = exact.check(layer, x, observed)
    assert (result.verdict, result.worst.index, result.causes[0]) == ("wrong", (row, column), "missing term")
    assert result.worst.exact == layer.forward(x[row])[column].item()
    assert result.worst.ulps == exact.ulps(observed[row], layer.forward(x[row]))[column]


@pytest.mark.parametrize("dtype", [f32, bfloat16])
@pytest.mark.parametrize(
    "spoil",
    [lambda y: y * 1.05, lambda y: y + np.random.default_rng(1).normal(size=y.shape) * 3, lambda y: y[::-1]],
    ids=["scaled", "noisy", "shuffled"],
)
def test_where_no_cause_fits_it_says_so(dtype, spoil):
    layer, x, *_ = dense(dtype)
    result = exact.check(layer, x, spoil(layer.forward(x).round("float64")).astype(dtype))
    assert (result.verdict, result.causes) == ("wrong", ()) and "No known cause fits" in str(result)


def test_richer_data_tells_tf32_from_float16():
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(12, 90)).astype(f32) * f32(1e-4), rng.normal(size=(20, 90)).astype(f32)
    for name in "tf32", "float16", "bfloat16":
        observed = exact.Layer(w).forward(x, exact.Floats(name, "float32", "float32"))
        assert exact.check(exact.Layer(w), x, observed).causes == (f"{name} inputs",)
        assert exact.check(exact.Layer(w), x, observed, f"{name},accumulate=float32,output=float32")


def test_float64_is_judged_against_exact_sums():
    layer, x, w, b = dense(np.float64)
    honest = x @ w.T + b
    assert exact.check(layer, x, honest).verdict == "rounding"
    assert exact.check(layer, x, honest * (1 + 2.0**-47)).verdict == "suspect"
    assert exact.check(layer, x, x.astype(f32).astype(float) @ w.T + b).causes == ("float32 inputs",)


@pytest.mark.parametrize("dtype", [f32, np.float64])
def test_sums_sorted_by_sign_are_rounding(dtype):
    layer, x, w, b = dense(dtype, rows=4, length=3000)
    products = x[:, None] * w

    def loop(terms):
        return np.cumsum(terms, -1)[..., -1]

    for sums in loop(np.sort(products)), loop(products.clip(0)) + loop(products.clip(None, 0)):
        result = exact.check(layer, x, sums + b)
        assert (result.verdict, result.causes) == ("rounding", ("sorted by sign",))
        assert exact.check(layer, x, (sums + b)[::-1] - (x @ w.T)[::-1] + x @ w.T).verdict == "suspect"


def test_a_fault_smaller_than_the_cast_is_not_taken_for_float16_sums():
    rng = np.random.default_rng(0)
    x, w = (rng.uniform(low, low + 1, (rows, 3000)).astype(bfloat16) for rows, low in ((200, 1), (10, 0.5)))
    observed = (np.delete(x, 777, 1).astype(float) @ np.delete(w, 777, 1).astype(float).T).astype(bfloat16)
    assert exact.check(exact.Layer(w), x, observed).causes[0] == "missing term"


@pytest.mark.parametrize("deep", [False, True])
@pytest.mark.parametrize(
    ("wide", "narrow"), [(f32, bfloat16), (f32, np.float16), (np.float64, bfloat16), (np.float64, f32)]
)
def test_a_result_cut_to_a_narrower_format_does_not_hold(wide, narrow, deep):
    layer, x, w, _ = dense(wide)
    net = exact.Net([layer, "tanh", exact.Layer(w[:9, :30])] if deep else [layer])
    observed, name = net.forward(x).round(narrow).astype(wide), np.dtype(narrow).name
    result = exact.check(net, x, observed)
    assert not result and result.causes[0] == f"{name} result" and f"--format {name}" in str(result)
    assert exact.check(net, x, observed, name).verdict == "rounding"


def test_a_widened_fp8_result_is_declared_by_a_recipe():
    layer, x, *_ = dense(float8_e4m3fn)
    observed, recipe = layer.forward(x).round("float8_e4m3fn").astype(f32), "float8_e4m3fn,accumulate=float32"
    result = exact.check(layer, x, observed, "float8_e4m3fn")
    assert not result and recipe in result.explanations["float8_e4m3fn result"]
    assert exact.check(layer, x, observed, recipe)


@pytest.mark.parametrize("wide", [f32, np.float64])
def test_values_that_the_declared_format_lacks_change_no_format(wide):
    layer, x, *_ = dense(bfloat16)
    observed = layer.forward(x).round(wide)
    recipe = f"bfloat16,accumulate=float32,output={np.dtype(wide).name}"
    with pytest.raises(exact.ExactError, match=recipe):
        exact.check(layer, x, observed, "bfloat16")
    assert exact.check(layer, x, observed, recipe)
    assert not exact.check(layer, x, observed.astype(bfloat16).astype(wide), recipe)


@pytest.mark.parametrize("options", [{"format": "tf32"}, {"format": "bfloat16", "tensor_core": "h100"}])
def test_a_format_of_operands_allows_no_narrow_result(options):
    layer, x, *_ = dense(bfloat16)
    observed = layer.forward(x).round(f32)
    assert exact.check(layer, x, observed, **options)
    assert not exact.check(layer, x, observed.astype(bfloat16).astype(f32), **options)


@pytest.mark.parametrize("output", [f32, bfloat16])
def test_a_tensor_core_takes_its_operands_format_from_their_dtype(output):
    layer, x, *_ = dense(float8_e4m3fn, length=512)
    observed = layer.forward(x, exact.Floats("float8_e4m3fn", "float32", output, "h100"))
    result = exact.check(layer, x, observed, tensor_core="h100")
    assert result.verdict == "rounding" and result.assumed.format.name == "float8_e4m3fn"
    assert not exact.check(layer, x, observed * output(1.25), tensor_core="h100")


def test_a_bias_that_overflows_a_narrower_format():
    layer, x = exact.Layer(np.ones((1, 1)), np.array([1e300])), np.ones(1)
    assert exact.check(layer, x, np.zeros(1), accumulate="float64").verdict == "wrong"


def test_flushing_in_a_network_is_not_taken_for_narrow_inputs():
    net = exact.Net([exact.Layer(np.array([[2.0]], f32)), "relu"])
    assert exact.check(net, np.array([2.0**-139], f32), np.zeros(1, f32)).verdict in (
        "rounding",
        "inconclusive",
    )


def test_a_tensor_core_must_be_declared():
    rng = np.random.default_rng(0)
    x, w = (rng.uniform(0, 1, (n, 4096)).astype(np.float16) for n in (6, 8))
    observed = exact.Layer(w).forward(x, exact.Floats("float16", "float32", "float32", "a100"))
    undeclared = exact.check(exact.Layer(w), x, observed)
    assert undeclared.verdict == "suspect" and undeclared.causes[0] == "tensor core"
    declared = exact.check(exact.Layer(w), x, observed, "float16", tensor_core="a100")
    assert declared.verdict == "rounding" and "a100" in str(declared.recipe)


def test_operands_may_be_rounded_or_kept():
    layer, x, *_ = dense()
    for inputs in "bfloat16", "float32":
        result = exact.check(layer, x, layer.forward(x, exact.Floats(inputs, "float32", "bfloat16")))
        assert result.verdict == "rounding" and (result.worst.stored is None) == (inputs == "float32")
    cut = exact.Floats("bfloat16", "float32", cast="toward-zero")
    assert exact.check(layer, x, layer.forward(x, cut)).verdict != "rounding"
    assert exact.check(layer, x, layer.forward(x, cut), cut).verdict == "rounding"


def test_written_values_need_a_format():
    layer = exact.Layer([["0.1", "0.2"]], ["1/3"])
    with pytest.raises(exact.ExactError, match="declare one"):
        exact.check(layer, ["1", "1"], [0.63333333])
    result = exact.check(layer, ["1", "1"], ["0.63333333"], "float32")
    assert (
        result.verdict == "rounding"
        and str(result.worst.exact) == "19/30"
        and "Assumed: float32" in str(result)
    )
    assert exact.check(layer, [1, 1], [float("nan")], "float32").verdict == "wrong"


@pytest.mark.parametrize("dtype", [f32, np.float64])
def test_which_of_two_is_closer(dtype):
    layer, x, *_ = dense(dtype)
    loop, best = layer.forward(x, exact.Floats(dtype)), layer.forward(x).round(dtype)
    result = exact.check(layer, x, loop, other=best)
    assert (result.closer, result.other.verdict, result.distance.closer_at) == ("other", "rounding", 0)
    assert result.other.distance.closer_at == (loop != best).sum()
    assert exact.check(layer, x, best, other=loop).closer == "observed"
    assert exact.check(layer, x, best, other=best).closer == "neither"
    assert exact.check(layer, x, best, other=2 * best).outcome == "fails"


@pytest.mark.parametrize("data", ["normal", "constant", "heavy"])
@pytest.mark.parametrize("format", ["float32", "bfloat16"])
def test_the_justified_tolerance_passes_every_honest_kernel(format, data):
    p = bank.Problem(format, 777, data)
    tolerance = exact.check(p.layer, p.x, p.cast(p.exact)).justified
    assert not tolerance.passes_zeros
    for sums in p.honest.values():
        np.testing.assert_allclose(p.cast(sums).astype(float), p.exact, tolerance.rtol, tolerance.atol)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"observed": np.zeros((30, 12), f32)}, "has shape"),
        ({"observed": np.zeros((12, 30), int)}, "declare one"),
        ({"observed": None}, "give the observed"),
        ({"x": np.zeros((12, 3), f32)}, "shape"),
        ({"x": np.zeros((0, 200), f32), "observed": np.zeros((0, 30), f32)}, "empty"),
        ({"format": "float31"}, "not a float format"),
        ({"tensor_core": "z80"}, "choose from"),
        ({"atol": -1}, "not negative"),
        ({"net": 3}, "cannot load"),
    ],
)
def test_bad_arguments(options, message):
    layer, x, *_ = dense()
    with pytest.raises(exact.ExactError, match=message):
        exact.check(**{"net": layer, "x": x, "observed": np.zeros((12, 30), f32), **options})


def test_an_input_that_is_not_finite_must_show():
    layer, x, w, b = dense()
    finite = x @ w.T + b
    x[1, 2] = np.nan
    assert exact.check(layer, x, x @ w.T + b).verdict == "rounding"
    assert exact.check(layer, x, finite).verdict == "suspect"


def test_a_network_with_a_narrow_accumulator():
    layer, x, w, _ = dense(bfloat16)
    net = exact.Net([layer, "relu", exact.Layer(w[:9, :30])])
    observed = net.forward(x, exact.Floats("bfloat16"))
    assert exact.check(net, x, observed).causes == ("narrow accumulator",)
    assert exact.check(net, x, observed, accumulate="bfloat16").verdict == "rounding"


def test_the_gravest_of_several_outputs_decides():
    layer, x, w, b = dense()
    net = exact.Net([layer, "relu"])
    both = exact.Net(replace(net.graph, outputs=("dense0", "relu1")))
    y = x @ w.T + b
    assert exact.check(both, x, [y, np.maximum(y, 0)]).verdict == "rounding"
    result = exact.check(both, x, {"dense0": y, "relu1": abs(y)})
    assert result.verdict == "wrong" and "relu1" in str(result)
    with pytest.raises(exact.ExactError, match="as a dict"):
        exact.check(both, x, y)
