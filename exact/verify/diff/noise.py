"""Whether two networks' exact outputs are further apart than rounding the rewritten weights can put them.

Weights that are off may make up for each other, as under a rotation, or lie where no output looks, as a shift
before a softmax does. So only the outputs can show that a rewrite is wrong. The yardstick is measured: each
weight that the rewrite changed is moved by a few roundings, up or down at random, and the network run again.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from exact.arithmetic import Value
from exact.errors import ExactError
from exact.formats import Format
from exact.nets.net import Net
from exact.rational import Array, array, rationals
from exact.verify.diff.outputs import chunks, gap, real_outputs
from exact.verify.diff.storage import Storage, changed_entries, floats_of, working
from exact.verify.equivalence.pair import Pair
from exact.verify.equivalence.tape import Reals

ROUNDINGS = 4
DRAWS = 3
"""Each is tried in both directions, so that a near tie is crossed."""
MOST_TRIALS = 64
"""Of a long batch, those on which the networks differ most."""


def leeway(values: Reals, format: Format) -> Reals:
    """How far a rewrite's roundings move a weight. A small one may be what is left of typical ones."""
    sizes = np.abs(values.astype(float))
    typical = sizes.max() * np.sqrt(np.mean(np.nan_to_num(sizes / sizes.max()) ** 2))
    cast = format.unit_roundoff * sizes * (working(format) != format)
    step = ROUNDINGS * working(format).unit_roundoff
    return np.asarray(step * np.maximum(sizes, typical) + cast + format.smallest)


@dataclass(frozen=True, eq=False)
class Noise:
    moves: list[tuple[Net, Mapping[str, Reals]]]
    """Networks, and how far to move each of their weights."""
    repaired: Net | None = None
    """If there is one, only the weights that it puts right are in question."""
    floor: float = 0
    """As a share of the largest output."""

    @classmethod
    def of_repairs(cls, repaired: Net, after: Net, bounds: Mapping[str, Reals], storage: Storage) -> "Noise":
        """`bounds` is NaN for each weight that is not off."""
        moves = {}
        for name, bound in bounds.items():
            sides = (floats_of(net.graph.constants[name]) for net in (repaired, after))
            rounding = np.maximum(*(leeway(values, storage.own[name]) for values in sides))
            moves[name] = np.nan_to_num(np.maximum(rounding, bound))
        return cls([(after, moves)], repaired)

    @classmethod
    def of_changes(cls, before: Net, after: Net, storage: Storage, folded: bool) -> "Noise":
        """Both move, since a weight that was folded away passed its rounding on.

        If something may have been `folded`, a weight that took it in may have rounded back to its old value.
        """
        ours = {
            name: (folded or storage.changed[name]) * leeway(floats_of(value), storage.own[name])
            for name, value in storage.weights.items()
            if folded or name in storage.changed
        }
        theirs = {
            name: changed * leeway(floats_of(before.graph.constants[name]), storage.main)
            for name, changed in changed_entries(before, after).items()
        }
        # Operators have constants of their own, such as an average's 1/9, which a rewrite may store.
        floor = ROUNDINGS * working(storage.main).unit_roundoff
        return cls([(net, moves) for net, moves in ((after, ours), (before, theirs)) if moves], floor=floor)

    def exceeded(self, pair: Pair, x: Array, seed: int) -> int | None:
        """A trial of x on which some output of AFTER is further off than the noise of that output."""
        if len(x) > MOST_TRIALS or len(chunks(pair, x)) > 1:
            worst = np.concatenate([self._gaps(pair, x[span])[0].max(axis=0) for span in chunks(pair, x)])
            chosen = np.argsort(-worst, kind="stable")[: min(MOST_TRIALS, chunks(pair, x)[0].stop)]
        else:
            chosen = np.arange(len(x))
        x = x[chosen]
        gaps, outputs = self._gaps(pair, x)
        sizes = np.array([np.abs(floats_of(y)).max(initial=0) for y in outputs[pair.a]])
        room = gaps.max(axis=1) - self.floor * sizes
        for net, moves in self.moves:
            noise = np.zeros(len(room))
            for moved in _moved(net, moves, np.random.default_rng(seed)):
                if not (room > noise).any():
                    return None
                with suppress(ExactError):  # the move left a function's domain
                    runs = zip(_outputs(pair, moved, x), outputs[net], strict=True)
                    noise = np.maximum(noise, [np.abs(gap(*run)).max(initial=0) for run in runs])
            room = room - noise
        return int(chosen[gaps[room.argmax()].argmax()]) if (room > 0).any() else None

    def _gaps(self, pair: Pair, x: Array) -> tuple[Reals, dict[Net, list[Value]]]:
        """The largest as [output, trial], from BEFORE and from REPAIRED alike; and each network's outputs."""
        references = [pair.a, self.repaired] if self.repaired else [pair.a]
        outputs = {net: _outputs(pair, net, x) for net in (*references, pair.b)}
        gaps = [
            np.min([np.abs(gap(y, outputs[net][i])) for net in references], axis=0).max(axis=1, initial=0)
            for i, y in enumerate(outputs[pair.b])
        ]
        return np.array(gaps), outputs


def _outputs(pair: Pair, net: Net, x: Array) -> list[Value]:
    return real_outputs(pair, pair.run(net, x, rationals), len(x))


def _moved(net: Net, moves: Mapping[str, Reals], rng: np.random.Generator) -> Iterator[Net]:
    constants = net.graph.constants
    for _ in range(DRAWS):
        steps = {name: size * rng.choice([-1, 1], size.shape) for name, size in moves.items()}
        for side in (1, -1):
            new = {name: floats_of(constants[name]).astype(float) + side * steps[name] for name in steps}
            finite = {name: array(np.nan_to_num(values)) for name, values in new.items()}
            yield Net(replace(net.graph, constants={**constants, **finite}))
