"""The engine against scalar loops, near overflow and underflow too."""

import math
from dataclasses import replace

import gmpy2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

import exact
from exact import ExactError, Floats, Format, Order
from exact.floats import BIAS, ZERO, Step
from tests.floats.oracle import Product, exact_sum, layer
from tests.formats.oracle import MODES, MPFR_MODES, assert_same, context, corner_floats, formats, rounded

ORDERS = (
    *(
        "sequential",
        "reversed",
        "pairwise",
        "halving",
        "kahan",
        "exact",
        "lanes:2",
        "lanes:4",
        "split:3",
        "blocks:4",
    ),
    *(
        "split:2/lanes:2",
        "tail:4/lanes:4",
        "blocks:3/reversed",
        "ascending",
        "descending/pairwise",
        "split:2/ascending",
    ),
)
MANY = settings(max_examples=max(settings().max_examples, 400))
common = st.sampled_from(["float32", "float32", "float64", "bfloat16", "float16"]).map(Format.of)
with_nan = common | formats.filter(lambda format: format.has_nan)
modes = st.just("nearest-even") | st.sampled_from(MODES)
seeds = st.integers(0, 2**32)


@st.composite
def recipes(draw):
    format = draw(common | formats)
    accumulate = draw(st.just(format).filter(lambda format: format.has_nan) | with_nan)
    return Floats(
        format,
        accumulate,
        draw(st.just(accumulate) | with_nan),
        order=draw(st.sampled_from(ORDERS)),
        fma=draw(st.booleans()),
        bias=draw(st.sampled_from(["first", "last", "after"])),
        rounding=draw(modes),
        cast=draw(st.none() | modes),
    )


