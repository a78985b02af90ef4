"""A network prepared for several recipes, and its errors on one chunk of a batch."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import place_of_greatest
from exact.errors import ExactError, LimitError, UndecidedError
from exact.floats import Floats
from exact.nets.batches import batch_size
from exact.nets.net import Net, by_name, outputs_of
from exact.nets.operators import OPERATORS
from exact.nets.operators.operands import is_discrete
from exact.rational import Array, array, bounds
from exact.threads import tiles
from exact.verify.network.records import Demands, Errors, Gap, Summary
from exact.verify.network.scales import scale_net
from exact.verify.network.summary import summarise
from exact.verify.network.tallies import tallies
from exact.verify.ulps import step_distance

MAP = (40, 64)
"""The most patches down and across the map of errors."""


@dataclass(frozen=True)
class Variant:
    floats: Floats
    stored: Net | None
    """The network itself if the recipe holds its weights as they are; None if that is not measured."""
    collapsed: Net | None


@dataclass(frozen=True)
class Prepared:
    net: Net
    outputs: list[str]
    """Those that are real numbers."""
    scales: Net
    variants: list[Variant]
    demands: Demands = field(default_factory=Demands)


@dataclass(frozen=True)
class Chunk:
    x: Any
    start: int
    total: int


def prepare(net: Net, recipes: Sequence[Floats], collapses: bool) -> Prepared:
    outputs = [name for name in net.graph.outputs if name not in net.graph.discrete]
    if not outputs:
        raise ExactError("every output of the model is an integer or a label; export its scores as well")
    variants, seen = [], [net]
    for floats in recipes:
        if floats.quantizes or floats.layers:
            variants.append(Variant(floats, None, None))
            continue
        stored = _unless_overflow(net.stored, floats.restarted())
        if stored is not None:
            stored = next((other for other in seen if _same_weights(other, stored)), stored)
            if stored not in seen:
                seen.append(stored)
        collapsed = _unless_overflow(net.flatten, floats.restarted()) if collapses else None
        variants.append(Variant(floats, stored, collapsed))
    return Prepared(net, outputs, scale_net(net.graph, outputs), variants)


def _unless_overflow(make: Any, *arguments: object) -> Any:
    try:
        return make(*arguments)
    except (LimitError, UndecidedError):
        raise
    except ExactError:
        return None


def _same_weights(a: Net, b: Net) -> bool:
    def attributes(net: Net) -> list[dict[str, Any]]:
        return [{**OPERATORS[node.op].defaults, **node.attributes} for node in net.graph.nodes]

    ours, theirs = a.graph.constants, b.graph.constants
    return attributes(a) == attributes(b) and _same(ours, theirs)


def _same(a: Any, b: Any) -> bool:
    return a.keys() == b.keys() and all(a[name] is b[name] or _equal(a[name], b[name]) for name in a)


def _equal(a: Any, b: Any) -> bool:
    exact = isinstance(a, Array) and isinstance(b, Array)
    return exact and all((a[rows] == b[rows]).all() for rows in tiles(a.shape))


class ExactRuns:
    """Exact results on one chunk. Recipes that store the same numbers share one run."""

    def __init__(self, prepared: Prepared, x: Any, run: Any) -> None:
        graph = prepared.net.graph
        self.given, self._whole, self._run = by_name(graph.inputs, x), graph.discrete, run
        held = {name: v if name in self._whole else array(v) for name, v in self.given.items()}
        self.written: dict[str, Any] = run(prepared.net, held)
        self._net = prepared.net
        self._done: list[tuple[Net, dict[str, Any], dict[str, Any] | None]] = [
            (prepared.net, held, self.written)
        ]

    def stored(self, variant: Variant) -> dict[str, Any] | None:
        """For the weights and inputs as the recipe stores them; None if one of them overflows."""
        x = stored_inputs(self.given, self._whole, variant.floats)
        if variant.stored is None or x is None:
            return None
        for net, inputs, results in self._done:
            if net is variant.stored and _same(inputs, x):
                return results
        self._done.append((variant.stored, x, _unless_overflow(self._run, variant.stored, x)))
        return self._done[-1][2]

    def emulated(self, variant: Variant, run: Any, collapsed: Net | None = None) -> dict[str, Any]:
        """The recipe's own results, on the very numbers that `stored` takes."""
        net, x = self._net, self.given
        if variant.floats.cast_mode == "stochastic":  # rounding them again would give others
            net, x = variant.stored or net, stored_inputs(x, self._whole, variant.floats) or x
        return dict(run(collapsed or net, x, variant.floats.restarted()))


