"""Compares two recipes for a product without a bias: where their steps part, and an input that shows it.

"The same" is proved, by the steps being equal up to the order of an addition's operands. "Different" is
shown by an input that both recipes have been run on.
"""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from exact.errors import ExactError
from exact.floats import ZERO, Floats
from exact.formats import Format, round_floats
from exact.threads import spans
from exact.verify.reveal.errors import NotATreeError
from exact.verify.reveal.random_calls import differences
from exact.verify.reveal.records import Parting, RecipeComparison, Revealed
from exact.verify.reveal.steps import tie

MOST_PARTINGS = 8


def compare(
    first: Revealed | Floats | str, second: Revealed | Floats | str, terms: int | None = None
) -> RecipeComparison:
    """Each side is a recipe or a result of `examine`. `terms` is needed only if both orders are named."""
    kernels = tuple(side for side in (first, second) if isinstance(side, Revealed))
    a, b = map(_recipe, (first, second))
    lengths = {terms, a.order.terms, b.order.terms} - {None}
    if len(lengths) != 1 or (n := lengths.pop()) is None:
        raise ExactError(
            f"the orders are for {a.order.terms or 'any number of'} and {b.order.terms or 'any number of'} "
            "terms; reveal both at one length, or give terms"
        )
    if a.format.container != b.format.container:
        raise ExactError(f"the recipes take {a.format} and {b.format}; compare two for the same inputs")
    tables = [np.zeros((1, 1), int) if r.order.table is None else r.order.table for r in (a, b)]
    shapes = [*(table.shape for table in tables), *(kernel.sizes[:2] for kernel in kernels)]
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        raise ExactError(f"the recipes are for outputs of shapes {shapes}; reveal both at one") from None
    pairs = np.broadcast_to(tables[0].astype(np.int64) * len(b.order.choices) + tables[1], shape)
    _, firsts, counts = np.unique(pairs, return_index=True, return_counts=True)
    partings, differing = list[Parting](), 0
    for i in np.argsort(-counts, kind="stable"):
        output = divmod(int(firsts[i]), shape[1])
        own = [replace(r, order=r.order.for_output(*output)) for r in (a, b)]
        if found := _first_difference(*(_Steps(recipe, n) for recipe in own)):
            differing += int(counts[i])
            if len(partings) < MOST_PARTINGS:
                partings.append(Parting(output, int(counts[i]), found[0], *_witness(own, n, found[1])))
    return RecipeComparison(n, pairs.size, differing, tuple(partings), kernels)


def _recipe(side: Revealed | Floats | str) -> Floats:
    if not isinstance(side, Revealed):
        return Floats.of(side)
    if side.recipe is None:
        raise NotATreeError(side.evidence)
    return side.recipe


class _Node(NamedTuple):
    op: str
    operands: tuple[int, ...]
    format: Format | None
    term: int
    """Its earliest term."""
    size: int


class _Steps:
    """A recipe's steps, without those that add zero or that round a value to a format that holds it."""

    def __init__(self, recipe: Floats, n: int) -> None:
        program = recipe.order.program(n, recipe.format)
        if program.sorts:
            raise ExactError(f"order {recipe.order} depends on the data; compare fixed trees")
        if recipe.stochastic:
            raise ExactError(f"the recipe {recipe} rounds at random; compare two that do not")
        self.recipe, self.reader, self.from_zero = recipe, dict[int, int](), False
        self.nodes = [_Node("term", (), None, i, 1) for i in range(n)]
        steps, at = recipe.trace(np.zeros(n), np.zeros(n)).steps, list(range(n))
        sum_format = program.formats[program.format_at[-1]] if len(program.ops) else None
        casts_in_own_mode = recipe.cast is not None and (sum_format or recipe.accumulate) != recipe.output
        for step in steps:
            op = "add" if step.op in ("round", "exact") else step.op
            read = [at[i] if i >= 0 else i for i in step.operands]
            operands = tuple(i for i in read if i >= 0)
            parts = [self.nodes[i] for i in operands]
            self.from_zero |= bool(parts) and ZERO in read and op != "subtract"
            held = len(parts) == 1 and parts[0].format and step.format and step.format.holds(parts[0].format)
            if not parts or (op == "add" and held):
                at.append(operands[0] if parts else min(read))
                continue
            if op == "subtract" and read[0] < 0:
                op = "negate"
            elif step is steps[-1] and casts_in_own_mode:
                op = "cast"
            at.append(len(self.nodes))
            self.reader.update(dict.fromkeys(operands, len(self.nodes)))
            size = min(n, sum(part.size for part in parts))
            self.nodes.append(_Node(op, operands, step.format, min(part.term for part in parts), size))

    def names(self, known: dict[Hashable, int]) -> list[int]:
        """Numbers that are equal just for nodes that are the same function of the terms, step for step."""
        names: list[int] = []
        for node in self.nodes:
            operands = [names[i] for i in node.operands]
            if node.op == "add":
                operands.sort()
            names.append(known.setdefault((node.op, node.format, node.term, *operands), len(known)))
        return names

    def addition(self, i: int) -> int:
        """The step that takes the value of node i, or node i itself if it has several operands."""
        while len(self.nodes[i].operands) < 2 and i in self.reader:
            i = self.reader[i]
        return i

    def describe(self, i: int) -> str:
        node = self.nodes[i]
        operands = sorted(node.operands, key=lambda j: self.nodes[j].term)
        verb = "adds" if node.op == "add" else f"applies {node.op} to"
        return f"{verb} {' and '.join(map(self._operand, operands))} in {node.format}"

    def _operand(self, i: int) -> str:
        node = self.nodes[i]
        if not node.operands:
            return f"product {i} (fused)"
        if node.size == 1:
            return f"product {node.term} (rounded)"
        terms, stack, seen = list[int](), [i], {i}
        while stack:
            operands = set(self.nodes[j := stack.pop()].operands)
            terms += [] if operands else [j]
            stack += operands - seen
            seen |= operands
        shown = [str(term) for term in sorted(terms)]
        shown[3:-1] = ["…"] if len(shown) > 5 else shown[3:-1]
        return f"the {node.format} sum of terms {', '.join(shown)}"

    def terms_near(self, i: int) -> list[int]:
        """A term from each branch that meets just below, at or just above step i."""
        around = [i, *self.nodes[i].operands[:2], self.addition(self.reader.get(i, i))]
        return [self.nodes[j].term for k in around for j in self.nodes[k].operands[:2]]


