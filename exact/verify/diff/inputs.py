"""The inputs on which the outputs are compared, as x[trial, size], with the pair that takes so many rows."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

import numpy as np

from exact.errors import ExactError
from exact.rational import Array, array, rationals
from exact.verify.equivalence.pair import VALUES, Pair
from exact.verify.equivalence.search import simple_inputs

DRAWN = 16

Trials = tuple[Pair, Array]


def drawn(pair: Pair, seed: int) -> Trials:
    """A few standard normal inputs that fit bfloat16."""
    rng = np.random.default_rng(seed)
    reals = array(rng.standard_normal((-(-_count(pair) // pair.rows), pair.size))).round("bfloat16")
    return pair, array(pair.with_integers(reals, rng))


def edges(pair: Pair, seed: int) -> Iterator[Trials]:
    """What drawn inputs miss: ties and steps, and integers past the range of the example."""
    rng = np.random.default_rng(seed)
    yield pair, array(pair.with_integers(simple_inputs(min(_count(pair), 8), pair.size, rng), rng))
    if any(own.beyond for own in pair.integers.values()):
        integers = {name: replace(own, special=own.beyond) for name, own in pair.integers.items()}
        yield pair, drawn(replace(pair, integers=integers), seed)[1]


def _count(pair: Pair) -> int:
    weights = pair.a.graph.constant_size
    return int(np.clip(min(VALUES // (4 * pair.work), 64 * VALUES // (weights + 1)), 1, DRAWN))


def given(pair: Pair) -> Trials:
    """The user's. Networks that may mix rows get the whole batch at once."""
    parts = [array(part) for part in pair.example.values()]
    rows = array(rationals.join([part.reshape(len(part), prod(part.shape[1:])) for part in parts], 1))
    if not len(rows) or rows.shape[1] * pair.rows != pair.size:
        shapes = " and ".join(map(str, pair.shapes.values()))
        raise ExactError(f"the inputs make a batch of shape {rows.shape}; give 1 or more of shape {shapes}")
    return (replace(pair, rows=len(rows)), rows.reshape(1, -1)) if pair.mixes else (pair, rows)
