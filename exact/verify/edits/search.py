"""Finds the edits of a reference that a result follows, and names those that fit it."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from exact.arithmetic import Doubles
from exact.errors import ExactError
from exact.floats import Floats
from exact.verify.edits import catalogue, thresholds
from exact.verify.edits.edit import Edit, Fitted, Problem
from exact.verify.edits.evidence import Evidence, TriedEdit
from exact.verify.edits.noise import Noise
from exact.verify.edits.scores import Scored
from exact.verify.edits.screen import NUDGE, screened, screened_orders
from exact.verify.edits.slopes import finite
from exact.verify.residuals import Mask

SHORTLIST, LONG_LIST, FITTED, FINALISTS = 12, 48, 16, 12
"""The edits that are run on a result that looks honest, and on one that is off; those of the latter with a
number to fit; and the best of all that ran, which are compared with each other."""
RUN_WORK = 2**27
"""The elements that one round of full runs may compute, beyond a short list."""


@dataclass(frozen=True)
class Diagnosis:
    follows: bool = False
    """Whether the result follows some edit, as rounding cannot make it."""
    causes: dict[str, str] = field(default_factory=dict)
    """The edits that also fit, best first."""
    far: bool = False
    """Whether the errors are far beyond the noise that the reference allows."""


def diagnose(
    problem: Problem, observed: Doubles, floats: Floats, use: Mask, off: bool, plain: bool
) -> Diagnosis:
    """`floats` has the format of the output, and `use` marks the outputs that count.

    Unless the result is known to be `off`, it must follow a subtle edit, or be too noisy. Noise is only
    judged for a `plain` kernel, which neither flushes nor transforms.
    """
    tape = problem.record()
    if len(tape.output) != len(observed):  # a constant, which a batch repeats
        return Diagnosis()
    use = use & (np.abs(observed) < floats.output.largest) & np.isfinite(tape.output)
    if not use.any():
        return Diagnosis()
    evidence = Evidence(Noise(tape), observed, floats, use)
    far = not off and plain and evidence.is_noisy()
    if not (off or far or _search(problem, evidence, False).follows):
        return Diagnosis()
    causes = _search(problem, evidence, True).causes
    if not causes and (tile := _tile(evidence)) is not None:
        causes = _search(problem, evidence.only(tile), True).causes
    return Diagnosis(True, causes, far)


def _tile(evidence: Evidence) -> Mask | None:
    """The rows and columns that have outputs far off, if they leave a good part of the result out."""
    off = evidence.off(evidence.tape.output).reshape(-1, evidence.tape.values[-1].shape[-1])
    tile = np.outer(off.any(1), off.any(0)).ravel()
    return tile if 0 < tile.sum() <= 0.9 * evidence.use.sum() else None


def _search(problem: Problem, evidence: Evidence, off: bool) -> Diagnosis:
    best: list[TriedEdit] = []
    fitting: list[TriedEdit] = []
    found = Diagnosis()
    for turn, edits in enumerate(_rounds(problem, evidence, off)):
        before = best
        for run in filter(None, (_tried(evidence, edit, off) for edit in edits)):
            if run.level < evidence.own_level:
                best = _finalists(sorted([*best, run], key=lambda each: (each.level, each.edit.cost)))
        if best != before:
            counting = [run for run in _peers(evidence, best) if _counts(evidence, run)]
            fitting = [run for run in counting if off and evidence.fits(run)]
            found = Diagnosis(bool(counting), _causes(evidence, fitting))
        # A value's fitted factor, or a number that leaves much, may only stand in for a later edit.
        if fitting:
            first = fitting[0]
            leaves_little = first.level < thresholds.LEVEL / 2 and (turn or first.edit.cost < 8)
            if not first.edit.fitted or leaves_little:
                break
    return found


def _finalists(runs: list[TriedEdit]) -> list[TriedEdit]:
    """The best, and the cheapest of those that come near it."""
    near = [run for run in runs[FINALISTS // 2 :] if run.level <= 1.5 * runs[0].level]
    return runs[: FINALISTS // 2] + sorted(near, key=lambda run: run.edit.cost)[: FINALISTS // 2]


def _rounds(problem: Problem, evidence: Evidence, off: bool) -> Iterator[list[Edit]]:
    """The edits to run in full, likeliest first."""
    scored, nodes = screened(evidence, subtle=not off), problem.graph.nodes
    of_nodes = [edit for entry in catalogue.OF_NODES for node in nodes for edit in entry(problem, node)]
    of_nodes.sort(key=lambda edit: (not edit.subtle, edit.cost))
    of_nodes = _in_turns(of_nodes, lambda edit: (edit.detail, *(n and n.source for n in edit.nodes)), 2)
    most = max(RUN_WORK // evidence.tape.work, SHORTLIST)

    def promising(found: Iterable[Scored]) -> list[Edit]:
        return [each.edit for each in found if each.score > thresholds.PROMISING]

    if not off:
        likely = _in_turns(promising(scored), lambda edit: edit.name, 1)
        free = [each.edit for each in scored if not each.edit.cost and each.score > 0][:2]
        subtle = [edit for edit in of_nodes if edit.subtle]
        yield [*dict.fromkeys(likely[:SHORTLIST] + free), *subtle[:SHORTLIST]]
        return
    # Scores are rough, so an edit that is cheap to name goes before one that scores a little more.
    scored.sort(key=lambda each: -each.score * 2 ** (-each.edit.cost / 6))
    edits = _in_turns([each.edit for each in scored], lambda edit: (edit.name, int(edit.cost)), 2)
    fixed, fitted = ([edit for edit in edits if bool(edit.fitted) == kind] for kind in (False, True))
    first, few = min(LONG_LIST, most), min(FITTED, most // 2)
    yield fixed[:first] + fitted[:few] + of_nodes[:first]
    yield fixed[first:][: min(8 * LONG_LIST, most)] + fitted[few:][: 2 * few] + of_nodes[first:][: 2 * first]
    yield promising(screened_orders(evidence))[:first]


def _in_turns(edits: list[Edit], kind: Callable[[Edit], Hashable], count: int) -> list[Edit]:
    """In their order, but with only `count` of a kind before the other kinds have had as many."""
    seen: Counter[Hashable] = Counter()

    def turn(edit: Edit) -> int:
        seen[kind(edit)] += 1
        return (seen[kind(edit)] - 1) // count

    return sorted(edits, key=turn)


def _tried(evidence: Evidence, edit: Edit, off: bool) -> TriedEdit | None:
    if edit.graph is None:
        return _fitted(evidence, edit, edit.fitted, off) if edit.fitted else _run(evidence, edit, 0.0)
    with suppress(ExactError):  # the edit may leave no valid graph, or lead an index past its end
        tape = edit.graph().record()
        if tape.values[-1].shape == evidence.tape.values[-1].shape:
            return TriedEdit(edit, 0.0, tape, evidence.level(tape.output))
    return None


def _run(evidence: Evidence, edit: Edit, number: float) -> TriedEdit:
    tape = evidence.tape.edited(edit.steps, number)
    return TriedEdit(edit, number, tape, evidence.level(tape.output))


def _fitted(evidence: Evidence, edit: Edit, fitted: Fitted, off: bool) -> TriedEdit:
    """Gauss and Newton's method, with the weights found anew at each step."""
    starts = [_run(evidence, edit, number) for number in fitted.others if off]
    unedited = TriedEdit(edit, fitted.start, evidence.tape, evidence.own_level)
    run = min([unedited, *starts], key=lambda each: each.level)
    for _ in range(10):
        nudge = NUDGE * max(fitted.unit, abs(run.number - fitted.start))
        predicted = run.tape.output
        spread = evidence.spread(predicted, run.level)
        nudged = evidence.tape.edited(edit.steps, run.number + nudge).output
        slope = finite((nudged - predicted) / nudge / spread)
        followed, size = slope @ (evidence.residual(predicted) / spread), slope @ slope
        if not followed**2 > size / 4:  # the step would be within the noise
            break
        full_step = float(followed / size)
        steps = (_run(evidence, edit, run.number + full_step * share) for share in (1, 1 / 2, 1 / 8))
        better = next((each for each in steps if each.level < run.level), None)
        before, run = run.level, better or run
        if not run.level < 0.97 * before:
            break
    return run


