"""The inputs that are tried against a rewrite. One that shows more than rounding makes it `wrong`."""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from exact.errors import ExactError, GuardError
from exact.nets.net import Net, by_name
from exact.rational import Array, array
from exact.verify.diff.inputs import DRAWN, Trials, drawn, edges
from exact.verify.diff.noise import Noise
from exact.verify.equivalence import TIME_LIMIT
from exact.verify.equivalence.indices import Unsupported
from exact.verify.equivalence.pair import Pair
from exact.verify.equivalence.proving import normal_forms
from exact.verify.equivalence.search import Search
from exact.verify.reference import Reference

SLIGHT = 2.0**-36
"""A difference of this share is far under float32's rounding, and far over float64's."""


def beyond_noise(whole: Pair, noise: Noise, trials: Iterable[Trials], seed: int) -> Trials | None:
    """One input that shows more than rounding. Labels count as they are, since other scores may give them."""
    for own, x in trials:
        pair, parts = replace(whole, rows=own.rows), _singly(x) if own.mixes else [x]
        for part in parts:
            try:
                if (row := noise.exceeded(pair, part, seed)) is not None:
                    return pair, part[row : row + 1]
            except ExactError:  # the networks do not both take these, but they may take some
                parts += _singly(part[:DRAWN]) if len(part) > 1 else []
    return None


def further_trials(
    pair: Pair, repaired: Net | None, seed: int, weights_hold: bool, narrow: bool
) -> Iterator[Trials]:
    """Other inputs to try: what the comparison of weights cannot see, and what would show its findings."""
    if pair.example:
        yield drawn(pair, seed)
    yield from edges(pair, seed)
    for other in pair.other_sizes():
        yield drawn(other, seed)
    if not weights_hold:
        # Against REPAIRED, only the weights that are off can tell the networks apart.
        own, forms = replace(pair, a=repaired if repaired and repaired is not pair.b else pair.a), None
        with suppress(Unsupported):
            forms = normal_forms(own, time.monotonic() + TIME_LIMIT / 2)
        search = Search(own, seed, TIME_LIMIT / 2)
        if not (forms and forms.equal) and (witness := search.find(forms, SLIGHT * narrow)):
            yield pair, witness.x.reshape(1, -1)


def off_the_path(pair: Pair, seed: int) -> dict[str, Any] | None:
    """Inputs, in the first network's order, on which captured code takes another path than its graph's."""
    guarded = [net for net in (pair.a, pair.b) if net.graph.guarded]
    x = drawn(pair, seed)[1]
    for trial in [array(np.ones((1, pair.size))), *_singly(x)] if guarded else ():
        try:
            for net in guarded:
                pair.run(net, trial, Reference())
        except GuardError:
            return by_name(pair.shapes, pair.shown(trial))
        except ExactError:
            continue
    return None


def _singly(x: Array) -> list[Array]:
    return [x[i : i + 1] for i in range(len(x))]
