"""`certify`: a property on every input in a box, over the reals and in every order of a recipe."""

import math
import time
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NoReturn

import numpy as np

from exact.arguments import checked_seed, checked_time_limit
from exact.arithmetic import Doubles
from exact.errors import UndecidedError
from exact.floats import Floats
from exact.nets.net import Layer
from exact.nets.properties import Case, Property
from exact.rational import Array, array, rationals
from exact.verify.bounds.interval import doubles
from exact.verify.certify.coverage import Tally
from exact.verify.certify.goal import Goal
from exact.verify.certify.problem import Problem
from exact.verify.certify.records import Certificate, Replay, Status
from exact.verify.certify.search import MOST_HELD, Progress, Search
from exact.verify.certify.stages import Stages
from exact.verify.certify.staging import stages_of
from exact.verify.certify.stopping import Stop, progress_bar, reason
from exact.verify.jobs import client_of
from exact.verify.repeatable import repeatable


@repeatable
def certify(
    model: object,
    claim: object,
    floats: object = None,
    *,
    time_limit: float = 60,
    scheduler: Any = None,
    input_shape: Sequence[int] | None = None,
    seed: int = 0,
) -> Certificate:
    """Proves or refutes `claim`, a Property or a VNN-LIB file's path, for every input in its box.

    With `floats`, a proof covers every order of addition in that recipe too. At the time limit, or on
    Ctrl-C, the result is what is known by then. `scheduler` is a Dask client, cluster or address.
    """
    time_limit, seed = checked_time_limit(time_limit), checked_seed(seed)
    recipe = None if floats is None else Floats.of(floats).restarted()
    problem = Problem.of(model, claim, input_shape)
    stages = stages_of(problem.flat if recipe else problem.before_softmax(), recipe, exact_too=True)
    _compile()
    start = time.monotonic()
    with nullcontext() if scheduler is None else client_of(scheduler) as client:
        begin = partial(_Pass, problem, seed, client, start + time_limit)
        # One pass serves the reals and the recipe, unless noise gets in the way. Then each has its own.
        passes = [reals := begin(recipe, shared=recipe is not None).run(stages)]
        if reals.stopped is Stop.MARGIN and recipe is not None:
            passes.append(reals := begin(None).run())
            if reals.replay is None and reals.stopped in (None, Stop.MARGIN):
                passes.append(begin(recipe).run())
    last, replay = passes[-1], passes[-1].replay
    # The last of three passes leaves the reals out, so its share counts only if they are proved.
    best = last if len(passes) == 3 and reals.status == "proved" else passes[0]
    stopped = None if replay is not None else last.stopped or reals.stopped
    status = _status(replay, stopped)
    return Certificate(
        status,
        "refuted" if replay is not None and replay.status == "real" else reals.status,
        recipe,
        problem.claim,
        1.0 if status == "proved" else float(np.clip(best.settled, 0, 1 - 2.0**-53)),
        sum(each.boxes for each in passes),
        time.monotonic() - start,
        replay,
        reason(stopped, time_limit),
        stages.assumptions,
        best.tally.summary(),
    )


def _status(counterexample: Replay | None, stopped: Stop | None) -> Status:
    return "refuted" if counterexample is not None else "proved" if stopped is None else "unknown"


@cache
def _compile() -> None:
    """Runs each kernel once, so that compiling takes nothing from a time limit."""
    problem = Problem.of(Layer([[1]]), Property(0, 1, at_most=0))
    search = Search(Goal.of(stages_of(problem.flat, None), problem.cases[0]), 0)
    search.advance(math.inf)
    search.attack()


class _Ended(Exception):
    """The pass has ended early."""


