"""Cues, the continuous memory and the measured capacity."""

import gmpy2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import exact
from exact import ExactError, Hopfield, LimitError, report
from tests.hopfield.published import cases

MEMORIES = np.random.default_rng(0).standard_normal((6, 9))


@given(cases(), st.sets(st.integers(0, 11)))
def test_an_unknown_cell_follows_the_published_field_of_the_known_ones(case, hidden):
    published, state = case
    cue = [0 if i in hidden else v for i, v in enumerate(state)]
    expected = [v or published.decision(cue, i) or 1 for i, v in enumerate(cue)]
    assert published.memory().complete(cue, 0) == expected


def test_cues_come_back_in_their_own_kind():
    assert Hopfield(["XXO OXX", "OOO XOO"], hit="X", miss="O").complete(["XX? ??X", "O?O X??"]) == [
        "XXO OXX",
        "OOO XOO",
    ]
    bits = Hopfield([[1, 0, 1, 1]])
    assert bits.complete(np.array([[1, np.nan, 1, 1]] * 2), np.nan).tolist() == [[1, 0, 1, 1]] * 2
    assert bits.complete([1, 0, None, 1], None) == bits.complete([1, "?", 1, 1]) == [1, 0, 1, 1]
    signs = Hopfield([[3, -2, 5]], is_hit=lambda cell: cell > 0)
    assert signs.complete([7, None, 9], None) == [7, -1, 9]
    for cue, unknown, message in (([1, 0, 1, 0], 0, "neither a hit"), ([1, "?", 2, 1], "?", "2 at neuron 2")):
        with pytest.raises(ExactError, match=message):
            bits.complete(cue, unknown)


def test_the_continuous_run_is_that_of_mpfr_and_its_energy_falls():
    memory, starts = Hopfield.continuous(MEMORIES, "1/4"), MEMORIES[:2] * (np.arange(9) % 2)
    run = memory.run(starts, 12)
    with gmpy2.context(precision=300):
        exactly = np.frompyfunc(gmpy2.mpfr, 1, 1)
        rows, state = exactly(MEMORIES), exactly(starts[1])
        for step in range(12):
            powers = np.array([gmpy2.exp(overlap / 4) for overlap in rows @ state])
            energy, state = state @ state / 2 - 4 * gmpy2.log(powers.sum()), powers @ rows / powers.sum()
            assert run.energies[1, step] == pytest.approx(float(energy), rel=1e-15, abs=1e-15)
            if not step:
                assert memory.step(starts[1]).round("float64").tolist() == list(map(float, state))
    assert run.last[1] == pytest.approx(state.astype(float), rel=1e-15, abs=1e-15)
    assert run.nearest[1] == powers.argmax() and (np.diff(run.energies) <= 1e-14).all()
    assert report.render(report.loads(report.render(run, "json")), "html") == report.render(run, "html")


def test_the_continuous_memory_is_a_net_and_pytorchs_attention():
    torch = pytest.importorskip("torch")
    memory, keys = Hopfield.continuous(np.float32(MEMORIES), 2), torch.tensor(MEMORIES).float()
    theirs = torch.nn.functional.scaled_dot_product_attention(keys / 4, keys, keys, scale=2)
    assert isinstance(memory, exact.Net) and isinstance(memory.step(keys[0]), exact.Enclosure)
    assert np.allclose(memory.step(keys / 4, "float32"), theirs, atol=1e-5)
    assert exact.check(memory, keys / 4, theirs).verdict == "rounding"


def test_a_sharp_continuous_memory_does_not_overflow():
    run = Hopfield.continuous(np.sign(MEMORIES), 1000).run(np.sign(MEMORIES))
    assert (run.last == np.sign(MEMORIES)).all() and run.nearest.tolist() == list(range(6))


def test_half_are_held_at_the_measured_capacity():
    curve = Hopfield.capacity_curve([48, 24])
    assert curve.neurons == (24, 48) and curve.predicted == (30, 99)
    random, measured = np.random.default_rng(7), curve.measured[1]
    shares = [
        len(Hopfield(random.choice([-1, 1], (count, 48))).stability().strict) / count
        for count in (measured // 2, measured, 2 * measured)
    ]
    assert shares[0] > 0.9 and 0.35 < shares[1] < 0.65 and shares[2] < 0.1
    assert "formula" in report.render(curve, "html")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Hopfield.continuous([1, 2]), ExactError, "a row of numbers"),
        (lambda: Hopfield.continuous(MEMORIES, 0), ExactError, "not positive"),
        (lambda: Hopfield.continuous(MEMORIES).run(MEMORIES, 33), LimitError, "limit of 32"),
        (lambda: Hopfield.capacity_curve([784], 5), LimitError, "lower degree"),
        (lambda: Hopfield.capacity_curve(64), ExactError, "list of sizes"),
        (lambda: Hopfield.capacity_curve(function="exponential"), ExactError, "polynomial"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
