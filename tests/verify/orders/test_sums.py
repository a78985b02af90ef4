import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import exact
from exact import ExactError, Floats, Order
from exact.verify.orders import search, trace
from tests.formats.oracle import MODES, rounded
from tests.verify.orders.oracle import results, trees

FORMATS = [
    *("float64", "float32", "float16", "bfloat16", "float8_e5m2", "float8_e4m3fn", "float8_e4m3fnuz"),
    *("float4_e2m1fn", "float16+ftz", "float64+ftz", "float16+saturate", "float8_e4m3fn+ftz"),
]


def close_together(format, count, draw):
    """Values within a few precisions of each other: in the middle of the range, or at either end."""
    top = draw(st.sampled_from([format.emax, format.emax, format.emin + 1, 0]))
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    drops = random.integers(0, draw(st.sampled_from([1, 3, format.precision + 3])), count)
    values = np.ldexp(random.uniform(1, 1.75, count) * random.choice([-1, 1], count), top - drops).tolist()
    if format.overflow == "infinity" and random.random() < 0.15:
        values[0] = float(random.choice([math.inf, -math.inf, math.nan]))
    return [rounded(value, format, "toward-zero") for value in values]


@st.composite
def sums(draw):
    format = exact.Format.of(draw(st.sampled_from(FORMATS)))
    floats = Floats(
        format, fma=draw(st.booleans()), rounding=draw(st.sampled_from([*MODES, *["nearest-even"] * 4]))
    )
    biased, n = draw(st.booleans()), draw(st.sampled_from([1, 2, 3, 4, 4, 5, 5]))
    x = close_together(format, n + biased, draw)
    factors = st.sampled_from([1.0, 1.0, 4 / 3, 0.7, 1.9, 0.0] if draw(st.booleans()) else [1.0])
    w = [rounded(draw(factors), format) for _ in range(n)]
    return floats, x[:n], w, x[n] if biased else None


def same(a, b):
    return a == b or (math.isnan(a) and math.isnan(b))


@settings(max_examples=max(settings().max_examples, 300))
@given(sums())
def test_the_recursion_equals_brute_force(case):
    floats, x, w, bias = case
    every = results(floats, x, w, bias)
    numbers = every - {math.nan} or every
    least, greatest, nan = search.exhaustive(search.Sum.of(floats, x, w, bias))
    assert same(least.value, min(numbers)) and same(greatest.value, max(numbers))
    assert (nan is not None) == (math.nan in every)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_extremes_equal_those_of_all_945_trees_in_numpy(dtype):
    def add(tree):
        return terms[tree] if isinstance(tree, int) else add(tree[0]) + add(tree[1])

    random, every = np.random.default_rng(0), list(trees(tuple(range(6))))
    assert len(every) == 945
    for _ in range(5):
        terms = (random.standard_normal(6) * 4 ** random.normal(0, 1.5, 6)).astype(dtype)
        study, values = exact.extremes(terms, dtype, samples=4), [add(tree) for tree in every]
        assert study.proved and (study.least.value, study.greatest.value) == (min(values), max(values))
        assert add(study.least.order.to_tree()) == study.least.value
        assert Floats(dtype, order=study.greatest.order).sum(terms) == study.greatest.value


def test_sixteen_terms_are_exhaustive():
    study = exact.extremes([2**24, -(2**24), *[1] * 14], "float32")
    assert study.proved and study.least.value == 0 and study.greatest.value > 14 == study.exact
    assert (
        exact.Layer([[1] * 16]).forward([2**24, -(2**24), *[1] * 14], study.greatest.recipe)
        == study.greatest.value
    )


def test_infinities_of_both_signs_give_nan():
    study = exact.extremes([60000, 60000, -60000, -60000], "float16")
    assert (study.least.value, study.greatest.value) == (-math.inf, math.inf)
    assert math.isnan(study.nan.value) and math.isnan(study.enclosure[0])
    assert study.trace.overflow.step == 0 and study.trace.overflow.exact == 120000
    assert math.isnan(exact.extremes([60000, -60000] * 20, "float16", samples=0).nan.value)


def test_a_cast_that_overflows_to_nan_is_not_called_proved():
    study = exact.extremes([2**24, -(2**24), 464, 1], Floats("float32", output="float8_e4m3fn"))
    assert not study.proved and study.nan and study.greatest.value == 448


