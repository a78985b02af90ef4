"""The update under float recipes, held to the published formula in NumPy's and MPFR's own floats."""

import gmpy2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from exact import Floats, Hopfield
from exact.files.patterns import read_patterns
from tests.hopfield.published import bumpy, cases

FUNCTIONS = st.one_of(
    st.fixed_dictionaries(
        {"function": st.sampled_from(["rectified", "polynomial"]), "degree": st.integers(1, 40)}
    ),
    st.sampled_from(
        [{"function": "exponential"}, {"function": "exponential", "beta": 8}, {"function": bumpy}]
    ),
)


def float_field(oracle, state, i, bits, rounding, order):
    with gmpy2.context(gmpy2.ieee(bits), round=rounding):

        def f(x):
            if oracle.options["function"] == "exponential":
                return gmpy2.exp(gmpy2.mpfr(oracle.options.get("beta", 1) * x))
            return gmpy2.mpfr(gmpy2.mpq(oracle.f(x)))

        field = gmpy2.mpfr(0)
        for memory in oracle.memories[:: -1 if order == "reversed" else 1]:
            x = int(np.dot(memory, state)) - memory[i] * state[i]
            field += f(x + memory[i]) - f(x - memory[i])
        return float(field)


@given(
    cases(FUNCTIONS, neurons=16),
    st.sampled_from([16, 32]),
    st.sampled_from([("nearest-even", gmpy2.RoundToNearest), ("up", gmpy2.RoundUp)]),
    st.sampled_from(["sequential", "reversed"]),
)
def test_decisions_and_differences(case, bits, rounding, order):
    oracle, state = case
    memory, floats = oracle.memory(), Floats(f"float{bits}", order=order, rounding=rounding[0])
    fields = [float_field(oracle, state, i, bits, rounding[1], order) for i in range(len(state))]
    ties = {"hit": [1] * len(state), "miss": [-1] * len(state), "keep": state}[oracle.tie]
    decided = [tie if field == 0 else -1 if field < 0 else 1 for field, tie in zip(fields, ties, strict=True)]
    assert memory.step(state, floats) == decided
    comparison = memory.compare(state, floats)
    assert (
        comparison.places[:, 1].tolist() == np.flatnonzero(np.not_equal(decided, oracle.step(state))).tolist()
    )
    assert comparison.overflowed >= np.count_nonzero(~np.isfinite(fields))
    for difference in comparison.differences:
        np.testing.assert_equal(difference.observed, fields[difference.neuron])


@pytest.mark.parametrize("degree", [13, 14, 30])
def test_784_neurons_overflow_float32_from_degree_14(degree):
    memories = np.random.default_rng(0).choice([-1, 1], (5, 784))
    memory = Hopfield(memories, degree)
    assert (memory.step(memories) == memories).all()
    comparison = memory.compare(memories, "float32")
    assert comparison.overflowed == (memories.size if degree > 13 else 0)
    assert comparison.causes == ({"overflow": int((memories < 0).sum())} if degree > 13 else {})
    assert (comparison.outcome == "fails") == ("overflows" in str(comparison)) == (degree > 13)
    assert memory.compare(memories, "float64").outcome == "holds"


def test_mnist_overflows_too(data):
    images = read_patterns(data / "patterns/mnist100.npz", threshold=128)
    assert set(Hopfield(images, 30).compare(images[:3], "float32").causes) == {"overflow"}


@pytest.mark.parametrize("recipe", ["float16+saturate", "float16,rounding=toward-zero"])
def test_a_sum_of_votes_that_saturates_and_comes_back_is_an_overflow(recipe):
    """At neuron 0 the votes are five of +16,384 and then one of -16,384."""
    memory = Hopfield([[1, 1]] * 5 + [[-1, 1]], function=lambda x: 16384 * (x > 0))
    assert memory.compare([1, 1], recipe).overflowed == 2
    assert Hopfield([[1, 1]] * 3 + [[-1, 1]] * 2, function=lambda x: 8192 * (x > 0)).compare([1, 1], recipe)


def test_an_overlap_that_saturates_and_comes_back_is_an_overflow():
    state = [1] * 9 + [-1] * 6
    assert Hopfield([[1] * 15], function=lambda x: 0).compare(state, "float6_e3m2fn").overflowed == 0
    assert Hopfield([[1] * 15], function=lambda x: 0).compare(state, "float6_e2m3fn").overflowed == 15


def test_a_format_that_saturates_still_reports_overflow():
    comparison = Hopfield([[1, -1] * 8], 6).compare([1, -1] * 8, "float16+saturate")
    assert comparison.overflowed == 16 and comparison.causes == {"overflow": 8}


NEAR, FAR = [1] * 99, [1] * 50 + [-1] * 49


@pytest.mark.parametrize(
    ("memories", "cause", "exact", "observed"),
    [
        ([[1, *NEAR], [-1, *FAR], [-1, *NEAR]], "absorption", -64, 0),
        ([[1, *NEAR], [1, *FAR], [-1, *NEAR], [-1, *FAR]], "broken tie", 0, -64),
    ],
)
def test_a_small_vote_is_lost_beside_a_large_one(memories, cause, exact, observed):
    (difference,) = Hopfield(memories, 6).compare([1, *NEAR], "float32").differences
    assert (difference.neuron, difference.cause, difference.exact, difference.observed) == (
        0,
        cause,
        exact,
        observed,
    )


def test_underflow():
    memory = Hopfield([[-1] * 200], function="exponential")
    assert memory.compare([1] * 200, "float32").causes == {"underflow": 200}
