"""Every F and schedule, held to the published formula."""

import pickle
import tracemalloc
from fractions import Fraction
from itertools import combinations, pairwise, product
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from exact import ExactError, Hopfield, LimitError
from exact.hopfield import ExpSum, core, patterns
from exact.rational import bounds
from tests.hopfield.published import FUNCTIONS, Published, bumpy, cases, same


@settings(max_examples=300)
@given(cases())
def test_step_update_ties_and_energy(case):
    oracle, state = case
    memory, batch = oracle.memory(), [state, *oracle.memories]
    with (
        patch.object(core, "_FEW_PRODUCTS", 0),
        patch.object(patterns, "_BLOCK", 2),
    ):  # the route of large jobs
        large = memory.step(batch)
    assert memory.step(batch) == large == [oracle.step(s) for s in batch]
    assert memory.ties(state) == oracle.ties(state)
    assert same(memory.energy(state), oracle.energy(state))
    for i in range(len(state)):
        assert memory.update(state, i) == oracle.update(state, i)


@settings(max_examples=100)
@given(cases(), st.data())
def test_explanations(case, data):
    oracle, state = case
    i = data.draw(st.integers(0, len(state) - 1))
    update = oracle.memory().explain(state, i)
    assert same(update.field, oracle.field(state, i)) and update.after.tolist() == oracle.update(state, i)
    for row, pattern in zip(update.rows, oracle.memories, strict=True):
        pairs = [pair for j, pair in enumerate(zip(state, pattern, strict=True)) if j != i]
        assert (row.tp, row.fp, row.tn, row.fn) == tuple(
            map(pairs.count, [(1, 1), (1, -1), (-1, -1), (-1, 1)])
        )
    votes = [row.y if update.hit else -row.y for row in update.rows]
    against = sum(vote for vote in votes if vote < 0)
    if update.tie:
        assert update.deciders == ()
    else:
        assert sum(votes[m] for m in update.deciders) + against > 0
        assert all(sum(fewer) + against <= 0 for fewer in combinations(votes, len(update.deciders) - 1))


@settings(max_examples=100)
@given(cases())
def test_lockstep_runs(case):
    oracle, state = case
    states = [state]
    while states[-1] not in states[:-1]:
        states.append(oracle.step(states[-1]))
    memory = oracle.memory()
    run, _ = memory.run([state, oracle.memories[0]])
    assert run.states.tolist() == states and memory.recall(state) == states[-1]
    assert run.period == len(states) - 1 - states.index(states[-1])
    assert run.end == ("fixed point" if run.period == 1 else "cycle")
    assert all(map(same, run.energies, map(oracle.energy, states)))
    assert [step.ties for step in run.steps] == [oracle.ties(s) for s in states[:-1]]


@settings(max_examples=100)
@given(cases(neurons=40, memories=4), st.sampled_from(["sequential", "random", "listed"]), st.data())
def test_single_update_runs(case, schedule, data):
    oracle, state = case
    n, rng = len(state), np.random.default_rng(7)
    listed = data.draw(st.lists(st.integers(0, n - 1), min_size=1))
    run = oracle.memory().run(state, listed if schedule == "listed" else schedule, seed=7)
    states, steps = [state], []
    while states[-1] not in states[:-1]:
        for i in {"sequential": range(n), "random": rng.permutation(n).tolist(), "listed": listed}[schedule]:
            tie, before, state = oracle.field(state, i) == 0, state, oracle.update(state, i)
            if tie or state != before:
                steps.append((len(states), (i,) * (state != before), (i,) * tie, state))
        states.append(state)
    assert run.states.tolist() == states
    assert [(s.sweep, s.flips, s.ties) for s in run.steps] == [step[:3] for step in steps]
    assert all(same(ours.energy, oracle.energy(step[3])) for ours, step in zip(run.steps, steps, strict=True))
    assert all(after <= before for before, after in pairwise(run.energies))
    assert run.end == ("fixed point" if oracle.step(state) == state else "settled")


