"""A network and a property together: flat inputs and outputs, and the exact test of a counterexample."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Arithmetic, Value, reshape
from exact.capture.sources import as_net
from exact.errors import ExactError, located
from exact.floats import Floats
from exact.nets.graph import Shape
from exact.nets.net import Net, outputs_of
from exact.nets.properties import Case, Conjunction, Property, UnsafeSet
from exact.rational import Array, array, rationals
from exact.verify.certify.records import Replay
from exact.verify.equivalence.pair import sample_shapes
from exact.verify.orders import search
from exact.verify.orders.directed_search import DirectedSearch
from exact.verify.orders.records import Reached

MOST_SEARCHES, MOST_WORDS = 4, 4
"""Directed searches on one input, and the conditions or terms that are written out."""
DOUBLES = Floats("float64")


@dataclass(frozen=True)
class FlatNet:
    """A network of one real input, as a function from rows to rows. Several outputs lie end to end."""

    net: Net
    shape: Shape

    @classmethod
    def of(cls, model: object, input_shape: Sequence[int] | None = None) -> "FlatNet":
        net = as_net(model, input_shape)
        graph = net.graph
        if len(graph.inputs) != 1:
            raise ExactError(f"the model's inputs are {', '.join(graph.inputs)}; a box is for one input")
        if discrete := graph.discrete & {*graph.inputs, *graph.outputs}:
            raise ExactError(f"{min(discrete)} holds integers or labels; give a model from reals to scores")
        if graph.guarded:
            raise ExactError(
                "the captured code takes a path that depends on its input; write it with torch.where"
            )
        (shape,) = sample_shapes([net], input_shape).values()
        flat = cls(net, shape)
        if not net.separates(np.zeros((1, *shape))) and flat._mixes_rows():
            raise ExactError(
                "one row's outputs depend on the rest of its batch, so one row's box says too little; "
                "give the model a fixed batch size, and a box for the whole batch"
            )
        return flat

    def _mixes_rows(self) -> bool:
        """By trial, for operators such as Resize and Einsum, whose traits do not say."""
        rows = np.random.default_rng(0).normal(size=(3, self.size)) * [[0.1], [1], [10]]
        alone = [self.forward(row, DOUBLES) for row in rows]
        try:
            return not np.array_equal(self.forward(rows, DOUBLES), alone, equal_nan=True)
        except (ExactError, ValueError):  # the outputs have no rows
            return True

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def outputs(self) -> int:
        return int(self.forward(np.zeros(self.size), DOUBLES).shape[0])

    def forward(self, x: Value, arithmetic: Arithmetic | None = None) -> Any:
        """Of one flat input, or of rows of them."""
        lead = tuple(x.shape[:-1])
        results = outputs_of(self.net, reshape(x, (math.prod(lead), *self.shape)), arithmetic).values()
        parts = [reshape(y, (*lead, -1)) for y in results]
        if isinstance(parts[0], np.ndarray):
            return np.concatenate([part.astype(np.float64) for part in parts], -1)
        return parts[0] if len(parts) == 1 else (arithmetic or rationals).join(parts, len(lead))

    def exactly(self, x: Array) -> Any:
        """Of one flat input. The user did not choose it, so an error names it."""
        with located(f"at {box_words([Case(x, x, ())])}"):
            return self.forward(x)

    def in_orders(
        self, x: Array, floats: Floats, targets: Sequence[NDArray[np.float64]]
    ) -> Iterator[tuple[NDArray[np.float64], Reached]]:
        """One input's outputs in the recipe's order, in named ones, and in those that raise each target·y."""
        for recipe in (floats, *(replace(floats, order=order) for order in search.NAMED)):
            yield self.forward(x, recipe.restarted()), Reached(math.nan, recipe)
        if len(targets) and not floats.stochastic and len(self.net.graph.outputs) == 1:
            plain = replace(floats, order=search.NAMED[0])
            directed = DirectedSearch(self.net, x.reshape(1, *self.shape), plain)
            for target in targets[:MOST_SEARCHES]:
                y, orders = directed.push(target)
                yield y, Reached(math.nan, plain, orders)


@dataclass(frozen=True)
class Problem:
    flat: FlatNet
    cases: tuple[Case, ...]
    claim: str

    @classmethod
    def of(cls, model: object, given: object, input_shape: Sequence[int] | None = None) -> "Problem":
        """`given` is a Property, or the path of a VNN-LIB file."""
        flat = FlatNet.of(model, input_shape)
        is_text = isinstance(given, str) and "(declare-" in given
        claim = Property.load(given) if isinstance(given, str | os.PathLike) and not is_text else given
        if not isinstance(claim, Property):
            raise ExactError(
                f"the property is {given!r:.80}; give an exact.Property or a VNN-LIB file's path"
            )
        cases = claim.cases(flat.shape, flat.outputs, flat.exactly)
        unsafe = list(dict.fromkeys(_words(each) for case in cases for each in case.unsafe[: MOST_WORDS + 1]))
        words = f"no input in the box gives {_some(unsafe, ', or ')}" if unsafe else "nothing is unsafe"
        words += f". The box is {box_words(cases)}"
        return cls(flat, cases, f"{claim.name}: {words}" if isinstance(claim, UnsafeSet) else words)

    def before_softmax(self) -> FlatNet:
        """Without a final softmax, if each condition compares two outputs: over the reals it keeps order."""
        flat, graph = self.flat, self.flat.net.graph
        last = next((node for node in graph.nodes if node.outputs == graph.outputs), None)
        if last is None or last.op != "Softmax":
            return flat
        for each in (each for case in self.cases for each in case.unsafe):
            signs, totals = each.weights.sign(), array(rationals.sum(each.weights)).sign()
            if (np.count_nonzero(signs, axis=1) != 2).any() or totals.any() or each.limits.sign().any():
                return flat
        groups = flat.forward(np.zeros(flat.size), DOUBLES).sum()  # each adds up to 1
        scores = FlatNet(Net(replace(graph, outputs=last.inputs).pruned()), flat.shape)
        return scores if abs(groups - 1) < 0.25 else flat

    @np.errstate(all="ignore")
    def replay(self, x: object, floats: Floats | None) -> Replay:
        """Whether this input breaks the property: over the reals, or else in an order that a search finds.

        An output that is NaN or infinite breaks every property. Irrational outputs that are too near a
        limit raise UndecidedError.
        """
        row = array(x).reshape(-1)
        y, shown = self.flat.exactly(row), row.reshape(self.flat.shape)
        if not (inside := [case for case in self.cases if case.contains(row)]):
            return Replay("spurious", shown, y, "it lies outside the box")
        unsafe = [each for case in inside for each in case.unsafe]
        if met := next((each for each in unsafe if each.met_by(y)), None):
            return Replay("real", shown, y, _words(met))
        if floats is None or not unsafe:
            return Replay("spurious", shown, y, "its exact outputs meet the property")
        targets = _nearest(unsafe, self.flat.forward(row, DOUBLES))
        for results, way in self.flat.in_orders(row, floats, targets):
            if not np.isfinite(results).all():
                return Replay("float-only", shown, y, "an output that is not finite", way, results)
            if met := next((each for each in unsafe if each.met_by(array(results))), None):
                return Replay("float-only", shown, y, _words(met), way, results)
        reason = f"its outputs meet the property, exactly and in each {floats.format} order tried"
        return Replay("spurious", shown, y, reason)


def box_words(cases: Sequence[Case]) -> str:
    """As in "X_0 in [0, 1], X_1 = 0.5". It is shortened, and is for reading only."""
    texts = []
    for case in cases[: MOST_WORDS + 1]:
        ends = zip(case.lower[:8].round("float64"), case.upper[:8].round("float64"), strict=True)
        ranges = (f"= {a:.12g}" if a == b else f"in [{a:.12g}, {b:.12g}]" for a, b in ends)
        shown = ", ".join(f"X_{i} {own}" for i, own in enumerate(ranges))
        texts.append(f"{shown}, …" if case.lower.size > 8 else shown)
    return _some(texts, "; or ")


def _nearest(unsafe: Sequence[Conjunction], y: NDArray[np.float64]) -> list[NDArray[np.float64]]:
    """For each conjunction, the nearest first, the direction that helps its farthest condition."""
    found = []
    for each in unsafe:
        weights = each.weights.round("float64")
        excess = weights @ y - each.limits.round("float64")
        found.append((excess.max(), -weights[excess.argmax()]))
    return [target for _, target in sorted(found, key=lambda pair: pair[0])]


def _words(conjunction: Conjunction) -> str:
    """As in "Y_0 ≥ 3.99 and Y_1 < Y_0"."""
    rows, limits = conjunction.weights.round("float64"), conjunction.limits.round("float64")
    texts = []
    for weights, limit, strict in zip(rows, limits, conjunction.strict, strict=True):
        used = np.flatnonzero(weights)
        sign = -1 if len(used) and weights[used[0]] < 0 else 1
        terms = [f"{sign * weights[i]:.12g}·Y_{i}".removeprefix("1·").replace("-1·", "-") for i in used]
        total = _some(terms, " + ").replace("+ -", "− ") or "0"
        sides = total, f"{sign * limit + 0:.12g}"
        if not limit and list(sign * weights[used]) == [1, -1]:
            sides = f"Y_{used[0]}", f"Y_{used[1]}"
        texts.append(f" {('≤<' if sign > 0 else '≥>')[int(strict)]} ".join(sides))
    return _some(texts, " and ") or "any output"


def _some(texts: Sequence[str], between: str) -> str:
    return between.join([*texts[:MOST_WORDS], *["…"] * (len(texts) > MOST_WORDS)])
