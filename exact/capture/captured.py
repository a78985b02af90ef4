"""The Net of the user's code, which captures the code again for a call that its graph does not hold."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from exact.arithmetic import Arithmetic
from exact.capture.arguments import Arguments
from exact.capture.trees import is_array, leaves
from exact.errors import ExactError, GuardError, RunError
from exact.nets.graph import Graph
from exact.nets.net import Net, alone
from exact.rational import array

CHANGED = "these arguments need another capture, but {} changed; load it again"


class Captured(Net, ABC):
    """`graph` is that of the example. Other shapes, plain values or paths get a graph of their own."""

    def __init__(
        self, graph: Graph, function: Any, arguments: Arguments, batched: bool, literal: bool
    ) -> None:
        super().__init__(graph)
        self._function, self._arguments, self._batched = function, arguments, batched
        self._literal = literal
        """Whether an input of another shape is passed to the code as it is, before it is read as a batch."""
        self._latest: Captured | None = None

    @abstractmethod
    def _dtype(self, value: Any, example: Any) -> Any:
        """The one to run the code at. An input is its numbers, so that is mostly the example's, if any.

        But truth values mask where numbers add or index, and integers wrap at their own width.
        """

    @abstractmethod
    def _converted(self, value: Any, example: Any) -> Any:
        """The input as the code takes it."""

    @abstractmethod
    def _captured_at(self, arguments: Arguments) -> "Captured":
        """Raises if the code is no longer the function that was loaded."""

    def forward(self, x: object, arithmetic: Arithmetic | None = None) -> Any:
        return self._through(Net.forward, x, arithmetic)

    def trace(self, x: object, arithmetic: Arithmetic | None = None) -> dict[str, Any]:
        return dict(self._through(Net.trace, x, arithmetic))

    def batch(self, x: object) -> Any:
        return self._through(Net.batch, x)

    def chunks(self, x: object, rows: int | None = None) -> Iterator[Any]:
        chunks: Iterator[Any] = self._through(Net.chunks, x, rows)
        return chunks

    def separates(self, x: object) -> bool:
        return bool(self._through(Net.separates, x))

    def at(self, x: object) -> tuple[Net, Any]:
        """A plain Net whose graph holds for these arguments, and its inputs among them."""
        call = self._call(x)
        net, inputs = self._fitting(call)
        if net.graph.guarded:
            with suppress(RunError):
                net, inputs = self._along_its_path(call)
        return Net(net.graph), alone(inputs)

    def for_batches(self) -> Net:
        """For callers that pass batches of `input_shape`, and not the code's own arguments."""
        if not self._batched or self._batching.axis != "open":
            return Net(self.graph)
        net = object.__new__(type(self))
        vars(net).update(vars(self), _literal=False)
        return net

    def __reduce__(self) -> tuple[Any, ...]:
        return Net, (self.graph,)

    def _through(self, method: Callable[..., Any], x: object, *more: Any) -> Any:
        call = self._call(x)
        try:
            return method(*self._fitting(call), *more)
        except GuardError:
            return method(*self._along_its_path(call), *more)

    def _along_its_path(self, call: Arguments) -> tuple["Captured", dict[str, Any]]:
        inputs = self._arguments.inputs_in(call)
        if inputs is not None and self._batching.axis == "open" and not self._literal:
            with suppress(ExactError):  # the code takes a batch, which the inputs need not be as they stand
                call = self._arguments.with_inputs(self._batching.bind(inputs, array).values)
            return self._again(call)[0], inputs
        return self._again(call)

    def _call(self, x: Any) -> Arguments:
        """x is the code's arguments, or the graph's inputs: by name, in order, or the only one."""
        own, names = self._arguments, list(self.graph.inputs)
        if isinstance(x, Mapping) and set(x) == set(names):
            return own.with_inputs(x)
        several = isinstance(x, tuple) and (len(own.tree) > 1 or any(map(is_array, x)))
        in_list = isinstance(x, list) and len(own.paths[names[0]]) > 1
        if len(names) == 1 and not (several or in_list or isinstance(x, Mapping)):
            return own.with_inputs({names[0]: x})
        call = Arguments.of(self._function, x)
        in_order = isinstance(x, tuple | list) and len(x) == len(names) and all(map(is_array, x))
        if in_order and own.inputs_in(call) is None:
            return own.with_inputs(dict(zip(names, x, strict=True)))
        return call

    def _fitting(self, call: Arguments) -> tuple["Captured", dict[str, Any]]:
        for net in filter(None, (self, self._latest)):
            inputs = net._arguments.inputs_in(call)
            if inputs is not None and net._takes(inputs) and self._has_dtypes(net, inputs):
                return net, inputs
        inputs = self._arguments.inputs_in(call)
        if inputs and not self._literal and len(inputs) == 1 and self._has_dtypes(self, inputs):
            with suppress(ExactError):
                self._batching.bind(inputs, array)
                return self, inputs
        try:
            return self._again(call)
        except RunError:
            if inputs is None:
                raise
            return self, inputs  # one input or a batch of them, or else Batching says what is wrong

    def _has_dtypes(self, net: "Captured", inputs: Mapping[str, Any]) -> bool:
        """Whether that capture was made at the dtypes that these inputs call for."""
        ours, theirs = self._arguments.inputs, net._arguments.inputs
        wanted = {name: self._dtype(x, ours.get(name)) for name, x in inputs.items()}
        return all(dtype is None or dtype == theirs[name].dtype for name, dtype in wanted.items())

    def _takes(self, inputs: Mapping[str, Any]) -> bool:
        """Whether the shapes are the graph's own, with the same batch size for all."""
        try:
            shapes = [tuple(getattr(x, "shape", None) or np.shape(x)) for x in inputs.values()]
        except ValueError:  # ragged rows, of which Batching will speak
            return True
        if not all(isinstance(size, int) for shape in shapes for size in shape):
            return True
        for shape, own in zip(shapes, self.graph.inputs.values(), strict=True):
            if len(shape) != len(own) or any(n not in (None, m) for n, m in zip(own, shape, strict=True)):
                return False
        return self._batching.axis != "open" or len({shape[0] for shape in shapes}) == 1

    def _again(self, call: Arguments) -> tuple["Captured", dict[str, Any]]:
        """An input is whatever lies where the example had one, and any other array."""
        own = self._arguments
        places = {path: name for name, path in (*call.paths.items(), *own.paths.items())}
        found = leaves(call.tree, set(own.paths.values()).__contains__)
        inputs = {path: x for path, x in found if path in places and x is not None}
        converted = {}
        for path, x in inputs.items():
            example = own.inputs.get(places[path])
            x = self._converted(x, example)
            is_one = not self._literal and example is not None and x.ndim + 1 == example.ndim
            converted[path] = x[None] if is_one else x  # one input stands for a batch of one
        self._latest = net = self._captured_at(call.replacing(converted))
        return net, {name: inputs[net._arguments.paths[name]] for name in net.graph.inputs}
