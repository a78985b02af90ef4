"""All that the table uses of PyTorch's private API: decompositions, and tensors that hold no data."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from exact.capture.trees import flattened, mapped

Operator = Any
"""One overload, such as torch.ops.aten.add.Tensor."""
_PLAIN = {"mm", "bmm", "addmm", "_softmax", "sum", "mean", "amax"}


class _Blank(torch.Tensor):  # type: ignore[misc]
    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, *_: Any, **__: Any) -> Any:
        return NotImplemented

    def __repr__(self) -> str:
        return f"<{self.dtype} tensor of shape {tuple(self.shape)}>"


def blank(shape: Sequence[int], dtype: torch.dtype) -> Any:
    """It claims to be on the CPU, so that a decomposition follows the CPU's kernel."""
    return torch.Tensor._make_wrapper_subclass(_Blank, tuple(shape), dtype=dtype, device="cpu")


def is_blank(x: object) -> bool:
    return isinstance(x, _Blank)


class Mode(TorchDispatchMode):  # type: ignore[misc]
    """Hands each operator that is called to handle(op, args, kwargs)."""

    def __init__(self, handle: Callable[..., Any]) -> None:
        super().__init__()
        self.handle = handle

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or else the first call imports the compiler, which takes seconds

    def __torch_dispatch__(self, op: Operator, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.handle(op, args, kwargs or {})


@contextmanager
def traced(handle: Callable[..., Any]) -> Iterator[None]:
    """Every operator called within goes to handle(op, args, kwargs), whole and with no autograd."""
    with torch._C._AutoDispatchBelowADInplaceOrView(), torch._C._DisableAutocast(), Mode(handle):
        yield


@contextmanager
def untraced() -> Iterator[None]:
    """Operators called within really run, unseen by any recorder."""
    with _disable_current_modes(), torch._C.DisableTorchFunction(), torch._C._DisableAutocast():
        yield


def names(op: Operator) -> tuple[str, str, str]:
    """Its namespace, its name and its overload's."""
    return op.namespace, op._opname, op._overloadname


def mutates(op: Operator) -> bool:
    return bool(op._schema.is_mutable)


def outline(op: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
    """The results, as tensors of which only the shapes and dtypes count."""
    with untraced():
        # Meta kernels import the compiler, which takes seconds. So a small, plain step is run on ones.
        small = all(x.numel() <= 1 << 15 for x in flattened(args, torch.Tensor))
        if small and not kwargs and (torch.Tag.pointwise in op.tags or op._opname in _PLAIN):
            with suppress(RuntimeError):  # the CPU lacks it for this dtype
                return op(*mapped(partial(_ones, "cpu"), args, torch.Tensor))
        args, kwargs = mapped(partial(_ones, "meta"), (args, kwargs), torch.Tensor)
        if any(argument.name == "device" and argument.kwarg_only for argument in op._schema.arguments):
            kwargs = {**kwargs, "device": torch.device("meta"), "pin_memory": None}
        return op(*args, **kwargs)


def _ones(device: str, like: Any) -> Any:
    made = torch.empty(like.shape, dtype=like.dtype, device=device)
    return made if made.is_meta else made.fill_(1)


def decomposition(op: Operator) -> Callable[..., Any] | None:
    """PyTorch's own way to compute an operator from others."""
    found: Callable[..., Any] | None
    if op.namespace == "prims":
        found = getattr(op, "impl_aten", None)
    else:
        found = decomposition_table.get(op, op.decompose if op._can_decompose() else None)
    return found


@cache
def functional(op: Operator) -> Operator | None:
    """The operator that returns what this one writes. It takes the same arguments, less any `out`."""

    def parameters(overload: Operator) -> list[tuple[str, bool]]:
        return [(str(a.type), a.kwarg_only) for a in overload._schema.arguments if not a.is_out]

    space, name, _ = names(op)
    name = f"__{name[3:]}" if name.startswith("__i") else name.removesuffix("_")
    packet = getattr(getattr(torch.ops, space), name, None)
    overloads = (getattr(packet, overload) for overload in (packet.overloads() if packet else ()))
    return next((o for o in overloads if not o._schema.is_mutable and parameters(o) == parameters(op)), None)


def pullback(forward: Callable[..., Any], inputs: Sequence[Any], grads: Sequence[Any]) -> Any:
    """The gradients of forward(*inputs), by autograd, which is otherwise switched off within `traced`."""
    keys = torch._C.DispatchKey
    excluded = torch._C._dispatch_tls_local_exclude_set()
    for key in (keys.AutogradFunctionality, keys.AutogradOther, keys.ADInplaceOrView):
        excluded = excluded.remove(key)
    included = torch._C._dispatch_tls_local_include_set().add(keys.ADInplaceOrView)
    with (
        torch.inference_mode(False),
        torch._C._ForceDispatchKeyGuard(included, excluded),
        torch.enable_grad(),
    ):
        leaves = [x.clone().requires_grad_() for x in inputs]
        return torch.autograd.grad(forward(*leaves), leaves, grads, materialize_grads=True)
