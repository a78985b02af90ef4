"""A few of a network's inputs, and the errors of imitated kernels on them."""

import math
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from exact.arithmetic import Doubles
from exact.floats import Floats
from exact.nets.net import Net
from exact.threads import spread
from exact.verify import residuals
from exact.verify.bounds.honest import step_recipes
from exact.verify.check import findings
from exact.verify.check.arguments import arrays_of
from exact.verify.check.decisions import Decider, Decisions
from exact.verify.check.imitation import Allowance, Imitation
from exact.verify.check.products import PRODUCTS, has_convolution
from exact.verify.edits import thresholds
from exact.verify.reference import Reference
from exact.verify.residuals import Mask, Places, distinct, gaps, rms, same, share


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
    """As `Reference` notes them."""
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

    @property
    def given(self) -> int:
        """The elements in the inputs."""
        return sum(math.prod(x.shape) for x in arrays_of(self.x))

    @cached_property
    def spoiled(self) -> Mask:
        return residuals.spoiled(self.observed, self.reference, self.reach(self.base), self.floats)

    @cached_property
    def swamped(self) -> Mask:
        """Where the error is over a quarter of the exact value, and of the usual size of the others."""
        sizes = residuals.sizes(self.reference)
        usual = self.level if self.width >= 8 else rms(sizes)
        gap = np.abs(gaps(self.observed, self.reference, self.floats))
        return np.asarray(np.isfinite(self.observed) & (gap > thresholds.SWAMPED * np.maximum(sizes, usual)))

    def run(self, arithmetic: Reference) -> Doubles:
        net, result = self.net, np.empty(len(self.observed))
        for i, taken in enumerate(self.decisions):
            own = arithmetic if len(self.decisions) == 1 else deepcopy(arithmetic)
            np.copyto(result, Decider(net.graph, taken).run(net, self.x, own).ravel(), where=self.choice == i)
        return result

    @cached_property
    def candidates(self) -> list[Allowance]:
        recipes = step_recipes(self.main, self.dtypes)
        narrow = not all(f.holds(r.accumulate) for r in recipes for f in (r.format, r.output))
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
            kernels = [Imitation(self.main, allowance, i, self.allowances) for i in runs]
            # In small runs threads only wait for the GIL.
            large = len(self.observed) >= 2**11 or self.given >= 2**17
            results = np.array(spread(self.run, kernels) if large else list(map(self.run, kernels)))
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
        return findings.SPREAD if use.sum() >= 32 and own > thresholds.SPREAD * honest else None


def reach_of(errors: Doubles, shapes: Iterable[Doubles]) -> Doubles:
    """How far an honest kernel may stray, from `errors` by [run, output]. Where one is not finite, any way.

    A handful of runs says little about one output, so they are pooled under a guess at the errors' shape: the
    greatest error relative to the shape sets its size. Any shape gives a safe envelope, only a poor one gives
    a loose envelope, so the least of several is taken.
    """
    finite = np.isfinite(errors)
    sizes = np.abs(errors, where=finite, out=np.zeros_like(errors))
    # An output's own runs bound it too, with a margin that a normal deviate passes once in 10^7 draws.
    # A run with no error at all shows a clamp, as by a ReLU, and then they say nothing.
    reach = np.where(sizes.all(0), sizes.max(0) * (8 if len(errors) > 16 else 32), np.inf)
    for shape in shapes:
        most = (relative := sizes / shape).max()
        margin = thresholds.MARGIN if (relative > most / 3).sum() >= 16 else thresholds.THIN_MARGIN
        reach = np.fmin(reach, shape * most * margin)
    return np.where(finite.all(0), reach, np.inf)


def _scales_a_product(net: Net) -> bool:
    graph = net.graph
    products = {node.outputs[0] for node in graph.nodes if node.op in PRODUCTS}
    scalings = (node for node in graph.nodes if node.op in ("BatchNormalization", "Mul", "Div"))
    return any(products.union(graph.constants).issuperset(node.inputs) for node in scalings)
