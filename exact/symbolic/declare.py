"""How a file declares its theorems: `exact prove` runs every `Theorem` in the file."""

import inspect
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, Literal, overload

from exact.errors import ExactError
from exact.symbolic.proof import Proof

DECLARED: "ContextVar[list[Theorem] | None]" = ContextVar("declared", default=None)
"""While a file loads, every theorem that it makes, so that none can be skipped in silence."""


@dataclass(frozen=True)
class Theorem:
    """Calling it runs the proof, and labels the result with the function's name and docstring."""

    function: Callable[..., Proof]
    expected: Literal["proved", "refuted"] = "proved"

    def __post_init__(self) -> None:
        if (declared := DECLARED.get()) is not None:
            declared.append(self)

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def statement(self) -> str:
        return " ".join((inspect.getdoc(self.function) or "").split("\n\n")[0].split())

    def __call__(self, *args: Any, **options: Any) -> Proof:
        proof = self.function(*args, **options)
        if not isinstance(proof, Proof):
            raise ExactError(
                f"theorem {self.name} returned {type(proof).__name__}; "
                "return a Proof, such as exact.prove(left, right, shapes)"
            )
        return replace(
            proof, name=self.name, statement=self.statement or proof.statement, expected=self.expected
        )


@overload
def theorem(function: Callable[..., Proof], /) -> Theorem: ...
@overload
def theorem(*, expect: Literal["proved", "refuted"]) -> Callable[[Callable[..., Proof]], Theorem]: ...
def theorem(function: Any = None, /, *, expect: Any = "proved") -> Any:
    """Marks a function that returns a `Proof`. The first paragraph of its docstring is the statement."""
    if expect not in ("proved", "refuted"):
        raise ExactError(f"expect is {expect!r}; give 'proved' or 'refuted'")
    if function is None:
        return lambda function: Theorem(function, expect)
    if not callable(function):
        raise ExactError(
            f"@theorem got {function!r}; put it on a function, with the statement as its docstring"
        )
    return Theorem(function, expect)
