"""`Order`: how the terms of a sum are added. It is its text, which loses nothing."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from exact.errors import ExactError
from exact.floats import trees
from exact.floats.builders import build
from exact.floats.parsing import check_table, parse
from exact.floats.program import Indices, Program, Step
from exact.floats.stages import Choice, Explicit, Named, Stage, choice_of
from exact.formats import Format

SIMPLE_ORDERS = ("sequential", "reversed", "pairwise", "halving")
KERNEL_ORDERS = (
    *("pairwise", "reversed"),
    *(f"lanes:{count}" for count in (2, 4, 8, 16, 32)),
    *(f"split:{count}" for count in (2, 3, 4, 8)),
    *(f"blocks:{size}" for size in (16, 32, 64, 128, 256)),
    *(f"lanes:{count}({combine})" for count in (4, 8, 16) for combine in ("halving", "pairwise")),
    *("lanes:32(halving)", "halving"),
)
"""What real kernels use besides the plain loop: the trees to try against a result's bits."""


@dataclass(frozen=True, init=False, repr=False)
class Order:
    """Order("split:4/lanes:8"), or use a builder. Orders are equal when they are written the same; to compare
    a named order with a tree, compare their `explicit` forms."""

    text: str
    meaning: Stage | Choice = field(init=False, compare=False)

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise ExactError(f"order is {text!r:.80}; give text, or use Order.tree for nested tuples")
        meaning = parse(text)
        self.__dict__.update(text=str(meaning), meaning=meaning)

    @cached_property
    def _reread(self) -> "Order":
        """With the steps numbered as the text gives them. No result depends on that, but a listing does."""
        return Order(self.text)

    @staticmethod
    def _written(meaning: Stage | Choice) -> "Order":
        order = object.__new__(Order)
        order.__dict__.update(text=str(meaning), meaning=meaning)
        return order

    @staticmethod
    def parse(text: str) -> "Order":
        return Order(text)

    @staticmethod
    def of(what: object) -> "Order":
        """From an Order, its text, or nested tuples."""
        return (
            what if isinstance(what, Order) else _parsed(what) if isinstance(what, str) else Order.tree(what)
        )

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Order":
        return Order(import_module("exact.files.recipes").read(path, "order"))

    def save(self, path: str | os.PathLike[str]) -> None:
        import_module("exact.files.recipes").write(path, "order", self.text)

    @staticmethod
    def tree(nested: object) -> "Order":
        """From nested tuples of term numbers, "bias" and "zero". A longer tuple is added left to right."""
        return Order._written(Explicit(*trees.from_nested(nested)))

    @staticmethod
    def from_steps(steps: Iterable[Step], terms: int) -> "Order":
        return Order._written(Explicit(trees.checked(steps, terms), int(terms)))

    @staticmethod
    def lanes(
        count: int, inner: object = "sequential", combine: object = "sequential", partial: object = None
    ) -> "Order":
        """Term i joins lane i mod count. `inner` sums a lane, `combine` the lanes, once cast to `partial`."""
        return _partition("lanes", count, inner, combine, partial)

    @staticmethod
    def split(
        count: int, inner: object = "sequential", combine: object = "sequential", partial: object = None
    ) -> "Order":
        """`count` contiguous runs, as `numpy.array_split` cuts them."""
        return _partition("split", count, inner, combine, partial)

    @staticmethod
    def blocks(
        size: int, inner: object = "sequential", combine: object = "sequential", partial: object = None
    ) -> "Order":
        """Contiguous runs of `size` terms, and a shorter last one."""
        return _partition("blocks", size, inner, combine, partial)

    @staticmethod
    def random(seed: int) -> "Order":
        """The terms shuffled, then split at random places. Every tree can come up."""
        return Order(f"random:{seed}")

    @staticmethod
    def per_output(orders: Sequence[object], which: ArrayLike) -> "Order":
        """Output [row, column] follows orders[which[row, column]], or orders[which[column]]."""
        if isinstance(orders, str) or not (stages := [Order.of(order)._stage() for order in orders]):
            raise ExactError(f"orders is {orders!r:.80}; give a list of orders")
        try:
            table = np.atleast_2d(which)
        except ValueError:
            raise ExactError("the rows of which differ in length; give one choice for each output") from None
        fits = table.ndim == 2 and table.size and table.dtype.kind in "iub"
        if not fits or table.min() < 0 or table.max() >= len(stages):
            raise ExactError(f"which must be a vector or a matrix of integers from 0 to {len(stages) - 1}")
        check_table(*table.shape)
        return Order._written(choice_of(stages, table.astype(np.int32)))

    def at(self, format: object) -> "Order":
        """The same order, with `format` in place of the recipe's accumulator."""
        stage, own = self._stage(), Format.of(format)
        if isinstance(stage, Named):
            return Order._written(replace(stage, format=stage.format or own))
        return Order.from_steps((s._replace(format=s.format or own) for s in stage.steps), stage.terms)

    @property
    def terms(self) -> int | None:
        """The length of an explicit order. A named one fits any."""
        stages = self.meaning.choices if isinstance(self.meaning, Choice) else [self.meaning]
        return next((stage.terms for stage in stages if isinstance(stage, Explicit)), None)

    @cached_property
    def choices(self) -> tuple["Order", ...]:
        """The different orders that outputs follow."""
        return (
            tuple(map(Order._written, self.meaning.choices)) if isinstance(self.meaning, Choice) else (self,)
        )

    @cached_property
    def table(self) -> Indices | None:
        """Positions in `choices` by [row, column], or None if all outputs share one order."""
        return self.meaning.table if isinstance(self.meaning, Choice) else None

    def for_output(self, row: int, column: int) -> "Order":
        if (table := self.table) is None:
            return self
        place = tuple(i if size > 1 else 0 for i, size in zip((row, column), table.shape, strict=True))
        if not all(0 <= i < size for i, size in zip(place, table.shape, strict=True)):
            raise ExactError(
                f"output {row, column} is outside this order's table; its shape is {table.shape}"
            )
        return self.choices[int(table[place])]

    def program(self, terms: int | None, inputs: Format | None) -> Program:
        if terms is None and (terms := self.terms) is None:
            raise ExactError(f"order {self} fits a sum of any length; say how many terms")
        return build(self._stage(), terms, inputs)

    def steps(self, terms: int | None = None, inputs: object = "float16") -> tuple[Step, ...]:
        """`inputs` sets a tensor core's block length. A sorted order numbers the terms by rank."""
        return self._listed(terms, inputs).steps()

    def explicit(self, terms: int | None = None, inputs: object = "float16") -> "Order":
        """The same steps, written out for one length."""
        program = self._fixed(terms, inputs)
        return Order.from_steps(program.steps(), program.terms)

    def to_tree(self, terms: int | None = None, inputs: object = "float16") -> Any:
        """Nested tuples, one for each addition. They leave out the steps' formats and fusing."""
        program = self._fixed(terms, inputs)
        return trees.to_nested(program.steps(), program.terms)

    def draw(self, terms: int | None = None, inputs: object = "float16", lines: int = 200) -> str:
        """A tree in text, cut off after `lines`. Each + adds its branches from the top down."""
        if (table := self.table) is not None:
            counts = np.bincount(table.ravel())
            return "\n\n".join(
                f"{count} of {table.size} outputs:\n{order.draw(terms, inputs, lines)}"
                for order, count in zip(self.choices, counts, strict=True)
            )
        program = self._listed(terms, inputs)
        heading = "Terms are numbered after sorting by magnitude.\n" if program.sorts else ""
        return heading + trees.Outline(program.steps(), program.terms).drawing(lines)

    def _listed(self, terms: int | None, inputs: object) -> Program:
        if isinstance(terms, int | np.integer) and terms > trees.MOST_WRITTEN_TERMS:
            raise trees.too_long()
        return self._reread.program(terms, Format.of(inputs))

    def _fixed(self, terms: int | None, inputs: object) -> Program:
        if (program := self._listed(terms, inputs)).sorts:
            raise ExactError(f"order {self} depends on the data; Floats.trace gives its steps for one sum")
        return program

    def _stage(self) -> Stage:
        if isinstance(self.meaning, Choice):
            raise ExactError(
                "this order differs from output to output; pick one with for_output(row, column)"
            )
        return self.meaning

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"Order({self.text!r})"

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return Order, (self.text,)


_parsed = lru_cache(maxsize=128)(Order)


def _partition(name: str, count: int, inner: object, combine: object, partial: object) -> Order:
    cast = "" if partial is None else f":{Format.of(partial)}"
    return Order(f"{name}:{count}{cast}({Order.of(combine)})/{Order.of(inner)}")