@dataclass
class _Pass:
    """The work on every case, with one set of stages."""

    problem: Problem
    seed: int
    client: Any
    deadline: float
    floats: Floats | None
    shared: bool = False
    """It serves the reals and the recipe together, so it ends at the first input within noise of a limit."""
    settled: float = 0.0
    boxes: int = 0
    stopped: Stop | None = None
    replay: Replay | None = None

    def __post_init__(self) -> None:
        self.tally = Tally(self.problem.cases)

    @property
    def status(self) -> Status:
        return _status(self.replay, self.stopped)

    def run(self, stages: Stages | None = None) -> "_Pass":
        name = self.floats.format.name if self.floats else "reals"
        try:
            with (
                suppress(_Ended),
                progress_bar(name + ": {percentage:.1f}% |{bar}| {elapsed}{postfix}") as bar,
            ):
                stages = stages or stages_of(self.problem.flat, self.floats)
                for case in self.problem.cases:
                    self._settle(Search(Goal.of(stages, case), self.seed, self.client), case, bar)
        except KeyboardInterrupt:
            self.stopped = Stop.INTERRUPT
        return self

    def _stop(self, why: Stop) -> NoReturn:
        self.stopped = why
        raise _Ended

    def _settle(self, search: Search, case: Case, bar: Any) -> None:
        before, abandoned, least_tried, candidates = self.settled, False, math.inf, 0
        while search.waiting or (abandoned and search.rounds < 2):  # the second round is an attack
            if (seconds_left := self.deadline - time.monotonic()) <= 0:
                self._stop(Stop.TIME)
            if search.held > MOST_HELD:
                self._stop(Stop.MEMORY)
            for done in search.advance(seconds_left):
                self._count(done, search.goal.few_inputs, bar)
                abandoned |= done.abandoned
                if done.candidate is not None:
                    # A replay is slow. So it is for a margin that is clearly the least yet, or now and then.
                    candidates += 1
                    if done.margin < min(least_tried / 2, least_tried * 2) or candidates.bit_count() == 1:
                        least_tried = min(least_tried, done.margin)
                        self._replay(case, done.candidate)
                if self.shared and (abandoned or candidates):
                    self._stop(Stop.MARGIN)
        if abandoned and not (self.floats is None and self._holds_at_only_point(case)):
            self.stopped = Stop.MARGIN
        else:
            self.settled = before + 1 / len(self.problem.cases)

    def _count(self, done: Progress, by_volume: bool, bar: Any) -> None:
        self.boxes += done.boxes
        if not done.settled:
            return
        lower, upper, shares = map(np.concatenate, zip(*done.settled, strict=True))
        shares = shares / len(self.problem.cases)
        bar.set_postfix_str(f"{self.boxes:,} boxes", refresh=False)
        bar.update(np.clip(shares.sum(), 0, 1 - bar.n))
        if by_volume:  # a split neuron's part of the box has no known size
            self.settled += shares.sum()
            self.tally.add(lower, upper, shares)

    def _holds_at_only_point(self, case: Case) -> bool:
        if not (case.lower == case.upper).all():
            return False
        y = self.problem.flat.exactly(case.lower)
        return isinstance(y, Array) and not any(each.met_by(y) for each in case.unsafe)

    def _replay(self, case: Case, point: Doubles) -> None:
        """First as float32 holds it, so that other tools can be given the same input."""
        for format, floats in ("float32", None if self.shared else self.floats), ("float64", None):
            with suppress(UndecidedError):
                found = self.problem.replay(_inside(case, point, format), floats)
                if found.status != "spurious":
                    self.replay = found
                    raise _Ended


def _inside(case: Case, point: Doubles, format: str) -> Array:
    """A near input in the box. Along an axis where the format has no number in it, that is the middle."""
    ends = [doubles(case.lower.round(format, "up")), doubles(case.upper.round(format, "down"))]
    near = doubles(array(point).round(format)).clip(*ends)
    usable = (ends[0] <= ends[1]) & np.isfinite(near)
    x, middle = array(np.where(usable, near, 0)), (case.lower + case.upper) / 2
    x = array(rationals.select(usable, x, middle))
    return x if case.contains(x) else array(x + (middle - x) / 2**30)  # off a limit that the box excludes
