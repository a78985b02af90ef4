"""Branch and bound over one case, beside a search for counterexamples."""

import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from exact.arithmetic import Doubles
from exact.verify.bounds.recipe import quietly
from exact.verify.certify import attack
from exact.verify.certify.branching import Boxes, bound, split
from exact.verify.certify.goal import Goal
from exact.verify.certify.relaxation import whole_range
from exact.verify.jobs import run_jobs

BATCH_WORK, MOST_BATCH = 2**21, 128
"""A batch has at most this many boxes, and so many multiplications in one pass over them all."""
WIDE, MOST_HELD = 2**22, 2**27
"""Numbers in the open boxes. The largest boxes go first until there are so many, and then the newest do."""
FINEST = 2.0**-14
"""A box with a point that noise leaves in doubt cannot be proved. Its parts are, down to this share."""
SMALL, INNER_STEPS = 4096, 8
"""Up to this many variables, inner bounds are renewed after a neuron is split. Their slopes' steps."""
ATTACK_EVERY, JOB_SECONDS = 6, 1.0


@dataclass
class Progress:
    """What some steps did."""

    left: list[Boxes] = field(default_factory=list)
    settled: list[tuple[Doubles, Doubles, Doubles]] = field(default_factory=list)
    """The inputs' ends and the shares of boxes. A negative share takes back a part that is open."""
    boxes: int = 0
    abandoned: bool = False
    candidate: Doubles | None = None
    margin: float = math.inf
    """The input that is most likely to be unsafe, and its margin as a share of its noise."""


