"""Records what each layer of a torch module receives and returns. The module is left as it was."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from types import MethodType
from typing import Any

import torch

from exact.capture.arguments import Arguments, with_arrays
from exact.capture.torch.examples import as_tensors, model_tensor
from exact.capture.torch.graphs import first_that_runs
from exact.capture.torch.nets import from_arguments
from exact.capture.torch.runs import Code
from exact.errors import ExactError, located
from exact.nets.net import Net, alone
from exact.nets.operators import OPERATORS
from exact.nets.shapes import BLANKS
from exact.rational import as_numpy
from exact.verify.check.layerwise import Call, Skip

_Run = tuple[Any, Any, Any]
"""A layer, its positional and keyword arguments, and its result."""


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


def _record(model: Any, x: object, leaves: list[Any]) -> list[_Run]:
    given = with_arrays(Arguments.of(model, x))
    code = Code(model, given)

    def copy(value: Any) -> Any:  # later steps may work in place
        return value.detach().clone() if isinstance(value, torch.Tensor) else value

    def run(arguments: Arguments) -> list[_Run]:
        runs: list[_Run] = []
        entered: list[Any] = []

        def before(module: Any, args: Any, kwargs: Any) -> None:
            entered.append((tuple(map(copy, args)), {name: copy(value) for name, value in kwargs.items()}))

        def after(module: Any, args: Any, result: Any) -> None:
            runs.append((module, entered.pop(), copy(result)))

        with ExitStack() as hooks, torch.no_grad():
            for module in leaves:
                hooks.enter_context(module.register_forward_pre_hook(before, with_kwargs=True))
                hooks.enter_context(module.register_forward_hook(after))
            code.run(arguments)
        return runs

    with located(code.name):
        return first_that_runs(run, as_tensors(given, model_tensor(code.snapshot), adapt=True))[1]


def _call(name: str, module: Any, given: Any, result: Any) -> Call | Skip:
    kind = type(module).__name__
    if not isinstance(result, torch.Tensor) or result.is_nested or not result.numel():
        return Skip(name, kind, "it returns something other than a plain tensor")
    if not result.is_floating_point():
        return Skip(name, kind, "it returns integers")
    base: Any = next(cls for cls in type(module).__mro__ if cls.__module__.startswith("torch.nn.modules"))
    own = {name for name, _ in module.named_parameters(recurse=False)} - {"weight", "bias"}
    overrides = getattr(module.forward, "__func__", None) is not base.forward
    as_base = base is not torch.nn.Module and not (overrides and own)
    forward = MethodType(base.forward, module) if as_base else module.forward  # which leaves out any hook
    arguments = Arguments.of_call(forward, *given)
    try:
        x, observed = {key: as_numpy(value) for key, value in arguments.inputs.items()}, as_numpy(result)
        with torch.no_grad():
            net = Net(from_arguments(forward, arguments, batched=True).graph)
        if len(net.graph.outputs) != 1 or math.prod(net.forward(x, BLANKS).shape) != observed.size:
            raise ExactError("its result is not of the shape that its class gives")
    except ExactError as error:
        return Skip(name, kind, str(error))
    if all(OPERATORS[node.op].moves for node in net.graph.nodes):
        return Skip(name, kind, "it only moves values", computes=False)
    changed = (as_base and overrides) or module._forward_hooks
    plain = f"torch.nn.{base.__name__}" if as_base else kind
    note = f"This layer has a hook or a forward of its own, and is judged as a plain {plain}."
    return Call(name, kind, net, alone(x), observed, note if changed else "")
