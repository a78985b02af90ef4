"""Small networks whose normal forms differ are handed to `prove`, which knows more identities."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from exact.capture.numpy.graphs import call
from exact.errors import ExactError
from exact.nets.net import Net
from exact.rational import rationals
from exact.symbolic import Proof
from exact.verify.equivalence.pair import Pair, in_order

MOST_INPUTS, MOST_VALUES, MOST_SECONDS = 32, 2000, 10


def by_algebra(pair: Pair, seconds: float, seed: int) -> Proof | None:
    """`proved` or `refuted`, if it is either."""
    small = pair.size <= MOST_INPUTS and pair.work <= MOST_VALUES
    if pair.mixes or pair.integers or pair.guarded or not small or seconds <= 0:
        return None
    from exact.verify.theorems import prove

    left, right = (partial(_outputs, pair, net) for net in pair.nets)
    with suppress(ExactError):
        proof = prove(
            left, right, {"x": (pair.size,)}, time_limit=min(seconds, MOST_SECONDS), floats=None, seed=seed
        )
        if proof.status == "refuted":
            return replace(proof, counterexample=pair.shown(proof.counterexample["x"]))
        return proof if proof.status == "proved" else None
    return None


def _outputs(pair: Pair, net: Net, x: Any) -> tuple[Any, ...]:
    """Each laid flat, in the first network's order."""
    parts = in_order({name: x[span] for name, span in pair.spans.items()}, list(net.graph.inputs))
    samples = net.samples(pair.fed(net, np.zeros((1, pair.size))), rationals)
    found = call(net.graph, {name: part.reshape(samples[name].shape[1:]) for name, part in parts.items()})
    named = in_order(dict(zip(net.graph.outputs, found, strict=True)), list(pair.a.graph.outputs))
    return tuple(map(np.ravel, named.values()))
