"""Studies of a Hopfield memory: everything that `exact hopfield` reports, as one record."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from exact.errors import ExactError
from exact.floats import Floats
from exact.hopfield import Hopfield
from exact.hopfield.cells import Signs
from exact.hopfield.explain import Update, explain_each, strongest_first
from exact.hopfield.layout import Layout, Neuron
from exact.hopfield.planner import Plan
from exact.hopfield.rounded import RoundedUpdate, compare
from exact.hopfield.runs import End, Run, trajectories
from exact.hopfield.stability import Stability
from exact.records import Outcome, Record, combined

_PICTURED, _RUNS, _ROWS = 12, 2, 20


@dataclass(frozen=True)
class Ending(Record, subject="hopfield"):
    """Where one state's run ended, as in `Run`."""

    end: End
    sweeps: int
    nearest: int
    distance: int


@dataclass(frozen=True, eq=False)
class Study(Record, subject="hopfield"):
    layout: Layout
    formula: str
    tie: str
    count: int
    memories: Signs
    """The first few."""
    last: Signs
    """The last state of every run."""
    endings: tuple[Ending, ...] = ()
    returned: int | None = None
    """Where there is a state for each memory, as with noisy copies: how many runs ended at their own."""
    runs: tuple[Run, ...] = ()
    """The first two in full, and the first two that did not recall a memory, or their own."""
    shown: tuple[int, ...] = ()
    """The numbers of those runs' states."""
    updates: tuple[Update, ...] = ()
    """One after another from the first state, each with the rows of its strongest votes."""
    comparisons: tuple[RoundedUpdate, ...] = ()
    stability: Stability | None = None
    plan: Plan | None = None
    title: str = "Hopfield memory"
    note: str = ""
    cues: Signs | None = None
    """What the shown runs' starts were completed from, with 0 for an unknown cell."""

    @property
    def outcome(self) -> Outcome:
        """Fails if floats decide otherwise or overflow, or if a script is impossible."""
        outcomes = {part.outcome for part in (*self.comparisons, self.plan) if part is not None}
        if any(ending.end == "limit" for ending in self.endings):
            outcomes.add("undecided")
        return combined(outcomes) if outcomes else "holds"


def study(
    memory: Hopfield,
    states: object = None,
    *,
    schedule: str | Iterable[Neuron] = "lockstep",
    sweeps: int = 1000,
    seed: int = 0,
    updates: Sequence[Neuron] = (),
    floats: Sequence[Floats | str] = (),
    stability: bool = False,
    plan: Plan | None = None,
    unknown: object = None,
) -> Study:
    """Runs each state, explains `updates` from the first, and compares one step of each under each recipe.

    Without states, the recipes are tried on the memories themselves.
    Cells that are `unknown` are completed before anything else.
    """
    core = memory.core
    if states is None or unknown is None:
        cues, starts = None, core.patterns.signs[:0] if states is None else memory.cells.read(states)[0]
    else:
        starts = core.completed(cues := memory.cells.read_cues(states, unknown)[0])
    if updates and not len(starts):
        raise ExactError("an update needs a state to start from; give one")
    explained = explain_each(core, starts[0], map(core.layout.index, updates)) if updates else ()
    tried = core.patterns.signs if states is None else starts
    comparisons = tuple(compare(core, tried, recipe) for recipe in floats)
    last, paired = np.empty_like(starts), len(starts) == len(memory)
    endings, runs, missed = [], {}, 0
    for i, run in enumerate(trajectories(core, starts, schedule, sweeps, seed)):
        last[i] = run.states[-1]
        endings.append(ending := Ending(run.end(), run.sweeps(), *run.nearest()))
        home = (last[i] == core.patterns.signs[i]).all() if paired else not ending.distance
        failed = not home or ending.end != "fixed point"
        missed += failed
        if i < _RUNS or (failed and missed <= _RUNS):
            runs[i] = run.finish()
    return Study(
        core.layout,
        core.function.formula,
        core.tie,
        len(memory),
        core.patterns.signs[:_PICTURED],
        last,
        tuple(endings),
        len(starts) - missed if paired else None,
        tuple(runs.values()),
        tuple(runs),
        tuple(map(_shortened, explained)),
        comparisons,
        memory.stability() if stability else None,
        plan,
        cues=None if cues is None else cues[list(runs)],
    )


def _shortened(update: Update) -> Update:
    if len(update.rows) <= _ROWS:
        return update
    return replace(update, rows=tuple(strongest_first(update.rows)[:_ROWS]))


def noisy(patterns: Any, share: float, seed: int, factor: int = -1) -> Any:
    """Each pattern with this share of its neurons, drawn afresh, flipped; or with a factor of 0, hidden."""
    rows = patterns.reshape(len(patterns), -1)
    flips = np.where(np.arange(rows.shape[1]) < round(share * rows.shape[1]), factor, 1).astype(np.int8)
    return rows * np.random.default_rng(seed).permuted(np.broadcast_to(flips, rows.shape), axis=1)


EAR_MEMORIES = (
    "XOXOX OXOX XOXX XXXX XXXX XXXX XXXX XXXX",
    "XOXOX OXOX XOOO OOOO OOOO OOOO OOOO OOOO",
    "XXXXO XXXX OOOO OOOO OOOO OOOO OOOO OOOO",
)
EAR_START = "OXOXO OOXO XOXO OXOX XOXO OXOX XOXO OXOX"


def ear() -> Study:
    """screwlisp's ear, in lockstep and in four single updates."""
    memory = Hopfield(EAR_MEMORIES, degree=3, hit="X", miss="O")
    return replace(
        study(memory, EAR_START, updates=[(0, 1), (0, 4), (1, 0), (0, 4)], stability=True),
        title="A Hopfield memory: the ear",
        note="The ear is neuron (0, 4), at the end of the first row. Watch it come on and go off again: a "
        "planned, temporary hallucination. The example is screwlisp's, from an article on Hopfield networks "
        "in Common Lisp.",
    )
