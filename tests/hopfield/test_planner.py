import math
from fractions import Fraction
from itertools import combinations_with_replacement, product
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from exact import ExactError, Hopfield, LimitError
from exact.files.patterns import read_patterns
from exact.hopfield import planner
from exact.hopfield.studies import EAR_MEMORIES, EAR_START, noisy
from tests.hopfield.published import Published, bumpy, cases

pytest.importorskip("ortools")

FOUR = "update (0,1) (0,4) (1,0) (0,4); (0,4) comes on, then goes off"


@pytest.fixture
def memory():
    return Hopfield(EAR_MEMORIES[:2], hit="X", miss="O")


def ear_along_the_four_updates(memory, additions):
    replay, state, seen = (
        Hopfield([*EAR_MEMORIES[:2], *memory.written(additions)], hit="X", miss="O"),
        EAR_START,
        "",
    )
    for neuron in [(0, 1), (0, 4), (1, 0), (0, 4)]:
        state = replay.update(state, neuron)
        seen += state[4]
    return seen


def test_one_addition_makes_the_ear_come_and_go(memory):
    plan = memory.plan(EAR_START, FOUR)
    assert (plan.status, len(plan.additions), plan.outcome) == ("found", 1, "holds")
    assert ear_along_the_four_updates(memory, plan.additions) == "OXXO"


def test_without_ties_the_ear_needs_three(memory):
    plan = memory.plan(EAR_START, FOUR, margin=1)
    assert len(plan.additions) == 3 and plan.margin >= 1 and not any(step.ties for step in plan.steps)
    assert ear_along_the_four_updates(memory, plan.additions) == "OXXO"
    assert memory.plan(EAR_START, FOUR, margin=1, most=2).status == "impossible"


def test_a_script_in_words_may_end_at_an_added_memory(memory):
    script = "neuron (0,4) comes on, then goes off once (0,0) is on; the state ends at memory 2"
    plan = memory.plan(EAR_START, script, steps=2, time_limit=math.inf)
    run = memory.extended(plan).run(EAR_START)
    _, first, second = memory.written(run.states[:3])
    assert (len(plan.additions), run.end, run.nearest, run.distance) == (1, "fixed point", 2, 0)
    assert (first[4], first[0], second[4]) == ("X", "X", "O")


def test_nothing_is_added_where_the_script_already_happens():
    plan = Hopfield(EAR_MEMORIES, hit="X", miss="O").plan(EAR_START, FOUR)
    assert plan and len(plan.additions) == 0 and "already" in str(plan)


def test_impossible_and_out_of_time_are_different_answers(memory):
    never = memory.plan(EAR_START, "update (0,4) (0,4)\n(0,4) comes on, then goes off", most=2)
    late = memory.plan(EAR_START, FOUR, time_limit=0)
    assert (never.status, never.outcome, never.at_least, bool(never)) == ("impossible", "fails", 3, False)
    assert (late.status, late.outcome, late.at_least, bool(late)) == ("out of time", "undecided", 1, False)
    assert "Impossible" in str(never) and "Out of time" in str(late)


def test_digits(data):
    digits = read_patterns(data / "patterns/digits.csv.gz", threshold=8, label="last", shape=(8, 8))
    memory, zero = Hopfield(digits[:10], degree=5), digits[0]
    assert zero[0, 0] == zero[7, 7] == -1
    script = "update (0,0): (0,0) comes on"
    assert memory.plan(zero, script, most=1).status == "impossible"
    plan = memory.plan(zero, script)
    assert len(plan.additions) == 2 and memory.extended(plan).update(zero, (0, 0))[0, 0] == 1
    memory, start = Hopfield(digits[:3]), noisy(digits[1:2], 0.25, seed=1).reshape(8, 8)
    plan = memory.plan(start, "2 steps; (7,7) comes on, then goes off", most=1, time_limit=math.inf)
    corner = memory.extended(plan).run(start).states[:3, 63].tolist()
    assert len(plan.additions) == 1 and corner == [-1, 1, -1]


@pytest.mark.parametrize("options", [{"degree": 30}, {"function": "exponential"}])
def test_values_of_f_far_beyond_64_bits(options):
    memory = Hopfield(EAR_MEMORIES[:2], hit="X", miss="O", **options)
    plan = memory.plan(EAR_START, FOUR)
    assert plan.status == "found" and plan.states[:, 4].tolist() == [-1, -1, 1, 1, -1]


