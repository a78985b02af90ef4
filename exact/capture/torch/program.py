"""A recorded run, as calls of functional operators: no value in it is ever changed."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch

from exact.capture.torch.aten.private import Operator
from exact.capture.torch.dispatch import Tensor
from exact.capture.trees import Path, flattened, mapped

aten = torch.ops.aten

GUARD = object()
"""In place of an operator: the rest of the run holds only if the step's one argument is true."""


@dataclass(frozen=True, eq=False)
class Ref:
    """One value of the run."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    varies: bool
    """Whether it depends on the inputs."""


@dataclass(frozen=True)
class Place:
    """Where in the user's code an operator was called."""

    module: str = ""
    file: str = ""
    line: int = 0
    offset: int = 0

    def __str__(self) -> str:
        parts = self.module, self.file and f"{self.file}:{self.line}"
        return ", ".join(filter(None, parts)) or "the top level"


@dataclass(frozen=True, eq=False)
class Step:
    op: Operator | str
    """Text in place of an operator says why these results have no meaning here."""
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: Any
    """As the operator returned them. Here and in the arguments, a Ref stands for each tensor."""
    place: Place


def refs_in(tree: Any) -> list[Ref]:
    return flattened(tree, Ref)


@dataclass
class Program:
    inputs: dict[str, Ref] = field(default_factory=dict)
    constants: dict[Ref, Tensor] = field(default_factory=dict)
    names: dict[Ref, str] = field(default_factory=dict)
    """The user's names for weights and buffers."""
    steps: list[Step] = field(default_factory=list)
    outputs: dict[Path, Ref] = field(default_factory=dict)
    place: Place = Place()
    """Where the steps that are being added come from."""

    def constant(self, tensor: Tensor, name: str | None = None) -> Ref:
        """The tensor is not copied."""
        ref = Ref(tuple(tensor.shape), tensor.dtype, False)
        self.constants[ref] = tensor
        if name:
            self.names[ref] = name
        return ref

    def add(
        self, op: Operator | str, *args: Any, shape: Any, dtype: torch.dtype = None, varies: bool = False
    ) -> Ref:
        """A step that the run implies. Its result has the first argument's dtype, unless one is given."""
        varies = varies or any(ref.varies for ref in refs_in(args))
        result = Ref(tuple(shape), dtype or args[0].dtype, varies)
        kwargs = {"dtype": dtype} if op in (aten._to_copy.default, aten.full.default) else {}
        self.steps.append(Step(op, args, kwargs, result, self.place))
        return result

    def reshaped(self, ref: Ref, shape: tuple[int, ...]) -> Ref:
        return ref if ref.shape == shape else self.add(aten.reshape.default, ref, shape, shape=shape)

    def expanded(self, ref: Ref, shape: Any) -> Ref:
        return ref if ref.shape == shape else self.add(aten.expand.default, ref, list(shape), shape=shape)

    def converted(self, ref: Ref, dtype: torch.dtype) -> Ref:
        return (
            ref if ref.dtype == dtype else self.add(aten._to_copy.default, ref, shape=ref.shape, dtype=dtype)
        )

    def filled(self, shape: Any, value: Any, dtype: torch.dtype) -> Ref:
        return self.add(aten.full.default, list(shape), value, shape=shape, dtype=dtype)

    def guard(self, condition: Ref) -> None:
        self.steps.append(Step(GUARD, (condition,), {}, (), self.place))

    @property
    def guarded(self) -> bool:
        return any(step.op is GUARD for step in self.steps)

    def renamed(self, others: dict[Ref, Ref]) -> "Program":
        """With each of these values read as another, which may in turn be one of them."""

        def final(ref: Ref) -> Ref:
            return final(others[ref]) if ref in others else ref

        change = partial(mapped, final, kind=Ref)
        steps = [replace(step, args=change(step.args), kwargs=change(step.kwargs)) for step in self.steps]
        return replace(self, steps=steps, outputs=change(self.outputs))

    def prune(self) -> None:
        """Drops the steps and constants that no output or guard needs."""
        needed, kept = set(self.outputs.values()), []
        for step in reversed(self.steps):
            if step.op is GUARD or not needed.isdisjoint(refs_in(step.results)):
                needed.update(refs_in((step.args, step.kwargs)))
                kept.append(step)
        self.steps = kept[::-1]
        self.constants = {ref: tensor for ref, tensor in self.constants.items() if ref in needed}
