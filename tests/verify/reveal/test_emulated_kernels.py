"""Kernels whose steps are known, because we wrote them."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import exact
from exact import ExactError, Floats, Order
from exact.floats import Step
from exact.verify.reveal import NotATreeError, compare, examine, kernels
from tests.formats.oracle import assert_same

WIDE = exact.Format.of("float64")


def mixed_tree(n, random, wide):
    """A random tree whose steps are fused or not, and narrow, wide, or wide and then cast."""
    nodes, steps = list(range(n)), []
    while len(nodes) > 1:
        pair = tuple(nodes.pop(random.integers(len(nodes))) for _ in range(2))
        kind = random.integers(3) if wide else 0
        steps.append(Step("add", pair, WIDE if kind else None, bool(random.integers(2))))
        if kind == 2:
            steps.append(Step("round", (n + len(steps) - 1,)))
        nodes.append(n + len(steps) - 1)
    return Order.from_steps(steps, n)


@given(st.sampled_from(["float32", "float64"]), *map(st.integers, (1, 1, 1, 0), (3, 4, 24, 2**32)))
def test_random_recipes_are_found_output_by_output(format, batch, rows, n, seed):
    random = np.random.default_rng(seed)
    orders = [mixed_tree(n, random, format == "float32") for _ in range(3)]
    hidden = Floats(format, order=Order.per_output(orders, random.integers(3, size=(batch, rows))))
    recipe = exact.reveal(hidden.dot, *kernels.operands(batch, rows, n, format, seed))
    for _ in range(20):
        x, w = (random.standard_normal((size, n)).astype(format) for size in (batch, rows))
        assert_same(recipe.dot(x, w), hidden.dot(x, w))
    assert compare(recipe, hidden).outcome != "fails"


@pytest.mark.parametrize(
    "text",
    [
        "float32,order=lanes:8(halving),fma",
        "float32,accumulate=float64,order=reversed",
        "float32,accumulate=float64,output=float64,order=pairwise",
        "float32,order=split:3:float32/sequential@float64,fma",
        "float32+ftz,order=tail:4/lanes:4",
        "float64,order=random:5,fma",
    ],
)
def test_named_recipes(text):
    hidden, (x, w) = Floats.parse(text), kernels.operands(2, 3, 45, text[:7], 0)
    recipe = exact.reveal(hidden.dot, x, w)
    assert (recipe.format, recipe.output) == (hidden.format, hidden.output)
    assert compare(recipe, hidden).outcome != "fails"


def test_one_output_that_differs_in_one_fused_step_is_not_lost_in_its_group():
    n, table = 300, np.zeros((4, 50), int)
    steps = list(Order("sequential").steps(n))
    steps[7] = steps[7]._replace(fused=True)
    table[3, 31] = 1
    hidden = Floats("float32", order=Order.per_output(["sequential", Order.from_steps(steps, n)], table))
    found = examine(hidden.dot, *kernels.operands(4, 50, n, "float32", 0))
    assert sorted((v.outputs, v.fused) for v in found.variants) == [(1, 1), (199, 0)]
    assert compare(found, hidden).same


def test_a_software_fma_that_rounds_twice_is_told_from_a_true_one():
    def twice(x, w):
        total = np.float32(0)
        for a, b in zip(x.tolist(), w.tolist(), strict=True):
            total = np.float32(float(total) + a * b)
        return total

    x, w = np.float32([2**-60, 1 + 2**-12]), np.float32([1, 1 + 2**-12])
    assert (
        exact.reveal(twice, x, w).dot(x, w[None])
        == twice(x, w)
        != Floats("float32", fma=True).dot(x, w[None])
    )


@pytest.mark.parametrize("n", [1, 2, 37])
def test_a_float64_result_of_float32_terms_replays(n):
    def total(x):
        return np.cumsum(
            np.cumsum(x, dtype=np.float32)[n // 2 : n // 2 + 1].tolist() + x[n // 2 + 1 :].tolist()
        )[-1]

    def dot(x, w):
        return np.cumsum(x.astype(np.float64) * w)[-1]

    x, w = kernels.operands(None, None, n, "float32", 0)
    sums, dots = exact.reveal(total, x), exact.reveal(dot, x, w)
    for x in np.random.default_rng(1).standard_normal((20, n)).astype(np.float32):
        assert sums.sum(x) == total(x) and dots.dot(x, w[None]) == dot(x, w)


@pytest.mark.parametrize("seed", range(6))
def test_a_kernel_that_skips_zeros_or_flushes_only_its_result_is_no_tree(seed):
    def skipping(x, w):
        terms = (x * w)[x != 0]
        return Floats("float32", order="lanes:8").sum(np.append(terms, np.zeros(37 - len(terms))))

    def flushing(x, w):
        return (y := np.cumsum(x * w)[-1]) * (abs(y) >= 2.0**-126)

    for kernel, n in ((skipping, 37), (flushing, 3)):
        assert examine(kernel, *kernels.operands(None, None, n, "float32", 0), seed=seed).recipe is None


@pytest.mark.parametrize("step", [0, 77, 300, 600])
@pytest.mark.parametrize("fma", [False, True])
def test_one_odd_step_is_not_lost_among_the_tests_that_share_its_query(step, fma):
    steps = list(Order("lanes:300(pairwise)").steps(900))
    for odd in ({"fused": not fma}, {"format": WIDE}):
        order = Order.from_steps([*steps[:step], steps[step]._replace(**odd), *steps[step + 1 :]], 900)
        hidden = Floats("float32", order=order, fma=fma)
        found = examine(hidden.dot, *kernels.operands(1, 1, 900, "float32", 0))
        assert compare(found, hidden).outcome != "fails"


def test_the_sign_of_a_zero_sum():
    zeros = np.full(5, -0.0)
    for kernel in (lambda x: np.cumsum(x)[-1], lambda x: np.cumsum([0.0, *x])[-1]):
        assert_same(exact.reveal(kernel, np.ones(5)).sum(zeros), kernel(zeros))


@pytest.mark.parametrize("name", ["sequential", "reversed", "pairwise", "lanes:16", "random:0", "shuffled"])
def test_no_order_takes_quadratically_many_calls(name):
    n = 512
    order = Order.tree(np.random.default_rng(0).permutation(n).tolist()) if name == "shuffled" else name
    found = examine(Floats("float64", order=order).sum, np.ones(n))
    assert found.recipe and found.calls < n * (7 if name in ("random:0", "shuffled") else 2.5)


def test_outputs_share_the_calls():
    found = examine(
        Floats("float32", order="lanes:8", fma=True).dot, *kernels.operands(2, 300, 256, "float32", 0)
    )
    assert found.recipe and found.calls < 150


def test_a_kernel_may_overwrite_its_inputs_and_the_users_are_untouched():
    def kernel(x, w):
        x *= w
        return np.cumsum(x)[-1]

    x, w = np.arange(1.0, 9), np.full(8, 3.0)
    assert compare(exact.reveal(kernel, x, w), "float64").same
    assert x.tolist() == list(range(1, 9))


@pytest.mark.skipif(np.finfo(np.longdouble).nmant <= 52, reason="long double is float64 here")
def test_an_accumulator_wider_than_float64_is_refused():
    with pytest.raises(NotATreeError, match="wider than float64"):
        exact.reveal(lambda x: float(np.cumsum(x, dtype=np.longdouble)[-1]), np.ones(9))


def shuffling(random=np.random.default_rng(0)):  # noqa: B008
    return lambda x: np.cumsum(random.permutation(x))[-1]


def changing(calls=itertools.count()):  # noqa: B008
    return lambda x: np.cumsum(x if next(calls) < 100 else x[::-1])[-1]


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (shuffling(), "changed between two calls"),
        (changing(), "not a fixed tree"),
        (lambda x: np.float32(math.fsum(x)), "more than two terms.*order=exact"),
        (Floats("float32", order="kahan").sum, "order=kahan"),
        (lambda x: np.cumsum(np.sort(x))[-1], "not a fixed tree"),
        (lambda x: np.cumsum(x if (x != 0).all() else x[::-1])[-1], "not a fixed tree"),
        (lambda x: np.cumsum(x if (abs(x) < 30).all() or x.max() > 1e30 else x[::-1])[-1], "misses"),
        (Floats("tf32").sum, "fewer than 24 bits"),
        (Floats("float32", rounding="toward-zero").sum, "not a fixed tree"),
    ],
)
def test_what_is_not_a_fixed_tree_is_called_so(kernel, message):
    with pytest.raises(NotATreeError, match=message):
        exact.reveal(kernel, np.ones(40, np.float32))


@pytest.mark.parametrize(
    ("kernel", "x", "w", "message"),
    [
        ("dot", np.ones(3), np.ones(3), "give a function"),
        (np.dot, np.ones(3, int), np.ones(3, int), "float32, float64"),
        (np.dot, np.ones(3, np.float32), np.ones(3), "one format"),
        (np.dot, np.ones(3), np.ones(4), "one format"),
        (np.dot, np.ones(0), np.ones(0), "not empty"),
        (np.dot, np.ones((2, 3)), np.ones((4, 3)), "raised ValueError"),
        (np.dot, np.ones((3, 3)), np.ones((3, 3)), "far from x @ w.T"),
        (lambda x, w: w @ x.T, np.ones((2, 3)), np.ones((4, 3)), "has shape"),
        (lambda x, w: x @ w + 1e-9, np.ones(3), np.ones(3), "bias"),
        (lambda x, w: None, np.ones(3), np.ones(3), "result holds object"),
        (np.sum, np.ones(2**18 + 1), None, "at most"),
    ],
)
def test_bad_input(kernel, x, w, message):
    with pytest.raises(ExactError, match=message):
        exact.reveal(kernel, x, w)
