"""All that recording uses of PyTorch's private API: schemas and the identity of storages."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache
from typing import Any, TypeAlias

import numpy as np
import torch
from torch.multiprocessing.reductions import StorageWeakRef
from xxhash import xxh3_64_intdigest

from exact.capture.torch.aten.private import Mode as Mode
from exact.capture.torch.aten.private import Operator, names
from exact.capture.trees import flattened

Tensor: TypeAlias = Any
Storage: TypeAlias = Any
"""Stands for a storage, without keeping its memory."""

SHARES = (torch.Tensor.numpy, torch.Tensor.__array__, torch.Tensor.__dlpack__)
"""They hand out a tensor's own memory."""
MODULE_CALL = torch.nn.Module._call_impl.__code__
unwatched = torch._C.DisableTorchFunction
"""A context whose calls no TorchFunctionMode sees."""


def has_modes() -> bool:
    """Whether an operator that is called now goes to a dispatch mode first."""
    return bool(torch._C._len_torch_dispatch_stack())


def is_plain(tensor: Tensor) -> bool:
    """Whether it is no more than numbers in strided memory."""
    special = tensor.is_quantized or tensor.is_nested or tensor.is_meta or torch.nn.parameter.is_lazy(tensor)
    wrapper = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    batched = torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    return tensor.layout == torch.strided and not (special or wrapper or batched)


def storage_of(tensor: Tensor) -> Storage:
    return StorageWeakRef(tensor.untyped_storage())


def bytes_of(storage: Any) -> Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def checksum(storage: Any) -> int:
    content = bytes_of(storage).cpu()
    return xxh3_64_intdigest(np.from_dlpack(content).data)  # numpy() would forbid resizing it


def tensors_in(tree: Any) -> list[Tensor]:
    return flattened(tree, torch.Tensor)


def by_name(op: Operator, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """The arguments that were passed, under the schema's names."""
    return {**{a.name: value for a, value in zip(op._schema.arguments, args, strict=False)}, **kwargs}


@cache
def _written(op: Operator) -> tuple[str, ...]:
    if torch.Tag.inplace_view in op.tags:  # it changes a tensor's layout, and no memory
        return ()
    return tuple(a.name for a in op._schema.arguments if a.alias_info and a.alias_info.is_write)


def targets(op: Operator, args: Any, kwargs: dict[str, Any]) -> list[Tensor]:
    """The tensors that the schema says are written."""
    return tensors_in([by_name(op, args, kwargs).get(name) for name in _written(op)]) if _written(op) else []


def statistics(op: Operator, args: Any, kwargs: dict[str, Any]) -> list[Tensor]:
    """The running statistics that a normalisation updates, of which its schema says nothing."""
    if "_norm" not in names(op)[1] or "backward" in names(op)[1]:
        return []
    given = by_name(op, args, kwargs)
    updates = given.get("training", given.get("use_input_stats", "no_training" not in names(op)[1]))
    return tensors_in([given.get("running_mean"), given.get("running_var")]) if updates else []


def without_out(op: Operator, kwargs: dict[str, Any]) -> dict[str, Any]:
    outs = {a.name for a in op._schema.arguments if a.is_out}
    return {name: value for name, value in kwargs.items() if name not in outs}


@cache
def _is_composite(op: Operator) -> bool:
    """Whether PyTorch has no kernel for it, and calls others. Only inference mode lets one through."""
    has = torch._C._dispatch_has_kernel_for_dispatch_key
    return bool(op._can_decompose()) and not has(op.name(), "CPU")


def kernel_of(op: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
    """Calls the operator's kernel itself, so that a mode sees the operators that the kernel calls."""
    devices = [tensor.device.type for tensor in tensors_in((args, kwargs))]
    if names(op)[1].startswith("_foreach"):  # the CPU's kernel is a loop that serves any device
        devices = []
    key = getattr(torch._C.DispatchKey, torch._C._dispatch_key_for_device((*devices, "cpu")[0]))
    return op.redispatch(torch._C.DispatchKeySet(key), *args, **kwargs)


def is_custom(op: Operator, args: Any, kwargs: dict[str, Any]) -> bool:
    """A custom operator, or one over a list of tensors, means what its kernel does."""
    space, name, _ = names(op)
    return (space not in ("aten", "prims") or name.startswith("_foreach")) and bool(
        tensors_in((args, kwargs))
    )


class Listener(ABC):
    """Within `mode`, it is handed each call that has a kernel, unless it is paused."""

    def __init__(self) -> None:
        self.mode, self.is_paused = Mode(self._received), False

    @contextmanager
    def paused(self) -> Iterator[None]:
        before, self.is_paused = self.is_paused, True
        try:
            yield
        finally:
            self.is_paused = before

    def _received(self, op: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
        if self.is_paused:
            return op(*args, **kwargs)
        if _is_composite(op):
            with self.mode:
                return op.decompose(*args, **kwargs)
        return self._dispatched(op, args, kwargs)

    @abstractmethod
    def _dispatched(self, op: Operator, args: Any, kwargs: dict[str, Any]) -> Any: ...


def uncompiled() -> AbstractContextManager[Any]:
    """Code under torch.compile runs as it is written, and the recorder is not itself compiled."""
    return torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext()


class Modes:
    """The settings that change what code computes, as they are now: autocast, gradients and the dtype."""

    def __init__(self) -> None:
        devices = ("cpu", "cuda") if torch.cuda.is_initialized() else ("cpu",)
        self.autocast = [(d, torch.get_autocast_dtype(d), torch.is_autocast_enabled(d)) for d in devices]
        self.inference, self.gradients = torch.is_inference_mode_enabled(), torch.is_grad_enabled()
        self.dtype = torch.get_default_dtype()

    @contextmanager
    def revisited(self) -> Iterator[None]:
        with ExitStack() as stack:
            for settings in self.autocast:
                stack.enter_context(torch.autocast(*settings))
            stack.enter_context(torch.inference_mode(self.inference))
            stack.enter_context(torch.set_grad_enabled(self.gradients))
            stack.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_default_dtype(self.dtype)
            yield


class _Passing(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return function(*args, **kwargs or {})


@contextmanager
def unfused() -> Iterator[None]:
    """Without the shortcuts that hide a module's own code or the origin of its weights, in this thread.

    The fast path of the transformer layers ignores a subclass's methods, and any function mode turns it off.
    Autocast keeps the weights that it has cast in earlier calls.
    """
    cached = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    try:
        with _Passing():
            yield
    finally:
        torch.set_autocast_cache_enabled(cached)


def is_within_compiled(frame: Any) -> bool:
    while frame is not None and frame.f_code.co_name != "compile_wrapper":
        frame = frame.f_back
    return frame is not None


def original_of(code: Any) -> Any:
    """What `torch.compile` was given, or else the code itself."""
    if isinstance(code, torch.nn.Module):
        return dict(code.named_children()).get("_orig_mod", code)
    is_wrapper = getattr(code, "_torchdynamo_wrapper_id", None) == id(code)
    return code._torchdynamo_orig_callable if is_wrapper else code


def compiled_modules(modules: list[Any]) -> set[Any]:
    """Those that are compiled, or whose `forward` is, and all within them."""
    wrapped = (
        m for m in modules if any(original_of(part) is not part for part in (m, vars(m).get("forward")))
    )
    roots = (*wrapped, *(m for m in modules if getattr(m, "_compiled_call_impl", None)))
    return {module for root in roots for module in root.modules()}


def uncompiled_name(name: str) -> str:
    return ".".join(part for part in name.split(".") if part != "_orig_mod")
