from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import exact
from exact import Layer, Net, diff, lora
from tests.verify.equivalence.samples import (
    Draft,
    chain,
    convnet,
    convnet_weights,
    mlp,
    moved_channels,
    normal,
    nudged,
)

BF16 = ml_dtypes.bfloat16
FORMATS = [BF16, np.float16, np.float32, np.float64]
EPSILON = float(np.float32(1e-5))
seeds = st.integers(0, 2**32).map(np.random.default_rng)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def blamed(result):
    assert result.verdict == "wrong"
    return [tensor.name for tensor in result.off]


def doubted(result):
    """Weights that are off by too little to show at the outputs."""
    assert result.verdict == "inconclusive"
    return [tensor.name for tensor in result.off]


def normed_layer(rng, dtype, outputs=6, inputs=5):
    """w, b, gamma, beta, mean, variance; with a bias that cancels."""
    w, b, gamma = rng.standard_normal((outputs, inputs)), *rng.standard_normal((2, outputs))
    mean, variance = 20 * rng.standard_normal(outputs), rng.uniform(0.05, 2, outputs)
    return [v.astype(dtype) for v in (w, b, gamma, (mean - b) * gamma / np.sqrt(variance), mean, variance)]


def folded(w, b, gamma, beta, mean, variance, style=0, epsilon=EPSILON):
    root = np.sqrt(variance + w.dtype.type(epsilon))
    s = gamma * (w.dtype.type(1) / root) if style else gamma / root
    bias = [(b - mean) * s + beta, b * s + (beta - mean * s), (b - mean) / root * gamma + beta][style]
    return w * s[:, None] if style < 2 else w * gamma[:, None] / root[:, None], bias


def unfolded(*parts):
    return ("Dense", *parts[:2]), ("BatchNormalization", *parts[2:])


def test_a_lora_merge_loses_the_update():
    w, down, up = (np.array(v, BF16) for v in ([[1, -1]], [[1, 0]], [[2**-9]]))
    result = diff(lora(w, down, up), Layer(w + (up @ down).astype(BF16)), [1, 1])
    assert (result.verdict, str(result.format), result.lost) == ("inconclusive", "bfloat16", 1)
    assert result.split.exact == (2**-9, 0)
    parts = result.split.algebra, result.split.weight_rounding, result.split.evaluation_rounding
    assert [part.at_worst for part in parts] == [0, -(2**-9), 0]
    assert (result.tensors[0].update.erased, result.tensors[0].update.changed) == (1, 1)
    assert "under half of the update" in result.reason and "100%" in str(result)


@pytest.mark.parametrize("dtype", FORMATS)
def test_lora_merges_right_and_wrong(rng, dtype):
    w, down, up = (rng.normal(0, 0.05, shape).astype(dtype) for shape in ((24, 32), (4, 32), (24, 4)))
    last = Layer(rng.standard_normal((3, 24)).astype(dtype))
    before = Net([lora(w, down, up, 1.5), "relu", last])

    def merged(scale):
        return w + (up @ down).astype(dtype) * dtype(scale)

    result = diff(before, [Layer(merged(1.5)), "relu", last])
    assert result.verdict == "rounding"
    update = exact.array(up) @ down * Fraction(3, 2)
    error = merged(1.5) - (update + w)
    assert result.lost == pytest.approx(float(((error**2).sum() / (update**2).sum()).item()) ** 0.5)
    wrong = diff(before, [Layer(merged(1.25)), "relu", last])
    assert blamed(wrong) == ["0.weight"]
    assert wrong.off[0].update.applied == pytest.approx(1.25 / 1.5, abs=0.01)


@settings(max_examples=40)
@given(seeds, st.sampled_from(FORMATS), st.integers(0, 2))
def test_every_honest_batchnorm_fold_is_within_the_bound(rng, dtype, style):
    parts = normed_layer(rng, dtype)
    before, after = chain((1, 5), *unfolded(*parts)), Layer(*folded(*parts, style))
    assert diff(before, after, np.ones(5), format=np.dtype(dtype)).verdict == "rounding"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_forgotten_epsilon_shows_in_its_own_layer_even_with_no_activation_after(rng, dtype):
    first, second = normed_layer(rng, dtype, 200, 5), normed_layer(rng, dtype, 4, 200)
    first[-1][:] = 1
    before = chain((1, 5), *unfolded(*first), *unfolded(*second))
    assert diff(before, [Layer(*folded(*first)), Layer(*folded(*second))]).verdict == "rounding"
    after = [Layer(*folded(*first, epsilon=0)), Layer(*folded(*second))]
    assert blamed(diff(before, after)) == ["0.weight", "0.bias"]


