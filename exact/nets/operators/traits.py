"""What the rest of the toolkit may assume of an operator. A trait that is left out means unknown."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from inspect import Parameter, Signature, signature
from typing import Any, Literal, TypeAlias

from exact.nets.operators.operands import Integers, position

WEAK = ""
"""The dtype of a real value that has none of its own, such as a Python scalar. It takes its neighbour's."""

Attributes: TypeAlias = Mapping[str, Any]

ResultType: TypeAlias = str | Callable[[Sequence[str], Attributes], str] | None
"""A dtype; or a rule from the inputs' dtypes and the attributes; or None for the dtype that it works in."""


@dataclass(frozen=True)
class Use:
    """One node, as a rule for `Operator.mixes` sees it. Shapes and axes count the sample axis."""

    shape: tuple[int, ...]
    """Of the first input."""
    attributes: Attributes
    integers: Mapping[int, Integers]
    """The static inputs that are given, laid flat."""

    def axes(self, given: Iterable[int]) -> list[int]:
        return [position(axis, len(self.shape)) for axis in given]


Mixes: TypeAlias = Callable[[Use], Iterable[int]]


@dataclass(frozen=True)
class Operator:
    run: Callable[..., Any]
    """Takes the arithmetic, then the inputs, then the attributes by name. `evaluate.apply` calls it."""
    kind: Literal["layout", "reshape", "elementwise", "other"] = "other"
    """Layout only moves elements, and a reshape keeps their order too. An elementwise result depends on one
    element of each input."""

    factors: tuple[int, ...] = ()
    """The inputs that `dot` multiplies. A recipe rounds these to its format, others to `accumulate`."""
    static: tuple[int, ...] = ()
    """The inputs that are shapes, axes or bounds: NumPy integers with no sample axis."""
    bare: tuple[int, ...] = ()
    """The inputs that must be constants, and get no sample axis."""
    indices: int | None = None
    """The input whose integers each pick a slice of the first."""
    sizing: tuple[int, ...] = ()
    """The inputs, beyond the static ones, whose values decide the result's shape."""
    measures: bool = False
    """Whether it reads nothing of its input but the shape."""

    typed: int = 0
    """The input that says whether it works on reals or on integers."""
    gives: tuple[ResultType, ...] = (None,)
    """The dtype of each result that it can have."""
    splits: bool = False
    """Whether it has any number of results, all like the first."""

    linear: tuple[int, ...] = ()
    """It is affine in any one of these inputs, while the others are held."""
    sums: bool = False
    """Whether it is linear in all its inputs together."""
    offsets: tuple[int, ...] = ()
    """With zeros for these inputs, it is linear where it was affine."""
    monotone: bool = False
    """Whether it never falls as an input grows, and doubles when they all do."""
    mixes: Mixes | None = None
    """The axes of its first input that it works along, of those that its result still has."""
    parallel: bool = False
    """Whether its other inputs line up with the first, along the axes that it does not mix."""
    unless: str = ""
    """An attribute that voids `linear` and `mixes` when it is set."""

    @property
    def moves(self) -> bool:
        return self.kind in ("layout", "reshape")

    def using(self, attributes: Attributes) -> "Operator":
        """With the traits that hold under these attributes."""
        return replace(self, linear=(), mixes=None) if attributes.get(self.unless) else self

    def working_type(self, dtypes: Sequence[str]) -> str:
        """The dtype that it computes in, given those of its inputs."""
        first, *rest = dtypes[self.typed :]
        return first or next((dtype for dtype in rest if is_real_type(dtype) and dtype), WEAK)

    def result_types(self, dtypes: Sequence[str], attributes: Attributes, count: int) -> list[str]:
        rules = self.gives[:1] * count if self.splits else self.gives[:count]
        given = {**self.defaults, **attributes}
        return [
            self.working_type(dtypes) if rule is None else rule(dtypes, given) if callable(rule) else rule
            for rule in rules
        ]

    @cached_property
    def signature(self) -> Signature:
        return signature(self.run)

    @cached_property
    def defaults(self) -> dict[str, Any]:
        """The attributes that may be left out."""
        named = (p for p in self.signature.parameters.values() if p.kind is Parameter.KEYWORD_ONLY)
        return {p.name: p.default for p in named if p.default is not Parameter.empty}

    @cached_property
    def several(self) -> bool:
        """Whether `run` is told how many `results` are wanted, and returns them as a tuple."""
        return "results" in self.signature.parameters


def is_real_type(dtype: str) -> bool:
    return dtype == WEAK or "float" in dtype


def no_axis(use: Use) -> Iterable[int]:
    """Also for an operator whose result loses each axis that it works along, as a sum's does."""
    return ()


def its_axis(use: Use) -> Iterable[int]:
    return use.axes([use.attributes["axis"]])


def from_its_axis(use: Use) -> Iterable[int]:
    return range(position(use.attributes["axis"], len(use.shape)), len(use.shape))


def within_images(use: Use) -> Iterable[int]:
    """Every axis after the batch."""
    return range(2, len(use.shape))


def last_two_axes(use: Use) -> Iterable[int]:
    return use.axes([-2, -1])
