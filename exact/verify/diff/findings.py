"""Gathers the comparisons of coefficients by the tensor of AFTER that holds them."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from math import prod

import numpy as np

from exact.nets.graph import Graph
from exact.nets.infinities import Extended
from exact.rational import array
from exact.verify.diff.per_format import PerFormat
from exact.verify.diff.records import OffWeight, TensorDiff, Update
from exact.verify.diff.spread import TOGETHER
from exact.verify.diff.weight_origins import NOWHERE, Origins, Tensor
from exact.verify.diff.weights import WeightComparison
from exact.verify.equivalence.tape import Reals

SHOWN = 5
"""The weights that a result lists for each tensor."""
LONE = 16
"""A weight that is off by so many roundings has a partner that is off too, if a factor moved between them."""


class Findings:
    """For each weight, the comparison in which it did worst. A convolution's weights meet several."""

    def __init__(self, tolerances: PerFormat, graph: Graph) -> None:
        self.tolerances, self.graph = tolerances, graph
        self._tensors: dict[Tensor, dict[str, Reals]] = {}
        self._lacking: set[Tensor] = set()
        self._factors: set[Tensor] = set()
        """The weights proper, as against biases."""
        self._squares: dict[tuple[str, ...], Reals] = {}
        """For sums of products, by their sources: the sums of the squared errors and allowances."""
        self._readers = {
            name: (i, node.label)
            for i, node in reversed(list(enumerate(graph.nodes)))
            for name in node.inputs
        }

    @property
    def off(self) -> int:
        return sum(int((found["ratio"] > 1).sum()) for found in self._tensors.values())

    @property
    def blamed(self) -> set[str]:
        """The stored tensors behind the weights that are off."""
        return {
            name for t, found in self._tensors.items() if (found["ratio"] > 1).any() for name in t.sources
        }

    @property
    def slight(self) -> bool:
        """Whether every tensor is within 1% of its partner."""
        found = self._tensors.values()
        return all(np.abs(each["gap"]).max() <= np.abs(each["expected"]).max() / 100 for each in found)

    @property
    def marginal(self) -> bool:
        """Whether all that is off is a product of AFTER's tensors, and within twice its bound.

        A factor that was moved from one of those tensors to another rounds both.
        """
        return all(
            found["ratio"].max() <= (1 if tensor.stored or tensor in self._lacking else 2)
            for tensor, found in self._tensors.items()
        )

    @property
    def lone(self) -> bool:
        """Whether one layer is far off, and no other is off to make up for it."""
        off = {tensor: found for tensor, found in self._tensors.items() if (found["ratio"] > 1).any()}
        return len({self._layer(tensor.sources) for tensor in off}) == 1 and any(
            (
                (found["ratio"] > 1) & (np.abs(found["gap"]) > LONE * self._u(t) * np.abs(found["expected"]))
            ).any()
            for t, found in off.items()
        )

    @cached_property
    def unearned(self) -> str:
        """Why it says too little that the weights are within their bounds. Ask when all are in."""
        by_sources: dict[tuple[str, ...], list[dict[str, Reals]]] = {}
        for tensor, found in self._telling():
            if tensor in self._factors:
                by_sources.setdefault(tensor.sources, []).append(found)
        for sources, parts in by_sources.items():
            error, size = (max(np.abs(found[key]).max() for found in parts) for key in ("gap", "expected"))
            format, layer = self.tolerances.storage.of(sources), self._layer(sources) or "a step"
            if error > format.unit_roundoff**0.5 * size:  # over half of the digits are gone
                return f"in {layer} that bound is too wide to mean anything: {format} cannot hold this fold"
            errors, allowances = self._squares[sources]
            if errors > TOGETHER**2 * allowances:
                return f"those of {layer} are together further off than {format} rounding leaves so many"
            updates = [_update(found["update"], found["gap"]) for found in parts if "update" in found]
            if any(update and update.applied < 0.5 for update in updates):
                return f"{layer} holds under half of the update that was merged into it, in {format}"
        return ""

    def unseen(self, picked: set[str]) -> list[str]:
        """Tensors with changed weights that were not compared. Only part of a `picked` one need be read."""
        seen = {t.sources[0]: found["ratio"] >= 0 for t, found in self._tensors.items() if t.stored}
        whole = {name for tensor in self._tensors for name in tensor.sources} - picked - seen.keys()
        return [
            name
            for name, changed in self.tolerances.storage.changed.items()
            if changed.size > 1 and not isinstance(self.graph.constants[name], Extended)
            if name not in whole and (changed.ravel() > seen.get(name, False)).any()
        ]

    def bounds_where_off(self) -> dict[str, Reals]:
        """For each stored tensor that has weights which are off: their bounds, and NaN for the others."""
        return {
            tensor.sources[0]: np.where(off, np.abs(found["gap"]) / found["ratio"], np.nan).reshape(
                tensor.shape
            )
            for tensor, found in self._tensors.items()
            if tensor.stored and (off := found["ratio"] > 1).any()
        }

    def _u(self, tensor: Tensor) -> float:
        return self.tolerances.storage.of(tensor.sources).unit_roundoff

    def layer_of(self, origins: Origins) -> str:
        return self._layer(
            tuple(name for t in self.tolerances.numbering.tensors(origins) for name in t.sources)
        )

    def add(self, comparison: WeightComparison, neighbours: Origins) -> None:
        """`neighbours` are the origins of the layer's weights, which name a bias that AFTER lacks."""
        numbering, origin = self.tolerances.numbering, comparison.origin
        self._factors.update(numbering.tensors(neighbours))
        if (missing := (origin == NOWHERE) & (comparison.ratio > 1)).any():
            stand_ins = numbering.derive(origin.shape, neighbours)
            origin = np.where(missing, stand_ins, origin)
            self._lacking.update(numbering.tensors(stand_ins))
        given = {name: getattr(comparison, name) for name in ("ratio", "expected", "gap", "update")}
        new = {name: values.ravel() for name, values in given.items() if values is not None}
        for tensor in numbering.tensors(origin):
            if tensor in self._factors:
                summed = tensor.holds(origin) & (comparison.allowance > 0)
                squares = [(comparison.gap[summed] ** 2).sum(), comparison.allowance[summed].sum()]
                self._squares[tensor.sources] = self._squares.get(tensor.sources, 0) + np.array(squares)
            places, size = origin.ravel() - tensor.start, prod(tensor.shape)
            if (
                tensor not in self._tensors
                and len(places) == size
                and places[0] == 0
                and (np.diff(places) == 1).all()
            ):
                self._tensors[tensor] = new  # the whole tensor in order, so nothing need be copied
                continue
            found = self._tensors.setdefault(tensor, {"ratio": np.full(size, -1.0)})
            (inside,) = np.nonzero((places >= 0) & (places < size))
            np.maximum.at(found["ratio"], places[inside], new["ratio"][inside])
            worst = inside[new["ratio"][inside] == found["ratio"][places[inside]]]
            for name, values in new.items():
                found.setdefault(name, np.zeros(size))[places[worst]] = values[worst]

    def results(self) -> tuple[TensorDiff, ...]:
        """In the order of AFTER's layers. Coefficients computed from the same tensors are listed as one."""
        merged: dict[tuple[tuple[str, ...], bool, bool], TensorDiff] = {}
        for tensor, found in sorted(self._telling(), key=lambda item: self._position(item[0].sources)):
            new, key = self._summary(tensor, found), (tensor.sources, tensor.stored, len(tensor.shape) > 1)
            if old := merged.get(key):
                worst = sorted(old.weights + new.weights, key=lambda weight: -weight.ratio)[:SHOWN]
                counts = {"compared": old.compared + new.compared, "off": old.off + new.off}
                new = replace(old, worst=max(old.worst, new.worst), weights=tuple(worst), **counts)  # type: ignore[arg-type]
            merged[key] = new
        return tuple(merged.values())

    def repaired(self) -> Graph | None:
        """AFTER with each weight that is off put right, or None if some are not stored weights."""
        constants = dict(self.graph.constants)
        for tensor, found in self._telling():
            if (off := found["ratio"] > 1).any():
                if not tensor.stored:
                    return None
                stored = constants[tensor.sources[0]].round("float64").ravel()
                constants[tensor.sources[0]] = array(
                    np.where(off, found["expected"], stored).reshape(tensor.shape)
                )
        return replace(self.graph, constants=constants)

    def _telling(self) -> Iterator[tuple[Tensor, dict[str, Reals]]]:
        """Leaves out computed coefficients that only repeat a stored tensor, such as a leaky ReLU's α·w."""
        off = {t.sources[0]: (f["ratio"] > 1).any() for t, f in self._tensors.items() if t.stored}
        for tensor, found in self._tensors.items():
            repeats = not tensor.stored and tensor not in self._lacking and set(tensor.sources) <= set(off)
            explained = not (found["ratio"] > 1).any() or any(off.get(name) for name in tensor.sources)
            if not (repeats and explained):
                yield tensor, found

    def _summary(self, tensor: Tensor, found: dict[str, Reals]) -> TensorDiff:
        ratio, expected, gap = found["ratio"], found["expected"], found["gap"]
        (off,) = np.nonzero(ratio > 1)
        sizes = [n for n in tensor.shape if tensor.stored or n > 1] or [1] * bool(tensor.shape)
        weights = tuple(
            OffWeight(
                tuple(int(n) for n in np.unravel_index(i, sizes)),
                float(expected[i] + gap[i]) if not tensor.stored else self._stored(tensor, i),
                float(expected[i]),
                float(abs(gap[i]) / ratio[i]),
                float(ratio[i]),
            )
            for i in off[np.lexsort((-np.abs(gap[off]), -ratio[off]))[:SHOWN]].tolist()
        )
        return TensorDiff(
            layer=self._layer(tensor.sources),
            name="" if tensor in self._lacking else ", ".join(tensor.sources),
            stored=tensor.stored,
            compared=int((ratio >= 0).sum()),
            off=len(off),
            worst=float(ratio.max()),
            weights=weights,
            update=_update(found["update"], gap) if "update" in found else None,
            format=self.tolerances.storage.of(tensor.sources),
        )

    def _stored(self, tensor: Tensor, place: int) -> float:
        return float(
            self.graph.constants[tensor.sources[0]].reshape(-1)[place : place + 1].round("float64")[0]
        )

    def _position(self, sources: tuple[str, ...]) -> int:
        return max((self._readers[name][0] for name in sources if name in self._readers), default=0)

    def _layer(self, sources: tuple[str, ...]) -> str:
        return ", ".join(
            label for _, label in sorted({self._readers[n] for n in sources if n in self._readers})
        )


def _update(update: Reals, gap: Reals) -> Update | None:
    if not (top := np.abs(update).max()):
        return None
    changed = update != 0
    erased = changed & (np.abs(update + gap) <= 2.0**-20 * np.abs(update))
    update, gap = update / top, gap / top
    energy = update @ update
    lost, applied = np.sqrt(gap @ gap / energy), 1 + gap @ update / energy
    return Update(float(lost), int(changed.sum()), int(erased.sum()), float(applied))