def test_a_batchnorm_may_be_folded_into_the_next_layer(rng):
    (w, b), v, ones = (normal(rng, 40, 5), normal(rng, 40)), normal(rng, 3, 40), np.ones(40, np.float32)
    before = chain((1, 5), *unfolded(w, b, ones, 0 * ones, 0 * ones, ones), ("Dense", v))
    assert diff(before, [Layer(w, b), Layer(v / np.sqrt(np.float32(1 + 1e-5)))]).verdict == "rounding"


def test_a_bias_left_unscaled_is_pointed_at_and_the_parts_add_up():
    before = chain((1,), ("Dense", [[3.0]], [1.0]), ("Mul", 2.0))
    result = diff(before, Layer([[6.0]], [1.0]), [1])
    assert blamed(result) == ["0.bias"]
    (weight,) = result.off[0].weights
    assert (weight.index, weight.value, weight.expected) == ((0,), 1, 2)
    assert (result.split.exact, result.split.algebra.at_worst) == ((8, 7), -1)
    assert result.counterexample.tolist() == [1]


def test_the_parts_add_up_to_what_floats_give(rng):
    parts = normed_layer(rng, np.float32)
    w, b = folded(*parts)
    w[2, 3] *= np.float32(1.0001)
    before, after, x = chain((1, 5), *unfolded(*parts)), Layer(w, b), normal(rng, 7, 5)
    result = diff(before, after, x)
    split, floats = result.split, exact.Floats("float32")
    assert [weight.index for weight in result.off[0].weights] == [(2, 3)]
    gaps = after.forward(x, floats).astype(float) - before.forward(x, floats)
    assert (split.total.at_worst, split.total.largest) == (gaps[split.worst], np.abs(gaps).max())
    three = split.algebra, split.weight_rounding, split.evaluation_rounding
    assert sum(part.at_worst for part in three) == pytest.approx(split.total.at_worst, rel=1e-12)
    assert split.algebra.largest == pytest.approx(np.abs(x[:, 3] * w[2, 3]).max() * 1e-4, rel=0.01)


def test_a_dropped_bias_is_an_error_in_its_layer(rng):
    w, b, v = normal(rng, 4, 3), normal(rng, 4), normal(rng, 2, 4)
    result = diff(mlp([(w, b), (v,)]), mlp([(w,), (v,)]))
    assert (result.verdict, result.off[0].layer, result.off[0].off) == ("wrong", "dense0 (Dense)", 4)
    assert result.split.weight_rounding is None


@pytest.mark.parametrize("activation", ["relu", "leaky_relu", "silu", "softmax"])
def test_a_weight_that_no_fold_touches_may_not_move_but_may_be_cast(rng, activation):
    layers = [(normal(rng, 8, 6), normal(rng, 8)), (normal(rng, 2, 8), normal(rng, 2))]
    before = mlp(layers, activation)
    assert diff(before, before).verdict == "equal"
    result = diff(before, nudged(before, "0.weight", 7))
    assert (doubted(result), result.off[0].weights[0].index) == (["0.weight"], (1, 1))
    for dtype in (np.float16, BF16, ml_dtypes.float8_e4m3fn):
        cast = mlp([[v.astype(dtype) for v in layer] for layer in layers], activation)
        assert diff(before, cast).verdict == "rounding"


def test_shuffled_and_rescaled_channels_are_followed(rng):
    parts = convnet_weights(rng)
    before = convnet(*parts)
    moved = moved_channels(rng, *parts, lambda n: rng.uniform(0.2, 5, n).astype(np.float32))
    result = diff(before, convnet(*moved))
    assert result.verdict == "rounding"
    assert "reordered and rescaled" in result.notes[0]
    assert (
        diff(before, convnet(*moved_channels(rng, *parts, lambda n: np.full(n, 4, np.float32)))).verdict
        == "equal"
    )
    shuffled = convnet(*moved_channels(rng, *parts, lambda n: np.ones(n, np.float32)))
    assert doubted(diff(before, nudged(shuffled, "conv3.1", 40))) == ["conv3.1"]


def test_a_wrong_factor_is_not_passed_on_to_the_next_layer(rng):
    w, v = normal(rng, 9, 9), normal(rng, 1, 9)
    assert blamed(diff(mlp([(w,), (v,)]), mlp([(w * np.float32(1.5),), (v,)]))) == ["0.weight"]


def test_branches_may_be_listed_in_another_order(rng):
    gate, up = normal(rng, 4, 3), normal(rng, 4, 3)
    a, b = Draft(3), Draft(3)
    a("Mul", a("Relu", a("Dense", "x", gate)), a("Tanh", a("Dense", "x", up)))
    b("Mul", b("Tanh", b("Dense", "x", up.astype(np.float16))), b("Relu", b("Dense", "x", gate)))
    assert diff(a.net(), b.net(), format="float16").verdict == "rounding"


