"""The graph of a function at some NumPy arrays, whether it is written for NumPy or for PyTorch."""

import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from exact.capture.arguments import Arguments, signature_of
from exact.capture.inspection import Findings, inspected
from exact.capture.numpy import runs
from exact.capture.numpy.stand_ins import standing_in
from exact.capture.numpy.trace import Untraceable, is_traced
from exact.capture.numpy.tracer import tracing
from exact.capture.trees import Path, is_tensor, leaves
from exact.errors import ExactError, RunError
from exact.nets.graph import Graph, Shape
from exact.rational import as_numpy

Library: TypeAlias = Literal["NumPy", "PyTorch"]
Function: TypeAlias = Callable[..., Any]


@dataclass(frozen=True)
class Capture:
    graph: Graph
    results: dict[Path, str]
    """The graph's output for each array in the function's result."""
    library: Library
    findings: Findings


def capture(
    function: Function,
    arguments: Arguments,
    library: Library | None = None,
    sizes: Mapping[str, Shape] | None = None,
) -> Capture:
    """Raises RunError if the code fails on these arguments, and Untraceable if no graph holds it.

    Each message completes "The function ...". `sizes` has the inputs' shapes, with names for sizes that
    are to stay open. A traced array stands for its example.
    """
    for x in filter(is_traced, arguments.inputs.values()):
        x._trace.pin_shape(x)  # the graph may hold at these sizes only
    examples = {name: np.asarray(x._example) for name, x in arguments.inputs.items() if is_traced(x)}
    arguments = arguments.with_inputs(examples)
    with tracing(None):
        library = library or library_of(function, arguments)
        graph, paths, found = (runs.confirmed if library == "NumPy" else _of_torch)(
            function, arguments, sizes
        )
    return Capture(graph, dict(zip(paths, graph.outputs, strict=True)), library, found)


def annotated_library(function: Function) -> Library | None:
    """PyTorch, if the function's signature speaks of tensors."""
    return "PyTorch" if "torch" in sys.modules and "Tensor" in str(signature_of(function)) else None


def library_of(function: Function, arguments: Arguments) -> Library:
    """NumPy, unless the function returns tensors, or runs on tensors alone."""
    try:
        with standing_in(function):
            tensors = any(map(is_tensor, runs.real_run(function, arguments).values()))
    except RunError:
        tensors = "torch" in sys.modules and _takes_tensors(function, arguments)
    return "PyTorch" if tensors else "NumPy"


def _takes_tensors(function: Function, arguments: Arguments) -> bool:
    for given in arguments, arguments.in_float32():
        with suppress(RunError):
            _run_on_tensors(function, given)
            return True
    return False


def real_run(function: Function, arguments: Arguments, library: Library) -> dict[Path, Any]:
    """The results as NumPy's arrays, for a function that is known to keep no state."""
    if library == "NumPy":
        return runs.real_run(function, arguments)
    return {path: as_numpy(y) for path, y in leaves(runs.called(function, _tensors(arguments)))}


def _run_on_tensors(function: Function, arguments: Arguments) -> None:
    from exact.capture.torch.runs import Code

    Code(function).run(_tensors(arguments))


def _tensors(arguments: Arguments) -> Arguments:
    from exact.capture.torch.examples import tensor_of

    return arguments.with_inputs({name: tensor_of(x) for name, x in arguments.inputs.items()})


def _of_torch(function: Function, arguments: Arguments, sizes: Any) -> tuple[Graph, list[Path], Findings]:
    from exact.capture.torch.graphs import graph_of
    from exact.capture.torch.named import for_named_sizes
    from exact.capture.torch.runs import Code

    with standing_in(function) as state, inspected() as found, suppress(RunError):
        _run_on_tensors(function, arguments)
    runs.refuse_hidden_inputs(found, state)
    code = Code(function, arguments := _tensors(arguments))
    try:
        if sizes is not None:
            return *for_named_sizes(function, arguments, sizes), found
        recording = code.record(arguments)
        return graph_of(code, arguments, recording, None), list(recording.program.outputs), found
    except RunError as error:
        raise RunError(str(error).removeprefix("it ").rpartition(";")[0]) from error.__cause__
    except ExactError as error:
        raise Untraceable(f"is not captured: {error}") from None