def _peers(evidence: Evidence, runs: list[TriedEdit]) -> list[TriedEdit]:
    """Those that the best is not clearly ahead of, cheapest first. `runs` begin with the best."""

    def is_peer(run: TriedEdit) -> bool:
        best = runs[0]
        if run.level <= max(1.001 * best.level, evidence.least_level / 4):
            return True
        # A fitted number also takes up a shared rounding, which an edit without one has to leave.
        spare = thresholds.LEVEL if best.edit.fitted and not run.edit.fitted else 0
        if run.level > max(1.5 * best.level + 0.01, spare) and evidence.count >= thresholds.MANY:
            return False
        return evidence.significance(best, run) < thresholds.PROMISING

    peers = sorted(filter(is_peer, runs), key=lambda run: run.edit.cost)
    return [run for run in peers if run.edit.cost < peers[0].edit.cost + 2][:4]


def _counts(evidence: Evidence, run: TriedEdit) -> bool:
    return evidence.is_informative(run) and evidence.significance(run) > thresholds.SIGNIFICANT


def _causes(evidence: Evidence, runs: list[TriedEdit]) -> dict[str, str]:
    causes: dict[str, str] = {}
    count, whole = int(evidence.use.sum()), evidence.use.all()
    outputs = f"{count:,} outputs" if count > 1 else "one output"
    scope = f"the {outputs} examined" if whole else f"{outputs}, of the {len(evidence.use):,} examined"
    for run in runs:
        if math.isfinite(run.number):
            causes.setdefault(run.edit.name, f"{run.edit.describe(run.number)}. That fits {scope}.")
    return causes
