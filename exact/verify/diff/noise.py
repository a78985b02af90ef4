"""Whether two networks' exact outputs are further apart than rounding the rewritten weights can put them.

Weights that are off may make up for each other, as under a rotation, or lie where no output looks, as a shift
before a softmax does. So only the outputs can show that a rewrite is wrong. The yardstick is measured: each
weight that the rewrite changed is moved by a few roundings, up or down at random, and the network run again.
For formats narrower than float64 those runs are in float64, and only the input that they pick is run exactly.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from math import prod

import numpy as np

from exact.arithmetic import Arithmetic, Doubles, Value, place_of_greatest, reshape
from exact.errors import ExactError
from exact.nets.graph import Graph
from exact.nets.net import Net
from exact.nets.operators.operands import is_discrete
from exact.rational import Array, rationals
from exact.verify.diff.outputs import chunks
from exact.verify.diff.perturbations import ROUNDINGS, moved_both_ways, repair, step_sizes
from exact.verify.diff.storage import Storage, changed_tensors, floats_of, real_constants, working
from exact.verify.diff.tally import OffWeights
from exact.verify.equivalence.pair import Pair, in_order
from exact.verify.equivalence.search import difference
from exact.verify.reference import Reference

DRAWS = 3
"""Each is tried in both directions, so that a near tie is crossed."""
MOST_TRIALS = 64
"""Of a long batch, those on which the networks differ most."""


@dataclass(frozen=True, eq=False)
class Noise:
    narrow: bool
    """Whether float64 is far finer than every format."""
    after: Mapping[str, Array]
    before: Mapping[str, Array] = field(default_factory=dict)
    """How far to move each weight of those networks."""
    repairs: Mapping[str, Value] = field(default_factory=dict)
    """The tensors in which REPAIRED differs from AFTER. If there are any, only they are in question."""
    floor: float = 0
    """As a share of the largest output."""

    @classmethod
    def of_repairs(cls, off: Mapping[str, OffWeights], storage: Storage) -> "Noise":
        found = {name: repair(storage.weights[name], own, storage.own[name]) for name, own in off.items()}
        moves = {name: move for name, (_, move) in found.items()}
        return cls(storage.narrow, moves, repairs={name: right for name, (right, _) in found.items()})

    @classmethod
    def of_changes(cls, before: Net, after: Net, storage: Storage, folded: bool) -> "Noise":
        """Both move, since a weight that was folded away passed its rounding on.

        If something may have been `folded`, a weight that took it in may have rounded back to its old value.
        """
        ours = {
            name: step_sizes(value, storage.own[name], None if folded else storage.changed[name])
            for name, value in storage.weights.items()
            if folded or name in storage.changed
        }
        theirs = {
            name: step_sizes(before.graph.constants[name], storage.main, new)
            for name, new in changed_tensors(before, after).items()
        }
        # Operators have constants of their own, such as an average's 1/9, which a rewrite may store.
        floor = ROUNDINGS * working(storage.main).unit_roundoff
        return cls(storage.narrow, ours, theirs, floor=floor)

    def exceeded(self, pair: Pair, x: Array, seed: int) -> int | None:
        """A trial of x on which some output of AFTER is, exactly, further off than its noise."""
        for arithmetic in (Reference(), rationals) if self.narrow else (rationals,):
            with suppress(_Overflow):
                return self._exceeded(pair, x, seed, arithmetic)
        return None

    def _exceeded(self, pair: Pair, x: Array, seed: int, arithmetic: Arithmetic) -> int | None:
        chosen, spans = np.arange(len(x)), chunks(pair, x)
        if len(x) > MOST_TRIALS or len(spans) > 1:
            worst = np.concatenate([self._gaps(pair, x[span], arithmetic)[0].max(axis=0) for span in spans])
            chosen = np.argsort(-worst, kind="stable")[: min(MOST_TRIALS, spans[0].stop)]
        x = x[chosen]
        gaps, outputs = self._gaps(pair, x, arithmetic)
        real = np.array([[not is_discrete(y)] for y in outputs[0]])
        sizes = [[0 if is_discrete(y) else np.abs(_floats(y)).max(initial=0)] for y in outputs[0]]
        allowed = self.floor * np.array(sizes) + np.zeros_like(gaps)
        if not (gaps > allowed).any():
            return None
        for net, own, moves in zip((pair.b, pair.a), outputs[::-1], (self.after, self.before), strict=True):
            noise, measured = np.zeros_like(gaps), not moves
            for moved in _moved(pair.graph_at(net, x), moves, np.random.default_rng(seed)) if moves else ():
                with suppress(ExactError, _Overflow):  # the move left a function's domain
                    shifts = _distances(_outputs(pair, moved, x, arithmetic), own)
                    noise = np.maximum(noise, np.where(real, shifts.max(axis=1, keepdims=True), shifts))
                    measured = True
                if not (gaps > allowed + noise).any():
                    return None
            if not measured:
                return None
            allowed += noise
        trial = place_of_greatest(gaps - allowed)[1]
        exact = gaps[:, trial] if arithmetic is rationals else self._gaps(pair, x[trial : trial + 1])[0][:, 0]
        return int(chosen[trial]) if (exact > allowed[:, trial]).any() else None

    def _gaps(
        self, pair: Pair, x: Array, arithmetic: Arithmetic = rationals
    ) -> tuple[Doubles, list[list[Value]]]:
        """AFTER's distances from the nearer of BEFORE and REPAIRED; and the outputs of BEFORE and AFTER."""
        before, after = (_outputs(pair, net, x, arithmetic) for net in pair.nets)
        references = [before]
        if self.repairs:
            repaired = Net(pair.graph_at(pair.b, x).with_constants(self.repairs))
            references.append(_outputs(pair, repaired, x, arithmetic))
        return _distances(after, *references), [before, after]


