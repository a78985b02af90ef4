"""Splits the difference of two networks' outputs into algebra, weight rounding and evaluation rounding.

With REPAIRED for AFTER with its wrong weights put right, and fl for a run in floats:

    algebra = AFTER − REPAIRED,  weight rounding = REPAIRED − BEFORE,
    evaluation rounding = (fl AFTER − AFTER) − (fl BEFORE − BEFORE).
"""

from collections.abc import Mapping
from math import prod

import numpy as np

from exact.arithmetic import Doubles, Value, place_of_greatest
from exact.errors import ExactError
from exact.floats import Floats
from exact.nets.batches import with_progress
from exact.nets.net import Net
from exact.nets.operators.formulas import minus
from exact.nets.operators.operands import is_discrete
from exact.rational import Array, array, bounds, rationals
from exact.threads import spans
from exact.verify.diff.records import Part, Split
from exact.verify.equivalence.pair import VALUES, Pair
from exact.verify.equivalence.search import apart, difference


def chunks(pair: Pair, x: Array) -> list[slice]:
    return spans(len(x), 1 if pair.mixes else VALUES // pair.work)


def split(
    pair: Pair, x: Array, repaired: Net | None, recipes: tuple[Floats, Floats], base: Net | None = None
) -> tuple[Split, bool]:
    """Also whether the exact outputs certainly differ anywhere. `base` − BEFORE counts as algebra."""
    largest, best = np.zeros(5), None
    for span in with_progress(chunks(pair, x)):
        assert span is not None
        parts, sides, differ = _measure(pair, x[span], repaired, recipes, base)
        largest = np.maximum(largest, np.abs([*parts, sides[0]]).max(axis=(1, 2), initial=0))
        exact_gap, differs = np.abs(parts[0] + parts[1]) * differ, bool(differ.any())
        score = np.nan_to_num(exact_gap if differs else np.abs(parts[3]), nan=np.inf)
        row, column = place_of_greatest(score)
        if best is None or (differs, score[row, column]) > best[0]:
            at = [float(values[row, column]) for values in (*parts, *sides)]
            best = (differs, score[row, column]), (span.start * pair.rows + row, column), at
    assert best is not None
    (differs, _), worst, at = best
    algebra, weights, evaluation, total = map(Part, largest[:4].tolist(), at)
    return Split(
        inputs=len(x) * pair.rows,
        recipes=(str(recipes[0]), str(recipes[1])),
        algebra=algebra,
        weight_rounding=None if repaired is None else weights,
        evaluation_rounding=evaluation,
        total=total,
        largest_output=float(largest[4]),
        worst=worst,
        exact=(at[4], at[5]),
        floats=(at[6], at[7]),
    ), differs


def _measure(
    pair: Pair, x: Array, repaired: Net | None, recipes: tuple[Floats, Floats], base: Net | None
) -> tuple[list[Doubles], list[Doubles], np.ndarray]:
    """The three parts and the total; the exact and float outputs; where the exact ones certainly differ."""
    exact, rows = pair.run(pair.a, x, rationals), len(x) * pair.rows
    if any(y.shape[:1] != (rows,) for y in exact.values()):  # outputs of the batch as a whole
        rows = len(x)

    def beside(outputs: Mapping[str, Value], join: Value) -> tuple[Value, Value]:
        pairs = [sides for sides in pair.matched(exact, outputs, rows) if not any(map(is_discrete, sides))]
        if not sum(prod(a.shape) for a, _ in pairs):
            raise ExactError("the networks have no real-valued output in common; compare their scores")
        return rationals.join([a for a, _ in pairs], 1), join([b for _, b in pairs], 1)

    before, after = beside(pair.run(pair.b, x, rationals), rationals.join)
    if repaired is None or repaired is pair.b:
        middle = before if repaired is None else after
    else:
        middle = beside(pair.run(repaired, x, rationals), rationals.join)[1]
    if base is not None:
        unquantized = beside(pair.run(base, x, rationals), rationals.join)[1]
        middle = rationals.add(middle, minus(rationals, before, unquantized))
    runs = [
        beside(pair.run(net, x, recipe), np.concatenate)[1].astype(np.float64)
        for net, recipe in zip(pair.nets, recipes, strict=True)
    ]
    errors = [
        np.where(np.isfinite(run), difference(array(np.nan_to_num(run, posinf=0, neginf=0)), y), run)
        for run, y in zip(runs, (before, after), strict=True)
    ]
    parts = [difference(after, middle), difference(middle, before), errors[1] - errors[0], runs[1] - runs[0]]
    return parts, [*(bounds(y)[0].round("float64") for y in (before, after)), *runs], apart(before, after)
