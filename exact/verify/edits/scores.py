"""An edit's first-order score: its effect on the weighted residual, over that on copies with random signs."""

from dataclasses import dataclass

import numpy as np

from exact.arithmetic import Doubles
from exact.verify.edits.edit import Edit
from exact.verify.edits.slopes import finite


@dataclass(frozen=True, eq=False)
class Scored:
    edit: Edit
    effects: Doubles
    """On the residual, and then on each copy."""

    @property
    def score(self) -> float:
        own = float(scores(self.effects[:, None])[0])
        return abs(own) if self.edit.fitted else own


def scores(effects: Doubles) -> Doubles:
    """For effects by [copy, edit]."""
    return finite(effects[0] / np.sqrt(np.square(effects[1:]).mean(0)))


def effects_of(gradient: Doubles, change: Doubles) -> Doubles:
    return finite(
        gradient.reshape(len(gradient), -1) @ finite(np.broadcast_to(change, gradient.shape[1:])).ravel()
    )
