"""A few of a network's inputs, the errors of imitated kernels on them, and the faults that fit better."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from exact.arithmetic import Arithmetic
from exact.floats import Floats
from exact.nets.net import Net
from exact.verify.bounds.interval import Doubles, doubles
from exact.verify.check import faults, findings
from exact.verify.check.causes import Evidence, Guess
from exact.verify.check.findings import Mask, cast_error, distinct, gaps, rms, same, share
from exact.verify.check.imitation import Allowance, Imitation, Reference, narrowest
from exact.verify.check.products import PRODUCTS
from exact.verify.check.reach import reach_of
from exact.verify.check.variants import Variant, variants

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
    width: int
    """The length of the outputs' last axis."""
    allowances: bool = True

    @cached_property
    def spoiled(self) -> Mask:
        return findings.spoiled(self.observed, self.reference, self.reach(self.base), self.floats)

    @cached_property
    def swamped(self) -> Mask:
        """Where the error is over a quarter of the exact value, and of the usual size of the others."""
        sizes = np.abs(np.nan_to_num(self.reference, posinf=0, neginf=0))
        usual = self.level if self.width >= 8 else rms(sizes)
        gap = np.abs(gaps(self.observed, self.reference, self.floats))
        return np.asarray(np.isfinite(self.observed) & (4 * gap > np.maximum(sizes, usual)))

    def run(self, arithmetic: Arithmetic, net: Net | None = None) -> Doubles:
        return doubles((net or self.net).forward(self.x, arithmetic)).ravel()

    @cached_property
    def candidates(self) -> list[Allowance]:
        narrow = not all(f.holds(self.floats.accumulate) for f in (self.floats.format, self.floats.output))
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
            results = np.array(
                [self.run(Imitation(self.floats, allowance, i, self.allowances)) for i in runs]
            )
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


def has_convolution(net: Net) -> bool:
    return any(node.op == "Conv" for node in net.graph.nodes)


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
    stores = [None, narrowest(floats)] if rows.base else [None]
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
        for variant in variants(rows.net, floats, rows.used, thorough=not allowed):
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
