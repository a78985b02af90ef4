"""Pairs each sum in AFTER with the sum in BEFORE that reads the same values, and compares their weights.

Both networks run under `NormalForms`. BEFORE gives each of its sums an atom. A sum in AFTER takes its
partner's atom whether or not their weights agree, so an error is found in its own layer and in no later one.
"""

from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from functools import cache, cached_property, partial

import numpy as np

from exact.arithmetic import Doubles
from exact.verify.diff.before import Before, Sums
from exact.verify.diff.coefficients import block_of, row_blocks
from exact.verify.diff.findings import Findings
from exact.verify.diff.partners import Neurons, distances, factor
from exact.verify.diff.routing import masks_on_every_route, picked_weights
from exact.verify.diff.weight_origins import Whole
from exact.verify.diff.weights import compare
from exact.verify.equivalence.indices import Ints, Unsupported, check_size, combinations, groups, ranks, take

PARALLEL = 2e-4
"""Neurons at less than this distance are multiples of each other."""


class After:
    """One attempt to line AFTER up with BEFORE: in place, or with neurons reordered, or rescaled as well."""

    def __init__(self, before: Before, reorder: bool = False, rescale: bool = False) -> None:
        self.before, self.reorder, self.rescale = before, reorder, rescale
        self.findings = Findings(before.tolerances, before.pair.b.graph)
        self.reordered = False
        self.scales: dict[int, list[float]] = {}
        """The factors that the neurons at each rank have been given."""
        self.obstacle = ""
        """Why the networks do not line up, if they do not."""
        self.doubt = ""
        """How an honest rewrite could have put the weights off, if one could."""
        self._seen = np.zeros_like(before.count)
        try:
            outputs, conditions = before.run(before.pair.b, lambda form: before.name(form, self._match))
            if any((a != b).any() for a, b in before.pair.matched(before.outputs, outputs, 1)):
                self.obstacle = "their outputs are made from different values or by different functions"
            elif conditions - before.conditions:
                self.obstacle = "AFTER has a step that may be undefined where BEFORE is not"
        except Unsupported as why:
            self.obstacle = str(why)

    @property
    def clean(self) -> bool:
        return not self.obstacle and not self.findings.off

    @property
    def earned(self) -> bool:
        """Whether every weight is within a bound that it could have missed."""
        return self.clean and not self.unearned

    @cached_property
    def unearned(self) -> str:
        """Why it says too little that no weight is off."""
        graph = self.before.pair.b.graph
        if (picked := picked_weights(graph)) or self.before.atoms.ranked:
            masks = masks_on_every_route(graph) - picked
            if unseen := [name for name in self.findings.unseen(picked) if name not in masks]:
                return f"weights of {', '.join(unseen)} have changed, and lie off the route that was compared"
        return self.findings.unearned

    def rescaled(self, by: float) -> bool:
        return any(not 1 / by < scale < by for scales in self.scales.values() for scale in scales)

    def _match(self, sums: Sums) -> Ints:
        before, support, sums = self.before, sums.support, replace(sums, weights=cache(sums.weights))
        sources = cache(lambda: before.tolerances.sources(sums.weights()))
        if support.max() >= len(before.count) or not before.count[support].all():
            layer = self.findings.layer(sources()) or "step without weights"
            raise Unsupported(f"no layer in BEFORE has the inputs of AFTER's {layer}")
        rank = np.minimum(self._seen[support] + ranks(support), before.count[support] - 1)
        np.add.at(self._seen, support, 1)
        scale = np.ones(len(rank))
        if self.reorder and not (fits := self._compare(sums, rank, scale)).all():
            self._seek(sums, rank, scale, fits)
        fits = self._compare(sums, rank, scale, partial(self.findings.add, layer=sources))
        if self.rescale and not fits.all():
            raise Unsupported("rescaling does not explain the weights")
        scales, which = np.unique(scale, return_inverse=True)
        scalars = before.atoms.scalars.number(map(Fraction, scales.tolist()))
        return np.stack([before.atom[before.start[support] + rank], scalars[which]], axis=1)

    def _compare(
        self, sums: Sums, rank: Ints, scale: Doubles, keep: Callable[..., None] | None = None
    ) -> np.ndarray:
        """Which elements fit their partners. Each distinct pairing of rows or of biases is compared once."""
        before, partner = self.before, self.before.start[sums.support] + rank
        fits, which = np.ones(len(rank), bool), np.unique(scale, return_inverse=True)[1]
        for chosen in groups(before.piece[partner, None]):
            theirs, places = before.sums[before.piece[partner[chosen[0]]]], before.place[partner[chosen]]
            for a, b, a_index, b_index, axis in (
                (theirs.weights(), sums.weights(), theirs.row[places], sums.row[chosen], 0),
                (theirs.biases, sums.biases, theirs.bias[places, None], sums.bias[chosen, None], None),
            ):
                first, kinds = combinations(a_index.ravel(), b_index.ravel(), which[chosen])
                sides = take(a, a_index[first], axis), take(b, b_index[first], axis)
                factors, rows_fit = scale[chosen[first], None], []
                whole = Whole()
                for index in row_blocks(sides[0].shape):
                    expected, stored = (block_of(side, index) for side in sides)
                    found = compare(before.tolerances, expected, stored, factors[index[0]], self.rescale)
                    rows_fit.append((found.ratio <= 1).all(axis=1))
                    if keep:
                        with before.tolerances.numbering.as_block(whole, sides[0].shape, index):
                            keep(found, factors=axis == 0)
                fits[chosen] &= np.concatenate(rows_fit)[kinds]
        return fits

    def _seek(self, sums: Sums, rank: Ints, scale: Doubles, fits: np.ndarray) -> None:
        """Gives each neuron that does not fit the free partner that is most nearly parallel to it."""
        before, (misfits,) = self.before, np.nonzero(~fits)
        first, kinds = combinations(sums.row[misfits], rank[misfits])
        samples = misfits[first]  # one site stands for all the sites of a channel
        new_rank, new_scale = rank[samples], scale[samples]
        for chosen in groups(sums.support[samples, None]):
            support = sums.support[samples[chosen[0]]]
            partners = before.start[support] + np.arange(before.count[support])
            check_size(len(chosen), len(partners) // 2)  # the cost of each pairing
            piece, ours = before.piece[partners], Neurons(sums.vectors(samples[chosen]))
            cost = np.empty((len(chosen), len(partners)))
            for rows, _ in row_blocks((len(partners), ours.vectors.shape[1])):
                theirs = Neurons(before.vectors(partners[rows]))
                elsewhere = piece[rows] != piece[new_rank[chosen], None]
                cost[:, rows] = distances(ours, theirs, elsewhere, before.tolerances.u)
            taken = np.isin(np.arange(len(partners)), rank[fits & (sums.support == support)])
            for i in (order := np.argsort(cost.min(axis=1), kind="stable")):
                # A copy, such as a key that several heads read, may share its partner.
                sharing = np.where(cost[i] < PARALLEL, PARALLEL, 10)
                new_rank[chosen[i]] = best = int(np.argmin(cost[i] + sharing * taken))
                taken[best] = True
            if self.rescale:
                matched = before.vectors(partners[new_rank[chosen]])
                for i in order:
                    estimate = factor(ours.vectors[i], matched[i])
                    new_scale[chosen[i]] = self._snapped(estimate, new_rank[chosen[i]])
        self.reordered |= bool((new_rank != rank[samples]).any())
        rank[misfits] = np.minimum(new_rank[kinds], before.count[sums.support[misfits]] - 1)
        scale[misfits] = new_scale[kinds]

    def _snapped(self, estimate: float, rank: int) -> float:
        """A channel must have one factor at all its sites, so a near one is used again."""
        known = self.scales.setdefault(rank, [1.0])
        nearest = min(known, key=lambda scale: abs(scale - estimate))
        if abs(nearest / estimate - 1) <= 4 * self.before.tolerances.u:
            return nearest
        known.append(estimate)
        return estimate
