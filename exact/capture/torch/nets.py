"""The Net of PyTorch code, from an example or from shapes."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from exact.capture.arguments import Arguments, declared, with_arrays
from exact.capture.captured import CHANGED, Captured
from exact.capture.torch import examples
from exact.capture.torch.graphs import first_that_runs, graph_of, on_vectors
from exact.capture.torch.runs import Code, copied
from exact.errors import ExactError, RunError, located
from exact.nets.graph import Graph


def from_example(function: Any, example: Any, batched: bool | None = None) -> Captured:
    """`batched` takes the inputs' first axis for a batch, as is done for a module by default."""
    given = with_arrays(Arguments.of(function, example))
    return from_arguments(function, examples.in_own_dtype(function, given), batched)


def from_arguments(function: Any, given: Arguments, batched: bool | None = None) -> Captured:
    module = isinstance(function, torch.nn.Module)
    given = copied(given)  # the user may go on to change them
    code = Code(function, given)
    with located(code.name):
        arguments, recording = first_that_runs(
            code.record, examples.as_tensors(given, examples.model_tensor(code.snapshot), module)
        )
        batched = module if batched is None else batched
        graph = graph_of(code, arguments, recording, arguments.row_shapes if batched else None)
    return _OfTorch(graph, code, arguments, recording.results, batched, literal=True)


def from_shapes(function: Any, input_shape: Any) -> Captured:
    """Without `input_shape`, the shape is that which a module's first weights call for."""
    code = Code(function)
    candidates = examples.inferred(function) if input_shape is None else [declared(function, input_shape)]
    remedy = "pass example=, or input_shape= without the batch axis"
    with located(code.name):
        errors = []
        for shapes in candidates:
            try:
                arguments, recording = first_that_runs(code.record, examples.made_up(shapes, code.snapshot))
            except RunError as error:
                errors.append(f"{str(error).rpartition(';')[0]}; {remedy}")
                continue
            graph = graph_of(code, arguments, recording, shapes)
            graph = on_vectors(code, arguments, recording, graph) if input_shape is None else graph
            return _OfTorch(graph, code, arguments, recording.results, True, literal=False)
        raise RunError(errors[0] if errors else f"nothing in it tells its input's shape; {remedy}")


class _OfTorch(Captured):
    def __init__(
        self, graph: Graph, code: Code, arguments: Arguments, results: Any, batched: bool, literal: bool
    ) -> None:
        super().__init__(graph, code.function, arguments, batched, literal)
        self._code, self._results, self._digest = code, results, code.snapshot.digest()

    def _dtype(self, value: Any, example: Any) -> Any:
        if isinstance(value, np.ndarray) and value.dtype == bool:
            return torch.bool
        own = value.dtype if isinstance(value, torch.Tensor) else None
        if example is None or own == torch.bool:
            return own
        return example.dtype if own is None or example.is_floating_point() else own

    def _converted(self, value: Any, example: Any) -> Any:
        return examples.tensor_of(value, self._dtype(value, example), getattr(example, "device", None))

    def _captured_at(self, arguments: Arguments) -> Captured:
        """The code is taken as it was when it was loaded, whatever has been assigned to it since."""
        code, arguments = self._code, copied(arguments)
        with code.snapshot.revisited(), code.modes.revisited(), located(code.name):
            if code.snapshot.digest() != self._digest:
                raise ExactError(CHANGED.format("its weights have"))
            if not code.repeats(self._arguments, self._results):
                raise ExactError(CHANGED.format("something that it reads has"))
            rows = arguments.row_shapes if self._batched else None
            graph = graph_of(code, arguments, code.record(arguments), rows, attempt=not self.graph.guarded)
        weights = code.snapshot.tensors.keys() & self.graph.constants.keys()
        shared = {
            name: (self.graph if name in weights else graph).constants[name] for name in graph.constants
        }
        return _OfTorch(replace(graph, constants=shared), code, arguments, {}, False, True)
