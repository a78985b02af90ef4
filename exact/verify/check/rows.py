"""A few of a network's inputs, the errors of imitated kernels on them, and the faults that fit better."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from exact.floats import Floats
from exact.nets.net import Net
from exact.verify import residuals
from exact.verify.bounds.honest import typed_kernel
from exact.verify.bounds.interval import Doubles
from exact.verify.check import faults, findings
from exact.verify.check.causes import Evidence, Guess
from exact.verify.check.decisions import Decider, Decisions
from exact.verify.check.imitation import Allowance, Imitation, narrowest
from exact.verify.check.products import PRODUCTS, has_convolution
from exact.verify.check.reach import reach_of
from exact.verify.check.variants import Variant, variants
from exact.verify.reference import Reference
from exact.verify.residuals import Mask, Places, cast_error, distinct, gaps, rms, same, share

ROW_FACTORS = "unbiased variance", "other epsilon"
"""These faults change one number for each row."""


@dataclass(frozen=True)
class Rows:
    """The sampled inputs, with flat arrays over their outputs."""

    net: Net
    x: object
    floats: Floats
    observed: Doubles
    reference: Doubles
    scale: Doubles
    level: Doubles
    """Two guesses at the shape of the errors: that of the bound, and the size of each row."""
    used: set[str]
    dtypes: set[str]
    width: int
    """The length of the outputs' last axis."""
    main: Floats
    """The recipe for the steps in the model's main format. `floats` has the format of the output."""
    decisions: tuple[Decisions, ...]
    choice: Places
    """For each output, the decisions under which it is judged."""
    allowances: bool = True

    def part(self, x: object, places: Places) -> "Rows":
        """Those of the inputs `x`, whose outputs have these places."""
        arrays = ("observed", "reference", "scale", "level", "choice")
        return replace(self, x=x, **{name: getattr(self, name)[places] for name in arrays})

    @cached_property
    def spoiled(self) -> Mask:
        return residuals.spoiled(self.observed, self.reference, self.reach(self.base), self.floats)

    @cached_property
    def swamped(self) -> Mask:
        """Where the error is over a quarter of the exact value, and of the usual size of the others."""
        sizes = np.abs(np.nan_to_num(self.reference, posinf=0, neginf=0))
        usual = self.level if self.width >= 8 else rms(sizes)
        gap = np.abs(gaps(self.observed, self.reference, self.floats))
        return np.asarray(np.isfinite(self.observed) & (4 * gap > np.maximum(sizes, usual)))

    def run(self, arithmetic: Reference, net: Net | None = None) -> Doubles:
        net, result = net or self.net, np.empty(len(self.observed))
        for i, taken in enumerate(self.decisions):
            own = arithmetic if len(self.decisions) == 1 else deepcopy(arithmetic)
            np.copyto(result, Decider(net.graph, taken).run(net, self.x, own).ravel(), where=self.choice == i)
        return result

    @cached_property
    def candidates(self) -> list[Allowance]:
        typed = (typed_kernel(self.main, dtype) for dtype in self.dtypes)
        narrow = not all(f.holds(r.accumulate) for r in (self.main, *typed) for f in (r.format, r.output))
        folds = narrow and _scales_a_product(self.net)
        relevant = True, narrow, narrow, "square" in self.used, True, has_convolution(self.net), folds
        return [allowance for allowance in Allowance if relevant[allowance]]

    @property
    def base(self) -> Allowance:
        """What every kernel in these formats does."""
        return Allowance.STORES if Allowance.STORES in self.candidates else Allowance.NONE

    @cached_property
    def _imitated(self) -> dict[Allowance, tuple[Doubles, Doubles]]:
        return {}

    def imitated(self, allowance: Allowance) -> tuple[Doubles, Doubles]:
        """The errors of imitated kernels by [run, output], and the reach. Few outputs need more runs."""
        if allowance not in self._imitated:
            runs = range(6 if distinct(self.reference).sum() >= 64 else 24)
            results = np.array([self.run(Imitation(self.main, allowance, i, self.allowances)) for i in runs])
            errors = np.where(same(results, self.reference), 0, results - self.reference)
            self._imitated[allowance] = errors, reach_of(errors, [self.scale, self.level])
        return self._imitated[allowance]

    def reach(self, allowance: Allowance) -> Doubles:
        return self.imitated(allowance)[1]

    def anomaly(self, observed: Doubles, allowance: Allowance) -> str | None:
        gap, (errors, reach) = gaps(observed, self.reference, self.floats), self.imitated(allowance)
        if (share(gap, reach) > 1).any():
            return findings.FAR
        use = np.isfinite(reach) & (reach > 0) & distinct(self.reference)
        own, honest = rms(gap[use] / reach[use]), rms(errors[:, use] / reach[use]).max()
        return findings.SPREAD if use.sum() >= 32 and own > 4 * honest else None


