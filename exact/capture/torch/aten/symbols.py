"""What the rows of the table work with: tensors that hold no data, and the means to append nodes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np
import torch

from exact.capture.torch.aten.private import blank, untraced
from exact.files.drafts import Draft, Unsupported
from exact.nets.operators.discrete import TYPE_NUMBERS

Tensor: TypeAlias = Any
"""A stand-in for a contiguous CPU tensor. Its `value` names the graph's value that it stands for."""
Operand: TypeAlias = Any
"""A Tensor or a Python number."""
Sizes: TypeAlias = Sequence[int]
Body = TypeVar("Body", bound=Callable[..., Any])


def type_name(dtype: torch.dtype) -> str:
    if (name := str(dtype).removeprefix("torch.")) not in TYPE_NUMBERS:
        raise Unsupported(f"of {name}")
    return name


def symbol(value: str, shape: Sizes, dtype: torch.dtype) -> Tensor:
    type_name(dtype)
    tensor = blank(shape, dtype)
    tensor.value = value
    return tensor


def widened(x: Tensor) -> Tensor:
    """In the type that PyTorch's kernels compute in: float32 for any narrower float."""
    return x.float() if x.is_floating_point() and x.dtype != torch.float64 else x


def converted_number(number: float, dtype: torch.dtype) -> float:
    """What this version of PyTorch makes of it."""
    with untraced():
        return float(torch.tensor(number, dtype=torch.float64).to(dtype))


def each(sizes: Sizes | int, count: int) -> list[int]:
    """One size stands for the same along every axis."""
    sizes = [sizes] if isinstance(sizes, int) else list(sizes)
    return sizes * count if len(sizes) == 1 else sizes


@dataclass(frozen=True)
class Call:
    """One call of an operator that is being lowered."""

    draft: Draft
    out: Any
    """Its results, as tensors that have only shapes and dtypes."""

    def node(self, op: str, *inputs: Any, **attributes: Any) -> str:
        """An input is a Tensor, a value's name, None if it is left out, or integers such as axes."""
        return self.nodes(1, op, *inputs, **attributes)[0]

    def nodes(self, count: int, op: str, *inputs: Any, **attributes: Any) -> list[str]:
        """`node`, for an operator with this many results."""
        draft = self.draft
        names = [self._input(given) for given in inputs]
        outputs = [draft.name(f"{draft.place}.{op.lower()}") for _ in range(count)] if count > 1 else []
        refused = len(draft.unsupported)
        first = draft.add(op, *names, outputs=outputs, **attributes)
        if len(draft.unsupported) > refused:
            raise Unsupported(f"as {draft.unsupported.pop()[0]}")
        return outputs or [first]

    def cast(self, x: Operand, dtype: torch.dtype = None) -> str:
        """In this dtype, or the result's. In float arithmetic a Python number stays exactly as given."""
        dtype = dtype or self.out.dtype
        if isinstance(x, torch.Tensor):
            return (
                str(x.value) if x.dtype == dtype else self.node("Cast", x, to=TYPE_NUMBERS[type_name(dtype)])
            )
        if not dtype.is_floating_point:
            return self.stored(x, dtype)
        return self.draft.constant(np.float64(x), "scalar")

    def stored(self, x: Operand, dtype: torch.dtype = None) -> str:
        """As `cast`, but a number is rounded to the dtype, as PyTorch does to store or compare it."""
        dtype = dtype or self.out.dtype
        if isinstance(x, torch.Tensor):
            return self.cast(x, dtype)
        with untraced():
            number = torch.tensor(x, dtype=torch.float64 if isinstance(x, float) else None).to(dtype)
        return self.constant(number)

    def constant(self, tensor: torch.Tensor) -> str:
        """A tensor that holds data."""
        with untraced():
            values = (tensor.double() if tensor.is_floating_point() else tensor).numpy()
        if tensor.is_floating_point():
            import ml_dtypes

            own = type_name(tensor.dtype)
            values = values.astype(getattr(ml_dtypes, own, own))
        self.draft.weights(name := self.draft.name(f"{self.draft.place}.constant"), values)
        return name

    def _input(self, given: Any) -> str:
        if given is None or isinstance(given, str):
            return given or ""
        return str(given.value) if isinstance(given, torch.Tensor) else self.draft.integers(given, "sizes")


@dataclass(frozen=True)
class Row:
    body: Callable[..., Any]
    """Returns NotImplemented to leave a call to PyTorch's decomposition."""
    direct: bool


class Table(dict[str, Row]):
    """Rows by the name of an ATen operator, or by `name.overload`, which comes first."""

    def direct(self, *names: str) -> Callable[[Body], Body]:
        """The body takes a Call before the operator's arguments, and may return values' names for tensors."""
        return self._adding(names, direct=True)

    def formula(self, *names: str) -> Callable[[Body], Body]:
        """The body is PyTorch code that computes the operator from others."""
        return self._adding(names, direct=False)

    def _adding(self, names: Sequence[str], direct: bool) -> Callable[[Body], Body]:
        def add(body: Body) -> Body:
            self.update(dict.fromkeys(names, Row(body, direct)))
            return body

        return add