def test_a_plan_that_may_not_be_the_smallest_says_so(memory, monkeypatch):
    from exact.hopfield.solver import OutOfTime

    search, clock = planner._search, [0]

    def stuck_on_one(core, script, draft, added, stop):
        if added == 1:
            clock[0] = stop
            raise OutOfTime
        return search(core, script, draft, added, math.inf)

    monkeypatch.setattr(planner, "_search", stuck_on_one)
    monkeypatch.setattr(planner, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    plan = memory.plan(EAR_START, FOUR)
    assert plan and (plan.status, plan.outcome) == ("out of time", "undecided")
    assert (plan.at_least, len(plan.additions)) == (1, 2) and "may not be the fewest" in " ".join(
        str(plan).split()
    )


SMALL = st.one_of(
    st.fixed_dictionaries(
        {"function": st.sampled_from(["rectified", "polynomial"]), "degree": st.sampled_from([1, 2, 3, 70])}
    ),
    st.sampled_from([{"function": "exponential"}, {"function": bumpy}]),
)


@settings(max_examples=60)
@given(cases(SMALL, neurons=4, memories=2), st.sampled_from([0, 0, 1, 5]), st.data())
def test_the_count_equals_brute_force(case, margin, data):
    oracle, start = case
    n, word = len(start), {1: "on", -1: "off"}
    moves = data.draw(st.lists(st.sampled_from([None, *range(n)]), min_size=1, max_size=3))
    neuron = data.draw(st.sampled_from([i for i in range(n) if i in moves or None in moves]))
    other, value = data.draw(st.integers(0, n - 1)), data.draw(st.sampled_from([1, -1]))
    away, back = -start[neuron], start[neuron]

    def turn(states, after, to):
        times = range(after + 1, len(states))
        return next((t for t in times if states[t - 1][neuron] != states[t][neuron] == to), None)

    def flickers(states, _):
        second = (first := turn(states, 0, away)) and turn(states, first, back)
        return second and states[second - 1][other] == value

    ending = f"the state ends at memory {len(oracle.memories) - 1}"
    goal, test = data.draw(
        st.sampled_from(
            [
                (f"{neuron} is {word[value]}", lambda states, _: states[-1][neuron] == value),
                (f"{neuron} turns {word[away]}", lambda states, _: turn(states, 0, away)),
                (
                    f"{neuron} turns {word[away]} then turns {word[back]} once {other} is {word[value]}",
                    flickers,
                ),
                (ending, lambda states, trial: states[-1] == trial.step(states[-1]) == oracle.memories[-1]),
            ]
        )
    )

    def works(added):
        trial, states, fields = Published([*oracle.memories, *added], oracle.options, oracle.tie), [start], []
        for move in moves:
            fields += [trial.field(states[-1], i) for i in range(n) if move in (None, i)]
            states.append(trial.step(states[-1]) if move is None else trial.update(states[-1], move))
        fields += [trial.field(states[-1], i) for i in range(n) if goal == ending]
        return min(map(abs, fields)) >= margin and test(states, trial)

    patterns = list(product((1, -1), repeat=n))
    fewest = next((k for k in range(3) if any(map(works, combinations_with_replacement(patterns, k)))), None)
    script = "\n".join([*("step" if move is None else f"update {move}" for move in moves), goal])
    plan = oracle.memory().plan(start, script, most=2, margin=margin)
    assert plan.status == ("impossible" if fewest is None else "found")
    assert fewest is None or (len(plan.additions) == fewest and works(plan.additions.tolist()))


@pytest.mark.parametrize("limb", [24, 32])
def test_a_model_that_presolve_misjudges_is_not_called_impossible(limb, monkeypatch):
    monkeypatch.setattr("exact.hopfield.solver.LIMB", limb)
    plan = Hopfield([[1, 1, 1]], function=bumpy).plan([1, 1, 1], "step; update 0; 1 turns off")
    assert (plan.status, len(plan.additions)) == ("found", 1)


def test_memories_can_be_kept_fixed_and_margins_can_be_fractions():
    memory, state = Hopfield([[1] * 8], function="exponential"), [1, 1, 1, 1, -1, -1, -1, -1]
    plan = memory.plan(state, "step; 0 is off; memory 0 is fixed; memory 1 is a fixed point", margin="1/2")
    assert memory.extended(plan).stability().strict == (0, 1) and plan.margin >= Fraction(1, 2)
    assert memory.extended(plan).step(state)[0] == -1


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("# nothing\nstep", "asks for nothing"),
        ("step\n(0,4) glows", "line 2: cannot read"),
        ("step\n\n(0,9) is on", r"line 3: there is no neuron \(0, 9\)"),
        ("update the ear", "as neurons"),
        ("step; comes on", "names no neuron"),
        ("(0,4) comes on; update (0,4)", "no move before this"),
        ("the state ends at memory 9", "allow more additions"),
        ("999999999 sweeps", "limit"),
    ],
)
def test_bad_scripts(memory, script, words):
    with pytest.raises(ExactError, match=words):
        memory.plan(EAR_START, script)


def test_a_model_that_is_too_large_and_a_missing_solver(memory, monkeypatch):
    with pytest.raises(LimitError, match="planner"):
        Hopfield(np.ones((1000, 784))).plan(np.ones(784), "0 goes off")
    monkeypatch.setattr(planner, "find_spec", lambda name: None)
    with pytest.raises(ExactError, match="pip install ortools"):
        memory.plan(EAR_START, FOUR)
