"""Ranks the causes that fit a result. One stands alone only if the evidence for it is far ahead.

Evidence is counted in bits: how much nearer a cause's prediction comes to the observation than the honest
prediction does, less what it cost to pick that variant of the cause from among all that were tried.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from exact.arithmetic import Doubles
from exact.verify.edits import thresholds
from exact.verify.edits.sums import Guess
from exact.verify.residuals import Mask


@dataclass(frozen=True)
class Fit:
    guess: Guess
    bits: float
    explained: int
    tight: bool
    """Whether what it leaves unexplained is no more than rounding."""


@dataclass(frozen=True)
class SumEvidence:
    """Each array has one entry for each output examined."""

    gaps_from: Callable[[Doubles], Doubles]
    honest: Doubles
    """The gaps from the best honest prediction."""
    reach: Doubles
    """The gap that rounding explains."""
    blur: Doubles
    """The least gap that says anything."""
    off: Mask
    slack: float
    """The share of an error that a cause may leave unexplained."""

    def weigh(self, guess: Guess) -> Fit | None:
        before, after = np.abs(self.honest), np.abs(self.gaps_from(guess.predicted))
        reach, slack = (self.reach, self.slack) if guess.noise is None else (guess.noise, 0)
        explained = after <= np.where(np.isfinite(before), reach + slack * before, reach)
        if explained[self.off].mean() < thresholds.FIT:
            return None
        bits = np.clip(np.nan_to_num(np.log2((before + self.blur) / (after + self.blur))), -30, 30)
        own, elsewhere = float(bits[self.off].sum()) - guess.cost, float(bits[~self.off].sum())
        if own + max(elsewhere, 0) <= 0:
            return None
        own -= thresholds.REFUTING * (~explained[self.off]).sum()
        tight = bool(np.mean((after <= reach)[self.off]) > 0.95)
        return Fit(guess, own + max(elsewhere, -guess.confining_cost), int(explained[self.off].sum()), tight)

    def rank(self, guesses: Iterable[Guess]) -> list[Fit]:
        """The best variant of each cause that fits and is not far behind, best first."""
        best: dict[str, Fit] = {}
        for fit in filter(None, map(self.weigh, guesses)):
            if fit.guess.name not in best or fit.bits > best[fit.guess.name].bits:
                best[fit.guess.name] = fit
        fits = sorted(best.values(), key=lambda fit: -fit.bits)
        return [fit for fit in fits if fit.bits > fits[0].bits - thresholds.LEAD]

    def explain(self, fits: Iterable[Fit]) -> dict[str, str]:
        off = int(self.off.sum())
        scope = "the output that is off" if off == 1 else f"{{}} of the {off} outputs that were tested"
        return {
            fit.guess.name: f"{fit.guess.detail}. That accounts for {scope.format(fit.explained)}."
            for fit in fits
        }
