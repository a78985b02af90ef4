"""Runs BEFORE under `NormalForms`, giving each sum an atom and keeping its weights for comparison."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from exact.arithmetic import Doubles, Value
from exact.formats import round_floats
from exact.nets.graph import Graph, Node
from exact.nets.infinities import Extended
from exact.nets.net import Net
from exact.nets.operators.operands import is_discrete
from exact.verify.diff.coefficients import Coefficients, block_of, row_blocks
from exact.verify.diff.per_format import PerFormat
from exact.verify.diff.routing import Routed
from exact.verify.diff.tolerance import approximately
from exact.verify.equivalence.atoms import UNIT, Atoms
from exact.verify.equivalence.domains import Conditions, conditions
from exact.verify.equivalence.forms import NONE, ONE, Form, Piece, pieces
from exact.verify.equivalence.indices import Ints, Unsupported, groups, take
from exact.verify.equivalence.normal import Namer
from exact.verify.equivalence.pair import Pair
from exact.verify.equivalence.proving import real
from exact.verify.equivalence.variables import Variables

MOST_TERMS = 1 << 13


@dataclass(frozen=True, eq=False)
class Sums:
    """Elements of one piece: their weights, and for each its row, its bias and the label of what it reads."""

    weights: Callable[[], Coefficients]
    biases: Coefficients
    row: Ints
    bias: Ints
    support: Ints

    def vectors(self, chosen: Ints) -> Doubles:
        """Weights, and last the bias."""
        rows = take(self.weights(), self.row[chosen], 0)
        weights = np.vstack([approximately(block_of(rows, index).value) for index in row_blocks(rows.shape)])
        return np.hstack([weights, approximately(take(self.biases.value, self.bias[chosen, None]))])


class _Collapsed(Routed):
    def factor(self, rows: Form) -> Form:
        """Each convolution in a run multiplies the terms by its kernel's size, so a long run is cut."""
        wide = [block.atoms for block in rows.cells.blocks if block.atoms.shape[1] > MOST_TERMS]
        repeats = any(atoms.shape[1] > 8 * len(np.unique(atoms)) for atoms in wide)
        return self.as_atoms(rows) if repeats else rows


class _Layered(Routed):
    def factor(self, rows: Form) -> Form:
        """Names a layer's input, so that its weights stay as stored; but not inside a low-rank branch."""
        block, _, _, bias = rows.columns()
        widths = [rows.cells.blocks[i].atoms.shape[1] for i in np.unique(block) if i != NONE]
        low_rank = (bias == NONE).all() and min(widths, default=0) > rows.shape[1]
        return rows if low_rank else self.as_atoms(rows, narrow=True)


