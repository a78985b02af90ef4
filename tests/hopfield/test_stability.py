from unittest.mock import patch

import gmpy2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from exact import ExactError, Hopfield
from exact.files.patterns import read_patterns
from exact.hopfield import capacity
from exact.hopfield.core import Core
from tests.hopfield.published import Published, cases, same


def margins(oracle, pattern):
    with gmpy2.context(precision=400):
        return [v * oracle.field(pattern, i) for i, v in enumerate(pattern)]


@settings(max_examples=150)
@given(cases(neurons=9))
def test_margins_and_fixed_points(case):
    oracle, _ = case
    for hold, pattern in zip(oracle.memory().stability().holds, oracle.memories, strict=True):
        each = margins(oracle, pattern)
        assert same(hold.margin, min(each)) and same(hold.margin, each[hold.neuron])
        fixed = oracle.step(pattern) == pattern
        assert hold.status == ("strict" if min(each) > 0 else "by ties" if fixed else "not fixed")


@pytest.mark.parametrize("options", [{"degree": 3}, {"degree": 300}, {"function": "exponential", "beta": 9}])
def test_the_weakest_neuron_is_found_with_few_exact_sums(options):
    memories = np.random.default_rng(0).choice(np.int8([-1, 1]), (12, 60))
    core = (memory := Hopfield(memories, **options)).core
    with patch.object(Core, "margin", autospec=True, side_effect=Core.margin) as margin:
        found = list(core.weakest(overlaps := core.patterns.overlaps(memories), memories))
    assert margin.call_count < 2 * len(memory)
    for least, o, state in zip(found, overlaps, memories, strict=True):
        assert least == min((core.margin(o, state, i), i) for i in range(60))


@settings(max_examples=150)
@given(cases(st.sampled_from([{"function": f, "degree": 3} for f in ("rectified", "polynomial")]), 8, 8))
def test_the_lowest_degree(case):
    oracle, _ = case

    def holds(degree):
        trial = Published(oracle.memories, {**oracle.options, "degree": degree})
        return all(min(margins(trial, pattern)) > 0 for pattern in oracle.memories)

    lowest = oracle.memory().lowest_degree()
    assert lowest.degree == next(filter(holds, range(1, 25)), None)
    n = len(oracle.memories[0])
    apart = [int(np.sum(np.not_equal(*(oracle.memories[i] for i in pair)))) for pair in lowest.pairs]
    assert apart in ([[]] if lowest.degree else [[1], [n, n - 1]])


def test_opposites_can_rule_out_every_plain_degree():
    memories = [[1, 1, 1, 1, 1], [-1] * 5, [1, 1, -1, -1, 1], [-1, -1, 1, 1, 1]]
    lowest = Hopfield(memories, function="polynomial").lowest_degree()
    assert (lowest.degree, lowest.pairs) == (None, ((0, 1), (2, 3))) and "opposites" in str(lowest)
    assert Hopfield(memories).lowest_degree().degree is not None


def test_digits(data):
    digits = read_patterns(data / "patterns/digits.csv.gz", threshold=8, label="last", shape=(8, 8))
    for count, degree, strict in [
        (10, 3, 0),
        (10, 5, 10),
        (100, 8, 12),
        (100, 10, 62),
        (100, 20, 97),
        (100, 30, 99),
    ]:
        assert len(Hopfield(digits[:count], degree).stability().strict) == strict
    found = Hopfield(digits[:100]).stability()
    assert (found.capacity, found.lowest.predicted) == (164, 3)
    assert (found.lowest.degree, found.lowest.pairs) == (None, ((6, 88),))


@given(st.integers(2, 10**6), st.integers(1, 60))
def test_capacity_against_mpfr(neurons, degree):
    with gmpy2.context(precision=2000):
        odd = gmpy2.double_fac(max(2 * degree - 3, 0))
        assert capacity(neurons, degree) == int(
            gmpy2.floor(neurons ** (degree - 1) / (2 * odd * gmpy2.log(neurons)))
        )


def test_capacity_needs_a_degree_and_two_neurons():
    for memory in (Hopfield([[1, -1]], function="exponential"), Hopfield([[1]])):
        with pytest.raises(ExactError):
            memory.capacity()
        assert memory.stability().capacity is None
