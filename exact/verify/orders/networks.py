"""The order study of a network's outputs. Every layer may have its own order, and so may every neuron."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.errors import ExactError, LimitError, UndecidedError
from exact.floats import Floats, Order
from exact.nets.batches import batch_size, rows_of
from exact.nets.net import Net
from exact.rational import bounds
from exact.verify.bounds import Bounds
from exact.verify.certify.points import tightened
from exact.verify.orders import search
from exact.verify.orders.decisions import Decisions
from exact.verify.orders.directed_search import MOST_WORK, POOL, SHORT, DirectedSearch
from exact.verify.orders.records import OPEN, UNKNOWN, Ends, NetExtremes, Question, Reached

MOST_OUTPUTS = 2**22
MOST_PROVED_OUTPUTS = 128


class _Range:
    """The least and the greatest result so far of each output, flat, with the ways that reached them."""

    def __init__(self, size: int) -> None:
        self.values, self.by = np.full((2, size), np.nan), np.zeros((2, size), np.int32)
        self.ways: list[Reached] = []

    def observe(self, results: NDArray[np.float64], way: Reached, first: int = 0) -> None:
        own = slice(first, first + len(results))
        for side, beyond in enumerate((np.less, np.greater)):
            known = self.values[side, own]
            better = beyond(results, known) | np.isnan(known) & ~np.isnan(results)
            known[better], self.by[side, own][better] = results[better], len(self.ways)
        self.ways.append(way)

    def ends(self, side: int, shape: tuple[int, ...]) -> Ends:
        used, by = np.unique(self.by[side], return_inverse=True)
        ways = tuple(self.ways[i] for i in used)
        return Ends(self.values[side].reshape(shape), by.astype(np.int32).reshape(shape), ways)


@np.errstate(all="ignore")
def study_net(
    net: Net,
    x: object,
    floats: Floats,
    *,
    question: Question | None,
    value: str | None,
    samples: int | None,
    searches: int,
    seed: int,
) -> NetExtremes:
    net, plain = _with_output(net, value), replace(floats, order=Order("sequential"))
    samples = search.SAMPLES if samples is None else samples
    given = net.forward(x, floats.restarted()).astype(np.float64)
    shape, size = given.shape, given.size
    if not size:
        raise ExactError("there are no outputs to study; give at least one input")
    if size > MOST_OUTPUTS:
        raise LimitError(f"there are {size:,} outputs, over the limit of {MOST_OUTPUTS:,}; use fewer inputs")
    question = question or ("argmax" if shape and shape[-1] > 1 else "sign")
    width = shape[-1] if shape and question == "argmax" else 1
    exact = net.forward(x).reshape(-1, width)
    decisions, reached, drawn = Decisions(question, exact), _Range(size), _Range(size)

    def observe(results: NDArray[np.float64], way: Reached, first: int = 0) -> None:
        reached.observe(results, way, first)
        decisions.observe(results.reshape(-1, width), way, first // width)

    decisions.observe(given.reshape(-1, width), Reached(math.nan, floats))
    named = [replace(plain, order=order) for order in search.NAMED]
    for i, recipe in enumerate([*named, *search.sampled(plain, samples, seed)]):
        results = net.forward(x, recipe.restarted()).astype(np.float64).ravel()
        observe(results, way := Reached(math.nan, recipe))
        if i >= len(named):
            drawn.observe(results, way)

    enclosure, batch = _enclosure(net, x, plain, size), net.batch(x)
    proof = [] if floats.stochastic else _short_layer(net, batch, plain, size)
    for i, ends in enumerate(proof):
        for end in ends:
            reached.observe(np.array([end.value]), end, i)
    decisions.enclose(*(reached.values if proof else enclosure).reshape(2, -1, width))

    centre = bounds(exact)[0].round("float64").ravel()
    count = batch_size(batch)
    by_row: dict[int, DirectedSearch] = {}
    if not floats.stochastic and not size % (count * width) and net.separates(x):
        each, work = size // count, 0
        targets = _targets(decisions, reached, centre.reshape(-1, width), not proof)
        for _, target in zip(range(searches), targets, strict=False):
            if work > 4 * MOST_WORK:
                break
            if (row := next(iter(target)) // each) not in by_row:
                by_row[row] = DirectedSearch(net, rows_of(batch, np.array([row])), plain)
            weights = np.zeros(each)
            weights[[i - row * each for i in target]] = list(target.values())
            results, orders = by_row[row].push(weights)
            observe(results, Reached(math.nan, plain, orders), row * each)
            work += by_row[row].work * len(POOL)

    return NetExtremes(
        floats,
        centre.reshape(shape),
        given,
        reached.ends(0, shape),
        reached.ends(1, shape),
        bool(proof),
        (enclosure[0].reshape(shape), enclosure[1].reshape(shape)),
        (drawn.values[0].reshape(shape), drawn.values[1].reshape(shape)),
        samples,
        tuple(sorted(by_row)),
        question,
        decisions.statuses,
        decisions.answers,
        {str(i): decision for i, decision in sorted(decisions.witnesses.items())},
    )


def _with_output(net: Net, name: str | None) -> Net:
    graph = net.graph
    discrete = graph.discrete
    numeric = [value for node in graph.nodes for value in node.outputs if value not in discrete]
    name = name or next((value for value in (*graph.outputs, *numeric[-1:]) if value not in discrete), None)
    if name is None or name not in (*numeric, *graph.inputs):
        raise ExactError(
            f"value is {name!r}; name a value that holds floats, such as {', '.join(numeric[-3:])}"
        )
    return net if graph.outputs == (name,) else Net(replace(graph, outputs=(name,)))


def _enclosure(net: Net, x: object, floats: Floats, size: int) -> NDArray[np.float64]:
    try:
        ends = (net := Net(net.graph.pruned())).forward(x, Bounds(floats))
    except UndecidedError:  # rounding may change a branch inside the network
        return np.full((2, size), np.nan)
    ends = tightened(net, x, floats, ends.map(np.ravel))
    return np.array([ends.lower, ends.upper])


def _short_layer(net: Net, batch: Any, floats: Floats, size: int) -> list[tuple[Reached, Reached]]:
    """Each output's true extremes, if the network is one short layer that cannot give NaN. Else nothing."""
    nodes = [(node.op, node.outputs) for node in net.graph.nodes]
    if nodes != [("Dense", net.graph.outputs)] or isinstance(batch, dict) or size > MOST_PROVED_OUTPUTS:
        return []
    w, *bias = net.layers[0].constants
    if not 0 < w.shape[1] <= SHORT - len(bias):
        return []
    found = []
    for row in batch.reshape(-1, w.shape[1]):
        for j in range(len(w)):
            proof = search.exhaustive(search.Sum.of(floats, row, w[j], bias[0][j] if bias else None))
            if proof is None or proof[2]:
                return []
            found.append(proof[:2])
    return found


