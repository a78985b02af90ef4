"""Records what each layer of a torch module receives and returns. The module is left as it was."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import numpy as np
import torch

from exact.errors import ExactError
from exact.files.torch.trace import from_module
from exact.nets.net import Net
from exact.nets.operators import OPERATORS
from exact.nets.shapes import BLANKS
from exact.rational import as_numpy
from exact.verify.check.layerwise import Call, Skip


def calls(model: Any, x: object) -> Iterator[Call | Skip]:
    named = {module: name or type(module).__name__ for name, module in model.named_modules()}
    leaves = [
        module for module in named if _is_leaf(module) and ".parametrizations" not in f".{named[module]}"
    ]
    runs, counts = _record(model, x, leaves), Counter[Any]()
    runs.reverse()
    while runs:  # each recording is dropped once it is checked
        module, given, result = runs.pop()
        counts[module] += 1
        yield _call(named[module] + f"#{counts[module]}" * (counts[module] > 1), module, given, result)
    for module, name in named.items():
        if module in leaves and not counts[module]:
            yield Skip(
                name, type(module).__name__, "it was not called as a module", bool(module.state_dict())
            )
        elif not _is_leaf(module) and any(True for _ in module.parameters(recurse=False)):
            yield Skip(
                name, type(module).__name__, "it holds other modules, so its own weights are not covered"
            )


def _is_leaf(module: Any) -> bool:
    return all(name == "parametrizations" for name, _ in module.named_children())


def _record(model: Any, x: object, leaves: list[Any]) -> list[tuple[Any, list[Any], Any]]:
    runs: list[tuple[Any, list[Any], Any]] = []
    entered: list[list[Any]] = []

    def copy(value: Any) -> Any:  # later steps may work in place
        return value.detach().to("cpu", copy=True) if isinstance(value, torch.Tensor) else value

    def before(module: Any, args: Any, kwargs: Any) -> None:
        entered.append([copy(value) for value in (*args, *kwargs.values())])

    def after(module: Any, args: Any, result: Any) -> None:
        runs.append((module, entered.pop(), copy(result)))

    tensor = partial(_tensor, next(model.parameters(), torch.zeros(0)))
    args = () if isinstance(x, Mapping) else map(tensor, x if isinstance(x, tuple) else (x,))
    kwargs = {name: tensor(value) for name, value in x.items()} if isinstance(x, Mapping) else {}
    with ExitStack() as hooks, torch.no_grad():
        for module in leaves:
            hooks.enter_context(module.register_forward_pre_hook(before, with_kwargs=True))
            hooks.enter_context(module.register_forward_hook(after))
        try:
            model(*args, **kwargs)
        except Exception as error:  # the user's own code runs here, and may raise anything
            cause = " ".join(str(error).split())[:200]
            raise ExactError(
                f"{type(model).__name__} fails on x ({cause}); give x as the module takes it"
            ) from error
    return runs


def _tensor(like: Any, value: Any) -> Any:
    """Floats that are not yet a tensor take the model's own dtype and device."""
    if not isinstance(value, np.ndarray | list):
        return value
    array = np.asarray(value)
    if array.dtype.kind in "biu":
        return torch.tensor(array, device=like.device)
    return torch.tensor(array.astype(np.float64), dtype=like.dtype, device=like.device)


def _call(name: str, module: Any, given: list[Any], result: Any) -> Call | Skip:
    kind = type(module).__name__
    if (
        not all(isinstance(v, torch.Tensor) and not v.is_nested and v.numel() for v in (*given, result))
        or not given
    ):
        return Skip(name, kind, "it takes or returns something other than plain tensors")
    if not result.is_floating_point():
        return Skip(name, kind, "it returns integers")
    base: Any = next(cls for cls in type(module).__mro__ if cls.__module__.startswith("torch.nn.modules"))
    own = {name for name, _ in module.named_parameters(recurse=False)} - {"weight", "bias"}
    overrides = getattr(module.forward, "__func__", None) is not base.forward
    try:
        inputs, observed = [as_numpy(value) for value in given], as_numpy(result)
        as_base = base is not torch.nn.Module and not (overrides and own)
        net, x = _net(module, inputs, observed.size, as_base)
    except ExactError as error:
        return Skip(name, kind, str(error))
    if all(OPERATORS[node.op].moves for node in net.graph.nodes):
        return Skip(name, kind, "it only moves values", computes=False)
    changed = as_base and (overrides or module._forward_hooks)
    note = (
        f"This layer has a hook or a forward of its own, and is judged as a plain torch.nn.{base.__name__}."
    )
    return Call(name, kind, net, x, observed, note if changed else "")


def _net(module: Any, inputs: list[Any], size: int, as_base: bool) -> tuple[Net, Any]:
    def attempt(values: list[Any]) -> tuple[Net, Any]:
        shapes = [value.shape[1:] for value in values]
        net = from_module(module, shapes[0] if len(values) == 1 else shapes, as_base)
        x = values[0] if len(values) == 1 else values
        if len(net.graph.outputs) != 1 or math.prod(net.forward(x, BLANKS).shape) != size:
            raise ExactError("its result is not of the shape that its class gives")
        return net, x

    if all(value.ndim > 1 for value in inputs):
        try:
            return attempt(inputs)
        except ExactError:
            if (
                "Conv" in type(module).__name__ or "Pool" in type(module).__name__
            ):  # these may lack a batch axis
                with suppress(ExactError):
                    return attempt([value[None] for value in inputs])
            raise
    return attempt([value[None] for value in inputs])
