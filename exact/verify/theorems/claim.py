"""A claim that two functions agree: its checked arguments, and how to call each function by their names."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from exact.errors import ExactError, LimitError
from exact.files.scripts import place_of
from exact.symbolic.field import Failed, Run, Stuck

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
        if any(p.kind is p.VAR_POSITIONAL for p in parameters[:1]):
            return cls(label, function, tuple(names), ())
        plain = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        for p in plain:
            if p.name not in names and p.default is p.empty:
                raise ExactError(f"{label} takes {p.name}, which has no shape; add {p.name!r} to shapes")
        positional = [p.name for p in plain if p.kind is p.POSITIONAL_ONLY and p.name in names]
        takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters)
        named = [n for n in names if n not in positional and (takes_all or n in (p.name for p in plain))]
        return cls(label, function, tuple(positional), tuple(named))

    def __call__(self, run: Run, arguments: Mapping[str, Any]) -> Any:
        """Raises `Stuck` unless the function ran cleanly to its end."""
        run.obstacle = ""
        try:
            result = self.function(
                *(arguments[n] for n in self.positional), **{n: arguments[n] for n in self.named}
            )
        except Exception as error:
            if run.obstacle:
                raise Stuck(f"{self.label}{place_of(error)} {run.obstacle}") from None
            raise Failed(f"{self.label}{place_of(error)} raises {type(error).__name__}: {error}") from error
        if run.obstacle:
            raise Stuck(f"{self.label} {run.obstacle}")
        return result

    def results(self, run: Run, arguments: Mapping[str, Any], lift: Callable[[Any], Any]) -> dict[str, Any]:
        """Each array that it returns, by name."""
        found = dict(parts(self.label, "result", self(run, arguments)))
        try:
            return {name: lift(part) for name, part in found.items()}
        except Stuck as stuck:
            raise Stuck(f"{self.label} {stuck}") from None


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
        return list(dict.fromkeys(n for shape in self.shapes.values() for n in shape if isinstance(n, str)))

    def at(self, sizes: Mapping[str, Any]) -> "Claim":
        """With some named sizes replaced."""
        return replace(
            self, shapes={k: tuple(sizes.get(n, n) for n in shape) for k, shape in self.shapes.items()}
        )

    def count(self) -> int:
        """How many real numbers the arguments hold."""
        if (count := sum(math.prod(shape) for shape in self.shapes.values())) > MOST_SYMBOLS:
            raise LimitError(
                f"the shapes hold {count:,} numbers, past the limit of {MOST_SYMBOLS:,}; "
                "use small shapes, or name the sizes to prove it for all of them"
            )
        return count

    def results(
        self,
        run: Run,
        arguments: Callable[[], Mapping[str, Any]],
        lift: Callable[[Any], Any],
        flip: bool = False,
    ) -> dict[str, tuple[Any, Any]]:
        """Both sides of each named result. Each side gets its own arguments, since it may change them."""
        order = -1 if flip else 1
        left, right = [f.results(run, arguments(), lift) for f in (self.left, self.right)[::order]][::order]
        if left.keys() != right.keys() or not left:
            raise ExactError(
                f"the left side returns {', '.join(left) or 'nothing'} and the right side "
                f"{', '.join(right) or 'nothing'}; return the same results from both"
            )
        for name in left:
            if str(shape := tuple(left[name].shape)) != str(other := tuple(right[name].shape)):
                raise ExactError(
                    f"{name} has shape {shape} on the left and {other} on the right; make them agree"
                )
        return {name: (left[name], right[name]) for name in left}


def entry(name: str, index: Sequence[int]) -> str:
    return f"{name}[{', '.join(map(str, index))}]" if len(index) else name


def _shape(name: str, shape: Any) -> tuple[int | str, ...]:
    sizes = shape if isinstance(shape, tuple | list) else (shape,)
    for size in sizes:
        if not (
            size.isidentifier() if isinstance(size, str) else isinstance(size, int | np.integer) and size > 0
        ):
            raise ExactError(
                f"the shape of {name} is {shape!r}; give sizes of 1 or more, or names such as 'n', "
                "and () for a scalar"
            )
    return tuple(size if isinstance(size, str) else int(size) for size in sizes)


def parts(side: str, name: str, result: Any) -> Iterator[tuple[str, Any]]:
    if result is None:
        raise ExactError(f"{side} returns None; return an array, a number, or a tuple or dict of them")
    if isinstance(result, Mapping):
        for key, part in result.items():
            plain = name == "result" and isinstance(key, str) and key.isidentifier()
            yield from parts(side, key if plain else f"{name}[{key!r}]", part)
    elif isinstance(result, tuple) or (
        isinstance(result, list) and any(getattr(x, "ndim", 0) for x in result)
    ):
        for i, part in enumerate(result):
            yield from parts(side, f"{name}[{i}]", part)
    else:
        yield name, result
