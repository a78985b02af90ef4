"""Proposes inputs on which the first neurons that differ can reach an output.

A changed weight shows only where its source is active, its neuron wins its ReLU or pool, and so does each
neuron on some path to an output. Each trial picks such a weight, and takes Newton steps on the total by which
those conditions fail. Weights whose source and neuron have not yet been active together are picked first.
"""

import time

import numpy as np

from exact.arithmetic import Doubles
from exact.verify.equivalence.atoms import Atoms
from exact.verify.equivalence.forms import ONE
from exact.verify.equivalence.indices import Ints
from exact.verify.equivalence.tape import Greatest, Instruction

STEPS = 40
LEAK = 0.01

Winners = tuple[Ints, Ints, Ints]
"""Trials, for each a maximum's place in its step, and the member that should win it."""


class GradientSearch:
    def __init__(self, atoms: Atoms, inputs: Ints, a: Ints, b: Ints) -> None:
        """`a` and `b` are the names of the two networks' outputs."""
        self.tape = [step for step in atoms.tape if len(step.atoms)]
        self.count, self.inputs = atoms.count, inputs
        self.scalars = np.array([_float(value) for value in atoms.scalars.values])
        differ = (a != b).any(axis=1)
        self.roots = np.union1d(a[differ, 0], b[differ, 0])
        shared = self._reach(a[:, 0]) & self._reach(b[:, 0])
        shared[: ONE + 1] = shared[inputs] = True
        matters = self._reach(self.roots)
        self.suspects = []
        """The first atoms that differ: each reaches a differing output, and reads only shared atoms."""
        for step in self.tape:
            first = (matters & ~shared)[step.atoms] & shared[step.inputs].all(axis=1)[step.site]
            if first.any():
                self.suspects.append((step, np.flatnonzero(first)))
        self.work = self.count + sum(step.inputs.size for step in self.tape)
        """The floats that one trial needs."""
        self.active = self.live = np.zeros((self.count, 0), bool)

    def note(self, x: Doubles, rng: np.random.Generator) -> None:
        """Remember which neurons were active, and which reached an output, on inputs that refuted nothing."""
        values = self._forward(x)
        slopes = np.zeros_like(values)
        slopes[self.roots] = rng.uniform(1, 2, (len(self.roots), 1))
        for step in reversed(self.tape):
            step.backward(values, self.scalars, slopes, 0)
        self.active, self.live = np.hstack([self.active, values != 0]), np.hstack([self.live, slopes != 0])

    def improve(self, x: Doubles, rng: np.random.Generator, deadline: float) -> Doubles:
        """From starting points x[trial, input]."""
        targets, sources = np.array([self._pick(rng) for _ in x]).T
        # Steps go past the root: far, to meet many conditions at once, or barely, to land in a narrow window.
        margins = 2.0 ** -(rng.integers(40, size=len(x)) * (rng.random(len(x)) < 0.3))
        for _ in range(STEPS):
            deficit, slopes = self._deficit(self._forward(x), targets, sources)
            if not (deficit > 0).any() or time.monotonic() > deadline:
                break
            size = (1 + margins * rng.random(len(x))) * deficit / (slopes**2).sum(axis=0)
            moved = x + (size * slopes).T
            x = np.where(np.isfinite(moved).all(axis=1, keepdims=True), moved, x)
        return x

    def _pick(self, rng: np.random.Generator) -> tuple[int, int]:
        if not self.suspects:
            root = int(rng.choice(self.roots))
            return root, root
        step, places = self.suspects[rng.integers(len(self.suspects))]
        place = rng.choice(places)
        target, sources = step.atoms[place], step.inputs[step.site[place]]
        together = (self.active[sources] & self.live[target]).sum(axis=1)
        # A weight that one network lacks has its source outside the other's list, so some ask for none.
        source = ONE if rng.random() < 0.1 else rng.choice(sources[together == together.min()])
        return int(target), int(source)

    def _reach(self, atoms: Ints) -> np.ndarray:
        reached = np.zeros(self.count, bool)
        reached[atoms] = True
        for step in reversed(self.tape):
            reached[step.inputs[np.unique(step.site[reached[step.atoms]])]] = True
        return reached

    def _forward(self, x: Doubles) -> Doubles:
        values = np.zeros((self.count, len(x)))
        values[ONE], values[self.inputs] = 1, x.T
        for step in self.tape:
            values[step.atoms] = step.forward(values, self.scalars)
        return values

    def _costs(self, step: Instruction, values: Doubles, cost: Doubles) -> Doubles:
        """For each input of a step, the least total deficit of a path from the target through it."""
        through = cost[step.inputs]
        if isinstance(step, Greatest):
            through += values[step.atoms, None] - step.operands(values, self.scalars)
        return through

    def _deficit(self, values: Doubles, targets: Ints, sources: Ints) -> tuple[Doubles, Doubles]:
        """How far each trial is from its conditions, and the direction in the inputs that lessens it."""
        cost = np.full(values.shape, np.inf)
        cost[targets, np.arange(len(targets))] = 0
        for step in self.tape:
            cheapest = self._costs(step, values, cost).min(axis=1)
            cost[step.atoms] = np.fmin(cost[step.atoms], cheapest[step.site])
        path = self.roots[cost[self.roots].argmin(axis=0)]
        deficit, slopes = np.zeros(len(targets)), np.zeros_like(values)
        for step in reversed(self.tape):
            first, last = step.atoms[0], step.atoms[-1]  # a step's atoms are consecutive
            (trials,) = np.nonzero((first <= path) & (path <= last) & (path != targets))
            places = path[trials] - first
            wanted = []
            if len(trials):
                members = self._costs(step, values, cost)[step.site[places], :, trials].argmin(axis=1)
                path[trials] = step.inputs[step.site[places], members]
                wanted.append((trials, places, members))
            if isinstance(step, Greatest):
                operands = step.operands(values, self.scalars)
                (trials,) = np.nonzero((first <= sources) & (sources <= last))
                places = sources[trials] - first
                varying = np.where(step.inputs[places] == ONE, -np.inf, operands[places, :, trials])
                for winners in [*wanted, (trials, places, varying.argmax(axis=1))]:
                    self._push(step, operands, winners, deficit, slopes)
            step.backward(values, self.scalars, slopes, LEAK)
        return deficit, slopes[self.inputs]

    def _push(
        self, step: Greatest, operands: Doubles, winners: Winners, deficit: Doubles, slopes: Doubles
    ) -> None:
        """Count the gap from each member to its best rival, where it loses."""
        trials, places, members = winners
        rivals = operands[places, :, trials]
        own = operands[places, members, trials]
        rivals[np.arange(len(trials)), members] = -np.inf
        gap = rivals.max(axis=1) - own
        losing = gap >= 0
        deficit[trials] += np.where(losing, gap + 1e-13 * np.abs(own) + 1e-30, 0)
        for sign, member in ((1, members), (-1, rivals.argmax(axis=1))):
            atom, scalar = step.members[places, member].T
            slopes[atom, trials] += sign * losing * self.scalars[scalar]


def _float(value: object) -> float:
    try:
        return float(value)  # type: ignore[arg-type]
    except OverflowError:
        return np.nan
