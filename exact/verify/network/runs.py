"""A network prepared for several recipes, and its errors on one chunk of a batch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import place_of_greatest
from exact.errors import ExactError, LimitError, UndecidedError, located
from exact.floats import Floats
from exact.formats import Format, round_floats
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
from exact.verify.summaries import error_map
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


class Runs:
    """A chunk's exact and float results, each computed once. Recipes that store the same numbers share a run.

    `run` is `outputs_of`, or `Net.trace` for every value.
    """

    def __init__(self, net: Net, chunk: Chunk, run: Callable[..., dict[str, Any]]) -> None:
        self._net, self._run, self.given = net, run, by_name(net.graph.inputs, chunk.x)
        with located("the input" + f", counting from row {chunk.start}" * bool(chunk.start)):
            held = {name: v if name in net.graph.discrete else array(v) for name, v in self.given.items()}
        self.written = run(net, held)
        """Exact, for the weights and inputs as given."""
        self._exact: list[tuple[Net, dict[str, Any], dict[str, Any] | None]] = [(net, held, self.written)]
        self._emulated: dict[tuple[Net, Floats], dict[str, Any]] = {}

    def stored(self, variant: Variant) -> dict[str, Any] | None:
        """Exact, for the weights and inputs as the recipe stores them; None if one of them overflows."""
        x = self._stored_inputs(variant.floats)
        if variant.stored is None or x is None:
            return None
        for net, inputs, results in self._exact:
            if net is variant.stored and _same(inputs, x):
                return results
        self._exact.append((variant.stored, x, _unless_overflow(self._run, variant.stored, x)))
        return self._exact[-1][2]

    def emulated(self, variant: Variant, collapsed: Net | None = None) -> dict[str, Any]:
        """The recipe's own results, on the very numbers that `stored` takes."""
        net, x, floats = self._net, self.given, variant.floats
        if floats.cast_mode == "stochastic":  # rounding them again would give others
            net, x = variant.stored or net, self._stored_inputs(floats) or x
        net = collapsed or net
        if (net, floats) not in self._emulated:
            self._emulated[net, floats] = self._run(net, x, floats.restarted())
        return self._emulated[net, floats]

    def collapsed(self, variant: Variant, output: str) -> NDArray[Any]:
        """An output of the collapsed network. That has no casts, so it is put in the original's format."""
        values = self.emulated(variant, variant.collapsed)[output]
        return round_floats(values.astype(np.float64), self.format_of(output, variant))

    def format_of(self, output: str, variant: Variant) -> Format:
        """The recipe's output format, unless the model casts this output or a layer's own recipe makes it."""
        own, dtype = self._net.graph.own_format(output), self.emulated(variant)[output].dtype
        usual = variant.floats.output
        return Format.of(own or dtype) if own or dtype != usual.dtype else usual

    def _stored_inputs(self, floats: Floats) -> dict[str, Any] | None:
        floats, discrete = floats.restarted(), self._net.graph.discrete
        lifted = {name: floats.lift(value) for name, value in self.given.items() if name not in discrete}
        if not all(np.isfinite(value).all() for value in lifted.values()):
            return None
        return self.given | {name: array(value) for name, value in lifted.items()}


def measure(prepared: Prepared, chunk: Chunk, runs: Runs | None = None) -> list[Errors]:
    """Each recipe's errors on the chunk."""
    runs = runs or Runs(prepared.net, chunk, outputs_of)
    # An emulated pass gives the same bits however the batch is cut, which BLAS does not promise.
    estimates = outputs_of(prepared.scales, chunk.x, Floats("float64", fma=True)).values()
    scales = {}
    for name, estimate in zip(prepared.outputs, estimates, strict=True):
        size = abs(bounds(runs.written[name])[0].round("float64", "toward-zero"))
        if size.size:
            scales[name] = np.where(np.isfinite(estimate), np.maximum(estimate, size), size)
    if not scales:
        raise ExactError("the outputs are empty, so there is nothing to measure; give at least one input")
    return [_errors(prepared, variant, chunk, runs, scales) for variant in prepared.variants]


def _errors(prepared: Prepared, variant: Variant, chunk: Chunk, runs: Runs, scales: dict[str, Any]) -> Errors:
    """`scales` has Σ|w·x| for each float output that is not empty."""
    observed, stored, rows = runs.emulated(variant), runs.stored(variant), batch_size(chunk.x)
    formats = {name: runs.format_of(name, variant) for name in scales}
    firsts = {name: chunk.start and chunk.start * len(scale) // rows for name, scale in scales.items()}

    def summary(values: Any, exact: Any) -> tuple[Summary, NDArray[np.float64]]:
        parts = [summarise(values[n], exact[n], scales[n], formats[n], n, firsts[n]) for n in scales]
        return reduce(Summary.merge, [part for part, _ in parts]), parts[0][1]

    total, units = summary(observed, runs.written)
    arithmetic = storage = gap = None
    if stored is runs.written:
        arithmetic = total
    elif stored is not None:
        arithmetic, units = summary(observed, stored)
        storage = summary(stored, runs.written)[0]
    if variant.collapsed is not None:
        gap = _widest(
            *(_gap(observed[n], runs.collapsed(variant, n), formats[n], n, firsts[n]) for n in scales)
        )
    labels = [name for name in prepared.net.graph.outputs if is_discrete(observed[name])]
    changed = sum(int((observed[name] != runs.written[name]).sum()) for name in labels)
    counts = tallies(prepared.demands, formats, observed, runs.written, firsts)
    table = abs(units).reshape(len(np.atleast_1d(units)), -1)
    mapped = chunk.total * len(table) // rows, table.shape[1]
    patches = error_map(table, MAP, next(iter(firsts.values())), mapped[0])
    return Errors(variant.floats, total, arithmetic, storage, changed, counts, patches, mapped, gap)


def _gap(a: NDArray[Any], b: NDArray[Any], format: Format, output: str, first: int) -> Gap | None:
    with np.errstate(invalid="ignore", over="ignore"):
        sizes = abs(a.astype(np.float64) - b.astype(np.float64))
    if not np.isfinite(sizes).any():
        return None
    at = place_of_greatest(np.where(np.isfinite(sizes), sizes, -1))
    steps = int(step_distance(a[at], b[at], format))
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