def test_networks_that_do_not_line_up(rng):
    layers = [(normal(rng, 4, 3),), (normal(rng, 2, 4),)]
    for other in ("gelu_tanh", "identity"):
        result = diff(mlp(layers, "gelu"), mlp(layers, other))
        assert (result.verdict, result.tensors) == ("wrong", ())
        assert "do not line up" in result.reason
    half = chain((1,), ("Mul", 0.5), "Tanh", ("Mul", 0.5), ("Add", 0.5))
    assert diff(chain((1,), "Sigmoid"), half).verdict == "inconclusive"
    w, v = layers[0][0], layers[1][0]
    padded = mlp([(np.vstack([w, w[:1] + 1]),), (np.hstack([v, 0 * v[:, :1]]),)])
    assert doubted(diff(padded, nudged(mlp(layers), "0.weight", 0))) == ["0.weight"]  # zeros are passed over


def test_a_wrong_weight_that_nothing_reads_is_no_error():
    assert diff(mlp([([[1], [2]],), ([[1, 0]],)]), mlp([([[1], [5]],), ([[1, 0]],)])).verdict == "equal"


def test_a_float_run_that_overflows_is_shown_as_it_is():
    net = Layer(np.array([[60000, 60000]], np.float16))
    result = diff(net, net, [1, 1], floats="float16")
    assert (result.verdict, result.split.floats) == ("equal", (np.inf, np.inf))
    assert "inf" in str(result)


def test_inputs_that_were_drawn_outside_the_domain_are_replaced(rng):
    w = normal(rng, 2, 2)
    result = diff(*(chain((2,), ("Dense", v), "Log") for v in (w, w.astype(np.float16))), format="float16")
    assert (result.verdict, result.split.inputs) == ("rounding", 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": [1, 2, 3]}, "shape"),
        ({"inputs": np.zeros((0, 2))}, "1 or more"),
        ({"inputs": [np.nan, 1]}, "finite"),
        ({"box": 1}, "box"),
        ({"format": "float7"}, "float7"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(exact.ExactError, match=message):
        diff(Layer([[1, 2]]), Layer([[1, 2]]), **options)


def test_lora_checks_its_shapes():
    with pytest.raises(exact.ExactError, match=r"give \(rank, 2\) and \(1, rank\)"):
        lora([[1, 2]], [[1], [2]], [[1]])


def test_the_bounds_in_the_manual():
    def bounds(before, after, u):
        return {tensor.name: tensor.weights[0].bound / u for tensor in diff(before, after).off}

    w, b, gamma, beta, mean, variance = (np.array([v], np.float32) for v in (3, 5, 7, 11, 13, 4))
    before = chain((1, 1), *unfolded(w[None], b, gamma, beta, mean, variance))
    found = bounds(before, Layer(0 * w[None], 0 * b), 2**-24)
    assert found["0.weight"] == pytest.approx(5.5 * 10.5, rel=0.01)
    assert 6 < found["0.bias"] / (18 * 3.5 + 11) < 8
    w, down, up = (np.array([[v]], BF16) for v in (100, 3, 5))
    found = bounds(lora(w, down, up, 3), Layer(0 * w), 2**-8)
    assert found["0.weight"] == pytest.approx(100 + 3 * 45, rel=0.01)


def test_a_difference_that_the_drawn_inputs_miss_is_still_measured():
    result = diff(mlp([([[1]], [-500]), ([[1]],)]), Layer([[0]]))
    assert (result.verdict, result.counterexample.item() > 500) == ("wrong", True)
    assert result.split.exact[0] > result.split.exact[1] == 0


def test_a_factor_moved_between_two_tensors_is_not_called_wrong(rng):
    gamma, w, s = normal(rng, 16), normal(rng, 16, 16), rng.uniform(0.9, 1.1, 16).astype(np.float32)
    before = chain((16,), ("Mul", gamma), ("Dense", w))
    result = diff(before, chain((16,), ("Mul", gamma / s), ("Dense", w * s)))
    assert result.verdict == "inconclusive" and "moved from one tensor" in result.reason
    assert diff(before, chain((16,), ("Mul", gamma / s), ("Dense", w * s * 1.00001))).verdict == "wrong"


def test_a_mild_rescaling_is_not_called_wrong(rng):
    w, v, s = normal(rng, 6, 4), normal(rng, 3, 6), rng.uniform(0.9, 1.1, 6).astype(np.float32)
    result = diff(mlp([(w,), (v,)]), mlp([(w * s[:, None],), (v / s,)]))
    assert result.verdict == "inconclusive" and "rescaled" in result.reason
    assert diff(mlp([(w,), (v,)]), mlp([(w * s[:, None],), (v * s,)])).verdict == "wrong"
