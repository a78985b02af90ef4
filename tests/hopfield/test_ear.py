"""screwlisp's ear: 33 neurons in jagged rows, at degree 3."""

import pytest

from exact import Hopfield
from exact.hopfield import capacity
from exact.hopfield.studies import ear

MEMORIES = [
    "XOXOX OXOX XOXX XXXX XXXX XXXX XXXX XXXX",
    "XOXOX OXOX XOOO OOOO OOOO OOOO OOOO OOOO",
    "XXXXO XXXX OOOO OOOO OOOO OOOO OOOO OOOO",
]
START = "OXOXO OOXO XOXO OXOX XOXO OXOX XOXO OXOX"
FIRST = "XXXXX XXXX OXOX XOXO OXOX XOXO OXOX XOXO"
# The neuron; TP, TN, FP, FN, Y, X+ξ, X−ξ and ξ for each memory; the first two rows afterwards.
TABLE = [
    ((0, 1), "12 2 2 16 0 -5 -3 -1 | 1 13 13 5 0 -5 -3 -1 | 2 13 12 5 0 -1 -3 1", "OXOXO OOXO"),
    ((0, 4), "12 2 3 15 0 -3 -5 1 | 1 13 14 4 0 -3 -5 1 | 3 12 12 5 0 -3 -1 -1", "OXOXX OOXO"),
    ((1, 0), "13 1 3 15 0 -5 -3 -1 | 2 12 14 4 0 -5 -3 -1 | 3 12 13 4 0 -1 -3 1", "OXOXX XOXO"),
    ((0, 4), "12 1 4 15 0 -5 -7 1 | 1 12 15 4 0 -5 -7 1 | 4 12 12 4 -1 -1 1 -1", "OXOXO XOXO"),
]


@pytest.fixture
def memory():
    return Hopfield(MEMORIES, degree=3, hit="X", miss="O")


def written(rows):
    return " | ".join(f"{r.tp} {r.tn} {r.fp} {r.fn} {r.y} {r.x + r.xi} {r.x - r.xi} {r.xi}" for r in rows)


def test_lockstep_turns_the_ear_on_and_off_again(memory):
    assert memory.step(START) == FIRST
    assert len(memory.ties(START)) == 16
    assert memory.step(FIRST) == memory.step(MEMORIES[2]) == MEMORIES[2]
    assert memory.step([START, FIRST]) == [FIRST, MEMORIES[2]]


def test_one_neuron_at_a_time(memory):
    state = memory.update(START, (0, 4))
    assert state == "OXOXX" + START[5:]
    assert memory.update(memory.update(state, (0, 0)), (0, 4)) == "XXOXO" + START[5:]


@pytest.mark.parametrize("kind", [str, str.split, lambda text: [list(row) for row in text.split()]])
def test_the_roc_table(kind):
    memory, state = Hopfield([kind(m) for m in MEMORIES], degree=3, hit="X", miss="O"), kind(START)
    for neuron, rows, after in TABLE:
        assert written(memory.roc(state, neuron)) == rows
        state = memory.update(state, neuron)
        assert state == kind(after + START[10:])


def test_the_ear_comes_on_through_the_tie_rule_alone(memory):
    update = memory.explain(START, (0, 4))
    assert update.tie and update.hit and update.deciders == () and {row.y for row in update.rows} == {0}
    for tie in ("miss", "keep"):
        assert Hopfield(MEMORIES, hit="X", miss="O", tie=tie).update(START, (0, 4)) == START


def test_capacity(memory):
    assert memory.capacity() == capacity(33, 3) == 51
    assert (capacity(9, 8), capacity(64, 3)) == (8, 164)


def test_the_built_in_study(memory):
    study = ear()
    (run,) = study.runs
    assert memory.written(run.states) == [START, FIRST, MEMORIES[2], MEMORIES[2]]
    assert (run.end, run.nearest, run.distance) == ("fixed point", 2, 0)
    assert [len(step.ties) for step in run.steps] == [16, 0, 0]
    assert [(u.neuron, written(u.rows)) for u in study.updates] == [row[:2] for row in TABLE]
    assert (study.updates[-1].margin, study.updates[-1].deciders) == (1, (2,))
    text = " ".join(str(study).split())
    assert "screwlisp" in text and "16 ties" in text and "2 4 12 12 4 -1 -1 1 -1" in text