@settings(max_examples=40)
@given(cases(FUNCTIONS.filter(lambda f: f.get("degree", 1) < 100), neurons=7))
def test_the_network_gives_the_fields(case):
    oracle, state = case
    batch = [state, oracle.memories[0]]
    lower, upper = (bound.tolist() for bound in bounds(oracle.memory().fields(batch)))
    for (s, pattern), i in product(enumerate(batch), range(len(state))):
        assert lower[s][i] <= Fraction(*map(int, oracle.field(pattern, i).as_integer_ratio())) <= upper[s][i]
    assert (lower == upper) or oracle.options["function"] == "exponential"


def test_the_network_has_the_overlaps_and_one_product():
    net = Hopfield([[1, 1, -1], [1, -1, -1]]).to_net()
    assert [node.op for node in net.graph.nodes].count("Mul") == 1
    assert np.ravel(net.trace([1, 1, -1])["overlaps"].tolist()).tolist() == [3, 1]


def test_degree_three_solves_xor_and_lower_plain_degrees_do_not():
    table = [[a, b, -a * b] for a, b in product((-1, 1), repeat=2)]

    def solves(**options):
        memory = Hopfield(table, **options)
        return all(memory.update([a, b, guess], 2) == [a, b, c] for a, b, c in table for guess in (-1, 1))

    assert solves(degree=3) and solves(degree=3, function="polynomial")
    assert not solves(degree=1, function="polynomial") and not solves(degree=2, function="polynomial")


@pytest.mark.parametrize("options", [{"degree": 60}, {"degree": 3000}, {"function": "exponential"}])
def test_a_far_memory_decides_between_near_ones_that_cancel(options):
    near = [1] * 199
    for far in (1, -1):
        memory = Hopfield([[1, *near], [-1, *near], [far, *[1] * 101, *[-1] * 98]], **options)
        assert [memory.step([v, *near])[0] for v in (1, -1)] == [far, far]
    assert Hopfield([[1, *near], [-1, *near]], **options).ties([1, *near]) == (0,)


def test_sums_of_powers_of_e_compare_exactly():
    def e(x):
        return ExpSum.of([(x, 1)], Fraction(1))

    assert float(e(1) - e(0)) == pytest.approx(np.e - 1, rel=1e-15)
    assert 2 < e(1) < 3 and e(1) > Fraction(2718, 1000) and e(0) == 1 and not e(5) - e(5)
    # 28245729/10391023 is a convergent of e, nearer to it than a double can show.
    assert 10391023 * e(1) - 28245729 * e(0) < 0 < 10391023 * e(1) - 28245728
    assert e(10**6) + e(-(10**6)) > e(10**6) and str(e(2) - 3 * e(-1)) == "e^(2) - 3·e^(-1)"


@pytest.mark.parametrize(("count", "neurons"), [(601, 65), (65, 2047), (64, 2048)])
@pytest.mark.parametrize(
    ("function", "degree"), [("polynomial", 1), ("polynomial", 5), ("rectified", 3), ("rectified", 30)]
)
def test_large_memories_whose_votes_nearly_cancel(count, neurons, function, degree):
    rng = np.random.default_rng(count)
    memories = rng.choice([-1, 1], (count, neurons))
    memories[1::2] = memories[:-1:2] * np.where(np.arange(neurons) < 20, -1, 1)
    states = np.array([memories[0], -memories[0], memories[-1], *rng.choice([-1, 1], (7, neurons))])
    states[3:, :20] = memories[0, :20] * np.resize([1, -1], 20)
    memory = Hopfield(memories, degree, function=function, tie="keep")
    values = np.array(
        [
            Published([], {"function": function, "degree": degree}).f(x - neurons)
            for x in range(2 * neurons + 1)
        ],
        object,
    )
    for state, after in zip(states, memory.step(states), strict=True):
        xi = memories[:, :40]
        x = (memories @ state)[:, None] - xi * state[:40] + neurons
        fields = (values[x + xi] - values[x - xi]).sum(axis=0)
        assert after[:40].tolist() == np.where(fields == 0, state[:40], np.sign(fields)).tolist()


