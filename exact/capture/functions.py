"""The Net of a NumPy function, from an example or from shapes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from exact.capture.arguments import Arguments, declared, sample_of, with_arrays
from exact.capture.captured import CHANGED, Captured
from exact.capture.code import Function, capture, library_of
from exact.capture.numpy.graphs import is_same_graph
from exact.capture.numpy.trace import Untraceable, is_traced
from exact.errors import ExactError, RunError
from exact.files.drafts import tidied
from exact.nets.graph import Graph, Shape
from exact.nets.operators.operands import is_discrete
from exact.rational import as_numpy


def is_numpy(function: Function, example: Any, input_shape: Any) -> bool:
    """For arguments with no tensor: whether it is not for tensors alone."""
    if example is None:
        return library_of(function, _made_up(function, input_shape)) == "NumPy"
    return library_of(function, _samples(with_arrays(Arguments.of(function, example)))) == "NumPy"


def from_example(function: Function, example: Any, batched: bool | None = None) -> Captured:
    given = _samples(with_arrays(Arguments.of(function, example)))
    return _OfNumPy(function, given, given.row_shapes if batched else None)


def from_shapes(function: Function, input_shape: Any) -> Captured:
    return _OfNumPy(function, _made_up(function, input_shape), declared(function, input_shape))


class _OfNumPy(Captured):
    def __init__(self, function: Function, arguments: Arguments, rows: Mapping[str, Shape] | None) -> None:
        """With the shapes of the inputs' `rows`, the batch size is left open."""
        self._sizes = rows and {name: (None, *shape) for name, shape in rows.items()}
        super().__init__(_graph(function, arguments, self._sizes), function, arguments, bool(rows), not rows)

    def _takes(self, inputs: Mapping[str, Any]) -> bool:
        """An open batch axis is `Net`'s to handle, and so is an input that is laid flat."""
        return self._batched or super()._takes(inputs)

    def _dtype(self, value: Any, example: Any) -> Any:
        own = getattr(as_numpy(value), "dtype", None)
        if not isinstance(own, np.dtype) or own.kind in "OU":  # exact numbers have no dtype
            own = None
        if example is None:
            return own
        return own if own is not None and is_discrete(example) else example.dtype

    def _converted(self, value: Any, example: Any) -> Any:
        return np.array(_sample(value), self._dtype(value, example))

    def _captured_at(self, arguments: Arguments) -> Captured:
        if not is_same_graph(self.graph, _graph(self._function, self._arguments, self._sizes)):
            raise ExactError(CHANGED.format("its weights have"))
        return _OfNumPy(self._function, arguments, None)


def _graph(function: Function, arguments: Arguments, sizes: Mapping[str, Shape] | None) -> Graph:
    name = getattr(function, "__name__", type(function).__name__)
    try:
        graph = capture(function, arguments, "NumPy", sizes).graph
    except (Untraceable, RunError) as error:
        raise (RunError if isinstance(error, RunError) else ExactError)(f"{name} {error}") from error
    if not graph.inputs or not graph.outputs:
        raise ExactError(f"{name} takes no array or returns none; give a function from arrays to arrays")
    return tidied(graph).graph


def _sample(x: Any) -> Any:
    return sample_of(np.asarray(x._example) if is_traced(x) else as_numpy(x))


def _samples(arguments: Arguments) -> Arguments:
    """With NumPy's own arrays, which are copies: the user may go on to change theirs."""
    return arguments.with_inputs({name: np.array(_sample(x)) for name, x in arguments.inputs.items()})


def _made_up(function: Function, input_shape: Any) -> Arguments:
    rng, shapes = np.random.default_rng(0), declared(function, input_shape)
    arrays = {
        name: rng.random([2, *(8 if n is None else n for n in shape)]) for name, shape in shapes.items()
    }
    return Arguments(arrays, len(arrays))