def _scales_a_product(net: Net) -> bool:
    graph = net.graph
    products = {node.outputs[0] for node in graph.nodes if node.op in PRODUCTS}
    scalings = (node for node in graph.nodes if node.op in ("BatchNormalization", "Mul", "Div"))
    return any(products.union(graph.constants).issuperset(node.inputs) for node in scalings)


def _is_one_rounding(rows: Rows, variant: Variant) -> bool:
    """A factor that was rounded once moves its whole row, so a few rows cannot show a fault of that size."""
    if rows.observed.size >= 4 * rows.width:
        return False
    effect = rows.run(variant.arithmetic(None), variant.net) - rows.reference
    return bool(rms(effect) <= 2 * narrowest(rows.floats).unit_roundoff * rms(rows.reference))


def diagnose(rows: Rows, outside: Mask, allowed: bool) -> dict[str, str]:
    """A fault must beat the best honest prediction, and by more if an allowance covers the result."""
    floats, observed = rows.floats, rows.observed
    stores = [None, narrowest(rows.main)] if rows.base else [None]
    honest = (gaps(observed, rows.run(Reference(format)), floats) for format in stores)
    nearest = min(honest, key=lambda gap: rms(np.minimum(share(gap, rows.scale), 1e9)))
    reach = np.nan_to_num(rows.reach(Allowance.NONE), posinf=0)
    off = (share(nearest, reach) > 1) | outside
    if allowed:  # honest underflow and overflow give what any narrow format would predict
        off &= np.isfinite(observed) & (observed != 0)
    elif not off.any():  # only the errors together are too large
        off = nearest != 0
    if not off.any():
        return {}
    if (unique := off & distinct(rows.reference + observed * 2.0**-10)).any():
        off = unique

    blur = reach / 32 + np.nan_to_num(cast_error(observed, floats), posinf=0) / 4
    # Stored values round the other way now and then, so a prediction through many of them is never perfect.
    noise = rows.reach(rows.base) / 4 if rows.base and not allowed and len(rows.net.graph.nodes) > 2 else 0
    slack = 1 / 8 if allowed else 1 / 4
    evidence = Evidence(lambda p: gaps(observed, p, floats), nearest, reach + noise, blur, off, slack)

    def guesses() -> Iterator[Guess]:
        cut = faults.truncation(rows.reference, observed, floats)
        yield Guess(cut.name, cut.detail, cut.predicted, 12 * allowed)
        for variant in variants(rows.net, rows.main, rows.used, thorough=not allowed):
            if allowed and variant.name in ROW_FACTORS and _is_one_rounding(rows, variant):
                continue
            cost = 8 * variant.cost + 3 if allowed else variant.cost
            for format in stores:
                yield Guess(
                    variant.name, variant.detail, rows.run(variant.arithmetic(format), variant.net), cost
                )

    def misses(guess: Guess) -> float:
        return float(np.mean(share(evidence.gaps_from(guess.predicted), reach) > 1))

    # To overrule an allowance, a fault must show wherever it predicts an error, not just where there is one.
    fits = evidence.rank(guesses())
    return evidence.explain(fit for fit in fits if not allowed or misses(fit.guess) <= off.mean() / 4)