class Before:
    """The sums of BEFORE, sorted by what they read and then in the order that they were made."""

    def __init__(
        self,
        pair: Pair,
        tolerances: PerFormat,
        integers: dict[str, Ints],
        route: int,
        layered: bool,
        sparse: bool,
    ) -> None:
        """`layered` keeps matrix products apart. With `sparse`, a weight of zero reads nothing."""
        self.route, self.sparse = route, sparse
        self.pair, self.tolerances, self.layered, self.atoms = pair, tolerances, layered, Atoms()
        self.variables = Variables(pair, self.atoms, integers)
        self.sums: list[Sums] = []
        self._atoms: list[Ints] = []
        self.outputs, self.conditions = self.run(pair.a, lambda form: self.name(form, self._record))
        nothing = [np.zeros(0, np.int64)]
        support = np.concatenate([sums.support for sums in self.sums] + nothing)
        order = np.argsort(support, kind="stable")
        self.count = np.bincount(support)
        self.start = np.cumsum(self.count) - self.count
        self.atom = np.concatenate(self._atoms + nothing)[order]
        self.piece = np.repeat(np.arange(len(self.sums)), [len(sums.row) for sums in self.sums])[order]
        self.place = np.concatenate([np.arange(len(sums.row)) for sums in self.sums] + nothing)[order]

    def run(self, net: Net, namer: Namer) -> tuple[dict[str, Ints], Conditions]:
        """The names of a network's outputs, each as atom·2³² + scalar; and what it needs to be defined."""
        constants = {name: self._tracked(name, value) for name, value in net.graph.constants.items()}
        kind = _Layered if self.layered else _Collapsed
        arithmetic = kind(self.tolerances, self.atoms, namer, self.route)
        self.atoms.calls.clear()
        tracked = replace(net.graph, nodes=_by_demand(net.graph), constants=constants)
        outputs = self.variables.run(tracked, arithmetic)
        names = {name: arithmetic.names(real(y)) @ np.array([1 << 32, 1]) for name, y in outputs.items()}
        return names, conditions(self.atoms, self.atoms.calls)

    def vectors(self, chosen: Ints) -> Doubles:
        """Of these sums, which read the same values."""
        parts = list(groups(self.piece[chosen, None]))
        found = [self.sums[self.piece[chosen[part[0]]]].vectors(self.place[chosen[part]]) for part in parts]
        return np.vstack(found)[np.argsort(np.concatenate(parts))]

    def _tracked(self, name: str, value: Value) -> Value:
        if isinstance(value, Extended):
            return replace(value, finite=self.tolerances.lift(value.finite))
        return value if is_discrete(value) else self.tolerances.stored(name, value)

    def name(self, form: Form, of_sums: Callable[[Sums], Ints]) -> Ints:
        """Constants and bare atoms name themselves. The rest go to `of_sums`."""
        bias, biases = form.columns()[3], form.cells.biases
        names = np.empty((len(bias), 2), np.int64)
        for piece in self._pieces(form):
            own = bias[piece.elements]
            if not piece.atoms.shape[1]:
                names[piece.elements] = self._constants(biases, own)
                continue
            names[piece.elements] = np.stack([piece.atoms[piece.site, 0], np.full_like(own, UNIT)], axis=1)
            if len(rest := np.flatnonzero(~_bare(piece, biases, own))):
                support = self.atoms.label("support", piece.atoms)[piece.site[rest]]
                sums = Sums(piece.make, biases, piece.row[rest], own[rest], support)
                names[piece.elements[rest]] = of_sums(sums)
        return names

    def _pieces(self, form: Form) -> Iterator[Piece]:
        for piece in pieces(form, self.tolerances):
            yield from piece.keeping(piece.weights.size > 0) if self.sparse else [piece]

    def _constants(self, biases: Coefficients, chosen: Ints) -> Ints:
        used, places = np.unique(chosen, return_inverse=True)
        values = approximately(take(biases.value, used))
        rounded = round_floats(values, self.tolerances.storage.finest).astype(np.float64)
        if not np.isfinite(values).all():
            raise Unsupported("a constant is too large for float64")
        held = np.where(np.isfinite(rounded), rounded, values)
        scalars = self.atoms.scalars.number(map(Fraction, held.tolist()))
        return np.stack([np.full_like(chosen, ONE), scalars[places]], axis=1)

    def _record(self, sums: Sums) -> Ints:
        self.sums.append(sums)
        self._atoms.append(atoms := self.atoms.fresh(len(sums.row)))
        return np.stack([atoms, np.full_like(atoms, UNIT)], axis=1)


def _by_demand(graph: Graph) -> tuple[Node, ...]:
    """The nodes in the order that the outputs need them, which an optimiser's own sorting does not change."""
    makers = {name: i for i, node in enumerate(graph.nodes) for name in node.outputs}
    done: dict[int, None] = {}
    stack = [makers[name] for name in reversed(graph.outputs) if name in makers]
    while stack:
        inputs = reversed(graph.nodes[stack[-1]].inputs)
        if waiting := [makers[name] for name in inputs if name in makers and makers[name] not in done]:
            stack += waiting
        else:
            done[stack.pop()] = None
    return tuple(graph.nodes[i] for i in done)


def _bare(piece: Piece, biases: Coefficients, bias: Ints) -> np.ndarray:
    """The elements that are one atom, with no stored weight or bias."""
    if piece.atoms.shape[1] > 1:
        return np.zeros(len(bias), bool)
    weights = piece.weights
    ones = (approximately(weights.value) == 1) & (weights.origin == 0)
    return np.asarray(ones[piece.row, 0] & (take(biases.origin, bias) == 0) & (take(biases.size, bias) == 0))