def operands(rng, floats, terms):
    """Products land near 1, or near the accumulator's overflow or underflow; some cancel."""
    format, wide = floats.format, floats.accumulate
    near = rng.choice([0, wide.emax, wide.emin, wide.emin - wide.precision + 2])
    half = np.clip(near // 2 if rng.random() < 0.5 else near, format.emin - 2, format.emax)
    x = corner_floats(rng, format, (2, terms), half)
    w = corner_floats(rng, format, (3, terms), np.clip(near - half, format.emin - 2, format.emax))
    if rng.random() < 0.3:
        x[:, -1], w[:, -1] = -x[:, 0], w[:, 0]
    return x, w, corner_floats(rng, wide, 3, near) if rng.random() < 0.7 else None


@MANY
@given(recipes(), st.integers(1, 11), seeds)
def test_recipes_match_the_scalar_loop(floats, terms, seed):
    x, w, bias = operands(np.random.default_rng(seed), floats, terms)
    got = floats.dot(x, w, bias)
    assert got.dtype == floats.output.dtype
    assert_same(got, layer(floats, x, w, bias), floats)
    assert_same(floats.trace(x[0], w[0], None if bias is None else bias[0]).values[-1], got[0, 0])


def random_program(rng, terms, own_formats):
    """Any op, format and fusing at each node, with values that are read again."""
    waiting, steps = [*range(terms), BIAS, ZERO], []
    while len(waiting) > 1:
        op = str(rng.choice(["add", "add", "add", "subtract", "round", "exact"]))
        count = {"round": 1, "exact": rng.integers(1, min(len(waiting), 4) + 1)}.get(op, 2)
        taken = [waiting.pop(rng.integers(len(waiting))) for _ in range(count)]
        if steps and count > 1 and rng.random() < 0.2:
            waiting.append(taken[place := rng.integers(count)])
            taken[place] = terms + rng.integers(len(steps))
        format = own_formats[rng.integers(len(own_formats))]
        waiting.append(terms + len(steps))
        steps.append(Step(op, tuple(taken), format, (None, True, False)[rng.integers(3)]))
    return Order.from_steps(steps, terms)


@MANY
@given(recipes(), st.lists(st.none() | with_nan, min_size=1, max_size=3), st.integers(1, 7), seeds)
def test_programs_with_mixed_steps_match_the_scalar_loop(floats, own_formats, terms, seed):
    rng = np.random.default_rng(seed)
    floats = replace(floats, order=random_program(rng, terms, own_formats))
    x, w, bias = operands(rng, floats, terms)
    assert_same(floats.dot(x, w, bias), layer(floats, x, w, bias), floats)
    assert Floats.parse(str(floats)) == floats


@pytest.mark.parametrize("wide", ["float32", "float64"])
@pytest.mark.parametrize("narrow", ["float32", "tf32", "bfloat16", "float16", "float8_e5m2", "e8m40"])
@pytest.mark.parametrize("mode", MODES)
def test_a_tie_broken_from_far_below_is_rounded_once(wide, narrow, mode):
    """Any route through a wider format would lose the small term, and then see a tie."""
    unit = Format.of(narrow).unit_roundoff
    x = [
        [sign * (1 + odd * unit), side * 2.0**-90]
        for sign in (1, -1)
        for odd in (1, 2, 3)
        for side in (1, -1)
    ]
    for head in "unfused", "fma", "exact":
        floats = Floats(wide, order=f"{head}(bias,round(0))@{narrow}", rounding=mode)
        for large, small in x:
            expected = layer(floats, [[small]], [[1]], [large])
            assert_same(floats.dot([[small]], [[1]], [large]), expected, floats)
            fused = replace(floats, order=f"{head}(bias,0)@{narrow}")
            assert_same(fused.dot([[large]], [[1]], [small]), expected, fused)


@MANY
@given(common, common, st.sampled_from(list(MPFR_MODES)), st.booleans(), seeds)
def test_the_plain_loop_matches_mpfr(format, accumulate, mode, fma, seed):
    floats, unit = Floats(format, accumulate, accumulate, fma=fma, rounding=mode), context(accumulate, mode)
    rng = np.random.default_rng(seed)
    x, w, bias = operands(rng, floats, 12)
    x, w = (floats.lift(side).astype(float) for side in (x, w))
    bias = floats.rounded(np.zeros(3) if bias is None else bias, accumulate).astype(float)
    expected = np.empty((2, 3))
    for i, j in np.ndindex(2, 3):
        total = gmpy2.mpfr(bias[j])
        for a, b in zip(map(gmpy2.mpfr, x[i]), map(gmpy2.mpfr, w[j]), strict=True):
            total = unit.fma(a, b, total) if fma else unit.add(total, unit.mul(a, b))
        expected[i, j] = total
    assert_same(floats.dot(x, w, bias), expected, floats)


@given(recipes(), st.integers(1, 9), seeds)
def test_a_sum_is_a_dot_product_with_ones(floats, terms, seed):
    x = corner_floats(np.random.default_rng(seed), floats.accumulate, (4, terms))
    same = replace(floats, format="float64", output=floats.accumulate)
    expected = same.dot(floats.rounded(x, floats.accumulate), np.ones((1, terms)))[:, 0]
    assert_same(floats.sum(x), expected, floats)


@given(recipes(), st.integers(1, 9), seeds)
def test_each_traced_step_is_one_rounding_of_its_operands(floats, terms, seed):
    floats = replace(floats, cast=None)
    x, w, bias = operands(np.random.default_rng(seed), floats, terms)
    trace = floats.trace(x[0], w[0], 0.5 if bias is None else bias[0])
    values = [*map(Product, trace.x.tolist(), trace.w.tolist()), *trace.values.tolist(), 0.0, trace.bias]
    for step, value in zip(trace.steps, trace.values, strict=True):
        parts = [values[i] for i in step.operands]
        parts = [parts[0], -parts[1]] if step.op == "subtract" else parts
        assert_same(value, rounded(exact_sum(parts, floats.rounding), step.format, floats.rounding))


def numpy_loop(x, w, bias):
    total = bias
    for i in range(x.shape[-1]):
        total = total + x[..., :, None, i] * w[..., None, :, i]
    return total


@pytest.mark.parametrize("name", ["float32", "float64", "bfloat16", "float16"])
@pytest.mark.parametrize(
    ("x_shape", "w_shape"),
    [
        ((1, 5), (1100, 5)),
        ((700, 5), (1, 5)),
        ((37, 19), (301, 19)),
        ((301, 3), (9, 3)),
        ((2, 3, 7), (17, 7)),
        ((333, 1, 20), (333, 1, 20)),
        ((70, 2, 4), (70, 3, 4)),
        ((3, 20, 4), (3, 33, 4)),
        ((5, 1, 2, 3, 4), (3, 2, 6, 4)),
        ((6, 4), (2, 5, 4)),
        ((40_000, 3), (13, 3)),
        ((2, 30_000, 9), (2, 10, 9)),
        ((70_000, 1, 7), (70_000, 1, 7)),
        ((0, 4), (3, 4)),
        ((2, 0, 1, 4), (1, 3, 4)),
    ],
)
def test_every_layout_matches_the_numpy_loop(name, x_shape, w_shape):
    floats, rng = Floats(name), np.random.default_rng(0)
    x, w, bias = (floats.lift(rng.standard_normal(shape)) for shape in (x_shape, w_shape, w_shape[-2]))
    expected, constant = numpy_loop(x, w, bias), exact.array(w)
    for weights in (w, np.ascontiguousarray(w.mT).mT, constant, constant):
        assert_same(floats.dot(x, weights, bias), expected)
    each = floats.lift(rng.standard_normal(expected.shape))
    assert_same(floats.dot(np.asfortranarray(x), w, each), numpy_loop(x, w, each))


@pytest.mark.parametrize(
    "order", ["kahan", "exact", "h100", "random:3", "descending", "split:3:bfloat16/lanes:2"]
)
def test_paired_and_single_sums_equal_the_layer(order):
    floats, rng = Floats("float16", "float32", "float32", order, fma=True), np.random.default_rng(0)
    x, w = rng.standard_normal((21, 40)), rng.standard_normal((21, 40))
    whole = floats.dot(x, w)
    assert_same(floats.dot(x[:, None], w[:, None])[:, 0, 0], whole.diagonal())
    assert_same(floats.dot(x[4], w), whole[4])
    assert_same(floats.dot(x, w[:2]), whole[:, :2])
    assert_same(floats.dot(x[4], w.reshape(3, 7, 40)), whole[4].reshape(3, 7))


def test_outputs_follow_their_own_orders():
    rng, orders = np.random.default_rng(0), ["sequential", "lanes:4", Order.random(1).explicit(30)]
    x, w, bias = rng.standard_normal((5, 30)), rng.standard_normal((7, 30)), rng.standard_normal(7)
    each = np.array([Floats("float32", order=order).dot(x, w, bias) for order in orders])
    for which in (rng.integers(0, 3, (5, 7)), rng.integers(0, 3, 7), rng.integers(0, 3, (5, 1))):
        floats = Floats("float32", order=Order.per_output(orders, which))
        assert_same(floats.dot(x, exact.array(w), bias), np.choose(which, each))
        assert floats.positional == (which.ndim == 2)
    with pytest.raises(ExactError, match="5×1 outputs"):
        floats.dot(x[:4], w)


@pytest.mark.parametrize("recipe", ["bfloat16,rounding=stochastic,seed=5", "float32,lanes:8,fma"])
def test_threads_change_nothing(recipe):
    rng, floats = np.random.default_rng(0), Floats.parse(recipe)
    x, w = rng.standard_normal((900, 64)), rng.standard_normal((600, 64))
    with threadpool_limits(1):
        alone = floats.dot(x, w)
    with threadpool_limits(3):
        assert_same(floats.restarted().dot(x, w), alone)


@pytest.mark.parametrize("name", ["bfloat16", "e11m7"])
def test_stochastic_sums_do_not_stagnate(name):
    floats, ones = Floats(name, rounding="stochastic"), np.ones((200, 1024))
    assert set(Floats(name).sum(ones).tolist()) == {256}
    totals = floats.sum(ones).astype(float)
    assert abs(totals.mean() - 1024) < 12 and totals.std() > 20
    assert_same(floats.restarted().sum(ones), totals)
    assert (replace(floats, seed=1).sum(ones) != totals).mean() > 0.8


def test_a_long_sum_matches_cumsum():
    x = np.random.default_rng(0).standard_normal(300_000, np.float32)
    assert Floats("float32").sum(x) == np.cumsum(x)[-1]
    assert Floats("float64", order="exact").sum(x) == math.fsum(x.tolist())


def test_an_empty_sum_is_its_bias():
    floats = Floats("float16")
    assert_same(floats.dot(np.zeros((2, 0)), np.zeros((3, 0)), [1, 2, 3]), [[1, 2, 3]] * 2)
    assert_same(floats.sum(np.zeros((2, 0))), [0.0, 0.0])
    assert floats.dot(np.zeros((2, 0)), np.zeros((3, 0)), np.ones(3, np.float16)).flags.writeable


@pytest.mark.parametrize(
    ("settings", "expected"),
    [("bias=first", -0.0), ("bias=last", 0.0), ("bias=after", 0.0), ("bias=last,rounding=down", -0.0)],
)
def test_a_late_bias_is_added_to_an_empty_sum_of_plus_zero(settings, expected):
    assert_same(Floats.parse(f"float32,{settings}").dot([], [[]], [-0.0]), [expected])


@pytest.mark.parametrize("terms", [2, 4])
def test_an_unfused_product_rounds_to_the_accumulator_in_a_part_of_any_length(terms):
    floats = Floats("float32", output="float64", order="split:2:float64@float64")
    x = [1 + 2**-23] + [0] * (terms - 1)
    assert floats.dot(x, [x]) == 1 + 2**-22


def test_a_lone_product_is_fused_with_a_bias_that_comes_last():
    x = 1 + 2**-12
    assert Floats("float32", fma=True, bias="last").dot([x], [[x]], [-1]) == 2**-11 + 2**-24


@pytest.mark.parametrize(
    "shapes", [((3,), (2, 4), None), ((3,), (3,), None), ((3,), (2, 3), (3,)), ((2, 1, 3), (3, 1, 3), None)]
)
def test_shapes_that_do_not_fit_are_refused(shapes):
    with pytest.raises(ExactError, match="shape"):
        Floats("float32").dot(*(shape and np.ones(shape) for shape in shapes))