def _targets(
    decisions: Decisions, reached: _Range, exact: NDArray[np.float64], extremes: bool
) -> Iterator[dict[int, float]]:
    """Outputs to push up (+1) and down (−1): the closest open decisions, then the widest-ranging outputs."""
    width, answers = exact.shape[1], decisions.answers
    spread = np.nan_to_num(reached.values[1] - reached.values[0])
    rows = np.flatnonzero((decisions.statuses == UNKNOWN) & (answers != OPEN))
    if decisions.question == "argmax":
        behind = exact[rows, answers[rows], None] - exact[rows]
        behind[np.arange(len(rows)), answers[rows]] = np.inf
        rivals, margins = behind.argmin(axis=1), behind.min(axis=1)
    else:
        rivals, margins = np.zeros(len(rows), int), abs(exact[rows, 0])
    for i in np.argsort(margins / (spread.reshape(-1, width)[rows].max(axis=1) + 2.0**-1022)).tolist():
        first, answer = int(rows[i]) * width, int(answers[rows[i]])
        if decisions.question == "argmax":
            yield {first + answer: -1.0, first + int(rivals[i]): 1.0}
        else:
            yield {first: -float(answer)}
    for i in np.argsort(-spread, kind="stable") if extremes else ():
        yield {int(i): -1.0}
        yield {int(i): 1.0}
