"""Tensors to run the code on: from what the user gave, from a shape, or from a module's weights."""

from collections.abc import Iterator, Mapping
from itertools import filterfalse, product
from typing import Any

import numpy as np
import torch

from exact.capture.arguments import Arguments, required, sample_of
from exact.capture.torch.dispatch import Tensor
from exact.capture.torch.state import Snapshot
from exact.errors import ExactError
from exact.nets.graph import Shape
from exact.rational import Array

ROWS = 2
"""The batch size of an example that is made up."""
_COMMON_SIZES = (32, 28, 8, 16, 64, 224, 4)
TRIED_SIZES = tuple(dict.fromkeys([*_COMMON_SIZES, *range(1, 64), 96, 128, 227, 256, 299]))
"""For the axes whose size nothing tells, the commonest first."""


def model_tensor(snapshot: Snapshot) -> Tensor | None:
    """The first float weight, whose dtype and device the inputs are taken to have."""
    return next((t for t in snapshot.tensors.values() if t.is_floating_point()), None)


def tensor_of(value: Any, dtype: torch.dtype | None = None, device: Any = None) -> Tensor:
    tensor = value if isinstance(value, torch.Tensor) else _from_numpy(sample_of(value)).to(device)
    if dtype in (None, tensor.dtype):
        return tensor
    return tensor.detach().to(dtype).requires_grad_(tensor.requires_grad)


def _from_numpy(value: Any) -> Tensor:
    name = value.dtype.name
    if not isinstance(own := getattr(torch, name, None), torch.dtype):
        raise ExactError(f"PyTorch has no {name}; convert the input to float32")
    values = value.astype(value.dtype.newbyteorder("="), order="C")
    if hasattr(np, name):
        return torch.tensor(values)
    return torch.tensor(values.view(f"i{values.itemsize}")).view(own)  # PyTorch does not know ml_dtypes


def as_tensors(arguments: Arguments, like: Tensor | None, adapt: bool) -> Iterator[Arguments]:
    """Readings of the inputs, the likeliest first. With `adapt`, NumPy's floats take the model's dtype."""
    real, device = (torch.get_default_dtype(), None) if like is None else (like.dtype, like.device)

    def likely(value: Any) -> torch.dtype | None:
        if isinstance(value, torch.Tensor) or (isinstance(value, np.ndarray) and value.dtype.kind in "biu"):
            return None
        return real if (adapt and like is not None) or not isinstance(value, np.ndarray) else None

    def whole(value: Any) -> torch.dtype | None:
        return torch.int64 if isinstance(value, Array) and not (tensor_of(value) % 1).any() else likely(value)

    def reals(value: Any) -> torch.dtype | None:
        return real if tensor_of(value).is_floating_point() else None

    seen = []
    for dtype_of in (likely, whole, reals, lambda value: real):
        tensors = {name: tensor_of(x, dtype_of(x), device) for name, x in arguments.inputs.items()}
        if (dtypes := [tensor.dtype for tensor in tensors.values()]) not in seen:
            seen.append(dtypes)
            yield arguments.with_inputs(tensors)


def in_own_dtype(function: Any, arguments: Arguments) -> Arguments:
    """A model of torch.nn's layers alone has no casts, so its dtype is its weights', whatever the input's."""
    modules = list(function.modules()) if isinstance(function, torch.nn.Module) else []
    stock = all(type(module).__module__.startswith("torch.nn.") for module in modules)
    like = next((p for p in function.parameters() if p.is_floating_point()), None) if modules else None
    if like is None or not stock or torch.is_autocast_enabled("cuda" if like.is_cuda else "cpu"):
        return arguments
    reals = {n: x for n, x in arguments.inputs.items() if torch.is_tensor(x) and x.is_floating_point()}
    return arguments.with_inputs({name: tensor_of(x, like.dtype) for name, x in reals.items()})


def inferred(function: Any) -> list[dict[str, Shape]]:
    """The inputs that a module's weights call for, in the order of its layers."""
    names = required(function) or list(Arguments.of(function, None).tree)
    shapes: list[Shape] = []
    for module in function.modules() if isinstance(function, torch.nn.Module) and len(names) == 1 else ():
        if isinstance(module, torch.nn.Embedding):
            shapes.append((None,))
        elif hasattr(module, "in_channels") and isinstance(getattr(module, "kernel_size", None), tuple):
            shapes.append((module.in_channels, *[None] * len(module.kernel_size)))
        elif hasattr(module, "normalized_shape"):
            shapes.append(tuple(module.normalized_shape))
        elif hasattr(module, "in_features"):
            shapes.append((module.in_features,))
        else:
            weights = filterfalse(torch.nn.parameter.is_lazy, module.parameters(recurse=False))
            shapes += [(size,) for weight in weights if weight.ndim == 2 for size in weight.shape[::-1]]
    return [{names[0]: shape} for shape in dict.fromkeys(shapes)]


def made_up(shapes: Mapping[str, Shape], snapshot: Snapshot) -> Iterator[Arguments]:
    """Batches of these shapes. Any input may turn out to be token ids, and any open size to be fixed."""
    like, generator = model_tensor(snapshot), torch.Generator().manual_seed(0)
    real, device = (torch.get_default_dtype(), None) if like is None else (like.dtype, like.device)
    tables = any(isinstance(module, torch.nn.Embedding) for module in snapshot.modules)
    kinds = list(product((real, torch.int64) if tables else (real,), repeat=len(shapes)))
    sizes = TRIED_SIZES if any(None in shape for shape in shapes.values()) else (0,)
    for rows, size, dtypes in (*product([ROWS], sizes, kinds), *product([1], sizes[:1], kinds)):
        tensors = {}
        for (name, shape), dtype in zip(shapes.items(), dtypes, strict=True):
            filled = [rows, *(size if n is None else int(n) for n in shape)]
            tensors[name] = torch.rand(filled, generator=generator).to(device, dtype)
        yield Arguments(tensors, len(tensors))


def resized(arguments: Arguments, shapes: Mapping[str, Shape]) -> Arguments:
    """Each input with its elements repeated or cut off to fill another shape."""
    inputs = {}
    for name, given in arguments.inputs.items():
        x = given.detach()
        for axis, size in enumerate(shapes[name]):
            if size != x.shape[axis]:
                x = x.index_select(axis, torch.arange(size, device=x.device) % x.shape[axis])
        inputs[name] = x.requires_grad_(given.requires_grad)
    return arguments.with_inputs(inputs)
