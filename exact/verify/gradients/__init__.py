"""`gradient`: the true derivative of the function that some code computes, whatever its autograd would say.

The code's graph is recorded as a tape, and swept by the reverse pass that `check` uses. On traced arrays that
pass is itself traced, so its result is one more graph, which `prove` takes like any other.
"""

import inspect
import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.capture.arguments import Arguments, required, signature_of, with_arrays
from exact.capture.code import Capture, capture
from exact.capture.numpy.trace import Untraceable, is_traced
from exact.capture.trees import leaves
from exact.errors import ExactError, RunError
from exact.nets.graph import Graph
from exact.rational import as_numpy
from exact.verify.bounds.interval import rounded
from exact.verify.gradients.passes import OnNumbers, OnTraced, Recording

__all__ = ["gradient"]

KEPT: "ContextVar[dict[Any, tuple[Any, Arguments, Graph]] | None]" = ContextVar("kept", default=None)
"""Set by a caller who knows that no function changes between calls, so that each is captured once."""


def gradient(function: Callable[..., Any], upstream: str = "dy") -> Callable[..., Any]:
    """The function (arguments..., dy) -> the gradient of Σ dy·function(arguments) by each float array.

    Several gradients come as a tuple. dy comes last, or by the name `upstream`; for a scalar result it may be
    left out. The function may be written for NumPy or for PyTorch.
    """
    if not callable(function):
        raise ExactError(f"function is a {type(function).__name__}; give a function over arrays")
    own = [p for p in signature_of(function).parameters.values() if p.kind is not p.VAR_KEYWORD]
    if not str(upstream).isidentifier() or upstream in (p.name for p in own):
        raise ExactError(f"upstream is {upstream!r}; give a name that the function's arguments do not have")

    def backward(*args: Any, **named: Any) -> Any:
        dy = named.pop(upstream, None)
        if dy is None and len(args) > len(set(required(function)) - named.keys()):
            *args, dy = args  # type: ignore[assignment]
        named = {name: named[name] for name in (*(p.name for p in own), *named) if name in named}
        return _gradients(function, Arguments.of_call(function, args, named), dy)

    last = inspect.Parameter(upstream, inspect.Parameter.KEYWORD_ONLY, default=None)
    vars(backward)["__signature__"] = inspect.Signature([*(p.replace(annotation=p.empty) for p in own), last])
    backward.__name__ = f"gradient_of_{getattr(function, '__name__', '').strip('<>') or 'f'}"
    return backward


def _gradients(function: Callable[..., Any], arguments: Arguments, dy: Any) -> Any:
    tensors = [x for x in arguments.inputs.values() if as_numpy(x) is not x]
    if tensors:
        from exact.capture.torch.dispatch import has_modes

        if has_modes():
            raise Untraceable("calls a gradient among PyTorch's operators; write the rest of it in NumPy")
    scalars = {path: np.asarray(x) for path, x in leaves(arguments.tree) if _is_numpy_scalar(x)}
    arguments = with_arrays(arguments.replacing(scalars))
    arrays = {name: _array(x) for name, x in arguments.inputs.items()}
    graph = _graph(function, arguments.with_inputs(arrays))
    if not (varied := [name for name in graph.inputs if name not in graph.discrete]):
        raise ExactError("none of the arguments is an array of floats, so there is no gradient; pass one")
    recording = Recording(graph, {name: _example(x) for name, x in arrays.items()})
    seeds = [_array(y) for _, y in leaves(dy, lambda path: not path and isinstance(dy, list))]
    traced = next(filter(is_traced, (*arrays.values(), *seeds)), None)
    backward = OnNumbers(recording) if traced is None else OnTraced(recording, arrays, traced.arithmetic)
    with np.errstate(all="ignore"):
        found = backward.gradients(varied, [np.ones(())] if dy is None else seeds)
    found = [sys.modules["torch"].from_numpy(y) for y in found] if tensors and traced is None else found
    return tuple(found) if len(found) > 1 else found[0]


def _is_numpy_scalar(x: object) -> bool:
    return isinstance(x, np.floating) and not is_traced(x)


def _array(x: Any) -> Any:
    return x if is_traced(x) else rounded(x, "float64") if hasattr(x, "arrange") else np.asarray(as_numpy(x))


def _example(x: Any) -> NDArray[Any]:
    return np.asarray(x._example if is_traced(x) else x)


def _graph(function: Callable[..., Any], arguments: Arguments) -> Graph:
    if (kept := KEPT.get()) is None:
        return _captured(function, arguments).graph.untyped()
    key = id(function), *((x.shape, x.dtype) for x in arguments.inputs.values())
    if key in kept and kept[key][1].inputs_in(arguments) is not None:
        return kept[key][2]
    graph = _captured(function, arguments).graph.untyped()
    if not graph.guarded:
        kept[key] = function, arguments, graph  # the function is held, so its id is not used again
    return graph


def _captured(function: Callable[..., Any], arguments: Arguments) -> Capture:
    try:
        try:
            return capture(function, arguments)
        except RunError:  # as for a module with float32 weights
            examples = {name: _example(x) for name, x in arguments.inputs.items()}
            narrow = {name: x.astype(np.float32) for name, x in examples.items() if x.dtype == np.float64}
            return capture(function, arguments.with_inputs(examples | narrow))
    except (RunError, Untraceable) as error:
        raise type(error)(f"differentiates a function that {error}") from error.__cause__
