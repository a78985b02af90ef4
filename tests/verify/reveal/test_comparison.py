import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from exact import ExactError, Floats, Order
from exact.verify.reveal import compare
from tests.verify.reveal.test_emulated_kernels import mixed_tree


def assert_shown(comparison, a, b):
    assert comparison.outcome == "fails" and not comparison.same
    for parting in comparison.partings:
        own = [Floats.of(recipe) for recipe in (a, b)]
        rows, columns = (i + 1 for i in parting.output)
        x, w = np.tile(parting.x, (rows, 1)), np.tile(parting.w, (columns, 1))
        first, second = (float(recipe.dot(x, w)[parting.output]) for recipe in own)
        assert (first, second) == parting.results and first.hex() != second.hex()
        assert np.count_nonzero(parting.x) <= 3


@pytest.mark.parametrize(
    "other",
    [
        *("order=lanes:2", "order=reversed", "fma", "accumulate=float64", "order=exact", "order=kahan"),
        *("rounding=up", "order=(zero,0..8)", "order=split:2:bfloat16", "output=bfloat16"),
    ],
)
def test_a_small_input_shows_each_kind_of_difference(other):
    assert_shown(compare("float32", f"float32,{other}", 9), "float32", f"float32,{other}")


@given(st.integers(3, 30), st.integers(0, 2**32))
def test_random_trees(n, seed):
    random = np.random.default_rng(seed)
    a, b = (Floats("float64", order=mixed_tree(n, random, False)) for _ in range(2))
    assert compare(a, a).same
    if not (comparison := compare(a, b)).same:
        assert_shown(comparison, a, b)


@pytest.mark.parametrize(
    "a, b",
    [
        ("order=(minus(zero,0),1,2)", "order=(minus(0,zero),1,2)"),
        ("order=(minus(0,zero),1,2)", "order=(minus(0,zero),1,2,zero)"),
        ("accumulate=float64,cast=up,order=round((0,1,2))@float32", "accumulate=float64,cast=up"),
    ],
)
def test_steps_on_the_same_operands_may_still_differ(a, b):
    assert_shown(compare(f"float32,{a}", f"float32,{b}", 3), f"float32,{a}", f"float32,{b}")


def test_it_says_where_the_trees_part():
    (parting,) = compare("float32,order=(0,1,2,3,4)", "float32,order=(0,1,2,(3,4))").partings
    assert parting.steps == (
        "adds the float32 sum of terms 0, 1, 2 and product 3 (rounded) in float32",
        "adds product 3 (rounded) and product 4 (rounded) in float32",
    )


def test_the_order_of_operands_does_not_matter():
    assert compare("float32,order=(2,(1,0))", "float32").outcome == "holds"


def test_only_the_outputs_that_differ_are_counted():
    a = Floats("float32", order=Order.per_output(["sequential", "pairwise"], [[0, 0], [0, 1]]))
    comparison = compare(a, "float32", 8)
    assert (comparison.outputs, comparison.differing, comparison.partings[0].output) == (4, 1, (1, 1))
    assert_shown(comparison, a, "float32")


def test_different_steps_with_equal_results_are_undecided():
    # Rounding a sum of two float32 values to float64 first never changes its float32 rounding.
    assert compare("float32,order=(0,1)", "float32,order=(0,1)@float64").outcome == "undecided"


@pytest.mark.parametrize(
    "arguments",
    [
        ("float32", "float32"),
        ("float32", "float64", 3),
        ("float32", "float32,order=ascending", 3),
        ("float32,order=(0,1)", "float32", 3),
        ("float16,rounding=stochastic,seed=1", "float16,rounding=stochastic,seed=2", 3),
    ],
)
def test_bad_input(arguments):
    with pytest.raises(ExactError):
        compare(*arguments)
