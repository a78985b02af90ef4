"""`gradient`: the true derivative of the function that some code computes, whatever its autograd would say.

The code's graph is recorded as a tape, and swept by the reverse pass that `check` uses. On traced arrays that
pass is itself traced, so its result is one more graph, which `prove` takes like any other.
"""

import inspect
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.capture.arguments import Arguments, required, signature_of, with_arrays
from exact.capture.code import Library, annotated_library, capture
from exact.capture.numpy.trace import Untraceable, is_traced
from exact.capture.trees import leaves
from exact.errors import ExactError, RunError
from exact.nets.graph import Graph
from exact.nets.operators.guard import CONDITION
from exact.rational import as_numpy
from exact.verify.bounds.interval import rounded
from exact.verify.gradients.passes import OnNumbers, OnTraced, Recording

__all__ = ["Gradient", "gradient"]


def gradient(function: Callable[..., Any], upstream: str = "dy") -> Callable[..., Any]:
    """The function (arguments..., dy) -> the gradient of Σ dy·function(arguments) by each float array.

    Several gradients come as a tuple. dy comes last, or by the name `upstream`; for a scalar result it may be
    left out. The function may be written for NumPy or for PyTorch.
    """
    if not callable(function):
        raise ExactError(f"function is a {type(function).__name__}; give a function over arrays")
    if not str(upstream).isidentifier() or upstream in (p.name for p in _parameters(function)):
        raise ExactError(f"upstream is {upstream!r}; give a name that the function's arguments do not have")
    return Gradient(function, upstream, annotated_library(function))


@dataclass(frozen=True)
class Gradient:
    function: Callable[..., Any]
    upstream: str
    library: Library | None
    """Whose code the function is. If that is open, one that runs under either goes by its arguments."""

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        dy = named.pop(self.upstream, None)
        if dy is None and len(args) > len(set(required(self.function)) - named.keys()):
            *args, dy = args  # type: ignore[assignment]
        order = (*(p.name for p in _parameters(self.function)), *named)
        named = {name: named[name] for name in order if name in named}
        return _gradients(self.function, Arguments.of_call(self.function, args, named), dy, self.library)

    @property
    def __signature__(self) -> inspect.Signature:
        last = inspect.Parameter(self.upstream, inspect.Parameter.KEYWORD_ONLY, default=None)
        return inspect.Signature([*(p.replace(annotation=p.empty) for p in _parameters(self.function)), last])

    @property
    def __name__(self) -> str:
        return f"gradient_of_{getattr(self.function, '__name__', '').strip('<>') or 'f'}"


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    return [p for p in signature_of(function).parameters.values() if p.kind is not p.VAR_KEYWORD]


def _gradients(function: Callable[..., Any], arguments: Arguments, dy: Any, library: Library | None) -> Any:
    tensors = [x for x in arguments.inputs.values() if as_numpy(x) is not x]
    if tensors:
        from exact.capture.torch.dispatch import has_modes

        if has_modes():
            raise Untraceable("calls a gradient among PyTorch's operators; write the rest of it in NumPy")
    scalars = {path: np.asarray(x) for path, x in leaves(arguments.tree) if _is_numpy_scalar(x)}
    arguments = with_arrays(arguments.replacing(scalars))
    arrays = {name: _array(x) for name, x in arguments.inputs.items()}
    arguments = arguments.with_inputs(arrays)
    graph = (_as_torch(function, arguments) if tensors else None) or _graph(function, arguments, library)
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


def _as_torch(function: Callable[..., Any], arguments: Arguments) -> Graph | None:
    """None for NumPy code, which fails on tensors or reads their values."""
    with suppress(ExactError), warnings.catch_warnings(action="ignore"):
        graph = _graph(function, arguments, "PyTorch")
        if all(node.attributes.get("reads") == CONDITION for node in graph.nodes if node.op == "Guard"):
            return graph
    return None


def _graph(function: Callable[..., Any], arguments: Arguments, library: Library | None) -> Graph:
    try:
        try:
            return capture(function, arguments, library).graph.untyped()
        except RunError:
            examples = arguments.with_inputs({name: _example(x) for name, x in arguments.inputs.items()})
            return capture(function, examples.in_float32(), library).graph.untyped()
    except (RunError, Untraceable) as error:
        raise type(error)(f"differentiates a function that {error}") from error.__cause__