def _first_difference(a: _Steps, b: _Steps) -> tuple[tuple[str, str], list[int]] | None:
    """What each side does at the smallest step that only one has, and the terms that can show it."""
    known: dict[Hashable, int] = {}
    names = a.names(known), b.names(known)
    if names[0][-1] == names[1][-1]:
        for field in ("format", "rounding", "cast"):
            if (ours := getattr(a.recipe, field)) != (theirs := getattr(b.recipe, field)):
                return (f"has {field} {ours}", f"has {field} {theirs}"), a.terms_near(len(a.nodes) - 1) or [0]
        if a.from_zero == b.from_zero:
            return None
        starts = "starts from its first term", "starts from +0"
        return (starts[a.from_zero], starts[b.from_zero]), []
    places = [{name: i for i, name in enumerate(own)} for own in names]
    _, side, i = min(
        (node.size, side, i)
        for side, steps in enumerate((a, b))
        for i, node in enumerate(steps.nodes)
        if names[side][i] not in places[1 - side]
    )
    here, there = (b, a) if side else (a, b)
    shared = places[1 - side][names[side][here.nodes[i].operands[0]]]
    i, j = here.addition(i), there.addition(there.reader.get(shared, shared))
    texts = here.describe(i), there.describe(j)
    terms = sorted({here.nodes[i].term, *here.terms_near(i), *there.terms_near(j)})
    return (texts[side], texts[1 - side]), terms


def _witness(recipes: list[Floats], n: int, terms: list[int]) -> tuple[Any, ...]:
    """x, w and the two results; or nothing."""

    def run(x: NDArray[Any], w: NDArray[Any]) -> list[NDArray[np.float64]]:
        return [recipe.dot(x, w[None])[:, 0].astype(np.float64) for recipe in recipes]

    for x, w in _candidates(recipes[0].format, n, terms):
        if (apart := differences(*run(x, w))).any():
            x = x[apart.argmax()][None].copy()
            plain = np.where(x[0] == 0, np.ones_like(w), w)
            w = plain if differences(*run(x, plain)).all() else w
            return x[0], w, tuple(result.item() for result in run(x, w))
    return ()


def _candidates(format: Format, n: int, terms: list[int]) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    """Rows of x, with a row of w: the probes of `shape` and `steps`, on every choice among these terms."""
    u, (a, b), tiny = format.unit_roundoff, tie(format.precision), 2.0 ** (format.emin - 1)
    huge = 2.0 ** min(format.emax, 120)
    probes: list[tuple[float, ...]] = [(1, 1 / u, 1, -1 / u), (1, huge, 1, -huge), (a, b, -1), (a, b, u / 4)]
    probes += [(a, b, 2.0**-60), (1, 1, u, 2.0**-60), (1, 1, u, u), (1, 1, 1.5 * u), (1, 1, u / 2), (1, tiny)]
    probes += [(1, 1 + 2 * u), (a, b), (1, huge, 2 * tiny, -huge)]
    for factor, *values in probes:
        places = np.array(list(permutations(terms, len(values))), np.intp).reshape(-1, len(values))
        for span in spans(len(places), 2**22 // n):
            x = np.zeros((len(places[span]), n))
            np.put_along_axis(x, places[span], np.array(values), axis=1)
            yield round_floats(x, format.container), round_floats(np.full(n, float(factor)), format.container)
    yield np.full((1, n), -0.0).astype(format.dtype), np.ones(n, format.dtype)
