"""Bounds on a deep network's outputs at single inputs, for `orders` and `check`.

Intervals forget that errors cancel, so they grow by Σ|w| in each layer. Carried backward, each neuron's
rounding counts only by its effect on the output. docs/bounds.md has the allowances.
"""

from dataclasses import replace
from typing import NoReturn

import numpy as np

from exact.arithmetic import Value
from exact.errors import ExactError
from exact.floats import Floats
from exact.nets.net import Net
from exact.threads import spans
from exact.verify.bounds import Honest, Interval
from exact.verify.bounds.recipe import TF32, quietly
from exact.verify.certify.problem import FlatNet
from exact.verify.certify.relaxation import relax, whole_range
from exact.verify.certify.stages import Affine, Stages
from exact.verify.certify.staging import Draft, Staging, Variables, stages_of

MOST_WEIGHTS, MOST_WORK, MOST_ENTRIES = 2**21, 2**31, 2**21
"""In a network; multiplications for all the rows; and variables in those that are bounded at once."""


@quietly
def tightened(net: Net, x: object, floats: Floats, plain: Interval, honest: bool = False) -> Interval:
    """`plain`, the flat result of `Bounds`, or of `Honest`, narrowed wherever this way is tighter.

    It stays as it is for a network of one product, or with steps that have no such bound, or past the limits.
    """
    weights = net.graph.constant_size
    if sum(bool(node.operator.factors) for node in net.graph.nodes) < 2 or weights > MOST_WEIGHTS:
        return plain
    try:
        if len(net.graph.inputs) > 1 or not net.separates(x):
            return plain
        batch = net.batch(x)
        flat, rows = FlatNet.of(net, batch.shape[1:] or None), batch.reshape(len(batch), -1)
        stages = _honest_stages(flat, floats) if honest else stages_of(flat, floats)
        inputs = Honest(floats).lift(rows) if honest else Interval.of(rows)
    except ExactError:
        return plain
    outputs, places = np.unique(stages.outputs, return_inverse=True)
    if len(rows) * len(outputs) * len(stages.tables.spread) > MOST_WORK or len(outputs) ** 2 > MOST_ENTRIES:
        return plain
    both, least = np.concatenate([np.eye(len(outputs)), -np.eye(len(outputs))]), []
    entries = stages.size + len(outputs) * (len(outputs) + flat.size)  # for each row
    for part in spans(len(rows), MOST_ENTRIES // entries):
        found = relax(stages, whole_range(stages, inputs.lower[part], inputs.upper[part]))
        least.append(found.lowest(outputs, both)[0])
    lower, negated = (side[:, places].ravel() for side in np.split(np.concatenate(least), 2, axis=1))
    known = np.isfinite(lower + negated)
    return Interval(
        np.where(known, np.fmax(plain.lower, lower), plain.lower),
        np.where(known, np.fmin(plain.upper, -negated), plain.upper),
    )


def _honest_stages(flat: FlatNet, floats: Floats) -> Stages:
    honest = Honest(floats)
    convolves = any(node.op.startswith("Conv") for node in flat.net.graph.nodes)
    if honest.summation.aligned or floats.format == TF32 or convolves:
        _refuse()
    return _HonestStaging(Draft(flat.size), honest).staged(flat)


def _refuse(*_: object) -> NoReturn:
    raise ExactError("only sums of products, additions and maxima have an honest kernel's noises")


class _HonestStaging(Staging):
    """Exact steps, each with a noise that is at least what `Honest` allows it. Other steps are refused."""

    multiply = divide = square = power = sum = apply = typed = _refuse  # type: ignore[assignment]

    def __init__(self, draft: Draft, honest: Honest) -> None:
        super().__init__(draft, None)
        self._reals, self._honest, self._growth = Staging(draft, None), honest, 0.0
        self._cast = (1 + honest.unit) * (1 + honest.summation.unit) * (1 + 2.0**-50) - 1
        """A value may be rounded to the accumulator and then to a narrower format."""

    def _operand(self, x: Value, format: object = None) -> Value:
        return x if isinstance(x, Variables) else self._honest.store(self._honest.lift(x))

    def _noisy(self, y: Value, share: float, flushes: float) -> Value:
        """The newest stage errs by this share of its terms' magnitudes and by some flushes, and is stored."""
        stage, tiny = self.draft.stages[-1], 2 * self._honest.tiny
        if not isinstance(y, Variables) or not isinstance(stage, Affine):
            _refuse()
        weights = np.abs(stage.weights) + stage.spread
        underflow = tiny * (weights.sum(1) + flushes) * (1 + share)
        self.draft.stages[-1] = replace(
            stage,
            spread=stage.spread + share * weights,
            floor=stage.floor + share * (np.abs(stage.bias) + stage.floor) + underflow,
            relative=self._cast * (2 + self._cast),
            limit=min(format.largest for format in self._honest.formats) / 2,
        )
        return y

    def store(self, x: Value) -> Value:
        return self._noisy(self._reals.lift(x), 0.0, 1) if isinstance(x, Variables) else self._operand(x)

    def dot(self, x: Value, w: Value, bias: Value | None = None) -> Value:
        """x may be cast first, and so may the sum before the bias joins it, which costs u·(|y| + |b|)."""
        growth = self._honest.summation.growth(x.shape[-1] + 1)
        self._growth = max(self._growth, growth)
        operands = [self._operand(value) for value in (x, w, bias) if value is not None]
        return self._noisy(self._reals.dot(*operands), (1 + growth) * (1 + self._cast) - 1, x.shape[-1] + 4)

    def add(self, a: Value, b: Value) -> Value:
        """Either may have joined any sum before it."""
        total = self._reals.add(self._operand(a), self._operand(b))
        return self._noisy(total, 2 * self._cast + self._growth, 1)
