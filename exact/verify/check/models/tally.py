"""Judges the pieces of a model in waves of bounded size, and keeps one small record for each name.

A wave is screened on all cores at once. Piece by piece, the threads of the model's runtime and those of BLAS
would take turns, each spinning while the others work.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, TypeAlias

from numpy.typing import NDArray

from exact.errors import ExactError
from exact.nets.net import Net, alone
from exact.threads import spread
from exact.verify.check.declaration import Declaration
from exact.verify.check.measure import measure
from exact.verify.check.models.screen import screen, screen_recipe
from exact.verify.check.records import SEVERITY, Against, Check, LayerChecks
from exact.verify.jobs import run_jobs

Feed: TypeAlias = dict[str, NDArray[Any]]

WAVE_ELEMENTS, WAVE_PIECES = 2**23, 256
"""A wave ends once it holds this many elements, or this many pieces."""


@dataclass(frozen=True)
class Piece:
    """One result of the run, the network that should give it, and what that network received."""

    name: str
    kind: str
    net: Net
    x: Feed
    observed: NDArray[Any]
    note: str = ""
    format: object = None
    """That of the steps, where the user declared none and the result's dtype does not tell."""
    thorough: "Callable[[Piece], Piece] | None" = None
    """Gives it in a form that names more causes, and costs more to make."""

    @property
    def size(self) -> int:
        held = (self.observed, *self.x.values(), *self.net.graph.constants.values())
        return sum(math.prod(value.shape) for value in held)

    def copied(self) -> "Piece":
        x = {name: value.copy("K") for name, value in self.x.items()}
        return replace(self, x=x, observed=self.observed.copy("K"))


class Tally:
    def __init__(self, declaration: Declaration, scheduler: Any = None) -> None:
        self.declaration, self._scheduler = declaration, scheduler
        self.clear()

    def clear(self) -> None:
        self._clock = count()
        self._checks: dict[str, tuple[int, Check]] = {}
        """The gravest for each name, with the time by which names are put in order."""
        self._waiting: list[tuple[int, Piece]] = []
        self._room = WAVE_ELEMENTS
        self._kinds: dict[str, str] = {}
        self._idle: dict[str, str] = {}
        self.unchecked: dict[str, str] = {}

    def examine(self, piece: Piece) -> None:
        """The arrays may change afterwards."""
        self._kinds[piece.name], size = piece.kind, piece.size
        if size > WAVE_ELEMENTS:  # alone, it has all of BLAS's threads
            self._flush()
        self._room -= size
        full = self._room < 0 or len(self._waiting) == WAVE_PIECES
        self._waiting.append((next(self._clock), piece if full else piece.copied()))
        if full:
            self._flush()

    def holds(self, piece: Piece) -> bool:
        """Judges it at once, and keeps no record."""
        result = _screened(self.declaration, piece) or _measured(self.declaration, piece)
        return isinstance(result, Check) and bool(result)

    def miss(self, name: str, kind: str, why: str) -> None:
        """Some work there was not examined."""
        self._kinds[name] = kind
        self.unchecked.setdefault(name, why)

    def skip(self, name: str, kind: str, why: str) -> None:
        """There was nothing to examine, unless something else is noted under that name."""
        self._kinds.setdefault(name, kind)
        self._idle[name] = why

    def clear_unchecked(self, name: str) -> None:
        """What could not be examined there so far does not matter."""
        self._flush()
        self.unchecked.pop(name, None)

    def failing(self) -> set[str]:
        self._flush()
        return {name for name, (_, check) in self._checks.items() if not check}

    def forget(self, name: str) -> None:
        self.clear_unchecked(name)
        self._checks.pop(name, None)

    def result(self, against: Against) -> LayerChecks:
        self._flush()
        layers = {name: check for name, (_, check) in sorted(self._checks.items(), key=lambda e: e[1][0])}
        idle = {name: why for name, why in self._idle.items() if name not in layers}
        return LayerChecks(layers, self._kinds, idle | self.unchecked, self.unchecked, against)

    def _flush(self) -> None:
        wave = sorted(self._waiting, key=lambda entry: -entry[1].size)  # so that the threads end together
        self._waiting, self._room = [], WAVE_ELEMENTS
        screened = spread(lambda entry: _screened(self.declaration, entry[1]), wave)
        left = []
        for (time, piece), passed in sorted(zip(wave, screened, strict=True), key=lambda pair: pair[0][0]):
            if passed:
                self._keep(time, piece, passed)
            else:
                fuller = piece.thorough(piece) if piece.thorough else piece
                left.append((time, replace(fuller, thorough=None)))
        if not left:
            return
        results = run_jobs(_measured, self.declaration, (piece for _, piece in left), self._scheduler)
        for (time, piece), result in zip(left, list(results), strict=True):
            if isinstance(result, str):
                self.miss(piece.name, piece.kind, result)
            else:
                self._keep(time, piece, result)

    def _keep(self, time: int, piece: Piece, check: Check) -> None:
        """A name stands at its first piece that is off, or else at its first piece."""
        check = replace(check, notes=(piece.note, *check.notes)) if piece.note else check
        if piece.name in self._checks:
            both = sorted([self._checks[piece.name], (time, check)], key=lambda entry: entry[0])
            time = next((when for when, each in both if each.verdict in ("suspect", "wrong")), both[0][0])
            check = max((each for _, each in both), key=_gravity)
        self._checks[piece.name] = time, check


def _gravity(check: Check) -> tuple[int, bool, bool, float]:
    """Of two that are off alike, the first counts. Of two that hold, the one with more to show."""
    if not check:
        return SEVERITY[check.verdict], False, False, 0.0
    return 0, not check.discrete, not check.screened, abs(check.worst.ulps)


def _declared(declaration: Declaration, piece: Piece) -> Declaration:
    given = declaration.format is not None
    return declaration if given else replace(declaration, format=piece.format, recorded=True)


def _screened(declaration: Declaration, piece: Piece) -> Check | None:
    x = alone(piece.x)
    floats = screen_recipe(piece.net, x, piece.observed, _declared(declaration, piece), piece.name)
    return None if floats is None else screen(piece.net, x, piece.observed, floats)


def _measured(declaration: Declaration, piece: Piece) -> Check | str:
    """The record, or why there is none."""
    try:
        return measure(piece.net, alone(piece.x), piece.observed, _declared(declaration, piece), name="it")[0]
    except ExactError as error:
        return str(error)