def batch_size(goal: Goal) -> int:
    work = goal.stages.work * (1 if goal.few_inputs else 8)
    return min(max(BATCH_WORK // work, 1), MOST_BATCH)


def _roots(goal: Goal, lower: Doubles, upper: Doubles) -> Boxes:
    ends, count = whole_range(goal.stages, lower, upper), len(lower)
    unsplit = np.full((count, goal.stages.size), np.nan)
    return Boxes(ends, unsplit, np.ones((count, len(goal.starts) - 1), bool), np.ones(count))


@quietly
def _relative_margins(goal: Goal, points: Doubles, margins: Doubles) -> Doubles:
    """Each input's margin as a share of its noise; or infinity, if by itself it is proved."""
    boxes = _roots(goal, points, points)
    noises = bound(goal, boxes, 0).noises
    return np.where(boxes.open.any(1), np.nan_to_num(margins / noises), np.inf)


@quietly
def _step(goal: Goal, boxes: Boxes, inner_steps: int, deadline: float, progress: Progress) -> None:
    inputs = slice(goal.stages.inputs)
    before = boxes.ends[..., inputs].copy()
    weakest = bound(goal, boxes, inner_steps, deadline)
    progress.boxes += len(before)
    progress.settled.append((before[:, 0], before[:, 1], boxes.shares))
    if not len(kept := np.flatnonzero(boxes.open.any(1))):
        return
    kept = kept[np.argsort(-weakest.bounds[kept])]  # the worst go last, and so are taken first
    after, weakest = boxes.ends[kept, :, inputs], weakest.take(kept)
    narrowed = np.diff(after / 2, axis=1) / np.diff(before[kept] / 2, axis=1)
    shares = boxes.shares[kept] * (np.nan_to_num(narrowed, nan=1).prod((1, 2)) if goal.few_inputs else 1)
    progress.settled.append((after[:, 0], after[:, 1], -shares))

    # Each open box proposes its worst corner or its centre.
    points = np.stack([weakest.corners, (after / 2).sum(1)])
    margins = attack.margins(goal, np.concatenate(points)).reshape(2, -1)
    points, margins = points[margins.argmin(0), np.arange(len(kept))], margins.min(0)
    relative = np.full(len(kept), np.inf)
    if (near := ~(margins > weakest.noises)).any():
        relative[near] = _relative_margins(goal, points[near], margins[near])
    if relative.min() < progress.margin:
        progress.candidate, progress.margin = points[relative.argmin()], relative.min()

    small_enough = (shares < FINEST) | (not goal.few_inputs)
    unprovable = (relative < np.inf) & small_enough | (weakest.splits < 0)
    progress.abandoned |= bool(unprovable.any())
    boxes = boxes.take(kept[~unprovable])._replace(shares=shares[~unprovable])
    parts, size = split(goal, boxes, weakest.take(~unprovable)), batch_size(goal)
    progress.left += [parts.take(slice(i, i + size)) for i in range(0, len(parts.shares), size)]


def _take(waiting: Any, pop: Callable[[], Boxes], size: int) -> Boxes:
    """At least half a batch, if there is that much."""
    parts = [pop()]
    while waiting and 2 * sum(len(part.shares) for part in parts) < size:
        parts.append(pop())
    return Boxes._make(map(np.concatenate, zip(*parts, strict=True))) if len(parts) > 1 else parts[0]


def explore(goal: Goal, job: tuple[Boxes, float, float]) -> Progress:
    """Depth first, for one step and then for so many seconds. The job ends with the seconds that are left."""
    (boxes, seconds, left), progress, start = job, Progress(), time.monotonic()
    inner_steps = 0 if goal.few_inputs or goal.stages.size <= SMALL else -1
    if seconds:  # Dask may run a job twice, or hand it over read-only
        boxes = Boxes._make(map(np.array, boxes))
    while True:
        _step(goal, boxes, inner_steps, start + left, progress)
        if not progress.left or progress.margin < 0 or time.monotonic() >= start + min(seconds, left):
            return progress
        boxes = _take(progress.left, progress.left.pop, batch_size(goal))


class Search:
    """Each call of `advance` does a little more, until nothing is `waiting`."""

    def __init__(self, goal: Goal, seed: int, client: Any = None) -> None:
        self.goal, self.client, self.rng, self.rounds = goal, client, np.random.default_rng(seed), 0
        self.waiting = deque([_roots(goal, goal.lower[None], goal.upper[None])])

    @property
    def held(self) -> int:
        return sum(boxes.ends.size for boxes in self.waiting)

    def advance(self, seconds_left: float) -> list[Progress]:
        goal, waiting = self.goal, self.waiting
        self.rounds += 1
        if self.rounds % ATTACK_EVERY == 2:
            return [self.attack()]
        if not goal.few_inputs and self.rounds in (1, 3):
            # The whole box: first cheaply, and then with optimised slopes for the inner bounds too.
            root, done = waiting.pop(), Progress()
            steps = INNER_STEPS if self.rounds > 1 and goal.stages.size <= SMALL else 0
            _step(goal, root, steps, time.monotonic() + seconds_left, done)
            if self.rounds == 1 and done.left:
                done.left = [root]
            found = [done]
        else:
            pop, size = waiting.pop if self.held > WIDE else waiting.popleft, batch_size(goal)
            if self.client and len(waiting) > 1:
                count = min(len(waiting), max(sum(self.client.nthreads().values()), 1))
                jobs = [(pop(), JOB_SECONDS, seconds_left) for _ in range(count)]
                found = list(run_jobs(explore, goal, jobs, self.client))
            else:
                found = [explore(goal, (_take(waiting, pop, size), 0.0, seconds_left))]
        waiting.extend(boxes for done in found for boxes in done.left)
        return found

    def attack(self) -> Progress:
        """From the whole box and from some that are open, in turn."""
        goal, ends = self.goal, np.stack([self.goal.lower, self.goal.upper])[None]
        if self.waiting and self.rounds // ATTACK_EVERY % 2:
            ends = self.waiting[self.rng.integers(len(self.waiting))].ends[..., : goal.stages.inputs]
        point, margin = attack.descend(goal, ends[:, 0], ends[:, 1], self.rng)
        relative = _relative_margins(goal, point[None], np.array([margin]))[0]
        return Progress(candidate=point if relative < np.inf else None, margin=relative)