@given(
    st.sampled_from(
        [
            "float32",
            "float16",
            "bfloat16,accumulate=float32",
            "float64,fma",
            "float32+ftz",
            "bfloat16,accumulate=float32,cast=toward-zero,bias=after",
        ]
    ),
    st.sampled_from([*MODES, "stochastic"]),
    st.sampled_from([3, 9, 21, 100]),
    st.data(),
)
@settings(max_examples=max(settings().max_examples // 2, 25))
def test_no_order_leaves_the_enclosure_or_the_true_extremes(recipe, mode, n, data):
    floats = replace(Floats.parse(recipe), rounding=mode)
    x = close_together(floats.format, n, data.draw)
    study = exact.extremes(np.linspace(-1, 1, n), floats, x, bias="0.3", samples=8)
    assert study.proved == (n < 20 and mode != "stochastic")
    values = np.array([*study.sampled, *study.named.values(), study.least.value, study.greatest.value])
    assert not (values < study.least.value).any() and not (values > study.greatest.value).any()
    if not math.isnan(study.enclosure[0]):
        assert ((study.enclosure[0] <= values) & (values <= study.enclosure[1])).all()
    for reached in (study.least, study.greatest):
        replayed = exact.Layer([np.linspace(-1, 1, n)], ["0.3"]).forward(x, reached.recipe)
        assert same(float(replayed[0]), reached.value)


def test_the_search_goes_far_beyond_sampling():
    study = exact.extremes(np.random.default_rng(1).standard_normal(2000).astype(np.float32), "float32")
    assert not study.proved
    assert study.greatest.value - study.least.value > 100 * np.ptp(study.sampled)


def test_written_values_are_kept_apart_from_stored_ones():
    study = exact.extremes(["0.1", "0.2", "-0.3"], "float64")
    assert study.exact == 0 and study.stored == Fraction(1, 2**55) and study.sign.status == "tie"


@pytest.mark.parametrize(
    ("terms", "status"),
    [([1, 2, -2.5], "stable"), ([2**24, 1, -(2**24)], "flips"), ([1, -1], "tie"), ([1, math.inf], "unknown")],
)
def test_the_sign(terms, status):
    sign = exact.extremes(terms, "float32").sign
    assert sign.status == status and (sign.witness is not None) == (status == "flips")
    if sign.witness:
        assert np.sign(sign.witness.recipe.sum(terms)) == sign.found != sign.exact


def test_a_sign_that_nothing_flips_and_no_bound_settles_is_unknown():
    assert exact.extremes([2.0**20, -(2.0**20)] * 15 + [32], "float32").sign.status == "unknown"


def test_a_recipe_whose_own_order_is_narrower_is_not_called_stable():
    study = exact.extremes([256, 1, -256, 0], Floats("float32", order="split:2:bfloat16"))
    assert (study.least.value, study.given.value, study.sign.status) == (1, 0, "flips")


def test_the_trace_shows_where_bits_are_lost():
    lost, cancelled, last = trace([2**24, 1, -(2**24), 1], "float32").lines
    assert (lost.operands, lost.exact, lost.error) == (("term 0", "term 1"), 2**24 + 1, -1)
    assert (lost.lost, lost.absorbed, cancelled.cancelled, last.error) == (1, True, 24, 0)


@pytest.mark.parametrize(
    "order", ["sequential", "lanes:4", "descending", "split:3:bfloat16", Order.random(1)]
)
@pytest.mark.parametrize("fma", [False, True])
def test_the_errors_of_a_trace_add_up(order, fma):
    x, w = np.random.default_rng(2).standard_normal((2, 50)).astype(np.float32)
    found = trace(w, Floats("float32", output="float16", order=order, fma=fma), x, bias=3)
    assert sum(line.error for line in found.lines) == Fraction(found.value) - (exact.array(x) @ w).item() - 3


@pytest.mark.parametrize(
    ("recipe", "terms", "step"),
    [
        ("float16", [1000] * 100, 64),
        ("float16+saturate", [65504, 15, 16], 1),
        ("float16,rounding=toward-zero", [65504, 31, 32], 1),
        ("float16,accumulate=float32", [65504, 65504], 1),
        ("float16", [65504, 15], None),
    ],
)
def test_the_first_step_that_overflows(recipe, terms, step):
    overflow = trace(terms, recipe).overflow
    assert (overflow and overflow.step) == step


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ([[]], {}, "one row of numbers"),
        ([[[1, 2], [3, 4]]], {}, "one row of numbers"),
        ([["one"]], {}, "terms"),
        ([[1], "float31"], {}, "float31"),
        ([[1, 2], "float32", [1]], {}, "one length"),
        ([[1]], {"bias": [1, 2]}, "one bias"),
        ([[1]], {"samples": -1}, "samples"),
        ([[1]], {"samples": 10**9}, "limit"),
        ([[1]], {"decide": "argmax"}, "no argmax"),
        ([exact.Layer([[1]])], {}, "input as x"),
    ],
)
def test_bad_input(arguments, options, message):
    with pytest.raises(ExactError, match=message):
        exact.extremes(*arguments, **options)
