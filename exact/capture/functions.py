"""The Net of a NumPy function, which captures the function again for a call that its graph does not hold."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from exact.arithmetic import Arithmetic
from exact.capture.arguments import Arguments, declared, with_arrays
from exact.capture.code import Function, capture, library_of
from exact.capture.numpy.graphs import is_same_graph
from exact.capture.numpy.trace import Untraceable, is_traced
from exact.errors import ExactError, RunError
from exact.files.drafts import tidied
from exact.nets.graph import Graph, Shape
from exact.nets.net import Net, alone
from exact.nets.operators.operands import is_discrete
from exact.rational import Array, as_numpy


def is_numpy(function: Function, example: Any, input_shape: Any) -> bool:
    """Whether it is given no tensor, and is not for tensors alone."""
    if example is None:
        return input_shape is not None and library_of(function, _made_up(function, input_shape)) == "NumPy"
    given = with_arrays(Arguments.of(function, example))
    return not given.has_tensors and library_of(function, _floats(given)) == "NumPy"


def from_example(function: Function, example: Any, batched: bool | None = None) -> "Captured":
    given = _floats(with_arrays(Arguments.of(function, example)))
    shapes = {name: x.shape for name, x in given.inputs.items()}
    rows = batched and len({s[:1] for s in shapes.values()}) == 1 and min(map(len, shapes.values())) > 1
    return Captured(function, given, {name: (None, *s[1:]) for name, s in shapes.items()} if rows else None)


def from_shapes(function: Function, input_shape: Any) -> "Captured":
    sizes = {name: (None, *shape) for name, shape in declared(function, input_shape).items()}
    return Captured(function, _made_up(function, input_shape), sizes)


class Captured(Net):
    def __init__(self, function: Function, arguments: Arguments, sizes: Mapping[str, Shape] | None) -> None:
        self._function, self._arguments, self._sizes = function, arguments, sizes
        super().__init__(self._graph(arguments, sizes))

    def forward(self, x: object, arithmetic: Arithmetic | None = None) -> Any:
        return Net.forward(*self.at(x), arithmetic)

    def trace(self, x: object, arithmetic: Arithmetic | None = None) -> dict[str, Any]:
        return Net.trace(*self.at(x), arithmetic)

    def at(self, x: object) -> tuple[Net, Any]:
        """A plain Net whose graph holds for these arguments, and its inputs among them."""
        own = self._arguments
        named = isinstance(x, Mapping) and set(x) == set(own.inputs)
        call = own.with_inputs(x) if named else with_arrays(Arguments.of(self._function, x))  # type: ignore[arg-type]
        if len(own.inputs) == 1 and not isinstance(x, Mapping | tuple):
            call = own.with_inputs(dict.fromkeys(own.inputs, next(iter(call.inputs.values()), x)))
        inputs = own.inputs_in(call)
        if inputs is None or self.graph.guarded or not self._takes(inputs):
            try:
                return self._again(call), alone(call.inputs)
            except RunError:
                if inputs is None:  # or else they may be a batch of its inputs
                    raise
        return Net(self.graph), alone(inputs or {})

    def inputs_in(self, example: object) -> dict[str, Any]:
        return with_arrays(Arguments.of(self._function, example)).inputs

    def for_batches(self) -> Net:
        """For callers that pass batches of `input_shape`, which the function would take as one input."""
        return Net(self.graph) if self._sizes is None else self

    def __reduce__(self) -> tuple[Any, ...]:
        return Net, (self.graph,)

    def _takes(self, inputs: Mapping[str, Any]) -> bool:
        """An open batch axis is `Net`'s to handle, and so is an input that is laid flat."""
        pairs = [(x, self._arguments.inputs[name]) for name, x in inputs.items()]
        if any(_has_other_integers(x, example) for x, example in pairs):
            return False
        return self._sizes is not None or all(np.shape(x) == example.shape for x, example in pairs)

    def _again(self, call: Arguments) -> Net:
        if not is_same_graph(self.graph, self._graph(self._arguments, self._sizes)):
            raise ExactError(
                "these arguments need another capture, but its weights have changed; load it again"
            )
        return Net(self._graph(_floats(call, self._arguments), None))

    def _graph(self, arguments: Arguments, sizes: Mapping[str, Shape] | None) -> Graph:
        name = getattr(self._function, "__name__", type(self._function).__name__)
        try:
            graph = capture(self._function, arguments, "NumPy", sizes).graph
        except (Untraceable, RunError) as error:
            raise (RunError if isinstance(error, RunError) else ExactError)(f"{name} {error}") from error
        if not graph.inputs or not graph.outputs:
            raise ExactError(f"{name} takes no array or returns none; give a function from arrays to arrays")
        return tidied(graph).graph


def _has_other_integers(x: Any, example: Any) -> bool:
    """Truth values mask where integers index or add, and integers wrap at their own width."""
    return is_discrete(example) and is_discrete(x := as_numpy(x)) and x.dtype != example.dtype


def _floats(arguments: Arguments, model: Arguments | None = None) -> Arguments:
    """With NumPy's own arrays. An input is its numbers, so it takes the model's float type."""
    inputs = {}
    for name, x in arguments.inputs.items():
        x = x.round("float64") if isinstance(x, Array) else x._example if is_traced(x) else as_numpy(x)
        x = np.array(x) if isinstance(x, np.ndarray) else np.ones(x.shape)  # symbols have no values
        like = model.inputs.get(name) if model else None
        inputs[name] = x.astype(like.dtype) if like is not None and like.dtype.kind not in "biu" else x
    return arguments.with_inputs(inputs)


def _made_up(function: Function, input_shape: Any) -> Arguments:
    rng, shapes = np.random.default_rng(0), declared(function, input_shape)
    arrays = {
        name: rng.random([2, *(8 if n is None else n for n in shape)]) for name, shape in shapes.items()
    }
    return Arguments(arrays, len(arrays))