def stored_inputs(x: dict[str, Any], whole: frozenset[str], floats: Floats) -> dict[str, Any] | None:
    floats = floats.restarted()
    lifted = {name: floats.lift(value) for name, value in x.items() if name not in whole}
    if not all(np.isfinite(value).all() for value in lifted.values()):
        return None
    return x | {name: array(value) for name, value in lifted.items()}


def measure(prepared: Prepared, chunk: Chunk, runs: ExactRuns | None = None) -> list[Errors]:
    runs = runs or ExactRuns(prepared, chunk.x, outputs_of)
    rows = batch_size(chunk.x)
    # An emulated pass gives the same bits however the batch is cut, which BLAS does not promise.
    estimates = outputs_of(prepared.scales, chunk.x, Floats("float64", fma=True)).values()
    scales = {}
    for name, estimate in zip(prepared.outputs, estimates, strict=True):
        size = abs(bounds(runs.written[name])[0].round("float64", "toward-zero"))
        scales[name] = np.where(np.isfinite(estimate), np.maximum(estimate, size), size)
    names = [name for name in prepared.outputs if scales[name].size]
    if not names:
        raise ExactError("the outputs are empty, so there is nothing to measure; give at least one input")

    def first(name: str) -> int:
        return int(chunk.start and chunk.start * len(scales[name]) // rows)

    results = []
    for variant in prepared.variants:
        floats = variant.floats

        def summary(values: Any, exact: Any, floats: Floats = floats) -> tuple[Summary, NDArray[np.float64]]:
            parts = [summarise(values[n], exact[n], scales[n], floats.output, n, first(n)) for n in names]
            return reduce(Summary.merge, [part for part, _ in parts]), parts[0][1]

        observed, stored = runs.emulated(variant, outputs_of), runs.stored(variant)
        total, units = summary(observed, runs.written)
        arithmetic, storage = None if stored is None else total, None
        if stored is not None and stored is not runs.written:
            (arithmetic, units), storage = summary(observed, stored), summary(stored, runs.written)[0]
        gap = None
        if variant.collapsed is not None:
            other = runs.emulated(variant, outputs_of, variant.collapsed)
            gap = _widest(*(_gap(observed[n], other[n], floats, n, first(n)) for n in names))
        changed = sum(int((v != runs.written[n]).sum()) for n, v in observed.items() if is_discrete(v))
        counts = tallies(
            prepared.demands, floats.output, observed, runs.written, {n: first(n) for n in names}
        )
        table = abs(units).reshape(len(np.atleast_1d(units)), -1)
        mapped = chunk.total * len(table) // rows, table.shape[1]
        patches = _map(table, first(names[0]), mapped[0])
        results.append(Errors(floats, total, arithmetic, storage, changed, counts, patches, mapped, gap))
    return results


def _map(table: NDArray[np.float64], first: int, rows: int) -> NDArray[np.float64]:
    down, across = min(rows, MAP[0]), min(table.shape[1], MAP[1])
    patches = np.zeros((down, across))
    strips = np.maximum.reduceat(table, -(-np.arange(across) * table.shape[1] // across), 1)
    np.maximum.at(patches, (first + np.arange(len(table))) * down // rows, strips)
    return patches


def _gap(a: NDArray[Any], b: NDArray[Any], floats: Floats, output: str, first: int) -> Gap | None:
    with np.errstate(invalid="ignore", over="ignore"):
        sizes = abs(a.astype(np.float64) - b.astype(np.float64))
    if not np.isfinite(sizes).any():
        return None
    at = place_of_greatest(np.where(np.isfinite(sizes), sizes, -1))
    steps = int(step_distance(a[at], b[at], floats.output))
    return Gap(float(sizes[at]), output, (at[0] + first, *at[1:]) if at else (), steps)


def _widest(*gaps: Gap | None) -> Gap | None:
    return max((gap for gap in gaps if gap is not None), key=lambda gap: gap.size, default=None)


def merge(a: Errors, b: Errors) -> Errors:
    both = a.arithmetic is not None and b.arithmetic is not None
    storage = [part for part in (a.storage, b.storage) if part is not None]
    return replace(
        a,
        total=a.total.merge(b.total),
        arithmetic=a.own.merge(b.own) if both else None,
        storage=reduce(Summary.merge, storage) if storage and both else None,
        changed=a.changed + b.changed,
        tallies={name: tally.merge(b.tallies[name]) for name, tally in a.tallies.items()},
        map=np.maximum(a.map, b.map),
        gap=_widest(a.gap, b.gap),
    )
