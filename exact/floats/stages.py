"""What an order's text means: named stages, explicit steps, or a choice for each output.

`str` of each is canonical, so two orders are equal exactly when their texts are.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from exact.floats.cores import CORES
from exact.floats.program import Indices, Program, Step
from exact.floats.trees import Outline
from exact.formats import Format

PLAIN = ("sequential", "reversed", "pairwise", "halving", "kahan", "exact", *CORES)
SORTS = ("ascending", "descending")
PARTITIONS = ("lanes", "split", "blocks")
COUNTED = (*PARTITIONS, "tail", "random")
NESTING = (*PARTITIONS, *SORTS, "tail")


@dataclass(frozen=True)
class Named:
    """name:count:partial(combine)@format/inner. None stands for `sequential`, or for the accumulator."""

    name: str
    count: int = 0
    partial: Format | None = None
    combine: "Stage | None" = None
    format: Format | None = None
    inner: "Stage | None" = None

    def __str__(self) -> str:
        count = str(self.count) if self.name in COUNTED else None
        parts = {
            ":{}": count,
            ":{!s}": self.partial,
            "({})": self.combine,
            "@{}": self.format,
            "/{}": self.inner,
        }
        return self.name + "".join(form.format(part) for form, part in parts.items() if part)


@dataclass(frozen=True)
class Explicit:
    steps: tuple[Step, ...]
    terms: int

    @cached_property
    def program(self) -> Program:
        return Program.from_steps(self.steps, self.terms)

    @cached_property
    def _text(self) -> str:
        return Outline(self.steps, self.terms).text()

    def __str__(self) -> str:
        return self._text


Stage: TypeAlias = Named | Explicit

SEQUENTIAL = Named("sequential")


@dataclass(frozen=True, eq=False)
class Choice:
    """Output [i, j] follows choices[table[i, j]]. A table of one row or one column broadcasts."""

    choices: tuple[Stage, ...]
    table: Indices

    def __str__(self) -> str:
        rows = (
            "[" + ",".join(f"{row[i]}{times}" for i, times in _runs(row)) + "]" for row in self._distinct()
        )
        table = ",".join(row + times for row, (_, times) in zip(rows, _runs(self.table), strict=True))
        return "{" + ";".join([*map(str, self.choices), table]) + "}"

    def _distinct(self) -> Iterator[Indices]:
        return (self.table[i] for i, _ in _runs(self.table))


def choice_of(choices: list[Stage], table: Indices) -> Stage | Choice:
    """Without repeated or unused choices, and numbered as they first appear."""
    used, first = np.unique(table, return_index=True)
    kept: dict[str, tuple[int, Stage]] = {}
    renumber = np.zeros(len(choices), np.int32)
    for i in used[first.argsort()]:
        renumber[i] = kept.setdefault(str(choices[i]), (len(kept), choices[i]))[0]
    stages, table = tuple(stage for _, stage in kept.values()), renumber[table]
    table.flags.writeable = False
    return stages[0] if len(stages) == 1 else Choice(stages, table)


def _runs(array: Indices) -> Iterator[tuple[int, str]]:
    """Where each run of equal entries starts, and "*length" if it has several."""
    flat = array.reshape(len(array), -1)
    edges = [0, *(np.flatnonzero((flat[1:] != flat[:-1]).any(axis=1)) + 1).tolist(), len(array)]
    return ((start, f"*{end - start}" if end - start > 1 else "") for start, end in pairwise(edges))
