"""All that the table uses of PyTorch's private API: decompositions, and tensors that hold no data."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from exact.capture.trees import flattened, mapped

Operator = Any
"""One overload, such as torch.ops.aten.add.Tensor."""
_PLAIN = {
    *("mm", "bmm", "addmm", "matmul", "_softmax", "_log_softmax", "logsumexp"),
    *("sum", "mean", "amax", "argmax", "triu", "tril", "masked_fill", "native_layer_norm"),
}
"""Like the pointwise operators, these only pass their operands' sizes on."""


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
        # Many meta kernels import the compiler, which takes seconds. So a plain step is run on a few ones.
        if not kwargs and (torch.Tag.pointwise in op.tags or op._opname in _PLAIN):
            with suppress(RuntimeError):  # the CPU lacks it for this dtype
                if (result := _in_miniature(op, args)) is not None:
                    return result
        args, kwargs = mapped(lambda x: _meta(x.shape, x.dtype), (args, kwargs), torch.Tensor)
        if any(argument.name == "device" and argument.kwarg_only for argument in op._schema.arguments):
            kwargs = {**kwargs, "device": torch.device("meta"), "pin_memory": None}
        return op(*args, **kwargs)


def _in_miniature(op: Operator, args: Any) -> Any:
    """The outline, from a run in which each size stands for one of the real ones. None if there are many."""
    tensors = flattened(args, torch.Tensor)
    sizes = sorted({0, 1, *(n for x in tensors for n in x.shape)})
    if len(sizes) > 8 or any(len(sizes) ** x.ndim > 2**18 for x in tensors):
        return None
    small = mapped(lambda x: torch.ones([*map(sizes.index, x.shape)], dtype=x.dtype), args, torch.Tensor)
    if op._opname == "native_layer_norm":
        small = small[0], [*map(sizes.index, small[1])], *small[2:]
    return mapped(lambda y: _meta([sizes[n] for n in y.shape], y.dtype), op(*small), torch.Tensor)


def _meta(shape: Sequence[int], dtype: torch.dtype) -> Any:
    return torch.empty(shape, dtype=dtype, device="meta")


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
