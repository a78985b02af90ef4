"""How well an edit fits a result, and whether rounding could have made it fit.

The residual is regressed on the edit's effect, with each output weighted by its noise. One backward pass then
gives the deviation of that sum under honest rounding, with all that the outputs share: a factor that is
rounded once is one piece of evidence, however long its row, and so are equal values, which round alike.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from exact.arithmetic import Doubles
from exact.floats import Floats
from exact.verify.bounds.interval import rounded
from exact.verify.edits import thresholds
from exact.verify.edits.edit import Edit
from exact.verify.edits.noise import Noise, emulated
from exact.verify.edits.slopes import finite, gradients
from exact.verify.edits.tape import Tape
from exact.verify.residuals import Mask, cast_error, distinct, rms


@dataclass(frozen=True, eq=False)
class TriedEdit:
    """An edit that was run in full."""

    edit: Edit
    number: float
    tape: Tape
    level: float
    """The errors that it leaves, in deviations of the reference's noise."""


@dataclass(frozen=True, eq=False)
class Evidence:
    """Arrays are flat over the outputs."""

    noise: Noise
    observed: Doubles
    floats: Floats
    """With the format of the output."""
    use: Mask
    """The outputs that count. The result and the reference are finite there."""

    @property
    def tape(self) -> Tape:
        return self.noise.tape

    def only(self, outputs: Mask) -> "Evidence":
        return replace(self, use=self.use & outputs)

    @cached_property
    def cast(self) -> Doubles:
        return finite(cast_error(self.observed, self.floats))

    @cached_property
    def deviations(self) -> Doubles:
        """An output that no rounding reaches, as a masked one, must not outweigh all others."""
        usual = rms(self.tape.output[self.use]) * self.floats.accumulate.unit_roundoff
        own = self.noise.deviations
        return np.asarray(np.where(own > 0, own, usual) + self.floats.accumulate.smallest)

    @cached_property
    def count(self) -> int:
        """Of distinct outputs, up to a few times MANY."""
        values = self.tape.output[self.use]
        return int(distinct(values[:: len(values) // 2**12 + 1]).sum())

    @cached_property
    def least_level(self) -> float:
        """That of a kernel which works in its accumulator's format throughout."""
        return min(self.floats.accumulate.unit_roundoff * 2.0**self.tape.least_precision, 1.0)

    def residual(self, predicted: Doubles) -> Doubles:
        return np.where(self.use, finite(self.observed - predicted), 0.0)

    def gaps(self, predicted: Doubles) -> Doubles:
        """The errors that the last cast does not explain."""
        return np.asarray(np.maximum(np.abs(self.residual(predicted)) - self.cast, 0))

    def level(self, predicted: Doubles) -> float:
        """The root mean square of the gaps, in deviations. No few outputs decide it alone."""
        if np.mean(~np.isfinite(predicted[self.use])) > 0.1:  # less may be a row that a mask hides whole
            return math.inf
        shares = (self.gaps(predicted) / self.deviations)[self.use]
        rank = len(shares) - 1 - len(shares) // 200
        most = max(np.partition(shares, rank)[rank], thresholds.OUTLIER)
        return float(rms(np.minimum(shares, most)))

    @cached_property
    def own_level(self) -> float:
        return self.level(self.tape.output)

    def spread(self, predicted: Doubles, level: float) -> Doubles:
        """The deviation of each output about a prediction. It is infinite for those that do not count."""
        usual = np.hypot(self.cast / math.sqrt(3), max(level, self.least_level) * self.deviations)
        return np.where(self.use, np.hypot(usual, self.residual(predicted) / 4), np.inf)

    def off(self, predicted: Doubles) -> Mask:
        return np.asarray(self.gaps(predicted) > thresholds.OUTLIER * self.deviations)

    @cached_property
    def rows(self) -> int:
        """Of those that count. Each element is one in a vector that sums up far more, as losses do."""
        shape = [size for size in self.tape.values[-1].shape if size > 1]
        is_vector = len(shape) == 1 and self.tape.values[-1].ndim == 2
        many_sums = is_vector and self.tape.widest > 8 * len(self.use)
        return int(self.use.sum()) // (1 if many_sums or not shape else shape[-1])

    def is_noisy(self) -> bool:
        """Whether one output or all are beyond their noise, in a format where the bound says little."""
        if self.least_level >= 1:
            return False
        enough = self.rows >= thresholds.PIECES and self.count >= thresholds.MANY
        if self.own_level > (thresholds.NOISY if enough else thresholds.OUTLIER):
            return True
        limit = thresholds.LONE * max(self.own_level, 1) * self.deviations
        return bool((self.gaps(self.tape.output) > limit).any())

    def fits(self, run: TriedEdit) -> bool:
        """Whether what it leaves is rounding, also where the reference itself was far off."""
        predicted, deviations = run.tape.output, self.deviations
        if run.edit.rounds:
            effect = finite(predicted - self.tape.output) / deviations
            deviations = deviations * math.hypot(1, thresholds.SLACK * rms(effect[self.use]))
        if 1 < run.level < self.own_level / 4:  # the edit may have changed the noise too
            deviations = np.maximum(deviations, Noise(run.tape).deviations)
        shares = self.gaps(predicted) / deviations
        left, before = shares > thresholds.OUTLIER, self.off(self.tape.output)
        unexplained = left[before].sum() > (1 - thresholds.FIT) * before.sum()
        if unexplained or left[self.use].mean() > thresholds.OUTLIERS:
            return False
        return bool(rms(shares[self.use & ~left]) <= thresholds.LEVEL)

    def is_informative(self, run: TriedEdit) -> bool:
        """Of many edits, one fits a few outputs by chance, and one with a fitted number always does."""
        if self.count >= thresholds.MANY or not run.edit.cost:
            return True
        free = self.count - 3 * (run.edit.fitted is not None)
        bits_each = math.log2(self.own_level / max(run.level, 0.25) + 2**-9)
        return free > 0 and free * bits_each > run.edit.cost + 3

    @cached_property
    def _unfused(self) -> list[Doubles]:
        """What three honest kernels give. They show the errors that have a direction, as absorption does."""
        runs = [self.tape, *(emulated(self.tape, every) for every in (False, True) if self.least_level < 1)]
        return [rounded(run.output, self.floats.output, self.floats.cast_mode) for run in runs]

    def significance(self, run: TriedEdit, rival: TriedEdit | None = None) -> float:
        """By how many deviations the result follows the run, and not its rival or else the reference."""
        base, predicted = (self.tape if rival is None else rival.tape).output, run.tape.output
        effect, residual = finite(predicted - base), self.residual(base)
        plain = finite(effect / np.square(self.spread(predicted, run.level)))
        if not plain @ residual > thresholds.PROMISING * math.sqrt(plain @ effect):
            return 0.0
        # If a perfect fit set the weights, the few outputs nearest to zero would have them all.
        level = max(run.level, min(self.own_level, 1) / 2)
        weights = finite(effect / np.square(self.spread(predicted, level)))
        followed = float(weights @ residual)
        if rival is None:
            followed -= max(0.0, *(float(weights @ finite(honest - base)) for honest in self._unfused))
        noise = self.noise if rival is None else Noise(run.tape)
        null = _Null.of(noise, weights, run, self.rows, against=rival is not None)
        enough = self.count >= thresholds.MANY or not run.edit.cost
        quiet = max(thresholds.QUIET_MARGIN * run.level, self.least_level) if enough else 1.0
        # No shared rounding gives the very bits of another function, or of another way of rounding.
        sharp = (run.edit.rounds or not run.edit.cost) and quiet < 1 / 16
        scatter = min(quiet, max(run.level, 1.0)) ** 2 * null.scatter
        last = _pieces(weights * self.cast / math.sqrt(3), base)
        left = (weights * self.residual(predicted)).reshape(-1, self.tape.values[-1].shape[-1] or 1)
        clustered = (np.square(left.sum(axis)).sum() for axis in (0, 1))
        deviation = math.sqrt(max(scatter + last @ last, *clustered))
        beyond_rounding = followed - null.drift - (0 if sharp else null.shared)
        return float(np.nan_to_num(beyond_rounding / np.float64(deviation)))


def _pieces(parts: Doubles, values: Doubles) -> Doubles:
    """The parts, added up over values that differ only in sign and exponent. A few others collide."""
    digits = (np.ascontiguousarray(values).ravel().view(np.int64) >> 28) & (2**24 - 1)
    bins = digits * 2654435761 % (4 * digits.size + 1)  # Knuth's multiplicative hash
    return np.asarray(np.bincount(bins, (parts * np.copysign(1, values)).ravel()), np.float64)


@dataclass(frozen=True)
class _Null:
    """What honest rounding can add to a weighted sum of the outputs."""

    scatter: float
    """The variance from the steps that round many values."""
    shared: float
    """The most from those that round a few, or from the edited step itself."""
    drift: float

    @staticmethod
    def of(noise: Noise, weights: Doubles, run: TriedEdit, rows: int, against: bool) -> "_Null":
        """`against` is whether the run is set against another, and not against the reference."""
        # Of a step that rounds in each of many rows, the others show how much it does. A fitted number can
        # still take up the errors of a few.
        shown = rows if rows >= thresholds.PIECES else math.inf
        fewest = thresholds.PIECES / 4 if run.edit.fitted else 0
        tape, scatter, drift, few, own = noise.tape, 0.0, 0.0, [np.zeros(0)], 0.0
        for i, (gradient,) in gradients(tape, weights[None]):
            if (deviation := noise.scatter[i]) is not None:
                # Additions round alike if their operands do. All x − x are equal, and share nothing.
                adds = tape.steps[i].op == "add"
                alike = np.copysign(deviation, tape.values[i]) if adds else tape.values[i]
                pieces = _pieces(finite(gradient * deviation), alike)
                squares = np.square(pieces)
                total = squares.sum()
                needed = thresholds.PIECES if gradient.size < shown else fewest
                if total and needed * np.square(squares / total).sum() > 1:
                    few.append(np.abs(pieces[pieces != 0]))
                else:
                    scatter += total
            if (most := noise.drift[i]) is not None:
                drift += finite(np.abs(gradient) * most).sum()
            if not against and _may_mimic(tape, i, run):
                limit = tape.steps[i].format.unit_roundoff * np.abs(tape.values[i])
                mimicked = np.clip(run.tape.values[i] - tape.values[i], -limit, limit)
                own = max(own, finite(gradient * mimicked).sum())
        shared = np.concatenate(few)  # a rounding error is at most twice the deviation that it is given
        return _Null(scatter, max(own, min(2.5 * shared.sum(), 4 * math.sqrt(shared @ shared))), drift)


def _may_mimic(tape: Tape, i: int, run: TriedEdit) -> bool:
    """Whether the step's own rounding can act as the edit: by a rounded constant, or by absorption."""
    edit, step = run.edit, tape.steps[i]
    shrunk = edit.fitted is not None and abs(run.number) < abs(edit.fitted.start) / 2
    absorbs = (edit.drops or shrunk) and (step.op == "add" or len(step.operands) == 3)
    return bool(edit.steps) and (absorbs or (i in edit.steps and (edit.drops or edit.fitted is not None)))
