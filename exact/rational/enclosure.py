"""`Enclosure`: rigorous bounds on irrational values. It is never shown as an exact value.

An enclosure remembers the steps that made it, though not their results, so it can run them again with
more bits when a rounding or a comparison needs them.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Move
from exact.errors import ExactError, UndecidedError
from exact.rational.arrays import Array, array, as_rows
from exact.rational.typesetting import Typeset

if TYPE_CHECKING:
    from exact.formats import Format

T = TypeVar("T")
Bounds: TypeAlias = tuple[Array, Array]
"""Lower and upper. An exact value is the same object twice."""

PRECISION = 96
MOST_PRECISION = 3072


class TooWide(Exception):
    """More bits may settle this. The message says what is open."""


@dataclass(frozen=True, eq=False)
class Derivation:
    """`run(precision, *bounds of the operands)` gives the bounds of the result."""

    run: Callable[..., Bounds]
    operands: tuple["Derivation | Bounds", ...]


class Enclosure(Typeset):
    """lower ≤ value ≤ upper, element by element, with both bounds exact arrays."""

    __array_ufunc__ = None

    def __init__(
        self, lower: Array, upper: Array, precision: int = PRECISION, step: Derivation | None = None
    ) -> None:
        self.lower, self.upper, self.precision, self.step = lower, upper, precision, step
        self.shape, self.ndim, self.size = lower.shape, lower.ndim, lower.size

    def __reduce__(self) -> tuple[Any, ...]:
        return Enclosure, (self.lower, self.upper, self.precision)

    def arrange(self, move: Move) -> "Real":
        step = derive if self.step else once
        return step(lambda _, x: (x[0].arrange(move), x[1].arrange(move)), self.precision, self)

    def reshape(self, *shape: Any) -> "Real":
        return self.arrange(lambda a: a.reshape(*shape))

    @property
    def T(self) -> "Real":
        return self.arrange(np.transpose)

    def __getitem__(self, index: Any) -> "Real":
        return self.arrange(lambda a: a[index])

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a single number has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator["Real"]:
        return (self[i] for i in range(len(self)))

    def refine(self, precision: int) -> None:
        """Tightens the bounds, by running every step again with this many bits."""
        if self.step and precision > self.precision:
            (self.lower, self.upper), self.precision = _replay(self.step, precision), precision

    def round(
        self, format: "str | Format", rounding: str = "nearest-even", seed: int | None = None
    ) -> NDArray[Any]:
        """The correctly rounded values. Raises UndecidedError for one that seems to lie on a boundary."""
        from exact.formats.draws import seed_for

        seed = seed_for(rounding, seed)  # one for both bounds

        def decide(x: Bounds) -> NDArray[Any]:
            values, same = rounded_alike(x, format, rounding, seed)
            if not same.all():
                at = np.unravel_index(same.argmin(), same.shape)
                ends = " or ".join(str(float(bound.round(format, rounding, seed)[at])) for bound in x)
                raise TooWide(f"the rounding of element {list(map(int, at))} ({ends})")
            return values

        return settle(decide, self)

    def argmax(self, axis: int | None = None) -> NDArray[np.int64]:
        """The first index of the greatest true value. Raises UndecidedError where two seem to tie."""

        def decide(x: Bounds) -> NDArray[np.int64]:
            lower, upper = (as_rows(bound, axis) for bound in x)
            index = lower.argmax(-1)[..., None]
            best = lower.arrange(lambda a: np.take_along_axis(a, index, -1))
            lead, others = (best - upper).sign(), np.arange(lower.shape[-1])
            if not np.where(others < index, lead > 0, (lead >= 0) | (others == index)).all():
                raise TooWide("an argmax")
            return index[..., 0]

        return settle(decide, self)

    def _no_exact_value(self, *_: object, **__: object) -> Any:
        raise ExactError("these values are irrational, so they have no Fraction; use round(), lower or upper")

    tolist = to_sympy = _sympy_ = to_text = item = __array__ = _no_exact_value

    def __repr__(self) -> str:
        if self.size > 16:
            return f"<enclosure of shape {self.shape}>"
        low, high = self.lower.round("float64", "down"), self.upper.round("float64", "up")
        return f"<enclosure from {low.tolist()} to {high.tolist()}>"


Real: TypeAlias = Array | Enclosure


def real(values: object) -> Real:
    return values if isinstance(values, Enclosure) else array(values)


def bounds(values: object) -> Bounds:
    """Lower and upper bounds on exact values of either kind."""
    if isinstance(values, Enclosure):
        return values.lower, values.upper
    exact = array(values)
    return exact, exact


def rounded_alike(
    x: Bounds, format: "str | Format", rounding: str = "nearest-even", seed: int | None = None
) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """The lower bounds rounded, and where the upper bounds round to the same."""
    values, others = (bound.round(format, rounding, seed) for bound in x)
    low, high = values.astype(np.float64), others.astype(np.float64)
    # An upper bound of exactly zero leaves a tiny negative value or zero itself; both compare as −0.
    same_sign = (np.signbit(low) == np.signbit(high)) | (x[1].sign() == 0)
    # Where overflow gives NaN, bounds that overflow on opposite sides have every number between them.
    both_overflow = np.isnan(low) & np.isnan(high) & (x[0].sign() == x[1].sign())
    return values, np.asarray((low == high) & same_sign | both_overflow)


def settle(decide: Callable[..., T], *operands: Real) -> T:
    """`decide(*bounds)`, with the operands refined for as long as it raises TooWide."""
    while True:
        try:
            return decide(*map(bounds, operands))
        except TooWide as question:
            inexact = [x for x in operands if isinstance(x, Enclosure) and x.step]
            precision = 2 * min((x.precision for x in inexact), default=MOST_PRECISION)
            if precision > MOST_PRECISION:
                raise _undecided(question) from None
            for x in inexact:
                x.refine(precision)


def derive(run: Callable[..., Bounds], precision: int, *operands: Real) -> Real:
    """The result of one more step: an exact array if `run` returns the same bound twice."""

    def bits() -> int:
        return max([precision, *(x.precision for x in operands if isinstance(x, Enclosure))])

    for x in operands:  # a branch that was left behind would make the result wider than its precision says
        if isinstance(x, Enclosure):
            x.refine(bits())
    lower, upper = settle(lambda *given: run(bits(), *given), *operands)
    if lower is upper:
        return lower
    sources = tuple(x.step if isinstance(x, Enclosure) and x.step else bounds(x) for x in operands)
    return Enclosure(lower, upper, bits(), Derivation(run, sources))


def once(run: Callable[..., Bounds], precision: int, *operands: Real) -> Real:
    """`derive`, for a result that keeps no steps and so cannot be refined."""
    try:
        lower, upper = run(precision, *map(bounds, operands))
    except TooWide as question:
        raise _undecided(question) from None
    return lower if lower is upper else Enclosure(lower, upper, precision)


def _undecided(question: TooWide) -> UndecidedError:
    return UndecidedError(
        f"{question} is undecided: the enclosure is still too wide at its finest, so the true "
        "value may lie exactly on the boundary; use its lower and upper bounds"
    )


def _replay(last: Derivation, precision: int) -> Bounds:
    """Runs each step once, and drops its result after its last reader."""
    readers = Counter(
        source for step in _in_order(last) for source in step.operands if isinstance(source, Derivation)
    )
    results: dict[Derivation, Bounds] = {}
    for step in _in_order(last):
        given = [results[source] if isinstance(source, Derivation) else source for source in step.operands]
        try:
            results[step] = step.run(precision, *given)
        except TooWide as question:
            raise UndecidedError(f"{question} is undecided; use a higher precision from the start") from None
        for source in step.operands:
            if isinstance(source, Derivation):
                readers[source] -= 1
                if not readers[source]:
                    del results[source]
    return results[last]


def _in_order(last: Derivation) -> Sequence[Derivation]:
    """Operands before their readers, without recursion: a deep network has thousands of steps."""
    done: dict[Derivation, None] = {}
    stack = [last]
    while stack:
        waiting = [
            source for source in stack[-1].operands if isinstance(source, Derivation) and source not in done
        ]
        if waiting:
            stack += waiting
        else:
            done[stack.pop()] = None
    return list(done)
