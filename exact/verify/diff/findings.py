"""Gathers the comparisons of coefficients by the tensor of AFTER that holds them."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from exact.arithmetic import Doubles
from exact.nets.graph import Graph
from exact.verify.diff.per_format import PerFormat
from exact.verify.diff.records import OffWeight, TensorDiff
from exact.verify.diff.spread import RMS_SHARE
from exact.verify.diff.storage import floats_of
from exact.verify.diff.tally import OffWeights, Tally
from exact.verify.diff.weight_origins import NOWHERE, Tensor
from exact.verify.diff.weights import WeightComparison

SHOWN = 5
"""The weights that a result lists for each tensor."""
LONE = 16
"""A weight that is off by so many roundings has a partner that is off too, if a factor moved between them."""


class Findings:
    def __init__(self, tolerances: PerFormat, graph: Graph) -> None:
        self.tolerances, self.graph = tolerances, graph
        self._tallies: dict[Tensor, Tally] = {}
        self._lacking: set[Tensor] = set()
        """They stand for terms that AFTER does not have."""
        self._factors: set[Tensor] = set()
        """The weights proper, as against biases."""
        self._squares: dict[tuple[str, ...], Doubles] = {}
        """For sums of products, by their sources: the sums of the squared errors and allowances."""
        last_first = reversed(list(enumerate(graph.nodes)))
        self._readers = {name: (i, node.label) for i, node in last_first for name in node.inputs}

    def add(self, comparison: WeightComparison, factors: bool, layer: Callable[[], tuple[str, ...]]) -> None:
        """`layer` gives the sources of the layer's weights, which name a bias that AFTER lacks."""
        numbering, origin = self.tolerances.numbering, comparison.origin
        if factors:
            self._factors.update(numbering.tensors(origin))
        if (missing := (origin == NOWHERE) & (comparison.ratio > 1)).any():
            stand_ins = numbering.new(origin.shape, layer())
            self._lacking.update(numbering.tensors(stand_ins))
            origin = np.where(missing, stand_ins, origin)
        for tensor in numbering.tensors(origin):
            own = replace(comparison, origin=origin).where(tensor.holds(origin))
            if tensor in self._factors:
                summed = own.allowance > 0
                squares = np.array([(own.gap[summed] ** 2).sum(), own.allowance[summed].sum()])
                self._squares[tensor.sources] = self._squares.get(tensor.sources, 0) + squares
            if tensor not in self._tallies:
                self._tallies[tensor] = Tally(tensor)
            self._tallies[tensor].add(own)

    @property
    def _faulty(self) -> dict[Tensor, OffWeights]:
        return {tensor: tally.off for tensor, tally in self._tallies.items() if tally.worst > 1}

    @property
    def off(self) -> int:
        return sum(len(off.places) for off in self._faulty.values())

    @property
    def blamed(self) -> set[str]:
        """The stored tensors behind the weights that are off."""
        return {name for tensor in self._faulty for name in tensor.sources}

    @property
    def slight(self) -> bool:
        """Whether every tensor is within 1% of its partner."""
        return all(tally.gap <= tally.size / 100 for tally in self._tallies.values())

    @property
    def marginal(self) -> bool:
        """Whether all that is off is a product of AFTER's tensors, and within twice its bound.

        A factor that was moved from one of those tensors to another rounds both.
        """
        return all(
            tally.worst <= (1 if tensor.stored or tensor in self._lacking else 2)
            for tensor, tally in self._tallies.items()
        )

    @property
    def lone(self) -> bool:
        """Whether one layer is far off, and no other is off to make up for it."""

        def far(tensor: Tensor, off: OffWeights) -> bool:
            u = self.tolerances.storage.of(tensor.sources).unit_roundoff
            return bool((np.abs(off.gap) > LONE * u * np.abs(off.expected)).any())

        layers = {self.layer(tensor.sources) for tensor in self._faulty}
        return len(layers) == 1 and any(far(*each) for each in self._faulty.items())

    @cached_property
    def unearned(self) -> str:
        """Why it says too little that the weights are within their bounds. Ask when all are in."""
        by_sources: dict[tuple[str, ...], list[Tally]] = {}
        for tally in self._distinct():
            if tally.tensor in self._factors:
                by_sources.setdefault(tally.tensor.sources, []).append(tally)
        for sources, parts in by_sources.items():
            error, size = max(part.gap for part in parts), max(part.size for part in parts)
            format, layer = self.tolerances.storage.of(sources), self.layer(sources) or "a step"
            if error > format.unit_roundoff**0.5 * size:  # over half of the digits are gone
                return f"in {layer} that bound is too wide to mean anything: {format} cannot hold this fold"
            errors, allowances = self._squares[sources]
            if errors > RMS_SHARE**2 * allowances:
                return f"those of {layer} are together further off than {format} rounding leaves so many"
            if any(part.update and part.update.applied < 0.5 for part in parts):
                return f"{layer} holds under half of the update that was merged into it, in {format}"
        return ""

    def unseen(self, picked: set[str]) -> list[str]:
        """Tensors with changed weights that were not compared. Only part of a `picked` one need be read."""
        storage = self.tolerances.storage
        seen = {tensor.sources[0]: tally.seen for tensor, tally in self._tallies.items() if tensor.stored}
        whole = {name for tensor in self._tallies for name in tensor.sources} - picked - seen.keys()
        return [
            name
            for name, old in storage.changed.items()
            if old.size > 1 and name not in whole
            if ((floats_of(storage.weights[name]) != floats_of(old)).ravel() > seen.get(name, False)).any()
        ]

    def repairs(self) -> dict[str, OffWeights] | None:
        """The weights that are off, by tensor; or None if some of them are not stored weights."""
        faulty = {tally.tensor: tally.off for tally in self._distinct() if tally.worst > 1}
        stored = all(tensor.stored for tensor in faulty)
        return {tensor.sources[0]: off for tensor, off in faulty.items()} if stored else None

    def results(self) -> tuple[TensorDiff, ...]:
        """In the order of AFTER's layers. Coefficients computed from the same tensors are listed as one."""
        merged: dict[tuple[tuple[str, ...], bool, bool], TensorDiff] = {}
        for tally in sorted(self._distinct(), key=lambda tally: self._position(tally.tensor.sources)):
            tensor = tally.tensor
            new, key = self._summary(tally), (tensor.sources, tensor.stored, len(tensor.shape) > 1)
            if old := merged.get(key):
                weights = sorted(old.weights + new.weights, key=lambda weight: -weight.ratio)[:SHOWN]
                old = replace(old, compared=old.compared + new.compared, off=old.off + new.off)
                new = replace(old, worst=max(old.worst, new.worst), weights=tuple(weights))
            merged[key] = new
        return tuple(merged.values())

    def layer(self, sources: tuple[str, ...]) -> str:
        readers = {self._readers[name] for name in sources if name in self._readers}
        return ", ".join(label for _, label in sorted(readers))

    def _position(self, sources: tuple[str, ...]) -> int:
        return max((self._readers[name][0] for name in sources if name in self._readers), default=0)

    def _distinct(self) -> Iterator[Tally]:
        """Leaves out computed coefficients that only repeat a stored tensor, such as a leaky ReLU's α·w."""
        off = {tensor.sources[0]: tally.worst > 1 for tensor, tally in self._tallies.items() if tensor.stored}
        for tensor, tally in self._tallies.items():
            repeats = not tensor.stored and tensor not in self._lacking and set(tensor.sources) <= set(off)
            explained = tally.worst <= 1 or any(off.get(name) for name in tensor.sources)
            if not (repeats and explained):
                yield tally

    def _summary(self, tally: Tally) -> TensorDiff:
        tensor, (places, ratio, expected, gap) = tally.tensor, tally.off
        sizes = [n for n in tensor.shape if tensor.stored or n > 1] or [1] * bool(tensor.shape)
        weights = []
        for i in np.lexsort((-np.abs(gap), -ratio))[:SHOWN].tolist():
            index = tuple(int(n) for n in np.unravel_index(places[i], sizes))
            value = expected[i] + gap[i]
            if tensor.stored:
                value = floats_of(self.graph.constants[tensor.sources[0]][index])
            bound = abs(gap[i]) / ratio[i]
            weights.append(OffWeight(index, *map(float, (value, expected[i], bound, ratio[i]))))
        return TensorDiff(
            layer=self.layer(tensor.sources),
            name="" if tensor in self._lacking else ", ".join(tensor.sources),
            stored=tensor.stored,
            compared=int(np.count_nonzero(tally.seen)),
            off=len(places),
            worst=tally.worst,
            weights=tuple(weights),
            update=tally.update,
            format=self.tolerances.storage.of(tensor.sources),
        )
