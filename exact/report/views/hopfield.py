"""Hopfield memories: grids step by step, ROC tables, energies, margins, float runs and plans."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import Any

import numpy as np

from exact.errors import listed
from exact.hopfield.explain import Update
from exact.hopfield.layout import Layout, Neuron
from exact.hopfield.numbers import ExpSum, Number, ball, split
from exact.hopfield.planner import Plan
from exact.hopfield.rounded import RoundedUpdate
from exact.hopfield.runs import Run
from exact.hopfield.stability import LowestDegree, Stability
from exact.hopfield.studies import Ending, Study
from exact.report import numbers
from exact.report.numbers import count
from exact.report.page import Block, Chart, Code, Facts, Grid, Grids, Page, Section, Series, Table, Text

_ROWS, _WORST, _GRIDS, _POINTS = 20, 10, 10, 1000
_SCHEDULES = {
    "lockstep": "all neurons at once",
    "sequential": "one neuron at a time, in reading order",
    "random": "one neuron at a time, in seeded random orders",
    "listed": "one neuron at a time, as listed",
}
_CAUSES = {
    "overflow": "a number on the way reached the end of the format's range",
    "broken tie": "the exact field is 0, and rounding left a remainder",
    "underflow": "every F rounded to 0",
    "absorption": "rounding lost the small terms that decide",
}


def view(record: Study | Run | Update | Stability | LowestDegree | RoundedUpdate | Plan) -> Page:
    match record:
        case Study():
            return _study(record)
        case Run():
            return Page("Hopfield run", _ending(record), _run(record))
        case Update():
            return Page("Hopfield update", _decision(record), _updates([record], len(record.rows)))
        case Stability():
            return Page("Hopfield stability", _held(record), _stability(record))
        case LowestDegree():
            return Page("Lowest degree", _lowest(record))
        case RoundedUpdate():
            return Page("Hopfield update in floats", _float_summary(record), _comparison(record))
        case Plan():
            return Page("Hopfield plan", _planned(record), _plan(record))


def _study(study: Study) -> Page:
    layout, plan = study.layout, study.plan
    said = [] if plan is None else [_planned(plan)]
    said += map(_float_summary, study.comparisons)
    if study.cues is not None:
        said.append("Unknown cells were decided first, from the known ones.")
    if study.endings:
        said.append(_ending(study.runs[0]) if len(study.endings) == 1 else _endings(study))
    if study.stability:
        said.append(_held(study.stability))
    size = f"{count(study.count, 'memory', 'memories')} of {count(layout.size, 'neuron')}"
    blocks: list[Block] = [Text(study.note)] if study.note else []
    tie = {"hit": "hits", "miss": "misses", "keep": "keeps its value"}[study.tie]
    blocks.append(Facts([("Holds", size), ("F(x)", study.formula), ("On a tie", f"the neuron {tie}")]))
    memories = [_grid(layout, f"memory {i}", memory) for i, memory in enumerate(study.memories)]
    title = "Memories" if len(memories) == study.count else f"The first {len(memories)} memories"
    pictures = Grids(title, memories)
    blocks.append(Section("What it holds", [pictures], detail=True) if layout.size > 100 else pictures)
    if plan is not None:
        blocks.append(Section("Plan", _plan(plan)))
    blocks += [Section(f"In {c.floats}", _comparison(c)) for c in study.comparisons if len(c.places)]
    for k, (i, run) in enumerate(zip(study.shown, study.runs, strict=True)):
        title, lead = (f"State {i}", [Text(_ending(run))]) if len(study.endings) > 1 else ("The run", [])
        cue = None if study.cues is None else study.cues[k]
        blocks.append(Section(title, [*lead, *_run(run, cue)], detail=i > 0))
    if len(study.endings) > 1:
        blocks.append(Section("Recall", [_recall(study.endings)]))
    if study.updates:
        blocks.append(Section("One neuron at a time", _updates(study.updates, study.count)))
    if study.stability:
        blocks.append(Section("Fixed points", _stability(study.stability)))
    return Page(study.title, " ".join(said) or f"{size}.", blocks)


def _ending(run: Run) -> str:
    unit = "step" if run.schedule == "lockstep" else "sweep"
    place = f"{count(run.distance, 'neuron')} from " * bool(run.distance) + f"memory {run.nearest}"
    after = count(run.sweeps, unit)
    ties = sum(len(step.ties) for step in run.steps)
    return {
        "fixed point": f"After {after} the state is {place}, a fixed point.",
        "cycle": f"After {after} the state enters a cycle of {count(run.period, unit)}, {place}.",
        "settled": f"After {after} the listed neurons rest, {place}; others would still change.",
        "limit": f"At the limit of {after} the state is still moving, {place}.",
    }[run.end] + (f" The tie rule made {count(ties, 'decision')}." if ties else "")


def _recall(endings: Sequence[Ending]) -> Table:
    worst = sorted(enumerate(endings), key=lambda pair: (pair[1].end == "fixed point", -pair[1].distance))
    rows = [[str(i), e.end, str(e.sweeps), str(e.nearest), str(e.distance)] for i, e in worst[:_WORST]]
    caption = f"The {_WORST} of {len(endings):,} that ended farthest from a memory." * (len(endings) > _WORST)
    return Table(["State", "Ends in", "After sweeps", "Nearest memory", "Neurons from it"], rows, caption)


def _endings(study: Study) -> str:
    endings = study.endings
    kinds = Counter("memory" if e.end == "fixed point" and not e.distance else e.end for e in endings)
    words = {
        "fixed point": "at a fixed point that is no memory",
        "cycle": "in a cycle",
        "settled": "with only the listed neurons at rest",
        "limit": "at the limit, still moving",
    }
    rest = "".join(f", {kinds[kind]:,} {where}" for kind, where in words.items() if kinds[kind])
    own = "" if study.returned is None else f" ({study.returned:,} at the one of the same number)"
    return f"Of {len(endings):,} runs, {kinds['memory']:,} ended at a memory{own}{rest}."


def _run(run: Run, cue: Any = None) -> list[Block]:
    unit = "step" if run.schedule == "lockstep" else "sweep"
    sweeps = {sweep: list(steps) for sweep, steps in groupby(run.steps, lambda step: step.sweep)}
    grids, energy = [_grid(run.layout, "start", run.states[0])], run.start_energy
    if cue is not None:
        grids.insert(0, _grid(run.layout, f"cue, {(cue == 0).sum():,} unknown", cue))
    rows = [["start", "", "", _number(energy)]]
    for sweep in range(1, len(run.states)):
        steps = sweeps.get(sweep, [])
        flips, ties = [n for s in steps for n in s.flips], [n for s in steps for n in s.ties]
        energy = steps[-1].energy if steps else energy
        rows.append([str(sweep), str(len(flips)), str(len(ties)), _number(energy)])
        if (flips or ties) and (sweep < _GRIDS - 1 or sweep >= len(run.states) - 2):
            grids.append(_grid(run.layout, f"{unit} {sweep}", run.states[sweep], flips, ties))
    return [
        Grids(f"Updating {_SCHEDULES[run.schedule]}", grids),
        _moves(unit.title(), rows),
        _energy(run.energies, "step" if unit == "step" else "update that flipped or tied"),
        _roc_space(run),
    ]


def _energy(energies: Sequence[Number], label: str) -> Chart:
    """Energies may lie far beyond any float, so wide ranges are drawn by their logarithms."""
    parts = [split(energy) for energy in energies]
    logs = [math.log10(abs(m)) + e * math.log10(2) if m else math.nan for m, e in parts]
    if all(-60 < e < 60 for _, e in parts):
        axis, values = "energy", [math.ldexp(*part) for part in parts]
    elif all(m <= 0 for m, _ in parts):
        axis, values = "−log10(−energy)", [-y for y in logs]
    else:
        axis = "±log10 |energy|"
        values = [math.copysign(max(y, 0), m) if m else 0 for y, (m, _) in zip(logs, parts, strict=True)]
    return Chart("lines", "Energy", label, axis, [Series("energy", range(len(parts)), values)])


def _roc_space(run: Run) -> Chart:
    """A memory with no hits, or no misses, has no rate there, and is drawn at the perfect one."""
    stride = -(-run.counts.shape[1] // _POINTS)
    series = []
    for name, counts in (
        ("start", run.counts[0, ::stride]),
        ("end", run.counts[1, ::stride]),
        (f"memory {run.nearest} at the end", run.counts[1, [run.nearest]]),
    ):
        tp, fp, tn, fn = counts.T
        false_rate, true_rate = fp / np.maximum(fp + tn, 1), 1 - fn / np.maximum(tp + fn, 1)
        series.append(Series(name, false_rate.tolist(), true_rate.tolist()))
    title = "The state as a prediction of " + ("each memory" if stride == 1 else f"one memory in {stride}")
    return Chart("points", title, "false positive rate", "true positive rate", series, diagonal=True)


def _decision(update: Update) -> str:
    said = f"Neuron {update.neuron} {'hits' if update.hit else 'misses'}"
    if update.tie:
        return f"{said} by the tie rule alone: its field is exactly 0."
    named = listed(update.deciders)
    who = f"memory {named} decides" if len(update.deciders) == 1 else f"memories {named} decide"
    return f"{said} by a margin of {_number(update.margin)}; {who} it."


def _updates(updates: Sequence[Update], memories: int) -> list[Block]:
    layout, rows = updates[0].layout, []
    grids = [_grid(layout, "start", updates[0].before)]
    for u in updates:
        flips = [u.neuron] if (u.before != u.after).any() else []
        grids.append(_grid(layout, str(u.neuron), u.after, flips, [u.neuron] if u.tie else []))
        for i, r in enumerate(u.rows[:_ROWS]):
            counts = map(str, (r.memory, r.tp, r.tn, r.fp, r.fn))
            overlaps = map(str, (r.x + r.xi, r.x - r.xi, r.xi))
            rows.append(["" if i else str(u.neuron), *counts, _number(r.y), *overlaps])
    caption = "Counts are over the other neurons. X = TP + TN − FP − FN, and Y = F(X+ξ) − F(X−ξ)."
    if memories > _ROWS:
        which = "first" if len(updates[0].rows) == memories else "strongest"
        caption += f" The {which} {_ROWS} of {memories:,} votes are shown."
    return [
        Grids("After each update", grids[: _GRIDS + 1]),
        Table(["Update", "Memory", "TP", "TN", "FP", "FN", "Y", "X+ξ", "X−ξ", "ξ"], rows, caption),
        Facts([(f"Update {i}", _decision(u)) for i, u in enumerate(updates, 1)]),
    ]


def _held(stability: Stability) -> str:
    by_ties = len(stability.fixed) - len(stability.strict)
    memories = count(len(stability.holds), "memory", "memories")
    said = f"Strict fixed points: {len(stability.strict):,} of {memories}"
    return said + (f", and the tie rule holds {by_ties:,} more." if by_ties else ".")


def _lowest(lowest: LowestDegree) -> str:
    if lowest.degree:
        said = f"Degree {lowest.degree} is the lowest that holds them all strictly."
    elif len(lowest.pairs) == 1:
        first, second = lowest.pairs[0]
        said = f"No degree holds them all strictly: memories {first} and {second} differ in one neuron."
    else:
        said = (
            "No degree holds them all strictly: memories {} and {} are opposites, which no odd degree holds, "
            "and {} and {} agree in one neuron, which no even degree does."
        ).format(*lowest.pairs[0], *lowest.pairs[1])
    predicted = f"degree {lowest.predicted}" if lowest.predicted else "that no degree does"
    return f"{said} For as many random memories, the capacity formula predicts {predicted}."


def _stability(stability: Stability) -> list[Block]:
    weakest = sorted(enumerate(stability.holds), key=lambda pair: pair[1].margin)[:_WORST]
    rows = [[str(i), hold.status, _number(hold.margin), str(hold.neuron)] for i, hold in weakest]
    caption = "Weakest first. A margin is the least value × field over a memory's neurons."
    if len(rows) < len(stability.holds):
        caption += f" {len(rows)} of {len(stability.holds):,} memories are shown."
    said = _lowest(stability.lowest)
    if stability.capacity is not None:
        said += f" At the present degree it allows {_number(stability.capacity)}."
    return [Text(said), Table(["Memory", "Fixed point", "Margin", "Weakest neuron"], rows, caption)]


def _float_summary(comparison: RoundedUpdate) -> str:
    total, causes = count(comparison.decisions, "decision"), comparison.causes
    overflow = f" overflows in {count(comparison.overflowed, 'field')} and" if comparison.overflowed else ""
    if not causes:
        return f"{comparison.floats}{overflow} makes all {total} as exact arithmetic does."
    why = ", ".join(f"{cause} {number:,}" for cause, number in causes.items())
    return f"{comparison.floats}{overflow} gets {len(comparison.places):,} of {total} wrong ({why})."


def _comparison(comparison: RoundedUpdate) -> list[Block]:
    if not comparison.causes:
        return []
    rows = [
        [str(d.state), str(d.neuron), d.cause, _number(d.exact), numbers.floating(d.observed)]
        for _, same in groupby(comparison.differences, lambda d: d.cause)
        for d in list(same)[:5]
    ]
    caption = "" if len(rows) == len(comparison.places) else "The first few of each cause."
    return [
        Facts([(cause, f"{number:,}: {_CAUSES[cause]}") for cause, number in comparison.causes.items()]),
        Table(["State", "Neuron", "Cause", "Exact field", "Float field"], rows, caption),
    ]


def _planned(plan: Plan) -> str:
    margin = f" with a margin of {numbers.number(plan.demanded)}" if plan.demanded else ""
    if plan.status == "impossible":
        most = count(plan.most, "added memory", "added memories")
        return f"Impossible: with up to {most}, the script cannot happen{margin}."
    added = count(plan.at_least, "added memory", "added memories")
    said = "The script already happens."
    if plan.at_least:
        said = f"The script happens with {added}, and with no fewer."
    if plan.status == "out of time":
        said = f"Out of time: the script needs at least {added}{margin}."
        if not plan:
            return f"{said} Whether it can happen is not known."
        said += f" It happens with {len(plan.additions)}, which may not be the fewest."
    rests = f"its least margin is {_number(plan.margin)}" if plan.margin else "it rests on ties"
    return f"{said} It was replayed exactly; {rests}."


def _plan(plan: Plan) -> list[Block]:
    blocks: list[Block] = [Code(plan.script.strip())]
    if len(plan.additions):
        added = enumerate(plan.additions, plan.given)
        blocks.append(Grids("Added", [_grid(plan.layout, f"memory {i}", memory) for i, memory in added]))
    if plan.steps:
        pairs = zip(plan.moves, plan.steps, strict=True)
        moves = [(f"step {step.sweep}" if neuron is None else str(neuron), step) for neuron, step in pairs]
        shown = moves if len(moves) <= _GRIDS else [move for move in moves if move[1].flips][: 2 * _GRIDS]
        grids = [_grid(plan.layout, label, plan.states[s.sweep], s.flips, s.ties) for label, s in shown]
        title = "The replay" + (": the first moves that change the state" if len(shown) < len(moves) else "")
        rows = [[label, str(len(s.flips)), str(len(s.ties)), _number(s.energy)] for label, s in moves]
        blocks.append(Grids(title, [_grid(plan.layout, "start", plan.states[0]), *grids]))
        blocks.append(_moves("Move", rows))
    return blocks


def _grid(
    layout: Layout, label: str, state: Any, flips: Sequence[Neuron] = (), ties: Sequence[Neuron] = ()
) -> Grid:
    """One long row is folded: into a square if it makes one."""
    if isinstance(layout.shape, int) and layout.size > 40:
        width = math.isqrt(layout.size - 1) + 1
        drawn = Layout(tuple(min(width, layout.size - i) for i in range(0, layout.size, width)))
    else:
        drawn = layout
    cells = [cell > 0 if cell else None for cell in state.tolist()]
    marks = ([drawn.place(layout.index(neuron)) for neuron in neurons] for neurons in (flips, ties))
    return Grid(label, [cells[a:b] for a, b in pairwise(drawn.starts)], *marks)


def _moves(unit: str, rows: Sequence[Sequence[str]]) -> Table:
    caption = numbers.selection("first", _ROWS, len(rows))
    return Table([unit, "Flips", "Ties", "Energy"], rows[:_ROWS], caption)


def _number(number: Number) -> str:
    if isinstance(number, ExpSum):
        return "≈" + ball(number).str(9, radius=False) if number else "0"
    return numbers.number(number, 12)