def test_a_few_memories_of_very_many_neurons():
    memories = np.ones((3, 100_000), np.int8)
    memories[1, :30_000] = memories[2, 20_000:] = -1
    memory, state = Hopfield(memories, 9, function="polynomial"), np.where(np.arange(100_000) < 2, -1, 1)
    run = memory.run(state, "sequential")
    assert run.energies == tuple(
        -sum(o**9 for o in (100_000 - k, 40_000 + k, -60_000 - k)) for k in (4, 2, 0)
    )
    assert memory.stability().holds[0].margin == min(
        memory.explain(memories[0], i).field for i in (0, 25_000, 50_000)
    )


def test_slices_of_a_batch_agree_with_the_whole(monkeypatch):
    rng = np.random.default_rng(0)
    memories, states = rng.choice([-1, 1], (9, 20)), rng.choice([-1, 1], (11, 20))
    monkeypatch.setattr(patterns, "_SLICE", 60)
    oracle = Published(memories.tolist(), {"degree": 30})
    assert oracle.memory().step(states).tolist() == [oracle.step(s) for s in states.tolist()]


def test_memory_does_not_grow_with_states_times_memories_times_neurons():
    rng = np.random.default_rng(0)
    memories, states = (rng.choice(np.int8([-1, 1]), (count, 784)) for count in (2000, 100))
    tracemalloc.start()
    Hopfield(memories, degree=30).step(states)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * (memories.size + states.size) < memories.size * len(states) / 4


def test_a_run_says_when_it_is_cut_short_or_cycles():
    memory = Hopfield([[1, 1]], degree=2, function="polynomial")
    assert (memory.run([1, -1]).end, memory.run([1, -1]).period) == ("cycle", 2)
    assert (memory.run([1, -1], sweeps=1).end, memory.run([1, -1], sweeps=1).outcome) == (
        "limit",
        "undecided",
    )


def test_a_memory_can_be_pickled():
    memory = Hopfield([[1, -1, 1]], function=bumpy)
    assert pickle.loads(pickle.dumps(memory)).step([1, 1, 1]) == memory.step([1, 1, 1])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"degree": 0}, "whole number"),
        ({"degree": 2.5}, "whole number"),
        ({"tie": "up"}, "hit, miss, keep"),
        ({"function": "cubic"}, "rectified"),
        ({"function": "exponential", "degree": 3}, "degree"),
        ({"function": "exponential", "beta": 0}, "positive"),
        ({"beta": 2}, "exponential"),
        ({"function": lambda x: 1 / x}, r"function\(0\) raised ZeroDivisionError"),
        ({"function": lambda x: float("inf")}, "finite"),
        ({"function": lambda x: [x, x]}, "one number"),
    ],
)
def test_bad_options(options, words):
    with pytest.raises(ExactError, match=words):
        Hopfield([[1, -1]], **options).step([1, 1])


def test_limits_and_bad_schedules():
    for options in ({"degree": 10**9}, {"function": "exponential", "beta": "1e9"}):
        with pytest.raises(LimitError):
            Hopfield([[1, -1]], **options)
    for schedule in ("often", [], [2], 1):
        with pytest.raises(ExactError):
            Hopfield([[1, -1]]).run([1, 1], schedule)


def test_many_ties_are_settled_by_few_exact_margins():
    memories = [[1] * 401, [1] * 200 + [-1] * 201]
    state, memory = [1] * 301 + [-1] * 100, Hopfield(memories, 30)
    with patch.object(core.Core, "margin", autospec=True, side_effect=core.Core.margin) as margin:
        assert memory.ties(state) == memory.core.layout.names(range(200, 301))
    assert margin.call_count == 1