class _Overflow(Exception):
    """A float64 run has an output that is not finite, which leaves the question to an exact one."""


def _outputs(pair: Pair, net: Net, x: Array, arithmetic: Arithmetic) -> list[Value]:
    """Of either network, in BEFORE's order, each as [trial, element]."""
    ordered = in_order(pair.run(net, x, arithmetic), list(pair.a.graph.outputs)).values()
    if arithmetic is not rationals and not all(is_discrete(y) or np.isfinite(y).all() for y in ordered):
        raise _Overflow
    return [reshape(y, (len(x), prod(y.shape) // len(x))) for y in ordered]


def _floats(y: Value) -> Doubles:
    return y if isinstance(y, np.ndarray) else floats_of(y)


def _distances(outputs: list[Value], *references: list[Value]) -> Doubles:
    """The largest as [output, trial], each from its nearest reference. Unequal labels are 1 apart."""

    def distance(a: Value, b: Value) -> Doubles:
        if is_discrete(a) and is_discrete(b):
            return np.asarray(a != b, float)
        return np.abs(a - b if isinstance(a, np.ndarray) and isinstance(b, np.ndarray) else difference(a, b))

    sides = zip(outputs, *references, strict=True)
    nearest = [np.min([distance(y, other) for other in others], axis=0) for y, *others in sides]
    return np.array([each.max(axis=1, initial=0) for each in nearest])


def _moved(graph: Graph, moves: Mapping[str, Array], rng: np.random.Generator) -> Iterator[Net]:
    """A graph that was captured for another path may lack some of the weights."""
    constants = real_constants(Net(graph))
    shared = [name for name in moves if name in constants and constants[name].shape == moves[name].shape]
    for _ in range(DRAWS):
        sides = {name: moved_both_ways(constants[name], moves[name], rng) for name in shared}
        for side in (0, 1):
            yield Net(graph.with_constants({name: both[side] for name, both in sides.items()}))
