"""`replay`: what another verifier's counterexample really does."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from exact.errors import ExactError, UndecidedError
from exact.files.tensors import read_tensor
from exact.files.vnnlib import is_answer, read_counterexample
from exact.floats import Floats
from exact.nets.properties import spread
from exact.rational import Array, array
from exact.verify.certify.problem import Problem
from exact.verify.certify.records import Replay
from exact.verify.repeatable import repeatable


@repeatable
def replay(
    net: object,
    property: object,
    counterexample: object,
    floats: object = None,
    *,
    input_shape: Sequence[int] | None = None,
) -> Replay:
    """Runs one input exactly, and calls it real, float-only or spurious.

    `counterexample` is an array, a tensor's file, or a verifier's answer as VNN-COMP writes it. `floats`
    is by default the model's own format, or float32.
    """
    problem = Problem.of(net, property, input_shape)
    recipe = Floats.of((problem.flat.net.graph.format or "float32") if floats is None else floats).restarted()
    if isinstance(counterexample, str | os.PathLike):
        path = Path(counterexample)
        counterexample = read_counterexample(path) if is_answer(path) else read_tensor(path)
    x = array(counterexample)
    if x.size != problem.flat.size:
        raise ExactError(f"the counterexample has {x.size:,} values; give one input of {problem.flat.size:,}")
    x = spread(x, "the counterexample", problem.flat.shape)
    try:
        return _in_box(problem, x, recipe)
    except UndecidedError as error:
        raise UndecidedError(
            "the counterexample is undecided: its outputs are irrational, and too near a limit to decide; "
            "give one farther from the limit"
        ) from error


def _in_box(problem: Problem, x: Array, recipe: Floats) -> Replay:
    if any(case.contains(x) for case in problem.cases):
        return problem.replay(x, recipe)
    # A verifier that works in floats gives the rounding of a limit, which may lie just outside the box.
    nearest = [case.nearest(x) for case in problem.cases]
    inside = min(nearest, key=lambda point: float(abs(point - x).round("float64").max()))
    gaps = abs(inside - x).round("float64")
    away = f"X_{gaps.argmax()} lies {gaps.max():.3g} outside the box"
    if any(((case.lower <= x) & (x <= case.upper)).all() for case in problem.cases):
        away = "it lies on a limit that the box leaves out"
    elif np.array_equal(x.round(recipe.format), inside.round(recipe.format)):
        note = f"As given, {away}. The nearest input in the box is the same in {recipe.format}, and was run."
        return replace(problem.replay(inside, recipe), note=note)
    return replace(problem.replay(x, recipe), reason=away)
