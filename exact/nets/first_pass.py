"""A first pass in float64 over a large batch, for networks with irrational outputs.

Its bounds settle nearly every rounding to float32 or less. The exact run is made for the rows that they leave
open, or for all rows once an enclosure's own bounds are read. Which route is taken changes no result.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Arithmetic, Value
from exact.errors import ExactError, UndecidedError
from exact.nets.batches import Batch, Batching, rows_of
from exact.nets.float_balls import Declined, FloatBall, FloatBalls
from exact.nets.operators.operands import is_discrete
from exact.rational import Enclosure, bounds, rationals
from exact.rational.enclosure import Bounds, Real, real, rounded_alike

if TYPE_CHECKING:
    from exact.formats import Format

Rows: TypeAlias = NDArray[np.intp]
Run: TypeAlias = Callable[[Batch, Arithmetic], dict[str, Any]]

FEWEST_ROWS = 64
"""A net's first large batch has one row run both ways, to see whether the pass is of use."""
MOST_WEIGHTS = 2**23
"""The pass holds a matrix three times in float64, and most larger networks are too deep for 53 bits."""

TRIES = FloatBalls(), FloatBalls(splits=True)
"""Each runs the rows that the one before it left open."""


@dataclass(frozen=True)
class _Noting(FloatBalls):
    noted: set[bytes] = field(default_factory=set)
    """The arguments at which a function may be rational throughout: a root's, and zeros and ones."""

    def apply(self, function: str, x: Value) -> FloatBall:
        ball = FloatBall.of(x)
        centres, radii = ball.centre.flat[:64], ball.radii.flat[:64]
        if function == "sqrt" or (np.minimum(abs(centres), abs(centres - 1)) <= 2 * radii).all():
            self.noted.add(ball.centre.tobytes())
        return super().apply(function, ball)


class FirstPass:
    def __init__(self, batching: Batching) -> None:
        self._batching = batching
        self._tries: list[FloatBalls] | None = None
        """Those that are of use on this network, once that is known."""
        self._harmless: set[bytes] = set()
        """What was noted on a row whose results were irrational anyway, such as a BatchNorm's variances."""

    def outputs(self, batch: Batch, run: Run) -> dict[str, Any] | None:
        """None if the exact run must be made now. It is the one to report any fault of the input."""
        if self._tries == [] or len(batch.lead) != 1 or batch.lead[0] < FEWEST_ROWS:
            return None
        row = _some(batch, np.arange(1))
        with suppress(Declined, ExactError):
            if self._tries is None:
                self._tries = []
                self._tries = self._useful(row, run)
            if self._tries and self._batching.independent(batch):
                # The caller may overwrite its own arrays before the exact run.
                held = {name: real(batch.values[name]) for name in batch.raw}
                first, *others = self._tries
                noting = _Noting(first.splits)
                outputs = _estimates(replace(batch, values=batch.values | held), run, [noting, *others])
                # A rational result must come as an exact array.
                if noting.noted <= self._harmless or _irrational(row, run):
                    return outputs
        return None

    def _useful(self, row: Batch, run: Run) -> list[FloatBalls]:
        if self._batching.graph.constant_size > MOST_WEIGHTS:
            return []
        if not (reals := _irrational(row, run)):
            return []

        def settles(arithmetic: FloatBalls) -> bool:
            outputs = _estimates(row, run, [_Noting(arithmetic.splits, self._harmless)])
            return all(rounded_alike(outputs[name].rough, "float32")[1].mean() >= 0.9 for name in reals)

        return list(filter(settles, TRIES))


def _irrational(row: Batch, run: Run) -> list[str]:
    """The names of the real outputs, if the exact run of this row makes an enclosure of each."""
    reals = {name: y for name, y in run(row, rationals).items() if not is_discrete(y)}
    enclosed = all(isinstance(y, Enclosure) and y.shape[:1] == (1,) for y in reals.values())
    return list(reals) if enclosed else []


@np.errstate(all="ignore")
def _estimates(batch: Batch, run: Run, tries: Sequence[FloatBalls]) -> dict[str, Any]:
    whole = cache(partial(run, batch, rationals))

    def closer(name: str, rows: Rows | None) -> Real:
        if rows is None:
            return real(whole()[name])
        if tries[1:]:
            with suppress(Declined):
                return real(_estimates(_some(batch, rows), run, tries[1:])[name])
        return real(run(_some(batch, rows), rationals)[name])

    return {
        name: Estimate(y.bounds(), partial(closer, name)) if isinstance(y, FloatBall) else y
        for name, y in run(batch, tries[0]).items()
    }


def _some(batch: Batch, rows: Rows) -> Batch:
    return replace(batch, values=rows_of(batch.values, rows), lead=(len(rows),))


class Estimate(Enclosure):
    """An enclosure whose exact run waits until it is needed.

    `closer(rows)` encloses those rows more tightly, and `closer(None)` is the exact run.
    """

    def __init__(self, rough: Bounds, closer: Callable[[Rows | None], Real]) -> None:
        self.rough, self._closer = rough, closer
        self.shape, self.ndim, self.size = rough[0].shape, rough[0].ndim, rough[0].size

    def __getattr__(self, name: str) -> Any:
        if name not in ("lower", "upper", "precision", "step"):
            raise AttributeError(name)
        whole = self._closer(None)
        vars(self).update(vars(whole if isinstance(whole, Enclosure) else Enclosure(*bounds(whole))))
        return vars(self)[name]

    def round(
        self, format: "str | Format", rounding: str = "nearest-even", seed: int | None = None
    ) -> NDArray[Any]:
        if "lower" not in vars(self) and rounding != "stochastic":  # whose draws go by position
            values, settled = rounded_alike(self.rough, format, rounding)
            if settled.mean() > 0.5:
                with suppress(UndecidedError):  # the whole run says so too, and names the right element
                    if (rows := np.flatnonzero(~settled.reshape(len(self), -1).all(1))).size:
                        values[rows] = self._closer(rows).round(format, rounding)
                    return values
        return super().round(format, rounding, seed)

    def argmax(self, axis: int | None = None) -> NDArray[np.int64]:
        with suppress(UndecidedError):
            return Enclosure(*self.rough).argmax(axis)
        return super().argmax(axis)
