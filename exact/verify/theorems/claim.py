"""A claim that two functions agree: its checked arguments, and how to call each function by their names."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from exact.errors import ExactError, LimitError
from exact.symbolic.sizes import Size, is_named, names_in, shapes_at

MOST_SYMBOLS = 250_000

Function: TypeAlias = Callable[..., Any]
Shapes: TypeAlias = Mapping[str, Sequence[int | str] | int | str]


@dataclass(frozen=True)
class Callee:
    """A function, and the arguments that it takes."""

    label: str
    function: Function
    positional: tuple[str, ...]
    named: tuple[str, ...]

    @classmethod
    def of(cls, label: str, function: Function, names: Sequence[str]) -> "Callee":
        if not callable(function):
            raise ExactError(f"{label} is a {type(function).__name__}; give a function over arrays")
        if isinstance(function, np.ufunc):
            if function.nin != len(names):  # it would take the next one as `out`
                raise ExactError(f"{label} is a ufunc; name its arguments, as in `lambda x: np.tanh(x)`")
            return cls(label, function, tuple(names), ())
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except ValueError:  # a built-in function
            return cls(label, function, tuple(names), ())
        bound = function.keywords if isinstance(function, partial) else {}
        plain = {p.name: p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
        own = [name for name in plain if name in names and name not in bound]
        spare = [name for name in names if name not in plain and name not in bound]
        missing = [name for name, p in plain.items() if name not in names and p.default is p.empty]
        if parameters and _takes_any_name(parameters[0], missing, spare):
            return cls(label, function, tuple(spare), tuple(own))
        if missing:
            raise ExactError(f"{label} takes {missing[0]}, which has no shape; add {missing[0]!r} to shapes")
        positional = [name for name in own if plain[name].kind is inspect.Parameter.POSITIONAL_ONLY]
        named = own + spare if any(p.kind is p.VAR_KEYWORD for p in parameters) else own
        return cls(label, function, tuple(positional), tuple(n for n in named if n not in positional))


def _takes_any_name(first: inspect.Parameter, missing: list[str], spare: list[str]) -> bool:
    """As `*args` does. So does a library's first parameter, if just one shape is left for it."""
    if first.name == "input" or first.kind is first.POSITIONAL_ONLY:
        return missing == [first.name] and len(spare) == 1
    return first.kind is first.VAR_POSITIONAL


@dataclass(frozen=True)
class Claim:
    left: Callee
    right: Callee
    given: tuple[Callee, ...]
    shapes: Mapping[str, tuple[Any, ...]]
    """Each size is an int, or the name of a size that can be any positive integer."""

    @classmethod
    def of(
        cls, left: Function, right: Function, shapes: Shapes, given: Function | Sequence[Function] | None
    ) -> "Claim":
        if not isinstance(shapes, Mapping) or not all(isinstance(name, str) for name in shapes):
            raise ExactError(
                f"shapes is {shapes!r}; give a dict such as {{'w': (3, 4), 'x': (4,), 'eps': ()}}"
            )
        names = list(shapes)
        conditions = given if isinstance(given, list | tuple) else () if given is None else (given,)
        claim = cls(
            Callee.of("the left side", left, names),
            Callee.of("the right side", right, names),
            tuple(Callee.of("`given`", condition, names) for condition in conditions),
            {name: _shape(name, shape) for name, shape in shapes.items()},
        )
        taken = {n for f in (claim.left, claim.right, *claim.given) for n in (*f.positional, *f.named)}
        if unused := [name for name in names if name not in taken]:
            raise ExactError(f"shapes has {unused[0]!r}, which no function takes; check its spelling")
        return claim

    @property
    def sizes(self) -> list[str]:
        return names_in(self.shapes)

    def at(self, sizes: Mapping[str, Size]) -> "Claim":
        """With some named sizes replaced."""
        return replace(self, shapes=shapes_at(self.shapes, sizes))

    def listed(self) -> str:
        """The arguments with their shapes, as in "w (2×3), eps"."""

        def sizes(shape: tuple[Any, ...]) -> str:
            return "×".join(f"({n})" if "+" in str(n) and len(shape) > 1 else str(n) for n in shape)

        return ", ".join(f"{name} ({sizes(shape)})" if shape else name for name, shape in self.shapes.items())

    def count(self) -> int:
        """How many real numbers the arguments hold."""
        if (count := sum(math.prod(shape) for shape in self.shapes.values())) > MOST_SYMBOLS:
            raise LimitError(
                f"the shapes hold {count:,} numbers, past the limit of {MOST_SYMBOLS:,}; "
                "use small shapes, or name the sizes to prove it for all of them"
            )
        return count


def entry(name: str, index: Sequence[int]) -> str:
    return f"{name}[{', '.join(map(str, index))}]" if len(index) else name


def _shape(name: str, shape: Any) -> tuple[int | str, ...]:
    sizes = shape if isinstance(shape, tuple | list) else (shape,)
    for size in sizes:
        if not (is_named(size) if isinstance(size, str) else isinstance(size, int | np.integer) and size > 0):
            raise ExactError(
                f"the shape of {name} is {shape!r}; give sizes of 1 or more, or names such as 'n', 'h*d' "
                "and '2*n + m', and () for a scalar"
            )
    return tuple(size if isinstance(size, str) else int(size) for size in sizes)


def parts(side: str, result: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """The arrays in a function's result, each under a name of its own."""
    if result is None:
        raise ExactError(f"{side} returns None; return an array, a number, or a tuple or dict of them")
    holds_arrays = isinstance(result, list) and any(getattr(x, "ndim", 0) for x in result)
    if not (holds_arrays or isinstance(result, Mapping | tuple)):
        yield name or "result", result
        return
    for key, part in result.items() if isinstance(result, Mapping) else enumerate(result):
        plain = not name and isinstance(key, str) and key.isidentifier() and key != "result"
        yield from parts(side, part, str(key) if plain else f"{name or 'result'}[{key!r}]")
